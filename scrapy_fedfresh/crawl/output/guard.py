"""Keeps items from the pipelines until the coordinator has found their changes harmless."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from scrapy_fedfresh.change.faults import Fault
from scrapy_fedfresh.coordinator.messages import Doubt, Loss, Reply, Verdict
from scrapy_fedfresh.crawl.batcher import Batcher
from scrapy_fedfresh.crawl.responses.reuse import Reuse
from scrapy_fedfresh.crawl.tracker import TrackedRequest
from scrapy_fedfresh.crawl.visit import Visit


class Guard:
    def __init__(self, limit: float, batcher: Batcher, reuse: Reuse) -> None:
        self._limit = limit
        self._batcher = batcher
        self._reuse = reuse
        self._known: dict[int, set[Fault]] = {}
        self._waiters: Counter[int] = Counter()  # by the key of a page
        self._verdicts: dict[int, Verdict] = {}

    def hear(self, reply: Reply) -> None:
        self._known = reply.faults
        self._verdicts |= {key: x for key, x in reply.verdicts.items() if key in self._waiters}

    def faults(self, visit: Visit) -> dict[Fault, int]:
        """Return what is wrong with the fields of a visit's items, and has yet to be judged."""
        lease, comparison = visit.lease, visit.comparison
        if not (lease and comparison and self._limit < 1):
            return {}
        faults = comparison.field_faults(self._limit)
        if not comparison.had_items and (known := self._known.get(int(lease.page["host"]))):
            if not visit.is_reuse and any(fault.kind == "same" for fault in known):
                known = known | {x for x in comparison.wordings() if x.with_any_words() in known}
            faults = {fault: 0 for fault in known if comparison.shows(fault)}
        return {fault: x for fault, x in faults.items() if fault not in visit.trace.harmless}

    async def clears(self, tracked: TrackedRequest, faults: dict[Fault, int]) -> bool:
        visit, comparison, fetch = tracked.visit, tracked.visit.comparison, tracked.visit.fetch
        assert comparison is not None
        assert fetch is not None
        if visit.lease and visit.lease.lacks_context:
            return False  # the response is the same as before, so the fault is this run's
        if visit.key not in self._waiters:
            names = {fault: comparison.field_name(fault) for fault in faults}
            self._batcher.report.doubts.append(
                Doubt(visit.key, Loss.PARTIAL, 0, faults, names, fetch.at, reused=visit.is_reuse)
            )
            self._reuse.let_others_go(visit)
        with self._waiting(tracked), comparison.keeping_latest():
            is_up = await self._batcher.committed()
            while is_up and visit.key not in self._verdicts:
                is_up = await self._batcher.committed(hurry=False)
            is_clear = self._verdicts.get(visit.key) is Verdict.CHANGE
        visit.trace.harmless.update(faults if is_clear else ())
        return is_clear

    @contextmanager
    def _waiting(self, tracked: TrackedRequest) -> Iterator[None]:
        key, tracked.awaits_verdict = tracked.visit.key, True
        self._waiters[key] += 1
        try:
            yield
        finally:
            tracked.awaits_verdict = False
            self._waiters[key] -= 1
            if not self._waiters[key]:
                del self._waiters[key]
                self._verdicts.pop(key, None)
