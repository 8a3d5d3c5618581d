"""One schedule on one site, under the rules of a replay."""

import math
from typing import Generic, Protocol, TypeVar

import numpy as np

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.frontier.policy import Budget
from scrapy_fedfresh.frontier.price import Bucket
from scrapy_fedfresh.lab.node import Node
from scrapy_fedfresh.lab.trace import Trace
from scrapy_fedfresh.lab.world import World
from scrapy_fedfresh.model.columns import Bools, Floats, Rows

# Steps of the golden section of a day cover its hours evenly, and keep time with no rhythm.
ESTIMATE_GAP_S = DAY_S * (3 - math.sqrt(5)) / 2
# Without it, rounding would leave a bucket at 0.999… tokens just when a fetch is due.
_SLACK = 1e-6


class Schedule(Protocol):
    """A recrawl policy. Pages are numbered from 0 in the order in which they were added."""

    def add(self, urls: list[str], created_at: Floats, *, existing: bool) -> None:
        """Take in pages that were fresh at ``created_at``. Those ``existing`` predate the crawl."""

    def choose(self, now: float, tokens: float) -> Rows:
        """Return the distinct pages to fetch now, no more of them than ``tokens``."""

    def observe(self, pages: Rows, changed: Bools, gone: Bools, now: float) -> None:
        """Take in what the fetches just chosen found."""

    def wake_at(self, now: float) -> float:
        """Return when to be asked next, which is after ``now``."""


S_co = TypeVar("S_co", bound=Schedule, covariant=True)


class Run(Generic[S_co]):
    """The bucket starts empty, and holds a day's allowance plus one. None means no limit."""

    def __init__(self, trace: Trace, schedule: S_co, per_day: float | None) -> None:
        self.trace = trace
        self.schedule = schedule
        self.per_day = per_day
        self.world = World(trace)
        self.polls = 0
        self._bucket = Bucket(Budget(per_day, DAY_S) if per_day else None, trace.start)
        self._bucket.capacity += 1
        self._bucket.restore([0.0, trace.start])
        self.wake_at = trace.start
        self._introduce(trace.start)

    def advance(self, until: float) -> None:
        """Take every step that comes before ``until``."""
        until = min(until, self.trace.end)
        while self.wake_at < until:
            self.step()

    def step(self) -> None:
        self._introduce(now := self.wake_at)
        self._step(now)
        self.wake_at = self._next_step_at(now)
        if not self.wake_at > now:
            raise ValueError("A schedule asked to be woken at a time that has come already.")

    def _next_step_at(self, now: float) -> float:
        at = self.schedule.wake_at(now)
        return self.world.next_birth_at if at == math.inf else at

    def _introduce(self, now: float) -> None:
        if self.world.next_birth_at <= now:
            self.schedule.add(*self.world.births(now), existing=now == self.trace.start)

    def _step(self, now: float) -> None:
        tokens = self._bucket.balance(now) + _SLACK
        pages = self.schedule.choose(now, tokens)
        if len(pages) > max(tokens, 0):
            raise ValueError(f"A schedule chose {len(pages)} pages with {tokens:.2f} tokens.")
        if len(pages):
            self._bucket.spend(self._fetch(pages, now), now)

    def _fetch(self, pages: Rows, now: float) -> int:
        """Return the number of fetches to pay for."""
        changed, gone, paid = self.world.fetch(pages, now)
        self.schedule.observe(pages, changed, gone, now)
        return paid


class NodeRun(Run[Node]):
    """A run of the crawler's own policy, which is also asked how fresh it believes it is."""

    def __init__(self, trace: Trace, node: Node, per_day: float | None) -> None:
        super().__init__(trace, node, per_day)
        self._estimate_at = trace.start + ESTIMATE_GAP_S / 2
        self._estimates: dict[float, float] = {}

    @property
    def estimated_freshness(self) -> float | None:
        """The mean of the estimates, weighted by pages as true freshness is."""
        pages = self.trace.pages_at(np.array(list(self._estimates)))
        if not pages.any():
            return None
        return float(np.average(list(self._estimates.values()), weights=pages))

    def advance(self, until: float) -> None:
        while (now := self._estimate_at) < min(until, self.trace.end):
            super().advance(now)
            self._introduce(now)
            if (estimate := self.schedule.estimated_freshness(now)) is not None:
                self._estimates[now] = estimate
            self._estimate_at += ESTIMATE_GAP_S
        super().advance(until)


class DatedRun(NodeRun):
    """Each fetch, and the free one that makes a page known, shows the page's last event."""

    def __init__(self, trace: Trace, node: Node, per_day: float | None) -> None:
        self._known = 0
        super().__init__(trace, node, per_day)

    def _introduce(self, now: float) -> None:
        if self.world.next_birth_at <= now:
            urls, born_at = self.world.births(now)
            stated = self.trace.dated_at[self._known : self._known + len(urls)]
            self._known += len(urls)
            self.schedule.add(urls, born_at, existing=now == self.trace.start, stated=stated)

    def _fetch(self, pages: Rows, now: float) -> int:
        changed, gone, paid = self.world.fetch(pages, now)
        self.schedule.observe(pages, changed, gone, now, self.world.dates(pages) * ~gone)
        return paid
