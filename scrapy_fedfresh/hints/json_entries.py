"""The entries of a JSON Feed."""

from collections.abc import Iterator
from typing import Any

import msgspec

from scrapy_fedfresh.hints.xml_entries import Record


class _Item(msgspec.Struct):
    """A field of the wrong type spoils only itself."""

    id: Any = None
    url: Any = None
    date_published: Any = None
    date_modified: Any = None


class _Feed(msgspec.Struct):
    version: str
    items: list[msgspec.Raw]


def json_records(data: bytes, base_url: str) -> Iterator[Record] | None:
    """Return None unless ``data`` is a whole JSON Feed in UTF-8."""
    try:
        feed = msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf"), type=_Feed)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    if "jsonfeed.org/version/" not in feed.version:
        return None
    return (_record(item, base_url) for item in feed.items)


def _record(data: msgspec.Raw, base_url: str) -> Record:
    try:
        item = msgspec.json.decode(data, type=_Item)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return Record(base_url)
    dates = [x for x in (item.date_published, item.date_modified) if x and isinstance(x, str)]
    if item.url and isinstance(item.url, str):
        return Record(base_url, address=item.url.strip(), dates=dates)
    # An id need not be a URL, so with no base it is not taken for a relative one.
    return Record("", address=item.id if isinstance(item.id, str) else "", dates=dates)
