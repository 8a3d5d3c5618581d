"""Tells a counter, a clock or a token, which is safe to ignore, from content, which is not.

Both may differ on every fetch. But a ticker is a few words around a number or an id, and its
words stay as they are. A number without words is a ticker only if it counts up in whole steps.
"""

import re

MOST_WORDS = 8
#: Text of over this many characters is prose, whatever its script.
LONGEST_LABEL = 200
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_TICKING = re.compile(
    r"\b(?:(?:\d+|an?) (?:second|minute|hour|day|week|month|year)s? ago|[ap]m"
    rf"|(?:{_MONTHS})[a-z]*(?=\.? \d)|(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*(?=,)"
    r"|\w*\d\w*|[A-Za-z_-]{20,})\b",
    re.IGNORECASE | re.ASCII,
)
_WORD = re.compile(r"[^\W\d_]+")
_NUMBER = re.compile(r"\d{1,30}(?:[.,]\d{1,2})?", re.ASCII)
# These move as counters do, and are what a crawl is for.
_AMOUNT = re.compile(r"[$€£¥₹₽]|\b(?:USD|EUR|GBP)\b|price|stock", re.IGNORECASE)


def is_ticker(place: str, old: str | None, new: str) -> bool:
    """Judge a field or a block by its text, and by its last text if that is known."""
    if len(new) > LONGEST_LABEL or not _TICKING.search(new) or _AMOUNT.search(f"{place} {new}"):
        return False
    words = _words(new)
    if len(words) > MOST_WORDS or (old is not None and (old == new or _words(old) != words)):
        return False
    if _NUMBER.fullmatch(new):
        return new.isdecimal() and not (old and _NUMBER.fullmatch(old) and _has_fallen(old, new))
    return True


def _words(text: str) -> list[str]:
    return _WORD.findall(_TICKING.sub(" ", text))


def _has_fallen(old: str, new: str) -> bool:
    return float(new) < float(old.replace(",", "."))
