"""The stamps of a whole run: which pages it has reached, and which have passed through it."""

import math
from collections import deque

import numpy as np

from scrapy_fedfresh.graph.pages import (
    START,
    WITHOUT_LINK,
    Flag,
    PageTable,
    grown,
    without,
)
from scrapy_fedfresh.graph.tree import are_in_doubt
from scrapy_fedfresh.model.columns import Bools, Rows


class Stamp:
    REACHED = 1
    PASSED = 2  # it has been fetched, reused or carried over
    REUSED = 4  # a fetch would now take it through the spider a second time
    HELD = 8  # it is to be fetched as soon as it is reached
    SENT_BACK = 16  # its stored response would not do, and it has had its chance of a fetch


class Reach:
    """One thread writes, and any thread may call ``has``."""

    def __init__(self, pages: PageTable) -> None:
        #: A single run is whole to its end, and a continuous crawl at its start.
        self.is_on = False
        self.held = 0
        self._pages = pages
        self._stamps = np.zeros(0, np.uint8)
        self._waiting: deque[Rows] = deque()  # reached, and perhaps not passed

    def grow(self, length: int) -> None:
        self._stamps = grown(self._stamps, length)

    def has(self, row: int, stamps: int) -> bool:
        return row < len(self._stamps) and bool(self._stamps[row] & stamps)

    def stamped(self, rows: Rows, stamps: int) -> Bools:
        stamped: Bools = self._stamps[rows] & stamps > 0
        return stamped

    def stamp(self, rows: Rows | int, on: int = 0, *, off: int = 0) -> None:
        self._stamps[rows] = without(self._stamps[rows], off) | on

    def arrive(self, rows: Rows) -> Rows:
        """Stamp pages as reached, and return those that were held for that."""
        rows = rows[~self.stamped(rows, Stamp.REACHED)]
        self.stamp(rows, Stamp.REACHED)
        self.wait(rows)
        return self.unhold(rows)

    def wait(self, rows: Rows) -> None:
        """Line pages up to be reused, unless they pass by a fetch first."""
        if self.is_on and len(rows):
            self._waiting.append(rows.astype(np.uint32))

    def hold(self, row: int) -> None:
        self.held += not self.has(row, Stamp.HELD)
        self.stamp(row, Stamp.HELD)

    def unhold(self, rows: Rows) -> Rows:
        held = np.unique(rows[self.stamped(rows, Stamp.HELD)])
        self.stamp(held, off=Stamp.HELD)
        self.held -= len(held)
        return held

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def skip_passed(self) -> None:
        """Shorten the line by the pages at its front that have been fetched meanwhile."""
        while self._waiting and self.stamped(self._waiting[0], Stamp.PASSED).all():
            self._waiting.popleft()

    def next_waiting(self, most: float = math.inf) -> Rows:
        """Take some of the pages that have been reached and have yet to pass."""
        taken = np.empty(0, np.uint32)
        while self._waiting and len(taken) < most:
            rows = self._waiting.popleft()
            rows = rows[self._stamps[rows] & (Stamp.REACHED | Stamp.PASSED) == Stamp.REACHED]
            rows, rest = np.split(rows, [int(min(most - len(taken), len(rows)))])
            taken = np.append(taken, rows)
            if len(rest):
                self._waiting.appendleft(rest)
        return taken[np.sort(np.unique(taken, return_index=True)[1])]

    def unreached(self) -> Rows:
        flags = self._pages["flags"]
        is_page = flags & Flag.DROPPED == 0
        return np.flatnonzero(is_page & (self._stamps[: len(is_page)] & Stamp.REACHED == 0))

    def by_recorded_links(self, *, all_roots: bool) -> Rows:
        """Return the pages that no live request has reached, but to which a link stands.

        Their parents were carried over or have passed in another worker, or they need none. A root
        that the spider adds when it is idle may be still to come, so seeds and other loose roots
        are among ``all_roots`` only.
        """
        rows = self.unreached()
        flags, parents = self._pages["flags"][rows], self._pages["parent"][rows]
        above = self._pages.find_all(parents)
        stands = np.where(above >= 0, self.stamped(above, Stamp.PASSED), parents != START)
        stands |= (parents == START) & (all_roots | (flags & Flag.STARTED > 0))
        stands &= flags & (Flag.DETACHED | Flag.UNLINKED) == 0
        return np.asarray(rows[stands | (all_roots & (flags & Flag.SEEDED > 0))])

    def loose_roots(self) -> Rows:
        """Return the pages added to an earlier run from outside, and not yet to this one."""
        rows = self.unreached()
        flags = self._pages["flags"][rows]
        is_loose = (self._pages["parent"][rows] == START) & (flags & WITHOUT_LINK == 0)
        return np.asarray(rows[is_loose | (flags & Flag.SEEDED > 0)])

    def without_links(self) -> Rows:
        """Return the unreached pages that keep their items: those in doubt, and the unlinked."""
        rows = self.unreached()
        flags = self._pages["flags"][rows]
        is_kept = flags & (Flag.UNLINKED | Flag.GONE) == Flag.UNLINKED
        return np.asarray(rows[is_kept | are_in_doubt(flags)])

    def end(self) -> Rows:
        """Let pages be revisited one by one from here on, and return those that were held."""
        held = np.flatnonzero(self._stamps & Stamp.HELD)
        self.is_on, self.held, self._stamps = False, 0, np.zeros(len(self._stamps), np.uint8)
        self._waiting.clear()
        return held
