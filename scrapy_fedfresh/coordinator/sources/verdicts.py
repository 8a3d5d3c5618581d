"""Judges the readings of the sources that sites name, and drops those that do not pay."""

import logging
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from scrapy_fedfresh.coordinator.messages import Report
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import is_stored
from scrapy_fedfresh.hints import trials
from scrapy_fedfresh.hints.polls import Poll, Polls
from scrapy_fedfresh.hints.sources import Source, SourceTable, as_rows
from scrapy_fedfresh.hints.trials import Fault
from scrapy_fedfresh.model.columns import Bools, Records, source_id
from scrapy_fedfresh.model.estimator.trust import USEFUL_COVERAGE, is_left_to_index

logger = logging.getLogger(__name__)


class Verdicts:
    def __init__(self, frontier: Frontier, table: SourceTable, polls: Polls) -> None:
        self._frontier, self._pages = frontier, frontier.pages
        self._table = table
        self._polls = polls

    def record(self, poll: Poll, now: float) -> None:
        """Have a reading recorded, and give a found source a strike if it did not pay."""
        key = poll.source.key
        if not ((source := self._table.used(key)) and source.is_found):
            self._polls.record(poll)
            return
        if (fault := self._examine(poll)) and not source.read_at:
            poll.announcement = None  # it is dropped at once, and leaves no trace
            self.drop([source], fault, now)
            self._polls.record(poll)
            return
        self._polls.record(poll)
        source = self._table[key]
        fault = fault or (None if source.is_index else self._fault(source))
        self._table.update(key, strikes=source.strikes + 1 if fault else 0)
        if fault and source.strikes + 1 >= fault.most_strikes:
            self.drop([source], fault, now)

    def drop_duplicates(self, report: Report, now: float) -> None:
        """Drop the found sources that the spider asks for itself, as pages or as steps."""
        for candidate in report.taken:
            known = self._table.get(candidate.key)
            if known is None or not (known.is_used or rests(known, 0, now)):
                self._table.add(candidate, was_found=True, fault="")
        if len(self._table):
            asked = map(
                self._table.used, [x.key for x in report.links] + [x.key for x in report.taken]
            )
            self.drop([x for x in asked if x and x.is_found], Fault.DUPLICATE, now)

    def drop(self, sources: Sequence[Source], fault: Fault, now: float) -> None:
        """Stop reading sources, and all that they lead to."""
        if not (keys := {source.key for source in sources}):
            return
        lost = [x for x in self._table.in_use() if not keys.isdisjoint((x.key, *x.above))]
        self._polls.release_pages(lost)
        stored = stored_by_host(self._frontier)
        for source in lost:
            if source.is_named:
                self._table.retire(source.key, now)
                continue
            drops, pages = source.drops + fault.wastes_trial, stored[source.host]
            self._table.retire(source.key, now, fault=fault.value, drops=drops, pages=pages)
            logger.debug("No longer reading %s: %s.", source.url, fault.description)

    def _examine(self, poll: Poll) -> Fault | None:
        """Say what is wrong with a reading itself."""
        if poll.has_failed:
            return Fault.UNAVAILABLE
        if (said := poll.announcement) is None:
            return None if poll.not_modified else Fault.UNREADABLE
        if said.kind == "unreadable":
            is_large = trials.is_too_large(poll.size_bytes, self._pages["host"] == poll.source.host)
            return Fault.COSTLY if is_large else Fault.UNREADABLE
        if said.kind in ("index", "log"):  # they need name no page
            return None
        rows = self._pages.find_all(np.ascontiguousarray(said.entries["key"]))
        pages = self._pages.take(rows[rows >= 0])
        fault = trials.fault_of_entries(said.entries[rows >= 0], pages, said.read_at)
        if fault or poll.source.read_at:
            return fault
        # Two sitemaps of the same pages would take them from each other, and both seem to pay.
        unserved = np.count_nonzero(~are_served(self._frontier, pages))
        return Fault.COSTLY if unserved < trials.LEAST_PAGES else None

    def _fault(self, source: Source) -> Fault | None:
        """Say why a source does not pay, by the pages that it now vouches for."""
        row = as_rows([source])
        coverage = float(self._frontier.model.trust.of_sources(row).coverage[0])
        if coverage < USEFUL_COVERAGE:
            return Fault.UNRELIABLE
        pages = self._pages.take(np.flatnonzero(self._pages["source"] == source_id(row["key"])))
        vouched = int(trials.is_vouched(pages).sum())
        if vouched < trials.LEAST_PAGES <= len(pages):
            return Fault.UNDATED
        if not trials.pays(vouched * coverage, source.size_bytes):
            return Fault.COSTLY
        if self._frontier.policy.continuous:  # its readings are paced to suit the budget
            return None
        # It cannot spare fetches that a run could never have made.
        spared = vouched * coverage * most_fetches(self._frontier) / len(self._pages)
        readings = 1 - coverage if is_left_to_index(row)[0] else 1
        return None if spared >= trials.LEAST_RETURN * readings else Fault.COSTLY


def rests(source: Source, pages: int, now: float) -> bool:
    """Say whether a source was dropped too lately to be tried on a host of so many pages."""
    has_grown = pages >= trials.GROWTH * source.pages
    if not source.fault or (has_grown and source.fault in (Fault.UNRELATED, Fault.COSTLY)):
        return False
    # A clock that has gone back must not make the wait much longer.
    return abs(now - source.dropped_at) < Fault(source.fault).wait_s(max(source.drops, 1))


def are_served(frontier: Frontier, pages: Records) -> Bools:
    """Say which pages have a good source. Another may well tell of more than a card does."""
    served: Bools = frontier.model.trust.coverage(pages) >= USEFUL_COVERAGE
    served &= pages["channel"] == 0
    return served


def most_fetches(frontier: Frontier) -> float:
    return frontier.bucket.capacity if frontier.policy.budget else math.inf


def stored_by_host(frontier: Frontier) -> Counter[int]:
    """Count each host's pages that may be revisited."""
    pages = frontier.pages
    stored = is_stored(pages["flags"]) & frontier.limits.revisit[pages["rule"]]
    hosts, counts = np.unique(pages["host"][stored], return_counts=True)
    return Counter(dict(zip(hosts.tolist(), counts.tolist(), strict=True)))
