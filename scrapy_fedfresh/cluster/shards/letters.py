"""What shards tell each other. Letters are stored, so add new fields at the end."""

import logging
from collections.abc import Collection, Iterator, Sequence
from typing import Self, TypeVar

import msgpack
import msgspec
import numpy as np
from msgspec import Struct

from scrapy_fedfresh.dataset.claims import PageClaims
from scrapy_fedfresh.discovery.traps.detector import Sighting
from scrapy_fedfresh.hints.announcements import ENTRY, Announcement
from scrapy_fedfresh.hints.cards import Card
from scrapy_fedfresh.model.columns import Rows
from scrapy_fedfresh.storage.base import Change
from scrapy_fedfresh.storage.items import Doubt
from scrapy_fedfresh.storage.schema import to_plain

logger = logging.getLogger(__name__)
T = TypeVar("T")

# A shard's number is the address of links to its pages. These are the other two.
EVERYONE, LOG = "everyone", "log"


class Listing(Struct, array_like=True):
    """An ``Announcement``, with its entries as bytes."""

    kind: str
    entries: bytes
    complete: bool
    read_at: float

    def __post_init__(self) -> None:
        np.frombuffer(self.entries, ENTRY)

    @classmethod
    def of(cls, said: Announcement) -> Self:
        return cls(said.kind, said.entries.tobytes(), said.complete, said.read_at)

    @property
    def announcement(self) -> Announcement:
        entries = np.frombuffer(self.entries, ENTRY)
        return Announcement(self.kind, entries, self.complete, self.read_at)


class Reading(Struct, array_like=True):
    """What a visit says of other pages, for everyone."""

    key: int
    host: int
    at: float
    is_revisit: bool
    has_changed: bool  # its items
    unused: bool  # it only keeps the places of the fields after it
    alters_spider: bool  # which may now make other items of the pages under it
    links: Collection[int] | None
    dropped: Sequence[int] | None
    cards: dict[int, list[Card]] | None
    listing: Listing | None
    sighting: Sighting | None = None

    def subjects(self) -> Rows:
        """Return the keys of the pages that it has news of."""
        carded = [key for key, cards in (self.cards or {}).items() if cards]
        keys = np.array([*(self.dropped or ()), *carded], np.int64)
        return np.append(keys, self.listing.announcement.entries["key"]) if self.listing else keys


class LogEntry(Struct, array_like=True):
    """What a visit adds to the change log or to the dataset, which the first shard keeps."""

    change: Change | None = None
    claims: tuple[PageClaims, Doubt] | None = None


def pack(letter: object) -> bytes:
    packed: bytes = msgpack.packb(to_plain(letter), unicode_errors="surrogatepass")
    return packed


def unpack(data: bytes, kind: type[T]) -> Iterator[T]:
    """Yield the letters that were stored one after another."""
    unpacker = msgpack.Unpacker(
        unicode_errors="surrogatepass", strict_map_key=False, max_buffer_size=len(data) + 1
    )
    unpacker.feed(data)
    try:
        for plain in unpacker:
            yield msgspec.convert(plain, kind, builtin_types=[bytes])
    except (msgpack.UnpackException, msgspec.ValidationError, ValueError, TypeError) as error:
        logger.warning("A shard's mail is malformed (%s), and is dropped.", error)
