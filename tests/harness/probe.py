"""The harness's side inside a Scrapy process: it starts the command and records what happens."""

import json
import os
import random
import sys
import sysconfig
from importlib.machinery import SourceFileLoader
from pathlib import Path

import numpy as np
from itemadapter import ItemAdapter
from scrapy import signals
from scrapy.cmdline import execute
from scrapy.downloadermiddlewares import cookies
from tldextract import TLDExtract

DAY_S = 86_400


def run_scrapy(arguments, project_path, run_path, days_ahead=0):
    if days_ahead:
        from tests.harness import preloaded

        preloaded.ahead_s = days_ahead * DAY_S
    os.chdir(project_path)
    os.environ.update(PROBE_EVENTS=str(run_path / "events"), no_proxy="*")
    for descriptor, name in enumerate(["stdout", "stderr"], start=1):
        os.dup2(os.open(run_path / name, os.O_WRONLY | os.O_APPEND), descriptor)
    _cache_only_installed_bytecode()
    _seed_generators(f"{os.environ.get('TEST_SEED', '0')} {project_path.name} {run_path.name}")
    # Use the bundled public suffix list instead of downloading one.
    cookies._split_domain = TLDExtract(suffix_list_urls=(), cache_dir=None)
    sys.argv = ["scrapy", *arguments]
    execute()


def _seed_generators(seed):
    """Have a test draw the same numbers each time, and each of its commands different ones."""
    random.seed(seed)
    seeds, default_rng = np.random.SeedSequence(random.getrandbits(64)), np.random.default_rng
    np.random.default_rng = lambda seed=None: default_rng(
        seeds.spawn(1)[0] if seed is None else seed
    )


def _cache_only_installed_bytecode():
    """Bytecode would hide an edit made within a second of the last, and uv installs none."""
    write, installed = SourceFileLoader.set_data, sysconfig.get_path("purelib")

    def set_data(loader, path, data, **options):
        if path.startswith(installed):
            write(loader, path, data, **options)

    SourceFileLoader.set_data = set_data


def record(kind, value):
    """Write an event at once, so that it survives ``kill -9``."""
    with Path(os.environ["PROBE_EVENTS"]).open("a") as events:
        events.write(json.dumps([kind, value], default=str) + "\n")


class ItemRecorder:
    def process_item(self, item):
        record("item", ItemAdapter(item).asdict())
        return item


class SignalRecorder:
    def __init__(self, crawler):
        # Imported late, so that the add-on takes the shifted clock.
        from scrapy_fedfresh import signals as page_signals

        self.crawler = crawler
        for name in page_signals.__all__:
            crawler.signals.connect(getattr(self, name), getattr(page_signals, name))
        crawler.signals.connect(self.engine_stopped, signals.engine_stopped)

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    def page_new(self, url, response, spider):
        record("page_new", url)

    def page_changed(self, url, response, spider):
        record("page_changed", url)

    def page_gone(self, url, response, spider):
        record("page_gone", url)

    def item_added(self, key, before, after, url, spider):
        record("item_signal", ["add", key, before, after])

    def item_changed(self, key, before, after, url, spider):
        record("item_signal", ["change", key, before, after])

    def item_removed(self, key, before, after, url, spider):
        record("item_signal", ["remove", key, before, after])

    def engine_stopped(self):
        record("stats", self.crawler.stats.get_stats())
