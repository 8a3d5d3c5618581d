"""Weighs one fault, by the pages of a host that have shown it and those that have not."""

from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from scrapy_fedfresh.change.faults import Fault
from scrapy_fedfresh.coordinator.messages import Doubt, Loss
from scrapy_fedfresh.coordinator.review.census import Census, Tally
from scrapy_fedfresh.coordinator.review.holds import Holds
from scrapy_fedfresh.coordinator.review.probes import Probes
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.graph.reach import Stamp
from scrapy_fedfresh.model.columns import Bools
from scrapy_fedfresh.storage.holds import LEAST_OF_ALL

LEAST_FINE = 3


class Finding(Enum):
    HARMLESS = auto()
    HELD = auto()
    UNSURE = auto()  # too few pages could be heard
    PENDING = auto()


@dataclass
class Inquiry:
    """The doubts on one host, by row."""

    host: int
    since: float
    probes: Probes
    doubts: dict[int, Doubt] = field(default_factory=dict)

    def by_fault(self) -> dict[Fault, dict[int, Doubt]]:
        faults: dict[Fault, dict[int, Doubt]] = {}
        for row, doubt in self.doubts.items():
            for fault in doubt.faults:
                faults.setdefault(fault, {})[row] = doubt
        return faults


@dataclass
class Hearing:
    _frontier: Frontier
    _holds: Holds
    _census: Census
    _inquiry: Inquiry
    _fault: Fault
    _doubts: dict[int, Doubt]
    _is_last: bool  # no more pages will answer, unless they are asked to

    def __post_init__(self) -> None:
        self._was_held = self._fault in self._holds.faults()[self._inquiry.host]
        self.tally, self._fine = self._count()

    def weigh(self) -> Finding:
        census, tally, fault = self._census, self.tally, self._fault
        undecided = Finding.UNSURE if self._is_last else Finding.PENDING
        if fault.kind == "same" and not census.tells_apart(fault.column):
            return Finding.HARMLESS
        if self._was_held and not self._is_last:
            return Finding.PENDING  # the pages that an earlier run has held are heard first
        if census.is_too_many(tally.certain, tally.total):
            # Others may yet come in place of items that go.
            return Finding.HELD if self._is_last or fault.kind != "gone" else Finding.PENDING
        if not self._fine and any(x.loss is Loss.FAILING for x in self._doubts.values()):
            return undecided
        if fault.kind == "gone" and not any(x.faults[fault] for x in self._doubts.values()):
            return Finding.HARMLESS if self._is_last else Finding.PENDING  # all lists are read
        is_heard = self._fine >= min(len(self._doubts), LEAST_FINE)
        if not census.is_too_many(tally.likely if is_heard else tally.possible, tally.total):
            return Finding.HARMLESS
        # Sound lists that have dropped a page bear out that it has gone.
        is_delisted = (self._frontier.pages["flags"][list(self._doubts)] & Flag.UNLINKED).all()
        if self._is_last and fault.kind == "gone" and is_delisted and not census.has_trouble():
            return Finding.HARMLESS
        return undecided

    def probe(self) -> bool:
        """Have some more siblings fetched, chosen at random, and say whether there were any."""
        doubts = self._doubts
        may_be_held = max(len(doubts), self.tally.certain) >= LEAST_OF_ALL
        if not may_be_held and all(x.is_first_sign for x in doubts.values()):
            return False
        least = min(len(doubts), LEAST_FINE)
        return self._inquiry.probes.send(self._census, self._fault, doubts, least)

    def guess(self) -> Finding:
        """Judge by the pages that have been heard, as no more can be."""
        if not self._census.is_too_many(self.tally.likely, self.tally.total):
            is_only_on_new_pages = self._fault.kind != "gone" and not self.tally.certain
            return Finding.HARMLESS if self._fine or is_only_on_new_pages else Finding.UNSURE
        if self.tally.certain >= LEAST_OF_ALL:
            return Finding.HELD
        is_edit = self._fault.kind == "same" and self.tally.certain <= 1
        return Finding.HARMLESS if is_edit else Finding.UNSURE

    def _count(self) -> tuple[Tally, int]:
        """Return the tally, and the number of pages that have answered without the fault."""
        census, fault, inquiry = self._census, self._fault, self._inquiry
        items, is_heard = census.items(fault.item_class), np.isin(census.rows, list(inquiry.doubts))
        hurt = census.per_page({row: doubt.faults[fault] for row, doubt in self._doubts.items()})
        # Other workers, or earlier runs, have found the same on these.
        is_alike = np.where(census["flags"] & Flag.HELD, self._was_held, fault.kind == "gone")
        hurt = np.where(is_alike & (census["misses"] > 0) & ~is_heard, items, hurt)
        answered, is_fine = self._witnesses()
        is_fine &= (hurt == 0) & census.concerned(fault) & ~census.is_newcomer
        sample = is_fine | (hurt > 0)
        # Hints call the pages that have changed, so only probes are a fair sample.
        if (probed := sample & np.isin(census.rows, list(inquiry.probes.rows))).any():
            sample = probed
        gained = self._holds.gained(inquiry.host, fault, census.since)
        tally = census.tally(fault, hurt, answered | is_fine | is_heard, sample, gained)
        return tally, int(is_fine.sum())

    def _witnesses(self) -> tuple[Bools, Bools]:
        """Say which pages have answered in this run, and which can speak for the site as it is."""
        census, frontier, doubts = self._census, self._frontier, self._doubts.values()
        since = min(doubt.at for doubt in doubts)
        is_in_run = frontier.reach.is_on or not frontier.policy.continuous
        began_at = min(since, frontier.ancestors.began_at) if is_in_run else since
        answered: Bools = (census.answered_at >= began_at) & (census["misses"] == 0)
        # A site may break in mid-run, so earlier fetches speak only for the last few pages.
        is_tail = self._is_last and len(doubts) < LEAST_OF_ALL
        speaks: Bools = answered & (is_tail | (census.answered_at >= since))
        if any(doubt.reused for doubt in doubts):
            speaks |= frontier.reach.stamped(census.rows, Stamp.REUSED)
        parsed = [row for row, x in self._inquiry.doubts.items() if x.loss is Loss.PARTIAL]
        return answered, speaks | np.isin(census.rows, parsed)
