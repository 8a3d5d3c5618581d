"""Has the pages fetched that could settle a doubt, and says which of them are yet to answer."""

import numpy as np

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.queues import IDLE, VISITED
from scrapy_fedfresh.graph.pages import Flag, is_new, is_shelved
from scrapy_fedfresh.graph.reach import Stamp
from scrapy_fedfresh.graph.reasons import OWED, Reason
from scrapy_fedfresh.model.columns import Bools, Rows

# A witness that has failed this often in a row is given up on.
MOST_FAILURES = 3
# So is one that has for this long come only in part.
PATIENCE_S = 3 * 86_400.0


class Witnesses:
    def __init__(self, frontier: Frontier) -> None:
        self._frontier = frontier
        self._pages = frontier.pages

    def unread(self, rows: Rows, since: float, now: float) -> Rows:
        """Return the pages that have not been fetched since a time, and that may yet answer."""
        pages, limits = self._pages, self._frontier.limits
        flags, rules, failures = (pages[column][rows] for column in ("flags", "rule", "failures"))
        is_owed = pages["reasons"][rows] & OWED > 0
        unread = (pages["fetched_at"][rows] < since) & limits.revisit[rules] & ~is_shelved(flags)
        unread |= is_new(flags) | is_owed
        # One that has answered 404, or lost its items, has been read.
        unread &= (failures < MOST_FAILURES) & (pages["misses"][rows] == 0)
        unread &= (flags & Flag.GONE == 0) & ~limits.blocked[rules]
        # These count as no failures: a hit in the HTTP cache, and a page that comes only in part.
        is_resting = (pages["retry_at"][rows] > since) & (failures == 0)
        unread &= ~is_resting | (is_owed & (now < since + PATIENCE_S))
        # A whole run has had its one look at these. A failing page is still waited for.
        unread &= ~self._frontier.reach.stamped(rows, Stamp.REUSED) | (failures > 0)
        return np.asarray(rows[unread | self.are_back(rows)])

    def are_back(self, rows: Rows | slice) -> Bools:
        """Say which pages were gone, have been linked anew, and are yet to be tried."""
        flags, reasons, retry_at = (self._pages[x][rows] for x in ("flags", "reasons", "retry_at"))
        is_gone = flags & (Flag.GONE | Flag.UNLINKED | Flag.DROPPED) == Flag.GONE
        is_back = is_gone & (reasons & Reason.LINKED > 0) & (retry_at == 0)
        # A list may run again after the page has had this run's one try.
        return np.asarray(is_back & ~self._frontier.states.among(VISITED)[rows])

    def call(self, rows: Rows, now: float) -> bool:
        """Have pages fetched soon, and say whether this run has more to do for it."""
        frontier, pages = self._frontier, self._pages
        rows = rows[(frontier.states[rows] == IDLE) & (pages["retry_at"][rows] <= now)]
        rows = np.unique(rows[pages["flags"][rows] & Flag.FETCHED > 0])
        frontier.ask(rows[pages["reasons"][rows] & Reason.WITNESS == 0], Reason.WITNESS)
        if frontier.policy.continuous or frontier.bucket.balance(now) < len(rows):
            return False
        frontier.hurry(rows)
        return len(rows) > 0
