"""The model and the summary of the whole state, to which each worker adds its part."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import numpy as np

from scrapy_fedfresh.cluster.shards.guests import Guests
from scrapy_fedfresh.cluster.shards.holdings import Holdings
from scrapy_fedfresh.cluster.shards.summaries import Summaries
from scrapy_fedfresh.coordinator.parts import Parts
from scrapy_fedfresh.model.change_model import ModelState
from scrapy_fedfresh.model.merging import Changes
from scrapy_fedfresh.monitoring.shortfalls import UNDELIVERED
from scrapy_fedfresh.monitoring.summary import Summary
from scrapy_fedfresh.storage.base import Batch, Outdated
from scrapy_fedfresh.storage.redis.sharded import ShardedStore
from scrapy_fedfresh.storage.schema import MODEL, SUMMARY, Document

T = TypeVar("T")

MOST_ATTEMPTS = 20


class Totals:
    # A summary is made for each shard.
    interval_s = 4.0

    def __init__(
        self,
        store: ShardedStore,
        parts: Parts,
        holdings: Holdings,
        guests: Guests,
        summaries: Summaries,
    ) -> None:
        self._store, self._frontier, self._model = store, parts.frontier, parts.frontier.model
        self._items, self._shortfalls = parts.items, parts.shortfalls
        self._holdings, self._guests, self._summaries = holdings, guests, summaries
        self._changes = Changes(self._model)
        self.summary: Summary | None = None

    @property
    def has_fetched(self) -> bool:
        stored = Summary.read(self._store)
        has_here = bool(self._frontier.pages["fetched_at"].any())
        return has_here or (stored is not None and stored.pages > stored.unfetched)

    def summarise(self, now: float) -> Summary:
        held, lost = self._holdings.shards, self._shortfalls.keys(UNDELIVERED)
        self._summaries.save(held, self._guests.shards_of_rows(), lost, now)
        self.summary = self._summaries.total(held, now)
        if self._items and 0 not in self._store.set.away:
            self._items.checkpoint(self._summaries.unfilled)
        return self.summary

    def store_summary(self, now: float) -> None:
        self._update(SUMMARY, lambda: self._summaries.total([], now))
        self.summary = Summary.read(self._store)

    def model_state(self) -> ModelState:
        with MODEL.reading(self._store) as stored:
            return self._changes.onto(stored) if stored else self._model.dump()

    def store_model(self) -> None:
        self._update(MODEL, self.model_state)

    def load_model(self) -> None:
        """Add to the model what other workers have stored."""
        self._model.restore(self.model_state())
        self.forget_changes()
        self._frontier.count_evidence(np.arange(len(self._frontier.pages), dtype=np.uint32))

    def forget_changes(self) -> None:
        """Leave out of later merges what this worker has learned so far."""
        self._changes = Changes(self._model)

    def _update(self, document: Document[T], make: Callable[[], T]) -> None:
        """Write a document that rests on what others have written, lest theirs be lost."""
        for _ in range(MOST_ATTEMPTS):
            batch = Batch(expected={document.name: self._store.document(document.name)})
            document.put(batch.documents, make())
            with suppress(Outdated):
                self._store.commit_first(batch)
                return
