"""Running sums for groups of pages, such as hosts and sections."""

from typing import Any

import numpy as np

from scrapy_fedfresh.model.columns import Floats, Records, Rows

# Beyond this many pages at once, as when a state is loaded, other methods are quicker.
MANY = 16_384


class Groups:
    """A record for each id, created as zeros on first use."""

    def __init__(self, fields: list[Any]) -> None:
        self.records: Records = np.zeros(0, [("id", "<u4"), *fields])
        self._ids = self.records["id"].copy()

    def __getitem__(self, field: str) -> Records:
        return self.records[field]

    def index(self, ids: Rows) -> Rows:
        """Return the place of each id. Places hold until the next call."""
        if len(ids) > MANY:
            # A search in order stays in the processor's cache.
            distinct, inverse = np.unique(ids, return_inverse=True)
            return self._search(distinct).take(inverse)
        return self._search(ids)

    def add(self, field: str, places: Rows, amounts: Floats) -> None:
        if len(places) > MANY:
            self.records[field] += np.bincount(places, amounts, len(self.records))
        else:
            np.add.at(self.records[field], places, amounts)

    def replace(self, records: Records) -> None:
        self.records, self._ids = records, records["id"].copy()

    def _search(self, ids: Rows) -> Rows:
        places = self._ids.searchsorted(ids)
        new_ids = ids[self._ids.take(places, mode="clip") != ids] if len(self._ids) else ids
        if not len(new_ids):
            return places
        new_ids = np.sort(new_ids)
        new_ids = new_ids[np.append(True, np.diff(new_ids) > 0)]
        unseen = np.zeros(len(new_ids), self.records.dtype)
        unseen["id"] = new_ids
        self.replace(np.insert(self.records, self._ids.searchsorted(new_ids), unseen))
        return self._ids.searchsorted(ids)
