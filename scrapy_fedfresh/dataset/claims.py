"""What a visit says of its page's items, and the part of that which its page record keeps."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass, field

#: In place of an entry's id: an item that lacks its key, and one that was dropped as well.
KEYLESS, DISCARDED = 0, 1

_CLAIM = struct.Struct("<qq")


@dataclass(slots=True)
class Claim:
    """A page yields an item. It has just been through the pipelines, unless it ``was`` known."""

    digest: int  # of the item as the spider yielded it, or 0 if it cannot be compared
    entry: int = KEYLESS
    was: int = 0  # the digest under which its entry knows it
    key: str = ""
    value: bytes | None = None  # unless the pipelines dropped it
    item_class: str = ""
    fields: tuple[str, ...] = ()


@dataclass(slots=True)
class PageClaims:
    """The entries that a visit has news for. An empty list lets go of one."""

    page: int
    url: str
    at: float
    claims: dict[int, list[Claim]]
    more_keyless: int = 0
    shifts: bool = False  # it has taken other items in place of those that it lets go


@dataclass(slots=True)
class Lookup:
    """Digests of items. The coordinator fills in the entries for which they were last emitted."""

    digests: list[int]
    entries: dict[int, int] = field(default_factory=dict)


def pack_claims(claims: Iterable[tuple[int, int]]) -> bytes:
    return b"".join([_CLAIM.pack(*claim) for claim in claims])


def unpack_claims(data: bytes) -> list[tuple[int, int]]:
    """Return the digest and the entry of each item."""
    return list(_CLAIM.iter_unpack(data))
