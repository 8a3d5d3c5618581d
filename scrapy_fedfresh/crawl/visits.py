"""Opens a visit for each lease, and reports its result when its last request has ended."""

from dataclasses import dataclass
from time import time

from scrapy import Request
from scrapy.crawler import Crawler

from scrapy_fedfresh import signals
from scrapy_fedfresh.coordinator.messages import Lease, Result, Verdict
from scrapy_fedfresh.crawl.batcher import Batcher
from scrapy_fedfresh.crawl.effects import EffectWatcher
from scrapy_fedfresh.crawl.log import Warnings
from scrapy_fedfresh.crawl.output.date_fields import DateWatch
from scrapy_fedfresh.crawl.output.feeds import Feeds
from scrapy_fedfresh.crawl.output.pipelines import Pipelines
from scrapy_fedfresh.crawl.output.results import Results
from scrapy_fedfresh.crawl.output.run_items import RunItems
from scrapy_fedfresh.crawl.requests.classifier import RequestClassifier
from scrapy_fedfresh.crawl.requests.live import Live, LiveRequests
from scrapy_fedfresh.crawl.requests.redirects import Redirects, Route
from scrapy_fedfresh.crawl.requests.stored import StoredRequests
from scrapy_fedfresh.crawl.requests.url_filter import UrlFilter
from scrapy_fedfresh.crawl.responses.classifier import REFUSALS, ResponseClassifier
from scrapy_fedfresh.crawl.responses.losses import LossClassifier
from scrapy_fedfresh.crawl.responses.reuse import Reuse
from scrapy_fedfresh.crawl.responses.stored import Recording, StoredResponses, asking_digest
from scrapy_fedfresh.crawl.scrapy_internals import is_robots_refusal
from scrapy_fedfresh.crawl.serialisation.requests import Unreadable
from scrapy_fedfresh.crawl.sources.reader import Sources
from scrapy_fedfresh.crawl.sources.visits import SourceVisits
from scrapy_fedfresh.crawl.tracker import TrackedRequest, Tracker
from scrapy_fedfresh.crawl.visit import Event, State, Visit
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.graph.pages import Flag, Outcome

_SIGNALS = {"new": signals.page_new, "changed": signals.page_changed, "gone": signals.page_gone}


@dataclass(slots=True)
class _Ended:
    """A visit whose requests are done."""

    visit: Visit
    lease: Lease
    request: Request | None = None  # the page's own, unless none was sent
    notice: int = 0


@dataclass(eq=False)
class Visits:
    _crawler: Crawler
    _policy: Policy
    _downloading: int  # a digest of what the project does to every request
    _live: LiveRequests
    _reuse: Reuse
    _dates: DateWatch
    _stored: StoredRequests
    _tracker: Tracker
    _batcher: Batcher
    _url_filter: UrlFilter
    _requests: RequestClassifier
    _responses: ResponseClassifier
    _redirects: Redirects
    _sources: Sources
    _source_visits: SourceVisits
    _effects: EffectWatcher
    _losses: LossClassifier
    _results: Results
    _feeds: Feeds
    _pipelines: Pipelines
    _run: RunItems
    _warnings: Warnings

    def __post_init__(self) -> None:
        self._page_requests: dict[int, Request] = {}  # of visits whose steps are still open
        self._in_doubt: dict[int, _Ended] = {}

    def begin(self, lease: Lease) -> TrackedRequest | None:
        """Open a visit, and return its request if there is one to send."""
        visit = Visit(lease.key, lease)
        if visit.is_source:
            return self._source_visits.begin(visit, lease)
        if self._policy.retires(lease.flags) and not self._url_filter.is_copy(lease):
            self._live.forget(lease.key)
            self._skip(visit, lease)
            return None
        is_off_start = visit.had(Flag.UNLINKED) and visit.had(Flag.IN_MEMORY)
        if is_off_start or self._url_filter.refuses(lease):
            self._live.forget(lease.key)
            self._batcher.report.refused.append(lease.key)
            self._batcher.hurry()  # a trap may have queued thousands more
            return None
        if (live := self._request(visit, lease)) is None:
            return None
        request, lease.url = live.request, live.request.url
        asking = asking_digest(request, live.inherited, self._downloading)
        visit.stored = StoredResponses.unpack(lease.responses, asking) if lease.responses else None
        lease.responses = None
        is_old_list = visit.had(Flag.SHELVED) and not self._policy.snapshot
        if lease.reuse and (visit.stored is None or is_old_list):
            self._reuse.pass_over(lease)
            return None
        if self._policy.whole and not lease.reuse:
            visit.recording = Recording(asking)
        # The page may need the request once more, as it was before any middleware had it.
        if self._live.get(lease.key) and (visit.is_revisit or lease.renewable):
            request = request.copy()
        tracked = self._tracker.open(visit, request, is_page=True, inherited=live.inherited)
        if lease.reuse:
            self._reuse.begin(tracked)
            return None
        if not self._redirects.is_claimed(lease):
            return tracked
        self._responses.stop_as_alias(tracked)
        self.end(tracked)
        return None

    def route(self, tracked: TrackedRequest) -> Route:
        lease = tracked.visit.lease
        assert lease is not None
        if tracked.visit.is_source:
            return self._source_visits.route(tracked, lease)
        route = self._redirects.route(lease, tracked)
        if route is Route.FETCH and self._live.is_duplicate(tracked.request):
            route = Route.ALIAS if tracked.request.url != lease.url else route
        if route is Route.ALIAS:
            self._responses.stop_as_alias(tracked)
            self._requests.lead_on(tracked)
        return route

    def output_lost(self, response: object) -> None:
        """Hear that a callback or an item pipeline has raised."""
        if tracked := self._tracker.of_response(response):
            tracked.visit.handle(Event.OUTPUT_LOST)

    def end_finished(self) -> None:
        for tracked in self._tracker.ended():
            self.end(tracked)

    def end(self, tracked: TrackedRequest) -> None:
        visit, lease = tracked.visit, tracked.visit.lease
        if lease and visit.is_source:
            self._source_visits.end(tracked, lease)
            return
        if not tracked.is_page:
            if tracked.failed and not tracked.ignored:
                visit.handle(Event.ERROR)
        elif visit.state in (State.FETCHING, State.UNAVAILABLE):
            visit.trace.was_left_alone = is_robots_refusal(tracked.ignored)
            forbidden = self._policy.retire and visit.trace.was_left_alone
            visit.handle(Event.PAGE_GONE if forbidden else Event.ERROR)
        if tracked.is_page:
            self._page_requests[visit.key] = tracked.request
        if lease is None:
            self._run.step_ended(visit)
        if not self._tracker.close(tracked) or lease is None:
            return
        request = self._page_requests.pop(visit.key)
        if lease.reuse and not self._end_reuse(visit, lease):
            return
        self._redirects.visited(visit)
        ended = _Ended(visit, lease, request, self._losses.notice(visit, request))
        if (
            visit.state in (State.EMPTY, State.HELD)
            and visit.may_lack_context
            and visit.is_first_sign
        ):
            visit.handle(Event.REFUSAL)
        if visit.state is State.REFUSED:
            self._redirects.settle(visit, int(lease.page["target"]))
            self._batcher.report.renewals.append(lease)
        else:
            self._judge(ended)

    def hear_verdicts(self, verdicts: dict[int, Verdict]) -> None:
        for key, verdict in verdicts.items():
            if verdict is Verdict.WAIT:
                self._crawler.stats.inc_value("fedfresh/walled")
            if (ended := self._in_doubt.pop(key, None)) is None:
                continue  # its items have been waiting for this
            visit = ended.visit
            if verdict is Verdict.WAIT:
                visit.handle(Event.HOLD)
            elif visit.state is not State.PARSING:
                visit.handle(Event.IS_GONE if verdict is Verdict.GONE else Event.HAS_CHANGED)
            if verdict is Verdict.CHANGE and (visit.had_only_links or not visit.is_revisit):
                ended.notice = 0
            self._finish(ended)

    def give_up_waiting(self) -> None:
        """End the visits that have had no verdict as failures."""
        self._batcher.report.doubts.clear()
        while self._in_doubt:
            ended = self._in_doubt.popitem()[1]
            ended.visit.handle(Event.HOLD)
            self._finish(ended)

    def _request(self, visit: Visit, lease: Lease) -> Live | None:
        """Return the spider's request, or else the stored one. Without either, end the lease."""
        if live := self._live.get(lease.key):
            return live
        if visit.had(Flag.UNSTORED) and not visit.had(Flag.IN_MEMORY):
            self._batcher.report.unmade += [] if lease.reuse else [lease.key]
        else:
            try:
                if request := self._stored.make(visit):
                    return Live(request, [])
                self._skip(visit, lease)
                return None
            except Unreadable as error:
                if not lease.reuse:
                    self._set_aside(lease, error)
        if lease.reuse:
            lease.last_chance = True
            self._reuse.pass_over(lease)
        return None

    def _end_reuse(self, visit: Visit, lease: Lease) -> bool:
        """Say whether a reuse has a result. It has none if it has failed, or given nothing new."""
        has_failed = visit.state in (State.REFUSED, State.FAILED, State.UNDELIVERED)
        needs_fetch = visit.state is State.REFUSED or (has_failed and not visit.emitted)
        for waiting in self._reuse.ended(visit, has_done=not needs_fetch):
            self._tracker.close(waiting)
            self._batcher.report.postponed.append(waiting.visit.key)
        if needs_fetch:
            self._reuse.pass_over(lease)
        elif self._results.is_as_stored(visit):
            self._live.forget(visit.key)
            self._batcher.report.reused.append(visit.key)
        else:
            return True
        return False

    def _skip(self, visit: Visit, lease: Lease) -> None:
        """End the visit to a page that a stock run would not fetch."""
        retires = self._policy.retire and (
            visit.had(Flag.UNLINKED) or not visit.had(Flag.IN_MEMORY)
        )
        if lease.reuse and not retires:
            lease.last_chance = True
            self._reuse.pass_over(lease)
            return
        lease.reuse, visit.trace.was_left_alone = False, True
        visit.handle(Event.PAGE_GONE if retires else Event.ERROR)
        self._judge(_Ended(visit, lease))

    def _set_aside(self, lease: Lease, error: Unreadable) -> None:
        self._crawler.stats.inc_value("fedfresh/requests/set_aside")
        self._warnings.once(
            f"A stored request cannot be made: {error}. Such pages are kept, and are fetched "
            "again once the spider yields them or has that callback",
            lease.url,
        )
        result = Result(lease.key, time(), Outcome.FAILED, lease.record, unreadable=True)
        self._batcher.report.results.append(result)

    def _judge(self, ended: _Ended) -> None:
        dropped = self._pipelines.dropped(ended.visit)
        if doubt := self._losses.doubt(ended.visit, ended.notice, dropped):
            self._in_doubt[doubt.key] = ended
            self._batcher.report.doubts.append(doubt)
        else:
            self._finish(ended)

    def _finish(self, ended: _Ended) -> None:
        visit, lease, fetch = ended.visit, ended.lease, ended.visit.fetch
        columns = self._requests.end_visit(visit)
        announcement = self._sources.announcement(visit)
        self._reuse.note_end(visit)
        lost = visit.state in (State.EMPTY, State.HELD, State.GONE)
        awaits_feed = self._feeds.awaits(visit.key) or visit.key in self._pipelines.buffered
        if not lease.reuse:
            self._dates.learn(visit)
        result = self._results.of(visit, announcement, ended.notice, awaits_feed=awaits_feed)
        if result.outcome <= Outcome.UNCHANGED:
            result.columns |= columns
        if ended.request and fetch and not lost:
            has_items = bool(fetch.comparison and fetch.comparison.has_items)
            result.effects = self._effects.of(visit, ended.request, has_items=has_items)
        if ended.request and fetch:
            ended_session = self._effects.has_lost_session(visit, ended.request)
            result.refused = lost or ended_session or fetch.response.status in REFUSALS
        result.wakes = self._redirects.settle(visit, result.columns["target"])
        self._batcher.report.results.append(result)
        if not (result.falls_back or visit.is_alias):
            self._live.forget(visit.key)
        if ended.request or result.change:
            self._announce(visit, lease, result)
        if result.outcome <= Outcome.CHANGED and not (announcement or lease.reuse):
            result.sighting = self._url_filter.learn(visit)

    def _announce(self, visit: Visit, lease: Lease, result: Result) -> None:
        never_there = result.outcome == Outcome.GONE and not lease.page["fetched_at"]
        name = "failed" if never_there else result.outcome.name.lower()
        if not result.reused:
            self._crawler.stats.inc_value(f"fedfresh/fetches/{name}")
        if result.change:
            self._crawler.signals.send_catch_log(
                _SIGNALS[result.change.event],
                url=lease.url,
                response=visit.fetch and visit.fetch.response,
                spider=self._crawler.spider,
            )
