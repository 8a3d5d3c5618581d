"""What a site says has changed, and how far that can be believed.

A hint does one of two things. It *calls* a page, which is then fetched, or it *vouches* for one,
which is then left alone. Either is checked against later fetches, and is followed only as far as it
proves right. ``model.estimator.trust`` keeps that record.

Each kind of hint is a ``HintKind`` (``interface``), and ``engine.Hints`` tells all of them of each
new page, fetch and dropped link:

- ``announcements`` and ``logs`` apply the dates and versions of sitemaps, feeds and change logs,
  and ``second_tries`` repeats the calls of those that a stale cache may have hidden. The ones that
  the add-on reads for itself are in the table of ``sources``, and ``polls`` says when.
- ``list_readings`` stores a list's cards, which ``card_news`` sets against the earlier ones and
  against their pages' items.
- ``subpages``, ``shared_blocks``, ``sweeps`` and ``dead_links`` name other pages by a ``Clue``.
- ``notices`` applies what other members of a federation have found, and gathers what to tell them.

Cards and clues leave a *cue* with a page's stored cards. ``card_checks`` calls the pages whose cues
are believed, and tests those when the fetches come.
"""
