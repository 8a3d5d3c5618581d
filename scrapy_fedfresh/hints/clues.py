"""What a kind of hint is given, and what it gives back."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from scrapy_fedfresh.change.values import Fields, Path
from scrapy_fedfresh.model.columns import Rows


class Findings(NamedTuple):
    """What a fetch has shown of a page's items."""

    item: Fields | None  # if it has just one
    changed: Collection[Path]  # the fields that differ, unless they are slow ones
    lost_blocks: Collection[int]  # of text
    has_same_bytes: bool
    keeps_text: bool  # nearly all of its sentences are as they were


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


class Informant(Protocol):
    def clues(self, revisit: Revisit) -> Iterable[Clue]:
        """Say which other pages have probably changed too."""
