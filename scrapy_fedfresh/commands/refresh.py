"""``scrapy fedfresh refresh``."""

import argparse

from scrapy.settings import Settings

from scrapy_fedfresh.commands.printing import counted, print_result
from scrapy_fedfresh.commands.selection import add_selection_options, select
from scrapy_fedfresh.commands.state import add_spider_options, opened
from scrapy_fedfresh.commands.steering import QUEUED, carry_out


def add_options(parser: argparse.ArgumentParser) -> None:
    add_spider_options(parser)
    add_selection_options(parser)


def run(opts: argparse.Namespace, settings: Settings) -> None:
    with opened(opts, settings) as state:
        pages = select(state, opts, reopen=True)
        blocked = sum(state.policy.blocking(url) is not None for url in pages.values())
        done = carry_out(state, "refresh", [(key,) for key in pages])
    report = {"refreshed": len(pages), "urls": sorted(pages.values()), "applied": done}
    made = f"Made {counted(len(pages), 'page')} due. The budget and politeness still hold."
    held = f"A rule in FEDFRESH_RULES blocks {blocked:,} of them, until you remove it."
    print_result(opts, report, made, held if blocked else "", "" if done else QUEUED)
