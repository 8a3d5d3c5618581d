"""Finds the pages that no start request, seed or ``add`` leads to any more.

Each row names the one parent that it hangs from, and each page record holds all of its page's
links. A page whose parent drops it is detached. It is unlinked once the list pages that might have
taken it over have been read again, and no record of a linked page names it.
"""

import logging
import math
from collections import defaultdict, deque
from time import monotonic

import numpy as np

from scrapy_fedfresh.coordinator.links import Linker
from scrapy_fedfresh.coordinator.shifts import hand_on
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.frontier.ancestors import Mark, with_descendants
from scrapy_fedfresh.frontier.pages import START, Flag
from scrapy_fedfresh.frontier.queues import CALLED, IDLE, VISITED
from scrapy_fedfresh.model.columns import Bools, Rows
from scrapy_fedfresh.storage.schema import PageRecord

logger = logging.getLogger(__name__)

# A list page that has failed this often in a row is not waited for.
MOST_FAILURES = 3
# A continuous crawl spends at most this share of its time reading every record.
REVIEW_SHARE = 0.05
SHORTEST_PAUSE_S = 0.5


class UnlinkedPages:
    def __init__(self, transaction: Transaction, linker: Linker) -> None:
        self._transaction = transaction
        self._linker = linker
        self._frontier = frontier = transaction.frontier
        self._pages, self._policy = frontier.pages, frontier.policy
        self._ancestors = frontier.ancestors
        self._reviewing: Rows = np.empty(0, np.int64)  # detached pages whose lists are being read
        self._lists: Rows = self._reviewing
        self._unrecorded: list[int] = []  # keys of pages whose links an older format did not store
        self._since = self._review_at = -math.inf

    def review(self, now: float, *, idle: bool) -> bool:
        """Take the next step for the detached pages, and say whether there was one."""
        if not (now >= self._review_at if self._policy.continuous else idle):
            return False
        if not self._transaction.reach.is_whole:
            return False
        began = monotonic()
        acted = self._review(now)
        self._review_at = now + max(SHORTEST_PAUSE_S, (monotonic() - began) / REVIEW_SHARE)
        return acted

    def _review(self, now: float) -> bool:
        flags = self._pages["flags"]
        in_doubt = flags & (Flag.DETACHED | Flag.UNLINKED) == Flag.DETACHED
        if not (in_doubt.any() or self._linker.has_relinked):
            return self._release()
        if not in_doubt[self._reviewing].any() or not self._policy.continuous:
            fresh = np.setdiff1d(np.flatnonzero(in_doubt), self._reviewing)
            if len(fresh) or self._linker.has_relinked:
                self._linker.has_relinked = False
                self._hand_on(np.flatnonzero(in_doubt), now)
                self._adopt()
                if not self._transaction.reach.is_whole:  # not every link has been seen
                    self._linker.has_relinked = True
                    return False
                return self._read_lists(now) or self._confirm()
        unread = self._unread()
        if not len(unread):
            return self._confirm()
        if (self._frontier.is_busy(unread) | ~self._ancestors.marked(unread, Mark.FAILED)).all():
            return False
        # A list cannot be read for now. A page that is kept either way need not wait for it.
        return not self._policy.retire and self._release(for_good=True)

    def _hand_on(self, rows: Rows, now: float) -> None:
        """Spare quiet lists a reading. Pages that are retired must be known to be unlinked."""
        hints = self._transaction.auto_hints
        if hints and hints.pushed:
            pushed = rows[np.isin(self._pages["key"][rows], list(hints.pushed))]
            hints.pushed.clear()
            if not self._policy.retire:
                hand_on(self._transaction, self._linker, pushed, now)

    def _cut_off(self, detached: Bools) -> Bools:
        seeded = self._pages["flags"] & Flag.SEEDED > 0
        return with_descendants(self._pages, detached, roots=seeded)

    def _adopt(self) -> None:
        """Hang the pages that are cut off from any linked page that links to them."""
        pages, flags = self._pages, self._pages["flags"]
        cut_off = self._cut_off(flags & Flag.DETACHED > 0)
        relinked = np.flatnonzero(~cut_off & (flags & Flag.UNLINKED > 0))
        pages.set_bits("flags", relinked, off=Flag.UNLINKED)
        self._frontier.reconsider(relinked)
        lost = set(pages["key"][cut_off & (flags & Flag.UNLINKED == 0)].tolist())
        if not lost:
            return
        # For each page, those of its links that lead to lost pages, with what it gave them.
        ways: defaultdict[int, dict[int, int]] = defaultdict(dict)
        self._unrecorded = []
        for key, detail in self._transaction.store.details():
            record = PageRecord.unpack(detail.record)
            if self._policy.retire and not record.links:
                page = pages.peek(key)
                self._unrecorded += [key] if page is not None and page["outlinks"] else []
            if links := lost.intersection(record.linked_pages()):
                given = record.child_arguments()
                ways[key] = {link: given.get(link, 0) for link in sorted(links)}
        self._transaction.reach.borrow(ways)
        rows, cut_off = pages.rows(ways), self._cut_off(pages["flags"] & Flag.DETACHED > 0)
        rows = rows[~cut_off[rows]]
        parents = deque(pages["key"][rows[pages["depth"][rows].argsort(kind="stable")]].tolist())
        while parents:
            parent = parents.popleft()
            for key, arguments in ways.pop(parent, {}).items():
                if key in lost:
                    lost.remove(key)
                    parents.append(key)
                    self._linker.adopt(key, parent, arguments)

    def _read_lists(self, now: float) -> bool:
        """Call the pages that may have taken over a link: parents with the same callback."""
        pages, flags = self._pages, self._pages["flags"]
        self._reviewing = np.flatnonzero(flags & (Flag.DETACHED | Flag.UNLINKED) == Flag.DETACHED)
        parents = pages.rows(pages["parent"][self._reviewing].tolist())
        kinds = pages["host"].astype(np.uint64) << 16 | pages["callback"]
        is_list = np.isin(pages["key"], pages["parent"]) | (flags & Flag.HAS_ITEMS == 0)
        unknown = (pages["callback"] == 0) & np.isin(pages["host"], pages["host"][parents])
        is_list &= (np.isin(kinds, kinds[parents]) | unknown) & self._frontier.limits.revisit[
            pages["rule"]
        ]
        is_list[pages.rows(self._unrecorded)] = True
        is_list &= flags & (Flag.FETCHED | Flag.OWN | Flag.IN_MEMORY) == Flag.FETCHED
        self._lists = np.flatnonzero(is_list & ~self._cut_off(flags & Flag.DETACHED > 0))
        self._since = self._ancestors.began_at
        if self._policy.continuous:
            self._since = pages["fetched_at"][parents].min(initial=now)
        unread, states = self._unread(), self._frontier.states
        if self._policy.continuous:
            self._frontier.call(unread)
        else:
            states.queue(states.due, unread[states[unread] == IDLE], CALLED)
        self._release()
        return len(unread) > 0

    def _unread(self) -> Rows:
        pages = self._pages.take(self._lists)
        unread = (pages["fetched_at"] < self._since) & (pages["failures"] < MOST_FAILURES)
        unread &= pages["flags"] & (Flag.FETCHED | Flag.DETACHED) == Flag.FETCHED
        # One that has answered 404, or lost its items, has been read.
        return np.asarray(self._lists[unread & (pages["misses"] == 0)])

    def _confirm(self) -> bool:
        pages, flags = self._pages, self._pages["flags"]
        detached = np.zeros(len(pages), bool)
        detached[self._reviewing] = flags[self._reviewing] & Flag.DETACHED > 0
        self._reviewing = self._reviewing[:0]
        if pages.elsewhere:  # the worker that judged a page has not seen all that hangs from it
            detached |= flags & (Flag.DETACHED | Flag.UNLINKED) == Flag.DETACHED | Flag.UNLINKED
        rows = np.flatnonzero(self._cut_off(detached) & (flags & (Flag.UNLINKED | Flag.OWN) == 0))
        pages.set_bits("flags", rows, Flag.UNLINKED)
        self._frontier.reconsider(rows)
        self._linker.retry_refused()
        rows = rows[flags[rows] & Flag.GONE == 0]
        if not self._policy.retire:
            answered = (self._frontier.states[rows] == VISITED) & (pages["misses"][rows] == 0)
            # A start URL that was taken off the list has not thereby come under suspicion.
            listed = pages["parent"][rows] != START
            rows = rows[~answered & listed & self._frontier.limits.revisit[pages["rule"][rows]]]
        self._frontier.force(rows, again=True)
        self._release()
        return True

    def _release(self, *, for_good: bool = False) -> bool:
        rows = self._ancestors.release_detached(for_good=for_good)
        self._frontier.release(rows)
        return len(rows) > 0
