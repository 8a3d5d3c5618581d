"""Compares a callback's output with the stored version, and holds back what has not changed."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from itertools import compress
from time import time
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler

from scrapy_fedfresh.change.faults import Fault
from scrapy_fedfresh.crawl.batcher import Batcher
from scrapy_fedfresh.crawl.output.date_fields import DateWatch
from scrapy_fedfresh.crawl.output.guard import Guard
from scrapy_fedfresh.crawl.output.items import ItemTracker
from scrapy_fedfresh.crawl.output.lists import ListReader
from scrapy_fedfresh.crawl.output.media import Media
from scrapy_fedfresh.crawl.output.pipelines import Pipelines, dropped_before
from scrapy_fedfresh.crawl.output.run_items import RunItems
from scrapy_fedfresh.crawl.requests.classifier import RequestClassifier
from scrapy_fedfresh.crawl.requests.links import Yielded
from scrapy_fedfresh.crawl.requests.topic_focus import TopicFocus
from scrapy_fedfresh.crawl.sources.reader import Sources
from scrapy_fedfresh.crawl.tracker import TrackedRequest
from scrapy_fedfresh.crawl.visit import Event, State, Visit
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.graph.reasons import OWED, Reason
from scrapy_fedfresh.settings import Config

MOST_HELD = 1000


@dataclass(eq=False)
class OutputFilter:
    _crawler: Crawler
    _config: Config
    _requests: RequestClassifier
    _sources: Sources
    _topic: TopicFocus | None
    _guard: Guard
    _batcher: Batcher
    _media: Media
    _items: ItemTracker | None
    _pipelines: Pipelines
    _dates: DateWatch
    _lists: ListReader | None
    _run: RunItems

    async def passes(self, item: object) -> bool:
        """Say whether an item of ``Spider.start`` is to be emitted."""
        visit = self._run.visit
        assert visit.comparison is not None
        is_new = visit.comparison.add_items([item], self._run.began_at, time())
        if kept := await self._choose(visit, [item], is_new):
            self._run.follow(item)
        return bool(kept)

    def __post_init__(self) -> None:
        self._arrived: set[int] = set()  # digests of the items that known pages have gained

    async def filter(
        self, tracked: TrackedRequest, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        await self._read_page(tracked)
        # A revisit's output is judged as a whole before any of it goes on.
        is_revisit = tracked.visit.is_revisit
        # A model judges links in batches.
        holds_links = is_revisit or bool(self._topic and self._topic.has_model)
        holds = holds_links or bool(self._items and self._items.looks_up)
        held: list[Any] = []
        links: dict[str, Yielded] = {}
        error = None
        try:
            async for output in result:
                if output is not None:
                    tracked.failed, tracked.visit.trace.has_output = False, True
                    tracked.visit.handle(Event.OUTPUT)
                if isinstance(output, Request):
                    links[output.url] = self._requests.yielded(output, tracked)
                    if not holds_links:
                        yield output
                        continue
                if output is not None:
                    held.append(output)
                if not holds or len(held) >= MOST_HELD:
                    batch, held = held, []
                    async for kept in self._sift(batch, tracked):
                        yield kept
        except Exception as raised:
            tracked.visit.raised(raised)
            error = raised
        async for kept in self._sift(held, tracked):
            yield kept
        if links and self._lists:
            self._lists.read(tracked, links)
        if error:
            raise error

    async def _read_page(self, tracked: TrackedRequest) -> None:
        """Look at a page for hints or for its topic, before its callback's output."""
        self._sources.finder.look_at(tracked)
        if tracked.is_page and tracked.visit.state in (State.PARSING, State.CACHED):
            if self._sources.wants(tracked) and not tracked.visit.is_reuse:
                await self._sources.read(tracked.visit)
            elif self._topic:
                await self._topic.read(tracked.visit)

    async def _sift(self, batch: list[Any], tracked: TrackedRequest) -> AsyncIterator[Any]:
        visit = tracked.visit
        requests = [output for output in batch if isinstance(output, Request)]
        if self._topic and self._topic.has_model:
            await self._topic.read_links(self._requests.unfetched(requests), visit)
        if requests and not visit.is_revisit:  # they waited for the model alone
            for request in requests:
                yield request
            batch, requests = [x for x in batch if not isinstance(x, Request)], []
        if not visit.passes_items:
            return
        items = [] if visit.is_alias else [x for x in batch if not isinstance(x, Request)]
        owner = visit if visit.lease else self._run.visit
        if owner.comparison is None:
            items, requests = [], batch
        elif items:
            is_new = owner.comparison.add_items(items, tracked.responded_at, time())
            if any(is_new) and (faults := self._guard.faults(visit)):
                with owner.comparison.keeping_latest():
                    for request in requests:  # the pages that they lead to are the witnesses
                        yield request
                requests = []
                if _needs_new_session(visit, faults) or not await self._guard.clears(
                    tracked, faults
                ):
                    visit.handle(Event.HOLD)
                    return
            if (kept := await self._choose(owner, items, is_new)) is None:
                return
            items = kept
        for output in items + requests:
            yield output

    async def _choose(self, visit: Visit, items: list[Any], is_new: list[bool]) -> list[Any] | None:
        """Return the items to emit, or None if the page's output must not go on."""
        gained, claims, stats = is_new, [], self._crawler.stats
        if visit.comparison and (dropped := dropped_before(visit)):
            digests = visit.comparison.latest_digests()
            is_new = [
                new or not dropped.isdisjoint(x) for new, x in zip(is_new, digests, strict=True)
            ]
        if self._items:
            claims = await self._items.recognise(visit, is_new)
            is_new = [not claim.was for claim in claims]
        wanted = self._media.choose(visit, items, is_new)
        if self._emits_all(visit):
            wanted = [True] * len(items)
        elif visit.state is State.CACHED:
            wanted = [False] * len(items)
        moved = self._moved(visit, gained)
        wanted = [x and at not in moved for at, x in enumerate(wanted)]
        may_fetch = visit.lease and not (visit.lease.last_chance or visit.emitted)
        if visit.is_reuse and ((moved and may_fetch) or not self._dates.allows(visit, wanted)):
            visit.handle(Event.REFUSAL)
            return None
        self._pipelines.offer(visit, items, wanted)
        kept = list(compress(items, wanted))
        if len(kept) < len(items):
            stats.inc_value("fedfresh/items/unchanged", len(items) - len(kept))
        if not kept:
            return []
        if not await self._may_emit(visit, differs=any(gained)):
            visit.handle(Event.OUTPUT_LOST)
            return None
        if self._items:
            for item, claim in compress(zip(items, claims, strict=True), wanted):
                self._items.follow(visit, item, claim)
        stats.inc_value("fedfresh/items/emitted", len(kept))
        visit.emit()
        return kept

    def _moved(self, visit: Visit, gained: list[bool]) -> set[int]:
        """Return the places of stored items that a snapshot has just had from another page."""
        if not (self._config.policy.snapshot and visit.is_revisit and visit.comparison):
            return set()
        digests = visit.comparison.latest_digests
        if visit.is_reuse and self._arrived:
            return {at for at, x in enumerate(digests()) if not self._arrived.isdisjoint(x)}
        if not visit.is_reuse and any(gained):
            self._arrived.update(*compress(digests(), gained))
        return set()

    def _emits_all(self, visit: Visit) -> bool:
        assert visit.lease is not None
        assert visit.fetch is not None
        is_owed = visit.is_for(OWED) or visit.had(Flag.REPORTED_GONE)
        # After a crash, users may hold newer items than the stored response has.
        is_behind = visit.is_reuse and visit.is_for(Reason.UNDELIVERED)
        if visit.had(Flag.UNDELIVERED) and is_owed and not is_behind:
            return True
        is_stored = visit.is_reuse or visit.fetch.not_modified
        wanted = self._config.policy.snapshot if is_stored else self._config.emit_all
        return wanted and not visit.lease.repeated

    async def _may_emit(self, visit: Visit, *, differs: bool) -> bool:
        """Have the store note first that its version may not be the one that users hold."""
        if visit.is_revisit and differs and not visit.emitted:
            reason = Reason.RESEND if visit.is_reuse else Reason.UNDELIVERED
            self._batcher.report.emitting[visit.key] = int(reason)
            if not await self._batcher.committed():
                return False
        return await self._batcher.holds_lease(visit.key)


def _needs_new_session(visit: Visit, faults: dict[Fault, int]) -> bool:
    """Fields may have turned empty because a session has ended, which is tried first."""
    is_emptied = any(fault.kind == "empty" for fault in faults)
    return is_emptied and visit.may_lack_context and visit.is_first_sign
