"""What may be spent: the budget's bucket, the price of a fetch, and the pace of spending.

The price is the crawl value at which the budget or the target is just met. For importance w,
rate λ and age τ, the value is V = (w / λ) · (1 − e^(−λτ) · (1 + λτ)). Revisiting every page when
its V reaches one common price maximises freshness for the fetches spent (Cho and Garcia-Molina,
"Effective page refresh policies for web crawlers", 2003).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from scrapy_fedfresh.frontier.policy import Budget, Policy
from scrapy_fedfresh.model.columns import Floats
from scrapy_fedfresh.model.network.scorer import mean_freshness

# When the target is out of reach, come this close to the best there is, as a share of the
# staleness that the target allows. The rest would cost fetches without end.
NEAR_ENOUGH = 0.2

_HAZARDS = np.geomspace(1e-6, 30, 1024)
_LOG_VALUES = np.log(-np.expm1(-_HAZARDS) - _HAZARDS * np.exp(-_HAZARDS))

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
# Perfect hints spare this share of those checks. The rest keep them honest.
SPARED_CHECKS = 0.85
MOST_MARKUP = 2.5
# The share of fetches that go to random pages. The staler the pages, the less a probe costs,
# and the more of their life lies at ages that the schedule never looks at.
PROBE_SHARE = 0.01
PROBE_SHARE_FOR_TARGET = 0.1  # the estimate then decides how much is fetched
PROBE_SHARE_WHEN_STALE = 0.15
# Hints come in bursts. As they tell of more of the changes, more of the bucket is kept for them.
COVERAGES, RESERVES = (0.6, 0.9), (0.0, 0.95)


class Bucket:
    """Holds one period's allowance, and may be overdrawn. Without a budget it is bottomless."""

    def __init__(self, budget: Budget | None, now: float) -> None:
        self.rate_per_s = budget.rate_per_s if budget else math.inf
        self.capacity = max(budget.requests, 1.0) if budget else math.inf
        self._balance = self.capacity
        self._at = now

    def balance(self, now: float) -> float:
        accrued = (now - self._at) * self.rate_per_s if now > self._at else 0
        return min(self.capacity, self._balance + accrued)

    def spend(self, requests: int, now: float) -> None:
        self._balance, self._at = self.balance(now) - requests, now

    def dump(self) -> tuple[float, float]:
        return self._balance, self._at

    def restore(self, state: Sequence[float]) -> None:
        """Take over an earlier balance, even one kept under another budget."""
        if math.isfinite(self.capacity):
            self._balance, self._at = min(state[0], self.capacity), state[1]


def reachable(target: float, best: float) -> float:
    return min(target, best - NEAR_ENOUGH * (1 - target))


@dataclass(frozen=True)
class Market:
    """A sample of pages, and what each price would do to them in the long run."""

    rate_per_s: Floats
    importance: Floats
    min_interval_s: Floats
    max_interval_s: Floats
    pages: float  # how many the sample stands for
    fresh_now: float = 1.0
    known_for_s: float = np.inf  # since the first of them was found
    changes_found: float = 0.0  # lately
    weight: Floats | None = None  # each page's share in freshness, if not its importance
    share: float = 1.0  # of the budget, which other workers spend on other pages
    told: float = 0.0  # the share of changes that hints have proved to tell of

    def intervals_s(self, price_s: float) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            log_value = np.log(max(price_s, 1e-30) * self.rate_per_s / self.importance)
        # A page whose value can never reach the price changes too fast to be worth chasing.
        hazard = np.interp(log_value, _LOG_VALUES, _HAZARDS, right=np.inf)
        intervals_s = np.clip(hazard / self.rate_per_s, self.min_interval_s, self.max_interval_s)
        return np.maximum(intervals_s, 1e-3)

    def fetches_per_s(self, price_s: float) -> float:
        return self.pages * float(np.mean(1 / self.intervals_s(price_s)))

    def freshness(self, price_s: float) -> float:
        fresh = mean_freshness(self.rate_per_s * self.intervals_s(price_s))
        return float(
            np.average(fresh, weights=self.importance if self.weight is None else self.weight)
        )

    def price_for_rate(self, fetches_per_s: float) -> float:
        return self._highest(lambda price_s: self.fetches_per_s(price_s) > fetches_per_s)

    def price_for_freshness(self, goal: float) -> float:
        return self._highest(lambda price_s: self.freshness(price_s) >= goal)

    def _highest(self, holds: Callable[[float], bool]) -> float:
        high = float(np.log(np.max(self.importance / self.rate_per_s) + 1e-12))
        low = high - 40
        for _ in range(14):
            middle = (low + high) / 2
            low, high = (middle, high) if holds(np.exp(middle)) else (low, middle)
        return float(np.exp(low))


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
        self.duty = 0.0  # the checks that each other member of a federation has made for us
        self.probed: set[int] = set()  # rows drawn at random, until a fetch has been counted

    @property
    def price_s(self) -> float:
        return max(self._budget_price_s, self._target_price_s)

    def reprice(self, market: Market, now: float, scale_s: float) -> None:
        policy = self._policy
        intervals = min(max(now - self._priced_at, 0) / scale_s, 1)
        self._priced_at = now
        self._stale += (1 - market.fresh_now - self._stale) * min(intervals, 0.3)
        if policy.budget:
            self._budget_price_s = market.price_for_rate(policy.budget.rate_per_s * market.share)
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
            checks = min(market.pages / 4, CHECKS_PER_AGE) * (1 - SPARED_CHECKS * market.told)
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

    def dump(self) -> tuple[float, float, float, float, float]:
        return self._budget_markup, self._target_markup, self._priced_at, self._stale, self._probes

    def restore(self, state: Sequence[float]) -> None:
        self._budget_markup, self._target_markup, self._priced_at, self._stale, self._probes = state


def _bounded(markup: float) -> float:
    return min(max(markup, -MOST_MARKUP), MOST_MARKUP)
