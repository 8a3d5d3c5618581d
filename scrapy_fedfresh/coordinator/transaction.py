"""The writes that the coordinator's next commit will make."""

from collections.abc import Iterable

import numpy as np

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.pages import Flag
from scrapy_fedfresh.model.columns import Rows
from scrapy_fedfresh.storage.base import Batch, Change, Presence, Store


class Transaction:
    def __init__(self, store: Store, frontier: Frontier) -> None:
        self.store = store
        self.frontier = frontier
        self.batch = Batch()
        self.touched: set[int] = set()
        self.renewed: set[int] = set()  # leased rows that have since been forced
        self._pages = frontier.pages

    def rows(self, keys: Iterable[int]) -> Rows:
        """Return the rows of those keys that are known."""
        rows = (self._pages.find(key) for key in keys)
        return np.array([row for row in rows if row is not None], np.int64)

    def set_flags(self, key: int, flags: int = 0, clear: int = 0) -> None:
        if (row := self._pages.find(key)) is not None:
            column = self._pages["flags"]
            column[row] = int(column[row]) & ~clear | flags
            self.touched.add(row)

    def force(self, key: int, at: float = 0, *, again: bool = False) -> None:
        if (row := self._pages.find(key)) is not None:
            self.frontier.force(np.array([row]), at, again=again)
            self.touched.add(row)
            if self.frontier.is_leased(row):
                self.renewed.add(row)

    def drop(self, rows: Rows, now: float) -> dict[int, str]:
        """Forget pages, log the loss of those that users have had, and return their URLs."""
        pages = self._pages.take(rows)
        keys = pages["key"].tolist()
        urls = {key: detail.url for key, (_, detail) in self.store.find(keys).items()}
        for key in keys:
            self.batch.memos.pop(key, None)
            if request := self.batch.requests.pop(key, None):
                urls[key] = request[0]
        had = pages["key"][pages["flags"] & (Flag.FETCHED | Flag.OWN) == Flag.FETCHED].tolist()
        self.batch.changes += [Change(now, urls[key], "dropped") for key in had if key in urls]
        self.frontier.drop(rows)
        self.touched.update(rows.tolist())
        return urls

    def commit(self, presence: Presence | None) -> None:
        if self.touched:
            self.batch.pages = self._pages.take(np.fromiter(self.touched, np.int64))
        self.batch.presence = presence
        self.store.commit(self.batch)
        self.batch = Batch()
        self.touched.clear()
