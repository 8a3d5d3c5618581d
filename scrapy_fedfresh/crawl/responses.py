"""What a response means for its visit, before any callback has seen it."""

from time import time
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import HtmlResponse, Response, TextResponse

from scrapy_fedfresh.change import Body, Comparison, Detection
from scrapy_fedfresh.change.detection import BYTES
from scrapy_fedfresh.crawl.hosts import is_trouble
from scrapy_fedfresh.crawl.redirects import Redirects
from scrapy_fedfresh.crawl.tracker import TrackedRequest, Tracker
from scrapy_fedfresh.crawl.visit import Event, Fetch
from scrapy_fedfresh.frontier.pages import Flag

_MISSING = {404: Event.STATUS_404, 410: Event.STATUS_410}


class ResponseClassifier:
    def __init__(
        self,
        crawler: Crawler,
        detection: Detection,
        code_digest: int,
        tracker: Tracker,
        redirects: Redirects,
    ) -> None:
        self._crawler = crawler
        self._detection = detection
        self._code_digest = code_digest
        self._tracker = tracker
        self._redirects = redirects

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
