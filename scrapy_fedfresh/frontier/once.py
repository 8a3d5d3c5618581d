"""The plan of a single run, and what earlier runs say of the time until the next."""

from statistics import median

import numpy as np

from scrapy_fedfresh.frontier.continuous import plan_opening, plan_run
from scrapy_fedfresh.frontier.pacing import Pacer
from scrapy_fedfresh.frontier.page_states import IDLE, PageStates
from scrapy_fedfresh.frontier.queues import HostQueues
from scrapy_fedfresh.frontier.scoring import Scorer
from scrapy_fedfresh.model.columns import Rows

# Hosts take turns within a level of the plan. Each level costs some 250 bytes for each host.
LEVELS, LEVELS_OF_LONG_PLAN = 16, 4
LONG_PLAN = 100_000


class Runs:
    def __init__(self, scorer: Scorer, pacer: Pacer, states: PageStates) -> None:
        self._scorer = scorer
        self._pacer = pacer
        self._states = states
        self._plan: Rows | None = None
        self._opened = False  # the run's first revisits have been chosen
        self._unplanned_s = 0.0
        self.times: list[float] = []

    @property
    def has_more(self) -> bool:
        return self._opened if self._plan is None else len(self._plan) > 0

    def begin(self, now: float, *, joining: bool) -> None:
        self.times = self.times if joining else [*self.times[-8:], now]
        self._scorer.run_gap_s = self.gap_s
        self._unplanned_s = max(self.times[-1] - self.times[-2], 0) if len(self.times) > 1 else 0
        self._plan, self._opened = None, False

    @property
    def gap_s(self) -> float:
        gaps_s = np.diff(self.times).tolist()
        return float(max(median(gaps_s), 0)) if gaps_s else 0.0

    def replan(self) -> None:
        self._plan = None

    def fill(self, lane: HostQueues, now: float, tokens: float) -> None:
        """Queue the plan's next revisits."""
        scorer, states = self._scorer, self._states
        if self._plan is None:
            idle = states.among(IDLE)
            if not self._opened:
                self._opened = True
                if len(rows := plan_opening(scorer, self._pacer, now, tokens, idle)):
                    states.queue(lane, rows, 0)
                    return
            self._plan = plan_run(scorer, self._pacer, now, tokens, idle, self._unplanned_s)
            self._unplanned_s = 0
        if len(self._plan):
            # Queue only what can be paid for, or a quick host would use up a slow one's share.
            affordable = int(min(max(tokens, 0), len(self._plan)))
            rows, self._plan = self._plan[:affordable], self._plan[affordable:]
            rows = rows[states[rows] == IDLE]
            levels = LEVELS if len(rows) < LONG_PLAN else LEVELS_OF_LONG_PLAN
            level = np.arange(len(rows), dtype=np.uint32) * levels // max(len(rows), 1)
            states.queue(lane, rows, -level.astype(np.int8))
