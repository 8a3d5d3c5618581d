"""Carries changes and claims from the shards of their pages to the first shard, exactly once.

The change log and the dataset each have one cursor, and so one place. A page's shard stores its
entries with the visit, and the first shard stores how far they have been applied with their effect.
"""

import math
from functools import partial

from scrapy_fedfresh.cluster.shards.letters import LOG, LogEntry, unpack
from scrapy_fedfresh.coordinator.items import PageItems
from scrapy_fedfresh.storage.base import Batch, Outdated
from scrapy_fedfresh.storage.items import Doubt
from scrapy_fedfresh.storage.redis.sharded import ShardedStore
from scrapy_fedfresh.storage.redis.store import RedisStore


class Relay:
    def __init__(self, store: ShardedStore, items: PageItems | None) -> None:
        self._store = store
        self._items = items
        #: For each shard held, how far its mail is known to hold nothing more to apply.
        self.done: dict[int, int] = {}
        self._cursors: dict[int, int | None] = {}  # as they are stored

    @property
    def has_more(self) -> bool:
        return bool(self._behind())

    def open(self, shard: int) -> None:
        self.done[shard] = 0

    def close(self, shard: int) -> None:
        del self.done[shard]
        self._cursors.pop(shard, None)

    def start_over(self) -> None:
        """Note that the first shard may have lost what was applied last."""
        self.done, self._cursors = dict.fromkeys(self.done, 0), {}

    def run(self, now: float) -> None:
        """Apply the next entries, unless another worker gets in the way."""
        batch, entries, read = Batch(), list[LogEntry](), {}
        for shard in self._behind():
            if shard not in self._cursors:
                self._cursors[shard] = self._store.document(_cursor_name(shard))
            after = max(self.done[shard], self._cursors[shard] or 0)
            mail = partial(RedisStore.mail, after=after, addresses=[LOG], own_until=math.inf)
            letters, read[shard] = self._store.set.ask(shard, mail) or ([], after)
            for number, _, data in letters:
                entries += unpack(data, LogEntry)
                batch.documents[_cursor_name(shard)] = number
        if not batch or self._apply(batch, entries, now):
            self.done |= read

    def _apply(self, batch: Batch, entries: list[LogEntry], now: float) -> bool:
        cursors = {x: n for x in self._cursors if (n := batch.documents.get(_cursor_name(x)))}
        batch.changes = [entry.change for entry in entries if entry.change]
        if items := self._items:
            for claims, doubt in filter(None, (entry.claims for entry in entries)):
                items.writer.claim(claims, partial(_same, doubt))
            items.write(batch, now)
        batch.claimed = []  # their own shards have seen to that
        batch.expected |= {_cursor_name(shard): self._cursors[shard] for shard in cursors}
        try:
            is_applied = self._store.commit_first(batch)
        except Outdated:
            is_applied = False
        self._cursors = self._cursors | cursors if is_applied else {}
        if items and is_applied:
            items.committed()
        elif items:
            items.writer.forget_claims()
        return is_applied

    def _behind(self) -> list[int]:
        away, latest = self._store.set.away, self._store.latest
        shards = () if 0 in away else self.done.keys() - away.keys()
        return [shard for shard in shards if latest[shard].last_mail > self.done[shard]]


def _cursor_name(shard: int) -> str:
    return f"shard:relayed:{shard}"


def _same(doubt: Doubt) -> Doubt:
    return doubt
