"""What the mirror needs of the crawl and of its dataset."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Protocol

from scrapy_fedfresh.dataset.mirror.schema import MOST_KEY_LENGTH
from scrapy_fedfresh.dataset.mirror.table import Place, row_key
from scrapy_fedfresh.storage.holds import Hold
from scrapy_fedfresh.storage.items import Entry, Head, ItemReader, entry_id


@dataclass(frozen=True)
class Project:
    """Tells a state that was lost from another project's of the same name."""

    name: str = ""
    root: str = ""  # empty if workers share the state, since each may have another


class Coverage(Enum):
    """How far the dataset can be taken for all that the site has."""

    PARTIAL = auto()  # the run goes on, or was cut short
    FAILING = auto()  # it has finished, but some pages have yet to answer
    WHOLE = auto()


class Survey(NamedTuple):
    #: By the key of each page that has items: when a fetch or a trusted hint last confirmed it, or
    #: 0 while its items are in question.
    confirmed_at: dict[int, float]
    coverage: Coverage


class Crawl(Protocol):
    """The mirror's thread calls these, and they may block."""

    @property
    def has_ended(self) -> bool: ...

    def survey(self, note_activity: Callable[[], None]) -> Survey:
        """Say what the state has committed of its pages, which takes long if they are many."""

    def may_remove(self, hold: Hold, lost: int, *, is_whole: bool) -> bool:
        """Judge a net loss of rows, and keep the hold on them for as long as it is too great."""

    def end_hold(self) -> None: ...


def head_of(reader: ItemReader) -> Head:
    head = reader.head()
    assert head is not None
    return head


def time_of(cursor: int, reader: ItemReader) -> float | None:
    """An event's time tells it from the one that has its cursor in another state."""
    if event := next(reader.events(cursor - 1, cursor), None):
        return event.at
    head = head_of(reader)
    return head.trimmed_at if cursor == head.first - 1 else None


def time_of_move(number: int, reader: ItemReader) -> float:
    """This does the same for a move. It is 0 if the move is not kept."""
    move = reader.moves([number]).get(number)
    return move.at if move else 0.0


def place_of(entry: Entry) -> Place:
    return Place(*entry.origin)


def added_at(entry: Entry, reader: ItemReader) -> float:
    """An earlier release did not keep this time, so the earliest that is known stands for it."""
    if entry.added_at:
        return entry.added_at
    events = reader.history(entry.key)
    adds = [event for event in events if event.op == "add"]
    return next((event.at for event in adds[-1:] + events), entry.at)


class EntryFinder:
    """Finds entries by their keys in the table, where a long one has been cut."""

    def __init__(self, reader: ItemReader) -> None:
        self._reader = reader
        self._cut: dict[str, int] | None = None

    def find(self, keys: Iterable[str]) -> dict[str, Entry]:
        entries = self._reader.entries(map(self._id, keys)).values()
        return {row_key(entry.key): entry for entry in entries}

    def _id(self, key: str) -> int:
        if len(key) < MOST_KEY_LENGTH:
            return entry_id(key)
        if self._cut is None:
            self._cut = {
                row_key(entry.key): number
                for entries in self._reader.all_entries()
                for number, entry in entries.items()
                if len(entry.key) >= MOST_KEY_LENGTH
            }
        return self._cut.get(key, 0)
