"""A whole state as one file, which any store can write and any store can take in.

The file is a line that gives the format, then a gzip stream of MessagePack records. Each record is
a list whose first element names its kind, and the first gives the layout of the rows. gzip's length
and CRC-32 cover them all.
"""

import gzip
import hashlib
import re
import zlib
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import msgpack
import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from scrapy_fedfresh.errors import FedfreshError, StateError, require_format
from scrapy_fedfresh.graph.pages import PAGE, Flag, PageTable
from scrapy_fedfresh.graph.reasons import OWED, Reason
from scrapy_fedfresh.model.columns import Records
from scrapy_fedfresh.storage.base import MOST_OBSERVATIONS, Batch, Change, Store, Table
from scrapy_fedfresh.storage.files import PRIVATE_FILE, replacing, writing
from scrapy_fedfresh.storage.items import HEAD, Head, ItemReader, encode
from scrapy_fedfresh.storage.migrations import DROPPED_TABLES, LAYOUT, conversion_from
from scrapy_fedfresh.storage.schema import LOADING

BATCH_LENGTH = 1000
BATCH_BYTES = 4_000_000

_Number = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_FIRST_LINE = re.compile(rb"scrapy-fedfresh dump (\d+)\n")


@dataclass
class Contents:
    pages: int = 0
    due: int = 0  # fetched pages that the next crawl must fetch again
    observations: int = 0
    changes: int = 0
    hosts: int = 0

    def __str__(self) -> str:
        return (
            f"{self.pages:,} pages, {self.observations:,} observations and {self.changes:,} changes"
        )

    def add_pages(self, pages: Records | PageTable) -> None:
        self.pages += len(pages)
        is_due = (pages["flags"] & Flag.FETCHED > 0) & (pages["reasons"] & OWED > 0)
        self.due += int(np.count_nonzero(is_due))


def require_whole(store: Store) -> None:
    if LOADING.read(store):
        raise StateError(
            "The state is incomplete, because `scrapy fedfresh load` was interrupted or is still "
            "running. If it has stopped, run it again with the same file."
        )


def dump(store: Store, path: Path) -> Contents:
    """Write the state to ``path``. Crawls may be writing to the store meanwhile."""
    require_whole(store)
    contents = Contents()
    packer = msgpack.Packer()
    with writing(path):
        if path.exists() and not _is_replaceable(path):
            raise FedfreshError(f"{path} exists and is not a dump. Choose another file.")
    # It may hold the spider's credentials, and pages from behind a login.
    with replacing(path, PRIVATE_FILE) as file:
        file.write(b"scrapy-fedfresh dump %d\n" % LAYOUT.version)
        with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as stream:
            stream.write(packer.pack(["layout", LAYOUT.pack()]))
            head = HEAD.read(store)
            records = chain(
                _page_records(store, contents),
                _other_records(store, contents),
                _cell_records(store, head),
            )
            stream.writelines(map(packer.pack, records))
            stream.write(packer.pack(["end"]))
    return contents


def _page_records(store: Store, contents: Contents) -> Iterator[list[Any]]:
    """Read the rows before and after the details, since no store promises a snapshot.

    A page whose row is the same both times was last written before the details were read, so the
    pages it links to are among them. Any other page may have links that the dump lacks, and a
    record that says they are stored. Only fetching it again without validators brings them back.
    """
    before = _sorted_set([_digests(rows) for rows in store.pages()])
    keys = array("q")
    for key, detail in store.details():
        keys.append(key)
        yield ["detail", key, detail.url, detail.request, detail.record]
    detailed = _sorted_set([np.frombuffer(keys, np.int64)])
    for chunk in store.pages():
        rows = chunk[_among(detailed, chunk["key"])]
        in_doubt = ~_among(before, _digests(rows)) & (rows["flags"] & Flag.FETCHED > 0)
        rows["reasons"][in_doubt] |= int(Reason.UNDATED)
        contents.add_pages(rows)
        yield ["rows", rows.tobytes()]


def _other_records(store: Store, contents: Contents) -> Iterator[list[Any]]:
    """These follow the pages, so that the logs and the budget cover every fetch in the dump."""
    for number, change in store.changes():
        contents.changes += 1
        yield ["change", number, *change.values()]
    observations = store.observations(MOST_OBSERVATIONS)
    contents.observations = len(observations)
    yield ["observations", observations.tobytes()]
    for name, value in store.hosts().items():
        contents.hosts += 1
        yield ["host", name, value]
    for name, value in store.documents().items():
        if name not in (LOADING.name, HEAD.name):
            yield ["document", name, value]


def _cell_records(store: Store, head: Head | None) -> Iterator[list[Any]]:
    """Give the dataset as it was at ``head``. If it has changed since, the pages may be ahead."""
    of_dataset = (Table.DIGESTS, Table.DOUBTS, Table.HOLDERS) if head else ()
    for table in (Table.RESPONSES, Table.DICTIONARIES, Table.CARDS, Table.SOURCES, *of_dataset):
        for cells in store.scan(table):
            yield ["cells", table.value, list(cells.items())]
    if head is None:
        return
    reader = ItemReader(store)
    for entries in reader.as_of(head.last):
        yield ["cells", Table.ENTRIES.value, [(n, encode(x)) for n, x in entries.items()]]
    for part in range(head.first, head.last + 1, BATCH_LENGTH):
        cursors = range(part, min(part + BATCH_LENGTH, head.last + 1))
        yield ["cells", Table.EVENTS.value, list(store.cells(Table.EVENTS, cursors).items())]
    head.stale |= reader.head() != head
    yield ["document", HEAD.name, HEAD.encode(head)]


def _digests(rows: Records) -> Records:
    data = rows.view(f"V{PAGE.itemsize}").tolist()
    return np.fromiter(map(xxh3_64_intdigest, data), np.uint64).view(np.int64)


def _sorted_set(parts: list[Records]) -> Records:
    return np.sort(np.concatenate([np.empty(0, np.int64), *parts]))


def _among(ordered: Records, values: Records) -> Records:
    return ordered.searchsorted(values, "right") > ordered.searchsorted(values)


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        line = file.readline(64)
    return not line or bool(_FIRST_LINE.fullmatch(line))


class Archive:
    """A dump that has been checked from end to end. Its rows are held in memory, as in a crawl."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._version = 0
        self._pages = PageTable()
        self._rest = Batch()
        self.contents = Contents()
        self._digest = self._checked_digest()
        with self._explained():
            self._survey()

    def load(self, store: Store) -> None:
        """Fill an empty store, or one where a load of this same archive was interrupted."""
        if LOADING.read(store) != self._digest:
            _require_empty(store)
            store.commit(Batch(documents={LOADING.name: self._digest}))
        store.expect(self._pages["host"])
        logged = max((number for number, _ in store.changes()), default=0)
        for batch in chain(
            self._page_batches(), self._change_batches(logged), self._cell_batches()
        ):
            store.commit(batch)
        if self._checked_digest() != self._digest:
            raise FedfreshError(f"{self._path} was replaced during the load, which is incomplete.")
        self._rest.documents[LOADING.name] = None
        store.commit(self._rest)

    def _checked_digest(self) -> str:
        with self._explained(), self._opened() as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    def _survey(self) -> None:
        keys, numbers, ended = array("q"), array("q"), False
        records = self._records()
        layout = next(records, [])[1] if self._version > 1 else None
        conversion = conversion_from(f"The dump {self._path}", self._version, layout)
        for record in records:
            match record:
                case ["detail", int(key), str(), bytes(), bytes() | None]:
                    keys.append(key)
                case ["rows", bytes(data)]:
                    self._pages.append(conversion.pages(data))
                case ["change", int(n), int() | float(), str(), str(), int(), int(), list()]:
                    numbers.append(n)
                case ["observations", bytes(data)]:
                    self._rest.observations = conversion.observations(data)
                case ["host", str(name), value]:
                    self._rest.hosts[name] = value
                case ["document", str(name), value]:
                    self._rest.documents[name] = conversion.document(name, value)
                case ["cells", str(table), list(cells)]:
                    if table not in DROPPED_TABLES:
                        Table(table)
                    msgspec.convert(cells, list[tuple[_Number, bytes]], builtin_types=[bytes])
                case ["end"]:
                    ended = True
                case _:
                    raise ValueError("a record is malformed")
        self._check(keys, numbers, ended=ended)
        self.contents.changes = len(numbers)
        self.contents.observations = len(self._rest.observations)
        self.contents.hosts = len(self._rest.hosts)
        self.contents.add_pages(self._pages)

    def _check(self, keys: "array[int]", numbers: "array[int]", *, ended: bool) -> None:
        if not ended:
            raise ValueError("its end is missing")
        if not np.isin(self._pages["key"], np.frombuffer(keys, np.int64)).all():
            raise ValueError("a page has no request")
        if (np.diff(numbers, prepend=0) <= 0).any():
            raise ValueError("the change log is out of order")

    def _page_batches(self) -> Iterator[Batch]:
        batch, rows, size = Batch(), {}, 0
        for key, url, request, record in self._of_kind("detail"):
            if (row := self._pages.find(key)) is None:
                continue  # It was dropped from the state during the dump.
            rows[key], batch.requests[key] = row, (url, request)
            if record is not None:
                batch.records[key] = record
            size += len(request) + len(record or b"")
            if len(rows) == BATCH_LENGTH or size >= BATCH_BYTES:
                yield self._with_rows(batch, rows)
                batch, rows, size = Batch(), {}, 0
        if rows:
            yield self._with_rows(batch, rows)

    def _with_rows(self, batch: Batch, rows: dict[int, int]) -> Batch:
        batch.pages = self._pages.take(np.fromiter(rows.values(), np.int64))
        return batch

    def _change_batches(self, last: int) -> Iterator[Batch]:
        batch = Batch()
        for number, *values in self._of_kind("change"):
            if number <= last:
                continue
            if number > last + 1 or len(batch.changes) == BATCH_LENGTH:
                if batch:
                    yield batch
                batch = Batch(changes_skipped=number - last - 1)
            batch.changes.append(Change(*values))
            last = number
        if batch:
            yield batch

    def _cell_batches(self) -> Iterator[Batch]:
        for table, cells in self._of_kind("cells"):
            if table not in DROPPED_TABLES:
                batch = Batch()
                batch.cells[Table(table)].update(cells)
                yield batch

    def _of_kind(self, kind: str) -> Iterator[list[Any]]:
        return (record[1:] for record in self._records() if record[0] == kind)

    def _records(self) -> Iterator[Any]:
        with self._explained(), self._opened() as stream:
            yield from msgpack.Unpacker(stream, max_buffer_size=2**30)

    @contextmanager
    def _opened(self) -> Iterator[gzip.GzipFile]:
        with self._path.open("rb") as file:
            line = _FIRST_LINE.fullmatch(file.readline(64))
            if not line:
                raise FedfreshError(f"{self._path} was not written by `scrapy fedfresh dump`.")
            self._version = int(line[1])
            require_format(f"The dump {self._path}", self._version, LAYOUT.version)
            with gzip.GzipFile(fileobj=file) as stream:
                yield stream

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise FedfreshError(
                f"The dump {self._path} is damaged ({error}). Copy or make it again."
            ) from error
        except OSError as error:
            raise FedfreshError(f"Cannot read {self._path}: {error.strerror or error}.") from error


_DAMAGE = (
    gzip.BadGzipFile,
    zlib.error,
    EOFError,
    msgpack.UnpackException,
    msgspec.ValidationError,
    ValueError,
    TypeError,
    LookupError,
    OverflowError,
)


def _require_empty(store: Store) -> None:
    if LOADING.read(store):
        problem = "holds part of another dump, whose load did not finish"
    elif any(map(len, store.pages())) or any(store.documents().values()) or store.hosts():
        problem = "is not empty"
    else:
        return
    raise StateError(
        f"The state {problem}, and was left as it is. Remove it first, "
        "or load under another name with -s FEDFRESH_STATE=NAME."
    )
