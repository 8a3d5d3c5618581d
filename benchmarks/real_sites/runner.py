"""Takes one site through its days: edit it, crawl it both ways, and compare."""

import json
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.real_sites import front
from benchmarks.real_sites.cases import case_of
from benchmarks.real_sites.clock import CRAWL_HOUR, EDIT_HOUR, Clock
from benchmarks.real_sites.crawls import Crawl, Project
from benchmarks.real_sites.processes import free_port
from benchmarks.real_sites.rows import Row, compare, count_wrong, key_of
from benchmarks.real_sites.sites import Site
from benchmarks.real_sites.stock import StockRuns


@dataclass(frozen=True)
class Plan:
    spiders: Sequence[str]
    days: int
    #: Further settings for the add-on's runs, as NAME=VALUE.
    settings: Sequence[str]
    python: Path
    keeps_states: bool
    rivals: Sequence[str] = ()


@dataclass(frozen=True)
class Result:
    """One run with the add-on or a rival, beside stock's on the same day."""

    site: str
    spider: str
    seed: int
    day: int
    stock_requests: int
    requests: int
    #: Those of the requests whose paths no stock run has asked for, such as sitemaps and feeds.
    trials: int
    not_modified: int
    rows: int
    #: In a field that is not allowed to lag.
    wrong: int
    missing: int
    extra: int
    #: How many rows are wrong in each field.
    wrong_fields: dict[str, int]
    exit_status: int
    logged_errors: int
    state_bytes: int
    stock_cpu_s: float
    cpu_s: float
    stats: dict[str, float]
    #: The share of the mirror's rows that are right in every field, lagging ones too.
    freshness: float | None


@dataclass(frozen=True)
class StockResult:
    """One run of stock's, and how its rows differ from those of the day before."""

    spider: str
    seed: int
    day: int
    requests: int
    rows: int
    changed: int
    added: int
    removed: int


def run_site(kind: type[Site], seed: int, folder: Path, plan: Plan) -> Iterator[Result]:
    stock_paths: dict[str, set[str]] = defaultdict(set)
    with closing(_stock_runs(kind, seed, folder, plan)) as runs:
        for project, day, stock in runs:
            paths = stock_paths[project.spider]
            paths.update(hit.path for hit in stock.hits)
            for rival in plan.rivals or [None]:
                name = f"{project.spider}/{rival}" if rival else project.spider
                figures = _measure(project, day, plan, rival, stock, paths)
                yield Result(kind.name, name, seed, day, **figures)


def run_stock(kind: type[Site], seed: int, folder: Path, plan: Plan) -> Iterator[StockResult]:
    earlier: dict[str, list[Row]] = defaultdict(list)
    with closing(_stock_runs(kind, seed, folder, plan)) as runs:
        for project, day, stock in runs:
            news = compare(stock.rows, earlier[project.spider], project.key)
            earlier[project.spider] = list({key_of(x, project.key): x for x in stock.rows}.values())
            counts = map(len, (news.wrong, news.missing, news.extra))
            yield StockResult(project.spider, seed, day, len(stock.hits), news.rows, *counts)


def _stock_runs(
    kind: type[Site], seed: int, folder: Path, plan: Plan
) -> Iterator[tuple[Project, int, Crawl]]:
    """Give each spider's stock run of each day, while the site is as it was for that run."""
    folder.mkdir()
    clock, port = Clock(folder), free_port()
    site = kind(folder, port, clock, seed)
    site.restore()
    stock_runs = StockRuns(site, seed, plan.python)
    with site.serve() as backend, front.serve(folder / "nginx", port, backend, clock) as nginx:
        spiders = [spider for spider in site.spiders if spider in plan.spiders]
        projects = [Project(spider, site, nginx, plan.python) for spider in spiders]
        for day in range(plan.days):
            if day:
                clock.set(day, EDIT_HOUR)
                with (folder / "edits.txt").open("a") as log:
                    log.writelines(f"day {day}: {edit}\n" for edit in site.edit(day))
            clock.set(day, CRAWL_HOUR)
            clock.wait_for_servers()
            for project in projects:
                stock = stock_runs.get(project.spider, day, project.crawl_stock)
                project.keep_stock(day, stock)
                yield project, day, stock


def _measure(
    project: Project, day: int, plan: Plan, rival: str | None, stock: Crawl, stock_paths: set[str]
) -> dict:
    """Crawl with the rival, or else with the add-on."""
    if rival:
        ours = project.crawl_with_rival(day, rival)
    else:
        ours = project.crawl_with_addon(day, plan.settings)
    differences = compare(stock.rows, ours.rows, project.key)
    kept = project.day_folder(day)
    (kept / "differences.json").write_text(json.dumps(asdict(differences), indent=2))
    if plan.keeps_states and project.state_folder.exists():
        shutil.copytree(project.state_folder, kept / "state")
    state_files = filter(Path.is_file, project.state_folder.rglob("*"))
    wrong = count_wrong(differences, but_for=case_of(project.spider).slow_fields)
    stale = wrong + len(differences.extra)
    return {
        "stock_requests": len(stock.hits),
        "requests": len(ours.hits),
        "not_modified": sum(hit.status == 304 for hit in ours.hits),
        "trials": sum(hit.path not in stock_paths for hit in ours.hits),
        "rows": differences.rows,
        "wrong": wrong,
        "missing": len(differences.missing),
        "extra": len(differences.extra),
        "wrong_fields": dict(Counter(name for row in differences.wrong.values() for name in row)),
        "exit_status": ours.exit_status,
        "logged_errors": ours.errors,
        "state_bytes": sum(path.stat().st_size for path in state_files),
        "stock_cpu_s": round(stock.cpu_s, 2),
        "cpu_s": round(ours.cpu_s, 2),
        "stats": ours.stats,
        "freshness": 1 - stale / len(ours.rows) if ours.rows else None,
    }
