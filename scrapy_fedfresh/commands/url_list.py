"""Reading URLs and their importance from a plain list, a table, or JSON."""

import json
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from w3lib.url import safe_url_string

from scrapy_fedfresh.hints.addresses import is_web_url
from scrapy_fedfresh.tables import (
    SEPARATORS,
    InputError,
    column_name,
    read_lines,
    split_line,
    split_rows,
)

_URL_NAMES = ("url", "urls", "uri", "loc", "link", "links", "href", "address", "page")
_URL_START = re.compile(r"""["'<]?https?:\\?/""", re.IGNORECASE)
_URL_CELL = re.compile(rf"(?:^|[\t;,|])\s*{_URL_START.pattern}", re.IGNORECASE)
_SEPARATOR_LINE = re.compile(r'"?sep=([^"\n])"?[;,\t]*\n?', re.IGNORECASE)
_REMARK = re.compile(r"\s#\s.*")
_NUMBER = re.compile(r"[+-]?(?:\d[\d.,]*|[.,]\d+)(?:[eE][+-]?\d+)?")
# What may follow a comma within a URL: more of a path or a query, or coordinates and ids.
_REST_OF_URL = re.compile(r"\S*(?:[=&/%_]|\.[a-z]{3,4}$)\S*")
_NUMBER_LIST = re.compile(r"[=@]-?[\d.]+(?:,-?[\d.]+)+$")
_JSON_DOCUMENT = re.compile(r'\s*(?:\[\s*(?:["{\[\]]|$)|\{\s*$)')
_JSON_OBJECT = re.compile(r"""\s*\{\s*["'}]""")
_BETWEEN_VALUES = re.compile(r"[\s,\[\]]*")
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


class UrlList(NamedTuple):
    urls: list[Listed]
    skipped: list[Skipped]


class _Row(NamedTuple):
    """What a line gives, unchecked. ``problem`` is set if it gives nothing."""

    line: int
    url: str
    importance: object = None
    problem: str | None = None


def read_url_list(data: bytes, name: str, column: str = "") -> UrlList:
    """Return each URL once and as it was written. ``column`` names or numbers where they are.

    Raises ``InputError`` if the file cannot be read, or could be read in more than one way.
    """
    lines, reader = read_lines(data, name), _Reader(name, column_name(column))
    rows = list(reader.json(lines) if _is_json(lines) else reader.table(lines))
    # A number that only one decimal mark fits settles the mark for the others.
    readings = (_readings(row.importance) for row in rows if isinstance(row.importance, str))
    marks = {mark for found in readings if len(found) == 1 for mark in found}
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


class _Reader(NamedTuple):
    name: str
    column: str

    def table(self, lines: list[str]) -> Iterator[_Row]:
        declared = _SEPARATOR_LINE.fullmatch(lines[0]) if lines else None
        separators = declared[1] if declared else SEPARATORS
        lines = ["", *lines[1:]] if declared else lines
        first = next((at for at, text in enumerate(lines) if _has_url(text)), len(lines))
        header_line, separator, names = self._header(lines[:first], lines[first:], separators)
        lines = [
            text if at >= header_line and _is_filled(text) else "" for at, text in enumerate(lines)
        ]
        if len(names) > 1:
            rows = list(split_rows(self.name, lines, separator, header_line, names))
            for wanted in ("url", "importance", self.column):
                if wanted and names.count(wanted) > 1:
                    raise InputError(self.name, header_line, f"two columns are called {wanted!r}.")
            url_at = self._url_place(names, rows) or 0
            for line, cells in rows:
                yield _Row(
                    line, cells[url_at], dict(zip(names, cells, strict=False)).get("importance")
                )
        elif separator := declared[1] if declared else self._separator(lines, is_named=bool(names)):
            yield from self._unnamed(list(split_rows(self.name, lines, separator)), separator)
        else:
            for line, text in enumerate(lines, 1):
                if (url := _REMARK.sub("", text).strip()) and [column_name(url)] != names:
                    yield _Row(line, url)

    def _header(
        self, above: list[str], below: list[str], separators: str
    ) -> tuple[int, str, list[str]]:
        """Find the last line that names a known column, or else one that fits the rows below."""
        known = {*_URL_NAMES, "importance", self.column} - {""}
        for line, text in reversed(list(enumerate(above, 1))):
            for separator in separators:
                names = list(map(column_name, split_line(text, separator)))
                # Prose that mentions a link is no header.
                needed = len(names) if separator == " " or not _is_filled(text) else 1
                if len(names) > 1 and sum(name in known for name in names) >= needed:
                    return line, separator, names
            if (name := column_name(text.strip().strip('"'))) in known:
                return line, "", [name]
        line = max((line for line, text in enumerate(above, 1) if _is_filled(text)), default=0)
        for separator in separators if line and below else "":
            if _fits(above[line - 1], list(filter(_has_url, below)), separator):
                return (
                    line,
                    separator,
                    list(map(column_name, split_line(above[line - 1], separator))),
                )
        return 0, "", []

    def _url_place(
        self, names: Sequence[str], rows: Iterable[tuple[int, Sequence[object]]]
    ) -> int | None:
        """Find the URLs' column. Only "url" is taken at its word: a "page" may be a title."""
        if (wanted := self.column or "url") in names:
            return names.index(wanted)
        if self.column.isdecimal() and 0 < int(self.column) <= len(names):
            return int(self.column) - 1
        if self.column:
            cause = f"there is no column {self.column!r}. Give --column one of: {', '.join(names)}."
            raise InputError(self.name, None, cause)
        places: dict[int, int] = {}
        for line, cells in rows:
            for at, cell in enumerate(cells):
                if isinstance(cell, str) and _URL_START.match(cell.strip()):
                    places.setdefault(at, line)
        for at in places:
            # A product feed has the page in "link", beside "image_link" and "mobile_link".
            is_plain = names[at] in _URL_NAMES
            if all(is_plain and names[at] in names[other] for other in places if other != at):
                return at
        if places:
            choices = ", ".join(names[at] for at in sorted(places))
            cause = f"several columns hold URLs ({choices}). Choose one with --column."
            raise InputError(self.name, sorted(places.values())[1], cause)
        return None

    def _separator(self, lines: list[str], *, is_named: bool) -> str:
        """Return what separates the columns of a file without a header, or "" for a plain list."""
        listed = {
            n: _REMARK.sub("", text).strip() for n, text in enumerate(lines, 1) if _has_url(text)
        }
        for separator in SEPARATORS:
            rows = {
                n: split_line(text, separator) for n, text in listed.items() if separator in text
            }
            if any(_is_split(listed[n], cells, separator) for n, cells in rows.items()):
                return separator
            tails = {
                n: row[1:]
                for n, row in rows.items()
                if row[1:] and not _REST_OF_URL.fullmatch(row[1])
            }
            ends = {n: next(filter(None, reversed(tail)), "") for n, tail in tails.items()}
            numbered = [
                n for n in ends if _NUMBER.fullmatch(ends[n]) and not _NUMBER_LIST.search(listed[n])
            ]
            is_everywhere = len(tails) == len(listed) and not is_named
            if tails and is_everywhere and all(n in numbered or not ends[n] for n in ends):
                return separator
            if numbered or (is_everywhere and len(listed) > 1 and separator != " "):
                raise self._unclear(min(numbered or tails), separator)
        return ""

    def _unnamed(self, rows: list[tuple[int, list[str]]], separator: str) -> Iterator[_Row]:
        """Without a header, a single column of numbers after the URLs is their importance."""
        width = max((len(cells) for _, cells in rows), default=0)
        rows = [(line, cells + [""] * (width - len(cells))) for line, cells in rows]
        url_at = self._url_place([str(at + 1) for at in range(width)], rows) or 0
        listed = {line: cells for line, cells in rows if _URL_START.match(cells[url_at])}
        numeric = {
            at for row in listed.values() for at in range(width) if _NUMBER.fullmatch(row[at])
        }
        end = min(numeric, default=None)
        first = min(listed, default=0)
        has_header = any(sum(map(bool, cells)) > 1 for line, cells in rows if line < first)
        # A number before the URL is as likely to count the rows.
        if end is not None and (len(numeric) > 1 or end < url_at or has_header):
            cause = "a column of numbers may or may not be the importance. "
            raise InputError(
                self.name,
                first,
                cause + "Name the columns in a header, such as url,importance.",
            )
        # A separator within a URL shows as a cell that other rows lack.
        extras = {line: sum(map(bool, cells[url_at + 1 : end])) for line, cells in listed.items()}
        fewest = min(extras.values(), default=0)
        for line, cells in rows:
            if separator != "\t" and extras.get(line, 0) > fewest:
                raise self._unclear(line, separator)
            yield _Row(line, cells[url_at], None if end is None else cells[end])

    def _unclear(self, line: int, separator: str) -> InputError:
        fix = "Put a header such as url,importance on top, or the URLs in double quotes."
        return InputError(self.name, line, f"{separator!r} may be part of the URL or end it. {fix}")

    def json(self, lines: list[str]) -> Iterator[_Row]:
        lines = [text if _is_json_data(text) else "\n" for text in lines]
        if not _JSON_DOCUMENT.match(next(filter(str.strip, lines))):
            for line, text in enumerate(lines, 1):
                try:
                    if text.strip():
                        yield self._json_row(line, json.loads(text.strip().removesuffix(",")))
                except (ValueError, RecursionError):
                    yield _Row(line, "", problem="not valid JSON")
            return
        # Brackets are passed over, since a feed that Scrapy appended to has several arrays.
        text, decoder, line, start, end = "".join(lines), json.JSONDecoder(), 1, 0, 0
        while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
            line, start = line + text.count("\n", start, gap.end()), gap.end()
            try:
                value, end = decoder.raw_decode(text, start)
            except (ValueError, RecursionError) as error:
                cause = f"this is not valid JSON ({getattr(error, 'msg', 'too long or too deep')})."
                raise InputError(self.name, getattr(error, "lineno", line), cause) from None
            yield self._json_row(line, value)

    def _json_row(self, line: int, value: object) -> _Row:
        if isinstance(value, str):
            return _Row(line, value)
        if not isinstance(value, dict):
            return _Row(line, "", problem="neither a string nor an object")
        names = list(map(column_name, value))
        # ItemLoader wraps every value in a list.
        cells = [
            one[0] if isinstance(one, list) and len(one) == 1 else one for one in value.values()
        ]
        is_lacking = self.column and self.column not in names
        at = None if is_lacking else self._url_place(names, [(line, cells)])
        if at is None or not isinstance(url := cells[at], str):
            return _Row(line, "", problem=f"no text under the key {self.column or 'url'!r}")
        return _Row(line, url, dict(zip(names, cells, strict=True)).get("importance"))


def _is_filled(text: str) -> bool:
    """Whether a line is neither blank, nor a row of empty cells, nor a comment."""
    return bool(text.strip().strip('\t;,|" ')) and not text.lstrip().startswith(("#", '"#', "```"))


def _has_url(text: str) -> bool:
    return bool(_URL_CELL.search(text)) and _is_filled(text)


def _is_json_data(text: str) -> bool:
    return _is_filled(text) and not text.lstrip().startswith("//")


def _is_json(lines: list[str]) -> bool:
    """Lines of quoted URLs pass for a plain list."""
    head = list(islice(filter(_is_json_data, lines), 5)) or [""]
    is_tabular = "," in head[0] and not head[0].lstrip().startswith(("{", '"'))
    objects = sum(bool(_JSON_OBJECT.match(text)) for text in head)
    return bool(_JSON_DOCUMENT.match(head[0])) or objects > is_tabular


def _fits(header: str, rows: list[str], separator: str) -> bool:
    """Whether a line has a name for each cell of the rows, and is no title that holds a comma."""
    names = split_line(header, separator)
    is_prose = separator == " " or (f"{separator} " in header and f"{separator} " not in rows[0])
    is_even = all(len(split_line(text, separator)) == len(names) for text in rows)
    return is_even and not is_prose and sum(map(bool, names)) > 1


def _is_split(text: str, cells: list[str], separator: str) -> bool:
    """Whether the line cannot be one URL."""
    if cells[1:] and (separator == "\t" or any(map(_URL_START.match, cells[1:]))):
        return True
    is_quoted = re.match(rf'"[^"]*"\s*{re.escape(separator)}|[^"]*{re.escape(separator)} *"', text)
    ends_in_host = _URL_START.match(cells[0]) and cells[0].count("/") == 2 and "?" not in cells[0]
    return bool(cells[1:] and separator != " " and (is_quoted or ends_in_host))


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


def _fault(url: str, escaped: str, row: _Row, importance: float | None) -> str | None:
    if not url:
        return "no URL"
    if "\ufffd" in url:
        return "the text is not UTF-8"
    if _SCHEME.match(url):
        return "not http or https"
    if not escaped:
        is_begun = url.lower().startswith(("http://", "https://"))
        return "not a valid URL" if is_begun else "does not start with http:// or https://"
    if importance is not None and not 0 < importance < math.inf:
        return f"the importance {row.importance!r:.40} is not a number above 0"
    return None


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


def _importance(name: str, row: _Row, marks: set[str]) -> float | None:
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
