"""The last middleware before the site: politeness, and validators on and off."""

from time import time
from typing import Self

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.utils.asyncio import sleep

from scrapy_fedfresh.components.observer import Observer
from scrapy_fedfresh.crawl.host_lock import HostLock
from scrapy_fedfresh.crawl.hosts import PATIENCE_S, Host, NotNow, retry_after_s
from scrapy_fedfresh.crawl.responses import is_trouble

_POLL_S = 0.25
_BUSY_POLL_S = 0.05


class PolitenessMiddleware:
    """The scheduler already waits for hosts. This also covers requests that bypass it."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        observer = Observer.of(crawler)
        self._hosts, self._visits, self._validators = (
            observer.hosts,
            observer.visits,
            observer.validators,
        )
        self._batcher = observer.batcher
        self._turns = (
            HostLock(crawler, observer.coordinator.store) if observer.config.shared else None
        )
        self._on_wire: dict[Request, Host] = {}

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
        self._on_wire[request] = host
        host.on_wire += 1
        self._hosts.keep_delay(host, now)
        if leg := self._visits.of_request(request):
            host.introduced = True
            if leg.is_page:
                self._validators.attach(request, leg.visit, host, now)

    async def process_response(self, request: Request, response: Response) -> Response:
        host = self._land(request)
        if host is None:
            return response
        status = response.status
        leg = self._visits.of_request(request)
        if leg and leg.is_page:
            leg.visit.revalidated = status == 304
        if status >= 400 and (wait_s := retry_after_s(response.headers, time())):
            self._crawler.stats.inc_value("fedfresh/hosts/retry_after")
            self._hosts.rest(host, wait_s, time(), "it sent Retry-After")
            self._recall_queued(request, host)
            self._batcher.hurry()  # to tell other workers
        if leg and is_trouble(status):
            self._hosts.failed(host, leg.visit.key, time())
        elif leg:
            self._hosts.succeeded(host)
        if self._turns:
            await self._turns.answered(request, host)
        return response

    async def process_exception(self, request: Request, exception: Exception) -> None:
        host = self._land(request)
        leg = self._visits.of_request(request)
        if leg and host:
            self._hosts.failed(host, leg.visit.key, time())
        elif leg and isinstance(exception, IgnoreRequest):
            leg.refused = not isinstance(exception, NotNow)
        if host and self._turns:
            await self._turns.answered(request, host)

    async def _wait_s(self, request: Request, host: Host) -> float:
        """Return 0 if the request may go now, or else when to ask again."""
        if host.crawl_delay_s and host.on_wire:
            return _BUSY_POLL_S
        wait_s = max(host.ready_at - time(), 0)
        return await self._turns.wait_s(request, host) if self._turns and not wait_s else wait_s

    def _land(self, request: Request) -> Host | None:
        host = self._on_wire.pop(request, None)
        if host:
            host.on_wire -= 1
            host.answered_at = time()
            # Counted from the answer, a delay holds at the server however long connecting took.
            self._hosts.keep_delay(host, host.answered_at)
            if (leg := self._visits.of_request(request)) and leg.is_page:
                self._validators.detach(request, leg.visit)
        return host

    def _recall_queued(self, request: Request, host: Host) -> None:
        """Send back to the scheduler what was waiting out DOWNLOAD_DELAY in the downloader."""
        downloader = self._crawler.engine.downloader
        slot = downloader.slots.get(downloader.get_slot_key(request))
        if slot is None:
            return
        for entry in [entry for entry in slot.queue if self._on_wire.get(entry[0]) is host]:
            slot.queue.remove(entry)
            queued, download = entry
            self._land(queued)
            download.callback(queued.copy())  # type: ignore[arg-type]
