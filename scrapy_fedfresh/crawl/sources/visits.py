"""The visit to a source that the add-on reads for itself.

Its request goes through the engine and the downloader's middlewares like any other. But no callback
runs, so it has no items, links, steps or stored responses, and its loss needs no verdict.
"""

from dataclasses import dataclass
from time import time

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.url import url_is_from_any_domain

from scrapy_fedfresh.coordinator.messages import Lease
from scrapy_fedfresh.crawl.batcher import Batcher
from scrapy_fedfresh.crawl.effects import EffectWatcher
from scrapy_fedfresh.crawl.hosts import Hosts
from scrapy_fedfresh.crawl.log import Warnings
from scrapy_fedfresh.crawl.output.results import is_incomplete
from scrapy_fedfresh.crawl.requests.redirects import Route
from scrapy_fedfresh.crawl.responses.classifier import NOT_FOUND, REFUSALS, has_lost_body
from scrapy_fedfresh.crawl.responses.validators import Validators, note_response
from scrapy_fedfresh.crawl.sources.finder import found_request, size_limit, texts
from scrapy_fedfresh.crawl.sources.reader import Sources
from scrapy_fedfresh.crawl.tracker import TrackedRequest, Tracker
from scrapy_fedfresh.crawl.visit import Event, Fetch, State, Visit
from scrapy_fedfresh.graph.pages import START
from scrapy_fedfresh.hints.polls import Poll
from scrapy_fedfresh.storage.schema import PageRecord


@dataclass(eq=False)
class SourceVisits:
    _crawler: Crawler
    _code_digest: int
    _sources: Sources
    _tracker: Tracker
    _batcher: Batcher
    _hosts: Hosts
    _validators: Validators
    _effects: EffectWatcher
    _warnings: Warnings

    def begin(self, visit: Visit, lease: Lease) -> TrackedRequest:
        request = self._hosts.with_route(self._request(lease))
        return self._tracker.open(visit, request, is_page=True, inherited=[])

    def route(self, tracked: TrackedRequest, lease: Lease) -> Route:
        if not _is_found(lease) or self._sources.finder.may_follow(lease, tracked.request):
            return Route.FETCH
        tracked.visit.receive(Event.BODY, Fetch(Response(tracked.request.url), time(), alias=True))
        return Route.ALIAS

    async def read(self, tracked: TrackedRequest) -> None:
        """Take the place of the spider's callback or errback."""
        visit, lease = tracked.visit, tracked.visit.lease
        if not (lease and (response := tracked.response)):
            return
        from_cache = "cached" in response.flags and not tracked.revalidated
        fetch = Fetch(response, tracked.responded_at, from_cache=from_cache)
        visit.receive(self._classify(tracked, lease, response), fetch)
        if visit.state is State.PARSING:
            await self._sources.read(visit)

    def end(self, tracked: TrackedRequest, lease: Lease) -> None:
        visit, response = tracked.visit, tracked.response
        self._tracker.close(tracked)
        if visit.state is State.REFUSED:
            self._batcher.report.repolls.append(lease)
            return
        poll = self._poll(visit, lease)
        self._batcher.report.polls.append(poll)
        self._crawler.stats.inc_value("fedfresh/hints/polls")
        if poll.has_failed and not _is_found(lease):
            self._crawler.stats.inc_value("fedfresh/hints/problems/unavailable")
            how = f"answers {response.status}" if response else "cannot be fetched"
            self._warnings.once(f"A sitemap or feed {how}, and is tried again later", lease.url)

    def _request(self, lease: Lease) -> Request:
        if _is_found(lease):
            return found_request(lease.url, self._crawler.settings)
        request = Request(lease.url, meta=size_limit(self._crawler.settings))
        domains = texts(self._crawler.spider, "allowed_domains")
        is_offsite = domains and not url_is_from_any_domain(lease.url, domains)
        if is_offsite and lease.source and lease.source.index == START:
            request.meta["allow_offsite"] = True  # the user has named it
        return request

    def _classify(self, tracked: TrackedRequest, lease: Lease, response: Response) -> Event:
        if lease.renewable and (
            response.status in REFUSALS
            or self._effects.has_lost_session(tracked.visit, tracked.request)
        ):
            return Event.REFUSAL
        if tracked.conditional and tracked.revalidated:
            self._crawler.stats.inc_value("fedfresh/not_modified")
            return Event.STATUS_304
        if response.status in NOT_FOUND:
            return Event.NOT_FOUND
        has_failed = response.status >= 300 or has_lost_body(lease, response)
        return Event.BAD_STATUS if has_failed else Event.BODY

    def _poll(self, visit: Visit, lease: Lease) -> Poll:
        assert lease.source is not None
        fetch, record = visit.fetch, lease.record
        poll = Poll(lease.source, fetch.at if fetch else time())
        if visit.state is State.PARSING and fetch:
            poll.announcement = self._sources.announcement(visit)
            poll.size_bytes = len(fetch.response.body)
            record = self._record(visit, lease, fetch)
        elif visit.state is State.NOT_MODIFIED:
            record, poll.not_modified = record.revalidated(), True
        else:
            record, poll.has_failed = PageRecord() if visit.state is State.MISSING else record, True
        poll.validators = record.pack()
        return poll

    def _record(self, visit: Visit, lease: Lease, fetch: Fetch) -> PageRecord:
        """Return the validators of a response that had a body."""
        old, response, said = lease.record, fetch.response, self._sources.announcement(visit)
        new, had_failed = PageRecord(code=self._code_digest), visit.trace.conditional_failed
        is_sound = not (is_incomplete(fetch) or (said and said.kind == "unreadable"))
        note_response(new, lease, response, is_proof=is_sound, had_failed=had_failed)
        if new.body != old.body and not (is_incomplete(fetch) or fetch.from_cache or fetch.alias):
            self._validators.judge(old, new, response.url, fetch.at)
        return new


def _is_found(lease: Lease) -> bool:
    return lease.source is not None and lease.source.is_found
