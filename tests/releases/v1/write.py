"""Writes the archives in this folder, with real crawls by the release (commit 6f537bf).

    python -m tests.releases.v1.write RELEASE_PYTHON [SCENARIO...]

RELEASE_PYTHON is an interpreter that has the release installed.
"""

import json
import random
import signal
import subprocess
import threading
from datetime import UTC, date, datetime, timedelta
from email.utils import formatdate
from itertools import count, pairwise
from pathlib import Path

from tests.harness.site import Reply
from tests.releases.release import (
    ALWAYS_DUE,
    KEY,
    SETTINGS,
    SHOP,
    Release,
    links,
    page,
    product,
    start_redis,
    wait_until,
    write_archives,
)

RELEASE = "6f537bf"
HERE = Path(__file__).parent

SHOP_SETTINGS = SETTINGS | {
    "ROBOTSTXT_OBEY": True,
    "FEDFRESH_BUDGET": "5000/day",
    "FEDFRESH_BETA": 0.01,
    "FEDFRESH_HINT_URLS": [f"{SHOP}/sitemap.xml"],
    "FEDFRESH_IGNORE": [".advert"],
    "FEDFRESH_IGNORE_FIELDS": ["views"],
    "FEDFRESH_RULES": [
        {"match": "/ads/", "block": True, "linker_importance": 0.5},
        {"match": "/archive/", "revisit": False},
        {"match": "/product/", "importance": 2, "min_interval": 0, "max_interval": 0},
    ],
}
SHOP_RUNS = 6
WALLED = [f"http://walled.test/member{number}" for number in range(5)]
LISTED = [
    *(f"/product/{kind}{number}" for kind in ("steady", "weekly") for number in range(4)),
    *(f"/news/story{number}" for number in range(3)),
    *("/product/restless", "/about", "/dated", "/archive/old", "/sponsored", "/moved", "/reviews"),
    *("/twin", "/twin-copy", "/gone", "/missing", "/broken", "/refreshed", "/undelivered"),
    *("http://busy.test/queue", "http://slow.test/delayed", "http://lying.test/constant-etag"),
    *WALLED,
]


def stock_shop(release, run):
    """Serve every page as it is in a *run*, apart from those that :func:`break_shop` spoils."""
    now = datetime.now(UTC)
    for number in range(4):
        release.product(f"{SHOP}/product/steady{number}", 10, etag=True)
        release.product(f"{SHOP}/product/weekly{number}", 20 + (run + number) // 3, etag=True)
    release.product(f"{SHOP}/product/restless", 30 + run, etag=True)
    release.serve(f"{SHOP}/about", page(f'<p>Since 1904</p><b class="views">{run} views</b>'))
    release.product(f"{SHOP}/dated", 11, headers={"Last-Modified": formatdate(1.7e9, usegmt=True)})
    release.product(f"{SHOP}/archive/old", 12)
    release.product(f"{SHOP}/sponsored", 13, links(["/ads/banner"]) + '<i class="stamped"></i>')
    release.serve(f"{SHOP}/moved", status=301, headers={"Location": "/new-home"})
    release.product(f"{SHOP}/reviews", 14, '<form class="step" action="/more-reviews"></form>')
    for name in ("twin", "twin-copy"):
        release.serve(f"{SHOP}/{name}", product("twin", 40 + min(run, 3)))
    for name in ("gone", "missing", "broken", "forgotten", "refreshed", "unlinked"):
        release.product(f"{SHOP}/{name}", 15, etag=True)
    release.product(f"{SHOP}/undelivered", 16, etag=True)
    for number, url in enumerate(WALLED):
        release.product(url, 50 + number)
    release.product("http://busy.test/queue", 17)
    release.product("http://slow.test/delayed", 18)
    release.product("http://lying.test/constant-etag", 60 + min(run, 4), etag="constant")
    for number in range(3):
        release.product(f"{SHOP}/news/story{number}", 70 + number * (run // 2), etag=True)

    if run % 2 == 0:
        dates = ["2024-01-01T00:00:00+00:00", now.isoformat(), now.isoformat()]
        entries = "".join(
            f"<url><loc>{SHOP}/news/story{number}</loc><lastmod>{at}</lastmod></url>"
            for number, at in enumerate(dates)
        )
        sitemap = f"<urlset>{entries}</urlset>"
        release.serve(f"{SHOP}/sitemap.xml", sitemap, content_type="text/xml", etag=True)
    for name in ("new-home", "more-reviews", "search", "offer", "added"):
        release.product(f"{SHOP}/{name}", 19, etag=True)
    release.product(f"{SHOP}/card", 80 + run // 2, etag=True)
    robots = "User-agent: *\nCrawl-delay: 0.1\n"
    release.serve("http://slow.test/robots.txt", robots, content_type="text/plain")
    release.product(f"{SHOP}/basket", 21)
    traps = ["/calendar?date=2020-01-01", *(f"/basket?PHPSESSID={c * 26}" for c in "ab")]
    unlinked = ["/unlinked", "/forgotten"] if run < 2 else []
    home = (
        f'{links(LISTED + traps + unlinked)}<a class="offer" href="/offer">Offer</a>'
        f'<a class="card" href="/card" data-version="{run // 2}">Card</a>'
        '<form class="page" action="/search"></form>'
    )
    release.serve(f"{SHOP}/", page(home))


def add_calendar(release):
    for step in range(-100, 100):
        day = date(2020, 1, 1) + timedelta(400 * step)
        beside = links(f"/calendar?date={day + timedelta(days)}" for days in (-400, 400))
        text = f"<h1>{day:%d %B %Y}</h1><p>No events.</p>{beside}"
        release.serve(f"{SHOP}/calendar?date={day}", page(text), etag=True)


def break_shop(release):
    """Have pages fail. They are not recorded so, and a test finds them as they were stored."""
    release.site.page(f"{SHOP}/broken", status=500)
    release.site.page(f"{SHOP}/missing", status=404)
    release.site.page("http://busy.test/queue", status=429, headers={"Retry-After": "3600"})
    for url in WALLED:
        release.site.page(url, page("Please log in"))


def write_shop(stack, source, store="sqlite"):
    """Most features in one state, which ends with a killed crawl and orders that wait for it."""
    redis = start_redis(stack) if store == "redis" else None
    settings = SHOP_SETTINGS | {"FEDFRESH_STORE": store}
    release = Release(stack, source, settings, ("shop", "-a", "region=north"), redis)
    add_calendar(release)
    for run in range(SHOP_RUNS):
        stock_shop(release, run)
        extra = {"FEEDS": {"remote://bucket/items.jsonl": {"format": "jl", "overwrite": True}}}
        if run >= 2:
            release.serve(f"{SHOP}/gone", status=410)
        if run == SHOP_RUNS - 1:
            break_shop(release)
            release.product(f"{SHOP}/undelivered", 99, etag=True)
            extra["ITEM_PIPELINES"] = {"spider.FailingPipeline": 1}
        release.crawl(extra | {"FEDFRESH_EMIT": "changed"})

    explained = ["product/weekly0", "moved", "twin", "twin-copy", "news/story1", "sponsored"]
    explained = [f"{SHOP}/{name}" for name in (*explained, "gone", "broken", "card", "unlinked")]
    if store == "sqlite":
        printed = release.printed(*explained)
        printed["dump"] = json.loads(release.command("dump", "-o", "shop.dump", "--json"))
        release.freeze("shop-dump", printed, ["spider.py", "shop.dump"], store=False)

    leave_orders(release)
    release.freeze(f"shop-{store}", release.printed(*explained))


def leave_orders(release):
    """Give orders to a crawl that hangs, and kill it."""
    asked, killed = threading.Event(), threading.Event()

    def hang(hit):
        asked.set()
        killed.wait()
        return Reply(status=503)

    release.site.route(f"{SHOP}/robots.txt", hang)
    crawl = release.start("crawl", *release.spider)
    assert asked.wait(300)
    crawl.send_signal(signal.SIGSTOP)
    orders = {"add": "added", "refresh": "refreshed", "forget": "forgotten"}
    commands = [
        release.start_command(verb, f"{SHOP}/{name}", "--json", *["--yes"] * (verb == "forget"))
        for verb, name in orders.items()
    ]
    assert not any(json.loads(release.finish(command))["applied"] for command in commands)
    crawl.kill()
    crawl.wait()
    killed.set()
    wait_until(lambda: not json.loads(release.command("status", "--json"))["running"])


def write_topic(stack, source):
    solar = "solar solar photovoltaic inverter sunlight rooftop battery kilowatt silicon voltage"
    cooking = "saucepan butter simmer garlic onions pastry seasoning casserole vinegar noodles"

    def prose(words, seed):
        return f"<p>{' '.join(random.Random(seed).choices(words.split(), k=40))}</p>"

    settings = {
        "FEDFRESH_TOPIC": ["solar", "heat pump"],
        "FEDFRESH_TOPIC_EXAMPLES": ["example.html", "http://examples.test/panels"],
        "FEDFRESH_TOPIC_PATIENCE": 2,
        "FEDFRESH_TARGET": 0.9,
    }
    release = Release(stack, source, SETTINGS | settings)
    (release.path / "example.html").write_text(page(prose(solar, "file")))
    release.serve("http://examples.test/panels", page(prose(solar, "url")))
    on_topic = [f"/s{number}" for number in range(5)]
    for here, onward in pairwise(f"/c{number}" for number in range(5)):
        release.product(SHOP + here, 1, prose(cooking, here) + links([onward]), etag=True)
    for run in range(3):
        listed = [*on_topic[: 3 + run], "/c0"]
        release.serve(f"{SHOP}/", page(prose(solar, "home") + links(listed)))
        for number, path in enumerate(on_topic):
            release.product(SHOP + path, 1 + run * (number % 2), prose(solar, path), etag=True)
        release.crawl()
    printed = release.printed(f"{SHOP}/s1", f"{SHOP}/c1")
    release.freeze("topic", printed, ["spider.py", "example.html"])


def write_bounded(stack, source):
    settings = {
        "FEDFRESH_MAX_PAGES": 6,
        "FEDFRESH_DETECT": "text",
        "FEDFRESH_SELECT": ["body"],
        "FEDFRESH_DISCOVERY": "authority",
        "FEDFRESH_RULES": [{"match": "/major", "importance": 10}],
    }
    release = Release(stack, source, SETTINGS | settings)
    minor = [f"{SHOP}/minor{number}" for number in range(8)]
    major = [f"{SHOP}/major{number}" for number in range(5)]
    for url in minor + major:
        release.product(url, 1, etag=True)
    for listed in (minor, minor, minor + major, minor + major):
        release.serve(f"{SHOP}/", page(links(listed)))
        release.crawl()
    release.freeze("bounded", release.printed(major[0]))


def write_federation(stack, source):
    """Three members of a roster, each with its key, after some rounds."""
    redis = start_redis(stack)
    settings = SETTINGS | {
        "FEDFRESH_FEDERATION": "grocers",
        "FEDFRESH_ROSTER": "roster.txt",
        "FEDFRESH_ROUND_INTERVAL": 2,
        "FEDFRESH_REINFORCE": True,
    }
    members = [Release(stack, source, settings, redis=redis) for _ in range(3)]
    lines = [member.finish(member.start("fedfresh", "keygen")) for member in members]
    urls = [f"{SHOP}/product/p{number}" for number in range(12)]
    prices = count(100)

    def changing(member, url):
        def reply(hit):
            member.web[url] = {"body": product(url.rpartition("/")[2], next(prices))}
            return Reply(**member.web[url])

        member.site.route(url, reply)

    for member in members:
        (member.path / "roster.txt").write_text("".join(lines))
        member.serve(f"{SHOP}/", page(links(urls)))
        for url in urls[::2]:
            member.product(url, 1, etag=True)
        for url in urls[1::2]:
            changing(member, url)
    continuous = {
        "FEDFRESH_MODE": "continuous",
        "FEDFRESH_MAX_INTERVAL": 2,
        "FEDFRESH_BUDGET": "15/second",
        "FEDFRESH_ROUND_INTERVAL": 4,
    }
    crawls = [member.start("crawl", "shop", settings=continuous) for member in members]
    wait_until(lambda: all(member.log.count("agreed on the model") >= 4 for member in members))
    for crawl in crawls:
        crawl.terminate()
    for number, (member, crawl) in enumerate(zip(members, crawls, strict=True)):
        member.finish(crawl)
        printed = member.printed(urls[1]) | {"keygen": lines[number]}
        member.freeze(f"member-{number}", printed, ["spider.py", "roster.txt", KEY])


def example(stack, source, spider, settings, redis=None):
    """Return the release's example project, with a web that looks like its two local sites."""
    release = Release(stack, source, ALWAYS_DUE | settings, (spider,), redis)
    files = subprocess.check_output(
        ["git", "archive", f"{RELEASE}:example_project"], cwd=HERE.parents[2]
    )
    subprocess.run(["tar", "-x"], input=files, cwd=release.path, check=True)
    return release


def example_shop(release):
    """Serve the shop at its default address, and yield after each change."""
    site = "http://127.0.0.1:8765"
    paths = [f"/product/{number}" for number in range(6)]
    cards = [f'<a class="product" href="{path}">Lamp</a>' for path in paths]
    onward = '<a rel="next" href="/page/2">Next</a>'
    release.serve(f"{site}/", page("".join(cards[:4]) + onward), etag=True)
    release.serve(f"{site}/page/2", page("".join(cards[4:])), etag=True)
    for run in range(3):
        for number, path in enumerate(paths):
            sold = run * (number % 2)
            release.product(site + path, 10 + sold, f'<p class="sold">{sold}</p>', etag=True)
        yield


def write_example_shop(stack, source):
    release = example(stack, source, "shop", {"FEDFRESH_BUDGET": "5000/day"})
    for _ in example_shop(release):
        release.crawl()
    release.freeze("example-shop", release.printed("http://127.0.0.1:8765/product/1"), [])


def write_example_worker(stack, source):
    settings = {"FEDFRESH_STORE": "redis", "MAX_IDLE_TIME_BEFORE_CLOSE": 1}
    release = example(stack, source, "worker", settings, start_redis(stack))
    release.redis.client.lpush("worker:start_urls", '{"url": "http://127.0.0.1:8765/"}')
    for _ in example_shop(release):
        release.crawl()
    release.freeze("example-worker", release.printed("http://127.0.0.1:8765/product/1"), [])


def write_example_news(stack, source):
    release = example(stack, source, "news", {})
    site = "http://127.0.0.1:8766"
    dates = {}
    for run in range(3):
        for number in range(4) if run == 0 else [1]:
            url = f"{site}/article/{number}"
            dates[url] = datetime.now(UTC).isoformat()
            text = f'<h1>Report {number}</h1><p class="price">{10 + run}</p>'
            release.serve(url, page(f"<article>{text}</article>"))
        entries = "".join(
            f"<url><loc>{url}</loc><lastmod>{at}</lastmod></url>" for url, at in dates.items()
        )
        release.serve(f"{site}/sitemap.xml", f"<urlset>{entries}</urlset>", content_type="text/xml")
        release.crawl()
    release.freeze("example-news", release.printed(f"{site}/article/1"), [])


SCENARIOS = {
    "shop-sqlite": write_shop,
    "shop-redis": lambda stack, source: write_shop(stack, source, "redis"),
    "topic": write_topic,
    "bounded": write_bounded,
    "federation": write_federation,
    "example-shop": write_example_shop,
    "example-news": write_example_news,
    "example-worker": write_example_worker,
}

if __name__ == "__main__":
    write_archives("v1", SCENARIOS)
