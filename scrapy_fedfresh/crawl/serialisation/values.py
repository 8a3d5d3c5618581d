"""MessagePack for the values that spiders attach to requests.

A value comes back with the type it had, or is refused when it is packed. Unpacking imports
nothing that the data names and runs no constructor, as the data may come from a shared store. For
the same reason an object is stored only if its class has no methods that such data could misuse.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import IntEnum
from functools import cache, partial
from types import FunctionType, MethodType
from typing import Any, Protocol
from uuid import UUID
from zoneinfo import ZoneInfo, available_timezones

import msgpack
from scrapy import Item

from scrapy_fedfresh.change.objects import (
    Copy,
    TooDeepError,
    attributes,
    instance_dict,
    is_record,
    slots,
    walk,
)
from scrapy_fedfresh.crawl.scrapy_internals import item_state, item_without_init

# Ends cycles when packing, and keeps nested extensions from exhausting the C stack when unpacking.
MAX_DEPTH = 32


class Unserialisable(Exception):  # noqa: N818
    """A request, or a value in it, cannot be stored and rebuilt faithfully."""


class Unreadable(Exception):  # noqa: N818
    """Stored data cannot be turned back into a request."""


class _Extension(IntEnum):
    TUPLE = 1
    SET = 2
    FROZENSET = 3
    BIG_INT = 4
    DECIMAL = 5
    DATETIME = 6
    DATE = 7
    TIME = 8
    TIMEDELTA = 9
    UUID = 10
    ITEM = 11
    RECORD = 12
    CODE = 13


class CodeNames(Protocol):
    """The functions, methods and classes that a value may refer to."""

    def name(self, code: Any) -> str: ...

    def find(self, name: str) -> Any: ...


def pack(value: Any, code: CodeNames | None = None) -> bytes:
    """Serialise *value*, or raise :exc:`Unserialisable`."""
    try:
        return _dump(walk(partial(_flatten, code), MAX_DEPTH, value))
    except TooDeepError:
        reason = f"a value contains itself, or is nested over {MAX_DEPTH} deep"
        raise Unserialisable(reason) from None


def unpack(data: bytes, code: CodeNames | None = None) -> Any:
    """Rebuild what :func:`pack` was given, or raise :exc:`Unreadable`."""
    try:
        return _load(data, 0, code)
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
        raise Unreadable(f"the data is malformed: {error!r}") from error


def class_path(cls: type) -> str:
    """Return the name under which :func:`loaded_class` finds *cls*."""
    path = f"{cls.__module__}:{cls.__qualname__}"
    if look_up(path) is not cls:
        raise Unserialisable(f"the class {path} cannot be found by its name")
    return path


def loaded_class(path: str) -> type:
    """Find a class among the modules that are already imported."""
    found = look_up(path)
    if not isinstance(found, type):
        raise Unreadable(f"{path!r} is not a loaded class")
    return found


def look_up(path: str) -> object:
    """Find ``module:name`` among the modules that are already imported."""
    module, _, qualified_name = path.partition(":")
    found: object = sys.modules.get(module)
    for name in qualified_name.split("."):
        # getattr() would let a lazy module import something.
        found = getattr(found, "__dict__", {}).get(name)
    return found


def _dump(flat: Any) -> bytes:
    data: bytes = msgpack.packb(flat, unicode_errors="surrogatepass")
    return data


def _flatten(code: CodeNames | None, value: Any, copy: Copy) -> Any:
    """Turn *value* into one of MessagePack's own types, or into an extension."""
    kind = type(value)
    if kind is dict:
        return {copy(key): copy(member) for key, member in value.items()}
    if isinstance(value, str) and kind.__module__.startswith("lxml."):
        return str(value)
    if code and isinstance(value, FunctionType | MethodType | type):
        return msgpack.ExtType(_Extension.CODE, _dump([code.name(value)]))
    extension, parts = _take_apart(value)
    flat = list(map(copy, parts))
    if kind is set or kind is frozenset:
        flat.sort(key=_dump)  # Equal sets give equal bytes, whatever the hash seed.
    return msgpack.ExtType(extension, _dump(flat))


def _take_apart(value: Any) -> tuple[_Extension, Any]:
    kind: type = type(value)
    if kind in _SPLITTERS:
        extension, split = _SPLITTERS[kind]
        return extension, split(value)
    # Without attributes it is a marker, which a copy would not equal.
    if _field_names(kind) is None and is_record(kind) and (state := attributes(value)):
        return _Extension.RECORD, (class_path(kind), state)
    fields = _item_fields(value)
    return _Extension.ITEM, (class_path(kind), fields)


def _split_clock(value: datetime | time) -> tuple[str, int, str | None]:
    """Keep a ``zoneinfo`` zone by name, and any other as the offset in force."""
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    return value.isoformat(), value.fold, zone if zone and zone in _zone_names() else None


def _join_clock(kind: type[datetime | time], text: str, fold: int, zone: str | None) -> Any:
    value = kind.fromisoformat(text).replace(fold=fold)
    if zone is None:
        return value
    if zone not in _zone_names():
        raise Unreadable(f"the time zone {zone!r} is unknown")
    return value.replace(tzinfo=ZoneInfo(zone))


_zone_names = cache(available_timezones)


def _field_names(cls: type) -> list[str] | None:
    """Return the declared fields of an item class, and None for any other class."""
    if issubclass(cls, Item):
        return list(cls.fields)
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
    elif hasattr(cls, "__attrs_attrs__"):
        names = [field.name for field in cls.__attrs_attrs__]
    else:
        return None
    # With its own __new__, as when it extends dict, a class has state beyond its fields.
    return names if cls.__new__ is object.__new__ else None


def _item_fields(item: Any) -> dict[str, Any]:
    kind = type(item).__qualname__
    names = _field_names(type(item))
    if names is None:
        raise Unserialisable(f"a value of type {kind} cannot be stored")
    if isinstance(item, Item):
        fields, undeclared = item_state(item)
    else:
        fields = {name: getattr(item, name) for name in names if hasattr(item, name)}
        undeclared = getattr(item, "__dict__", {}).keys() - names
    if undeclared:
        raise Unserialisable(f"a {kind} has attributes that are not fields: {sorted(undeclared)}")
    return fields


def _build_item(path: str, fields: dict[str, Any]) -> Any:
    cls = loaded_class(path)
    names = _field_names(cls)
    if names is None:
        raise Unreadable(f"{path} is not an item class")
    if unknown := fields.keys() - names:
        raise Unreadable(f"{path} has no field {unknown.pop()!r}")
    if issubclass(cls, Item):
        return item_without_init(cls, fields)
    instance: object = object.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(instance, name, value)  # The class may be frozen.
    return instance


def _build_record(path: str, state: dict[str, Any]) -> Any:
    cls = loaded_class(path)
    if not is_record(cls):
        raise Unreadable(f"{path} is not a class that only holds data")
    instance: object = cls.__new__(cls)  # type: ignore[call-overload]
    for name, value in state.items():
        if slot := slots(cls).get(name):
            slot.__set__(instance, value)
        elif cls.__dictoffset__:
            instance_dict(instance)[name] = value
        else:
            raise Unreadable(f"{path} has no attribute {name!r}")
    return instance


_SPLITTERS: dict[type, tuple[_Extension, Callable[[Any], Any]]] = {
    tuple: (_Extension.TUPLE, list),
    set: (_Extension.SET, list),
    frozenset: (_Extension.FROZENSET, list),
    int: (_Extension.BIG_INT, lambda number: [hex(number)]),
    Decimal: (_Extension.DECIMAL, lambda number: [str(number)]),
    datetime: (_Extension.DATETIME, _split_clock),
    date: (_Extension.DATE, lambda day: [day.toordinal()]),
    time: (_Extension.TIME, _split_clock),
    timedelta: (_Extension.TIMEDELTA, lambda span: [span.days, span.seconds, span.microseconds]),
    UUID: (_Extension.UUID, lambda uuid: [uuid.hex]),
}

_JOINERS: dict[int, Callable[..., Any]] = {
    _Extension.TUPLE: lambda *members: members,
    _Extension.SET: lambda *members: set(members),
    _Extension.FROZENSET: lambda *members: frozenset(members),
    _Extension.BIG_INT: lambda text: int(text, 16),
    _Extension.DECIMAL: Decimal,
    _Extension.DATETIME: partial(_join_clock, datetime),
    _Extension.DATE: date.fromordinal,
    _Extension.TIME: partial(_join_clock, time),
    _Extension.TIMEDELTA: timedelta,
    _Extension.UUID: UUID,
    _Extension.ITEM: _build_item,
    _Extension.RECORD: _build_record,
}


def _load(data: bytes, depth: int, code: CodeNames | None) -> Any:
    return msgpack.unpackb(
        data,
        ext_hook=partial(_load_extension, depth + 1, code),
        strict_map_key=False,
        unicode_errors="surrogatepass",
    )


def _load_extension(depth: int, code: CodeNames | None, extension: int, data: bytes) -> Any:
    if depth > MAX_DEPTH:
        raise Unreadable(f"a value is nested over {MAX_DEPTH} deep")
    if code and extension == _Extension.CODE:
        return code.find(*_load(data, depth, code))
    if extension not in _JOINERS:
        raise Unreadable(f"the extension type {extension} is unknown")
    return _JOINERS[extension](*_load(data, depth, code))
