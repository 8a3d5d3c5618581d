"""How much each page matters, for its freshness and for its first fetch."""

import numpy as np

from scrapy_fedfresh.frontier.policy import Discovery, Limits
from scrapy_fedfresh.graph.pages import START, Flag
from scrapy_fedfresh.model.columns import Floats, Records

# Ranks and factors are stored as whole steps of their logarithm, so that 0 stands for 1.
STEPS_PER_DOUBLING = 8
# Links are weak evidence of what users want: sixteen times the PageRank doubles importance.
POPULARITY_POWER = 0.25
POPULARITY_RANGE = (0.7, 3.0)
UNLINKED = 0.25
SUSPECT = 0.1
TWIN = 1 / 16
IRRELEVANT = 0.1
ON_TOPIC = 0.5  # the least score of a relevant page
# The factor for a page on which every revisit finds new pages; twice that for the best hubs.
FRUITFUL = 4.0

_FACTORS = 2.0 ** (np.arange(256).astype(np.int8) / STEPS_PER_DOUBLING)  # by a step's byte
_POPULARITY = np.clip(_FACTORS**POPULARITY_POWER, *POPULARITY_RANGE)
_FRUITFUL = FRUITFUL * np.clip(np.sqrt(_FACTORS), 1, 2) - 1
_RELEVANCE = np.append(1, np.linspace(IRRELEVANT, 1, 255))
_MOST_DOUBLINGS = 60


def as_steps(factors: Floats | float) -> Floats:
    steps = np.log2(np.maximum(factors, 1e-30)) * STEPS_PER_DOUBLING
    return np.asarray(np.clip(np.round(steps), -127, 127), np.int8)


def as_factors(steps: Floats) -> Floats:
    return _FACTORS.take(steps)


def as_grade(relevance: float) -> int:
    """Return a score from 0 to 1 as a byte. The byte 0 means that there is no score."""
    return 1 + round(254 * relevance)


def as_relevance(grade: int) -> float:
    return (grade - 1) / 254


def barren_after(barren: int, grade: int) -> int:
    """Count the irrelevant pages in a row, given those before a page and its own grade."""
    return min(barren + 1, 255) if 0 < grade < as_grade(ON_TOPIC) else 0


def weight_factors(pages: Records, limits: Limits) -> dict[str, Floats]:
    """Return what decides a page's share in the crawl's freshness."""
    own, flags = pages["worth"], pages["flags"]
    return {
        "stated": np.where(own > 0, own, limits.importance.take(pages["rule"])),
        "relevance": _RELEVANCE.take(pages["relevance"] * limits.topical),
        "links_to_blocked": as_factors(pages["demotion"]),
        "duplicate": np.where(pages["twin"] != 0, TWIN, 1),
        "suspected_trap": np.where(flags & Flag.SUSPECT, SUSPECT, 1),
    }


def link_factors(pages: Records) -> dict[str, Floats]:
    """Return what the links to and from a page add to its weight."""
    return {
        "popularity": _POPULARITY.take(pages["popularity"]),
        "unlinked": np.where(pages["flags"] & Flag.UNLINKED, UNLINKED, 1),
        "finds_new_pages": 1 + _FRUITFUL.take(pages["hub"]) * (pages["yields"] / 255),
    }


def product(factors: dict[str, Floats]) -> Floats:
    first, *others = factors.values()
    result = first.astype(float)
    for factor in others:
        result *= factor
    return result


def discovery_levels(pages: Records, limits: Limits, order: Discovery) -> Floats:
    """Rank new pages: by priority, then by a fraction below one half. Start pages lead."""
    factors = weight_factors(pages, limits)
    relevance = factors.pop("relevance")
    doublings = np.log2(product(factors))
    if order in ("popularity", "authority"):
        doublings += pages[order] / STEPS_PER_DOUBLING
    elif order in ("topic", "genetic"):
        doublings += 8 * relevance
    # Few distinct levels keep the queues small.
    doublings = np.round(4 * doublings) / 4
    depth = np.minimum(pages["depth"], 1000) / 8000
    doublings += depth if order == "depth" else -depth
    doublings[pages["flags"] & Flag.SUSPECT > 0] -= _MOST_DOUBLINGS / 2
    if order != "depth":
        doublings[pages["parent"] == START] += _MOST_DOUBLINGS / 2
    levels: Floats = np.clip(doublings, -_MOST_DOUBLINGS, _MOST_DOUBLINGS) / 256 + 0.25
    levels += pages["priority"]
    return levels
