"""The workers of a sharded frontier, as each one's notes in the shards show them."""

import os
from contextlib import suppress
from time import monotonic

import msgspec
from msgspec import Struct

from scrapy_fedfresh.cluster.shards.assignment import assign
from scrapy_fedfresh.storage.redis.sharded import ShardedStore

# A worker that has not read mail of this age, in microseconds, is behind and not merely polling.
LATE_MAIL = 1_000_000


class _Note(Struct, array_like=True):
    name: bytes
    revision: int
    shards: list[int]  # that it holds or is about to
    read: int  # how far, in the mail of the shard that has this note
    has_new_pages: bool


_ENCODE, _DECODE = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(_Note).decode


class Roster:
    def __init__(self, store: ShardedStore, read: list[int]) -> None:
        self._store = store
        self._read = read
        self._name, self._revision = os.urandom(6), 0
        self._names = {self._name}
        #: The shards that are this worker's to hold.
        self.claimed: list[int] = []
        #: When a worker last came or went, on the monotonic clock.
        self.changed_at = monotonic()
        self.has_unread_mail = False
        #: Whether this worker has new pages to fetch, and whether another has or may have.
        self.has_new_pages = self.expects_new_pages = False

    @property
    def has_others(self) -> bool:
        return len(self._names) > 1

    def note(self, shard: int) -> bytes:
        read = self._read[shard]
        return _ENCODE(_Note(self._name, self._revision, self.claimed, read, self.has_new_pages))

    def review(self) -> None:
        newest: dict[bytes, _Note] = {}
        self.has_unread_mail = self.expects_new_pages = False
        for shard, news in self._store.latest.items():
            for data in () if shard in self._store.set.away else news.notes:
                with suppress(msgspec.DecodeError):  # a command has no note
                    note = _DECODE(data)
                    self.has_unread_mail |= note.read < news.last_mail
                    is_late = note.read + LATE_MAIL < news.last_mail
                    self.expects_new_pages |= note.has_new_pages or is_late
                    if note.revision >= newest.get(note.name, note).revision:
                        newest[note.name] = note
        claims = {name: note.shards for name, note in newest.items()} | {self._name: self.claimed}
        if claims.keys() != self._names:
            self._names, self.changed_at = set(claims), monotonic()
        claimed = assign(claims, self._store.shards)[self._name]
        if claimed != self.claimed:
            self.claimed, self._revision = claimed, self._revision + 1
