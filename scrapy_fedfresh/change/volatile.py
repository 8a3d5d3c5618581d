"""Finding the fields or blocks of text that differ in a page that changes on every fetch."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple

import msgpack
import msgspec
from lxml import etree
from xxhash import xxh32_digest

from scrapy_fedfresh.change.comparison import Verdict
from scrapy_fedfresh.change.content import MAX_PARSED_MB, Body, content_digest
from scrapy_fedfresh.change.detection import Detection, compile_selector
from scrapy_fedfresh.change.patterns import patterns_for
from scrapy_fedfresh.change.rows import Version, split
from scrapy_fedfresh.change.tickers import is_ticker
from scrapy_fedfresh.change.values import flatten

FORMAT = 1
# In changes in a row. Study begins one sooner, to have something to compare with.
VOLATILE_AFTER = 3
STUDIED_AFTER = VOLATILE_AFTER - 1
KINDS = ("items", "links", "html", "xml", "json", "bytes")
_MOST_FIELDS = 50
_LONGEST_SAMPLE = 80
_LONGEST_PLACE = 500
_LONGEST_TEXT = 4000
_MOST_TEXTS = 4

MOST_BLOCKS = 4096
MOST_PLACES = 12
_MOST_SINGLED_OUT = 3  # of elements that look alike
_DIGEST_BYTES = 4
_UNSEEN = ("script", "style", "template")
# Names that need no escaping, and have too few digits to have been made for one response.
_STEADY_NAME = re.compile(r"[A-Za-z_][A-Za-z_-]{0,40}(?:\d{1,2}[A-Za-z_-]{0,40})?")


class VolatileFields(NamedTuple):
    #: What the page is compared by: one of ``KINDS``.
    kind: str
    #: The fields, selectors or JSON paths that differed last time, each with a sample if any.
    differing: dict[str, str]
    #: Those that differed the time before as well.
    again: list[str]
    #: The fields or selectors that the crawl ignored already.
    ignored: list[str]
    blocks: bytes
    #: The whole text at a few of the places that differed.
    texts: dict[str, str] = {}  # noqa: RUF012 (never altered)
    #: A value of FEDFRESH_IGNORE_PATTERNS that would cut all the culprits, if one is known.
    patterns: list[str] = []  # noqa: RUF012
    #: The places that have looked like a counter, a clock or a token each time that they differed.
    tickers: list[str] = []  # noqa: RUF012

    @property
    def has_only_tickers(self) -> bool:
        return set(self.culprits) <= set(self.tickers)

    @property
    def culprits(self) -> dict[str, str]:
        """What differs every time, which leaves out a real change that came along once."""
        return {place: self.differing[place] for place in self.again} or self.differing

    def pack(self) -> bytes:
        packed: bytes = msgpack.packb([FORMAT, *self], unicode_errors="replace")
        return packed

    @classmethod
    def unpack(cls, data: bytes) -> VolatileFields | None:
        """Return None for anything but a whole record in this format. The next fetch makes one."""
        try:
            number, *fields = msgspec.msgpack.decode(data, type=list[Any])
            found = msgspec.convert(fields, cls)
        except (msgspec.DecodeError, ValueError, RecursionError):
            return None
        is_sound = found.kind in KINDS and set(found.again) <= set(found.differing)
        return found if number == FORMAT and is_sound else None


def study(
    detection: Detection, verdict: Verdict, body: Body, before: VolatileFields | None
) -> VolatileFields:
    """Find what differs in a page that has changed again, given the study of its last change."""
    kind = _kind(detection, verdict, body)
    if before is None or before.kind != kind:
        before = VolatileFields(kind, {}, [], [], b"")
    if kind == "items":
        differing, digests = dict.fromkeys(verdict.fields[:_MOST_FIELDS], ""), b""
    else:
        blocks = Blocks(body, detection, links=kind == "links")
        digests = blocks.digests()
        if kind in ("html", "xml"):
            differing = blocks.to_ignore(before.blocks, detection, before.differing)
        else:
            differing = blocks.differing(before.blocks)
    texts = verdict.texts if kind == "items" else {} if kind == "links" else differing
    texts = {
        place: text
        for number, (place, text) in enumerate(islice(texts.items(), MOST_PLACES))
        if len(place) <= _LONGEST_PLACE
        and len(text) <= (_LONGEST_TEXT if number < _MOST_TEXTS else _LONGEST_SAMPLE)
    }
    differing = {
        place: _shortened(text) for place, text in differing.items() if len(place) <= _LONGEST_PLACE
    }
    again = [place for place in differing if place in before.differing]
    ignored = detection.ignore_fields if kind == "items" else detection.ignore
    tickers = [
        place
        for place, text in texts.items()
        if (place in before.tickers or place not in before.differing)
        and is_ticker(place, before.texts.get(place), text)
    ]
    found = VolatileFields(kind, differing, again, list(ignored), digests, texts, tickers=tickers)
    cures = [patterns_for(before.texts.get(x, ""), texts.get(x, "")) for x in found.culprits]
    if not (cures and all(cures)):
        return found
    return found._replace(patterns=list(dict.fromkeys(chain(detection.ignore_patterns, *cures))))


def _kind(detection: Detection, verdict: Verdict, body: Body) -> str:
    if detection.mode in ("auto", "items"):
        version = Version.unpack(verdict.version)
        if version.content is None or verdict.fields:
            return "items"
        if version.had_requests and not version.had_items:
            return "links"
    return "bytes" if detection.mode == "body" or body.kind == "other" else body.kind


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_SAMPLE else text[: _LONGEST_SAMPLE - 3] + "..."


class Block(NamedTuple):
    #: A selector or a JSON path, which blocks that look alike have in common.
    place: str
    text: str
    element: Any = None


class Blocks:
    """A body as the text of each element or JSON value, or else as the ``links`` of its HTML."""

    def __init__(self, body: Body, detection: Detection, *, links: bool = False) -> None:
        self._body = body
        self._html = body.kind == "html"
        self._root: Any = None
        self._groups: dict[str, list[Block]] = defaultdict(list)
        try:
            blocks = list(islice(self._read(links=links), MOST_BLOCKS + 1))
        except Exception:  # Parsers and the body's own callables fail in many ways.
            blocks = []
        for block in blocks if len(blocks) <= MOST_BLOCKS else ():
            self._groups[block.place].append(block._replace(text=detection.cut(block.text)))

    def digests(self) -> bytes:
        """What ``differing`` needs to know of these blocks. A group's digest shows their order."""
        groups = self._groups.values()
        digests = {_digest([block]) for group in groups for block in group}
        return b"".join(sorted(digests.union(map(_digest, groups))))

    def differing(self, before: bytes) -> dict[str, str]:
        """A sample of the text at each place that is not as it was ``before``."""
        return {new[0].place: new[0].text for new in islice(self._new(before), MOST_PLACES)}

    def to_ignore(
        self, before: bytes, detection: Detection, compared: Collection[str]
    ) -> dict[str, str]:
        """Selectors for the compared text that is not as it was ``before``, each with a sample.

        Those already known to select ``compared`` text are spared the costly check.
        """
        found: dict[str, str] = {}
        for new in islice(self._new(before), MOST_PLACES):
            found |= self._selectors(new)
        if all(selector in compared for selector in found):
            return found
        whole = content_digest(detection, self._body)

        def is_compared(selector: str) -> bool:
            without = replace(detection, ignore=(*detection.ignore, selector))
            return selector in compared or content_digest(without, self._body) != whole

        return {selector: text for selector, text in found.items() if is_compared(selector)}

    def _new(self, before: bytes) -> Iterator[list[Block]]:
        known = set(split(before, _DIGEST_BYTES))
        for group in self._groups.values() if known else ():
            if _digest(group) not in known:
                yield [block for block in group if _digest([block]) not in known] or group

    def _selectors(self, new: list[Block]) -> dict[str, str]:
        """Select the blocks, and as little else as can be."""
        place, elements = new[0].place, {block.element for block in new}
        spares_rest = all(each in elements or not _own_text(each) for each in self._find(place))
        if spares_rest or len(new) > _MOST_SINGLED_OUT:
            found = {place: new[0].text}
        else:
            found = {self._exact(block.element): block.text for block in new}
        return {selector + self._suffix(selector): text for selector, text in found.items()}

    def _suffix(self, selector: str) -> str:
        """Keep the children of an element whose own text is what differs."""
        elements = self._find(selector)
        has_children = any(len(each) or each is self._root for each in elements)
        return "::text" if has_children else ""

    def _exact(self, element: Any) -> str:
        parent = element.getparent()
        if parent is None or len(self._find(_place(element))) == 1:
            return _place(element)
        number = 1 + sum(1 for _ in element.itersiblings(etree.Element, preceding=True))
        return f"{self._exact(parent)} > {_tag(element.tag)}:nth-child({number})"

    def _find(self, selector: str) -> Any:
        return compile_selector(selector, html=self._html)(self._root)

    def _read(self, *, links: bool) -> Iterator[Block]:
        body = self._body
        if body.kind == "other" or len(body.data) > MAX_PARSED_MB * 2**20:
            return
        if body.kind == "json":
            for path, values in flatten(json.loads(body.data), Detection()).items():
                yield from (Block(".".join(path), str(value)) for _, value in values)
            return
        self._root = body.html_root() if self._html else _parse_xml(body.data)
        for element in self._root.iter("a" if links else etree.Element):
            text = element.get("href") if links else _own_text(element)
            if text and not (self._html and element.tag in _UNSEEN):
                yield Block(_place(element), text, element)


def _parse_xml(data: bytes) -> Any:
    root = etree.fromstring(data.lstrip(), etree.XMLParser(resolve_entities=False, no_network=True))
    for element in root.iter(etree.Element):
        element.tag = etree.QName(element).localname
    return root


def _own_text(element: Any) -> str:
    if not len(element):
        return " ".join((element.text or "").split())
    pieces = [element.text, *(child.tail for child in element)]
    return " ".join(" ".join(filter(None, pieces)).split())


def _tag(tag: str) -> str:
    return tag if _STEADY_NAME.fullmatch(tag) else "*"


def _place(element: Any, ancestors: int = 3) -> str:
    """A selector by id or class, or failing those by the nearest ancestors."""
    name, is_telling = _name(element.tag, element.get("id", ""), element.get("class", ""))
    if is_telling or not ancestors or (parent := element.getparent()) is None:
        return name
    return f"{_place(parent, ancestors - 1)} > {name}"


@lru_cache(maxsize=1024)
def _name(tag: str, identifier: str, classes: str) -> tuple[str, bool]:
    """An element's own selector, and whether it says enough without the ancestors."""
    if _STEADY_NAME.fullmatch(identifier):
        return f"#{identifier}", True
    steady = list(filter(_STEADY_NAME.fullmatch, classes.split()))
    return ".".join([_tag(tag), *steady[:2]]), bool(steady) or tag == "body"


def _digest(blocks: list[Block]) -> bytes:
    text = "\0".join([blocks[0].place, *(block.text for block in blocks)])
    return xxh32_digest(text.encode(errors="replace"))
