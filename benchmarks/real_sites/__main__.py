"""Daily crawls of real site software, under stock Scrapy and with this checkout's add-on.

The software is kept in .venv-real-sites, or in the folder that REAL_SITES_CACHE names.
The exit status is 1 if a run with the add-on failed, and 2 if the benchmark itself did.
"""

import argparse
import json
import signal
import sys
import time
from contextlib import closing, nullcontext
from dataclasses import asdict
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.real_sites import report
from benchmarks.real_sites.install import crawler_python
from benchmarks.real_sites.processes import BenchmarkError
from benchmarks.real_sites.rivals import RIVALS
from benchmarks.real_sites.runner import Plan, Result, StockResult, run_site, run_stock
from benchmarks.real_sites.sites import SITES

SPIDERS = [spider for site in SITES.values() for spider in site.spiders]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "scripts/real-sites", description=__doc__, epilog=f"Spiders: {', '.join(SPIDERS)}"
    )
    add = parser.add_argument
    add("--sites", nargs="+", choices=SITES, default=list(SITES), help="(all)")
    add("--spiders", nargs="+", choices=SPIDERS, metavar="SPIDER", help="(all of those sites)")
    add("--days", type=int, default=10, help="how many, with the first crawl as day 0 (10)")
    add("--seeds", nargs="+", type=int, default=[0], metavar="SEED", help="of the edits (0)")
    add("-s", dest="settings", action="append", metavar="NAME=VALUE", help="for the add-on's runs")
    add("--json", type=Path, metavar="FILE", help="write every figure here")
    add("--keep", type=Path, metavar="DIR", help="leave logs, requests, rows and states here")
    add("--python", type=Path, help="crawl with this Python, instead of installing Scrapy")
    add("--stock-only", action="store_true", help="show what changes each day, without the add-on")
    add("--rivals", nargs="+", choices=RIVALS, default=[], help="run these in the add-on's place")
    add("--merge", nargs="+", type=Path, metavar="FILE", help="crawl nothing: sum up --json files")
    options = parser.parse_args()

    available = [spider for name in options.sites for spider in SITES[name].spiders]
    options.spiders = options.spiders or available
    options.settings = options.settings or []
    if strays := set(options.spiders) - set(available):
        parser.error(f"--sites leaves out the site of {min(strays)}")
    if options.stock_only and (options.json or options.merge or options.settings):
        parser.error("--stock-only does not go with --json, --merge or -s")
    if options.days < 1:
        parser.error("--days must be 1 or more")
    if not all("=" in setting for setting in options.settings):
        parser.error("-s takes NAME=VALUE")
    if options.keep and options.keep.exists() and any(options.keep.iterdir()):
        parser.error(f"--keep needs a new or empty folder, and {options.keep} is neither")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json needs a folder that exists, and {options.json.parent} does not")
    return options


def measure(options: argparse.Namespace, folder: Path) -> list[Result | StockResult]:
    python = options.python.absolute() if options.python else crawler_python()
    keeps = bool(options.keep)
    plan = Plan(options.spiders, options.days, options.settings, python, keeps, options.rivals)
    sites = [site for site in SITES.values() if set(site.spiders) & set(options.spiders)]
    if options.stock_only:
        run, headings, line = run_stock, report.STOCK_HEADINGS, report.stock_line
    else:
        run, headings, line = run_site, report.RUN_HEADINGS, report.run_line
    results = []
    for site, seed in product(sites, dict.fromkeys(options.seeds)):
        started = time.monotonic()
        print(headings, flush=True)
        with closing(run(site, seed, folder / f"{site.name}-{seed}", plan)) as runs:
            for result in runs:
                print(line(result), flush=True)
                results.append(result)
        print(f"{site.name} took {time.monotonic() - started:.0f} s\n", flush=True)
    return results


def merge(files: list[Path]) -> list[Result]:
    """Where two files hold the same run, the later file's counts."""
    runs = {}
    for file in files:
        try:
            results = [Result(**run) for run in json.loads(file.read_text())["runs"]]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise BenchmarkError(f"{file} is not a file that --json wrote: {error}") from error
        runs |= {(run.spider, run.seed, run.day): run for run in results}
    return list(runs.values())


def crawl(options: argparse.Namespace) -> list[Result | StockResult]:
    # By default these signals would end this process alone, and leave its servers running.
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    workspace = nullcontext(options.keep) if options.keep else TemporaryDirectory("-real-sites")
    with workspace as folder:
        Path(folder).mkdir(parents=True, exist_ok=True)
        return measure(options, Path(folder).resolve())


def main() -> int:
    options = parse_options()
    try:
        results = merge(options.merge) if options.merge else crawl(options)
    except BenchmarkError as error:
        print(error, file=sys.stderr)
        return 2
    if options.stock_only:
        return 0

    summaries = report.summarise(results)
    print(f"From day {report.SETTLED_DAY} on, but for the second run and the failed runs:\n")
    print(report.summary_table(summaries))
    if options.json:
        figures = {"runs": list(map(asdict, results)), "summary": list(map(asdict, summaries))}
        options.json.write_text(json.dumps(figures, indent=2) + "\n")
    return int(any(summary.failed_runs for summary in summaries))


if __name__ == "__main__":
    sys.exit(main())
