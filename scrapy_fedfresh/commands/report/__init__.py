"""``scrapy fedfresh report``."""

import argparse
from pathlib import Path
from time import time

from scrapy.settings import Settings

from scrapy_fedfresh.commands.printing import plain, print_json
from scrapy_fedfresh.commands.report.figures import figures
from scrapy_fedfresh.commands.report.page import render
from scrapy_fedfresh.commands.state import add_json_option, add_spider_options, opened
from scrapy_fedfresh.errors import FedfreshError


def add_options(parser: argparse.ArgumentParser) -> None:
    add_spider_options(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="the HTML file to write")
    add_json_option(parser)


def run(opts: argparse.Namespace, settings: Settings) -> None:
    if not (opts.output or opts.json):
        raise FedfreshError("Give -o FILE for the report, or --json for its figures.")
    with opened(opts, settings) as state:
        found = figures(state, time())
    if opts.output:
        try:
            opts.output.write_text(render(found), encoding="utf-8")
        except OSError as error:
            raise FedfreshError(f"Cannot write {opts.output}: {error.strerror}.") from None
    if opts.json:
        print_json(found)
    else:
        print(f"Wrote the report on {plain(state.name)} to {plain(opts.output)}.")
