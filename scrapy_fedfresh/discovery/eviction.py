"""Keeps the number of pages within FEDFRESH_MAX_PAGES."""

from typing import NamedTuple

import numpy as np

from scrapy_fedfresh.discovery.recent import Recent
from scrapy_fedfresh.frontier.continuous import CHUNK
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.importance import link_factors, product, weight_factors
from scrapy_fedfresh.frontier.pages import START, Flag
from scrapy_fedfresh.model.columns import Floats, Hint, Records, Rows

# A page must be this much more important to replace another, or near equals would take turns.
MARGIN = 1.25
SHORTLIST = 4096
REMEMBERED_PAGES = 20_000
GONE = 1e-3
# Start pages and sitemaps lead to all the others, so no other page outranks them.
_ROOT = 1e60
# What only a fetch can show of a page.
_LEARNED = ("relevance", "links_to_blocked", "duplicate", "finds_new_pages", "gone")
_NONE: Rows = np.empty(0, np.int64)


class Admission(NamedTuple):
    """Places among the new pages. Those in neither list are left out."""

    admitted: Rows
    waiting: Rows  # the pages that they would replace are out for a fetch
    victims: Rows  # rows of known pages


class Collection:
    def __init__(self, frontier: Frontier, most: int) -> None:
        self._frontier = frontier
        self._pages = frontier.pages
        self._most = most
        self._least = _NONE
        self._listed_at = -np.inf
        #: What fetches had shown of replaced pages, lest they come back as promising strangers.
        self.replaced: Recent[float] = Recent(REMEMBERED_PAGES)

    def room(self) -> int:
        """Return how many more pages fit. The add-on's own sources take no room."""
        own = int(np.count_nonzero(self._pages["flags"] & Flag.OWN))
        return self._most - len(self._pages) + len(self._pages.dropped) + own

    def admit(self, new: Records, now: float) -> Admission:
        """Say which new pages to take, and which rows must go: for them, or to meet the limit."""
        own, room = new["flags"] & Flag.OWN > 0, self.room()
        if room >= np.count_nonzero(~own):
            return Admission(np.arange(len(new)), _NONE, _NONE)
        promise = self._promise(new)
        ranked = np.flatnonzero(~own)[np.argsort(-promise[~own], kind="stable")]
        fitting, contenders = np.split(ranked, [max(room, 0)])
        excess = max(-room, 0)
        rows, keep = self._least_important(excess + len(contenders), now)
        rivals = keep[excess:]
        wins = int(np.count_nonzero(promise[contenders[: len(rivals)]] > MARGIN * rivals))
        rows, winners = rows[: excess + wins], contenders[:wins]
        victims = rows[~self._frontier.is_busy(rows)]
        self._remember(self._pages.take(victims))
        placed, waiting = np.split(winners, [max(len(victims) - excess, 0)])
        admitted = np.sort(np.concatenate([np.flatnonzero(own), fitting, placed]))
        return Admission(admitted, waiting, victims)

    def _least_important(self, count: int, now: float) -> tuple[Rows, Floats]:
        """Return the rows that are least worth keeping, in that order, and their worths."""
        rows = self._least[self._pages["flags"][self._least] & Flag.DROPPED == 0]
        is_old = now > self._listed_at + len(self._pages) / 10_000
        if is_old or len(self._pages) <= SHORTLIST or len(rows) < count:
            rows = np.flatnonzero(self._pages["flags"] & (Flag.OWN | Flag.DROPPED) == 0)
            self._listed_at = now
        chunks = np.array_split(rows, len(rows) // CHUNK + 1)
        keep = np.concatenate([self._keep(self._pages.take(chunk)) for chunk in chunks])
        # Keys break ties, so that workers who share the pages choose alike.
        order = np.lexsort((self._pages["key"][rows], keep))
        self._least = rows[order[: count + SHORTLIST]]
        return self._least[:count], keep[order[:count]]

    def _keep(self, pages: Records) -> Floats:
        keep = product(self._factors(pages))
        # Of two equal pages, the one that was never fetched is less of a loss.
        keep[pages["flags"] & Flag.FETCHED > 0] *= 1.001
        keep[self._frontier.limits.blocked[pages["rule"]]] = 0
        return keep

    def _promise(self, new: Records) -> Floats:
        factors = self._factors(new)
        expected = product({name: factors.pop(name) for name in _LEARNED})
        for place, key in enumerate(new["key"].tolist()):
            expected[place] = self.replaced.get(key) or expected[place]
        return expected * product(factors)

    def _remember(self, pages: Records) -> None:
        pages = pages[(pages["flags"] & (Flag.FETCHED | Flag.GONE) > 0) | (pages["misses"] > 0)]
        factors = self._factors(pages)
        shown = product({name: factors[name] for name in _LEARNED})
        for key, factor in zip(pages["key"].tolist(), shown.tolist(), strict=True):
            self.replaced.put(key, factor)

    def _factors(self, pages: Records) -> dict[str, Floats]:
        flags = pages["flags"]
        gone = (flags & Flag.GONE > 0) | ((pages["misses"] > 0) & (flags & Flag.FETCHED == 0))
        root = (pages["parent"] == START) | (pages["hint"] & Hint.SOURCE > 0)
        return {
            **weight_factors(pages, self._frontier.limits),
            **link_factors(pages),
            "gone": np.where(gone, GONE, 1),
            "root": np.where(root, _ROOT, 1),
        }
