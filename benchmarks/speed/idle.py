"""A continuous crawl that has nothing to do."""

from concurrent.futures import ThreadPoolExecutor
from tempfile import TemporaryDirectory

from speed.runs import fedfresh, judge, run, show
from speed.shared import server
from speed.web import path_of, serving

_RESTING = {"FEDFRESH_MODE": "continuous", "FEDFRESH_MIN_INTERVAL": "1 day"}


def idle(options):
    """Bytes that an idle continuous crawl writes, in each store."""

    def measure(settings):
        settings |= _RESTING | {"FEDFRESH_BUDGET": f"{10 * options.site}/day"}
        arguments = {"fetches": options.site, "minutes": options.minutes}
        figures = run("idle", settings, start_urls=[address + path_of(0)], **arguments)
        return {
            "kB a minute": figures["written_bytes"] / 1e3 / options.minutes,
            "CPU s a minute": figures["idle_cpu_s"] / options.minutes,
        }

    with (
        serving(options.site) as address,
        TemporaryDirectory() as directory,
        server() as (client, settings),
        server() as (other_client, other_settings),
        ThreadPoolExecutor() as pool,
    ):
        for each in (client, other_client):
            each.config_set("auto-aof-rewrite-percentage", 0)
        stores = {"SQLite": fedfresh(directory), "Redis": settings["fedfresh"]}
        stores["Redis, 16 shards"] = other_settings["fedfresh"] | {"FEDFRESH_SHARDS": 16}
        results = dict(zip(stores, pool.map(measure, stores.values()), strict=True))
    show(f"{options.minutes:g} idle minutes on {options.site:,} pages", results)
    return judge(20, {name: figures["kB a minute"] for name, figures in results.items()})
