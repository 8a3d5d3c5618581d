"""Several workers on a sharded frontier, in a Redis Cluster of three nodes."""

import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from tempfile import TemporaryDirectory

import redis
from scrapy.settings import Settings

from scrapy_fedfresh.coordinator.stores import open_store
from scrapy_fedfresh.settings import Config
from speed import states
from speed.runs import fedfresh, judge, medians, run, show
from speed.web import path_of, serving, url_of

NODES, WORKERS, SHARDS = 3, 4, 16
SLOTS = 16_384
FETCHES = 1000  # by each worker, from a large state
KINDS = {
    "pending": {"fetched": False},
    "with history": {"fetched": True, "own_host": True},
    "every parent on another host": {"fetched": True},
}


@contextmanager
def cluster(shards=SHARDS):
    """Give a client for each node, and a crawl's settings. The nodes keep nothing on disk."""
    with ExitStack() as stack:
        nodes, ports = [], []
        for number in range(NODES):
            anywhere = ("127.0.0.1", 0)
            with socket.create_server(anywhere) as one, socket.create_server(anywhere) as two:
                port, bus = one.getsockname()[1], two.getsockname()[1]
            command = f"redis-server --bind 127.0.0.1 --port {port} --cluster-port {bus}".split()
            command += ["--cluster-enabled", "yes", "--save", ""]
            directory = stack.enter_context(TemporaryDirectory())
            process = subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.kill)
            nodes.append(node := stack.enter_context(redis.Redis("127.0.0.1", port)))
            _wait(node.ping)
            first, end = (SLOTS * n // NODES for n in (number, number + 1))
            node.execute_command("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
            for other in ports:
                node.execute_command("CLUSTER", "MEET", "127.0.0.1", *other)
            ports.append((port, bus))
        _wait(lambda: all(node.cluster("info")["cluster_state"] == "ok" for node in nodes))
        address = {"REDIS_URL": f"redis://127.0.0.1:{ports[0][0]}", "LOG_LEVEL": "ERROR"}
        yield nodes, fedfresh(directory, STORE="redis", SHARDS=shards) | address


def together(workers, settings, **arguments):
    with ThreadPoolExecutor(workers) as pool:
        runs = [pool.submit(run, "shop", settings, **arguments) for _ in range(workers)]
    return [each.result() for each in runs]


def resume(pages, **kind):
    """Return each worker's figures on a state of so many pages, and each node's bytes."""
    with cluster() as (nodes, settings), serving(pages, hosts=states.HOSTS, size_bytes=0) as proxy:
        given = Settings(settings)
        store = open_store(Config.from_settings(given), given, "speed", write=True, create=True)
        with closing(store):
            states.fill(store, pages, **kind)
            states.note_code(store)
        used = [node.info("memory")["used_memory"] for node in nodes]
        start_urls = [url_of(0, states.HOSTS)]
        # They stay until all have their figures, or the last would take over the others' shards.
        fetches = {"fetches": FETCHES, "stays_with": WORKERS}
        return together(WORKERS, settings, proxy=proxy, start_urls=start_urls, **fetches), used


def shard_memory(options):
    """The memory of the largest of four workers, for each page of the whole frontier."""
    few, results = 2 * states.HOSTS, {}
    for name, kind in KINDS.items():
        large, small = (resume(pages, **kind)[0] for pages in (options.pages, few))
        results[name] = {
            size: (max(x[key] for x in large) - max(x[key] for x in small)) / (options.pages - few)
            for size, key in (("resident", "resident_bytes"), ("peak", "peak_bytes"))
        }
    show(f"Bytes in the largest of {WORKERS} workers, at {options.pages:,} pages", results)
    return judge(60, {name: max(figures.values()) for name, figures in results.items()})


def shard_cpu(options):
    """CPU for each fetch of a first crawl of one host, with the servers', by four workers."""

    def measure(address, workers, shards):
        with cluster(shards) as (nodes, settings):
            before = _server_cpu_s(nodes)
            runs = together(workers, settings, start_urls=[address + path_of(0)])
            server_s = _server_cpu_s(nodes) - before
        own_s = sum(each["cpu_s"] - each["opened_cpu_s"] for each in runs)
        return {
            "fetches": sum(each["fetches"] for each in runs),
            "workers ms": 1e3 * own_s / options.site,
            "servers ms": 1e3 * server_s / options.site,
            "both ms": 1e3 * (own_s + server_s) / options.site,
        }

    cases = {"one, no shards": (1, 1), "one": (1, SHARDS), "four": (WORKERS, SHARDS)}
    with serving(options.site) as address:
        contenders = {name: partial(measure, address, *case) for name, case in cases.items()}
        results = medians(contenders, options.repeats)
    show(f"CPU for each of {options.site:,} pages, after the start", results)
    return judge(1.15, {"four against one": results["four"]["both ms"] / results["one"]["both ms"]})


def shard_sizing(options):
    """Four workers on one large state of pages that wait. Try --pages 20000000."""
    runs, used = resume(options.pages, fetched=False)
    workers = {
        f"worker {number}": {
            "peak MB": figures["peak_bytes"] / 1e6,
            "first fetch s": figures["first_at"] - figures["began_at"],
        }
        for number, figures in enumerate(runs)
    }
    nodes = {f"node {number}": {"MB": each / 1e6} for number, each in enumerate(used)}
    show(f"{options.pages:,} pages on {SHARDS} shards", workers | nodes)
    return True


def _server_cpu_s(nodes):
    infos = [node.info("cpu") for node in nodes]
    return sum(info["used_cpu_sys"] + info["used_cpu_user"] for info in infos)


def _wait(condition):
    deadline_s = time.monotonic() + 30
    while time.monotonic() < deadline_s:
        with suppress(redis.ConnectionError):
            if condition():
                return
        time.sleep(0.05)
    raise SystemExit("The Redis Cluster did not start.")
