"""The spider middlewares, through which start requests and callbacks' output are seen."""

from collections.abc import AsyncIterator
from typing import Any, Self

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.spidermiddlewares.httperror import HttpError

from scrapy_fedfresh.components.observer import crawl_of
from scrapy_fedfresh.errors import SettingError


class OutputMiddleware:
    """The outermost spider middleware, which sees output just as the engine would."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawl = crawl_of(crawler)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        requests, lifecycle = self._crawl.requests, self._crawl.lifecycle
        try:
            for step in lifecycle.before_start:
                await step()
            async for output in start:
                if isinstance(output, Request):
                    requests.yielded(output, None)
                elif output is not None and not await self._crawl.output.passes(output):
                    continue
                yield output
            requests.has_started()
        except SettingError as error:
            lifecycle.fail(str(error))
        finally:
            requests.end_start()

    async def process_spider_output(
        self, response: Response, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        tracked = self._crawl.tracker.of_response(response)
        if tracked and tracked.visit.is_source:
            return  # whatever other middlewares would make of it
        async for output in self._crawl.output.filter(tracked, result) if tracked else result:
            yield output


class ExceptionMiddleware:
    """The innermost spider middleware, which sees an exception before another can swallow it."""

    def __init__(self, crawler: Crawler) -> None:
        self._tracker = crawl_of(crawler).tracker

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def process_spider_exception(self, response: Response, exception: Exception) -> None:
        tracked = self._tracker.of_response(response)
        if tracked and not isinstance(exception, HttpError):
            tracked.visit.raised(exception)
