"""The fields that may be out of date for a while, as ``FEDFRESH_FIELD_MAX_AGE`` allows."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from xxhash import xxh32_intdigest

from scrapy_fedfresh.change.values import Path
from scrapy_fedfresh.model.columns import Floats, Records


class FieldAges:
    """A page's row has a mark for the strictest such field among its items.

    The mark is a digest that includes the setting. One that another setting has left is unknown
    here, and its page is held to the strictest age of all until its next fetch.
    """

    def __init__(self, ages_s: Sequence[tuple[str, float]]) -> None:
        self._ages_s = dict(ages_s)
        self._marks = {
            age_s: xxh32_intdigest(ascii([sorted(ages_s), age_s]).encode()) % 0xFFFF + 1
            for age_s in (math.inf, *self._ages_s.values())
        }

    def __bool__(self) -> bool:
        return bool(self._ages_s)

    def is_slow(self, path: Path) -> bool:
        return bool(self._ages_s) and self._age_s(path) < math.inf

    def mark(self, paths: Iterable[Path]) -> int:
        return self._marks[min(map(self._age_s, paths), default=math.inf)]

    def of(self, marks: Records) -> Floats:
        """Return the greatest age that pages with these marks may have."""
        ages_s = np.full(len(marks), min(self._marks))
        for age_s, mark in self._marks.items():
            ages_s[marks == mark] = age_s
        return ages_s

    def _age_s(self, path: Path) -> float:
        """A field is named as in ``FEDFRESH_IGNORE_FIELDS``, and includes all that is in it."""
        names = (*path, *(".".join(path[:end]) for end in range(2, len(path) + 1)))
        return min((self._ages_s.get(name, math.inf) for name in names), default=math.inf)
