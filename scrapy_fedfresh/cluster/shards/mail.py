"""Reads the letters for the shards that a worker holds, and deletes those that all have read."""

import math
from collections import deque
from dataclasses import dataclass, field
from functools import partial

from scrapy_fedfresh.cluster.shards.letters import EVERYONE, Reading, unpack
from scrapy_fedfresh.coordinator.messages import Link
from scrapy_fedfresh.storage.redis.sharded import ShardedStore
from scrapy_fedfresh.storage.redis.store import RedisStore
from scrapy_fedfresh.storage.schema import SHARD_PROGRESS, ShardProgress

# Mail that has been read is kept this long, for a shard that loses its last writes in a failover.
KEPT_S = 30.0
BYTES_AT_ONCE = 500_000


@dataclass
class Delivery:
    links: dict[int, list[Link]] = field(default_factory=dict)  # by the shard that they came to
    readings: list[Reading] = field(default_factory=list)


class Mail:
    """Letters are numbered by the microsecond in which their shard stored them."""

    def __init__(self, store: ShardedStore) -> None:
        self._store = store
        #: How far this worker has read the mail that each shard keeps.
        self.read = [0] * store.shards
        self._cursors: dict[int, list[int]] = {}  # the same of each shard that it holds
        # A worker needs no letter that it sent to a shard while it held that one.
        self._own_until = [0] * store.shards
        self._sources = deque(store.numbers)
        self._trimmed: dict[int, int] = {}

    @property
    def has_unread(self) -> bool:
        return not self.has_read(self.read)

    def has_read(self, cursors: list[int]) -> bool:
        return all(self._last(source) <= cursor for source, cursor in enumerate(cursors))

    def open(self, shard: int, progress: ShardProgress) -> None:
        self._cursors[shard] = progress.cursors
        self.read[:] = map(min, self.read, progress.cursors)
        self._own_until = list(map(self._last, self._store.numbers))

    def close(self, shard: int) -> None:
        del self._cursors[shard]

    def collect(self) -> Delivery:
        """Return the next letters. The next commit counts them as read."""
        delivery, size = Delivery(), 0
        for _ in self._store.numbers:
            if size > BYTES_AT_ONCE:
                break
            self._sources.rotate()
            if self._last(source := self._sources[0]) > self.read[source]:
                size += self._collect_from(source, delivery)
        for shard, before in self._cursors.items():
            if (cursors := list(map(max, before, self.read))) != before:
                self._cursors[shard] = cursors
                self._store.put(shard, SHARD_PROGRESS, ShardProgress(cursors))
        return delivery

    def mark_done(self, run: str) -> None:
        """Spare the other workers of a single run the loading of these shards."""
        for shard, cursors in self._cursors.items():
            self._store.put(shard, SHARD_PROGRESS, ShardProgress(cursors, run))

    def trim(self, relayed: dict[int, int], now: float) -> None:
        """Delete old letters in the shards held, as far as they have been ``relayed`` too."""
        if not (kept := [x for x in relayed if self._trimmed.get(x, 0) < self._last(x)]):
            return
        readers = [self._store.read(shard, SHARD_PROGRESS) for shard in self._store.numbers]
        for shard in kept:
            read = min(x.cursors[shard] if x else 0 for x in readers)
            done = min(read, relayed[shard], math.floor((now - KEPT_S) * 1e6))
            if done > self._trimmed.get(shard, 0):
                self._trimmed[shard] = done
                self._store.trim_mail(shard, done + 1)
                self._store.put(shard, SHARD_PROGRESS, ShardProgress(self._cursors[shard]))

    def _collect_from(self, source: int, delivery: Delivery) -> int:
        if not self._cursors:
            self.read[source] = self._last(source)
            return 0
        read = partial(
            RedisStore.mail,
            after=self.read[source],
            addresses=[EVERYONE, *map(str, self._cursors)],
            own_until=self._own_until[source],
        )
        letters, self.read[source] = self._store.set.ask(source, read) or ([], self.read[source])
        for number, address, data in letters:
            if address == EVERYONE:
                delivery.readings += unpack(data, Reading)
            elif number > self._cursors[int(address)][source]:
                delivery.links.setdefault(int(address), []).extend(unpack(data, Link))
        return sum(len(data) for *_, data in letters)

    def _last(self, source: int) -> int:
        news = None if source in self._store.set.away else self._store.latest.get(source)
        return news.last_mail if news else 0
