"""What a response means for its visit, before any callback has seen it."""

from dataclasses import dataclass
from time import time

from itemadapter import is_item
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import HtmlResponse, Response, TextResponse

from scrapy_fedfresh.change import Body, Comparison
from scrapy_fedfresh.change.comparison import Reparse
from scrapy_fedfresh.coordinator.messages import Lease
from scrapy_fedfresh.crawl.effects import EffectWatcher
from scrapy_fedfresh.crawl.hosts import is_trouble
from scrapy_fedfresh.crawl.output.date_fields import DateWatch
from scrapy_fedfresh.crawl.requests.redirects import Redirects
from scrapy_fedfresh.crawl.requests.url_filter import UrlFilter
from scrapy_fedfresh.crawl.responses.stored import THE_PAGE
from scrapy_fedfresh.crawl.scrapy_internals import excuse_lack_of_items
from scrapy_fedfresh.crawl.tracker import TrackedRequest, Tracker
from scrapy_fedfresh.crawl.visit import Event, Fetch
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.graph.reasons import OWED

REFUSALS = (400, 401, 403)
NOT_FOUND = (404, 410)


@dataclass(eq=False)
class ResponseClassifier:
    _crawler: Crawler
    _url_filter: UrlFilter
    _code_digest: int
    _tracker: Tracker
    _redirects: Redirects
    _effects: EffectWatcher
    _dates: DateWatch

    def open(self) -> None:
        self._excuse_lack_of_items = excuse_lack_of_items(self._crawler)

    def receive(self, response: Response, request: Request) -> None:
        tracked = self._tracker.of_request(request)
        if tracked is None:
            return
        self._tracker.responded(tracked, response, time())
        visit = tracked.visit
        if visit.is_revisit:
            self._excuse_lack_of_items()
        if visit.is_source:
            return
        if visit.recording:
            visit.recording.is_faithful &= not tracked.injected()
            visit.recording.add(tracked.key, response, tracked.added)
        if tracked.is_page:
            event, fetch = self._classify(tracked, response)
            visit.receive(event, fetch)
            tracked.hidden = fetch.comparison is None
        else:
            tracked.failed = is_trouble(response.status) or response.status in (401, 403)
            if visit.comparison and not tracked.failed:
                visit.comparison.add_body(body_of(response))

    def restore(self, request: Request, response: Response) -> Response:
        """Put the stored response in place of a 304."""
        tracked = self._tracker.of_request(request)
        if tracked and tracked.conditional and tracked.revalidated and tracked.visit.stored:
            return tracked.visit.stored.answer(THE_PAGE, request, time()) or response
        return response

    def download_failed(self, tracked: TrackedRequest) -> None:
        """Prepare for the output of an errback, which is the page's like any other."""
        tracked.note_additions()
        tracked.responded_at, lease = time(), tracked.visit.lease
        if tracked.is_page and lease:
            comparison = self._comparison(lease)
            nothing = Response(tracked.request.url, status=0)
            fetch = Fetch(nothing, tracked.responded_at, comparison, is_error=True)
            tracked.visit.receive(Event.BAD_STATUS, fetch)

    def stop_as_alias(self, tracked: TrackedRequest) -> None:
        """End a request short of a URL that another page emits for."""
        lease, request = tracked.visit.lease, tracked.request
        assert lease is not None
        response = Response(request.url, request=request)
        self._tracker.responded(tracked, response, time())
        comparison = self._comparison(lease)
        tracked.visit.receive(Event.BODY, Fetch(response, time(), comparison, alias=True))
        tracked.visit.trace.parsed = True

    def _classify(self, tracked: TrackedRequest, response: Response) -> tuple[Event, Fetch]:
        """A fetch without a comparison is kept from the spider."""
        visit, lease, at = tracked.visit, tracked.visit.lease, tracked.responded_at
        assert lease is not None
        status, request = response.status, tracked.request
        if lease.reuse:
            return Event.BODY, self._reused(lease, response, at)
        if status in REFUSALS and visit.had(Flag.EXPIRES) and visit.had(Flag.UNLINKED):
            return Event.BAD_STATUS, Fetch(response, at)  # nothing will give it a fresh token
        refused = status in REFUSALS or (status in NOT_FOUND and _url_may_have_expired(lease))
        if lease.renewable and (refused or self._effects.has_lost_session(visit, request)):
            return Event.REFUSAL, Fetch(response, at)
        if not_modified := tracked.conditional and tracked.revalidated:
            self._crawler.stats.inc_value("fedfresh/not_modified")
            if not visit.stored:
                return Event.STATUS_304, Fetch(response, at)
        comparison = self._comparison(lease)
        if status >= 300:  # the spider may handle it
            event = Event.NOT_FOUND if status in NOT_FOUND else Event.BAD_STATUS
            return event, Fetch(response, at, comparison, is_error=True)
        if has_lost_body(lease, response):
            return Event.BAD_STATUS, Fetch(response, at)

        alias, target = self._redirects.arrive(lease, tracked)
        if not alias:
            comparison.add_body(body_of(response))
        # An item that a middleware builds for the callback may have taken downloads of its own.
        visit.trace.beyond_body |= any(map(is_item, tracked.injected().values()))
        from_cache = "cached" in response.flags and not tracked.revalidated
        owed = visit.is_for(OWED) or lease.record.code != self._code_digest
        event = Event.CACHE_HIT if from_cache and not owed else Event.BODY
        return event, Fetch(response, at, comparison, from_cache, alias, target, not_modified)

    def _reused(self, lease: Lease, response: Response, at: float) -> Fetch:
        drifting = self._dates.drifting(int(lease.page["callback"]))
        comparison = self._comparison(
            lease, Reparse(drifting, lease.record.code != self._code_digest)
        )
        if not (is_error := response.status >= 300):
            comparison.add_body(body_of(response))
        return Fetch(response, at, comparison, target=int(lease.page["target"]), is_error=is_error)

    def _comparison(self, lease: Lease, reparse: Reparse | None = None) -> Comparison:
        detection = self._url_filter.detection_for(lease.url)
        return Comparison(detection, lease.record.version, reparse)


def has_lost_body(lease: Lease, response: Response) -> bool:
    """An answer that is suddenly empty is a failure, once. The next visit takes it as it is."""
    had_body = (
        lease.flags & Flag.FETCHED and lease.page["size_bytes"] and not lease.page["failures"]
    )
    return bool(response.status == 200 and had_body and not response.body.strip())


def _url_may_have_expired(lease: Lease) -> bool:
    has_headers = lease.page["tokens"] >> 16
    return bool(lease.flags & Flag.EXPIRES) and not (has_headers or lease.page["misses"])


def body_of(response: Response) -> Body:
    return Body(
        response.body,
        (response.headers.get(b"Content-Type") or b"").decode("latin-1"),
        text=(lambda: response.text) if isinstance(response, TextResponse) else None,
        tree=(lambda: response.selector.root) if isinstance(response, HtmlResponse) else None,
    )
