"""Stores what the run itself has yielded, as a page's row and record do for a page.

The record is a document, so it takes no budget, no plan and no count of pages sees it, and on
shards it is committed together with the dataset. Nobody holds a lease on it: each worker runs
``Spider.start``, and adds its own changes to whatever the others have stored.
"""

from collections import Counter

from msgspec.structs import replace

from scrapy_fedfresh.coordinator.items import PageItems
from scrapy_fedfresh.coordinator.messages import RunReport
from scrapy_fedfresh.dataset.claims import KEYLESS, pack_claims, unpack_claims
from scrapy_fedfresh.graph.pages import RUN
from scrapy_fedfresh.storage.base import Batch, Store
from scrapy_fedfresh.storage.schema import RUN_RECORD, PageRecord, RunRecord


class RunRecordWriter:
    def __init__(self, store: Store, items: PageItems | None) -> None:
        self._store = store
        self._items = items
        self._reports: list[RunReport] = []

    def take(self, reports: list[RunReport]) -> None:
        self._reports += reports
        for result in (report.result for report in reports):
            if result and result.items and self._items:
                self._items.claim_for_run(result.items)

    def write(self, batch: Batch) -> None:
        """Call this before the dataset is written to the batch, and again if that is outdated."""
        if self._reports:
            stored = self._store.document(RUN_RECORD.name)
            record = RunRecord() if stored is None else RUN_RECORD.decode(stored)
            for report in self._reports:
                _apply(report, record)
            RUN_RECORD.put(batch.documents, record)
            batch.expected[RUN_RECORD.name] = stored

    def note_misinformed(self, batch: Batch) -> None:
        """Have the next run emit all its items, if it has claimed one that the dataset lacks."""
        if self._reports and self._items and self._items.is_misinformed(RUN):
            record = RUN_RECORD.decode(batch.documents[RUN_RECORD.name])
            RUN_RECORD.put(batch.documents, replace(record, pipelines=None))

    def committed(self) -> None:
        self._reports = []


def _apply(report: RunReport, record: RunRecord) -> None:
    for worker in report.delivered:
        record.undelivered.pop(worker, None)
    record.undelivered |= report.undelivered
    if (result := report.result) is None:
        return
    stored = PageRecord.unpack(record.page).items
    theirs, before, ours = (
        Counter(unpack_claims(claims)) for claims in (stored, report.before, result.record.items)
    )
    merged = theirs - (before - ours) + ((ours - before) - (theirs - before))
    if result.items:  # another worker may have counted the same items
        was_counted = record.refills == report.refills
        result.items.more_keyless = _keyless(merged) - _keyless(theirs) * was_counted
    record.page = replace(result.record, items=pack_claims(merged.elements())).pack()
    record.refills, record.pipelines = report.refills, report.pipelines


def _keyless(claims: Counter[tuple[int, int]]) -> int:
    return sum(count for (_, entry), count in claims.items() if entry == KEYLESS)
