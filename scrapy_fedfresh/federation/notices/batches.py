"""Notices as they are on the board: encrypted, padded, and tied to one host and day."""

import struct
from collections.abc import Iterator

import numpy as np

from scrapy_fedfresh.federation.crypto import derive_key, seal, unseal
from scrapy_fedfresh.federation.messages import PeerError
from scrapy_fedfresh.hints.notices import NOTICE, Word
from scrapy_fedfresh.model.columns import Records

VERSION = b"\x01"
SIZES = (2048, 512, 128, 32, 8)  # in notices
#: Clocks that differ by more than this are told apart.
CLOCK_SLACK_S = 60.0
#: A half-precision number can hold no longer a wait.
OLDEST_S = 60_000.0

# When it was sent, and how far the sender's clock was then ahead of the board's.
_HEADER = struct.Struct("<df")
_PACKED = np.dtype([("tag", "<i8"), ("word", "u1"), ("age_s", "<f2"), ("span_s", "<f4")])
_OVERHEAD = len(VERSION) + 16 + _HEADER.size
_LENGTHS = {_OVERHEAD + size * _PACKED.itemsize for size in SIZES}


class BatchError(PeerError):
    """Its message is the name under which such batches are counted."""


class Feed:
    """One host's batches of one day."""

    def __init__(self, circle_key: bytes, host: int, day: int) -> None:
        secrets = derive_key(circle_key, b"notices", struct.pack("<Iq", host, day), size=52)
        self.name = f"notices:{secrets[:12].hex()}"
        self._key, self._host = secrets[12:44], host
        self._mask = int.from_bytes(secrets[44:], signed=True)

    def pack(self, notices: Records, now: float, ahead_s: float) -> Iterator[bytes]:
        """Yield the frames. Times are rounded so that none claims to be later than it was."""
        packed = np.zeros(len(notices), _PACKED)
        packed["tag"], packed["word"] = notices["key"] ^ self._mask, notices["word"]
        age_s = np.maximum(now - notices["until"], 0).astype(np.float16)
        packed["age_s"] = np.nextafter(age_s, np.float16(np.inf))
        packed["span_s"] = np.maximum(now - packed["age_s"].astype(float) - notices["since"], 0)
        while len(packed):
            size = next((size for size in SIZES if size <= len(packed)), SIZES[-1])
            body = packed[:size].tobytes().ljust(size * _PACKED.itemsize, b"\0")
            yield VERSION + seal(self._key, _HEADER.pack(now, ahead_s) + body)
            packed = packed[size:]

    def unpack(self, frame: bytes, now: float, ahead_s: float) -> Records:
        """Return the notices in a frame, on the clock of its reader."""
        if frame and not frame.startswith(VERSION):
            raise BatchError("other_release")
        if len(frame) not in _LENGTHS:
            raise BatchError("wrong_size")
        try:
            plain = unseal(self._key, frame[len(VERSION) :])
        except PeerError:
            raise BatchError("forged") from None
        sent_at, their_ahead_s = _HEADER.unpack_from(plain)
        packed = np.frombuffer(plain, _PACKED, offset=_HEADER.size)
        packed = packed[packed["word"] != Word.NOTHING]
        times_s = np.concatenate([packed["age_s"], packed["span_s"], [sent_at]], dtype=float)
        is_sound = np.isfinite([*times_s[-1:], their_ahead_s, times_s.sum()]).all()
        if not (is_sound and times_s.min() >= 0 and (packed["word"] <= Word.GONE).all()):
            raise BatchError("malformed")
        # A clock that is ahead would vouch for time to come. One that is behind vouches for less.
        if their_ahead_s - ahead_s > CLOCK_SLACK_S:
            sent_at -= their_ahead_s - ahead_s
        if sent_at > now + CLOCK_SLACK_S:
            raise BatchError("from_the_future")
        notices = np.zeros(len(packed), NOTICE)
        notices["key"], notices["host"] = packed["tag"] ^ self._mask, self._host
        notices["word"] = packed["word"]
        notices["until"] = min(sent_at, now) - packed["age_s"].astype(float)
        notices["since"] = notices["until"] - packed["span_s"]
        return notices
