"""A batch in the form that ``commit.lua`` takes."""

from typing import Any

import msgpack

from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.storage import base
from scrapy_fedfresh.storage.base import Batch
from scrapy_fedfresh.storage.redis import records
from scrapy_fedfresh.storage.redis.records import KEY
from scrapy_fedfresh.storage.schema import to_plain

# The keys that each kind of write needs, beyond those of every commit, the rows and the tables.
_NEEDS = {
    "pages": ["details"],
    "claimed": ["details"],
    "hosts": ["hosts", "rests"],
    "documents": ["documents"],
    "expected": ["documents"],
    "observations": ["observations"],
    "changes": ["changes"],
    "mail": ["mail"],
    "mail_done": ["mail"],
}


def pack_batch(batch: Batch, ahead_s: float) -> dict[str, Any]:
    """Return the kinds of write that a batch has, with times on a clock that is so far ahead."""
    if not batch:
        return {}
    hosts = {name: records.shift_host(to_plain(x), ahead_s) for name, x in batch.hosts.items()}
    writes: dict[str, Any] = {
        "released": [KEY.pack(key) for key in batch.released],
        "orders_done": batch.orders_done,
        "hosts": [(name, msgpack.packb(x), x.get("rest_until", 0)) for name, x in hosts.items()],
        "documents": {name: msgpack.packb(value) for name, value in batch.documents.items()},
        "cells": {
            str(table): [(KEY.pack(number), value or False) for number, value in cells.items()]
            for table, cells in batch.cells.items()
            if cells
        },
        "expected": {name: (x and msgpack.packb(x)) or False for name, x in batch.expected.items()},
        "claimed": [KEY.pack(key) for key in batch.claimed],
        "mail": [part for letter in batch.mail.items() for part in letter],
    }
    if len(batch.pages) or batch.requests or batch.records:
        writes["pages"], writes["contents"] = _pack_pages(batch, ahead_s)
    if len(found := batch.observations[-base.MOST_OBSERVATIONS :]):
        writes["observations"] = _entry(found.tobytes(), len(found), base.MOST_OBSERVATIONS)
    if changes := batch.changes:
        data = msgpack.packb([change.values() for change in changes])
        writes["changes"] = _entry(data, len(changes), base.MOST_CHANGES, batch.changes_skipped)
    return {kind: value for kind, value in writes.items() if value}


def names_for(writes: dict[str, Any]) -> list[str]:
    return [*{name for kind in writes for name in _NEEDS.get(kind, ())}, *writes.get("cells", ())]


def _pack_pages(batch: Batch, ahead_s: float) -> tuple[list[bytes], list[tuple[Any, ...]]]:
    keys = batch.pages["key"]
    rows = dict(zip(keys.tolist(), records.pack_rows(batch.pages, ahead_s), strict=True))
    blanks = dict.fromkeys(keys[batch.pages["flags"] & Flag.DROPPED > 0].tolist(), b"")
    requests = {key: records.pack_request(*x) for key, x in batch.requests.items()} | blanks
    page_records = batch.records | blanks
    pages = rows | requests | page_records
    return list(map(KEY.pack, pages)), [
        (rows.get(key, False), requests.get(key, False), page_records.get(key, False))
        for key in pages
    ]


def _entry(data: bytes, count: int, most: int, skipped: int = 0) -> dict[str, Any]:
    return {"data": records.deflate(data), "count": count, "most": most, "skipped": skipped}
