"""Dates and times, as HTTP headers, sitemaps, feeds, logs and spreadsheets write them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache

from dateutil import parser

Span = tuple[float, float]

DAY_S = 86_400.0
_HOUR_S = 3_600
_MOST_AHEAD_S = 14 * _HOUR_S  # Kiribati.
_MOST_BEHIND_S = 12 * _HOUR_S  # Baker Island.
_LATEST_S = 1e11  # The year 5138 in seconds, but only 1973 in milliseconds.
_MAX_LENGTH = 100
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

# The parts are taken apart here, since the libraries do not say which of them were given.
_MOMENT = re.compile(
    r"(?:[^\W\d]+\.?(?:, ?| ))?"
    r"(?P<day>\d{4}-\d\d-\d\d|\d{8}|(?:\w+(?:[-/.]|\.?,? )){2}\d{1,4}(?!\d))"
    r"(?:(?:t|,? (?:at |- )?)(?P<hour>\d\d?):?(?P<minute>\d\d)"
    r"(?::?(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?(?: ?(?P<half>[ap])m)?)?"
    r" ?(?P<zone>[a-z]{1,5})? ?(?:(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?)?"
    r"(?P<remark> ?\(.*\)|\[.*\]| [a-z]{3,5})?"
)
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)|(\d{4})(\d\d)(\d\d)")
_YEAR_OR_MONTH = re.compile(r"(\d{4})(?:-(\d\d))?")
_UNIX_TIME = re.compile(r"(1\d{9})(?:\d{3})?")

_SECONDS = re.compile(r"\d+(?:\.\d+)?|\d{4,},\d+")
_GROUPED = re.compile(r"(\d{1,3}([,.'\u2019_\s])\d{3}(?:\2\d{3})+)(?:(?!\2)[.,](\d+))?")
_EXPONENT = re.compile(r"\d(?:[.,]\d+)?e\+?\d\d?")
_DATE_OR_SECONDS = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])")
_YEAR_LAST = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d\d")
TIME_FIX = "Use Unix seconds, or a date such as 2025-08-04 or 2025-08-04T09:30:00Z."


def format_time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat().replace("+00:00", "Z")


def http_date(text: str) -> float:
    """Return the Unix seconds in a header's date, or 0."""
    with suppress(ValueError, OverflowError):
        if parts := parsedate_tz(text):
            return mktime_tz(parts)
    return 0.0


def parse_time(text: str) -> float:
    """Return the Unix seconds in a user's time, or raise ``ValueError``. No zone means UTC."""
    spelling = " ".join(text.lower().split())
    try:
        found = None if _SECONDS.fullmatch(spelling) else _MOMENT.fullmatch(spelling)
        if not found or not _YEAR_FIRST.fullmatch(found["day"]):
            return _seconds(spelling)
        if found["zone"] not in (None, "z", "utc", "gmt") or (
            found["remark"] and not found["sign"]
        ):
            raise ValueError("its form is unknown")
        at = _midnight(_day(found["day"])) + _time_of_day(found)[0] - (_ahead_s(found) or 0)
        return round(at, 6)
    except ValueError as error:
        raise ValueError(f"{text!r} is not a clear time: {error}. {TIME_FIX}") from None


def date_span(text: str) -> Span | None:
    """Return the first and last moment that a site's date may mean, in Unix seconds.

    Returns None for what is no date, may be either of two dates, or is a program's zero.
    """
    if len(text := " ".join(text.lower().split())) > _MAX_LENGTH:
        return None
    if found := _UNIX_TIME.fullmatch(text):
        return float(found[1]), float(found[1]) + 1
    try:
        if found := _MOMENT.fullmatch(text):
            day, ahead_s = _day(found["day"]), _ahead_s(found)
            into_day_s, length_s = _time_of_day(found)
        elif found := _YEAR_OR_MONTH.fullmatch(text):
            year, last = int(found[1]), int(found[2] or 12)
            day, ahead_s, into_day_s = date(year, int(found[2] or 1), 1), None, 0
            length_s = (date(year + last // 12, last % 12 + 1, 1) - day).total_seconds()
        else:
            return None
    except (ValueError, OverflowError):
        return None
    if day.year <= 1970:
        return None
    start = _midnight(day) + into_day_s
    if ahead_s is None:
        return start - _MOST_AHEAD_S, start + length_s + _MOST_BEHIND_S
    return start - ahead_s, start - ahead_s + length_s


class _Calendar(parser.parserinfo):
    def month(self, name: str) -> int | None:
        """Go by the first letters, which other languages often share."""
        return super().month(name[:3])

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """Follow RFC 2822, section 4.3, where dateutil would go by the clock."""
        return year if century_specified or year > 99 else year + (2000 if year < 50 else 1900)


@lru_cache(maxsize=1_024)
def _day(text: str) -> date:
    if found := _YEAR_FIRST.fullmatch(text):
        return date.fromisoformat("".join(part.zfill(2) for part in found.groups() if part))
    # dateutil guesses the order and fills in what is missing, so it must agree with itself.
    may_lead_with_year = not re.search("[a-z]", text)
    readings = {
        parser.parse(text, _Calendar(dayfirst, yearfirst), default=default, ignoretz=True).date()
        for dayfirst, yearfirst, default in (
            (True, False, datetime(2000, 1, 1, tzinfo=UTC)),
            (False, False, datetime(2004, 3, 9, tzinfo=UTC)),
            (False, may_lead_with_year, datetime(2000, 1, 1, tzinfo=UTC)),
        )
    }
    if len(readings) > 1:
        raise ValueError("it may be either of two days")
    return readings.pop()


def _midnight(day: date) -> float:
    return (day - date(1970, 1, 1)).total_seconds()


def _time_of_day(found: re.Match[str]) -> tuple[float, float]:
    """Return the seconds since midnight, and the length of the last unit given."""
    if not found["hour"]:
        return 0, DAY_S
    hour, minute, second = int(found["hour"]), int(found["minute"]), int(found["second"] or 0)
    if found["half"] and hour <= 12:
        hour = hour % 12 + (12 if found["half"] == "p" else 0)
    into_day_s = hour * _HOUR_S + minute * 60 + second
    # 24:00 and a leap second are both allowed.
    if minute > 59 or second > 60 or into_day_s > DAY_S:
        raise ValueError("there is no such time of day")
    if fraction := found["fraction"]:
        return into_day_s + float(f".{fraction}"), 10.0 ** -len(fraction)
    return into_day_s, 1 if found["second"] else 60


def _ahead_s(found: re.Match[str]) -> int | None:
    """Return how far the zone is ahead of UTC, if that is known."""
    if not found["sign"]:
        hours = _ZONE_HOURS.get(found["zone"])
        return None if hours is None else hours * _HOUR_S
    hours, minutes = int(found["hours"]), int(found["minutes"] or 0)
    if hours > 14 or minutes > 59:
        raise ValueError("there is no such zone")
    return (hours * _HOUR_S + minutes * 60) * (-1 if found["sign"] == "-" else 1)


def _seconds(text: str) -> float:
    if _DATE_OR_SECONDS.fullmatch(text):
        raise ValueError("it may be a date or a count of seconds")
    number = text.replace(",", ".")
    if grouped := _GROUPED.fullmatch(text):
        number = f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}"
    elif _YEAR_LAST.match(text):
        raise ValueError("the year must come first, or day and month could be confused")
    elif not (_SECONDS.fullmatch(text) or _EXPONENT.fullmatch(text)):
        raise ValueError("its form is unknown")
    elif int(Decimal(number).as_tuple().exponent) > 0:
        raise ValueError("its last digits may have been rounded away")
    if float(number) >= _LATEST_S:
        raise ValueError("it is too large for seconds, and may be in milliseconds")
    return float(number)
