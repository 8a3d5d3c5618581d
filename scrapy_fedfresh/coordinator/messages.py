"""What passes between a crawl's event loop and the coordinator's thread."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from msgspec import Struct

from scrapy_fedfresh.change.faults import Fault
from scrapy_fedfresh.coordinator.merges import Merge
from scrapy_fedfresh.dataset.claims import Lookup, PageClaims
from scrapy_fedfresh.discovery.traps.detector import Sighting
from scrapy_fedfresh.frontier.queues import FreeSlots
from scrapy_fedfresh.graph.pages import Outcome
from scrapy_fedfresh.hints.announcements import Announcement
from scrapy_fedfresh.hints.cards import Card
from scrapy_fedfresh.hints.interface import Findings
from scrapy_fedfresh.hints.polls import Poll
from scrapy_fedfresh.hints.sources import Candidate, Source
from scrapy_fedfresh.storage.base import Change
from scrapy_fedfresh.storage.holds import Hold
from scrapy_fedfresh.storage.items import Event
from scrapy_fedfresh.storage.schema import PageRecord

# An operator's page has no stored request: only this byte, and perhaps the name of a callback.
ADDED = b"\0"
# The placeholder of a page that redirects to one without items.
REDIRECTED = 1


class Link(Struct, array_like=True, gc=False):
    """A page request that is new, or not the same as the stored one.

    Shards store links for each other, so add new fields at the end.
    """

    key: int
    url: str
    request: bytes
    arguments: int
    parent: int
    priority: int
    depth: int
    carries_data: bool
    differs: bool = False  # from what the same parent gave before, if anything
    tokens: int = 0
    callback: int = 0
    seed: bool = False
    newcomer: bool = False  # a revisit found it
    version: int = 0
    worth: float = 0.0
    relevance: int = 0
    barren: int = 0
    flags: int = 0
    mailed: bool = False  # another process may have yielded it


class Code(NamedTuple):
    """Digests of what decides a crawl's output, besides the site."""

    spider: int
    scope: int  # the settings that say which links are followed
    pipelines: int | None = None  # if there is a dataset, which holds what they make of items
    needs_context: bool = True  # pages may run without the spider having come through their parents


class Promotion(NamedTuple):
    """A more relevant link to a page that is yet to be fetched."""

    key: int
    relevance: int


class Listed(NamedTuple):
    """The sources that an index lists, or the settings if the parent is START."""

    parent: int
    sources: list[Candidate]
    is_complete: bool
    is_named: bool  # the settings lead to it


class LeftOut(NamedTuple):
    key: int
    url: str
    reason: str


@dataclass(slots=True)
class Lease:
    """A page that the crawler may fetch or reuse, and a copy of its row."""

    key: int
    url: str
    request: bytes
    record: PageRecord
    page: Any
    at: float = 0.0
    yielded: bool = False  # the spider has yielded the request in this process
    needs_body: bool = False  # other pages wait for its callback
    renewable: bool = False  # if it is refused, its ancestors may give a request that is not
    has_context: bool = False  # a context page of its host has run
    lacks_context: bool = False  # it is reused although a context page above it could not run
    repeated: bool = False  # this run has passed on its items already
    whole: bool = False  # it is part of a whole run
    reuse: bool = False  # it is not to be fetched
    last_chance: bool = False  # if its stored responses will not do, it is carried over
    responses: bytes | None = None  # the stored ones, if they may be needed and can be read
    source: Source | None = None  # if it is for one of the add-on's own sources, and no page
    flags: int = field(init=False)
    reasons: int = field(init=False)

    def __post_init__(self) -> None:
        self.flags, self.reasons = int(self.page["flags"]), int(self.page["reasons"])


class Effects(NamedTuple):
    """What a visit did that later pages could depend on."""

    names: frozenset[str]
    counters: frozenset[str]  # numbers on the spider that only went up
    leads: bool  # it may be the parent of another page
    differs: bool  # its bytes are not those of the last visit
    has_child: bool = True  # for certain


class Loss(Enum):
    CERTAIN = auto()  # no item is lost by it, or a review has dealt with that
    DECLARED = auto()  # the spider, robots.txt or the settings say that the page is gone
    MISSING = auto()  # by its status
    FAILING = auto()  # it has given nothing but errors for a long time
    EMPTY = auto()  # it has no items any more
    PARTIAL = auto()  # it has lost most of them, or one of their fields has come to harm
    LINKS = auto()  # it had links alone, and has none of them any more
    NEVER_HAD = auto()  # its first fetch gave no output at all


@dataclass(frozen=True, slots=True)
class Doubt:
    """A visit that stays open until the coordinator has judged its loss."""

    key: int
    loss: Loss
    placeholder: int = 0  # a digest of the text that the page shows in place of its items
    faults: dict[Fault, int] = field(default_factory=dict)  # each with its number of items
    fields: dict[Fault, str] = field(default_factory=dict)  # their names, where known
    at: float = 0.0
    is_first_sign: bool = False  # it is believed only if the next visit finds the same
    reused: bool = False


class Verdict(Enum):
    GONE = auto()
    CHANGE = auto()
    WAIT = auto()


@dataclass(slots=True)
class Result:
    """How a lease ended."""

    key: int
    at: float
    outcome: Outcome
    record: PageRecord
    columns: dict[str, Any] = field(default_factory=dict)
    set_flags: int = 0
    clear_flags: int = 0
    is_unheld: bool = False  # what it shows has been believed
    reasons: int = 0  # for another fetch
    changed: bool | None = None  # what to teach the model
    modified_at: float = 0.0  # the date that the page states, or 0
    change: Change | None = None
    is_of_prose: bool = False  # the change is to a field of running text
    #: The pages that it no longer links to, or None if its earlier links were not stored.
    dropped: Sequence[int] | None = ()
    effects: Effects | None = None  # if its callback has run
    not_modified: bool = False
    refused: bool = False
    incomplete: bool = False  # the version stands for an error, or for part of the body
    wakes: int = 0  # a redirect target that must emit for itself from now on
    unreadable: bool = False  # the stored request could not be made
    links: Collection[int] | None = None  # every page that it now links to, if that is known
    announcement: Announcement | None = None
    cards: dict[int, list[Card]] | None = None  # by linked page, unless they are as before
    findings: Findings | None = None
    steps: tuple[int, int] | None = None  # a change, digested by version and by bytes
    items: PageClaims | None = None
    gains: dict[str, int] | None = None  # in the number of its items, by class
    responses: bytes | None = None  # to be stored. Empty if the stored ones are out of date
    reused: bool = False  # it says nothing of the site, but only of what the spider makes of it
    falls_back: bool = False  # the fetch has failed, and the stored responses are to stand in
    sighting: Sighting | None = None  # if it bears on a trap


@dataclass(slots=True)
class RunReport:
    """News of the run's own visit, for its ``RunRecord``."""

    result: Result | None = None
    before: bytes = b""  # the claims that the result is a change of
    refills: int | None = None
    pipelines: int | None = None
    undelivered: dict[str, str] = field(default_factory=dict)
    delivered: list[str] = field(default_factory=list)


@dataclass
class Report:
    """Everything that happened on the event loop since the last report."""

    links: list[Link] = field(default_factory=list)
    cited: list[int] = field(default_factory=list)  # known pages that a new page links to
    strayed: list[Link] = field(default_factory=list)  # given up as too far from the topic
    promotions: list[Promotion] = field(default_factory=list)
    regraded: dict[int, int] = field(default_factory=dict)  # unfetched pages' relevance, by key
    polls: list[Poll] = field(default_factory=list)
    unpolled: list[int] = field(default_factory=list)  # sources whose leases were not used
    repolls: list[Lease] = field(default_factory=list)  # refused, and to be read again
    listed: list[Listed] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)  # that pages and robots.txt name
    adapters: list[int] = field(default_factory=list)  # in the settings, and 0 for other sources
    covered: dict[int, int] = field(default_factory=dict)  # pages, each with its change log or 0
    taken: list[Candidate] = field(default_factory=list)  # the spider fetches them as steps
    starts: list[int] = field(default_factory=list)
    has_started: bool = False  # every start request has been reported
    has_idled: bool = False  # the spider is idle, and has added nothing
    has_finished: bool = False  # nor does it wait for more
    reached: list[int] = field(default_factory=list)  # by the live requests of a whole run
    results: list[Result] = field(default_factory=list)
    run: list[RunReport] = field(default_factory=list)
    reused: list[int] = field(default_factory=list)  # and found to be just as stored
    carried: list[int] = field(default_factory=list)
    sent_back: list[int] = field(default_factory=list)  # their stored responses will not do
    postponed: list[int] = field(default_factory=list)  # to be reused later in the run
    unmade: list[int] = field(default_factory=list)  # only their parents can make their requests
    doubts: list[Doubt] = field(default_factory=list)
    renewals: list[Lease] = field(default_factory=list)  # refused, and to be fetched again
    returned: list[int] = field(default_factory=list)
    refused: list[int] = field(default_factory=list)  # leased pages that are not wanted after all
    emitting: dict[int, int] = field(default_factory=dict)  # each with its reason, after a crash
    delivered: list[int] = field(default_factory=list)
    lookups: list[Lookup] = field(default_factory=list)
    hosts: dict[str, Any] = field(default_factory=dict)
    documents: dict[str, Any] = field(default_factory=dict)
    merges: list[Merge[Any]] = field(default_factory=list)
    spent: int = 0

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def give_back(self, lease: Lease) -> None:
        (self.unpolled if lease.source else self.returned).append(lease.key)


@dataclass(frozen=True)
class Demand:
    """What the crawler can take now."""

    slots: FreeSlots
    reserved: int = 0
    starting: bool = False
    busy: bool = False  # visits are open, or the spider has yet to finish starting
    fetching: bool = False  # some of those visits are no reuses
    reuses: int = 0
    working: bool = False  # some of them wait for no verdict
    halted: bool = False  # Scrapy sends no more: it is closing, or too many responses wait
    events: bool = False  # something listens to the signals of items


@dataclass
class ItemNews:
    """What this worker's commits have done to the dataset."""

    counts: Counter[str] = field(default_factory=Counter)  # of events, by kind
    events: list[Event] = field(default_factory=list)
    conflicts: dict[str, list[str]] = field(default_factory=dict)  # URLs, by key


@dataclass(frozen=True)
class Reply:
    leases: list[Lease]
    more: bool  # pages wait only for their host to have room
    held: bool  # revisits have yet to be considered
    wake_at: float
    others_busy: bool = False
    hosts: dict[str, Any] = field(default_factory=dict)  # as other workers have left them
    targets: dict[int, int] = field(default_factory=dict)  # by the page that redirects to each
    freed_targets: list[tuple[int, int]] = field(default_factory=list)  # each after its former page
    left_out: list[LeftOut] = field(default_factory=list)
    sightings: list[Sighting] = field(default_factory=list)  # of traps, from the shards' mail
    verdicts: dict[int, Verdict] = field(default_factory=dict)
    #: By host, the faults for which a new page must wait, if it shows them.
    faults: dict[int, set[Fault]] = field(default_factory=dict)
    holds: list[Hold] = field(default_factory=list)  # those in force
    items: ItemNews = field(default_factory=ItemNews)
    lost: frozenset[int] = frozenset()  # leases that have passed to another worker
    heard_at: float = math.inf  # when that was last known, on the monotonic clock
    whole: bool = False  # a whole run is under way
    goes_on: bool = False  # it has more to do at once
    has_loose_roots: bool = False  # which only the end of the run can show to be unlinked
    resend_links: bool = False  # those lately sent to other shards may not have been stored
