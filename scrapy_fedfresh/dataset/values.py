"""Items as plain data that keeps its dates and decimals, packed for the store or as JSON."""

import math
from base64 import b64encode
from collections import deque
from collections.abc import Callable, Mapping, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import msgpack

from scrapy_fedfresh.change.objects import Copy, attributes, is_plain, item_fields, walk
from scrapy_fedfresh.errors import CorruptError

Fields = dict[str, Any]

_MAX_LEVELS = 101  # the item, and a hundred within it
_MOST_JSON_BITS = 14_000  # Python neither writes nor reads an integer of over 4,300 digits

# By the number of its MessagePack extension: a type, and its ways to and from text.
_EXTENSIONS: dict[int, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    1: (datetime, datetime.isoformat, datetime.fromisoformat),
    2: (date, date.isoformat, date.fromisoformat),
    3: (time, time.isoformat, time.fromisoformat),
    4: (Decimal, Decimal.__str__, Decimal),
    5: (UUID, UUID.__str__, UUID),
    6: (int, hex, lambda text: int(text, 16)),
}
_KEPT = tuple(kind for kind, _, _ in _EXTENSIONS.values() if kind is not int)


def fields_of(item: Any) -> Fields:
    """Copy an item of any kind. Raise ``ValueError`` if it has no fields, or no end."""
    fields = walk(_plain, _MAX_LEVELS, item)
    if not isinstance(fields, dict):
        raise ValueError(f"a {type(item).__name__} has no fields")
    return fields


def pack(fields: Fields) -> bytes:
    data: bytes = msgpack.packb(fields, default=_to_extension, unicode_errors="surrogatepass")
    return data


def unpack(data: bytes) -> Fields:
    try:
        fields = msgpack.unpackb(data, ext_hook=_from_extension, unicode_errors="surrogatepass")
    except (ValueError, TypeError, LookupError, ArithmeticError):
        fields = None
    if not isinstance(fields, dict):
        raise CorruptError("A stored item is corrupt. Restore a backup.")
    return fields


def for_json(value: Any) -> Any:
    """Write dates and decimals as Scrapy's feeds do, bytes in Base64, and NaN as null."""
    if isinstance(value, dict):
        return {name: for_json(member) for name, member in value.items()}
    if isinstance(value, list):
        return [for_json(member) for member in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, int) and value.bit_length() > _MOST_JSON_BITS:
        return str(Decimal(value))
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, date | time):
        return value.isoformat()
    return str(value) if isinstance(value, _KEPT) else value


def _plain(value: Any, copy: Copy) -> Any:
    if type(value) is int or isinstance(value, _KEPT):
        return value
    if isinstance(value, Mapping):
        return {
            (name if type(name) is str else _name(name, value)): copy(member)
            for name, member in value.items()
        }
    if isinstance(value, (list, tuple, deque)):
        return list(map(copy, value))
    if isinstance(value, Set):
        return sorted(map(copy, value), key=repr)
    return copy(_simpler(value))


def _name(name: Any, mapping: Mapping[Any, Any]) -> str:
    """Keep ``1`` and ``"1"`` apart where a mapping has both."""
    text = str.__str__(str(name))
    return f"{text} ({type(name).__name__})" if text != name and text in mapping else text


def _simpler(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str):
        return str.__str__(value)  # its own method may return the subclass again
    base: Any
    for base in (int, float, bytes):
        if isinstance(value, base):
            return base(value)
    if (fields := item_fields(value)) is not None:
        return dict(fields)
    if hasattr(value, "tolist"):  # arrays and numpy's scalars
        return value.tolist()
    kind: type = type(value)
    has_text = any("__str__" in vars(base) for base in kind.__mro__[:-1])
    return attributes(value) if is_plain(kind) and not has_text else str(value)


def _to_extension(value: Any) -> Any:
    return next(
        msgpack.ExtType(number, to_text(value).encode())
        for number, (kind, to_text, _) in _EXTENSIONS.items()
        if isinstance(value, kind)
    )


def _from_extension(number: int, data: bytes) -> Any:
    return _EXTENSIONS[number][2](data.decode())
