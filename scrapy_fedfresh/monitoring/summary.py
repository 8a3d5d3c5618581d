"""Small digests of the state, so that ``status`` never has to read every page."""

import math
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from typing import Self
from uuid import uuid4

import numpy as np
from msgspec.structs import astuple, replace

from scrapy_fedfresh.change.volatile import VOLATILE_AFTER
from scrapy_fedfresh.errors import CorruptError
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.policy import Limits
from scrapy_fedfresh.frontier.scoring import CHUNK, SAMPLE, Outlook
from scrapy_fedfresh.graph.pages import (
    START,
    Flag,
    host_name,
    is_new,
    is_stored,
    parts,
)
from scrapy_fedfresh.graph.reasons import OWED, Reason
from scrapy_fedfresh.hints.sources import SourceTable
from scrapy_fedfresh.model.columns import Bools, Records, Rows
from scrapy_fedfresh.model.estimator.precision import belief
from scrapy_fedfresh.monitoring.hint_use import MOST_HOSTS, HintSurvey
from scrapy_fedfresh.storage.base import Store
from scrapy_fedfresh.storage.schema import (
    OVERVIEW,
    SUMMARY,
    HostHints,
    Overview,
    PageRecord,
    StoredSummary,
)

SLOT_S = 300
REMEMBERED_S = 86_400
MOST_VOLATILE = 100

_NEWS = OWED | int(Reason.HINT)
_BITS_SET = np.array([byte.bit_count() for byte in range(256)])


def read_overview(store: Store) -> Overview:
    """No crawl depends on it, so one that is malformed or of another format counts as none."""
    with suppress(CorruptError):
        if (overview := OVERVIEW.read(store)) and overview.format == OVERVIEW.version:
            return overview
    return Overview()


def requests_sent(overview: Overview, now: float, within_s: float) -> int:
    first = (now - within_s) // SLOT_S
    slots = chain.from_iterable(overview.spending.values())
    return sum(requests for slot, requests in slots if slot >= first)


class StatusWriter:
    """Adds one worker's part to the stored overview, which other workers may be writing too."""

    def __init__(self, store: Store, frontier: Frontier, sources: SourceTable) -> None:
        self._store = store
        self._frontier = frontier
        self._worker = uuid4().hex[:12]
        self._spent: Counter[int] = Counter()
        self._volatile: dict[int, None] = {}
        self._listed: set[int] = set()
        self._settled: set[int] = set()
        self._names: dict[int, str] = {}
        self._survey = HintSurvey(store, frontier, sources)

    def note(self, spent: int, records: dict[int, PageRecord], now: float) -> None:
        """Take in the requests sent, and the records that their visits left, by page."""
        if spent:
            self._spent[int(now // SLOT_S)] += spent
        for key, record in records.items():
            if record.volatile and record.changes_in_a_row() >= VOLATILE_AFTER:
                self._volatile[key] = None
            elif key in self._listed or key in self._volatile:
                self._volatile.pop(key, None)
                self._settled.add(key)

    def update(self, now: float, *, alone: bool) -> Overview:
        stored = read_overview(self._store)
        outdated = self._settled.union(self._volatile)
        volatile = [key for key in stored.volatile if key not in outdated] + list(self._volatile)
        overview = Overview(
            spending=self._spending(stored, now, alone=alone), volatile=volatile[-MOST_VOLATILE:]
        )
        self._volatile, self._settled, self._listed = {}, set(), set(overview.volatile)
        self._add_hints(overview)
        overview.hint_use = self._survey.take()
        return overview

    def _spending(
        self, stored: Overview, now: float, *, alone: bool
    ) -> dict[str, list[tuple[int, int]]]:
        # Each worker writes its whole count every time, which mends what a race has lost.
        spending = {worker: Counter(dict(slots)) for worker, slots in stored.spending.items()}
        spending[self._worker] = self._spent
        if alone:  # or frequent runs would each leave an entry
            earlier = (slots for worker, slots in spending.items() if worker != self._worker)
            spending = {"earlier": sum(earlier, Counter()), self._worker: self._spent}
        for slots in spending.values():
            for slot in [slot for slot in slots if (slot + 1) * SLOT_S < now - REMEMBERED_S]:
                del slots[slot]
            # These were counted by a clock that has since gone back.
            for slot in [slot for slot in slots if (slot - 1) * SLOT_S > now]:
                slots[int(now // SLOT_S)] += slots.pop(slot)
        return {worker: list(slots.items()) for worker, slots in spending.items() if slots}

    def _add_hints(self, overview: Overview) -> None:
        trust = self._frontier.model.trust
        if not trust:
            return
        hosts = trust.hosts.copy()
        credit = trust.of_hosts(hosts)
        checked, believed = np.flatnonzero(credit.checked >= 0.5), belief(credit.precision) >= 0.5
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


class Summary(StoredSummary, frozen=True):
    @classmethod
    def read(cls, store: Store) -> Self | None:
        stored = SUMMARY.read(store)
        return cls(*astuple(stored)) if stored else None

    @classmethod
    def of(cls, frontier: Frontier, now: float, lost: Iterable[int] = ()) -> Self:
        """``lost`` has the keys of pages whose items were lost before any could go out."""
        rows = np.arange(len(frontier.pages), dtype=np.uint32)
        return cls._of(frontier, rows, now, lost, frontier.scorer.outlook(now), SAMPLE)

    @classmethod
    def of_rows(
        cls, frontier: Frontier, rows: Rows, now: float, lost: Iterable[int] = (), most: int = 1
    ) -> Self:
        """Sum up some pages, with samples of ``most``."""
        stored = rows[is_stored(frontier.pages["flags"][rows])]
        sample = frontier.pages.take(stored[:: len(stored) // most + 1])
        return cls._of(frontier, rows, now, lost, frontier.scorer.outlook(now, sample), most)

    @classmethod
    def _of(
        cls,
        frontier: Frontier,
        rows: Rows,
        now: float,
        lost: Iterable[int],
        outlook: Outlook,
        most: int,
    ) -> Self:
        table, limits = frontier.pages, frontier.limits
        began_at = frontier.ancestors.began_at
        counts = _counts(table.heads[:0], limits, now, began_at)
        rests = np.empty(len(rows), bool)
        for part in parts(len(rows), CHUNK):
            pages = table.heads.take(rows[part])
            counts.update(_counts(pages, limits, now, began_at))
            rests[part] = _are_stored(pages, limits) & (pages["reasons"] & _NEWS == 0)
            rests[part] &= limits.revisit[pages["rule"]]
        counts["undelivered"] += int(
            np.sum(table["flags"][table.rows(lost)] & Flag.UNDELIVERED == 0)
        )
        resting = rows[rests]
        some = table.take(resting[:: len(resting) // most + 1])
        deadlines = some["fetched_at"] + limits.longest_s(some)
        balance = frontier.bucket.balance(now)
        return cls(
            at=now,
            balance=balance if math.isfinite(balance) else None,
            price_s=frontier.pacer.price_s,
            run_gap_s=frontier.scorer.run_gap_s,
            sample=np.array([outlook.fresh, outlook.rate_per_s, outlook.weight], "<f4").tobytes(),
            resting=len(resting),
            deadlines=deadlines.astype("<f8").tobytes(),
            **counts,
        )

    @property
    def outlook(self) -> Outlook:
        return Outlook(self.at, *np.frombuffer(self.sample, "<f4").reshape(3, -1).astype(float))

    def overdue(self, now: float) -> int:
        """Count the pages that are past their maximum interval, if none has been fetched since."""
        deadlines = np.frombuffer(self.deadlines, "<f8")
        return round(self.resting * float(np.mean(deadlines <= now))) if len(deadlines) else 0

    def recounted(self, later: "Summary") -> Self:
        names = ("pages", "unfetched", "gone", "failing", "undelivered")
        backlog = ("due", "resting", "deadlines")
        links = ("unlinked", "unlinked_starts", "context_pages")
        return replace(self, **{name: getattr(later, name) for name in names + backlog + links})


def _are_stored(pages: Records, limits: Limits) -> Bools:
    stored: Bools = is_stored(pages["flags"]) & ~limits.blocked[pages["rule"]]
    return stored


def _counts(pages: Records, limits: Limits, now: float, began_at: float) -> Counter[str]:
    """Count pages under the names of the summary's fields."""
    flags, rules = pages["flags"].copy(), pages["rule"].astype(int)
    counted, gone = flags & Flag.DROPPED == 0, flags & Flag.GONE > 0
    unlinked = (flags & Flag.UNLINKED > 0) & ~gone
    context = (flags & (Flag.CONTEXT | Flag.ALWAYS) > 0) | limits.always[rules]
    is_linked = _are_stored(pages, limits) & (flags & (Flag.UNLINKED | Flag.DETACHED) == 0)
    unvisited = is_linked & (pages["fetched_at"] < began_at) & (pages["failures"] == 0)
    conditions = {
        "pages": counted,
        "unfetched": is_new(flags) & ~limits.blocked[rules],
        "gone": gone,
        "failing": (pages["failures"] > 0) & ~gone,
        "undelivered": flags & Flag.UNDELIVERED > 0,
        "too_soon": pages["fetched_at"] > (now - limits.min_interval_s)[rules],
        "due": _are_stored(pages, limits) & (pages["reasons"] & _NEWS > 0),
        "unlinked": unlinked,
        "unlinked_starts": unlinked & (pages["parent"] == START),
        "context_pages": context & ~gone,
        "unvisited": unvisited,
    }
    counts = Counter({name: int(np.count_nonzero(x & counted)) for name, x in conditions.items()})
    extras = [flags & Flag.STEPS > 0, pages["target"] != 0]
    counts["unvisited_extras"] = int(np.count_nonzero(unvisited & counted & extras))
    counts["changes"] = int(_BITS_SET[pages["outcomes"]].sum())
    return counts
