"""How fresh a visitor's copy was, from the times of its fetches and of the changes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from localshop.catalogue import Product

_ROUND_ROBIN_PHASES = 50


@dataclass(frozen=True)
class Fetch:
    time_s: float
    #: None for a page that is not a product's.
    product: int | None
    #: The request's User-Agent.
    visitor: str = ""


@dataclass(frozen=True)
class Window:
    start_s: float
    end_s: float

    @property
    def length_s(self) -> float:
        return self.end_s - self.start_s

    def __contains__(self, time_s: float) -> bool:
        return self.start_s <= time_s < self.end_s


@dataclass(frozen=True)
class Score:
    fetches: float
    #: Fetches that found a newer version than the fetch before them.
    changes_caught: float
    #: The share of time, over all products, in which the copy was the current version.
    freshness: float

    @property
    def staleness(self) -> float:
        return 1 - self.freshness


def score(products: Sequence[Product], fetches: Sequence[Fetch], window: Window) -> Score:
    """Score fetches, given in time order, over a window. Earlier ones set the copies held."""
    times_s = defaultdict(list)
    for fetch in fetches:
        times_s[fetch.product].append(fetch.time_s)
    fresh_s = fmean(_fresh_s(product, times_s[product.number], window) for product in products)
    return Score(
        fetches=sum(fetch.time_s in window for fetch in fetches),
        changes_caught=sum(
            now_s in window and product.next_change_s(before_s) <= now_s
            for product in products
            for before_s, now_s in pairwise(times_s[product.number])
        ),
        freshness=fresh_s / window.length_s,
    )


def round_robin(products: Sequence[Product], rate_per_s: float, window: Window) -> Score:
    """Score a crawler that has long been visiting the products in turn, at an even rate.

    The result is the mean over where in its cycle it stands, so that luck plays no part.
    """
    cycle_s = len(products) / rate_per_s
    scores = []
    for phase in range(_ROUND_ROBIN_PHASES):
        first_s = window.start_s - cycle_s * (1 + (phase + 0.5) / _ROUND_ROBIN_PHASES)
        fetches = [
            Fetch(first_s + turn / rate_per_s, products[turn % len(products)].number)
            for turn in range(math.ceil((window.end_s - first_s) * rate_per_s))
        ]
        scores.append(score(products, fetches, window))
    return Score(
        fetches=rate_per_s * window.length_s,
        changes_caught=fmean(each.changes_caught for each in scores),
        freshness=fmean(each.freshness for each in scores),
    )


def overdraft(fetches: Iterable[Fetch], requests: float, period_s: float) -> float:
    """Return the deepest debt of a token bucket that starts full and pays for each fetch."""
    balance, deepest, last_s = requests, 0.0, 0.0
    for fetch in fetches:
        balance = min(requests, balance + (fetch.time_s - last_s) * requests / period_s) - 1
        deepest, last_s = max(deepest, -balance), fetch.time_s
    return deepest


def _fresh_s(product: Product, times_s: Sequence[float], window: Window) -> float:
    """A copy is fresh from its fetch until the next change, when the next fetch takes over."""
    return sum(
        max(0, min(product.next_change_s(at_s), next_s, window.end_s) - max(at_s, window.start_s))
        for at_s, next_s in pairwise([*times_s, math.inf])
    )
