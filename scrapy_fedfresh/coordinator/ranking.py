"""Keeps the link graph, and the ranks that it gives to the pages' rows."""

from collections.abc import Collection

import numpy as np

from scrapy_fedfresh.discovery.link_graph import LinkGraph, Ranks
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.importance import as_steps
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.model.columns import Records, Rows
from scrapy_fedfresh.storage.base import Batch, Store
from scrapy_fedfresh.storage.schema import LINKS

SAVE_INTERVAL_S = 60.0
# A fetched page's rank is rewritten once it has moved by this many steps.
HYSTERESIS = 3
_RANKS = ("popularity", "authority", "hub")
_SIGN = np.uint64(2**63)


class Ranking:
    """The stored graph is read when the first links arrive, so as not to hold up the start."""

    def __init__(self, store: Store, frontier: Frontier, now: float) -> None:
        self._store = store
        self._frontier = frontier
        self._pages = frontier.pages
        self._graph: LinkGraph | None = None
        self._keys: Rows = np.empty(0, np.int64)
        self._steps = np.zeros(1, [(name, "i1") for name in _RANKS])  # the last is for the unranked
        self._moved: set[int] = set()
        self._ranked_at = self._saved_at = now
        self._unsaved = False
        self.rankings = 0

    def record(self, key: int, links: Collection[int], at: float) -> None:
        graph = self._loaded()
        changed = graph.changed
        graph.record(key + 2**63, [link + 2**63 for link in links], at)
        self._unsaved |= graph.changed != changed

    def links_of(self, key: int) -> list[int]:
        return [link - 2**63 for link in self._loaded().links_of(key + 2**63)]

    def prepare(self) -> None:
        """Rank the stored graph now, if this run has no ranks yet."""
        if not len(self._keys) and self._loaded().edges:
            self._apply(self._loaded().rank())

    def introduce(self, pages: Records) -> None:
        """Give new pages their last ranks, or else those of a page with one weak link."""
        places = self._keys.searchsorted(pages["key"])
        if len(self._keys):
            places[self._keys.take(places, mode="clip") != pages["key"]] = -1
        pages[list(_RANKS)] = self._steps.take(places)

    def update(self, batch: Batch, now: float, *, shared: bool, last: bool = False) -> None:
        """Rank and save, at a pace that keeps the cost in proportion to the crawl's."""
        if (graph := self._graph) is None:
            return
        saves = self._unsaved and (last or now >= self._saved_at + SAVE_INTERVAL_S)
        if saves and shared:
            self._merge_stored(graph)
        grown = graph.changed >= max(graph.edges / 5, len(self._pages) / 8)
        overdue = now >= self._ranked_at + 0.5 + (graph.edges + len(self._pages)) / 10_000
        if graph.changed and (grown or overdue or saves):
            self._apply(graph.rank())
            self._ranked_at = now
            if not last and self._frontier.policy.discovery in _RANKS:
                self._frontier.reorder_new()
        if saves:
            LINKS.put(batch.documents, graph.dump())
            self._saved_at, self._unsaved = now, False
        if last:  # until now, ranks were not worth a write of their own
            self._pages.mark_dirty(np.fromiter(self._moved, np.int64))

    def _loaded(self) -> LinkGraph:
        if self._graph is None:
            self._graph = LinkGraph()
            self._merge_stored(self._graph)
        return self._graph

    def _merge_stored(self, graph: LinkGraph) -> None:
        if stored := LINKS.read(self._store):
            graph.merge(stored)

    def _apply(self, ranks: Ranks) -> None:
        self.rankings += 1
        self._keys = (ranks.keys ^ _SIGN).view(np.int64)
        self._steps = np.zeros(len(self._keys) + 1, self._steps.dtype)
        rows = self._pages.find_all(self._keys)
        known, flags = rows >= 0, self._pages["flags"]
        settled = flags[rows[known]] & Flag.FETCHED > 0
        for name in _RANKS:
            steps = as_steps(getattr(ranks, name))
            self._steps[name] = np.append(
                steps, np.sort(steps)[len(steps) // 10] if len(steps) else 0
            )
            moves = np.abs(self._pages[name][rows[known]] - steps[known].astype(int))
            moved = np.flatnonzero(known)[moves > settled * (HYSTERESIS - 1)]
            with self._pages.untracked():
                self._pages.set(name, rows[moved], steps[moved])
            self._moved.update(rows[known][moves >= HYSTERESIS].tolist())
