"""Whether two versions of a page differ. This package knows no Scrapy, no I/O and no clock."""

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
