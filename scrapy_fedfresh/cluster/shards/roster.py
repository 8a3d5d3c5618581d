"""The workers of a sharded frontier, as each one's notes in the shards show them."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import IntEnum
from time import monotonic

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from scrapy_fedfresh.cluster.shards.assignment import assign
from scrapy_fedfresh.storage.redis.sharded import ShardedStore


class Stage(IntEnum):
    """How near a worker is to the end of the run. ``activity`` explains the stages."""

    WORKING = 0
    IDLE = 1
    DONE = 2


class Note(Struct, array_like=True):
    """What a worker says of itself in each commit to a shard."""

    name: bytes
    shards: list[int]  # that it holds or is about to
    revision: int = 0  # of those
    read: int = 0  # how far it has dealt with the mail of the shard that has this note
    stage: Stage = Stage.WORKING
    version: int = 0  # of the stored state, when it found itself in that stage
    has_due_pages: bool = False
    has_new_pages: bool = False
    discoveries: int = 0  # how often it has come to have new pages


_ENCODE, _DECODE = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Note).decode


class Roster:
    def __init__(self, store: ShardedStore, read: Callable[[int], int]) -> None:
        self._store = store
        self._read = read
        self.own = Note(os.urandom(6), [])
        #: The other workers' notes in every shard. Some may be older than others.
        self.notes: list[Note] = []
        #: The number of each shard's last letter, as it was read with those notes.
        self.mail: dict[int, int] = {}
        #: Every shard is claimed. For a moment after a worker has come or gone, some are not.
        self.is_complete = False
        #: When a worker last came or went, on the monotonic clock.
        self.changed_at = monotonic()
        self._names = {self.own.name}
        self._least_read: dict[int, int] = {}

    @property
    def claimed(self) -> list[int]:
        """The shards that are this worker's to hold."""
        return self.own.shards

    def note(self, shard: int) -> bytes:
        return _ENCODE(replace(self.own, read=self._read(shard)))

    def have_read(self, mail: dict[int, int]) -> bool:
        """Say whether all workers have dealt with such mail, as far as no failover has lost it."""
        return all(
            self._least_read[shard] >= min(last, mail.get(shard, 0))
            for shard, last in self.mail.items()
        )

    def review(self) -> None:
        self.notes, self.mail = [], self._store.last_mail()
        for shard in self.mail:
            self.notes += (notes := _decoded(self._store.latest[shard].notes))
            self._least_read[shard] = min([self._read(shard), *(x.read for x in notes)])
        self._claim()

    def _claim(self) -> None:
        own, shards = self.own, self._store.shards
        claims = {x.name: x.shards for x in sorted([*self.notes, own], key=lambda x: x.revision)}
        if claims.keys() != self._names:
            self._names, self.changed_at = set(claims), monotonic()
        claims[own.name] = claimed = assign(claims, shards)[own.name]
        if claimed != own.shards:
            own.shards, own.revision, own.stage = claimed, own.revision + 1, Stage.WORKING
        self.is_complete = set().union(*claims.values()).issuperset(range(shards))


def _decoded(notes: Sequence[bytes]) -> list[Note]:
    found = []
    for data in notes:
        with suppress(msgspec.DecodeError):  # a command has no note
            found.append(_DECODE(data))
    return found
