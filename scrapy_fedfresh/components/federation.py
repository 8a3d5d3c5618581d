"""The sync extension. It takes part in a federation from a thread of its own."""

import logging
import threading
from dataclasses import asdict
from time import time
from typing import Self
from uuid import uuid4

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.utils.asyncio import create_looping_call, run_in_thread

from scrapy_fedfresh.components.observer import crawl_of
from scrapy_fedfresh.coordinator.membership import Membership
from scrapy_fedfresh.crawl.scrapy_internals import Invocation
from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.federation.events import Problem, StatusListener
from scrapy_fedfresh.federation.member import Member
from scrapy_fedfresh.settings import Config
from scrapy_fedfresh.storage.schema import FEDERATION_STATUS

logger = logging.getLogger(__name__)

# At the end of a crawl, a Redis that does not answer is waited for no longer than this.
PARTING_S = 1.0
# A short crawl waits a little longer, so as not to end before it has taken the last checkpoint.
JOINING_S = 4.0


class FederationSync:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        config = Config.from_settings(crawler.settings)
        self._membership = Membership(config, crawler.settings)
        self._member: Member | None = None
        assert config.federation is not None
        self._listener = StatusListener(config.federation.name, config.federation.min_nodes)
        # Renewed after each step only, so that a round cut short by leaving is not a problem.
        self._status = self._listener.status()
        self._stored: object = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="fedfresh-sync", daemon=True)
        self._timer = create_looping_call(self._publish_stats)
        crawler.signals.connect(self._spider_opened, signals.spider_opened)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        with Invocation.of(crawler).stopping_on_errors():
            return cls(crawler)

    def _spider_opened(self) -> None:
        crawl_of(self._crawler).lifecycle.before_closing.append(self._leave)
        self._thread.start()
        self._timer.start(1.0, now=False)

    async def _leave(self) -> None:
        self._timer.stop()
        self._stopping.set()
        await run_in_thread(self._thread.join, PARTING_S if self._member else JOINING_S)
        self._publish_stats()

    def _run(self) -> None:
        crawl = crawl_of(self._crawler)
        # Workers on one frontier share its name, but each is a member in its own right.
        node = f"{crawl.state} {uuid4()}" if crawl.config.shared else crawl.state
        try:
            member = self._membership.join(node, crawl.coordinator, listener=self._listener)
            self._member = member
            while not self._stopping.wait(self._step(member)):
                pass
            member.leave()
        except Exception as error:  # whatever happens here, the crawl goes on
            if not self._stopping.is_set():
                unexpected = not isinstance(error, FedfreshError)
                logger.error("Federation: this node sits out. %s", error, exc_info=unexpected)
                self._listener(Problem(f"This node sits out. {error}"))
                self._status = self._listener.status()
        finally:
            self._membership.close()

    def _step(self, member: Member) -> float:
        next_at = member.step(time())
        self._status = self._listener.status()
        return next_at - time()

    def _publish_stats(self) -> None:
        if (status := self._status) != self._stored:
            self._stored = status
            FEDERATION_STATUS.put(crawl_of(self._crawler).batcher.report.documents, status)
        if self._member:
            for name, value in asdict(self._member.stats).items():
                self._crawler.stats.set_value(f"fedfresh/federation/{name}", value)
