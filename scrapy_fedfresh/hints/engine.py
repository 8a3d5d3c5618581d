"""Passes each visit to the kinds of hint that a crawl's own pages give."""

from collections.abc import Callable, Collection, Sequence
from itertools import compress, product
from typing import Protocol

import numpy as np

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.queues import IDLE, QUEUED
from scrapy_fedfresh.graph.pages import Flag, Outcome
from scrapy_fedfresh.graph.reach import Stamp
from scrapy_fedfresh.hints.card_checks import CardChecks
from scrapy_fedfresh.hints.cards import Card
from scrapy_fedfresh.hints.clues import Clue, Findings, Informant, Revisit
from scrapy_fedfresh.hints.item_values import note_items
from scrapy_fedfresh.hints.list_readings import ListReadings, Reading
from scrapy_fedfresh.hints.shared_blocks import SharedBlocks
from scrapy_fedfresh.hints.stored_cards import CardTable, Cells
from scrapy_fedfresh.hints.subpages import Subpages
from scrapy_fedfresh.hints.sweeps import Sweeps
from scrapy_fedfresh.model.columns import Hint, Records, Rows, source_id
from scrapy_fedfresh.model.estimator.trust import RELIED_ON, is_hinted


class Visited(Protocol):
    """What is needed of the result of a visit."""

    at: float
    links: Collection[int] | None  # if they are known
    dropped: Sequence[int] | None
    cards: dict[int, list[Card]] | None  # by the pages that they lead to, unless they are as before


class Fetched(Visited, Protocol):
    findings: Findings | None


class Heard(Visited, Protocol):
    is_revisit: bool
    has_changed: bool


Read = Callable[[list[int]], dict[int, bytes]]


class AutoHints:
    """Give it each batch of visits ``before`` and ``after`` the frontier records them."""

    def __init__(self, frontier: Frontier, read_cards: Read, read_blocks: Read) -> None:
        self._frontier = frontier
        self._pages = frontier.pages
        self._table = CardTable(read_cards)
        self._checks = CardChecks(frontier, self._table)
        self._lists = ListReadings(frontier, self._table)
        self.blocks = SharedBlocks(frontier, read_blocks)
        self._informants: list[Informant] = [Subpages(self._pages), self.blocks, Sweeps(frontier)]
        self._readings: list[tuple[int, Visited, Reading]] = []
        self._changes: list[Revisit] = []

    def before(self, rows: Rows, found: Records, visits: Sequence[Fetched]) -> None:
        pages = self._pages.take(rows)
        revisited = (found["outcome"] <= Outcome.UNCHANGED) & (pages["flags"] & Flag.FETCHED > 0)
        checked = revisited & (pages["hint"] & Hint.CARDED > 0)
        self._load(rows, visits)
        changed = found["example"]["changed"] & (pages["flags"] & Flag.HAS_ITEMS > 0) & revisited
        if changed.any():
            self._note_changes(rows[changed], pages[changed], list(compress(visits, changed)))
        if checked.any():
            in_vain = checked & ~changed & self._frontier.model.trust.believes(pages)
            for row, visit in compress(zip(rows.tolist(), visits, strict=True), in_vain):
                self._changes.append(Revisit(row, visit.at, visit.links or (), has_changed=False))
            self._checks.learn(rows[checked], found[checked])
        if (lists := revisited & (pages["hint"] & Hint.LIST > 0)).any():
            gaps_s = np.maximum(found["at"] - pages["fetched_at"], 0)[lists]
            self._frontier.model.lists.watched(source_id(pages["key"][lists]), gaps_s)
        for row, visit, is_revisit in zip(rows.tolist(), visits, revisited, strict=True):
            self._take_in(row, visit, is_revisit=is_revisit)
        fetched = zip(pages["key"].tolist(), (visit.findings for visit in visits), strict=True)
        carded = [(key, x) for key, x in fetched if x and self._table.get(key)]
        note_items(self._frontier, self._table, carded)

    def hear(self, visits: Sequence[tuple[int, Heard]]) -> None:
        """Take in what other workers' visits say of the pages here. Then call ``after``."""
        self._load(np.empty(0, np.int64), [visit for _, visit in visits])
        for row, visit in visits:
            self._take_in(row, visit, is_revisit=visit.is_revisit)
            if visit.has_changed:
                self._changes.append(Revisit(row, visit.at, visit.links or ()))

    def follow(self, clue: Clue) -> None:
        """Leave a cue on pages that are yet to be fetched. Then call ``after``."""
        frontier, rows = self._frontier, clue.rows
        is_waiting = np.isin(frontier.states[rows], (IDLE, QUEUED))
        is_waiting |= frontier.reach.stamped(rows, Stamp.REUSED)
        is_waiting &= self._pages["flags"][rows] & Flag.FETCHED > 0
        self._checks.add(clue._replace(rows=rows[is_waiting]))

    def after(self) -> Cells:
        """Call the pages of which there is word, and return the cards to store."""
        changes, self._changes = self._changes, []
        for revisit, informant in product(changes, self._informants):
            for clue in informant.clues(revisit):
                self.follow(clue)
        if self._table.keys:
            self._checks.mark()
        while self._readings:
            self._follow_up(*self._readings.pop())
        return self._table.drain()

    def _load(self, rows: Rows, visits: Sequence[Visited]) -> None:
        """Load the cards of some pages, and of those that the visits link to or have dropped."""
        linked = [key for x in visits if x.cards is not None for key in x.cards]
        dropped = [key for x in visits for key in x.dropped or ()]
        rows = np.append(rows, self._pages.rows(linked + dropped))
        rows = rows[self._pages["hint"][rows] & Hint.CARDED > 0]
        self._table.load(self._pages["key"][rows].tolist())

    def _note_changes(self, rows: Rows, pages: Records, visits: Sequence[Fetched]) -> None:
        model = self._frontier.model
        surprises = np.exp(-model.unhinted_hazard(pages, np.array([x.at for x in visits])))
        # An edit to a snippet is one change, which was looked for. No source is to blame for it.
        for row, visit in zip(rows.tolist(), visits, strict=True):
            lost = visit.findings.lost_blocks if visit.findings else ()
            if lost and self.blocks.is_watched(row, lost, visit.at):
                self._pages.set("chance", row, max(self._pages["chance"][row], 1))
        pages = self._pages.take(rows)
        vouched = (model.trust.coverage(pages) >= RELIED_ON) & ~is_hinted(pages)
        vouched &= model.trust.heard_at(pages) > pages["fetched_at"]
        for row, visit, surprise, was_vouched_for in zip(
            rows.tolist(), visits, surprises.tolist(), vouched.tolist(), strict=True
        ):
            revisit = Revisit(
                row,
                visit.at,
                visit.links or (),
                has_dropped_links=bool(visit.dropped),
                called_by=self._checks.believed(row),
                findings=visit.findings,
                surprise=surprise,
                was_vouched_for=was_vouched_for,
            )
            self._changes.append(revisit)

    def _take_in(self, row: int, visit: Visited, *, is_revisit: bool) -> None:
        reading = self._read(row, visit)
        if is_revisit and visit.links:
            self._readings.append((row, visit, reading))

    def _read(self, row: int, visit: Visited) -> Reading:
        if visit.cards is None or not (visit.cards or self._pages["hint"][row] & Hint.LIST):
            return Reading()
        return self._lists.read(row, visit.at, visit.cards, self._pages.rows(visit.dropped or ()))

    def _follow_up(self, row: int, visit: Visited, reading: Reading) -> None:
        """Count a new entry or a removal as news of the list."""
        began_at = self._frontier.ancestors.began_at
        since = visit.at if self._frontier.policy.continuous else min(began_at, visit.at)
        born_at = self._pages["born_at"][self._pages.rows(reading.entries)]
        if reading.removed or (born_at >= since).any():
            self._frontier.model.lists.found(source_id(self._pages["key"][[row]]))


def forget_cards(frontier: Frontier) -> None:
    """Take the marks of cards off all pages, since hints are no longer looked for."""
    pages = frontier.pages
    rows = np.flatnonzero(pages["hint"] & (Hint.LIST | Hint.CARDED))
    vouched = rows[pages["channel"][rows] > 0]
    if len(rows):
        pages.set_bits("hint", vouched, off=Hint.VOUCHED)
        pages.set_bits("hint", rows, off=Hint.LIST | Hint.CARDED)
        pages.set("source", vouched, pages["sitemap"][vouched])
        for column in ("sitemap", "channel", "chance"):
            pages.set(column, rows, 0)
        frontier.reconsider(rows)
