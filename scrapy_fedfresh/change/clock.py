"""Which values are dates, and which of those could have been read off the clock.

A value that matches the clock, such as an item's ``scraped_at``, is no sign of a change.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal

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
