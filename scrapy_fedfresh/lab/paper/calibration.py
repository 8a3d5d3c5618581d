"""Finding the budget at which the heuristics are as fresh as in the paper."""

import math
from collections.abc import Sequence
from statistics import fmean

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.lab.paper.crawl import BreadthFirst, Crawl, LinkBased
from scrapy_fedfresh.lab.paper.tally import Tally, total
from scrapy_fedfresh.lab.paper.web import Site

HEURISTICS = {"breadth-first": BreadthFirst, "link-based": LinkBased}
#: The paper has one figure for all heuristics, so the mean of the two is held to it.
FRESHNESS = 0.61
TOLERANCE = 0.0025

_FIRST_GUESS_S = 4 * DAY_S
# Beyond these, a run would be very slow, or would hardly revisit a page.
_SHORTEST_S, _LONGEST_S = DAY_S / 2, 14 * DAY_S
# About what freshness loses when the interval grows by a factor of e.
_SLOPE = 0.22
_MOST_TRIES = 10


def calibrate(sites: Sequence[Site]) -> float:
    """Return the time in which the budget would fetch each page once.

    On a tiny web, no budget may come within the tolerance. The one that came closest is taken.
    """
    errors: dict[float, float] = {}
    interval_s = _FIRST_GUESS_S
    while interval_s not in errors and len(errors) < _MOST_TRIES:
        error = errors[interval_s] = _freshness(sites, interval_s) - FRESHNESS
        if abs(error) <= TOLERANCE:
            break
        interval_s = min(max(interval_s * math.exp(error / _SLOPE), _SHORTEST_S), _LONGEST_S)
    return min(errors, key=lambda tried_s: abs(errors[tried_s]))


def run_heuristic(method: str, sites: Sequence[Site], interval_s: float) -> list[Tally]:
    crawls = [Crawl(site, HEURISTICS[method](), interval_s) for site in sites]
    for crawl in crawls:
        crawl.advance(math.inf)
    return [crawl.tally() for crawl in crawls]


def _freshness(sites: Sequence[Site], interval_s: float) -> float:
    tallies = (total(run_heuristic(method, sites, interval_s)) for method in HEURISTICS)
    return fmean(each.measures["freshness"] for each in tallies)
