"""``scrapy fedfresh report``.

``figures`` gathers plain values, which ``--json`` prints: some from ``status``, and the others
from one pass over the pages (``places``), the dataset's events (``dataset``) and the model
(``curves``). ``report.html`` lays them out, with SVG for which ``plots`` gives the geometry.
"""

import argparse
import math
from pathlib import Path
from time import time
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from scrapy.settings import Settings

from scrapy_fedfresh.commands.printing import brief, counted, plain, print_result, write_file
from scrapy_fedfresh.commands.report import plots
from scrapy_fedfresh.commands.report.figures import figures
from scrapy_fedfresh.commands.state import add_spider_options, opened
from scrapy_fedfresh.commands.status.hints import describe_saving, describe_subpages, describe_trust
from scrapy_fedfresh.commands.status.notices import describe_notices, traffic_rows
from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.model.estimator.rhythm import DAY_S
from scrapy_fedfresh.monitoring.holds import MOST_TOLD

_PERIODS = (("a second", 1), ("a minute", 60), ("an hour", 3600), ("a day", DAY_S))
_LONGEST_NAME = 120


def add_options(parser: argparse.ArgumentParser) -> None:
    add_spider_options(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="the HTML file to write")


def run(opts: argparse.Namespace, settings: Settings) -> None:
    if not (opts.output or opts.json):
        raise FedfreshError("Give -o FILE for the report, or --json for its figures.")
    with opened(opts, settings) as state:
        found = figures(state, time())
    if opts.output:
        write_file(opts.output, render(found).encode())
    print_result(opts, found, f"Wrote the report on {plain(state.name)} to {plain(opts.output)}.")


def render(found: dict[str, Any]) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "brief": brief,
        "counted": counted,
        "name": _name,
        "notices": describe_notices,
        "number": _number,
        "percent": lambda share: f"{share:.1%}",
        "period": _period,
        "plain": plain,
        "saving": describe_saving,
        "subpages": describe_subpages,
        "traffic": traffic_rows,
        "trust": describe_trust,
        "utc": lambda time: f"{time[:10]} {time[11:19]} UTC",
    }
    return environment.get_template("report.html").render(
        found, plots=plots, DAY_S=DAY_S, MOST_TOLD=MOST_TOLD
    )


def _name(text: str) -> str:
    return plain(text[:_LONGEST_NAME]) + "…" * (len(text) > _LONGEST_NAME)


def _number(value: float) -> str:
    """Give at least two significant figures, and never an exponent."""
    decimals = max(1 - math.floor(math.log10(value)), 0) if value > 0 else 0
    text = f"{value:,.{min(decimals, 6)}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def _period(fetches_per_day: float, budget: dict[str, float] | None) -> tuple[str, float]:
    """Choose the budget's own period, or else the shortest that gives a handy number."""
    own = [period for period in _PERIODS if budget and period[1] == budget["period_s"]]
    handy = [period for period in _PERIODS if fetches_per_day * period[1] / DAY_S >= 5]
    return (own + handy + [_PERIODS[-1]])[0]
