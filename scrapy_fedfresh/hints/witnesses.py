"""Chooses the pages whose fetches will show how far a change has spread."""

import numpy as np

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.queues import IDLE
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.graph.reach import Stamp
from scrapy_fedfresh.model.columns import Bools, Rows


def are_at_rest(frontier: Frontier, rows: Rows) -> Bools:
    """Say which pages await no fetch. The next run can still fetch one that has been reused."""
    at_rest: Bools = (frontier.states[rows] == IDLE) | frontier.reach.stamped(rows, Stamp.REUSED)
    return at_rest


def uncalled(frontier: Frontier, rows: Rows, now: float) -> Rows:
    """Return the pages with items that may be revisited, and that nothing has called for yet."""
    pages, wanted = frontier.pages, Flag.FETCHED | Flag.HAS_ITEMS
    is_fit = pages["flags"][rows] & (wanted | Flag.UNLINKED) == wanted
    is_fit &= frontier.limits.revisit[pages["rule"][rows]] & (frontier.rested_at(rows) <= now)
    is_fit &= (pages["reasons"][rows] == 0) & (pages["failures"][rows] == 0)
    return np.asarray(rows[is_fit & are_at_rest(frontier, rows)])


def likeliest(frontier: Frontier, rows: Rows, count: int) -> Rows:
    """Return those that were fetched longest ago, of the ones that a whole run can fetch now."""
    is_reached = frontier.reach.stamped(rows, Stamp.REACHED)
    has_passed = frontier.reach.stamped(rows, Stamp.PASSED)
    order = np.lexsort((frontier.pages["fetched_at"][rows], ~is_reached, has_passed))
    return np.asarray(rows[order[:count]])
