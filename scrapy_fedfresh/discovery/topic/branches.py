"""Keeps each page's distance from the topic at that of the shortest known way to it."""

from collections.abc import Callable, Collection
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from cachetools import FIFOCache

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.importance import barren_after
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.model.columns import Hint

MOST_HELD = 20_000


class Link(Protocol):
    parent: int
    barren: int


L = TypeVar("L", bound=Link)


class Branches(Generic[L]):
    """A branch that was given up is taken up again when a shorter way into it is found.

    Its links are held for that. A page whose links are not at hand is fetched again.
    """

    def __init__(self, frontier: Frontier, links_of: Callable[[int], list[int]]) -> None:
        self._frontier = frontier
        self._pages = frontier.pages
        self._policy = frontier.policy
        self._links_of = links_of
        self._arriving: dict[int, list[L]] = {}  # by parents whose visits are open
        self._held: FIFOCache[int, list[L]] = FIFOCache(
            MOST_HELD, lambda links: min(1 + len(links), MOST_HELD)
        )

    def hold(self, links: list[L]) -> None:
        for link in links:
            self._arriving.setdefault(link.parent, []).append(link)

    def follow(self, key: int, links: Collection[int] | None) -> list[L]:
        """Take in a visit's end and the page's links. Return the links that are now wanted."""
        strayed, page = self._arriving.pop(key, []), self._pages.peek(key)
        if page is None or (links is None and not strayed):
            return []
        self._held.pop(key, None)
        if _distance(page) >= self._policy.patience:
            self._held[key], strayed = strayed, []
        return strayed + self._shorten(_distance(page), links or ())

    def _shorten(self, distance: int, links: Collection[int]) -> list[L]:
        wanted: list[L] = []
        ways, patience = [(distance, links)], self._policy.patience
        for barren, keys in ways:
            rows = self._pages.rows(keys)
            rows = rows[self._pages["barren"][rows] > barren]
            for key in self._pages["key"][rows].tolist():
                page = self._pages.peek(key)
                before, page["barren"] = _distance(page), barren
                after = _distance(page)
                if not page["flags"] & Flag.FETCHED or after >= min(before, patience):
                    continue
                if before >= patience and key not in self._held:
                    self._fetch_again(page)
                for link in self._held.pop(key, []):
                    link.barren = after
                    wanted.append(link)
                if onward := self._links_of(key):
                    ways.append((after, onward))
                elif page["outlinks"]:
                    self._fetch_again(page)
        return wanted

    def _fetch_again(self, page: Any) -> None:
        if self._frontier.limits.revisit[page["rule"]]:
            rows = np.array([page.row])
            self._frontier.ask(rows, Reason.LINKED, self._frontier.rested_at(rows))


def _distance(page: Any) -> int:
    if page["hint"] & Hint.SOURCE:
        return 0
    return barren_after(int(page["barren"]), int(page["relevance"]))
