"""What passes between a crawl's event loop and the coordinator's thread."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from scrapy_fedfresh.frontier.pages import Outcome
from scrapy_fedfresh.frontier.queues import FreeSlots
from scrapy_fedfresh.hints.announcements import Announcement
from scrapy_fedfresh.storage.base import Change
from scrapy_fedfresh.storage.schema import PageRecord

# An operator's page has no stored request: only this byte, and perhaps the name of a callback.
ADDED = b"\0"


@dataclass(slots=True)
class Link:
    """A page request that is new, or not the same as the stored one."""

    key: int
    url: str
    request: bytes
    arguments: int
    parent: int
    priority: int
    depth: int
    carries_data: bool
    differs: bool = False  # from what the same parent gave before
    seed: bool = False
    newcomer: bool = False  # a revisit found it
    version: int = 0
    worth: float = 0.0
    relevance: int = 0
    barren: int = 0
    flags: int = 0  # for a new page's row


class Promotion(NamedTuple):
    """A more relevant link to a page that is yet to be fetched."""

    key: int
    relevance: int


class LeftOut(NamedTuple):
    key: int
    url: str
    reason: str


@dataclass(slots=True)
class Lease:
    """A page that the crawler may fetch, and a copy of its row."""

    key: int
    url: str
    request: bytes
    record: PageRecord
    page: Any
    flags: int = field(init=False)

    def __post_init__(self) -> None:
        self.flags = int(self.page["flags"])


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
    changed: bool | None = None  # what to teach the model
    modified_at: float = 0.0  # when it changed, if the site can be believed
    change: Change | None = None
    dropped: list[int] = field(default_factory=list)  # children it no longer gives data to
    unreadable: bool = False  # the stored request could not be made
    links: Collection[int] | None = None  # every page that it now links to, if that is known
    announcement: Announcement | None = None
    steps: tuple[int, int] | None = None  # a change, digested by version and by bytes


@dataclass
class Report:
    """Everything that happened on the event loop since the last report."""

    links: list[Link] = field(default_factory=list)
    cited: list[int] = field(default_factory=list)  # known pages that a new page links to
    strayed: list[Link] = field(default_factory=list)  # given up as too far from the topic
    promotions: list[Promotion] = field(default_factory=list)
    #: The add-on's own sources that the settings (under START) or an index name now.
    own_sources: dict[int, list[int]] = field(default_factory=dict)
    starts: list[int] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    returned: list[int] = field(default_factory=list)
    refused: list[int] = field(default_factory=list)  # leased pages that are not wanted after all
    emitting: list[int] = field(default_factory=list)
    delivered: list[int] = field(default_factory=list)
    hosts: dict[str, Any] = field(default_factory=dict)
    documents: dict[str, Any] = field(default_factory=dict)
    spent: int = 0

    def __bool__(self) -> bool:
        return any(vars(self).values())


@dataclass(frozen=True)
class Demand:
    """What the crawler can take now."""

    room: FreeSlots
    reserved: int = 0
    starting: bool = False
    busy: bool = False  # visits are open, or the spider has yet to finish starting


@dataclass(frozen=True)
class Reply:
    leases: list[Lease]
    more: bool  # pages wait only for their host to have room
    held: bool  # revisits have yet to be considered
    wake_at: float
    others_busy: bool = False
    hosts: dict[str, Any] = field(default_factory=dict)  # as other workers have left them
    targets: dict[int, int] = field(default_factory=dict)  # by the page that redirects to each
    left_out: list[LeftOut] = field(default_factory=list)
