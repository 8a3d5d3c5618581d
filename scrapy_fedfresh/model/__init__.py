"""How fast each page changes, and what fetching it now is worth.

A revisit shows only whether a page has changed since the last, and not how often. The model takes
changes for a Poisson process, and works with the *hazard*: the number of changes to expect since a
page's fetch. Its copy is still fresh with a chance of e^(−hazard).

``ChangeModel`` (``change_model``) gets there in three steps:

1. ``estimator`` works the hazard out from this crawl's own evidence: the page's rate, times its
   host's activity since the fetch, less what hints would have told of, plus what they have told.
2. ``network`` corrects it. Its inputs have no unit and name no site, so its weights can serve any
   crawl. They are all of the model that a federation shares, and blank ones correct nothing.
3. ``Calibration`` corrects the chance of being fresh, for the fact that the crawler chooses what to
   fetch and so sees no fair sample.

``score`` gives the odds and the worth of a fetch, and ``observe`` learns from a revisit. The model
chooses nothing: that is for ``frontier``.

What is known of a page is in its row (``columns``), and is stored with it. What is known of hosts,
sections and sources is stored as one document, which ``merging`` joins with other workers'. Most
spans of time are counted in ``scale_s``, the typical time between revisits, so that one model fits
a crawl by the minute and one by the month.
"""
