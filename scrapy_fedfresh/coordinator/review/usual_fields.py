"""Knows the fields that a host's items usually have, by which a new page can be doubted.

A new page has no earlier version, and is often the first to be fetched after a redesign.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from scrapy_fedfresh.change.faults import BLANK_CELLS, Fault
from scrapy_fedfresh.change.rows import Version
from scrapy_fedfresh.coordinator.review.census import are_telling
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.graph.pages import Flag

# A lower share of items guards more fields, and has more new pages wait for a sibling's answer.
USUAL = 0.75
# These bound the records that are read: a sample of each of the largest hosts, at an interval.
MOST_HOSTS, SAMPLE, INTERVAL_S = 200, 32, 3600.0


class UsualFields:
    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        #: By host, the fault that each usual field would have if it were empty. And, until it is
        #: trusted, that of each field which tells items apart, whatever its words.
        self.faults: dict[int, set[Fault]] = {}
        self._read_at = -math.inf

    def trust(self, host: int, fault: Fault) -> None:
        """Have no more new pages wait for their words in a field."""
        if host in self.faults:  # the event loop may be reading the set
            self.faults[host] = self.faults[host] - {fault.with_any_words()}

    def refresh(self, now: float) -> None:
        frontier = self._transaction.frontier
        pages, born_before = frontier.pages, frontier.ancestors.began_at
        if abs(now - self._read_at) < INTERVAL_S or not (len(pages) and born_before > 0):
            return
        self._read_at = now
        if frontier.policy.continuous:
            born_before = max(born_before, now - INTERVAL_S)
        is_live = pages["flags"] & (Flag.HAS_ITEMS | Flag.UNLINKED) == Flag.HAS_ITEMS
        rows = np.flatnonzero(is_live & (pages["born_at"] < born_before))
        hosts, keys = pages["host"][rows], pages["key"][rows]
        names, sizes = np.unique(hosts, return_counts=True)
        self.faults = {}
        for host in names[np.argsort(-sizes)[:MOST_HOSTS]].tolist():
            # Keys are digests, so the lowest are as good a sample as any.
            sample = np.sort(keys[hosts == host])[:SAMPLE].tolist()
            self.faults[host] = _usual(x for _, x in self._transaction.versions(sample))


def _usual(versions: Iterable[Version]) -> set[Fault]:
    items: Counter[str] = Counter()
    values: defaultdict[tuple[str, bytes], Counter[bytes]] = defaultdict(Counter)
    for version in versions:
        if len(version.classes) == 1:  # a row does not name its class
            (name,) = version.classes
            for row in version.rows[:SAMPLE]:
                items[name] += 1
                for column, cell in dict(row.pairs()).items():
                    if cell not in BLANK_CELLS:
                        values[name, column][cell] += 1
    usual = [x for x, cells in values.items() if cells.total() >= USUAL * items[x[0]]]
    telling = [x for x, cells in values.items() if are_telling(cells.values())]
    return {Fault("empty", *x) for x in usual} | {Fault("same", *x) for x in telling}
