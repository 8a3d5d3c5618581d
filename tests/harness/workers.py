"""Several processes of one project on one frontier in Redis."""

import os
from contextlib import closing

from scrapy.settings import Settings

from scrapy_fedfresh.coordinator.stores import open_store
from scrapy_fedfresh.settings import Config
from scrapy_fedfresh.storage.sqlite import SqliteStore

#: Set TEST_SHARDS to repeat the tests that use Redis on a sharded frontier.
SHARDS = int(os.environ.get("TEST_SHARDS", "1"))

#: Put before a spider. No worker starts before all have joined, however slow the machine.
TOGETHER = """
import asyncio, os, pathlib

async def start(self):
    pathlib.Path(f"{self.settings['CREW']}-{os.getpid()}").touch()
    while len(list(pathlib.Path().glob(self.settings["CREW"] + "-*"))) < WORKERS:
        await asyncio.sleep(0.02)
    async for request in scrapy.Spider.start(self):
        yield request

Base.start = start
"""


def shared(server, shards=SHARDS):
    return server.settings | {"FEDFRESH_STORE": "redis", "FEDFRESH_SHARDS": shards}


def constants(module, **values):
    """Return source, to put before a spider, that changes constants of a module of the package."""
    module = f"scrapy_fedfresh.{module}"
    lines = [f"{module}.{name} = {value}\n" for name, value in values.items()]
    return f"import {module}\n" + "".join(lines)


def start_workers(project, spider, settings=None, *, workers=3):
    """Start workers, whose User-Agent is their number, and wait until all have joined."""
    crew = {"CREW": f"crew{len(list(project.path.glob('crew*')))}"} | (settings or {})
    source = f"WORKERS = {workers}\n{TOGETHER}\n{spider}"
    runs = [project.start(source, crew | {"USER_AGENT": str(n)}) for n in range(workers)]
    for run in runs:
        run.wait_until(lambda run=run: "Spider opened" in run.log)
    return runs


def crawl_together(project, spider, settings=None, *, workers=3):
    return [run.wait() for run in start_workers(project, spider, settings, workers=workers)]


def worker_of(hit):
    return int(hit.headers["User-Agent"])


def items_of(runs):
    return sorted((item for run in runs for item in run.items), key=lambda item: item["name"])


def redis_state(server, *, write=False):
    settings = Settings(shared(server))
    config = Config.from_settings(settings)
    return closing(open_store(config, settings, "shop", write=write, create=write))


def sqlite_state(project, *, write=False):
    return closing(SqliteStore(project.state_dir / "shop.sqlite3", write=write))
