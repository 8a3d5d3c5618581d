"""The shared store: one frontier in Redis, for any number of workers.

Each worker keeps a copy of every page's row, and so dedupes links and ranks pages without asking.
Redis decides who may fetch a page, and its journal tells each worker what the others wrote.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic, time
from typing import Any

import msgpack
import numpy as np
from redis import Redis

from scrapy_fedfresh.errors import SettingError, StateError
from scrapy_fedfresh.model.columns import Records
from scrapy_fedfresh.storage.base import Batch, Detail, News, Outdated, Presence
from scrapy_fedfresh.storage.migrations import LAYOUT
from scrapy_fedfresh.storage.redis import connection, records
from scrapy_fedfresh.storage.redis.batches import names_for, pack_batch
from scrapy_fedfresh.storage.redis.client import Client
from scrapy_fedfresh.storage.redis.keyspace import Keyspace, UndeclaredKeyError
from scrapy_fedfresh.storage.redis.migration import Migration
from scrapy_fedfresh.storage.redis.reader import RedisReader
from scrapy_fedfresh.storage.redis.records import KEY

# A worker loses its leases this long after it renewed them, as it does every fifth of this.
LEASE_S = 20.0
POLL_S = 0.25
JOURNAL_LENGTH = 10_000
# Clocks that are closer than this are taken for the same.
SAME_CLOCK_S = 0.05
# When our clock or that of Redis steps by more than this, they are compared again.
CLOCK_STEP_S = 1.0


class RedisStore(RedisReader):
    """See ``base.Store``. Opening it to write joins the workers, and makes the state if need be."""

    is_shared = True

    def __init__(
        self,
        client: Redis | Client | connection.RedisLink,
        state: str,
        *,
        write: bool,
        shards: int = 1,
    ) -> None:
        """The state is one of so many ``shards``. To write, they must be as many as are stored."""
        link = client if isinstance(client, connection.RedisLink) else connection.RedisLink(client)
        super().__init__(keys := Keyspace(link, state))
        self._link = link
        self._worker = os.urandom(6)
        self._batches = self._taken = self._mail_done = 0
        self._budget: dict[str, float] | None = None
        self._presence: object = None
        self._poll_at = 0.0
        self._news: News | None = None
        self._has_order = self._has_others = False
        try:
            self._ahead_s, self._monotonic_zero = self._measure_clock(), time() - monotonic()
            meta = keys.read_meta()
            self.exists, self.shards = bool(meta), keys.shards
            self._follow(self._prepare(meta, shards) if write else meta)
            if write:
                self._send(Batch())
                self._joined = True
        except BaseException:
            link.client.close()
            raise

    def _prepare(self, meta: dict[bytes, bytes], shards: int) -> dict[bytes, bytes]:
        """Make the state or convert it, as need be, and return its ``meta``."""
        keys = self._keys
        self._link.review(keys.key("meta"))
        if b"epoch" not in meta:
            Migration(keys).create(shards)
            meta = keys.read_meta()
            self.shards = keys.shards
        if self.shards != shards:
            raise SettingError(
                f"FEDFRESH_SHARDS is {shards}, but the frontier {keys.state!r} has {self.shards}. "
                f"Nothing was written. Set it to {self.shards} on every worker, or change the "
                "number with `scrapy fedfresh dump`, and `load` under another FEDFRESH_STATE."
            )
        self._require_details()
        # A worker that was killed counts as running until its lease ends.
        return Migration(keys).convert(LEASE_S + 1) if keys.conversion.is_needed else meta

    def _follow(self, meta: dict[bytes, bytes]) -> None:
        """Hear of all that is written from here on."""
        self._epoch = meta.get(b"epoch", b"")
        with self._keys.readable():
            self._cursor, self._deaths = int(meta.get(b"journal", 0)), int(meta.get(b"deaths", 0))
            self._active_at = float(meta.get(b"active_at", 0))

    def rejoin(self) -> None:
        """Give up all leases and go on from what Redis has now, after an ``AwayError``."""
        if (meta := self._keys.read_meta()).get(b"epoch") != self._epoch:
            raise self._keys.fault("vanished")
        self._follow(meta)
        self._taken = self._mail_done = 0  # which no record of this worker can lag behind
        self._send(Batch(), leaving=True)
        self._worker, self._taken, self._news, self._presence = os.urandom(6), 0, None, None
        self._send(Batch())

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
        # Not before, since a crawl cannot be told to stop while it reads the state at its start.
        if self._link.patience_s == connection.START_PATIENCE_S:
            self._link.patience_s = connection.PATIENCE_S
        presence = batch.presence
        eventful = presence is not None and (
            presence.spent > 0 or _gist(presence) != self._presence
        )
        if eventful or monotonic() >= self._poll_at or batch:
            self._send(batch)

    def news(self) -> News | None:
        news, self._news = self._news, None
        return news

    def take_turn(self, host: str, hold_s: float, *, holding: bool = False) -> float:
        return float(self._keys.run("turn", host=host, hold_s=hold_s, holding=holding)[b"wait_s"])

    def post(self, orders: Sequence[bytes]) -> None:
        self._keys.run("post", orders=list(orders))

    def next_order(self) -> tuple[str, bytes] | None:
        if not self._has_order:  # the last commit said so, which saves a round trip
            return None
        with self._keys.readable():
            entries = self._keys.do("xrange", "orders", "-", "+", 1)
            return (entries[0][0].decode(), entries[0][1][b""]) if entries else None

    def has_workers(self) -> bool:
        with self._keys.readable():
            workers = self._keys.do("hgetall", "workers")
            workers.pop(self._worker, None)
            ends = (msgpack.unpackb(worker, raw=True)[b"expires"] for worker in workers.values())
            return any(end > time() + self._ahead_s for end in ends)

    def expect(self, hosts: Records) -> None:
        pass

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
        self._link.client.close()

    def _send(self, batch: Batch, *, leaving: bool = False) -> None:
        if abs(time() - monotonic() - self._monotonic_zero) > CLOCK_STEP_S:
            self._follow_clocks()
        writes = pack_batch(batch, self._ahead_s)
        if batch.mail_done > self._mail_done:
            writes["mail_done"] = batch.mail_done
        call: dict[str, Any] = {"batch": self._batches + 1, "taken": self._taken}
        call |= {"leaving": leaving, "lease_s": LEASE_S}
        if writes:
            call |= {"writes": writes, "journal_length": JOURNAL_LENGTH}
        if presence := batch.presence:
            call["presence"] = {
                "reserved": presence.reserved,
                "busy": presence.busy,
                "spent": presence.spent,
                "note": presence.note,
            }
            self._presence, budget = _gist(presence), presence.budget
            self._budget = {x: getattr(budget, x) for x in budget.__slots__} if budget else None
        answer = self._commit(call, writes)
        if b"outdated" in answer:
            raise Outdated([KEY.unpack(key)[0] for key in answer[b"outdated"]])
        self._batches, self._taken = self._batches + 1, answer[b"batch"]
        self._mail_done = max(self._mail_done, batch.mail_done)
        self._poll_at = monotonic() + POLL_S
        if abs(answer[b"now"] - self._ahead_s - time()) > CLOCK_STEP_S:
            self._follow_clocks()
        with self._keys.readable():
            self._hear(answer)

    def _commit(self, call: dict[str, Any], writes: dict[str, Any]) -> dict[bytes, Any]:
        """Each key takes time, so those that are seldom needed are declared only when they are."""
        keys, pages = self._keys, len(writes.get("pages", ()))
        names = names_for(writes)
        if pages or self._has_others:
            names += ["hosts", *keys.row_names(pages)]
        with suppress(UndeclaredKeyError):
            return self._run("commit", names, sizes=keys.sizes, **call)
        while True:
            names = [*names_for(writes), "hosts", "turns", "rests", *keys.row_names(pages)]
            try:
                return self._run("commit", names, sizes=keys.sizes, **call)
            except UndeclaredKeyError:
                if not self._has_grown():
                    raise

    def _hear(self, answer: dict[bytes, Any]) -> None:
        """Add an answer to the news that has yet to be collected."""
        earlier = self._news
        pages = [earlier.pages] if earlier and len(earlier.pages) else []
        if answer[b"behind"]:
            pages += self._rows()
        elif answer[b"rows"]:
            pages.append(self._unpack_rows(answer[b"rows"]))
        hosts = self.hosts() if answer[b"behind"] else self._unpack_hosts(answer[b"hosts"])
        self._news = News(
            pages=records.joined(pages),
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
            journal=answer[b"cursor"],
            size=answer[b"size"],
        )
        self._has_order, self._has_others = answer[b"order"], answer[b"others"] > 0
        self._cursor, self._deaths = answer[b"cursor"], answer[b"deaths"]
        self._keys.pages = answer[b"pages"]

    def _run(self, script: str, names: Sequence[str] = (), /, **call: Any) -> dict[bytes, Any]:
        call |= {"worker": self._worker, "epoch": self._epoch, "cursor": self._cursor}
        if self._budget:
            call["budget"] = self._budget
        return self._keys.run(script, names, format=LAYOUT.version, **call)

    def _follow_clocks(self) -> None:
        ahead_s, self._monotonic_zero = self._measure_clock(), time() - monotonic()
        if abs(ahead_s - self._ahead_s) > CLOCK_STEP_S:  # or else only an answer was slow
            self._ahead_s = ahead_s

    def _measure_clock(self) -> float:
        def ask() -> tuple[float, tuple[int, int]]:
            return time(), self._link.client.execute_command("TIME", near=self._keys.key("meta"))

        before, (seconds, microseconds) = self._link.call(ask)
        theirs, after = seconds + microseconds / 1e6, time()
        same = before - SAME_CLOCK_S <= theirs <= after + SAME_CLOCK_S
        return 0.0 if same else float(theirs - (before + after) / 2)


def _gist(presence: Presence) -> object:
    """Return what the others must hear of at once. They may be waiting for an idle one's note."""
    return presence.reserved, presence.busy or presence.note
