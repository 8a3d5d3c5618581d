"""The scheduler. It never blocks: it hands out leases that the batcher has brought."""

import logging
import math
from collections import Counter
from time import time
from typing import Self

from scrapy import Request, Spider, signals
from scrapy.core.scheduler import BaseScheduler
from scrapy.crawler import Crawler
from scrapy.exceptions import DontCloseSpider
from scrapy.utils.defer import deferred_from_coro
from twisted.internet.defer import Deferred

from scrapy_fedfresh.components.observer import crawl_of
from scrapy_fedfresh.coordinator.clock import ClockWatch
from scrapy_fedfresh.coordinator.messages import Demand, Reply
from scrapy_fedfresh.crawl.batcher import BUSY_INTERVAL_S
from scrapy_fedfresh.crawl.dispatcher import Dispatcher
from scrapy_fedfresh.crawl.hosts import PATIENCE_S
from scrapy_fedfresh.crawl.requests.links import Yielded
from scrapy_fedfresh.crawl.requests.overdraft import Overdraft
from scrapy_fedfresh.crawl.requests.redirects import Route
from scrapy_fedfresh.crawl.scrapy_internals import unfilter_retry
from scrapy_fedfresh.crawl.tracker import TrackedRequest
from scrapy_fedfresh.crawl.visit import Visit
from scrapy_fedfresh.monitoring.shortfalls import HOST_RESTING
from scrapy_fedfresh.storage.shortfalls import Shortfall

logger = logging.getLogger(__name__)

# Revisits wait this long for a slow ``Spider.start``, in case it has a login still to yield.
START_PATIENCE_S = 5.0


class Scheduler(BaseScheduler):
    supports_skip_dupefilter_once = True

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        crawl = crawl_of(crawler)
        self._batcher, self._requests, self._tracker = crawl.batcher, crawl.requests, crawl.tracker
        self._visits, self._hosts, self._engine = crawl.visits, crawl.hosts, crawl.engine
        self._live, self._reuse, self._run = crawl.live, crawl.reuse, crawl.run
        self._continuous = crawl.config.policy.continuous
        self._judges_roots = crawl.config.keeps_requests_live
        self._has_loose_roots = False
        self._has_idled = False  # and the spider has added nothing since
        self._is_ending = False
        self._dispatcher = Dispatcher(crawler.settings, crawl.engine, crawl.hosts)
        self._start_steps: set[Visit] = set()  # revisits wait for these, as one may be a login
        self._overdraft, self._shortfalls = (
            Overdraft(crawl.coordinator),
            crawl.coordinator.shortfalls,
        )
        self._clock = ClockWatch()
        self._counts: Counter[str] = Counter()
        self._redirected: list[TrackedRequest] = []  # each waits for another page's visit
        self._opened_at = time()
        self._settled = False  # the coordinator has nothing more, and has heard all there is
        self._coordinator_has_more = True
        self._others_busy = False
        self._top_priority = -math.inf  # among links that the coordinator has yet to see
        crawler.signals.connect(self._spider_idle, signals.spider_idle)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def open(self, spider: Spider) -> Deferred[None]:
        self._batcher.start(self)
        return deferred_from_coro(self._live.open())

    def close(self, reason: str) -> Deferred[None]:
        return deferred_from_coro(self._close(reason))

    def __len__(self) -> int:
        return len(self._dispatcher)

    def has_pending_requests(self) -> bool:
        # The engine asks once more after ``spider_idle``, if no handler has objected to the end.
        if self._has_idled and self._settled and self._has_loose_roots:
            self._batcher.report.has_idled = True
            self._batcher.report.has_finished = self._is_ending and self._judges_roots
            self._settled = self._has_loose_roots = False
        elif self._is_ending and self._settled and not (self._continuous or self._others_busy):
            self._settled = not self._run.finish()
        pending = not self._settled or bool(self._tracker) or self._run.is_busy
        if pending and not self._dispatcher and not self._coordinator_has_more:
            self._batcher.hurry()
        return pending

    def enqueue_request(self, request: Request) -> bool:
        self._has_idled = False
        if self._settled:
            self._settled = False
            self._batcher.leave_within(BUSY_INTERVAL_S)
        unfilter_retry(request)
        self._hosts.note_route(request)
        yielded = self._requests.recall(request)
        if yielded is None:
            tracked = self._tracker.of_request(request)
            if tracked and tracked.request not in self._engine.scraping:
                return self._go_on(tracked, request)
            # It comes from an errback, or from a component that calls ``engine.crawl``.
            if tracked:
                tracked.note_additions()
            yielded = self._requests.examine(request, tracked)
        if yielded.is_page:
            accepted = self._requests.add_page(request, yielded)
            if accepted:
                self._make_way(request.priority)
            if yielded.is_page:
                return self._count(accepted=accepted)
        return self._count(accepted=self._add_step(request, yielded))

    def next_request(self) -> Request | None:
        self._is_ending = False
        tracked = None if self._batcher.broken else self._dispatcher.pop(time())
        while tracked and not self._overdraft.pays_for(tracked):
            self._visits.end(tracked)
            self._batcher.hurry()
            tracked = self._dispatcher.pop(time())
        if tracked is None:
            if (
                not self._dispatcher.leases
                and self._batcher.report.links
                and not self._requests.starting
            ):
                self._batcher.hurry()
            return None
        self._tracker.sent(tracked)
        self._batcher.report.spent += 1
        self._crawler.stats.inc_value("scheduler/dequeued")
        if self._coordinator_has_more and not self._dispatcher.leases:
            self._batcher.hurry()
        return tracked.request

    def demand(self) -> Demand:
        now = time()
        if rewind := self._clock.rewind(now):
            rewind.apply(self, self._batcher)
        self._publish_counts()
        self._visits.end_finished()
        self._follow_redirects()
        self._give_up_on_resting_hosts(now)
        self._run.update()
        self._requests.report_sent()
        self._top_priority = -math.inf
        free = self._dispatcher.free_slots(now)
        starting = self._requests.starting and now < self._opened_at + START_PATIENCE_S
        logins = [x for x in self._tracker if x.visit in self._start_steps]
        self._start_steps = {tracked.visit for tracked in logins}
        logging_in = any(self._hosts.of(x.request).id not in free.closed for x in logins)
        busy = self._requests.starting or bool(self._tracker) or self._run.is_busy
        self._settled = self._settled and not self._batcher.report
        waiting = set(self._redirected)  # perhaps for a visit that awaits its verdict
        working = [x.visit for x in self._tracker if not (x.awaits_verdict or x in waiting)]
        running = len(self._engine.downloading) + len(self._engine.scraping)
        only_waiting = running <= sum(x.awaits_verdict for x in self._tracker)
        engine = self._crawler.engine  # it cannot be asked until it runs
        return Demand(
            free,
            reserved=self._dispatcher.leases,
            starting=starting or logging_in,
            busy=busy,
            fetching=bool(self._dispatcher) or not all(visit.is_reuse for visit in working),
            reuses=self._reuse.room,
            working=bool(working),
            halted=only_waiting and (not engine.running or engine.needs_backout()),
        )

    def receive(self, reply: Reply) -> bool:
        self._overdraft.update(self._batcher.report.spent)
        others_are_done = self._others_busy and not reply.others_busy
        self._others_busy = reply.others_busy
        self._visits.hear_verdicts(reply.verdicts)
        for lease in reply.leases:
            if tracked := self._visits.begin(lease):
                self._dispatcher.add_lease(tracked)
        self._return_outranked()
        self._coordinator_has_more = reply.more
        self._has_loose_roots = reply.has_loose_roots
        if reply.goes_on and not self._tracker:
            self._batcher.hurry()
        was_settled = self._settled
        is_busy = self._tracker or self._batcher.report or self._run.is_busy
        self._settled = not (reply.more or reply.held or is_busy)
        if self._dispatcher.has_ready(time()) or (
            self._settled and (others_are_done or not was_settled)
        ):
            self._engine.wake()
        return not self._settled

    def _go_on(self, tracked: TrackedRequest, request: Request) -> bool:
        """Take a request back as a retry or a redirect."""
        if self._requests.blocks(request, self._requests.key(request), None):
            tracked.ignored = "blocked"
            return False
        redirected = tracked.is_page and request.url != tracked.request.url
        self._tracker.came_back(tracked, request)
        if redirected:
            self._redirected.append(tracked)
            self._follow_redirects()
        else:
            self._dispatcher.add_begun(tracked)
        return self._count(accepted=True)

    def _follow_redirects(self) -> None:
        redirected, self._redirected = self._redirected, []
        for tracked in redirected:
            match self._visits.route(tracked):
                case Route.FETCH:
                    self._dispatcher.add_begun(tracked)
                case Route.WAIT:
                    self._redirected.append(tracked)
                case Route.ALIAS:
                    self._visits.end(tracked)

    def _count(self, *, accepted: bool) -> bool:
        self._counts["scheduler/enqueued" if accepted else "dupefilter/filtered"] += 1
        return accepted

    def _publish_counts(self) -> None:
        """Scrapy's stats are slow to call for each link."""
        while self._counts:
            self._crawler.stats.inc_value(*self._counts.popitem())

    def _add_step(self, request: Request, yielded: Yielded) -> bool:
        visit = yielded.parent.visit if yielded.parent else Visit(yielded.key)
        if yielded.is_start:
            self._start_steps.add(visit)
        if not self._requests.admits_step(request, yielded, visit):
            return False
        tracked = self._tracker.open(visit, request, is_page=False, inherited=yielded.inherited)
        tracked.key = yielded.key
        if not self._reuse.answer_step(tracked):
            self._dispatcher.add_begun(tracked)
            self._crawler.stats.inc_value("fedfresh/requests/steps")
        return True

    def _make_way(self, priority: int) -> None:
        if priority > self._top_priority:
            self._top_priority = priority
            self._return_outranked()

    def _return_outranked(self) -> None:
        """Hand back new pages of lower priority than a link that was found after their lease."""
        if self._top_priority > -math.inf:
            self._return(
                self._dispatcher.withdraw_leases(
                    lambda _, tracked: (
                        tracked.request.priority < self._top_priority
                        and not tracked.visit.is_revisit
                    )
                )
            )

    def _give_up_on_resting_hosts(self, now: float) -> None:
        waiting = self._hosts.waiting(now)
        if not waiting:
            return
        self._return(self._dispatcher.withdraw_early_leases(now))
        for host in waiting:
            if host.rest_until > now + PATIENCE_S:
                for tracked in self._dispatcher.withdraw_begun(host, self._comes_again):
                    logger.info("Leaving %s for later, since its host is resting.", tracked.request)
                    if not tracked.is_page:
                        url = None if tracked.visit.lease else tracked.request.url
                        self._shortfalls.cut(
                            Shortfall(tracked.visit.key, HOST_RESTING, now, url=url)
                        )
                    self._visits.end(tracked)

    def _comes_again(self, tracked: TrackedRequest) -> bool:
        """Say whether a request can be dropped, since a page or the next run will yield it."""
        return tracked.visit.lease is not None or (
            tracked.visit in self._start_steps and not self._continuous
        )

    def _return(self, requests: list[TrackedRequest]) -> None:
        for tracked in requests:
            self._tracker.close(tracked)
            assert tracked.visit.lease is not None
            self._batcher.report.give_back(tracked.visit.lease)

    def _spider_idle(self) -> None:
        self._has_idled = self._is_ending = True
        if self._continuous or self._others_busy or self._batcher.is_stalled:
            raise DontCloseSpider

    async def _close(self, reason: str) -> None:
        await self._batcher.stop()
        await self._live.close(reason)
        self._publish_counts()
        self._visits.end_finished()
        self._visits.give_up_waiting()
        for visit in {tracked.visit for tracked in self._tracker}:
            if visit.lease:
                self._batcher.report.give_back(visit.lease)
