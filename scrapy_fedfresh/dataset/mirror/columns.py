"""The names and types of the mirror's columns, and values in the form that each type takes."""

import json
import math
import re
from collections.abc import Callable, Collection
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import IntFlag
from functools import cache
from itertools import count
from typing import Any

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from scrapy_fedfresh.dataset.values import for_json

MOST_NAME_BYTES = 63  # PostgreSQL cuts longer names
_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")  # of PostgreSQL
# SQLAlchemy would take the last two for placeholders.
_UNUSABLE = re.compile(r"[\x00-\x1f\ud800-\udfff]|%(?=\()|(?<=__)\[")
_UNUSABLE_IN_MYSQL = re.compile(r"[\U00010000-\U0010ffff]| $")
_MOST_MYSQL_DEPTH = 30  # of JSON, as MariaDB checks it
_MOST_DIGITS = 16_000  # PostgreSQL's numeric has a few more after the point


class Kind(IntFlag):
    """Types of column. A column has the first that all its values fit. The numbers are stored."""

    BOOLEAN = 1
    INTEGER = 2
    FLOAT = 4
    NUMERIC = 8
    DATE = 16
    TIMESTAMP = 32
    TIMESTAMP_UTC = 64
    BINARY = 128
    TEXT = 256
    JSON = 512


ANY = ~Kind(0)
_SCALAR = Kind.TEXT | Kind.JSON
_BY_TYPE = {
    str: _SCALAR,
    bool: Kind.BOOLEAN | _SCALAR,
    bytes: Kind.BINARY | _SCALAR,
    date: Kind.DATE | _SCALAR,
    dict: Kind.JSON,
    list: Kind.JSON,
}
_TYPES: dict[Kind, TypeEngine[Any]] = {
    Kind.BOOLEAN: sa.Boolean(),
    Kind.INTEGER: sa.BigInteger(),
    Kind.FLOAT: sa.Double(),
    Kind.NUMERIC: sa.Double().with_variant(sa.Numeric(asdecimal=False), "postgresql", "sqlite"),
    Kind.DATE: sa.Date(),
    Kind.TIMESTAMP: sa.DateTime(),
    Kind.TIMESTAMP_UTC: sa.DateTime(timezone=True),
    Kind.BINARY: sa.LargeBinary(),
    Kind.TEXT: sa.Text(),
    Kind.JSON: sa.JSON(none_as_null=True),
}


def identifier(wanted: str, taken: Collection[str] = (), dialect: str = "") -> str:
    """Return the nearest name that a database takes, and that differs from others in any case."""
    others = {name.casefold() for name in (*taken, *_SYSTEM_COLUMNS)}
    stem = (_UNUSABLE.sub("_", wanted) or "_").encode()
    endings = (f"_{number}" if number > 1 else "" for number in count(1))
    names = (stem[: MOST_NAME_BYTES - len(x)].decode(errors="ignore") + x for x in endings)
    if dialect == "mysql":
        names = (_UNUSABLE_IN_MYSQL.sub("_", name) for name in names)
    return next(name for name in names if name.casefold() not in others)


def narrowest(kinds: int) -> Kind:
    """A column that has had nothing but NULL is text for the time being."""
    return Kind.TEXT if kinds == ANY else Kind(kinds & -kinds)


def sql_type(kinds: int, dialect: str) -> TypeEngine[Any]:
    return _types_in(dialect)[narrowest(kinds)]


@cache
def _types_in(dialect: str) -> dict[Kind, TypeEngine[Any]]:
    """SQLAlchemy's dialects are slow to import, and a mirror needs only its own."""
    if dialect == "postgresql":
        from sqlalchemy.dialects.postgresql import JSONB

        return _TYPES | {Kind.JSON: JSONB(none_as_null=True)}
    if dialect in ("mysql", "mariadb"):
        from sqlalchemy.dialects.mysql import DATETIME, LONGBLOB, LONGTEXT

        return _TYPES | {
            Kind.TIMESTAMP: DATETIME(fsp=6),
            Kind.TIMESTAMP_UTC: DATETIME(fsp=6),
            Kind.BINARY: LONGBLOB(),
            Kind.TEXT: LONGTEXT(),
        }
    return _TYPES


def kinds_of(value: Any, dialect: str) -> Kind:
    """Return the types that hold a value without loss."""
    if kinds := _BY_TYPE.get(type(value)):
        return kinds
    if _is_null(value):
        return ANY
    if dialect == "mysql" and value in (math.inf, -math.inf):
        return _SCALAR
    if isinstance(value, int | float | Decimal):
        return _number_kinds(value, has_decimals=dialect == "postgresql") | _SCALAR
    if isinstance(value, datetime) and value.tzinfo is None:
        return Kind.TIMESTAMP | _SCALAR
    if isinstance(value, datetime) and date.min.year < value.year < date.max.year:
        return Kind.TIMESTAMP_UTC | _SCALAR
    return _SCALAR


def converter(kinds: int, dialect: str) -> Callable[[Any], Any]:
    """Return what turns a value that fits a column into one that its driver takes."""
    nul = "\\x00" if dialect == "postgresql" else "\0"
    depth = _MOST_MYSQL_DEPTH if dialect == "mysql" else math.inf
    conversions: dict[Kind, Callable[[Any], Any]] = {
        Kind.FLOAT: float,
        Kind.NUMERIC: _decimal,
        Kind.TIMESTAMP_UTC: lambda value: value.astimezone(UTC),
        Kind.TEXT: lambda value: _escaped(_text(value), nul),
        Kind.JSON: lambda value: _escaped(_json(value), nul, depth),
    }
    convert = conversions.get(narrowest(kinds), lambda value: value)
    return lambda value: None if _is_null(value) else convert(value)


def _is_null(value: Any) -> bool:
    if isinstance(value, Decimal):
        return value.is_nan()
    return value is None or (isinstance(value, float) and math.isnan(value))


def _number_kinds(value: float | Decimal, *, has_decimals: bool) -> Kind:
    if isinstance(value, float):
        return Kind.FLOAT | Kind.NUMERIC if math.isfinite(value) else Kind.FLOAT
    if isinstance(value, int) and abs(value) <= 2**53:
        return Kind.INTEGER | Kind.FLOAT | Kind.NUMERIC
    number = Decimal(value)
    if not number.is_finite():
        return Kind.FLOAT
    if has_decimals:
        fits = max(number.adjusted(), -int(number.as_tuple().exponent)) < _MOST_DIGITS
    else:  # it is stored as a float
        fits = number.copy_abs() <= 2**53 and _decimal(float(number)) == number
    return Kind(Kind.NUMERIC * fits | Kind.INTEGER * _is_int64(value))


def _is_int64(value: Any) -> bool:
    return isinstance(value, int) and -(2**63) <= value < 2**63


def _decimal(value: float | Decimal) -> Decimal:
    return Decimal(repr(value) if isinstance(value, float) else value)


def _text(value: Any) -> str:
    plain = value if isinstance(value, str | float) else for_json(value)
    return plain if isinstance(plain, str) else json.dumps(plain)


def _json(value: Any) -> Any:
    # SQLite would round a JSON text that is one long number.
    return _text(value) if isinstance(value, int) and not _is_int64(value) else for_json(value)


def _escaped(value: Any, nul: str, depth: float = math.inf) -> Any:
    """No database takes lone surrogates, and PostgreSQL takes no NUL."""
    if isinstance(value, str):
        return value.replace("\0", nul).encode(errors="backslashreplace").decode()
    if depth <= 0 and isinstance(value, dict | list):
        return json.dumps(value)
    if isinstance(value, dict):
        return {_escaped(name, nul): _escaped(x, nul, depth - 1) for name, x in value.items()}
    return [_escaped(x, nul, depth - 1) for x in value] if isinstance(value, list) else value
