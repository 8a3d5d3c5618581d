"""The observer extension. It opens the state, and follows each visit from lease to result."""

from collections.abc import Awaitable, Callable
from time import time
from typing import Self

from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from scrapy.http import Response
from scrapy.robotstxt import RobotParser
from scrapy.utils.asyncio import create_looping_call
from scrapy.utils.defer import deferred_from_coro
from scrapy.utils.url import url_is_from_any_domain

from scrapy_fedfresh.coordinator.coordinator import Coordinator
from scrapy_fedfresh.coordinator.messages import ADDED, Lease, Reply, Result
from scrapy_fedfresh.coordinator.stores import open_store
from scrapy_fedfresh.crawl import feeds
from scrapy_fedfresh.crawl.arrivals import Arrivals
from scrapy_fedfresh.crawl.batcher import Batcher
from scrapy_fedfresh.crawl.hosts import Hosts
from scrapy_fedfresh.crawl.invocation import Invocation
from scrapy_fedfresh.crawl.notices import Notices
from scrapy_fedfresh.crawl.progress import Progress
from scrapy_fedfresh.crawl.redirects import Redirects
from scrapy_fedfresh.crawl.requests import RequestClassifier
from scrapy_fedfresh.crawl.results import Results
from scrapy_fedfresh.crawl.serialisation.requests import MissingCallback, RequestCodec, Unreadable
from scrapy_fedfresh.crawl.sources import Sources
from scrapy_fedfresh.crawl.topic_focus import TopicFocus
from scrapy_fedfresh.crawl.url_filter import UrlFilter
from scrapy_fedfresh.crawl.validators import Validators
from scrapy_fedfresh.crawl.visits import Leg, Visit, Visits
from scrapy_fedfresh.errors import SettingError
from scrapy_fedfresh.frontier.pages import START, Flag, Outcome, host_name
from scrapy_fedfresh.settings import Config
from scrapy_fedfresh.storage.base import Batch
from scrapy_fedfresh.storage.dump import require_whole

FAILURE_REASON = "fedfresh_error"
SAVE_INTERVAL_S = 30.0


class Observer:
    def __init__(self, crawler: Crawler, invocation: Invocation) -> None:
        assert crawler.spider is not None
        self._crawler = crawler
        self._invocation = invocation
        self._failed = False
        self._open = False
        self.config = config = Config.from_settings(crawler.settings)
        self.state = config.state_name(crawler.spider.name, invocation.spider_arguments)
        self._codec = RequestCodec(crawler.spider)
        # Other choices of links call for a fresh look at each page, just as other code does.
        code = self._codec.code_digest ^ config.focus.digest(config.policy)
        self.coordinator, self._gate, self._topical = self._open_state(code)
        self._save_at = time() + SAVE_INTERVAL_S
        self.before_closing: list[Callable[[], Awaitable[None]]] = []
        self.batcher = Batcher(self.coordinator, self.fail)
        self.hosts = Hosts(self.coordinator.store.hosts())
        self.visits = Visits()
        self._notices = Notices()
        pages, full = self.coordinator.pages, config.policy.full
        self.intake = RequestClassifier(
            crawler,
            self._codec,
            config.detection,
            self.coordinator,
            self.batcher,
            self._gate,
            self._topical,
            self._notices,
        )
        self.validators = Validators(crawler, self.hosts, code, enabled=not full)
        self._targets = Redirects(pages, self.intake.is_known)
        self._sources = Sources(
            crawler,
            config.focus.hint_urls,
            self._codec,
            self.intake,
            self.batcher,
            pages,
            self._targets,
            self._notices,
        )
        self._arrivals = Arrivals(
            crawler, config.detection, self.visits, self.intake, self._targets, code
        )
        self._results = Results(
            crawler, self.hosts, self.validators, self._notices, config.detection, code, full=full
        )
        self._feeds = feeds.Feeds(crawler, self.visits, self._feed_stored, self.fail)
        self._watch = create_looping_call(self._notice_shutdown)
        self._progress = Progress(crawler, self.coordinator, self.hosts)
        crawler.signals.connect(self._spider_opened, signals.spider_opened)
        crawler.signals.connect(self._spider_closed, signals.spider_closed)
        crawler.signals.connect(self._arrivals.receive, signals.response_received)
        crawler.signals.connect(self._robots_parsed, signals.robots_parsed)
        crawler.signals.connect(self._not_delivered, signals.item_error)
        crawler.signals.connect(self._not_delivered, signals.spider_error)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        invocation = Invocation.of(crawler)
        with invocation.stopping_on_errors():
            return cls(crawler, invocation)

    @classmethod
    def of(cls, crawler: Crawler) -> Self:
        observer = crawler.get_extension(cls)
        if observer is None:
            raise SettingError(
                "EXTENSIONS turns off scrapy-fedfresh's Observer. Remove that entry."
            )
        return observer

    async def prepare(self) -> bool:
        """Do what comes before the spider's first request, and say whether to go on."""
        try:
            if self._topical:
                await self._topical.fetch_examples()
        except SettingError as error:
            self.fail(str(error))
            return False
        self._sources.start()
        return True

    def begin(self, lease: Lease) -> Leg | None:
        """Open a visit, unless the page is not wanted after all or its request cannot be made."""
        if self._gate.refuses(lease):
            self.batcher.report.refused.append(lease.key)
            self.batcher.hurry()  # a trap may have queued thousands more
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
            result = Result(lease.key, time(), Outcome.FAILED, lease.memo, unreadable=True)
            self.batcher.report.results.append(result)
            return None
        visit = Visit(lease.key, lease, given_before=lease.memo.given())
        return self.visits.open(visit, request, is_page=True, inherited=[])

    def hear(self, reply: Reply) -> None:
        """Take in what the coordinator and other workers have learned."""
        for page in reply.left_out:
            self._gate.count(*page)
        self.hosts.merge(reply.hosts)
        self._targets.merge(reply.targets)

    def report_learned(self, now: float, *, last: bool = False) -> None:
        report = self.batcher.report
        report.hosts |= self.hosts.drain_changes()
        if last or now >= self._save_at:
            self._save_at = now + SAVE_INTERVAL_S
            report.documents |= self._gate.unsaved()
            report.documents |= self._topical.unsaved() if self._topical else {}

    async def read(self, leg: Leg, response: Response) -> None:
        """Look at a page before its callback's output is."""
        if self._sources.wants(leg):
            await self._sources.read(leg.visit, response)
        elif self._topical:
            self._topical.read(leg.visit, response)

    def end_finished_legs(self) -> None:
        for leg in self.visits.ended(self._crawler.engine):
            self.end(leg)

    def end(self, leg: Leg) -> None:
        visit = leg.visit
        if leg.response is None and (leg.is_page or not leg.refused):
            visit.failed = True
        if not self.visits.close(leg) or visit.lease is None:
            return
        result = self._results.conclude(visit, awaits_feed=self._feeds.awaits(visit.key))
        self.batcher.report.results.append(result)
        self._targets.settle(visit, result.columns["target"])
        self.intake.steps.end_visit(visit)
        if result.change and result.outcome != Outcome.GONE and not visit.announcement:
            self._gate.see(visit)

    def _open_state(self, code_digest: int) -> tuple[Coordinator, UrlFilter, TopicFocus | None]:
        store = open_store(self.config, self._crawler.settings, self.state, write=True, create=True)
        try:
            require_whole(store)
            federation = self.config.federation.name if self.config.federation else None
            coordinator = Coordinator(store, self.config.policy, time(), federation)
            earlier = store.document("feeds") or []
            if not self.config.output_chosen:
                has_run = bool(coordinator.pages["fetched_at"].any())
                feeds.refuse_overwrites(self._crawler, earlier, has_run=has_run)
            if remote := feeds.remote_fingerprints(self._crawler):
                store.commit(
                    Batch(documents={"feeds": list(dict.fromkeys(remote + earlier))[:100]})
                )
            gate, topical = UrlFilter(self._crawler, self.config, store), None
            if self.config.focus.has_topic:
                topical = TopicFocus(
                    self._crawler, self.config, code_digest, store.document("topic")
                )
        except BaseException:
            store.close()
            raise
        return coordinator, gate, topical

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
        if lease.page["flags"] & Flag.OWN:
            request.errback = lambda failure: None  # a warning follows, with no traceback
        elif lease.page["parent"] == START:
            request.meta["is_start_request"] = True
        if request.dont_filter and lease.page["flags"] & Flag.FETCHED:
            # It turns off the offsite check, so only a page that was offsite all along keeps it.
            domains = getattr(self._crawler.spider, "allowed_domains", None) or []
            urls = (lease.url, lease.memo.final_url or lease.url)
            request.dont_filter = bool(domains) and not all(
                url_is_from_any_domain(f"//{host_name(url).rsplit(':', 1)[0]}", domains)
                for url in urls
            )
        return request

    def _robots_parsed(self, robotparser: RobotParser, request: Request) -> None:
        settings, host = self._crawler.settings, self.hosts.of(request)
        agent = settings["ROBOTSTXT_USER_AGENT"] or request.headers.get(b"User-Agent")
        delay_s = robotparser.crawl_delay(agent or settings["USER_AGENT"] or "") or 0.0
        host.crawl_delay_s = min(delay_s, 86_400.0) if delay_s > 0 else 0.0
        self.hosts.keep_delay(host, time())

    def _not_delivered(self, response: object) -> None:
        if isinstance(response, Response) and (leg := self.visits.of_response(response)):
            leg.visit.undelivered = True

    def _feed_stored(self, keys: list[int]) -> None:
        # A page that is being visited again has its flags set when that visit ends.
        visiting = {leg.visit.key for leg in self.visits if leg.visit.emitted}
        self.batcher.report.delivered += (key for key in keys if key not in visiting)

    def fail(self, message: str) -> None:
        if self._failed:
            return
        self._failed = True
        self._invocation.fail(message)
        if self._open:
            deferred_from_coro(self._crawler.engine.close_spider_async(reason=FAILURE_REASON))

    def _notice_shutdown(self) -> None:
        # No signal says that a shutdown has begun, and it may be waiting for an absent store.
        if not self._crawler.crawling:
            self.coordinator.store.grow_impatient()

    def _spider_opened(self, spider: Spider) -> None:
        self._feeds.open()
        self._progress.start()
        self._watch.start(0.5)
        if self._failed:
            raise CloseSpider(FAILURE_REASON)
        self._open = True

    async def _spider_closed(self, spider: Spider) -> None:
        self._open = False
        if self._watch.running:
            self._watch.stop()
        await self._feeds.closed()
        for step in self.before_closing:
            await step()
        self.report_learned(time(), last=True)
        await self.batcher.finish()
        for page in self.coordinator.drain_left_out():
            self._gate.count(*page)
        if self._failed:
            self._crawler.stats.set_value("finish_reason", FAILURE_REASON)
        self._progress.finish()
