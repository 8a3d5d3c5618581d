"""Finds the cards on the pages that are lists, for the links that the spider follows."""

from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from scrapy_fedfresh.coordinator.messages import Result
from scrapy_fedfresh.crawl.requests.links import Yielded
from scrapy_fedfresh.crawl.responses.classifier import body_of
from scrapy_fedfresh.crawl.tracker import TrackedRequest
from scrapy_fedfresh.crawl.visit import State, Visit
from scrapy_fedfresh.graph.lists import MOST_SUBPAGES
from scrapy_fedfresh.graph.pages import PageTable
from scrapy_fedfresh.hints.cards import Card, find_cards
from scrapy_fedfresh.model.columns import Hint

# Of a page's links that can be seen, this share to its own children speaks for the others.
OWN_SHARE = 0.75


@dataclass(eq=False)
class ListReader:
    _pages: PageTable
    _is_elsewhere: Callable[[str, int], bool]

    def __post_init__(self) -> None:
        self._cards: WeakKeyDictionary[Visit, dict[int, list[Card]]] = WeakKeyDictionary()

    def read(self, tracked: TrackedRequest, requests: dict[str, Yielded]) -> None:
        """Look at a response whose callback has yielded these requests, by their URLs."""
        links = {url: yielded for url, yielded in requests.items() if yielded.is_page}
        visit, response = tracked.visit, tracked.response
        is_read = visit.state is State.PARSING and not visit.is_reuse
        if response is None or not (is_read and self._has_cards(visit, links)):
            return
        cards = self._cards.setdefault(visit, {})
        for url, found in find_cards(body_of(response), response.url, links).items():
            cards.setdefault(links[url].key, found)

    def add_to(self, result: Result, visit: Visit, state: State) -> None:
        if state is State.GONE:
            result.cards = {}
        elif (
            state is State.PARSING and visit.comparison and not (result.incomplete or result.reused)
        ):
            cards = {} if result.announcement else self._cards.get(visit, {})
            # In the order of the list, and with the links that have no card.
            result.cards = cards and cards | {x: [] for x in visit.links.pages if x not in cards}

    def _has_cards(self, visit: Visit, links: dict[str, Yielded]) -> bool:
        """A page with one item is searched for cards only if many pages hang from it."""
        if not (visit.lease and visit.comparison) or visit.is_alias:
            return False
        if any(link.version for link in links.values()):  # the spider knows best
            return False
        if visit.comparison.subject_count != 1 or visit.lease.page["hint"] & Hint.LIST:
            return True
        if len(links) <= MOST_SUBPAGES:
            return False
        # Of the pages in other workers' shards, it cannot be seen whose children they are.
        seen = [link.key for url, link in links.items() if not self._is_elsewhere(url, link.key)]
        parents = self._pages["parent"][self._pages.rows(seen)].tolist()
        children = len(seen) - len(parents) + parents.count(visit.key)
        is_usual = len(seen) < len(links) and children >= max(OWN_SHARE * len(seen), 3)
        return children > MOST_SUBPAGES or is_usual
