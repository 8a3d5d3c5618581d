"""WordPress's REST API, which lists the posts of each type by their last edit."""

import json
import re
from html import unescape
from urllib.parse import unquote, urlencode

from scrapy.http import Response
from w3lib.url import add_or_replace_parameter, url_query_parameter

from scrapy_fedfresh.change_logs import Edits

# Since version 5.5, a page names its own resource in its head and in its Link header.
_RESOURCE = rb"""([^\s"'<>]{1,2000}/wp/v2/([\w-]+))/\d+"""
_IN_HEADER = re.compile(rb"""<%b>;\s*rel="alternate\"""" % _RESOURCE)
_IN_HEAD = re.compile(rb"""type=["']application/json["'] href=["']%b["']""" % _RESOURCE)
_SINGLE = re.compile(rb"""<body[^<>]{0,2000}["' ]single["' ]""")
_CANONICAL = re.compile(rb"""<link rel=["']canonical["'] href=["']([^"'<>]*)""")
_QUERY = urlencode({"orderby": "modified", "per_page": 100, "_fields": "link,modified_gmt"})


class WordPress:
    def find(self, response: Response) -> str | None:
        header = b",".join(response.headers.getlist(b"Link"))
        resource = _IN_HEADER.search(header) or _IN_HEAD.search(response.body)
        if not resource or _is_copy(response):
            return None
        # An archive names its category, tag or author, which stays the same as posts come and go.
        if resource[2] not in (b"posts", b"pages") and not _SINGLE.search(response.body):
            return None
        url = response.urljoin(unescape(resource[1].decode()))
        return f"{url}{'&' if '?' in url else '?'}{_QUERY}"  # plain permalinks have ?rest_route=

    def read(self, response: Response) -> Edits:
        posts = json.loads(response.body)
        if not isinstance(posts, list):
            raise ValueError("It is no list of posts.")
        dates = [(post["link"], f"{post['modified_gmt']}Z") for post in posts]
        number = int(url_query_parameter(response.url, "page") or 1)
        if (pages := response.headers.get(b"X-WP-TotalPages")) and number >= int(pages):
            return Edits(dates, since=0, is_inventory=True)
        next_url = add_or_replace_parameter(response.url, "page", str(number + 1))
        return Edits(dates, next_url=next_url, is_inventory=True)


def _is_copy(response: Response) -> bool:
    """The log names a post by its permalink alone, and not by its other URLs."""
    if not (canonical := _CANONICAL.search(response.body)):
        return False
    permalink = response.urljoin(unescape(canonical[1].decode(errors="replace")))
    return unquote(permalink) != unquote(response.url)
