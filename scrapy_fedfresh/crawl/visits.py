"""Opens a visit for each lease, and reports its result when its last request has ended."""

from dataclasses import dataclass
from time import time

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.url import url_is_from_any_domain

from scrapy_fedfresh import signals
from scrapy_fedfresh.coordinator.messages import ADDED, Lease, Result
from scrapy_fedfresh.crawl.batcher import Batcher
from scrapy_fedfresh.crawl.feeds import Feeds
from scrapy_fedfresh.crawl.log import Notices
from scrapy_fedfresh.crawl.requests import RequestClassifier
from scrapy_fedfresh.crawl.responses import Redirects
from scrapy_fedfresh.crawl.results import Results
from scrapy_fedfresh.crawl.serialisation.requests import MissingCallback, RequestCodec, Unreadable
from scrapy_fedfresh.crawl.sources import Sources
from scrapy_fedfresh.crawl.tracker import TrackedRequest, Tracker
from scrapy_fedfresh.crawl.url_filter import UrlFilter
from scrapy_fedfresh.crawl.visit import Event, Visit
from scrapy_fedfresh.frontier.pages import START, Flag, Outcome, host_name

_SIGNALS = {"new": signals.page_new, "changed": signals.page_changed, "gone": signals.page_gone}


@dataclass(eq=False)
class Visits:
    _crawler: Crawler
    _codec: RequestCodec
    _tracker: Tracker
    _batcher: Batcher
    _url_filter: UrlFilter
    _requests: RequestClassifier
    _redirects: Redirects
    _sources: Sources | None
    _results: Results
    _feeds: Feeds
    _notices: Notices

    def begin(self, lease: Lease) -> TrackedRequest | None:
        """Open a visit, unless the page is not wanted after all or its request cannot be made."""
        if self._url_filter.refuses(lease):
            self._batcher.report.refused.append(lease.key)
            self._batcher.hurry()  # a trap may have queued thousands more
            return None
        try:
            request = self._request(lease)
        except Unreadable as error:
            self._crawler.stats.inc_value("fedfresh/requests/set_aside")
            self._notices.once(
                f"A stored request cannot be made: {error}. Such pages are kept, and are fetched "
                "again once the spider yields them or has that callback",
                lease.url,
            )
            result = Result(lease.key, time(), Outcome.FAILED, lease.record, unreadable=True)
            self._batcher.report.results.append(result)
            return None
        return self._tracker.open(Visit(lease.key, lease), request, is_page=True, inherited=[])

    def output_lost(self, response: object) -> None:
        """Hear that a callback or an item pipeline has raised."""
        if tracked := self._tracker.of_response(response):
            tracked.visit.handle(Event.OUTPUT_LOST)

    def end_finished(self) -> None:
        for tracked in self._tracker.ended():
            self.end(tracked)

    def end(self, tracked: TrackedRequest) -> None:
        visit, lease = tracked.visit, tracked.visit.lease
        if tracked.response is None and (tracked.is_page or not tracked.ignored):
            visit.handle(Event.ERROR)
        if not self._tracker.close(tracked) or lease is None:
            return
        columns = self._requests.end_visit(visit)
        announcement = self._sources.announcement(visit) if self._sources else None
        result = self._results.of(visit, announcement, awaits_feed=self._feeds.awaits(visit.key))
        if result.outcome <= Outcome.UNCHANGED:
            result.columns |= columns
        self._batcher.report.results.append(result)
        self._redirects.settle(visit, result.columns["target"])
        if self._sources and visit.had(Flag.OWN):
            self._sources.polled(visit, result.outcome)
            return
        self._announce(visit, lease, result)
        if result.outcome <= Outcome.CHANGED and not announcement:
            self._url_filter.learn(visit)

    def _announce(self, visit: Visit, lease: Lease, result: Result) -> None:
        never_there = result.outcome == Outcome.GONE and not lease.page["fetched_at"]
        name = "failed" if never_there else result.outcome.name.lower()
        self._crawler.stats.inc_value(f"fedfresh/fetches/{name}")
        if result.change:
            self._crawler.signals.send_catch_log(
                _SIGNALS[result.change.event],
                url=lease.url,
                response=visit.fetch and visit.fetch.response,
                spider=self._crawler.spider,
            )

    def _request(self, lease: Lease) -> Request:
        if lease.request.startswith(ADDED):
            return self._codec.for_url(lease.url, lease.request[1:].decode(errors="replace"))
        try:
            request = self._codec.decode(lease.request)
        except MissingCallback as error:
            request = self._codec.decode(lease.request, fallback=True)
            self._notices.once(
                f"A stored request is out of date: {error}. A stand-in is used", lease.url
            )
        if lease.flags & Flag.OWN:
            request.errback = lambda failure: None  # a warning follows, with no traceback
        elif lease.page["parent"] == START:
            request.meta["is_start_request"] = True
        if request.dont_filter and lease.flags & Flag.FETCHED:
            # It turns off the offsite check, so only a page that was offsite all along keeps it.
            domains = getattr(self._crawler.spider, "allowed_domains", None) or []
            urls = (lease.url, lease.record.final_url or lease.url)
            request.dont_filter = bool(domains) and not all(
                url_is_from_any_domain(f"//{host_name(url).rsplit(':', 1)[0]}", domains)
                for url in urls
            )
        return request
