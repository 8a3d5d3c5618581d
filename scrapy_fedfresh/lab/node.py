"""The crawler's own frontier and model, as a schedule for the lab."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.outcomes import OBSERVATION
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.frontier.queues import FreeSlots
from scrapy_fedfresh.graph.pages import PAGE, Flag, Outcome, place
from scrapy_fedfresh.hints.cards import Card
from scrapy_fedfresh.hints.interface import Findings
from scrapy_fedfresh.model.change_model import ChangeModel, Parts
from scrapy_fedfresh.model.columns import Bools, Floats, Kind, Records, Rows
from scrapy_fedfresh.model.estimator.stated_dates import is_plausible

# A live crawl acts on what it finds at once. Here, that takes a minute.
SHORTEST_STEP_S = 60.0
FIRST_KEY = 2
_NO_LIMIT = 2**31


class Node:
    """With ``run_gap_s``, it stands for a ``once`` crawl that cron starts that often."""

    def __init__(
        self, policy: Policy, parts: Parts, start: float, seed: int, run_gap_s: float = 0.0
    ) -> None:
        self.model = ChangeModel(np.random.default_rng(seed), parts)
        self.frontier = Frontier(policy, self.model, start)
        self.first_row = 0  # that of page 0
        self.keys: Rows | None = None  # of the pages, unless they are numbered in order
        self.run_gap_s = run_gap_s
        self._next_run_at = start
        self._running = False
        if policy.budget:  # the lab's bucket starts empty
            self.frontier.bucket.restore([0.0, start])

    @property
    def is_between_runs(self) -> bool:
        return bool(self.run_gap_s) and not self._running

    def add(
        self, urls: list[str], created_at: Floats, *, existing: bool, stated: Floats | float = 0
    ) -> None:
        pages = np.zeros(len(urls), PAGE)
        numbers = len(self.frontier.pages) - self.first_row + np.arange(len(urls))
        pages["key"] = numbers + FIRST_KEY if self.keys is None else self.keys[numbers]
        pages[["host", "section"]] = [place(url) for url in urls]
        pages["rule"] = [self.frontier.policy.rule_number(url) for url in urls]
        pages["born_at"] = pages["fetched_at"] = pages["changed_at"] = created_at
        pages["flags"], pages["kind"], pages["newcomer"] = Flag.FETCHED, Kind.HTML, not existing
        pages["max_age_s"], pages["inlinks"], pages["depth"] = -1, 1, 1
        pages["stated"] = stated * is_plausible(stated, created_at)
        self.frontier.load([pages])

    def choose(self, now: float, tokens: float) -> Rows:
        if self.is_between_runs:
            self.frontier.begin_run(now)
            self.frontier.states.own.begin(str(now))
            self._next_run_at = now + self.run_gap_s
        most = int(min(tokens, _NO_LIMIT))
        rows = self.frontier.take(now, FreeSlots(most, _NO_LIMIT))
        spent = len(rows) + self.frontier.states.own.taken
        self.frontier.bucket.spend(spent, now)
        self._running = bool(
            self.run_gap_s and spent and now + 2 * SHORTEST_STEP_S < self._next_run_at
        )
        return rows - self.first_row

    def observe(
        self, pages: Rows, changed: Bools, gone: Bools, now: float, stated: Floats | float = 0
    ) -> None:
        found = observations(pages, changed, gone, now)
        found["modified_at"] = stated
        self.frontier.record(pages + self.first_row, found)
        self.model.train()

    def wake_at(self, now: float) -> float:
        if self.run_gap_s:
            return now + SHORTEST_STEP_S if self._running else self._next_run_at
        return max(self.frontier.wake_at(now), now + SHORTEST_STEP_S)

    def estimated_freshness(self, now: float) -> float | None:
        return self.frontier.scorer.outlook(now).freshness(now)


def observations(pages: Rows, changed: Bools, gone: Bools, now: float) -> Records:
    found = np.zeros(len(pages), OBSERVATION)
    found["key"], found["at"], found["taught"] = pages + FIRST_KEY, now, True
    found["example"]["changed"] = changed
    found["outcome"] = np.where(gone, Outcome.GONE.value, Outcome.UNCHANGED.value - changed)
    return found


@dataclass
class Visit:
    """What hints need of a fetch's result."""

    at: float
    cards: dict[int, list[Card]] | None = None
    links: Collection[int] | None = None
    dropped: Sequence[int] | None = None
    findings: Findings | None = None
