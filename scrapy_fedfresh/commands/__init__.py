"""``scrapy fedfresh VERB``.

Each verb is a module or a package of that name, with ``add_options(parser)`` and
``run(opts, settings)``. Every ``scrapy`` command imports this module, so it imports a verb only to
run it. A verb raises ``FedfreshError`` for what the user can mend, which is printed as one line.

``state`` opens a spider's state as its crawl would, and for most verbs only to read, so they work
during a crawl. Those that change it (``add``, ``refresh``, ``forget``, ``approve``) find their
pages with ``selection`` and post an order through ``steering``, for the one writer to obey.
``replay`` and ``simulate`` need no state, and run the ``lab``. Text from a site goes out through
``printing``, which masks credentials and escapes control characters.
"""

import argparse
import io
import os
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from scrapy.commands import ScrapyCommand
from scrapy.exceptions import UsageError

from scrapy_fedfresh.commands.printing import plain
from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.loading import importing
from scrapy_fedfresh.versions import require_known_scrapy

VERBS = {
    "status": "Show how fresh a spider's pages are, or list the project's states",
    "explain": "Show a page's history and estimates, and when and why it is fetched next",
    "verify": "Run a spider as stock Scrapy would, and compare its items with the stored ones",
    "changes": "Print the log of new, changed and deleted pages or items, as JSON Lines",
    "export": "Write the current items, or those of a past time, as a feed",
    "history": "Show one item's values over time",
    "add": "Seed pages from URLs or from files of them",
    "refresh": "Make pages due now",
    "forget": "Drop pages and their history",
    "approve": "Show what is held back as a likely fault, and let it through",
    "report": "Write one HTML page of plots: freshness, savings, budget and rhythms",
    "export-model": "Write the model in use, with its weights, as ONNX",
    "dump": "Write a spider's whole state to a file",
    "load": "Fill an empty state, in either store, from a dump",
    "sync": "Join a federated round from stored observations, without crawling",
    "keygen": "Print this node's line for a federation's roster",
    "replay": "Measure a recrawl policy on recorded change histories",
    "simulate": "Run the federated crawling paper's experiment on a simulated web",
}


class Command(ScrapyCommand):
    requires_crawler_process = False

    def syntax(self) -> str:
        return "<verb> [options]"

    def short_desc(self) -> str:
        return "Inspect and steer recrawls"

    def long_desc(self) -> str:
        return "Inspect and steer recrawls. For a verb's options: scrapy fedfresh VERB --help"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        verbs = parser.add_subparsers(
            dest="verb",
            title="verbs",
            metavar="VERB",
            prog="scrapy fedfresh",
            parser_class=_VerbParser,
        )
        parser.set_defaults(module=None, verb_set=[])
        for verb, summary in VERBS.items():
            verbs.add_parser(verb, help=summary, description=summary).set_defaults(verb=verb)

    def process_options(self, args: list[str], opts: argparse.Namespace) -> None:
        opts.set += opts.verb_set
        super().process_options(args, opts)

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        if opts.module is None:
            raise UsageError  # which prints the help, with the verbs
        if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a site's characters
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            self.exitcode = opts.module.run(opts, self.settings) or 0
        except FedfreshError as error:
            sys.stderr.write(f"{plain(error)}\n")
            self.exitcode = 1
        except BrokenPipeError:  # as under `| head`; Python would complain again when it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except KeyboardInterrupt:
            self.exitcode = 130


class _VerbParser(argparse.ArgumentParser):
    """Learns its options from the verb's module when that verb is chosen."""

    def add_argument(self, *names: Any, **options: Any) -> argparse.Action:
        if "type" in options:
            options["type"] = partial(_parse_option, options["type"])
        return super().add_argument(*names, **options)

    def parse_known_args(self, args=None, namespace=None):  # type: ignore[no-untyped-def]
        try:
            require_known_scrapy()
        except FedfreshError as error:
            self.exit(1, f"{error}\n")
        with importing():
            module = import_module(f"{__name__}.{self.get_default('verb').replace('-', '_')}")
        self.set_defaults(module=module)
        module.add_options(self)
        if self.get_default("json") is None:  # unless the verb has its own words for it
            self.add_argument("--json", action="store_true", help="print JSON")
        self.add_argument(
            "-s",
            "--set",
            dest="verb_set",
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help="set or override a setting (may be repeated)",
        )
        # Most verbs log nothing, but scripts pass these to every scrapy command.
        self.add_argument("--nolog", action="store_true", help=argparse.SUPPRESS)
        self.add_argument("-L", "--loglevel", help=argparse.SUPPRESS)
        # Options may stand between a verb's arguments. This way of parsing calls the usual one.
        self.parse_known_args = super().parse_known_args  # type: ignore[method-assign]
        namespace, unknown = self.parse_known_intermixed_args(args, namespace)
        if unknown:
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        return namespace, []

    def _parse_optional(self, arg_string):  # type: ignore[no-untyped-def]
        """As in Scrapy's own parser, ``-:csv`` is a value."""
        return None if arg_string.startswith("-:") else super()._parse_optional(arg_string)


def _parse_option(parse: Callable[[str], object], text: str) -> object:
    """Have argparse show the parser's own message, which says what to write instead."""
    try:
        return parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
