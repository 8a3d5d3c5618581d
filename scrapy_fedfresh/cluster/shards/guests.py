"""Keeps in a worker's table the rows of other shards that its own pages depend on."""

from collections.abc import Iterable, Sequence

import numpy as np

from scrapy_fedfresh.cluster.workers import Workers
from scrapy_fedfresh.coordinator.links import Linker
from scrapy_fedfresh.coordinator.parts import with_valid_rules
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.queues import LEASED
from scrapy_fedfresh.graph.pages import ORPHAN, START, Flag, parts
from scrapy_fedfresh.graph.tree import with_ancestors
from scrapy_fedfresh.model.columns import Bools, Records, Rows
from scrapy_fedfresh.storage.redis.sharded import ShardedStore

PAGES_PER_READ = 500


class Guests:
    def __init__(
        self, store: ShardedStore, frontier: Frontier, workers: Workers, linker: Linker
    ) -> None:
        self._store, self._placement = store, store.placement
        self._frontier, self._pages = frontier, frontier.pages
        self._workers, self._linker = workers, linker
        self._splits = -1  # as many as there were when the shared pages were last read
        self._arrived: list[Records] = []

    def borrow(self, keys: Sequence[int], hosts: Sequence[int] = ()) -> None:
        """Bring pages into the table with their ancestors. ``hosts`` are guesses of theirs."""
        guesses = dict(zip(keys, hosts or [0] * len(keys), strict=True))
        while wanted := [key for key in guesses if self._is_unknown(key)]:
            chunks = (wanted[part] for part in parts(len(wanted), PAGES_PER_READ))
            found = [self._store.rows(some, [guesses[key] for key in some]) for some in chunks]
            self._load(found)
            guesses = {key: host for x in found for key, host in x[["parent", "host"]].tolist()}

    def borrow_parents(self, rows: Rows) -> None:
        for part in parts(len(rows)):
            keys, first = np.unique(self._pages["parent"][rows[part]], return_index=True)
            unknown = self._pages.find_all(keys) < 0
            hosts = self._pages["host"][rows[part][first[unknown]]]
            self.borrow(keys[unknown].tolist(), hosts.tolist())

    def select(self, pages: Records, held: Bools) -> Records:
        """Return those of the rows that other workers wrote which belong in this table."""
        known = self._pages.find_all(np.ascontiguousarray(pages["key"])) >= 0
        wanted = held[self._placement.of_all(pages["host"], pages["key"])]
        wanted |= self._placement.are_shared(pages)
        if pages["target"].any():  # it emits the items of one of ours
            wanted |= self._pages.find_all(np.ascontiguousarray(pages["target"])) >= 0
        pages = pages[known | wanted]
        self._arrived.append(pages[["key", "parent", "host"]])
        return pages

    def complete(self) -> Rows:
        """Borrow what the selected rows and new splits call for. Return the selected rows."""
        if self._splits != len(self._placement.splits):
            self._splits = len(self._placement.splits)
            self.borrow(self._store.shared_keys())
        if not self._arrived:
            return np.empty(0, np.int64)
        keys, self._arrived = np.concatenate([x["key"] for x in self._arrived]), []
        rows = self._pages.find_all(keys)
        self.borrow_parents(rows := rows[rows >= 0])
        return rows

    def look_again(self) -> None:
        self._splits = -1

    def shards_of_rows(self) -> Rows:
        """Return each row's shard, or the number of shards if it has been dropped."""
        pages, shards = self._pages, np.empty(len(self._pages), np.int16)
        for part in parts(len(pages)):
            shards[part] = self._placement.of_all(pages["host"][part], pages["key"][part])
        shards[pages["flags"] & Flag.DROPPED > 0] = self._placement.shards
        return shards

    def dismiss(self, rows: Rows, *, unless_needed: bool) -> None:
        """Take rows out of the table, but for those that are being fetched."""
        pages = self._pages
        stay = pages["flags"] & Flag.DROPPED == 0
        stay[rows] = self._frontier.states[rows] == LEASED
        if unless_needed:
            for part in parts(len(rows)):
                stay[rows[part]] |= self._placement.are_shared(pages.take(rows[part]))
            stay = with_ancestors(pages, stay)
        rows = rows[~stay[rows]]
        with pages.untracked():
            for part in parts(len(rows)):
                self._frontier.drop(rows[part], Flag.ELSEWHERE)

    def _load(self, chunks: Iterable[Records]) -> None:
        with self._pages.untracked():
            rows = self._frontier.load(with_valid_rules(chunks, self._frontier.policy))
        self._workers.take_up(rows, guests=True)
        self._linker.take_up(rows, guests=True)

    def _is_unknown(self, key: int) -> bool:
        return key not in (START, ORPHAN) and self._pages.find(key) is None
