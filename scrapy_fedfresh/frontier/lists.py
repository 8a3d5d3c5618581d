"""Finds the pages of lists, between which items may shift."""

from collections import defaultdict

import numpy as np

from scrapy_fedfresh.frontier.pages import START, Flag, PageTable
from scrapy_fedfresh.model.columns import Bools, Records, Rows


def are_lists(pages: PageTable, rows: Rows) -> Bools:
    """Say which pages have several items, or are like such pages, as a short last page is.

    A page is like them if most pages with items of its section and callback have several, or if it
    is the only one with its callback under such a page.
    """
    keys, parents, flags = (pages[column][rows] for column in ("key", "parent", "flags"))
    callbacks = pages["callback"][rows].astype(np.int64)
    many, single = flags & Flag.MANY_ITEMS > 0, flags & _ITEMS == Flag.HAS_ITEMS
    if not many.any():
        return np.asarray(many)
    kinds = pages["section"][rows].astype(np.int64) << 16 | callbacks
    _, kind = np.unique(kinds, return_inverse=True)
    is_usual = np.bincount(kind, many) >= np.bincount(kind, single).clip(min=1)
    _, family, size = np.unique(parents ^ callbacks, return_inverse=True, return_counts=True)
    is_next = (size[family] == 1) & np.isin(parents ^ callbacks, (keys ^ callbacks)[many])
    return np.asarray(many | is_usual[kind] | is_next)


class Neighbours:
    """The lists that a run began with. It gives out each way from one to another once."""

    def __init__(self, pages: PageTable) -> None:
        rows = np.flatnonzero(pages["flags"] & (Flag.FETCHED | Flag.OWN) == Flag.FETCHED)
        lists = pages.take(rows[are_lists(pages, rows)])
        self._callbacks = dict(lists[["key", "callback"]].tolist())
        self._children: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
        for key, parent, callback, section in lists[_PLACE].tolist():
            self._children[self._family(parent, callback, section)].append(key)

    def take(self, pages: Records) -> list[int]:
        """Return the keys of the pages that come before, after or beside these in a list."""
        found = []
        for key, parent, callback, section in pages[_PLACE].tolist():
            if key not in self._callbacks:
                continue
            found += self._children.pop((key, callback), [])
            found += [parent] * (self._callbacks.get(parent) == callback)
            if parent == START or parent in self._callbacks:
                found += self._children.pop(self._family(parent, callback, section), [])
        return found

    def _family(self, parent: int, callback: int, section: int) -> tuple[int, int]:
        """Start URLs have no parent to tell one list from another."""
        return section if parent == START else parent, callback


_ITEMS = Flag.HAS_ITEMS | Flag.MANY_ITEMS
_PLACE = ["key", "parent", "callback", "section"]
