"""Tries the sources that sites name, keeps those that pay, and remembers the others.

A source is tried when the crawl has nothing else to do. By then its pages are known, so one
reading shows whether the source names them, and the trial takes nothing from the spider.
Change logs go first, then sitemaps, then feeds, and each only while pages lack a good source.
"""

import logging
import math
from collections import Counter, defaultdict
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scrapy_fedfresh.coordinator.links import Linker
from scrapy_fedfresh.coordinator.messages import (
    ADDED,
    Candidate,
    Link,
    Report,
    Result,
)
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.errors import CorruptError
from scrapy_fedfresh.graph.lists import are_lists
from scrapy_fedfresh.graph.pages import (
    ORPHAN,
    Flag,
    Outcome,
    host_id,
    host_name,
    is_stored,
    is_users_page,
)
from scrapy_fedfresh.graph.sources import FOUND, FOUND_SALT, NAMED_SALT, is_found, twins
from scrapy_fedfresh.hints import trials
from scrapy_fedfresh.hints.announcements import are_of_one_build
from scrapy_fedfresh.hints.marks import is_left_to_log, source_naming
from scrapy_fedfresh.hints.trials import Fault
from scrapy_fedfresh.model.columns import Bools, Records, Rows, source_id
from scrapy_fedfresh.model.estimator.trust import USEFUL_COVERAGE, is_left_to_index
from scrapy_fedfresh.storage.base import Store
from scrapy_fedfresh.storage.schema import FOUND_SOURCES, FoundSource, FoundSources

logger = logging.getLogger(__name__)

MOST_CANDIDATES = 50_000  # of a host
MOST_DROPPED = 10_000
# Every post of a blog may have a feed of its comments, so few feeds of a host are ever tried.
MOST_FEED_TRIALS = 3
BUDGET_SHARE = 0.1  # that sources which are yet to be read may take
MOST_AT_ONCE = 1000
SAMPLED_PAGES = 64
# Beside a change log, sitemaps are tried only if it leaves out this share of the host's pages.
UNLOGGED_SHARE = 0.2


class _Record(NamedTuple):
    """How the trials on one host have gone."""

    useful: list[str]
    useless: list[str]
    has_trials: bool  # or will have, if those under way go well
    next_trials: int  # that may begin now
    feed_trials: int  # that are left


def found_sources(store: Store) -> list[FoundSource]:
    """Return those in use and then those that were dropped, each in order of URL."""
    sources = _stored(store)
    live = store.find([key for key, source in sources.items() if not source.fault])
    shown = (source for key, source in sources.items() if source.fault or key in live)
    return sorted(shown, key=lambda source: (bool(source.fault), source.url))


class SourceTrials:
    def __init__(self, transaction: Transaction, linker: Linker) -> None:
        self._transaction = transaction
        self._linker = linker
        self._frontier = frontier = transaction.frontier
        self._pages, self._policy = frontier.pages, frontier.policy
        self._sources = _stored(transaction.store)
        self._candidates: defaultdict[int, dict[int, Candidate]] = defaultdict(dict)  # by host
        self._listed: set[int] = set()  # indexes whose sitemaps are among those
        self._adapters: list[int] = []  # that can read change logs
        self._reviewed = b""  # the flags of the sources, which other workers change too
        self._faults: dict[int, Fault] = {}  # that the readings in the present report show
        self._has_news = self._unsaved = False
        self._try_at = -math.inf

    def open(self, now: float) -> None:
        if not self._policy.auto_hints:
            self._drop(self._rows(), Fault.TURNED_OFF, now)
        elif self._adapters and self._sources:
            rows = self._rows()
            has_adapter = np.isin(self._pages["callback"][rows], self._adapters)
            self._drop(rows[~has_adapter], Fault.TURNED_OFF, now)

    def prune(self, named: dict[int, list[int]], now: float) -> None:
        """Drop the sources that the settings, or an index that they lead to, no longer name."""
        for parent, kept in named.items():
            own = np.flatnonzero(~is_users_page(self._pages["flags"]))
            keys, parents = self._pages["key"][own], self._pages["parent"][own]
            self._drop_with_children(own[(parents == parent) & ~np.isin(keys, kept)], now)

    def absorb(self, report: Report, now: float) -> None:
        """Take in the sources that sites name. Call this before the results are recorded."""
        if report.adapters:
            self._adapters = report.adapters
            self.open(now)
        for index, children in report.found_indexes.items():
            self._withdraw(index, children, now)
        for candidate in report.candidates:
            known = self._candidates[_host(candidate.url)]
            is_news = candidate.adapter or candidate.key not in known  # a feed may prove a log
            if is_news and len(known) < MOST_CANDIDATES:
                known[candidate.key] = candidate
        if report.covered:
            self._transaction.hints.logs.cover(report.covered)
        self._has_news |= bool(report.candidates or report.results)
        if self._sources:
            own = (x.key if is_users_page(x.flags) else x.key ^ NAMED_SALT for x in report.links)
            keys = [key ^ FOUND_SALT for key in own if key ^ FOUND_SALT in self._sources]
            self._drop(self._pages.rows(keys), Fault.DUPLICATE, now)
        for candidate in report.taken:
            self._drop(self._pages.rows([candidate.key]), Fault.DUPLICATE, now)
            if not self._rests(candidate.key, 0, now):
                self._note(candidate.key, candidate.url, Fault.DUPLICATE, 0, now)
        for result in filter(self._is_found, report.results):
            if fault := self._examine(result):
                self._faults[result.key] = fault
                if not self._pages.peek(result.key)["flags"] & Flag.FETCHED:
                    result.announcement = None  # it is dropped at once, and leaves no trace

    def judge(self, results: list[Result], now: float) -> None:
        """Give a strike to each source whose reading, now recorded, did not pay."""
        faults, self._faults = self._faults, {}
        for result in filter(self._is_found, results):
            page, source = self._pages.peek(result.key), self._source(result.key)
            is_trial = len(result.record.visits()) == 1
            is_index = (
                result.announcement.kind == "index" if result.announcement else source.is_index
            )
            fault = faults.get(result.key) or (None if is_index else self._fault(page.row))
            if is_index and result.announcement:
                self._listed.add(result.key)
            strikes = source.strikes + 1 if fault else 0
            if fault and (strikes >= fault.most_strikes or (is_trial and result.key in faults)):
                self._drop(np.array([page.row]), fault, now)
            elif (strikes, is_index) != (source.strikes, source.is_index):
                self._put(replace(source, strikes=strikes, is_index=is_index))

    def review(self, now: float, *, idle: bool) -> bool:
        """Add the sources that may be tried now, and say whether anything has changed."""
        if not (self._candidates or self._sources):
            return False
        if self._policy.continuous:  # it may never be idle
            if now < self._try_at or (self._frontier.states.new and not idle):
                return False
            self._try_at = now + 0.5 + (len(self._pages) + 10 * len(self._sources)) / 2000
        elif not idle:
            return False
        flags = self._pages["flags"][self._rows()].tobytes()
        if not self._has_news and flags == self._reviewed:
            return False
        self._has_news, self._reviewed = False, flags
        added = self._try(now)
        dropped = self._review_indexes(now)
        self.save()
        return added or dropped

    def save(self, *, mend: bool = False) -> None:
        """Add changes to the next commit. To ``mend`` is to restore those that a race has lost."""
        if not (self._unsaved or (mend and self._sources)):
            return
        self._unsaved, stored = False, self._merge_stored()
        dropped = sorted((x for x in self._sources.values() if x.fault), key=lambda x: x.dropped_at)
        for source in dropped[:-MOST_DROPPED]:
            del self._sources[source.key]
        if self._sources != stored:
            sources = FoundSources(list(self._sources.values()))
            FOUND_SOURCES.put(self._transaction.batch.documents, sources)

    def _examine(self, result: Result) -> Fault | None:
        if result.outcome in (Outcome.FAILED, Outcome.GONE):
            return Fault.UNAVAILABLE
        if (said := result.announcement) is None:
            return None if result.not_modified else Fault.UNREADABLE
        if said.kind == "unreadable":
            size_bytes, host = result.columns["size_bytes"], self._pages.peek(result.key)["host"]
            is_too_large = trials.is_too_large(size_bytes, self._pages["host"] == host)
            return Fault.COSTLY if is_too_large else Fault.UNREADABLE
        if said.kind in ("index", "log"):  # they need name no page
            return None
        rows = self._pages.find_all(np.ascontiguousarray(said.entries["key"]))
        pages = self._pages.take(rows[rows >= 0])
        fault = trials.fault_of_entries(said.entries[rows >= 0], pages, said.read_at)
        if fault or self._pages.peek(result.key)["flags"] & Flag.FETCHED:
            return fault
        # Two sitemaps of the same pages would take them from each other, and both seem to pay.
        unserved = np.count_nonzero(~self._are_served(pages))
        return Fault.COSTLY if unserved < trials.LEAST_PAGES else None

    def _are_served(self, pages: Records) -> Bools:
        """Say which pages have a good source. Another may well tell of more than a card does."""
        served: Bools = self._frontier.model.trust.coverage(pages) >= USEFUL_COVERAGE
        served &= pages["channel"] == 0
        return served

    def _of_use(self, host: int, waiting: list[Candidate], lists: Bools) -> list[Candidate]:
        """Return the sources of a host that could spare fetches, or only its best log."""
        rows = np.flatnonzero((self._pages["host"] == host) & is_stored(self._pages["flags"]))
        pages = self._pages.take(rows[~lists[rows]])
        served, logged = self._are_served(pages), is_left_to_log(pages)
        is_built = are_of_one_build(pages["lastmod"][served & ~logged])
        gains = Counter(pages["log"][~logged if is_built else ~served].tolist())
        logs = [x for x in waiting if x.adapter and gains[x.key] >= trials.LEAST_LOGGED_PAGES]
        if logs:
            return [max(logs, key=lambda log: gains[log.key])]
        least = max(trials.LEAST_PAGES, UNLOGGED_SHARE * len(pages) * logged.any())
        if np.count_nonzero(~served) < least:
            return []
        # The pages that a feed names are those that a log covers.
        return [x for x in waiting if not (x.adapter or (x.is_feed and logged.any()))]

    def _fault(self, row: int) -> Fault | None:
        """Say why a source does not pay, by the pages that it now vouches for."""
        source = self._pages.take(np.array([row]))
        coverage = float(self._frontier.model.trust.of_sources(source).coverage[0])
        if coverage < USEFUL_COVERAGE:
            return Fault.UNRELIABLE
        pages = self._pages.take(np.flatnonzero(self._pages["source"] == source_id(source["key"])))
        vouched = int(trials.is_vouched(pages).sum())
        if vouched < trials.LEAST_PAGES <= len(pages):
            return Fault.UNDATED
        if not trials.pays(vouched * coverage, source["size_bytes"][0]):
            return Fault.COSTLY
        if self._policy.continuous:  # its readings are paced to suit the budget
            return None
        # It cannot spare fetches that a run could never have made.
        spared = vouched * coverage * self._most_fetches / len(self._pages)
        readings = 1 - coverage if is_left_to_index(source)[0] else 1
        return None if spared >= trials.LEAST_RETURN * readings else Fault.COSTLY

    @property
    def _most_fetches(self) -> float:
        return self._frontier.bucket.capacity if self._policy.budget else math.inf

    def _try(self, now: float) -> bool:
        if not self._candidates:
            return False
        self._merge_stored()
        stored, tried = self._stored_by_host(), defaultdict(list)
        for source in self._sources.values():
            tried[_host(source.url)].append(source)
        targets = set(self._pages["target"][self._pages["target"] != 0].tolist())
        unread = np.count_nonzero(self._pages["flags"][self._rows()] & Flag.FETCHED == 0)
        room = int(min(max(BUDGET_SHARE * self._most_fetches, 1), MOST_AT_ONCE)) - unread
        chosen: list[Candidate] = []
        unfinished: set[int] = set()
        # A single run reads its lists whatever any source says.
        lists = (
            np.zeros(len(self._pages), bool) if self._policy.continuous else are_lists(self._pages)
        )
        for host in sorted(self._candidates.keys() & stored, key=stored.__getitem__, reverse=True):
            record = self._record(tried[host], stored[host], now)
            candidates = self._candidates[host].values() if record.has_trials else ()
            waiting = [x for x in candidates if self._may_try(x, stored[host], targets, now)]
            waiting = waiting and self._of_use(host, waiting, lists)
            unfinished.update(x.parent for x in waiting)
            if waiting and len(chosen) < room:
                chosen += self._choose(host, waiting, record)[: room - len(chosen)]
        # Candidates are not stored, and in the next run a 304 would not bring them back.
        self._read_in_full(self._listed & unfinished, on=True)
        self._read_in_full(self._listed - unfinished, on=False)
        links = []
        for key, url, parent, depth, is_feed, adapter in chosen:
            known = self._sources.get(key) or FoundSource(key, url)
            self._put(replace(known, fault="", strikes=0, is_feed=is_feed))
            links.append(
                Link(key, url, ADDED, 0, parent, 0, depth, False, callback=adapter, flags=FOUND)
            )
        self._linker.link(links, now)
        return bool(links)

    def _may_try(self, candidate: Candidate, pages: int, targets: set[int], now: float) -> bool:
        key, find = candidate.key, self._pages.find
        if candidate.parent != ORPHAN and find(candidate.parent) is None:
            return False
        if any(twin in targets or find(twin) is not None for twin in twins(key ^ FOUND_SALT)):
            return False
        return not (self._rests(key, pages, now) or self._policy.blocking(candidate.url))

    def _record(self, tried: list[FoundSource], pages: int, now: float) -> _Record:
        live = [x for x in tried if not x.fault and self._pages.find(x.key) is not None]
        useful = [x for x in live if not (x.is_index or x.strikes) and self._was_read(x.key)]
        useless = [x for x in tried if x.fault and Fault(x.fault).wastes_trial]
        proven = {key for source in useful for key in self._lineage(source.key)}
        spent = [x for x in useless if self._rests(x.key, pages, now)]
        spent += [x for x in live if x.key not in proven]
        unread = sum(not self._was_read(x.key) for x in live)
        left = trials.allowed_trials(pages) - len(spent)
        return _Record(
            [x.url for x in useful],
            [x.url for x in useless],
            left + unread > 0,
            # Each verdict guides the next choice, so the first trials are made one by one.
            max(min(left, 1 + len(useful) + len(useless) // 4 - unread), 0),
            max(MOST_FEED_TRIALS - sum(x.is_feed for x in spent), 0),
        )

    def _choose(self, host: int, waiting: list[Candidate], record: _Record) -> list[Candidate]:
        # A feed names few pages, and those are likely to be in a sitemap too.
        sitemaps = [x for x in waiting if not x.is_feed]
        most = record.next_trials if sitemaps else min(record.next_trials, record.feed_trials)
        if not most:
            return []
        # A feed whose URL is like a page's is more likely that page's own than the site's.
        waiting, pages = (sitemaps, self._sample(host)) if sitemaps else (waiting, [])
        order = trials.by_promise([x.url for x in waiting], pages, record.useful, record.useless)
        order.sort(key=lambda n: waiting[n].key in self._sources)  # those never tried go first
        return [waiting[n] for n in order[:most]]

    def _review_indexes(self, now: float) -> bool:
        """Drop the indexes that have no sitemap in use, and none that is yet to be tried."""
        indexes = {x.key for x in self._sources.values() if x.is_index and not x.fault}
        empty = indexes.difference(self._pages["parent"][self._rows()].tolist())
        self._read_in_full(empty - self._listed, on=True)
        rows = self._pages.rows(empty & self._listed)
        rows = rows[self._pages["flags"][rows] & (Flag.FETCHED | Flag.REPARSE) == Flag.FETCHED]
        return self._drop(rows, Fault.UNRELATED, now)

    def _read_in_full(self, keys: set[int], *, on: bool) -> None:
        rows = self._pages.rows(keys)
        rows = rows[(self._pages["flags"][rows] & Flag.REPARSE > 0) != on]
        rows = rows[~self._frontier.is_busy(rows)]
        self._pages.set_bits("flags", rows, Flag.REPARSE * on, off=Flag.REPARSE)

    def _withdraw(self, index: int, children: set[int], now: float) -> None:
        for known in self._candidates.values() if index in self._listed else ():
            for key in [k for k, x in known.items() if x.parent == index and k not in children]:
                del known[key]
        rows = self._rows()
        rows = rows[self._pages["parent"][rows] == index]
        self._drop(rows[~np.isin(self._pages["key"][rows], list(children))], Fault.WITHDRAWN, now)

    def _drop(self, rows: Rows, fault: Fault, now: float) -> bool:
        if not len(rows):
            return False
        stored, dropped = self._stored_by_host(), self._drop_with_children(rows, now)
        for key, url in dropped.items():
            self._note(key, url, fault, stored[_host(url)], now)
            logger.debug("No longer reading %s: %s.", url, fault.description)
        return bool(dropped)

    def _drop_with_children(self, rows: Rows, now: float) -> dict[int, str]:
        """Drop sources, with those that they name, and return their URLs."""
        pages = self._pages
        own = np.flatnonzero(~is_users_page(pages["flags"]))
        keys, parents, lost = pages["key"][own], pages["parent"][own], np.isin(own, rows)
        while (more := ~lost & np.isin(parents, keys[lost])).any():
            lost |= more
        if not len(rows := own[lost & ~self._frontier.is_busy(own)]):
            return {}
        named = np.flatnonzero(np.isin(source_naming(pages), source_id(pages["key"][rows])))
        for row in rows.tolist():
            self._transaction.hints.disown(row, named)
        pages.set("lastmod", named, 0)  # another source's dates may be on another clock
        pages.set("digest", named, 0)
        self._frontier.reconsider(named)
        return self._transaction.drop(rows, now)

    def _note(self, key: int, url: str, fault: Fault, pages: int, now: float) -> None:
        source = self._sources.get(key) or FoundSource(key, url)
        drops = source.drops + fault.wastes_trial
        self._put(replace(source, fault=fault.value, dropped_at=now, drops=drops, pages=pages))

    def _rests(self, key: int, pages: int, now: float) -> bool:
        """Say whether a source was dropped too lately to be tried on a host of so many pages."""
        if (source := self._sources.get(key)) is None or not source.fault:
            return False
        if (
            source.fault in (Fault.UNRELATED, Fault.COSTLY)
            and pages >= trials.GROWTH * source.pages
        ):
            return False
        # A clock that has gone back must not make the wait much longer.
        return abs(now - source.dropped_at) < Fault(source.fault).wait_s(max(source.drops, 1))

    def _source(self, key: int) -> FoundSource:
        """Return what is known of a source in use, which another worker may have added."""
        source = self._sources.get(key)
        if source is None or source.fault:
            self._merge_stored()
            source = self._sources.get(key)
        if source is None or source.fault:
            urls = [detail.url for _, detail in self._transaction.store.find([key]).values()]
            self._put(replace(source or FoundSource(key, "".join(urls)), fault="", strikes=0))
        return self._sources[key]

    def _put(self, source: FoundSource) -> None:
        self._sources[source.key] = replace(source, revision=source.revision + 1)
        self._unsaved = True

    def _merge_stored(self) -> dict[int, FoundSource]:
        stored = _stored(self._transaction.store)
        for key, theirs in stored.items():
            ours = self._sources.get(key, theirs)
            self._sources[key] = theirs if theirs.revision >= ours.revision else ours
        return stored

    def _rows(self) -> Rows:
        return np.flatnonzero(is_found(self._pages["flags"]))

    def _is_found(self, result: Result) -> bool:
        if not (self._sources or self._candidates):
            return False
        page = self._pages.peek(result.key)
        return page is not None and bool(is_found(page["flags"]))

    def _was_read(self, key: int) -> bool:
        return bool(self._pages.peek(key)["flags"] & Flag.FETCHED)

    def _lineage(self, key: int) -> list[int]:
        above = self._frontier.ancestors.above(self._pages.peek(key).row)
        return [key, *(int(self._pages["key"][row]) for row in above)]

    def _stored_by_host(self) -> Counter[int]:
        """Count each host's pages that may be revisited."""
        stored = (
            is_stored(self._pages["flags"]) & self._frontier.limits.revisit[self._pages["rule"]]
        )
        hosts, counts = np.unique(self._pages["host"][stored], return_counts=True)
        return Counter(dict(zip(hosts.tolist(), counts.tolist(), strict=True)))

    def _sample(self, host: int) -> list[str]:
        keys = self._pages["key"][is_stored(self._pages["flags"]) & (self._pages["host"] == host)]
        found = self._transaction.store.find(keys[:: len(keys) // SAMPLED_PAGES + 1].tolist())
        return [detail.url for _, detail in found.values()]


def _host(url: str) -> int:
    return host_id(host_name(url))


def _stored(store: Store) -> dict[int, FoundSource]:
    """A malformed record counts as none, which costs only a few more trials."""
    with suppress(CorruptError):
        if stored := FOUND_SOURCES.read(store):
            return {x.key: x for x in stored.sources if x.fault in ("", *Fault)}
    return {}
