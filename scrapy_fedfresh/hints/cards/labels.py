"""Names for elements that hold from card to card and from day to day."""

import re
from functools import lru_cache
from typing import NamedTuple

from lxml import etree

from scrapy_fedfresh.hints.cards.parts import looks_random

MAX_CLASS_LENGTH = 1000

_AVAILABILITY = re.compile(
    r"(?:in|out|of|low|no|on)[-_]?(?:stock|backorder)|stock[-_]+(?:in|out|low|ok)|sold"
    r"|available|disabled|pre-?order|expired",
    re.IGNORECASE,
)
_POSITION = re.compile(r"(?:^|[-_])(?:odd|even|first|last|alt|alternate)(?:$|[-_])|[-_a-z]\d+$")
_STATE = re.compile(
    r"^(?:is|has|no|not|with|tag|category|status|format|product_cat|product_tag)[-_]|--"
    r"|^(?:on-?)?sale$|^(?:new|hot|featured|sticky|active|current|selected|open|hidden|visible"
    r"|highlight(?:ed)?|promoted|sponsored|discounted|lazy\w*)$"
)
# Classes that say how an element looks do not name it.
_UTILITY = re.compile(
    r"^(?:[mp][trblxyse]?|[whd]|text|bg|font|fw|flex|align|justify|items|float|pull|border"
    r"|rounded|shadow|gap|space)-|^(?:flex|block|relative|clearfix|small|border|rounded|shadow)$"
)
_HASH = re.compile(
    r"^(?:css|sc|jsx|svelte|astro|emotion)-.*|(?<=[a-z])_{2,3}(?=.*[A-Z\d])[\w-]{5}$"
    r"|(?<=[a-z]{3})[-_]+(?=[a-z]*\d)[a-z\d]{5,}$"
)
_CLASS_ATTRIBUTES = etree.XPath("descendant-or-self::*/@class", smart_strings=False)
_GRID_COLUMN = re.compile(r"^col(?:-\w\w)?-\d+$")
_WORD = re.compile(r"[A-Za-z][A-Za-z_-]*(?<![-_])")


class Classes(NamedTuple):
    """A class attribute, sorted by what its classes are good for."""

    names: tuple[str, ...]  # Those that may name the element, best first.
    availability: str
    others: str  # They may carry data, as in "star-rating Three".


def attributes(element: etree._Element) -> list[tuple[str, str]]:
    return element.items()  # type: ignore[return-value]  # They are never bytes.


def class_attributes(element: etree._Element) -> list[str]:
    """Those of ``element`` and of all inside it."""
    return _CLASS_ATTRIBUTES(element)  # type: ignore[return-value]


def classes_of(element: etree._Element) -> Classes:
    return sorted_classes(element.get("class", "")[:MAX_CLASS_LENGTH])


def label(element: etree._Element, noise: frozenset[str] = frozenset()) -> str:
    """The tag with its best class, such as ``span.price``."""
    if attribute := element.get("class"):
        for name in sorted_classes(attribute[:MAX_CLASS_LENGTH]).names:
            if name not in noise:
                return f"{element.tag}.{name}"
    return element.tag


@lru_cache(maxsize=4096)
def sorted_classes(attribute: str) -> Classes:
    names, availability, others = [], [], []
    for word in attribute.split():
        name = _HASH.sub("", _GRID_COLUMN.sub("col", word))
        if _AVAILABILITY.search(word):
            availability.append(word)
        elif _POSITION.search(name) or _UTILITY.search(name):
            continue
        elif _WORD.fullmatch(name) and not _STATE.search(name) and not looks_random(name):
            names.append(name)
        else:
            others.append(word)
    names = list(dict.fromkeys(names))
    return Classes(tuple(names), " ".join(availability), " ".join(names[1:] + others))
