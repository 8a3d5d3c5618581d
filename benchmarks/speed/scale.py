"""Real crawls that resume a large state."""

import os
import shutil
import time
from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from scrapy_fedfresh.cluster.assembly import coordinate
from scrapy_fedfresh.frontier.once import plan_run
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.frontier.price import Pacer
from scrapy_fedfresh.storage.sqlite import SqliteStore, state_path
from speed import states
from speed.runs import fedfresh, judge, medians, run, show
from speed.web import PAGE_BYTES, serving, url_of

CASES = [
    *(f"{kind}, {mode}" for kind, mode in product(["fetched", "pending"], ["once", "continuous"])),
    "fetched, once, new code",
]
WARM_UP = 300
STOCK_REQUESTS = 50_000


def built(options, pages, kind):
    """Return the path of a state, which is made on first use."""
    path = state_path(options.states, f"{kind}-{pages}")
    if not path.exists():
        unfinished = path.with_suffix(".part")
        with closing(SqliteStore(unfinished, write=True)) as store:
            states.fill(store, pages, fetched=kind == "fetched")
        unfinished.rename(path)
    return path


def resume(options, pages, case, *, size_bytes=PAGE_BYTES, rate=300, **arguments):
    """Crawl on from a copy of a state. With no pages, start from nothing."""
    kind, mode, *new_code = case.split(", ")
    server = serving(pages or options.pages, hosts=states.HOSTS, size_bytes=size_bytes)
    with TemporaryDirectory() as directory, server as proxy:
        if pages:
            path = state_path(Path(directory), "speed")
            shutil.copy(built(options, pages, kind), path)
            if not new_code:
                with closing(SqliteStore(path, write=True)) as store:
                    states.note_code(store)
            os.sync()  # or writing the copy would compete with the crawl
        budget = {"BUDGET": f"{rate}/second"} if mode == "continuous" else {}
        settings = fedfresh(directory, MODE=mode, WHOLE_RUN=False, **budget)
        start_urls = [url_of(0, states.HOSTS)]
        return run("shop", settings, proxy=proxy, start_urls=start_urls, **arguments)


def start(options):
    """Time from the start of the process to its first fetch."""

    def measure(pages, case):
        figures = resume(options, pages, case, fetches=1)
        return {
            "wall s": figures["first_at"] - figures["began_at"],
            "CPU s": figures["first_cpu_s"],
        }

    contenders = {case: partial(measure, options.pages, case) for case in options.cases}
    results = medians({"empty": partial(measure, 0, CASES[0])} | contenders, options.repeats)
    show(f"Start to first fetch at {options.pages:,} pages", results)
    empty = results["empty"]
    ratios = {
        f"{case}, {clock}": results[case][clock] / empty[clock]
        for case, clock in product(options.cases, empty)
    }
    return judge(2, ratios)


def memory(options):
    """Process memory for each known page."""
    pages = options.pages

    def measure(known, case):
        figures = resume(options, known, case, size_bytes=0, fetches=options.fetches)
        return np.array([figures["resident_bytes"], figures["peak_bytes"]])

    # A small state of the same kind has loaded the same libraries, and has as many hosts.
    few = states.HOSTS
    results = {}
    for case in options.cases:
        resident, peak = (measure(pages, case) - measure(few, case)) / (pages - few)
        results[case] = {"resident": resident, "peak": peak}
    stock = run("queue", {}, requests=STOCK_REQUESTS, hosts=100, dequeues=False)
    results["stock, pending"] = {"resident": stock["grown_bytes"] / STOCK_REQUESTS}
    show(f"Bytes for each known page at {pages:,} pages", results)
    # The small state has a peak of its own, which can make the difference of peaks the smaller.
    return judge(200, {case: max(results[case].values()) for case in options.cases})


def fetch(options):
    """CPU for each fetch, against a state a tenth of the size."""

    def measure(pages, case):
        last = WARM_UP + options.fetches
        figures = resume(options, pages, case, warm_up=WARM_UP, fetches=last)
        return {
            "ms a fetch": 1e3 * (figures["last_cpu_s"] - figures["warm_cpu_s"]) / options.fetches,
            "before s": figures["warm_cpu_s"],
        }

    verdicts = []
    for case in options.cases:
        sizes = {f"{n:,} pages": n for n in (options.pages // 10, options.pages)}
        results = medians({k: partial(measure, n, case) for k, n in sizes.items()}, options.repeats)
        show(f"CPU for a fetch on {states.HOSTS:,} hosts: {case}", results)
        small, large = (figures["ms a fetch"] for figures in results.values())
        verdicts.append(judge(1.3, {"ratio": large / small}))
    return all(verdicts)


def stalls(options):
    """How late a timer on the event loop fires. Pages are tiny, so that parsing adds little."""
    arguments = {"fetches": options.fetches, "beats": True}

    def stock():
        with serving(options.pages, hosts=states.HOSTS, size_bytes=0) as proxy:
            seeds = {"seeds": 2 * options.fetches, "hosts": states.HOSTS, "start_urls": []}
            return run("shop", {}, proxy=proxy, **seeds, **arguments)

    def ours(case):
        return resume(options, options.pages, case, size_bytes=0, **arguments)

    def measure(crawl):
        late_ms = 1e3 * np.percentile(crawl()["late_s"], [50, 99, 100])
        return dict(zip(["median", "p99", "worst"], late_ms, strict=True))

    crawls = {"stock, no state": stock} | {case: partial(ours, case) for case in options.cases}
    results = medians({name: partial(measure, x) for name, x in crawls.items()}, options.repeats)
    show(f"Event-loop stalls in ms at {options.pages:,} pages", results)
    return judge(50, {case: results[case]["p99"] for case in options.cases})


def sizing(options):
    """Disk, memory and the time to load and to score every page."""
    path, pages = built(options, options.pages, "fetched"), options.pages
    crawl = resume(options, pages, CASES[0], size_bytes=0, fetches=options.fetches)
    with closing(SqliteStore(path, write=False)) as store:
        began_s = time.process_time()
        frontier = coordinate(store, Policy(), time.time()).frontier
        pacer = Pacer(frontier.policy, frontier.bucket)
        loaded_s = time.process_time()
        plan_run(frontier.scorer, pacer, time.time(), np.inf, np.ones(pages, bool), 0)
        scored_s = time.process_time()
    figures = {
        "disk": {"MB": path.stat().st_size / 1e6, "bytes a page": path.stat().st_size / pages},
        "memory": {"MB": crawl["resident_bytes"] / 1e6, "peak MB": crawl["peak_bytes"] / 1e6},
        "CPU s": {"load": loaded_s - began_s, "score and rank": scored_s - loaded_s},
        "start to first fetch": {"wall s": crawl["first_at"] - crawl["began_at"]},
    }
    show(f"{pages:,} fetched pages on {states.HOSTS:,} hosts", figures)
    return True
