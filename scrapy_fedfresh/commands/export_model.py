"""``scrapy fedfresh export-model``."""

import argparse

from scrapy.settings import Settings

from scrapy_fedfresh.commands.printing import plain, print_result, write_file
from scrapy_fedfresh.commands.state import add_output_option, add_spider_options, opened
from scrapy_fedfresh.commands.status import agreed_model
from scrapy_fedfresh.model.network import FEATURES, graph


def add_options(parser: argparse.ArgumentParser) -> None:
    add_spider_options(parser)
    add_output_option(parser)


def run(opts: argparse.Namespace, settings: Settings) -> None:
    with opened(opts, settings) as state:
        model, agreed = state.read_model(), agreed_model(state)
        notes = {"features": ",".join(FEATURES), "round": str(agreed["round"])}
        exported = graph.with_weights(model.weights, reinforced=state.policy.reinforce, notes=notes)
    write_file(opts.output, exported.SerializeToString())
    report = {"state": state.name, "file": str(opts.output), "features": FEATURES, "model": agreed}
    print_result(opts, report, f"Wrote the model of {state.name} to {plain(opts.output)}.")
