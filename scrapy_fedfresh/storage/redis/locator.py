"""Finds the shards that pages are stored in, and keeps up with the hosts that are split."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import chain

import numpy as np

from scrapy_fedfresh.graph.pages import PageTable
from scrapy_fedfresh.model.columns import Records, Rows
from scrapy_fedfresh.storage.base import Batch, Detail, Table
from scrapy_fedfresh.storage.placement import Placement
from scrapy_fedfresh.storage.redis.records import joined
from scrapy_fedfresh.storage.redis.shard_set import ShardSet
from scrapy_fedfresh.storage.redis.store import RedisStore


class Locator:
    def __init__(self, shards: ShardSet, placement: Placement) -> None:
        self._set = shards
        self._placement = placement
        self._has_splits = False
        #: A crawl's rows, which give the hosts of the pages that it names.
        self.table: PageTable | None = None
        #: The shard of each page that this worker has leased, by key.
        self.leased: dict[int, int] = {}

    def split(self, host: int, keys: Rows) -> None:
        """Have a host's new pages spread over all shards. Those with these keys stay."""
        batch, home = Batch(), self._placement.home(host)
        batch.cells[Table.SPLITS][host] = b"\0" + np.sort(keys).astype("<i8").tobytes()
        self.read_split(host)
        if host not in self._placement.splits:
            self._set.ask(home, lambda store: store.commit(batch))
            self.read_split(host)

    def read_split(self, host: int) -> None:
        if host not in self._placement.splits:
            read = partial(RedisStore.cells, table=Table.SPLITS, numbers=[host])
            self._note_splits(self._set.ask(self._placement.home(host), read) or {})

    def read_splits(self, shard: int) -> None:
        self._note_splits(self._set.table(shard, Table.SPLITS))

    def require_splits(self) -> None:
        """Read every shard's splits, unless that has been done."""
        for shard in () if self._has_splits else range(len(self._set)):
            self.read_splits(shard)
        self._has_splits = True

    def by_shard(self, keys: Sequence[int]) -> dict[int, list[int]]:
        """Sort keys by shard. Those of pages that are nowhere are left out."""
        by_shard: defaultdict[int, list[int]] = defaultdict(list)
        table, unknown = self.table, []
        for key in keys:
            if (shard := self.leased.get(key)) is not None:
                by_shard[shard].append(key)
            elif table is not None and (row := table.find(key, dropped=True)) is not None:
                by_shard[self._placement.of(int(table["host"][row]), key)].append(key)
            else:
                unknown.append(key)
        for key, (page, _) in self.find(unknown).items():
            by_shard[self._placement.of(int(page["host"][0]), key)].append(key)
        return by_shard

    def find(
        self, keys: Sequence[int], hosts: Sequence[int] = ()
    ) -> dict[int, tuple[Records, Detail]]:
        """Look where each page is likely to be, and then everywhere."""
        guesses: defaultdict[int, list[int]] = defaultdict(list)
        if not hosts and (table := self.table) is not None:
            rows = (table.find(key, dropped=True) for key in keys)
            hosts = [0 if row is None else int(table["host"][row]) for row in rows]
        for key, host in zip(keys, hosts, strict=False):
            guesses[self._placement.of(host, key)].append(key)
        found: dict[int, tuple[Records, Detail]] = {}
        everywhere = ((shard, keys) for shard in range(len(self._set)))
        for shard, some in chain(guesses.items(), everywhere):
            if wanted := [key for key in some if key not in found]:
                there = self._set.ask(shard, partial(RedisStore.find, keys=wanted)) or {}
                if there:
                    self.seen(joined([row for row, _ in there.values()]), shard)
                found |= there
        return found

    def seen(self, pages: Records, shard: int) -> Records:
        """Learn from rows that a shard has given where their pages are."""
        for attempt in range(2):
            strays = self._placement.of_all(pages["host"], pages["key"]) != shard
            if not strays.any():
                return pages
            hosts = pages["host"][strays]
            for host in () if attempt else np.unique(hosts).tolist():
                self.read_split(host)
        self._placement.note_strays(pages["key"][strays], shard)
        return pages

    def _note_splits(self, cells: dict[int, bytes]) -> None:
        splits = {host: np.frombuffer(x, "<i8", offset=1).copy() for host, x in cells.items()}
        self._placement.splits = self._placement.splits | splits
