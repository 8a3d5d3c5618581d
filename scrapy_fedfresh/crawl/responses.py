"""What a response means for its visit, before any callback has seen it."""

from dataclasses import dataclass
from time import time
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import HtmlResponse, Response, TextResponse

from scrapy_fedfresh.change import Body, Comparison, Detection
from scrapy_fedfresh.change.detection import BYTES
from scrapy_fedfresh.coordinator.messages import Lease, Reply
from scrapy_fedfresh.crawl.hosts import is_trouble
from scrapy_fedfresh.crawl.requests import RequestClassifier
from scrapy_fedfresh.crawl.tracker import TrackedRequest, Tracker
from scrapy_fedfresh.crawl.visit import Event, Fetch, Visit
from scrapy_fedfresh.frontier.pages import Flag, PageTable
from scrapy_fedfresh.model.columns import Rows

_MISSING = {404: Event.STATUS_404, 410: Event.STATUS_410}


class Redirects:
    """A URL's own page emits, unless a page that redirects to it got there first."""

    def __init__(self, pages: PageTable, requests: RequestClassifier) -> None:
        self._pages = pages
        self._requests = requests
        owners = pages["target"] != 0
        self._owners: dict[int, int] = dict(
            zip(pages["target"][owners].tolist(), pages["key"][owners].tolist(), strict=True)
        )

    def arrive(self, lease: Lease, request: Request) -> tuple[bool, int]:
        """Say whether another page emits for the URL reached, and which target this one claims."""
        final_key = lease.key if request.url == lease.url else self._requests.key(request)
        owner = self._owners.get(final_key)
        if owner is not None and not self._requests.is_known(owner):  # it has been dropped
            del self._owners[final_key]
            owner = None
        if owner is None and final_key != lease.key:
            owner = final_key if self._emits_for_itself(final_key) else lease.key
            if owner == lease.key:
                self._owners[final_key] = owner
        return owner not in (None, lease.key), final_key if owner == lease.key else 0

    def settle(self, visit: Visit, target: int) -> None:
        """Give up every claim of a page but ``target``."""
        assert visit.lease is not None
        claims = {int(visit.lease.page["target"]), visit.fetch.target if visit.fetch else 0}
        for claim in claims - {target}:
            if self._owners.get(claim) == visit.key:
                del self._owners[claim]

    def hear(self, reply: Reply) -> None:
        """Take in other workers' claims. Of two claims made at once, the lower key's stands."""
        for owner, target in reply.targets.items():
            self._owners[target] = min(owner, self._owners.get(target, owner))

    def redirect(self, keys: Rows) -> None:
        """Replace the keys of redirect targets with those of the pages that emit for them."""
        if self._owners:
            keys[:] = [self._owners.get(key, key) for key in keys.tolist()]

    def _emits_for_itself(self, key: int) -> bool:
        page = self._pages.peek(key)
        return self._requests.is_known(key) if page is None else not page["flags"] & Flag.GONE


@dataclass(eq=False)
class ResponseClassifier:
    _crawler: Crawler
    _detection: Detection
    _code_digest: int
    _tracker: Tracker
    _redirects: Redirects

    def receive(self, response: Response, request: Request) -> None:
        tracked = self._tracker.of_request(request)
        if tracked is None:
            return
        self._tracker.responded(tracked, response, time())
        visit = tracked.visit
        if tracked.is_page:
            visit.receive(*self._classify(tracked, response))
        elif is_trouble(response.status) or response.status in (401, 403):
            visit.handle(Event.ERROR)
        elif visit.comparison:
            visit.comparison.add_body(body_of(response))

    def _classify(self, tracked: TrackedRequest, response: Response) -> tuple[Event, Fetch]:
        visit, lease, at = tracked.visit, tracked.visit.lease, tracked.responded_at
        assert lease is not None
        if visit.had(Flag.OWN):
            _keep_from_spider(response)
        if response.status == 304 and tracked.conditional:
            self._crawler.stats.inc_value("fedfresh/not_modified")
            _keep_from_spider(response)
            return Event.STATUS_304, Fetch(response, at)
        if response.status >= 400 or response.status == 304:
            return _MISSING.get(response.status, Event.ERROR), Fetch(response, at)
        if visit.is_revisit and lease.page["size_bytes"] and not response.body.strip():
            _keep_from_spider(response)
            return Event.ERROR, Fetch(response, at)

        from_cache = "cached" in response.flags and not tracked.revalidated
        if visit.had(Flag.OWN):
            comparison = Comparison(BYTES, lease.record.version)
            comparison.add_body(body_of(response))
            return Event.BODY, Fetch(response, at, comparison, from_cache)
        alias, target = self._redirects.arrive(lease, tracked.request)
        comparison = Comparison(self._detection, lease.record.version)
        if not alias:
            comparison.add_body(body_of(response))
        owed = visit.had(Flag.FORCED) or lease.record.code != self._code_digest
        event = Event.CACHE_HIT if from_cache and not owed else Event.BODY
        return event, Fetch(response, at, comparison, from_cache, alias, target)


def body_of(response: Response) -> Body:
    return Body(
        response.body,
        (response.headers.get(b"Content-Type") or b"").decode("latin-1"),
        text=(lambda: response.text) if isinstance(response, TextResponse) else None,
        tree=(lambda: response.selector.root) if isinstance(response, HtmlResponse) else None,
    )


def _keep_from_spider(response: Response) -> None:
    """Have neither callback nor errback see a response. It still counts as received."""
    request = response.request
    assert request is not None
    request.callback, request.errback = _ignore, None
    request.meta["handle_httpstatus_all"] = True


def _ignore(response: Response, **_: Any) -> None:
    """Take the place of the spider's callback."""
