"""Whether two versions of a page differ. This package knows no Scrapy, no I/O and no clock.

A ``comparison`` collects what one visit gives, and sets it against the stored version. It compares
the items, or the links of a page without items, or else the body. ``detection`` holds the user's
say in that.

- Items: ``values`` flattens each into fields, and ``rows`` keeps a digest of each field.
  ``item_table`` matches those rows with the stored ones, less the scrape times that ``clock``
  finds. ``faults`` tells when the new items are worse than the old.
- Bodies: ``content`` digests what a document says, with ``pdf`` for PDFs.
- Pages that change on every fetch: ``volatile`` finds the part that differs, ``tickers`` judges
  whether it is safe to ignore, and ``patterns`` suggests how.

The digests are stored. If an item came to have another, an upgrade would emit it again.
"""

from scrapy_fedfresh.change.comparison import Comparison, Verdict
from scrapy_fedfresh.change.content import Body, content_digest, page_text
from scrapy_fedfresh.change.detection import Detection
from scrapy_fedfresh.change.values import argument_digest

__all__ = [
    "Body",
    "Comparison",
    "Detection",
    "Verdict",
    "argument_digest",
    "content_digest",
    "page_text",
]
