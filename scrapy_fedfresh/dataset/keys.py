"""An item's key, as text: ``A1`` of one field, ``A1|red`` of two, and ``Product:A1`` by class."""

import json
from collections.abc import Sequence
from typing import Any

from scrapy_fedfresh.dataset.options import KeySetting
from scrapy_fedfresh.dataset.values import Fields, for_json

_ESCAPES = str.maketrans({"\\": "\\\\", "|": "\\|"})


def key_of(setting: KeySetting, fields: Fields, *classes: type) -> str | None:
    """Return None if every part of the key is empty. The first class that is named decides."""
    name = "" if "" in setting else _class_name(setting, classes)
    if name is None:
        return None
    parts = [_text(_value_at(fields, path)) for path in setting[name]]
    return join(name, parts) if any(parts) else None


def join(class_name: str, parts: Sequence[str]) -> str:
    key = parts[0] if len(parts) == 1 else "|".join(part.translate(_ESCAPES) for part in parts)
    # Neither a store nor a database takes lone surrogates, and PostgreSQL takes no NUL.
    key = key.replace("\0", "\\x00").encode(errors="backslashreplace").decode()
    return f"{class_name}:{key}" if class_name else key


def describe(setting: KeySetting) -> str:
    return json.dumps(setting.get("") or setting)


def _class_name(setting: KeySetting, classes: Sequence[type]) -> str | None:
    for kind in classes:
        for base in kind.__mro__:
            for name in (base.__name__, f"{base.__module__}.{base.__qualname__}"):
                if name in setting:
                    return name
    return None


def _value_at(fields: Fields, path: str) -> Any:
    if path in fields:
        return _unwrapped(fields[path])
    value: Any = fields
    for name in path.split("."):
        value = _unwrapped(value.get(name)) if isinstance(value, dict) else None
    return value


def _unwrapped(value: Any) -> Any:
    """An ``ItemLoader`` puts every value in a list."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _text(value: Any) -> str:
    if not isinstance(value, str):
        value = for_json(value)
    if isinstance(value, str):
        return value if value.strip() else ""
    if value is None or value in ([], {}):
        return ""
    return json.dumps(value, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
