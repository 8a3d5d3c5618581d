"""Decides what a crawl cannot tell from one visit: whether a page, a link or an item has gone.

A 404 may be a deleted product or an outage, and a missing link a removal or a shift to the next
list page. Each is a *doubt*, and all doubts go the same way. Some pages are named whose next fetch
could settle it. These *witnesses* are fetched, and those that keep failing are given up. When none
is left to wait for, the doubt is decided. ``engine`` says when each kind is looked into.

**Would this visit harm a page's items?** The visit stays open until ``inquiries`` gives a verdict.
The doubts of one host make one inquiry, with a ``hearing`` for each *fault*: items go, lose a field
or all say the same. ``census`` counts the items that the fault could concern. The pages that the
crawl fetches anyway are heard first, and ``probes`` draws more at random if they leave it open.
Harm to few items is believed. Harm to too many becomes one of the ``holds``, under which pages keep
their last good version until the site is mended or the user approves. A new page has no version to
compare with, so it is judged by its host's ``usual_fields`` and ``placeholders``.

The other doubts keep no visit open. They wait for a lull, or in a continuous crawl for their share
of the time, and have ``witnesses`` call their pages. Each may raise doubts for the next, so the
engine takes them in this order, and starts again from the top when one has acted:

1. ``links``: does anything still lead to a page that its parent has dropped?
2. ``holds``: would too many unlinked pages go at once, and is each hold still called for?
3. ``moves``: has another page taken over an item that its own has lost?
4. ``removals``: would too many keys leave the dataset at once?
5. ``sentinels``: has shared text or a link changed where no hint would tell?

A whole run takes each page through the spider once. So it calls its witnesses before it reuses any
page, and decides only when all pages have passed.
"""
