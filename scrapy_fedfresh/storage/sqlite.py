"""The local store: one SQLite file, written by one process at a time."""

import logging
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import filelock
import msgpack

from scrapy_fedfresh.errors import StateError, StateInUseError
from scrapy_fedfresh.frontier.outcomes import OBSERVATION
from scrapy_fedfresh.graph.pages import PAGE, Flag, parts
from scrapy_fedfresh.model.columns import Records
from scrapy_fedfresh.storage import base
from scrapy_fedfresh.storage.base import Batch, Change, Detail, Table
from scrapy_fedfresh.storage.files import PRIVATE_FILE, keep_private, make_folder
from scrapy_fedfresh.storage.migrations import (
    DROPPED_TABLES,
    FIRST_LAYOUT,
    LAYOUT,
    Conversion,
    conversion_from,
)
from scrapy_fedfresh.storage.schema import to_plain
from scrapy_fedfresh.storage.uris import sqlite_uri

logger = logging.getLogger(__name__)

APPLICATION_ID = int.from_bytes(b"FedF")
CHUNK = 8192
CELLS_PER_READ = 1000
ROWS_AT_ONCE = 256  # an old SQLite takes at most 999 values in a statement
# A command may be holding the lock for a moment.
LOCK_PATIENCE_S = 1.5

# Format 1's tables. A new file gets the rest as an old one does.
_SCHEMA = f"""
BEGIN;
CREATE TABLE pages (key INTEGER PRIMARY KEY, row BLOB NOT NULL);
CREATE TABLE details (key INTEGER PRIMARY KEY, url TEXT NOT NULL, request BLOB NOT NULL, memo BLOB);
-- A row is one batch. `last` is the number of observations ever logged, up to its end.
CREATE TABLE observations (last INTEGER PRIMARY KEY, batch BLOB NOT NULL);
CREATE TABLE changes (number INTEGER PRIMARY KEY, entry BLOB NOT NULL);
CREATE TABLE hosts (name TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE documents (name TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE orders (number INTEGER PRIMARY KEY AUTOINCREMENT, value BLOB NOT NULL);
PRAGMA application_id = {APPLICATION_ID};
"""
_ROWS = "SELECT key, row FROM pages WHERE key >= ? ORDER BY key LIMIT ?"
# SQLite joins rows several times faster than Python can fetch them one by one.
_JOINED_ROWS = f"SELECT count(*), max(key), CAST(group_concat(row, '') AS BLOB) FROM ({_ROWS})"  # noqa: S608


def state_path(directory: Path, state: str) -> Path:
    return directory / f"{state}.sqlite3"


class SqliteStore:
    """See ``base.Store``. The lock on the file stands for a lease on every page."""

    shards = 1
    is_shared = False

    def __init__(self, path: Path, *, write: bool) -> None:
        self._path = path
        self._lock = filelock.FileLock(f"{path}.lock", mode=PRIVATE_FILE, thread_local=False)
        self._writes = write
        self._stand_ins: list[str] = []
        with self._explained(), ExitStack() as undo:
            if write:
                self._claim()
                undo.callback(self._lock.release)
                with suppress(FileExistsError):  # SQLite gives its other files the same mode
                    path.touch(PRIVATE_FILE, exist_ok=False)
            uri = f"{sqlite_uri(path.absolute())}?mode={'rwc' if write else 'rw'}"
            self._db = sqlite3.connect(uri, uri=True, timeout=30, check_same_thread=False)
            undo.callback(self._db.close)
            self._prepare()
            if write:
                keep_private(path.parent)
            self._file = path.stat()
            undo.pop_all()

    def pages(self) -> Iterator[Records]:
        first = -(2**63)
        while first < 2**63:
            with self._reading() as conversion:
                pages = self._pages_from(first, conversion)
            if not len(pages):
                return
            first = int(pages["key"][-1]) + 1
            yield pages

    def details(self) -> Iterator[tuple[int, Detail]]:
        with self._explained():
            for key, *detail in self._db.execute("SELECT key, url, request, memo FROM details"):
                yield key, Detail(*detail)

    def find(self, keys: Sequence[int]) -> dict[int, tuple[Records, Detail]]:
        query = "SELECT row, url, request, memo FROM pages JOIN details USING (key) WHERE key = ?"
        with self._reading() as conversion:
            return {
                key: (conversion.pages(row), Detail(*detail))
                for key in keys
                for row, *detail in self._db.execute(query, (key,))
            }

    def cells(self, table: Table, numbers: Sequence[int]) -> dict[int, bytes]:
        query = f"SELECT number, value FROM ({{}}) CROSS JOIN {table} ON number = column1"  # noqa: S608
        with self._reading():
            return dict(self._in_bulk(query, zip(numbers)))

    def scan(self, table: Table) -> Iterator[dict[int, bytes]]:
        query = f"SELECT number, value FROM {table} WHERE number >= ? ORDER BY number LIMIT ?"  # noqa: S608
        first = -(2**63)
        while first < 2**63:
            with self._reading():
                rows = self._db.execute(query, (first, CELLS_PER_READ)).fetchall()
            if not rows:
                return
            first = rows[-1][0] + 1
            yield dict(rows)

    def documents(self) -> dict[str, Any]:
        with self._reading() as conversion:
            return self._documents(conversion)

    def lease(self, keys: Sequence[int], *, paid: bool = True) -> dict[int, Detail]:
        query = "SELECT key, url, request, memo FROM ({}) CROSS JOIN details ON key = column1"
        with self._explained():
            details = {key: Detail(*detail) for key, *detail in self._in_bulk(query, zip(keys))}
            if len(details) < len(set(keys)):
                raise ValueError("a page has no request")
            return details

    def news(self) -> None:
        """There are no other workers."""

    def take_turn(self, host: str, hold_s: float, *, holding: bool = False) -> float:
        return 0.0

    def expect(self, hosts: Records) -> None:
        pass

    def last_commit_at(self) -> float | None:
        return None

    def grow_impatient(self) -> None:
        """A file is never waited for."""

    def commit(self, batch: Batch) -> None:
        self._require_file()
        if not batch:
            return
        with self._explained(), self._db as db:
            self._write_pages(batch.pages)
            self._in_bulk(
                "INSERT INTO details (key, url, request) {}"
                " ON CONFLICT (key) DO UPDATE SET url = excluded.url, request = excluded.request",
                ((key, *request) for key, request in batch.requests.items()),
            )
            self._in_bulk(
                "REPLACE INTO details"
                " SELECT key, url, request, column2 FROM ({}) CROSS JOIN details ON key = column1",
                batch.records.items(),
            )
            dropped = batch.pages["key"][batch.pages["flags"] & Flag.DROPPED > 0, None].tolist()
            db.executemany("DELETE FROM pages WHERE key = ?", dropped)
            db.executemany("DELETE FROM details WHERE key = ?", dropped)
            self._in_bulk("REPLACE INTO hosts {}", _packed(batch.hosts))
            # Unlike REPLACE, an update writes only those blocks of the file that differ.
            self._in_bulk(
                "INSERT INTO documents {} ON CONFLICT (name) DO UPDATE SET value = excluded.value",
                _packed(batch.documents),
            )
            db.executemany("DELETE FROM orders WHERE number = ?", zip(batch.orders_done))
            for table, cells in batch.cells.items():
                self._in_bulk(f"REPLACE INTO {table} {{}}", (x for x in cells.items() if x[1]))
                self._in_bulk(
                    f"DELETE FROM {table} WHERE number IN ({{}})",  # noqa: S608
                    ((number,) for number, value in cells.items() if not value),
                )
            if len(batch.observations):
                self._log_observations(batch.observations[-base.MOST_OBSERVATIONS :])
            if batch.changes:
                self._log_changes(batch.changes, batch.changes_skipped)

    def document(self, name: str) -> Any:
        with self._reading() as conversion:
            row = self._db.execute("SELECT value FROM documents WHERE name = ?", (name,)).fetchone()
            return conversion.document(name, msgpack.unpackb(row[0])) if row else None

    def hosts(self) -> dict[str, Any]:
        with self._explained():
            rows = self._db.execute("SELECT name, value FROM hosts")
            return {name: msgpack.unpackb(value) for name, value in rows}

    def host(self, name: str) -> Any:
        with self._explained():
            row = self._db.execute("SELECT value FROM hosts WHERE name = ?", (name,)).fetchone()
            return msgpack.unpackb(row[0]) if row else None

    def observations(self, most: int) -> Records:
        query = (
            "SELECT batch FROM observations"
            " WHERE last > (SELECT max(last) FROM observations) - ? ORDER BY last"
        )
        with self._reading() as conversion:
            data = b"".join(batch for (batch,) in self._db.execute(query, (most,)))
            return conversion.observations(data)[-most:]

    def observation_count(self) -> int:
        query = (
            "SELECT (SELECT max(last) FROM observations) - last + length(batch) / ?"
            " FROM observations ORDER BY last LIMIT 1"
        )
        with self._reading() as conversion:
            row = self._db.execute(query, (conversion.observation.itemsize,)).fetchone()
            return int(row[0]) if row else 0

    def changes(self, after: int = 0) -> Iterator[tuple[int, Change]]:
        query = "SELECT number, entry FROM changes WHERE number > ? ORDER BY number"
        with self._explained():
            for number, entry in self._db.execute(query, (after,)):
                yield number, Change(*msgpack.unpackb(entry, use_list=False))

    def last_change(self) -> int:
        with self._explained():
            return int(self._db.execute("SELECT max(number) FROM changes").fetchone()[0] or 0)

    def post(self, orders: Sequence[bytes]) -> None:
        with self._explained(), self._db as db:
            db.executemany("INSERT INTO orders (value) VALUES (?)", zip(orders))

    def next_order(self) -> tuple[str, bytes] | None:
        with self._explained():
            row = self._db.execute("SELECT * FROM orders ORDER BY number LIMIT 1").fetchone()
            return (str(row[0]), row[1]) if row else None

    def has_orders(self) -> bool:
        return self.next_order() is not None

    def has_workers(self) -> bool:
        with self._explained():
            try:
                with self._lock.acquire(blocking=False):
                    return False
            except filelock.Timeout:
                return True

    def close(self) -> None:
        self._db.close()
        self._lock.release()

    def _pages_from(self, first: int, conversion: Conversion) -> Records:
        count, last, data = self._db.execute(_JOINED_ROWS, (first, CHUNK)).fetchone()
        if len(data or b"") != count * conversion.page.itemsize:
            # An old SQLite ends the joined rows at the first zero byte.
            data = b"".join(row for _, row in self._db.execute(_ROWS, (first, CHUNK)))
        pages = conversion.pages(data or b"")
        if count and pages["key"][-1] != last:
            raise ValueError("a page is under another's key")
        return pages

    def _write_pages(self, pages: Records) -> None:
        for part in parts(len(pages), CHUNK):
            keys, rows = pages["key"][part].tolist(), pages[part].view(f"V{PAGE.itemsize}").tolist()
            self._in_bulk("REPLACE INTO pages {}", zip(keys, rows, strict=True))

    def _documents(self, conversion: Conversion) -> dict[str, Any]:
        rows = self._db.execute("SELECT name, value FROM documents")
        return {name: conversion.document(name, msgpack.unpackb(value)) for name, value in rows}

    def _log_observations(self, observations: Records) -> None:
        (last,) = self._db.execute("SELECT coalesce(max(last), 0) FROM observations").fetchone()
        last += len(observations)
        self._db.execute("INSERT INTO observations VALUES (?, ?)", (last, observations.tobytes()))
        # The batch that straddles the bound goes too.
        self._db.execute(
            "DELETE FROM observations WHERE ?1 > 0"
            " AND last <= (SELECT min(last) FROM observations WHERE last >= ?1)"
            " AND last - length(batch) / ?2 < ?1",
            (last - base.MOST_OBSERVATIONS, OBSERVATION.itemsize),
        )

    def _log_changes(self, changes: list[Change], skipped: int) -> None:
        entries = (msgpack.packb(change.values()) for change in changes)
        numbered = enumerate(entries, self.last_change() + skipped + 1)
        self._in_bulk("INSERT INTO changes {}", numbered)
        self._db.execute(
            "DELETE FROM changes WHERE number <= (SELECT max(number) FROM changes) - ?",
            (base.MOST_CHANGES,),
        )

    def _in_bulk(self, statement: str, rows: Iterable[Sequence[object]]) -> list[Any]:
        """Run a statement with many rows at a time in place of its ``{}``.

        ``executemany`` gives up the GIL for each row, and then waits for a busy event loop.
        """
        left, start = list(rows), 0
        results: list[Any] = []
        while start < len(left):
            # Powers of two keep the prepared statements few.
            count = min(1 << (len(left) - start).bit_length() - 1, ROWS_AT_ONCE)
            marks = ",".join([f"({','.join('?' * len(left[0]))})"] * count)
            values = list(chain.from_iterable(left[start : start + count]))
            results += self._db.execute(statement.format(f"VALUES {marks}"), values)
            start += count
        return results

    def _require_file(self) -> None:
        """SQLite would go on writing to a file that has lost its name, and report success."""
        with self._explained(), suppress(FileNotFoundError, NotADirectoryError):
            if os.path.samestat(self._path.stat(), self._file):
                return
        raise StateError(
            f"The state {self._path} was deleted, moved or replaced while in use, so this run "
            "cannot be stored. Keep FEDFRESH_DIR out of what deployments and clean-ups remove. "
            "The next run starts from what is there, or afresh."
        )

    def _claim(self) -> None:
        make_folder(self._path.parent)
        try:
            self._lock.acquire(timeout=LOCK_PATIENCE_S)
        except filelock.Timeout:
            raise StateInUseError(
                f"The state {self._path} is in use: another process is already running on it. "
                "Nothing was changed. Wait for that process, or set another FEDFRESH_STATE."
            ) from None

    def _prepare(self) -> None:
        db = self._db
        # Nothing is written before the file is known to be ours, or empty.
        if self._writes and not db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            db.execute("PRAGMA journal_mode = WAL")
            db.executescript(_SCHEMA)
            self._migrate(Conversion(FIRST_LAYOUT))
        elif db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise StateError(
                f"{self._path} is not a scrapy-fedfresh state file, and was left as it is. "
                "Move it away, or set another FEDFRESH_DIR."
            )
        elif (conversion := self._stored_conversion()).is_needed and self._writes:
            logger.info("Converting the state %s to format %d.", self._path, LAYOUT.version)
            db.execute("BEGIN IMMEDIATE")
            self._migrate(conversion)
        else:  # a reader finds empty tables in place of those that the file has yet to get
            self._add_tables(conversion, "TEMP")
            self._stand_ins = [x for (x,) in db.execute("SELECT name FROM sqlite_temp_master")]
        db.execute("PRAGMA synchronous = NORMAL")

    def _migrate(self, conversion: Conversion) -> None:
        """Finish the open transaction, so that a kill leaves the file as it was."""
        with self._db as db:
            self._add_tables(conversion)
            for name in DROPPED_TABLES:
                db.execute(f"DROP TABLE IF EXISTS main.{name}")
            first = -(2**63) if conversion.changes_pages else 2**63
            while first < 2**63 and len(pages := self._pages_from(first, conversion)):
                self._write_pages(pages)
                first = int(pages["key"][-1]) + 1
            if conversion.changes_observations:
                for last, data in db.execute("SELECT last, batch FROM observations").fetchall():
                    values = last, conversion.observations(data).tobytes()
                    db.execute("REPLACE INTO observations VALUES (?, ?)", values)
            self._in_bulk("REPLACE INTO documents {}", _packed(self._documents(conversion)))
            db.execute("REPLACE INTO main.layout (rowid, value) VALUES (1, ?)", (LAYOUT.pack(),))
            db.execute(f"PRAGMA user_version = {LAYOUT.version}")

    def _add_tables(self, conversion: Conversion, kind: str = "") -> None:
        for table in chain.from_iterable(step.tables for step in conversion.steps):
            self._db.execute(f"CREATE {kind} TABLE {table}")

    def _stored_conversion(self) -> Conversion:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        layout = None
        if 1 < version <= LAYOUT.version:
            (layout,) = self._db.execute("SELECT value FROM main.layout").fetchone()
        return conversion_from(f"The state {self._path}", version, layout)

    @contextmanager
    def _reading(self) -> Iterator[Conversion]:
        """A writer may migrate the file at any time, so others read it with its layout."""
        with self._explained():
            if self._writes:
                yield _NO_CONVERSION
            else:
                with self._db:
                    self._db.execute("BEGIN")
                    conversion = self._stored_conversion()
                    while self._stand_ins and not conversion.is_needed:
                        self._db.execute(f"DROP TABLE temp.{self._stand_ins.pop()}")
                    yield conversion

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError, TypeError, LookupError) as error:
            name = getattr(error, "sqlite_errorname", "")
            if isinstance(error, OSError) or name.startswith(_ENVIRONMENT_ERRORS):
                raise StateError(
                    f"Cannot use the state {self._path}: {error}. Check that the disk is not "
                    "full and that FEDFRESH_DIR is writable. The next run resumes from there."
                ) from error
            raise StateError(
                f"The state {self._path} is corrupt ({error}), and was left as it is. "
                "Restore a backup, or move the file away to start afresh."
            ) from error


_NO_CONVERSION = Conversion(LAYOUT)
_ENVIRONMENT_ERRORS = tuple(
    f"SQLITE_{name}" for name in ("FULL", "IOERR", "CANTOPEN", "READONLY", "BUSY", "PERM")
)


def _packed(values: dict[str, Any]) -> Iterator[tuple[str, bytes]]:
    return ((name, msgpack.packb(to_plain(value))) for name, value in values.items())
