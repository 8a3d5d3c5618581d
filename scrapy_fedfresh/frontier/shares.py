"""Shares the budget, and each host's slots, between new pages and revisits.

Discovery may have no end, and revisits never have. So each gets half, and what the other leaves.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from scrapy_fedfresh.frontier.planner import Planner
from scrapy_fedfresh.frontier.queues import IDLE, FreeSlots, HostQueues, PageStates
from scrapy_fedfresh.frontier.scoring import Scorer
from scrapy_fedfresh.frontier.turns import Turns
from scrapy_fedfresh.graph.pages import Flag, is_new
from scrapy_fedfresh.model.columns import Rows

# New pages that may be part of a trap get one fetch for this many revisits.
REVISITS_PER_SUSPECT = 7

Skip = Callable[[int], bool]


@dataclass(slots=True)
class Spare:
    """What one call of ``Frontier.take`` has yet to give out."""

    tokens: float
    leases: int
    slots: FreeSlots

    def pay(self, requests: int) -> None:
        self.tokens -= requests
        self.leases -= requests

    def use(self, rows: list[int]) -> list[int]:
        self.pay(len(rows))
        return rows


class Shares:
    def __init__(
        self, scorer: Scorer, states: PageStates, planner: Planner, turns: Turns, capacity: float
    ) -> None:
        self._policy, self._pages, self._limits = scorer.policy, scorer.pages, scorer.limits
        self._states, self._planner, self._turns = states, planner, turns
        self._capacity = capacity  # of the budget's bucket
        self._suspects_earned = 0.0
        self.new_goes_first = self._new_has_odd_slot = True
        #: New pages that have a token, and are yet to be reached.
        self.booked: set[int] = set()
        self._lead_of_new = 0  # the tokens so booked, less the revisits that have made up for them
        #: Revisits wait for logins, or for the spider to finish starting.
        self.logging_in = True

    def begin_run(self) -> None:
        self.booked, self._lead_of_new = set(), 0

    def queue_booked(self, reached: Rows) -> None:
        """Put those pages first that have a token, now that the run has come to them."""
        if self.booked and (booked := [x for x in reached.tolist() if x in self.booked]):
            self.booked.difference_update(booked)
            rows, states = np.array(booked), self._states
            rows = rows[is_new(self._pages["flags"][rows]) & (states[rows] == IDLE)]
            states.queue(states.first, rows, states.levels_of_new(rows))

    def is_paused(self, queue: HostQueues) -> bool:
        """Discovery may have no end, so it waits while revisits wait for the whole run's."""
        is_discovery = queue is self._states.new or queue is self._states.suspects
        return self._turns.is_winding_up and is_discovery and not self.logging_in

    def book_new(self, balance: float, now: float) -> None:
        """Keep half of the budget for the best of the new pages that earlier runs have left.

        The run may reach them only by its reuses, which come after the revisits.
        """
        flags, tokens = self._pages["flags"], max(int(balance), 0)
        unfit = Flag.DROPPED | Flag.SUSPECT | Flag.DETACHED | Flag.UNLINKED
        rows = np.flatnonzero(is_new(flags) & (flags & unfit == 0))
        rows = rows[(self._states.due_at(rows) <= now) & (self._pages["failures"][rows] == 0)]
        if not len(rows):
            return
        has_rivals = self._limits.revisit[self._pages["rule"][flags & Flag.FETCHED > 0]].any()
        most = (tokens + (self.new_goes_first or not has_rivals)) // 2
        if tokens % 2:
            self.new_goes_first = not self.new_goes_first
        best, slots = HostQueues(), FreeSlots(most, most)
        best.push(rows, self._pages["host"][rows], self._states.levels_of_new(rows))
        while len(self.booked) < most and (row := best.pop(slots)) is not None:
            self.booked.add(row)
        self._lead_of_new = len(self.booked)
        self._planner.booked(len(self.booked))

    def share_out(
        self, now: float, spare: Spare, skips_due: Skip, *, odd: bool, may_plan: bool
    ) -> list[int]:
        """Give new pages and revisits half each, and whatever the other leaves."""
        states = self._states
        new = self._lease_half_to_new(spare)
        due = self.lease(states.due, spare, skip=skips_due)
        suspects = self.lease(states.suspects, spare, self._suspects_earned)
        most = spare.leases if may_plan else 0
        chosen = spare.use(self._planner.choose(now, most, spare.tokens, spare.slots))
        new += self.lease(states.new, spare)
        revisits = len(due) + len(chosen)
        self._lead_of_new = max(self._lead_of_new - revisits, 0)
        if states.suspects and not states.new.waits_for(spare.slots):
            earned = revisits / REVISITS_PER_SUSPECT - len(suspects)
            self._suspects_earned = max(self._suspects_earned + earned, 0)
            # They also get what would go unspent.
            saved = self._planner.saved_share * (self._capacity - 1)
            suspects += self.lease(states.suspects, spare, spare.tokens - saved)
        if odd and (new or revisits):  # the odd lease goes to the side that had less
            self.new_goes_first = len(new) <= revisits
        if new or revisits:
            self._new_has_odd_slot = len(new) <= revisits
        return new + due + suspects + chosen

    def _lease_half_to_new(self, spare: Spare) -> list[int]:
        """Either the budget or a host's slots may be what is scarce, so both are halved."""
        share = (spare.leases + self.new_goes_first - self._lead_of_new) // 2
        if not (self._states.due or self._policy.continuous):
            return self.lease(self._states.new, spare, share)
        half = replace(spare, slots=spare.slots.half(rounded_up=self._new_has_odd_slot))
        rows = self.lease(self._states.new, half, share)
        for host in self._pages["host"][rows].tolist():
            spare.slots.use(host)
        return spare.use(rows)

    def lease(
        self, queue: HostQueues, spare: Spare, most: float = math.inf, skip: Skip | None = None
    ) -> list[int]:
        """Lease from one queue, as far as there are tokens and slots to spare."""
        if not queue or self.is_paused(queue):
            return []
        most = int(min(spare.leases, most))
        rows = self._states.lease(queue, most, spare.slots, skip or self._turns.holds)
        self._planner.leased(rows, new=queue is self._states.new)
        return spare.use(rows)
