"""Hands pages to the event loop with all that their visits need, and takes leases back."""

from scrapy_fedfresh.coordinator.losses import Losses
from scrapy_fedfresh.coordinator.messages import Lease, Report
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.frontier.ancestors import Mark
from scrapy_fedfresh.frontier.pages import Flag, Outcome
from scrapy_fedfresh.model.columns import Rows
from scrapy_fedfresh.storage.schema import PageRecord


class Leases:
    def __init__(self, transaction: Transaction, losses: Losses) -> None:
        self._transaction = transaction
        self._frontier = transaction.frontier
        self._pages = transaction.frontier.pages
        self._losses = losses
        self._first: set[int] = set()  # keys that this process has flagged as sent

    def grant(self, rows: Rows, now: float) -> list[Lease]:
        if not len(rows):
            return []
        pages, ancestors = self._pages.take(rows), self._frontier.ancestors
        keys = pages["key"].tolist()
        details = self._transaction.store.lease(keys)
        if len(details) < len(keys):
            self._frontier.release(rows[[key not in details for key in keys]])
        leases = []
        for row, key, page in zip(rows.tolist(), keys, pages, strict=True):
            if (detail := details.get(key)) is None:
                continue
            record = PageRecord.unpack(detail.record)
            lease = Lease(key, detail.url, detail.request, record, page, now)
            lease.yielded = ancestors.has(row, Mark.YIELDED)
            was_read = ancestors.has(row, Mark.SEEN) and not ancestors.has(row, Mark.FAILED)
            lease.repeated = was_read and not self._frontier.policy.continuous
            lease.needs_body = ancestors.needs_body(row)
            lease.renewable = not lease.flags & Flag.FOUND and ancestors.can_renew(row, now)
            lease.has_context = ancestors.has_context(int(page["host"]))
            lease.believed = key in self._losses.believed
            self._losses.believed.discard(key)
            if not lease.flags & (Flag.FETCHED | Flag.GONE | Flag.SENT):
                self._first.add(key)
                self._pages.peek(key)["flags"] = lease.flags | Flag.SENT
            leases.append(lease)
        return leases

    def need_commit(self, leases: list[Lease]) -> bool:
        """A new page's items wait for no commit, so that it has been sent is stored before."""
        return any(lease.key in self._first for lease in leases)

    def take_back(self, report: Report, lost: set[int], now: float) -> None:
        """End the leases that have no result, and those that have passed to another worker."""
        pages, frontier = self._pages, self._frontier
        if lost:
            self._leave_out(report, lost)
        if report.returned:
            frontier.release(pages.rows(report.returned))
            unsent = self._first.intersection(report.returned)
            pages.set_bits("flags", pages.rows(unsent), off=Flag.SENT)
        for lease in report.renewals:
            frontier.renew(pages.peek(lease.key).row, lease.at)
        if report.refused:  # any that was fetched is a copy of a page that stays
            self._transaction.drop(pages.rows(report.refused), now, log=False)
        renewed = [lease.key for lease in report.renewals]
        self._transaction.batch.released += report.returned + report.refused + renewed
        for result in report.results:
            if result.key in self._first or result.outcome != Outcome.FAILED:
                self._first.discard(result.key)
                result.clear_flags |= Flag.SENT

    def _leave_out(self, report: Report, lost: set[int]) -> None:
        ended = [result.key for result in report.results if result.key in lost]
        report.links = [link for link in report.links if link.parent not in lost]
        report.results = [result for result in report.results if result.key not in lost]
        report.emitting = [key for key in report.emitting if key not in lost]
        rows = self._pages.rows(ended)
        self._frontier.planner.end_visits(rows, self._pages.take(rows), fetched=True)
        self._frontier.stop_waiting_for(rows)
        lost.difference_update(ended, report.returned)
