"""Reads a state in Redis, of any format, without joining its workers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import Any, TypeVar

import msgpack
import numpy as np

from scrapy_fedfresh.errors import StateError
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.model.columns import Records
from scrapy_fedfresh.storage import base
from scrapy_fedfresh.storage.base import Change, Detail, Table
from scrapy_fedfresh.storage.redis import records
from scrapy_fedfresh.storage.redis.keyspace import Keyspace, UndeclaredKeyError
from scrapy_fedfresh.storage.redis.records import KEY

T = TypeVar("T")

ROWS_PER_READ = 30_000
CELLS_PER_READ = 1000


class RedisReader:
    """The reading half of ``base.Store``. It works on a replica, and when memory is full."""

    def __init__(self, keys: Keyspace) -> None:
        self._keys = keys
        self._ahead_s = 0.0  # Redis's clock, of ours
        self._joined = False

    def pages(self) -> Iterator[Records]:
        for rows in self._rows():
            kept = rows["flags"] & Flag.DROPPED == 0
            yield rows if kept.all() else rows.compress(kept)

    def _rows(self) -> Iterator[Records]:
        """Yield every row. A dropped page keeps one, from which other workers learn of it."""
        first = 0
        while len(rows := self._converted(partial(read_rows, self._keys, first, ROWS_PER_READ))):
            first += len(rows)
            yield records.for_use(rows, self._ahead_s)

    def details(self) -> Iterator[tuple[int, Detail]]:
        self._require_details()
        for found in self._scan("details"):
            for key, record in found.items():
                if not records.is_blank(record):
                    yield key, records.unpack_detail(record)

    def find(self, keys: Sequence[int]) -> dict[int, tuple[Records, Detail]]:
        def read() -> dict[int, tuple[Records, Detail]]:
            space, pages = self._keys, [KEY.pack(key) for key in keys]
            while True:
                try:
                    found = space.run("find", space.row_names(), pages=pages, sizes=space.sizes)
                    break
                except UndeclaredKeyError:
                    if not self._has_grown():
                        raise
            return {
                KEY.unpack(key)[0]: (self._unpack_rows(row), records.unpack_detail(record))
                for key, row, record in found[b"found"]
                if not records.is_blank(record)
            }

        return self._converted(read)

    def cells(self, table: Table, numbers: Sequence[int]) -> dict[int, bytes]:
        values = self._keys.do("hmget", table, list(map(KEY.pack, numbers))) if numbers else []
        return {number: x for number, x in zip(numbers, values, strict=True) if x is not None}

    def scan(self, table: Table) -> Iterator[dict[int, bytes]]:
        return self._scan(table)

    def _scan(self, name: str) -> Iterator[dict[int, bytes]]:
        """Yield each field of a hash once, even if another server takes over on the way."""
        cursor, server, earlier, before_move = 0, None, set[int](), np.empty(0, np.int64)
        with SpooledTemporaryFile(2**20) as yielded:
            while True:
                answerer, next_cursor, found = self._keys.do(
                    "scan_hash", name, cursor, CELLS_PER_READ
                )
                if cursor and answerer != server:
                    yielded.seek(0)
                    cursor, before_move = 0, np.sort(np.frombuffer(yielded.read(), np.int64))
                    continue
                cells = {int.from_bytes(x[:8], "little", signed=True): y for x, y in found.items()}
                # A hash that shrinks repeats the end of the last chunk.
                numbers, earlier = np.array([x for x in cells if x not in earlier], int), set(cells)
                if len(before_move):
                    places = before_move.searchsorted(numbers)
                    numbers = numbers[before_move.take(places, mode="clip") != numbers]
                if len(numbers):
                    yielded.write(numbers.astype(np.int64).tobytes())
                    yield {number: cells[number] for number in numbers.tolist()}
                if not next_cursor:
                    return
                cursor, server = next_cursor, answerer

    def document(self, name: str) -> Any:
        return self._converted(partial(read_document, self._keys, name))

    def documents(self) -> dict[str, Any]:
        def read() -> dict[str, Any]:
            found = {name.decode(): x for name, x in self._keys.do("hgetall", "documents").items()}
            convert = self._keys.conversion.document
            return {name: convert(name, msgpack.unpackb(x)) for name, x in found.items()}

        return self._converted(read)

    def hosts(self) -> dict[str, Any]:
        with self._keys.readable():
            return self._unpack_hosts(self._keys.do("hgetall", "hosts").items())

    def host(self, name: str) -> Any:
        with self._keys.readable():
            value = self._keys.do("hget", "hosts", name)
            return value and self._unpack_hosts([(name.encode(), value)])[name]

    def observations(self, most: int) -> Records:
        def read() -> Records:
            conversion = self._keys.conversion
            batches, needed, before = [], most * conversion.observation.itemsize, b"+"
            while needed > 0 and (
                entries := self._keys.do("xrevrange", "observations", before, "-", 500)
            ):
                found = [records.inflate(fields[b""]) for _, fields in entries]
                batches += found
                needed, before = needed - sum(map(len, found)), b"(" + entries[-1][0]
            return conversion.observations(b"".join(reversed(batches)))[-most:]

        return self._converted(read)

    def observation_count(self) -> int:
        oldest = self._keys.do("xrange", "observations", "-", "+", 1)
        return self._keys.count("observations") - number_of(oldest[0][0]) + 1 if oldest else 0

    def changes(self, after: int = 0) -> Iterator[tuple[int, Change]]:
        with self._keys.readable():
            after = max(after, self.last_change() - base.MOST_CHANGES)
            while entries := self._keys.do("xrange", "changes", after + 1, "+", 200):
                for last, fields in entries:
                    batch = msgpack.unpackb(records.inflate(fields[b""]), use_list=False)
                    for number, values in enumerate(batch, number_of(last) - len(batch) + 1):
                        if number > after:
                            yield number, Change(*values)
                after = number_of(entries[-1][0])

    def last_change(self) -> int:
        return self._keys.count("changes")

    def has_orders(self) -> bool:
        return bool(self._keys.do("xlen", "orders"))

    def _require_details(self) -> None:
        if self._keys.count("pages") and not self._keys.do("exists", "details"):
            raise self._keys.fault("lost", "details")

    def _has_grown(self) -> bool:
        """Say whether others have added rows, for which a script may need more keys."""
        before, self._keys.pages = self._keys.pages, self._keys.count("pages")
        return self._keys.pages > before

    def _converted(self, read: Callable[[], T]) -> T:
        """Read, and do so again if another process has migrated the state meanwhile."""
        while True:
            try:
                with self._keys.readable():
                    result = read()
            except StateError:
                if not self._has_new_layout():
                    raise
            else:
                if not self._has_new_layout():
                    return result

    def _has_new_layout(self) -> bool:
        return not self._joined and self._keys.has_new_layout()  # nobody migrates under a worker

    def _unpack_rows(self, data: bytes) -> Records:
        return records.for_use(self._keys.conversion.pages(data), self._ahead_s)

    def _unpack_hosts(self, pairs: Any) -> dict[str, Any]:
        return {
            name.decode(): records.shift_host(msgpack.unpackb(value), -self._ahead_s)
            for name, value in pairs
        }


def read_rows(keys: Keyspace, first: int, most: int) -> Records:
    """Return rows in the present layout, with their times as they are stored."""
    end = max(min(first + most, keys.count("pages")), first)
    rows = np.zeros((end - first, keys.conversion.page.itemsize), np.uint8)
    for part in keys.parts if end > first else ():
        for name, offset, run in part.spans(first, end):
            wanted = run.stop - run.start
            data = keys.do("getrange", name, offset, offset + wanted * part.size - 1)
            found = np.frombuffer(data, np.uint8).reshape(-1, part.size)
            if part.start == 0 and len(found) < wanted:
                raise keys.fault("lost", name)
            rows[run][: len(found), part.start : part.start + part.size] = found
    return keys.conversion.pages(rows.tobytes())


def read_document(keys: Keyspace, name: str) -> Any:
    data = keys.do("hget", "documents", name)
    return keys.conversion.document(name, None if data is None else msgpack.unpackb(data))


def number_of(stream_id: bytes) -> int:
    return int(stream_id.partition(b"-")[0])
