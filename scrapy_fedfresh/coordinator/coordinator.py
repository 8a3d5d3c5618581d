"""The coordinator holds a crawl's frontier and store, and keeps the two in step."""

import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from scrapy_fedfresh.coordinator.links import Linker
from scrapy_fedfresh.coordinator.messages import Demand, Lease, LeftOut, Reply, Report
from scrapy_fedfresh.coordinator.orders import Inbox
from scrapy_fedfresh.coordinator.ranking import Ranking
from scrapy_fedfresh.coordinator.results import Recorder
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.coordinator.workers import Peers
from scrapy_fedfresh.discovery.duplicates import Duplicates
from scrapy_fedfresh.errors import StateError
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.page_states import IDLE
from scrapy_fedfresh.frontier.pages import Flag
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.frontier.queues import FreeSlots
from scrapy_fedfresh.hints.announcements import Hints
from scrapy_fedfresh.model.change_model import ChangeModel
from scrapy_fedfresh.model.columns import Records, Rows
from scrapy_fedfresh.model.network.training import MEMORY
from scrapy_fedfresh.model.parts import Parts
from scrapy_fedfresh.monitoring.history import HistoryWriter
from scrapy_fedfresh.monitoring.overview import StatusWriter
from scrapy_fedfresh.monitoring.summary import Summary
from scrapy_fedfresh.storage.base import Batch, Store
from scrapy_fedfresh.storage.page_record import PageRecord
from scrapy_fedfresh.storage.stored_policy import dump_policy, stored_policy

# A crash loses what the model learned in this long, apart from the evidence in the pages' rows.
MODEL_INTERVAL_S = 15.0


class Coordinator:
    """The only writer of a state. Its methods block. Other threads use ``model`` under ``lock``."""

    def __init__(
        self,
        store: Store,
        policy: Policy,
        now: float,
        federation: str | None = None,
        *,
        crawling: bool = True,
    ) -> None:
        self.store = store
        self.policy = policy
        self.lock = threading.RLock()
        self.model = _stored_model(store, policy)
        self._federation = federation
        self.frontier = frontier = Frontier(policy, self.model, now)
        self.pages = frontier.pages
        self._transaction = transaction = Transaction(store, frontier)
        self._load()
        hints, twins = (
            Hints(frontier, transaction.touched),
            Duplicates(frontier, transaction.touched),
        )
        self._ranking = Ranking(transaction, now)
        self._peers = Peers(store, frontier, twins)
        self._linker = Linker(transaction, hints, twins, self._ranking, self._peers.writing)
        self._recorder = Recorder(transaction, hints, twins, self._ranking)
        self._inbox = Inbox(transaction, self._linker)
        self._history = HistoryWriter(store, now)
        self._status = StatusWriter(store, frontier)
        if crawling:
            self._peers.join(now)
            self._linker.trim(now)
        self._began_at, self._model_at = now, now + 0.5 + len(self.pages) / 100_000
        # A summary reads every page, and must not hold up a large frontier's first fetches.
        self._summary_at = now + len(self.pages) // 100_000 / 2
        self.summary: Summary | None = None

    @property
    def is_full(self) -> bool:
        return self._linker.is_full

    def document(self, name: str) -> Any:
        """Return a stored document, or None. Any thread may call this."""
        with self.lock:
            return self.store.document(name)

    def commit_documents(self, documents: dict[str, Any], *, with_model: bool = False) -> None:
        """Store documents at once, perhaps together with the model. Any thread may call this."""
        with self.lock:
            model = {"model": self.model.dump()} if with_model else {}
            self.store.commit(Batch(documents=documents | model))

    def exchange(self, report: Report, demand: Demand, now: float) -> Reply:
        """Store what happened, and lease what to fetch next."""
        with self.lock:
            return self._exchange(report, demand, now)

    def finish(self, report: Report, now: float) -> None:
        with self.lock:
            self._peers.listen(now)
            self._absorb(report, now)
            self._ranking.update(now, shared=self._peers.has_met_others, last=True)
            self._linker.settle(report, now, last=True)
            self.model.train(finish=True)
            self._summarise(now, last=True)
            self._commit(report, Demand(FreeSlots(0, 0)), now)

    def obey_orders(self, now: float) -> None:
        """Carry out the orders in the store, in place of a crawl, unless one begins meanwhile."""
        self._peers.listen(now)
        while self._inbox and not self._peers.has_met_others:
            self._inbox.obey(now)
            self._linker.settle(Report(), now, last=True)
            if not self._inbox:
                self._recount(now)
            self._transaction.commit(None)
            self._peers.listen(now)

    def drain_left_out(self) -> list[LeftOut]:
        return self._linker.drain_left_out()

    def close(self) -> None:
        with self.lock:
            self.store.close()

    def _exchange(self, report: Report, demand: Demand, now: float) -> Reply:
        self._peers.listen(now)
        self._inbox.obey(now)
        self._absorb(report, now)
        self._ranking.update(now, shared=self._peers.has_met_others)
        self._linker.settle(report, now)
        self.model.train()
        if now >= self._summary_at:
            self._summarise(now)
        self._commit(report, demand, now)
        self._linker.trim(now)
        rows = self.frontier.take(
            now, demand.room, reserved=demand.reserved, starting=demand.starting
        )
        leases = self._lease(rows)
        more = self.frontier.expects_more(now, demand.room) or self._peers.has_unwritten
        more = more or bool(self._inbox)
        left_out = self.drain_left_out()
        reply = self._peers.reply(leases, now, more=more, held=demand.starting)
        return replace(reply, left_out=left_out) if left_out else reply

    def _load(self) -> None:
        try:
            if state := self.store.document("frontier"):
                self.frontier.restore(state)
        except (ValueError, TypeError, LookupError) as error:
            raise StateError(
                f"The stored budget is corrupt ({error!r}). Restore a backup."
            ) from error
        before = stored_policy(self.store)
        patterns = [rule.match for rule in self.policy.rules]
        rules_changed = patterns != [rule.match for rule in (before.rules if before else ())]
        self.frontier.load(self._stored_pages(0 if rules_changed else len(patterns)))
        if rules_changed:
            self._match_rules()
        if before != self.policy:
            self._transaction.batch.documents["policy"] = dump_policy(self.policy)

    def _stored_pages(self, valid_rules: int) -> Iterator[Records]:
        for pages in self.store.pages():
            pages["rule"][pages["rule"] > valid_rules] = 0
            yield pages

    def _match_rules(self) -> None:
        for key, detail in self.store.details():
            if (page := self.pages.peek(key)) is not None and not page["flags"] & Flag.OWN:
                page["rule"] = self.policy.rule_number(detail.url)
        self.frontier.states.rest(np.flatnonzero(self.frontier.states.among(IDLE)))
        self._transaction.touched.update(range(len(self.pages)))

    def _absorb(self, report: Report, now: float) -> None:
        transaction = self._transaction
        self.frontier.bucket.spend(report.spent, now)
        if report.returned:
            self.frontier.release(transaction.rows(report.returned))
            transaction.renewed.difference_update(transaction.rows(report.returned).tolist())
            transaction.batch.released += report.returned
        if report.refused:
            transaction.drop(transaction.rows(report.refused), now)
            transaction.batch.released += report.refused
        self._link(report, now)
        if report.results:
            self._recorder.record(report.results)
            self._history.fetches += len(report.results)
        self._status.note(report.spent, {x.key: x.record for x in report.results}, now)
        for key in report.delivered:
            if (page := self.pages.peek(key)) is not None and not page["flags"] & Flag.FORCED:
                transaction.set_flags(key, clear=Flag.UNDELIVERED)
        for key in report.emitting:
            transaction.set_flags(key, Flag.UNDELIVERED)
        transaction.batch.hosts.update(report.hosts)
        transaction.batch.documents.update(report.documents)
        if report.spent:
            transaction.batch.documents["frontier"] = self.frontier.dump()

    def _link(self, report: Report, now: float) -> None:
        for parent, kept in report.own_sources.items():
            self._linker.prune_own(parent, kept, now)
        if links := self._peers.links_to_retry() + report.links:
            self._linker.link(links, now)
        if report.promotions:
            self._linker.promote(report.promotions)
        if report.cited:
            # Not worth a write of their own: they are stored with the page's next fetch.
            inlinks, rows = self.pages["inlinks"], self._transaction.rows(report.cited)
            np.add.at(inlinks, rows[inlinks[rows] < 60_000], 1)
        for row in self._transaction.rows(report.starts).tolist():
            self.frontier.start_from(row)

    def _summarise(self, now: float, *, last: bool = False) -> None:
        self.summary = Summary.of(self.frontier, now)
        self._summary_at = now + min(0.25 + len(self.pages) / 1000, 2 + len(self.pages) / 50_000)
        documents = self._transaction.batch.documents
        documents |= {"summary": self.summary.dump(), "frontier": self.frontier.dump()}
        documents["history"] = self._history.updated(self.summary)
        overview = self._status.update(now, alone=not self._peers.has_met_others)
        documents["overview"] = overview.dump()
        if last or now >= self._model_at:
            # Commands read it too, so a young crawl saves it more often.
            self._model_at = now + min(now - self._began_at, MODEL_INTERVAL_S)
            documents["model"] = self.model.dump()

    def _recount(self, now: float) -> None:
        """Bring the summary's counts up to date, and leave the rest as the last crawl had it."""
        summary = Summary.of(self.frontier, now)
        if stored := self.store.document("summary"):
            summary = Summary.restore(stored).recounted(summary)
        self._transaction.batch.documents["summary"] = summary.dump()

    def _commit(self, report: Report, demand: Demand, now: float) -> None:
        self._transaction.commit(self._peers.presence(report, demand, now))
        self._peers.listen(now)

    def _lease(self, rows: Rows) -> list[Lease]:
        if not len(rows):
            return []
        pages = self.pages.take(rows)
        keys = pages["key"].tolist()
        details = self.store.lease(keys)
        if len(details) < len(keys):
            self.frontier.release(rows[[key not in details for key in keys]])
        return [
            Lease(key, detail.url, detail.request, PageRecord.unpack(detail.memo), page)
            for key, page in zip(keys, pages, strict=True)
            if (detail := details.get(key))
        ]


def _stored_model(store: Store, policy: Policy) -> ChangeModel:
    model = ChangeModel(np.random.default_rng(), Parts(reinforcement=policy.reinforce))
    try:
        if state := store.document("model"):
            model.restore(state)
    except (ValueError, TypeError, LookupError) as error:
        raise StateError(f"The stored model is corrupt ({error!r}). Restore a backup.") from error
    observations = store.observations(MEMORY)
    model.trainer.remember(observations["example"][observations["taught"]], trained=True)
    return model
