"""The Redis store beside scrapy-redis, each on a new server."""

import socket
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from functools import partial
from tempfile import TemporaryDirectory

import redis

from scrapy_fedfresh.storage.redis.store import RedisStore
from speed import states
from speed.peers import first_crawl
from speed.runs import fedfresh, judge, medians, run, show
from speed.web import serving

SCRAPY_REDIS = {
    "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
    "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
    "SCHEDULER_PERSIST": True,
}


@contextmanager
def server():
    """Give a client, and the settings of each contender."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = f"redis-server --bind 127.0.0.1 --port {port} --appendonly yes --loglevel warning"
    with (
        TemporaryDirectory() as directory,
        subprocess.Popen(command.split(), cwd=directory, stdout=subprocess.DEVNULL) as process,
        redis.Redis("127.0.0.1", port) as client,
    ):
        try:
            while process.poll() is None:
                with suppress(redis.ConnectionError):
                    client.ping()
                    break
                time.sleep(0.05)
            address = {"REDIS_URL": f"redis://127.0.0.1:{port}"}
            ours = fedfresh(directory, STORE="redis")
            yield client, {"scrapy-redis": SCRAPY_REDIS | address, "fedfresh": ours | address}
        finally:
            process.kill()


def redis_crawl(options):
    """CPU, the server's included, and round trips for a first crawl with the Redis store."""

    def measure(address, name):
        with server() as (client, settings):
            before = client.info()
            figures = first_crawl(settings[name], address, options.site)
            used = {k: v - before[k] for k, v in client.info().items() if k in _COUNTERS}
        server_s = used["used_cpu_sys"] + used["used_cpu_user"]
        return figures | {
            "server s": server_s,
            "both s": figures["whole s"] + server_s,
            # The server reads at least once for each round trip, and more for a long request.
            "trips a page": used["total_reads_processed"] / options.site,
        }

    with serving(options.site) as address:
        contenders = {
            name: partial(measure, address, name) for name in ("scrapy-redis", "fedfresh")
        }
        results = medians(contenders, options.repeats)
    show(f"A first crawl of {options.site:,} pages", results)
    theirs, ours = results.values()
    cheap = judge(0.6, {"CPU against scrapy-redis": ours["both s"] / theirs["both s"]})
    return judge(1, {"round trips a page": ours["trips a page"]}) and cheap


def redis_memory(options):
    """Redis's memory for each known page."""

    def ours(client, _, *, fetched):
        with closing(RedisStore(client, "speed", write=True)) as store:
            states.fill(store, options.pages, fetched=fetched)
        return options.pages

    def theirs(_, settings):
        run("queue", settings["scrapy-redis"], requests=options.requests, hosts=100, dequeues=False)
        return options.requests

    contenders = {
        "scrapy-redis, pending": theirs,
        "fedfresh, pending": partial(ours, fetched=False),
        "fedfresh, with history": partial(ours, fetched=True),
    }
    results = {}
    for name, fill in contenders.items():
        with server() as (client, settings):
            pages = fill(client, settings)
            used = sum(client.memory_usage(key, samples=0) for key in client.scan_iter())
            results[name] = {"bytes": used / pages}
    show("Redis memory for each known page", results)
    return judge(460, {"with history": results["fedfresh, with history"]["bytes"]})


_COUNTERS = ("used_cpu_sys", "used_cpu_user", "total_reads_processed")
