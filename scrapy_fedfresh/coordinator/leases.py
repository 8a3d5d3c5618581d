"""Hands pages to the event loop with all that their visits need, and takes leases back."""

from itertools import chain

import numpy as np

from scrapy_fedfresh.coordinator.messages import Lease, Report
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.frontier.ancestors import Mark
from scrapy_fedfresh.frontier.reuse import Reuses
from scrapy_fedfresh.graph.pages import Flag, Outcome, is_shelved
from scrapy_fedfresh.graph.reach import Stamp
from scrapy_fedfresh.graph.reasons import IN_FULL, Reason
from scrapy_fedfresh.model.columns import Rows
from scrapy_fedfresh.storage.schema import PageRecord

REUSED_BYTES = 2 * 2**20  # at a time


class Leases:
    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._frontier = transaction.frontier
        self._pages = transaction.frontier.pages
        self._reuses = Reuses(transaction.frontier)
        self._first: set[int] = set()  # keys that this process has flagged as sent

    def grant(self, rows: Rows, now: float) -> list[Lease]:
        """Lease pages to be fetched."""
        leases, refused = self._lease(rows, now, reuse=False)
        self._frontier.release(refused)
        ancestors = self._frontier.ancestors
        for row, lease in leases.items():
            lease.needs_body = ancestors.needs_body(row)
            # In a whole run the ancestors have just had their turn, as under stock Scrapy.
            may_renew = not (lease.whole and lease.yielded)
            lease.renewable = may_renew and ancestors.can_renew(row, now)
            lease.has_context = ancestors.has_context(int(lease.page["host"]))
            if not lease.flags & (Flag.FETCHED | Flag.GONE | Flag.SENT):
                self._first.add(lease.key)
                self._pages.peek(lease.key)["flags"] = lease.flags | Flag.SENT
        may_be_unmodified = (x for x in leases.values() if x.record.etag or x.record.last_modified)
        self._add_responses([x for x in may_be_unmodified if x.whole and not x.reasons & IN_FULL])
        return list(leases.values())

    def grant_reuse(self, most: int, now: float) -> list[Lease]:
        """Lease pages that a whole run has reached, and has no fetch for."""
        rows = self._reuses.take(most, now, self._transaction.router.are_held)
        # Responses are held in memory until their visits end.
        fits = np.cumsum(sizes := self._pages["size_bytes"][rows]) - sizes < REUSED_BYTES
        self._frontier.end_reuse(rows[~fits], 0)
        leases, refused = self._lease(rows[fits], now, reuse=True)
        self._frontier.end_reuse(refused, 0)
        reach, policy = self._frontier.reach, self._frontier.policy
        for row, lease in leases.items():
            lease.lacks_context = self._reuses.lacks_context(row)
            may_fetch = self._frontier.limits.revisit[lease.page["rule"]] or policy.snapshot
            has_had_fetch = lease.page["failures"] or reach.has(row, Stamp.SENT_BACK)
            lease.last_chance = bool(
                has_had_fetch or is_shelved(lease.page["flags"]) or not may_fetch
            )
        self._add_responses(list(leases.values()))
        return list(leases.values())

    def need_commit(self, leases: list[Lease]) -> bool:
        """A new page's items wait for no commit, so that it has been sent is stored before."""
        return any(lease.key in self._first for lease in leases)

    def take_back(self, report: Report, lost: set[int], now: float) -> None:
        """End the leases that have no result, and those that have passed to another worker."""
        pages, frontier = self._pages, self._frontier
        if lost:
            self._leave_out(report, lost)
        self._end_reuses(report, now)
        if report.returned:
            frontier.release(pages.rows(report.returned))
            unsent = self._first.intersection(report.returned)
            pages.set_bits("flags", pages.rows(unsent), off=Flag.SENT)
        for lease in report.renewals:
            frontier.renew(pages.peek(lease.key).row, lease.at)
        if report.refused:  # any that was fetched is a copy of a page that stays
            self._transaction.drop(pages.rows(report.refused), now, log=False)
        renewed = [lease.key for lease in report.renewals]
        if self._transaction.store.is_shared and frontier.reach.is_on:  # or others would reuse them
            frontier.ask(pages.rows(renewed), Reason.NO_RESPONSE)
        self._transaction.batch.released += report.returned + report.refused + renewed
        for result in report.results:
            if result.key in self._first or result.outcome != Outcome.FAILED:
                self._first.discard(result.key)
                result.clear_flags |= Flag.SENT

    def _lease(self, rows: Rows, now: float, *, reuse: bool) -> tuple[dict[int, Lease], Rows]:
        """Return the leases by row, and the rows for which another worker was quicker."""
        if not len(rows):
            return {}, rows
        pages, frontier, leases = self._pages.take(rows), self._frontier, {}
        keys, ancestors, reach = pages["key"].tolist(), frontier.ancestors, frontier.reach
        details = self._transaction.store.lease(keys, paid=not reuse)
        for row, key, page in zip(rows.tolist(), keys, pages, strict=True):
            if (detail := details.get(key)) is None:
                continue
            record = PageRecord.unpack(detail.record)
            lease = leases[row] = Lease(key, detail.url, detail.request, record, page, now)
            lease.whole, lease.reuse = reach.is_on, reuse
            lease.yielded = ancestors.has(row, Mark.YIELDED)
            was_read = ancestors.has(row, Mark.SEEN) and not ancestors.has(row, Mark.FAILED)
            was_read |= reach.has(row, Stamp.REUSED) and bool(lease.flags & Flag.FETCHED)
            if self._transaction.store.is_shared:  # each worker runs the context pages
                was_read = was_read or bool(page["fetched_at"] >= ancestors.began_at)
            if frontier.policy.full and 0 < page["fetched_at"] < ancestors.began_at:
                lease.reasons |= int(Reason.FULL)  # which the row of another shard's page lacks
            lease.repeated = was_read and not frontier.policy.continuous
        return leases, rows[[key not in details for key in keys]]

    def _add_responses(self, leases: list[Lease]) -> None:
        if digests := {x.key: x.record.responses for x in leases if x.record.responses > 0}:
            found = self._transaction.responses.get(digests)
            for lease in leases:
                lease.responses = found.get(lease.key)

    def _end_reuses(self, report: Report, now: float) -> None:
        pages, frontier, transaction = self._pages, self._frontier, self._transaction
        if report.reused:
            transaction.end_reuse(pages.rows(report.reused))
        if report.unmade:
            rows = pages.rows(report.unmade)
            pages.set("retry_at", rows, now + frontier.planner.back_off_s(pages.take(rows)))
            linked = rows[pages["flags"][rows] & Flag.UNLINKED == 0]
            frontier.ask(pages.rows(pages["parent"][linked].tolist()), Reason.NEW_DATA)
        if report.carried or report.unmade:
            transaction.note_passed(rows := pages.rows(report.carried + report.unmade))
            frontier.end_reuse(rows, Stamp.PASSED)
        if report.sent_back:
            frontier.end_reuse(rows := pages.rows(report.sent_back), Stamp.SENT_BACK)
            frontier.ask(rows, Reason.NO_RESPONSE)
        if report.postponed:
            frontier.end_reuse(pages.rows(report.postponed), 0)
        transaction.batch.released += chain(*_without_results(report))

    def _leave_out(self, report: Report, lost: set[int]) -> None:
        ended = [result.key for result in report.results if result.key in lost]
        report.links = [link for link in report.links if link.parent not in lost]
        report.results = [result for result in report.results if result.key not in lost]
        report.emitting = {key: x for key, x in report.emitting.items() if key not in lost}
        for keys in _without_results(report):
            ended += lost.intersection(keys)
            keys[:] = [key for key in keys if key not in lost]
        rows = self._pages.rows(ended)
        self._frontier.planner.end_visits(rows, self._pages.take(rows), fetched=True)
        self._frontier.stop_waiting_for(rows)
        lost.difference_update(ended, report.returned)


def _without_results(report: Report) -> tuple[list[int], ...]:
    return report.reused, report.carried, report.sent_back, report.postponed, report.unmade
