"""Estimated freshness over a crawl's whole life, beside round robin's, in a document of fixed size.

Time is cut into equal bins, which are merged in pairs whenever they run out. A bin holds sums, so
merging changes no average. Round robin is a shadow that fetches whenever the crawl does, and
always takes the page that has waited longest.
"""

import logging
import os
from typing import Self

import numpy as np

from scrapy_fedfresh.errors import CorruptError
from scrapy_fedfresh.frontier.scoring import Outlook
from scrapy_fedfresh.model.columns import Floats, Records
from scrapy_fedfresh.model.network.scorer import mean_freshness
from scrapy_fedfresh.monitoring.summary import Summary
from scrapy_fedfresh.storage.base import Store
from scrapy_fedfresh.storage.schema import HISTORY, StoredHistory

logger = logging.getLogger(__name__)

MOST_BINS = 384
FIRST_BIN_S = 0.25
COHORTS = 32
MOST_WORKERS = 256

# The layout is part of the stored format. Pairs are the crawl's figure, then round robin's.
BIN = np.dtype(
    [
        ("known_s", "<f8"),  # the time for which there was an estimate
        ("fresh_s", "<f8", 2),
        ("fetches", "<f8"),
        ("most_fresh", "<f4"),
        ("most_stale", "<f4"),
    ]
)


class History:
    def __init__(self, now: float) -> None:
        self.began_at = self.at = now
        self.bin_s = FIRST_BIN_S
        self.bins: Records = np.zeros(1, BIN)
        self.counted: dict[bytes, int] = {}  # the fetches of each worker that are in the bins
        # Round robin's queue, oldest first: how many pages, and when they were fetched.
        self._queue: list[list[float]] = []
        # Pages grouped by rate: the rate, and what the group adds to either freshness at ``at``.
        self._groups: Floats = np.zeros((3, 0))

    @classmethod
    def read(cls, store: Store) -> Self | None:
        with HISTORY.reading(store) as stored:
            if stored is None:
                return None
            history = cls(stored.began_at)
            history.at, history.bin_s = stored.at, max(stored.bin_s, FIRST_BIN_S)
            history.bins = np.frombuffer(stored.bins, BIN).copy()
            history.counted = dict(stored.counted)
            history._queue = np.frombuffer(stored.queue, "<f8").reshape(-1, 2).tolist()
            history._groups = np.frombuffer(stored.groups, "<f8").reshape(3, -1)
            return history

    def dump(self) -> StoredHistory:
        return StoredHistory(
            began_at=self.began_at,
            at=self.at,
            bin_s=self.bin_s,
            bins=self.bins.tobytes(),
            counted=list(self.counted.items()),
            queue=np.array(self._queue, "<f8").tobytes(),
            groups=self._groups.astype("<f8").tobytes(),
        )

    @property
    def edges(self) -> Floats:
        return np.minimum(self.began_at + self.bin_s * np.arange(len(self.bins) + 1), self.at)

    def projected(self, at: Floats) -> Floats:
        """Return both freshnesses at later times, if nothing more were fetched."""
        return np.asarray(self._decay(at) @ self._groups[1:].T)

    def rest(self, until: float) -> None:
        """Add a stretch in which nothing was fetched."""
        if until <= self.at:
            return
        rows, edges = self._cut(until)
        if self._groups.size:
            within = mean_freshness(np.diff(edges)[:, None] * self._groups[0])
            means = (self._decay(edges[:-1]) * within) @ self._groups[1:].T
            self._add(rows, edges, means, self.projected(edges)[:, 0])
            self._groups = np.vstack([self._groups[0], self._groups[1:] * self._decay(edges)[-1]])
        self.at = until

    def rewind(self, now: float) -> None:
        """Give up the time after ``now``, and get back the detail that was merged for it."""
        if now >= self.at:
            return
        fetches = self.bins["fetches"].sum()
        self.began_at, self.at = min(self.began_at, now), now
        self._queue = [[count, min(at, now)] for count, at in self._queue]
        while True:
            self.bins = self.bins[: int((now - self.began_at) // self.bin_s) + 1]
            if self.bin_s <= FIRST_BIN_S or 2 * len(self.bins) > MOST_BINS:
                break
            self.bins, self.bin_s = self.bins.repeat(2), self.bin_s / 2
            for name in ("known_s", "fresh_s", "fetches"):
                self.bins[name] /= 2
        last = self.bins[-1:]
        last["fetches"] += max(fetches - self.bins["fetches"].sum(), 0)
        if last["known_s"] > (length_s := (now - self.began_at) % self.bin_s):
            last["fresh_s"] *= length_s / last["known_s"]
            last["known_s"] = length_s

    def advance(self, outlook: Outlook, pages: int, fetches: int) -> None:
        """Add a stretch of crawling, which ends with this outlook on so many stored pages."""
        now = max(outlook.at, self.at)  # another worker's clock may be ahead
        rows, edges = self._cut(now)
        shares = (edges - self.at) / (now - self.at) if now > self.at else np.array([0.0, 1.0])
        self.bins["fetches"][rows] += fetches * np.diff(shares)
        self._take_turns(pages, fetches, now)
        before, self._groups = self._groups, self._grouped(outlook, now)
        if self._groups.size:
            last = self._groups[1:].sum(axis=1)
            first = before[1:].sum(axis=1) if before.size else last
            values = first + shares[:, None] * (last - first)
            self._add(rows, edges, (values[:-1] + values[1:]) / 2, values[:, 0])
        self.at = now

    def _decay(self, at: Floats) -> Floats:
        return np.asarray(np.exp(-np.maximum(at - self.at, 0)[:, None] * self._groups[0]))

    def _cut(self, until: float) -> tuple[slice, Floats]:
        """Make room up to a time. Return the bins from ``at`` to then, and their edges."""
        while until - self.began_at >= MOST_BINS * self.bin_s:
            self.bins, self.bin_s = _halved(self.bins), 2 * self.bin_s
        first, last = (int((at - self.began_at) // self.bin_s) for at in (self.at, until))
        self.bins = np.append(self.bins, np.zeros(max(last + 1 - len(self.bins), 0), BIN))
        edges = self.began_at + self.bin_s * np.arange(first, last + 2)
        return slice(first, last + 1), np.clip(edges, self.at, until)

    def _add(self, rows: slice, edges: Floats, means: Floats, ours: Floats) -> None:
        bins, lengths_s = self.bins[rows], np.diff(edges)
        bins["known_s"] += lengths_s
        bins["fresh_s"] += lengths_s[:, None] * means
        for name, shares in (("most_fresh", ours), ("most_stale", 1 - ours)):
            bins[name] = np.max([bins[name], shares[:-1], shares[1:]], axis=0)

    def _take_turns(self, pages: int, fetches: int, now: float) -> None:
        queue, full = self._queue, max(pages, 1) / COHORTS
        fetches = max(fetches, round(pages - sum(count for count, _ in queue)))
        latest = min(fetches, pages)
        parts = int(np.ceil(latest / full))
        for part in range(parts):
            count = latest / parts
            at = now - (now - self.at) * count * (parts - part - 0.5) / fetches
            if queue and (both := queue[-1][0] + count) <= full:
                queue[-1] = [both, queue[-1][1] + (at - queue[-1][1]) * count / both]
            else:
                queue.append([count, at])
        excess = sum(count for count, _ in queue) - pages
        while queue and excess > queue[0][0] - 1e-6:
            excess -= queue.pop(0)[0]
        if queue:
            queue[0][0] -= excess
        # Cohorts that were full when there were few pages are merged as the site grows.
        while len(queue) > 2 * COHORTS + 2:
            row = min(range(len(queue) - 1), key=lambda n: queue[n][0] + queue[n + 1][0])
            (one, early), (other, late) = queue[row : row + 2]
            queue[row : row + 2] = [[one + other, early + (late - early) * other / (one + other)]]

    def _grouped(self, outlook: Outlook, now: float) -> Floats:
        if not (self._queue and outlook.rate_per_s.any() and outlook.weight.any()):
            return np.zeros((3, 0))
        bands = (2 * np.log2(np.clip(outlook.rate_per_s, 2.0**-40, 2.0**10)) + 80).astype(int)
        share = outlook.weight / outlook.weight.sum()
        sums = np.array(
            [np.bincount(bands, share * x) for x in (1, outlook.rate_per_s, outlook.fresh)]
        )
        shares, rates, ours = sums[:, sums[0] > 0]
        counts, fetched_at = np.array(self._queue).T
        in_turn = np.exp(np.outer(rates / shares, fetched_at - now)) @ counts / counts.sum()
        return np.array([rates / shares, ours, shares * in_turn])


class HistoryWriter:
    """Adds one worker's part to the stored history.

    Workers overwrite each other's documents. Each therefore starts from the stored one, which
    says how many of its fetches are in, so that a write that was lost is made good by the next.
    """

    def __init__(self, store: Store, now: float) -> None:
        self.fetches = 0
        self._store = store
        self._worker = os.urandom(6)
        self._began_at = now

    def updated(self, summary: Summary, idle_until: float = 0.0) -> StoredHistory:
        try:
            history = History.read(self._store) or History(self._began_at)
        except CorruptError as error:
            logger.warning(
                "The stored history is corrupt (%s). Starting a new one.", error.__cause__
            )
            history = History(self._began_at)
        fetches = self.fetches - history.counted.pop(self._worker, 0)
        others = list(history.counted.items())[1 - MOST_WORKERS :]
        history.counted = dict([*others, (self._worker, self.fetches)])
        history.rest(max(self._began_at, idle_until))
        history.advance(summary.outlook, summary.pages - summary.unfetched - summary.gone, fetches)
        return history.dump()


def _halved(bins: Records) -> Records:
    starts = np.arange(0, len(bins), 2)
    merged = np.zeros(len(starts), BIN)
    for name in BIN.names or ():
        merge = np.maximum if name.startswith("most") else np.add
        merged[name] = merge.reduceat(bins[name], starts)
    return merged
