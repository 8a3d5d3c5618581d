"""Each shard keeps a summary of its own pages, and the state's summary is their sum."""

from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from scrapy_fedfresh.coordinator.items import PageItems
from scrapy_fedfresh.coordinator.review.witnesses import MOST_FAILURES
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.scoring import SAMPLE
from scrapy_fedfresh.model.columns import Rows
from scrapy_fedfresh.monitoring.summary import Summary
from scrapy_fedfresh.storage.redis.sharded import ShardedStore
from scrapy_fedfresh.storage.schema import SHARD_SUMMARY, ShardSummary

LEAST_SAMPLE = 16
_COUNTS = (
    *("pages", "unfetched", "gone", "failing", "undelivered", "too_soon", "due", "resting"),
    *("changes", "unlinked", "unlinked_starts", "context_pages", "unvisited", "unvisited_extras"),
)


class Summaries:
    def __init__(self, store: ShardedStore, frontier: Frontier, items: PageItems | None) -> None:
        self._store = store
        self._frontier = frontier
        self._items = items
        self._parts: dict[int, ShardSummary] = {}

    @property
    def unfilled(self) -> int:
        return sum(part.unfilled for part in self._parts.values())

    def are_others_filled(self, held: Iterable[int]) -> bool:
        """Say whether the dataset has the items of every page that answers, in the other shards."""
        parts = map(self._parts.get, set(self._store.numbers).difference(held))
        return all(x is not None and x.refills == self._refills and not x.filling for x in parts)

    def save(self, held: Iterable[int], shards: Rows, lost: list[int], now: float) -> None:
        """Add the summaries of some shards to the next commit, given each row's shard."""
        pages, most = self._frontier.pages, max(SAMPLE // self._store.shards, LEAST_SAMPLE)
        unfilled = self._items.unfilled() if self._items else np.zeros(len(pages), bool)
        lost_rows = pages.rows(lost)
        for shard in held:
            rows = np.flatnonzero(shards == shard)
            own = pages["key"][lost_rows[shards[lost_rows] == shard]].tolist()
            failures = pages["failures"][rows[unfilled[rows]]]
            summary = Summary.of_rows(self._frontier, rows, now, own, most)
            filling = int(np.count_nonzero(failures < MOST_FAILURES))
            part = ShardSummary(summary, len(failures), filling, self._refills)
            self._store.put(shard, SHARD_SUMMARY, part)
            self._parts[shard] = part

    def total(self, held: Iterable[int], now: float) -> Summary:
        """Add the other shards' stored summaries to the latest of those held."""
        for shard in set(self._store.numbers).difference(held):
            if stored := self._store.read(shard, SHARD_SUMMARY):
                self._parts[shard] = stored
        parts = [part.summary for part in self._parts.values()]
        samples = [np.empty((3, 0), "<f4")]
        for part in parts:
            fresh, rate_per_s, weight = np.frombuffer(part.sample, "<f4").reshape(3, -1)
            each = (part.pages - part.unfetched - part.gone) / max(len(weight), 1)
            fresh = fresh * np.exp(-rate_per_s * max(now - part.at, 0))
            samples.append(np.array([fresh, rate_per_s, weight * max(each, 1)], "<f4"))
        return replace(
            Summary.of_rows(self._frontier, np.empty(0, np.int64), now),
            sample=np.concatenate(samples, axis=1).tobytes(),
            deadlines=b"".join(part.deadlines for part in parts),
            **{name: sum(getattr(part, name) or 0 for part in parts) for name in _COUNTS},
        )

    @property
    def _refills(self) -> int:
        return self._items.writer.head.refills if self._items else 0
