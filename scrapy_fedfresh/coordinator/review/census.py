"""Counts a host's items by class, and how many of them a fault concerns."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from scrapy_fedfresh.change.faults import BLANK_CELLS, Fault
from scrapy_fedfresh.change.rows import Version
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.frontier.ancestors import Mark
from scrapy_fedfresh.graph.pages import Flag, have_one_item, is_new
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.graph.tree import cut_off
from scrapy_fedfresh.model.columns import Bools, Floats, Rows
from scrapy_fedfresh.storage.holds import LEAST_OF_ALL, is_too_many

#: The records that are read of each kind of page. The others are taken to be like them.
SAMPLE = 64
# A field tells items apart if it has this many values for each item.
TELLING = 0.75


class Tally(NamedTuple):
    """Items with a fault, less any that make up for them, out of a total."""

    certain: float
    likely: float
    possible: float
    total: float


class Census:
    """The pages with items that a host has now. Those born since a time are newcomers.

    A page is cut off if it would go for want of a link: it is unlinked, or it hangs from a list
    that is held or among the ``lost``.
    """

    def __init__(
        self, transaction: Transaction, host: int, since: float, lost: Sequence[int] = ()
    ) -> None:
        self._transaction = transaction
        self._host, self.since = host, since
        self._pages = pages = transaction.frontier.pages
        self._policy = policy = transaction.frontier.policy
        self._on_host = rows = np.flatnonzero(pages["host"] == host)
        flags = pages["flags"][rows]
        # An archive would hide what befalls the live pages, unless it is being checked.
        counts = (flags & Flag.UNLINKED == 0) | (flags & (Flag.KEPT | Flag.HELD) > 0)
        counts |= (pages["reasons"][rows] & Reason.UNLINKED > 0) | (pages["misses"][rows] > 0)
        counts &= flags & (Flag.FETCHED | Flag.HAS_ITEMS) == Flag.FETCHED | Flag.HAS_ITEMS
        self.rows: Rows = rows[counts & ~policy.retires(flags)]
        is_lost = np.isin(rows, lost) | (flags & Flag.HELD > 0) & (pages["misses"][rows] > 0)
        #: The lists that have lost all their links.
        self.lists: Rows = rows[is_lost & ~have_one_item(flags) & (pages["outlinks"][rows] > 0)]
        self.is_kept: Bools = policy.retire & (self["flags"] & Flag.KEPT > 0)
        if policy.retire and len(self.lists):
            is_under = np.isin(pages["parent"], pages["key"][self.lists])
            self.is_kept |= cut_off(pages, is_under)[self.rows]
        self.is_newcomer: Bools = (self["born_at"] >= since) & ~self.is_kept
        self._items: dict[str, Floats] = {}
        self._filled: dict[bytes, Bools] = {}

    def __getitem__(self, column: str) -> Floats:
        return np.asarray(self._pages[column][self.rows])

    @cached_property
    def answered_at(self) -> Floats:
        """A visit whose items a pipeline has failed on stores nothing, but shows a sound page."""
        if self._policy.continuous:  # where it may have been long ago
            return self["fetched_at"]
        ancestors = self._transaction.frontier.ancestors
        has_run = ancestors.marked(self.rows, Mark.RAN) & ~ancestors.marked(self.rows, Mark.FAILED)
        is_undelivered = (self["flags"] & Flag.UNDELIVERED > 0) & (self["failures"] > 0)
        return np.where(has_run & is_undelivered, self["retry_at"], self["fetched_at"])

    def classes(self, where: Bools) -> set[str]:
        """Name the classes of some pages' items."""
        read = (x for place, x in self._versions.items() if where[place])
        return {name for version in read for name in version.classes}

    def items(self, item_class: str) -> Floats:
        """Return each page's number of items. A class that is not known counts as any."""

        def count(version: Version) -> int:
            classes = version.classes.items()
            return sum(n for x, n in classes if x == item_class or "" in (x, item_class))

        if item_class not in self._items:
            self._items[item_class] = self._estimate(count)
        return self._items[item_class]

    def concerned(self, fault: Fault) -> Bools:
        """Say which pages could show a fault. One whose items lack its field cannot.

        Nor does an unlinked one speak for a field: the run that has dropped it may never fetch it.
        """
        are: Bools = self.items(fault.item_class) > 0
        if fault.kind == "gone":
            return are
        if (column := fault.column) not in self._filled:
            self._filled[column] = self._estimate(lambda x: _has_value(x, column)) >= 0.5
        are &= self["flags"] & Flag.UNLINKED == 0
        return are & self._filled[column]

    def tells_apart(self, column: bytes) -> bool:
        rows = (row for version in self._versions.values() for row in version.rows[:SAMPLE])
        cells = Counter(cell for row in rows for x, cell in row.pairs() if x == column)
        return are_telling([count for cell, count in cells.items() if cell not in BLANK_CELLS])

    def per_page(self, counts: Mapping[int, float]) -> Floats:
        """Lay out numbers that are given by row."""
        laid_out = np.zeros(len(self.rows))
        places = np.flatnonzero(np.isin(self.rows, list(counts)))
        laid_out[places] = [counts[row] for row in self.rows[places].tolist()]
        return laid_out

    def tally(
        self, fault: Fault, hurt: Floats, answered: Bools, sample: Bools, gained: float
    ) -> Tally:
        """The pages that are yet to answer are taken to be like those of the sample."""
        items, is_gone = self.items(fault.item_class), fault.kind == "gone"
        is_old = ~self.is_newcomer | (hurt > 0)
        seen = float(items[sample & is_old & (self.concerned(fault) | (hurt > 0))].sum())
        rate = min(float(hurt[sample].sum()) / seen, 1) if seen else 0
        is_unknown, total = is_old & ~answered & (hurt == 0), float(items[is_old].sum())
        certain, is_unknown = float(hurt.sum()), is_unknown & self.concerned(fault)
        if is_gone:
            certain = float(np.where(self.is_kept, items, hurt).sum())
            certain -= items[~is_old].sum() + gained + self._awaited(self.is_kept | (hurt > 0))
            is_unknown, total = is_unknown & ~self.is_kept, total - gained
        unknown = float(items[is_unknown].sum())
        return Tally(certain, certain + rate * unknown, certain + unknown, total)

    def is_too_many(self, count: float, total: float) -> bool:
        share_seen = self._transaction.router.share_of(self._host)
        return is_too_many(round(count), round(total), self._policy.max_removed, share_seen)

    def has_trouble(self) -> bool:
        """Say whether any page that is still linked fails to answer, be it a list."""
        rows = self._on_host[self._pages["flags"][self._on_host] & Flag.UNLINKED == 0]
        return bool(self._pages["misses"][rows].any())

    def has_sound_page(self, fault: Fault, since: float) -> bool:
        """Say whether a page that could show a fault has answered without any since a time."""
        is_sound = (self.answered_at >= since) & (self["misses"] == 0) & ~self.is_newcomer
        return bool((is_sound & self.concerned(fault)).any())

    def has_answers(self) -> bool:
        return bool((self._pages["fetched_at"][self._on_host] >= self.since).any())

    def _estimate(self, measure: Callable[[Version], float]) -> Floats:
        values = np.full(len(self.rows), np.nan)
        for place, version in self._versions.items():
            values[place] = measure(version)
        for places in self._kinds:
            known = values[places][~np.isnan(values[places])]
            values[places] = np.nan_to_num(values[places], nan=known.mean() if len(known) else 1)
        return values

    def _awaited(self, going: Bools) -> int:
        """Count the newcomers, like the pages that would go, that are yet to be fetched."""
        pages, rows = self._pages, self._on_host
        rows = rows[is_new(pages["flags"][rows]) & (pages["born_at"][rows] >= self.since)]
        rows = rows[(pages["failures"][rows] == 0) & (pages["flags"][rows] & Flag.UNLINKED == 0)]
        return int(np.isin(pages["callback"][rows], self["callback"][going]).sum())

    @cached_property
    def _kinds(self) -> list[Rows]:
        """Group the pages, by their places in ``rows``."""
        kinds = self["callback"].astype(np.int64)
        for trait in (self["flags"] & Flag.MANY_ITEMS > 0, self.is_newcomer, self.is_kept):
            kinds = 2 * kinds + trait
        return [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]

    @cached_property
    def _versions(self) -> dict[int, Version]:
        """Read a sample, by place. Keys are digests, so the lowest are as good as any."""
        keys = self["key"]
        versions: dict[int, Version] = {}
        for places in self._kinds:
            chosen = places[np.argsort(keys[places])[:SAMPLE]]
            place_of = dict(zip(keys[chosen].tolist(), chosen.tolist(), strict=True))
            versions |= {place_of[key]: x for key, x in self._transaction.versions(list(place_of))}
        return versions


def are_telling(counts: Collection[int]) -> bool:
    """Say whether a field tells items apart, given how many have each of its values."""
    return len(counts) >= max(TELLING * sum(counts), LEAST_OF_ALL)


def _has_value(version: Version, column: bytes) -> bool:
    pairs = (pair for row in version.rows[:SAMPLE] for pair in row.pairs())
    return any(x == column and cell not in BLANK_CELLS for x, cell in pairs)
