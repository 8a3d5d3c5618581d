"""Wikis' recent changes, from MediaWiki's API or from any wiki's feed."""

import json
import re
from collections.abc import Iterator
from time import time
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

from scrapy.http import Response
from w3lib.url import add_or_replace_parameters, url_query_parameter

from scrapy_fedfresh.change_logs import Edits
from scrapy_fedfresh.hints.adverts import feed_links
from scrapy_fedfresh.hints.listing import read_listing, without_revision

_DAY_S = 86_400
# MediaWiki keeps changes for 90 days by default, and Wikimedia's wikis for 30.
_API_KEEPS_S = 30 * _DAY_S
# A feed with fewer entries than this has not been cut to a number, but to a week or more.
_SHORT_FEED, _FEED_KEEPS_S = 10, 7 * _DAY_S

_API = re.compile(rb'<link rel="EditURI"[^<>]*? href="([^"<>?]*/api\.php)\?action=rsd"')
_PAGE_NAME = re.compile(rb'"wgPageName":("(?:[^"\\]|\\.)*")')
# A category shows its members, and a redirect its target. Neither is edited when they are.
_SHOWS_OTHERS = re.compile(rb'"wg(?:NamespaceNumber":(?:14|-1)\b|RedirectedFrom"|IsArticle":false)')
_VIEW = re.compile(r"(?:(?:id|title|n)=[^&]*)?")  # the query of a page as it is now
_RECENT_CHANGES = re.compile(r"(?i)recent[\W_]?changes|/index\.php\?title=[^&]*&feed=")
_QUERY = urlencode(
    {
        "action": "query",
        "format": "json",
        "formatversion": 2,
        "list": "recentchanges",
        "rctype": "edit|new|log",
        "rcprop": "title|timestamp|loginfo",
        "rclimit": 200,
        "meta": "siteinfo",
        # The templates that were edited last, each with the pages that include it.
        "generator": "recentchanges",
        "grcnamespace": 10,
        "grclimit": 10,
        "prop": "transcludedin",
        "tiprop": "title",
        "tilimit": 500,
    }
)


class MediaWiki:
    def find(self, response: Response) -> str | None:
        api = _API.search(response.body)
        if api and _shows_one_page(response):
            return f"{response.urljoin(api[1].decode())}?{_QUERY}"
        return None

    def read(self, response: Response) -> Edits:
        answer = json.loads(response.body)
        query = answer["query"]
        changes, site = query["recentchanges"], query["general"]
        including = {x["title"]: x.get("transcludedin", ()) for x in query.get("pages", ())}
        dates = [
            (response.urljoin(path), change["timestamp"])
            for change in changes
            for title in _titles(change, including)
            for path in _paths(title, site)
        ]
        if cursor := answer.get("continue", {}).get("rccontinue"):
            next_url = add_or_replace_parameters(response.url, {"rccontinue": cursor})
            return Edits(dates, next_url=next_url)
        return Edits(dates, since=time() - _API_KEEPS_S)


class WikiFeed:
    def find(self, response: Response) -> str | None:
        for url, title in feed_links(response.body, response.url):
            # DokuWiki translates its feed's title, and leaves out minor edits unless asked.
            if url.endswith("/feed.php") and b'content="DokuWiki' in response.body:
                return f"{url}?minor=1&num=100" if _shows_one_page(response) else None
            if _RECENT_CHANGES.search(f"{url} {title}"):
                return url if _shows_one_page(response) else None
        return None

    def read(self, response: Response) -> Edits:
        feed = read_listing(response.body, response.url, time())
        if feed.kind != "feed":
            raise ValueError("It is no feed.")
        dated = [entry for entry in feed.entries if entry.at]
        dates = [(url, x.at) for x in dated for url in _spellings(without_revision(x.url))]
        if feed.complete and len(dated) == len(feed.entries) < _SHORT_FEED:
            return Edits(dates, since=min([time() - _FEED_KEEPS_S, *(x.until for x in dated)]))
        return Edits(dates)


def _shows_one_page(response: Response) -> bool:
    """Say whether this is the present text of a page, at a URL that a log would give it."""
    if not _VIEW.fullmatch(urlsplit(response.url).query):
        return False
    if not (name := _PAGE_NAME.search(response.body)):
        return True
    is_own_url = unquote(response.url).endswith(json.loads(name[1]))
    return is_own_url and not _SHOWS_OTHERS.search(response.body, 0, name.end() + 2**13)


def _titles(change: dict[str, Any], including: dict[str, Any]) -> Iterator[str]:
    """Yield the pages that a change concerns. An entry that has been suppressed has no title."""
    if title := change.get("title"):
        yield title
        yield from (page["title"] for page in including.pop(title, ()))
    if isinstance(details := change.get("logparams"), dict) and "target_title" in details:
        yield details["target_title"]


def _paths(title: str, site: dict[str, Any]) -> set[str]:
    name = quote(title.replace(" ", "_"), safe=";@$!*(),/~:")
    return {site["articlepath"].replace("$1", name), f"{site['script']}?title={name}"}


def _spellings(url: str) -> list[str]:
    """MediaWiki links a diff by its script, and does not say which short URL the page has."""
    folder, is_script, _ = url.partition("/index.php?")
    if not (is_script and (title := url_query_parameter(url, "title"))):
        return [url]
    name = quote(title, safe=";@$!*(),/~:")
    roots = (f"{folder}/index.php", f"{folder}/wiki", folder, f"{folder.removesuffix('/w')}/wiki")
    return [url, *(f"{root}/{name}" for root in roots)]
