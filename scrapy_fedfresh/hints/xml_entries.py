"""The entries of an XML sitemap or feed in UTF-8, as they are written.

An XML parser either stops at a site's first mistake or, when recovering, drops an unescaped
ampersand and so gives a wrong URL. This scanner heeds only the tags that matter. It has no
notion of a DTD, so it can neither load one nor resolve an entity.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from scrapy_fedfresh.hints.addresses import resolve

_HEAD_BYTES = 2**18
_MOST_VALUE_BYTES = 2**14
_TAGS_PER_RECORD = 20

_SITEMAP_RECORDS = (b"url", b"sitemap")
_RECORDS = {
    b"urlset": _SITEMAP_RECORDS,
    b"sitemapindex": _SITEMAP_RECORDS,
    b"rss": (b"item",),
    b"rdf": (b"item",),
    b"feed": (b"entry",),
}
_ADDRESSES = frozenset(b"loc link origlink guid".split())
_DATES = frozenset(
    b"lastmod publication_date updated published pubdate date modified issued".split()
)
# The addresses and dates within these belong to something other than the page.
_ASIDES = frozenset(b"image video source content encoded description summary pagemap".split())
_NAMES = (
    {*_RECORDS, *_SITEMAP_RECORDS, b"item", b"entry", b"channel"} | _ADDRESSES | _DATES | _ASIDES
)
# Where a record gives several addresses, the lowest rank wins.
_ORIGINAL, _LINK, _OTHER_FORMAT, _IDENTIFIER, _NO_ADDRESS = range(5)

# What is left open runs to the end, so that no byte is scanned again and again.
_OPAQUE = rb"!--.*?(?:-->|\Z)|!\[CDATA\[.*?(?:\]\]>|\Z)"
_PREFIX = rb"(?:([\w.-]{1,40}+):)?"
_ATTRIBUTES = rb"""(?=[\s/>])((?>(?:[^<>"']+|"[^"<]*"|'[^'<]*'|["']){0,200}))>"""
_FLAGS = re.IGNORECASE | re.DOTALL
_ROOT = re.compile(
    rb"""<(?:%b|!ENTITY(?:[^>"']+|"[^"]*"|'[^']*'){0,9}|%b(%b|html)%b)"""
    % (_OPAQUE, _PREFIX, b"|".join(_RECORDS), _ATTRIBUTES),
    _FLAGS,
)
# A tag, with its text and its end if it has no children. Every "<" matches, even a stray one, so
# that a limit on matches is a limit on work.
_TAG = re.compile(
    rb"<(?:%b|(/?)%b([\w.-]{1,40}+)%b(?:(?<!/>)((?>(?:[^<]+|<(?:%b)){0,20}))(</(?:\2:)?\3\s*>)?)?)?"
    % (_OPAQUE, _PREFIX, _ATTRIBUTES, _OPAQUE),
    _FLAGS,
)
_ATTRIBUTE = re.compile(rb"""(?<!\S)([\w:.-]+)\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S+))""")
_ESCAPE = re.compile(
    r"<!\[CDATA\[(.*?)\]\]>|<!--.*?-->|&(#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z_][\w.-]*);",
    _FLAGS,
)
_PREDEFINED = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}
_UNREADABLE = "\ufffd"  # No URL or date may hold it.


@dataclass(slots=True)
class Record:
    base_url: str
    prefix: bytes | None = None
    name: bytes = b""
    address: str = ""
    dates: list[str] = field(default_factory=list)
    is_news: bool = False
    rank: int = _NO_ADDRESS
    aside: bytes | None = None


class Document:
    """``problem`` says, once ``records`` is exhausted, why some may be missing."""

    def __init__(self, data: bytes, root: re.Match[bytes], base_url: str) -> None:
        self._data = data
        self._start = root.start()
        self._base_url = base_url
        self._record: Record | None = None
        self._is_open = False
        self.root = root[2].lower()
        self.problem: str | None = None

    @classmethod
    def find(cls, data: bytes, base_url: str) -> "Document | None":
        """Return the sitemap or feed that starts in ``data``, after any junk."""
        root = next((tag for tag in _ROOT.finditer(data, 0, _HEAD_BYTES) if tag[2]), None)
        return cls(data, root, base_url) if root and root[2].lower() in _RECORDS else None

    def records(self, most: int) -> Iterator[Record]:
        tags = _TAG.finditer(self._data, self._start)
        names = _RECORDS[self.root]
        for tag in islice(tags, most * _TAGS_PER_RECORD):
            closes, prefix, name, attributes, text, end = tag.groups()
            if name is None or (name := name.lower()) not in _NAMES:
                continue
            record = self._record
            is_whole = end is not None or attributes.endswith(b"/")
            if name in names and (not record or (prefix == record.prefix and name == record.name)):
                if record:
                    yield record
                self._turn(closes, prefix, name, attributes, is_whole)
            elif not record or name == self.root:
                self._outside(closes, name, attributes, is_whole)
            elif record.aside or closes:
                if closes and name == record.aside:
                    record.aside = None
            elif name in _ASIDES:
                record.aside = None if is_whole else name
            else:
                self._field(record, prefix, name, attributes, text if end else None)
        yield from self._finish(has_more=next(tags, None) is not None)

    def _finish(self, *, has_more: bool) -> Iterator[Record]:
        if has_more:
            self.problem = "too_large"
        elif self._is_open:
            self.problem = "truncated"
        elif self._record:
            self.problem = "malformed"
            yield self._record
            return
        if self._record and self._record.rank <= _LINK and self._record.address:
            # Its newest date may be among what was lost.
            self._record.dates.clear()
            yield self._record

    def _turn(
        self, closes: bytes, prefix: bytes | None, name: bytes, attributes: bytes, is_whole: bool
    ) -> None:
        """Leave the current record, and enter the next if this tag opens one."""
        if bool(closes) != bool(self._record) or (is_whole and not attributes.endswith(b"/")):
            self.problem = "malformed"
        self._record = None
        if not closes and not is_whole:
            self._record = Record(self._base(self._base_url, attributes), prefix, name)
            if attributes and (about := self._attributes(attributes).get(b"rdf:about")):
                self._record.address, self._record.rank = about, _IDENTIFIER

    def _outside(self, closes: bytes, name: bytes, attributes: bytes, is_whole: bool) -> None:
        if name == self.root:
            if self._is_open and not closes:
                self.problem = "malformed"
            self._is_open = not closes and not is_whole
        if name in (self.root, b"channel"):
            self._base_url = self._base(self._base_url, attributes)
        elif name == b"loc":
            self.problem = "malformed"

    def _field(
        self, record: Record, prefix: bytes | None, name: bytes, raw: bytes, text: bytes | None
    ) -> None:
        if name in _DATES:
            record.is_news |= name == b"publication_date"
            if text and (date := self._text(text)):
                record.dates.append(date)
            return
        attributes = self._attributes(raw) if raw else {}
        address = attributes.get(b"href") or self._text(text or b"")
        rank = self._rank(name, prefix == record.prefix, attributes, address)
        if rank == record.rank == _LINK and name == b"loc":
            self.problem = "malformed"
        if address and rank < record.rank:
            record.address, record.rank = address, rank
            if b"xml:base" in attributes:
                record.address = resolve(address, self._base(record.base_url, raw)) or ""

    def _rank(self, name: bytes, is_own: bool, attributes: dict[bytes, str], address: str) -> int:
        if self.root in (b"urlset", b"sitemapindex"):
            return _LINK if name == b"loc" and is_own else _NO_ADDRESS
        if name == b"link" and attributes.get(b"rel", "alternate").lower().endswith("alternate"):
            return _LINK if is_own and "html" in attributes.get(b"type", "html") else _OTHER_FORMAT
        if name == b"guid" and attributes.get(b"ispermalink", "").lower() != "false":
            return _IDENTIFIER if address.startswith("http") else _NO_ADDRESS
        # FeedBurner puts its own redirect in the link.
        return _ORIGINAL if name == b"origlink" else _NO_ADDRESS

    def _base(self, base_url: str, attributes: bytes) -> str:
        if b"xml:base" not in attributes:
            return base_url
        return resolve(self._attributes(attributes).get(b"xml:base", ""), base_url) or base_url

    def _attributes(self, raw: bytes) -> dict[bytes, str]:
        found = _ATTRIBUTE.findall(raw, 0, _MOST_VALUE_BYTES)
        return {name.lower(): self._text(b"".join(values)) for name, *values in found}

    def _text(self, raw: bytes) -> str:
        if len(raw) > _MOST_VALUE_BYTES:
            return _UNREADABLE
        text = raw.decode(errors="replace")
        return (_ESCAPE.sub(_unescape, text) if "&" in text or "<" in text else text).strip()


def _unescape(found: re.Match[str]) -> str:
    name = found[2]
    if name is None:
        return found[1] or ""
    if not name.startswith("#"):
        return _PREDEFINED.get(name, _UNREADABLE)
    code = int(name.lstrip("#xX"), 16) if name[1] in "xX" else int(name[1:])
    return chr(code) if code <= 0x10FFFF else _UNREADABLE
