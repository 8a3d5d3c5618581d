"""How many of the best pages to fetch now, so that the budget or the target is met over time."""

import math

import numpy as np

from scrapy_fedfresh.frontier.budget import Bucket
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.frontier.price import Market, reachable
from scrapy_fedfresh.model.columns import Floats

# The last token in the bucket costs e to this power times the first.
STEEPNESS = 0.5
# The share of the budget's worth that may be lost to spending tokens before they spill.
TOLERATED_LOSS = 0.02
SCARCITY = 0.3
TARGET_GAIN = 0.7
CONVINCING_CHANGES = 100
# A quiet first day says little about the next month. So with a target, this many pages are
# probed in a time as long as the crawl's age, however fresh the model takes them to be.
CHECKS_PER_AGE = 40
MOST_MARKUP = 2.5
# The share of fetches that go to random pages. The staler the pages, the less a probe costs,
# and the more of their life lies at ages that the schedule never looks at.
PROBE_SHARE = 0.01
PROBE_SHARE_FOR_TARGET = 0.1  # the estimate then decides how much is fetched
PROBE_SHARE_WHEN_STALE = 0.15
# Hints come in bursts. As they tell of more of the changes, more of the bucket is kept for them.
COVERAGES, RESERVES = (0.6, 0.9), (0.0, 0.95)


class Pacer:
    """Prices start from what steady changes would call for, and feedback marks them up or down."""

    def __init__(self, policy: Policy, bucket: Bucket) -> None:
        self._policy = policy
        self._bucket = bucket
        self._budget_price_s = self._target_price_s = 0.0
        self._budget_markup = self._target_markup = 0.0
        self._priced_at = math.inf
        self._stale = 0.0
        self._probes = self._checks_per_s = 0.0
        self.fetches_per_s = 0.0
        self.coverage = 0.0  # the share of changes that can be left to hints

    @property
    def price_s(self) -> float:
        return max(self._budget_price_s, self._target_price_s)

    def reprice(self, market: Market, now: float, scale_s: float) -> None:
        policy = self._policy
        intervals = min(max(now - self._priced_at, 0) / scale_s, 1)
        self._priced_at = now
        self._stale += (1 - market.fresh_now - self._stale) * min(intervals, 0.3)
        if policy.budget:
            self._budget_price_s = market.price_for_rate(policy.budget.rate_per_s)
        if policy.target is not None:
            goal = reachable(policy.target, market.freshness(0))
            if policy.continuous:
                slack = 1 - (1 - market.fresh_now) / max(1 - goal, 1e-6)
                self._target_markup = _bounded(
                    self._target_markup + TARGET_GAIN * intervals * max(slack, -3)
                )
            # Feedback may cut fetches only where many changes bear the estimate out.
            borne_out = math.log(max(market.changes_found / CONVINCING_CHANGES, 1))
            self._target_markup = min(self._target_markup, borne_out)
            checks = min(market.pages / 4, CHECKS_PER_AGE)
            self._checks_per_s = checks / max(market.known_for_s, scale_s)
            self._target_price_s = market.price_for_freshness(goal) * math.exp(self._target_markup)
        self.fetches_per_s = market.fetches_per_s(self.price_s)

    def needed(self, worth_s: Floats) -> int:
        """Say how many of these pages the target calls for."""
        return int(np.count_nonzero(worth_s > self._target_price_s))

    def affordable(self, worth_s: Floats, tokens: float, pause_s: float) -> int:
        """Say how many of these pages, best first, to pay for before a pause."""
        bucket = self._bucket
        if self._policy.budget is None:
            return len(worth_s)
        worth_s = worth_s[: max(int(tokens), 0)]
        headroom = 1 - (tokens - np.arange(len(worth_s))) / bucket.capacity
        prices_s = self._budget_price_s * np.exp(self._budget_markup + STEEPNESS * headroom)
        if reserve := np.interp(self.coverage, COVERAGES, RESERVES):
            prices_s[headroom > 1 - reserve] = np.inf
        spilling = math.ceil(tokens + bucket.rate_per_s * pause_s - bucket.capacity)
        return min(max(int(np.count_nonzero(worth_s > prices_s)), spilling), len(worth_s))

    def spent(self, worth_s: Floats, tokens: float, elapsed_s: float) -> None:
        """Learn to keep tokens for when they buy the most, such as after a host's busy hour.

        A full bucket costs nothing and is ready for a burst, so the price creeps up. It comes
        down as far as a full bucket has forced fetches that were worth less than the price.
        """
        bucket = self._bucket
        if self._policy.budget is None:
            return
        price_s = self._budget_price_s * math.exp(self._budget_markup) + 1e-30
        lost = float(np.maximum(price_s - worth_s, 0).sum()) / price_s / bucket.capacity
        scarce = tokens - len(worth_s) < max(0.05 * bucket.capacity, 1)
        periods = min(elapsed_s * bucket.rate_per_s / bucket.capacity, 1)
        step = (TOLERATED_LOSS + SCARCITY * scarce) * periods - lost
        self._budget_markup = _bounded(self._budget_markup + step)

    def probes(self, elapsed_s: float, most: float) -> int:
        """Say how many random pages to fetch now."""
        share = PROBE_SHARE if self._policy.target is None else PROBE_SHARE_FOR_TARGET
        share += PROBE_SHARE_WHEN_STALE * self._stale
        earned = max(share * self.fetches_per_s, self._checks_per_s) * elapsed_s
        self._probes = min(self._probes + earned, earned + 1)
        probes = int(max(min(self._probes, most), 0))
        self._probes -= probes
        return probes

    def dump(self) -> list[float]:
        return [
            self._budget_markup,
            self._target_markup,
            self._priced_at,
            self._stale,
            self._probes,
        ]

    def restore(self, state: list[float]) -> None:
        self._budget_markup, self._target_markup, self._priced_at, self._stale, self._probes = state


def _bounded(markup: float) -> float:
    return min(max(markup, -MOST_MARKUP), MOST_MARKUP)
