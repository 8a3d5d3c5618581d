"""The price of a fetch: the crawl value at which the budget or the target is just met.

For importance w, rate λ and age τ, the value is V = (w / λ) · (1 − e^(−λτ) · (1 + λτ)).
Revisiting every page when its V reaches one common price maximises freshness for the fetches
spent (Cho and Garcia-Molina, "Effective page refresh policies for web crawlers", 2003).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from scrapy_fedfresh.model.columns import Floats
from scrapy_fedfresh.model.network.losses import mean_freshness

# When the target is out of reach, come this close to the best there is, as a share of the
# staleness that the target allows. The rest would cost fetches without end.
NEAR_ENOUGH = 0.2

_HAZARDS = np.geomspace(1e-6, 30, 1024)
_LOG_RIPENESS = np.log(-np.expm1(-_HAZARDS) - _HAZARDS * np.exp(-_HAZARDS))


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

    def intervals_s(self, price_s: float) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            ripeness = np.log(max(price_s, 1e-30) * self.rate_per_s / self.importance)
        # A page whose value can never reach the price changes too fast to be worth chasing.
        hazard = np.interp(ripeness, _LOG_RIPENESS, _HAZARDS, right=np.inf)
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
