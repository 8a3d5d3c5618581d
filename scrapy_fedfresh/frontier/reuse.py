"""Chooses the pages that a whole run takes through the spider from their stored responses."""

from collections.abc import Callable

import numpy as np

from scrapy_fedfresh.frontier.ancestors import Mark
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.queues import LEASED
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.graph.reach import Stamp
from scrapy_fedfresh.model.columns import Bools, Rows

# A context page may be on a host that is resting.
CONTEXT_PATIENCE_S = 60.0


class Reuses:
    def __init__(self, frontier: Frontier) -> None:
        self._frontier = frontier
        self._summoned_at: dict[int, float] = {}  # context pages that reuses wait for
        self._done_without: set[int] = set()  # those that a snapshot has stopped waiting for

    def take(self, most: int, now: float, are_ours: Callable[[Rows], Bools]) -> Rows:
        """Lease pages that the run has reached and has no fetch for, to be reused."""
        frontier = self._frontier
        rows = frontier.reach.next_waiting(most)
        # A lease that comes back unused lines its page up again.
        rows = rows[~frontier.is_busy(rows) & are_ours(rows)]
        is_blank = frontier.pages["flags"][rows] & Flag.FETCHED == 0
        is_blank |= frontier.limits.blocked[frontier.pages["rule"][rows]]
        frontier.reach.stamp(rows[is_blank], Stamp.PASSED)
        rows = rows[~is_blank]
        for row in rows[~frontier.ancestors.marked(rows, Mark.YIELDED)].tolist():
            upper = frontier.ancestors.lacking_context(row)
            if upper is not None and self._await_context(row, upper, now):
                rows = rows[rows != row]
        frontier.states.set(rows, LEASED)
        return np.asarray(rows)

    def lacks_context(self, row: int) -> bool:
        """Say whether a page is under a context page that could not run in this process."""
        without = self._done_without
        return bool(without) and self._frontier.ancestors.lacking_context(row) in without

    def _await_context(self, row: int, upper: int, now: float) -> bool:
        """Put a reuse off until a context page has run here, and say whether it is off.

        If that is futile, its page is carried over, unless a snapshot needs its items.
        """
        frontier = self._frontier
        is_futile = frontier.ancestors.has(upper, Mark.SEEN) or frontier.bucket.balance(now) < 1
        is_futile = is_futile or self._summoned_at.setdefault(upper, now) < now - CONTEXT_PATIENCE_S
        if not is_futile:
            frontier.ancestors.summon(upper)
            frontier.reach.wait(np.array([row]))
        elif frontier.policy.snapshot:
            self._done_without.add(upper)
        else:
            frontier.reach.stamp(row, Stamp.PASSED)
        return not (is_futile and frontier.policy.snapshot)
