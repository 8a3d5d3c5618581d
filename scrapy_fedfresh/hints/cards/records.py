"""The cards of JSON and XML lists: the records that hold a URL, or the id it was built from."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from lxml import etree

from scrapy_fedfresh.hints.cards.parts import Found, Parts, json_value, path_step
from scrapy_fedfresh.hints.cards.targets import Targets, Tokens, may_be_url

_MAX_DEPTH = 40
_MAX_VALUES = 200_000  # Reading more would hold up the event loop.
_MAX_REFERENCE_LENGTH = 2083
_MAX_SHARERS = 4  # The pages that get a card from one record, each by reading it again.
_MEMBER = ("[]", ".*")
_ASSIGNMENT = re.compile(r"""\s*(?:(?:var|let|const) )?[\w.$\[\]"']{1,80} ?= ?(?=[{\[])""")
# Such lists describe one record; they do not hold records of their own.
_ATTACHMENTS = re.compile(r"(?i:links?|urls?|images?|variants?|offers?)\[\]$")


class _Place(NamedTuple):
    """An object or array, and the way to it with every index and id left out."""

    value: Any
    path: str
    parent: _Place | None


_Fields = dict[str, dict[str, list[_Place]]]  # By path and value, the places that hold it.


def embedded_json(root: etree._Element) -> dict[str, Any]:
    """The data in a page's scripts, as one object."""
    linked_data: list[Any] = []
    others: list[Any] = []
    for script in root.iter("script"):
        media_type, text = script.get("type", ""), script.text or ""
        assignment = _ASSIGNMENT.match(text)
        if assignment or media_type.endswith("json"):
            with suppress(ValueError, RecursionError):
                value = json_value(text[assignment.end() if assignment else 0 :])
                (linked_data if "ld+" in media_type else others).append(value)
    return {key: values for key, values in (("ld", linked_data), ("script", others)) if values}


def embedded_html(document: Any) -> str:
    """The markup with links that an API sends for its page to insert."""
    values = document.values() if isinstance(document, dict) else document
    return "".join(
        value if isinstance(value, str) else embedded_html(value)
        for value in (values if isinstance(document, dict | list) else ())
        if not isinstance(value, str) or ("href=" in value and value.lstrip().startswith("<"))
    )


def xml_value(data: bytes) -> Any:
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True)
    return _as_object(etree.fromstring(data.lstrip(), parser))


def _as_object(element: etree._Element) -> dict[str, Any]:
    fields: dict[str, Any] = {f"@{_local(name)}": value for name, value in element.items()}
    if text := (element.text or "").strip():
        fields["text"] = text
    for child in element.iterchildren("*"):
        simple = not len(child) and not child.attrib
        value = (child.text or "").strip() if simple else _as_object(child)
        values = fields.setdefault(_local(child.tag), [])
        if isinstance(values, list):
            values.append(value)
    return {
        name: value[0] if len(value) == 1 and isinstance(value[0], str) else value
        for name, value in fields.items()
    }


def _local(name: Any) -> str:
    return str(name).rpartition("}")[2]


def record_cards(document: Any, targets: Targets) -> Iterator[Found]:
    if not isinstance(document, dict | list):
        return
    tokens = Tokens(targets.without(()).urls)
    fields = _fields(document, tokens)
    owners: dict[int, list[str]] = defaultdict(list)
    # The shallowest field owns a record: a product's "url" comes before its "brand.url".
    for path, addresses in sorted(_matches(fields, targets, tokens), key=_depth):
        holders = [(a, place) for value, a in addresses.items() for place in fields[path][value]]
        nearest = dict(holders)
        for address, widest in _records(holders).items():
            record, kind = widest, widest.path
            sharers = owners[id(widest)]
            if address in sharers or len(sharers) == _MAX_SHARERS:
                continue
            sharers.append(address)
            if len(sharers) > 1:
                record = nearest[address]
                kind = path if record is widest else record.path
            if record.parent:
                read = partial(_parts, record, targets, address)
                yield Found(targets.urls[address], kind.removeprefix("$."), read)


def _depth(match: tuple[str, dict[str, str]]) -> tuple[int, int]:
    return match[0].count(".") + match[0].count("["), -len(match[1])


def _fields(document: Any, tokens: Tokens) -> _Fields:
    fields: _Fields = defaultdict(lambda: defaultdict(list))
    level, count = [_Place(document, "$", None)], 0
    for _ in range(_MAX_DEPTH):
        below = []
        for place in level:
            if (count := count + len(place.value)) > _MAX_VALUES:
                return {}
            for step, key, value in _steps(place, tokens):
                path = place.path + step
                if isinstance(value, str):
                    if len(value) <= _MAX_REFERENCE_LENGTH:
                        fields[path][value].append(place)
                elif isinstance(value, dict | list):
                    below.append(_Place(value, path, place))
                    if step == ".*":
                        fields[path + ".*"][key].append(below[-1])
        level = below
    return fields


def _steps(place: _Place, tokens: Tokens) -> Iterator[tuple[str, str, Any]]:
    if isinstance(place.value, list):
        is_row = place.path.endswith(_MEMBER)
        for index, value in enumerate(place.value):
            column = is_row and not isinstance(value, dict | list)
            yield f"[{index}]" if column else "[]", "", value
        return
    for key, value in place.value.items():
        is_id = isinstance(value, dict) and (key in tokens.templates or key in value.values())
        yield ".*" if is_id else path_step(key), key, value


def _matches(
    fields: _Fields, targets: Targets, tokens: Tokens
) -> Iterator[tuple[str, dict[str, str]]]:
    """The fields that stand for the spider's URLs, with the address for each value."""
    spelled = {
        path: {value: targets.address(value) for value in values if may_be_url(value)}
        for path, values in fields.items()
    }
    aliases = targets.aliases({address for found in spelled.values() for address in found.values()})
    for path, addresses in spelled.items():
        if known := {value: aliases[a] for value, a in addresses.items() if a in aliases}:
            yield path, known
    if missing := targets.without(aliases.values()).urls:
        tokens = tokens if missing.keys() == set(tokens.addresses) else Tokens(missing)
        yield from tokens.explain(fields, {path: path for path in fields})


def _records(holders: list[tuple[str, _Place]]) -> dict[str, _Place]:
    """For each address, the member of a list that stands for it alone."""
    members = [(address, _member(place) or place) for address, place in holders]
    while True:
        outer = [(address, _member(place.parent)) for address, place in members]
        wider = [(address, place) for address, place in outer if place]
        owners = {id(place): address for address, place in wider}
        if len(wider) < len(members) or any(owners[id(p)] != address for address, p in wider):
            break
        if not _ATTACHMENTS.search(members[0][1].path) and len(owners) < 2:
            break
        members = wider
    owners = {id(place): address for address, place in members}
    shared = {id(place) for address, place in members if owners[id(place)] != address}
    return {address: place for address, place in members[::-1] if id(place) not in shared}


def _member(place: _Place | None) -> _Place | None:
    while place and not place.path.endswith(_MEMBER):
        place = place.parent
    return place


def _parts(record: _Place, targets: Targets, address: str) -> dict[str, str]:
    parts = Parts(partial(targets.leads_to, address))
    parts.add_data("", record.value)
    return parts.named(repeats=1)
