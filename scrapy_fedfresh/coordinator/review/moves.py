"""Has the pages read again that an item may have moved to, before it counts as removed."""

from functools import cache

import numpy as np

from scrapy_fedfresh.coordinator.cluster import Remote
from scrapy_fedfresh.coordinator.items import PageItems
from scrapy_fedfresh.coordinator.review.removals import Removals
from scrapy_fedfresh.coordinator.review.witnesses import Witnesses
from scrapy_fedfresh.dataset.entries import Update
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.lists import are_lists
from scrapy_fedfresh.graph.pages import RUN, START, Flag, is_new, is_stored
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.model.columns import NO_ROWS, Bools, Rows
from scrapy_fedfresh.storage.items import Doubt, Entry

MOST_SETTLED = 2000
# Product pages with several variants look like lists. A kind of page is no longer read when it has
# been for so many reviews and removals, and no item has ever moved to it.
FUTILE_REVIEWS, FUTILE_REMOVALS = 3, 10
# A continuous crawl that keeps finding new pages waits only for those found this soon after.
DISCOVERY_S = 3600.0

# The target of a redirect from a page that has gone, and a page whose items a pipeline has lost.
_MAY_HAVE_OTHER_ITEMS = int(Reason.LINKED | Reason.UNDELIVERED | Reason.RESEND)

_Group = tuple[int, tuple[int, ...], bool, bool]


class Moves:
    def __init__(
        self,
        frontier: Frontier,
        items: PageItems,
        witnesses: Witnesses,
        remote: Remote,
        removals: Removals,
    ) -> None:
        self._removals = removals
        self._witnesses = witnesses
        self._remote = remote
        self._frontier = frontier
        self._pages, self._policy = frontier.pages, frontier.policy
        self._items, self._writer = items, items.writer
        self._retried: set[int] = set()
        self._counted: set[str] = set()  # kinds of page that this run has counted a review for

    def review(self, now: float, *, may_decide: bool) -> bool:
        if not self._writer.refresh().doubts:
            return False
        # Only these read the whole table, and only once.
        hosts, is_list = cache(self._live_pages), are_lists(self._pages)
        unknown, remote = self._unknown(), self._remote
        destinations: dict[_Group, Rows] = {}
        unread: dict[tuple[_Group, float], Rows] = {}
        wanted: list[Rows] = []
        ready: list[int] = []
        read: set[_Group] = set()
        for doubts in self._writer.reader.doubts():
            entries = self._writer.reader.entries(n for n in doubts if remote.may_settle(doubts[n]))
            remote.borrow(holder.page for entry in entries.values() for holder in entry.holders)
            for number, entry in entries.items():
                doubt = doubts[number]
                since = doubt.since if doubt.since <= now else self._frontier.ancestors.began_at
                waits_for = self._unread_holders(entry, doubt, since, now)
                wanted.append(waits_for)
                if not any(holder.value is not None for holder in entry.holders):
                    group = (doubt.host, doubt.callbacks, doubt.shifts, self._has_gone(doubt))
                    if group not in destinations:
                        destinations[group] = self._destinations(doubt, hosts(doubt.host), is_list)
                    if (group, since) not in unread:
                        new = self._awaited(unknown, destinations[group], doubt, since)
                        rows = np.append(destinations[group], new)
                        unread[group, since] = self._witnesses.unread(rows, since, now)
                        wanted.append(unread[group, since])
                    waits_for = waits_for if len(waits_for) else unread[group, since]
                    read.update([] if len(waits_for) else [group])
                if not (len(waits_for) or (may_decide and self._removals.are_held(entry, now))):
                    ready.append(number)
            if len(ready) >= MOST_SETTLED:
                break
        if ready := remote.confirm(ready) if may_decide else []:
            self._settle(ready, {kind for x in read for kind in self._items.kinds(destinations[x])})
        called = self._witnesses.call(np.concatenate([NO_ROWS, *wanted]), now)
        return bool(ready) or called

    def _unread_holders(self, entry: Entry, doubt: Doubt, since: float, now: float) -> Rows:
        valued = self._pages.rows(x.page for x in entry.holders if x.value is not None)
        if not len(valued):
            return self._witnesses.unread(self._offer_again(entry, doubt), since, now)
        if self._has_gone(doubt) and not any(x.value for x in entry.holders):
            return NO_ROWS  # the others agree, and its going says nothing of the item
        unread = self._witnesses.unread(valued, since, now)
        # A page that fails, or has lost its links, has no say against one that has been read.
        if self._are_sound(np.setdiff1d(valued, unread)).any():
            return np.asarray(unread[self._are_sound(unread)])
        return unread

    def _are_sound(self, rows: Rows) -> Bools:
        is_linked = self._pages["flags"][rows] & Flag.UNLINKED == 0
        return np.asarray(is_linked & (self._pages["failures"][rows] == 0))

    def _has_gone(self, doubt: Doubt) -> bool:
        page = self._pages.peek(doubt.page)
        return page is not None and bool(page["flags"] & Flag.GONE)

    def _offer_again(self, entry: Entry, doubt: Doubt) -> Rows:
        """A pipeline may have dropped other pages' items as repeats of the one that has left."""
        dropped = self._pages.rows(x.page for x in entry.holders if x.page != doubt.page)
        if untried := set(dropped.tolist()) - self._retried:
            self._retried |= untried
            self._pages.set_bits("flags", rows := np.array(list(untried)), Flag.UNDELIVERED)
            self._frontier.ask(rows, Reason.RESEND, again=True)
        return dropped

    def _live_pages(self, host: int) -> Rows:
        flags = self._pages["flags"]
        is_live = is_stored(flags) & (flags & (Flag.IN_MEMORY | Flag.UNLINKED) == 0)
        return np.flatnonzero(is_live & (self._pages["host"] == host))

    def _destinations(self, doubt: Doubt, rows: Rows, is_list: Bools) -> Rows:
        """Return the pages that may have the item, or lead to a new page that has."""
        flags, callbacks = self._pages["flags"][rows], self._pages["callback"][rows]
        is_alike = np.isin(callbacks, (0, *doubt.callbacks))
        takes = is_alike & (doubt.shifts | (flags & Flag.MANY_ITEMS > 0))
        if self._has_gone(doubt):  # a product takes its variants with it
            moved = (map(int, kind.split()) for kind in self._writer.head.moved)
            takes &= np.isin(callbacks, [x for host, x in moved if host == doubt.host])
        for kind, (reviews, removals) in self._writer.head.unmoved.items():
            number, callback = map(int, kind.split())
            if number == doubt.host and reviews >= FUTILE_REVIEWS and removals >= FUTILE_REMOVALS:
                takes &= callbacks != callback
        rows, takes, is_alike, flags = (
            x[rows < len(is_list)] for x in (rows, takes, is_alike, flags)
        )
        return np.asarray(rows[takes | (is_list[rows] & (is_alike | (flags & Flag.HAS_ITEMS > 0)))])

    def _unknown(self) -> Rows:
        """Return the pages whose items are not known yet."""
        flags = self._pages["flags"]
        new = is_new(flags) & (flags & (Flag.DROPPED | Flag.SUSPECT) == 0)
        is_owed = is_stored(flags) & (self._pages["reasons"] & _MAY_HAVE_OTHER_ITEMS > 0)
        is_unknown = new | is_owed | self._items.unfilled()
        return np.flatnonzero(is_unknown | self._witnesses.are_back(slice(None)))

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

    def _settle(self, entries: list[int], kinds: set[str]) -> None:
        uncounted = kinds - self._counted
        if not self._policy.continuous:
            self._counted |= uncounted

        def settle(update: Update) -> None:
            for number in entries:
                update.settle(number, self._standing)
            head, removed = update.head, update.counts["remove"]
            for kind in kinds.difference(head.moved) if removed else ():
                reviews, removals = head.unmoved.get(kind, (0, 0))
                counts = reviews + (kind in uncounted), removals + removed
                head.unmoved = head.unmoved | {kind: counts}

        self._writer.edit(settle, entries)

    def _standing(self, key: int) -> float:
        if key == RUN:
            return self._frontier.ancestors.began_at
        page = self._pages.peek(key)
        is_sound = page is not None and not (page["failures"] or page["flags"] & Flag.UNLINKED)
        return float(page["fetched_at"]) if is_sound else -1.0
