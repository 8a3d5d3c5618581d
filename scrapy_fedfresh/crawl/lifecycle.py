"""The start and the end of a crawl, and its early end after an error."""

from collections.abc import Awaitable, Callable

from scrapy.crawler import Crawler
from scrapy.utils.asyncio import create_looping_call
from scrapy.utils.defer import deferred_from_coro

from scrapy_fedfresh.crawl.scrapy_internals import Invocation, close_unstarted
from scrapy_fedfresh.errors import SettingError

FAILURE_REASON = "fedfresh_error"


class Lifecycle:
    """Each list holds the steps of one stage, which run in order."""

    def __init__(self, crawler: Crawler, invocation: Invocation) -> None:
        self.on_opening: list[Callable[[], None]] = []
        self.before_start: list[Callable[[], Awaitable[None]]] = []
        self.on_shutdown: list[Callable[[], None]] = []
        self.before_closing: list[Callable[[], Awaitable[None]]] = []
        self.on_closing: list[Callable[[], Awaitable[None]]] = []
        self.on_closed: list[Callable[[], Awaitable[None]]] = []
        self.failed = False
        self._crawler = crawler
        self._invocation = invocation
        self._is_open = False
        self._watch = create_looping_call(self._notice_shutdown)

    def fail(self, message: str) -> None:
        """End the crawl with an error. Only the first is shown."""
        if self.failed:
            return
        self.failed = True
        self._invocation.fail(message)
        if self._is_open:
            deferred_from_coro(self._crawler.engine.close_spider_async(reason=FAILURE_REASON))

    def alarm(self, message: str) -> None:
        """Warn of something that the exit status must show, although the crawl has not failed."""
        self._invocation.alarm(message)

    def spider_opened(self) -> None:
        try:
            for step in self.on_opening:
                step()
        except SettingError as error:
            self.fail(str(error))
        self._watch.start(0.5)
        if self.failed:
            close_unstarted(self._crawler, FAILURE_REASON)
        else:
            self._is_open = True

    async def spider_closed(self) -> None:
        self._is_open = False
        if self._watch.running:
            self._watch.stop()
        for step in (*self.before_closing, *self.on_closing, *self.on_closed):
            await step()
            if self.failed:  # after each step, since the last ones report it
                self._crawler.stats.set_value("finish_reason", FAILURE_REASON)

    def _notice_shutdown(self) -> None:
        # No signal says that a shutdown has begun, and it may be waiting for an absent store.
        if not self._crawler.crawling:
            for step in self.on_shutdown:
                step()
