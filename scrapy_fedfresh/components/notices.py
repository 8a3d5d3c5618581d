"""The extension that passes a crawl's notices to and from Redis, on a thread of its own."""

import logging
import math
import threading
from collections.abc import Iterator
from contextlib import suppress
from time import monotonic, time
from typing import Any, Self

from msgspec.structs import asdict
from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.utils.asyncio import create_looping_call

from scrapy_fedfresh.components.observer import crawl_of
from scrapy_fedfresh.coordinator.membership import Membership
from scrapy_fedfresh.crawl.privacy import HostPrivacy
from scrapy_fedfresh.crawl.scrapy_internals import Invocation, sleep
from scrapy_fedfresh.errors import CorruptError, FedfreshError
from scrapy_fedfresh.federation.board import BoardError
from scrapy_fedfresh.federation.crypto import digest_of
from scrapy_fedfresh.federation.notices.courier import Courier
from scrapy_fedfresh.settings import Config
from scrapy_fedfresh.storage.notices import NOTICES, NoticeRecord, NoticeTally

logger = logging.getLogger(__name__)

# A crawl waits for Redis at its start and its end, until that has been silent for this long.
SILENCE_S = 1.0
LONGEST_WAIT_S = 20.0
TICK_S = 0.02
RETRY_S = 10.0


class NoticeExchange:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        config = Config.from_settings(crawler.settings)
        assert config.federation is not None
        self._domains = config.federation.shared_hosts or ()
        self._membership = Membership(config, crawler.settings)
        self._privacy = HostPrivacy(self._domains)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="fedfresh-notices", daemon=True)
        self._timer = create_looping_call(self._tick)
        self._record, self._earlier = NoticeRecord(), NoticeTally()
        self._document: Any = None  # the record, as the thread last left it
        self._stored: Any = None
        self._waiting_from = self._answered = math.inf  # until the thread first asks Redis
        self._is_away = False
        crawler.signals.connect(self._spider_opened, signals.spider_opened)
        crawler.signals.connect(self._privacy.note, signals.response_downloaded)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        with Invocation.of(crawler).stopping_on_errors():
            return cls(crawler)

    def _spider_opened(self) -> None:
        self._crawl = crawl = crawl_of(self._crawler)
        self._notices = crawl.coordinator.notices
        with suppress(CorruptError):  # the feeds are then read again
            if stored := NOTICES.read(crawl.coordinator):
                self._record, self._earlier = stored, NOTICES.decode(NOTICES.encode(stored)).tally
        self._notices.public, self._notices.private = self._privacy.public, self._privacy.private
        self._notices.is_awaited = bool(self._record.hosts)
        crawl.lifecycle.before_closing.append(self._leave)
        self._thread.start()
        self._timer.start(SILENCE_S / 4, now=False)

    async def _leave(self) -> None:
        self._timer.stop()
        self._waiting_from, self._answered = monotonic(), max(self._answered, monotonic())
        self._stopping.set()
        while self._thread.is_alive() and self._is_worth_waiting:
            await sleep(TICK_S)
        self._tick()

    @property
    def _is_worth_waiting(self) -> bool:
        until = min(self._answered + SILENCE_S, self._waiting_from + LONGEST_WAIT_S)
        return monotonic() < until and not self._is_away

    def _tick(self) -> None:
        if self._notices.is_awaited and not self._is_worth_waiting:
            self._notices.is_awaited, self._is_away = False, True
        if (document := self._document) is not self._stored:
            self._stored = self._crawl.batcher.report.documents[NOTICES.name] = document
            self._publish(NOTICES.decode(document).tally)

    def _publish(self, tally: NoticeTally) -> None:
        """The record counts all runs, and the stats this one."""
        counts, earlier = asdict(tally), asdict(self._earlier)
        for each in (counts, earlier):
            each |= {f"dropped/{fault}": count for fault, count in each.pop("dropped").items()}
        for name, count in counts.items():
            self._crawler.stats.set_value(
                f"fedfresh/notices/{name}", round(count - earlier.get(name, 0))
            )

    def _run(self) -> None:
        try:
            self._membership.admission()
            self._waiting_from = self._answered = monotonic()
            for pause_s in self._exchanges():
                self._notices.is_awaited = False
                self._stopping.wait(pause_s)
        except Exception as error:  # whatever happens here, the crawl goes on
            unexpected = not isinstance(error, FedfreshError)
            logger.error("Notices: this node sits out. %s", error, exc_info=unexpected)
        finally:
            self._notices.is_awaited, self._notices.public = False, set()
            self._membership.close()

    def _exchanges(self) -> Iterator[float]:
        """Yield the pause after each."""
        courier, is_last, has_warned = None, False, False
        while not is_last:
            is_last = self._stopping.is_set()
            try:
                courier = courier or self._courier()
                for _ in courier.exchange(time(), last=is_last):
                    self._answered, self._is_away = monotonic(), False
                pause_s = courier.pause_s
            except BoardError as error:
                if not has_warned:
                    logger.warning("Notices: this node relies on its own checks for now. %s", error)
                has_warned, self._is_away, pause_s = True, True, RETRY_S
            tally = self._record.tally
            tally.spared = self._earlier.spared + self._notices.spared
            tally.learned = self._earlier.learned + self._notices.learned
            self._document = NOTICES.encode(self._record)
            yield pause_s

    def _courier(self) -> Courier:
        board, key = self._membership.circle()
        if (circle := digest_of(key, repr(self._domains).encode())[:8]) != self._record.circle:
            self._record.circle, self._record.hosts = circle, {}
        return Courier(board, key, self._record, self._crawl.coordinator.frontier, self._notices)
