"""Says when each kind of doubt is looked into, and when it may be decided."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Protocol

from scrapy_fedfresh.coordinator.review.losses import Losses
from scrapy_fedfresh.frontier.frontier import Frontier

# A continuous crawl spends at most this share of its time on reviews.
REVIEW_SHARE = 0.05
SHORTEST_PAUSE_S = 0.5


@dataclass(frozen=True)
class Lull:
    """How far a crawl has come to rest."""

    fetching: bool
    #: Nothing is left to fetch, though pages may be left to reuse.
    quiet: bool
    #: Every page has passed that could show where a link or an item has gone.
    settled: bool


class Policy(Protocol):
    def review(self, now: float, *, may_decide: bool) -> bool:
        """Call witnesses, or decide the doubts that need no more. Say whether anything was done."""


class Review:
    """A whole run calls witnesses before it reuses any page, and decides when all have passed."""

    def __init__(self, frontier: Frontier, losses: Losses, policies: Sequence[Policy]) -> None:
        self._frontier = frontier
        self._losses = losses
        self._policies = policies
        self._review_at = -math.inf
        self._has_news = True

    def hear_of_fetches(self) -> None:
        self._has_news = True

    def step(self, now: float, lull: Lull) -> bool:
        """Take the next step, and say whether there was one."""
        # Open visits may be holding their pages' children back, so they are judged first.
        if self._losses.review(now, idle=lull.quiet, fetching=lull.fetching):
            return True
        is_paced = self._frontier.policy.continuous and not self._frontier.reach.is_on
        if is_paced:
            is_due = now >= self._review_at
        else:
            is_due = (lull.settled or (lull.quiet and self._has_news)) and not self._losses.has_open
        if not is_due:
            return False
        began, may_decide = monotonic(), is_paced or lull.settled
        acted = any(policy.review(now, may_decide=may_decide) for policy in self._policies)
        self._review_at = now + max(SHORTEST_PAUSE_S, (monotonic() - began) / REVIEW_SHARE)
        self._has_news = acted
        return acted
