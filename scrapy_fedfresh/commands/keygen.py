"""``scrapy fedfresh keygen``."""

import argparse

from scrapy.settings import Settings

from scrapy_fedfresh.commands.printing import print_result
from scrapy_fedfresh.coordinator.membership import key_path
from scrapy_fedfresh.federation.identity import Identity
from scrapy_fedfresh.settings import Config


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The key is FEDFRESH_DIR/node.key. It is made if there is none, and never replaced."
    )


def run(opts: argparse.Namespace, settings: Settings) -> None:
    # The roster is still to be written, so the federation's settings need not be complete.
    settings = settings.copy()
    settings.setdict({"FEDFRESH_FEDERATION": None, "FEDFRESH_SHARE_CHANGES": False}, "cmdline")
    path = key_path(Config.from_settings(settings))
    line = Identity.load_or_create(path).roster_line()
    print_result(opts, {"line": line, "key_file": str(path)}, line)
