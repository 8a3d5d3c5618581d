"""``scrapy fedfresh changes``."""

import argparse
import json
import sys
from contextlib import suppress
from time import sleep, time

from scrapy.settings import Settings

from scrapy_fedfresh.commands.printing import iso
from scrapy_fedfresh.commands.state import add_spider_options, opened
from scrapy_fedfresh.dates import parse_time
from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.settings import parse_duration
from scrapy_fedfresh.settings.values import parse_count
from scrapy_fedfresh.storage.base import MOST_CHANGES, Change

POLL_S = 0.5
# No log gets this long, and no crawl is this old in Unix seconds.
_MOST_CURSOR = 10**9


def add_options(parser: argparse.ArgumentParser) -> None:
    add_spider_options(parser)
    parser.add_argument(
        "--since",
        metavar="X",
        help="the cursor of the last line that you have, a time such as 2026-03-01T09:00Z, "
        "or a duration such as 6h (default: the whole log)",
    )
    parser.add_argument("--limit", type=parse_count, metavar="N", help="print at most N lines")
    parser.add_argument("-f", "--follow", action="store_true", help="keep waiting for more")
    parser.add_argument("--json", action="store_true", help="print JSON Lines, as is the default")


def run(opts: argparse.Namespace, settings: Settings) -> None:
    cursor, since_at = _parse_since(opts.since)
    left = opts.limit or sys.maxsize
    with opened(opts, settings) as state:
        if cursor and cursor > (last := state.store.last_change()):
            raise FedfreshError(
                f"The cursor {cursor} is past the end of the log, at {last}. It comes from another "
                "state, or this one was replaced. Leave out --since to start again."
            )
        while True:
            for number, change in state.store.changes(cursor or 0):
                if cursor is not None and number != cursor + 1:
                    raise _gap(cursor, number)
                cursor = number
                if change.at >= since_at:
                    print(_line(number, change))
                    if not (left := left - 1):
                        return
            if not opts.follow:
                return
            sys.stdout.flush()
            sleep(POLL_S)


def _parse_since(text: str | None) -> tuple[int | None, float]:
    """Return a cursor or None, and the earliest time."""
    if text is None:
        return None, 0.0
    if text.strip().isdecimal() and int(text) < _MOST_CURSOR:
        return int(text), 0.0
    with suppress(ValueError):
        return None, parse_time(text)
    with suppress(ValueError):
        return None, time() - parse_duration(text)
    raise FedfreshError(
        f"--since {text!r} is not valid. Give a line's cursor, a time such as "
        "2026-03-01T09:00Z, or a duration such as 6h."
    )


def _gap(cursor: int, number: int) -> FedfreshError:
    return FedfreshError(
        f"Changes {cursor + 1} to {number - 1} are no longer in the log, which keeps the newest "
        f"{MOST_CHANGES:,}. Take a snapshot with FEDFRESH_FULL=True, and go on with "
        f"--since {number - 1}."
    )


def _line(number: int, change: Change) -> str:
    return json.dumps(
        {
            "cursor": number,
            "time": iso(change.at),
            "url": change.url,
            "event": change.event,
            "items_added": change.items_added,
            "items_removed": change.items_removed,
            "fields": change.fields,
        }
    )
