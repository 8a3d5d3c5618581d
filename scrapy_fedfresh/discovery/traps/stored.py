"""The stored form of what is known of traps and session ids."""

from typing import Self

import msgspec

from scrapy_fedfresh.discovery.traps.detector import StoredTraps
from scrapy_fedfresh.discovery.traps.session_ids import StoredSessionIds
from scrapy_fedfresh.errors import reading, require_format

FORMAT = 2


class _Head(msgspec.Struct):
    format: int


class Guesses(msgspec.Struct):
    format: int = FORMAT
    traps: StoredTraps = msgspec.field(default_factory=StoredTraps)
    session_ids: StoredSessionIds = msgspec.field(default_factory=StoredSessionIds)

    def pack(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def unpack(cls, data: bytes | None) -> Self:
        """Format 1 cut on less evidence, so what it holds is learned anew."""
        with reading("record of crawler traps"):
            if data is None or (found := msgspec.json.decode(data, type=_Head).format) == 1:
                return cls()
            require_format("The stored record of crawler traps", found, FORMAT)
            return msgspec.json.decode(data, type=cls)


def merge_guesses(
    before: bytes | None, mine: bytes, stored: bytes, *, pooled: bool = False
) -> bytes:
    """Add what one worker has learned since ``before`` to what is stored."""
    old, own, theirs = map(Guesses.unpack, (before, mine, stored))
    return Guesses(
        traps=theirs.traps.merged(old.traps, own.traps, pooled=pooled),
        session_ids=theirs.session_ids.merged(old.session_ids, own.session_ids),
    ).pack()
