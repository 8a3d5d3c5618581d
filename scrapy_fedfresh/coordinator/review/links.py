"""Finds the pages that no start request, seed or ``add`` leads to any more.

Each row names the one parent that it hangs from, and each page record holds all of its page's
links. A detached page has two kinds of witness: the lists that may have taken it over, and the
pages whose old copies still link to it. It is unlinked once none of them does.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scrapy_fedfresh.coordinator.cluster import Remote
from scrapy_fedfresh.coordinator.parts import Parts
from scrapy_fedfresh.coordinator.review.witnesses import Witnesses
from scrapy_fedfresh.frontier.ancestors import Mark
from scrapy_fedfresh.frontier.queues import VISITED
from scrapy_fedfresh.graph.life import Step, advance
from scrapy_fedfresh.graph.lists import are_lists
from scrapy_fedfresh.graph.pages import START, Flag, is_shelved
from scrapy_fedfresh.graph.reach import Stamp
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.graph.tree import are_in_doubt, cut_off
from scrapy_fedfresh.model.columns import NO_ROWS, Bools, Rows
from scrapy_fedfresh.storage.schema import PageRecord

# When this many pages have all dropped a link, it was in a menu, and has left the others too.
MENU_WITNESSES = 3


class _Way(NamedTuple):
    """A recorded link to a page that is cut off."""

    parent: int  # a row
    arguments: int  # a digest of the data that it gave


class UnlinkedPages:
    def __init__(self, parts: Parts, witnesses: Witnesses, remote: Remote) -> None:
        self._holds = parts.holds
        self._transaction = parts.transaction
        self._linker = parts.linker
        self._witnesses = witnesses
        self._remote = remote
        self._frontier = frontier = parts.frontier
        self._pages, self._policy = frontier.pages, frontier.policy
        self._since: dict[int, float] = {}  # by the row of each page in doubt
        self._called: defaultdict[int, set[int]] = defaultdict(set)  # rows of old copies, likewise
        self._unrecorded: list[int] = []  # rows whose links an older format did not store
        self._reviewed: tuple[int, bool] | None = None

    def review(self, now: float, *, may_decide: bool) -> bool:
        pages, remote = self._pages, self._remote
        if not remote.is_whole:
            return False
        if not (are_in_doubt(pages["flags"]).any() or self._linker.has_relinked):
            self._since.clear()
            self._called.clear()
            return self._release()
        if self._reviewed == (pages.writes, may_decide):
            return False
        has_relinked, self._linker.has_relinked = self._linker.has_relinked, False
        ways = self._recorded_ways()
        if not remote.is_whole:  # not every link has been seen
            self._linker.has_relinked = True
            return False
        acted = self._review(ways, are_lists(pages), now, may_decide=may_decide)
        self._reviewed = None if acted else (pages.writes, may_decide)
        return ((acted or has_relinked) and self._release()) or acted

    def _review(
        self, ways: dict[int, list[_Way]], is_list: Bools, now: float, *, may_decide: bool
    ) -> bool:
        self._note_doubts(now)
        adopted, copies = self._adopt(ways, is_list, now)
        ready, lists = self._lists_to_read(is_list, now)
        called = self._witnesses.call(np.append(lists, copies), now)
        if called or not may_decide:
            return called or adopted
        if len(copies) and not (self._policy.continuous or self._frontier.is_busy(copies).any()):
            # Their links stand until a later run has fetched them.
            return self._adopt(ways, np.ones(len(is_list), bool), now)[0] or adopted
        if (len(ready) or self._pages.elsewhere) and not len(copies):
            adopted = self._confirm(ready, is_list, now) or adopted
        failing = self._frontier.ancestors.marked(lists, Mark.FAILED)
        # A list cannot be read for now. A page that is kept either way need not wait for it.
        gives_up = failing.any() and not self._policy.retire
        return (gives_up and self._release(for_good=True)) or adopted

    def _note_doubts(self, now: float) -> None:
        pages, earlier = self._pages, self._since
        rows = np.flatnonzero(are_in_doubt(pages["flags"]))
        above = pages.find_all(np.ascontiguousarray(pages["parent"][rows]))
        dropped_at = np.where(above >= 0, pages["fetched_at"][above], now)
        if not self._policy.continuous:
            dropped_at[:] = now
        self._since = {
            row: earlier.get(row) or self._frontier.since(at)
            for row, at in zip(rows.tolist(), dropped_at.tolist(), strict=True)
        }

    def _cut_off(self) -> Bools:
        return cut_off(self._pages, self._pages["flags"] & Flag.DETACHED > 0)

    def _recorded_ways(self) -> dict[int, list[_Way]]:
        """Return the links that records hold to each page that is cut off and not yet unlinked."""
        pages, is_cut_off = self._pages, self._cut_off()
        relinked = np.flatnonzero(~is_cut_off & (pages["flags"] & Flag.UNLINKED > 0))
        advance(pages, relinked, Step.RELINK)
        self._frontier.reconsider(relinked)
        lost = set(pages["key"][is_cut_off & (pages["flags"] & Flag.UNLINKED == 0)].tolist())
        found: list[tuple[int, int, int]] = []
        self._unrecorded = []
        for key, record in self._records_with_links() if lost else ():
            if links := lost.intersection(record.linked_pages()):
                given = record.child_arguments()
                found += [(link, key, given.get(link, 0)) for link in links - {key}]
            elif not record.links and (page := pages.peek(key)) and page["outlinks"]:
                self._unrecorded.append(page.row)
        self._remote.borrow({parent for _, parent, _ in found})
        ways = defaultdict(list)
        for link, parent, arguments in found:
            if (row := pages.find(parent)) is not None:
                ways[pages.peek(link).row].append(_Way(row, arguments))
        return ways

    def _records_with_links(self) -> Iterator[tuple[int, PageRecord]]:
        """Most pages have no links, and their records are not read, if their rows are in view."""
        pages, store = self._pages, self._transaction.store
        if pages.elsewhere:
            yield from ((key, PageRecord.unpack(x.record)) for key, x in store.details())
            return
        keys = pages["key"][(pages["outlinks"] > 0) & (pages["flags"] & Flag.UNLINKED == 0)]
        yield from self._transaction.records(keys.tolist())

    def _adopt(self, ways: dict[int, list[_Way]], vouches: Bools, now: float) -> tuple[bool, Rows]:
        """Hang pages from those whose links can be believed, which a page that ``vouches`` can.

        Return whether there were any, and the old copies to fetch for the rest.
        """
        pages, adopted = self._pages, False
        since = min(self._since.values(), default=now)
        is_believed = vouches | (pages["fetched_at"][: len(vouches)] >= since)
        while True:
            is_cut_off, copies, writes = self._cut_off(), [NO_ROWS], pages.writes
            for row in sorted(ways, key=pages["depth"].__getitem__):
                live = [way for way in ways[row] if not is_cut_off[way.parent]]
                if not (live and is_cut_off[row]):
                    continue
                live.sort(key=lambda way: (not vouches[way.parent], pages["depth"][way.parent]))
                way = next((way for way in live if is_believed[way.parent]), None)
                if way is None and len(called := self._old_copies(row, live)):
                    unread = self._witnesses.unread(called, since, now)
                    is_reached = self._frontier.reach.has(row, Stamp.REACHED)
                    is_moot = len(unread) < len(called) or is_reached
                    way = next(x for x in live if x.parent in called) if is_moot else None
                    copies.append(NO_ROWS if is_moot else unread)
                if way:
                    self._hang(row, way, vouches)
                    is_cut_off[row] = False
            if pages.writes == writes:
                return adopted, np.concatenate(copies)
            adopted = True

    def _old_copies(self, row: int, ways: list[_Way]) -> Rows:
        """Return the witnesses among the pages that seem to link to one: a first, and then more."""
        called, linking = self._called[row], [way.parent for way in ways]
        denials = len(called.difference(linking))
        if denials >= MENU_WITNESSES:
            return NO_ROWS
        # One witness can speak for a whole menu.
        linking.sort(key=lambda x: (x not in called, not self._pages["reasons"][x]))
        called.update(chosen := linking[: MENU_WITNESSES - denials if denials else 1])
        return np.array(chosen, np.int64)

    def _hang(self, row: int, way: _Way, is_list: Bools) -> None:
        pages = self._pages
        before = pages.rows([int(pages["parent"][row])])
        if row in self._since and is_list[before].any() and not is_list[way.parent]:
            self._frontier.ask(np.array([row]), Reason.HINT)  # it has left the lists
        self._called.pop(row, None)
        self._linker.adopt(int(pages["key"][row]), int(pages["key"][way.parent]), way.arguments)

    def _lists_to_read(self, is_list: Bools, now: float) -> tuple[Rows, Rows]:
        """Return the pages that no list can have taken over, and the lists that may have the rest.

        Those are the lists with the host and the callback of the page that dropped the link.
        """
        pages = self._pages
        is_list = is_list.copy()
        is_list[self._unrecorded if self._policy.retire else []] = True
        lists = np.flatnonzero(is_list & ~self._cut_off() & (pages["flags"] & Flag.IN_MEMORY == 0))
        doubts: defaultdict[tuple[int, int, float], list[int]] = defaultdict(list)
        for row, since in self._since.items():
            if are_in_doubt(pages["flags"][row]):
                parent = pages.peek(int(pages["parent"][row]))
                kind = (int(parent["host"]), int(parent["callback"])) if parent else (0, 0)
                doubts[*kind, since].append(row)
        ready, wanted = [], [NO_ROWS]
        for (host, callback, since), rows in doubts.items():
            alike = pages["host"][lists] == host
            alike &= np.isin(pages["callback"][lists], (0, callback))
            wanted.append(self._witnesses.unread(lists[alike], since, now))
            ready += [] if len(wanted[-1]) else rows
        return np.array(ready, np.int64), np.concatenate(wanted)

    def _confirm(self, ready: Rows, is_list: Bools, now: float) -> bool:
        pages, flags = self._pages, self._pages["flags"]
        detached = np.zeros(len(pages), bool)
        detached[ready] = True
        if pages.elsewhere:  # the worker that judged a page has not seen all that hangs from it
            detached |= flags & (Flag.DETACHED | Flag.UNLINKED) == Flag.DETACHED | Flag.UNLINKED
        was_linked = flags & Flag.UNLINKED == 0
        rows = np.flatnonzero(cut_off(pages, detached) & was_linked)
        advance(pages, rows, Step.UNLINK)
        self._frontier.shelve(rows, is_list)
        if not len(rows):
            return False
        self._linker.retry_refused()
        rows = rows[flags[rows] & Flag.GONE == 0]
        answered = (self._frontier.states[rows] == VISITED) & (pages["misses"][rows] == 0)
        # A start URL that was taken off the list has not thereby come under suspicion.
        is_checked = ~answered & ~is_shelved(flags[rows]) & (pages["parent"][rows] != START)
        is_checked &= self._frontier.limits.revisit[pages["rule"][rows]]
        retires = self._policy.retires(flags[rows])
        self._frontier.check_unlinked(rows[is_checked & ~retires])
        advance(pages, rows[retires], Step.KEEP)
        self._holds.review(now, may_decide=True)
        return True

    def _release(self, *, for_good: bool = False) -> bool:
        rows = self._frontier.ancestors.release_detached(for_good=for_good)
        self._frontier.release(rows)
        return len(rows) > 0
