"""What every store offers. Calls block, so a crawl makes them off the event loop."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Protocol

import numpy as np

from scrapy_fedfresh.frontier.outcomes import OBSERVATION
from scrapy_fedfresh.graph.pages import PAGE
from scrapy_fedfresh.model.columns import Records

MOST_OBSERVATIONS = 100_000
MOST_CHANGES = 1_000_000


class Table(StrEnum):
    """Each holds bytes under signed 64-bit numbers. The names are part of the stored format."""

    ENTRIES = "item_entries"
    EVENTS = "item_events"
    DIGESTS = "item_digests"
    DOUBTS = "item_doubts"
    HOLDERS = "item_holders"
    MOVES = "item_moves"
    RESPONSES = "responses"
    DICTIONARIES = "dictionaries"
    CARDS = "cards"
    SOURCES = "sources"
    SPLITS = "splits"
    SHARED = "shared"


DATASET_TABLES = tuple(table for table in Table if table.startswith("item_"))
#: Writes to tables. None deletes.
Cells = defaultdict[Table, dict[int, bytes | None]]


class Outdated(Exception):  # noqa: N818
    """Nothing of a batch was written, since what it expected no longer holds."""

    def __init__(self, lost: list[int]) -> None:
        self.lost = lost  # those of its claimed pages that another worker has taken over


@dataclass(frozen=True, slots=True)
class Detail:
    """The part of a page that is read only when it is fetched."""

    url: str
    request: bytes
    record: bytes | None  # a packed ``PageRecord``


@dataclass(frozen=True, slots=True)
class Change:
    """One entry of the change log."""

    at: float
    url: str
    event: str
    items_added: int = 0
    items_removed: int = 0
    fields: Sequence[str] = ()

    def values(self) -> tuple[Any, ...]:
        return self.at, self.url, self.event, self.items_added, self.items_removed, self.fields


@dataclass(frozen=True, slots=True)
class Allowance:
    rate: float
    capacity: float
    balance: float  # to start from, if the store has none


@dataclass(frozen=True, slots=True)
class Presence:
    """What the other workers on a shared store need to know of this one."""

    spent: int  # requests sent since the last batch
    reserved: int  # leases that are yet to be paid for
    busy: bool  # it may still add work
    budget: Allowance | None
    note: bytes = b""  # the others get it as it is


@dataclass(frozen=True)
class News:
    """What the other workers on a shared store have done."""

    pages: Records  # the rows that they wrote, oldest first
    hosts: dict[str, Any]
    rejected: list[int]  # pages of ours that were not written, since another holds or wrote them
    leased: list[int]
    tokens: float | None  # the budget's balance, less what they have reserved
    others: int
    others_busy: bool
    death: bool
    began_at: float  # when the first of the present workers joined
    run: str  # the same for them all, until one dies
    notes: Sequence[bytes] = ()
    last_mail: int = 0
    journal: int = 0  # the number of the last commit that wrote rows or hosts
    size: int = 0  # the pages that are stored


@dataclass
class Batch:
    """Writes that take effect together or not at all. A ``DROPPED`` row deletes its page."""

    pages: Records = field(default_factory=lambda: np.empty(0, PAGE))
    requests: dict[int, tuple[str, bytes]] = field(default_factory=dict)
    records: dict[int, bytes] = field(default_factory=dict)  # packed ``PageRecord``s
    observations: Records = field(default_factory=lambda: np.empty(0, OBSERVATION))
    changes: list[Change] = field(default_factory=list)
    hosts: dict[str, Any] = field(default_factory=dict)  # each a ``HostRecord``
    documents: dict[str, Any] = field(default_factory=dict)
    released: list[int] = field(default_factory=list)
    orders_done: list[str] = field(default_factory=list)
    cells: Cells = field(default_factory=lambda: defaultdict(dict))
    mail: dict[str, bytes] = field(default_factory=dict)  # for other shards, by address
    mail_done: int = 0  # mail before this number is deleted
    # A shared store takes the batch only if these documents are unchanged, and these pages ours.
    expected: dict[str, Any] = field(default_factory=dict)
    claimed: list[int] = field(default_factory=list)
    # For a copy of another state: how many earlier changes its log no longer holds.
    changes_skipped: int = 0
    presence: Presence | None = None

    def __bool__(self) -> bool:
        # A sharded store asks this of each shard's part, and a test for ``Sized`` is slow.
        return any(len(part) for part in vars(self).values() if hasattr(part, "__len__"))

    def withdraw(self, tables: Sequence[Table]) -> None:
        """Take out the writes that rested on what was expected."""
        for name in self.expected:
            del self.documents[name]
        for table in tables:
            self.cells.pop(table, None)
        self.expected, self.claimed = {}, []


class Store(Protocol):
    """One named state. Every method raises ``StateError`` if it cannot do its work."""

    @property
    def shards(self) -> int:
        """The number of parts that the pages are divided into."""

    @property
    def is_shared(self) -> bool:
        """Whether several workers may write to it at once."""

    def pages(self) -> Iterator[Records]:
        """Yield every page's row, in chunks."""

    def details(self) -> Iterator[tuple[int, Detail]]:
        """Yield every page's key and detail."""

    def find(self, keys: Sequence[int]) -> dict[int, tuple[Records, Detail]]:
        """Return those pages that are stored, each as an array of its one row, and its detail."""

    def cells(self, table: Table, numbers: Sequence[int]) -> dict[int, bytes]:
        """Return those of a table's values that are stored."""

    def scan(self, table: Table) -> Iterator[dict[int, bytes]]:
        """Yield a whole table in chunks. Commits may come between them."""

    def documents(self) -> dict[str, Any]:
        """Return every named value."""

    def lease(self, keys: Sequence[int], *, paid: bool = True) -> dict[int, Detail]:
        """Claim pages until a batch releases them or this process dies.

        A shared store leaves out those that another worker holds, and if they are to be
        ``paid`` for, those that the budget cannot.
        """

    def news(self) -> News | None:
        """Return what commits have learned of other workers since the last call, if anything."""

    def take_turn(self, host: str, hold_s: float, *, holding: bool = False) -> float:
        """Keep other workers off a host for ``hold_s`` and return 0, or say how long to wait.

        A worker that is ``holding`` the turn sets its end anew. Any thread may call this.
        """

    def expect(self, hosts: Records) -> None:
        """Prepare an empty store for pages of these hosts."""

    def last_commit_at(self) -> float | None:
        """Say when the state was last written before it was opened, if the store has a clock."""

    def grow_impatient(self) -> None:
        """Stop waiting long for a store that is away. Any thread may call this."""

    def commit(self, batch: Batch) -> None:
        """Write a batch, and trim the observation and change logs, or raise ``Outdated``."""

    def document(self, name: str) -> Any:
        """Return a small named value, or None."""

    def hosts(self) -> dict[str, Any]:
        """Return what was stored for each host."""

    def host(self, name: str) -> Any:
        """Return what was stored for one host, or None."""

    def observations(self, most: int) -> Records:
        """Return the newest observations, oldest first."""

    def observation_count(self) -> int:
        """Return the length of the observation log."""

    def changes(self, after: int = 0) -> Iterator[tuple[int, Change]]:
        """Yield the change log with each entry's number, from the one after ``after``."""

    def last_change(self) -> int:
        """Return the number of the change log's last entry, or 0."""

    def post(self, orders: Sequence[bytes]) -> None:
        """Leave orders for a crawl, all or none. A store that was opened to read may do this."""

    def next_order(self) -> tuple[str, bytes] | None:
        """Return the oldest order and its name. Only one of several workers is given it."""

    def has_orders(self) -> bool:
        """Say whether any order is yet to be done."""

    def has_workers(self) -> bool:
        """Say whether another process has the state open to write."""

    def close(self) -> None:
        """Let go of the state."""
