"""Which pages' items users lack, and why. A page stays on record until a visit succeeds."""

from collections import Counter, deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Protocol

from scrapy_fedfresh.errors import CorruptError
from scrapy_fedfresh.graph.pages import Flag, Outcome, PageTable
from scrapy_fedfresh.storage.base import Store
from scrapy_fedfresh.storage.shortfalls import SHORTFALLS, Shortfall, Shortfalls

MOST_SHORTFALLS = 5000

UNDELIVERED = "undelivered"
SET_ASIDE = "set_aside"
OVERDRAFT = "overdraft"
HOST_RESTING = "host_resting"
#: Each completes "3 pages ...".
CAUSES = {
    UNDELIVERED: "lost items to an error in a callback, pipeline, feed or download",
    SET_ASIDE: "had a stored request that cannot be made",
    OVERDRAFT: "had steps cut at the limit of the budget's overdraft",
    HOST_RESTING: "had steps cut while a host was resting",
}


class _Result(Protocol):
    key: int
    outcome: Outcome
    reasons: int
    unreadable: bool


def read_shortfalls(store: Store) -> list[Shortfall]:
    """The rows say what is owed, so a malformed record counts as none."""
    with suppress(CorruptError):
        if stored := SHORTFALLS.read(store):
            return [shortfall for shortfall in stored.pages if shortfall.cause in CAUSES]
    return []


class ShortfallLog:
    """Adds one worker's part to the stored record. Any thread may call ``cut`` and ``get``."""

    def __init__(self, store: Store, pages: PageTable) -> None:
        self._store = store
        self._pages = pages
        self._shortfalls = {shortfall.key: shortfall for shortfall in read_shortfalls(store)}
        self._this_run: dict[int, Shortfall] = {}
        self._reported: deque[Shortfall] = deque()
        self._open: dict[int, Shortfall] = {}  # of visits whose results have yet to come

    def cut(self, shortfall: Shortfall) -> None:
        self._reported.append(shortfall)

    def get(self, key: int) -> Shortfall | None:
        return self._this_run.get(key) or self._shortfalls.get(key)

    def keys(self, cause: str) -> list[int]:
        return [key for key, shortfall in self._shortfalls.items() if shortfall.cause == cause]

    def counts(self) -> Counter[str]:
        """Count by cause the pages that this run has lost, and has not made up for."""
        return Counter(shortfall.cause for shortfall in self._this_run.values())

    def note(self, results: Iterable[_Result], now: float) -> None:
        while self._reported:
            shortfall = self._reported.popleft()
            (self._this_run if shortfall.url else self._open)[shortfall.key] = shortfall
        for result in results:
            if result.outcome != Outcome.FAILED:
                continue
            if result.key in self._open:
                self._this_run[result.key] = self._open.pop(result.key)
            elif result.unreadable or result.reasons:
                cause = SET_ASIDE if result.unreadable else UNDELIVERED
                self._this_run[result.key] = Shortfall(result.key, cause, now)

    def save(self, documents: dict[str, Any], *, last: bool) -> None:
        # Each worker writes all of its own every time, which mends what a race has lost.
        stored = {shortfall.key: shortfall for shortfall in read_shortfalls(self._store)}
        self._this_run = {key: x for key, x in self._this_run.items() if self._lasts(x)}
        # What is no page is yielded by every run, so a run that has not lost it has had it.
        earlier = {key: x for key, x in stored.items() if self._lasts(x) and not (last and x.url)}
        shortfalls = sorted((earlier | self._this_run).values(), key=lambda shortfall: shortfall.at)
        self._shortfalls = {shortfall.key: shortfall for shortfall in shortfalls[-MOST_SHORTFALLS:]}
        if self._shortfalls != stored:
            SHORTFALLS.put(documents, Shortfalls(list(self._shortfalls.values())))

    def _lasts(self, shortfall: Shortfall) -> bool:
        if shortfall.url:
            return True
        page = self._pages.peek(shortfall.key)
        if page is None:
            return self._pages.elsewhere > 0  # the worker that has it will tell
        return page["failures"] > 0 and not page["flags"] & Flag.GONE
