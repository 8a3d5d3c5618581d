"""The last middleware before the site: politeness, and validators on and off."""

from contextlib import suppress
from time import time
from typing import Self
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.utils.asyncio import run_in_thread

from scrapy_fedfresh.components.observer import crawl_of
from scrapy_fedfresh.crawl.hosts import PATIENCE_S, Host, NotNow, is_trouble, retry_after_s
from scrapy_fedfresh.crawl.scrapy_internals import Engine, sleep
from scrapy_fedfresh.crawl.sources.finder import is_found
from scrapy_fedfresh.errors import AwayError
from scrapy_fedfresh.storage.base import Store

_POLL_S = 0.25
_BUSY_POLL_S = 0.05

# Allows for the time between taking a turn and the request's arrival, which varies.
MARGIN_S = 0.03
# A turn that lasts until the answer ends after this long if its worker dies.
LONGEST_TURN_S = 20.0


class PolitenessMiddleware:
    """The scheduler already waits for hosts. This also covers requests that bypass it."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        crawl = crawl_of(crawler)
        self._hosts, self._tracker, self._validators = crawl.hosts, crawl.tracker, crawl.validators
        self._batcher, self._engine, self._effects = crawl.batcher, crawl.engine, crawl.effects
        store = crawl.coordinator.store
        self._lock = HostLock(crawl.engine, store) if crawl.config.shared else None
        self._in_flight: dict[Request, Host] = {}

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_request(self, request: Request) -> None:
        host = self._hosts.of(request)
        while wait_s := await self._wait_s(request, host):
            if host.rest_until > time() + PATIENCE_S or not self._crawler.crawling:
                raise NotNow(f"{host.name} is to be left alone for now")
            await sleep(min(wait_s, _POLL_S))
        now = time()
        self._in_flight[request] = host
        host.in_flight += 1
        self._hosts.keep_delay(host, now)
        if tracked := self._tracker.of_request(request):
            host.introduced = True
            if tracked.is_page:
                self._validators.attach(request, tracked, host, now)

    async def process_response(self, request: Request, response: Response) -> Request | Response:
        tracked = self._tracker.of_request(request)
        self._effects.see_cookies(tracked, request, response)
        host = self._land(request)
        if host is None:  # another middleware has answered
            self._hosts.of(request).introduced |= tracked is not None
            return response
        status = response.status
        # A broken sitemap that nobody asked for must not hold up the spider's pages.
        tells_of_host = status == 429 or not is_found(request)
        if tells_of_host and status >= 400 and (wait_s := retry_after_s(response.headers, time())):
            self._crawler.stats.inc_value("fedfresh/hosts/retry_after")
            self._hosts.rest(host, wait_s, time(), "it sent Retry-After")
            self._recall_queued(request, host)
            self._batcher.hurry()  # to tell other workers
        if tracked and tells_of_host and is_trouble(status):
            self._hosts.failed(host, tracked.visit.key, time())
        elif tracked and tells_of_host:
            self._hosts.succeeded(host)
        if self._lock:
            await self._lock.answered(request, host)
        if tracked and tracked.conditional:
            return self._validators.answer(tracked, response)
        return response

    async def process_exception(self, request: Request, exception: Exception) -> None:
        host = self._land(request)
        tracked = self._tracker.of_request(request)
        if tracked and host and not is_found(request):
            self._hosts.failed(host, tracked.visit.key, time())
        elif tracked and isinstance(exception, IgnoreRequest):
            tracked.hidden = isinstance(exception, NotNow)
            tracked.ignored = "" if tracked.hidden else str(exception) or "ignored"
        if host and self._lock:
            await self._lock.answered(request, host)

    async def _wait_s(self, request: Request, host: Host) -> float:
        """Return 0 if the request may go now, or else when to ask again."""
        if host.crawl_delay_s and host.in_flight:
            return _BUSY_POLL_S
        wait_s = max(host.ready_at - time(), 0)
        return await self._lock.wait_s(request, host) if self._lock and not wait_s else wait_s

    def _land(self, request: Request) -> Host | None:
        host = self._in_flight.pop(request, None)
        if host:
            host.in_flight -= 1
            host.answered_at = time()
            # Counted from the answer, a delay holds at the server however long connecting took.
            self._hosts.keep_delay(host, host.answered_at)
            if (tracked := self._tracker.of_request(request)) and tracked.is_page:
                self._validators.detach(request, tracked)
        return host

    def _recall_queued(self, request: Request, host: Host) -> None:
        """Send back to the scheduler what was waiting out DOWNLOAD_DELAY in the downloader."""
        self._engine.reschedule_queued(
            self._engine.slot_key(request),
            lambda queued: self._in_flight.get(queued) is host and bool(self._land(queued)),
        )


class HostLock:
    def __init__(self, engine: Engine, store: Store) -> None:
        self._engine = engine
        self._store = store
        self._after_answer_s: WeakKeyDictionary[Request, float] = WeakKeyDictionary()

    async def wait_s(self, request: Request, host: Host) -> float:
        """Take the host's turn and return 0, or else return how long to wait for it."""
        key = self._engine.slot_key(request)
        delay_s = max(self._engine.delay_s(key), host.crawl_delay_s)
        if not delay_s:
            return 0.0
        # A worker's first request to a host must connect, and may arrive long after its turn began.
        until_answer = host.crawl_delay_s or not self._engine.has_slot(key)
        hold_s = delay_s + (LONGEST_TURN_S if until_answer else MARGIN_S)
        try:
            if wait_s := await run_in_thread(self._store.take_turn, host.name, hold_s):
                return wait_s
        except AwayError as error:  # which the next commit meets too, and reports
            raise NotNow(str(error)) from None
        self._engine.skip_delay(key)  # it has been kept already
        if until_answer:
            self._after_answer_s[request] = delay_s
        return 0.0

    async def answered(self, request: Request, host: Host) -> None:
        if hold_s := max(self._after_answer_s.pop(request, 0), host.crawl_delay_s):
            with suppress(AwayError):  # then the turn ends by itself
                await run_in_thread(self._store.take_turn, host.name, hold_s, holding=True)
