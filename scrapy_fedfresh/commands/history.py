"""``scrapy fedfresh history``."""

import argparse
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from scrapy.settings import Settings

from scrapy_fedfresh.commands.printing import PAST_TENSE, iso, print_items_json, print_table
from scrapy_fedfresh.commands.state import State, add_spider_options, opened
from scrapy_fedfresh.dataset import keys
from scrapy_fedfresh.dataset.events import as_json
from scrapy_fedfresh.dataset.values import Fields, for_json, unpack
from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.storage.items import Entry, Event, ItemReader, entry_id


def add_options(parser: argparse.ArgumentParser) -> None:
    add_spider_options(parser)
    parser.add_argument(
        "key",
        nargs="+",
        metavar="KEY",
        help="the item's key as `changes --items` prints it, or its parts",
    )


def run(opts: argparse.Namespace, settings: Settings) -> None:
    with opened(opts, settings) as state:
        entry = _find(state, opts.key)
        events = [x for x in ItemReader(state.store).history(entry.key) if x.cursor <= entry.cursor]
    item = None if entry.value is None else for_json(unpack(entry.value))
    is_complete = bool(events) and not events[0].previous
    if opts.json:
        account = {"key": entry.key, "url": entry.url, "item": item, "complete": is_complete}
        print_items_json(account | {"events": list(map(as_json, events))})
        return
    print_table([("Key", entry.key), ("Page", entry.url)])
    print("\n" if is_complete else "\nEarlier changes are older than FEDFRESH_HISTORY.\n", end="")
    rows = [row for event in events for row in _rows(event)]
    if item and not any(event.op == "add" for event in events):
        rows += _headed("now", "", _values(item))
    print_table(rows)


def _find(state: State, words: list[str]) -> Entry:
    setting, reader = state.require_dataset().key, ItemReader(state.store)
    parts = _parts(words)
    spellings = dict.fromkeys([keys.join("", words), keys.join("", parts)])
    for prefixes in ([""], [f"{name}:" for name in setting]):
        ids = [entry_id(prefix + key) for prefix in prefixes for key in spellings]
        # An item that the pipelines have always dropped has an entry, but no event.
        found = [entry for entry in reader.entries(ids).values() if entry.cursor]
        if len(found) == 1:
            return found[0]
        if exact := [entry for entry in found if [entry.key] == words]:
            return exact[0]
        if found:
            names = " or ".join(sorted(repr(entry.key) for entry in found))
            raise FedfreshError(f"That key may stand for {names}. Give one of them in full.")
    raise FedfreshError(
        f"{state.name} has no item with the key {keys.join('', parts)!r}, and none was removed "
        f"within FEDFRESH_HISTORY. Its keys are made of {keys.describe(setting)}, and "
        f"`scrapy fedfresh changes {state.spider} --items` shows them."
    )


def _parts(words: list[str]) -> list[str]:
    with suppress(ValueError, RecursionError):
        if len(words) == 1 and isinstance(parts := json.loads(words[0]), list):
            return [part if isinstance(part, str) else _text(part) for part in parts]
    return words


def _rows(event: Event) -> Iterator[tuple[str, ...]]:
    line = as_json(event)
    before, after = line["before"] or {}, line["after"] or {}
    values = [(name, f"{_field(before, name)} -> {_field(after, name)}") for name in event.fields]
    return _headed(iso(event.at) or "", PAST_TENSE[event.op], values or _values(after))


def _headed(time: str, op: str, values: list[tuple[str, str]]) -> Iterator[tuple[str, ...]]:
    first, *others = values or [("", "")]
    yield time, op, *first
    yield from (("", "", *other) for other in others)


def _values(item: Fields) -> list[tuple[str, str]]:
    return [(name, _text(value)) for name, value in item.items()]


def _field(item: Fields, name: str) -> str:
    return _text(item[name]) if name in item else "(absent)"


def _text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
