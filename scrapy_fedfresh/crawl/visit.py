"""One visit to a page, as a state machine without I/O.

A visit is the fetch of a page together with its steps. It starts in ``FETCHING``. The page's
response decides its next state, and trouble in a step, a callback or a pipeline can only make that
worse. When its last request has ended, ``finish`` gives the one outcome that the state stands for.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING

from scrapy_fedfresh.frontier.outcomes import GONE_AFTER_MISSES
from scrapy_fedfresh.frontier.pages import Flag, Outcome

if TYPE_CHECKING:
    from scrapy.http import Response

    from scrapy_fedfresh.change import Comparison
    from scrapy_fedfresh.coordinator.messages import Lease


class State(Enum):
    FETCHING = auto()
    PARSING = auto()  # the callback's output is compared with the stored version
    CACHED = auto()  # Scrapy's HTTP cache answered, which says nothing of the site
    NOT_MODIFIED = auto()
    NOT_FOUND = auto()
    REMOVED = auto()
    FAILED = auto()
    BLOCKED = auto()  # the body was a login wall or a block page
    UNDELIVERED = auto()  # some of the output did not reach the user
    FINISHED = auto()


class Event(Enum):
    # The page's own response:
    BODY = auto()
    CACHE_HIT = auto()
    STATUS_304 = auto()
    STATUS_404 = auto()
    STATUS_410 = auto()
    # Whatever follows:
    ERROR = auto()  # the page or one of its steps could not be fetched
    BLOCK_PAGE = auto()
    OUTPUT_LOST = auto()  # a callback, a pipeline, a feed or the store failed


S, E = State, Event
#: An event that its state does not list is a bug, and raises.
TRANSITIONS: dict[State, dict[Event, State]] = {
    S.FETCHING: {
        E.BODY: S.PARSING,
        E.CACHE_HIT: S.CACHED,
        E.STATUS_304: S.NOT_MODIFIED,
        E.STATUS_404: S.NOT_FOUND,
        E.STATUS_410: S.REMOVED,
        E.ERROR: S.FAILED,
        E.OUTPUT_LOST: S.UNDELIVERED,
    },
    S.PARSING: {E.ERROR: S.FAILED, E.OUTPUT_LOST: S.UNDELIVERED, E.BLOCK_PAGE: S.BLOCKED},
    S.CACHED: {E.ERROR: S.FAILED, E.OUTPUT_LOST: S.UNDELIVERED},
    S.NOT_MODIFIED: {E.ERROR: S.FAILED, E.OUTPUT_LOST: S.UNDELIVERED},
    S.NOT_FOUND: {E.ERROR: S.NOT_FOUND, E.OUTPUT_LOST: S.NOT_FOUND},
    S.REMOVED: {E.ERROR: S.REMOVED, E.OUTPUT_LOST: S.REMOVED},
    S.FAILED: {E.ERROR: S.FAILED, E.OUTPUT_LOST: S.UNDELIVERED, E.BLOCK_PAGE: S.BLOCKED},
    S.BLOCKED: {E.ERROR: S.BLOCKED, E.OUTPUT_LOST: S.BLOCKED},
    S.UNDELIVERED: {E.ERROR: S.UNDELIVERED, E.OUTPUT_LOST: S.UNDELIVERED, E.BLOCK_PAGE: S.BLOCKED},
    S.FINISHED: {},
}


@dataclass(frozen=True, slots=True)
class Fetch:
    """The page's own response, and what is known of it before any callback has run."""

    response: Response
    at: float
    comparison: Comparison | None = None  # if it has a body to compare
    from_cache: bool = False  # and the site was not asked
    alias: bool = False  # another page emits the items of the URL that this one ended at
    target: int = 0  # the redirect target whose items this page emits


@dataclass(slots=True)
class Links:
    """The requests that a visit has yielded. The request classifier fills this in."""

    pages: set[int] = field(default_factory=set)
    arguments: dict[int, int] = field(default_factory=dict)  # digests, of pages that get data
    earlier_arguments: dict[int, int] = field(default_factory=dict)
    steps: set[int] = field(default_factory=set)
    has_steps: bool = False
    found_new_page: bool = False
    demotion: float = 1.0  # for linking to what a rule blocks


class Visit:
    """Without a lease, it stands for a request that is no page and belongs to none."""

    __slots__ = ("__weakref__", "_emitted", "_fetch", "_state", "key", "lease", "links")

    def __init__(self, key: int, lease: Lease | None = None) -> None:
        self.key = key
        self.lease = lease
        self.links = Links(earlier_arguments=lease.record.child_arguments() if lease else {})
        self._state = State.FETCHING
        self._fetch: Fetch | None = None
        self._emitted = False

    @property
    def state(self) -> State:
        return self._state

    @property
    def fetch(self) -> Fetch | None:
        return self._fetch

    @property
    def emitted(self) -> bool:
        """Whether any item has gone on to the pipelines."""
        return self._emitted

    @property
    def comparison(self) -> Comparison | None:
        return self._fetch.comparison if self._fetch else None

    @property
    def is_alias(self) -> bool:
        return self._fetch is not None and self._fetch.alias

    @property
    def is_revisit(self) -> bool:
        return self.had(Flag.FETCHED)

    @property
    def has_failed(self) -> bool:
        return self._state not in (S.FETCHING, S.PARSING, S.CACHED, S.NOT_MODIFIED)

    def had(self, flags: int) -> bool:
        """Say whether the page had any of these flags when it was leased."""
        return self.lease is not None and bool(self.lease.flags & flags)

    def receive(self, event: Event, fetch: Fetch) -> None:
        """Take the page's own response."""
        self.handle(event)
        self._fetch = fetch

    def handle(self, event: Event) -> None:
        try:
            self._state = TRANSITIONS[self._state][event]
        except KeyError:
            raise RuntimeError(f"A visit in {self._state} cannot take {event}") from None

    def emit(self) -> None:
        self._emitted = True

    def finish(self) -> Outcome:
        """End the visit, which can be done once."""
        if self._state is S.FINISHED or self.lease is None:
            raise RuntimeError("This visit has no outcome to give")
        state, self._state = self._state, S.FINISHED
        match state:
            case S.PARSING if not self.is_revisit:
                return Outcome.NEW
            case S.PARSING if self.comparison and self.comparison.differs():
                return Outcome.CHANGED
            case S.PARSING | S.NOT_MODIFIED:
                return Outcome.UNCHANGED
            case S.CACHED:
                return Outcome.CACHED
            case S.REMOVED:
                return Outcome.GONE
            case S.NOT_FOUND if (
                self.had(Flag.GONE) or self.lease.page["misses"] + 1 >= GONE_AFTER_MISSES
            ):
                return Outcome.GONE
            case _:
                return Outcome.FAILED
