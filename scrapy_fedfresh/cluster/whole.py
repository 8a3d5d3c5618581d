"""What follows when a process has every page in its table. See ``coordinator/cluster.py``."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from scrapy_fedfresh.coordinator.messages import Link, Result
from scrapy_fedfresh.coordinator.parts import Parts
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.dataset.claims import PageClaims
from scrapy_fedfresh.dataset.writer import DatasetWriter
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.model.change_model import ModelState
from scrapy_fedfresh.model.columns import Bools, Rows
from scrapy_fedfresh.monitoring.shortfalls import UNDELIVERED
from scrapy_fedfresh.monitoring.summary import Summary
from scrapy_fedfresh.storage.base import Batch, Change
from scrapy_fedfresh.storage.items import Doubt
from scrapy_fedfresh.storage.schema import POLICY

ROWS_PER_COMMIT = 5000


class Router:
    """Everything goes into the commit of the visit that found it."""

    def route(self, links: list[Link]) -> list[Link]:
        return links

    def tell(self, results: list[Result], alters_spider: Callable[[Result], bool]) -> None:
        pass

    def log(self, batch: Batch, key: int, change: Change) -> None:
        batch.changes.append(change)

    def claim(self, writer: DatasetWriter, claims: PageClaims, doubt: Callable[[], Doubt]) -> None:
        writer.claim(claims, doubt)

    def share_of(self, host: int) -> float:
        return 1.0

    def are_together(self, url: str, other: str) -> bool:
        return True

    def is_elsewhere(self, url: str, key: int) -> bool:
        return False

    def are_held(self, rows: Rows) -> Bools:
        return np.ones(len(rows), bool)


class Remote:
    is_whole = has_dataset = True

    def borrow(self, keys: Iterable[int]) -> None:
        pass

    def may_settle(self, doubt: Doubt) -> bool:
        return True

    def confirm(self, entries: list[int]) -> list[int]:
        return entries


class Totals:
    interval_s = 0.25

    def __init__(self, parts: Parts) -> None:
        self._frontier, self._items = parts.frontier, parts.items
        self._shortfalls = parts.shortfalls
        self.summary: Summary | None = None

    @property
    def has_fetched(self) -> bool:
        return bool(self._frontier.pages["fetched_at"].any())

    def summarise(self, now: float) -> Summary:
        if self._items:
            self._items.checkpoint(int(self._items.unfilled().sum()))
        self.summary = Summary.of(self._frontier, now, self._shortfalls.keys(UNDELIVERED))
        return self.summary

    def model_state(self) -> ModelState:
        return self._frontier.model.dump()


def match_rules(transaction: Transaction) -> None:
    """Rewrite the pages whose rule has changed, in commits that do not hold up a shared store."""
    store, frontier = transaction.store, transaction.frontier
    if _patterns(POLICY.read(store)) == _patterns(frontier.policy):
        return
    # No rules are stored until the last commit, so after a crash any are matched anew.
    documents: dict[str, Any] = {}
    POLICY.put(documents, replace(frontier.policy, rules=(), full=False))
    details = store.details()
    while some := list(islice(details, ROWS_PER_COMMIT)):
        transaction.match_rules(some)
        if len(pages := frontier.pages.drain_dirty()):
            store.commit(Batch(pages, documents=documents))


def _patterns(policy: Policy | None) -> list[re.Pattern[str]]:
    return [rule.match for rule in policy.rules] if policy else []
