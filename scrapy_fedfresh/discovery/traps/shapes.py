"""What a URL alone says: its parameters, its date, and the group of URLs that it is judged with."""

import re
from calendar import day_abbr, day_name, month_abbr, month_name

MAX_URL_CHARS = 8000

#: The names of months and days, in lower case.
DATE_WORDS = frozenset(word.lower() for word in (*month_name, *month_abbr, *day_name, *day_abbr))

_MONTH = rf"(?:0?[1-9]|1[0-2]|{'|'.join(month_abbr[1:])})"
_YEAR = r"((?:1[5-9]|2\d)\d\d)"
_DATE = re.compile(
    rf"(?<![\da-z])(?:{_YEAR}(?:[-/_.]{_MONTH}|[01]\d[0-3]\d)|\d\d?[-.]\d\d?[-.]{_YEAR})(?!\d)"
    rf"|\b(?:year|yr|y)[=/]{_YEAR}\b",
    re.IGNORECASE,
)
_MAY_BE_ENDLESS = re.compile(
    r"[?;]|\b(?:page|[ck]al(?:end[ae]r\w*)?|agenda|month|week|day|date)[-/_]?\d"
    r"|[a-z\d]{16}/|/\(s\(|^.{500}",
    re.IGNORECASE,
)
_PARTS = re.compile(r"([^/]*)/*([^/?#]*)/?([^?;#]*)")
_PARAMETER = re.compile(r"[?&;]([^?&;=#]+)=([^?&;#]*)")
_NUMBERED_WORD = re.compile(
    rf"(?<![a-z\d])(?:[a-z]*\d[a-z\d]*|{'|'.join(month_name[1:])})", re.IGNORECASE
)


def parameters(url: str) -> dict[str, str]:
    """Return the parameters of the query, and those of the path such as ``;jsessionid``."""
    return dict(_PARAMETER.findall(url))


def without_values(url: str, names: set[str] | None = None) -> str:
    """Return the URL with the values of these parameters, or of all, left blank."""
    return _PARAMETER.sub(
        lambda pair: pair[0][0] + pair[1] if names is None or pair[1] in names else pair[0],
        url.partition("#")[0],
    )


def year_of(text: str) -> int | None:
    """Return the year of the first date in a URL or a part of one."""
    found = _DATE.search(text.replace("%2F", "/"))
    return int(found[found.lastindex or 0]) if found else None


def may_be_endless(url: str) -> bool:
    path = url[url.find("/", 8) :]
    return bool(_MAY_BE_ENDLESS.search(path) or _loops(path) or year_of(path))


def shape_of(url: str) -> tuple[str, str]:
    """Return the kind of trap that a URL could be part of, and a pattern for URLs like it."""
    scheme, host, path = _PARTS.findall(url)[0]
    segments = path.split("/")
    if len(url) > MAX_URL_CHARS:
        return "url_too_long", f"{scheme}//{host}/*"
    if _loops(path):
        return "repeating_path", f"{scheme}//{host}/*"
    kind = "calendar" if year_of(url[url.find("/", 8) :]) else "endless_parameters"
    return kind, f"{scheme}//{host}/{_NUMBERED_WORD.sub('*', '/'.join(segments[:3]))}*"


def _loops(path: str) -> bool:
    """Numbers are left out, as they repeat in map tiles and in trees."""
    words = [word for word in path.split("/") if word and not word.isdigit()]
    return len(words) - len(set(words)) >= 2
