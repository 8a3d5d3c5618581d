"""Chooses which of the sources that sites name are tried next.

A source is tried when the crawl has nothing else to do. By then its pages are known, so one
reading shows whether the source names them, and the trial takes nothing from the spider.
Change logs go first, then sitemaps, then feeds, and each only while pages lack a good source.
"""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from scrapy_fedfresh.coordinator.messages import Listed, Report
from scrapy_fedfresh.coordinator.sources.verdicts import (
    Verdicts,
    are_served,
    most_fetches,
    rests,
    stored_by_host,
)
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.graph.lists import are_lists
from scrapy_fedfresh.graph.pages import host_id, host_name, is_stored
from scrapy_fedfresh.hints import trials
from scrapy_fedfresh.hints.announcements import are_of_one_build
from scrapy_fedfresh.hints.marks import is_left_to_log
from scrapy_fedfresh.hints.polls import Polls
from scrapy_fedfresh.hints.sources import Candidate, Source
from scrapy_fedfresh.hints.trials import Fault
from scrapy_fedfresh.model.columns import Bools

MOST_CANDIDATES = 50_000  # of a host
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


class Trials:
    def __init__(self, transaction: Transaction, polls: Polls, verdicts: Verdicts) -> None:
        self._store, self._table = transaction.store, transaction.sources
        self._frontier = frontier = transaction.frontier
        self._pages, self._policy = frontier.pages, frontier.policy
        self._polls, self._verdicts = polls, verdicts
        self._candidates: defaultdict[int, dict[int, Candidate]] = defaultdict(dict)  # by host
        self._listed: set[int] = set()  # indexes whose sitemaps are among those
        self._reviewed = -1  # the table's count of writes, which other workers add to
        self._has_news = False
        self._try_at = -math.inf

    def note(self, report: Report) -> None:
        """Take in the sources that sites name."""
        found = [listed for listed in report.listed if not listed.is_named]
        for listed in found:
            if listed.is_complete and listed.parent in self._listed:
                self._withdraw(listed)
            self._listed.add(listed.parent)
        for candidate in (*report.candidates, *(x for listed in found for x in listed.sources)):
            known = self._candidates[host_id(host_name(candidate.url))]
            # A feed may prove a log, and an index may give a later date.
            is_news = candidate.adapter or candidate.above or candidate.key not in known
            if is_news and len(known) < MOST_CANDIDATES:
                known[candidate.key] = candidate
        self._has_news |= bool(report.candidates or report.results)

    def review(self, now: float, *, idle: bool) -> bool:
        """Add the sources that may be tried now, and say whether anything has changed."""
        if not (self._candidates or len(self._table)):
            return False
        if self._policy.continuous:  # it may never be idle
            if now < self._try_at or (self._frontier.states.new and not idle):
                return False
            self._try_at = now + 0.5 + (len(self._pages) + 10 * len(self._table)) / 2000
        elif not idle:
            return False
        if not self._has_news and self._table.writes == self._reviewed:
            return False
        self._has_news, self._reviewed = False, self._table.writes
        added = self._try(now)
        return self._review_indexes(now) or added

    def _try(self, now: float) -> bool:
        if not self._candidates:
            return False
        stored, tried = stored_by_host(self._frontier), defaultdict(list)
        for source in self._table:
            tried[source.host].append(source)
        targets = set(self._pages["target"][self._pages["target"] != 0].tolist())
        unread = sum(not source.read_at for source in self._table.found())
        room = int(min(max(BUDGET_SHARE * most_fetches(self._frontier), 1), MOST_AT_ONCE)) - unread
        chosen: list[Candidate] = []
        unfinished: set[int] = set()
        # A single run reads its lists whatever any source says.
        lists = (
            np.zeros(len(self._pages), bool) if self._policy.continuous else are_lists(self._pages)
        )
        for host in sorted(self._candidates.keys() & stored, key=stored.__getitem__, reverse=True):
            record = _record(tried[host], stored[host], now)
            candidates = self._candidates[host].values() if record.has_trials else ()
            waiting = [x for x in candidates if self._may_try(x, stored[host], targets, now)]
            waiting = waiting and self._of_use(host, waiting, lists)
            unfinished.update(x.above[-1] for x in waiting if x.above)
            if waiting and len(chosen) < room:
                chosen += self._choose(host, waiting, record)[: room - len(chosen)]
        # Candidates are not stored, and in the next run a 304 would not bring them back.
        for index in filter(self._table.used, self._listed):
            self._table.update(index, needs_body=index in unfinished)
        for candidate in chosen:
            self._table.add(candidate, was_found=True, fault="", strikes=0)
            self._polls.date(candidate)
        return bool(chosen)

    def _may_try(self, candidate: Candidate, pages: int, targets: set[int], now: float) -> bool:
        key, known = candidate.key, self._table.get(candidate.key)
        if candidate.above and not self._table.used(candidate.above[-1]):
            return False
        if known and (known.is_used or rests(known, pages, now)):
            return False
        is_page = key in targets or self._pages.find(key) is not None
        return not (is_page or self._policy.blocking(candidate.url))

    def _of_use(self, host: int, waiting: list[Candidate], lists: Bools) -> list[Candidate]:
        """Return the sources of a host that could spare fetches, or only its best log."""
        rows = np.flatnonzero((self._pages["host"] == host) & is_stored(self._pages["flags"]))
        pages = self._pages.take(rows[~lists[rows]])
        served, logged = are_served(self._frontier, pages), is_left_to_log(pages)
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

    def _choose(self, host: int, waiting: list[Candidate], record: _Record) -> list[Candidate]:
        # A feed names few pages, and those are likely to be in a sitemap too.
        sitemaps = [x for x in waiting if not x.is_feed]
        most = record.next_trials if sitemaps else min(record.next_trials, record.feed_trials)
        if not most:
            return []
        # A feed whose URL is like a page's is more likely that page's own than the site's.
        waiting, pages = (sitemaps, self._sample(host)) if sitemaps else (waiting, [])
        order = trials.by_promise([x.url for x in waiting], pages, record.useful, record.useless)
        # Those that were never tried go first.
        order.sort(key=lambda n: self._table.get(waiting[n].key) is not None)
        return [waiting[n] for n in order[:most]]

    def _review_indexes(self, now: float) -> bool:
        """Drop the indexes that have no sitemap in use, and none that is yet to be tried."""
        found, useless = self._table.found(), []
        fruitful = {source.index for source in found}
        for index in (x for x in found if x.is_index and x.key not in fruitful):
            if index.key not in self._listed:
                self._table.update(index.key, needs_body=True)
            elif index.read_at and not index.needs_body:
                useless.append(index)
        self._verdicts.drop(useless, Fault.UNRELATED, now)
        return bool(useless)

    def _withdraw(self, listed: Listed) -> None:
        """Forget an index's earlier candidates, since it has listed all of them anew."""
        for known in self._candidates.values():
            for key in [key for key, x in known.items() if x.above[-1:] == (listed.parent,)]:
                del known[key]

    def _sample(self, host: int) -> list[str]:
        keys = self._pages["key"][is_stored(self._pages["flags"]) & (self._pages["host"] == host)]
        found = self._store.find(keys[:: len(keys) // SAMPLED_PAGES + 1].tolist())
        return [detail.url for _, detail in found.values()]


def _record(sources: list[Source], pages: int, now: float) -> _Record:
    live = [x for x in sources if x.is_found]
    useful = [x for x in live if x.read_at and not (x.is_index or x.strikes)]
    useless = [x for x in sources if x.fault and Fault(x.fault).wastes_trial]
    proven = {key for source in useful for key in (source.key, *source.above)}
    spent = [x for x in useless if rests(x, pages, now)]
    spent += [x for x in live if x.key not in proven]
    unread = sum(not x.read_at for x in live)
    left = trials.allowed_trials(pages) - len(spent)
    return _Record(
        [x.url for x in useful],
        [x.url for x in useless],
        left + unread > 0,
        # Each verdict guides the next choice, so the first trials are made one by one.
        max(min(left, 1 + len(useful) + len(useless) // 4 - unread), 0),
        max(MOST_FEED_TRIALS - sum(x.is_feed for x in spent), 0),
    )
