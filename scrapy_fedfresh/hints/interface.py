"""What every kind of hint is told, and what it gives back."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from scrapy_fedfresh.change.values import Fields, Path
from scrapy_fedfresh.hints.cards import Card
from scrapy_fedfresh.model.columns import Bools, Records, Rows


class Findings(NamedTuple):
    """What a fetch has shown of a page's items."""

    item: Fields | None  # if it has just one
    changed: Collection[Path]  # the fields that differ, unless they are slow ones
    lost_blocks: Collection[int]  # of text
    has_same_bytes: bool
    keeps_text: bool  # nearly all of its sentences are as they were


class Visited(Protocol):
    """What is needed of the result of a visit."""

    at: float
    links: Collection[int] | None  # if they are known
    dropped: Sequence[int] | None
    cards: dict[int, list[Card]] | None  # by the pages that they lead to, unless they are as before


class Fetched(Visited, Protocol):
    findings: Findings | None


class Heard(Visited, Protocol):
    """A fetch by a worker that holds another shard."""

    is_revisit: bool
    has_changed: bool


class Fetches(NamedTuple):
    """A batch of fetches that the frontier has yet to record."""

    rows: Rows
    pages: Records  # as they were before
    found: Records
    visits: Sequence[Fetched]
    are_revisits: Bools  # they have shown a page that had been seen before


@dataclass(slots=True)
class Revisit:
    """A fetch that has found a page's items changed, or that a hint said would."""

    row: int
    at: float
    links: Collection[int]
    has_changed: bool = True
    has_dropped_links: bool = False
    called_by: Collection[str] = ()  # the names of its cues
    findings: Findings | None = None  # None if it was another worker's
    surprise: float = 0.0  # from 0 to 1, by the page's history
    was_vouched_for: bool = False  # by a hint that is trusted, and has been silent


class Clue(NamedTuple):
    """Pages that have probably changed. All clues with one cue share their trust."""

    rows: Rows
    cue: int
    name: str  # for the user


class HintKind:
    """A kind of hint overrides the events that it has a use for."""

    def appear(self, rows: Rows) -> None:
        """Take in new pages."""

    def before(self, fetches: Fetches) -> None:
        """Take in fetches, while the rows still show what had been said of their pages."""

    def hear(self, visits: Sequence[tuple[int, Heard]]) -> None:
        """Take in other workers' fetches, each with its row."""

    def after(self, rows: Rows) -> None:
        """Act, now that the fetches of these pages have been recorded."""

    def disown(self, parent: int, rows: Rows) -> None:
        """Note that a page no longer links to these."""

    def clues(self, revisit: Revisit) -> Iterable[Clue]:
        """Say which other pages have probably changed too."""
        return ()
