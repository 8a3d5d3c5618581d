"""Known recrawl policies, each made to spend the same allowance as the crawler's own."""

from abc import ABC, abstractmethod

import numpy as np

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.model.columns import Bools, Floats, Records, Rows

# The adaptive rules keep a page's interval within this factor of the budget's.
CLAMP = 4.0
PRIOR_CHANGES = 0.5

_PAGE = np.dtype(
    [
        ("gone", "?"),
        ("fetched_at", "f8"),
        ("changed_at", "f8"),
        ("interval_s", "f8"),
        ("wait_s", "f8"),
        ("changes", "f8"),
        ("exposure_s", "f8"),
        ("credit", "f8"),
    ],
    align=True,
)


class Baseline(ABC):
    """Every ``step_s``, it spends all its tokens on the pages of highest priority."""

    def __init__(self, interval_s: float, per_day: float, step_s: float) -> None:
        self._interval_s = interval_s
        self._fetches_per_s = per_day / DAY_S
        self._step_s = step_s
        self._pages: Records = np.zeros(0, _PAGE)

    def add(self, urls: list[str], created_at: Floats, *, existing: bool) -> None:
        pages = np.zeros(len(urls), _PAGE)
        pages["fetched_at"] = pages["changed_at"] = created_at
        pages["interval_s"] = pages["wait_s"] = pages["exposure_s"] = self._interval_s
        pages["changes"] = PRIOR_CHANGES
        self._pages = np.concatenate([self._pages, pages], dtype=_PAGE)

    def choose(self, now: float, tokens: float) -> Rows:
        live = np.flatnonzero(~self._pages["gone"])
        if not len(live):
            return live
        priority = self._priority(now - self._pages["fetched_at"])[live]
        return live[np.argsort(-priority, kind="stable")[: int(tokens)]]

    def observe(self, pages: Rows, changed: Bools, gone: Bools, now: float) -> None:
        fetched = self._pages[pages]
        fetched["changed_at"][changed] = now
        self._learn(fetched, changed, now)
        fetched["fetched_at"], fetched["gone"] = now, gone
        self._pages[pages] = fetched

    def wake_at(self, now: float) -> float:
        return now + self._step_s

    @abstractmethod
    def _priority(self, age_s: Floats) -> Floats:
        """Rate every page, given the time since its last fetch."""

    @abstractmethod
    def _learn(self, pages: Records, changed: Bools, now: float) -> None:
        """Update the pages just fetched, in place."""


class RoundRobin(Baseline):
    """Every page in turn: the most overdue goes first. Subclasses adapt each page's wait."""

    def _priority(self, age_s: Floats) -> Floats:
        overdue: Floats = age_s / self._pages["wait_s"]
        return overdue

    def _learn(self, pages: Records, changed: Bools, now: float) -> None:
        limits_s = self._interval_s / CLAMP, self._interval_s * CLAMP
        adapted = self._adapt(pages["interval_s"], changed, now - pages["changed_at"])
        pages["interval_s"], pages["wait_s"] = np.clip(adapted, *limits_s)

    def _adapt(self, interval_s: Floats, changed: Bools, quiet_s: Floats) -> tuple[Floats, Floats]:
        """Return the new interval, and the wait until the next fetch. No budget is heeded."""
        return interval_s, interval_s


class Fast(RoundRobin):
    """The FAST crawler's rule: halve the interval after a change, and let it grow otherwise."""

    def _adapt(self, interval_s: Floats, changed: Bools, quiet_s: Floats) -> tuple[Floats, Floats]:
        interval_s = interval_s * np.where(changed, 0.5, 1.5)
        return interval_s, interval_s


class Nutch(RoundRobin):
    """Nutch's AdaptiveFetchSchedule, which also leans towards the time of the last change."""

    def _adapt(self, interval_s: Floats, changed: Bools, quiet_s: Floats) -> tuple[Floats, Floats]:
        interval_s = np.maximum(interval_s * np.where(changed, 0.8, 1.4), quiet_s)
        return interval_s, interval_s - 0.3 * quiet_s


class StormCrawler(RoundRobin):
    """StormCrawler's AdaptiveScheduler."""

    def _adapt(self, interval_s: Floats, changed: Bools, quiet_s: Floats) -> tuple[Floats, Floats]:
        least_s = self._interval_s / CLAMP
        interval_s = np.where(changed, (interval_s + least_s) / 2, interval_s * 1.5)
        return interval_s, interval_s


class _Estimating(Baseline):
    """A policy that takes each page for a Poisson process with a rate of its own."""

    @property
    def _rate_per_s(self) -> Floats:
        rate_per_s: Floats = self._pages["changes"] / self._pages["exposure_s"]
        return rate_per_s

    def _learn(self, pages: Records, changed: Bools, now: float) -> None:
        gap_s = now - pages["fetched_at"]
        hazard = np.maximum(pages["changes"] / pages["exposure_s"] * gap_s, 1e-12)
        # A fetch cannot tell one change from many: count the number to be expected.
        pages["changes"] += changed * hazard / -np.expm1(-hazard)
        pages["exposure_s"] += gap_s


class HighestProbability(_Estimating):
    """The page most likely to have changed goes first."""

    def _priority(self, age_s: Floats) -> Floats:
        hazard: Floats = self._rate_per_s * age_s  # ranks as 1 − exp(−hazard) does, without ties
        return hazard


class RateProportional(_Estimating):
    """Each page earns a share of the allowance in proportion to its rate."""

    def _priority(self, age_s: Floats) -> Floats:
        rate_per_s = self._rate_per_s * ~self._pages["gone"]
        earned = self._fetches_per_s * self._step_s * rate_per_s / rate_per_s.sum()
        self._pages["credit"] += earned
        return self._pages["credit"]

    def _learn(self, pages: Records, changed: Bools, now: float) -> None:
        super()._learn(pages, changed, now)
        pages["credit"] -= 1


class RatePerPage(_Estimating):
    """The page whose fetch buys most fresh time goes first (Cho and Garcia-Molina 2003)."""

    def _priority(self, age_s: Floats) -> Floats:
        rate_per_s = self._rate_per_s
        hazard = rate_per_s * age_s
        value_s: Floats = (-np.expm1(-hazard) - hazard * np.exp(-hazard)) / rate_per_s
        return value_s


class LambdaCrawl(_Estimating):
    """The fetch rates that minimise harmonic staleness (Kolobov et al. 2019), evenly spaced."""

    # The multiplier is a sum over all pages, and so moves slowly.
    _STEPS_PER_SOLUTION = 24
    _steps = 0
    _multiplier = 1.0

    def _priority(self, age_s: Floats) -> Floats:
        rate_per_s = self._rate_per_s
        if self._steps % self._STEPS_PER_SOLUTION == 0:
            self._multiplier = self._solve(rate_per_s[~self._pages["gone"]])
        self._steps += 1
        overdue: Floats = age_s * self._frequency(rate_per_s, self._multiplier)
        return overdue

    def _solve(self, rate_per_s: Floats) -> float:
        low, high = 1e-12, 1e18
        for _ in range(20):
            middle = (low * high) ** 0.5
            overspends = self._frequency(rate_per_s, middle).sum() > self._fetches_per_s
            low, high = (middle, high) if overspends else (low, middle)
        return high

    @staticmethod
    def _frequency(rate_per_s: Floats, multiplier: float) -> Floats:
        per_s: Floats = (np.sqrt(rate_per_s**2 + 4 * rate_per_s / multiplier) - rate_per_s) / 2
        return per_s


BASELINES: dict[str, type[Baseline]] = {
    "round-robin": RoundRobin,
    "rate-proportional": RateProportional,
    "highest-probability": HighestProbability,
    "fast": Fast,
    "nutch": Nutch,
    "stormcrawler": StormCrawler,
    "lambdacrawl": LambdaCrawl,
    "rate-per-page": RatePerPage,
}
