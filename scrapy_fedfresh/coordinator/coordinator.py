"""The coordinator holds a crawl's frontier and store, and keeps the two in step."""

import logging
import math
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from scrapy_fedfresh.coordinator.checkpoints import Checkpoints
from scrapy_fedfresh.coordinator.clock import StateClock
from scrapy_fedfresh.coordinator.found_sources import SourceTrials
from scrapy_fedfresh.coordinator.items import PageItems
from scrapy_fedfresh.coordinator.leases import Leases
from scrapy_fedfresh.coordinator.links import Linker
from scrapy_fedfresh.coordinator.losses import Losses
from scrapy_fedfresh.coordinator.messages import Demand, ItemNews, Lease, Reply, Report, Result
from scrapy_fedfresh.coordinator.moves import Moves
from scrapy_fedfresh.coordinator.orders import Inbox
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.coordinator.unlinked import UnlinkedPages
from scrapy_fedfresh.coordinator.workers import Workers
from scrapy_fedfresh.dataset.options import Options
from scrapy_fedfresh.dataset.writer import DatasetWriter, mark_stale
from scrapy_fedfresh.errors import StateError
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.pages import Flag
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.frontier.queues import FreeSlots
from scrapy_fedfresh.model.change_model import ChangeModel, ModelState, Parts
from scrapy_fedfresh.model.columns import Records, Rows
from scrapy_fedfresh.model.network.training import MEMORY
from scrapy_fedfresh.monitoring.history import HistoryWriter
from scrapy_fedfresh.monitoring.shortfalls import UNDELIVERED, ShortfallLog
from scrapy_fedfresh.monitoring.summary import StatusWriter, Summary
from scrapy_fedfresh.storage.base import Batch, Store
from scrapy_fedfresh.storage.items import HEAD
from scrapy_fedfresh.storage.schema import (
    FRONTIER,
    HISTORY,
    MODEL,
    OVERVIEW,
    POLICY,
    SUMMARY,
)

logger = logging.getLogger(__name__)

ROWS_PER_COMMIT = 5000


class Coordinator:
    """The only writer of a state. Its methods block. Other threads use ``model`` under ``lock``."""

    SHORTEST_CHECKPOINT_S = 0.25

    def __init__(
        self,
        store: Store,
        policy: Policy,
        now: float,
        *,
        crawling: bool = True,
        dataset: Options | None = None,
    ) -> None:
        self.store = store
        self.policy = policy
        self.lock = threading.RLock()
        self.model = _stored_model(store, policy)
        self.frontier = frontier = Frontier(policy, self.model, now)
        self.pages = frontier.pages
        before = POLICY.read(store)
        rules_changed = _patterns(policy) != _patterns(before)
        if stored := FRONTIER.read(store):
            frontier.restore(stored)
        frontier.load(self._stored_pages(len(policy.rules)))
        self.items = _open_dataset(store, frontier, dataset, crawling=crawling)
        self._transaction = transaction = Transaction(store, frontier, now, self.items)
        self._moves = self.items and Moves(transaction, self.items)
        if before != policy:  # commands read it, but a snapshot is a matter of one run
            POLICY.put(transaction.batch.documents, replace(policy, full=False))
        self._workers = Workers(store, frontier, transaction.duplicates)
        self._linker = Linker(transaction, self._workers.writing)
        self._inbox = Inbox(transaction, self._linker)
        self.context, self.losses = transaction.context, Losses(transaction)
        self._unlinked = UnlinkedPages(transaction, self._linker)
        self._trials = SourceTrials(transaction, self._linker)
        self._leases = Leases(transaction, self.losses)
        self._history = HistoryWriter(store, now)
        self._status = StatusWriter(store, frontier)
        self.shortfalls = ShortfallLog(store, self.pages)
        self._connect(rules_changed=rules_changed, crawling=crawling)
        self._clock = StateClock(self, transaction)
        self._clock.open(now)
        if crawling:
            self._workers.join(now)
            if self.items:
                self.items.open(partial(self._commit_more, now))
            self._linker.trim(now)
            self._trials.open(now)
        self._checkpoints = Checkpoints(self.pages, now, self.SHORTEST_CHECKPOINT_S)
        self.summary: Summary | None = None
        self._has_finished = False

    @property
    def is_full(self) -> bool:
        return self._linker.is_full

    @property
    def run(self) -> str:
        """Name this run alike in all its workers. It is a new one when any of them has died."""
        return self._workers.run

    @property
    def has_fetched(self) -> bool:
        return bool(self.pages["fetched_at"].any())

    def begin(self, code: int, scope: int, now: float) -> None:
        """Take the digests of the spider's code, and of the settings that bound its crawl."""
        self.context.begin(code, scope)

    def is_elsewhere(self, url: str, key: int) -> bool:
        """Say whether only another worker can tell if a page is known. Any thread may ask."""
        return False

    def parts(self) -> dict[int, Rows]:
        """Return the rows that this worker answers for, by shard. Any thread may call this."""
        return {0: np.arange(len(self.pages), dtype=np.uint32)}

    def document(self, name: str) -> Any:
        """Return a stored document, or None. Any thread may call this."""
        with self.lock:
            return self.store.document(name)

    def commit_documents(self, documents: dict[str, Any], *, with_model: bool = False) -> None:
        """Store documents at once, perhaps together with the model. Any thread may call this."""
        with self.lock:
            batch = Batch(documents=dict(documents))
            if with_model:
                MODEL.put(batch.documents, self._model_state())
            self.store.commit(batch)

    def exchange(self, report: Report, demand: Demand, now: float) -> Reply:
        """Store what happened, and lease what to fetch next."""
        with self.lock:
            return self._exchange(report, demand, now)

    def finish(self, report: Report, now: float, *, events: bool = False) -> Reply:
        with self.lock:
            self._clock.follow(report, now)
            self._listen(now)
            self._absorb(report, now, last=True)
            self._trials.review(now, idle=True)  # a run that is always cut short is never idle
            self._checkpoint(now, last=True)
            self._commit(report, Demand(FreeSlots(0, 0)), now)
            self._has_finished = True
            news = (
                self.items.drain_news(with_events=events, most=math.inf)
                if self.items
                else ItemNews()
            )
            return Reply([], False, False, 0, left_out=self._linker.drain_left_out(), items=news)

    def obey_orders(self, now: float) -> None:
        """Carry out the orders in the store, in place of a crawl, unless one begins meanwhile."""
        self._listen(now)
        while self._inbox and not self._workers.has_met_others:
            self._inbox.obey(now)
            self._linker.settle(Report(), now, last=True)
            if not self._inbox:
                self._recount(now)
            self._transaction.commit(None)
            self._listen(now)

    def close(self) -> None:
        with self.lock:
            if self.items and self._has_finished:
                with suppress(StateError):  # at worst, the next run repeats the last signals
                    self._transaction.commit(None)
            self.store.close()

    def _exchange(self, report: Report, demand: Demand, now: float) -> Reply:
        self._clock.follow(report, now)
        self._listen(now)
        self._inbox.obey(now)
        self._absorb(report, now)
        if self._checkpoints.is_due(now):
            self._checkpoint(now)
        self._commit(report, demand, now)
        self._linker.trim(now)
        leases = self._take(demand, now)
        fetching = bool(leases) or demand.busy
        idle = not (fetching or self._has_more(demand, now))
        # Open visits may be holding their pages' children back, so they are judged first.
        settled = self._is_settled(idle=idle)
        reviewed = self.losses.review(now, idle=idle, fetching=fetching)
        reviewed = reviewed or self._unlinked.review(now, idle=settled)
        if self._moves and not (reviewed or (idle and self.losses.has_open)):
            reviewed = self._moves.review(now, idle=settled)
        reviewed = reviewed or self._trials.review(now, idle=idle)
        if reviewed or self._leases.need_commit(leases):
            self._commit_more(now)
        more = reviewed or self.losses.has_open or self._has_more(demand, now)
        news = ItemNews()
        if self.items and self._transaction.reach.has_dataset:
            self.items.writer.look_up(report.lookups)
            news = self.items.drain_news(with_events=demand.events)
            more = self.items.trim(now) or self.items.writer.has_unsignalled or more
        reply = self._workers.reply(leases, now, more=more, held=demand.starting)
        left_out, verdicts = self._linker.drain_left_out(), self.losses.drain_verdicts()
        return replace(reply, left_out=left_out, verdicts=verdicts, items=news)

    def _take(self, demand: Demand, now: float) -> list[Lease]:
        rows = self.frontier.take(
            now, demand.slots, reserved=demand.reserved, starting=demand.starting
        )
        return self._leases.grant(rows, now)

    def _has_more(self, demand: Demand, now: float) -> bool:
        waiting = self._workers.has_unwritten or self._linker.has_waiting or bool(self._inbox)
        return waiting or self.frontier.expects_more(now, demand.slots)

    def _is_settled(self, *, idle: bool) -> bool:
        """Say whether all has been fetched that could show where a link or an item has gone."""
        return idle

    def _listen(self, now: float) -> None:
        self._workers.listen(now)

    def _commit_more(self, now: float) -> None:
        self._transaction.commit(None)
        self._listen(now)

    def _stored_pages(self, valid_rules: int) -> Iterator[Records]:
        return self._with_valid_rules(self.store.pages(), valid_rules)

    @staticmethod
    def _with_valid_rules(chunks: Iterable[Records], rules: int) -> Iterator[Records]:
        for pages in chunks:
            pages["rule"][pages["rule"] > rules] = 0
            yield pages

    def _connect(self, *, rules_changed: bool, crawling: bool) -> None:
        """Finish the set-up of the parts, before anything is committed."""
        if rules_changed:
            self._match_rules()

    def _match_rules(self) -> None:
        """Rewrite the pages whose rule changes, in commits that do not hold up a shared store."""
        # No rules are stored until the last commit, so after a crash any are matched anew.
        documents: dict[str, Any] = {}
        POLICY.put(documents, replace(self.policy, rules=(), full=False))
        details = self.store.details()
        while some := list(islice(details, ROWS_PER_COMMIT)):
            self._transaction.match_rules(some)
            if len(pages := self.pages.drain_dirty()):
                self.store.commit(Batch(pages, documents=documents))

    def _absorb(self, report: Report, now: float, *, last: bool = False) -> None:
        transaction, batch, pages = self._transaction, self._transaction.batch, self.pages
        transaction.now = now
        self.frontier.bucket.spend(report.spent, now)
        self._leases.take_back(report, self._workers.lost, now)
        self._linker.absorb(report, self._workers.links_to_retry(), now)
        if retried := self._workers.detachments_to_retry():
            transaction.detach(pages.rows(retried))
        self._trials.absorb(report, now)
        if report.results:
            self._record(report.results)
        self.losses.hear(report.doubts, pages.rows(x.key for x in report.results), now)
        self._status.note(report.spent, {x.key: x.record for x in report.results}, now)
        self.shortfalls.note(report.results, now)
        if report.delivered or report.emitting:
            rows = pages.rows(report.delivered)
            rows = rows[pages["flags"][rows] & Flag.FORCED == 0]
            pages.set_bits("flags", rows, off=Flag.UNDELIVERED)
            pages.set_bits("flags", pages.rows(report.emitting), Flag.UNDELIVERED)
        if report.forced:
            self.frontier.force(pages.rows(report.forced), again=True)
        self._trials.judge(report.results, now)
        self._trials.save(mend=last)
        batch.hosts.update(report.hosts)
        batch.documents.update(report.documents)
        if self._checkpoints.beats(now) or report.spent:
            FRONTIER.put(batch.documents, self.frontier.dump())
        transaction.ranking.update(batch, now, shared=self._workers.has_met_others, last=last)
        self._linker.settle(report, now, last=last)
        self._workers.detaching(transaction.detached)
        transaction.detached = []
        self._checkpoints.note(report, now)
        self.context.settle(batch, save=last or self._checkpoints.is_due(now))
        self.model.train(finish=last)

    def _record(self, results: list[Result]) -> None:
        self._transaction.record(results)
        self._history.fetches += len(results)

    def _checkpoint(self, now: float, *, last: bool = False) -> None:
        """Add what commands and the next run will read to the next commit."""
        if not self.pages["revisits"].any():  # a first crawl may end before any plan has set it
            self.frontier.scorer.rescale(now)
        self.shortfalls.save(self._transaction.batch.documents, last=last)
        self.summary = self._summarise(now)
        documents = self._transaction.batch.documents
        SUMMARY.put(documents, self.summary)
        FRONTIER.put(documents, self.frontier.dump())
        HISTORY.put(documents, self._history.updated(self.summary, self._checkpoints.idle_until))
        OVERVIEW.put(documents, self._status.update(now, alone=not self._workers.has_met_others))
        if last or self._checkpoints.is_model_due(now):
            MODEL.put(documents, self._model_state())
        self._checkpoints.made(now)

    def _summarise(self, now: float) -> Summary:
        if self.items:
            self.items.checkpoint(int(self.items.unfilled().sum()))
        return Summary.of(self.frontier, now, self.shortfalls.keys(UNDELIVERED))

    def _model_state(self) -> ModelState:
        return self.model.dump()

    def _recount(self, now: float) -> None:
        """Bring the summary's counts up to date, and leave the rest as the last crawl had it."""
        self.shortfalls.save(self._transaction.batch.documents, last=False)
        summary = self._summarise(now)
        if stored := Summary.read(self.store):
            summary = stored.recounted(summary)
        SUMMARY.put(self._transaction.batch.documents, summary)

    def _commit(self, report: Report, demand: Demand, now: float) -> None:
        presence = self._workers.presence(report, demand.reserved, now, busy=demand.busy)
        self._transaction.commit(presence)
        for merge in report.merges:
            merge.commit(self.store)
        self._listen(now)


def _open_dataset(
    store: Store, frontier: Frontier, options: Options | None, *, crawling: bool
) -> PageItems | None:
    if not crawling and (head := HEAD.read(store)):
        options = Options(head.key)
    if options:
        return PageItems(store, frontier, DatasetWriter(store, options))
    if mark_stale(store):
        logger.warning(
            "This state has a dataset, but FEDFRESH_ITEM_KEY is not set, so it is not kept up. "
            "When the key is set again, all pages with items are fetched to catch up."
        )
    return None


def _stored_model(store: Store, policy: Policy) -> ChangeModel:
    model = ChangeModel(np.random.default_rng(), Parts(reinforcement=policy.reinforce))
    with MODEL.reading(store) as stored:
        if stored:
            model.restore(stored)
    observations = store.observations(MEMORY)
    model.trainer.remember(observations["example"][observations["taught"]], trained=True)
    return model


def _patterns(policy: Policy | None) -> list[re.Pattern[str]]:
    return [rule.match for rule in policy.rules] if policy else []
