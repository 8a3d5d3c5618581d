"""Nested values as flat fields, and as bytes that are the same in every process."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Set
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from ipaddress import IPv4Address, IPv6Address
from pathlib import PurePath
from types import FunctionType, MethodType
from typing import Any
from uuid import UUID

from xxhash import xxh32_intdigest

from scrapy_fedfresh.change.clock import matches_clock
from scrapy_fedfresh.change.detection import BYTES, Detection
from scrapy_fedfresh.change.objects import attributes, is_plain, item_fields
from scrapy_fedfresh.change.pdf import is_pdf, pdf_digest, undated

Path = tuple[str, ...]
#: The depth and index of each list on the way to a value.
Position = tuple[int, ...]
#: A path has several values when it leads through a list.
Fields = dict[Path, list[tuple[Position, Any]]]

#: The field that holds the name of a plain object's class.
CLASS = "__class__"

_MAX_DEPTH = 100
_MAX_OBJECTS = 50_000  # An object may lead to the whole of the program.
_RECENT_S = 5.0
_PLAIN = frozenset({str, int, float, bool, type(None)})
_SEQUENCES = (list, tuple, deque)
_PRINTABLE = (Decimal, Fraction, complex, timedelta, UUID, PurePath, IPv4Address, IPv6Address)


class IncomparableError(Exception):
    """A value cannot be compared. The message says what it is, never what it holds."""


class _Unreadable:
    def __init__(self, error: Exception) -> None:
        self.error = error


def flatten(value: object, detection: Detection) -> Fields:
    """The innermost values of ``value`` by path, less the ignored fields."""
    walk = _Walk(detection)
    walk.enter(value, (), (), 0)
    return walk.fields


class _Walk:
    __slots__ = ("_cycles", "_detection", "_entered", "_objects", "fields")

    def __init__(self, detection: Detection) -> None:
        self.fields: Fields = {}
        self._detection = detection
        # Where the values that are being walked, or that lead to a cycle, were met. Each is
        # kept, so that no other gets its id.
        self._entered: dict[int, tuple[Path, Position, object]] = {}
        self._cycles = 0
        self._objects = 0

    def enter(self, value: Any, path: Path, position: Position, depth: int) -> None:
        fields, detection = self.fields, self._detection
        if met := self._entered.get(id(value)):
            self._cycles += 1
            fields.setdefault((*path, CLASS), []).append((position, met[:2]))
            return
        try:
            entries = [(_name(key), inner) for key, inner in _entries(value) or ()]
            self._objects += bool(entries) and entries[0][0] == CLASS
            if depth > _MAX_DEPTH or self._objects > _MAX_OBJECTS:
                raise IncomparableError("it is nested too deeply or holds too many objects")
        except Exception as error:  # The spider's own classes run here.
            # Kept as a value that fails to encode, so that the fields beside it still count.
            fields.setdefault(path, []).append((position, _Unreadable(error)))
            return
        self._entered[id(value)], cycles = (path, position, value), self._cycles
        if entries:
            for name, inner in entries:
                inner_path = (*path, name)
                if detection.ignore_fields and detection.ignores(inner_path):
                    continue
                if type(inner) in _PLAIN:
                    fields.setdefault(inner_path, []).append((position, inner))
                else:
                    self.enter(inner, inner_path, position, depth + 1)
        elif isinstance(value, _SEQUENCES) and not _PLAIN.issuperset(map(type, value)):
            for index, inner in enumerate(value):
                self.enter(inner, path, (*position, len(path), index), depth + 1)
        else:
            fields.setdefault(path, []).append((position, value))
        if self._cycles == cycles:
            del self._entered[id(value)]


def without_noise(fields: Fields, detection: Detection) -> Fields:
    """``fields`` with what is ignored cut from strings, and each PDF as what it says."""
    return {
        path: [(position, _without_noise(value, detection)) for position, value in values]
        for path, values in fields.items()
    }


def may_hold_noise(fields: Fields, detection: Detection) -> bool:
    return detection.cuts or any(
        isinstance(value, bytes) and is_pdf(value)
        for values in fields.values()
        for _, value in values
    )


def _without_noise(value: Any, detection: Detection) -> Any:
    if isinstance(value, str):
        return detection.cut(value)
    if isinstance(value, bytes) and is_pdf(value) and detection.mode != "body":
        return pdf_digest(detection, value) or undated(value)
    if isinstance(value, _SEQUENCES):
        return [_without_noise(inner, detection) for inner in value]
    if isinstance(value, Set):
        return {detection.cut(inner) if isinstance(inner, str) else inner for inner in value}
    return value


def _name(key: object) -> str:
    return str.__str__(key) if isinstance(key, str) else _text(key)


def _entries(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """The keys and values of a mapping, an item or a plain object, and None for anything else."""
    if isinstance(value, (dict, Mapping)):
        return value.items()
    if isinstance(value, (*_SEQUENCES, date)):
        return None
    if (fields := item_fields(value)) is not None:
        return fields
    cls: type = type(value)
    if not is_plain(cls) or _has_own_text(value):
        return None
    return [(CLASS, cls.__name__), *sorted(attributes(value).items())]


def _has_own_text(value: object) -> bool:
    return isinstance(value, (_Unreadable, Set, Enum, *_PRINTABLE)) or any(
        hasattr(type(value), name) for name in ("unicode_string", "tolist")
    )


def encode(value: Any) -> bytes:
    """Bytes that differ for different values, and that ignore the order of sets and keys."""
    if isinstance(value, str):
        return b"s" + value.encode("utf-8", "surrogatepass")
    return _text(value).encode()


def _text(value: Any) -> str:
    if type(value) in _PLAIN:
        return hex(value) if type(value) is int else ascii(value)  # repr refuses huge integers.
    if isinstance(value, _SEQUENCES):
        return f"[{','.join(map(_text, value))}]"
    if isinstance(value, Set):
        return f"set({','.join(sorted(map(_text, value)))})"
    if (entries := _entries(value)) is not None:
        return f"map({','.join(sorted(map(_text, entries)))})"
    return _scalar_text(value)


def _scalar_text(value: Any) -> str:
    if isinstance(value, _Unreadable):
        raise value.error
    if isinstance(value, Enum):
        return _text(value.value)
    if isinstance(value, (date, time)):
        return f"time({value.isoformat()})"
    # pydantic's URL classes share no base across its versions.
    if isinstance(value, _PRINTABLE) or hasattr(value, "unicode_string"):
        return f"{type(value).__name__}({str(value)!a})"
    if isinstance(value, (bytes, bytearray, memoryview)):
        return f"bytes({value.hex()})"
    for base in (str, int, float):
        if isinstance(value, base):
            return _text(base(value))
    if hasattr(value, "tolist"):  # Arrays and numpy's scalars.
        return _text(value.tolist())
    # repr() is no way out: it may show an address, or leave out the part that changed.
    raise IncomparableError(f"it holds a value of type {type(value).__name__}")


def argument_digest(detection: Detection, value: object, now: float) -> int:
    """An unsigned 32-bit digest of a request's arguments, less noise and scrape times.

    What cannot be compared counts by its name or its type alone.
    """
    started, now = now - _RECENT_S, now + _RECENT_S
    fields = {
        path: [pair for pair in values if not matches_clock(pair[1], started, now, precise=True)]
        for path, values in flatten(value, detection).items()
    }
    return _digest(without_noise(fields, detection))


def version_digest(value: object) -> int:
    """A 32-bit digest other than 0. Unlike an argument, a version may well be the time."""
    return _digest(flatten(value, BYTES)) or 1


def _digest(fields: Fields) -> int:
    parts = [
        _text((path, position)).encode() + _encode_or_type(inner)
        for path, values in fields.items()
        for position, inner in values
    ]
    return xxh32_intdigest(b"\0".join(sorted(parts)))


def _encode_or_type(value: object) -> bytes:
    try:
        return encode(value)
    except Exception:
        named = value if isinstance(value, (type, FunctionType, MethodType)) else type(value)
        return named.__name__.encode()
