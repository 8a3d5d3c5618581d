"""Sends links, hints, changes and claims to the shards that they concern. Splits large hosts."""

from collections import Counter, deque
from collections.abc import Callable, Collection

import numpy as np
from msgspec.structs import replace

from scrapy_fedfresh.cluster.shards.letters import EVERYONE, LOG, Listing, LogEntry, Reading, pack
from scrapy_fedfresh.coordinator.messages import Link, Result
from scrapy_fedfresh.dataset.claims import PageClaims
from scrapy_fedfresh.dataset.writer import DatasetWriter
from scrapy_fedfresh.graph.pages import (
    START,
    Flag,
    Outcome,
    PageTable,
    host_id,
    host_name,
    parts,
)
from scrapy_fedfresh.hints.polls import Poll
from scrapy_fedfresh.model.columns import Bools, Rows
from scrapy_fedfresh.storage.base import Batch, Change
from scrapy_fedfresh.storage.items import Doubt
from scrapy_fedfresh.storage.placement import HOSTS_PER_SHARD
from scrapy_fedfresh.storage.redis.sharded import Letter, ShardedStore

# No page would yield these again, if a shard lost them. So the latest are kept at hand.
REMEMBERED_STARTS = 5000
_BOUND = 2**31 - 1


class Router:
    def __init__(self, store: ShardedStore, pages: PageTable) -> None:
        self._store, self._placement = store, store.placement
        self._pages = pages
        #: By shard. ``Holdings`` keeps it up to date.
        self.held = np.zeros(store.shards, bool)
        self._sizes: Counter[int] = Counter()  # of the hosts whose home has been held
        self._hosts: set[int] = set()  # all that were seen, until there are enough
        self.starts: deque[Link] = deque(maxlen=REMEMBERED_STARTS)

    def count(self, rows: Rows) -> None:
        """Take in the rows of a shard that is now held."""
        hosts, sizes = np.unique(self._pages["host"][rows], return_counts=True)
        self._sizes |= Counter(dict(zip(hosts.tolist(), sizes.tolist(), strict=True)))
        self._see(hosts.tolist())

    def route(self, links: list[Link]) -> list[Link]:
        """Return the links that this worker takes in. It sends others, and copies of some."""
        if not links:
            return links
        hosts = [host_id(host_name(link.url)) for link in links]
        known = [self._pages.find(link.key) is not None for link in links]
        self._see(hosts)
        new = {x.key: host for x, host, old in zip(links, hosts, known, strict=True) if not old}
        self._split(Counter(new.values()))
        own = []
        for link, host, is_known in zip(links, hosts, known, strict=True):
            shard = self._placement.of(host, link.key)
            is_own = (is_known or self.held[shard]) and shard not in self._store.set.away
            # A letter from the shard that it is for is kept in memory while that one is away.
            source = shard if link.mailed else self._shard_of(link.parent, shard)
            if not is_own or source != shard:  # two shards do not commit as one
                priority, depth = (
                    max(-_BOUND, min(x, _BOUND)) for x in (link.priority, link.depth)
                )
                letter = replace(link, priority=priority, depth=depth, mailed=True)
                self._store.send(source, Letter(str(shard), pack(letter)))
            if is_own:
                own.append(link)
            if link.parent == START and not (is_known or link.mailed):
                self.starts.append(link)
        return own

    def tell(self, results: list[Result], alters_spider: Callable[[Result], bool]) -> None:
        for result in results:
            self._tell(result, alters_spider=alters_spider(result))

    def tell_of_polls(self, polls: list[Poll]) -> None:
        """The first shard has the table of sources, and so keeps what they have said."""
        for poll in polls:
            if poll.announcement and poll.announcement.kind != "index":
                reading = Reading.of_source(poll.source, poll.announcement)
                self._store.send(0, Letter(EVERYONE, pack(reading)))

    def log(self, batch: Batch, key: int, change: Change) -> None:
        self._relay(key, LogEntry(change))

    def claim(self, writer: DatasetWriter, claims: PageClaims, doubt: Callable[[], Doubt]) -> None:
        self._relay(claims.page, LogEntry(claims=(claims, doubt())))

    def share_of(self, host: int) -> float:
        return float(self.held.mean()) if host in self._placement.splits else 1.0

    def are_together(self, url: str, other: str) -> bool:
        placement, hosts = self._placement, [host_id(host_name(x)) for x in (url, other)]
        is_split = any(host in placement.splits for host in hosts)
        return not is_split and placement.home(hosts[0]) == placement.home(hosts[1])

    def is_elsewhere(self, url: str, key: int) -> bool:
        return not self.held[self._placement.of(host_id(host_name(url)), key)]

    def are_held(self, rows: Rows) -> Bools:
        pages = self._pages
        return np.asarray(
            self.held[self._placement.of_all(pages["host"][rows], pages["key"][rows])]
        )

    def _relay(self, key: int, entry: LogEntry) -> None:
        """Have a page's shard keep an entry, until ``Relay`` carries it to the first shard."""
        shard = self._placement.of(int(self._pages.peek(key)["host"]), key)
        self._store.send(shard, Letter(LOG, pack(entry), key))

    def _tell(self, result: Result, *, alters_spider: bool) -> None:
        page = self._pages.peek(result.key)
        host, said = int(page["host"]), result.announcement
        is_revisit = result.outcome <= Outcome.UNCHANGED and bool(page["flags"] & Flag.FETCHED)
        has_changed = is_revisit and bool(result.changed and page["flags"] & Flag.HAS_ITEMS)
        is_split = host in self._placement.splits
        # Its subpages may be elsewhere.
        leads = is_split and bool(result.links) and has_changed
        if not (
            result.dropped or result.cards or said or leads or alters_spider or result.sighting
        ):
            return
        reading = Reading(
            result.key,
            host,
            result.at,
            is_revisit,
            has_changed,
            False,
            alters_spider,
            None if result.links is None else list(result.links),
            None if result.dropped is None else list(result.dropped),
            result.cards,
            Listing.of(said) if said else None,
            result.sighting,
        )
        shard = self._placement.of(host, result.key)
        if is_split or alters_spider or not self._are_all_in(reading.subjects(), shard):
            self._store.send(shard, Letter(EVERYONE, pack(reading), result.key))

    def _shard_of(self, key: int, otherwise: int) -> int:
        row = self._pages.find(key)
        return otherwise if row is None else self._placement.of(int(self._pages["host"][row]), key)

    def _are_all_in(self, keys: Rows, shard: int) -> bool:
        rows = self._pages.find_all(keys)
        if (rows < 0).any():
            return False
        return bool((self._placement.of_all(self._pages["host"][rows], keys) == shard).all())

    def _see(self, hosts: Collection[int]) -> None:
        if len(self._hosts) < HOSTS_PER_SHARD * self._placement.shards:
            self._hosts.update(hosts)

    def _split(self, new: Counter[int]) -> None:
        """Only the worker that holds a host's home knows all its pages, and so may split it."""
        pages, placement = self._pages, self._placement
        all_pages = len(pages) - pages.dropped + pages.elsewhere
        for host, count in new.items():
            if host in placement.splits or not self.held[placement.home(host)]:
                continue
            self._sizes[host] += count
            if placement.is_large(self._sizes[host], len(self._hosts), all_pages):
                rows = np.flatnonzero(pages["host"] == host)
                rows = rows[pages["flags"][rows] & Flag.ELSEWHERE == 0]
                self._store.locator.split(host, pages["key"][rows])
                for part in parts(len(rows)):  # written again, its lists come to every worker
                    pages.mark_dirty(rows[part][placement.are_shared(pages.take(rows[part]))])
