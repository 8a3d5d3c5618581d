"""What a URL alone says: the group of like URLs it belongs to, and whether it is absurd."""

from __future__ import annotations

import re
from collections import Counter
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

MAX_URL_CHARS = 8000
_MAX_SEGMENTS = 100
_MAX_SEGMENT_REPEATS = 20
_MAX_PAIR_REPEATS = 4

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name: number for number, full in enumerate(_MONTHS.split(), 1) for name in (full, full[:3])
}
MONTH_NAME = "|".join(_MONTH_NUMBERS)
_DAY = r"(?:[-/_.](?P<d>[0-3]?\d))?(?![\da-z])"
_DATE = re.compile(
    rf"(?<![\da-z])(?P<y>(?:1[5-9]|2[01])\d\d)[-/_.](?P<m>0[1-9]|1[0-2]|{MONTH_NAME}){_DAY}"
)
# These could as well be ids, so they are dates only in a URL that speaks of dates.
_LOOSE_DATES = (
    re.compile(r"(?<!\d)(?P<d>[0-3]?\d)[-.](?P<m>0?[1-9]|1[0-2])[-.](?P<y>\d{4})(?!\d)"),
    re.compile(rf"(?<![\da-z])(?P<y>\d{{4}})[-/_.](?P<m>0?[1-9]|1[0-2]|{MONTH_NAME}){_DAY}"),
    re.compile(r"(?<!\d)(?P<y>[12]\d{3})(?P<m>0[1-9]|1[0-2])(?P<d>[0-3]\d)?(?!\d)"),
)
_DATE_PARTS = frozenset(("year", "yr", "y", "month", "mon", "mo", "m", "day", "d"))
_MONTH = re.compile(f"0?[1-9]|1[0-2]|{MONTH_NAME}")
_CALENDAR_WORDS = "cal|[ck]alend[ae]r[a-z]*|agenda|year|month|week|day|date"
_CALENDAR = re.compile(rf"(?<![a-z])(?:{_CALENDAR_WORDS})(?:\.[a-z]+)?[/=?]")
_OF_DATES = re.compile(rf"(?<![a-z])(?:{_CALENDAR_WORDS}|events?|archives?|schedule)(?![a-z])")
_PAGING_NAME = re.compile(
    r".*(?:page|offset|cursor|continuation|after|before|next|marker|scroll).*"
    r"|p|pg|start|skip|from|since|limit|size|max_id|since_id|token"
)
_PAGING_PATH = re.compile(r"/page[-/_]?\d")
_ID_NAME = re.compile(r"(?:.*[-_])?(?:id|uuid|guid|sku|slug)")
_TOKEN = re.compile(r"(?=.*\d)[\w%=.,-]{8,}|[A-Za-z]{20,}")
_PATH_TOKEN = re.compile(r"/(?:(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{16,}|\(s\(\w+\)\))(?=/.)")
_NUMBERED_WORD = re.compile(r"(?<![a-z\d])[a-z]*\d[a-z\d]*")
_DIGIT = re.compile(r"\d")
_SEPARATOR = re.compile("[&;]")
_PATH_HINT = re.compile(
    rf"[-/_.](?:page[-/_]?\d|(?:{_CALENDAR_WORDS})[/.]"
    rf"|[12]\d{{3}}(?:[-/_.](?:\d|{MONTH_NAME})|[01]\d)"
    r"|\d\d?[-.]\d{4}|[a-z\d]{16,}/|\(s\()"
)


class Kind(Enum):
    """How a group of URLs could be endless."""

    ORDINARY = "ordinary"
    LISTED = "listed"  # a page number, a cursor, or a parameter or two
    TANGLED = "tangled"  # many parameters, or a token that is no id
    CALENDAR = "calendar"
    LOOPED = "looped"  # a path segment comes again and again


class Shape(NamedTuple):
    kind: Kind
    host: str
    path: str
    parameters: tuple[tuple[str, str], ...]
    template: str
    """The same for URLs that are judged together."""
    series: str = ""
    """For a calendar, the URL less its date: one room's bookings, say."""
    year: float | None = None
    """A calendar's date, in years."""
    paged: bool = False
    has_id: bool = False


def host_of(url: str) -> str:
    end = url.find("/", 8)
    return (url if end < 0 else url[:end]).partition("?")[0]


def is_token(value: str) -> bool:
    return _TOKEN.fullmatch(value) is not None


def is_paging(name: str) -> bool:
    return _PAGING_NAME.fullmatch(name) is not None


def path_template(path: str) -> str:
    return _NUMBERED_WORD.sub("#", path.lower())


def may_be_endless(url: str) -> bool:
    """Whether the URL is of any kind but ordinary; quick for most that are ordinary."""
    if "?" in url or ";" in url:
        return True
    path = url[url.find("/", 8) :]
    if _PATH_HINT.search(path.lower()) or (path.count("/") > 2 and _segment_repeats(path) > 2):
        return shape_of(url).kind is not Kind.ORDINARY
    return False


def absurdity(url: str, parent_url: str) -> str | None:
    """The reason to leave out a URL that only a loop could have made."""
    if len(url) > MAX_URL_CHARS:
        return "url_too_long"
    path, _, query = url.partition("?")
    if path.count("/") > _MAX_SEGMENT_REPEATS and (
        path.count("/") > _MAX_SEGMENTS or _segment_repeats(path) > _MAX_SEGMENT_REPEATS
    ):
        return "repeating_path"
    # An address that was wrapped in another, or escaped, time after time.
    if "%2525252525" in query or "amp;amp;amp;amp;" in query or "amp%3Bamp%3Bamp%3B" in query:
        return "endless_parameters"
    if query.count("&") >= _MAX_PAIR_REPEATS:
        inherited = _pair_repeats(parent_url.partition("?")[2])
        if inherited >= _MAX_PAIR_REPEATS and _pair_repeats(query) > inherited:
            return "endless_parameters"
    return None


@lru_cache(maxsize=256)
def shape_of(url: str) -> Shape:
    host = host_of(url)
    path, _, query = url[len(host) : MAX_URL_CHARS].partition("#")[0].partition("?")
    path, _, matrix = path.partition(";")
    pairs = (pair.partition("=") for pair in _SEPARATOR.split(f"{matrix}&{query}") if pair)
    parameters = tuple(sorted((name.lower(), value) for name, _, value in pairs))
    lowered = path.lower()
    if _segment_repeats(path) >= 3:
        return Shape(Kind.LOOPED, host, path, parameters, f"{host} looped")

    # A size in letters is a product's, not a page's.
    others = [(n, v) for n, v in parameters if not is_paging(n) or (n == "size" and v.isalpha())]
    paged = len(others) < len(parameters) or _PAGING_PATH.search(lowered) is not None
    has_id = any(_ID_NAME.fullmatch(name) for name, _ in others)
    names = [name for name, _ in parameters]
    template = host + path_template(path)
    year, series = _date(lowered, parameters)
    if series:
        kind, series = Kind.CALENDAR, host + series
        template = f"{path_template(series.partition('?')[0])} {host} {names}"
    elif len(others) > 2 or any(_is_stray_token(name, value) for name, value in others):
        # Facets come in too many sets of names to be judged set by set.
        kind, template = Kind.TANGLED, f"{template} tangled"
    elif token := _PATH_TOKEN.search(lowered):
        kind, template = Kind.TANGLED, f"{host}{lowered[: token.start()]}/*"
    else:
        kind = Kind.LISTED if paged or parameters else Kind.ORDINARY
        template = f"{template} {names}"
    return Shape(kind, host, path, parameters, template, series, year, paged, has_id)


def _is_stray_token(name: str, value: str) -> bool:
    opaque = len(value) > 9 if value.isdigit() else is_token(value)
    return opaque and not _ID_NAME.fullmatch(name)


def _date(path: str, parameters: tuple[tuple[str, str], ...]) -> tuple[float | None, str]:
    """The URL's date and the URL without it, which is empty if this is no calendar."""
    query = "&".join(f"{name}={value}" for name, value in parameters)
    address = f"{path}?{query}".lower().replace("%2f", "/")
    # A date that serves as a cursor leads through a list, not a calendar.
    if not _DIGIT.search(address) or any(is_paging(n) and len(v) > 7 for n, v in parameters):
        return None, ""
    for pattern in (_DATE, *_LOOSE_DATES) if _OF_DATES.search(address) else (_DATE,):
        if found := pattern.search(address):
            unit = "<day>" if found["d"] else "<month>"
            series = address[: found.start()] + unit + address[found.end() :]
            return _years(found["y"], found["m"], found["d"]), series
    parts = {name[0]: value.lower() for name, value in parameters if name in _DATE_PARTS}
    if re.fullmatch(r"\d{4}", parts.get("y", "")) and _MONTH.fullmatch(parts.get("m", "")):
        rest = [(name, "" if name in _DATE_PARTS else value) for name, value in parameters]
        return _years(parts["y"], parts["m"], parts.get("d")), f"{path}?{rest}"
    if _CALENDAR.search(address):
        return None, path_template(address)
    return None, ""


def _years(year: str, month: str, day: str | None) -> float:
    days = int(day) if day and len(day) < 3 and day.isdecimal() else 15
    return int(year) + ((_MONTH_NUMBERS.get(month) or int(month)) - 1) / 12 + days / 372


def _segment_repeats(path: str) -> int:
    """Numbers are left out, as they repeat in map tiles and in trees."""
    words = [word for word in path.split("/") if word and not word.isdigit()]
    return 1 if len(set(words)) == len(words) else max(Counter(words).values())


def _pair_repeats(query: str) -> int:
    return max(Counter(query.split("&")).values())
