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


class Crawler:
    def __init__(self, project: Project, settings: dict) -> None:
        self.project, project.settings = project, settings
        self.prices: dict[str, int] = {}
        self.sums: Counter[str] = Counter()

    def run(self, day: int, prices: dict[str, int]) -> None:
        self.project.days_ahead = day
        run = self.project.crawl(SHOP)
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
