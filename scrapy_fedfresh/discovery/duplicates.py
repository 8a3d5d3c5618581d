"""URLs that hold the same content and change together. One of them is revisited for all."""

from collections import defaultdict

import numpy as np
from cachetools import FIFOCache

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import Flag, Page
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.model.columns import Records, Rows

REMEMBERED_CHANGES = 20_000


class Duplicates:
    """A follower's ``twin`` column names its leader. It is still fetched, but far less often.

    They have the same items or the same bytes. In the second case only, as when items hold their
    page's URL, the follower is a mirror: it is fetched when its leader changes, to emit its own.
    """

    def __init__(self, frontier: Frontier) -> None:
        self._frontier = frontier
        self._pages = frontier.pages
        # For each step from one content to another, the key of the page that took it.
        self._changes: FIFOCache[int, int] = FIFOCache(REMEMBERED_CHANGES)
        self._followers: defaultdict[int, set[int]] = defaultdict(set)
        self.index(self._pages.take(np.flatnonzero(self._pages["twin"])))

    def index(self, pages: Records) -> None:
        """Note the followers among rows that were stored, or that other workers wrote."""
        for key, leader in pages[["key", "twin"]][pages["twin"] != 0].tolist():
            self._followers[leader].add(key)

    def fetched(self, key: int, steps: tuple[int, int] | None) -> None:
        """Take in a fetch. If it found a change, ``steps`` digests it by version and by bytes."""
        if steps is None and not self._followers:
            return
        page = self._pages.peek(key)
        if page["twin"]:
            self._check(page)
        if steps is None or page["twin"]:
            return
        rows = self._following(key)
        mirrors = self._pages["flags"][rows] & Flag.MIRROR > 0
        if len(behind := rows[mirrors & (self._pages["body"][rows] != page["body"])]):
            self._frontier.ask(behind, Reason.HINT)
        for step, mirror in zip(steps, (False, True), strict=True):
            leader = self._pages.peek(self._changes.get(step, 0))
            if _can_lead(leader, page, mirror=mirror):
                self._follow(page, int(leader["key"]), mirror=mirror)
                return
        self._changes.update(dict.fromkeys(steps, key))

    def lose(self, key: int) -> None:
        """Let the followers of a page that is gone or failing stand for themselves."""
        if key in self._followers:
            self._pages.set("twin", self._following(key), 0)
            del self._followers[key]

    def _follow(self, page: Page, leader: int, *, mirror: bool) -> None:
        """Make a page follow another, with the pages that followed it."""
        key = int(page["key"])
        rows = self._following(key)
        self._followers.pop(key, None)
        page["twin"] = leader
        self._pages.set("twin", rows, leader)
        self._pages.set_bits("flags", rows, Flag.MIRROR * mirror)
        self._pages.set_bits("flags", page.row, Flag.MIRROR * mirror, off=Flag.MIRROR)
        self._followers[leader].update([key, *self._pages["key"][rows].tolist()])

    def _check(self, page: Page) -> None:
        leader = self._pages.peek(int(page["twin"]))
        if not _can_lead(leader, page, mirror=bool(page["flags"] & Flag.MIRROR)):
            page["twin"] = 0

    def _following(self, key: int) -> Rows:
        rows = self._pages.rows(self._followers.get(key, ()))
        return rows.compress(self._pages["twin"][rows] == key)


def _can_lead(leader: Page | None, page: Page, *, mirror: bool) -> bool:
    if leader is None or leader["key"] == page["key"] or leader["twin"]:
        return False
    # The leader's revisits must be as frequent as either page would have had.
    columns = ("body" if mirror else "content", "rule", "worth")
    return all(leader[column] == page[column] for column in columns)
