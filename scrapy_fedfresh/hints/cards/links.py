"""The elements of a page that lead to another, and how much each looks like an entry's own link."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from lxml import etree

from scrapy_fedfresh.hints.cards.labels import attributes, label
from scrapy_fedfresh.hints.cards.targets import MAX_LINKS, Targets, Tokens, tokens_of

HEADINGS = frozenset({"h1", "h2", "h3", "h4", "h5", "h6"})

_MAX_TOKEN_LENGTH = 200
_QUOTED = re.compile(r"""['"]([^'"\s]+)['"]""")
_PIECES = re.compile(r"""[^/?&=#'"(),;\s]+""")
_MINOR = re.compile(
    r"(?<![a-z])(?:cart|basket|wish(?:list)?|compare|tags?|authors?|users?|categor(?:y|ies)|brands?"
    r"|vendor|seller|share|comments?|login|vote|edit|avatar|byline)(?![a-z])"
)
_TITLE = re.compile(r"title|name|headline|bookmark|permalink")

# What speaks for a link. Links of one entry to the same page add up.
_FOLLOWED, _IN_HEADING, _NAMED_TITLE, _HAS_IMAGE, _FULL_TEXT, _MINOR_ROLE = 4, 3, 1.5, 1, 1.5, -3.5
_FULL_TEXT_LENGTH = 40


class Link(NamedTuple):
    address: str
    followed: bool
    weight: float
    family: str  # The section of the site, which the entries of one list tend to share.


def anchor_links(root: etree._Element, targets: Targets) -> dict[etree._Element, Link]:
    """Links that the spider passed over are included, since they also divide a list."""
    anchors = list(root.iter("a"))
    if len(anchors) > MAX_LINKS:
        return {}
    addresses = {a: address for a in anchors if (address := targets.address(a.get("href", "")))}
    aliases = targets.aliases(set(addresses.values()))
    return _weighed({a: aliases.get(found, found) for a, found in addresses.items()}, targets)


def _weighed(addresses: dict[etree._Element, str], targets: Targets) -> dict[etree._Element, Link]:
    if len(addresses) > MAX_LINKS:
        return {}
    counts = Counter(addresses.values())
    links = {}
    for element, address in addresses.items():
        followed = address in targets.urls
        family = _family(address, targets.host)
        # A page that many entries link to is the subject of none.
        weight = _weight(element, family) + _FOLLOWED * followed - (counts[address] > 4)
        links[element] = Link(address, followed, weight, family)
    return links


def _family(address: str, own_host: str) -> str:
    path, _, query = address.partition("?")
    host, *folders = path.rstrip("/").split("/", 2)
    if host != own_host:
        return "elsewhere"
    if query:
        return f"{folders[0] if folders else ''}?{query.partition('=')[0]}"
    return folders[0] if len(folders) > 1 and not folders[0].isdigit() else ""


def _weight(element: etree._Element, family: str) -> float:
    parent = element.getparent()
    if parent is None:
        return 0
    text, heading, image = element.text or "", parent.tag in HEADINGS, False
    if len(element) and element.tag == "a":
        for inner in element.iterdescendants():
            heading |= inner.tag in HEADINGS
            image |= inner.tag == "img"
            text += (inner.text or "")[:_FULL_TEXT_LENGTH].strip()
    role = f"{element.get('class', '')} {element.get('rel', '')} {label(parent)}".lower()
    return (
        _IN_HEADING * heading
        + _HAS_IMAGE * image
        + _NAMED_TITLE * bool(_TITLE.search(role))
        + _MINOR_ROLE * bool(_MINOR.search(f"{role} {family}"))
        + _FULL_TEXT * min(len(text.strip()) / _FULL_TEXT_LENGTH, 1)
    )


def hidden_links(root: etree._Element, targets: Targets) -> dict[etree._Element, Link]:
    """Elements that hold a URL in another attribute, or the id from which it was built."""
    fields: dict[str, dict[str, list[etree._Element]]] = defaultdict(lambda: defaultdict(list))
    for element in root.iterfind("body//*"):
        for name, value in _values(element):
            fields[f"{element.tag} {name}"][value].append(element)
    links: dict[etree._Element, str] = {}
    missing = set(targets.urls)

    def mark(field: str, addresses: dict[str, str]) -> None:
        for value, elements in fields[field].items():
            for element in elements:
                if links.get(element) not in targets.urls:
                    links[element] = addresses.get(value, f"{targets.host}#{value}")
        missing.difference_update(addresses.values())

    for field, values in fields.items():
        if missing and not field.endswith((" text", " token")):
            spelled = {targets.address(v): v for v in values if "/" in v or "." in v or "?" in v}
            if found := missing & spelled.keys():
                mark(field, {spelled[address]: address for address in found})
    for field, addresses in Tokens(missing.copy()).explain(fields, {name: name for name in fields}):
        mark(field, addresses)
    return _weighed({el: links[el] for el in root.iter() if el in links}, targets) if links else {}


def _values(element: etree._Element) -> Iterator[tuple[str, str]]:
    for name, value in attributes(element):
        if not value or len(value) > _MAX_TOKEN_LENGTH:
            continue
        if name.startswith("data-") or name in ("id", "value", "content", "action", "href", "to"):
            yield name, value
        elif name == "onclick":
            yield from ((name, quoted) for quoted in _QUOTED.findall(value))
        else:
            continue
        if not value.isdigit():
            *before, last = _PIECES.findall(value) or [""]
            for index, token in enumerate(tokens_of(last)[:3]):
                if token != value:
                    yield f"{name} {before[:1]} {index} id token", token
    text = (element.text or "").strip()
    if 0 < len(text) <= _MAX_TOKEN_LENGTH and " " not in text:
        yield f"{label(element)} text", text
