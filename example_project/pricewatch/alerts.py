"""An extension that logs a line when a price drops. A real one would send mail."""

import logging
from decimal import Decimal
from typing import Any, Self

from scrapy.crawler import Crawler

from scrapy_fedfresh import signals

logger = logging.getLogger(__name__)


class PriceDropAlert:
    def __init__(self, least_drop: float) -> None:
        self.least_drop = least_drop

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        alert = cls(crawler.settings.getfloat("PRICE_DROP"))
        crawler.signals.connect(alert.item_changed, signals.item_changed)
        return alert

    def item_changed(self, before: dict[str, Any], after: dict[str, Any], url: str) -> None:
        if not (before.get("price") and after.get("price")):
            return
        old, new = Decimal(before["price"]), Decimal(after["price"])
        if old and (drop := 1 - new / old) >= self.least_drop:
            text = f"{after['name']} is down {drop:.0%}, from {old} to {new}"
            logger.warning("Price drop: %s. %s", text, url)
