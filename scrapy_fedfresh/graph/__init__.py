"""The site as a graph of pages, and what becomes of each. It knows no Scrapy, store or clock.

``pages`` is the table: a row of fixed-size columns for each page, all in memory, so that a question
about every page is one numpy expression. A page is named by its *key* in the store and between
processes, and by its *row* within one. URLs, requests and links stay in the store.

Many pages may link to a page, but it *hangs* from the one parent that gave its stored request. That
makes a tree, whose roots are the start pages and seeds, and ``tree`` says what is above or below a
page. A page that its parent drops is *detached*. It is *unlinked* once no other page is found to
lead to it, and so is all that hangs from it.

Three sets of bits say where a page stands:

- Its *flags* say what it is. Those of its life cycle change only by the steps of ``life``.
- Its *reasons* say why it must be fetched, whatever the model thinks, and last until a visit has
  met them. One table, in ``reasons``, has all that follows from each.
- Its *stamps* last for one whole run. ``reach`` stamps a page when a link reaches it, and again
  when it has passed: fetched, reused or carried over. So the run fetches nothing that stock Scrapy
  would not reach, and knows what is left to reuse.

``lists`` says which pages lead to the others, and so are read on every run.

This package holds the facts and decides nothing. ``frontier`` says when a page is fetched, and
``coordinator`` when it takes a step.
"""
