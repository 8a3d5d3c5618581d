"""What is remembered of a page's last delivered version."""

import struct
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import get_type_hints

import msgpack

from scrapy_fedfresh.frontier.pages import Outcome

HISTORY_LENGTH = 8
_VISIT = struct.Struct("<IB")
_GIFT = struct.Struct("<qI")
_CHANGED, _BLIND = bytes([Outcome.CHANGED]), bytes([Outcome.FAILED, Outcome.CACHED])


@dataclass(slots=True)
class PageRecord:
    """The order of the fields is part of the stored format. Add new ones at the end."""

    version: bytes | None = None
    body: int = 0  # a hash of the response's bytes
    code: int = 0  # a hash of the spider's code that parsed them
    etag: bytes | None = None
    last_modified: bytes | None = None
    final_url: str | None = None  # where redirects led; the validators belong to it
    unchecked: int = 0  # 304s since the last full response
    gifts: bytes = b""  # the data given to each child, as its key and a digest
    history: bytes = b""
    unrest: bytes = b""  # what differs, for as long as the page changes on every fetch

    def pack(self) -> bytes:
        values = [getattr(self, name) for name in _TYPES]
        packed: bytes = msgpack.packb(values if self.unrest else values[:-1])
        return packed

    @classmethod
    def unpack(cls, data: bytes | None) -> "PageRecord":
        """Read a memo. A malformed one counts as none, so the page's items are emitted again."""
        with suppress(ValueError, TypeError):
            memo = cls(*msgpack.unpackb(data or b"\x90"))
            typed = all(isinstance(getattr(memo, name), kind) for name, kind in _TYPES.items())
            if typed and not (len(memo.gifts) % _GIFT.size or len(memo.history) % _VISIT.size):
                return memo
        return cls()

    def given(self) -> dict[int, int]:
        return dict(_GIFT.iter_unpack(self.gifts))

    def give(self, gifts: dict[int, int]) -> None:
        self.gifts = b"".join(_GIFT.pack(*gift) for gift in gifts.items())

    child_arguments, set_child_arguments = given, give  # STOPGAP

    @property
    def volatile(self) -> bytes:  # STOPGAP
        return self.unrest

    @volatile.setter
    def volatile(self, value: bytes) -> None:
        self.unrest = value

    def revalidated(self) -> "PageRecord":
        """Return the record after a 304."""
        return replace(self, unchecked=self.unchecked + 1, unrest=b"")

    def visits(self) -> list[tuple[int, Outcome]]:
        return [(at, Outcome(outcome)) for at, outcome in _VISIT.iter_unpack(self.history)]

    def changes_in_a_row(self) -> int:
        """Count the latest fetches that found a change, passing over those that saw nothing."""
        outcomes = self.history[_VISIT.size - 1 :: _VISIT.size].translate(None, _BLIND)
        return len(outcomes) - len(outcomes.rstrip(_CHANGED))

    def add_visit(self, at: float, outcome: Outcome) -> None:
        history = self.history + _VISIT.pack(int(at), outcome)
        self.history = history[-HISTORY_LENGTH * _VISIT.size :]


_TYPES = get_type_hints(PageRecord)
