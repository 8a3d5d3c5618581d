"""Has the pages read again that an item may have moved to, before it counts as removed."""

import math
from time import monotonic

import numpy as np

from scrapy_fedfresh.coordinator.items import PageItems
from scrapy_fedfresh.coordinator.unlinked import MOST_FAILURES, REVIEW_SHARE, SHORTEST_PAUSE_S
from scrapy_fedfresh.dataset.entries import Update
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.pages import START, Flag, is_new
from scrapy_fedfresh.model.columns import Bools, Rows
from scrapy_fedfresh.storage.items import Doubt, Entry

MOST_SETTLED = 2000
# Product pages with several variants look like lists. A kind of page is no longer read when it has
# been for so many reviews and removals, and no item has ever moved to it.
FUTILE_REVIEWS, FUTILE_REMOVALS = 3, 10
# A continuous crawl that keeps finding new pages waits only for those found this soon after.
DISCOVERY_S = 3600.0

_Group = tuple[int, tuple[int, ...], bool]


class Moves:
    def __init__(self, frontier: Frontier, items: PageItems) -> None:
        self._frontier = frontier
        self._pages, self._policy = frontier.pages, frontier.policy
        self._items, self._writer = items, items.writer
        self._review_at = -math.inf
        self._retried: set[int] = set()
        self._counted: set[str] = set()  # kinds of page that this run has counted a review for

    def review(self, now: float, *, idle: bool) -> bool:
        """Take the next step for the entries in doubt, and say whether there was one."""
        if not (now >= self._review_at if self._policy.continuous else idle):
            return False
        began = monotonic()
        acted = bool(self._writer.refresh().doubts) and self._review(now)
        self._review_at = now + max(SHORTEST_PAUSE_S, (monotonic() - began) / REVIEW_SHARE)
        return acted

    def _review(self, now: float) -> bool:
        destinations: dict[_Group, Rows] = {}
        unread: dict[tuple[_Group, float], Rows] = {}
        wanted: list[Rows] = []
        ready: list[int] = []
        read: set[_Group] = set()
        for doubts in self._writer.reader.doubts():
            for number, entry in self._writer.reader.entries(doubts).items():
                doubt = doubts[number]
                since = doubt.since if doubt.since <= now else self._frontier.ancestors.began_at
                waits_for = self._unread(self._holders(entry, doubt), since)
                wanted.append(waits_for)
                if not any(holder.value is not None for holder in entry.holders):
                    group = (doubt.host, doubt.callbacks, doubt.shifts)
                    if group not in destinations:
                        destinations[group] = self._destinations(doubt)
                    if (group, since) not in unread:
                        unread[group, since] = self._awaited(destinations[group], doubt, since)
                        wanted.append(unread[group, since])
                    waits_for = waits_for if len(waits_for) else unread[group, since]
                    read.update([] if len(waits_for) else [group])
                ready += [] if len(waits_for) else [number]
            if len(ready) >= MOST_SETTLED:
                break
        if ready:
            self._settle(ready, {kind for x in read for kind in self._items.kinds(destinations[x])})
        called = self._frontier.read_again(np.unique(np.concatenate([_NO_ROWS, *wanted])), now)
        return bool(ready) or called

    def _holders(self, entry: Entry, doubt: Doubt) -> Rows:
        valued = [holder.page for holder in entry.holders if holder.value is not None]
        if valued or not entry.holders:
            return self._pages.rows(valued)
        # A pipeline may have dropped their items as repeats of the one that has now left.
        dropped = self._pages.rows(x.page for x in entry.holders if x.page != doubt.page)
        if untried := set(dropped.tolist()) - self._retried:
            self._retried |= untried
            self._pages.set_bits("flags", np.array(list(untried)), Flag.UNDELIVERED)
            self._frontier.force(np.array(list(untried)), again=True)
        return dropped

    def _destinations(self, doubt: Doubt) -> Rows:
        """Return the pages with several items, and the lists that may lead to a new page."""
        pages, head = self._pages, self._writer.head
        flags, callbacks = pages["flags"], pages["callback"]
        is_alike = np.isin(callbacks, (0, *doubt.callbacks))
        leads = is_alike & (np.isin(pages["key"], pages["parent"]) | (flags & Flag.HAS_ITEMS == 0))
        takes = (flags & Flag.MANY_ITEMS > 0) | (is_alike & doubt.shifts)
        for kind, (reviews, removals) in head.unmoved.items():
            host, callback = map(int, kind.split())
            if host == doubt.host and reviews >= FUTILE_REVIEWS and removals >= FUTILE_REMOVALS:
                takes &= callbacks != callback
        live = flags & (Flag.FETCHED | Flag.OWN | Flag.IN_MEMORY | Flag.UNLINKED) == Flag.FETCHED
        return np.flatnonzero((leads | takes) & live & (pages["host"] == doubt.host))

    def _awaited(self, destinations: Rows, doubt: Doubt, since: float) -> Rows:
        """Add to the unread destinations the pages whose items are not known yet."""
        pages = self._pages
        flags = pages["flags"]
        unknown = is_new(flags) & (flags & (Flag.DROPPED | Flag.OWN | Flag.SUSPECT) == 0)
        if self._policy.continuous:
            unknown &= pages["born_at"] < since + DISCOVERY_S
        unknown &= (
            np.isin(pages["parent"], np.append(pages["key"][destinations], START))
            | (pages["born_at"] >= since)
            | (flags & Flag.SENT > 0)
        )
        unknown |= self._items.unfilled()
        rows = np.flatnonzero(unknown & ((pages["host"] == doubt.host) | (not doubt.page)))
        return np.append(self._unread(destinations, since), rows[self._may_answer(rows)])

    def _unread(self, rows: Rows, since: float) -> Rows:
        flags, limits = self._pages["flags"][rows], self._frontier.limits
        unread = (self._pages["fetched_at"][rows] < since) & limits.revisit[
            self._pages["rule"][rows]
        ]
        unread |= flags & Flag.FORCED > 0
        return np.asarray(rows[unread & self._may_answer(rows)])

    def _may_answer(self, rows: Rows) -> Bools:
        """One that has answered 404, or lost its items, has been read."""
        pages = self._pages
        answers: Bools = (pages["failures"][rows] < MOST_FAILURES) & (pages["misses"][rows] == 0)
        answers &= pages["flags"][rows] & Flag.GONE == 0
        answers &= ~self._frontier.limits.blocked[pages["rule"][rows]]
        return answers

    def _settle(self, entries: list[int], kinds: set[str]) -> None:
        uncounted = kinds - self._counted
        if not self._policy.continuous:
            self._counted |= uncounted

        def settle(update: Update) -> None:
            for number in entries:
                update.settle(number, self._is_sound)
            head, removed = update.head, update.counts["remove"]
            for kind in kinds.difference(head.moved) if removed else ():
                reviews, removals = head.unmoved.get(kind, (0, 0))
                counts = reviews + (kind in uncounted), removals + removed
                head.unmoved = head.unmoved | {kind: counts}

        self._writer.edit(settle, entries)

    def _is_sound(self, key: int) -> bool:
        page = self._pages.peek(key)
        return page is not None and not (page["failures"] or page["flags"] & Flag.UNLINKED)


_NO_ROWS: Rows = np.empty(0, np.int64)
