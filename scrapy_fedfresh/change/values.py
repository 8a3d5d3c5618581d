"""Nested values as flat fields that are the same in every process, and which of them are times.

A value that matches the clock, such as an item's ``scraped_at``, is no sign of a change.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from ipaddress import IPv4Address, IPv6Address
from pathlib import PurePath
from types import FunctionType, MethodType
from typing import Any
from uuid import UUID

from itemadapter import ItemAdapter
from xxhash import xxh32_intdigest

from scrapy_fedfresh.change.detection import BYTES, Detection
from scrapy_fedfresh.change.objects import attributes, is_plain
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

_MINUTE_S = 60
_DAY_S = 86_400
_ROUNDING_S = 0.5  # round(time.time()) may lie this far ahead.
_EPOCH_SCALES = (1, 10**3, 10**6, 10**9)  # Seconds down to nanoseconds.
_MIN_EPOCH = 10**8
_MAX_LENGTH = 60

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DATE_PARTS = 3
_HINT = re.compile(r"\d(?:\d{3}|:\d\d|[-/. ]\w+[-/. ]\d\d)")
_DATED = re.compile(
    r"(?<!\d)(?:19|20)\d\d(?:\d{4})?(?!\d)|\d:\d\d|\d[-/.]\d\d?[-/.]\d|^\d{10,13}\b"
)
_SPELLINGS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y"),
    *("%d %B %Y", "%d %b %Y", "%B %d, %Y", "%b %d, %Y"),
)
_EPOCH = re.compile(r"\d{9,19}(?:\.\d+)?")
_COMPACT = re.compile(r"(\d{4})(\d\d)(\d\d)(?:[T_ -]?(\d\d)(\d\d)(\d\d)?Z?)?")
_FILE_NAME_TIME = re.compile(r"(?<=\d[T_ -])(\d\d)[-_.](\d\d)[-_.](\d\d)$")
_TIME = re.compile(
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?\s*(?P<half>[ap]m)?\s*"
    # Zone names are passed over: spiders often put a literal "Z" after local time.
    r"(?:z|(?-i:[A-Z]{3,5}))?\s*(?P<offset>[+-]\d\d(?::?\d\d)?)?",
    re.IGNORECASE,
)
_FILLER = re.compile(r"t|at|st|nd|rd|th|(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_TOKEN = re.compile(r"\d+|[^\W\d_]+")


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
    if not ItemAdapter.is_item(value):
        cls: type = type(value)
        if not is_plain(cls) or _has_own_text(value):
            return None
        return [(CLASS, cls.__name__), *sorted(attributes(value).items())]
    # The adapter does not list a pydantic model's extra fields.
    extra = getattr(value, "__pydantic_extra__", None) or {}
    return [*ItemAdapter(value).items(), *extra.items()]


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


def matches_clock(value: object, started: float, now: float, *, precise: bool = False) -> bool:
    """Whether ``value`` could have been read off the clock between ``started`` and ``now``.

    It may be cut to the second or the minute or, unless ``precise``, to the date.
    """
    if isinstance(value, str):
        if len(value) > _MAX_LENGTH or not _HINT.search(value):
            return False
    elif isinstance(value, (int, float)):
        if value < _MIN_EPOCH:
            return False
    elif isinstance(value, (list, tuple)):  # ItemLoader wraps every value in a list.
        return len(value) == 1 and matches_clock(value[0], started, now, precise=precise)
    with suppress(ValueError, ArithmeticError, OSError):  # Out of range for a date.
        for moment, has_time in _readings(value, now):
            if precise and not has_time:
                continue
            span_s = min(_span_s(moment), _MINUTE_S if precise else _DAY_S)
            for zoned in (moment,) if moment.tzinfo else (moment, moment.replace(tzinfo=UTC)):
                if started - span_s <= zoned.timestamp() <= now + _ROUNDING_S:
                    return True
    return False


def is_date(value: object) -> bool:
    """Whether ``value`` may stand for a day or a moment, whichever that is."""
    if isinstance(value, (list, tuple)):
        return any(map(is_date, value))
    if isinstance(value, str):
        return len(value) <= _MAX_LENGTH and bool(_DATED.search(value))
    return isinstance(value, (date, time)) or (
        isinstance(value, (int, float)) and value > _MIN_EPOCH
    )


def spellings_of_today(value: object, now: float) -> list[bytes]:
    """The ways in which a page may show ``value``, if that matches the clock by its day alone."""
    if matches_clock(value, now - _MINUTE_S, now, precise=True):
        return []
    value = value[0] if isinstance(value, (list, tuple)) else value
    spellings = [value] if isinstance(value, str) else []
    for day in {datetime.fromtimestamp(now, UTC).date(), datetime.fromtimestamp(now).date()}:  # noqa: DTZ006
        for spelling in _SPELLINGS:
            spellings += [f"{day:{spelling}}", f"{day:{spelling.replace('%d', str(day.day))}}"]
    return [spelling.encode(errors="replace") for spelling in spellings]


def _span_s(moment: datetime) -> int:
    """How much may have been cut off ``moment``."""
    if moment.second or moment.microsecond:
        return 1
    return _MINUTE_S if moment.hour or moment.minute else _DAY_S


def _readings(value: object, now: float) -> Iterator[tuple[datetime, bool]]:
    """Each moment that ``value`` may mean, and whether it gives a time of day."""
    if isinstance(value, datetime):
        yield value, True
    elif isinstance(value, date):
        yield datetime.combine(value, time()), False
    elif isinstance(value, time):
        yield from _today_at(value, now)
    elif isinstance(value, (int, float, Decimal)):
        yield from _epoch_readings(float(value), now)
    elif isinstance(value, str):
        text = value.strip()
        if _EPOCH.fullmatch(text):
            yield from _epoch_readings(float(text), now)
        yield from _text_readings(text, now)


def _epoch_readings(number: float, now: float) -> Iterator[tuple[datetime, bool]]:
    for scale in _EPOCH_SCALES:
        if abs(number / scale - now) < 2 * _DAY_S:
            moment = datetime.fromtimestamp(number / scale, UTC)
            yield moment, True
            yield moment.astimezone(), True  # It may be the local midnight.


def _today_at(time_of_day: time, now: float) -> Iterator[tuple[datetime, bool]]:
    if time_of_day.hour or time_of_day.minute:  # "0:00" is a duration far more often.
        for zone in (time_of_day.tzinfo, UTC):
            yield datetime.combine(datetime.fromtimestamp(now, zone), time_of_day), True


def _text_readings(text: str, now: float) -> Iterator[tuple[datetime, bool]]:
    if compact := _COMPACT.fullmatch(text):
        year, month, day, hour, minute, second = compact.groups("")
        text = f"{year}-{month}-{day}" + (f" {hour}:{minute}:{second or '00'}" if hour else "")
    elif len(text) > len("2000-01-01"):
        text = _FILE_NAME_TIME.sub(r"\1:\2:\3", text)
    found = _TIME.search(text)
    time_of_day = _time_of_day(found) if found else time()
    rest = _TIME.sub(" ", text, count=1).lower()
    tokens = [token for token in _TOKEN.findall(rest) if not _FILLER.fullmatch(token)]
    if found and not tokens:
        yield from _today_at(time_of_day, now)
    elif len(tokens) == _DATE_PARTS:
        for spelt in _dates(tokens):
            yield datetime.combine(spelt, time_of_day), bool(found)


def _time_of_day(found: re.Match[str]) -> time:
    hour = int(found["hour"])
    if found["half"]:
        hour = hour % 12 + (12 if found["half"].lower() == "pm" else 0)
    zone: tzinfo | None = None
    if offset := found["offset"]:
        shift = timedelta(hours=int(offset[1:3]), minutes=int(offset[3:].lstrip(":") or 0))
        zone = timezone(-shift if offset.startswith("-") else shift)
    return time(hour, int(found["minute"]), int(found["second"] or 0), tzinfo=zone)


def _dates(tokens: list[str]) -> Iterator[date]:
    """The dates that three tokens spell, with the year, the day or the month first."""
    a, b, c = tokens
    for year, month, day in ((a, b, c), (c, b, a), (c, a, b)):
        with suppress(ValueError, OverflowError):
            month_number = int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1
            yield date(int(year.rjust(3, "0").rjust(4, "2")), month_number, int(day))
