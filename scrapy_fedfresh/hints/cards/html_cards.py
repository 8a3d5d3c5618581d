"""The cards of an HTML page: a kind and parts for each entry."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from lxml import etree

from scrapy_fedfresh.hints.cards.entries import Entry, find_entries
from scrapy_fedfresh.hints.cards.labels import attributes, classes_of, label
from scrapy_fedfresh.hints.cards.links import Link
from scrapy_fedfresh.hints.cards.parts import Found, Parts, json_value, looks_random
from scrapy_fedfresh.hints.cards.targets import Targets

_UNREAD = frozenset({"script", "style", "path"})
_DATA_ATTRIBUTES = frozenset({"content", "datetime", "value", "src", "max"})
_TEXT_ATTRIBUTES = frozenset({"title", "alt", "aria-label"})
_FLAGS = frozenset({"disabled", "hidden"})
_REGION = re.compile(
    r"(?:nav|aside|header|footer)\b|\w+\.(?:\w+-)?(?:sidebar|menu|pagination|related|widget)$"
)


def html_cards(
    root: etree._Element, links: dict[etree._Element, Link], targets: Targets
) -> Iterator[Found]:
    containers: dict[etree._Element | None, str] = {None: ""}
    kinds: dict[str, list[Entry]] = defaultdict(list)
    for entry in find_entries(root, links):
        parent = entry.main.getparent()
        if parent is not None and parent not in containers:
            containers[parent] = _container_name(parent)
        # These tags say enough, and their classes often tell one entry from another.
        name = entry.main.tag if entry.main.tag in ("li", "tr", "article") else entry.label
        kinds[f"{containers[parent]} > {name}"].append(entry)
    for kind, entries in kinds.items():
        noise = _random_classes(entries)
        for entry in entries:
            yield Found(
                targets.urls[entry.link.address], kind, partial(_parts, entry, targets, noise)
            )


def _random_classes(entries: list[Entry]) -> frozenset[str]:
    """The classes that occur once, if nearly every entry is named by one. Else they are rare."""

    def names(entry: Entry) -> Iterator[tuple[str, ...]]:
        return (classes_of(el).names for top in entry.elements for el in top.iter("*"))

    if len(entries) < 3:
        return frozenset()
    samples = [list(names(entry)) for entry in entries[:3]]
    counts = Counter(name for sample in samples for each in sample for name in each)
    if not all(any(each and counts[each[0]] == 1 for each in sample) for sample in samples):
        return frozenset()
    counts.update(name for entry in entries[3:] for each in names(entry) for name in each)
    once = frozenset(name for name, count in counts.items() if count == 1)
    return once if len(once) >= len(entries) else frozenset()


def _container_name(container: etree._Element) -> str:
    """Its label, after that of the nearest element with a class and of the region it lies in."""
    names = [label(container)]
    for ancestor in container.iterancestors():
        if ancestor.tag in ("body", "html"):
            break
        name = label(ancestor)
        if _REGION.match(name):
            return " ".join([name, *names])
        if len(names) == 1 and "." not in names[0] and ("." in name or name == "main"):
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
    """Names an element by its class, or else by its tag under the nearest class or cell."""

    def __init__(self, parts: Parts, noise: frozenset[str]) -> None:
        self.parts = parts
        self._noise = noise

    def read(self, element: etree._Element, name: str, scope: str | None = None) -> None:
        scope = name if scope is None else scope
        self._read_attributes(element, name)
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
                else:
                    self.read(child, f"{scope} {tag}".lstrip(), scope)
            if (text := child.tail) and not text.isspace():
                self.parts.add_text(name, text)

    def _read_attributes(self, element: etree._Element, name: str) -> None:
        for attribute, value in attributes(element):
            if attribute == "class":
                classes = classes_of(element)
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
