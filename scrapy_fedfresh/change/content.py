"""The ``text`` comparison: what kind of document a body is, and a digest of what it says."""

from __future__ import annotations

import codecs
import copy
import decimal
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from lxml import etree
from w3lib.encoding import html_to_unicode
from xxhash import xxh3_64_intdigest

from scrapy_fedfresh.change.detection import Detection, compile_selector
from scrapy_fedfresh.change.pdf import is_pdf, pdf_digest, undated

Kind = Literal["html", "json", "xml", "other"]

_SNIFFED_BYTES = 1024
_WIDE_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_BINARY = re.compile(rb"%PDF-|\x89PNG|GIF8[79]a|\xff\xd8\xff|PK\x03\x04|\x1f\x8b|RIFF")
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_MAX_CONTROL_SHARE = 0.03  # Random bytes have 9%; a page may hold a stray NUL.
_HTML = re.compile(
    rb"(?:<\?xml[^>]*>\s*)?(?:<!--(?:(?!-->).)*-->\s*)*<(?:!doctype\s+html|html)[\s>]",
    re.IGNORECASE | re.DOTALL,
)
_HTML_FRAGMENT = re.compile(rb"<(?:head|body|div|p|h[1-6]|table|ul|span|a)[\s>]", re.IGNORECASE)
_XML = re.compile(rb"(?:<\?xml[^>]*>\s*)?<(?:rss|feed|urlset|sitemapindex)[\s>]")
_JSON = re.compile(rb'\{\s*["}]|\[\s*(?:[\[\]{"]|(?:-?\d[\d.]*|true|false|null)\s*(?:,|\]\s*$))')

MAX_PARSED_MB = 8  # Parsing more would hold up the event loop.

# libxml2 silently stops reading a page at a depth limit, which is 256 at its lowest.
_TOO_DEEP = etree.XPath(f"boolean({'/*' * 250})")
_NON_ASCII = re.compile(rb"[\x80-\xff]+.?")
_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)

_UNSEEN = "script|style|template[not(@shadowrootmode)]"
_INLINE = "a|abbr|b|bdi|cite|code|em|font|i|mark|small|span|strong|time|u|wbr"

_OUTSIDE_CONTENT = "not(ancestor::main or ancestor::article or ancestor::*[@role='main'])"
# A broken page may leave a menu unclosed, with all its content inside.
_HOLDS_NO_CONTENT = "not(.//main or .//article or .//h1)"


@dataclass(frozen=True)
class Body:
    """``text`` and ``tree`` spare a second decoding and parse. The tree is never altered."""

    data: bytes
    content_type: str
    text: Callable[[], str] | None = None
    tree: Callable[[], etree._Element] | None = None

    @property
    def kind(self) -> Kind:
        """What the first bytes clearly are, and else what the content type says."""
        declared = self._declared_kind()
        head = self.data[:_SNIFFED_BYTES]
        if head.startswith(_WIDE_BOMS):
            head = head.decode("utf-16", "replace").encode()
        head = head.removeprefix(codecs.BOM_UTF8).lstrip()
        if _is_binary(head):
            return "other"
        if _HTML.match(head):
            return "html"
        if _JSON.match(head):
            return "json"
        if _XML.match(head) or (head.startswith(b"<?xml") and not _HTML_FRAGMENT.search(head)):
            return "xml"
        if declared in ("json", "other") and _HTML_FRAGMENT.match(head):
            return "html"
        return declared

    def decoded(self) -> str:
        """The text, with U+FFFD for bytes that the encoding does not allow."""
        return self.text() if self.text else html_to_unicode(self.content_type, self.data)[1]

    def html_root(self) -> etree._Element:
        root = self.tree() if self.tree else None
        if etree.iselement(root) and root.tag == "html":
            return root
        parser = etree.HTMLParser(encoding="utf-8", huge_tree=True)
        return etree.fromstring(self.decoded().replace("\0", "").encode(), parser)

    def _declared_kind(self) -> Kind:
        media_type = self.content_type.partition(";")[0].strip().lower()
        if "html" in media_type:
            return "html"
        if media_type.endswith("json"):
            return "json"
        return "xml" if media_type.endswith("xml") else "other"


def _is_binary(head: bytes) -> bool:
    controls = len(_CONTROL_BYTES.findall(head))
    return bool(_BINARY.match(head)) or controls > max(2, _MAX_CONTROL_SHARE * len(head))


class _UnreadableError(Exception):
    """The body has no canonical form, for the reason given."""


def content_digest(detection: Detection, body: Body, notes: set[str] | None = None) -> int:
    """An unsigned 64-bit digest of the content. Messages for the log are added to ``notes``."""
    notes = set() if notes is None else notes
    try:
        return xxh3_64_intdigest(_canonical(detection, body, notes))
    except _UnreadableError as error:
        reason = str(error)
    except Exception as error:  # Parsers and the body's own callables fail in many ways.
        reason = f"it cannot be read as {body.kind.upper()} ({type(error).__name__})"
    notes.add(f"A body is compared as bytes, because {reason}")
    return xxh3_64_intdigest(body.data)


def _canonical(detection: Detection, body: Body, notes: set[str]) -> bytes:
    if is_pdf(body.data):
        if digest := pdf_digest(detection, body.data):
            return digest
        notes.add(
            "A PDF is damaged, locked or too large, so it is compared as bytes less its dates"
        )
        return undated(body.data)
    if len(body.data) > MAX_PARSED_MB * 2**20:
        raise _UnreadableError(f"it is larger than {MAX_PARSED_MB} MB")
    if not body.data or body.data.isspace():
        return b""
    match body.kind:
        case "html":
            return _html(detection, body, notes)
        case "xml":
            return _xml(detection, body.data, notes)
        case "json":
            return _json(detection, body.data)
    if detection.cuts and body.content_type.lower().startswith("text/"):
        return _encoded(detection.cut(body.decoded()), body, notes)
    raise _UnreadableError("it is not HTML, JSON, XML or PDF")


def _html(detection: Detection, body: Body, notes: set[str]) -> bytes:
    root = body.html_root()
    if _TOO_DEEP(root):
        raise _UnreadableError("it is nested too deeply")
    if detection.ignore:
        root = copy.deepcopy(root)
        _blank(_find(detection.ignore, root, notes, html=True))
    parts = [
        element_text(node) if etree.iselement(node) else " ".join(str(node).split())
        for node in _selected(detection, root, notes, html=True)
    ]
    if parts and not any(parts):
        notes.add("FEDFRESH_SELECT matched no text on a page, so all its text is compared")
    text = "\n".join(parts) if any(parts) else page_text(root)
    if detection.cuts:
        text = "\n".join(" ".join(line.split()) for line in detection.cut(text).split("\n"))
    return _encoded(text, body, notes)


def _encoded(text: str, body: Body, notes: set[str]) -> bytes:
    if "\ufffd" not in text:
        return text.encode()
    # Every undecodable byte reads as U+FFFD, which would hide a change from one to another.
    notes.add("A body is wrongly encoded, so its non-ASCII bytes are compared as well as its text")
    return b"".join([text.encode(), *_NON_ASCII.findall(body.data)])


def _xml(detection: Detection, data: bytes, notes: set[str]) -> bytes:
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    root = etree.fromstring(data.lstrip(), parser)
    if b"<!ENTITY" in data or next(root.iter(etree.Entity), None) is not None:
        raise _UnreadableError("it uses XML entities, which are never resolved")
    if detection.select or detection.ignore:
        for element in root.iter():  # Selectors have no way to declare a namespace.
            element.tag = etree.QName(element).localname
        _blank(_find(detection.ignore, root, notes, html=False))
    nodes = _selected(detection, root, notes, html=False) or [root]
    outlines = [_outline(node) if etree.iselement(node) else str(node) for node in nodes]
    return json.dumps(_cut_strings(detection, outlines)).encode()


def _outline(element: etree._Element) -> list[object]:
    """An element without its prefixes, indentation and order of attributes."""
    children = [(_outline(child), (child.tail or "").strip()) for child in element]
    return [element.tag, sorted(element.items()), (element.text or "").strip(), children]


def _cut_strings(detection: Detection, value: Any) -> Any:
    if not detection.cuts:
        return value
    if isinstance(value, dict):
        return {key: _cut_strings(detection, inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_cut_strings(detection, inner) for inner in value]
    return detection.cut(value) if isinstance(value, str) else value


def _json(detection: Detection, data: bytes) -> bytes:
    # A float would round away a change in the last digits of a long number.
    document = _cut_strings(detection, json.loads(data, parse_float=decimal.Decimal))
    return json.dumps(
        document, sort_keys=True, default=lambda number: {"\0": str(number.normalize(_EXACT))}
    ).encode()


def _selected(
    detection: Detection, root: etree._Element, notes: set[str], *, html: bool
) -> list[Any]:
    nodes = []
    for selector in sorted(detection.select):
        found = _find([selector], root, notes, html=html)
        if not found:
            notes.add(
                f"FEDFRESH_SELECT {selector!r} matched nothing on a page; "
                "where no selector matches, the whole page is compared"
            )
        nodes += found
    return nodes


def _find(
    selectors: Iterable[str], root: etree._Element, notes: set[str], *, html: bool
) -> list[Any]:
    """The elements, strings and numbers that ``selectors`` give."""
    nodes: list[Any] = []
    for selector in selectors:
        try:
            found = compile_selector(selector, html=html)(root)
        except (etree.XPathError, ValueError, re.error) as error:
            notes.add(f"The selector {selector!r} failed on a page and is passed over: {error}")
        else:
            nodes += found if isinstance(found, list) else [found]
    return nodes


def _blank(nodes: list[Any]) -> None:
    """Remove elements, text nodes and attributes from their tree."""
    for node in nodes:
        parent = node.getparent() if hasattr(node, "getparent") else None
        if parent is None:
            continue
        if etree.iselement(node):
            _drop(node, parent)
        elif node.is_attribute:
            parent.attrib.pop(node.attrname, None)
        elif node.is_tail:
            parent.tail = None
        else:
            parent.text = None


def _drop(element: etree._Element, parent: etree._Element) -> None:
    """Remove ``element`` but keep the text after it, which lxml stores with it."""
    before, tail = element.getprevious(), element.tail or ""
    if before is None:
        parent.text = (parent.text or "") + tail
    else:
        before.tail = (before.tail or "") + tail
    parent.remove(element)


def _named(word: str) -> str:
    """A test for ``word`` in the id or class; its first letter is left off to allow camelCase."""
    return f"(contains(@id, '{word[1:]}') or contains(@class, '{word[1:]}'))"


_COOKIE, _CONSENT, _BANNER = map(_named, ("cookie", "consent", "banner"))
_BOILERPLATE = "|".join(
    f"{pattern}[{_OUTSIDE_CONTENT}][{_HOLDS_NO_CONTENT}]"
    for pattern in (
        "nav",
        "*[@role='navigation']",
        f"*[self::dialog or @role='dialog' or @role='alertdialog'][{_COOKIE} or {_CONSENT}]",
        # "cookie" alone may name a bakery's product, or the table in a cookie policy.
        f"div[({_COOKIE} and ({_CONSENT} or {_BANNER})) or ({_CONSENT} and {_BANNER})]",
    )
)

# A copyright year follows the calendar, and a trace id is new on every response.
_COPYRIGHT_YEARS = re.compile(r"© ?(?:19|20)\d\d(?: ?[-\u2013] ?20\d\d)?\b")
_TRACE_ID = re.compile(r"(?:Trace|Correlation|Ray) I[Dd]: [0-9a-f-]{16,}")


def _stylesheet(dropped: str) -> etree.XSLT:
    """XSLT finds the visible text without a Python call for each node."""
    # Spaces around blocks keep the cells "1" and "23" apart from "12" and "3".
    return etree.XSLT(
        etree.XML(f"""
        <stylesheet version="1.0" xmlns="http://www.w3.org/1999/XSL/Transform">
          <output method="text" encoding="utf-8"/>
          <template match="/"><apply-templates select="*/node()"/></template>
          <template match="*"><text> </text><apply-templates/><text> </text></template>
          <template match="{_INLINE}"><apply-templates/></template>
          <template match="{dropped}" priority="1"/>
        </stylesheet>""")
    )


_ALL_TEXT = _stylesheet(_UNSEEN)
_CONTENT_TEXT = _stylesheet(f"{_UNSEEN}|{_BOILERPLATE}")


def element_text(element: etree._Element) -> str:
    """All visible text within ``element``, with white space collapsed."""
    return " ".join(str(_ALL_TEXT(element)).split())


def page_text(root: etree._Element) -> str:
    """The visible text less menus and cookie banners, unless that is all there is."""
    text = " ".join(str(_CONTENT_TEXT(root)).split())
    title = " ".join(root.findtext("head/title", "").split())
    if text == title:
        return element_text(root)
    return _TRACE_ID.sub("", _COPYRIGHT_YEARS.sub("©", text))
