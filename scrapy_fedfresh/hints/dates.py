"""The span of time that a date in a sitemap or feed stands for."""

import re
from datetime import date

Span = tuple[float, float]

_MINUTE_S = 60
_HOUR_S = 3_600
_DAY_S = 86_400
_MOST_AHEAD_S = 14 * _HOUR_S  # Kiribati.
_MOST_BEHIND_S = 12 * _HOUR_S  # Baker Island.
_EPOCH = date(1970, 1, 1)
_MAX_LENGTH = 100

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# RFC 822's names, and others with one meaning. The rest, such as IST, leave the zone unknown.
_ZONE_HOURS = {
    name: hours
    for names, hours in {
        "pst": -8,
        "pdt mst": -7,
        "mdt cst": -6,
        "cdt est": -5,
        "edt": -4,
        "z ut utc gmt wet": 0,
        "cet west": 1,
        "cest eet": 2,
        "eest msk": 3,
        "jst kst": 9,
        "aest": 10,
        "aedt": 11,
    }.items()
    for name in names.split()
}

_TIME = (
    r"(?:(?:t|,? (?:at |- )?)(?P<hour>\d\d?):?(?P<minute>\d\d)"
    r"(?::?(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?(?: ?(?P<half>[ap])m)?)?"
    r" ?(?P<zone>[a-z]{1,5})? ?(?:(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?)?"
    r"(?: ?\(.*\)|\[.*\]| [a-z]{3,5})?"
)
_WEEKDAY = r"(?:[^\W\d]+\.?(?:, ?| ))?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_MONTH = r"(?P<month>[a-z]{3,9})\.?"
_SPELLINGS = [
    re.compile(day + _TIME)
    for day in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        rf"{_WEEKDAY}{_DAY}[ -]{_MONTH},?[ -](?P<year>\d{{4}}|\d\d)",
        rf"{_WEEKDAY}{_MONTH} {_DAY},? (?P<year>\d{{4}})",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
        rf"{_WEEKDAY}(?P<day>\d\d?)[-/.](?P<month>\d\d?)[-/.](?P<year>\d{{4}})(?P<either_order>)",
    )
]
_YEAR_OR_MONTH = re.compile(r"(\d{4})(?:-(\d\d))?")
_UNIX_TIME = re.compile(r"(1\d{9})(?:\d{3})?")


def date_span(text: str) -> Span | None:
    """Return the first and last moment that ``text`` may mean, in seconds since the epoch.

    Returns None for what is no date, may be either of two dates, or is a program's zero.
    """
    if len(text := " ".join(text.lower().split())) > _MAX_LENGTH:
        return None
    try:
        for spelling in _SPELLINGS:
            if found := spelling.fullmatch(text):
                return _spelt_span(found)
        if found := _YEAR_OR_MONTH.fullmatch(text):
            year, first, last = int(found[1]), int(found[2] or 1), int(found[2] or 12)
            end = _midnight(year + last // 12, last % 12 + 1, 1)
            return _in_any_zone(_midnight(year, first, 1), end)
    except ValueError:
        return None
    found = _UNIX_TIME.fullmatch(text)
    return (float(found[1]), float(found[1]) + 1) if found else None


def _spelt_span(found: re.Match[str]) -> Span:
    into_day_s, length_s = _time_of_day(found)
    start = _midnight(*_calendar_day(found)) + into_day_s
    ahead_s = _ahead_of_utc_s(found)
    if ahead_s is None:
        return _in_any_zone(start, start + length_s)
    return start - ahead_s, start - ahead_s + length_s


def _calendar_day(found: re.Match[str]) -> tuple[int, int, int]:
    year, spelt, day = int(found["year"]), found["month"], int(found["day"])
    month = int(spelt) if spelt.isdigit() else _MONTHS.index(spelt[:3]) + 1
    if year < 100 and len(found["year"]) == 2:
        year += 2000 if year < 50 else 1900  # RFC 2822, section 4.3.
    if "either_order" in found.re.groupindex and day != month and day <= 12:
        day, month = month, day
        if day <= 12:
            raise ValueError("Either number may be the month.")
    return year, month, day


def _midnight(year: int, month: int, day: int) -> float:
    if year <= _EPOCH.year:
        raise ValueError("Programs write such a date when they have none.")
    return float((date(year, month, day) - _EPOCH).days * _DAY_S)


def _time_of_day(found: re.Match[str]) -> tuple[float, float]:
    """Return the seconds since midnight, and the length of the last unit given."""
    hours, minutes, seconds, fraction, half = found.group(
        "hour", "minute", "second", "fraction", "half"
    )
    if not hours:
        return 0, _DAY_S
    hour, minute, second = int(hours), int(minutes), int(seconds or 0)
    if half and hour <= 12:
        hour = hour % 12 + (12 if half == "p" else 0)
    into_day_s = hour * _HOUR_S + minute * _MINUTE_S + second
    # 24:00 and a leap second are both allowed.
    if minute > 59 or second > 60 or into_day_s > _DAY_S:
        raise ValueError("There is no such time of day.")
    if fraction:
        return into_day_s + float(f".{fraction}"), 10.0 ** -len(fraction)
    return into_day_s, 1 if seconds else _MINUTE_S


def _ahead_of_utc_s(found: re.Match[str]) -> int | None:
    if not found["sign"]:
        hours = _ZONE_HOURS.get(found["zone"])
        return None if hours is None else hours * _HOUR_S
    hours, minutes = int(found["hours"]), int(found["minutes"] or 0)
    if hours > 14 or minutes > 59:
        raise ValueError("There is no such zone.")
    shift_s = hours * _HOUR_S + minutes * _MINUTE_S
    return -shift_s if found["sign"] == "-" else shift_s


def _in_any_zone(start: float, end: float) -> Span:
    return start - _MOST_AHEAD_S, end + _MOST_BEHIND_S
