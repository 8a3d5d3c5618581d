"""Crawls a shop once a day, and compares what each run leaves with the shop."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import NamedTuple

from daily_runs.shop import Case, Item, Shop
from tests.harness.project import Project
from tests.harness.site import Site

DAYS = 10


class Figures(NamedTuple):
    """One run, or the mean of several."""

    requests: float
    stock_requests: float
    list_pages: float
    #: Shares of live items. One that was never emitted is wrong.
    wrong_prices: float
    wrong_items: float
    estimated_freshness: float
    #: Of the pages with items that the crawl holds, the share that would give the same now.
    freshness: float

    @property
    def request_share(self) -> float:
        return self.requests / self.stock_requests


def mean(runs: Iterable[Figures]) -> Figures:
    return Figures(*map(fmean, zip(*runs, strict=True)))


def crawl_daily(case: Case, seed: int, *, auto_hints: bool) -> list[Figures]:
    """Return each day's figures. The first day's are those of the first crawl."""
    days = []
    emitted: dict[str, Item] = {}
    fetched: dict[str, object] = {}
    with _serve(case, seed) as (shop, project):
        project.settings = {"FEDFRESH_AUTO_HINTS": auto_hints}
        for day in range(DAYS):
            project.days_ahead = day
            run = project.crawl(case.spider)
            emitted |= {item["id"]: item for item in run.events("item")}
            fetched |= {path: shop.content(path) for path in run.paths}
            pairs = [(emitted.get(key, {}), item) for key, item in shop.items.items()]
            wrong_prices = fmean(ours.get("price") != true.get("price") for ours, true in pairs)
            days.append(
                Figures(
                    requests=len(run.paths),
                    stock_requests=shop.list_pages + len(shop.items),
                    list_pages=sum(path.startswith("/list/") for path in run.paths),
                    wrong_prices=wrong_prices if case.has_prices else math.nan,
                    wrong_items=fmean(ours != true for ours, true in pairs),
                    estimated_freshness=run.stats["fedfresh/estimated_freshness"],
                    freshness=fmean(
                        content == shop.content(path)
                        for path, content in fetched.items()
                        if content is not None and not path.startswith("/list/")
                    ),
                )
            )
            shop.next_day()
    return days


def confirm_stock(case: Case) -> None:
    """Check that stock Scrapy gets every item, by one request for each list page and item."""
    with _serve(case, seed=0) as (shop, project):
        for _ in range(DAYS - 1):
            shop.next_day()
        run = project.stock(case.spider)
        assert len(run.paths) == shop.list_pages + len(shop.items), "Stock's requests differ."
        assert {item["id"]: item for item in run.items} == shop.items, "Stock's items differ."


@contextmanager
def _serve(case: Case, seed: int) -> Iterator[tuple[Shop, Project]]:
    with (
        TemporaryDirectory() as directory,
        Site("127.0.0.1", hits=[]) as site,
        Project(Path(directory) / "project", site) as project,
    ):
        yield Shop(case, seed, site), project
