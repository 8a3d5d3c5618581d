"""Answers a whole run's requests from stored responses, past the downloader and its middlewares."""

import logging
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from time import time

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.defer import deferred_from_coro

from scrapy_fedfresh.coordinator.messages import Lease
from scrapy_fedfresh.crawl.batcher import Batcher
from scrapy_fedfresh.crawl.responses.classifier import ResponseClassifier
from scrapy_fedfresh.crawl.responses.stored import THE_PAGE
from scrapy_fedfresh.crawl.scrapy_internals import Engine
from scrapy_fedfresh.crawl.tracker import TrackedRequest, Tracker
from scrapy_fedfresh.crawl.visit import Event, State, Visit
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.graph.reasons import MET_BY_REUSE
from scrapy_fedfresh.storage.schema import UNREPEATABLE

logger = logging.getLogger(__name__)

# Enough to make an exchange with the coordinator cheap, and few enough to keep the loop lively.
MOST_AT_ONCE = 96
# After this long, the log says that pages can be carried over instead.
LONG_S = 1800.0


@dataclass(eq=False)
class Reuse:
    """The first page of each callback goes alone, as it may show that the others need a fetch."""

    _crawler: Crawler
    _code_digest: int
    _engine: Engine
    _tracker: Tracker
    _batcher: Batcher
    _responses: ResponseClassifier
    snapshot: bool

    def __post_init__(self) -> None:
        #: Says whether robots.txt still allows a request.
        self.is_allowed: Callable[[Request], Awaitable[bool]] | None = None
        self._open: set[Visit] = set()
        self._running = 0
        self._proven: set[int] = set()  # callbacks
        self._behind: dict[int, deque[TrackedRequest]] = {}  # the first of their callback
        self.missing = 0  # pages whose items the snapshot lacks
        self.has_lacked_context = False  # and so has left a page's items out
        self.replayed = 0  # steps and redirects, for which a stock run makes requests
        self._began_at = self._spent_s = 0.0

    @property
    def room(self) -> int:
        return MOST_AT_ONCE - len(self._open)

    def pass_over(self, lease: Lease) -> None:
        """End the lease of a page that cannot be reused: by a fetch, or by carrying it over."""
        has_items, record = bool(lease.flags & Flag.HAS_ITEMS), lease.record
        is_wanted = record.responses != UNREPEATABLE or record.code != self._code_digest
        is_wanted |= has_items and bool(self.snapshot or lease.reasons & MET_BY_REUSE)
        if is_wanted and not lease.last_chance:
            self._batcher.report.sent_back.append(lease.key)
        else:
            self._batcher.report.carried.append(lease.key)
            self._crawler.stats.inc_value("fedfresh/carried_over")
            self.missing += has_items and self.snapshot

    def begin(self, tracked: TrackedRequest) -> None:
        assert tracked.visit.lease is not None
        self._open.add(tracked.visit)
        callback = int(tracked.visit.lease.page["callback"])
        if callback in self._behind:
            self._behind[callback].append(tracked)
            return
        if callback not in self._proven:
            self._behind[callback] = deque()
        self._answer(tracked, THE_PAGE)

    def answer_step(self, tracked: TrackedRequest) -> bool:
        """Say whether a step has been answered. One that the page did not take before has not."""
        if tracked.visit not in self._open:
            return False
        tracked.visit.trace.has_left_record |= not (answered := self._answer(tracked, tracked.key))
        return answered

    def ended(self, visit: Visit, *, has_done: bool) -> list[TrackedRequest]:
        """Let the next pages go. If this one must be fetched, return them to wait for that."""
        assert visit.lease is not None
        self._open.discard(visit)
        if not has_done:
            behind = self._behind.pop(int(visit.lease.page["callback"]), ())
            self._open.difference_update(tracked.visit for tracked in behind)
            return list(behind)
        self._crawler.stats.inc_value("fedfresh/reused")
        self.let_others_go(visit)
        return []

    def note_end(self, visit: Visit) -> None:
        """Count a held page that a snapshot cannot take from its stored response."""
        is_lacking = visit.state is State.HELD and (visit.is_reuse or visit.emitted)
        self.missing += is_lacking and self.snapshot
        self.has_lacked_context |= bool(is_lacking and visit.lease and visit.lease.lacks_context)

    def let_others_go(self, visit: Visit) -> None:
        if visit.lease and visit.is_reuse:
            self._proven.add(callback := int(visit.lease.page["callback"]))
            for tracked in self._behind.pop(callback, ()):
                self._answer(tracked, THE_PAGE)

    async def finish(self) -> None:
        if self.missing:
            self._crawler.stats.set_value("fedfresh/snapshot/pages_missing", self.missing)
            logger.warning(
                "The snapshot lacks the items of %d pages, which are not stored and could not be "
                "fetched. They have failed, or FEDFRESH_BUDGET is spent.",
                self.missing,
            )
        if self._spent_s > LONG_S and not self.snapshot:
            logger.info(
                "Taking stored responses through the spider took %d minutes. If its pages do not "
                "depend on each other, FEDFRESH_WHOLE_RUN = False saves that time.",
                self._spent_s // 60,
            )

    def _answer(self, tracked: TrackedRequest, step: int) -> bool:
        visit, lease = tracked.visit, tracked.visit.lease
        assert lease is not None
        assert visit.stored is not None
        response = visit.stored.answer(step, tracked.request, float(lease.page["fetched_at"]))
        if response is not None:
            self._began_at = self._began_at if self._running else time()
            self._running += 1
            self.replayed += (step != THE_PAGE) + len(response.meta.get("redirect_urls", ()))
            deferred_from_coro(self._run(tracked, response))
        return response is not None

    async def _run(self, tracked: TrackedRequest, response: Response) -> None:
        assert response.request is not None
        is_allowed = self.is_allowed is None or await self.is_allowed(response.request)
        if not self._engine.is_closing:
            self._tracker.came_back(tracked, response.request)
            self._tracker.sent(tracked)
            if is_allowed:
                self._responses.receive(response, response.request)
                await self._engine.scrape(response)
            else:  # the downloader refuses it as it does any other
                tracked.visit.handle(Event.ERROR)
        self._running -= 1
        if not self._running:
            self._spent_s += time() - self._began_at
            self._batcher.hurry()
