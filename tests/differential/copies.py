"""Reads the dataset in each of the forms in which users get it."""

import json
from argparse import ArgumentParser
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from importlib import import_module
from io import BytesIO, StringIO, TextIOWrapper

from scrapy.settings import Settings

from tests.harness.targets import mirrored


@dataclass(frozen=True)
class Copies:
    export: dict[str, dict]
    events: list[tuple]  # the key, before and after of each
    mirror: dict[str, dict] | None


def read_copies(settings):
    items = _printed(settings, "export", "-o", "-")
    export = {f"{item['type']}|{item['id']}": item for item in items}
    assert len(export) == len(items)
    events = [(x["key"], x["before"], x["after"]) for x in _printed(settings, "changes", "--items")]
    url = settings.get("FEDFRESH_MIRROR")
    return Copies(export, events, url and (mirrored(url) or {}))


def _printed(settings, verb, *arguments):
    """Run a command in this process, which has the scenario's clock, and parse its lines."""
    command, parser = import_module(f"scrapy_fedfresh.commands.{verb}"), ArgumentParser()
    command.add_options(parser)
    with redirect_stdout(TextIOWrapper(BytesIO())) as output, redirect_stderr(StringIO()):
        command.run(parser.parse_args(["shop", *arguments]), Settings(settings))
    output.seek(0)
    return list(map(json.loads, output))
