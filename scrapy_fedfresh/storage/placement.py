"""Which shard a page is stored in, and which pages every worker keeps a copy of."""

import numpy as np

from scrapy_fedfresh.graph.pages import Flag, have_only_links
from scrapy_fedfresh.model.columns import Bools, Hint, Records, Rows

# A host of more pages is split if there are few hosts, or else if it would fill a shard.
SMALL_HOST, LARGE_HOST = 16, 1000
HOSTS_PER_SHARD = 2

_LOGIN = Flag.STEPS | Flag.CONTEXT | Flag.IN_MEMORY


class Placement:
    """A host has a home shard. Once it is split, its new pages go by their keys instead.

    No page ever moves. One thread writes, and any thread may ask.
    """

    def __init__(self, shards: int) -> None:
        self.shards = shards
        #: For each host that is split, the sorted keys of the pages that it had by then.
        self.splits: dict[int, Rows] = {}
        # Pages that a worker stored at home before it heard of the split.
        self._strays: dict[int, int] = {}

    def home(self, host: int) -> int:
        return host % self.shards

    def of(self, host: int, key: int) -> int:
        if (earlier := self.splits.get(host)) is None:
            return self._strays.get(key, host % self.shards)
        at = earlier.searchsorted(key) if len(earlier) else 0
        stays = at < len(earlier) and earlier[at] == key
        return self._strays.get(key, (host if stays else key) % self.shards)

    def of_all(self, hosts: Rows, keys: Rows) -> Rows:
        shards = (hosts % self.shards).astype(np.int16)
        for host in self.splits.keys() & set(np.unique(hosts).tolist()) if self.splits else ():
            places = np.flatnonzero(hosts == host)
            earlier, own = self.splits[host], keys[places]
            moved = earlier.searchsorted(own) == earlier.searchsorted(own, "right")
            shards[places[moved]] = own[moved] % self.shards
        if self._strays:
            places = np.flatnonzero(np.isin(keys, list(self._strays)))
            shards[places] = [self._strays[key] for key in keys[places].tolist()]
        return shards

    def note_strays(self, keys: Rows, shard: int) -> None:
        self._strays.update(dict.fromkeys(keys.tolist(), shard))

    def is_large(self, pages: int, hosts: int, all_pages: int) -> bool:
        """Say whether to split a host of so many pages, in a frontier of so many hosts."""
        if hosts < HOSTS_PER_SHARD * self.shards:
            return pages > SMALL_HOST
        return pages > max(LARGE_HOST, all_pages / self.shards)

    def are_shared(self, pages: Records) -> Bools:
        """Say which pages bear on those of other shards: logins, sources, and lists."""
        flags = pages["flags"]
        shared: Bools = ((flags & Flag.STARTED > 0) & (flags & _LOGIN > 0)) | (
            flags & Flag.ALWAYS > 0
        )
        leads = (flags & Flag.MANY_ITEMS > 0) | have_only_links(pages)
        leads |= pages["hint"] & (Hint.LIST | Hint.SOURCE) > 0
        if leads.any():
            shared |= leads & np.isin(pages["host"], list(self.splits))
        return shared
