"""Makes a record of this run from the stats and the coordinator's tally, and stores it."""

from contextlib import suppress
from dataclasses import dataclass
from time import time
from uuid import uuid4

from scrapy.crawler import Crawler
from scrapy.utils.asyncio import run_in_thread

from scrapy_fedfresh.coordinator.coordinator import Coordinator
from scrapy_fedfresh.coordinator.merges import Merge
from scrapy_fedfresh.coordinator.messages import Report
from scrapy_fedfresh.crawl.batcher import Batcher
from scrapy_fedfresh.crawl.responses.reuse import Reuse
from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.monitoring.runs import cause, describe, read_runs, stock_requests, with_part
from scrapy_fedfresh.storage.schema import RUNS, Run, Runs

_STATS = {
    "requests": "downloader/request_count",
    "own_requests": "fedfresh/hints/polls",
    "not_modified": "fedfresh/not_modified",
    "new": "fedfresh/fetches/new",
    "changed": "fedfresh/fetches/changed",
    "gone": "fedfresh/fetches/gone",
    "failed": "fedfresh/fetches/failed",
    "items_emitted": "fedfresh/items/emitted",
    "items_added": "fedfresh/items/added",
    "items_changed": "fedfresh/items/changed",
    "items_removed": "fedfresh/items/removed",
}


@dataclass(eq=False)
class RunMeter:
    _crawler: Crawler
    _coordinator: Coordinator
    _batcher: Batcher
    _reuse: Reuse

    def __post_init__(self) -> None:
        #: What the closing line says of the run, once that has ended.
        self.sentences: list[str] = []
        self._stats = self._crawler.stats
        self._worker = uuid4().hex[:12]
        self._began_at = time()
        self._saved: dict[str, int] = {}

    def report(self, report: Report, save: bool) -> None:
        """A continuous crawl has no end to wait for. No exchange is under way during this call."""
        if save and self._coordinator.policy.continuous:
            run = self._run(cut_short=False)
            if run.counts != self._saved:
                self._saved = run.counts
                report.merges.append(_merge(run))

    async def finish(self) -> None:
        """Call this after the last commit, whose events it counts."""
        reason = self._stats.get_value("finish_reason", "finished")
        is_whole = reason == "finished" or self._coordinator.policy.continuous
        runs = [self._run(cut_short=self._batcher.broken or not is_whole)]
        if not self._batcher.broken:
            with suppress(FedfreshError):  # the run's work is stored, and only its figures are lost
                runs = await run_in_thread(self._store, runs[0]) + runs
        run, is_part = runs[-1], self._coordinator.has_peers
        self.sentences = describe(runs, is_part=is_part)
        self._stats.set_value("fedfresh/run/requests", run.count("requests"))
        self._stats.set_value("fedfresh/run/sampled", run.count("sampled"))
        self._stats.set_value("fedfresh/run/out_of_date", run.count("out_of_date"))
        if not (is_part or run.cut_short):
            self._stats.set_value("fedfresh/run/stock_requests", stock_requests(run))
            if why := cause(runs):
                self._stats.set_value("fedfresh/run/cause", why)

    def _store(self, run: Run) -> list[Run]:
        """Return the earlier runs."""
        with self._coordinator.lock:
            _merge(run).commit(self._coordinator.store)
            return [x for x in read_runs(self._coordinator.store) if x.name != run.name]

    def _run(self, *, cut_short: bool) -> Run:
        coordinator, summary = self._coordinator, self._coordinator.summary
        counts = {name: self._stats.get_value(stat, 0) for name, stat in _STATS.items()}
        # The HTTP cache's answers count as requests, and leave their pages unvisited.
        counts["own_requests"] += self._stats.get_value("fedfresh/fetches/cached", 0)
        counts |= dict(coordinator.tally.counts, replayed=self._reuse.replayed)
        return Run(
            name=coordinator.run or self._worker,
            worker=self._worker,
            began_at=self._began_at,
            ended_at=time(),
            continuous=coordinator.policy.continuous,
            cut_short=cut_short,
            has_key=coordinator.items is not None,
            pages=summary.pages - summary.gone - summary.unlinked if summary else 0,
            unvisited=summary.unvisited if summary else 0,
            unvisited_extras=summary.unvisited_extras if summary else 0,
            counts={name: count for name, count in counts.items() if count},
            changes=coordinator.tally.changes(),
        )


def _merge(run: Run) -> Merge[Runs]:
    return Merge(RUNS, None, Runs([run]), lambda stored: with_part(stored, run))
