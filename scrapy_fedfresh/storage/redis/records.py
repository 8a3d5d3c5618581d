"""The Redis store's records as bytes. What is read may be damaged."""

import struct
import zlib
from collections.abc import Sequence
from typing import Any

import msgpack
import numpy as np

from scrapy_fedfresh.graph.pages import PAGE
from scrapy_fedfresh.model.columns import Records
from scrapy_fedfresh.storage.base import Detail

KEY = struct.Struct("<q")
MOST_LOG_BYTES = 256 * 2**20
_HEADER = struct.Struct("<II")
_TIMES = [name for name in PAGE.names or () if name.endswith("_at")]
_AMOUNTS = [name for name in PAGE.names or () if PAGE[name].kind == "f"]


def pack_request(url: str, request: bytes) -> bytes:
    """Store a URL once, although the request holds it too."""
    address = url.encode()
    at = request.find(address)
    rest = request if at < 0 else request[:at] + request[at + len(address) :]
    packed: bytes = msgpack.packb([address, at, rest])
    return packed


def is_blank(record: bytes) -> bool:
    """Say whether a record is that of a dropped page."""
    return len(record) == _HEADER.size and not _HEADER.unpack(record)[1]


def unpack_detail(record: bytes) -> Detail:
    """Read a page's record. A malformed one gives an empty request, which is set aside."""
    try:
        end = _HEADER.size + _HEADER.unpack_from(record)[1]
        address, at, rest = msgpack.unpackb(record[_HEADER.size : end])
        request = b"".join([rest] if at < 0 else [rest[:at], address, rest[at:]])
        return Detail(address.decode(), request, record[end:] or None)
    except (ValueError, TypeError, AttributeError, struct.error):
        return Detail("(a malformed record)", b"", None)


def pack_rows(pages: Records, ahead_s: float) -> list[bytes]:
    """Return each row's bytes, with its times on a clock that is so far ahead of ours."""
    rows: list[bytes] = _shifted(pages.copy(), ahead_s).view(f"V{PAGE.itemsize}").tolist()
    return rows


def joined(chunks: Sequence[Records]) -> Records:
    """Join rows as bytes. numpy would match and copy each field of each chunk, which is slow."""
    return np.frombuffer(bytearray().join(chunk.tobytes() for chunk in chunks), PAGE)


def for_use(pages: Records, ahead_s: float) -> Records:
    """Make stored rows finite, and put their times on our clock."""
    for name in _AMOUNTS:
        if not np.isfinite(pages[name]).all():
            np.nan_to_num(pages[name], copy=False, posinf=0, neginf=0)
    return _shifted(pages, -ahead_s)


def shift_host(state: dict[str, Any], by_s: float) -> dict[str, Any]:
    return {
        name: value + by_s if name.endswith(("_at", "_until")) and value else value
        for name, value in state.items()
    }


def deflate(data: bytes) -> bytes:
    return zlib.compress(data, 1)


def inflate(data: bytes) -> bytes:
    return zlib.decompressobj().decompress(data, MOST_LOG_BYTES)


def _shifted(pages: Records, by_s: float) -> Records:
    for name in _TIMES if by_s else ():
        pages[name][pages[name] != 0] += by_s
    return pages
