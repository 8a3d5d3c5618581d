"""Up to format 4, sources were rows among the pages. This moves them into their own table.

It needs the whole state, and so follows the ``Conversion``, which goes row by row. It is done once
the table's document is there, and until then any number of workers may repeat it.
"""

from contextlib import suppress
from time import sleep
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from scrapy_fedfresh.graph.pages import PAGE, Flag, parts
from scrapy_fedfresh.hints.sources import Source
from scrapy_fedfresh.model.columns import Hint, Records, source_id
from scrapy_fedfresh.storage.base import Batch, Outdated, Store, Table
from scrapy_fedfresh.storage.migrations import FOUND, FOUND_SALT, NAMED_SALT, OWN
from scrapy_fedfresh.storage.schema import SOURCE_WRITES, SourceWrites
from scrapy_fedfresh.storage.sources import pack, unpack

ROWS_PER_COMMIT = 1000
PAUSE_S = 0.2

_TRIAL = [
    "key",
    "url",
    "",
    "is_feed",
    "is_index",
    "strikes",
    "fault",
    "dropped_at",
    "drops",
    "pages",
]


def stored_sources(store: Store) -> list[Source]:
    """Return the sources of a state of any format, under the keys by which its pages know them."""
    if store.document(SOURCE_WRITES.name) is None:
        return _old_sources(store, _old_rows(store))
    return unpack(store.scan(Table.SOURCES))


def move_sources(store: Store) -> None:
    with suppress(Outdated):  # another worker has finished
        while store.document(SOURCE_WRITES.name) is None:
            if not _move(store):
                sleep(PAUSE_S)


def _move(store: Store) -> bool:
    """Say whether all is done, which it is not if another worker held a row."""
    rows = _old_rows(store)
    sources, batch = _old_sources(store, rows), Batch(expected={SOURCE_WRITES.name: None})
    keys = {x.key: x.key ^ (NAMED_SALT if x.is_named else FOUND_SALT) for x in sources}
    moved = store.cells(Table.SOURCES, list(keys.values()))  # before a crash, or by another
    for source in sorted(sources, key=lambda source: source.is_named):
        if (key := keys[source.key]) not in moved:
            above = tuple(keys.get(index, index) for index in source.above)
            batch.cells[Table.SOURCES][key] = pack(replace(source, key=key, above=above))
    if batch:
        store.commit(batch)
    if len(rows):
        old, new = (source_id(np.array(list(x), np.int64)) for x in (keys, keys.values()))
        named: list[int] = []
        for pages in store.pages():
            is_named = np.isin(pages["source"], old) | np.isin(pages["sitemap"], old)
            named += pages["key"][is_named & (pages["flags"] & OWN == 0)].tolist()
        ids = dict(zip(old.tolist(), new.tolist(), strict=True))
        if not (_rewrite(store, named, ids) and _rewrite(store, rows["key"].tolist(), ids)):
            return False
    done = {SOURCE_WRITES.name: SOURCE_WRITES.encode(SourceWrites())}
    if sources:
        done["found_sources"] = {}
    store.commit(Batch(documents=done, expected={SOURCE_WRITES.name: None}))
    return True


def _rewrite(store: Store, keys: list[int], ids: dict[int, int]) -> bool:
    """Have pages name their sources by the new ids, and drop the sources' own rows."""
    for part in parts(len(keys), ROWS_PER_COMMIT):
        held = store.lease(list(store.find(keys[part])), paid=False)
        found = store.find(keys[part])
        pages = np.concatenate([np.empty(0, PAGE), *(found[key][0] for key in held)])
        for column in ("source", "sitemap"):
            pages[column] = [ids.get(source, source) for source in pages[column].tolist()]
        blank = np.zeros(len(pages), PAGE)
        blank["key"], blank["host"], blank["flags"] = pages["key"], pages["host"], Flag.DROPPED
        store.commit(Batch(np.where(pages["flags"] & OWN, blank, pages), released=list(held)))
        if len(held) < len(found):
            return False
    return True


def _old_rows(store: Store) -> Records:
    return np.concatenate([np.empty(0, PAGE), *(x[x["flags"] & OWN > 0] for x in store.pages())])


def _old_sources(store: Store, rows: Records) -> list[Source]:
    tried = {source.key: source for source in _trials(store.document("found_sources"))}
    sources = {key: source for key, source in tried.items() if source.fault}
    parents = dict(rows[["key", "parent"]].tolist())
    for key, ((row,), detail) in store.find(list(parents)).items():
        above: list[int] = []
        while (index := parents.get(above[0] if above else key)) and index not in above:
            above.insert(0, index)
        flags, hint = int(row["flags"]), int(row["hint"])
        sources[key] = replace(
            tried.get(key) or Source(key, detail.url),
            above=tuple(above),
            adapter=int(row["callback"]),
            is_named=not flags & FOUND,
            was_found=bool(flags & FOUND),
            fault="",
            read_at=float(row["fetched_at"]) if flags & Flag.FETCHED else 0.0,
            failures=int(row["failures"]),
            retry_at=float(row["retry_at"]),
            size_bytes=int(row["size_bytes"]),
            validators=detail.record or b"",
            needs_body=bool(flags & Flag.REPARSE),
            indexed_since=float(row["lastmod"]) if row["digest"] else 0.0,
            lastmod=float(row["lastmod"]),
            is_dated=bool(hint & Hint.VOUCHED),
            is_moved=bool(hint & Hint.MOVED),
            is_stray=bool(hint & Hint.STRAY),
        )
    return list(sources.values())


def _trials(document: Any) -> list[Source]:
    """Each was a list of values. A malformed document counts as none."""
    with suppress(msgspec.DecodeError, ValueError, TypeError, KeyError):
        fields = (dict(zip(_TRIAL, values, strict=False)) for values in document["sources"])
        return [msgspec.convert(each | {"was_found": True}, Source) for each in fields]
    return []
