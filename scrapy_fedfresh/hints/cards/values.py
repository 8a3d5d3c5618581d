"""Values in a form that is the same on a card and in an item: ``£12.00`` is ``12.0``."""

import re
from decimal import Decimal
from functools import lru_cache

from xxhash import xxh32_digest

from scrapy_fedfresh.hints.cards.parts import Card, split_text

DIGEST_BYTES = 2
_LONGEST_NUMBER = 24  # with its currency or unit
_LONGEST_SHOWN = 200
_NO_DIGITS = re.compile(r"\D+")
_IDENTIFYING = re.compile(
    r"(?:^|[._-])(?:id|sku|upc|ean|gtin|isbn|asin|mpn|url|link|slug|key)s?$|[a-z](?:Id|Url)$"
    r"|^(?:ID|SKU|URL)$"
)
# Before any change is found, a price or a count is expected to change most, and an id least.
_NUMBER, _TEXT, _ID = 1.0, 0.3, 0.02


def card_values(card: Card) -> set[bytes]:
    return set(map(_digest, card.parts.values()))


def field_value(value: object) -> bytes:
    """Return a digest of each piece that a card would have, or none if no card could show it."""
    if isinstance(value, list | tuple) and len(value) == 1:  # as an ItemLoader leaves it
        value = value[0]
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return _digest(str(value)) if abs(value) < 10**_LONGEST_NUMBER else b""
    if not (isinstance(value, str) and len(value) <= _LONGEST_SHOWN):
        return b""
    return b"".join([_digest(piece) for _, piece in split_text(" ".join(value.split()))])


def shows(card: set[bytes], value: bytes) -> bool:
    starts = range(0, len(value), DIGEST_BYTES)
    return bool(value) and all(value[at : at + DIGEST_BYTES] in card for at in starts)


def restlessness(name: str, value: object) -> float:
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    if _is_identifying(name):
        return _ID
    if isinstance(value, str):
        is_number = len(value) <= _LONGEST_NUMBER and any(map(str.isdigit, value[:5]))
        return _NUMBER if is_number else _TEXT
    return _NUMBER if isinstance(value, int | float | Decimal) else _TEXT


@lru_cache(maxsize=1024)
def _is_identifying(name: str) -> bool:
    return bool(_IDENTIFYING.search(name))


@lru_cache(maxsize=4096)
def _digest(text: str) -> bytes:
    """A number keeps only its significant digits, so neither locale nor cents matter."""
    if len(text) <= _LONGEST_NUMBER and (digits := _NO_DIGITS.sub("", text)):
        text = digits.strip("0") or "0"
    return xxh32_digest(text.casefold().encode(errors="replace"))[:DIGEST_BYTES]
