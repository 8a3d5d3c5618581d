"""A card's parts. Whatever may be noise goes into values, so that the names stay few."""

import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

MAX_PARTS = 48
_OVERFLOW = "(rest)"
_PROSE_LENGTH = 160  # In a longer text, only prices and availability get parts of their own.
_MAX_SPLIT_LENGTH = 4000
_MAX_NAME_LENGTH = 40
_LEAST_TOKEN = 16
_CURRENCY = (
    r"[$€£¥₹₽₩₺₴₪₫฿₱円元]|(?<![^\W\d])"
    r"(?:USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|INR|BRL|MXN|RUB|TRY|ZAR"
    r"|[Kk]r|zł|Kč|Ft|Rs|Rp|lei|\u0440\u0443\u0431|\u0433\u0440\u043d)(?![^\W\d])\.?"
)
# The words that name a number are a closed set, since its neighbour may be a random word.
_UNITS = (
    "left|in stock|available|sold|review|rating|star|comment|repl|answer|vote|point|like|view"
    "|people|watch|download|bid|bed|bath|item|offer"
)
_AGES = "sec|second|min|minute|hr|hour|day|week|month|year"
_LABELS = "was|save|shipping|stock|qty|quantity|rating|score|views|version|size"
_NUMBER = re.compile(
    rf"(?:\b(?P<label>(?i:{_LABELS})):? )?(?:(?P<before>{_CURRENCY}) ?|(?<![A-Za-z\d_.]))"
    r"(?P<number>\d{1,3}(?: \d{3}){1,4}(?:,\d\d)?(?= ?[^\w\s$£])|\d{1,20}(?:[-.,:/']\d{1,20}){0,5})"
    rf"(?(before)|(?: ?(?P<after>%|{_CURRENCY})(?!\d)"
    rf"|(?= (?i:(?P<unit>{_UNITS})|(?P<age>{_AGES})s?\b))|[kKMG]?(?![A-Za-z\d_])))"
)
_AVAILABILITY_WORD = re.compile("stock|sold|available|order")  # Far quicker to rule out.
_AVAILABILITY = re.compile(
    r"\b(?:(?:in|out of|low|no) stock|sold out|(?:not |un)?available|(?:pre|back)-?order)\b"
)
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)
_LITERALS = {True: "true", False: "false", None: "null"}
_FIELD_NAME = re.compile(r"[@$]*[^\W\d][\w@:-]*")
_SEPARATOR = re.compile(r" [-\u2013\u2014/] |[·•|]")
_ZEROS = str.maketrans("123456789", "0" * 9)
_DIGITS = re.compile(r"\d+")
_PRICE_SIGN = re.compile(f"%|{_CURRENCY}")
_PRICE_NAME = re.compile(rf"{_CURRENCY}|(?i:price|amount|cost|stock|availab|@state)")
_RANDOM = re.compile(
    r"\d\D+\d|\d{3}|[a-z]\d+[a-z]|\b\d+[a-z]{3}|[b-df-hj-np-tv-xz]{5}|\b[a-f]{6,}\b|"
    r"[A-Z][a-z]?[A-Z][a-z]?[A-Z][a-z]"
)


class Card(NamedTuple):
    """What one entry of a list says. ``kind`` names the list's template."""

    kind: str
    parts: dict[str, str]


class Found(NamedTuple):
    """A card whose parts are read only if it is wanted."""

    urls: list[str]
    kind: str
    read_parts: Callable[[], dict[str, str]]


class Parts:
    """Collects the values of one card."""

    def __init__(self, is_own_link: Callable[[str], bool]) -> None:
        self._is_own_link = is_own_link
        self._values: dict[str, list[str]] = {}

    def add(self, name: str, value: str) -> None:
        self._values.setdefault(name, []).append(value)

    def add_text(self, name: str, text: str) -> None:
        """Add a text, with each number and each statement of availability as a part of its own."""
        for suffix, value in split_text(" ".join(text.split())):
            self._values.setdefault((name + suffix).lstrip() or "text", []).append(value)

    def add_data(self, name: str, value: Any) -> None:
        """Add the leaves of a JSON value by their paths."""
        if isinstance(value, dict):
            for key, inner in value.items():
                self.add_data(name + path_step(key), inner)
        elif isinstance(value, list):
            for index, inner in enumerate(value):
                self.add_data(f"{name}[]" if name else f"[{index}]", inner)
        elif not isinstance(value, str):
            self.add(name.lstrip("."), _LITERALS.get(value) or str(value))
        elif not value.isprintable() or " " in value:
            self.add_text(name.lstrip("."), value)
        elif not self._is_own_link(value):
            self.add(name.lstrip("."), value)

    def named(self, *, repeats: int = 4) -> dict[str, str]:
        """Values of one name are numbered up to ``repeats``, and the last takes all the rest."""
        parts = {}
        for name, values in self._values.items():
            if len(values) > repeats:
                values[repeats - 1 :] = [" | ".join(values[repeats - 1 :])]
            parts[name] = values[0]
            for index in range(1, len(values)):
                parts[f"{name} ({index + 1})"] = values[index]
        if len(parts) > MAX_PARTS:
            overflow = sorted(parts, key=_rank)[MAX_PARTS - 1 :]
            parts[_OVERFLOW] = " | ".join(f"{name}={parts.pop(name)}" for name in overflow)
        return parts


def looks_random(name: str) -> bool:
    """Whether a class, an attribute's name or a key looks like an id or a hash."""
    return len(name) > _MAX_NAME_LENGTH or bool(_RANDOM.search(name))


def may_be_token(name: str, value: str) -> bool:
    """Whether a part looks like a secret or a time, rather than a price or words."""
    is_secret = len(value) >= _LEAST_TOKEN and " " not in value
    return is_secret or (bool(_DIGITS.search(value)) and not _PRICE_NAME.search(name))


def path_step(key: str) -> str:
    """What a key adds to a JSON path. Ids are left out."""
    return _path_step(key[: _MAX_NAME_LENGTH + 1])


@lru_cache(maxsize=4096)
def _path_step(key: str) -> str:
    return f".{key}" if _FIELD_NAME.fullmatch(key) and not looks_random(key) else ".*"


def json_value(text: str) -> Any:
    """The JSON value that ``text`` starts with. Numbers stay as they were written."""
    return _DECODER.raw_decode(text.lstrip("\ufeff \t\r\n"))[0]


@lru_cache(maxsize=4096)
def _rank(name: str) -> tuple[bool, bool, bool, int]:
    """Prices and availability keep their own parts longest, then text, then shallow fields."""
    return not _PRICE_NAME.search(name), name.endswith(")"), "@" in name, name.count(".")


def split_text(text: str) -> list[tuple[str, str]]:
    """The values in ``text``, each with what to add to the name of its element."""
    if len(text) > _MAX_SPLIT_LENGTH:
        half = _MAX_SPLIT_LENGTH // 2
        return [*split_text(text[:half] + text[-half:]), ("", text[half:-half])]
    values, rest, position = [], [], 0
    for suffix, start, end in _numbers(text.translate(_ZEROS)) if _DIGITS.search(text) else ():
        values.append((suffix, text[start:end]))
        rest.append(text[position:start])
        position = end
    return [*values, *_phrases("#".join([*rest, text[position:]]))]


@lru_cache(maxsize=1024)
def _numbers(text: str) -> tuple[tuple[str, int, int], ...]:
    """The name and span of each number. With its digits as zeros, a text recurs in every card."""
    is_prose = len(text) > _PROSE_LENGTH
    if is_prose and not _PRICE_SIGN.search(text):
        return ()
    return tuple(
        (" " + _number_name(match), *match.span())
        for match in _NUMBER.finditer(text)
        if not is_prose or match["before"] or match["after"]
    )


@lru_cache(maxsize=1024)
def _phrases(text: str) -> tuple[tuple[str, str], ...]:
    values = []
    lower = text.lower()
    if _AVAILABILITY_WORD.search(lower) and (stated := _AVAILABILITY.search(lower)):
        values.append((" availability", stated[0]))
        text = " ".join(f"{text[: stated.start()]} {text[stated.end() :]}".split())
    phrases = [text] if len(text) > _PROSE_LENGTH else _SEPARATOR.split(text)
    return (*values, *(("", phrase.strip()) for phrase in phrases if phrase.strip("# ")))


def _number_name(match: re.Match[str]) -> str:
    label = f"{match['label'].lower()} " if match["label"] else ""
    if label or match["before"] or match["after"]:
        return f"{label}{match['before'] or ''}#{match['after'] or ''}"
    if match["unit"]:
        return f"# {match['unit'].lower()}"
    if match["age"]:
        return "# time"
    number = match["number"]
    if number.isdigit():
        return "#"
    return next((f"#{mark}#" for mark in ":-/" if mark in number), "#.#")
