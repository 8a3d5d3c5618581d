"""Enters the results of fetches into the frontier, and gathers the writes of the next commit."""

from collections.abc import Iterable, Sequence
from itertools import count
from time import sleep

import numpy as np

from scrapy_fedfresh.coordinator.context import ContextFinder
from scrapy_fedfresh.coordinator.items import PageItems
from scrapy_fedfresh.coordinator.messages import Result
from scrapy_fedfresh.coordinator.ranking import Ranking
from scrapy_fedfresh.coordinator.reach import Reach
from scrapy_fedfresh.discovery.duplicates import Duplicates
from scrapy_fedfresh.frontier.ancestors import Mark
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.lists import Neighbours
from scrapy_fedfresh.frontier.outcomes import OBSERVATION
from scrapy_fedfresh.frontier.pages import START, Flag, Outcome
from scrapy_fedfresh.frontier.queues import LEASED
from scrapy_fedfresh.hints.announcements import Hints
from scrapy_fedfresh.hints.auto import AutoHints, forget_cards
from scrapy_fedfresh.model.columns import Hint, Records, Rows
from scrapy_fedfresh.storage.base import (
    DATASET_TABLES,
    Batch,
    Change,
    Detail,
    Outdated,
    Presence,
    Store,
    Table,
)

RETRY_PAUSE_S = 0.002


class Transaction:
    """The page table knows its own dirty rows. All other writes are put in ``batch``."""

    def __init__(
        self, store: Store, frontier: Frontier, now: float, items: PageItems | None = None
    ) -> None:
        self.store = store
        self.items = items
        self.now = now
        self.frontier = frontier
        self.hints = Hints(frontier)
        self.duplicates = Duplicates(frontier)
        self.ranking = Ranking(store, frontier, now)
        self.context = ContextFinder(store, frontier)
        self.reach = Reach()
        self.batch = Batch()
        self.detached: list[int] = []  # keys, since the last commit
        self._pages = frontier.pages
        self._neighbours: Neighbours | None = None
        self._pages.track_writes()
        self.auto_hints = None
        if frontier.policy.auto_hints:
            self.auto_hints = AutoHints(frontier, self._read_cards)
        self.survey()

    def survey(self) -> None:
        """Look over the stored pages that have been loaded."""
        if self.frontier.policy.snapshot:
            self._neighbours = Neighbours(self._pages)
        if not self.auto_hints:
            forget_cards(self.frontier)

    def match_rules(self, details: Iterable[tuple[int, Detail]]) -> None:
        """Give pages the numbers of the rules that now match them."""
        changed = []
        for key, detail in details:
            page = self._pages.peek(key)
            if page is None or page["flags"] & Flag.OWN:
                continue
            if page["rule"] != (rule := self.frontier.policy.rule_number(detail.url)):
                page["rule"] = rule
                changed.append(page.row)
        self.frontier.reconsider(np.array(changed, np.int64))

    def record(self, results: list[Result]) -> None:
        found = np.zeros(len(results), OBSERVATION)
        found[["key", "at", "outcome", "taught"]] = [
            (result.key, result.at, result.outcome, result.changed is not None)
            for result in results
        ]
        found["modified_at"] = [result.modified_at for result in results]
        found["example"]["changed"] = [bool(result.changed) for result in results]
        rows = self._pages.rows(result.key for result in results)
        self._find_dropped_without_record(results)
        for row, result in zip(rows.tolist(), results, strict=True):
            self._note(row, result)
        if self.auto_hints:
            self.auto_hints.before(rows, found, results)
        unreadable = np.array([result.unreadable for result in results])
        fetches = found[~unreadable]
        self.frontier.record(rows[~unreadable], fetches)
        logged = self._pages["flags"][rows[~unreadable]] & Flag.OWN == 0
        self.batch.observations = fetches[logged & (fetches["outcome"] <= Outcome.GONE.value)]
        if unreadable.any():
            self._set_aside(rows[unreadable], found[unreadable])
        self._follow_up(rows, results)
        self.hints.retry()
        self.store_cards()
        if self._neighbours:
            self._read_neighbours(rows, results)

    def store_cards(self) -> None:
        if self.auto_hints:
            self.batch.cells[Table.CARDS] |= self.auto_hints.after()

    def drop(self, rows: Rows, now: float, *, log: bool = True) -> dict[int, str]:
        """Forget pages, log the loss of those that users have had, and return their URLs."""
        pages = self._pages.take(rows)
        keys = pages["key"].tolist()
        details = {key: detail for key, (_, detail) in self.store.find(keys).items()}
        urls = {key: detail.url for key, detail in details.items()}
        for key in keys:
            record = self.batch.records.pop(key, details[key].record if key in details else None)
            if self.items:
                self.items.let_go(key, record, now)
            self.batch.cells[Table.SNAPSHOTS][key] = None
            if request := self.batch.requests.pop(key, None):
                urls[key] = request[0]
        carded = pages["key"][pages["hint"] & Hint.CARDED > 0].tolist()
        self.batch.cells[Table.CARDS] |= dict.fromkeys(carded)
        had = pages["key"][pages["flags"] & (Flag.FETCHED | Flag.OWN) == Flag.FETCHED].tolist()
        for key in filter(urls.__contains__, had if log else ()):
            self.reach.log(self.batch, key, Change(now, urls[key], "dropped"))
        self.frontier.drop(rows)
        return urls

    def commit(self, presence: Presence | None) -> None:
        batch = self.batch
        batch.presence = presence
        for attempt in count():
            if self.items:
                self.items.write(batch, self.now)
            dirty = self._pages.drain_dirty()
            batch.pages = np.concatenate([batch.pages, dirty]) if attempt else dirty
            try:
                self.store.commit(batch)
                break
            except Outdated as outdated:  # another worker has written to the dataset
                assert self.items is not None
                self.items.writer.leave_out(outdated.lost)
                batch.withdraw(DATASET_TABLES)
                sleep(self.frontier.model.rng.random() * min(attempt, 10) * RETRY_PAUSE_S)
        if self.items:
            self.items.committed()
        self.batch = Batch()

    def detach(self, rows: Rows) -> None:
        """Note that the pages' parents no longer lead to them."""
        rows = rows[self._pages["flags"][rows] & (Flag.SEEDED | Flag.DETACHED | Flag.OWN) == 0]
        if len(rows):
            self._pages.set_bits("flags", rows, Flag.DETACHED)
            self.detached += self._pages["key"][rows].tolist()
            self.frontier.ancestors.mark(rows, off=Mark.YIELDED)
            self.frontier.ancestors.reconsider()

    def disown(self, parent: int, rows: Rows) -> None:
        """Note that a page no longer links to these."""
        self.hints.disown(parent, rows)
        self.detach(rows[self._pages["parent"][rows] == self._pages["key"][parent]])

    def _read_cards(self, keys: Sequence[int]) -> dict[int, bytes]:
        """Those that wait for the commit go before the stored ones."""
        waiting = self.batch.cells.get(Table.CARDS, {})
        found = self.store.cells(Table.CARDS, [key for key in keys if key not in waiting])
        return found | {key: cell for key in keys if (cell := waiting.get(key))}

    def _find_dropped_without_record(self, results: list[Result]) -> None:
        """A record that an older format stored does not say what its page linked to."""
        unknown = {x.key: x for x in results if x.dropped is None}
        if unknown:
            rows = np.flatnonzero(np.isin(self._pages["parent"], list(unknown)))
            for result in unknown.values():
                result.dropped = []
            for key, parent in self._pages.take(rows)[["key", "parent"]].tolist():
                if key not in ((result := unknown[parent]).links or ()):
                    result.dropped = [*(result.dropped or ()), key]

    def _follow_up(self, rows: Rows, results: list[Result]) -> None:
        frontier = self.frontier
        for row, result in zip(rows.tolist(), results, strict=True):
            failed = frontier.ancestors.has(row, Mark.FAILED) and result.outcome != Outcome.GONE
            if result.incomplete or (failed and frontier.ancestors.needs_body(row)):
                own = np.array([row])
                frontier.force(own, result.at + frontier.planner.back_off_s(self._pages.take(own)))
            if result.wakes:
                frontier.force(self._pages.rows([result.wakes]), again=True)

    def _read_neighbours(self, rows: Rows, results: list[Result]) -> None:
        """Items that come to a list or leave it may have shifted, and no key would tell."""
        assert self._neighbours is not None
        shifted = self._pages["misses"][rows] > 0
        shifted |= [
            bool(x.change and (x.change.items_added or x.change.items_removed)) for x in results
        ]
        lists = self._pages.rows(set(self._neighbours.take(self._pages.take(rows[shifted]))))
        unread = self._pages["fetched_at"][lists] < self.frontier.ancestors.began_at
        unread &= self.frontier.limits.revisit[self._pages["rule"][lists]]
        self.frontier.read_again(lists[unread], results[0].at)

    def _note(self, row: int, result: Result) -> None:
        page, batch = self._pages.peek(result.key), self.batch
        for column, value in result.columns.items():
            page[column] = value
        page["flags"] = int(page["flags"]) & ~result.clear_flags | result.set_flags
        result.record.add_visit(result.at, result.outcome)
        batch.records[result.key] = result.record.pack()
        batch.released.append(result.key)
        if result.effects:
            self.context.note(row, result, result.effects)
            if page["parent"] == START:
                self.frontier.has_run(row)
        self.frontier.ancestors.visited(
            row,
            result.at,
            ran=result.effects is not None,
            failed=not result.not_modified,
            refused=result.refused,
        )
        if result.change:
            self.reach.log(batch, result.key, result.change)
        if result.items and self.items:
            self.items.claim(result.items)
        if result.snapshot or result.outcome == Outcome.GONE:
            batch.cells[Table.SNAPSHOTS][result.key] = result.snapshot
        if result.dropped:
            self.disown(row, self._pages.rows(result.dropped))
        if result.links is not None:
            self.ranking.record(result.key, result.links, result.at)
        if result.announcement:
            self.hints.announce(row, result.announcement)
        if result.outcome in (Outcome.CHANGED, Outcome.UNCHANGED):
            self.duplicates.fetched(result.key, result.steps)
        elif result.outcome in (Outcome.GONE, Outcome.FAILED):
            self.duplicates.lose(result.key)

    def _set_aside(self, rows: Rows, found: Records) -> None:
        """Keep pages whose request cannot be made, and ask their parents for a new one."""
        renewed = self.frontier.record(rows, found, fetched=False)
        parents = self._pages.rows(self._pages["parent"][rows].tolist())
        self.frontier.force(parents[self.frontier.states[parents] != LEASED])
        rows = np.setdiff1d(rows, np.array(renewed, np.int64))
        self._pages.set("arguments", rows, 0)
