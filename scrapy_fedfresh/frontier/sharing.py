"""What other workers' fetches and leases do to this worker's frontier."""

import numpy as np

from scrapy_fedfresh.frontier import outcomes
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.page_states import AWAY, IDLE, LEASED, QUEUED, VISITED
from scrapy_fedfresh.frontier.pages import Flag
from scrapy_fedfresh.model.columns import Records, Rows

# What a new page's row holds when it is found, and decides its place in the queue.
_AS_FOUND = (
    "key",
    "parent",
    "host",
    "section",
    "priority",
    "depth",
    "rule",
    "worth",
    "relevance",
    "popularity",
    "authority",
)


class Sharing:
    def __init__(self, frontier: Frontier) -> None:
        self._frontier = frontier
        self._pages = frontier.pages
        self._states = frontier.states
        self._away: dict[int, bool] = {}  # row: whether it was queued

    def merge(self, pages: Records) -> None:
        """Take in rows, each of another page, that other workers wrote, and learn from them."""
        frontier, states = self._frontier, self._states
        rows, pages = self._rows_for(pages)
        old = self._pages.take(rows)
        fetched = (np.abs(pages["fetched_at"] - old["fetched_at"]) > 1e-3) | (
            pages["failures"] != old["failures"]
        )
        outcomes.follow(old, pages, frontier.model)
        self._pages.put(rows, pages)
        states.hear(pages)
        visited = rows[fetched & (states[rows] != LEASED)]
        states.set(visited, IDLE if frontier.policy.continuous else VISITED)
        idle = states[rows] == IDLE
        states.rest(rows[idle], pages[idle])
        for row in visited.tolist():
            self._away.pop(row, None)
        logins = [row for row in visited.tolist() if frontier.awaits(row)]
        frontier.stop_waiting_for(visited)
        for row in logins:  # every worker needs cookies of its own
            if self._pages["flags"][row] & Flag.STEPS:
                frontier.start_from(row)

    def set_away(self, rows: Rows) -> None:
        """Note which pages other workers hold now. Those let go without a fetch come back."""
        held = set(rows.tolist())
        for row in [row for row in self._away if row not in held]:
            if self._away.pop(row) or self._frontier.awaits(row):
                self._frontier.release(np.array([row]))
            else:
                self._states.rest(np.array([row]))
        for row in held.difference(self._away):
            if self._states[row] in (IDLE, QUEUED):
                self._away[row] = bool(self._states[row] == QUEUED)
                self._states.set(row, AWAY)

    def _rows_for(self, pages: Records) -> tuple[Rows, Records]:
        """Drop and add pages as the others have. Return the rows of those that stay."""
        frontier = self._frontier
        rows = self._pages.find_all(pages["key"])
        dropped = pages["flags"] & Flag.DROPPED > 0
        if dropped.any():
            lost = rows[dropped & (rows >= 0)]
            frontier.drop(lost[self._states[lost] != LEASED])
            for row in lost.tolist():
                self._away.pop(row, None)
            rows, pages = rows[~dropped], pages[~dropped]
        if (unknown := rows < 0).any():
            blank = np.zeros(np.count_nonzero(unknown), pages.dtype)
            for column in _AS_FOUND:
                blank[column] = pages[column][unknown]
            # What others found may need a session, so it waits for our login as stored pages do.
            rows[unknown] = frontier.discover(blank, at_once=not frontier.logging_in)
        return rows, pages
