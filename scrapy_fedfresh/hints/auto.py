"""The hints that a crawl's own pages give: cards on lists, and subpages."""

from collections.abc import Callable, Collection, Sequence
from typing import Protocol

import numpy as np

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import Flag, Outcome
from scrapy_fedfresh.hints.card_checks import CardChecks
from scrapy_fedfresh.hints.cards import Card
from scrapy_fedfresh.hints.list_readings import ListReadings, Reading
from scrapy_fedfresh.hints.stored_cards import CardTable, Cells
from scrapy_fedfresh.hints.subpages import Subpages
from scrapy_fedfresh.model.columns import Hint, Records, Rows, source_id


class Visited(Protocol):
    """What is needed of the result of a visit."""

    at: float
    links: Collection[int] | None  # if they are known
    dropped: Sequence[int] | None
    cards: dict[int, list[Card]] | None  # by the pages that they lead to, unless they are as before


class Heard(Visited, Protocol):
    is_revisit: bool
    has_changed: bool


class AutoHints:
    """Give it each batch of visits ``before`` and ``after`` the frontier records them."""

    def __init__(self, frontier: Frontier, read: Callable[[Sequence[int]], dict[int, bytes]]):
        self._frontier = frontier
        self._pages = frontier.pages
        self._table = CardTable(read)
        self._checks = CardChecks(frontier, self._table)
        self._lists = ListReadings(frontier, self._table)
        self._subpages = Subpages(frontier, self._table)
        self._revisits: list[tuple[int, Visited, Reading]] = []

    def before(self, rows: Rows, found: Records, visits: Sequence[Visited]) -> None:
        pages = self._pages.take(rows)
        revisited = (found["outcome"] <= Outcome.UNCHANGED) & (pages["flags"] & Flag.FETCHED > 0)
        checked = revisited & (pages["hint"] & Hint.CARDED > 0)
        self._load(rows[checked], visits)
        if checked.any():
            self._checks.learn(rows[checked], found[checked])
        if (lists := revisited & (pages["hint"] & Hint.LIST > 0)).any():
            gaps_s = np.maximum(found["at"] - pages["fetched_at"], 0)[lists]
            self._frontier.model.lists.watched(source_id(pages["key"][lists]), gaps_s)
        changed = found["example"]["changed"] & (pages["flags"] & Flag.HAS_ITEMS > 0)
        for row, visit, is_revisit, has_changed in zip(
            rows.tolist(), visits, revisited, changed, strict=True
        ):
            self._take_in(row, visit, is_revisit=is_revisit, changed=has_changed)

    def hear(self, visits: Sequence[tuple[int, Heard]]) -> None:
        """Take in what other workers' visits say of the pages here. Then call ``after``."""
        self._load(np.empty(0, np.int64), [visit for _, visit in visits])
        for row, visit in visits:
            self._take_in(row, visit, is_revisit=visit.is_revisit, changed=visit.has_changed)

    def after(self) -> Cells:
        """Call the pages of which there is word, and return the cards to store."""
        if self._table.keys:
            self._checks.mark()
        while self._revisits:
            self._follow_up(*self._revisits.pop())
        return self._table.drain()

    def _load(self, rows: Rows, visits: Sequence[Visited]) -> None:
        """Load the cards of some pages, and of those that the visits link to or have dropped."""
        linked = [key for x in visits if x.cards is not None for key in x.cards]
        dropped = [key for x in visits for key in x.dropped or ()]
        rows = np.append(rows, self._pages.rows(linked + dropped))
        rows = rows[self._pages["hint"][rows] & Hint.CARDED > 0]
        self._table.load(self._pages["key"][rows].tolist())

    def _take_in(self, row: int, visit: Visited, *, is_revisit: bool, changed: bool) -> None:
        reading = self._read(row, visit)
        if is_revisit and visit.links:
            self._revisits.append((row, visit, reading))
            if changed:
                self._subpages.hint(row, self._pages.rows(visit.links))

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
