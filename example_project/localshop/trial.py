"""Run the example spider against a shop of its own, in continuous mode, for a set time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from localshop.catalogue import Product
from localshop.crawl import PATIENCE_S, Crawl
from localshop.measure import Fetch
from localshop.server import Shop


@dataclass(frozen=True)
class Trial:
    fetches: list[Fetch]
    items: int
    events: list[Any]


def run_trial(
    products: Sequence[Product],
    requests_per_s: int,
    duration_s: float,
    report: Path | None = None,
    settings: Mapping[str, object] | None = None,
) -> Trial:
    """Crawl from no state until ``duration_s`` after the first fetch."""
    with TemporaryDirectory(prefix="fedfresh-") as directory, Shop(products) as shop:
        with Crawl(shop, Path(directory), requests_per_s, settings or {}) as crawl:
            crawl.wait_until(lambda: shop.now_s() >= duration_s, PATIENCE_S + duration_s)
            if report:
                crawl.report(report)
        return Trial(shop.fetches(), len(crawl.feed.read_bytes().splitlines()), crawl.events())
