"""The cards of an HTML page: a kind and parts for each entry."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any

from lxml import etree

from scrapy_fedfresh.hints.cards.entries import Entry, find_entries
from scrapy_fedfresh.hints.cards.labels import (
    MAX_CLASS_LENGTH,
    attributes,
    class_attributes,
    label,
    sorted_classes,
)
from scrapy_fedfresh.hints.cards.links import HEADINGS, Link
from scrapy_fedfresh.hints.cards.parts import Found, Parts, json_value, looks_random
from scrapy_fedfresh.hints.cards.targets import Targets

_UNREAD = frozenset({"script", "style", "path"})
_DATA_ATTRIBUTES = frozenset({"content", "datetime", "value", "src", "max"})
_TEXT_ATTRIBUTES = frozenset({"title", "alt", "aria-label"})
_TELLING_TAGS = HEADINGS | {"del", "ins"}
_FLAGS = frozenset({"disabled", "hidden"})
_MAX_REGION_DEPTH = 12
_REGION_TAGS = frozenset({"nav", "aside", "header", "footer"})
_REGION_NAME = re.compile(
    r"(?:[a-z]+-)?(?:side(?:bar)?|menu|nav|footer|pagination|related|featured|popular|widget)"
)


def html_cards(
    root: etree._Element, links: dict[etree._Element, Link], targets: Targets
) -> Iterator[Found]:
    siblings: dict[etree._Element, list[Entry]] = defaultdict(list)
    for entry in find_entries(root, links):
        if (parent := entry.main.getparent()) is not None:
            siblings[parent].append(entry)
    kinds: dict[str, list[Entry]] = defaultdict(list)
    for parent, entries in siblings.items():
        container = _container_name(parent)
        # Nothing else tells a bare menu from a bare list of products.
        ending = " > a" if container in ("ul", "div") and all(map(_is_plain_link, entries)) else ""
        for entry in entries:
            # These tags say enough, and their classes often tell one entry from another.
            name = entry.main.tag if entry.main.tag in ("li", "tr", "article") else entry.label
            kinds[f"{container} > {name}{ending}"].append(entry)
    for kind, entries in kinds.items():
        noise = _random_classes(entries)
        for entry in entries:
            yield Found(
                targets.urls[entry.link.address], kind, partial(_parts, entry, targets, noise)
            )


def _random_classes(entries: list[Entry]) -> frozenset[str]:
    """The classes that occur once, if they hide a common one or are too many for rare badges."""
    if len(entries) < 3:
        return frozenset()
    tops = (top for entry in entries for top in entry.elements)
    spellings = Counter(chain.from_iterable(map(class_attributes, tops)))
    counts: Counter[str] = Counter()
    rare = []
    for spelling, count in spellings.items():
        names = sorted_classes(spelling[:MAX_CLASS_LENGTH]).names
        counts.update(dict.fromkeys(names, count))
        rare += [names] if count == 1 and names else []
    rare = [names for names in rare if counts[names[0]] == 1]
    many = len(rare) >= max(3, len(entries) / 3)
    return frozenset(names[0] for names in rare if many or counts[names[-1]] > 1)


def _is_plain_link(entry: Entry) -> bool:
    main = entry.main
    if entry.is_run or len(main) != 1 or main[0].tag != "a" or len(main[0]):
        return False
    return not f"{main.text or ''}{main[0].tail or ''}".strip()


def _container_name(container: etree._Element) -> str:
    """Its label, after that of the nearest element with a class and of the region it lies in."""
    names: list[str] = []
    for element in islice(chain([container], container.iterancestors()), _MAX_REGION_DEPTH):
        if names and element.tag in ("body", "html"):
            break
        name = label(element)
        if _REGION_NAME.fullmatch(region := element.get("id", "")):
            return " ".join([f"{element.tag}#{region}", *names])
        if element.tag in _REGION_TAGS or _REGION_NAME.fullmatch(name.partition(".")[2]):
            return " ".join([name, *names])
        if not names or (
            len(names) == 1 and "." not in names[0] and ("." in name or name == "main")
        ):
            names.insert(0, name)
    return " ".join(names)


def _parts(entry: Entry, targets: Targets, noise: frozenset[str]) -> dict[str, str]:
    reader = _Reader(Parts(partial(targets.leads_to, entry.link.address)), noise)
    rows: Counter[object] = Counter()
    for element in entry.elements:
        rows[element.tag] += 1
        if element.tag == "tr":
            reader.read(element, f"tr[{rows['tr']}]" if rows["tr"] > 1 else "")
        elif element.tag not in _UNREAD:
            whole = element is entry.main and element.tag not in ("a", "dt") and not entry.is_run
            reader.read(element, "" if whole else label(element, noise))
        if entry.is_run and element.tail:
            reader.parts.add_text("", element.tail)
    return reader.parts.named()


class _Reader:
    """Names an element by its class, or by its tag under the nearest class, heading or cell."""

    def __init__(self, parts: Parts, noise: frozenset[str]) -> None:
        self.parts = parts
        self._noise = noise

    def read(self, element: etree._Element, name: str, scope: str | None = None) -> None:
        scope = name if scope is None else scope
        if found := attributes(element):
            self._read_attributes(found, name)
        if (text := element.text) and not text.isspace():
            self.parts.add_text(name, text)
        column = 0
        for child in element:
            tag = child.tag
            if tag in ("td", "th"):
                column += 1
                self.read(
                    child, f"{scope if scope.startswith('tr[') else ''} td[{column}]".lstrip()
                )
            elif isinstance(tag, str) and tag not in _UNREAD:
                if "." in (own := label(child, self._noise)):
                    self.read(child, own)
                elif (role := child.get("itemprop")) and not looks_random(role):
                    self.read(child, f"{tag}[{role}]")
                elif tag in _TELLING_TAGS:
                    self.read(child, tag)
                else:
                    self.read(child, f"{scope} {tag}".lstrip(), scope)
            if (text := child.tail) and not text.isspace():
                self.parts.add_text(name, text)

    def _read_attributes(self, found: list[tuple[str, str]], name: str) -> None:
        for attribute, value in found:
            if attribute == "class":
                classes = sorted_classes(value[:MAX_CLASS_LENGTH])
                if classes.availability:
                    self.parts.add(f"{name}@state", classes.availability)
                if classes.others:
                    self.parts.add(f"{name}@class", classes.others)
            elif attribute in _TEXT_ATTRIBUTES:
                self.parts.add_text(f"{name}@{attribute}", value)
            elif attribute in _FLAGS:
                self.parts.add(f"{name}@{attribute}", attribute)
            elif value and (shown := _data_name(attribute)):
                self.parts.add_data(f"{name}@{shown}", _as_data(value))


def _as_data(value: str) -> Any:
    if value[0] == "{":
        with suppress(ValueError, RecursionError):
            return json_value(value)
    return value


@lru_cache(maxsize=1024)
def _data_name(attribute: str) -> str | None:
    if attribute.startswith("data-"):
        return "data-*" if looks_random(attribute) else attribute
    return attribute if attribute in _DATA_ATTRIBUTES else None
