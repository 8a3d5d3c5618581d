"""``scrapy fedfresh approve``."""

import argparse

from scrapy.settings import Settings

from scrapy_fedfresh.commands.printing import counted, plain, print_result
from scrapy_fedfresh.commands.state import add_spider_options, opened
from scrapy_fedfresh.commands.status.holds import holds_status
from scrapy_fedfresh.commands.steering import QUEUED, carry_out


def add_options(parser: argparse.ArgumentParser) -> None:
    add_spider_options(parser)


def run(opts: argparse.Namespace, settings: Settings) -> None:
    with opened(opts, settings) as state:
        holds = holds_status(state)
        # By name, so that a hold which begins meanwhile is not approved unseen.
        done = carry_out(state, "approve", [(hold.name,) for hold in state.holds])
    outcome = "Nothing is held, so nothing was changed."
    if holds:
        outcome = f"Approved {counted(len(holds), 'hold')}. That goes through by the next run."
    report = {"approved": len(holds), "holds": holds, "applied": done}
    print_result(opts, report, *(plain(x["text"]) for x in holds), outcome, "" if done else QUEUED)
