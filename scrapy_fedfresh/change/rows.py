"""What is remembered of a page between fetches: each item as a row of digests."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh32_digest

from scrapy_fedfresh.change.values import Path, Position, encode

FORMAT = 1
COLUMN_BYTES = 3
CELL_BYTES = 4


class _Stored(msgspec.Struct, array_like=True):
    settings: int
    content: int | None
    spare: int
    had_items: bool
    had_requests: bool
    clocks: list[bytes]
    retired: list[bytes]
    cells: dict[bytes, list[bytes]]  # of the rows, by their columns
    classes: dict[str, int] | None = None  # since format 5 of the state


_DECODER = msgspec.msgpack.Decoder(_Stored)


class Row(NamedTuple):
    """An item: digests of its fields' paths, sorted and joined, and of their values.

    A digest per field lets a later fetch leave out a field that this one compared.
    """

    columns: bytes
    cells: bytes

    def pairs(self) -> Iterable[tuple[bytes, bytes]]:
        return zip(split(self.columns, COLUMN_BYTES), split(self.cells, CELL_BYTES), strict=True)


class Version(NamedTuple):
    settings: int
    #: Digest of the requests, text or bytes, where the items do not decide alone.
    content: int | None
    had_items: bool
    had_requests: bool
    #: Columns that have matched the clock on every fetch.
    clocks: frozenset[bytes]
    #: Columns that once failed to match the clock and that no row has now, latest first.
    retired: Sequence[bytes]
    rows: Sequence[Row]
    #: Its items, by the name of their class, or by "" if that was not stored.
    classes: dict[str, int]

    def pack(self) -> bytes:
        tables: dict[bytes, list[bytes]] = {}
        for row in sorted(self.rows):
            tables.setdefault(row.columns, []).append(row.cells)
        head = self.settings, self.content, 0, self.had_items, self.had_requests
        stored = _Stored(*head, sorted(self.clocks), list(self.retired), tables, self.classes)
        return bytes([FORMAT]) + msgspec.msgpack.encode(stored)

    @classmethod
    def unpack(cls, data: bytes) -> Version:
        """Raise ValueError unless ``data`` is a whole version in this format."""
        if data[:1] != bytes([FORMAT]):
            raise ValueError("unknown format")
        try:
            stored = _DECODER.decode(data[1:])
        except msgspec.DecodeError as error:
            raise ValueError("wrong layout") from error
        rows = [Row(columns, cells) for columns, table in stored.cells.items() for cells in table]
        if any(
            len(row.columns) / COLUMN_BYTES != len(row.cells) / CELL_BYTES
            or len(row.cells) % CELL_BYTES
            for row in rows
        ):
            raise ValueError("wrong row length")
        head = stored.settings, stored.content, stored.had_items, stored.had_requests
        classes = stored.classes or ({"": max(len(rows), 1)} if stored.had_items else {})
        return cls(*head, frozenset(stored.clocks), stored.retired, rows, classes)


def split(data: bytes, size: int) -> list[bytes]:
    return [data[start : start + size] for start in range(0, len(data), size)]


@lru_cache(maxsize=4096)
def column_of(path: Path) -> bytes:
    return xxh32_digest(encode(path))[:COLUMN_BYTES]


def cell_of(values: list[tuple[Position, Any]]) -> bytes:
    position, value = values[0]
    return xxh32_digest(b"@" + encode(values) if position or len(values) > 1 else encode(value))
