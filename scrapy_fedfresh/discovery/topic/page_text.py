"""The wording of a response: its title, its prose and its links, up to a fixed amount."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any
from urllib.parse import unquote, urljoin

from lxml import etree
from scrapy.http import Response, TextResponse

from scrapy_fedfresh.change import Body, page_text

MAX_ANCHOR_CHARS = 200

_MAX_SCANNED_BYTES = 2**21
_MAX_PARSED_CHARS = 2**17
_MAX_ANCHORS = 1000
_CODE = re.compile(r"<(script|style)[\s>][^<]*+(?:<(?!/\1)[^<]*+)*+(?:</\1\s*>)?", re.IGNORECASE)
_TAG = re.compile(r"<[^<>]*>")
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")
_MARGINS: Any = etree.XPath(
    "(//header|//footer|//aside)[not(ancestor::main or ancestor::article)]"
    "[not(.//main or .//article or .//h1)]"
)
_MENU_LINKS: Any = etree.XPath("(//nav|//header|//footer|//aside|//*[@role='navigation'])//a")


@dataclass(frozen=True)
class Wording:
    title: str = ""
    #: The visible text, less the title and the links.
    prose: str = ""
    #: The text of the links outside menus.
    listing: str = ""
    base_url: str = ""
    #: Text by ``href``, less the fragment.
    anchors: dict[str, str] = field(default_factory=dict)

    @property
    def is_html(self) -> bool:
        return bool(self.base_url)


@dataclass(frozen=True)
class Reading:
    """How far a page is on the topic, from 0 to 1, and what it calls its links."""

    score: float
    _base_url: str = ""
    _hrefs: dict[str, str] = field(default_factory=dict, repr=False)

    @cached_property
    def anchors(self) -> dict[str, str]:
        """Text by absolute URL, unquoted and less the fragment. Resolved only if asked for."""
        anchors: dict[str, str] = {}
        for href, text in self._hrefs.items():
            with suppress(ValueError):
                _note(anchors, unquote(urljoin(self._base_url, href)), text)
        return anchors

    def anchor(self, url: str) -> str:
        return self.anchors.get(unquote(url.partition("#")[0]), "")


def wording_of(response: Response) -> Wording | None:
    """Return None for a response that is not text."""
    if not isinstance(response, TextResponse):
        return None
    content_type = (response.headers.get(b"Content-Type") or b"").decode("latin-1")
    body = Body(response.body, content_type, text=lambda: response.text)
    kind = body.kind
    if len(body.data) > _MAX_SCANNED_BYTES:
        text = body.data[:_MAX_SCANNED_BYTES].decode(response.encoding, "replace")
    else:
        text = body.decoded()
    if kind == "html":
        return _html(text, response.url)
    text = text[:_MAX_PARSED_CHARS]
    if kind == "other" and (text.count("\0") > 1 or text.startswith("%PDF-")):
        return None
    if kind == "xml":
        text = _TAG.sub(" ", text.replace("<![CDATA[", " "))
    elif kind == "json":
        text = _ESCAPE.sub(lambda found: chr(int(found[1] or "20", 16)), text)
    return Wording(prose=text)


def _html(text: str, url: str) -> Wording:
    if len(text) > _MAX_PARSED_CHARS:
        text = _CODE.sub(" ", text)[:_MAX_PARSED_CHARS]
    # The response's own tree is of any size, and must not be altered.
    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True)
    try:
        root: Any = etree.fromstring(text.replace("\0", "").encode(errors="replace"), parser)
    except etree.XMLSyntaxError:
        root = None
    if root is None:
        return Wording()
    with suppress(ValueError):
        base = root.find("head/base[@href]")
        url = url if base is None else urljoin(url, base.get("href", "").strip())
    anchors, listing = _take_links(root)
    title = root.findtext("head/title", "")
    for element in (*_MARGINS(root), *root.findall("head")):
        element.clear(keep_tail=True)
    return Wording(title, page_text(root), listing, url, anchors)


def _take_links(root: Any) -> tuple[dict[str, str], str]:
    """Move the links' text out of the tree, since it speaks of other pages."""
    anchors: dict[str, str] = {}
    listing = []
    in_menus = set(_MENU_LINKS(root))
    for link in list(islice(root.iter("a"), _MAX_ANCHORS)):
        href = link.get("href", "").partition("#")[0].strip()
        if not href:
            continue
        text = "".join(link.itertext()) if len(link) else link.text or ""
        names = [text, link.get("title", "")]
        if len(link):
            names += [image.get("alt", "") for image in link.iter("img")]
        _note(anchors, href, " ".join(" ".join(names)[: 4 * MAX_ANCHOR_CHARS].split()))
        parent = link.getparent()
        # A long link is a card, or was left unclosed around the page's content.
        if len(text) <= MAX_ANCHOR_CHARS and parent is not None and parent.tag != "h1":
            if link not in in_menus:
                listing.append(text)
            link.clear(keep_tail=True)
            link.text = " "
    return anchors, " ".join(listing)


def _note(anchors: dict[str, str], url: str, text: str) -> None:
    known = anchors.get(url, "")
    if text not in known:
        anchors[url] = f"{known} {text}".lstrip()[:MAX_ANCHOR_CHARS]
