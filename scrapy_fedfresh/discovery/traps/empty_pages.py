"""Whether a page adds anything to earlier ones, and how many like it are worth fetching."""

import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote_plus

from msgspec import Struct

from scrapy_fedfresh.discovery.recent import Pairs, Recent, digest
from scrapy_fedfresh.discovery.traps.shapes import MONTH_NAME, Kind, Shape

# Empty pages in a row before their shape is cut.
REPEATS = 25
ECHOES = 40
RESHUFFLES = 100
DOUBTFUL = 400
LAST_RESORT = 5000
# Not cut itself, but its links do not count as those of a real page.
NEVER = 10**12

_WEB_BEGAN = 1990
_MAX_ITEMS = 1000
_MAX_ECHO_CHARS = 20_000
_WORD = re.compile(r"[^\W_]+")
_WEEKDAY = r"(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?"
_DATE_WORDS = re.compile(
    r"\b(?:\d{4} \d\d?(?: \d\d?)?|\d\d? \d\d? \d{4}|week \d\d?|(?:\d\d? ){6,}\d\d?"
    rf"|(?:\d\d?(?:st|nd|rd|th)? )?(?:{MONTH_NAME})(?: \d\d?(?:st|nd|rd|th)?)?(?: \d{{4}})?"
    rf"|{_WEEKDAY})\b"
)


class Record(Struct, array_like=True):
    """What the pages of one shape have been like."""

    strain: float = 0.0
    """Each empty page in a row adds its share, and at 1 the shape is cut."""
    empty: int = 0
    """Empty pages in a row."""
    real: int = 0
    most_links: int = 0
    had_items: bool = False
    dated: int = 0
    """Pages in a row that name a month and whose URL holds a date."""
    offered: int = 0
    """Links to this shape since its last real page."""
    probe_at: float = 0.0
    probe: int = 0


class Likeness(NamedTuple):
    repeats: bool
    echoes: bool
    """The text is an earlier page's, but for what each says of its own URL."""
    has_items: bool
    new_items: bool
    links: int


class Contents:
    """Hashes of the texts and items of recent pages, each with the page that had it first."""

    def __init__(self) -> None:
        self._texts: Recent[int] = Recent(10_000)
        self._items: Recent[int] = Recent(20_000)

    def add(self, page: int, shape: Shape, text: str, items: Sequence[int], links: int) -> Likeness:
        repeats = _known(self._texts, digest(f"{shape.host} {text}"), page)
        gist = digest(f"{shape.host}\n{_without_echoes(text, shape)}")
        echoes = _known(self._texts, gist, page)
        known = [_known(self._items, item, page) for item in items[:_MAX_ITEMS]]
        new_items = len(items) > _MAX_ITEMS or not all(known)
        return Likeness(repeats, repeats or echoes, bool(items), new_items, links)

    def dump(self) -> tuple[Pairs, Pairs]:
        return self._texts.newest(2000), self._items.newest(2000)

    def restore(self, texts: Pairs, items: Pairs) -> None:
        self._texts.update(texts)
        self._items.update(items)


def patience(shape: Shape, record: Record, page: Likeness, this_year: float) -> int | None:
    """How many pages like this one may come in a row, or None if it is a real page."""
    if shape.kind is Kind.CALENDAR:
        return _calendar_patience(shape, record, page, this_year)
    if shape.kind is Kind.LISTED:
        return _list_patience(shape, record, page)
    if shape.kind is Kind.LOOPED:
        return (DOUBTFUL if page.new_items else REPEATS) if page.repeats else None
    return _tangle_patience(shape, record, page)


def names_a_month(text: str) -> bool:
    return re.search(rf"\b(?:{MONTH_NAME})\b|\d{{4}}-\d\d\b", text[:2000].lower()) is not None


def _calendar_patience(
    shape: Shape, record: Record, page: Likeness, this_year: float
) -> int | None:
    if not page.echoes:
        return None
    archive = shape.year is not None and _WEB_BEGAN <= shape.year <= this_year
    if page.new_items:
        return None if archive or shape.paged or shape.has_id else DOUBTFUL
    if archive and (record.real > 2 or record.had_items):
        return DOUBTFUL  # Its author may have been silent for a year.
    return REPEATS if page.repeats else ECHOES


def _tangle_patience(shape: Shape, record: Record, page: Likeness) -> int | None:
    if not page.echoes:
        return RESHUFFLES if page.has_items and not page.new_items else None
    if page.has_items and not page.new_items and page.repeats:
        return REPEATS
    if shape.paged or shape.has_id:
        return _list_patience(shape, record, page)
    if page.new_items:
        numbered = any(value.isdigit() for _, value in shape.parameters)
        return None if numbered and not page.repeats else DOUBTFUL
    return REPEATS if page.repeats else ECHOES


def _list_patience(shape: Shape, record: Record, page: Likeness) -> int | None:
    """Numbered pages often look alike and are real, so it takes a list that has run dry."""
    if not shape.paged:
        return None if shape.has_id else _query_patience(shape, page)
    if page.new_items or not page.echoes:
        return None
    if page.has_items:
        ran_dry = page.repeats
    else:
        ran_dry = record.had_items or page.links <= record.most_links - 5
    if ran_dry and page.links:
        return REPEATS if page.repeats else ECHOES
    if page.repeats and page.links and shape.parameters:
        return DOUBTFUL if page.links == 1 else LAST_RESORT
    return LAST_RESORT if shape.parameters and page.links and not page.has_items else None


def _query_patience(shape: Shape, page: Likeness) -> int | None:
    """A parameter or two that neither number a list nor name a record."""
    if not page.echoes:
        return NEVER if page.has_items and not page.new_items else None
    if not page.links:
        return None
    if any(name.endswith("id") for name, _ in shape.parameters):  # such as sid, which may be either
        return None if page.new_items else LAST_RESORT
    if page.new_items:  # perhaps only because they hold the URL
        return DOUBTFUL if page.repeats else NEVER
    return RESHUFFLES if page.repeats else DOUBTFUL


def _known(seen: Recent[int], key: int, page: int) -> bool:
    """Whether another page had ``key`` first."""
    first = seen.get(key)
    seen[key] = page if first is None else first
    return first is not None and first != page


def _without_echoes(text: str, shape: Shape) -> str:
    if len(text) > _MAX_ECHO_CHARS:
        return text
    address = " ".join([shape.path, *(f"{name} {value}" for name, value in shape.parameters)])
    own = set(_WORD.findall(unquote_plus(address).lower()))
    # Links to the previous and the next page show the neighbouring numbers.
    numbers = [int(word) for word in own if word.isdecimal() and len(word) < 10]
    own.update(str(number + step) for number in numbers for step in (-1, 0, 1))
    words = _WORD.findall(text.lower())
    if shape.kind is Kind.CALENDAR:
        words = _DATE_WORDS.sub("", " ".join(words)).split()
    return " ".join([word for word in words if word not in own])
