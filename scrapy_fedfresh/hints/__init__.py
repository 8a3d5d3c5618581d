"""What a site says has changed, and how far that can be believed.

A hint does one of two things. It *calls* a page, which is then fetched, or it *vouches* for one,
which is then left alone. Neither is taken on faith. Later fetches show how many calls were right
and how many changes came without one, and a hint is followed only as far as it proves right.
``model.estimator.trust`` keeps that record. So a site that lies loses its hints, and its pages go
back to the schedule that their own histories give them.

Each kind of hint is a ``HintKind`` (``interface``). ``engine.Hints`` shows all of them each batch
of fetches twice: *before* the frontier records it, while the rows still show what had been said,
and *after*, when pages may be called.

**Dates and versions.** ``adverts`` finds the sitemaps and feeds that a site names, and ``trials``
says which are worth trying. The ones that the add-on reads for itself are in the table of
``sources``, and ``polls`` says when. ``listing`` parses them, by ``xml_entries``, ``json_entries``
and ``addresses``. ``announcements`` and ``logs`` apply what they and change logs say, and both
write it into the rows by ``marks``. ``second_tries`` repeats a call that a stale cache may have
hidden.

**Cards.** ``cards`` finds what a list shows around each link, and ``list_readings`` keeps that
with the page that it leads to (``stored_cards``). ``card_news`` sets a card against the earlier one
and against the page's item (``item_values``). A part that has moved, or that disagrees with the
item, leaves a *cue*. ``card_checks`` calls the pages whose cues are believed, tests those when the
fetches come, and chooses the card that vouches for each page.

**Other pages' changes.** ``subpages``, ``shared_blocks``, ``sweeps`` and ``dead_links`` name pages
that have probably changed too, by a ``Clue``. A clue becomes a cue, and so earns trust as a part of
a card does. Where it could concern many pages, a few ``witnesses`` are fetched first.

**Other members' fetches.** ``notices`` applies what a federation has found, and gathers what to
tell it.
"""
