"""``scrapy fedfresh export-model``."""

import argparse

from scrapy.settings import Settings

from scrapy_fedfresh.commands.printing import plain, print_json
from scrapy_fedfresh.commands.state import (
    add_json_option,
    add_output_option,
    add_spider_options,
    opened,
)
from scrapy_fedfresh.commands.status import agreed_model
from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.model.network import FEATURES, graph


def add_options(parser: argparse.ArgumentParser) -> None:
    add_spider_options(parser)
    add_output_option(parser)
    add_json_option(parser)


def run(opts: argparse.Namespace, settings: Settings) -> None:
    with opened(opts, settings) as state:
        model, agreed = state.read_model(), agreed_model(state)
        notes = {"features": ",".join(FEATURES), "round": str(agreed["round"])}
        exported = graph.with_weights(model.weights, reinforced=state.policy.reinforce, notes=notes)
    try:
        opts.output.write_bytes(exported.SerializeToString())
    except OSError as error:
        raise FedfreshError(f"Cannot write {opts.output}: {error.strerror}.") from None
    if opts.json:
        print_json(
            {"state": state.name, "file": str(opts.output), "features": FEATURES, "model": agreed}
        )
    else:
        print(f"Wrote the model of {state.name} to {plain(opts.output)}.")
