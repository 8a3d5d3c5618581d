"""A card's parts. Whatever may be noise goes into values, so that the names stay few."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

MAX_PARTS = 48
_OVERFLOW = "(rest)"
_PROSE_LENGTH = 160  # In a longer text, only prices and availability get parts of their own.
_MAX_SPLIT_LENGTH = 4000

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
_LABELS = "price|stock|qty|quantity|rating|score|views|version|size"
_NUMBER = re.compile(
    rf"(?:(?P<before>{_CURRENCY}) ?|\b(?P<label>(?i:{_LABELS})):? |(?<![\w.]))"
    r"(?P<number>\d{1,3}(?: \d{3})+(?:,\d\d)?(?= ?[^\w\s$£])|\d+(?:[-.,:/']\d+)*)"
    rf"(?(before)|(?: ?(?P<after>%|{_CURRENCY})(?!\d)"
    rf"|(?= (?i:(?P<unit>{_UNITS})|(?P<age>{_AGES})s?\b))|[kKMG]?(?!\w)))"
)
_AVAILABILITY = re.compile(
    r"\b(?:(?:in|out of|low|no) stock|sold out|(?:not |un)?available|(?:pre|back)-?order)\b"
)
_SEPARATOR = re.compile(r" [-\u2013\u2014/] |[·•|]")
_DIGITS = re.compile(r"\d+")
_PRICE_NAME = re.compile(rf"{_CURRENCY}|(?i:price|amount|cost|stock|availab|@state)")
_RANDOM = re.compile(
    r"\d\D+\d|\d{3}|[a-z]\d+[a-z]|\b\d+[a-z]{3}|(?i:[b-df-hj-np-tv-xz]{6})|[A-Z][a-z]?[A-Z][a-z]?[A-Z][a-z]"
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

    def __init__(self) -> None:
        self._values: dict[str, list[str]] = {}

    def add(self, name: str, value: str) -> None:
        self._values.setdefault(name, []).append(value)

    def add_text(self, name: str, text: str) -> None:
        """Add a text, with each number and each statement of availability as a part of its own."""
        if text := " ".join(text.split()):
            split = _split if len(text) > _PROSE_LENGTH else _split_cached
            for suffix, value in split(text):
                self.add((name + suffix).lstrip() or "text", value)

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
    return len(name) > 40 or bool(_RANDOM.search(name))


def _rank(name: str) -> tuple[bool, bool, bool, int]:
    """Prices and availability keep their own parts longest, then text, then shallow fields."""
    return not _PRICE_NAME.search(name), name.endswith(")"), "@" in name, name.count(".")


def _split(text: str) -> list[tuple[str, str]]:
    """The values in ``text``, each with what to add to the name of its element."""
    if len(text) > _MAX_SPLIT_LENGTH:
        half = _MAX_SPLIT_LENGTH // 2
        return [*_split(text[:half] + text[-half:]), ("", text[half:-half])]
    values = []
    prose = len(text) > _PROSE_LENGTH

    def take_number(match: re.Match[str]) -> str:
        if prose and not (match["before"] or match["after"]):
            return match[0]
        values.append((" " + _number_name(match), match[0]))
        return "#"

    if _DIGITS.search(text):
        text = _NUMBER.sub(take_number, text)
    if stated := _AVAILABILITY.search(text.lower()):
        values.append((" availability", stated[0]))
        text = text[: stated.start()] + text[stated.end() :]
    phrases = [text] if prose else _SEPARATOR.split(text)
    return values + [("", phrase.strip()) for phrase in phrases if phrase.strip("# ")]


_split_cached = lru_cache(maxsize=4096)(_split)


def _number_name(match: re.Match[str]) -> str:
    if match["before"]:
        return f"{match['before']}#"
    if match["after"]:
        return f"#{match['after']}"
    if match["label"]:
        return f"{match['label'].lower()} #"
    if match["unit"]:
        return f"# {match['unit'].lower()}"
    if match["age"]:
        return "# time"
    number = match["number"]
    if number.isdigit():
        return "#"
    return next((f"#{mark}#" for mark in ":-/" if mark in number), "#.#")
