"""Stands between the event loop, the table of sources and the store."""

from scrapy_fedfresh.coordinator.messages import Lease, Listed, Report
from scrapy_fedfresh.coordinator.sources.trials import Trials
from scrapy_fedfresh.coordinator.sources.verdicts import Verdicts
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.graph.pages import START
from scrapy_fedfresh.hints.polls import Polls
from scrapy_fedfresh.hints.sources import as_rows
from scrapy_fedfresh.hints.trials import Fault
from scrapy_fedfresh.storage.schema import PageRecord
from scrapy_fedfresh.storage.sources import SourceStore


class SourceKeeper:
    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._policy = transaction.frontier.policy
        self.table = table = transaction.sources
        self.polls = polls = Polls(transaction.frontier, table, transaction.hints.announcements)
        self._store = SourceStore(transaction.store, table)
        self._verdicts = Verdicts(transaction.frontier, table, polls)
        self.trials = Trials(transaction, polls, self._verdicts)
        self._adapters: list[int] = []  # that can read change logs, once they are known
        #: Another worker has just read a source, and has written what that said of pages.
        self.has_news = False
        self._was_overtaken = False
        self._store.read(transaction.now)
        polls.catch_up()

    def open(self, now: float) -> None:
        """Drop what the settings have turned off, also from pages that have just been loaded."""
        found = self.table.found()
        if self._policy.auto_hints:
            found = [x for x in found if self._adapters and x.adapter not in self._adapters]
        self._verdicts.drop(found, Fault.TURNED_OFF, now)
        off = [x for x in self.table if x.fault == Fault.TURNED_OFF and not x.is_named]
        find = self._transaction.frontier.pages.find
        self.polls.release_pages([source for source in off if find(source.key) is None])

    def listen(self, run: str, now: float, *, has_peers: bool) -> None:
        writes = self.table.writes
        if has_peers:
            self._store.read(now)
        self.has_news = self._was_overtaken or writes != self.table.writes
        self._was_overtaken = False
        self.polls.begin(run)

    def absorb(self, report: Report, now: float) -> None:
        """Call this before the results are recorded, which a source's pages may be among."""
        if report.adapters:
            self._adapters = report.adapters
            self.open(now)
        if report.covered:
            self._transaction.hints.logs.cover(report.covered)
        self.polls.give_back(report.unpolled, claimed=True)
        for lease in report.repolls:
            self.polls.renew(self.table[lease.key], lease.at)
        self._verdicts.drop_duplicates(report, now)
        for listed in report.listed:
            self._take_list(listed, now)
        self.trials.note(report)
        for poll in report.polls:
            self._verdicts.record(poll, now)
        self.polls.catch_up()

    def grant(self, now: float) -> list[Lease]:
        """Lease the sources that the frontier has just paid for."""
        if not (sources := self.polls.drain_taken()):
            return []
        if not self._store.claim(sources, self.polls.run, now):
            self.polls.give_back([source.key for source in sources], claimed=False)
            self._was_overtaken = True
            return []
        in_full = self._policy.full and not self._policy.continuous
        return [
            Lease(
                source.key,
                source.url,
                b"",
                PageRecord.unpack(source.validators),
                row,
                now,
                needs_body=source.needs_body or in_full,
                renewable=self.polls.may_renew(source),
                source=source,
            )
            for source, row in zip(sources, as_rows(sources), strict=True)
        ]

    def save(self, now: float) -> None:
        writes = self.table.writes
        self._store.save(now)
        self._was_overtaken |= writes != self.table.writes

    def _take_list(self, listed: Listed, now: float) -> None:
        if not (listed.is_named or self.table.used(listed.parent)):
            return  # it was dropped during its reading
        if listed.is_complete:
            keys = {candidate.key for candidate in listed.sources}
            left = [
                x for x in self.table.in_use() if x.index == listed.parent and x.key not in keys
            ]
            self._verdicts.drop(left, Fault.WITHDRAWN, now)
        if listed.is_named:
            known = filter(None, (self.table.used(x.key) for x in listed.sources))
            self._verdicts.drop([x for x in known if x.is_found], Fault.DUPLICATE, now)
        for candidate in listed.sources:
            if listed.parent == START or (listed.is_named and not self.table.used(candidate.key)):
                self.table.add(candidate, is_named=True)
            self.polls.date(candidate)
