"""Crawlers that know only the pages to which they have seen a link."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from scrapy_fedfresh.frontier.outcomes import OBSERVATION
from scrapy_fedfresh.frontier.pages import PAGE, Flag, Outcome, place
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.lab.node import Node
from scrapy_fedfresh.model.columns import Bools, Kind, Records, Rows
from scrapy_fedfresh.model.parts import Parts


@dataclass(frozen=True)
class Sighting:
    """The first link to a page."""

    url: str
    depth: int
    newcomer: bool


@dataclass(frozen=True)
class Haul:
    """What a batch of fetches found. Pages are numbered in the order in which they were sighted."""

    pages: Rows
    changed: Bools
    gone: Bools
    outlinks: Rows
    #: Known pages, once for each link to them from a page that was fetched for the first time.
    cited: Rows


class Crawler(Protocol):
    def discover(self, sightings: list[Sighting], now: float) -> None: ...

    def choose(self, now: float, tokens: float) -> Rows: ...

    def record(self, haul: Haul, now: float) -> None: ...

    def wake_at(self, now: float) -> float: ...


class BreadthFirst:
    """One queue, which a page joins when it is sighted and again when it is fetched."""

    def __init__(self) -> None:
        self._pages = np.zeros(
            0, [("queued_at", "f8"), ("inlinks", "i8"), ("fetched", "?"), ("gone", "?")]
        )

    def discover(self, sightings: list[Sighting], now: float) -> None:
        new = np.array([(now, 1, False, False)] * len(sightings), self._pages.dtype)
        self._pages = np.concatenate([self._pages, new])

    def choose(self, now: float, tokens: float) -> Rows:
        order = self._order(now)
        return order.compress(~self._pages["gone"][order])[: int(tokens)]

    def record(self, haul: Haul, now: float) -> None:
        self._pages["queued_at"][haul.pages] = now
        self._pages["fetched"][haul.pages] = True
        self._pages["gone"][haul.pages] = haul.gone
        np.add.at(self._pages["inlinks"], haul.cited, 1)

    def wake_at(self, now: float) -> float:
        return now

    def _order(self, now: float) -> Rows:
        return np.argsort(self._pages["queued_at"], kind="stable")


class LinkBased(BreadthFirst):
    """New pages first, and among new or old, the longest waiting and the most linked to."""

    def _order(self, now: float) -> Rows:
        # Visits in proportion to the root of a weight give the least weighted delay.
        urgency = (now - self._pages["queued_at"]) * np.sqrt(self._pages["inlinks"])
        return np.lexsort((-urgency, self._pages["fetched"]))


class LinkedNode(Node):
    """The crawler's own frontier, told of links and fetches as its coordinator would tell it."""

    def __init__(self, policy: Policy, parts: Parts, start: float, seed: int) -> None:
        super().__init__(policy, parts, start, seed)
        self._log = [np.zeros(0, OBSERVATION)]

    @property
    def log(self) -> Records:
        return np.concatenate(self._log)

    def discover(self, sightings: list[Sighting], now: float) -> None:
        pages = np.zeros(len(sightings), PAGE)
        pages["key"] = len(self.frontier.pages) + np.arange(len(pages)) + 2
        pages[["host", "section", "depth", "newcomer"]] = [
            (*place(sighting.url), sighting.depth, sighting.newcomer) for sighting in sightings
        ]
        pages["born_at"], pages["max_age_s"], pages["inlinks"] = now, -1, 1
        self.frontier.discover(pages)

    def record(self, haul: Haul, now: float) -> None:
        table, rows = self.frontier.pages, haul.pages
        cited, links = np.unique(haul.cited, return_counts=True)
        table.set("inlinks", cited, table["inlinks"][cited] + links)
        table.set("outlinks", rows, haul.outlinks)
        table.set("kind", rows, Kind.HTML)
        new = table["flags"][rows] & Flag.FETCHED == 0
        found = np.zeros(len(rows), OBSERVATION)
        found["key"], found["at"], found["taught"] = table["key"][rows], now, True
        found["example"]["changed"] = haul.changed
        found["outcome"] = np.select(
            [haul.gone, new, haul.changed],
            [Outcome.GONE.value, Outcome.NEW.value, Outcome.CHANGED.value],
            Outcome.UNCHANGED.value,
        )
        self.frontier.record(rows, found)
        self.model.train()
        self._log.append(found)
