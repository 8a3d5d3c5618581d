"""Enters the results of fetches into the frontier, and gathers the writes of the next commit."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from time import sleep

import numpy as np

from scrapy_fedfresh.change.rows import Version
from scrapy_fedfresh.coordinator.cluster import Router
from scrapy_fedfresh.coordinator.context import ContextFinder
from scrapy_fedfresh.coordinator.items import PageItems
from scrapy_fedfresh.coordinator.messages import Report, Result
from scrapy_fedfresh.coordinator.ranking import Ranking
from scrapy_fedfresh.coordinator.retries import Retries
from scrapy_fedfresh.coordinator.run_record import RunRecordWriter
from scrapy_fedfresh.discovery.duplicates import Duplicates
from scrapy_fedfresh.frontier.ancestors import Mark
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.outcomes import OBSERVATION
from scrapy_fedfresh.frontier.queues import LEASED
from scrapy_fedfresh.graph.life import Step, advance
from scrapy_fedfresh.graph.pages import START, Flag, Outcome, is_stored, parts
from scrapy_fedfresh.graph.reach import Stamp
from scrapy_fedfresh.graph.reasons import MET_BY_REUSE, Reason
from scrapy_fedfresh.hints.card_checks import forget_cards
from scrapy_fedfresh.hints.engine import Hints
from scrapy_fedfresh.hints.sources import SourceTable
from scrapy_fedfresh.model.columns import NO_ROWS, Hint, Records, Rows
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
from scrapy_fedfresh.storage.responses import ResponseStore
from scrapy_fedfresh.storage.schema import PageRecord

RETRY_PAUSE_S = 0.002
RECORDS_PER_READ = 2000


class Transaction:
    """The page table knows its own dirty rows. All other writes are put in ``batch``."""

    def __init__(
        self,
        store: Store,
        frontier: Frontier,
        router: Router,
        now: float,
        items: PageItems | None = None,
    ) -> None:
        self.store = store
        self.items = items
        self.now = now
        self.frontier = frontier
        self.sources = SourceTable()
        self.hints = Hints(frontier, self.sources, self._read_cards, self._read_blocks)
        self.duplicates = Duplicates(frontier)
        self.ranking = Ranking(store, frontier, now)
        self.context = ContextFinder(store, frontier)
        self.router = router
        self.retries = Retries(frontier.pages)
        self.responses = ResponseStore(store)
        self.run = RunRecordWriter(store, items)
        self.batch = Batch()
        self.detached: list[int] = []  # keys, since the last commit
        self._pages = frontier.pages
        self._pages.track_writes()
        self.survey()

    def survey(self) -> None:
        """Look over the stored pages that have been loaded."""
        if not self.frontier.policy.auto_hints:
            forget_cards(self.frontier)

    def match_rules(self, details: Iterable[tuple[int, Detail]]) -> None:
        """Give pages the numbers of the rules that now match them."""
        changed = []
        for key, detail in details:
            page = self._pages.peek(key)
            if page is None:
                continue
            if page["rule"] != (rule := self.frontier.policy.rule_number(detail.url)):
                page["rule"] = rule
                changed.append(page.row)
        self.frontier.reconsider(np.array(changed, np.int64))

    def record(self, results: list[Result]) -> None:
        self.router.tell(results, self.context.alters_spider)
        self._find_dropped_without_record(results)
        if fetched := [result for result in results if not result.reused]:
            self._record_fetches(fetched)
        if reused := [result for result in results if result.reused]:
            self._record_reuses(reused)

    def end_reuse(self, rows: Rows) -> None:
        """Note that pages have been through the spider, from their stored responses."""
        met = rows[self._pages["reasons"][rows] & MET_BY_REUSE > 0]
        self._pages.set_bits("reasons", met, off=MET_BY_REUSE)
        self.frontier.ancestors.reused(rows)
        self.note_passed(rows)
        self.frontier.end_reuse(rows, Stamp.PASSED | Stamp.REUSED)

    def has_missed_in_run(self, row: int) -> bool:
        """Say whether some worker has found a page missing or empty in this single run."""
        pages, frontier = self._pages, self.frontier
        is_same_run = pages["passed_at"][row] >= frontier.ancestors.began_at
        return bool(is_same_run and pages["misses"][row] and not frontier.policy.continuous)

    def note_passed(self, rows: Rows) -> None:
        """Tell any other workers that the run is done with these pages."""
        if self.store.is_shared and self.frontier.reach.is_on:
            self._pages.set("passed_at", rows, self.now)

    def _record_reuses(self, results: list[Result]) -> None:
        rows = self._pages.rows(result.key for result in results)
        for row, result in zip(rows.tolist(), results, strict=True):
            self._note(row, result)
        self.end_reuse(rows)
        for row, result in zip(rows.tolist(), results, strict=True):
            if result.reasons:
                self.frontier.ask(np.array([row]), result.reasons)

    def _record_fetches(self, results: list[Result]) -> None:
        found = np.zeros(len(results), OBSERVATION)
        found[["key", "at", "outcome", "taught"]] = [
            (result.key, result.at, result.outcome, result.changed is not None)
            for result in results
        ]
        found["modified_at"] = [result.modified_at for result in results]
        found["example"]["changed"] = [bool(result.changed) for result in results]
        rows = self._pages.rows(result.key for result in results)
        for row, result in zip(rows.tolist(), results, strict=True):
            result.record.add_visit(result.at, result.outcome)
            if result.columns.get("misses") and self.has_missed_in_run(row):
                del result.columns["misses"]  # a run counts once, however many workers ask
            self._note(row, result)
            self._note_fetch(row, result)
        self.hints.before(rows, found, results)
        unreadable = np.array([result.unreadable for result in results])
        fetches = found[~unreadable]
        self.frontier.record(rows[~unreadable], fetches)
        self.batch.observations = fetches[fetches["outcome"] <= Outcome.GONE.value]
        if unreadable.any():
            self._set_aside(rows[unreadable], found[unreadable])
        self._follow_up(rows, results)
        self.follow_hints(rows)
        if (reach := self.frontier.reach).is_on:
            falls_back = np.array([result.falls_back for result in results])
            reach.stamp(rows[~falls_back], Stamp.REACHED | Stamp.PASSED)
            reach.wait(rows[falls_back])
            self.note_passed(rows[~falls_back])

    def follow_hints(self, fetched: Rows = NO_ROWS) -> None:
        self.batch.cells[Table.CARDS] |= self.hints.after(fetched)

    def records(self, keys: list[int]) -> Iterator[tuple[int, PageRecord]]:
        """Read the stored records of pages, a part at a time."""
        for part in parts(len(keys), RECORDS_PER_READ):
            for key, (_, detail) in self.store.find(keys[part]).items():
                yield key, PageRecord.unpack(detail.record)

    def versions(self, keys: list[int]) -> Iterator[tuple[int, Version]]:
        """Read the stored versions of a few pages. The next visit replaces a malformed one."""
        for key, (_, detail) in self.store.find(keys).items():
            with suppress(ValueError):
                yield key, Version.unpack(PageRecord.unpack(detail.record).version or b"")

    def drop(
        self, rows: Rows, now: float, *, log: bool = True, by_user: bool = False
    ) -> dict[int, str]:
        """Forget pages, log the loss of those that users have had, and return their URLs."""
        pages = self._pages.take(rows)
        keys = pages["key"].tolist()
        details = {key: detail for key, (_, detail) in self.store.find(keys).items()}
        urls = {key: detail.url for key, detail in details.items()}
        for key in keys:
            record = self.batch.records.pop(key, details[key].record if key in details else None)
            if self.items:
                self.items.let_go(key, record, now, by_user=by_user)
            self.batch.cells[Table.RESPONSES][key] = None
            if request := self.batch.requests.pop(key, None):
                urls[key] = request[0]
        carded = pages["key"][pages["hint"] & Hint.CARDED > 0].tolist()
        self.batch.cells[Table.CARDS] |= dict.fromkeys(carded)
        had = pages["key"][is_stored(pages["flags"])].tolist()
        for key in filter(urls.__contains__, had if log else ()):
            self.router.log(self.batch, key, Change(now, urls[key], "dropped"))
        self.frontier.drop(rows)
        return urls

    def commit(self, presence: Presence | None) -> None:
        batch = self.batch
        batch.presence = presence
        for attempt in count():
            self.run.write(batch)
            if self.items:
                self.items.write(batch, self.now)
                self.run.note_misinformed(batch)
            dirty = self._pages.drain_dirty()
            batch.pages = np.concatenate([batch.pages, dirty]) if attempt else dirty
            try:
                self.store.commit(batch)
                break
            except Outdated as outdated:  # another worker has been quicker
                if self.items:
                    self.items.writer.leave_out(outdated.lost)
                batch.withdraw(DATASET_TABLES)
                sleep(self.frontier.model.rng.random() * min(attempt, 10) * RETRY_PAUSE_S)
        if self.items:
            self.items.committed()
        self.run.committed()
        self.batch = Batch()

    def commit_report(self, report: Report, presence: Presence | None) -> None:
        """Commit, and then the documents that the event loop shares with other workers."""
        self.commit(presence)
        for merge in report.merges:
            merge.commit(self.store)

    def detach(self, rows: Rows) -> None:
        """Note that the pages' parents no longer lead to them."""
        rows = rows[self._pages["flags"][rows] & (Flag.SEEDED | Flag.DETACHED) == 0]
        if len(rows):
            advance(self._pages, rows, Step.DETACH)
            self.detached += self._pages["key"][rows].tolist()
            if not self.frontier.reach.is_on:  # or else the request in hand is the one to make
                self.frontier.ancestors.mark(rows, off=Mark.YIELDED)
            self.frontier.ancestors.reconsider()

    def disown(self, page: int, rows: Rows, *, fetched: bool = True) -> None:
        """Note that a page no longer links to these.

        What a fetch has dropped may be gone from the stored copy of its parent too, as from a menu.
        """
        pages = self._pages
        self.hints.disown(page, rows)
        above = pages.find_all(np.ascontiguousarray(pages["parent"][rows]))
        is_old = (above >= 0) & (pages["fetched_at"][above] < self.frontier.ancestors.began_at)
        is_old &= pages["reasons"][above] & Reason.LIST == 0  # which is yet to speak for itself
        is_old &= fetched and not self.frontier.policy.continuous
        self.detach(rows[(above == page) | is_old])

    def _read_cards(self, keys: Sequence[int]) -> dict[int, bytes]:
        """Those that wait for the commit go before the stored ones."""
        waiting = self.batch.cells.get(Table.CARDS, {})
        found = self.store.cells(Table.CARDS, [key for key in keys if key not in waiting])
        return found | {key: cell for key in keys if (cell := waiting.get(key))}

    def _read_blocks(self, keys: list[int]) -> dict[int, bytes]:
        return {key: record.blocks for key, record in self.records(keys)}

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
                at = result.at + frontier.planner.back_off_s(self._pages.take(own))
                frontier.ask(own, Reason.UNDELIVERED, at)
            # Entries may have shifted, so old copies would have a snapshot lose or repeat some.
            has_shifted = frontier.policy.snapshot and result.outcome == Outcome.CHANGED
            if has_shifted and self._pages["flags"][row] & Flag.MANY_ITEMS:
                frontier.call_lists_like(row, result.at)
            if result.wakes:
                frontier.ask(self._pages.rows([result.wakes]), Reason.LINKED, again=True)
            if result.refused or self._pages["misses"][row]:  # its link may be out of date
                parent = self._pages.rows([int(self._pages["parent"][row])])
                frontier.ask(parent[frontier.reach.stamped(parent, Stamp.REUSED)], Reason.WITNESS)

    def _note(self, row: int, result: Result) -> None:
        """Take in what the spider has made of a page."""
        page, batch = self._pages.peek(result.key), self.batch
        for column, value in result.columns.items():
            page[column] = value
        page["flags"] = int(page["flags"]) & ~result.clear_flags | result.set_flags
        if result.is_unheld and page["flags"] & Flag.HELD:
            advance(self._pages, row, Step.UNHOLD)
        batch.records[result.key] = result.record.pack()
        batch.released.append(result.key)
        if result.responses:
            self.responses.put(batch, result.key, int(page["host"]), result.responses)
        elif result.responses is not None:
            batch.cells[Table.RESPONSES][result.key] = None
        if result.change:
            self.router.log(batch, result.key, result.change)
        if result.items and self.items:
            self.items.claim(result.items, is_news=not result.reused)
        if result.dropped:
            self.disown(row, self._pages.rows(result.dropped), fetched=not result.reused)
        if result.links is not None:
            self.ranking.record(result.key, result.links, result.at)

    def _note_fetch(self, row: int, result: Result) -> None:
        """Take in what a fetch has shown of the site."""
        page = self._pages.peek(result.key)
        if page["misses"] and self.store.is_shared and not self.frontier.reach.is_on:
            page["passed_at"] = result.at  # so that no other worker counts a second miss
        if result.reasons:
            page["reasons"] = page["reasons"] | int(result.reasons)
        if result.effects:
            self.context.note(row, result, result.effects)
            if page["parent"] == START:
                self.frontier.logins.has_run(row)
        self.frontier.ancestors.visited(
            row,
            result.at,
            ran=result.effects is not None,
            failed=not result.not_modified,
            refused=result.refused,
        )
        if result.announcement:
            self.hints.announcements.announce(row, result.announcement)
        if result.outcome in (Outcome.CHANGED, Outcome.UNCHANGED):
            self.duplicates.fetched(result.key, result.steps)
        elif result.outcome in (Outcome.GONE, Outcome.FAILED):
            self.duplicates.lose(result.key)

    def _set_aside(self, rows: Rows, found: Records) -> None:
        """Keep pages whose request cannot be made, and ask their parents for a new one."""
        renewed = self.frontier.record(rows, found, fetched=False)
        parents = self._pages.rows(self._pages["parent"][rows].tolist())
        self.frontier.ask(parents[self.frontier.states[parents] != LEASED], Reason.NEW_DATA)
        rows = np.setdiff1d(rows, np.array(renewed, np.int64))
        self._pages.set("arguments", rows, 0)
