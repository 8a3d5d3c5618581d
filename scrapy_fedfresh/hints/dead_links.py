"""When a page goes, authors and wikis rewrite the links to it, and seldom announce that."""

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

DEAD_LINK_PART = "a link to a page that has gone"
# The stored responses of a larger host would take too long to search.
MOST_SEARCHED = 5000
MOST_DEAD = 20  # more are a redesign or a fault
MOST_LINKERS = 10  # and more of these have the link from a template

_SHORTEST_NAME = 4
_NEAR_BYTES = 500
_TEXT_BEFORE = re.compile(rb"[^\s>]\s*<a\s[^<>]*\Z", re.IGNORECASE)
_TEXT_AFTER = re.compile(rb"[^<>]*>[^<]*</a>\s*[^\s<]", re.IGNORECASE)


def link_ends(urls: Iterable[str]) -> re.Pattern[bytes] | None:
    """Match the last part of each URL, which even a relative link has."""
    ends = (x.query or x.path.rstrip("/").rpartition("/")[2] for x in map(urlsplit, urls))
    names = [re.escape(end.encode()) for end in ends if len(end) >= _SHORTEST_NAME]
    return re.compile(rb"""(?:%b)(?=/?["'#])""" % b"|".join(names)) if names else None


def links_in_text(html: bytes, ends: re.Pattern[bytes]) -> bool:
    """Say whether a page has such a link among its words. Those of a menu stand alone."""
    return any(
        _TEXT_BEFORE.search(html, max(end.start() - _NEAR_BYTES, 0), end.start())
        or _TEXT_AFTER.match(html, end.end(), end.end() + _NEAR_BYTES)
        for end in ends.finditer(html)
    )
