"""What a spider's values hold: the fields of items, and the attributes of plain objects.

``walk`` copies a value into what MessagePack takes, both for the dataset and for stored requests.
Each of the two brings its own conversions, which are its stored format.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from types import BuiltinFunctionType, MemberDescriptorType, SimpleNamespace
from typing import Any

from itemadapter import ItemAdapter

#: Copies a member of the value that is being converted.
Copy = Callable[[Any], Any]

_SCALARS = frozenset({type(None), bool, float, str, bytes})
_NAMES = frozenset({str})
_NATIVE_INTS = range(-(2**63), 2**64)
_HARMLESS = frozenset(
    {"__init__", "__repr__", "__str__", "__eq__", "__dict__", "__weakref__", "__annotate_func__"}
)


class TooDeepError(ValueError):
    """A value has more levels than its format allows."""


def walk(convert: Callable[[Any, Copy], Any], levels: int, value: Any) -> Any:
    """Copy scalars, lists and dicts of names, and have ``convert`` replace any other value."""
    kind = type(value)
    if kind in _SCALARS or (kind is int and value in _NATIVE_INTS):
        return value
    if not levels:
        raise TooDeepError("a value contains itself, or is nested too deeply")
    levels -= 1
    if kind is list:
        return [x if type(x) in _SCALARS else walk(convert, levels, x) for x in value]
    if kind is dict and _NAMES.issuperset(map(type, value)):
        return {
            name: x if type(x) in _SCALARS else walk(convert, levels, x)
            for name, x in value.items()
        }
    return convert(value, partial(walk, convert, levels))


def item_fields(value: Any) -> list[tuple[Any, Any]] | None:
    """The names and values of an item's fields, or None if it is no item."""
    if not ItemAdapter.is_item(value):
        return None
    # The adapter does not list a pydantic model's extra fields.
    extra = getattr(value, "__pydantic_extra__", None) or {}
    adapter = ItemAdapter(value)
    return [(name, adapter[name]) for name in adapter] + list(extra.items())


@lru_cache(maxsize=1024)
def is_plain(cls: type) -> bool:
    """Whether a class has a ``__dict__`` or slots, and no base in C that may hold more."""
    bases = [vars(base) for base in cls.__mro__ if base not in (object, SimpleNamespace)]
    return all(
        not isinstance(base.get("__new__"), BuiltinFunctionType)
        and (cls.__dictoffset__ or "__slots__" in base)
        for base in bases
    ) and (cls is not object)


@lru_cache(maxsize=1024)
def is_record(cls: type) -> bool:
    """Whether a plain class only holds data: it has no property, and no method to speak of."""
    bases = [vars(base) for base in cls.__mro__ if base not in (object, SimpleNamespace)]
    return (
        type(cls) is type
        and is_plain(cls)
        and all(
            name in _HARMLESS
            or isinstance(member, MemberDescriptorType)
            or not (callable(member) or hasattr(type(member), "__get__"))
            for base in bases
            for name, member in base.items()
        )
    )


def attributes(value: object) -> dict[str, Any]:
    """The attributes that are set on a plain object, read without running any of its code."""
    cls: type = type(value)
    found = dict(instance_dict(value))
    for name, slot in slots(cls).items():
        with suppress(AttributeError):
            found[name] = slot.__get__(value)
    return found


def instance_dict(value: object) -> dict[str, Any]:
    return object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else {}


@lru_cache(maxsize=1024)
def slots(cls: type) -> dict[str, MemberDescriptorType]:
    return {
        name: member
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    }
