"""Prints each run, and sums the runs up by spider."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from statistics import fmean

from benchmarks.real_sites.cases import case_of
from benchmarks.real_sites.runner import Result, StockResult

#: The days before this one are the first crawl, and the runs that learn from it.
SETTLED_DAY = 3
ESTIMATE = "fedfresh/estimated_freshness"

RUN_LINE = "{:27}{:>5}{:>4}{:>7}{:>9}{:>7}{:>8}{:>6}{:>6}{:>8}{:>6}{:>5}{:>7}{:>9}"
RUN_HEADINGS = RUN_LINE.format(
    *("Spider", "Seed", "Day", "Stock", "Requests", "Trials", "Share"),
    *("Rows", "Wrong", "Missing", "Extra", "Exit", "Errors", "State kB"),
)
STOCK_LINE = "{:18}{:>5}{:>4}{:>9}{:>6}{:>8}{:>6}{:>8}"
STOCK_HEADINGS = STOCK_LINE.format(
    "Spider", "Seed", "Day", "Requests", "Rows", "Changed", "Added", "Removed"
)
SUMMARY_HEADINGS = (
    *("Spider", "Requests against stock's", "Target", "Trials among them", "Second run"),
    *("Wrong rows", "Missing rows", "Extra rows", "Estimate less truth", "Failed runs"),
)


@dataclass(frozen=True)
class Summary:
    """Shares of stock's requests or rows, over all seeds. One is None if no such day was run."""

    spider: str
    requests: float | None
    target: float | None
    meets_target: bool | None
    trials: float | None
    second_run: float | None
    wrong: float | None
    missing: float | None
    extra: float | None
    #: The mean of the add-on's estimate of freshness less the truth, and of that difference's size.
    estimate_bias_points: float | None
    estimate_error_points: float | None
    #: On any day.
    failed_runs: int


def run_line(run: Result) -> str:
    share = f"{run.requests / run.stock_requests:.1%}"
    return RUN_LINE.format(
        *(run.spider, run.seed, run.day, run.stock_requests, run.requests, run.trials, share),
        *(run.rows, run.wrong, run.missing, run.extra),
        *(run.exit_status, run.logged_errors, run.state_bytes // 1000),
    )


def stock_line(run: StockResult) -> str:
    return STOCK_LINE.format(*astuple(run))


def summarise(results: Sequence[Result]) -> list[Summary]:
    by_spider = defaultdict(list)
    for run in results:
        by_spider[run.spider].append(run)
    return [_summary(spider, runs) for spider, runs in by_spider.items()]


def summary_table(summaries: Sequence[Summary]) -> str:
    """Return a table in Markdown, padded so that it reads in a terminal too."""
    rows = [SUMMARY_HEADINGS]
    for each in summaries:
        shares = (each.trials, each.second_run, each.wrong, each.missing, each.extra)
        cells = (_percent(each.requests), _target(each), *map(_percent, shares), _estimate(each))
        rows.append((each.spider, *cells, str(each.failed_runs)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, tuple("-" * width for width in widths))
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def _summary(spider: str, runs: Sequence[Result]) -> Summary:
    settled = [run for run in runs if run.day >= SETTLED_DAY]
    second = [run for run in runs if run.day == 1]
    requests, target = _share(settled, "requests", "stock_requests"), case_of(spider).target
    gaps = [
        100 * (run.stats[ESTIMATE] - run.freshness)
        for run in settled
        if ESTIMATE in run.stats and run.freshness is not None
    ]
    return Summary(
        spider=spider,
        requests=requests,
        target=target,
        meets_target=None if requests is None or target is None else requests <= target,
        trials=_share(settled, "trials", "stock_requests"),
        second_run=_share(second, "requests", "stock_requests"),
        wrong=_share(settled, "wrong", "rows"),
        missing=_share(settled, "missing", "rows"),
        extra=_share(settled, "extra", "rows"),
        estimate_bias_points=fmean(gaps) if gaps else None,
        estimate_error_points=fmean(map(abs, gaps)) if gaps else None,
        failed_runs=sum(run.exit_status != 0 for run in runs),
    )


def _share(runs: Sequence[Result], part: str, whole: str) -> float | None:
    if not runs:
        return None
    return sum(getattr(run, part) for run in runs) / sum(getattr(run, whole) for run in runs)


def _target(summary: Summary) -> str:
    if summary.target is None:
        return "-"
    verdict = {True: ", met", False: ", missed", None: ""}[summary.meets_target]
    return f"{summary.target:.0%}{verdict}"


def _estimate(summary: Summary) -> str:
    if summary.estimate_bias_points is None:
        return "-"
    return f"{summary.estimate_bias_points:+.1f} (size {summary.estimate_error_points:.1f})"


def _percent(share: float | None) -> str:
    if share is None:
        return "-"
    return f"{share:.1%}" if share else "0"
