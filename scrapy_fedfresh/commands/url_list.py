"""Reading URLs and their importance from lines, a table, or JSON.

A URL may hold commas and semicolons. Where it is not clear whether one ends the URL, the file is
refused, with the advice to give it a header.
"""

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
# A row of empty cells, a comment, a code fence, or Excel's line that names the separator.
_FILLER = re.compile(r"""[\s;,|"]*$|\s*(?:"?\#|//\s|```|"?sep=)""", re.IGNORECASE)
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
    filled = ["\n" if _FILLER.match(text) else text for text in lines]
    rows = list(reader.json(filled) if _is_json(filled) else reader.table(filled, lines))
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

    def table(self, lines: list[str], with_comments: list[str]) -> Iterator[_Row]:
        texts = [_REMARK.sub("", text).strip() for text in lines]
        header_line, separator, names = self._header(texts, with_comments)
        if not separator:
            for line, text in enumerate(texts[header_line:], header_line + 1):
                if text and [column_name(text)] != names:
                    yield _Row(line, text)
            return
        for wanted in ("url", "importance", self.column):
            if wanted and names.count(wanted) > 1:
                raise InputError(self.name, header_line, f"two columns are called {wanted!r}.")
        rows = list(split_rows(self.name, lines, separator, header_line, names))
        columns = names or [str(at + 1) for at in range(max(len(cells) for _, cells in rows))]
        url_at = self._url_place(columns, rows) or 0
        if not names:
            self._require_clear(rows, url_at, separator)
        for line, cells in rows:
            row = dict(zip(columns, cells, strict=False))
            number = next(filter(_NUMBER.fullmatch, cells[url_at + 1 :]), None)
            url = cells[url_at] if url_at < len(cells) else ""
            yield _Row(line, url, row.get("importance") if names else number)

    def _header(self, texts: list[str], with_comments: list[str]) -> tuple[int, str, list[str]]:
        """Return its line or 0, the separator or "" for a plain list, and the columns' names."""
        listed = list(filter(_URL_CELL.search, texts))
        above = texts[: texts.index(listed[0])] if listed else texts
        known = {*_URL_NAMES, "importance", self.column} - {""}
        for line, text in reversed(list(enumerate(with_comments[: len(above)], 1))):
            for separator in SEPARATORS:
                names = list(map(column_name, split_line(text, separator)))
                # Prose that mentions a link is no header.
                needed = len(names) if separator == " " or not above[line - 1] else 1
                if len(names) > 1 and sum(name in known for name in names) >= needed:
                    return line, separator, names
            if (name := column_name(text.strip().strip('"'))) in known:
                return line, _separator(listed, is_named=True), [name]
        separator = _separator(listed, is_named=False)
        if separator in ("", " "):
            return 0, separator, []
        for line, text in reversed(list(enumerate(above, 1))):
            names = list(map(column_name, split_line(text, separator)))
            is_prose = f"{separator} " in text and f"{separator} " not in listed[0]
            if sum(map(bool, names)) > 1 and not is_prose:
                return line, separator, names
        return 0, separator, []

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

    def _require_clear(
        self, rows: list[tuple[int, list[str]]], url_at: int, separator: str
    ) -> None:
        """Without a header, rows are of one width, and only its importance may follow a URL."""
        rows = [(line, cells) for line, cells in rows if any(map(_URL_START.match, cells))]
        for line, cells in rows:
            after = [cell for cell in cells[url_at + 1 :] if cell and not _URL_START.match(cell)]
            numbers = list(filter(_NUMBER.fullmatch, cells))
            # A number before the URL is as likely to count the rows.
            if numbers and numbers != after[-1:]:
                doubt = "a number may or may not be the importance"
            elif separator != "\t" and (after != numbers or len(cells) != len(rows[0][1])):
                doubt = f"{separator!r} may be part of the URL or end it"
            else:
                continue
            fix = "Put a header such as url,importance on top, or each URL alone in double quotes."
            raise InputError(self.name, line, f"{doubt}. {fix}")

    def json(self, lines: list[str]) -> Iterator[_Row]:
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


def _is_json(lines: list[str]) -> bool:
    """Lines of quoted URLs pass for a plain list."""
    head = list(islice(filter(str.strip, lines), 5)) or [""]
    is_tabular = "," in head[0] and not head[0].lstrip().startswith(("{", '"'))
    objects = sum(bool(_JSON_OBJECT.match(text)) for text in head)
    return bool(_JSON_DOCUMENT.match(head[0])) or objects > is_tabular


def _separator(listed: list[str], *, is_named: bool) -> str:
    """Return what may separate the cells of these lines, or "" if each is one URL."""
    for separator in SEPARATORS:
        tails = [(text, split_line(text, separator)[1:]) for text in listed if separator in text]
        if any(tail and _are_cells(text, tail, separator) for text, tail in tails):
            return separator
        words = sum(bool(tail) and not _REST_OF_URL.fullmatch(tail[0]) for _, tail in tails)
        if words == len(listed) > 1 and separator != " " and not is_named:
            return separator
    return ""


def _are_cells(text: str, tail: list[str], separator: str) -> bool:
    """Whether what follows a line's first separator is unlikely to be more of one URL."""
    if separator == "\t" or any(map(_URL_START.match, tail)):
        return True
    if separator != " " and (text.startswith('"') or f'{separator}"' in text or not any(tail)):
        return True
    is_numbered = _NUMBER.fullmatch(next(filter(None, reversed(tail)), ""))
    return bool(is_numbered and not (_REST_OF_URL.fullmatch(tail[0]) or _NUMBER_LIST.search(text)))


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
