"""Tells every kind of hint of each event, and follows the clues that they give."""

from collections.abc import Callable, Sequence
from itertools import compress, product

import numpy as np

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.queues import QUEUED
from scrapy_fedfresh.graph.pages import Flag, Outcome
from scrapy_fedfresh.hints.announcements import Announcements
from scrapy_fedfresh.hints.card_checks import CardChecks
from scrapy_fedfresh.hints.interface import Clue, Fetched, Fetches, Heard, HintKind, Revisit
from scrapy_fedfresh.hints.list_readings import ListReadings
from scrapy_fedfresh.hints.notices import Notices
from scrapy_fedfresh.hints.second_tries import SecondTries
from scrapy_fedfresh.hints.shared_blocks import SharedBlocks
from scrapy_fedfresh.hints.sources import SourceTable
from scrapy_fedfresh.hints.stored_cards import CardTable, Cells
from scrapy_fedfresh.hints.subpages import Subpages
from scrapy_fedfresh.hints.sweeps import Sweeps
from scrapy_fedfresh.hints.witnesses import are_at_rest
from scrapy_fedfresh.model.columns import Hint, Records, Rows
from scrapy_fedfresh.model.estimator.trust import is_hinted

Read = Callable[[list[int]], dict[int, bytes]]


class Hints:
    """Give it each batch of fetches ``before`` and ``after`` the frontier records them."""

    def __init__(
        self, frontier: Frontier, sources: SourceTable, read_cards: Read, read_blocks: Read
    ) -> None:
        self._frontier = frontier
        self._pages = frontier.pages
        self._table = CardTable(self._pages, read_cards)
        self._checks = CardChecks(frontier, self._table)
        self.announcements = Announcements(frontier, sources)
        self.logs = self.announcements.logs
        self.blocks = SharedBlocks(frontier, read_blocks)
        self.notices = Notices(frontier)
        self._kinds: list[HintKind] = [
            SecondTries(frontier),
            self.announcements,
            self.logs,
            self.notices,
        ]
        if frontier.policy.auto_hints:
            lists = ListReadings(frontier, self._table)
            self._kinds += [lists, Subpages(self._pages), self.blocks, Sweeps(frontier)]
        self._revisits: list[Revisit] = []

    def appear(self, rows: Rows) -> None:
        for kind in self._kinds:
            kind.appear(rows)

    def disown(self, parent: int, rows: Rows) -> None:
        for kind in self._kinds:
            kind.disown(parent, rows)

    def before(self, rows: Rows, found: Records, visits: Sequence[Fetched]) -> None:
        pages = self._pages.take(rows)
        revisited = (found["outcome"] <= Outcome.UNCHANGED) & (pages["flags"] & Flag.FETCHED > 0)
        self._table.load_rows(rows)
        changed = found["example"]["changed"] & (pages["flags"] & Flag.HAS_ITEMS > 0) & revisited
        if changed.any():
            self._note_changes(rows[changed], pages[changed], list(compress(visits, changed)))
        if (checked := revisited & (pages["hint"] & Hint.CARDED > 0)).any():
            in_vain = checked & ~changed & self._frontier.model.trust.believes(pages)
            for row, visit in compress(zip(rows.tolist(), visits, strict=True), in_vain):
                self._revisits.append(Revisit(row, visit.at, visit.links or (), has_changed=False))
            self._checks.learn(rows[checked], found[checked])
        fetches = Fetches(rows, pages, found, visits, revisited)
        for kind in self._kinds:
            kind.before(fetches)

    def hear(self, visits: Sequence[tuple[int, Heard]]) -> None:
        """Take in what other workers' visits say of the pages here. Then call ``after``."""
        for kind in self._kinds:
            kind.hear(visits)
        self._revisits += [Revisit(row, x.at, x.links or ()) for row, x in visits if x.has_changed]

    def follow(self, clue: Clue) -> None:
        """Leave a cue on pages that are yet to be fetched. Then call ``after``."""
        frontier, rows = self._frontier, clue.rows
        is_waiting = are_at_rest(frontier, rows) | (frontier.states[rows] == QUEUED)
        is_waiting &= self._pages["flags"][rows] & Flag.FETCHED > 0
        self._checks.add(clue._replace(rows=rows[is_waiting]))

    def after(self, fetched: Rows) -> Cells:
        """Call the pages of which there is word, and return the cards to store."""
        for kind in self._kinds:
            kind.after(fetched)
        revisits, self._revisits = self._revisits, []
        for revisit, kind in product(revisits, self._kinds):
            for clue in kind.clues(revisit):
                self.follow(clue)
        if self._table.keys:
            self._checks.mark()
        return self._table.drain()

    def _note_changes(self, rows: Rows, pages: Records, visits: Sequence[Fetched]) -> None:
        model = self._frontier.model
        surprises = np.exp(-model.unhinted_hazard(pages, np.array([x.at for x in visits])))
        # An edit to a snippet is one change, which was looked for. No source is to blame for it.
        for row, visit in zip(rows.tolist(), visits, strict=True):
            lost = visit.findings.lost_blocks if visit.findings else ()
            if lost and self.blocks.is_watched(row, lost, visit.at):
                self._pages.set("chance", row, max(self._pages["chance"][row], 1))
        pages = self._pages.take(rows)
        vouched = model.trust.relies_on(pages) & ~is_hinted(pages)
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
            self._revisits.append(revisit)
