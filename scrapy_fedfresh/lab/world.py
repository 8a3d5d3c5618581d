"""A site as a crawler meets it: one fetch at a time, with no sight of the future."""

import csv
import math
from array import array
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scrapy_fedfresh.lab.trace import Trace
from scrapy_fedfresh.model.columns import Bools, Floats, Rows


@dataclass(frozen=True)
class Fetches:
    """The paid fetches, in order of time."""

    page: Rows
    at: Floats

    def write(self, path: Path, urls: list[str]) -> None:
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(["url", "time"])
            # Times are written in full: a rounded one could fall on the other side of a change.
            writer.writerows(
                zip(map(urls.__getitem__, self.page.tolist()), self.at.tolist(), strict=True)
            )


class World:
    """Times must be asked for in order."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._born = self._changes = 0
        self._stale = np.zeros(len(trace.urls), bool)
        self._dated_at = trace.dated_at.copy()
        self._replaced_at = np.full(len(trace.urls), math.inf)
        latest: dict[str, int] = {}
        for page, url in enumerate(trace.urls):
            if url in latest:
                self._replaced_at[latest[url]] = trace.born_at[page]
            latest[url] = page
        self._fetched = array("q")
        self._fetched_at = array("d")
        self.next_birth_at = float(trace.born_at[0])

    @property
    def fetches(self) -> Fetches:
        return Fetches(np.array(self._fetched), np.array(self._fetched_at))

    def births(self, now: float) -> tuple[list[str], Floats]:
        """Return the URLs and times of the pages created since the last call."""
        born_at = self._trace.born_at
        new = slice(self._born, int(born_at.searchsorted(now, "right")))
        self._born = new.stop
        self.next_birth_at = float(born_at[new.stop]) if new.stop < len(born_at) else math.inf
        return self._trace.urls[new], born_at[new].copy()

    def fetch(self, pages: Rows, now: float) -> tuple[Bools, Bools, int]:
        """Return which pages have changed, which are gone, and how many fetches are to be paid."""
        chosen = pages.tolist()
        if len(set(chosen)) < len(chosen) or min(chosen) < 0 or max(chosen) >= self._born:
            raise ValueError("A schedule chose a page twice, or one that it was never given.")
        happened = int(self._trace.change_at.searchsorted(now, "right"))
        new = slice(self._changes, happened)
        self._stale[self._trace.change_page[new]] = True
        np.maximum.at(self._dated_at, self._trace.change_page[new], self._trace.change_at[new])
        self._changes = happened
        gone = self._trace.died_at[pages] <= now
        changed = self._stale[pages] & ~gone
        self._stale[pages] = False
        # That a page is gone needs no fetch once its URL is known as a newer page's.
        # In a log of URLs, such a fetch would pass for one of the newer page.
        paid = pages[self._replaced_at[pages] > now].tolist()
        self._fetched.extend(paid)
        self._fetched_at.extend([now] * len(paid))
        return changed, gone, len(paid)

    def dates(self, pages: Rows) -> Floats:
        """Return the time of the last event of pages that have just been fetched."""
        return np.asarray(self._dated_at[pages])
