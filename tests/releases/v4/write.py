"""Writes the archives in this folder, with real crawls by the release (commit 7bab8e9).

    python -m tests.releases.v4.write RELEASE_PYTHON [SCENARIO...]

RELEASE_PYTHON is an interpreter that has the release installed, with Scrapy 2.19.
"""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

from tests.releases.release import SETTINGS, SHOP, Release, start_redis, write_archives
from tests.releases.v1.write import write_federation, write_shop
from tests.releases.v4.market import DEARER, FIRST_PRICES, HOOK, PRICES, UNLINKED, serve_market

STORES = {
    "sqlite": {},
    "redis": {"FEDFRESH_STORE": "redis"},
    "shards": {"FEDFRESH_STORE": "redis", "FEDFRESH_SHARDS": 4},
}
DATASET = {
    "FEDFRESH_ITEM_KEY": ["url"],
    "FEDFRESH_HISTORY": "100 years",  # so that the events do not expire in the archive
    "FEDFRESH_MIRROR": "sqlite:///mirror.db",
    "FEDFRESH_WEBHOOK": HOOK,
}
EXPLAINED = [f"{SHOP}/{name}" for name in ("lamp0", "lamp1", "lamp5", "chair0-copy", "chairs")]


def open_market(stack, source, store, settings):
    """Crawl three times, while a lamp and a chair with its copy get dearer."""
    source = replace(source, spider=Path(__file__).with_name("spider.py"))
    settings = SETTINGS | {"ROBOTSTXT_OBEY": True} | STORES[store] | settings
    redis = start_redis(stack) if store != "sqlite" else None
    release = Release(stack, source, settings, redis=redis)
    for price in (10, 11, 12):
        serve_market(release.serve, FIRST_PRICES | dict.fromkeys(DEARER, price))
        release.crawl()
    return release


def serve_last_day(release, unlisted=()):
    serve_market(release.serve, PRICES, unlisted)
    release.serve(f"{SHOP}/lamp7", status=410)


def printed(release):
    record = release.printed(*EXPLAINED)
    record["dump"] = json.loads(release.command("dump", "-o", "shop.dump", "--json"))
    if "FEDFRESH_ITEM_KEY" in release.settings:
        record["export"] = json_lines(release.command("export", "-o", "-"))
        record["changes --items"] = json_lines(release.command("changes", "--items"))
        posts = [hit for hit in release.site.hits if hit.path == HOOK]
        record["posts"] = [
            {"id": hit.headers["webhook-id"], "status": hit.status, **json.loads(hit.body)}
            for hit in posts
        ]
    return record


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def write_market(stack, source, store):
    """A dataset with work left over. What fails here is not recorded so, and answers in a test."""
    release = open_market(stack, source, store, DATASET)
    serve_last_day(release)
    release.site.page(f"{SHOP}/lamp1", status=500)  # its card has called it
    release.site.page(f"{SHOP}/chairs", status=500)  # so the removal of /lamp7 is in doubt
    release.site.page(HOOK, status=503)
    release.crawl()
    release.command("forget", f"{SHOP}/lamp4", "--yes")  # in Redis, it leaves a dropped row
    record = printed(release)
    release.freeze(f"market-{store}", record, ["spider.py", "mirror.db"])
    if store == "sqlite":
        files = ["spider.py", "mirror.db", "shop.dump"]
        release.freeze("market-dump", record, files, store=False)


def write_snapshot(stack, source, store):
    release = open_market(stack, source, store, {"FEDFRESH_EMIT": "snapshot"})
    serve_last_day(release)
    release.crawl()
    release.freeze(f"snapshot-{store}", printed(release))


def write_archive(stack, source, store):
    """Pages that lost their links under the release's default, which was to keep them."""
    release = open_market(stack, source, store, DATASET)
    serve_last_day(release, UNLINKED)
    for _ in range(2):
        release.crawl()
    release.freeze(f"archive-{store}", printed(release), ["spider.py", "mirror.db"])


SCENARIOS = {
    **{f"market-{store}": partial(write_market, store=store) for store in STORES},
    **{f"snapshot-{x}": partial(write_snapshot, store=x) for x in ("sqlite", "redis")},
    **{f"archive-{x}": partial(write_archive, store=x) for x in ("sqlite", "redis")},
    "shop-redis": partial(write_shop, store="redis"),
    "federation": write_federation,
}

if __name__ == "__main__":
    write_archives("v4", SCENARIOS)
