"""The freshness that each rate of fetching would hold in the long run."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from scrapy_fedfresh.frontier.price import Market
from scrapy_fedfresh.frontier.scoring import Scorer
from scrapy_fedfresh.model.columns import Floats, Records
from scrapy_fedfresh.model.network.scorer import mean_freshness

_STEPS = 160
_MOST_CORRECTION = 10.0


@dataclass(frozen=True)
class Curve:
    fetches_per_s: Floats  # rising
    freshness: Floats

    def at(self, fetches_per_s: float) -> float:
        return float(np.interp(np.log(fetches_per_s), np.log(self.fetches_per_s), self.freshness))

    def cost(self, freshness: float) -> float | None:
        """Return the fetches a second that hold a freshness, if any number does."""
        if not self.freshness[0] < freshness < self.freshness[-1]:
            return None
        return float(np.exp(np.interp(freshness, self.freshness, np.log(self.fetches_per_s))))

    def through(self, fetches_per_s: float, freshness: float) -> Self:
        """Bend the curve to pass through a point, by one factor on the odds of being fresh."""
        factor = _odds(freshness) / _odds(self.at(fetches_per_s))
        odds = _odds(self.freshness) * np.clip(factor, 1 / _MOST_CORRECTION, _MOST_CORRECTION)
        return replace(self, freshness=odds / (1 + odds))


def market(scorer: Scorer, sample: Records, pages: int, at: float) -> Market:
    """Describe all stored pages as if each change had to be found by a fetch."""
    limits, rule = scorer.limits, sample["rule"]
    rate_per_s = scorer.model.whole_rate_per_s(sample, scorer.score(sample, at))
    least_s, most_s = (
        np.where(limits.revisit[rule], np.maximum(limit_s[rule], scorer.run_gap_s), np.inf)
        for limit_s in (limits.min_interval_s, limits.max_interval_s)
    )
    importance, weight = scorer.importance(sample), scorer.weight(sample)
    return Market(
        np.maximum(rate_per_s, 1e-15),
        np.maximum(importance, 1e-15),
        least_s,
        most_s,
        pages,
        weight=np.maximum(weight, 1e-15),
    )


def round_robin(market: Market, run_gap_s: float) -> Curve:
    """A round takes as long as the budget says, but a run visits no page twice."""
    rates = market.rate_per_s
    cycles_s = np.geomspace(1e3 / rates.min(), 1e-4 / rates.max(), _STEPS)
    fresh = mean_freshness(np.maximum(cycles_s, run_gap_s)[:, None] * rates)
    return Curve(market.pages / cycles_s, np.average(fresh, axis=1, weights=market.weight))


def by_value(market: Market) -> Curve:
    highest_s = float(np.max(market.importance / market.rate_per_s))
    prices_s = highest_s * np.exp(-np.linspace(-0.1, 32, _STEPS))
    costs = np.array([max(market.fetches_per_s(price_s), 1e-15) for price_s in prices_s])
    fresh = np.maximum.accumulate([market.freshness(price_s) for price_s in prices_s])
    # A budget too small for the maximum intervals stretches them all alike.
    stretches = np.geomspace(1e6, 2, 20)
    hazard = market.rate_per_s * market.intervals_s(prices_s[0])
    starved = np.average(mean_freshness(stretches[:, None] * hazard), 1, market.weight)
    return Curve(np.append(costs[0] / stretches, costs), np.append(starved, fresh))


def _odds(share: Floats | float) -> Floats:
    share = np.clip(share, 1e-9, 1 - 1e-9)
    return np.asarray(share / (1 - share))
