"""The shared store: one frontier in Redis, for any number of workers.

Each worker keeps a copy of every page's row, and so dedupes links and ranks pages without asking.
Redis decides who may fetch a page, and its journal tells each worker what the others wrote.
"""

import logging
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from importlib.resources import files
from time import monotonic, sleep, time
from typing import Any, TypeVar

import msgpack
import numpy as np
from redis import Redis

from scrapy_fedfresh.errors import AwayError, SettingError, StateError, StateInUseError
from scrapy_fedfresh.frontier.pages import HALVES, Flag
from scrapy_fedfresh.model.columns import Records
from scrapy_fedfresh.storage import base
from scrapy_fedfresh.storage.base import Batch, Change, Detail, News, Outdated, Table
from scrapy_fedfresh.storage.migrations import LAYOUT, conversion_from
from scrapy_fedfresh.storage.redis import connection, records
from scrapy_fedfresh.storage.redis.records import KEY
from scrapy_fedfresh.storage.schema import to_plain

logger = logging.getLogger(__name__)
T = TypeVar("T")

# A worker that has been silent for this long loses its leases.
LEASE_S = 20.0
POLL_S = 0.25
JOURNAL_LENGTH = 10_000
KEYS_PER_READ = 16
CELLS_PER_READ = 1000
# Clocks that are closer than this are taken for the same.
SAME_CLOCK_S = 0.05
# When our clock or that of Redis steps by more than this, they are compared again.
CLOCK_STEP_S = 1.0

_PARTS = {"rows": "head", "tails": "tail"}  # the keys of each half of the rows
_SCRIPTS = ("commit", "lease", "turn", "find", "post", "migrate", "mail")
_FAULTS = {
    "converted": "has been converted by a newer release of scrapy-fedfresh",
    "vanished": "has vanished: it was deleted or evicted, or Redis restarted without its data",
    "rolled back": "has lost recent writes, as after a failover or a restart from an old snapshot",
    "lost pages": "has lost some of its keys, perhaps by eviction",
}


class RedisStore:
    """See ``base.Store``. Opening it to write joins the workers, and makes the state if need be."""

    def __init__(
        self, client: Redis | connection.RedisLink, state: str, *, write: bool, shards: int = 1
    ) -> None:
        """The state is one of so many ``shards``. To write, they must be as many as are stored."""
        link = client if isinstance(client, connection.RedisLink) else connection.RedisLink(client)
        self._link = link
        self._client = link.client
        self._state = state
        self._scripts = {name: self._script(name) for name in _SCRIPTS}
        self._worker = os.urandom(6)
        self._batches = 0
        self._budget: dict[str, float] | None = None
        self._presence: object = None
        self._poll_at = 0.0
        self._news: News | None = None
        self._joined = False
        self._has_order = False
        self._epoch, self._cursor = b"", 0
        self._ahead_s, self._monotonic_zero = self._measure_clock(), time() - monotonic()
        meta = self._read_meta()
        self.exists = bool(meta)
        if write:
            link.review()
            if b"epoch" not in meta:
                self._migration("create", shards=shards)
                meta = self._read_meta()
            if self.shards != shards:
                raise SettingError(
                    f"FEDFRESH_SHARDS is {shards}, but the frontier {state!r} has {self.shards}. "
                    f"Nothing was written. Set it to {self.shards} on every worker, or change the "
                    "number with `scrapy fedfresh dump`, and `load` under another FEDFRESH_STATE."
                )
            meta = self._migrate() if self._conversion.is_needed else meta
        self._follow(meta)
        if write:
            self._send(Batch())
            self._joined = True
            link.patience_s = connection.PATIENCE_S

    def _follow(self, meta: dict[bytes, bytes]) -> None:
        """Hear of all that is written from here on."""
        self._epoch = meta.get(b"epoch", b"")
        with self._readable():
            self._cursor, self._deaths = int(meta.get(b"journal", 0)), int(meta.get(b"deaths", 0))
            self._active_at = float(meta.get(b"active_at", 0))

    def rejoin(self) -> None:
        """Give up all leases and go on from what Redis has now, after an ``AwayError``."""
        if (meta := self._read_meta()).get(b"epoch") != self._epoch:
            raise self._fault("vanished")
        self._follow(meta)
        self._batches = 0  # which no record of this worker can lag behind
        self._send(Batch(), leaving=True)
        self._worker, self._batches, self._news, self._presence = os.urandom(6), 0, None, None
        self._send(Batch())

    def pages(self) -> Iterator[Records]:
        for rows in self._rows():
            kept = rows["flags"] & Flag.DROPPED == 0
            yield rows if kept.all() else rows.compress(kept)

    def _rows(self) -> Iterator[Records]:
        """Yield every row. A dropped page keeps one, from which other workers learn of it."""
        first = 0
        while len(rows := self._converted(partial(self._rows_from, first, KEYS_PER_READ))):
            first += len(rows)
            yield records.for_use(rows, self._ahead_s)

    def _rows_from(self, first: int, keys: int) -> Records:
        count, per_key = self._count("pages"), self._conversion.layout.rows_per_key
        if first >= count:
            return self._conversion.pages(b"")
        numbers = range(first // per_key, -(-count // per_key))[:keys]
        heads, tails = (
            self._do("mget", [self._key(f"{part}:{n}") for n in numbers]) for part in _PARTS
        )
        if None in heads:
            raise self._fault("lost pages")
        left = (count - n * per_key for n in numbers)
        data = b"".join(map(partial(records.join_rows, self._halves), heads, tails, left))
        return self._conversion.pages(data)[first % per_key :]

    def details(self) -> Iterator[tuple[int, Detail]]:
        cursor = None
        seen: set[bytes] = set()
        while cursor != 0:
            cursor, found = self._do("hscan", self._key("details"), cursor or 0, None, 2000)
            for key in found.keys() - seen:  # a scan may repeat itself
                if not records.is_blank(found[key]):
                    detail = records.unpack_detail(found[key])
                    yield int.from_bytes(key, "little", signed=True), detail
            seen.update(found)

    def find(self, keys: Sequence[int]) -> dict[int, tuple[Records, Detail]]:
        def read() -> dict[int, tuple[Records, Detail]]:
            found = self._run("find", pages=[KEY.pack(key) for key in keys])[b"found"]
            return {
                KEY.unpack(key)[0]: (self._unpack_rows(row), records.unpack_detail(record))
                for key, row, record in found
                if not records.is_blank(record)
            }

        return self._converted(read)

    def cells(self, table: Table, numbers: Sequence[int]) -> dict[int, bytes]:
        values = (
            self._do("hmget", self._key(table), list(map(KEY.pack, numbers))) if numbers else []
        )
        return {number: x for number, x in zip(numbers, values, strict=True) if x is not None}

    def scan(self, table: Table) -> Iterator[dict[int, bytes]]:
        cursor = None
        found: dict[bytes, bytes] = {}
        while cursor != 0:
            earlier = found  # a hash that shrinks repeats the end of the last chunk
            cursor, found = self._do("hscan", self._key(table), cursor or 0, None, CELLS_PER_READ)
            if cells := {
                int.from_bytes(number, "little", signed=True): value
                for number, value in found.items()
                if number not in earlier
            }:
                yield cells

    def lease(self, keys: Sequence[int], *, paid: bool = True) -> dict[int, Detail]:
        granted = self._run("lease", pages=[KEY.pack(key) for key in keys], paid=paid)[b"granted"]
        if len(granted) < len(keys):
            self._poll_at = 0  # others have been quicker
        self._presence = None
        return {KEY.unpack(key)[0]: records.unpack_detail(record) for key, record in granted}

    def reserve(self, tokens: int) -> int:
        """Take tokens from the budget for leases in other shards, and say how many there were."""
        self._presence = None
        return int(self._run("lease", pages=[], paid=True, tokens=tokens)[b"tokens"])

    def mail(
        self, after: int, addresses: Sequence[str], *, own_until: float
    ) -> tuple[list[tuple[int, str, bytes]], int]:
        """Return the next letters, each with its number and address, and the last number read.

        Those that this worker sent after the number ``own_until`` are left out.
        """
        answer = self._run("mail", after=after, addresses=list(addresses), own_until=own_until)
        letters = [(number, address.decode(), x) for number, address, x in answer[b"letters"]]
        return letters, answer[b"last"]

    def commit(self, batch: Batch) -> None:
        presence = batch.presence
        eventful = presence is not None and (presence.spent > 0 or presence.gist != self._presence)
        if batch or eventful or monotonic() >= self._poll_at:
            self._send(batch)

    def news(self) -> News | None:
        news, self._news = self._news, None
        return news

    def take_turn(self, host: str, hold_s: float, *, holding: bool = False) -> float:
        answer = self._run("turn", host=host, hold_s=hold_s, holding=holding)
        return float(answer[b"wait_s"])

    def document(self, name: str) -> Any:
        return self._converted(partial(self._document, name))

    def _document(self, name: str) -> Any:
        return self._unpack_document(name, self._do("hget", self._key("documents"), name))

    def documents(self) -> dict[str, Any]:
        def read() -> dict[str, Any]:
            found = self._do("hgetall", self._key("documents")).items()
            return {name.decode(): self._unpack_document(name.decode(), x) for name, x in found}

        return self._converted(read)

    def hosts(self) -> dict[str, Any]:
        with self._readable():
            return self._unpack_hosts(self._do("hgetall", self._key("hosts")).items())

    def host(self, name: str) -> Any:
        with self._readable():
            value = self._do("hget", self._key("hosts"), name)
            return value and self._unpack_hosts([(name.encode(), value)])[name]

    def observations(self, most: int) -> Records:
        def read() -> Records:
            batches, needed, before = [], most * self._conversion.observation.itemsize, b"+"
            while needed > 0 and (
                entries := self._do("xrevrange", self._key("observations"), before, "-", 500)
            ):
                found = [records.inflate(fields[b""]) for _, fields in entries]
                batches += found
                needed, before = needed - sum(map(len, found)), b"(" + entries[-1][0]
            return self._conversion.observations(b"".join(reversed(batches)))[-most:]

        return self._converted(read)

    def observation_count(self) -> int:
        with self._readable():
            oldest = self._do("xrange", self._key("observations"), "-", "+", 1)
            return self._count("observations") - _number(oldest[0][0]) + 1 if oldest else 0

    def changes(self, after: int = 0) -> Iterator[tuple[int, Change]]:
        with self._readable():
            after = max(after, self.last_change() - base.MOST_CHANGES)
            while entries := self._do("xrange", self._key("changes"), after + 1, "+", 200):
                for last, fields in entries:
                    batch = msgpack.unpackb(records.inflate(fields[b""]), use_list=False)
                    for number, values in enumerate(batch, _number(last) - len(batch) + 1):
                        if number > after:
                            yield number, Change(*values)
                after = _number(entries[-1][0])

    def last_change(self) -> int:
        with self._readable():
            return self._count("changes")

    def post(self, orders: Sequence[bytes]) -> None:
        self._run("post", orders=list(orders))

    def next_order(self) -> tuple[str, bytes] | None:
        if not self._has_order:  # the last commit said so, which saves a round trip
            return None
        with self._readable():
            entries = self._do("xrange", self._key("orders"), "-", "+", 1)
            return (entries[0][0].decode(), entries[0][1][b""]) if entries else None

    def has_orders(self) -> bool:
        return bool(self._do("xlen", self._key("orders")))

    def has_workers(self) -> bool:
        with self._readable():
            workers = self._do("hgetall", self._key("workers"))
            workers.pop(self._worker, None)
            ends = (msgpack.unpackb(worker, raw=True)[b"expires"] for worker in workers.values())
            return any(end > time() + self._ahead_s for end in ends)

    def last_commit_at(self) -> float | None:
        return self._active_at - self._ahead_s if self._active_at else None

    def grow_impatient(self) -> None:
        self._link.grow_impatient()

    def close(self) -> None:
        self._link.patience_s = 0
        if self._joined:
            self._joined = False
            with suppress(StateError):  # then the leases lapse by themselves
                self._send(Batch(), leaving=True)
        self._client.close()

    def _send(self, batch: Batch, *, leaving: bool = False) -> None:
        if abs(time() - monotonic() - self._monotonic_zero) > CLOCK_STEP_S:
            self._follow_clocks()
        call = self._writes(batch)
        if presence := batch.presence:
            call["presence"] = {
                "reserved": presence.reserved,
                "busy": presence.busy,
                "spent": presence.spent,
                "note": presence.note,
            }
            self._presence = presence.gist
            self._budget = asdict(presence.budget) if presence.budget else None
        answer = self._run(
            "commit",
            batch=self._batches + 1,
            leaving=leaving,
            lease_s=LEASE_S,
            journal_length=JOURNAL_LENGTH,
            **call,
        )
        if b"outdated" in answer:
            raise Outdated([KEY.unpack(key)[0] for key in answer[b"outdated"]])
        self._batches += 1
        self._poll_at = monotonic() + POLL_S
        with self._readable():
            if abs(answer[b"now"] - self._ahead_s - time()) > CLOCK_STEP_S:
                self._follow_clocks()
            self._hear(answer)

    def _writes(self, batch: Batch) -> dict[str, Any]:
        packed = records.pack_rows(batch.pages, self._ahead_s)
        rows = dict(zip(batch.pages["key"].tolist(), packed, strict=True))
        requests = {key: records.pack_request(*request) for key, request in batch.requests.items()}
        dropped = batch.pages["key"][batch.pages["flags"] & Flag.DROPPED > 0].tolist()
        blanks = dict.fromkeys(dropped, b"")
        requests, page_records = requests | blanks, batch.records | blanks
        hosts = {
            name: records.shift_host(to_plain(state), self._ahead_s)
            for name, state in batch.hosts.items()
        }
        writes: dict[str, Any] = {
            "pages": [
                (KEY.pack(key), *(part.get(key, False) for part in (rows, requests, page_records)))
                for key in rows | requests | page_records
            ],
            "released": [KEY.pack(key) for key in batch.released],
            "orders_done": batch.orders_done,
            "hosts": [
                (name, msgpack.packb(x), x.get("rest_until", 0)) for name, x in hosts.items()
            ],
            "documents": {name: msgpack.packb(value) for name, value in batch.documents.items()},
            "cells": {
                str(table): [(KEY.pack(number), value or False) for number, value in cells.items()]
                for table, cells in batch.cells.items()
            },
            "expected": {
                name: (x and msgpack.packb(x)) or False for name, x in batch.expected.items()
            },
            "claimed": [KEY.pack(key) for key in batch.claimed],
            "mail": [part for letter in batch.mail.items() for part in letter],
            "mail_done": batch.mail_done,
        }
        if len(found := batch.observations[-base.MOST_OBSERVATIONS :]):
            writes["observations"] = _entry(found.tobytes(), len(found), base.MOST_OBSERVATIONS)
        if batch.changes:
            data = msgpack.packb([change.values() for change in batch.changes])
            writes["changes"] = _entry(
                data, len(batch.changes), base.MOST_CHANGES, batch.changes_skipped
            )
        return writes

    def _hear(self, answer: dict[bytes, Any]) -> None:
        """Add an answer to the news that has yet to be collected."""
        earlier = self._news
        pages = [earlier.pages] if earlier else []
        pages += self._rows() if answer[b"behind"] else [self._unpack_rows(answer[b"rows"])]
        hosts = self.hosts() if answer[b"behind"] else self._unpack_hosts(answer[b"hosts"])
        self._news = News(
            pages=np.concatenate(pages),
            hosts=(earlier.hosts if earlier else {}) | hosts,
            rejected=(earlier.rejected if earlier else [])
            + [KEY.unpack(key)[0] for key in answer[b"rejected"]],
            leased=np.frombuffer(answer[b"leased"], "<i8").tolist(),
            tokens=answer.get(b"tokens"),
            others=answer[b"others"],
            others_busy=answer[b"busy"],
            death=bool(earlier and earlier.death) or answer[b"deaths"] > self._deaths,
            began_at=answer[b"began_at"] - self._ahead_s,
            run=f"{answer[b'began_at']} {answer[b'deaths']}",
            notes=answer[b"notes"],
            last_mail=answer[b"last_mail"],
            size=answer[b"size"],
        )
        self._has_order = answer[b"order"]
        self._cursor, self._deaths = answer[b"cursor"], answer[b"deaths"]

    def _run(self, script: str, **call: Any) -> dict[bytes, Any]:
        call |= {"worker": self._worker, "epoch": self._epoch, "cursor": self._cursor}
        call |= self._sizes
        if self._budget:
            call["budget"] = self._budget
        # Redis's MessagePack is of the age before bytes and text were told apart.
        keys, arguments = [self._key("meta")], [msgpack.packb(call, use_bin_type=False)]
        packed = self._link.call(lambda: self._scripts[script](keys, arguments))
        answer: dict[bytes, Any] = msgpack.unpackb(packed, raw=True)
        if fault := answer.get(b"fault"):
            raise self._fault(fault.decode())
        return answer

    def _read_meta(self) -> dict[bytes, bytes]:
        """Also take up the layout that the state has at present."""
        meta: dict[bytes, bytes] = self._do("hgetall", self._key("meta"))
        self._layout = meta.get(b"layout", b"")
        with self._readable():
            version = int(meta[b"format"]) if meta else 1
            self.shards = int(meta.get(b"shards", 1))
            self._conversion = conversion_from(self._name, version, self._layout)
            self._halves = records.halves_of(self._conversion)
        self._sizes = {part: self._halves[half].itemsize for part, half in _PARTS.items()}
        self._sizes["rows_per_key"] = self._conversion.layout.rows_per_key
        self._sizes["format"] = LAYOUT.version
        return meta

    def _converted(self, read: Callable[[], T]) -> T:
        """Read, and do so again if another process has migrated the state meanwhile."""
        while True:
            try:
                with self._readable():
                    result = read()
            except StateError:
                if not self._has_new_layout():
                    raise
            else:
                if not self._has_new_layout():
                    return result

    def _has_new_layout(self) -> bool:
        if self._joined or (self._do("hget", self._key("meta"), "layout") or b"") == self._layout:
            return False  # nobody migrates under a worker
        self._read_meta()
        return True

    def _migrate(self) -> dict[bytes, bytes]:
        """Convert the state, beside any others who do the same. ``migrate.lua`` says how."""
        logger.info(
            "%s will be converted to format %d once no older worker runs.",
            self._name,
            LAYOUT.version,
        )
        # A worker that was killed counts as running until its lease ends.
        deadline = monotonic() + LEASE_S + 1
        while (meta := self._read_meta()) and self._conversion.is_needed:
            answer = self._migration("fence")
            if answer.get(b"fenced"):
                try:
                    with self._readable():
                        self._copy_and_switch()
                except StateError:
                    if not self._has_new_layout():  # or another's switch has upset the reading
                        raise
            elif answer.get(b"busy") and monotonic() < deadline:
                sleep(POLL_S)
            elif answer.get(b"busy"):
                raise StateInUseError(
                    f"{self._name} is in use by workers of an older release, and was left as it "
                    "is. Stop them all, and then start this one, which converts the frontier."
                )
        return meta

    def _copy_and_switch(self) -> None:
        conversion, obsolete = self._conversion, []
        per_key = conversion.layout.rows_per_key
        if conversion.changes_pages or (self._halves, per_key) != (HALVES, LAYOUT.rows_per_key):
            keys = range(-(-self._count("pages") // per_key))
            obsolete += [f"{part}:{n}" for part in _PARTS for n in keys]
            self._copy_rows()
        if conversion.changes_observations:
            obsolete.append("observations")
            for number, fields in self._do("xrange", self._key("observations")):
                found = conversion.observations(records.inflate(fields[b""]))
                data = records.deflate(found.tobytes())
                self._migration("copy", name="observations", entry=number, data=data)
        documents = {
            name: msgpack.packb(value)
            for step in conversion.steps
            for name in step.documents
            if (value := self._document(name))
        }
        self._migration("switch", obsolete=obsolete, documents=documents)

    def _copy_rows(self) -> None:
        per_key, count = LAYOUT.rows_per_key, self._count("pages")
        keys = per_key // self._conversion.layout.rows_per_key + 2
        for number, first in enumerate(range(0, count, per_key)):
            rows, halves = self._rows_from(first, keys)[:per_key], np.zeros(per_key, HALVES)
            if len(rows) < min(per_key, count - first):
                raise self._fault("lost pages")
            halves[: len(rows)] = rows.view(HALVES)
            for part, half in _PARTS.items():
                if (data := halves[half].tobytes()).strip(b"\0") or half == "head":
                    self._migration("copy", name=f"{part}:{number}", data=data)

    def _migration(self, action: str, **call: Any) -> dict[bytes, Any]:
        call |= {"source": self._layout, "target": LAYOUT.pack(), "new_epoch": os.urandom(8)}
        return self._run("migrate", action=action, layout=self._conversion.layout.pack(), **call)

    def _unpack_rows(self, data: bytes) -> Records:
        return records.for_use(self._conversion.pages(data), self._ahead_s)

    def _unpack_document(self, name: str, data: bytes | None) -> Any:
        return self._conversion.document(name, None if data is None else msgpack.unpackb(data))

    def _follow_clocks(self) -> None:
        ahead_s, self._monotonic_zero = self._measure_clock(), time() - monotonic()
        if abs(ahead_s - self._ahead_s) > CLOCK_STEP_S:  # or else only an answer was slow
            self._ahead_s = ahead_s

    def _measure_clock(self) -> float:
        before = time()
        seconds, microseconds = self._do("time")
        theirs, after = seconds + microseconds / 1e6, time()
        same = before - SAME_CLOCK_S <= theirs <= after + SAME_CLOCK_S
        return 0.0 if same else float(theirs - (before + after) / 2)

    def _unpack_hosts(self, pairs: Any) -> dict[str, Any]:
        return {
            name.decode(): records.shift_host(msgpack.unpackb(value), -self._ahead_s)
            for name, value in pairs
        }

    def _count(self, field: str) -> int:
        return int(self._do("hget", self._key("meta"), field) or 0)

    def _do(self, command: str, *arguments: Any) -> Any:
        return self._link.call(lambda: getattr(self._client, command)(*arguments))

    def _script(self, name: str) -> Any:
        parts = (
            files(__package__).joinpath(f"lua/{part}.lua").read_text() for part in ("common", name)
        )
        return self._client.register_script("".join(parts))

    def _key(self, name: str) -> str:
        return f"fedfresh:{{{self._state}}}:{name}"

    @property
    def _name(self) -> str:
        return f"The frontier {self._state!r} in Redis at {self._link.address}"

    def _fault(self, fault: str) -> StateError:
        return (AwayError if fault == "rolled back" else StateError)(
            f"{self._name} {_FAULTS[fault]}. The crawl is not complete. Start it again to go on "
            f"from what is there, or delete {self._key('*')} and `scrapy fedfresh load` a dump."
        )

    @contextmanager
    def _readable(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, LookupError, AttributeError, zlib.error) as error:
            raise StateError(
                f"{self._name} is corrupt ({error!r}), and was left as it is. "
                f"Delete {self._key('*')}, and `scrapy fedfresh load` a dump or start afresh."
            ) from error


def _entry(data: bytes, count: int, most: int, skipped: int = 0) -> dict[str, Any]:
    return {"data": records.deflate(data), "count": count, "most": most, "skipped": skipped}


def _number(stream_id: bytes) -> int:
    return int(stream_id.partition(b"-")[0])
