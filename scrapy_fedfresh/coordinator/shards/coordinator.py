"""The coordinator of a worker that holds some of a frontier's shards."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from time import monotonic, sleep
from typing import TypeVar

import numpy as np

from scrapy_fedfresh.coordinator.coordinator import Coordinator
from scrapy_fedfresh.coordinator.messages import Demand, Reply, Report, Result
from scrapy_fedfresh.coordinator.shards.guests import Guests
from scrapy_fedfresh.coordinator.shards.holdings import FEW_PAGES, Holdings
from scrapy_fedfresh.coordinator.shards.mail import Mail
from scrapy_fedfresh.coordinator.shards.new_pages import NewPages
from scrapy_fedfresh.coordinator.shards.reach import ShardReach
from scrapy_fedfresh.coordinator.shards.receiver import Receiver
from scrapy_fedfresh.coordinator.shards.relay import Relay
from scrapy_fedfresh.coordinator.shards.roster import Roster
from scrapy_fedfresh.coordinator.shards.routing import Router
from scrapy_fedfresh.coordinator.shards.summaries import Summaries
from scrapy_fedfresh.coordinator.shards.upkeep import Upkeep
from scrapy_fedfresh.frontier.pages import Flag, host_id, host_name
from scrapy_fedfresh.model.change_model import ModelState
from scrapy_fedfresh.model.columns import Records, Rows
from scrapy_fedfresh.model.merging import Changes
from scrapy_fedfresh.monitoring.shortfalls import UNDELIVERED
from scrapy_fedfresh.monitoring.summary import Summary
from scrapy_fedfresh.storage.base import Batch, Outdated
from scrapy_fedfresh.storage.redis import connection
from scrapy_fedfresh.storage.redis.sharded import ShardedStore
from scrapy_fedfresh.storage.redis.store import POLL_S
from scrapy_fedfresh.storage.schema import MODEL, SUMMARY, Document

T = TypeVar("T")

# Shards are not polled at one moment, so others count as busy until all have been silent this long.
QUIET_S = 2.5 * POLL_S
TRIM_INTERVAL_S = 15.0
MOST_ATTEMPTS = 20


class ShardCoordinator(Coordinator):
    store: ShardedStore
    # A summary is made for each shard.
    SHORTEST_CHECKPOINT_S = 4.0

    def begin(self, code: int, scope: int, now: float) -> None:
        """Load the first shards, so that the crawl starts with their pages in view."""
        super().begin(code, scope, now)
        self._upkeep.begin(code, scope)
        self._beat(now)
        self._roster.review()
        while self._holdings.must_wait(self._holdings.to_gain(self.run)):
            sleep(POLL_S / 2)
            self._beat(now)
            self._listen(now)
            self._roster.review()
        self._rebalance(now)

    @property
    def has_fetched(self) -> bool:
        stored = Summary.read(self.store)
        return super().has_fetched or (stored is not None and stored.pages > stored.unfetched)

    def is_elsewhere(self, url: str, key: int) -> bool:
        return not self._holdings.held[self.store.placement.of(host_id(host_name(url)), key)]

    def parts(self) -> dict[int, Rows]:
        with self.lock:
            shards = self._guests.shards_of_rows()
            return {shard: np.flatnonzero(shards == shard) for shard in self._holdings.shards}

    def finish(self, report: Report, now: float, *, events: bool = False) -> Reply:
        with self.lock:
            if self._is_done and not (report.results or report.links or self.policy.continuous):
                self._mail.mark_done(self.run)
            self._is_closing = True
            reply = super().finish(report, now, events=events)
            self._update(MODEL, self._model_state)
            self._update(SUMMARY, lambda: self._summaries.total([], now))
            self.summary = Summary.read(self.store)
            self.store.set.require_all()
            return reply

    def obey_orders(self, now: float) -> None:
        self._is_closing = True
        self._beat(now)
        self._gain(list(self.store.numbers), now)
        self.store.set.require_all()
        super().obey_orders(now)
        self._relay_all(now)
        self.store.set.require_all()

    def _stored_pages(self, valid_rules: int) -> Iterator[Records]:
        """Rows come with each shard that is gained."""
        return iter(())

    def _connect(self, *, rules_changed: bool, crawling: bool) -> None:
        store, frontier, transaction = self.store, self.frontier, self._transaction
        self._guests = Guests(store, frontier, self._load_guests)
        self._mail = Mail(store)
        self._roster = Roster(store, self._mail.read)
        self._holdings = Holdings(store, frontier, self._roster, self._mail, self._guests)
        self._router = Router(store, self.pages, self._holdings.held)
        self._relay = Relay(store, self.pages, self.items)
        self._receiver = Receiver(store, transaction, self._linker, self._guests)
        self._summaries = Summaries(store, frontier, self.items)
        self._new_pages = NewPages(store, frontier, self._roster)
        self._changes = Changes(self.model)
        transaction.reach = ShardReach(
            store,
            self._holdings,
            self._guests,
            self._router,
            self._relay,
            self._new_pages,
            self._summaries.is_filled,
        )
        self._workers.select = self._select
        if self.items:
            self.items.deliver = self._relay.claim
        if crawling:
            store.notes = self._roster.note
        store.follow(self.pages)
        self._upkeep = Upkeep(store, transaction)
        self._is_working = self._is_loading = True
        self._is_done = self._is_closing = self._has_loaded = self._has_heard_of_guests = False
        self._mail_due = self._trim_due = self._quiet_from = self._hints_until = 0.0  # monotonic

    def _exchange(self, report: Report, demand: Demand, now: float) -> Reply:
        self._has_loaded |= not self._is_loading
        # Revisits wait for the first shards, or those that came first would get all the budget.
        demand = replace(demand, starting=demand.starting or not self._has_loaded)
        may_lose_links = bool(self._workers.lost) or self._holdings.has_absent
        reply = super()._exchange(report, demand, now)
        self._is_working = bool(reply.more or reply.leases)
        self._is_done = not (self._is_working or demand.busy or reply.held or reply.others_busy)
        return replace(reply, resend_links=may_lose_links or self._holdings.has_absent)

    def _absorb(self, report: Report, now: float, *, last: bool = False) -> None:
        self._guests.borrow([*report.delivered, *report.forced])
        super()._absorb(report, now, last=last)

    def _record(self, results: list[Result]) -> None:
        for result in results:
            self._router.tell(result, alters_spider=self.context.alters_spider(result))
        self._note_hints(any(result.announcement or result.cards for result in results))
        super()._record(results)

    def _note_hints(self, any_given: bool) -> None:
        """A single run spends its budget at once, and a worker that hears first would take all."""
        if any_given and self.policy.budget and not self.policy.continuous:
            self._hints_until = monotonic() + QUIET_S

    def _commit(self, report: Report, demand: Demand, now: float) -> None:
        if monotonic() >= self._trim_due and not self._is_closing:
            self._trim_due = monotonic() + TRIM_INTERVAL_S
            self._mail.trim(self._relay.done, now)
        super()._commit(report, replace(demand, busy=demand.busy or self._is_working), now)
        if self._is_closing:
            self._relay_all(now)
            return
        self._roster.review()
        self._rebalance(now)
        if monotonic() >= self._mail_due or not demand.busy:
            self._mail_due = monotonic() + POLL_S
            self._relay.run(now)
            relaying = self._relay.has_more
            self._read_mail(now)
            if self.items:
                self._new_pages.announce(relaying=relaying)
        # The pages that waited for a guest's visit must have its links before they are fetched.
        for _ in range(MOST_ATTEMPTS):
            if not self._has_heard_of_guests:
                break
            self._read_mail(now)
        is_recent = monotonic() < self._quiet_from and self._roster.has_others
        self._workers.expects_work = self._roster.has_unread_mail or is_recent
        self.frontier.spares_budget = monotonic() < self._hints_until and self._roster.has_others

    def _read_mail(self, now: float) -> None:
        self._has_heard_of_guests = False
        delivery = self._mail.collect()
        if delivery.links or delivery.readings:
            self._is_working = True
            self._note_hints(any(x.listing or x.cards for x in delivery.readings))
            self._receiver.receive(delivery, now)
            self._workers.detaching(self._transaction.detached)
            self._commit_more(now)

    def _listen(self, now: float) -> None:
        if lost := self._holdings.lose(now):
            self._give_up(lost)
            self._workers.note_loss()
        super()._listen(now)
        self._linker.take_up(self._guests.complete(), guests=True)

    def _count_elsewhere(self) -> None:
        """The table and the shards agree only while nothing waits for a commit."""
        stored = self._holdings.size(list(self.store.numbers))
        self.pages.elsewhere = max(stored - len(self.pages) + self.pages.dropped, 0)

    def _has_more(self, demand: Demand, now: float) -> bool:
        holdings = self._holdings
        waiting = self._is_loading or holdings.has_absent or self._mail.has_unread
        more = super()._has_more(demand, now)
        is_stuck = len(self.store.set.away) == self.store.shards
        if holdings.has_absent and (is_stuck or not (self.policy.continuous or demand.busy)):
            self.store.set.require_all(connection.PATIENCE_S)
        return more or waiting or self._relay.has_more

    def _is_settled(self, *, idle: bool) -> bool:
        return idle and not self._workers.others_busy

    def _summarise(self, now: float) -> Summary:
        held, lost = self._holdings.shards, self.shortfalls.keys(UNDELIVERED)
        self._summaries.save(held, self._guests.shards_of_rows(), lost, now)
        summary = self._summaries.total(held, now)
        if self.items and 0 not in self.store.set.away:
            self.items.checkpoint(self._summaries.unfilled)
        return summary

    def _model_state(self) -> ModelState:
        with MODEL.reading(self.store) as stored:
            return self._changes.onto(stored) if stored else self.model.dump()

    def _select(self, pages: Records) -> Records:
        self._quiet_from = monotonic() + QUIET_S
        pages = self._guests.select(pages, self._holdings.held)
        rows = self.pages.find_all(np.ascontiguousarray(pages["key"]))
        # Another worker has judged a page, and the pages under it here must follow.
        moved = self.pages["flags"][rows[rows >= 0]] ^ pages["flags"][rows >= 0]
        self._linker.has_relinked |= bool((moved & Flag.UNLINKED).any())
        self._has_heard_of_guests |= len(moved) > 0
        return pages

    def _rebalance(self, now: float) -> None:
        """Change what is held. Nothing may be waiting for a commit."""
        holdings = self._holdings
        if back := holdings.recover():
            if 0 in back:
                self._relay.start_over()
            self._linker.link([x for x in self._router.starts if self._is_lost(x.key, x.url)], now)
        if spare := [x for x in holdings.shards if x not in self._roster.claimed]:
            self._transaction.commit(None)
            self._update(MODEL, self._model_state)
            self._give_up(spare)
        wanted = holdings.to_gain(self.run)
        if wanted and not holdings.must_wait(wanted):
            sizes = np.cumsum([holdings.size([shard]) for shard in wanted])
            self.pages.reserve(int(sizes[-1]))
            self._gain(wanted[: sizes.searchsorted(FEW_PAGES) + 1], now)
        self._is_loading = not holdings.held[wanted].all()
        self._count_elsewhere()

    def _is_lost(self, key: int, url: str) -> bool:
        return self.pages.find(key) is None and not len(
            self.store.rows([key], [host_id(host_name(url))])
        )

    def _give_up(self, shards: list[int]) -> None:
        for shard in self._relay.done.keys() & shards:
            self._relay.close(shard)
        self._holdings.give_up(shards)
        self._changes = Changes(self.model)

    def _gain(self, shards: list[int], now: float) -> None:
        self._transaction.commit(None)
        self._listen(now)
        # Their last holder has stored what it learned of their hosts.
        self.model.restore(self._model_state())
        self._changes = Changes(self.model)
        self.frontier.count_evidence(np.arange(len(self.pages), dtype=np.uint32))
        for shard in shards:
            settings = self._upkeep.read(shard)
            if (rows := self._holdings.gain(shard, lambda: self._beat(now))) is not None:
                self._relay.open(shard)
                self._router.count(rows)
                self._guests.borrow_parents(rows)
                self._upkeep.apply(shard, rows, settings)
                self._take_up(rows, now)
        self._transaction.survey()
        self._trials.open(now)
        if self.model.trust:
            self.frontier.states.repace(now)
        self.frontier.planner.called_off()
        self._is_working = True

    def _take_up(self, rows: Rows, now: float) -> None:
        """Do for a shard's rows what the start of a run does for a whole table."""
        self.frontier.prepare(self._workers.take_up(rows), now)
        self._holdings.repeat_lost_visits(rows)
        self._linker.take_up(rows, guests=False)
        self.losses.learn_notices(rows[self.pages["notice"][rows] > 0])

    def _load_guests(self, chunks: Iterable[Records]) -> Rows:
        with self.pages.untracked():
            rows = self.frontier.load(self._with_valid_rules(chunks, len(self.policy.rules)))
        self._workers.take_up(rows, guests=True)
        self._linker.take_up(rows, guests=True)
        return rows

    def _beat(self, now: float) -> None:
        """Show the others that this worker is alive and busy."""
        self.store.commit(Batch(presence=self._workers.presence(Report(), 0, now, busy=True)))

    def _relay_all(self, now: float) -> None:
        for _ in range(MOST_ATTEMPTS * self.store.shards):
            self._listen(now)
            if self._relay.has_more:
                self._relay.run(now)

    def _update(self, document: Document[T], make: Callable[[], T]) -> None:
        """Write a document that rests on what others have written, lest theirs be lost."""
        for _ in range(MOST_ATTEMPTS):
            batch = Batch(expected={document.name: self.store.document(document.name)})
            document.put(batch.documents, make())
            with suppress(Outdated):
                self.store.commit_first(batch)
                return
