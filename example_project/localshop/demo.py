"""Crawl a changing local shop, and compare the copy's freshness with round robin's."""

import argparse
import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from localshop.catalogue import MIXED_PACES, NEVER, Product, clearance, stock
from localshop.crawl import REPORT, CrawlError
from localshop.measure import Fetch, Score, Window, round_robin, score
from localshop.trial import run_trial

_REQUESTS_PER_S = 10
# The first half must be long enough to find every product at that rate.
_SHORTEST_S = 16
_SHOWN_CHANGES = 5
# Reading the catalogue often is how a product that leaves is noticed soon.
_SETTINGS = {"FEDFRESH_RULES": json.dumps([{"match": r"/(page/\d+)?$", "max_interval": "3s"}])}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="how long to crawl (60)")
    parser.add_argument("--seed", type=int, default=0, help="which changes the shop makes (0)")
    parser.add_argument("--report", type=Path, default=REPORT, help="where to write the report")
    options = parser.parse_args()
    if not _SHORTEST_S <= options.seconds < math.inf:
        parser.error(f"--seconds must be {_SHORTEST_S} or more")

    products = stock(MIXED_PACES, options.seed)
    leaving = clearance(products, [0.55 * options.seconds, 0.6 * options.seconds])
    console = Console(highlight=False)
    console.print(
        f"Crawling a local shop of {len(products + leaving)} products for {options.seconds:g} s, "
        f"at {_REQUESTS_PER_S} requests a second."
    )
    try:
        with console.status("Learning which pages change..."):
            # Those that leave are listed first, so that the crawl has them by then.
            trial = run_trial(
                leaving + products, _REQUESTS_PER_S, options.seconds, options.report, _SETTINGS
            )
    except CrawlError as error:
        sys.exit(str(error))

    window = Window(options.seconds / 2, options.seconds)
    learned = score(products, trial.fetches, window)
    if not learned.fetches:
        sys.exit("The crawl fetched nothing in its second half, so there is nothing to compare.")
    in_turn = round_robin(products, learned.fetches / window.length_s, window)
    console.print(f"It made {len(trial.fetches)} fetches and emitted {trial.items} items.\n")
    console.print("The latest changes to its copy of the shop, and what was removed:")
    console.print(_changes(trial.events))
    console.print(f"As the shop measured it, over the last {window.length_s:g} s:")
    console.print(_comparison({"scrapy-fedfresh": learned, "round robin": in_turn}))
    console.print(_by_pace(products, trial.fetches, window))
    print(f"The crawl's own estimates, with plots: {options.report.absolute()}")


def _changes(events: Sequence[Any]) -> Table:
    table = new_table("Product", "Price before", "Price now")
    changes = [event for event in events if "price" in event["fields"]][-_SHOWN_CHANGES:]
    for event in changes + [event for event in events if event["op"] == "remove"]:
        before, after = event["before"], event["after"]
        table.add_row(before["name"], before["price"], after["price"] if after else "removed")
    return table


def _comparison(scores: dict[str, Score]) -> Table:
    table = new_table("Schedule", "Fetches", "Changes caught", "True freshness")
    for name, each in scores.items():
        table.add_row(
            name, f"{each.fetches:.0f}", f"{each.changes_caught:.0f}", f"{each.freshness:.1%}"
        )
    return table


def _by_pace(products: Sequence[Product], fetches: Sequence[Fetch], window: Window) -> Table:
    table = new_table("Products that change", "Count", "Fetches of each")
    for pace_s in MIXED_PACES:
        numbers = {product.number for product in products if product.pace_s == pace_s}
        spent = sum(fetch.product in numbers and fetch.time_s in window for fetch in fetches)
        pace = "never" if pace_s == NEVER else f"about every {pace_s:g} s"
        table.add_row(pace, str(len(numbers)), f"{spent / len(numbers):.1f}")
    return table


def new_table(label: str, *figures: str) -> Table:
    table = Table(label, box=box.SIMPLE_HEAD)
    for figure in figures:
        table.add_column(figure, justify="right")
    return table


if __name__ == "__main__":
    main()
