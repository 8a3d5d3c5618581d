"""The items that no page yields: those of ``Spider.start``, and of steps that belong to no page.

They belong to the run, which is one more visit. Its lease is made here, from the run's own record,
so its items are compared, followed through the pipelines and claimed as a page's are.

The visit is saved when the start is over, so that its items are in the dataset before any page's
loss of them is judged. A single run saves it again when it has finished, and only that removes
items. A continuous crawl never finishes, so there the first save removes them, and items that come
later make visits that only add.
"""

import os
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from time import time

import numpy as np
from msgspec.structs import replace
from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.http import Response

from scrapy_fedfresh.change import Comparison, Detection
from scrapy_fedfresh.coordinator.coordinator import Coordinator
from scrapy_fedfresh.coordinator.messages import Lease, Result, RunReport
from scrapy_fedfresh.crawl.batcher import Batcher
from scrapy_fedfresh.crawl.log import Warnings
from scrapy_fedfresh.crawl.output.media import Media
from scrapy_fedfresh.crawl.requests.classifier import RequestClassifier
from scrapy_fedfresh.crawl.scrapy_internals import wrap_item_processing
from scrapy_fedfresh.crawl.tracker import Tracker
from scrapy_fedfresh.crawl.visit import Event, Fetch, State, Visit
from scrapy_fedfresh.graph.pages import PAGE, RUN, Flag, Outcome
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.storage.schema import RUN_RECORD, PageRecord, RunRecord

#: In place of a page's URL.
ORIGIN = "Spider.start"


@dataclass(eq=False)
class RunItems:
    _crawler: Crawler
    _detection: Detection
    _pipelines_digest: int | None
    _coordinator: Coordinator
    _batcher: Batcher
    _tracker: Tracker
    _requests: RequestClassifier
    _media: Media
    _warnings: Warnings
    #: Each adds to the result of a visit, given the state in which that is.
    _additions: Sequence[Callable[[Result, Visit, State], None]]
    #: Says whether a feed or a pipeline may still hold the items of a visit.
    _is_awaited: Callable[[int], bool]

    def __post_init__(self) -> None:
        stored = RUN_RECORD.read(self._coordinator) or RunRecord()
        items, run = self._coordinator.items, self._coordinator.run
        self.began_at = time()
        self._refills = items.writer.head.refills if items else None
        self._passed_pipelines = stored.pipelines
        self._worker = os.urandom(6).hex()
        # The workers of this run may yet deliver what they have emitted.
        self._failed_workers = [x for x, name in stored.undelivered.items() if name != run]
        self._is_marked = False  # the record names this worker as undelivered
        self._has_lost_items = False
        self._in_pipelines: Counter[int] = Counter()  # items of ``Spider.start``, by id
        is_owed = bool(self._failed_workers) or stored.pipelines != self._pipelines_digest
        flags = Flag.FETCHED * bool(stored.page) | Flag.UNDELIVERED * is_owed
        flags |= Flag.INDEXED * (stored.refills == self._refills)
        self._begin(PageRecord.unpack(stored.page), flags, may_remove=True)

    @property
    def visit(self) -> Visit:
        return self._visit

    @property
    def is_busy(self) -> bool:
        return bool(self._in_pipelines)

    def open(self) -> None:
        wrap_item_processing(self._crawler, self._process)
        self._crawler.signals.connect(self._item_error, signals.item_error)

    def follow(self, item: object) -> None:
        """Note that an item of ``Spider.start`` is on its way to the pipelines."""
        self._in_pipelines[id(item)] += 1

    def step_ended(self, visit: Visit) -> None:
        """Hear of steps that belong to no page. One that failed says nothing of its items."""
        self._may_remove &= not (visit.has_failed or visit.trace.was_cut_short)

    def update(self) -> None:
        """Call this just before a report leaves."""
        is_continuous = self._coordinator.policy.continuous
        if (is_continuous or not self._is_saved) and self._is_quiet():
            self._save(is_last=is_continuous, is_whole=is_continuous)
        self._report_delivery()

    def finish(self) -> bool:
        """Hear that a single run has nothing more to do, and say whether this gives it more."""
        return self._save(is_last=True, is_whole=True)

    async def close(self) -> None:
        """Call this when the pipelines and the feeds have been closed."""
        self._has_lost_items |= self._visit.emitted and (self.is_busy or self._has_open_steps())
        self._save(is_last=True, is_whole=False)
        self._report_delivery()

    def _begin(self, record: PageRecord, flags: int, *, may_remove: bool) -> None:
        (page,) = np.zeros(1, PAGE)
        page["key"], page["flags"] = RUN, flags
        page["reasons"] = Reason.UNDELIVERED * bool(flags & Flag.UNDELIVERED)
        self._lease = Lease(RUN, ORIGIN, b"", record, page)
        self._comparison = Comparison(self._detection, record.version)
        self._visit = self._tracker.run = Visit(RUN, self._lease)
        self._visit.receive(Event.BODY, Fetch(Response("data:,"), time(), self._comparison))
        self._may_remove, self._is_saved, self._is_emitting = may_remove, False, False

    @property
    def _had_items(self) -> bool:
        is_owed = self._visit.is_revisit and self._visit.had(Flag.UNDELIVERED)
        return self._comparison.had_items or bool(self._lease.record.items) or is_owed

    def _is_quiet(self) -> bool:
        if not (self._comparison.has_items or (self._may_remove and self._had_items)):
            return False  # as for most spiders, which then pay for no look at the requests
        return not (self._requests.starting or self.is_busy or self._has_open_steps())

    def _has_open_steps(self) -> bool:
        return any(tracked.visit.lease is None for tracked in self._tracker)

    def _save(self, *, is_last: bool, is_whole: bool) -> bool:
        """Report what the visit has yielded so far, and say whether there was anything to."""
        visit, lease = self._visit, self._lease
        is_whole &= self._may_remove and self._requests.knows_start and not visit.has_failed
        has_items = self._comparison.has_items or self._had_items
        has_news = visit.emitted or (is_whole and has_items)
        if has_news:
            # A part that has been emitted replaces the stored version, and what that lacks is
            # emitted when it next comes. So nothing is owed from earlier runs any more.
            is_sound = not visit.has_failed
            result = self._result(is_whole=is_whole, is_sound=is_sound)
            report = RunReport(result, lease.record.items)
            lease.record, lease.flags = result.record, lease.flags | result.set_flags
            if is_sound:
                report.delivered = self._failed_workers
                self._passed_pipelines = self._pipelines_digest
            report.refills = self._refills if visit.had(Flag.INDEXED) else None
            report.pipelines = self._passed_pipelines
            self._batcher.report.run.append(report)
        self._is_saved = True
        self._has_lost_items |= visit.has_failed and visit.emitted
        if is_last:
            flags = lease.flags & ~(Flag.UNDELIVERED * has_news)
            flags |= Flag.FETCHED * bool(lease.record.version)
            self._begin(lease.record, flags, may_remove=False)
        return has_news

    def _result(self, *, is_whole: bool, is_sound: bool) -> Result:
        visit, verdict = self._visit, self._comparison.finish()
        for note in verdict.notes:
            self._warnings.once(note, ORIGIN)
        record = replace(self._lease.record, files=self._media.record(visit))
        if is_sound:
            record.version = verdict.version
        result = Result(RUN, time(), Outcome.CHANGED, record, incomplete=not is_whole)
        for add_to in self._additions:
            add_to(result, visit, visit.state)
        return result

    def _report_delivery(self) -> None:
        """Keep this worker in the record for as long as a crash could lose items that it emits."""
        report = self._batcher.report
        self._is_emitting |= report.emitting.pop(RUN, None) is not None or self._visit.emitted
        is_owing = self._is_emitting or self._has_lost_items or self._is_awaited(RUN)
        if is_owing and not self._is_marked:
            report.run.append(RunReport(undelivered={self._worker: self._coordinator.run}))
        elif self._is_marked and not is_owing:
            report.run.append(RunReport(delivered=[self._worker]))
        self._is_marked = is_owing

    async def _process(self, item: object, process: Callable[[], Awaitable[None]]) -> None:
        if id(item) not in self._in_pipelines:
            return await process()
        try:
            return await process()
        finally:
            self._in_pipelines[id(item)] -= 1
            if not self._in_pipelines[id(item)]:
                del self._in_pipelines[id(item)]
            if not self._in_pipelines:
                self._batcher.hurry()

    def _item_error(self, response: object) -> None:
        if self._tracker.owner_of(response) is self._visit:
            self._visit.handle(Event.OUTPUT_LOST)
