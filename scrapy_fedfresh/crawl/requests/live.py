"""The requests that the spider has yielded in a whole run, kept until their pages pass."""

import copy
from typing import NamedTuple

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.dupefilters import BaseDupeFilter, RFPDupeFilter
from scrapy.settings import BaseSettings
from scrapy.utils.defer import ensure_awaitable
from scrapy.utils.misc import build_from_crawler, load_object

from scrapy_fedfresh.coordinator.coordinator import Coordinator
from scrapy_fedfresh.coordinator.messages import Reply, Report
from scrapy_fedfresh.graph.reach import Stamp

# A request takes about 1 kB. Beyond so many, its stored form stands in for it where it can.
MOST_KEPT = 2000


class Live(NamedTuple):
    request: Request
    inherited: list[str | bytes]  # what it has copied from its parent's middlewares
    #: The page hangs from another, whose request takes this one's place if it comes in time.
    is_stand_in: bool = False


class LiveRequests:
    def __init__(self, crawler: Crawler, coordinator: Coordinator) -> None:
        self.is_on = coordinator.policy.whole
        self._crawler = crawler
        self._pages, self._reach = coordinator.pages, coordinator.frontier.reach
        self._requests: dict[int, Live] = {}
        # Pages that have been reached, in the report and in the exchange under way.
        self._unsent: set[int] = set()
        self._sent: set[int] = set()
        self._filter = _own_dupefilter(crawler) if self.is_on else None

    @property
    def is_full(self) -> bool:
        return len(self._requests) >= MOST_KEPT

    @property
    def has_filter(self) -> bool:
        """Whether the project has its own way of telling duplicates."""
        return self._filter is not None and self.is_on

    async def open(self) -> None:
        if self._filter:
            await ensure_awaitable(self._filter.open())

    async def close(self, reason: str) -> None:
        if self._filter:
            await ensure_awaitable(self._filter.close(reason))

    def is_duplicate(self, request: Request) -> bool:
        """Ask the project's filter, which takes note of the request."""
        if not (self._filter and self.is_on) or request.dont_filter:
            return False
        if seen := self._filter.request_seen(request):
            assert self._crawler.spider is not None
            self._filter.log(request, self._crawler.spider)
        return seen

    def has_reached(self, key: int) -> bool:
        return key in self._unsent or key in self._sent or self._has(key, Stamp.REACHED)

    def has_passed(self, key: int) -> bool:
        return self._has(key, Stamp.PASSED)

    def reach(self, key: int) -> None:
        self._unsent.add(key)

    def get(self, key: int) -> Live | None:
        return self._requests.get(key)

    def keep(self, key: int, live: Live) -> None:
        self._requests[key] = live

    def forget(self, key: int) -> None:
        self._requests.pop(key, None)

    def add_to(self, report: Report) -> None:
        """Call this just before the report leaves."""
        self._sent, self._unsent = self._unsent, set()
        report.reached += self._sent

    def hear(self, reply: Reply) -> None:
        if self.is_on and not reply.whole:
            self.is_on = False
            self._requests.clear()

    def _has(self, key: int, stamps: int) -> bool:
        row = self._pages.find(key)
        return row is not None and self._reach.has(row, stamps)


def has_own_dupefilter(settings: BaseSettings) -> bool:
    """The page table does the work of Scrapy's own filter, and of scrapy-redis's."""
    kind = load_object(settings["DUPEFILTER_CLASS"])
    packages = {base.__module__.partition(".")[0] for base in getattr(kind, "__mro__", ())}
    return kind is not RFPDupeFilter and "scrapy_redis" not in packages


def _own_dupefilter(crawler: Crawler) -> BaseDupeFilter | None:
    if not has_own_dupefilter(crawler.settings):
        return None
    kind = load_object(crawler.settings["DUPEFILTER_CLASS"])
    # With a JOBDIR it would remember the last run, and let nothing through.
    forgetful = copy.copy(crawler)
    forgetful.settings = crawler.settings.copy()
    forgetful.settings.frozen = False
    forgetful.settings.set("JOBDIR", None, crawler.settings.maxpriority())
    dupefilter: BaseDupeFilter = build_from_crawler(kind, forgetful)
    return dupefilter
