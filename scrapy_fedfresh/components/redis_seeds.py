"""Keeps a ``RedisSpider`` reading its seeds.

By itself it reads them only when the crawl is idle, which revisits can prevent for ever. And if
Redis fails just then, it lets the crawl end as "finished".
"""

import logging
from time import monotonic
from typing import Any, Self

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, DontCloseSpider, NotConfigured
from scrapy.signalmanager import SignalManager
from scrapy.utils.asyncio import create_looping_call
from twisted.python.failure import Failure

from scrapy_fedfresh.components.observer import crawl_of

logger = logging.getLogger(__name__)

INTERVAL_S = 5.0
PATIENCE_S = 600.0


class SeedReader:
    """Stands between ``spider_idle`` and the spider's handler of it."""

    def __init__(self, crawler: Crawler, spider: Any) -> None:
        from redis import exceptions  # slow, and often not needed

        self._crawler = crawler
        self._spider = spider
        self._redis_error = exceptions.RedisError
        self._refusals = (exceptions.AuthenticationError, exceptions.NoPermissionError)
        self._read_at = monotonic()
        self._failing_since: float | None = None
        self._loop = create_looping_call(self._read_if_busy)
        self._relay = SignalManager(self)
        self._relay.connect(spider.spider_idle, signals.spider_idle)
        crawler.signals.connect(self._spider_opened, signals.spider_opened)
        crawler.signals.connect(self._spider_idle, signals.spider_idle)
        crawler.signals.connect(self._spider_closed, signals.spider_closed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        spider: Any = crawler.spider
        if not hasattr(spider, "count_size"):  # set by ``RedisMixin.setup_redis``
            raise NotConfigured
        try:
            crawler.signals.disconnect(spider.spider_idle, signals.spider_idle)
        except KeyError:  # The spider has its own way of reading seeds.
            raise NotConfigured from None
        return cls(crawler, spider)

    def _spider_opened(self) -> None:
        if crawl_of(self._crawler).config.policy.continuous:
            self._loop.start(INTERVAL_S, now=False)

    def _spider_idle(self) -> None:
        if verdict := self._read():
            raise verdict

    def _spider_closed(self) -> None:
        if self._loop.running:
            self._loop.stop()

    def _read_if_busy(self) -> None:
        if self._crawler.crawling and monotonic() >= self._read_at + INTERVAL_S / 2:
            self._read()

    def _read(self) -> BaseException | None:
        """Run the spider's handler, and return what is to be said to the engine."""
        self._read_at = monotonic()
        verdicts = (DontCloseSpider, CloseSpider)
        [(_, result)] = self._relay.send_catch_log(
            signals.spider_idle, spider=self._spider, dont_log=(*verdicts, self._redis_error)
        )
        error = result.value if isinstance(result, Failure) else None
        if isinstance(error, self._redis_error):
            self._wait_out(error)
            return DontCloseSpider()
        self._failing_since = None
        return error if isinstance(error, verdicts) else None

    def _wait_out(self, error: Exception) -> None:
        trouble = f"Cannot read seeds from Redis ({str(error).rstrip('.')})."
        since = monotonic() if self._failing_since is None else self._failing_since
        if isinstance(error, self._refusals) or monotonic() - since > PATIENCE_S:
            crawl_of(self._crawler).lifecycle.fail(
                f"{trouble} Check the server and the REDIS_* settings."
            )
        elif self._failing_since is None:
            logger.warning("%s Waiting for it.", trouble)
        self._failing_since = since
