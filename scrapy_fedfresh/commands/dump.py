"""``scrapy fedfresh dump``."""

import argparse
from dataclasses import asdict

from scrapy.settings import Settings

from scrapy_fedfresh.commands.printing import print_result
from scrapy_fedfresh.commands.state import add_output_option, add_spider_options, opened
from scrapy_fedfresh.storage.dump import dump


def add_options(parser: argparse.ArgumentParser) -> None:
    add_spider_options(parser)
    add_output_option(parser)


def run(opts: argparse.Namespace, settings: Settings) -> None:
    with opened(opts, settings) as state:
        contents = dump(state.store, opts.output)
    report = {"state": state.name, "file": str(opts.output), **asdict(contents)}
    print_result(opts, report, f"Wrote {contents} of {state.name} to {opts.output}.")
