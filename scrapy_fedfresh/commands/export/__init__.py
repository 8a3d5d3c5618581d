"""``scrapy fedfresh export``.

This module chooses the moment, the format and the file, which appears only when it is whole.
``feed`` passes the dataset's items of that moment through Scrapy's exporter.
"""

import argparse
import math
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from scrapy.crawler import Crawler
from scrapy.settings import Settings
from scrapy.utils.misc import load_object

from scrapy_fedfresh.commands.export.feed import write_feed
from scrapy_fedfresh.commands.positions import ROUNDING_S, parse_position, require_reached
from scrapy_fedfresh.commands.printing import counted, iso, plain, print_result, warn
from scrapy_fedfresh.commands.state import add_spider_options, opened
from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.storage.files import replacing, writing
from scrapy_fedfresh.storage.items import Head, ItemReader

_STDOUT = "-"


def add_options(parser: argparse.ArgumentParser) -> None:
    add_spider_options(parser)
    parser.add_argument(
        "-o",
        "-O",
        "--output",
        required=True,
        metavar="FILE",
        help="the file to write or replace, or - for standard output. "
        "Its extension gives the format, unless it is given as FILE:FORMAT",
    )
    parser.add_argument(
        "--at",
        metavar="TIME",
        help="a time such as 2026-03-01T09:00Z, a duration ago such as 6h, or the cursor of a "
        "line of `changes --items` (default: now)",
    )


def run(opts: argparse.Namespace, settings: Settings) -> None:
    cursor, past_at = parse_position("--at", opts.at)
    at = math.inf if past_at is None else past_at + ROUNDING_S
    with opened(opts, settings) as state:
        target, exporter = _parse_output(opts.output, state.settings)
        head = state.require_dataset()
        cursor = head.last if cursor is None else cursor
        require_reached("--at", cursor, head.last)
        _require_kept(head, cursor, at)
        with _output(target) as file:
            crawler = Crawler(state.spider_class, state.settings)
            entries = ItemReader(state.store).items(cursor, at)
            items = write_feed(file, exporter, crawler, entries, head.fields)
            _require_kept(state.require_dataset(), cursor, at)  # a crawl may have trimmed since
    if head.stale:
        warn(
            "The dataset may be out of date, since pages were fetched without it. "
            "A crawl with FEDFRESH_ITEM_KEY catches up."
        )
    elif head.unfilled:
        warn(f"The dataset still lacks the items of {counted(head.unfilled, 'page')}.")
    line = f"Wrote {counted(items, 'item')} of {state.name}"
    line += f" as of cursor {cursor}" if past_at is None else f" as of {opts.at}"
    if target == _STDOUT:
        warn(f"{line}.")
    else:
        report = {"state": state.name, "file": target, "items": items}
        report["cursor"] = cursor if past_at is None else None
        print_result(opts, report, plain(f"{line} to {target}."))


def _parse_output(text: str, settings: Settings) -> tuple[str, Any]:
    """Return the file and the class of its exporter."""
    exporters = {name: x for name, x in settings.getwithbase("FEED_EXPORTERS").items() if x}
    target, _, name = text.rpartition(":")
    if not (target and name in exporters):
        target, name = text, "jsonlines" if text == _STDOUT else Path(text).suffix[1:]
    if re.match(r"\w+://", target):
        raise FedfreshError("The output is a URL, but export writes only local files. Give a path.")
    if name not in exporters:
        raise FedfreshError(
            f"The format of {text!r} is not known. End the name in one of "
            f"{', '.join(sorted(map(str, exporters)))}, after a dot or a colon."
        )
    try:
        return target, load_object(exporters[name])
    except (ImportError, NameError, ValueError, TypeError) as error:
        raise FedfreshError(f"FEED_EXPORTERS[{name!r}] cannot be loaded: {error}.") from error


def _require_kept(head: Head, cursor: int, at: float) -> None:
    if at < head.trimmed_at or cursor < head.first - 1:
        raise FedfreshError(
            "The items of that time are no longer known, since changes are kept only for "
            f"FEDFRESH_HISTORY. The earliest --at is {iso(math.ceil(head.trimmed_at))}, or the "
            f"cursor {head.first - 1}."
        )


@contextmanager
def _output(target: str) -> Iterator[IO[bytes]]:
    if target == _STDOUT:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    path = Path(target)
    with writing(path):
        if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
            with path.open("wb") as file:
                yield file
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o666
        with replacing(path.resolve(), mode) as file:
            yield file
