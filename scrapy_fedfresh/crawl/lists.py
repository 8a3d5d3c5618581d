"""Finds the cards on the pages that are lists, for the links that the spider follows."""

from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from scrapy_fedfresh.coordinator.messages import Result
from scrapy_fedfresh.crawl.requests import Yielded
from scrapy_fedfresh.crawl.responses import body_of
from scrapy_fedfresh.crawl.tracker import TrackedRequest
from scrapy_fedfresh.crawl.visit import State, Visit
from scrapy_fedfresh.frontier.pages import Flag, PageTable
from scrapy_fedfresh.hints.cards import Card, find_cards
from scrapy_fedfresh.hints.related import MOST_SUBPAGES, OVERFLOW_SHARE
from scrapy_fedfresh.model.columns import Hint


@dataclass(eq=False)
class ListReader:
    _pages: PageTable
    _is_elsewhere: Callable[[str, int], bool]

    def __post_init__(self) -> None:
        self._cards: WeakKeyDictionary[Visit, dict[int, list[Card]]] = WeakKeyDictionary()
        self._new_items: WeakKeyDictionary[Visit, int] = WeakKeyDictionary()

    def read(self, tracked: TrackedRequest, requests: dict[str, Yielded]) -> None:
        """Look at a response whose callback has yielded these requests, by their URLs."""
        links = {url: yielded for url, yielded in requests.items() if yielded.is_page}
        visit, response = tracked.visit, tracked.response
        if response is None or visit.state is not State.PARSING or not self._is_list(visit, links):
            return
        cards = self._cards.setdefault(visit, {})
        for url, found in find_cards(body_of(response), response.url, links).items():
            cards.setdefault(links[url].key, found)

    def count_items(self, visit: Visit, is_new: list[bool]) -> None:
        if visit.is_revisit:
            self._new_items[visit] = self._new_items.get(visit, 0) + sum(is_new)

    def add_to(self, result: Result, visit: Visit, state: State) -> None:
        if state is State.GONE:
            result.cards = {}
        elif state is State.PARSING and visit.comparison and not result.incomplete:
            cards = {} if result.announcement else self._cards.get(visit, {})
            # In the order of the list, and with the links that have no card.
            result.cards = cards and cards | {x: [] for x in visit.links.pages if x not in cards}
            needed = max(OVERFLOW_SHARE * visit.comparison.item_count, 2)
            result.has_new_items = self._new_items.get(visit, 0) >= needed

    def _is_list(self, visit: Visit, links: dict[str, Yielded]) -> bool:
        """A page with one item is taken for a list only if many pages hang from it."""
        if not (visit.lease and visit.comparison) or visit.is_alias or visit.had(Flag.OWN):
            return False
        if any(link.version for link in links.values()):  # the spider knows best
            return False
        if visit.comparison.item_count != 1 or visit.lease.page["hint"] & Hint.LIST:
            return True
        if len(links) <= MOST_SUBPAGES:
            return False
        # Of the pages in other workers' shards, it cannot be seen whose children they are.
        seen = [link.key for url, link in links.items() if not self._is_elsewhere(url, link.key)]
        parents = self._pages["parent"][self._pages.rows(seen)].tolist()
        children = len(seen) - len(parents) + parents.count(visit.key)
        is_usual = len(seen) < len(links) and children >= max(OVERFLOW_SHARE * len(seen), 3)
        return children > MOST_SUBPAGES or is_usual
