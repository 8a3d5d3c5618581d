"""The visit to a source that the add-on reads for itself.

Its request goes through the engine and the downloader's middlewares like any other. But no callback
runs, so it has no items, links, steps or stored responses, and its loss needs no verdict.
"""

from dataclasses import dataclass
from time import time

from msgspec.structs import replace
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.url import url_is_from_any_domain
from xxhash import xxh32_intdigest

from scrapy_fedfresh.coordinator.messages import Lease, Result
from scrapy_fedfresh.crawl.batcher import Batcher
from scrapy_fedfresh.crawl.effects import EffectWatcher
from scrapy_fedfresh.crawl.hosts import Hosts
from scrapy_fedfresh.crawl.log import Notices
from scrapy_fedfresh.crawl.output.results import MOST_MISSES, is_incomplete
from scrapy_fedfresh.crawl.requests.redirects import Route
from scrapy_fedfresh.crawl.responses.classifier import NOT_FOUND, REFUSALS, has_lost_body
from scrapy_fedfresh.crawl.responses.validators import FULL_FETCHES, Validators, validator
from scrapy_fedfresh.crawl.sources.finder import found_request, size_limit, texts
from scrapy_fedfresh.crawl.sources.reader import Sources
from scrapy_fedfresh.crawl.tracker import TrackedRequest, Tracker
from scrapy_fedfresh.crawl.visit import Event, Fetch, State, Visit
from scrapy_fedfresh.graph.pages import START, Flag, Outcome
from scrapy_fedfresh.graph.sources import is_found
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
    _notices: Notices

    def begin(self, visit: Visit, lease: Lease) -> TrackedRequest:
        lease.whole = False  # a 304 will do, although no response is stored
        request = self._hosts.with_route(self._request(lease))
        return self._tracker.open(visit, request, is_page=True, inherited=[])

    def route(self, tracked: TrackedRequest, lease: Lease) -> Route:
        if not is_found(lease.flags) or self._sources.finder.may_follow(lease, tracked.request):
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
            self._batcher.report.renewals.append(lease)
            return
        is_certain = lease.page["misses"] or (response and response.status == 410)
        if visit.state is State.MISSING and is_certain:
            visit.handle(Event.IS_GONE)
        result = self._result(visit, lease)
        result.refused = result.outcome == Outcome.GONE or self._is_refused(tracked)
        self._batcher.report.results.append(result)
        self._crawler.stats.inc_value("fedfresh/hints/polls")
        if result.outcome in (Outcome.FAILED, Outcome.GONE) and not is_found(lease.flags):
            self._crawler.stats.inc_value("fedfresh/hints/problems/unavailable")
            how = f"answers {response.status}" if response else "cannot be fetched"
            self._notices.once(f"A sitemap or feed {how}, and is tried again later", lease.url)

    def _request(self, lease: Lease) -> Request:
        if is_found(lease.flags):
            return found_request(lease.url, self._crawler.settings)
        request = Request(lease.url, meta=size_limit(self._crawler.settings))
        domains = texts(self._crawler.spider, "allowed_domains")
        is_offsite = domains and not url_is_from_any_domain(lease.url, domains)
        if is_offsite and lease.page["parent"] == START:
            request.meta["allow_offsite"] = True  # the user has named it
        return request

    def _classify(self, tracked: TrackedRequest, lease: Lease, response: Response) -> Event:
        # A source that the user has named may be behind the spider's login.
        if lease.renewable and not is_found(lease.flags) and self._is_refused(tracked):
            return Event.REFUSAL
        if tracked.conditional and tracked.revalidated:
            self._crawler.stats.inc_value("fedfresh/not_modified")
            return Event.STATUS_304
        if response.status in NOT_FOUND:
            return Event.NOT_FOUND
        has_failed = response.status >= 300 or has_lost_body(lease, response)
        return Event.BAD_STATUS if has_failed else Event.BODY

    def _is_refused(self, tracked: TrackedRequest) -> bool:
        return tracked.response is not None and (
            tracked.response.status in REFUSALS
            or self._effects.has_lost_session(tracked.visit, tracked.request)
        )

    def _result(self, visit: Visit, lease: Lease) -> Result:
        state, fetch = visit.state, visit.fetch
        at = fetch.at if fetch else time()
        result = Result(visit.key, at, visit.finish(), replace(lease.record))
        if state is State.PARSING and fetch:
            self._add_reading(visit, lease, fetch, result)
        elif state is State.NOT_MODIFIED:
            result.record, result.not_modified = lease.record.revalidated(), True
        elif state is State.MISSING:
            result.set_flags = Flag.REPARSE
        elif state is State.GONE:
            result.record = PageRecord(history=lease.record.history)
        if result.outcome <= Outcome.UNCHANGED:
            result.columns["misses"] = 0
        elif state in (State.MISSING, State.GONE):
            result.columns["misses"] = min(int(lease.page["misses"]) + 1, MOST_MISSES)
        return result

    def _add_reading(self, visit: Visit, lease: Lease, fetch: Fetch, result: Result) -> None:
        old, new, response = lease.record, result.record, fetch.response
        said = result.announcement = self._sources.announcement(visit)
        result.incomplete = is_incomplete(fetch)
        result.clear_flags = Flag.REPARSE | Flag.UNDELIVERED
        result.columns["size_bytes"] = len(response.body)
        if said and said.log and said.log.entries["digest"].any():
            result.columns |= {"digest": 1, "lastmod": said.log.since}  # it is an index, since then
        new.code, new.body, new.unchecked = self._code_digest, xxh32_intdigest(response.body), 0
        new.final_url = None if response.url == lease.url else response.url
        failed = visit.trace.conditional_failed
        new.full_fetches = FULL_FETCHES if failed else max(old.full_fetches - 1, 0)
        new.etag = new.last_modified = None
        is_sound = not (result.incomplete or (said and said.kind == "unreadable"))
        if is_sound and response.status == 200:
            new.etag = validator(response, b"ETag")
            new.last_modified = validator(response, b"Last-Modified")
        if result.outcome == Outcome.UNCHANGED and new.body != old.body:
            result.outcome = Outcome.CHANGED
            if not (
                result.incomplete or fetch.from_cache or fetch.alias or visit.had(Flag.REPARSE)
            ):
                self._validators.judge(old, new, response.url, result.at)
