"""``scrapy fedfresh load``."""

import argparse
from dataclasses import asdict
from pathlib import Path

from scrapy.settings import Settings

from scrapy_fedfresh.commands.printing import print_result
from scrapy_fedfresh.commands.state import add_spider_options, opened
from scrapy_fedfresh.storage.dump import Archive


def add_options(parser: argparse.ArgumentParser) -> None:
    add_spider_options(parser)
    parser.add_argument("file", type=Path, metavar="FILE", help="what `scrapy fedfresh dump` wrote")


def run(opts: argparse.Namespace, settings: Settings) -> None:
    archive = Archive(opts.file)
    with opened(opts, settings, write=True, create=True) as state:
        archive.load(state.store)
    report = {"state": state.name, "file": str(opts.file), **asdict(archive.contents)}
    print_result(opts, report, f"Loaded {archive.contents} from {opts.file} into {state.name}.")
