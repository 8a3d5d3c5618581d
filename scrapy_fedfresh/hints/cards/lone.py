"""Where an entry ends when it has no peers to show it, going by tags and class names."""

import re
from itertools import chain, islice, takewhile

from lxml import etree

from scrapy_fedfresh.hints.cards.labels import classes_of, label
from scrapy_fedfresh.hints.cards.runs import MAX_RUN, RUN_TAGS

Element = etree._Element

WHOLE_ENTRIES = frozenset({"li", "article"})
_LANDMARKS = frozenset({"html", "body", "main", "nav", "aside"})
_LIST_TAGS = _LANDMARKS | {"ul", "ol", "dl", "table", "tbody", "pre"}
_LIST_CLASS = re.compile(
    r"(?:list|listing|grid|feed|archive|catalog(?:ue)?|gallery|collection|loop|entries|stories"
    r"|(?:product|item|result|post|card|article|job|event|book|offer|tile|listing|hit|ad)s|news)"
    r"(?:[-_]*(?:container|wrap|wrapper|inner|view))?$",
    re.IGNORECASE,
)
_PAGE_PART = re.compile(r"^(?:h1|nav)\b|[.-](?:pagination|pager|paging|breadcrumbs?)$")
_ENTRY_CLASS = re.compile(
    r"(?:item|card|product|post|entry|result|tile|teaser|article|story|row|listing|preview|topic"
    r"|thread|event|job|hit)(?:[-_]*(?:block|box|container|wrap|wrapper|main))?$",
    re.IGNORECASE,
)


def likely_entry(path: list[Element]) -> Element:
    """The child of the nearest list on ``path``, which leads up from a link.

    Failing a list, it is the widest element named like an entry, or the last that adds anything.
    """
    best, named, grew = path[0], False, True
    for inner, element in zip([path[0], *path], path, strict=False):
        parent = element.getparent()
        if element.tag in _LANDMARKS or parent is None:
            break
        is_entry = _is_entry(element)
        if element is not inner and not is_entry and _heads_page(element, inner):
            break
        grew = grew or len(element) > 1
        if _is_container(parent, element):
            return element if is_entry or not named or not grew else best
        if (is_entry and (grew or not named)) or (grew and not named):
            best, named, grew = element, is_entry, False
    return best


def is_only(child: Element) -> bool:
    siblings = chain(child.itersiblings("*"), child.itersiblings("*", preceding=True))
    return next(siblings, None) is None


def _is_entry(element: Element) -> bool:
    names = classes_of(element).names
    return element.tag in WHOLE_ENTRIES or any(map(_ENTRY_CLASS.search, names[:2]))


def _heads_page(element: Element, inner: Element) -> bool:
    """Whether ``element`` has a page's title, menu or pagination outside of ``inner``."""
    return any(
        child is not inner and _PAGE_PART.search(label(child))
        for child in islice(element.iterchildren("*"), MAX_RUN)
    )


def _is_container(parent: Element, child: Element) -> bool:
    if parent.tag in ("ul", "dl") and (outer := parent.getparent()) is not None:
        # One entry may lay out its fields as a list.
        return is_only(child) or outer.tag != "li"
    if parent.tag in _LIST_TAGS:
        return True
    if parent.tag in WHOLE_ENTRIES or parent.tag in ("td", "tr"):
        return False
    names = classes_of(parent).names
    if "row" in names:
        return is_only(child) and child.tag != "a"
    return any(map(_LIST_CLASS.search, (*names, parent.get("id", "")[:40]))) and (
        is_only(child) or _is_entry(child) or not _is_entry(parent)
    )


def lone_run(main: Element) -> list[Element] | None:
    parent = main.getparent()
    if parent is None or not _is_container(parent, main):
        return None
    if main.tag == "dd":
        return [*islice(main.itersiblings("dt", preceding=True), 1), main]
    if main.tag not in RUN_TAGS and main.tag not in ("a", "tr"):
        return None

    def continues(element: Element) -> bool:
        if element.tag in _LANDMARKS or element.tag in ("hr", "footer"):
            return False
        if element.tag == "tr":
            return element.find("th") is None
        return element.tag != main.tag and not (
            element.tag == "div" and element.find("a") is not None
        )

    after = list(islice(takewhile(continues, main.itersiblings("*")), MAX_RUN))
    return [main, *after] if after or (main.tail or "").strip() else None
