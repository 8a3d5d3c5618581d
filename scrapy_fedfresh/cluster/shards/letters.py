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
from scrapy_fedfresh.hints.logs import LOG_ENTRY, LogReading
from scrapy_fedfresh.hints.sources import Source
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
    log: tuple[bytes, float, float, bool] | None = None  # the fields of a ``LogReading``

    def __post_init__(self) -> None:
        np.frombuffer(self.entries, ENTRY)
        np.frombuffer(self.log[0] if self.log else b"", LOG_ENTRY)

    @classmethod
    def of(cls, said: Announcement) -> Self:
        listing = cls(said.kind, said.entries.tobytes(), said.complete, said.read_at)
        if log := said.log:
            listing.log = (log.entries.tobytes(), log.since, log.previous_at, log.is_inventory)
        return listing

    @property
    def announcement(self) -> Announcement:
        entries = np.frombuffer(self.entries, ENTRY)
        log = LogReading(np.frombuffer(self.log[0], LOG_ENTRY), *self.log[1:]) if self.log else None
        return Announcement(self.kind, entries, self.complete, self.read_at, log)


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
    source: Source | None = None  # as it was before, if the visit was to no page

    @classmethod
    def of_source(cls, source: Source, said: Announcement) -> Self:
        blank = False, False, False, False, None, None, None
        return cls(source.key, source.host, said.read_at, *blank, Listing.of(said), source=source)

    def subjects(self) -> Rows:
        """Return the keys of the pages that it has news of."""
        carded = [key for key, cards in (self.cards or {}).items() if cards]
        keys = np.array([*(self.dropped or ()), *carded], np.int64)
        if not self.listing:
            return keys
        said = self.listing.announcement
        return np.append(keys, (said.log or said).entries["key"])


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
