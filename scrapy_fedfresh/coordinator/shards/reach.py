"""How the coordinator's parts get at the pages of other shards."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from scrapy_fedfresh.coordinator.messages import Link
from scrapy_fedfresh.coordinator.reach import Reach
from scrapy_fedfresh.coordinator.shards.guests import Guests
from scrapy_fedfresh.coordinator.shards.holdings import Holdings
from scrapy_fedfresh.coordinator.shards.new_pages import NewPages
from scrapy_fedfresh.coordinator.shards.relay import Relay
from scrapy_fedfresh.coordinator.shards.routing import Router
from scrapy_fedfresh.storage.base import Batch, Change
from scrapy_fedfresh.storage.items import Doubt
from scrapy_fedfresh.storage.redis.sharded import ShardedStore


@dataclass(eq=False)
class ShardReach(Reach):
    _store: ShardedStore
    _holdings: Holdings
    _guests: Guests
    _router: Router
    _relay: Relay
    _new_pages: NewPages
    _is_filled: Callable[[], bool]

    @property
    def is_whole(self) -> bool:
        return not self._holdings.has_absent

    @property
    def has_dataset(self) -> bool:
        return 0 not in self._store.set.away

    def borrow(self, keys: Iterable[int]) -> None:
        self._guests.borrow(list(keys))

    def route(self, links: list[Link]) -> list[Link]:
        return self._router.route(links) if links else links

    def log(self, batch: Batch, key: int, change: Change) -> None:
        self._relay.log(key, change)

    def may_settle(self, doubt: Doubt) -> bool:
        is_ours = self._holdings.held[self._store.placement.of(doubt.host, doubt.page)]
        return bool(is_ours and self.is_whole and (doubt.page or self._is_filled()))

    def confirm(self, entries: list[int]) -> list[int]:
        return self._new_pages.confirm(entries)

    def share_of(self, host: int) -> float:
        return float(self._holdings.held.mean()) if host in self._store.placement.splits else 1.0
