"""``scrapy fedfresh changes``."""

import argparse
import json
import sys
from bisect import bisect_left
from collections.abc import Iterator
from time import sleep
from typing import Any, Protocol, TypeVar

from scrapy.settings import Settings

from scrapy_fedfresh.commands.positions import ROUNDING_S, parse_position, require_reached
from scrapy_fedfresh.commands.printing import iso
from scrapy_fedfresh.commands.state import State, add_spider_options, opened
from scrapy_fedfresh.dataset.events import as_json
from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.masking import masked
from scrapy_fedfresh.settings.values import parse_count
from scrapy_fedfresh.storage.base import MOST_CHANGES, Change
from scrapy_fedfresh.storage.items import Event, ItemReader

POLL_S = 0.5
# Workers' clocks differ, so a log is only roughly in the order of its times.
_DISORDER_S = 3600.0

T = TypeVar("T", Change, Event)


def add_options(parser: argparse.ArgumentParser) -> None:
    add_spider_options(parser)
    parser.add_argument(
        "--items", action="store_true", help="print the changes of items, with their values"
    )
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
    cursor, since_at = parse_position("--since", opts.since)
    since_at = (since_at or 0.0) - ROUNDING_S
    left = opts.limit or sys.maxsize
    with opened(opts, settings) as state:
        log: _Log[Any] = ItemLog(state) if opts.items else PageLog(state)
        require_reached("--since", cursor or 0, log.last())
        start = log.start(since_at)
        while True:
            for number, entry in log.after(start if cursor is None else cursor):
                if cursor is not None and number != cursor + 1:
                    raise log.gap(cursor, number)
                cursor = number
                if entry.at >= since_at:
                    print(json.dumps(log.line(number, entry)))
                    if not (left := left - 1):
                        return
            if cursor is not None and (first := log.first()) > cursor + 1:
                raise log.gap(cursor, first)
            if not opts.follow:
                return
            sys.stdout.flush()
            sleep(POLL_S)


class _Log(Protocol[T]):
    def first(self) -> int:
        """Return a cursor below which no entry is kept."""

    def last(self) -> int: ...

    def start(self, at: float) -> int:
        """Return a cursor up to which all entries are earlier than a time."""

    def after(self, cursor: int) -> Iterator[tuple[int, T]]: ...

    def line(self, cursor: int, entry: T) -> dict[str, Any]: ...

    def gap(self, cursor: int, kept: int) -> FedfreshError: ...


class PageLog:
    def __init__(self, state: State) -> None:
        self._store = state.store

    def first(self) -> int:
        return 1  # it is never trimmed to nothing, so its next entry shows any gap

    def last(self) -> int:
        return self._store.last_change()

    def start(self, at: float) -> int:
        return 0

    def after(self, cursor: int) -> Iterator[tuple[int, Change]]:
        return self._store.changes(cursor)

    def line(self, cursor: int, entry: Change) -> dict[str, Any]:
        return {
            "cursor": cursor,
            "time": iso(entry.at),
            "url": masked(entry.url),
            "event": entry.event,
            "items_added": entry.items_added,
            "items_removed": entry.items_removed,
            "fields": entry.fields,
        }

    def gap(self, cursor: int, kept: int) -> FedfreshError:
        return FedfreshError(
            f"Changes {cursor + 1} to {kept - 1} are no longer in the log, which keeps the newest "
            f"{MOST_CHANGES:,}. Fetch every page with FEDFRESH_FULL=True, and go on with "
            f"--since {kept - 1}."
        )


class ItemLog:
    def __init__(self, state: State) -> None:
        self._head = state.require_dataset
        self._reader = ItemReader(state.store)

    def first(self) -> int:
        return self._head().first

    def last(self) -> int:
        return self._head().last

    def start(self, at: float) -> int:
        def time_of(cursor: int) -> float:
            return next((event.at for event in self._reader.events(cursor - 1, cursor)), 0.0)

        head = self._head()
        return bisect_left(range(head.last + 1), at - _DISORDER_S, head.first, key=time_of) - 1

    def after(self, cursor: int) -> Iterator[tuple[int, Event]]:
        head = self._head()
        events = self._reader.events(max(cursor, head.first - 1), head.last)
        return ((event.cursor, event) for event in events)

    def line(self, cursor: int, entry: Event) -> dict[str, Any]:
        return as_json(entry)

    def gap(self, cursor: int, kept: int) -> FedfreshError:
        return FedfreshError(
            f"Changes {cursor + 1} to {kept - 1} are no longer in the log, which keeps those "
            "within FEDFRESH_HISTORY. Take a snapshot with `scrapy fedfresh export`, and give "
            "--since the cursor that it prints."
        )
