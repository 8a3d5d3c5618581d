"""Simulated list pages, and a node that reads their cards as a crawl would.

As in any replay, a new page is known at no cost, here with its first card, and only a fetch shows
that a page is gone. The lists thus serve for their cards alone, and do not count as pages.
"""

import math
from collections.abc import Sequence

import numpy as np

from scrapy_fedfresh.frontier.outcomes import OBSERVATION
from scrapy_fedfresh.graph.pages import PAGE, START, Flag, Outcome, place
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.hints.cards import Card
from scrapy_fedfresh.hints.engine import Hints
from scrapy_fedfresh.hints.sources import SourceTable
from scrapy_fedfresh.lab.node import FIRST_KEY, Node, Visit, observations
from scrapy_fedfresh.lab.run import NodeRun
from scrapy_fedfresh.lab.sitemap import Hinting, Sitemap
from scrapy_fedfresh.lab.trace import Trace
from scrapy_fedfresh.model.columns import Hint, Records, Rows

PAGES_PER_LIST = 20
LIST_WORTH = 1e-9  # as a page

Cards = dict[int, list[Card]]


class Lists:
    """The live pages, newest first. A card's price moves as a sitemap's date would."""

    def __init__(self, trace: Trace, hinting: Hinting, seed: int) -> None:
        self._trace = trace
        self._sitemap = Sitemap(trace, hinting, seed)
        self._prices = trace.born_at.copy()
        self.most = math.ceil(trace.pages_at(trace.born_at).max() / PAGES_PER_LIST)

    def pages(self, now: float) -> list[Rows]:
        """Return the pages on each list that has any."""
        live = np.flatnonzero((self._trace.born_at <= now) & (now < self._trace.died_at))[::-1]
        return [live[top : top + PAGES_PER_LIST] for top in range(0, len(live), PAGES_PER_LIST)]

    def cards(self, pages: Rows, now: float) -> Cards:
        moves = self._sitemap.read(now)
        np.maximum.at(self._prices, moves["key"], moves["at"])
        return {page + FIRST_KEY: _card(self._prices[page], now) for page in pages.tolist()}

    def first_cards(self, pages: Rows) -> Cards:
        born_at = self._trace.born_at
        return {page + FIRST_KEY: _card(born_at[page], born_at[page]) for page in pages.tolist()}


def _card(price: float, now: float) -> list[Card]:
    """The count of views is noise: it differs at every reading."""
    return [Card("product", {"price": str(price), "views": str(now)})]


class ListedRun(NodeRun):
    """The lists are the frontier's first rows, and each links to the next. Readings are paid."""

    def __init__(self, trace: Trace, node: Node, per_day: float | None, lists: Lists) -> None:
        rows = np.zeros(lists.most, PAGE)
        rows["key"] = -1 - np.arange(lists.most)
        rows["parent"] = np.append(START, rows["key"][:-1])
        rows[["host", "section"]] = place(trace.urls[0])
        rows["flags"], rows["outlinks"] = Flag.FETCHED, PAGES_PER_LIST
        rows["worth"] = LIST_WORTH
        rows["born_at"] = rows["fetched_at"] = trace.start
        node.frontier.load([rows])
        node.first_row = lists.most
        self._lists = lists
        self._frontier = node.frontier
        self._shown: list[set[int]] = [set() for _ in rows]
        self._cells: dict[int, bytes | None] = {}
        self._hints = Hints(node.frontier, SourceTable(), self._stored, lambda keys: {})
        super().__init__(trace, node, per_day)

    def _introduce(self, now: float) -> None:
        known = len(self._frontier.pages) - self._lists.most
        super()._introduce(now)
        if len(self._frontier.pages) - self._lists.most == known:
            return
        for row, pages in enumerate(self._lists.pages(now)):
            if cards := self._lists.first_cards(new := pages[pages >= known]):
                self._shown[row].update(cards)
                visit = Visit(float(self.trace.born_at[new].min()), cards)
                rows = np.array([row])
                self._hints.before(rows, self._readings(rows, now, Outcome.NEW), [visit])
                self._cells |= self._hints.after(rows)
        if now == self.trace.start:
            self._frontier.reconsider(np.arange(self._lists.most))

    def _fetch(self, pages: Rows, now: float) -> int:
        rows, pages, paid = pages[pages < 0] + self._lists.most, pages[pages >= 0], 0
        if len(pages):
            changed, gone, paid = self.world.fetch(pages, now)
            found = observations(pages, changed, gone, now)
            self._record(pages + self._lists.most, found, [Visit(now)] * len(pages))
            self.schedule.model.train()
        if len(rows):
            self._read(rows, now)
        return paid + len(rows)

    def _read(self, rows: Rows, now: float) -> None:
        self.polls += len(rows)
        lists, visits = dict(enumerate(self._lists.pages(now))), []
        for row in rows.tolist():
            cards = self._lists.cards(lists[row], now) if row in lists else {}
            links = [*cards, -2 - row] if row + 1 in lists else [*cards]
            visits.append(Visit(now, cards, links, sorted(self._shown[row].difference(cards))))
            self._shown[row] = set(cards)
        self._record(rows, self._readings(rows, now, Outcome.UNCHANGED), visits)
        # A list page that has just come into being is found by its link.
        following = rows[rows + 1 < len(lists)] + 1
        unread = following[self._frontier.pages["hint"][following] & Hint.LIST == 0]
        self._frontier.ask(unread, Reason.LINKED)

    def _readings(self, rows: Rows, now: float, outcome: Outcome) -> Records:
        found = np.zeros(len(rows), OBSERVATION)
        found["key"], found["at"], found["outcome"] = -1 - rows, now, outcome
        return found

    def _record(self, rows: Rows, found: Records, visits: Sequence[Visit]) -> None:
        self._hints.before(rows, found, visits)
        self._frontier.record(rows, found)
        self._cells |= self._hints.after(rows)

    def _stored(self, keys: Sequence[int]) -> dict[int, bytes]:
        return {key: cell for key in keys if (cell := self._cells.get(key))}
