"""Keeps each page's distance from the topic at that of the shortest known way to it."""

from collections.abc import Collection
from typing import Any

from scrapy_fedfresh.coordinator.messages import Link
from scrapy_fedfresh.coordinator.ranking import Ranking
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.frontier.importance import barren_after
from scrapy_fedfresh.frontier.pages import Flag
from scrapy_fedfresh.model.columns import Hint

MOST_HELD = 20_000


class Branches:
    """A branch that was given up is taken up again when a shorter way into it is found.

    Its links are held for that. A page whose links are not at hand is fetched again.
    """

    def __init__(self, transaction: Transaction, ranking: Ranking) -> None:
        self._transaction = transaction
        self._pages = transaction.frontier.pages
        self._policy = transaction.frontier.policy
        self._ranking = ranking
        self._arriving: dict[int, list[Link]] = {}  # by parents whose visits are open
        self._held: dict[int, list[Link]] = {}
        self._size = 0

    def hold(self, links: list[Link]) -> None:
        for link in links:
            self._arriving.setdefault(link.parent, []).append(link)

    def follow(self, key: int, links: Collection[int] | None) -> list[Link]:
        """Take in a visit's end and the page's links. Return the links that are now wanted."""
        strayed, page = self._arriving.pop(key, []), self._pages.peek(key)
        if page is None or (links is None and not strayed):
            return []
        self._release(key)
        if _stretch(page) >= self._policy.patience:
            self._keep(key, strayed)
            strayed = []
        return strayed + self._shorten(_stretch(page), links or ())

    def _shorten(self, stretch: int, links: Collection[int]) -> list[Link]:
        wanted: list[Link] = []
        ways, patience = [(stretch, links)], self._policy.patience
        for barren, keys in ways:
            rows = self._transaction.rows(keys)
            rows = rows[self._pages["barren"][rows] > barren]
            self._transaction.touched.update(rows.tolist())
            for key in self._pages["key"][rows].tolist():
                page = self._pages.peek(key)
                before, page["barren"] = _stretch(page), barren
                after = _stretch(page)
                if not page["flags"] & Flag.FETCHED or after >= min(before, patience):
                    continue
                if before >= patience and key not in self._held:
                    self._fetch_again(key, page)
                for link in self._release(key):
                    link.barren = after
                    wanted.append(link)
                if onward := self._ranking.links_of(key):
                    ways.append((after, onward))
                elif page["outlinks"]:
                    self._fetch_again(key, page)
        return wanted

    def _fetch_again(self, key: int, page: Any) -> None:
        limits = self._transaction.frontier.limits
        if limits.revisit[page["rule"]]:
            self._transaction.force(key, page["fetched_at"] + limits.min_interval_s[page["rule"]])

    def _keep(self, key: int, links: list[Link]) -> None:
        self._held[key] = links
        self._size += 1 + len(links)
        while self._size > MOST_HELD:
            self._release(next(iter(self._held)))

    def _release(self, key: int) -> list[Link]:
        if (links := self._held.pop(key, None)) is None:
            return []
        self._size -= 1 + len(links)
        return links


def _stretch(page: Any) -> int:
    if page["hint"] & Hint.SOURCE:
        return 0
    return barren_after(int(page["barren"]), int(page["relevance"]))
