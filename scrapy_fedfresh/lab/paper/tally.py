"""The paper's measures, from a log of fetches. Unlike a replay's index, this one starts empty."""

import math
from collections.abc import Iterable
from dataclasses import astuple, dataclass

import numpy as np

from scrapy_fedfresh.lab.metrics import next_at
from scrapy_fedfresh.lab.trace import Trace
from scrapy_fedfresh.lab.world import Fetches
from scrapy_fedfresh.model.columns import Floats


@dataclass(frozen=True)
class Tally:
    """Sums, so that sites can be added up. Times are summed over pages."""

    live_s: float
    covered_s: float  # live and in the index
    indexed_s: float
    fresh_s: float
    changes: float
    delay_s: float
    fetches: float
    useful: float

    @property
    def measures(self) -> dict[str, float]:
        return {
            "freshness": _ratio(self.fresh_s, self.indexed_s),
            "coverage": _ratio(self.covered_s, self.live_s),
            "fresh_coverage": _ratio(self.fresh_s, self.live_s),
            "latency_s": _ratio(self.delay_s, self.changes),
            "efficiency": _ratio(self.useful, self.fetches),
        }


def total(tallies: Iterable[Tally]) -> Tally:
    return Tally(*map(math.fsum, zip(*map(astuple, tallies), strict=True)))


def tally(trace: Trace, fetches: Fetches, since: float) -> Tally:
    """Count what happened from ``since`` to the end of the trace."""
    order = np.lexsort((fetches.at, fetches.page))
    page, at = fetches.page[order], fetches.at[order]
    died_at = trace.died_at[page]
    # A fetch of a live page gives a copy, which is held until the page's next fetch.
    copied = at < died_at
    refetched = np.diff(page, append=-1) == 0
    held_until = np.where(refetched, np.roll(at, -1), trace.end)
    live_until = np.minimum(held_until, died_at)
    changed_at = next_at(trace.change_page, trace.change_at, page, at, "right")
    outdated_at = np.minimum(changed_at, died_at)
    replaces_outdated = np.roll(refetched & copied & (outdated_at <= held_until), 1)
    useful = replaces_outdated | (copied & ~np.roll(refetched, 1))

    indexed_at = np.full(len(trace.urls), math.inf)
    np.minimum.at(indexed_at, page, at)
    counted = (trace.change_at >= since) & (trace.change_at > indexed_at[trace.change_page])
    change_page, change_at = trace.change_page[counted], trace.change_at[counted]
    seen_at = np.minimum(
        next_at(page, at, change_page, change_at, "left"), trace.died_at[change_page]
    )

    def span_s(begin: Floats, end: Floats) -> float:
        return float(np.maximum(end - np.maximum(begin, since), 0).sum())

    return Tally(
        live_s=span_s(trace.born_at, trace.died_at),
        covered_s=span_s(at, live_until),
        indexed_s=span_s(at[copied], held_until[copied]),
        fresh_s=span_s(at, np.minimum(held_until, outdated_at)),
        changes=len(change_at),
        delay_s=span_s(change_at, seen_at),
        fetches=int((at >= since).sum()),
        useful=int(useful[at >= since].sum()),
    )


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
