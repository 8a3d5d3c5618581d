"""Several processes of one project on one frontier in Redis."""

import os
import time
from contextlib import closing

import msgpack
from scrapy.settings import Settings

from scrapy_fedfresh.cluster.shards.assignment import assign
from scrapy_fedfresh.components.observer import crawl_of
from scrapy_fedfresh.coordinator.stores import open_store
from scrapy_fedfresh.settings import Config
from scrapy_fedfresh.storage.sqlite import SqliteStore

#: Set TEST_SHARDS to repeat the tests that use Redis on a sharded frontier.
SHARDS = int(os.environ.get("TEST_SHARDS", "1"))

#: Put before a spider. No worker starts before all have joined and have their share of any shards,
#: however slow or fast the machine.
TOGETHER = """
import asyncio, os, pathlib
from scrapy_fedfresh.components import scheduler
from tests.harness.workers import has_its_share

scheduler.START_PATIENCE_S = 60

async def start(self):
    while len(list(pathlib.Path().glob(self.settings["CREW"] + "-*"))) < WORKERS:
        if has_its_share(self.crawler, WORKERS):
            pathlib.Path(f"{self.settings['CREW']}-{os.getpid()}").touch()
        await asyncio.sleep(0.02)
    async for request in scrapy.Spider.start(self):
        yield request

Base.start = start
"""


def has_its_share(crawler, workers):
    """Say whether a worker holds the shards that it will keep while so many work together."""
    coordinator = crawl_of(crawler).coordinator
    if (shards := coordinator.store.shards) == 1:
        return True
    with coordinator.lock:
        roster, held = coordinator._cluster._roster, coordinator._cluster._holdings.shards
        notes = sorted([roster.own, *roster.notes], key=lambda note: note.revision)
        claims = {note.name: note.shards for note in notes}
        is_at_rest = len(claims) >= workers and assign(claims, shards) == claims
        return is_at_rest and held == sorted(roster.claimed)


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


def share_out(site, prefix="/p", *, workers=2):
    """Answer no path that begins so until that many workers have asked for one, since the hits
    were cleared. A quick worker then cannot fetch all before a slow one has had its turn.
    """
    answer = site.answer

    def is_shared():
        return len({worker_of(x) for x in site.hits if x.path.startswith(prefix)}) >= workers

    def answer_all(hit):
        deadline_s = time.monotonic() + 30
        while hit.path.startswith(prefix) and not is_shared() and time.monotonic() < deadline_s:
            time.sleep(0.02)
        return answer(hit)

    site.answer = answer_all


def items_of(runs):
    return sorted((item for run in runs for item in run.items), key=lambda item: item["name"])


def lease_ends(server, state="shop*"):
    """Return when each worker that Redis takes for alive will count as dead if it stays silent."""
    keys = server.client.keys(f"fedfresh:{{{state}}}:workers")
    workers = [worker for key in keys for worker in server.client.hvals(key)]
    return [msgpack.unpackb(worker, raw=True)[b"expires"] for worker in workers]


def redis_state(server, *, write=False):
    settings = Settings(shared(server))
    config = Config.from_settings(settings)
    return closing(open_store(config, settings, "shop", write=write, create=write))


def sqlite_state(project, *, write=False):
    return closing(SqliteStore(project.state_dir / "shop.sqlite3", write=write))
