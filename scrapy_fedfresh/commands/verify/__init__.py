"""``scrapy fedfresh verify``: a stock crawl's items, set against the stored versions.

``stock`` runs the spider without the add-on and with nothing that delivers items, and tells the
``recorder`` of every request and output. The recorder sorts those into pages as a crawl would, and
compares each page with its stored version. Under ``--offline``, ``offline`` answers the requests
from stored responses. Afterwards ``findings`` lists the differences, less the items that only
moved, and ``causes`` gives each a likely cause, for which ``cards`` has watched the lists.
"""

import argparse
import sys
from collections import defaultdict
from contextlib import redirect_stdout
from time import time
from typing import Any

from scrapy.settings import Settings

from scrapy_fedfresh.commands.experiments import progress_bar
from scrapy_fedfresh.commands.printing import counted, plain, print_json, print_table
from scrapy_fedfresh.commands.state import State, add_spider_options, opened
from scrapy_fedfresh.commands.verify.findings import findings
from scrapy_fedfresh.commands.verify.recorder import NOT_STORED, Recorder
from scrapy_fedfresh.commands.verify.stock import crawl
from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.settings.values import parse_count

DISAGREES = 3

_HEADINGS = {
    "missing": "Items are missing",
    "extra": "Items are extra",
    "out_of_date": "Items are out of date",
    "unchecked": "Could not be checked",
}


def add_options(parser: argparse.ArgumentParser) -> None:
    add_spider_options(parser)
    parser.add_argument(
        "--limit", type=parse_count, metavar="N", help="fetch at most N pages, with their steps"
    )
    parser.add_argument(
        "--offline",
        action="store_true",
        help="send no request: show what the present code makes of the stored responses",
    )


def run(opts: argparse.Namespace, settings: Settings) -> int:
    with opened(opts, settings) as state:
        report = findings(state, _record(state, opts, settings), time())
    if opts.json:
        print_json(report)
    else:
        _print(report)
    return 0 if report["agrees"] else DISAGREES


def _record(state: State, opts: argparse.Namespace, settings: Settings) -> Recorder:
    if getattr(state.spider_class, "name", None) != state.spider:
        raise FedfreshError(
            f"There is no spider called {state.spider!r} in the project, so it cannot be run. "
            "Add its module to SPIDER_MODULES."
        )
    # A spider that prints must not spoil the report.
    with progress_bar() as progress, redirect_stdout(sys.stderr):
        task = progress.add_task("Verifying")
        recorder = Recorder(
            state,
            opts.limit,
            lambda done, total: progress.update(task, completed=done, total=total),
            offline=opts.offline,
        )
        crawl(state.spider_class, dict(opts.spider_arguments), settings, recorder)
    if recorder.finish_reason == "shutdown":
        raise KeyboardInterrupt
    if recorder.finish_reason is None:
        raise FedfreshError("The spider could not be started. Correct the error that is logged.")
    if all(page.failure for page in recorder.pages) and not recorder.run.items:
        if any(page.failure == NOT_STORED for page in (*recorder.pages, recorder.run)):
            raise FedfreshError(
                "No page could be checked: the start requests have no stored responses. A crawl "
                "with FEDFRESH_WHOLE_RUN stores them, but for a login's. Verify without --offline."
            )
        why = next((f"{x.url} failed ({x.failure})" for x in recorder.pages), "none was requested")
        raise FedfreshError(
            f"No page could be checked: {why}. See whether the spider runs, with `-L INFO`."
        )
    return recorder


def _print(report: dict[str, Any]) -> None:
    for kind, heading in _HEADINGS.items():
        by_cause = defaultdict(list)
        for page in report[kind]:
            by_cause[page["cause"], page["cure"]].append(page)
        for (cause, cure), pages in by_cause.items():
            print(f"{heading}: {counted(len(pages), 'page')}")
            print_table(((page["url"], _difference(page)) for page in pages), indent="  ")
            print(f"  Likely cause: {plain(cause)}\n  Cure: {plain(cure)}\n")
    for note in report["notes"]:
        print(f"{plain(note)}.\n")

    differing = sum(len(report[kind]) for kind in ("missing", "extra", "out_of_date"))
    shares = {how: report[f"{how}_freshness"] for how in ("true", "estimated")}
    rows = {
        "Checked": counted(report["checked"], "page")
        + ("" if report["complete"] else ", before the run was cut short"),
        "Moved": report["items_moved"] and f"{counted(report['items_moved'], 'item')}, unchanged",
        "Kept": report["kept"] and counted(report["kept"], "unlinked page"),
        "Freshness": ", ".join(f"{x:.1%} {how}" for how, x in shares.items() if x is not None),
        "Result": f"differences on {counted(differing, 'page')}" if differing else "all agree",
    }
    print_table((name, value) for name, value in rows.items() if value)


def _difference(page: dict[str, Any]) -> str:
    if page["fields"]:
        return ", ".join(page["fields"])
    counts = {"missing": page["items_missing"], "extra": page["items_extra"]}
    return ", ".join(f"{counted(count, 'item')} {how}" for how, count in counts.items() if count)
