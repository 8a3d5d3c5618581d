"""Has a host's pages fetched at random, to tell how far a fault goes."""

from collections.abc import Iterable

import numpy as np

from scrapy_fedfresh.change.faults import Fault
from scrapy_fedfresh.coordinator.review.census import Census
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.queues import IDLE, QUEUED
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.graph.reach import Stamp
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.model.columns import Bools, Rows

MOST_PROBES = 24


class SecondLooks:
    """Has pages fetched that a single run is done with."""

    def __init__(self, frontier: Frontier) -> None:
        self._frontier = frontier
        self._rows: set[int] = set()
        self.has_peers = False

    def __contains__(self, row: int) -> bool:
        is_in_run = self._frontier.reach.is_on or not self._frontier.policy.continuous
        return is_in_run and row in self._rows

    @property
    def may_parse(self) -> bool:
        """A spider that has a whole run to itself may add up its pages, so it gets each once."""
        return self.has_peers or not self._frontier.reach.is_on

    def are_possible(self, rows: Rows) -> Bools:
        """A request that is not stored has been used up."""
        is_stored = self._frontier.pages["flags"][rows] & (Flag.UNSTORED | Flag.IN_MEMORY) == 0
        return np.asarray(is_stored & ~self._frontier.is_busy(rows))

    def take(self, rows: Rows) -> None:
        for row in rows.tolist():
            self._rows.add(row)
            self._frontier.ancestors.summon(row)


class Probes:
    """The sample of one host. It doubles for as long as it leaves the matter open."""

    def __init__(self, frontier: Frontier, second_looks: SecondLooks) -> None:
        self._frontier, self._second_looks = frontier, second_looks
        self.rows: set[int] = set()

    def are_out(self, but: Iterable[int] = ()) -> bool:
        rows = np.fromiter(self.rows.difference(but), np.int64)
        return bool(((self._frontier.states[rows] == QUEUED) | self._frontier.is_busy(rows)).any())

    def send(self, census: Census, fault: Fault, heard: Iterable[int], least: int) -> bool:
        """Have more of the pages fetched that could show a fault. Say whether there were any."""
        frontier, reach, looks = self._frontier, self._frontier.reach, self._second_looks
        is_fit = census.concerned(fault) & ~census.is_newcomer
        is_fit &= frontier.limits.revisit[census["rule"]] & (census["flags"] & Flag.SHELVED == 0)
        rows = np.setdiff1d(census.rows[is_fit], [*self.rows, *heard]).astype(np.int64)
        is_in_turn = np.isin(frontier.states[rows], (IDLE, QUEUED))
        if reach.is_on:
            is_in_turn &= reach.stamped(rows, Stamp.REACHED) & ~reach.stamped(rows, Stamp.PASSED)
        if is_in_turn.any():
            frontier.hurry(chosen := self._draw(rows[is_in_turn], least))
            return len(chosen) > 0
        # A whole run may have reused them all before it came to the first page with the fault.
        rows = rows[reach.stamped(rows, Stamp.REUSED) & (frontier.pages["failures"][rows] == 0)]
        if not looks.may_parse:
            frontier.ask(rows[:least], Reason.WITNESS)  # for the next run
            return False
        looks.take(chosen := self._draw(rows[looks.are_possible(rows)], least))
        return len(chosen) > 0

    def _draw(self, rows: Rows, least: int) -> Rows:
        count = min(max(least, len(self.rows)), MOST_PROBES - len(self.rows), len(rows))
        chosen: Rows = self._frontier.model.rng.choice(rows, count, replace=False)
        self.rows.update(chosen.tolist())
        return chosen
