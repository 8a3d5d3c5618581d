"""Keeps a crawl going when the system's clock goes back, between two runs or within one.

The stretch that the clock has taken back is cut out of every time that the crawl holds: what
happened in it has happened just now, and what was due after it is due as much later as it was.
Times are found by their names, so a new field needs only to end in ``_at`` or ``_until``.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, replace

from scrapy_fedfresh.coordinator.messages import Report
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.errors import CorruptError
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import PAGE, Flag, parts
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.model.columns import Records, Rows
from scrapy_fedfresh.monitoring.history import History
from scrapy_fedfresh.storage.holds import HOLDS, Holds
from scrapy_fedfresh.storage.schema import FRONTIER, HISTORY, MODEL, SUMMARY, host_records

logger = logging.getLogger(__name__)

# A smaller step delays nothing for long, and readings by two threads may be this far out of order.
TOLERANCE_S = 2.0

# What an earlier run did must not count as done in this one.
_BEFORE_RUN_S = 0.01
_TIME = re.compile(r"(.*_)?(at|until|since)|start|end")
_ROW_TIMES = [name for name in PAGE.names or () if _TIME.fullmatch(name)]
_EVIDENCE = (("exposure_s", "changes"), ("recent_exposure_s", "recent_changes"))


@dataclass(frozen=True)
class Rewind:
    """The clock has gone back from ``latest`` to ``now``."""

    latest: float
    now: float

    def __call__(self, at: Any) -> Any:
        return np.minimum(at, self.now) + np.maximum(at - self.latest, 0)

    def apply(self, *holders: Any) -> None:
        """Rewind, in place, the times among the fields of objects or of arrays of records."""
        for holder in holders:
            if isinstance(holder, np.ndarray):
                for name in filter(_TIME.fullmatch, holder.dtype.names or ()):
                    if holder.flags.writeable:
                        holder[name] = self(holder[name])
                continue
            for name, value in _fields(holder).items():
                if not _TIME.fullmatch(name):
                    continue
                if isinstance(value, dict):
                    value.update({key: float(self(at)) for key, at in value.items()})
                elif isinstance(value, float) and value > self.now:
                    with suppress(AttributeError):  # a frozen object only records the past
                        setattr(holder, name, float(self(value)))


class ClockWatch:
    def __init__(self, latest: float = 0.0) -> None:
        self._latest = latest

    def rewind(self, now: float) -> Rewind | None:
        """Take a reading of the clock, and say whether it has gone back since the last."""
        latest, self._latest = self._latest, now
        return Rewind(latest, now) if now < latest - TOLERANCE_S else None


class StateClock:
    """Rewinds a state as it is opened and between exchanges, with all that ``owner`` holds."""

    def __init__(self, owner: object, transaction: Transaction) -> None:
        self._owner = owner
        self._transaction = transaction
        self._watch = ClockWatch()

    def open(self, now: float) -> None:
        store, pages = self._transaction.store, self._transaction.frontier.pages
        # Every exchange dates the budget. Documents are on their writer's clock, even in Redis.
        saved_at = stored.bucket[1] if (stored := FRONTIER.read(store)) else 0.0
        latest = max(
            store.last_commit_at() or saved_at,
            *(float(pages[name].max(initial=0)) for name in ("born_at", "fetched_at")),
        )
        self._watch = ClockWatch(max(latest, saved_at))
        if step := self._watch.rewind(now):
            # From here on the event loop holds the hosts, and rewinds them itself.
            self._transaction.batch.hosts.update(host_records(store.hosts()))
            self._rewind(Rewind(max(latest, now), now - _BEFORE_RUN_S), step.latest - now)

    def follow(self, report: Report, now: float) -> None:
        if rewind := self._watch.rewind(now):
            self._rewind(rewind, rewind.latest - now)
        for result in report.results:  # a visit may have begun before the step
            if result.at > now + TOLERANCE_S:
                result.at = now

    def _rewind(self, rewind: Rewind, step_s: float) -> None:
        transaction, frontier, now = self._transaction, self._transaction.frontier, rewind.now
        model, documents = frontier.model, transaction.batch.documents
        rewind.apply(*_reachable(self._owner, {id(transaction.store), id(frontier.pages)}))
        frontier.planner.run_times = [at for at in frontier.planner.run_times if at <= now]
        transaction.sources.rewind(now)
        model.activity.restore(model.activity.dump())  # which works out its estimates anew
        ahead = np.flatnonzero(np.any([frontier.pages[x] > now for x in _ROW_TIMES], axis=0))
        due = sum(_rewind_rows(frontier, ahead[part], rewind) for part in parts(len(ahead)))
        frontier.scorer.rescale(now)
        FRONTIER.put(documents, frontier.dump())
        MODEL.put(documents, model.dump())
        if stored := HOLDS.read(transaction.store):
            holds = [
                replace(x, since=float(rewind(x.since)), counts_from=float(rewind(x.counts_from)))
                for x in stored.holds
            ]
            HOLDS.put(documents, Holds(holds))
        with suppress(CorruptError):  # a checkpoint replaces both
            if summary := SUMMARY.read(transaction.store):
                SUMMARY.put(documents, replace(summary, at=min(summary.at, now)))
            if history := History.read(transaction.store):
                history.rewind(now)
                HISTORY.put(documents, history.dump())
        transaction.commit(None)
        logger.warning(
            "The clock is %s behind the last time in the state. Later times have been set back, "
            "and the %d pages fetched at such times are due. Check the clock of this machine.",
            timedelta(seconds=round(step_s)),
            due,
        )


def _rewind_rows(frontier: Frontier, rows: Rows, rewind: Rewind) -> int:
    """Return how many pages have become due, since nobody knows how old their versions are."""
    pages = frontier.pages.take(rows)
    undated = (pages["fetched_at"] > rewind.now) & (pages["flags"] & Flag.FETCHED > 0)
    frontier.model.evidence.count(pages, -1)
    rewind.apply(pages)
    _limit_evidence(pages, undated)
    frontier.model.evidence.count(pages)
    frontier.pages.put(rows, pages)
    frontier.reconsider(rows)
    due = rows[undated & frontier.limits.revisit[pages["rule"]] & ~frontier.is_busy(rows)]
    frontier.ask(due, Reason.UNDATED)
    return len(due)


def _limit_evidence(pages: Records, undated: Records) -> None:
    """A year that never passed must not make a page seem quiet for good."""
    known_s = np.maximum(pages["fetched_at"] - pages["born_at"], 0)
    for exposure, changes in _EVIDENCE:
        excess = undated & (pages[exposure] > known_s)
        pages[changes][excess] *= known_s[excess] / pages[exposure][excess]
        pages[exposure][excess] = known_s[excess]


def _reachable(value: Any, seen: set[int]) -> Iterator[Any]:
    """Yield the arrays, and the objects of this package, that a value leads to."""
    is_ours = type(value).__module__.startswith("scrapy_fedfresh.")
    if not (is_ours or isinstance(value, np.ndarray | dict | list)) or id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, dict | list):
        members = list(value.values() if isinstance(value, dict) else value)
    else:
        yield value
        members = list(_fields(value).values())
    for member in members:
        yield from _reachable(member, seen)


def _fields(holder: object) -> dict[str, Any]:
    return asdict(holder) if isinstance(holder, Struct) else getattr(holder, "__dict__", {})
