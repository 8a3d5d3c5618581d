"""Ties the dataset to the page table: which pages' items it has, and what becomes of them."""

import logging
from collections.abc import Callable, Iterable

import numpy as np

from scrapy_fedfresh.coordinator.cluster import Router
from scrapy_fedfresh.coordinator.messages import ItemNews
from scrapy_fedfresh.dataset.claims import DISCARDED, KEYLESS, PageClaims, unpack_claims
from scrapy_fedfresh.dataset.entries import Update
from scrapy_fedfresh.dataset.writer import DatasetWriter
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import Flag, is_stored
from scrapy_fedfresh.graph.reasons import OWED, Reason
from scrapy_fedfresh.model.columns import Bools, Rows
from scrapy_fedfresh.storage.base import Batch
from scrapy_fedfresh.storage.items import EVENTS_PER_READ, HEAD, Doubt
from scrapy_fedfresh.storage.schema import PageRecord

logger = logging.getLogger(__name__)

MOST_KINDS = 1000
TRIM_INTERVAL_S = 60.0


class PageItems:
    def __init__(self, frontier: Frontier, router: Router, writer: DatasetWriter) -> None:
        self.writer = writer
        self._router = router
        self._frontier = frontier
        self._pages = frontier.pages
        self._update: Update | None = None
        self._news = ItemNews()
        self._trim_at = 0.0

    def open(self, commit: Callable[[], None]) -> None:
        """Make due the pages whose items the dataset lacks."""
        pages = self._pages

        def unindex() -> None:
            pages.set_bits("flags", np.flatnonzero(pages["flags"] & Flag.INDEXED), off=Flag.INDEXED)
            commit()

        self.writer.open(commit, unindex)
        self.fill(np.arange(len(pages), dtype=np.uint32))

    def fill(self, rows: Rows) -> None:
        rows = rows[self.unfilled()[rows]]
        if len(rows):
            logger.info(
                "The dataset lacks the items of %d pages. They go through the spider again, and "
                "items that it does not have are emitted once more.",
                len(rows),
            )
            self._frontier.ask(rows[self._pages["reasons"][rows] & OWED == 0], Reason.RESEND)

    def unfilled(self) -> Bools:
        """An older format did not say whether a page with links has items."""
        flags = self._pages["flags"]
        unfilled: Bools = is_stored(flags) & (flags & Flag.INDEXED == 0)
        return unfilled & (flags & (Flag.HAS_ITEMS | Flag.REPARSE) > 0)

    def claim(self, claims: PageClaims, *, is_news: bool = True, by_user: bool = False) -> None:
        """Unless the claims are news of the site, no item can have moved to an unread page."""
        page = self._pages.peek(claims.page)
        host, callback, above = int(page["host"]), int(page["callback"]), int(page["parent"])

        def doubt() -> Doubt:
            parent = self._pages.peek(above)
            callbacks = {callback, callback if parent is None else int(parent["callback"])}
            since = self._frontier.since(claims.at)
            since = (since if since > 0 else claims.at) * is_news
            return Doubt(claims.page, since, host, tuple(sorted(callbacks)), claims.shifts, by_user)

        self._router.claim(self.writer, claims, doubt)

    def claim_for_run(self, claims: PageClaims) -> None:
        """The run's record is where the dataset is, so these need no relay from a shard."""
        since = min(self._frontier.ancestors.began_at, claims.at)
        self.writer.claim(claims, lambda: Doubt(claims.page, since))

    def is_misinformed(self, key: int) -> bool:
        """Say whether the latest write has found a claim to an item that the dataset lacks."""
        return self._update is not None and key in self._update.misinformed

    def let_go(self, key: int, record: bytes | None, now: float, *, by_user: bool) -> None:
        """Take a page out of the dataset, before it is dropped."""
        if entries := [entry for _, entry in unpack_claims(PageRecord.unpack(record).items)]:
            is_indexed = bool(self._pages.peek(key)["flags"] & Flag.INDEXED)
            claims = PageClaims(key, "", now, {entry: [] for entry in _keyed(entries)})
            claims.more_keyless = -entries.count(KEYLESS) * is_indexed
            self.claim(claims, by_user=by_user)

    def write(self, batch: Batch, now: float) -> None:
        update = self._update = self.writer.write(batch, now)
        if update is None:
            return
        head = update.head
        kinds = self.kinds(self._pages.rows(update.arrivals)).difference(head.moved)
        head.moved = [*head.moved, *sorted(kinds)][-MOST_KINDS:]
        head.unmoved = {k: x for k, x in [*head.unmoved.items()][-MOST_KINDS:] if k not in kinds}
        HEAD.put(batch.documents, head)
        if len(rows := self._pages.rows(update.misinformed)):
            self._pages.set_bits("flags", rows, off=Flag.INDEXED)
            self._frontier.ask(rows, Reason.RESEND, again=True)

    def committed(self) -> None:
        self.writer.committed(self._update)
        if self._update:
            self._news.counts.update(self._update.counts)
            for entry in self._update.conflicts:
                self._news.conflicts[entry.key] = [x.url or entry.url for x in entry.holders]

    def checkpoint(self, unfilled: int) -> None:
        if unfilled != self.writer.head.unfilled:
            self.writer.edit(lambda update: setattr(update.head, "unfilled", unfilled))

    def trim(self, now: float) -> bool:
        """Drop some history that is too old, and say whether there was any."""
        if now < self._trim_at:
            return False
        trims = self.writer.trim(now)
        self._trim_at = now + TRIM_INTERVAL_S * (not trims)
        return trims

    def drain_news(self, *, with_events: bool, most: float = EVENTS_PER_READ) -> ItemNews:
        news, self._news = self._news, ItemNews()
        news.events = self.writer.to_signal(most, wanted=with_events)
        return news

    def kinds(self, rows: Rows) -> set[str]:
        """Name the hosts and callbacks of pages."""
        pairs = self._pages.take(rows)[["host", "callback"]].tolist()
        return {f"{host} {callback}" for host, callback in set(pairs)}


def _keyed(entries: Iterable[int]) -> set[int]:
    return set(entries) - {KEYLESS, DISCARDED}
