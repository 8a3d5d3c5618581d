"""The stored history as points for a plot, and as averages."""

from dataclasses import dataclass

import numpy as np

from scrapy_fedfresh.model.columns import Floats
from scrapy_fedfresh.monitoring.history import History

# Averages cover the later half of a history, so that its start does not count, up to this long.
LONGEST_WINDOW_S = 28 * 86_400.0
# The time since the last crawl may take up this much of the plot, against the crawl's own.
LONGEST_TAIL = 0.25


@dataclass(frozen=True)
class Point:
    at: float
    freshness: float
    round_robin: float
    lowest: float
    highest: float


@dataclass(frozen=True)
class Recent:
    window_s: float
    fetches: float
    fetches_before: float
    freshness: float
    round_robin: float

    @property
    def fetches_per_s(self) -> float:
        return self.fetches / self.window_s


def points(history: History) -> list[Point]:
    known = history.bins["known_s"] > 0
    bins, edges = history.bins[known], history.edges
    means = bins["fresh_s"] / bins["known_s"][:, None]
    at = edges[1:][known] - bins["known_s"] / 2
    columns = np.column_stack([at, means, 1 - bins["most_stale"], bins["most_fresh"]])
    # A last run is a sliver of its bin, so the line is taken on to where that run left it.
    return [Point(*row) for row in columns.tolist()] + _projected(history, np.array([history.at]))


def tail(history: History, now: float) -> list[Point]:
    """Project the decay since the history's end."""
    end = min(now, history.at + LONGEST_TAIL * (history.at - history.began_at))
    return _projected(history, np.linspace(history.at, end, 16)) if end > history.at else []


def recent(history: History, run_gap_s: float) -> Recent | None:
    window_s = min((history.at - history.began_at) / 2, LONGEST_WINDOW_S)
    if run_gap_s:  # whole runs, each with the pause before it
        window_s = max(window_s // run_gap_s, 1) * run_gap_s
    start, bins = history.at - window_s, history.bins

    def since(at: float, amounts: Floats) -> float:
        sums = np.append(0, amounts.cumsum())
        return float(sums[-1] - np.interp(at, history.edges, sums))

    known_s = since(start, bins["known_s"])
    if known_s <= window_s / 2:
        return None
    # The run that ends as the window starts is not one of its own, even if it was a little late.
    fetches = since(start + min(run_gap_s / 4, window_s / 4), bins["fetches"])
    ours, in_turn = (since(start, fresh_s) / known_s for fresh_s in bins["fresh_s"].T)
    return Recent(window_s, fetches, float(bins["fetches"].sum()) - fetches, ours, in_turn)


def _projected(history: History, at: Floats) -> list[Point]:
    values = history.projected(at)
    rows = np.column_stack([at, values]).tolist() if values.any() else []
    return [Point(when, ours, in_turn, ours, ours) for when, ours, in_turn in rows]
