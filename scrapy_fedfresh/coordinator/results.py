"""Enters the results of fetches into the frontier and the next commit."""

import numpy as np

from scrapy_fedfresh.coordinator.messages import Result
from scrapy_fedfresh.coordinator.ranking import Ranking
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.discovery.duplicates import Duplicates
from scrapy_fedfresh.frontier.outcomes import OBSERVATION
from scrapy_fedfresh.frontier.pages import ORPHAN, Flag, Outcome
from scrapy_fedfresh.hints.announcements import Hints
from scrapy_fedfresh.model.columns import Records, Rows


class Recorder:
    def __init__(
        self, transaction: Transaction, hints: Hints, twins: Duplicates, ranking: Ranking
    ) -> None:
        self._transaction = transaction
        self._frontier = transaction.frontier
        self._pages = transaction.frontier.pages
        self._hints = hints
        self._twins = twins
        self._ranking = ranking

    def record(self, results: list[Result]) -> None:
        found = np.zeros(len(results), OBSERVATION)
        found[["key", "at", "outcome", "taught"]] = [
            (result.key, result.at, result.outcome, result.changed is not None)
            for result in results
        ]
        found["modified_at"] = [result.modified_at for result in results]
        found["example"]["changed"] = [bool(result.changed) for result in results]
        rows = self._transaction.rows(result.key for result in results)
        for row, result in zip(rows.tolist(), results, strict=True):
            self._note(row, result)
        unreadable = np.array([result.unreadable for result in results])
        fetches = found[~unreadable]
        self._frontier.record(rows[~unreadable], fetches)
        logged = self._pages["flags"][rows[~unreadable]] & Flag.OWN == 0
        self._transaction.batch.observations = fetches[
            logged & (fetches["outcome"] <= Outcome.GONE.value)
        ]
        if unreadable.any():
            self._set_aside(rows[unreadable], found[unreadable])
        if renewed := self._transaction.renewed.intersection(rows.tolist()):
            self._transaction.renewed -= renewed
            self._frontier.force(np.array(list(renewed)))
        self._hints.retry()

    def _note(self, row: int, result: Result) -> None:
        page, batch = self._pages.peek(result.key), self._transaction.batch
        for column, value in result.columns.items():
            page[column] = value
        self._transaction.set_flags(result.key, result.set_flags, result.clear_flags)
        result.record.add_visit(result.at, result.outcome)
        batch.memos[result.key] = result.record.pack()
        batch.released.append(result.key)
        if result.change:
            batch.changes.append(result.change)
        if result.dropped:
            self._disown(row, self._transaction.rows(result.dropped))
        if result.links is not None:
            self._ranking.record(result.key, result.links, result.at)
        if result.announcement:
            self._hints.announce(row, result.announcement)
        if result.outcome in (Outcome.CHANGED, Outcome.UNCHANGED):
            self._twins.fetched(result.key, result.steps)
        elif result.outcome in (Outcome.GONE, Outcome.FAILED):
            self._twins.lose(result.key)

    def _disown(self, parent: int, rows: Rows) -> None:
        self._hints.disown(parent, rows)
        rows = rows[self._pages["parent"][rows] == self._pages["key"][parent]]
        self._pages["parent"][rows] = ORPHAN
        self._transaction.touched.update(rows.tolist())

    def _set_aside(self, rows: Rows, found: Records) -> None:
        """Keep pages whose request cannot be made, and ask their parents for a new one."""
        self._frontier.set_aside(rows, found)
        for row in rows.tolist():
            parent = self._pages.find(int(self._pages["parent"][row]))
            if parent is not None and not self._frontier.is_leased(parent):
                self._transaction.force(int(self._pages["key"][parent]))
            if row not in self._transaction.renewed:
                self._pages["parent"][row] = ORPHAN
                self._pages["arguments"][row] = 0
