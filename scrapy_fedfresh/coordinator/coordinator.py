"""The coordinator holds a crawl's frontier and store, and keeps the two in step."""

import math
import threading
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from scrapy_fedfresh.coordinator.checkpoints import Checkpoints
from scrapy_fedfresh.coordinator.clock import StateClock
from scrapy_fedfresh.coordinator.cluster import Cluster
from scrapy_fedfresh.coordinator.leases import Leases
from scrapy_fedfresh.coordinator.messages import (
    Code,
    Demand,
    Doubt,
    ItemNews,
    Lease,
    Reply,
    Report,
    Result,
)
from scrapy_fedfresh.coordinator.orders import Inbox
from scrapy_fedfresh.coordinator.parts import Parts
from scrapy_fedfresh.coordinator.review.engine import Lull, Review
from scrapy_fedfresh.errors import StateError
from scrapy_fedfresh.frontier.ancestors import Mark
from scrapy_fedfresh.frontier.queues import FreeSlots
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.graph.reasons import OWED
from scrapy_fedfresh.monitoring.history import HistoryWriter
from scrapy_fedfresh.monitoring.runs import FetchTally
from scrapy_fedfresh.monitoring.summary import StatusWriter, Summary
from scrapy_fedfresh.storage.base import Batch
from scrapy_fedfresh.storage.schema import (
    FRONTIER,
    HISTORY,
    MODEL,
    OVERVIEW,
    SUMMARY,
)


class Coordinator:
    """The only writer of a state. Its methods block. Other threads use ``model`` under ``lock``."""

    def __init__(self, parts: Parts, cluster: Cluster, now: float) -> None:
        self.store, self.frontier = store, frontier = parts.store, parts.frontier
        self.policy, self.model, self.pages = frontier.policy, frontier.model, frontier.pages
        self.lock = threading.RLock()
        self._cluster, self._totals, remote = cluster, cluster.totals, cluster.remote
        self._transaction = transaction = parts.transaction
        self._linker, self.sources = parts.linker, parts.sources
        self.items, self.shortfalls = parts.items, parts.shortfalls
        self._inquiries, self._holds = parts.inquiries, parts.holds
        self.context = transaction.context
        self.notices = transaction.hints.notices
        self._inbox = Inbox(parts, remote)
        self._review = Review(parts, remote)
        self._leases = Leases(transaction)
        self._history = HistoryWriter(store, now)
        self._status = StatusWriter(store, frontier, self.sources.table)
        self.tally = FetchTally(frontier)
        self._clock = StateClock(self, transaction)
        self._clock.open(now)
        self.sources.save(now)
        if parts.is_crawling:
            cluster.join(now)
            if self.items:
                self.items.open(partial(self._commit_more, now))
            self._linker.trim(now)
            self.sources.open(now)
        self._checkpoints = Checkpoints(self.pages, now, self._totals.interval_s)
        self._has_finished = False

    @property
    def is_full(self) -> bool:
        return self._linker.is_full

    @property
    def run(self) -> str:
        return self._cluster.peers.run

    @property
    def has_peers(self) -> bool:
        return self._cluster.peers.have_been_met

    @property
    def has_fetched(self) -> bool:
        return self._totals.has_fetched

    @property
    def summary(self) -> Summary | None:
        return self._totals.summary

    def begin(self, code: Code, now: float) -> None:
        self.context.begin(code)
        self._cluster.begin(code, now)

    def are_together(self, url: str, other: str) -> bool:
        """Say whether one shard has all the pages of two URLs' hosts. Any thread may ask."""
        return self._transaction.router.are_together(url, other)

    def is_elsewhere(self, url: str, key: int) -> bool:
        """Say whether only another worker can tell if a page is known. Any thread may ask."""
        return self._transaction.router.is_elsewhere(url, key)

    def document(self, name: str) -> Any:
        """Return a stored document, or None. Any thread may call this."""
        with self.lock:
            return self.store.document(name)

    def commit_documents(self, documents: dict[str, Any], *, with_model: bool = False) -> None:
        """Store documents at once, perhaps together with the model. Any thread may call this."""
        with self.lock:
            batch = Batch(documents=dict(documents))
            if with_model:
                MODEL.put(batch.documents, self._totals.model_state())
            self.store.commit(batch)

    def exchange(self, report: Report, demand: Demand, now: float) -> Reply:
        """Store what happened, and lease what to fetch next."""
        with self.lock:
            demand = self._cluster.open_exchange(demand)
            if self.notices.is_awaited:
                demand = replace(demand, starting=True)
            return self._cluster.close_exchange(self._exchange(report, demand, now), demand, now)

    def finish(self, report: Report, now: float, *, events: bool = False) -> Reply:
        with self.lock, self._cluster.leaving(report, now):
            self._clock.follow(report, now)
            self._cluster.listen(now)
            self._absorb(report, now, last=True)
            self.notices.catch_up(now)
            # A run that is always cut short is never idle.
            self.sources.trials.review(now, idle=True)
            self._checkpoint(now, last=True)
            self._cluster.commit(report, Demand(FreeSlots(0, 0)), now, last=True)
            self.sources.save(now)
            self._has_finished = True
            news = ItemNews()
            if self.items:
                news = self.items.drain_news(with_events=events, most=math.inf)
            self._holds.book.read()
            left_out, holds = self._linker.drain_left_out(), self._holds.book.in_force
            return Reply([], False, False, 0, left_out=left_out, holds=holds, items=news)

    def obey_orders(self, now: float) -> None:
        """Carry out the orders in the store, in place of a crawl, unless one begins meanwhile."""
        with self._cluster.holding_all(now):
            self._cluster.listen(now)
            while self._inbox and not self._cluster.peers.have_been_met:
                self._inbox.obey(now)
                self._linker.settle(Report(), now, last=True)
                if not self._inbox:
                    self._recount(now)
                self._commit_more(now)

    def close(self) -> None:
        with self.lock:
            if self.items and self._has_finished:
                with suppress(StateError):  # at worst, the next run repeats the last signals
                    self._transaction.commit(None)
            self.store.close()

    def _exchange(self, report: Report, demand: Demand, now: float) -> Reply:
        self._clock.follow(report, now)
        self._cluster.listen(now)
        self._inbox.obey(now)
        self._absorb(report, now)
        if not demand.starting:  # by when a worker has its shards
            self.notices.catch_up(now)
        if self._checkpoints.is_due(now):
            self._checkpoint(now)
        self._cluster.commit(report, demand, now, last=False)
        self._linker.trim(now)
        leases = self._take(demand, now)
        lull = self._lull(demand, now, fetching=bool(leases) or demand.fetching)
        reviewed = self._review.step(now, lull)
        reviewed = reviewed or self.sources.trials.review(now, idle=lull.quiet and not demand.busy)
        if lull.quiet and self.frontier.reach.is_on and not (reviewed or self._inquiries.has_open):
            leases, reviewed = self._go_on_whole(demand, now, settled=lull.settled)
        if reviewed or self._leases.need_commit(leases):
            self._commit_more(now)
        self.sources.save(now)
        more = reviewed or self._inquiries.has_open or self._has_more(demand, now)
        more = more or self.frontier.reach.has_waiting
        news = ItemNews()
        if self.items and self._cluster.remote.has_dataset:
            self.items.writer.look_up(report.lookups)
            news = self.items.drain_news(with_events=demand.events)
            more = self.items.trim(now) or self.items.writer.has_unsignalled or more
        left_out, verdicts = self._linker.drain_left_out(), self._inquiries.drain_verdicts()
        reach, peers = self.frontier.reach, self._cluster.peers
        is_up_to_us = lull.quiet and not (demand.busy or self.frontier.states.is_source_away)
        return Reply(
            leases,
            more,
            held=demand.starting,
            wake_at=self.frontier.wake_at(now),
            others_busy=peers.are_busy,
            lost=frozenset(peers.took_over),
            whole=reach.is_on,
            left_out=left_out,
            verdicts=verdicts,
            faults=self._inquiries.faults(),
            holds=self._holds.book.in_force,
            items=news,
            goes_on=reach.is_on and (reviewed or (is_up_to_us and reach.has_waiting)),
            has_loose_roots=reach.is_on and lull.settled and len(reach.loose_roots()) > 0,
        )

    def _lull(self, demand: Demand, now: float, *, fetching: bool) -> Lull:
        """When a whole run has no live request left, it goes on by the recorded links."""
        frontier, reach = self.frontier, self.frontier.reach
        quiet = not (fetching or demand.starting or self._has_more(demand, now))
        reach.skip_passed()
        idle = quiet and not (demand.busy or reach.has_waiting)
        if idle and reach.is_on:
            is_alone = not (self._cluster.peers.have_been_met or self.policy.continuous)
            frontier.arrive(reach.by_recorded_links(all_roots=not is_alone))
            # They may be due, which the next exchange shows.
            quiet = idle = not reach.has_waiting
        settled = idle and not self._cluster.peers.are_busy
        return Lull(quiet, settled, not (fetching or demand.working), demand.halted, self.has_peers)

    def _go_on_whole(
        self, demand: Demand, now: float, *, settled: bool
    ) -> tuple[list[Lease], bool]:
        """Return pages to reuse, and whether the run has entered its next stage."""
        frontier, reach = self.frontier, self.frontier.reach
        if reach.has_waiting:
            most = demand.reuses * (not frontier.states.is_source_away)
            leases = self._leases.grant_reuse(most, now)
            return leases, not (leases or reach.has_waiting)
        if self.policy.continuous and not demand.busy:
            frontier.end_whole_run()
            return [], True
        if not settled:
            return [], False
        rows = reach.without_links()
        flags = self.pages["flags"][rows]
        # Held pages lack the lists that lead to them, which the spider's state may depend on.
        is_held = (flags & Flag.KEPT > 0) & (not self.policy.snapshot)
        frontier.arrive(rows := rows[~(self.policy.retires(flags) | is_held)])
        return [], len(rows) > 0

    def _take(self, demand: Demand, now: float) -> list[Lease]:
        rows = self.frontier.take(
            now, demand.slots, reserved=demand.reserved, starting=demand.starting
        )
        pages = self._leases.grant(rows, now)
        return self.sources.grant(now) + pages

    def _has_more(self, demand: Demand, now: float) -> bool:
        is_coming = self._cluster.has_more(demand) or self.sources.polls.is_away
        waiting = bool(self._transaction.retries or self._linker.has_waiting or self._inbox)
        return waiting or self.frontier.expects_more(now, demand.slots) or is_coming

    def _commit_more(self, now: float) -> None:
        self._transaction.commit(None)
        self._cluster.listen(now)

    def _absorb(self, report: Report, now: float, *, last: bool = False) -> None:
        transaction, batch, pages = self._transaction, self._transaction.batch, self.pages
        peers, retries = self._cluster.peers, transaction.retries
        self._cluster.remote.borrow(report.delivered)
        transaction.now = now
        self.sources.listen(peers.run, now, has_peers=peers.have_been_met)
        self.frontier.bucket.spend(report.spent, now)
        self._leases.take_back(report, peers.took_over, now)
        self._linker.absorb(report, retries.drain_links(), now)
        if retried := retries.drain_detached():
            transaction.detach(pages.rows(retried))
        self.sources.absorb(report, now)
        self._history.fetches += len(report.polls)
        transaction.run.take(report.run)
        for key, reason in report.emitting.items():
            page = pages.peek(key)
            page["flags"] = page["flags"] | Flag.UNDELIVERED
            page["reasons"] = page["reasons"] | reason
        if report.results:
            self._record(report.results)
        self._inquiries.hear(report.doubts, pages.rows(x.key for x in report.results), now)
        if report.doubts:
            self._make_way_for_witnesses(report.doubts)
        self._status.note(report.spent, {x.key: x.record for x in report.results}, now)
        self.shortfalls.note(report.results, now)
        if report.delivered:
            rows = pages.rows(report.delivered)
            rows = rows[pages["reasons"][rows] & OWED == 0]
            pages.set_bits("flags", rows, off=Flag.UNDELIVERED)
        batch.hosts.update(report.hosts)
        batch.documents.update(report.documents)
        # Any write also has a shared store tell at once what another worker's source has said.
        if self._checkpoints.beats(now) or report.spent or self.sources.has_news:
            FRONTIER.put(batch.documents, self.frontier.dump())
        transaction.ranking.update(batch, now, shared=peers.have_been_met, last=last)
        self._linker.settle(report, now, last=last)
        retries.note_detached(transaction.detached)
        transaction.detached = []
        self._checkpoints.note(report, now)
        self.context.settle(batch, save=last or self._checkpoints.is_due(now))
        self.model.train(finish=last)

    def _make_way_for_witnesses(self, doubts: list[Doubt]) -> None:
        """A verdict needs other pages, so they must not wait for the visit that waits for it."""
        self.frontier.ancestors.mark(self.pages.rows(x.key for x in doubts), Mark.ANSWERED)
        # A loss shows when all of a visit's steps are done. Other faults may come in mid-login.
        ended = (x.key for x in doubts if {fault.kind for fault in x.faults} == {"gone"})
        self.frontier.logins.go_on_without(self.pages.rows(ended))

    def _record(self, results: list[Result]) -> None:
        self.tally.note(results)
        self._transaction.record(results)
        self._holds.hear(results)
        if fetches := sum(not result.reused for result in results):
            self._history.fetches += fetches
            self._review.hear_of_fetches()

    def _checkpoint(self, now: float, *, last: bool = False) -> None:
        """Add what commands and the next run will read to the next commit."""
        if not self.pages["revisits"].any():  # a first crawl may end before any plan has set it
            self.frontier.scorer.rescale(now)
        self.shortfalls.save(self._transaction.batch.documents, last=last)
        summary = self._totals.summarise(now)
        documents = self._transaction.batch.documents
        SUMMARY.put(documents, summary)
        FRONTIER.put(documents, self.frontier.dump())
        HISTORY.put(documents, self._history.updated(summary, self._checkpoints.idle_until))
        alone = not self._cluster.peers.have_been_met
        OVERVIEW.put(documents, self._status.update(now, alone=alone))
        if last or self._checkpoints.is_model_due(now):
            MODEL.put(documents, self._totals.model_state())
        self._checkpoints.made(now)

    def _recount(self, now: float) -> None:
        """Bring the summary's counts up to date, and leave the rest as the last crawl had it."""
        self.shortfalls.save(self._transaction.batch.documents, last=False)
        summary = self._totals.summarise(now)
        if stored := Summary.read(self.store):
            summary = stored.recounted(summary)
        SUMMARY.put(self._transaction.batch.documents, summary)
