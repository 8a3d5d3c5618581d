"""What an item key costs a crawl, and how fast its items are exported."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scrapy.exporters import JsonLinesItemExporter

from scrapy_fedfresh.dataset.values import pack
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.storage.base import Batch, Table
from scrapy_fedfresh.storage.items import HEAD, Entry, Event, Head, Holder, encode, entry_id
from scrapy_fedfresh.storage.sqlite import SqliteStore, state_path
from speed import peers, scale, states
from speed.runs import BENCHMARKS, PATIENCE_S, fedfresh, judge, medians, run, show
from speed.web import serving, url_of

KEY = ["name"]
FEW_ITEMS = 10_000
# It runs a command, and then prints the CPU time and the peak of its own memory.
_MEASURED = """
import atexit, json, time
from scrapy.cmdline import execute
from speed.spiders import memory_bytes

atexit.register(lambda: print(json.dumps([time.process_time(), memory_bytes()[1]])))
execute()
"""


def dataset(options):
    """CPU and memory with an item key against none, and the speed of export."""
    return all([_crawl(options), _export(options), _memory(options)])


def _crawl(options):
    with serving(options.site) as address:
        crawl = partial(peers.first_crawl, address=address, pages=options.site)
        contenders = {
            "no key": partial(peers.afresh, crawl, fedfresh),
            "key": partial(peers.afresh, crawl, partial(fedfresh, ITEM_KEY=KEY)),
        }
        results = medians(contenders, options.repeats)
    show(f"CPU for a first crawl of {options.site:,} pages", results)
    return judge(1.1, {"against no key": results["key"]["whole s"] / results["no key"]["whole s"]})


def _export(options):
    """The whole command, with its start, against the exporter's own part of a crawl."""
    count, few = options.items, min(FEW_ITEMS, options.items // 10)
    with TemporaryDirectory() as large, TemporaryDirectory() as small:
        for directory, items in ((large, count), (small, few)):
            with closing(SqliteStore(state_path(Path(directory), "speed"), write=True)) as store:
                _fill(store, items)
        os.sync()
        contenders = {
            "JsonLinesItemExporter": partial(_stock_export, Path(large, "stock.jl"), count),
            "export": partial(_command, large),
            f"export of {few:,}": partial(_command, small),
        }
        results = medians(contenders, options.repeats)
        if Path(large, "stock.jl").stat().st_size != Path(large, "ours.jl").stat().st_size:
            raise SystemExit("The export differs from the stock feed.")
    show(f"Writing {count:,} items as JSON Lines", results)
    stock, ours, smaller = results.values()
    times = {f"time against Scrapy's, {clock}": ours[clock] / stock[clock] for clock in stock}
    peak = {f"peak memory against {few:,} items": ours["peak MB"] / smaller["peak MB"]}
    return all([judge(2, times), judge(1.1, peak)])


def _item(number):
    return {
        "name": f"Table {number}",
        "price": 10.5 + number % 90,
        "in_stock": number % 3 > 0,
        "tags": ["oak", "kitchen"],
        "url": url_of(number, states.HOSTS),
    }


def _fill(store, count):
    """Write a dataset in which each item has been added, and has one page."""
    ids = np.fromiter((entry_id(_item(n)["name"]) for n in range(count)), np.int64, count)
    now, cursor = time.time(), 0
    # In the order of the ids, which is far quicker to write.
    for numbers in np.array_split(ids.argsort(), -(-count // states.CHUNK)):
        batch = Batch()
        for number, item in zip(ids[numbers].tolist(), map(_item, numbers.tolist()), strict=True):
            key, url, value, cursor = item["name"], item["url"], pack(item), cursor + 1
            holders = [Holder(number, number)]
            entry = Entry(key, value, "builtins:dict", url, now, cursor, holders, number, number)
            batch.cells[Table.ENTRIES][number] = encode(entry)
            event = Event(cursor, now, "add", key, url, None, value, [], 0)
            batch.cells[Table.EVENTS][cursor] = encode(event)
        head = Head({"": tuple(KEY)}, 1, last=cursor, items=cursor, fields=list(_item(0)))
        HEAD.put(batch.documents, head)
        store.commit(batch)


def _stock_export(path, count):
    """Only the exporter is timed, and not the making of its items."""
    figures = {"wall s": 0.0, "CPU s": 0.0}
    with path.open("wb") as file:
        exporter = JsonLinesItemExporter(file)
        for start in range(0, count, 1000):
            items = list(map(_item, range(start, min(start + 1000, count))))
            began_s, began_cpu_s = time.perf_counter(), time.process_time()
            for item in items:
                exporter.export_item(item)
            figures["wall s"] += time.perf_counter() - began_s
            figures["CPU s"] += time.process_time() - began_cpu_s
    return figures


def _command(directory):
    settings = ["-s", f"FEDFRESH_DIR={directory}", "-s", "FEDFRESH_STATE=speed"]
    arguments = ["fedfresh", "export", "shop", "-o", Path(directory, "ours.jl"), *settings]
    began_s = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, "-c", _MEASURED, *arguments], cwd=BENCHMARKS, timeout=PATIENCE_S
    )
    cpu_s, peak_bytes = json.loads(output.splitlines()[-1])
    return {"wall s": time.perf_counter() - began_s, "CPU s": cpu_s, "peak MB": peak_bytes / 1e6}


def _memory(options):
    """Resume a state that has an item for each page, as ``memory`` does one without."""
    pages, few = options.pages, states.HOSTS

    def measure(known, settings):
        server = serving(known, hosts=states.HOSTS, size_bytes=0)
        with TemporaryDirectory() as directory, server as proxy:
            path = state_path(Path(directory), "speed")
            shutil.copy(scale.built(options, known, "fetched"), path)
            if settings:
                _index(path, known)
            arguments = {"start_urls": [url_of(0, states.HOSTS)], "fetches": options.fetches}
            settings = fedfresh(directory, WHOLE_RUN=False, **settings)
            found = run("shop", settings, proxy=proxy, **arguments)
        return np.array([found["resident_bytes"], found["peak_bytes"]])

    results = {}
    for name, settings in {"no key": {}, "key": {"ITEM_KEY": KEY}}.items():
        resident, peak = (measure(pages, settings) - measure(few, settings)) / (pages - few)
        results[name] = {"resident": resident, "peak": peak}
    show(f"Bytes for each known page at {pages:,} pages", results)
    without, with_key = (max(figures.values()) for figures in results.values())
    return judge(1.1, {"against no key": with_key / without})


def _index(path, pages):
    with closing(SqliteStore(path, write=True)) as store:
        _fill(store, pages)
        for rows in store.pages():
            indexed = rows.copy()
            indexed["flags"] |= Flag.INDEXED
            store.commit(Batch(indexed))
