"""A yielded request as a link: what it says of its page that the state does not have yet."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scrapy import Request
from xxhash import xxh32_intdigest

from scrapy_fedfresh.coordinator.messages import Link
from scrapy_fedfresh.crawl.tracker import TrackedRequest
from scrapy_fedfresh.crawl.visit import Visit
from scrapy_fedfresh.graph.pages import START, STATED, Flag, Page


@dataclass(slots=True)
class Yielded:
    """A request, with where it came from and what it is."""

    key: int
    parent: TrackedRequest | None
    inherited: list[str | bytes]
    is_start: bool = False
    is_page: bool = False
    is_duplicate: bool = False
    has_passed_filter: bool = False
    arguments: int = 0
    callback: str = ""
    headers: int = 0  # a digest of its own headers and cookies, or 0 if it has none
    flags: int = 0
    carries_data: bool = False
    version: int = 0
    worth: float = 0.0
    is_unseen: bool = False  # it is in another worker's shard, and has not been sent there lately

    @property
    def visit(self) -> Visit | None:
        return self.parent.visit if self.parent else None

    @property
    def parent_key(self) -> int:
        return self.parent.visit.key if self.parent else START


def link_of(request: Request, yielded: Yielded, data: bytes) -> Link:
    visit, depth = yielded.visit, request.meta.get("depth", 0)
    return Link(
        yielded.key,
        request.url,
        data,
        yielded.arguments,
        yielded.parent_key,
        request.priority,
        depth if isinstance(depth, int) else 0,
        yielded.carries_data,
        tokens=tokens(request, yielded),
        callback=xxh32_intdigest(yielded.callback.encode()) & 0xFFFF,
        newcomer=visit is not None and visit.is_revisit,
        version=yielded.version,
        worth=yielded.worth,
    )


def tokens(request: Request, yielded: Yielded) -> int:
    """Digest the parts of a request that may change while its page stays the same."""
    # Other spellings of one URL are no tokens.
    address, _, query = request.url.partition("#")[0].partition("?")
    url = "&".join([address.rstrip("/"), *sorted(query.split("&"))])
    return yielded.headers << 16 | xxh32_intdigest(url.encode()) & 0xFFFF | 1


def is_outdated(key: int, page: Page | None, visit: Visit) -> bool:
    """Say whether a stored response shows a link that fetched pages have dropped."""
    if page is None or not (visit.is_reuse and page["flags"] & Flag.DETACHED):
        return False
    return key in (visit.links.earlier_pages or ())


def is_as_stored(yielded: Yielded, page: Page | None) -> bool:
    """Say whether the stored form of a request would be as good as the request."""
    if yielded.carries_data or yielded.headers or yielded.flags & (Flag.UNSTORED | Flag.IN_MEMORY):
        return False
    is_alike = page is not None and page["arguments"] == yielded.arguments
    return page is None or (is_alike and not page["flags"] & Flag.UNSTORED)


def note_in_record(visit: Visit, yielded: Yielded) -> None:
    visit.links.pages.add(yielded.key)
    if yielded.carries_data or yielded.version:
        visit.links.arguments[yielded.key] = yielded.arguments


def differs(yielded: Yielded, visit: Visit) -> bool:
    """Say whether a page's last visit gave no such link, or gave it other data."""
    links = visit.links
    if yielded.key in links.earlier_arguments:
        return links.earlier_arguments[yielded.key] != yielded.arguments
    known = visit.is_revisit and links.earlier_pages is not None
    return known and (yielded.carries_data or yielded.key not in (links.earlier_pages or ()))


def may_find(visit: Visit, *, differs: bool) -> bool:
    """Guess whether a link is to a new page. The changing links of a product page seldom are."""
    is_list = visit.had(Flag.MANY_ITEMS) or not visit.had(Flag.HAS_ITEMS)
    return not visit.is_revisit or (differs and is_list)


def note_child(visit: Visit, request: Request, yielded: Yielded, page: Page | None) -> None:
    visit.links.led_to.append(request.url)
    expires = yielded.flags & Flag.EXPIRES
    if page is not None:
        expires |= page["flags"] & Flag.EXPIRES
        expires |= page["tokens"] not in (0, tokens(request, yielded))
    if expires:
        visit.trace.effects.add("token")


def is_news(request: Request, yielded: Yielded, page: Any) -> bool:
    """Say whether a link tells something of a known page, or of one that is on its way."""
    if page is None:
        return bool(yielded.version or yielded.worth)
    flags = int(page["flags"])
    if page["arguments"] != yielded.arguments or flags & (
        Flag.DETACHED | Flag.UNLINKED | Flag.GONE
    ):
        return True
    is_parent = page["parent"] == yielded.parent_key
    if (is_parent or flags & Flag.EXPIRES) and page["tokens"] != tokens(request, yielded):
        return True
    if is_parent:
        stated = (flags ^ yielded.flags) & STATED
        if stated or page["depth"] != request.meta.get("depth", 0):
            return True
    return bool(
        (yielded.is_start and not is_parent)
        or (yielded.version and page["version"] != yielded.version)
        or (yielded.worth and page["worth"] != np.float32(yielded.worth))
    )
