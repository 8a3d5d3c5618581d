"""Reading a list of URLs as people and programs save it."""

import json
import math
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from w3lib.url import safe_url_string

from scrapy_fedfresh.commands.url_json import json_rows
from scrapy_fedfresh.commands.url_table import Row, table_rows
from scrapy_fedfresh.hints.addresses import is_web_url
from scrapy_fedfresh.lab.table import InputError, decode_lines

_MOST_QUOTED = 200
_QUOTES = ('""', "''", "<>", "\u201c\u201d")
_INVISIBLE = "\u200b\u200e\u200f\u2060"
_SCHEME = re.compile(r"(?!https?:)[a-z][a-z+-]*:(?!\d|\s)", re.IGNORECASE)
_GROUPING = re.compile(r"(?<=\d)[ '](?=\d{3}(?!\d))")
# Numbers by their decimal mark. The other mark may group thousands.
_NUMBERS = {
    mark: re.compile(
        rf"\+?(?:[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+|\d*)(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


class Listed(NamedTuple):
    line: int
    url: str
    importance: float | None


class Skipped(NamedTuple):
    """``text`` comes from the file, and may hold control characters."""

    line: int
    text: str
    cause: str


@dataclass(frozen=True)
class UrlList:
    urls: list[Listed]
    skipped: list[Skipped]


def read_url_list(data: bytes, name: str) -> UrlList:
    """Return the URLs in a text, CSV or JSON file, each once and as it was written.

    Raises ``InputError`` if the file cannot be read, or could be read in more than one way.
    """
    lines = decode_lines(data, name, allow_cp1252=True)
    if binary := next((line for line, text in enumerate(lines, 1) if "\0" in text), None):
        raise InputError(name, binary, "this is not text. Save the list as text or CSV.")
    rows = list(json_rows(lines, name) or table_rows(lines, name))
    marks = _decimal_marks(rows)
    urls: dict[str, Listed] = {}
    skipped = []
    for row in rows:
        url, importance = _unwrap(row.url), _importance(name, row, marks)
        key = _escaped(url)
        cause = row.problem or _fault(url, key, row, importance)
        if not cause and (earlier := urls.get(key)):
            differs = importance not in (None, earlier.importance)
            cause = f"repeats line {earlier.line}" + differs * ", whose importance is kept"
        if cause:
            text = url or lines[row.line - 1].strip()
            skipped.append(Skipped(row.line, text[:_MOST_QUOTED], cause))
        else:
            urls[key] = Listed(row.line, url, importance)
    return UrlList(list(urls.values()), skipped)


def _unwrap(text: str) -> str:
    text = text.strip().strip(_INVISIBLE).strip()
    if text.startswith('"') and "\\" in text:
        with suppress(ValueError):
            return str(json.loads(text)).strip()
    if len(text) > 1 and text[0] + text[-1] in _QUOTES:
        return text[1:-1].replace('""', '"').strip()
    return text


def _escaped(url: str) -> str:
    """Return the URL as a request would have it, or "" if it is none."""
    try:
        return safe_url_string(url) if is_web_url(url) else ""
    except ValueError:
        return ""


def _fault(url: str, escaped: str, row: Row, importance: float | None) -> str | None:
    if not url:
        return "no URL"
    if _SCHEME.match(url):
        return "not http or https"
    if not escaped:
        is_begun = url.lower().startswith(("http://", "https://"))
        return "not a valid URL" if is_begun else "does not start with http:// or https://"
    if importance is not None and not 0 < importance < math.inf:
        return f"the importance {row.importance!r:.40} is not a number above 0"
    return None


def _decimal_marks(rows: list[Row]) -> set[str]:
    """Return the marks that some importance in the file can only be read with."""
    marks: set[str] = set()
    for text in {row.importance for row in rows if isinstance(row.importance, str)}:
        if len(readings := _readings(text)) == 1:
            marks.update(readings)
    return marks


@lru_cache(maxsize=1_024)
def _readings(text: str) -> dict[str, float]:
    """Return what ``text`` means with each decimal mark that fits it."""
    text = _GROUPING.sub("", unicodedata.normalize("NFKC", text).strip())
    readings = {}
    for mark, number in _NUMBERS.items():
        if number.fullmatch(text):
            with suppress(ValueError):
                grouping = "," if mark == "." else "."
                readings[mark] = float(text.replace(grouping, "").replace(mark, "."))
    return readings


def _importance(name: str, row: Row, marks: set[str]) -> float | None:
    """Return None if the row gives none, and NaN if what it gives is not a number."""
    value = row.importance
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    readings = _readings(str(value))
    if not isinstance(value, str):
        return readings.get(".", math.nan)
    if len(set(readings.values())) < 2:
        return next(iter(readings.values()), math.nan)
    if len(marks) != 1:
        low, high = sorted(readings.values())
        cause = f"the importance {value!r} may mean {low:g} or {high:g}. "
        raise InputError(
            name, row.line, cause + "Use no thousands mark, and not exactly three decimals."
        )
    return readings[min(marks)]
