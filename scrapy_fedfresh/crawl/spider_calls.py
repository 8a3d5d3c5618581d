"""Runs the spider's callbacks and errbacks, so that what they do is known to be their visit's."""

from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from types import coroutine
from typing import Any

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.asyncgen import as_async_generator
from twisted.python.failure import Failure

from scrapy_fedfresh.crawl.blocking import call_watched
from scrapy_fedfresh.crawl.effects import EffectWatcher
from scrapy_fedfresh.crawl.output.filter import OutputFilter
from scrapy_fedfresh.crawl.responses.classifier import ResponseClassifier
from scrapy_fedfresh.crawl.scrapy_internals import PAUSES_BEFORE_CALLBACK
from scrapy_fedfresh.crawl.sources.visits import SourceVisits
from scrapy_fedfresh.crawl.tracker import Tracker
from scrapy_fedfresh.crawl.visit import Event, Visit
from scrapy_fedfresh.errors import PageGone

_Output = Iterable[Any] | AsyncIterator[Any]


@dataclass(eq=False)
class SpiderCalls:
    _tracker: Tracker
    _responses: ResponseClassifier
    _effects: EffectWatcher
    _output: OutputFilter
    _sources: SourceVisits

    async def run(
        self,
        call_spider: Callable[[Response | Failure, Request], Awaitable[_Output]],
        result: Response | Failure,
        request: Request,
    ) -> _Output:
        tracked = self._tracker.of_sent(request)
        if tracked is None:
            return await call_spider(result, request)
        if tracked.visit.is_source:
            await self._sources.read(tracked)
            return ()
        if tracked.hidden:
            return ()
        visit, download_failed = tracked.visit, tracked.response is None
        if download_failed and request.errback:
            self._responses.download_failed(tracked)
        if tracked.is_page and isinstance(result, Response) and result.status < 400:
            visit.trace.parsed = True
            if visit.is_alias:  # the callback runs once for a URL, with the page that emits for it
                return ()
        output: _Output
        try:
            output = await self._watch(call_spider(result, request), visit, PAUSES_BEFORE_CALLBACK)
        except PageGone:
            visit.handle(Event.PAGE_GONE)
            return ()
        if isinstance(output, AsyncIterator):
            output = self._watch_async(output, visit)
        else:
            output = self._watch_sync(iter(output), visit)
        if download_failed:  # Scrapy takes this output past the spider middlewares
            return self._output.filter(tracked, as_async_generator(output))
        return output

    def _watch_sync(self, outputs: Iterator[Any], visit: Visit) -> Iterator[Any]:
        try:
            while True:
                self._effects.switch_to(visit)
                yield call_watched(visit, next, outputs)
        except StopIteration:
            pass
        except PageGone:
            visit.handle(Event.PAGE_GONE)

    async def _watch_async(self, outputs: AsyncIterator[Any], visit: Visit) -> AsyncIterator[Any]:
        try:
            while True:
                yield await self._watch(anext(outputs), visit, 0)
        except StopAsyncIteration:
            pass
        except PageGone:
            visit.handle(Event.PAGE_GONE)

    @coroutine
    def _watch(self, call: Awaitable[Any], visit: Visit, excused: int) -> Generator[Any, Any, Any]:
        """Await the spider's code, noting each time that it resumes.

        A callback that waits for anything may be downloading on its own, so that a 304 of its page
        would prove nothing. The first ``excused`` waits are Scrapy's.
        """
        steps: Any = call.__await__()
        resume, value = steps.send, None
        try:
            while True:
                if excused <= 0:
                    self._effects.switch_to(visit)
                awaited = call_watched(visit, resume, value)
                if (excused := excused - 1) < 0:
                    visit.trace.beyond_body = True
                    self._effects.waiting.add(visit)
                try:
                    resume, value = steps.send, (yield awaited)
                except BaseException as error:  # such as a cancellation, which is the callee's
                    resume, value = steps.throw, error
        except StopIteration as end:
            return end.value
        finally:
            self._effects.waiting.discard(visit)
