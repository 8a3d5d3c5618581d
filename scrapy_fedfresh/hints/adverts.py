"""The sitemaps that a robots.txt names, and the feeds that a page advertises."""

import re
from collections.abc import Iterable, Iterator
from html import unescape
from itertools import islice

from scrapy_fedfresh.hints.addresses import resolve

MOST_SITEMAPS = 1000
MOST_FEEDS = 8  # of one page

_HEAD_BYTES = 2**17
_SITEMAP = re.compile(rb"(?im)^(?:\xef\xbb\xbf)?[ \t]*+sitemap[ \t]*+:[ \t]*+([^\s#]+)")
# Most pages have no feed, so this literal search is all that they cost.
_FEED_TYPE = re.compile(rb"/(?:rss(?:\+|&#43;|&#x2B;)xml|atom(?:\+|&#43;|&#x2B;)xml|feed\+json)")
_TAG = re.compile(
    rb"""<(?:!--.*?(?:-->|\Z)|(link|base)\s((?:[^<>"']++|"[^"<]*+"|'[^'<]*+')*+)>)""",
    re.IGNORECASE | re.DOTALL,
)
_ATTRIBUTE = re.compile(
    rb"""(?<![\w-])(rel|type)\s*+=\s*+(?:"([^"]*)"|'([^']*)'|([^\s;,]+))""", re.IGNORECASE
)
_HREF = re.compile(rb"""(?<![\w-])href\s*+=\s*+(?:"([^"]*)"|'([^']*)'|(\S+))""", re.IGNORECASE)
_HEADER_LINK = re.compile(rb"<([^<>]*+)>([^<]*+)")


def named_sitemaps(robots_txt: bytes, url: str) -> list[str]:
    lines = islice(_SITEMAP.finditer(robots_txt), MOST_SITEMAPS)
    return _distinct(resolve(line[1].decode(errors="replace"), url) for line in lines)


def advertised_feeds(html: bytes, link_header: bytes, url: str) -> list[str]:
    """Return the feeds in a page's head and ``Link`` header, without parsing the page."""
    feeds: list[str | None] = []
    if _FEED_TYPE.search(link_header):
        links = (link for link in _HEADER_LINK.finditer(link_header) if _is_feed(link[2]))
        feeds += [resolve(_text(link[1]), url) for link in islice(links, MOST_FEEDS)]
    end = html.find(b"</head>", 0, _HEAD_BYTES)
    end = _HEAD_BYTES if end < 0 else end
    if _FEED_TYPE.search(html, 0, end):
        feeds += islice(_in_head(html[:end], url), MOST_FEEDS)
    return _distinct(feeds)


def _in_head(head: bytes, base_url: str) -> Iterator[str | None]:
    for name, attributes in _TAG.findall(head):
        is_base = name.lower() == b"base"
        if (is_base or _is_feed(attributes)) and (href := _HREF.search(attributes)):
            url = resolve(_text(b"".join(href.groups(b""))), base_url)
            if is_base:
                base_url = url or base_url
            else:
                yield url


def _is_feed(attributes: bytes) -> bool:
    if not _FEED_TYPE.search(attributes):
        return False
    found = {name.lower(): b"".join(value) for name, *value in _ATTRIBUTE.findall(attributes)}
    is_alternate = b"alternate" in found.get(b"rel", b"").lower().split()
    return is_alternate and bool(_FEED_TYPE.search(found.get(b"type", b"")))


def _text(raw: bytes) -> str:
    # Without its semicolon, a name such as "&copy" in a URL is a parameter.
    text = raw.decode(errors="replace").strip()
    return re.sub(r"&#?\w{1,8};", lambda entity: unescape(entity[0]), text)


def _distinct(urls: Iterable[str | None]) -> list[str]:
    return list(dict.fromkeys(url.partition("#")[0] for url in urls if url))
