"""Spider middlewares: they compare a callback's output, and hold back what has not changed."""

from collections.abc import AsyncIterator
from time import time
from typing import Any, Self

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.spidermiddlewares.httperror import HttpError

from scrapy_fedfresh.components.observer import Observer
from scrapy_fedfresh.crawl.block_pages import BlockPages
from scrapy_fedfresh.crawl.responses import body_of
from scrapy_fedfresh.crawl.visits import Leg
from scrapy_fedfresh.frontier.pages import Flag

MOST_HELD = 1000


class OutputMiddleware:
    """The outermost spider middleware, which sees output just as the engine would."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._observer = Observer.of(crawler)
        self._intake = self._observer.intake
        self._walls = BlockPages(self._observer.hosts)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        try:
            if not await self._observer.prepare():
                return
            async for output in start:
                if isinstance(output, Request):
                    self._intake.trace(output, None, is_start=True)
                yield output
        finally:
            self._intake.end_start()

    async def process_spider_output(
        self, response: Response, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        leg = self._observer.visits.of_response(response)
        if leg and leg.is_page and leg.visit.comparison:
            await self._observer.read(leg, response)
        async for output in result if leg is None else self._compared(result, leg):
            yield output

    async def _compared(self, result: AsyncIterator[Any], leg: Leg) -> AsyncIterator[Any]:
        # A revisit's output is judged as a whole before any of it goes on.
        holds = leg.visit.is_revisit or bool(self._observer.hosts.of(leg.request).walls)
        held: list[Any] = []
        first, error = True, None
        try:
            async for output in result:
                if isinstance(output, Request):
                    self._trace(output, leg)
                    if not holds:
                        yield output
                        continue
                if output is not None:
                    held.append(output)
                if not holds or len(held) >= MOST_HELD:
                    batch, held = held, []
                    for kept in await self._sift(batch, leg, check_wall=holds and first):
                        yield kept
                    first = False
        except Exception as raised:
            leg.visit.undelivered, error = True, raised
        for kept in await self._sift(held, leg, check_wall=holds and first):
            yield kept
        if error:
            raise error

    def _trace(self, request: Request, leg: Leg) -> None:
        lead, visit = self._intake.trace(request, leg), leg.visit
        if not lead.is_page:
            visit.has_steps = not visit.alias
        elif visit.comparison and not visit.alias:
            visit.comparison.add_request(lead.key, lead.arguments ^ lead.version)

    async def _sift(self, batch: list[Any], leg: Leg, *, check_wall: bool) -> list[Any]:
        visit, stats = leg.visit, self._crawler.stats
        if visit.walled or visit.not_modified or visit.had(Flag.OWN):
            return []
        requests = [output for output in batch if isinstance(output, Request)]
        items = [output for output in batch if not isinstance(output, Request)]
        if visit.comparison is None:
            return batch
        if visit.alias:
            items = []
        is_new = visit.comparison.add_items(items, leg.responded_at, time()) if items else []
        if check_wall and leg.is_page and await self._is_wall(leg):
            visit.walled = visit.failed = True
            stats.inc_value("fedfresh/walled")
            return []
        emit_all = self._observer.config.emit_all or (
            visit.had(Flag.UNDELIVERED) and visit.had(Flag.FORCED)
        )
        kept = items
        if not emit_all:
            kept = [
                item for item, new in zip(items, is_new, strict=True) if new and not visit.cached
            ]
        if len(kept) < len(items):
            stats.inc_value("fedfresh/items/unchanged", len(items) - len(kept))
        if kept:
            stats.inc_value("fedfresh/items/emitted", len(kept))
            if visit.is_revisit and not visit.emitted and any(is_new):
                # After a crash from here on, the stored version no longer says what users hold.
                self._observer.batcher.report.emitting.append(visit.key)
                await self._observer.batcher.stored()
            visit.emitted = True
        return kept + requests

    async def _is_wall(self, leg: Leg) -> bool:
        visit = leg.visit
        assert visit.comparison
        assert leg.response
        if visit.has_steps or visit.cached or (visit.is_revisit and not visit.comparison.differs()):
            return False
        return await self._walls.blocks(
            visit, body_of(leg.response), self._crawler.engine.downloader
        )


class ExceptionMiddleware:
    """The innermost spider middleware, which sees an exception before another can swallow it."""

    def __init__(self, crawler: Crawler) -> None:
        self._visits = Observer.of(crawler).visits

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def process_spider_exception(self, response: Response, exception: Exception) -> None:
        leg = self._visits.of_response(response)
        if leg and not isinstance(exception, HttpError):
            leg.visit.undelivered = True
        elif leg and leg.is_page:
            leg.visit.failed = True
