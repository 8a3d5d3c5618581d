"""``scrapy fedfresh forget``."""

import argparse
import sys

from scrapy.settings import Settings

from scrapy_fedfresh.commands.printing import counted, plain, print_result
from scrapy_fedfresh.commands.selection import add_selection_options, select
from scrapy_fedfresh.commands.state import add_spider_options, opened
from scrapy_fedfresh.commands.steering import QUEUED, carry_out
from scrapy_fedfresh.errors import FedfreshError

MOST_SHOWN = 20


def add_options(parser: argparse.ArgumentParser) -> None:
    add_spider_options(parser)
    add_selection_options(parser)
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask first")


def run(opts: argparse.Namespace, settings: Settings) -> None:
    with opened(opts, settings) as state:
        pages = select(state, opts)
        urls = sorted(pages.values())
        # Standard output is left to the JSON.
        out = sys.stderr if opts.json else sys.stdout
        if not (opts.yes and opts.json):
            print(f"This drops {counted(len(urls), 'page')}, history and all:", file=out)
            print(*(f"  {plain(url)}" for url in urls[:MOST_SHOWN]), sep="\n", file=out)
            if len(urls) > MOST_SHOWN:
                print(f"  and {len(urls) - MOST_SHOWN:,} more", file=out)
        if not opts.yes:
            print("Drop them? [y/N] ", end="" if sys.stdin.isatty() else "\n", file=out, flush=True)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise FedfreshError("Nothing was dropped. Answer y, or give --yes.")
        done = carry_out(state, "forget", [(key,) for key in pages])
    report = {"forgotten": len(urls), "urls": urls, "applied": done}
    note = "A page returns when the spider yields it again, unless FEDFRESH_RULES blocks it."
    print_result(opts, report, f"Dropped {counted(len(urls), 'page')}." if done else QUEUED, note)
