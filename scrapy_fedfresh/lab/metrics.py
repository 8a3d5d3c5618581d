"""What a log of fetches achieved on a trace."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Literal

import numpy as np

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.lab.trace import Trace
from scrapy_fedfresh.lab.world import Fetches
from scrapy_fedfresh.model.columns import Floats, Rows

# One site that was never stale must not bring a geometric mean to zero.
LEAST_RATIO = 1e-3


@dataclass(frozen=True)
class Metrics:
    """A figure is None where there is nothing to take it from."""

    pages: float  # the mean number that existed
    changes: int
    fetches: int
    polls: int  # the readings of a sitemap or of lists among them
    freshness: float  # the share of page-time in which the copy was up to date
    estimated_freshness: float | None
    age_s: float  # since the first change that a copy lacks, or 0; the mean over page-time
    delay_s: float | None  # from a change to the next fetch; the mean over the changes caught
    caught: int  # the changes that were followed by a fetch while the page lived
    hit_rate: float | None  # the share of fetches that found a change
    stale_ratio: float | None  # stale time, over round robin's at the same allowance
    round_robin_fetches: float | None  # what round robin needs for the same freshness


def measure(
    trace: Trace,
    fetches: Fetches,
    per_day: float | None,
    estimated_freshness: float | None = None,
    polls: int = 0,
) -> Metrics:
    """Without an allowance, round robin is given as many fetches as were made."""
    order = np.argsort(trace.change_page, kind="stable")
    page, at = trace.change_page[order], trace.change_at[order]
    died_at = trace.died_at[page]
    fresh_at = np.minimum(next_at(fetches.page, fetches.at, page, at, "left"), died_at)
    caught = fresh_at < died_at
    # A spell of staleness begins with the first change that a copy lacks.
    begins = (np.diff(page, prepend=-1) != 0) | (np.diff(fresh_at, prepend=-1) != 0)
    spells_s = (fresh_at - at)[begins]
    stale_s = float(spells_s.sum())

    lasts_s = np.where(np.diff(page, append=-1) == 0, np.roll(at, -1), died_at) - at
    round_robin = _RoundRobin(lasts_s, trace.pages_at(at))
    window_s, count = trace.end - trace.start, len(fetches.at) + polls
    yardstick_s = round_robin.stale_s(per_day / DAY_S if per_day else count / window_s)
    return Metrics(
        pages=trace.mean_pages,
        changes=len(at),
        fetches=count,
        polls=polls,
        freshness=1 - stale_s / trace.live_s,
        estimated_freshness=estimated_freshness,
        age_s=float((spells_s**2).sum() / 2 / trace.live_s),
        delay_s=float((fresh_at - at)[caught].mean()) if caught.any() else None,
        caught=int(caught.sum()),
        hit_rate=int((begins & caught).sum()) / count if count else None,
        stale_ratio=stale_s / yardstick_s if yardstick_s else None,
        round_robin_fetches=round_robin.rate_for(stale_s) * window_s if stale_s else None,
    )


def next_at(
    event_page: Rows, event_at: Floats, page: Rows, at: Floats, side: Literal["left", "right"]
) -> Floats:
    """Return the time of each page's next event. One at ``at`` counts if ``side`` is left."""
    # Complex numbers sort by their real part and then their imaginary one: by page, then time.
    events = np.append(np.sort(event_page + 1j * event_at), math.inf)
    following = events[events.searchsorted(page + 1j * at, side)]
    return np.where(following.real == page, following.imag, math.inf)


def mean_ratio(ratios: Iterable[float | None]) -> float | None:
    """Return the geometric mean of the ratios that are known."""
    known = [max(ratio, LEAST_RATIO) for ratio in ratios if ratio is not None]
    return geometric_mean(known) if known else None


@dataclass(frozen=True)
class _RoundRobin:
    """What to expect of fetching the live pages in turn, from any starting point."""

    lasts_s: Floats  # for each change, the time until the page's next change or its end
    pages: Floats  # and the pages that existed when it happened

    def stale_s(self, fetches_per_s: float) -> float:
        # The wait for a fetch is uniform over one turn, and counts only while the version lasts.
        turns_per_s = fetches_per_s / self.pages
        with np.errstate(divide="ignore"):
            exposed_s = np.minimum(self.lasts_s, 1 / turns_per_s)
        return float((exposed_s * (1 - exposed_s * turns_per_s / 2)).sum())

    def rate_for(self, stale_s: float) -> float:
        # A change costs half a turn at most, so this rate is enough.
        low, high = 0.0, float(self.pages.sum()) / 2 / stale_s
        for _ in range(50):
            middle = (low + high) / 2
            low, high = (middle, high) if self.stale_s(middle) > stale_s else (low, middle)
        return high
