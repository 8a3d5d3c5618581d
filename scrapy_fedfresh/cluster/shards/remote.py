"""How the coordinator's parts get at the pages of other shards."""

from collections.abc import Iterable
from dataclasses import dataclass

from scrapy_fedfresh.cluster.shards.guests import Guests
from scrapy_fedfresh.cluster.shards.holdings import Holdings
from scrapy_fedfresh.cluster.shards.new_pages import NewPages
from scrapy_fedfresh.cluster.shards.summaries import Summaries
from scrapy_fedfresh.storage.items import Doubt
from scrapy_fedfresh.storage.redis.sharded import ShardedStore


@dataclass(eq=False)
class Remote:
    _store: ShardedStore
    _holdings: Holdings
    _guests: Guests
    _new_pages: NewPages
    _summaries: Summaries

    @property
    def is_whole(self) -> bool:
        return not self._holdings.has_absent

    @property
    def has_dataset(self) -> bool:
        return 0 not in self._store.set.away

    def borrow(self, keys: Iterable[int]) -> None:
        self._guests.borrow(list(keys))

    def may_settle(self, doubt: Doubt) -> bool:
        is_ours = self._holdings.held[self._store.placement.of(doubt.host, doubt.page)]
        if not (is_ours and self.is_whole):
            return False
        # After a rebuild any page may have the item. The review waits for those in the table.
        return bool(doubt.page) or self._summaries.are_others_filled(self._holdings.shards)

    def confirm(self, entries: list[int]) -> list[int]:
        return self._new_pages.confirm(entries)
