"""What notices gain between real daily crawls of a shop whose lists tell nothing.

    python benchmarks/notices.py turns    four spiders, one after another, against a lone one
    python benchmarks/notices.py distant  one that follows a member which checks every page

It needs ``redis-server`` on the PATH. The first three days, in which crawls learn, are not counted.
"""

import argparse
import random
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.harness.federation import SECRET
from tests.harness.project import ALWAYS_DUE, Project
from tests.harness.redis_server import RedisServer
from tests.harness.shop import SHOP, catalogue, product_html
from tests.harness.site import Site

LEARNING_DAYS = 3
PAGE_BYTES = 30_000
SHARING = {
    "FEDFRESH_FEDERATION": "benchmark",
    "FEDFRESH_FEDERATION_SECRET": SECRET,
    "FEDFRESH_SHARE_CHANGES": True,
}


# It times all that runs only for notices, in the crawl's own process, so both see the same noise.
METERED = (
    SHOP
    + """
    def closed(self, reason):
        self.crawler.stats.set_value("cpu_ms", 1000 * time.process_time())

import functools, inspect, threading, time
from scrapy_fedfresh.components.notices import NoticeExchange
from scrapy_fedfresh.coordinator.membership import Membership
from scrapy_fedfresh.crawl.privacy import HostPrivacy
from scrapy_fedfresh.hints.notices import Notices

spent_s = []

def meter(owner, name, sign=1):
    method = getattr(owner, name)
    wanted = inspect.signature(method).parameters  # of all that a signal passes

    @functools.wraps(method)
    def metered(*args, **named):
        began_s = time.thread_time()
        result = method(*args, **{x: named[x] for x in named if x in wanted})
        is_counted = sign > 0 or threading.current_thread().name == "fedfresh-notices"
        spent_s.append(is_counted * sign * (time.thread_time() - began_s))
        if name == "_tick":  # the last comes after the thread has ended
            args[0]._crawler.stats.set_value("notice_cpu_ms", 1000 * sum(spent_s))
        return result

    setattr(owner, name, metered)

for name in ("_spider_opened", "_tick", "_run"):
    meter(NoticeExchange, name)
for name in ("before", "after", "catch_up"):
    meter(Notices, name)
meter(HostPrivacy, "note")
meter(Membership, "admission", -1)  # the rounds need the secret stretched anyway
"""
)


class Crawler:
    def __init__(self, project: Project, settings: dict) -> None:
        self.project, project.settings = project, settings
        self.prices: dict[str, int] = {}
        self.sums: Counter[str] = Counter()

    def run(self, day: int, prices: dict[str, int]) -> None:
        self.project.days_ahead = day
        run = self.project.crawl(METERED)
        self.prices |= {item["name"]: int(item["price"]) for item in run.items}
        if day >= LEARNING_DAYS:
            stats = Counter({name.rpartition("/")[2]: x for name, x in run.stats.items()})
            self.sums.update(
                requests=stats["request_count"],
                wrong=sum(self.prices[path] != price for path, price in prices.items()),
                site_bytes=stats["request_bytes"] + stats["response_bytes"],
                notice_bytes=sum(
                    run.stats.get(f"fedfresh/notices/bytes_{way}", 0) for way in ("sent", "read")
                ),
                notices_sent=run.stats.get("fedfresh/notices/sent", 0),
                their_bytes=run.stats.get("fedfresh/notices/bytes_sent", 0),
                cpu_ms=stats["cpu_ms"],
                notice_cpu_ms=stats["notice_cpu_ms"],
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["turns", "distant"])
    parser.add_argument("--pages", type=int, default=300)
    parser.add_argument("--days", type=int, default=12)
    parser.add_argument("--share", type=float, default=0.02, help="of prices that change in a day")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, prices = random.Random(options.seed), catalogue(options.pages)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        site = stack.enter_context(Site("127.0.0.1", hits=[]))
        sharing = SHARING | stack.enter_context(RedisServer(folder / "redis")).settings
        members = {f"member {number}": sharing for number in range(1, 5)}
        if options.case == "distant":
            members = {"beside the site": sharing | ALWAYS_DUE, "distant": sharing}
        crawlers = {
            name: Crawler(stack.enter_context(Project(folder / name, site)), settings)
            for name, settings in ({"alone": {}} | members).items()
        }
        site.links("/", prices)
        for day in range(options.days):
            for path in prices:
                prices[path] += rng.random() < options.share
                site.page(path, product_html(path, prices[path], " " * PAGE_BYTES))
            for crawler in crawlers.values():
                crawler.run(day, prices)
    print("For each day:")
    for name, crawler in crawlers.items():
        days = options.days - LEARNING_DAYS
        print(
            f"{name:16}", *(f"{key} {x / days:,.1f}" for key, x in crawler.sums.items()), sep="  "
        )


if __name__ == "__main__":
    main()
