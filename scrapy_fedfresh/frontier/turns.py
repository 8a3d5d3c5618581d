"""The last check before a lease: a page that is due may have to wait for its turn."""

import numpy as np

from scrapy_fedfresh.frontier.ancestors import Ancestors, Mark
from scrapy_fedfresh.frontier.queues import PageStates
from scrapy_fedfresh.frontier.scoring import Scorer
from scrapy_fedfresh.graph.pages import Flag, is_shelved
from scrapy_fedfresh.graph.reach import Reach, Stamp
from scrapy_fedfresh.graph.reasons import OWED


class Turns:
    def __init__(
        self, scorer: Scorer, states: PageStates, ancestors: Ancestors, reach: Reach
    ) -> None:
        self._policy, self._pages = scorer.policy, scorer.pages
        self._states, self._ancestors, self._reach = states, ancestors, reach
        #: Revisits wait for the end of a continuous crawl's whole run.
        self.is_winding_up = False

    def holds(self, row: int) -> bool:
        """Say whether a page that is about to be leased must wait. If so, it is held."""
        flags = int(self._pages["flags"][row])
        if self._policy.retires(flags):
            return False  # it is not fetched
        if is_shelved(flags) and not self._pages["reasons"][row] & OWED:  # since it was queued
            self._states.rest(np.array([row]))
            self._ancestors.stranded.append(row)
            return True
        if self._reach.is_on and self._is_out_of_turn(row):
            self.is_winding_up |= self._policy.continuous and self._reach.has(row, Stamp.PASSED)
            self._reach.hold(row)
            self._ancestors.stranded.append(row)
            return True
        return self._ancestors.holds(row)

    def _is_out_of_turn(self, row: int) -> bool:
        """A whole run takes a page through the spider once, and only when it has reached it."""
        if not self._reach.has(row, Stamp.REACHED):
            return True
        once = Stamp.PASSED if self._policy.continuous else Stamp.REUSED
        is_new = not self._pages["flags"][row] & Flag.FETCHED
        return self._reach.has(row, once) and not (
            is_new or self._ancestors.has(row, Mark.SUMMONED)
        )
