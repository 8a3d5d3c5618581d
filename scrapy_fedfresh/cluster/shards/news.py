"""Takes in what other workers have written, as far as it concerns this worker's table."""

from dataclasses import replace

import numpy as np

from scrapy_fedfresh.cluster.shards.guests import Guests
from scrapy_fedfresh.cluster.workers import Workers
from scrapy_fedfresh.coordinator.parts import Parts
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.model.columns import Bools
from scrapy_fedfresh.storage.base import News
from scrapy_fedfresh.storage.redis.sharded import ShardedStore


class NewsReader:
    def __init__(
        self, store: ShardedStore, parts: Parts, workers: Workers, guests: Guests, held: Bools
    ) -> None:
        self._store, self._pages, self._linker = store, parts.frontier.pages, parts.linker
        self._workers, self._guests, self._held = workers, guests, held
        #: How often others have written rows that this table had, as when they visit its guests.
        self.rewrites = 0

    def listen(self, now: float) -> None:
        self._workers.hear(self.read(), now)
        self._linker.take_up(self._guests.complete(), guests=True)

    def read(self) -> News | None:
        """Return the store's news, without the rows that do not belong in this table."""
        if (news := self._store.news()) is None or not len(news.pages):
            return news
        pages = self._guests.select(news.pages, self._held)
        rows = self._pages.find_all(np.ascontiguousarray(pages["key"]))
        # Another worker has judged a page, and the pages under it here must follow.
        moved = self._pages["flags"][rows[rows >= 0]] ^ pages["flags"][rows >= 0]
        self._linker.has_relinked |= bool((moved & Flag.UNLINKED).any())
        self.rewrites += len(moved) > 0
        return replace(news, pages=pages)
