"""The scheduler. It never blocks: it hands out leases that the batcher has brought."""

import logging
import math
from time import time
from typing import Self

from scrapy import Request, Spider, signals
from scrapy.core.scheduler import BaseScheduler
from scrapy.crawler import Crawler
from scrapy.exceptions import DontCloseSpider
from scrapy.http.request import NO_CALLBACK
from scrapy.utils.defer import deferred_from_coro
from twisted.internet.defer import Deferred

from scrapy_fedfresh.components.observer import Observer
from scrapy_fedfresh.coordinator.messages import Demand, Reply
from scrapy_fedfresh.crawl.batcher import BUSY_INTERVAL_S
from scrapy_fedfresh.crawl.dispatch import LEAD_S, Dispatcher
from scrapy_fedfresh.crawl.hosts import PATIENCE_S
from scrapy_fedfresh.crawl.requests import Lead
from scrapy_fedfresh.crawl.visits import Leg, Visit

logger = logging.getLogger(__name__)

# Revisits wait this long for a slow ``Spider.start``, in case it has a login still to yield.
START_PATIENCE_S = 5.0


class Scheduler(BaseScheduler):
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._observer = observer = Observer.of(crawler)
        self._batcher, self._intake, self._visits = (
            observer.batcher,
            observer.intake,
            observer.visits,
        )
        self._continuous = observer.config.policy.continuous
        self._dispatcher = Dispatcher(crawler.engine.downloader, observer.hosts)
        self._opened_at = time()
        self._settled = False  # the coordinator has nothing more, and has heard all there is
        self._coordinator_has_more = True
        self._others_busy = False
        self._top_priority = -math.inf  # among links that the coordinator has yet to see
        # An idle engine polls only every 5 s, but scheduling any request wakes it.
        self._alarm = Request("data:,", callback=NO_CALLBACK, dont_filter=True)
        crawler.signals.connect(self._spider_idle, signals.spider_idle)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def open(self, spider: Spider) -> None:
        self._batcher.start(self)

    def close(self, reason: str) -> Deferred[None]:
        return deferred_from_coro(self._close())

    def __len__(self) -> int:
        return len(self._dispatcher)

    def has_pending_requests(self) -> bool:
        pending = not self._settled or bool(self._visits)
        if pending and not self._dispatcher and not self._coordinator_has_more:
            self._batcher.hurry()
        return pending

    def enqueue_request(self, request: Request) -> bool:
        if request is self._alarm:
            return True
        if self._settled:
            self._settled = False
            self._batcher.leave_within(BUSY_INTERVAL_S)
        lead = self._intake.lead(request)
        if lead is None:
            leg = self._visits.of_request(request)
            assert self._crawler.engine.scraper.slot is not None
            if leg and leg.request not in self._crawler.engine.scraper.slot.active:
                if self._intake.blocks(request, self._intake.key(request), None):
                    leg.refused = True
                    return False
                self._visits.came_back(leg, request)
                self._dispatcher.add_begun(leg)
                return self._count(accepted=True)
            # It comes from an errback, or from a component that calls ``engine.crawl``.
            if leg:
                leg.note_additions()
            lead = self._intake.examine(request, leg)
        if lead.is_page:
            accepted = self._intake.add_page(request, lead)
            if accepted:
                self._make_way(request.priority)
            if lead.is_page:
                return self._count(accepted=accepted)
        return self._count(accepted=self._add_step(request, lead))

    def next_request(self) -> Request | None:
        leg = None if self._batcher.broken else self._dispatcher.pop(time())
        if leg is None:
            if (
                not self._dispatcher.leases
                and self._batcher.report.links
                and not self._intake.starting
            ):
                self._batcher.hurry()
            return None
        self._visits.sent(leg)
        self._batcher.report.spent += 1
        self._crawler.stats.inc_value("scheduler/dequeued")
        if self._coordinator_has_more and not self._dispatcher.leases:
            self._batcher.hurry()
        return leg.request

    def demand(self) -> Demand:
        now = time()
        self._observer.end_finished_legs()
        self._give_up_on_resting_hosts(now)
        self._observer.report_learned(now)
        self._intake.report_sent()
        self._top_priority = -math.inf
        room = self._dispatcher.room(now)
        starting = self._intake.starting and now < self._opened_at + START_PATIENCE_S
        logging_in = any(
            self._observer.hosts.of(leg.request).id not in room.closed
            for leg in self._visits.holding_revisits
        )
        busy = self._intake.starting or bool(self._visits)
        self._settled = self._settled and not self._batcher.report
        return Demand(room, self._dispatcher.leases, starting or logging_in, busy)

    def receive(self, reply: Reply) -> bool:
        self._observer.hear(reply)
        others_are_done = self._others_busy and not reply.others_busy
        self._others_busy = reply.others_busy
        for lease in reply.leases:
            if leg := self._observer.begin(lease):
                self._dispatcher.add_lease(leg)
        self._return_outranked()
        self._coordinator_has_more = reply.more
        was_settled = self._settled
        self._settled = not (reply.more or reply.held or self._visits or self._batcher.report)
        if self._dispatcher.has_ready(time()) or (
            self._settled and (others_are_done or not was_settled)
        ):
            self._wake()
        return not self._settled

    def _wake(self) -> None:
        if self._crawler.engine.running:
            self._crawler.engine.crawl(self._alarm)

    def _count(self, *, accepted: bool) -> bool:
        self._crawler.stats.inc_value("scheduler/enqueued" if accepted else "dupefilter/filtered")
        return accepted

    def _add_step(self, request: Request, lead: Lead) -> bool:
        visit = lead.parent.visit if lead.parent else Visit(lead.key, holds_revisits=lead.is_start)
        if visit.alias:
            return False
        visit.has_steps = True
        if not self._intake.admits_step(request, lead, visit):
            return False
        leg = self._visits.open(visit, request, is_page=False, inherited=lead.inherited)
        self._dispatcher.add_begun(leg)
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
                    lambda _, leg: (
                        leg.request.priority < self._top_priority and not leg.visit.is_revisit
                    )
                )
            )

    def _give_up_on_resting_hosts(self, now: float) -> None:
        waiting = self._observer.hosts.waiting(now)
        if not waiting:
            return
        self._return(self._dispatcher.withdraw_leases(lambda host, _: host.ready_at > now + LEAD_S))
        for host in waiting:
            if host.rest_until > now + PATIENCE_S:
                for leg in self._dispatcher.withdraw_begun(host, self._comes_again):
                    logger.info("Leaving %s for later, since its host is resting.", leg.request)
                    self._observer.end(leg)

    def _comes_again(self, leg: Leg) -> bool:
        """Say whether a request can be dropped, since a page or the next run will yield it."""
        return leg.visit.lease is not None or (leg.visit.holds_revisits and not self._continuous)

    def _return(self, legs: list[Leg]) -> None:
        for leg in legs:
            self._visits.close(leg)
            self._batcher.report.returned.append(leg.visit.key)

    def _spider_idle(self) -> None:
        if self._continuous or self._others_busy or self._batcher.is_stalled:
            raise DontCloseSpider

    async def _close(self) -> None:
        await self._batcher.stop()
        self._observer.end_finished_legs()
        unfinished = {leg.visit.key for leg in self._visits if leg.visit.lease}
        self._batcher.report.returned += unfinished
