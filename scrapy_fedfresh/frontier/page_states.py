"""Where each page stands in this run, and when it is next due."""

import math
from typing import Any

import numpy as np

from scrapy_fedfresh.frontier import outcomes
from scrapy_fedfresh.frontier.pages import START, Flag, source_id
from scrapy_fedfresh.frontier.polling import Polling
from scrapy_fedfresh.frontier.queues import HostQueues
from scrapy_fedfresh.frontier.scoring import Scorer
from scrapy_fedfresh.frontier.table import grown, parts
from scrapy_fedfresh.model.columns import Bools, Floats, Hint, Records, Rows
from scrapy_fedfresh.model.estimator.trust import is_left_to_index

# A page that is away is leased to another worker.
IDLE, QUEUED, LEASED, VISITED, AWAY, DROPPED = range(6)


class PageStates:
    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._pages = scorer.pages
        self._polling = Polling(scorer)
        self._standing = np.zeros(0, np.uint8)
        self._due_at = np.zeros(0)
        self._sources: Rows = np.empty(0, np.int64)
        self.next_due_at = math.inf

    def __getitem__(self, rows: Any) -> Any:
        return self._standing[rows]

    def grow(self, length: int) -> None:
        self._standing = grown(self._standing, length)
        self._due_at = grown(self._due_at, length)

    def among(self, standing: int) -> Bools:
        """Say of every page whether it has this standing."""
        among: Bools = self._standing[: len(self._pages)] == standing
        return among

    @property
    def is_source_away(self) -> bool:
        """Say whether another worker is reading a source."""
        return len(self._sources) > 0 and AWAY in self._standing[self._sources]

    def set(self, rows: Rows | int, standing: int) -> None:
        """Give pages a standing, in which they do not come due."""
        self._standing[rows] = standing
        self._due_at[rows] = math.inf

    def queue(self, lane: HostQueues, rows: Rows, levels: Any) -> None:
        self.set(rows, QUEUED)
        levels = np.broadcast_to(levels, len(rows))
        for part in parts(len(rows)):
            lane.push(rows[part], self._pages["host"][rows[part]], levels[part])

    def rest(self, rows: Rows, pages: Records | None = None) -> None:
        """Leave pages idle until they are due."""
        pages = self._pages.take(rows) if pages is None else pages
        limits = self._scorer.limits
        due_at = outcomes.due_at(pages, limits)
        if len(sources := self.hear(pages)):
            read_at = np.maximum(self._polling.due_at(pages[sources]), pages["retry_at"][sources])
            read_at[~limits.revisit[pages["rule"][sources]]] = math.inf
            due_at[sources] = np.minimum(due_at[sources], read_at)
        if not self._scorer.policy.continuous:  # each run tries what the settings name
            due_at[(pages["flags"] & Flag.OWN > 0) & (pages["parent"] == START)] = 0
        self._standing[rows], self._due_at[rows] = IDLE, due_at
        self.next_due_at = due_at.min(initial=self.next_due_at)

    def hear(self, pages: Records) -> Rows:
        """Tell the model when any sources among the pages were read, and return their places."""
        places = np.flatnonzero(pages["hint"] & Hint.SOURCE)
        if not len(places):
            return places
        sources = pages[places]
        fetched = sources["flags"] & Flag.FETCHED > 0
        alive = fetched & (sources["failures"] < 2)
        alive &= self._scorer.limits.revisit[sources["rule"]]
        self._scorer.model.trust.hear(
            source_id(sources["key"]),
            sources["fetched_at"] * alive,
            sources["source"] * is_left_to_index(sources),
        )
        return places.compress(fetched)

    def come_due(self, now: float) -> Rows:
        """Return the pages whose time has come, the most neglected first."""
        if self._scorer.model.trust and now >= self._polling.repace_at:
            self.repace(now)
        if now < self.next_due_at:
            return np.empty(0, np.int64)
        due_at = self._due_at[: len(self._pages)]
        rows = np.flatnonzero(due_at <= now).astype(np.uint32)
        due_at[rows] = math.inf
        self.next_due_at = due_at.min(initial=math.inf)
        care, limits = self._pages["fetched_at"][rows], self._scorer.limits
        care -= now
        for part in parts(len(rows)):
            own, rule = self._pages["worth"][rows[part]], self._pages["rule"][rows[part]]
            care[part] *= np.where(own > 0, own, limits.importance[rule])
        ranked: Rows = rows[care.argsort(kind="stable")]
        return ranked

    def urgency(self, rows: Rows) -> Floats:
        """Rank pages of which there is word, from 0 to 1, by the fresh time that a fetch buys."""
        pages, scorer = self._pages.take(rows), self._scorer
        scale_s = scorer.model.scale_s
        lasting = (1 + pages["exposure_s"] / scale_s) / (1 + pages["changes"])
        doublings = np.log2(lasting * scorer.importance(pages) + 1e-30)
        return np.asarray(np.clip(np.round(doublings) + 8, 0, 15) / 16)

    def repace(self, now: float) -> None:
        """Decide anew when to read each source."""
        rows = self._sources = np.flatnonzero(self._pages["hint"] & Hint.SOURCE)
        self._polling.repace(self._pages.take(rows), now)
        self.rest(rows[self._standing[rows] == IDLE])
