"""What is remembered of a page's last delivered version."""

import struct
from contextlib import suppress
from typing import Self

import msgspec
from msgspec.structs import astuple, replace

from scrapy_fedfresh.frontier.pages import Outcome

HISTORY_LENGTH = 8
_VISIT = struct.Struct("<IB")
_CHILD = struct.Struct("<qI")
_CHANGED, _BLIND = bytes([Outcome.CHANGED]), bytes([Outcome.FAILED, Outcome.CACHED])


class PageRecord(msgspec.Struct, array_like=True):
    """The order of the fields is part of the stored format. Add new ones at the end."""

    version: bytes | None = None
    body: int = 0  # a hash of the response's bytes
    code: int = 0  # a hash of the spider's code that parsed them
    etag: bytes | None = None
    last_modified: bytes | None = None
    final_url: str | None = None  # where redirects led; the validators belong to it
    unchecked: int = 0  # 304s since the last full response
    children: bytes = b""  # each child's key, and a digest of the arguments that it was given
    history: bytes = b""
    volatile: bytes = b""  # what differs, for as long as the page changes on every fetch

    def pack(self) -> bytes:
        return msgspec.msgpack.encode(self if self.volatile else astuple(self)[:-1])

    @classmethod
    def unpack(cls, data: bytes | None) -> Self:
        """A malformed record counts as none, so the page's items are emitted again."""
        with suppress(msgspec.DecodeError, ValueError):
            record = msgspec.msgpack.decode(data or b"\x90", type=cls)
            if not (len(record.children) % _CHILD.size or len(record.history) % _VISIT.size):
                return record
        return cls()

    def child_arguments(self) -> dict[int, int]:
        return dict(_CHILD.iter_unpack(self.children))

    def set_child_arguments(self, digests: dict[int, int]) -> None:
        self.children = b"".join(_CHILD.pack(*child) for child in digests.items())

    def revalidated(self) -> Self:
        """Return the record after a 304."""
        return replace(self, unchecked=self.unchecked + 1, volatile=b"")

    def visits(self) -> list[tuple[int, Outcome]]:
        return [(at, Outcome(outcome)) for at, outcome in _VISIT.iter_unpack(self.history)]

    def changes_in_a_row(self) -> int:
        """Count the latest fetches that found a change, passing over those that saw nothing."""
        outcomes = self.history[_VISIT.size - 1 :: _VISIT.size].translate(None, _BLIND)
        return len(outcomes) - len(outcomes.rstrip(_CHANGED))

    def add_visit(self, at: float, outcome: Outcome) -> None:
        history = self.history + _VISIT.pack(int(at), outcome)
        self.history = history[-HISTORY_LENGTH * _VISIT.size :]
