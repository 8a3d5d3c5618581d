"""The metrics extension. It answers Prometheus from threads of its own."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from time import time
from typing import Self

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.utils.asyncio import run_in_thread

from scrapy_fedfresh.commands.state import State
from scrapy_fedfresh.commands.status import metrics, read_status
from scrapy_fedfresh.components.observer import crawl_of
from scrapy_fedfresh.coordinator.stores import open_store
from scrapy_fedfresh.crawl.scrapy_internals import Invocation
from scrapy_fedfresh.errors import FedfreshError, SettingError
from scrapy_fedfresh.settings import Config

logger = logging.getLogger(__name__)


class MetricsServer:
    def __init__(self, crawler: Crawler) -> None:
        address = Config.from_settings(crawler.settings).metrics
        assert address is not None
        self._crawler = crawler
        self._host, self._port = address
        self._client = metrics.client()
        self._reading = threading.Lock()  # so that many scrapes cannot crowd out the crawl
        # Tried now, before a state or a feed is touched. A crawl that fails to start holds no port.
        with self._binding():
            family = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0][0]
            socket.create_server(address, family=family).close()
        crawler.signals.connect(self._start, signals.spider_opened)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        with Invocation.of(crawler).stopping_on_errors():
            return cls(crawler)

    def _start(self) -> None:
        crawl = crawl_of(self._crawler)
        registry = metrics.registry(crawl.state, self._families)
        try:
            with self._binding():
                self._server, _ = self._client.start_http_server(self._port, self._host, registry)
        except SettingError as error:
            crawl.lifecycle.fail(str(error))
        else:
            crawl.lifecycle.on_closed.append(self._stop)
            logger.info("Serving metrics on port %d of %s.", self._port, self._host)

    async def _stop(self) -> None:
        await run_in_thread(self._server.shutdown)
        self._server.server_close()

    @contextmanager
    def _binding(self) -> Iterator[None]:
        try:
            yield
        except (OSError, UnicodeError) as error:
            raise SettingError(
                f"Cannot serve metrics on port {self._port} of {self._host}: {error}. Crawls that "
                "run at once each need their own FEDFRESH_METRICS_PORT, and FEDFRESH_METRICS_HOST "
                "must be an address of this machine."
            ) from None

    def _families(self) -> list[metrics.Family]:
        try:
            with self._reading:
                stored = self._read_state()
        except FedfreshError as error:  # the crawl reports it, if it lasts
            logger.debug("The metrics lack the state: %s", error)
            stored = []
        return [
            metrics.Family("state_readable", "Whether the state could be read.", bool(stored)),
            *stored,
            *metrics.of_stats(dict(self._crawler.stats.get_stats())),
        ]

    def _read_state(self) -> list[metrics.Family]:
        """Open it as ``status`` does, since the crawl's own connection is busy writing."""
        spider, settings = self._crawler.spider, self._crawler.settings
        assert spider is not None
        crawl = crawl_of(self._crawler)
        name, config = crawl.state, crawl.config
        with closing(open_store(config, settings, name, write=False, create=False)) as store:
            state = State(name, spider.name, type(spider), settings, config, store)
            return list(metrics.of_status(read_status(state, time())))
