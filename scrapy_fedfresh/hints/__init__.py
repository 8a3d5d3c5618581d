"""What a site says has changed, and how far that can be believed.

A hint does one of two things. It *calls* a page, which is then fetched, or it *vouches* for one,
which is then left alone. Either is checked against later fetches, and is followed only as far as it
proves right. ``model.estimator`` keeps that record.

Sitemaps, feeds and change logs state dates or versions, which ``announcements`` and ``logs`` apply
to the page table. The other hints come from the crawl's own pages. ``engine`` passes each
visit to every kind:

- ``list_readings`` stores a list's cards, which ``card_news`` sets against the earlier ones and
  against their pages' items.
- ``subpages``, ``shared_blocks``, ``sweeps`` and ``dead_links`` name other pages by a ``Clue``.

Both leave a *cue* on a page's stored cards. ``card_checks`` calls the pages whose cues are
believed, and tests those when the fetches come.
"""
