"""Orders from an operator. They wait in the store for whoever holds the frontier."""

import logging
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from scrapy_fedfresh.coordinator.cluster import Remote
from scrapy_fedfresh.coordinator.messages import ADDED, Link
from scrapy_fedfresh.coordinator.parts import Parts
from scrapy_fedfresh.graph.pages import START
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.storage.base import Store

logger = logging.getLogger(__name__)

Verb = Literal["add", "refresh", "forget", "approve"]
#: A page's key. To add it, also its URL, the name of its callback or "", and its importance or 0.
#: Or the name of a hold.
Subject = tuple[int] | tuple[str] | tuple[int, str, str, float]

PAGES_PER_ORDER = 2000
LOOK_INTERVAL_S = 0.25


_Key = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_SUBJECTS: dict[Verb, Any] = {
    "add": list[tuple[_Key, str, str, float]],
    "refresh": list[tuple[_Key]],
    "forget": list[tuple[_Key]],
    "approve": list[tuple[str]],
}


def post(store: Store, verb: Verb, subjects: Sequence[Subject]) -> None:
    starts = range(0, len(subjects), PAGES_PER_ORDER)
    store.post([msgspec.msgpack.encode([verb, subjects[n : n + PAGES_PER_ORDER]]) for n in starts])


class Inbox:
    """An order is taken out only after its writes, so a crash repeats it at worst."""

    def __init__(self, parts: Parts, remote: Remote) -> None:
        self._holds = parts.holds.book
        self._transaction = parts.transaction
        self._pages = parts.frontier.pages
        self._linker = parts.linker
        self._remote = remote
        self._name: str | None = None
        self._verb: Verb = "add"
        self._waiting: list[Any] = []
        self._look_at = 0.0

    def __bool__(self) -> bool:
        """Say whether an order is under way, or another may follow it."""
        return self._name is not None or not self._look_at

    def obey(self, now: float) -> None:
        """Carry out as much of the oldest order as concerns no page that is out for a fetch."""
        if self._name is not None and not self._waiting:
            self._transaction.batch.orders_done.append(self._name)
            self._name, self._look_at = None, 0.0
            return
        if self._name is None and now >= self._look_at:
            self._look_at = now + LOOK_INTERVAL_S
            self._open()
        if self._waiting and self._verb == "approve":
            self._holds.approve(name for (name,) in self._waiting)
            self._waiting = []
        elif self._waiting:
            self._apply(now)

    def _open(self) -> None:
        if (order := self._transaction.store.next_order()) is None:
            return
        self._name, data = order
        try:
            self._verb, subjects = msgspec.msgpack.decode(data, type=tuple[Verb, msgspec.Raw])
            self._waiting = msgspec.msgpack.decode(subjects, type=_SUBJECTS[self._verb])
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            logger.warning("An order in the store is malformed (%s), and is dropped.", error)

    def _apply(self, now: float) -> None:
        transaction, frontier = self._transaction, self._transaction.frontier
        self._remote.borrow(subject[0] for subject in self._waiting)
        rows = {subject[0]: self._pages.find(subject[0]) for subject in self._waiting}
        known = {key: row for key, row in rows.items() if row is not None}
        # While they are leased, no other worker's write can overrule ours.
        free = [key for key, row in known.items() if not frontier.is_busy(row)]
        held = transaction.store.lease(free, paid=False) if free else {}
        transaction.batch.released += held
        ours = np.array([known[key] for key in held], np.int64)
        self._pages.mark_dirty(ours)
        if self._verb == "add":
            self._add([x for x in self._waiting if x[0] in held or x[0] not in known], now)
        elif self._verb == "forget":
            transaction.drop(ours, now, by_user=True)
        else:
            frontier.ask(ours, Reason.REFRESH, again=True)
        self._waiting = [x for x in self._waiting if x[0] in known and x[0] not in held]

    def _add(self, subjects: list[Any], now: float) -> None:
        links = []
        for key, url, callback, worth in subjects:
            if (page := self._pages.peek(key)) is None:
                request = ADDED + callback.encode()
                links.append(Link(key, url, request, 0, START, 0, 0, False, worth=worth, seed=True))
            else:
                self._linker.seed(page, worth)
        self._linker.link(links, now)
