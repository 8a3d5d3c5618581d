"""The elements of a page that lead to another, and how much each looks like an entry's own link."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from lxml import etree

from scrapy_fedfresh.hints.cards.labels import attributes, label
from scrapy_fedfresh.hints.cards.targets import MAX_LINKS, Targets, Tokens, may_be_url, tokens_of

HEADINGS = frozenset({"h1", "h2", "h3", "h4", "h5", "h6"})

_MAX_TOKEN_LENGTH = 300
_REFERENCES = frozenset({"id", "value", "content", "action", "href", "to"})
_QUOTED = re.compile(r"""['"]([^'"\s]+)['"]""")
_PIECES = re.compile(r"""[^/?&=#'"(),;\s]+""")
_MINOR = re.compile(
    r"(?<![a-z])(?:cart|basket|wish(?:list)?|compare|tags?|authors?|user(?:s|name)?|categor(?:y|ies)|brands?"
    r"|vendor|seller|share|comments?|login|vote|edit|avatar|byline)(?![a-z])"
)
_TITLE = re.compile(r"title|name|headline|bookmark|permalink")

# What speaks for a link as the one that its entry is about.
FOLLOWED, IN_HEADING = 4, 3
_NAMED_TITLE, _STANDS_OUT, _FULL_TEXT, _MINOR_ROLE = 1.5, 1, 1.5, -3.5
_LINKED_AGAIN = 1.5  # Its page has another link, such as a picture's.
_REPEATED = -4  # Other entries have the same link in the same place, as they have an author's.
_SAMPLE = 4
_FULL_TEXT_LENGTH = 40


class Link(NamedTuple):
    address: str
    followed: bool
    weight: float
    family: str  # The URL's section and depth, which the entries of one list tend to share.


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
    families = {address: _family(address, targets.host) for address in set(addresses.values())}
    # Links in the same role weigh the same, so that all entries of a list choose alike.
    roles: dict[tuple[str, str, str, bool], list[etree._Element]] = defaultdict(list)
    for element, address in addresses.items():
        parent = element.getparent()
        place = "" if parent is None else label(parent)
        roles[label(element), place, families[address], len(element) > 0].append(element)
    pages = {role: {addresses[el] for el in elements} for role, elements in roles.items()}
    role_counts = Counter(chain.from_iterable(pages.values()))
    links = {}
    for role, elements in roles.items():
        weight = _REPEATED * (1 - len(pages[role]) / len(elements)) + _weight(elements, *role[1:3])
        again = sum(min(role_counts[address] - 1, 2) for address in pages[role])
        weight += _LINKED_AGAIN * again / len(pages[role])
        for element in elements:
            address = addresses[element]
            followed = address in targets.urls
            links[element] = Link(address, followed, weight + FOLLOWED * followed, role[2])
    return {element: links[element] for element in addresses}


def _family(address: str, own_host: str) -> str:
    path, _, query = address.partition("?")
    host, *folders = path.rstrip("/").split("/", 2)
    if host != own_host:
        return "elsewhere"
    if query:
        return f"{folders[0] if folders else ''}?{query.partition('=')[0]}"
    section = folders[0] if len(folders) > 1 and not folders[0].isdigit() else ""
    return section + "/" * path.rstrip("/").count("/")


def _weight(elements: list[etree._Element], place: str, family: str) -> float:
    """How much these links, which have one role, look like titles."""
    first, sample = elements[0], elements[:_SAMPLE]
    inner = [list(islice(element.iter("*"), 30)) for element in sample]
    tags = {place.partition(".")[0], *(element.tag for element in inner[0])}
    lengths = [sum(len((element.text or "").strip()) for element in each) for each in inner]
    names = f"{first.get('class', '')} {first.get('rel', '')} {place}".lower()
    return (
        IN_HEADING * (not HEADINGS.isdisjoint(tags))
        + _STANDS_OUT * (not tags.isdisjoint(("img", "strong", "b")))
        + _NAMED_TITLE * bool(_TITLE.search(names))
        + _MINOR_ROLE * bool(_MINOR.search(f"{names} {family}"))
        + _FULL_TEXT * min(sum(lengths) / len(sample) / _FULL_TEXT_LENGTH, 1)
    )


def hidden_links(root: etree._Element, targets: Targets) -> dict[etree._Element, Link]:
    """Elements that hold a URL in another attribute, or the id from which it was built."""
    fields: dict[str, dict[str, list[etree._Element]]] = defaultdict(lambda: defaultdict(list))
    elements = list(root.iterfind("body//*"))
    for element in elements:
        for name, value in _values(element):
            fields[f"{element.tag} {name}"][value].append(element)
    links: dict[etree._Element, str] = {}
    missing = set(targets.urls)

    def mark(field: str, addresses: dict[str, str]) -> None:
        for value, holders in fields[field].items():
            for element in holders:
                if links.get(element) not in targets.urls:
                    links[element] = addresses.get(value, f"{targets.host}#{value}")
        missing.difference_update(addresses.values())

    for field, values in fields.items():
        if missing and not field.endswith((" text", " token")):
            spelled = {targets.address(v): v for v in values if may_be_url(v)}
            if found := missing & spelled.keys():
                mark(field, {spelled[address]: address for address in found})
    for field, addresses in Tokens(missing.copy()).explain(fields, {name: name for name in fields}):
        mark(field, addresses)
    return _weighed({el: links[el] for el in elements if el in links}, targets)


def _values(element: etree._Element) -> Iterator[tuple[str, str]]:
    for name, value in attributes(element):
        if not value or len(value) > _MAX_TOKEN_LENGTH:
            continue
        if name.startswith("data-") or name in _REFERENCES:
            yield name, value
        elif name == "onclick":
            yield from ((name, quoted) for quoted in _QUOTED.findall(value))
        else:
            continue
        if not value.isdigit():
            *before, last = _PIECES.findall(value) or [""]
            for index, token in enumerate(tokens_of(last)[:3]):
                if token != value:
                    yield f"{name} {before[:1]} {index} token", token
    text = (element.text or "").strip()
    if 0 < len(text) <= _MAX_TOKEN_LENGTH and " " not in text:
        yield f"{label(element)} text", text
