"""Has the pages read again that an item may have moved to, before it counts as removed."""

import math
from functools import cache
from time import monotonic
from typing import NamedTuple

import numpy as np

from scrapy_fedfresh.coordinator.items import PageItems
from scrapy_fedfresh.coordinator.losses import BELIEVED_AFTER_S
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.coordinator.unlinked import MOST_FAILURES, REVIEW_SHARE, SHORTEST_PAUSE_S
from scrapy_fedfresh.dataset.entries import Update
from scrapy_fedfresh.frontier.lists import are_lists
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


class _Host(NamedTuple):
    rows: Rows  # of its live pages
    leads: Bools  # which of them may lead to others
    is_list: Bools


class Moves:
    def __init__(self, transaction: Transaction, items: PageItems) -> None:
        self._transaction = transaction
        self._frontier = frontier = transaction.frontier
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
        # Only these two read the whole table, and only once for a host.
        hosts = cache(self._host)
        unknown, reach = self._unknown(), self._transaction.reach
        destinations: dict[_Group, Rows] = {}
        unread: dict[tuple[_Group, float], Rows] = {}
        wanted: list[Rows] = []
        ready: list[int] = []
        read: set[_Group] = set()
        for doubts in self._writer.reader.doubts():
            entries = self._writer.reader.entries(n for n in doubts if reach.may_settle(doubts[n]))
            reach.borrow(holder.page for entry in entries.values() for holder in entry.holders)
            for number, entry in entries.items():
                doubt = doubts[number]
                since = doubt.since if doubt.since <= now else self._frontier.ancestors.began_at
                waits_for = self._unread(self._holders(entry, doubt), since, now)
                wanted.append(waits_for)
                if not any(holder.value is not None for holder in entry.holders):
                    group = (doubt.host, doubt.callbacks, doubt.shifts)
                    if group not in destinations:
                        destinations[group] = self._destinations(doubt, hosts(doubt.host))
                    if (group, since) not in unread:
                        new = self._awaited(unknown, destinations[group], doubt, since)
                        rows = np.append(destinations[group], new)
                        unread[group, since] = self._unread(rows, since, now)
                        wanted.append(unread[group, since])
                    waits_for = waits_for if len(waits_for) else unread[group, since]
                    read.update([] if len(waits_for) else [group])
                ready += [] if len(waits_for) else [number]
            if len(ready) >= MOST_SETTLED:
                break
        if ready := reach.confirm(ready):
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

    def _host(self, host: int) -> _Host:
        pages = self._pages
        rows = np.flatnonzero(pages["host"] == host)
        is_parent = np.isin(pages["key"][rows], pages["parent"][rows])
        flags = pages["flags"][rows]
        live = flags & (Flag.FETCHED | Flag.OWN | Flag.IN_MEMORY | Flag.UNLINKED) == Flag.FETCHED
        leads = is_parent | (flags & Flag.HAS_ITEMS == 0)
        return _Host(rows[live], leads[live], are_lists(pages, rows[live]))

    def _destinations(self, doubt: Doubt, host: _Host) -> Rows:
        """Return the lists of items, and the lists of links that may lead to a new page."""
        callbacks = self._pages["callback"][host.rows]
        is_alike = np.isin(callbacks, (0, *doubt.callbacks))
        takes = host.is_list | (is_alike & doubt.shifts)
        for kind, (reviews, removals) in self._writer.head.unmoved.items():
            number, callback = map(int, kind.split())
            if number == doubt.host and reviews >= FUTILE_REVIEWS and removals >= FUTILE_REMOVALS:
                takes &= callbacks != callback
        return np.asarray(host.rows[takes | (is_alike & host.leads)])

    def _unknown(self) -> Rows:
        """Return the pages whose items are not known yet."""
        flags = self._pages["flags"]
        new = is_new(flags) & (flags & (Flag.DROPPED | Flag.OWN | Flag.SUSPECT) == 0)
        return np.flatnonzero(new | self._items.unfilled())

    def _awaited(self, unknown: Rows, destinations: Rows, doubt: Doubt, since: float) -> Rows:
        """Return those of the unknown pages that may have the item."""
        pages = self._pages
        rows = unknown[pages["host"][unknown] == doubt.host] if doubt.page else unknown
        flags, born_at = pages["flags"][rows], pages["born_at"][rows]
        near = np.isin(pages["parent"][rows], np.append(pages["key"][destinations], START))
        near |= (born_at >= since) | (flags & Flag.SENT > 0)
        if self._policy.continuous:
            near &= born_at < since + DISCOVERY_S
        return np.asarray(rows[near | ~is_new(flags)])

    def _unread(self, rows: Rows, since: float, now: float) -> Rows:
        """Return the pages that are yet to be read, and that may answer."""
        pages, limits = self._pages, self._frontier.limits
        flags, rules, failures = (pages[column][rows] for column in ("flags", "rule", "failures"))
        unread = (pages["fetched_at"][rows] < since) & limits.revisit[rules]
        unread |= is_new(flags) | (flags & Flag.FORCED > 0)
        # One that has answered 404, or lost its items, has been read.
        unread &= (failures < MOST_FAILURES) & (pages["misses"][rows] == 0)
        unread &= (flags & Flag.GONE == 0) & ~limits.blocked[rules]
        # These count as no failures: a hit in the HTTP cache, and a page that comes only in part.
        is_resting = (pages["retry_at"][rows] > since) & (failures == 0)
        unread &= ~is_resting | ((flags & Flag.FORCED > 0) & (now < since + BELIEVED_AFTER_S))
        return np.asarray(rows[unread])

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
