"""Compares a callback's output with the stored version, and holds back what has not changed."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from itertools import compress
from time import time
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler

from scrapy_fedfresh.coordinator.losses import Losses
from scrapy_fedfresh.crawl.batcher import Batcher
from scrapy_fedfresh.crawl.items import ItemTracker
from scrapy_fedfresh.crawl.lists import ListReader
from scrapy_fedfresh.crawl.media import Media
from scrapy_fedfresh.crawl.requests import RequestClassifier, Yielded
from scrapy_fedfresh.crawl.snapshots import Snapshots
from scrapy_fedfresh.crawl.sources import Sources
from scrapy_fedfresh.crawl.topic_focus import TopicFocus
from scrapy_fedfresh.crawl.tracker import TrackedRequest
from scrapy_fedfresh.crawl.visit import Event, State, Visit
from scrapy_fedfresh.frontier.pages import Flag
from scrapy_fedfresh.settings import Config

MOST_HELD = 1000


@dataclass(eq=False)
class OutputFilter:
    _crawler: Crawler
    _config: Config
    _requests: RequestClassifier
    _sources: Sources | None
    _topic: TopicFocus | None
    _losses: Losses
    _batcher: Batcher
    _media: Media
    _items: ItemTracker | None
    _snapshots: Snapshots | None
    _lists: ListReader | None

    async def filter(
        self, tracked: TrackedRequest, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        await self._read_page(tracked)
        # A revisit's output is judged as a whole before any of it goes on.
        is_revisit = tracked.visit.is_revisit
        holds = is_revisit or bool(self._items and self._items.looks_up)
        held: list[Any] = []
        links: dict[str, Yielded] = {}
        error = None
        try:
            async for output in result:
                if output is not None:
                    tracked.failed = False
                    tracked.visit.handle(Event.OUTPUT)
                if isinstance(output, Request):
                    links[output.url] = self._requests.yielded(output, tracked)
                    if not is_revisit:
                        yield output
                        continue
                if output is not None:
                    held.append(output)
                if not holds or len(held) >= MOST_HELD:
                    batch, held = held, []
                    for kept in await self._sift(batch, tracked):
                        yield kept
        except Exception as raised:
            tracked.visit.handle(Event.OUTPUT_LOST)
            error = raised
        for kept in await self._sift(held, tracked):
            yield kept
        if links and self._lists:
            self._lists.read(tracked, links)
        if error:
            raise error

    async def _read_page(self, tracked: TrackedRequest) -> None:
        """Look at a page for hints or for its topic, before its callback's output."""
        if self._sources:
            self._sources.finder.look_at(tracked)
        if tracked.is_page and tracked.visit.state in (State.PARSING, State.CACHED):
            if self._sources and self._sources.wants(tracked):
                await self._sources.read(tracked.visit)
            elif self._topic:
                self._topic.read(tracked.visit)

    async def _sift(self, batch: list[Any], tracked: TrackedRequest) -> list[Any]:
        visit = tracked.visit
        if not visit.passes_items or visit.had(Flag.OWN):
            return []
        requests = [output for output in batch if isinstance(output, Request)]
        items = [] if visit.is_alias else [x for x in batch if not isinstance(x, Request)]
        if visit.comparison is None:
            if items and self._items:
                self._items.note_pageless(len(items), tracked.request.url)
            return batch
        if not items:
            return requests
        is_new = visit.comparison.add_items(items, tracked.responded_at, time())
        if self._are_suspect(visit):
            visit.handle(Event.BLANK_ITEMS)
            return requests
        kept = await self._choose(visit, items, is_new)
        return [] if kept is None else kept + requests

    async def _choose(self, visit: Visit, items: list[Any], is_new: list[bool]) -> list[Any] | None:
        """Return the items to emit, or None if the page's output must not go on."""
        differs, claims, stats = any(is_new), [], self._crawler.stats
        if self._snapshots:
            self._snapshots.keep(visit, items, is_new)
        if self._items:
            claims = await self._items.recognise(visit, is_new)
            is_new = [not claim.was for claim in claims]
        if self._lists:
            self._lists.count_items(visit, is_new)
        wanted = self._media.choose(visit, items, is_new)
        if self._emits_all(visit):
            wanted = [True] * len(items)
        elif visit.state is State.CACHED:
            wanted = [False] * len(items)
        kept = list(compress(items, wanted))
        if len(kept) < len(items):
            stats.inc_value("fedfresh/items/unchanged", len(items) - len(kept))
        if not kept:
            return []
        if not await self._may_emit(visit, differs=differs):
            visit.handle(Event.OUTPUT_LOST)
            return None
        if self._items:
            for item, claim in compress(zip(items, claims, strict=True), wanted):
                self._items.follow(visit, item, claim)
        stats.inc_value("fedfresh/items/emitted", len(kept))
        visit.emit()
        return kept

    def _emits_all(self, visit: Visit) -> bool:
        if visit.had(Flag.UNDELIVERED) and visit.had(Flag.FORCED | Flag.REPORTED_GONE):
            return True
        if self._snapshots:
            return not self._snapshots.has_passed(visit)
        return self._config.emit_all and not (visit.lease and visit.lease.repeated)

    async def _may_emit(self, visit: Visit, *, differs: bool) -> bool:
        """Have the store note first that its version may not be the one that users hold."""
        if visit.is_revisit and differs and not visit.emitted:
            self._batcher.report.emitting.append(visit.key)
            if not await self._batcher.committed():
                return False
        return await self._batcher.holds_lease(visit.key)

    def _are_suspect(self, visit: Visit) -> bool:
        """Say whether items have lost so many values that the whole site may be to blame."""
        lease, fetch = visit.lease, visit.fetch
        if not (lease and fetch and fetch.comparison and visit.state is State.PARSING):
            return False
        if visit.emitted or fetch.is_error or not fetch.comparison.is_hollow():
            return False
        if lease.believed or visit.is_refreshed or self._config.policy.full:
            return False
        return self._losses.is_guarded(int(lease.page["host"])) or visit.may_lack_context
