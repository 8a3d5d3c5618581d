"""The sitemaps that a robots.txt names, and the feeds that a page advertises."""

import re
from collections.abc import Iterable, Iterator
from html import unescape
from itertools import islice

from scrapy_fedfresh.hints.addresses import resolve

MOST_SITEMAPS = 1000
MOST_FEEDS = 8  # of one page

_HEAD_BYTES = 2**17
_SITEMAP = re.compile(rb"(?im)(?:^|\r)(?:\xef\xbb\xbf)?[ \t]*+sitemap[ \t]*+:[ \t]*+([^\s#]+)")
# Most pages have no feed, so this literal search is all that they cost.
_FEED_TYPE = re.compile(rb"/(?:rss(?:\+|&#43;|&#x2B;)xml|atom(?:\+|&#43;|&#x2B;)xml|feed\+json)")
# Pages advertise much else as plain JSON, so such a link must also call itself a feed.
_PLAIN_JSON = b"application/json"
_SAYS_FEED = re.compile(rb"(?i)(?<![a-z])(?:json)?feed(?![a-z])")
_TAG = re.compile(
    rb"""<(?:!--.*?(?:-->|\Z)|(link|base)\s((?:[^<>"']++|"[^"<]*+"|'[^'<]*+')*+)>)""",
    re.IGNORECASE | re.DOTALL,
)
_ATTRIBUTE = re.compile(
    rb"""(?<![\w-])(rel|type|title)\s*+=\s*+(?:"([^"]*)"|'([^']*)'|([^\s;,]+))""", re.IGNORECASE
)
_HREF = re.compile(rb"""(?<![\w-])href\s*+=\s*+(?:"([^"]*)"|'([^']*)'|(\S+))""", re.IGNORECASE)
_HEADER_LINK = re.compile(rb"<([^<>]*+)>([^<]*+)")


def named_sitemaps(robots_txt: bytes, url: str) -> list[str]:
    lines = islice(_SITEMAP.finditer(robots_txt), MOST_SITEMAPS)
    return _distinct(resolve(line[1].decode(errors="replace"), url) for line in lines)


def advertised_feeds(html: bytes, link_header: bytes, url: str) -> list[str]:
    """Return the feeds in a page's head and ``Link`` header, without parsing the page."""
    feeds: list[str | None] = []
    if _may_name_feed(link_header):
        links = (link for link in _HEADER_LINK.finditer(link_header) if _is_feed(link[2], link[1]))
        feeds += [resolve(_text(link[1]), url) for link in islice(links, MOST_FEEDS)]
    return _distinct([*feeds, *(feed for feed, _ in feed_links(html, url))])


def feed_links(html: bytes, url: str) -> list[tuple[str, str]]:
    """Return the URL and title of each feed in a page's head."""
    end = html.find(b"</head>", 0, _HEAD_BYTES)
    head = html[: _HEAD_BYTES if end < 0 else end]
    return list(islice(_in_head(head, url), MOST_FEEDS)) if _may_name_feed(head) else []


def _may_name_feed(text: bytes) -> bool:
    return bool(_FEED_TYPE.search(text) or (_PLAIN_JSON in text and _SAYS_FEED.search(text)))


def _in_head(head: bytes, base_url: str) -> Iterator[tuple[str, str]]:
    for name, attributes in _TAG.findall(head):
        is_base = name.lower() == b"base"
        if (is_base or _is_feed(attributes)) and (href := _HREF.search(attributes)):
            url = resolve(_text(b"".join(href.groups(b""))), base_url)
            if is_base:
                base_url = url or base_url
            elif url:
                yield url, _text(_values(attributes).get(b"title", b""))


def _is_feed(attributes: bytes, href: bytes = b"") -> bool:
    if not _may_name_feed(attributes + b" " + href):
        return False
    values = _values(attributes)
    is_alternate = b"alternate" in values.get(b"rel", b"").lower().split()
    kind = values.get(b"type", b"")
    return is_alternate and (kind == _PLAIN_JSON or bool(_FEED_TYPE.search(kind)))


def _values(attributes: bytes) -> dict[bytes, bytes]:
    return {name.lower(): b"".join(value) for name, *value in _ATTRIBUTE.findall(attributes)}


def _text(raw: bytes) -> str:
    # Without its semicolon, a name such as "&copy" in a URL is a parameter.
    text = raw.decode(errors="replace").strip()
    return re.sub(r"&#?\w{1,8};", lambda entity: unescape(entity[0]), text)


def _distinct(urls: Iterable[str | None]) -> list[str]:
    return list(dict.fromkeys(url.partition("#")[0] for url in urls if url))
