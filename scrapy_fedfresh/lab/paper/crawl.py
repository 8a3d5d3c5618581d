"""Crawlers that know only the pages to which they have seen a link, and one's run on a site."""

from dataclasses import dataclass, field
from operator import attrgetter
from typing import Generic, TypeVar

import numpy as np

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.federation.board import MemoryBoard
from scrapy_fedfresh.frontier.outcomes import OBSERVATION
from scrapy_fedfresh.frontier.policy import Budget, Policy
from scrapy_fedfresh.frontier.price import Bucket
from scrapy_fedfresh.graph.pages import PAGE, Flag, Outcome, page_key, place
from scrapy_fedfresh.lab.members import Mailbox
from scrapy_fedfresh.lab.node import Node
from scrapy_fedfresh.lab.paper.tally import Tally, tally
from scrapy_fedfresh.lab.paper.web import HOME, WARM_UP_S, Site
from scrapy_fedfresh.lab.world import World
from scrapy_fedfresh.model.change_model import Parts
from scrapy_fedfresh.model.columns import Bools, Kind, Records, Rows

# The decisions that a crawler takes while its allowance would fetch each page once.
STEPS_PER_INTERVAL = 24


@dataclass(frozen=True)
class Sighting:
    """The first link to a page."""

    url: str
    depth: int
    newcomer: bool


@dataclass(frozen=True)
class Findings:
    """What a batch of fetches found. Pages are numbered in the order in which they were sighted."""

    pages: Rows
    changed: Bools
    gone: Bools
    outlinks: Rows
    #: Known pages, once for each link to them from a page that was fetched for the first time.
    cited: Rows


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

    def record(self, findings: Findings, now: float) -> None:
        self._pages["queued_at"][findings.pages] = now
        self._pages["fetched"][findings.pages] = True
        self._pages["gone"][findings.pages] = findings.gone
        np.add.at(self._pages["inlinks"], findings.cited, 1)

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
        self.mailbox: Mailbox | None = None
        self._log = [np.zeros(0, OBSERVATION)]

    @property
    def log(self) -> Records:
        return np.concatenate(self._log)

    def discover(self, sightings: list[Sighting], now: float) -> None:
        pages = np.zeros(len(sightings), PAGE)
        pages["key"] = [page_key(sighting.url.encode()) for sighting in sightings]
        pages[["host", "section", "depth", "newcomer"]] = [
            (*place(sighting.url), sighting.depth, sighting.newcomer) for sighting in sightings
        ]
        pages["born_at"], pages["max_age_s"], pages["inlinks"] = now, -1, 1
        self.frontier.discover(pages)

    def record(self, findings: Findings, now: float) -> None:
        table, rows = self.frontier.pages, findings.pages
        cited, links = np.unique(findings.cited, return_counts=True)
        table.set("inlinks", cited, table["inlinks"][cited] + links)
        table.set("outlinks", rows, findings.outlinks)
        table.set("kind", rows, Kind.HTML)
        new = table["flags"][rows] & Flag.FETCHED == 0
        found = np.zeros(len(rows), OBSERVATION)
        found["key"], found["at"], found["taught"] = table["key"][rows], now, True
        found["example"]["changed"] = findings.changed
        found["outcome"] = np.select(
            [findings.gone, new, findings.changed],
            [Outcome.GONE.value, Outcome.NEW.value, Outcome.CHANGED.value],
            Outcome.UNCHANGED.value,
        )
        if self.mailbox:
            self.mailbox.tell(rows, found, now)
        self.frontier.record(rows, found)
        self.model.train()
        self._log.append(found)


def budget(site: Site, interval_s: float) -> Budget:
    """Return the allowance that would fetch each page once in an interval."""
    return Budget(site.pages * DAY_S / interval_s, DAY_S)


C_co = TypeVar("C_co", bound=BreadthFirst | LinkedNode, covariant=True)


class Crawl(Generic[C_co]):
    """Every fetch is paid for, from a bucket that starts empty and holds a day's allowance."""

    def __init__(self, site: Site, schedule: C_co, interval_s: float, phase: float = 0) -> None:
        """``phase`` is the share of a step by which it starts late."""
        self.site = site
        self.schedule = schedule
        self.world = World(site.trace)
        start, self._step_s = site.trace.start, interval_s / STEPS_PER_INTERVAL
        self._decide_at = start + phase * self._step_s
        self._bucket = Bucket(budget(site, interval_s), start)
        self._bucket.restore([0.0, start])
        # The site's numbers would give away the order of births, so the crawler has its own.
        self._sighted = [HOME]
        self._numbers = {HOME: 0}
        self._depths = {HOME: 0}
        self._fetched: set[int] = set()
        schedule.discover([Sighting(site.trace.urls[HOME], 0, newcomer=False)], start)

    def advance(self, until: float) -> None:
        """Take every step that comes before ``until``."""
        while self._decide_at < min(until, self.site.trace.end):
            self._decide()

    def tally(self) -> Tally:
        return tally(self.site.trace, self.world.fetches, self.site.trace.start + WARM_UP_S)

    def _decide(self) -> None:
        now = self._decide_at
        tokens = self._bucket.balance(now)
        chosen = self.schedule.choose(now, tokens)
        if len(chosen) > tokens:
            raise ValueError(f"A crawler chose {len(chosen)} pages with {tokens:.2f} tokens.")
        if len(chosen):
            self._bucket.spend(len(chosen), now)
            self._fetch(chosen, now)
        self._decide_at += self._step_s

    def _fetch(self, chosen: Rows, now: float) -> None:
        pages = np.array([self._sighted[number] for number in chosen.tolist()])
        self.world.births(now)
        changed, gone, _ = self.world.fetch(pages, now)
        sightings, cited = [], []
        outlinks = np.zeros(len(pages), int)
        for n in np.flatnonzero(~gone).tolist():
            page = int(pages[n])
            revisit = page in self._fetched
            self._fetched.add(page)
            links = set(self.site.links(page, now).tolist())
            outlinks[n] = len(links)
            for link in sorted(links):
                if link not in self._numbers:
                    sightings.append(self._sight(link, page, newcomer=revisit))
                elif not revisit:
                    cited.append(self._numbers[link])
        if sightings:
            self.schedule.discover(sightings, now)
        self.schedule.record(Findings(chosen, changed, gone, outlinks, np.array(cited, int)), now)

    def _sight(self, page: int, parent: int, *, newcomer: bool) -> Sighting:
        self._numbers[page] = len(self._sighted)
        self._sighted.append(page)
        self._depths[page] = self._depths[parent] + 1
        return Sighting(self.site.trace.urls[page], self._depths[page], newcomer)


@dataclass
class Circle:
    """The members that crawl one site, and the board on which they meet."""

    board: MemoryBoard = field(default_factory=MemoryBoard)
    members: list["MemberCrawl"] = field(default_factory=list)


class MemberCrawl(Crawl[LinkedNode]):
    """A crawl that passes notices."""

    def __init__(
        self, site: Site, node: LinkedNode, interval_s: float, phase: float, circle: Circle
    ) -> None:
        super().__init__(site, node, interval_s, phase)
        home = site.trace.urls[HOME]
        self.mailbox = node.mailbox = Mailbox(node.frontier, [home], circle.board, self._decide_at)
        self._peers = circle.members
        self._peers.append(self)

    @property
    def wake_at(self) -> float:
        return min(self._decide_at, self.mailbox.exchange_at)

    def advance(self, until: float) -> None:
        """Peers take their steps in order of time, so that none hears of the future."""
        until = min(until, self.site.trace.end)
        while (next_up := min(self._peers, key=attrgetter("wake_at"))).wake_at < until:
            next_up.step()

    def step(self) -> None:
        if self.mailbox.exchange_at <= self._decide_at:
            self.mailbox.exchange(self.mailbox.exchange_at)
        else:
            self._decide()
