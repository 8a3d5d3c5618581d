"""Requests and wrong items in ten real daily crawls with default settings, over days 6 to 10.

The shop has 400 products, 20 to a list page, newest first. Each day 3 come, 3 go and 8 are
repriced. The exit status is 1 if a target is missed.

html           The lists show prices, in cards
json           They are a JSON API, and the spider builds URLs from ids
noisy          They show prices beside parts that change on every view
useless        They show titles only
useless-noisy  They show titles, and parts that change on every view
description    As html, and each day 8 descriptions change, which no card shows
blog           300 posts that never change, 10 to a list page, and 2 new ones a day
"""

import argparse
import math
import sys
from pathlib import Path

_BENCHMARKS = Path(__file__).resolve().parent.parent
sys.path[:1] = [str(_BENCHMARKS), str(_BENCHMARKS.parent)]

from daily_runs.runs import DAYS, Figures, confirm_stock, crawl_daily, mean  # noqa: E402
from daily_runs.shop import CASES  # noqa: E402

FIRST_DAY = 6
#: The most requests, as a share of stock's, and the most wrong prices.
TARGETS = {"html": (0.15, 0.002), "json": (0.15, 0.002), "noisy": (0.2, 0.005)}
#: Lists that tell nothing may cost this many times the requests of a crawl that ignores them.
USELESS, MOST_OVERHEAD = ("useless", "useless-noisy"), 1.05

ROW = "{:15}{:7}{:>5}{:>10}{:>9}{:>7}{:>8}{:>8}{:>11}{:>7}"
HEADINGS = (
    ("", "Auto", "", "Requests", "Of", "List", "Wrong", "Wrong", "Estimated", "Truly"),
    ("Case", "hints", "Days", "a day", "stock's", "pages", "prices", "items", "fresh", "fresh"),
)


def show(name: str, hints: str, days: str, figures: Figures) -> None:
    cells = (
        f"{figures.requests:.1f}",
        f"{figures.request_share:.1%}",
        f"{figures.list_pages:.1f}",
        "-" if math.isnan(figures.wrong_prices) else f"{figures.wrong_prices:.2%}",
        f"{figures.wrong_items:.2%}",
        f"{figures.estimated_freshness:.1%}",
        f"{figures.freshness:.1%}",
    )
    print(ROW.format(name, hints, days, *cells), flush=True)


def measure(name: str, hints: str, options: argparse.Namespace) -> Figures:
    seeds = [
        crawl_daily(CASES[name], seed, auto_hints=hints == "on") for seed in range(options.seeds)
    ]
    days = [mean(runs) for runs in zip(*seeds, strict=True)]
    if options.days:
        for day, figures in enumerate(days, 1):
            show(name, hints, str(day), figures)
    settled = mean(days[FIRST_DAY - 1 :])
    show(name, hints, f"{FIRST_DAY}-{DAYS}", settled)
    return settled


def judge(name: str, on: Figures | None, off: Figures | None) -> bool:
    """Print the verdict on a case that has a target, and return False for a miss."""
    if on and name in TARGETS:
        most_requests, most_wrong = TARGETS[name]
    elif on and off and name in USELESS:
        most_requests, most_wrong = MOST_OVERHEAD * off.request_share, off.wrong_prices
    else:
        if name in TARGETS or name in USELESS:
            print(f"{name}: not judged without --auto-hints {'off' if on else 'on'}")
        return True
    # Rounding keeps a mean that is just at its target from missing it by a float's error.
    met = round(max(on.request_share - most_requests, on.wrong_prices - most_wrong), 9) <= 0
    print(
        f"{name}: {'met' if met else 'MISSED'}, with {on.request_share:.1%} of stock's requests"
        f" (at most {most_requests:.1%}) and {on.wrong_prices:.2%} of prices wrong"
        f" (at most {most_wrong:.2%})"
    )
    return met


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, both = parser.add_argument, ["on", "off"]
    add("--cases", nargs="+", choices=CASES, default=list(CASES), metavar="CASE", help="(all)")
    add("--auto-hints", nargs="+", choices=both, default=both, help="FEDFRESH_AUTO_HINTS (both)")
    add("--seeds", type=int, default=1, help="how many shops to average over (1)")
    add("--days", action="store_true", help="print each day too")
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be 1 or more")

    for headings in HEADINGS:
        print(ROW.format(*headings))
    results = {}
    for name in options.cases:
        confirm_stock(CASES[name])
        results[name] = {hints: measure(name, hints, options) for hints in options.auto_hints}
    print()
    verdicts = [judge(name, each.get("on"), each.get("off")) for name, each in results.items()]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
