"""The cards that lists show of each page, and what has moved on them since its last fetch."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct
from xxhash import xxh32_intdigest

from scrapy_fedfresh.change.rows import split
from scrapy_fedfresh.graph.pages import PageTable
from scrapy_fedfresh.hints.cards import Card
from scrapy_fedfresh.hints.cards.values import DIGEST_BYTES, shows
from scrapy_fedfresh.model.columns import Hint, Rows
from scrapy_fedfresh.model.estimator.cues import GUESS

MOST_CARDS = 6  # of one page
MOST_MOVED = 16  # parts of one card
LONGEST_NAME = 80
#: The place of a card that its list has dropped. It may yet turn up on the next list page.
UNLISTED = -1

Cells = dict[int, bytes | None]


class StoredCard(Struct, array_like=True):
    """A card as one list last showed it. Add new fields at the end."""

    channel: int
    source: int = 0  # the list
    place: int = UNLISTED  # among the list's cards of this channel
    size: int = 0  # the number of those
    parts: dict[int, int] = {}  # digests of values, by digests of names
    vouches: bool = False  # it has been watched since before the page's last fetch
    moved: dict[int, str] = {}  # the names of parts, by their cues
    tries: int = 0  # fetches that may yet find the change
    excused: bool = False  # the last fetch may have found it already
    values: bytes = b""  # digests of its parts, in the form that they would have in an item
    #: The page's item is stored as a card that no list shows, with its values by field.
    fields: dict[str, bytes] = {}
    disagreements: list[int] = []  # with the item, that fetches have shown to mean nothing

    @property
    def value_set(self) -> set[bytes]:
        return set(split(self.values, DIGEST_BYTES))

    def differences(self, parts: dict[int, int]) -> set[int]:
        return {part for part, _ in self.parts.items() ^ parts.items()}

    def settle(self) -> None:
        self.moved, self.tries, self.excused = {}, 0, False


_DECODER = msgspec.msgpack.Decoder(list[StoredCard])


def channel_id(host: int, kind: str) -> int:
    """The top bit is that of sources, and the lowest tells pools of lists apart."""
    return _digest(kind, host) & 0x7FFF_FFFC | 2


def cue_id(channel: int, part: int) -> int:
    return channel << 32 | part


def reasoned_cue(seed: int, name: str) -> int:
    """Return a cue that is no guess, for a host or a channel."""
    return cue_id(channel_id(seed, name), 0) & ~GUESS


def field_id(channel: int, name: str) -> int:
    return _digest(name, channel)


def item_of(cards: Iterable[StoredCard]) -> dict[str, bytes]:
    return next((card.fields for card in cards if card.fields), {})


def disagreements(
    card: StoredCard, item: dict[str, bytes], shown: Collection[int]
) -> dict[int, str]:
    """Return the shown fields whose values a card lacks, by a digest that includes the value."""
    values = card.value_set
    return {
        xxh32_intdigest(value, field): name
        for name, value in item.items()
        if (field := field_id(card.channel, name)) in shown and value and not shows(values, value)
    }


def digests(card: Card) -> dict[int, int]:
    return {_digest(name): _digest(value) for name, value in card.parts.items()}


def moved_parts(card: Card, channel: int, parts: Iterable[int]) -> dict[int, str]:
    names = {_digest(name): name for name in card.parts}
    return {
        cue_id(channel, part): f"{card.kind} {names.get(part, '(a lost part)')}"[-LONGEST_NAME:]
        for part in parts
    }


def split_name(name: str, host: int, channel: int) -> tuple[str | None, str]:
    """Return the kind and the part that a moved part's name joins. One that was cut has no kind."""
    for at, character in enumerate(name):
        if character == " " and channel_id(host, name[:at]) == channel:
            return name[:at], name[at + 1 :]
    return None, name


def forerunner(cards: list[StoredCard], new: StoredCard) -> StoredCard | None:
    """Return the card that a new one carries on, which another list page may have shown."""
    alike = [card for card in cards if card.channel == new.channel]
    own = [card for card in alike if card.source == new.source]
    redesigned = [card for card in cards if card.place == UNLISTED and card.source == new.source]
    return min(
        own or alike or redesigned, key=lambda x: len(x.differences(new.parts)), default=None
    )


class CardTable:
    """The cards of the pages that one batch of results touches, by the pages' keys."""

    def __init__(self, pages: PageTable, read: Callable[[list[int]], dict[int, bytes]]) -> None:
        self._pages, self._read = pages, read
        self._stored: dict[int, bytes] = {}
        self._cards: dict[int, list[StoredCard]] = {}

    def __getitem__(self, key: int) -> list[StoredCard]:
        """Return the list to edit. A page that was not loaded has no cards."""
        return self._cards.setdefault(key, [])

    def get(self, key: int) -> Sequence[StoredCard]:
        return self._cards.get(key, ())

    @property
    def keys(self) -> list[int]:
        return list(self._cards)

    def load_rows(self, rows: Rows) -> None:
        keys = self._pages["key"][rows[self._pages["hint"][rows] & Hint.CARDED > 0]]
        if wanted := list(set(keys.tolist()).difference(self._cards)):
            self._stored |= (found := self._read(wanted))
            self._cards |= {key: unpack(found.get(key)) for key in wanted}

    def drain(self) -> Cells:
        """Return what must be written."""
        cells = {key: msgspec.msgpack.encode(x) if x else None for key, x in self._cards.items()}
        changed = {key: cell for key, cell in cells.items() if cell != self._stored.get(key)}
        self._stored, self._cards = {}, {}
        return changed


def unpack(cell: bytes | None) -> list[StoredCard]:
    """Malformed cards count as none, and are read again from their lists."""
    with suppress(msgspec.DecodeError):
        return _DECODER.decode(cell) if cell else []
    return []


def _digest(text: str, seed: int = 0) -> int:
    return xxh32_intdigest(text.encode(errors="replace"), seed)
