"""How the dataset is stored, and how it is read while a crawl may be writing to it.

Each event names the one before it for the same key, and each entry its latest. So any entry can be
taken back to an earlier cursor or time, and no reader needs a snapshot of the store.
"""

import math
import struct
from collections.abc import Iterable, Iterator
from typing import Literal, TypeVar

from msgspec import Struct
from msgspec.msgpack import Decoder, Encoder
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from scrapy_fedfresh.errors import reading
from scrapy_fedfresh.masking import masked
from scrapy_fedfresh.storage.base import Store, Table
from scrapy_fedfresh.storage.schema import Document

T = TypeVar("T")
Op = Literal["add", "change", "remove"]

EVENTS_PER_READ = 1000


class Head(Struct):
    """The dataset as a whole. Every commit that writes any of it writes this too."""

    #: The key's fields by the name of an item class, which is "" for all.
    key: dict[str, tuple[str, ...]]
    revision: int = 0
    first: int = 1  # the cursors of the events that are kept
    last: int = 0
    trimmed_at: float = 0.0  # the time of the latest event that is not
    moves: int = 0  # the number of the latest ``Move``
    items: int = 0
    doubts: int = 0
    conflicts: int = 0  # keys that pages give different items for
    keyless: int = 0  # items that lack their key
    unfilled: int = 0  # pages whose items have yet to come in
    fields: list[str] = []  # the top-level names seen, in their first order
    #: Pages have changed without it, so it does not know which of them yield an item.
    stale: bool = False
    refills: int = 0  # how often it has stopped being stale
    rekeying: bool = False  # its entries are under an earlier key
    #: By kind of page, the reviews that have read it and the removals that followed, with no move.
    unmoved: dict[str, tuple[int, int]] = {}
    moved: list[str] = []  # the kinds of page that items have moved to
    #: The first and the last cursor of each stretch of events whose signals have yet to fire.
    unsignalled: list[tuple[int, int]] = []


class Holder(Struct, array_like=True):
    """A page that yields an item."""

    page: int
    digest: int  # of the item as the spider yielded it
    #: As the pipelines left it: empty if it is the entry's value, and None if they dropped it.
    value: bytes | None = b""
    url: str = ""  # empty if it is the entry's

    def __post_init__(self) -> None:
        self.url = self.url and masked(self.url)


class Place(Struct, array_like=True):
    """Where a page is in an entry's reserve."""

    dropped: bool  # by the pipelines: such pages have a stack of their own
    index: int


class Entry(Struct, array_like=True):
    """All that is known of a key. After a removal it stays, without a value, for the history."""

    key: str
    value: bytes | None = None
    item_class: str = ""
    url: str = ""
    at: float = 0.0  # the time and the cursor of its latest event
    cursor: int = 0
    #: Those of a few of its pages, which ``dataset.holders`` chooses. The one whose value stands
    #: is first. Format 4 listed them all, and such an entry is shortened when it is next written.
    holders: list[Holder] = []
    digest: int = 0  # the spider's item that the value was made from
    emitted: int = 0  # the one that passed the pipelines last
    in_doubt: bool = False
    conflict: bool = False
    reserve: tuple[int, int] = (0, 0)  # how many other pages yield it, by ``Place.dropped``
    added_at: float = 0.0  # or 0 if that was before format 5

    def __post_init__(self) -> None:
        self.url = masked(self.url)

    @property
    def origin(self) -> tuple[int, str]:
        """The key and the URL of the page that yields it. The key is 0 while none does."""
        for holder in self.holders:
            if holder.value is not None:
                return holder.page, holder.url or self.url
        return 0, self.url


class Event(Struct, array_like=True):
    """Values are packed by ``dataset.values``."""

    cursor: int
    at: float
    op: Op
    key: str
    url: str
    before: bytes | None
    after: bytes | None
    fields: list[str]  # the top-level ones that a change has altered
    previous: int  # the cursor of this key's event before, or 0

    def __post_init__(self) -> None:
        self.url = masked(self.url)


class Move(Struct, array_like=True):
    """An entry's page or URL has changed, of which no event tells. Only the latest are kept."""

    at: float
    entry: int


class Doubt(Struct, array_like=True):
    """An entry that a page has let go, or that its pages disagree on."""

    page: int  # or 0 if any page may yield it
    since: float  # pages that were read before this prove nothing
    host: int = 0
    callbacks: tuple[int, ...] = ()  # of the lists that may lead to its next page
    shifts: bool = False  # its page has taken another item in its place
    is_forgotten: bool = False  # the user has had its page dropped, so no hold counts it


HEAD = Document("dataset", Head, "dataset")


class Delivery(Struct):
    """How far a target has followed the events."""

    target: str  # a digest of its address
    cursor: int = 0
    problem: str | None = None
    retry_at: float = 0.0  # it has asked to be left alone until then
    filled: int = 0  # the items that a fill under way has gone through
    #: A webhook gets the items as they were at this cursor, in place of the events up to it.
    fill_to: int = 0
    sending: int = 0  # the last cursor of a batch that a webhook may have got
    salt: bytes = b""  # keeps the ids of one state's batches apart from another's
    #: The problem will not pass by itself: the target is there, and turns its events down.
    refused: bool = False
    gone: bool = False  # a webhook has answered 410, and is asked no more
    set_aside: int = 0  # the events that a webhook has refused for good
    set_aside_examples: list[str] = []  # the keys of the latest
    #: A webhook's fill includes the removals after this cursor, which it has missed.
    removals_after: int | None = None
    errors: int = 0  # the server errors that a webhook has given since it last took an event

    @property
    def knows_removals_to(self) -> int:
        """Up to this cursor, a webhook has heard of each removal of an item that it had."""
        owed_after = self.fill_to if self.removals_after is None else self.removals_after
        return max(self.cursor, owed_after)


MIRROR = Document("mirror", Delivery, "record of the mirror")
WEBHOOK = Document("webhook", Delivery, "record of the webhook")

encode = Encoder().encode
_ENTRY, _EVENT, _DOUBT = Decoder(Entry), Decoder(Event), Decoder(Doubt)
_PLACE, _HOLDERS, _MOVE = Decoder(Place), Decoder(list[Holder]), Decoder(Move)
_PAGE_OF_ENTRY, _PLACE_OF_ENTRY = struct.Struct("<qq"), struct.Struct("<q?q")


def entry_id(key: str) -> int:
    return xxh3_64_intdigest(key.encode()) - 2**63


def place_cell(entry: int, page: int) -> int:
    """Return the number under which ``Table.HOLDERS`` has a page's ``Place``."""
    return xxh3_64_intdigest(_PAGE_OF_ENTRY.pack(entry, page)) - 2**63


def holders_cell(entry: int, place: Place) -> int:
    """Return the number under which ``Table.HOLDERS`` has the holders of the page at a place."""
    return xxh3_64_intdigest(_PLACE_OF_ENTRY.pack(entry, place.dropped, place.index)) - 2**63


def decode_place(cell: bytes) -> Place:
    with reading("dataset"):
        return _PLACE.decode(cell)


def decode_holders(cell: bytes) -> list[Holder]:
    with reading("dataset"):
        return _HOLDERS.decode(cell)


class ItemReader:
    """Every method blocks, and raises ``StateError`` if it cannot do its work."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def head(self) -> Head | None:
        """Return None if no crawl has had a key."""
        return HEAD.read(self._store)

    def entries(self, ids: Iterable[int]) -> dict[int, Entry]:
        return _decoded(_ENTRY, self._store.cells(Table.ENTRIES, list(ids)))

    def all_entries(self) -> Iterator[dict[int, Entry]]:
        return (_decoded(_ENTRY, cells) for cells in self._store.scan(Table.ENTRIES))

    def reserve_cells(self, numbers: Iterable[int]) -> dict[int, bytes]:
        return self._store.cells(Table.HOLDERS, list(numbers))

    def doubts(self) -> Iterator[dict[int, Doubt]]:
        return (_decoded(_DOUBT, cells) for cells in self._store.scan(Table.DOUBTS))

    def moves(self, numbers: Iterable[int]) -> dict[int, Move]:
        return _decoded(_MOVE, self._store.cells(Table.MOVES, list(numbers)))

    def events(self, after: int, last: int) -> Iterator[Event]:
        """Yield in order those of the events up to ``last`` that are still kept."""
        for start in range(after + 1, last + 1, EVENTS_PER_READ):
            cursors = range(start, min(start + EVENTS_PER_READ, last + 1))
            found = self._events(cursors)
            yield from (found[cursor] for cursor in cursors if cursor in found)

    def history(self, key: str) -> list[Event]:
        """Return the events of a key that are still kept, the oldest first."""
        entry = self.entries([entry_id(key)]).get(entry_id(key))
        events: list[Event] = []
        cursor = entry.cursor if entry else 0
        while event := self._events([cursor]).get(cursor):
            events.append(event)
            cursor = min(event.previous, cursor - 1)
        return events[::-1]

    def items(self, cursor: int, at: float = math.inf) -> Iterator[list[Entry]]:
        """Yield in chunks the entries that had a value at a cursor, and no later than ``at``."""
        for entries in self.as_of(cursor, at):
            yield [entry for entry in entries.values() if entry.value is not None]

    def as_of(self, cursor: int, at: float = math.inf) -> Iterator[dict[int, Entry]]:
        return (self.rewind(entries, cursor, at) for entries in self.all_entries())

    def rewind(
        self, entries: dict[int, Entry], cursor: int, at: float = math.inf
    ) -> dict[int, Entry]:
        """Give entries, in place, the values and cursors that they had earlier."""
        later = {x.cursor: n for n, x in entries.items() if x.cursor > cursor or x.at > at}
        while later:
            events, earlier = self._events(later), {}
            for event in events.values():
                if event.cursor > cursor or event.at > at:
                    number = later[event.cursor]
                    entries[number] = replace(
                        entries[number], value=event.before, cursor=event.previous, holders=[]
                    )
                    if 0 < event.previous < event.cursor:
                        earlier[event.previous] = number
            later = earlier
        return entries

    def _events(self, cursors: Iterable[int]) -> dict[int, Event]:
        return _decoded(_EVENT, self._store.cells(Table.EVENTS, list(cursors)))


def _decoded(decoder: Decoder[T], cells: dict[int, bytes]) -> dict[int, T]:
    with reading("dataset"):
        return dict(zip(cells, map(decoder.decode, cells.values()), strict=True))
