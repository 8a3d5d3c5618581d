"""Stores the table of sources: a cell for each, and a document that counts the writes to them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import msgpack
import msgspec
from msgspec.structs import replace

from scrapy_fedfresh.errors import CorruptError
from scrapy_fedfresh.hints.sources import Source, SourceTable
from scrapy_fedfresh.hints.trials import Fault
from scrapy_fedfresh.storage.base import Batch, Outdated, Store, Table
from scrapy_fedfresh.storage.schema import SOURCE_WRITES, SourceWrites, to_plain

MOST_DROPPED = 10_000
# A worker that has missed more writes than this reads the whole table.
LATEST_WRITES = 64


def pack(source: Source) -> bytes:
    packed: bytes = msgpack.packb(to_plain(source), unicode_errors="surrogatepass")
    return packed


def unpack(chunks: Iterable[dict[int, bytes]]) -> list[Source]:
    """A malformed source counts as none, which costs only a reading or a trial."""
    sources = []
    for cell in (cell for cells in chunks for cell in cells.values()):
        with suppress(msgpack.UnpackException, msgspec.DecodeError, ValueError, TypeError):
            plain = msgpack.unpackb(cell, unicode_errors="surrogatepass")
            source = msgspec.convert(plain, Source, builtin_types=[bytes])
            if source.fault in ("", *Fault):
                sources.append(source)
    return sources


class SourceStore:
    """A write takes effect only if no other has come between, so no two workers claim a source."""

    def __init__(self, store: Store, table: SourceTable) -> None:
        self._store = store
        self._table = table
        self._document: Any = None  # as it is stored
        self._writes = SourceWrites(-LATEST_WRITES - 1)

    def read(self, now: float) -> None:
        """Take in what other workers have written."""
        document = self._store.document(SOURCE_WRITES.name)
        if document == self._document:
            return
        writes = SourceWrites()
        with suppress(CorruptError):
            writes = SOURCE_WRITES.decode(document)
        if 0 < (missed := writes.count - self._writes.count) <= len(writes.latest):
            sources = unpack([self._store.cells(Table.SOURCES, writes.latest[-missed:])])
        else:
            sources = unpack(self._store.scan(Table.SOURCES))
        # Times are on their writer's clock, which may be ahead.
        self._table.load(replace(x, read_at=min(x.read_at, now)) for x in sources)
        self._document, self._writes = document, writes

    def save(self, now: float) -> None:
        """Call this after the commit of the pages' rows, lest a crash lose what a source said."""
        while self._table.unsaved() and not self._write([]):
            self.read(now)

    def claim(self, sources: Sequence[Source], run: str, now: float) -> bool:
        """Keep other workers from reading these sources, unless one has just written."""
        if not self._store.is_shared:
            return True
        claimed = [replace(source, run=run, claimed_at=now) for source in sources]
        if is_ours := self._write(claimed):
            self._table.load(claimed)
        else:
            self.read(now)
        return is_ours

    def _write(self, claimed: list[Source]) -> bool:
        cells = {source.key: pack(source) for source in (*self._table.unsaved(), *claimed)}
        latest = [*self._writes.latest, *cells][-LATEST_WRITES:]
        writes, deleted = SourceWrites(self._writes.count + len(cells), latest), self._too_old()
        batch = Batch(expected={SOURCE_WRITES.name: self._document})
        batch.cells[Table.SOURCES] |= cells | dict.fromkeys(deleted)
        SOURCE_WRITES.put(batch.documents, writes)
        try:
            self._store.commit(batch)
        except Outdated:
            return False
        self._table.saved(deleted)
        self._document, self._writes = batch.documents[SOURCE_WRITES.name], writes
        return True

    def _too_old(self) -> list[int]:
        if len(self._table) <= MOST_DROPPED:
            return []
        dropped = sorted((x.dropped_at, x.key) for x in self._table if not x.is_used)
        return [key for _, key in dropped[:-MOST_DROPPED]]
