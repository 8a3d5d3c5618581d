"""Plain objects, whose attributes are all that there is to them."""

from contextlib import suppress
from functools import lru_cache
from types import BuiltinFunctionType, MemberDescriptorType, SimpleNamespace
from typing import Any

_HARMLESS = frozenset(
    {"__init__", "__repr__", "__str__", "__eq__", "__dict__", "__weakref__", "__annotate_func__"}
)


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
