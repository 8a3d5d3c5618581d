"""What ``status`` shows beyond the summary: spending, restless pages and trust in hints."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self
from uuid import uuid4

import numpy as np

from scrapy_fedfresh.change.volatile import RESTLESS_AFTER
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.pages import Flag, host_name
from scrapy_fedfresh.model.columns import Rows
from scrapy_fedfresh.storage.base import Store
from scrapy_fedfresh.storage.page_record import PageRecord

FORMAT = 1
SLOT_S = 300
REMEMBERED_S = 86_400
MOST_RESTLESS = 100
MOST_HOSTS = 10


class HostHints(NamedTuple):
    host: str
    believed: bool
    precision: float
    missed: float
    checked: float


@dataclass
class Overview:
    #: The requests that each worker has sent, by slot of time.
    spending: dict[str, Counter[int]] = field(default_factory=dict)
    #: The keys of the pages that were last seen to be restless. Their memos say if they still are.
    restless: list[int] = field(default_factory=list)
    #: The hosts whose hints are least believed, of all that have had some checked.
    hints: list[HostHints] = field(default_factory=list)
    hint_hosts: int = 0
    believed_hosts: int = 0

    def spent(self, now: float, within_s: float) -> int:
        first = (now - within_s) // SLOT_S
        slots = (pair for worker in self.spending.values() for pair in worker.items())
        return sum(requests for slot, requests in slots if slot >= first)

    def dump(self) -> list[Any]:
        spending = {worker: list(slots.items()) for worker, slots in self.spending.items()}
        return [FORMAT, spending, self.restless, self.hints, self.hint_hosts, self.believed_hosts]

    @classmethod
    def read(cls, store: Store) -> Self:
        """No crawl depends on it, so one that is malformed or of another format counts as none."""
        try:
            number, spending, restless, hints, hosts, believed = store.document("overview")
            if number != FORMAT:
                return cls()
            return cls(
                {name: Counter({int(s): int(n) for s, n in x}) for name, x in spending.items()},
                [int(key) for key in restless],
                [HostHints(str(host), bool(yes), *map(float, x)) for host, yes, *x in hints],
                int(hosts),
                int(believed),
            )
        except (ValueError, TypeError, AttributeError):
            return cls()


class StatusWriter:
    """Adds one worker's part to the stored overview, which other workers may be writing too."""

    def __init__(self, store: Store, frontier: Frontier) -> None:
        self._store = store
        self._frontier = frontier
        self._worker = uuid4().hex[:12]
        self._spent: Counter[int] = Counter()
        self._restless: dict[int, None] = {}
        self._listed: set[int] = set()
        self._calmed: set[int] = set()
        self._names: dict[int, str] = {}

    def note(self, spent: int, records: dict[int, PageRecord], now: float) -> None:
        """Take in the requests sent, and the records that their visits left, by page."""
        if spent:
            self._spent[int(now // SLOT_S)] += spent
        for key, record in records.items():
            if record.unrest and record.changes_in_a_row() >= RESTLESS_AFTER:
                self._restless[key] = None
            elif key in self._listed or key in self._restless:
                self._restless.pop(key, None)
                self._calmed.add(key)

    def update(self, now: float, *, alone: bool) -> Overview:
        stored = Overview.read(self._store)
        outdated = self._calmed.union(self._restless)
        restless = [key for key in stored.restless if key not in outdated] + list(self._restless)
        overview = Overview(self._spending(stored, now, alone=alone), restless[-MOST_RESTLESS:])
        self._restless, self._calmed, self._listed = {}, set(), set(overview.restless)
        self._add_hints(overview)
        return overview

    def _spending(self, stored: Overview, now: float, *, alone: bool) -> dict[str, Counter[int]]:
        # Each worker writes its whole count every time, which mends what a race has lost.
        spending = stored.spending | {self._worker: self._spent}
        if alone:  # or frequent runs would each leave an entry
            earlier = (slots for worker, slots in spending.items() if worker != self._worker)
            spending = {"earlier": sum(earlier, Counter()), self._worker: self._spent}
        for slots in spending.values():
            for slot in [slot for slot in slots if (slot + 1) * SLOT_S < now - REMEMBERED_S]:
                del slots[slot]
        return {worker: slots for worker, slots in spending.items() if slots}

    def _add_hints(self, overview: Overview) -> None:
        trust = self._frontier.model.trust
        if not trust:
            return
        hosts = trust.hosts.copy()
        credit = trust.credit(hosts)
        checked, believed = np.flatnonzero(credit.checked >= 0.5), credit.belief >= 0.5
        overview.hint_hosts, overview.believed_hosts = len(checked), int(believed[checked].sum())
        notable = checked[np.lexsort((credit.coverage[checked], believed[checked]))][:MOST_HOSTS]
        self._learn_names(hosts[notable])
        figures = np.array([credit.precision, credit.missed, credit.checked])
        overview.hints = [
            HostHints(name, bool(believed[at]), *figures[:, at].tolist())
            for at in notable.tolist()
            if (name := self._names.get(int(hosts[at])))
        ]

    def _learn_names(self, hosts: Rows) -> None:
        """Rows know a host by its id alone, so look up the URL of one of its pages."""
        if unnamed := [host for host in hosts.tolist() if host not in self._names]:
            pages = self._frontier.pages
            rows = np.flatnonzero(np.isin(np.ascontiguousarray(pages["host"]), unnamed))
            rows = rows[pages["flags"][rows] & (Flag.FETCHED | Flag.DROPPED) == Flag.FETCHED]
            rows = rows[np.unique(pages["host"][rows], return_index=True)[1]]
            self._names |= dict.fromkeys(unnamed, "")
            for page, detail in self._store.find(pages["key"][rows].tolist()).values():
                self._names[int(page["host"][0])] = host_name(detail.url)
