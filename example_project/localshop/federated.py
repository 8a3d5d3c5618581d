"""Five spiders watch one local shop. Four share what they find through Redis, and one is alone."""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.table import Table

from localshop.catalogue import stock
from localshop.crawl import Crawl, CrawlError
from localshop.demo import new_table
from localshop.federation import agreed_models, local_federation
from localshop.measure import Score, Window, score
from localshop.server import Shop

_MEMBERS = [f"member {number}" for number in range(1, 5)]
_LONE = "alone"
# A notice takes up to a second to arrive, so it pays where revisits are much further apart.
_PACES = {40.0: 50, 160.0: 100}
_REQUESTS_PER_S = 8
# The lone spider plans less often than those that notices wake, and must not lose requests by that.
_BUDGET = f"{3 * _REQUESTS_PER_S}/3s"
_ROUND_INTERVAL_S = 5
_DIGEST_SHOWN = 12


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo federated", description=__doc__)
    parser.add_argument(
        "--rounds", type=int, default=8, help="how many rounds of the shared model to run for (8)"
    )
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be 1 or more")

    products, console = stock(_PACES, seed=0), Console(highlight=False)
    console.print(
        f"{len(_MEMBERS) + 1} spiders crawl one shop of {len(products)} products, "
        f"each at {_REQUESTS_PER_S} requests a second.\n"
        f"{len(_MEMBERS)} are members of a federation: they tell each other what their fetches "
        f"find,\nand add up masked updates to one model every {_ROUND_INTERVAL_S} s.\n"
    )
    try:
        with TemporaryDirectory(prefix="fedfresh-") as directory, Shop(products) as shop:
            crawls, end_s = _crawl(shop, Path(directory), rounds, console)
            window = Window(end_s / 2, end_s)
            scores = {name: score(products, shop.fetches(name), window) for name in crawls}
            console.print(f"\nAs the shop measured it, over the last {window.length_s:.0f} s:")
            console.print(_comparison(scores))
            together = fmean(scores[name].staleness for name in _MEMBERS)
            console.print(
                f"A member's copy was out of date {together:.1%} of the time, "
                f"and the lone spider's {scores[_LONE].staleness:.1%}.\n"
            )
            console.print("As the members counted it, over the whole run:")
            console.print(_notices({name: crawls[name] for name in _MEMBERS}))
    except CrawlError as error:
        sys.exit(str(error))


def _crawl(
    shop: Shop, directory: Path, rounds: int, console: Console
) -> tuple[dict[str, Crawl], float]:
    """Return the finished crawls by name, and the shop's time just before the first was stopped."""
    with local_federation(directory) as membership, ExitStack() as running:

        def start(name: str, **settings: object) -> Crawl:
            # The shop tells spiders apart by their user agents.
            settings |= {"USER_AGENT": name, "FEDFRESH_BUDGET": _BUDGET}
            return running.enter_context(Crawl(shop, directory / name, _REQUESTS_PER_S, settings))

        sharing = {"FEDFRESH_SHARE_CHANGES": True, "FEDFRESH_ROUND_INTERVAL": _ROUND_INTERVAL_S}
        members = {name: start(name, **membership, **sharing) for name in _MEMBERS}
        lone = start(_LONE)
        lone.wait_until(lambda: shop.fetches(_LONE))
        number = 0
        for _ in range(rounds):
            number, digest = _next_round(list(members.values()), after=number)
            console.print(f"Round {number}: all members hold the model {digest[:_DIGEST_SHOWN]}")
        return members | {_LONE: lone}, shop.now_s()


def _next_round(members: list[Crawl], after: int) -> tuple[int, str]:
    """Wait for a model that all have logged. A member that was busy may have skipped one."""

    def held_by_all() -> list[tuple[int, str]]:
        common = set.intersection(*(set(agreed_models(crawl).items()) for crawl in members))
        return [(number, digest) for number, digest in common if number > after]

    for crawl in members:  # so that an error shows the log of the one that is behind
        crawl.wait_until(lambda crawl=crawl: max(agreed_models(crawl), default=0) > after)
    members[0].wait_until(held_by_all)
    return min(held_by_all())


def _comparison(scores: dict[str, Score]) -> Table:
    table = new_table("Spider", "Fetches", "Changes caught", "True freshness")
    for name, each in scores.items():
        table.add_row(name, str(each.fetches), str(each.changes_caught), f"{each.freshness:.1%}")
    return table


def _notices(members: dict[str, Crawl]) -> Table:
    table = new_table("Spider", "Fetches spared", "Changes learned", "Notices read", "Received")
    for name, crawl in members.items():
        spared, learned, read, size = (
            crawl.stat(f"fedfresh/notices/{stat}")
            for stat in ("spared", "learned", "read", "bytes_read")
        )
        table.add_row(name, f"about {spared}", str(learned), str(read), f"{size / 1000:.0f} kB")
    return table


if __name__ == "__main__":
    main()
