"""Says when each kind of doubt is looked into, and when it may be decided."""

import math
from dataclasses import dataclass
from time import monotonic
from typing import Protocol

from scrapy_fedfresh.coordinator.cluster import Remote
from scrapy_fedfresh.coordinator.parts import Parts
from scrapy_fedfresh.coordinator.review.links import UnlinkedPages
from scrapy_fedfresh.coordinator.review.moves import Moves
from scrapy_fedfresh.coordinator.review.removals import Removals
from scrapy_fedfresh.coordinator.review.sentinels import Sentinels
from scrapy_fedfresh.coordinator.review.witnesses import Witnesses

# A continuous crawl spends at most this share of its time on reviews.
REVIEW_SHARE = 0.05
SHORTEST_PAUSE_S = 0.5
# Pages that are due, and do not go out for this long, are waiting for a verdict on another.
STALLED_S = 0.5


@dataclass(frozen=True)
class Lull:
    """How far a crawl has come to rest."""

    #: Nothing is left to fetch, though pages may be left to reuse.
    quiet: bool
    #: Every page has passed that could show where a link or an item has gone.
    settled: bool
    #: Every open visit waits for a verdict.
    still: bool
    halted: bool
    has_peers: bool


class Policy(Protocol):
    def review(self, now: float, *, may_decide: bool) -> bool:
        """Call witnesses, or decide the doubts that need no more. Say whether anything was done."""


class Review:
    """A whole run calls witnesses before it reuses any page, and decides when all have passed."""

    def __init__(self, parts: Parts, remote: Remote) -> None:
        self._frontier, self._inquiries, self._holds = parts.frontier, parts.inquiries, parts.holds
        policy, witnesses = parts.frontier.policy, Witnesses(parts.frontier)
        self._policies: list[Policy] = [UnlinkedPages(parts, witnesses, remote), parts.holds]
        self._removals: Removals | None = None
        if items := parts.items:
            self._removals = removals = Removals(parts.frontier, items.writer, parts.holds, remote)
            self._policies += [Moves(parts.frontier, items, witnesses, remote, removals), removals]
        if policy.auto_hints and policy.target is not None and not policy.continuous:
            self._policies.append(Sentinels(parts.transaction, witnesses))
        self._review_at = -math.inf
        self._moved_at = math.inf
        self._has_news = True

    def hear_of_fetches(self) -> None:
        self._has_news = True

    def step(self, now: float, lull: Lull) -> bool:
        """Take the next step, and say whether there was one."""
        self._holds.second_looks.has_peers = lull.has_peers
        # Open visits may be holding other pages back, so they are judged first.
        self._moved_at = self._moved_at if lull.still and not lull.quiet else now
        halted = lull.halted or now > self._moved_at + STALLED_S
        if self._holds.follow_approvals(now):
            self._inquiries.hear_of_approvals(now)
            return True
        if self._inquiries.review(now, idle=lull.quiet and lull.still, halted=halted):
            return True
        is_paced = self._frontier.policy.continuous and not self._frontier.reach.is_on
        if is_paced:
            is_due = now >= self._review_at
        else:
            is_due = lull.settled or (lull.quiet and self._has_news)
            is_due = is_due and not self._inquiries.has_open
        if not is_due:
            return False
        began, may_decide = monotonic(), is_paced or lull.settled
        held = len(self._holds.book.in_force)
        acted = any(policy.review(now, may_decide=may_decide) for policy in self._policies)
        acted = acted or len(self._holds.book.in_force) < held  # what was held is due now
        if may_decide and not acted and self._holds.book.holds:
            self._holds.end_approved(self._removals.hosts() if self._removals else set())
        self._review_at = now + max(SHORTEST_PAUSE_S, (monotonic() - began) / REVIEW_SHARE)
        self._has_news = acted
        return acted
