"""One visit to a page, as a state machine without I/O.

A visit is the fetch or the reuse of a page with its steps. It starts in ``FETCHING``, and the
page's response decides its next state. A state in which the page would lose its items is left only
by the coordinator's verdict. In the end, ``finish`` gives the outcome that the state stands for.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING

from scrapy.exceptions import CloseSpider

from scrapy_fedfresh.graph.pages import Flag, Outcome
from scrapy_fedfresh.graph.reasons import OVERRULING

if TYPE_CHECKING:
    from scrapy.http import Response

    from scrapy_fedfresh.change import Comparison
    from scrapy_fedfresh.change.faults import Fault
    from scrapy_fedfresh.coordinator.messages import Lease
    from scrapy_fedfresh.crawl.responses.stored import Recording, StoredResponses


class State(Enum):
    FETCHING = auto()
    PARSING = auto()  # the spider's output is compared with the stored version
    CACHED = auto()  # Scrapy's HTTP cache answered, which says nothing of the site
    NOT_MODIFIED = auto()
    UNAVAILABLE = auto()  # an error, unless the spider makes something of it
    MISSING = auto()  # a 404 or a 410, likewise
    REFUSED = auto()  # its session may have ended, or its stored response will not do
    EMPTY = auto()  # it has lost its items
    HELD = auto()  # its items may have come to harm, and are held back
    LEAVING = auto()  # the spider or the user says that it is gone
    GONE = auto()
    FAILED = auto()
    UNDELIVERED = auto()  # some of the output did not reach the user
    FINISHED = auto()


class Event(Enum):
    # The page's own response:
    BODY = auto()
    CACHE_HIT = auto()
    STATUS_304 = auto()
    NOT_FOUND = auto()
    BAD_STATUS = auto()  # or a download that failed
    # Whatever follows:
    OUTPUT = auto()  # the spider has yielded something
    REFUSAL = auto()
    NO_ITEMS = auto()
    HOLD = auto()
    PAGE_GONE = auto()
    ERROR = auto()  # the page or one of its steps could not be fetched
    OUTPUT_LOST = auto()  # a callback, a pipeline, a feed or the store failed
    # The coordinator's verdict:
    IS_GONE = auto()
    HAS_CHANGED = auto()


S, E = State, Event


def _moves(state: State, moves: dict[Event, State]) -> dict[Event, State]:
    """Whatever a state does not list, the events that steps can cause leave it as it is."""
    return dict.fromkeys((E.OUTPUT, E.HOLD, E.PAGE_GONE, E.ERROR, E.OUTPUT_LOST), state) | moves


_TROUBLE = {E.ERROR: S.FAILED, E.OUTPUT_LOST: S.UNDELIVERED, E.PAGE_GONE: S.LEAVING}
#: An event that its state does not list is a bug, and raises.
TRANSITIONS: dict[State, dict[Event, State]] = {
    state: _moves(state, moves)
    for state, moves in {
        S.FETCHING: {
            **_TROUBLE,
            E.BODY: S.PARSING,
            E.CACHE_HIT: S.CACHED,
            E.STATUS_304: S.NOT_MODIFIED,
            E.NOT_FOUND: S.MISSING,
            E.BAD_STATUS: S.UNAVAILABLE,
            E.REFUSAL: S.REFUSED,
        },
        S.PARSING: {**_TROUBLE, E.REFUSAL: S.REFUSED, E.NO_ITEMS: S.EMPTY, E.HOLD: S.HELD},
        S.CACHED: _TROUBLE,
        S.NOT_MODIFIED: _TROUBLE,
        S.UNAVAILABLE: {**_TROUBLE, E.OUTPUT: S.PARSING},
        S.MISSING: {E.OUTPUT: S.PARSING, E.PAGE_GONE: S.LEAVING, E.IS_GONE: S.GONE},
        S.REFUSED: {E.REFUSAL: S.REFUSED},
        S.EMPTY: {E.REFUSAL: S.REFUSED, E.IS_GONE: S.GONE, E.HAS_CHANGED: S.PARSING},
        S.HELD: {E.REFUSAL: S.REFUSED, E.PAGE_GONE: S.LEAVING},
        S.LEAVING: {E.IS_GONE: S.GONE},
        S.GONE: {},
        S.FAILED: {
            E.REFUSAL: S.FAILED,
            E.OUTPUT_LOST: S.UNDELIVERED,
            E.PAGE_GONE: S.LEAVING,
            E.IS_GONE: S.GONE,
        },
        S.UNDELIVERED: {E.REFUSAL: S.UNDELIVERED},
    }.items()
} | {S.FINISHED: {}}


@dataclass(frozen=True, slots=True)
class Fetch:
    """The page's own response, and what is known of it before any callback has run."""

    response: Response
    at: float
    comparison: Comparison | None = None  # if it has a body to compare
    from_cache: bool = False  # and the site was not asked
    alias: bool = False  # another page emits the items of the URL that this one ended at
    target: int = 0  # the redirect target whose items this page emits
    not_modified: bool = False  # the site answered 304, and the stored body stands in
    is_error: bool = False  # its status, or the lack of one, says that this is not the page


@dataclass(slots=True)
class Links:
    """The requests that a visit has yielded. The request classifier fills this in."""

    pages: set[int] = field(default_factory=set)
    arguments: dict[int, int] = field(default_factory=dict)  # digests, of pages that get data
    earlier_arguments: dict[int, int] = field(default_factory=dict)
    earlier_pages: frozenset[int] | None = None  # unless they were never stored
    led_to: list[str] = field(default_factory=list)  # the URLs of pages that hang from this one
    has_child: bool = False  # for certain, which a page in another worker's shard is not
    steps: set[int] = field(default_factory=set)
    has_steps: bool = False
    found_new_page: bool = False
    demotion: float = 1.0  # for linking to what a rule blocks


@dataclass(slots=True)
class Trace:
    """What a visit did besides giving output, as far as that can be seen."""

    effects: set[str] = field(default_factory=set)
    counters: dict[str, tuple[int, int]] = field(default_factory=dict)  # from and to
    parsed: bool = False  # a callback has been given the page
    sent_cookies: bool = False
    beyond_body: bool = False  # its items do not follow from its body alone
    conditional_failed: bool = False
    harmless: set[Fault] = field(default_factory=set)  # as the coordinator has found
    has_output: bool = False  # the spider has yielded something
    was_cut_short: bool = False  # by ``CloseSpider``, so it says nothing of what it lacks
    was_left_alone: bool = False  # robots.txt forbids it, or it is out of today's scope
    has_left_record: bool = False  # it is a reuse, and has taken a step that is not stored


class Visit:
    """Without a lease, it stands for a request that is no page and belongs to none."""

    def __init__(self, key: int, lease: Lease | None = None) -> None:
        self.key = key
        self.lease = lease
        self.links, self.trace = Links(), Trace()
        if lease and (lease.record.links or not lease.page["outlinks"]):
            self.links.earlier_pages = frozenset(lease.record.linked_pages())
        if lease:
            self.links.earlier_arguments = lease.record.child_arguments()
        self.stored: StoredResponses | None = None
        self.recording: Recording | None = None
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
    def is_source(self) -> bool:
        """Whether it is for hints alone, and so a matter for ``sources/visits.py``."""
        return self.lease is not None and self.lease.source is not None

    @property
    def is_reuse(self) -> bool:
        return self.lease is not None and self.lease.reuse

    @property
    def has_failed(self) -> bool:
        return self._state not in (S.FETCHING, S.PARSING, S.CACHED, S.NOT_MODIFIED)

    @property
    def passes_items(self) -> bool:
        return self._state not in (S.NOT_MODIFIED, S.REFUSED, S.HELD, S.LEAVING)

    @property
    def is_refreshed(self) -> bool:
        """Whether the user has asked for this visit, which overrules every guess."""
        return self.is_for(OVERRULING)

    @property
    def had_only_links(self) -> bool:
        """Whether the stored version has links, and neither items nor a notice in their place."""
        page = self.lease.page if self.lease else None
        if page is None or self.had(Flag.HAS_ITEMS | Flag.GONE):
            return False
        return bool(page["outlinks"] and not page["notice"])

    @property
    def is_first_sign(self) -> bool:
        """Whether the page's last visit found it in order."""
        page = self.lease.page if self.lease else None
        return page is not None and self.is_revisit and not (page["misses"] or page["notice"])

    @property
    def may_lack_context(self) -> bool:
        """Whether a session that has ended could explain what the visit found."""
        return self.lease is not None and self.lease.renewable and self.lease.has_context

    def had(self, flags: int) -> bool:
        """Say whether the page had any of these flags when it was leased."""
        return self.lease is not None and bool(self.lease.flags & flags)

    def is_for(self, reasons: int) -> bool:
        """Say whether the page had any of these reasons when it was leased."""
        return self.lease is not None and bool(self.lease.reasons & reasons)

    def receive(self, event: Event, fetch: Fetch) -> None:
        """Take the page's own response."""
        self.handle(event)
        self._fetch = fetch

    def handle(self, event: Event) -> None:
        try:
            self._state = TRANSITIONS[self._state][event]
        except KeyError:
            raise RuntimeError(f"A visit in {self._state} cannot take {event}") from None

    def raised(self, error: BaseException) -> None:
        """Take an exception of the spider's. ``CloseSpider`` is its way to end a run."""
        if isinstance(error, CloseSpider):
            self.trace.was_cut_short = True
        else:
            self.handle(Event.OUTPUT_LOST)

    def emit(self) -> None:
        self._emitted = True

    def finish(self) -> Outcome:
        """End the visit, which can be done once."""
        if self._state is S.FINISHED or self.lease is None:
            raise RuntimeError("This visit has no outcome to give")
        state, self._state = self._state, S.FINISHED
        match state:
            case S.PARSING if not self.is_revisit or self.had(Flag.REPORTED_GONE):
                return Outcome.NEW
            case S.PARSING if self.comparison and self.comparison.differs():
                return Outcome.CHANGED
            case S.PARSING | S.NOT_MODIFIED:
                return Outcome.UNCHANGED
            case S.CACHED:
                return Outcome.CACHED
            case S.GONE:
                return Outcome.GONE
            case _:
                return Outcome.FAILED
