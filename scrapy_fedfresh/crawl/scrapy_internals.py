"""Everything that is taken from Scrapy without being part of its documented interface.

It also holds all that differs between the supported versions of Scrapy (``versions.py``), so that
no other module asks which one is installed. To drop a version, search here for its ``SINCE_`` flag.

Each use has a test in ``test_scrapy_internals.py`` that says what Scrapy has changed.
"""

import asyncio
import inspect
import logging
import sys
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Set
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from functools import partial
from time import monotonic
from traceback import walk_stack
from types import FrameType
from typing import TYPE_CHECKING, Any, Self

from pydispatch.dispatcher import getAllReceivers, liveReceivers
from scrapy import Item, Request, Spider, exceptions, signals, version_info
from scrapy.commands import ScrapyCommand
from scrapy.core.downloader import Downloader, Slot
from scrapy.crawler import Crawler, CrawlerRunnerBase
from scrapy.downloadermiddlewares.offsite import OffsiteMiddleware
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.extensions.closespider import CloseSpider
from scrapy.extensions.feedexport import FeedExporter, FeedSlot
from scrapy.extensions.throttle import AutoThrottle
from scrapy.http import Response
from scrapy.pipelines.media import MediaPipeline
from scrapy.robotstxt import RobotParser
from scrapy.settings import BaseSettings
from scrapy.spidermiddlewares.depth import DepthMiddleware
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider
from scrapy.utils.asyncgen import as_async_generator
from scrapy.utils.asyncio import call_later, is_asyncio_available
from scrapy.utils.defer import ensure_awaitable, maybe_deferred_to_future
from scrapy.utils.python import to_unicode
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from scrapy_fedfresh.errors import FedfreshError, SettingError
from scrapy_fedfresh.masking import masked

__all__ = ["FeedSlot", "FileException", "apply_uri_params", "sleep"]

logger = logging.getLogger("scrapy_fedfresh")  # it speaks for the whole add-on

SINCE_2_18 = version_info >= (2, 18)
SINCE_2_19 = version_info >= (2, 19)
SINCE_2_20 = version_info >= (2, 20)

if TYPE_CHECKING or SINCE_2_18:
    from scrapy.extensions.feedexport import apply_uri_params
    from scrapy.pipelines.media import FileException
    from scrapy.utils.asyncio import sleep
else:
    from scrapy.pipelines.files import FileException

    def apply_uri_params(uri_template: str, uri_params: dict[str, Any]) -> str:
        return uri_template % uri_params

    async def sleep(seconds: float) -> None:
        over: Deferred[None] = Deferred()
        timer = call_later(seconds, over.callback, None)
        try:
            await maybe_deferred_to_future(over)
        finally:
            if not over.called:
                timer.cancel()


#: Before Scrapy 2.18, only the add-on's own robots.txt middleware sends this signal.
ROBOTS_PARSED = signals.robots_parsed if SINCE_2_18 else object()

#: What a request without a callback is given to.
DEFAULT_CALLBACK = "_parse"
#: The callback and the errback of every request that a ``CrawlSpider``'s rules make.
RULE_METHODS = ("_callback", "_errback")
#: Of the methods that Scrapy's spider classes define, only these handle a download.
SPIDER_CALLBACKS = frozenset(
    {"parse", "parse_rows", "parse_start_url", "_parse_sitemap", DEFAULT_CALLBACK, *RULE_METHODS}
)
#: The meta key that says a request's proxy came from the environment.
PROXY_FROM_ENVIRONMENT = "_scheme_proxy"
#: The meta key that holds a request back. Before Scrapy 2.20 it is the spider's own.
DELAY_META = ("delay",) if SINCE_2_20 else ()
_DEADLINE = "_delay_deadline"  # the delay and its end, from when the request is scheduled
PRIVATE_META = frozenset(
    {"_auth_proxy", "_dont_cache", PROXY_FROM_ENVIRONMENT}
    | {_DEADLINE, "_download_slot_stamp", "_httpcache_downloading", "delayed"}  # 2.20
)
#: What Scrapy's spider classes keep on a spider for themselves.
SPIDER_ATTRIBUTES = frozenset({"_rules", "_robots_sitemaps", "_signal_only_netlocs"})
#: The method of a media pipeline that gets each request, whether or not it is then downloaded.
MEDIA_REQUEST = "_process_request"
#: The method of a ``FilesPipeline`` that gets what its store knows of a file, and the request.
MEDIA_STAT = "_onsuccess"

#: Scrapy lets other tasks run this many times before it calls a callback.
PAUSES_BEFORE_CALLBACK = 2 if SINCE_2_18 else 1

_MOST_UNSCHEDULED = 200  # requests of one callback, after which other tasks get a turn
_CRAWL_METHODS = {inspect.unwrap(x).__code__ for x in (Crawler.crawl, Crawler.crawl_async)}
_DEBUGGING_COMMANDS = {f"scrapy.commands.{name}" for name in ("shell", "fetch", "parse", "check")}


@dataclass(frozen=True)
class Invocation:
    """The command and the runner that started a crawl.

    Scrapy gives a component no way to set the exit status, so they are found among its callers.
    """

    crawler: Crawler
    command: ScrapyCommand | None
    runner: CrawlerRunnerBase | None

    @classmethod
    def of(cls, crawler: Crawler) -> Self:
        methods = (frame for frame in _callers() if frame.f_code.co_varnames[:1] == ("self",))
        owners = [frame.f_locals.get("self") for frame in methods]
        command = next((x for x in owners if isinstance(x, ScrapyCommand)), None)
        runner = next((x for x in owners if isinstance(x, CrawlerRunnerBase)), None)
        return cls(crawler, command, runner)

    @property
    def crawls(self) -> bool:
        """False under the commands that only try a spider out."""
        return not any(cls.__module__ in _DEBUGGING_COMMANDS for cls in type(self.command).__mro__)

    def fail(self, message: str) -> None:
        """Tell the user, and have the process exit with a non-zero status."""
        logger.error("%s", message, extra={"spider": self.crawler.spider})
        if self.command:
            self.command.exitcode = 1
        if self.runner:
            self.runner.bootstrap_failed = True
        self._echo(message)

    def alarm(self, message: str) -> None:
        """Warn the user, and have the process exit with 4, unless it has failed."""
        logger.warning("%s", message, extra={"spider": self.crawler.spider})
        if self.command:
            self.command.exitcode = self.command.exitcode or 4
        self._echo(message)

    def _echo(self, message: str) -> None:
        """The cause of an exit status reaches the terminal, wherever the log goes."""
        settings = self.crawler.settings
        if self.command and (settings["LOG_FILE"] or not settings.getbool("LOG_ENABLED")):
            sys.stderr.write(f"{masked(message)}\n")

    @contextmanager
    def stopping_on_errors(self) -> Iterator[None]:
        """Under a command, turn an error at start-up into one message and no traceback."""
        try:
            yield
        except FedfreshError as error:
            if self.command and _in_task():
                self.fail(str(error))
                raise asyncio.CancelledError from None
            raise error.with_traceback(None) from None


def spider_arguments(crawler: Crawler) -> dict[str, Any]:
    """Return what the spider was built with, while its crawler is building the extensions.

    Scrapy keeps the arguments nowhere but in its own ``Crawler.crawl`` or ``crawl_async``.
    """
    for frame in _callers():
        if frame.f_code in _CRAWL_METHODS:
            call = inspect.getargvalues(frame)
            if call.locals[call.args[0]] is crawler and call.varargs and call.keywords:
                positional = {str(n): x for n, x in enumerate(call.locals[call.varargs])}
                return positional | dict(call.locals[call.keywords])
    raise SettingError(
        f"The spider's arguments name its state, but {type(crawler).__name__} was not started by "
        "Scrapy's own Crawler.crawl or Crawler.crawl_async, so they cannot be found. "
        "Name the state with FEDFRESH_STATE."
    )


class Engine:
    """What the engine and its downloader are doing. It can be built before they exist."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler

    @property
    def downloading(self) -> Set[Request]:
        return self._downloader.active

    @property
    def scraping(self) -> Set[Request]:
        """The requests whose callback, errback or item pipelines are running."""
        slot = self._crawler.engine.scraper.slot
        return frozenset() if slot is None else slot.active  # the scheduler is opened first

    @property
    def is_closing(self) -> bool:
        slot = self._crawler.engine._slot
        return slot is None or slot.closing is not None

    async def scrape(self, response: Response) -> None:
        """Take a response through the spider and the pipelines, as if it had been downloaded."""
        assert response.request is not None
        scraper = self._crawler.engine.scraper
        await maybe_deferred_to_future(scraper.enqueue_scrape(response, response.request))

    def wake(self) -> None:
        """Have the engine ask the scheduler now. An idle one does so only every 5 s."""
        engine = self._crawler.engine
        if engine.running and engine._slot:
            engine._slot.nextcall.schedule()

    def intercept_spider(self, wrapper: Callable[..., Any]) -> None:
        """Have every callback and errback run by ``wrapper(run, result, request)``.

        No middleware sees a callback while it runs, nor the errback of a download that failed.
        """
        scraper = self._crawler.engine.scraper
        scraper.call_spider_async = partial(wrapper, scraper.call_spider_async)  # type: ignore[method-assign]

    def start_tasks_on_demand(self) -> None:
        """Give each item a task. Scrapy starts CONCURRENT_ITEMS of them for every response."""
        if is_asyncio_available():
            self._crawler.engine.scraper.handle_spider_output_async = self._handle_output  # type: ignore[method-assign]

    async def _handle_output(self, result: Any, request: Request, response: Any) -> None:
        scraper, loop = self._crawler.engine.scraper, asyncio.get_running_loop()
        requests, tasks = deque[Request](), set[asyncio.Task[None]]()
        schedule = partial(self._schedule, requests)
        async for output in self._reporting_errors(as_async_generator(result), request, response):
            if isinstance(output, Request):
                # As under Scrapy, the callback may go on filling in what it has handed over.
                requests.append(output)
                if len(requests) == 1:
                    loop.call_soon(schedule)
                elif len(requests) >= _MOST_UNSCHEDULED:
                    await asyncio.sleep(0)
            elif output is not None:
                while len(tasks) >= scraper.concurrent_items:
                    _, tasks = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                tasks.add(loop.create_task(scraper.start_itemproc_async(output, response=response)))
        schedule()
        await asyncio.gather(*tasks)

    async def _reporting_errors(
        self, outputs: AsyncIterator[Any], request: Request, response: Any
    ) -> AsyncIterator[Any]:
        scraper: Any = self._crawler.engine.scraper
        while True:
            try:
                yield await anext(outputs)
            except StopAsyncIteration:
                return
            except Exception as error:
                if SINCE_2_20:
                    scraper._handle_spider_error(error, request, response)
                else:
                    failure = Failure()  # type: ignore[no-untyped-call]
                    scraper.handle_spider_error(failure, request, response)

    def _schedule(self, requests: deque[Request]) -> None:
        """Do as ``engine.crawl`` does for each request, without signals that nobody would hear.

        Sending them takes longer than all else that the scheduler does for a known link.
        """
        engine = self._crawler.engine
        if requests and engine._slot and (offsite := _only_listener(self._crawler)):
            engine._slot.nextcall.schedule()
            is_onsite = partial(_is_onsite, offsite, set())
            while requests:
                if is_onsite(request := requests.popleft()):
                    engine._slot.scheduler.enqueue_request(request)
                else:
                    engine.crawl(request)
        while requests:
            engine.crawl(requests.popleft())

    def slot_key(self, request: Request) -> str:
        return self._downloader.get_slot_key(request)

    def has_slot(self, key: str) -> bool:
        """Say whether anything has lately been downloaded through a slot."""
        return key in self._downloader.slots

    def delay_s(self, key: str) -> float:
        """Return a slot's delay, which AutoThrottle may have changed."""
        if slot := self._downloader.slots.get(key):
            return slot.delay
        settings = self._crawler.settings
        own = settings.getdict("DOWNLOAD_SLOTS").get(key, {})
        delay_s = settings.getfloat("DOWNLOAD_DELAY")
        if not SINCE_2_18:  # which copies the spider's attribute to the setting
            delay_s = getattr(self._crawler.spider, "download_delay", delay_s)
        return float(own.get("delay", delay_s))

    def can_send(self, key: str, load: int, within_s: float) -> bool:
        """Say whether a slot that has ``load`` requests would soon send another."""
        slot = self._downloader.slots.get(key)
        if slot is None:
            return not load
        turns_ahead = max(load - len(slot.transferring), 0) + 1 - _jitter(slot)
        turn_at = slot.lastseen + slot.delay * turns_ahead
        return load < slot.concurrency and turn_at - within_s <= monotonic()

    def skip_delay(self, key: str) -> None:
        """Let a slot's next request go at once."""
        if slot := self._downloader.slots.get(key):
            slot.lastseen = 0

    def reschedule_queued(self, key: str, wanted: Callable[[Request], bool]) -> None:
        """Send back to the scheduler some of the requests that wait out a slot's delay."""
        if slot := self._downloader.slots.get(key):
            for request, download in [entry for entry in slot.queue if wanted(entry[0])]:
                slot.queue.remove((request, download))
                download.callback(request.copy())  # type: ignore[arg-type]

    @property
    def _downloader(self) -> Downloader:
        return self._crawler.engine.downloader


def _jitter(slot: Slot) -> float:
    """Return the share of its delay by which a slot's turn may come early."""
    return slot.jitter if SINCE_2_19 else 0.5 * slot.randomize_delay


def _only_listener(crawler: Crawler) -> OffsiteMiddleware | None:
    """Return Scrapy's own offsite middleware, if nothing else hears of scheduled requests."""
    receivers = list(
        liveReceivers(getAllReceivers(crawler.signals.sender, signals.request_scheduled))
    )
    if len(receivers) != 1 or has_receivers(crawler, signals.request_dropped):
        return None
    owner = getattr(receivers[0], "__self__", None)
    return owner if type(owner) is OffsiteMiddleware else None


def _is_onsite(offsite: OffsiteMiddleware, origins: set[tuple[str, ...]], request: Request) -> bool:
    """The middleware judges by the host alone, so the ``origins`` that it has passed are noted."""
    origin = tuple(request.url.split("/", 3)[:3])
    if origin not in origins:
        assert offsite.crawler.spider is not None
        with suppress(Exception):  # the signal will report it
            if offsite.should_follow(request, offsite.crawler.spider):
                origins.add(origin)
    return origin in origins


def mend_start(crawler: Crawler) -> None:
    """Have an open engine treat ``Spider.start`` as Scrapy does from 2.18 on.

    Before that, it closed while items from ``start`` were still in a pipeline, and called a run
    "finished" although ``start`` had raised, which would pass a part of the site for the whole.
    """
    if SINCE_2_18:
        return
    engine: Any = crawler.engine

    def end_as_failed() -> None:
        raise exceptions.CloseSpider("start_error")

    async def noting_errors(start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        try:
            async for output in start:
                yield output
        except Exception:
            crawler.signals.connect(end_as_failed, signals.spider_idle, weak=False)
            raise

    is_idle = engine.spider_is_idle
    engine.spider_is_idle = lambda: not engine.scraper.slot.itemproc_size and is_idle()
    engine._start = noting_errors(engine._start)


def close_unstarted(crawler: Crawler, reason: str) -> None:
    """From a handler of ``spider_opened``, close the spider before it sends a request."""
    if SINCE_2_18:
        raise exceptions.CloseSpider(reason)
    engine: Any = crawler.engine
    engine.start_async = partial(engine.close_spider_async, reason=reason)


def honour_depth_reset(crawler: Crawler) -> None:
    """Give the ``depth_reset`` meta key the meaning that it has from Scrapy 2.18 on."""
    if SINCE_2_18 or not (middleware := crawler.get_spider_middleware(DepthMiddleware)):
        return
    deepen = middleware.get_processed_request

    def process(request: Request, response: Response | None) -> Request | None:
        if not request.meta.pop("depth_reset", False):
            return deepen(request, response)
        request.meta["depth"] = 0
        return request

    middleware.get_processed_request = process  # type: ignore[method-assign]


def connect_before_throttle(crawler: Crawler, receiver: Callable[..., None]) -> None:
    """Have ``receiver`` see each downloaded response before AutoThrottle does."""
    crawler.signals.connect(receiver, signals.response_downloaded)
    if throttle := crawler.get_extension(AutoThrottle):
        crawler.signals.disconnect(throttle._response_downloaded, signals.response_downloaded)
        crawler.signals.connect(throttle._response_downloaded, signals.response_downloaded)


def excuse_lack_of_items(crawler: Crawler) -> Callable[[], None]:
    """Return what makes the ``CLOSESPIDER_*_NO_ITEM`` settings start counting anew."""
    extension = crawler.get_extension(CloseSpider)

    def excuse() -> None:
        if extension:
            extension.counter["pagecount_since_last_item"] = 0
            extension.items_in_period = 1

    return excuse


def exempt_from_page_count(crawler: Crawler, is_exempt: Callable[[Request], bool]) -> None:
    """Keep the responses to some requests from the ``CLOSESPIDER_PAGECOUNT*`` settings."""
    extension = crawler.get_extension(CloseSpider)
    if not (
        extension and (extension.close_on["pagecount"] or extension.close_on["pagecount_no_item"])
    ):
        return

    def count(response: Response, request: Request, spider: Spider) -> None:
        if not is_exempt(request):
            extension.page_count(response, request, spider)

    crawler.signals.disconnect(extension.page_count, signals.response_received)
    crawler.signals.connect(count, signals.response_received, weak=False)


def crawl_delay_s(parser: RobotParser, agent: str | bytes) -> float:
    """Before Scrapy 2.18, only the library behind a parser knows of ``Crawl-delay``."""
    library = getattr(parser, "rp", None)
    ask = (
        getattr(parser, "crawl_delay", None)
        or getattr(library, "crawl_delay", None)  # Protego, and Python's own
        or getattr(library, "get_crawl_delay", None)  # Robotexclusionrulesparser
    )
    return float(ask(to_unicode(agent, errors="replace")) or 0) if ask else 0.0


def is_robots_refusal(reason: str) -> bool:
    return "robots.txt" in reason


def never_close_as_denied(middleware: RobotsTxtMiddleware) -> None:
    """Scrapy 2.20 reports an error if one start request was forbidden and no other was fetched.

    Here the others may just not have been due.
    """
    if SINCE_2_20:
        middleware.crawler.signals.disconnect(middleware._spider_idle, signals.spider_idle)


def unfilter_retry(request: Request) -> None:
    """Mark a retry with ``dont_filter``. Scrapy 2.20 gives it a meta key instead."""
    if request.meta.pop("skip_dupefilter_once", False):
        request.dont_filter = True


def delay_meta(request: Request) -> dict[str, Any]:
    """Return the ``delay`` that a request has yet to take, as the spider would put it in meta."""
    if _DEADLINE in request.meta:
        return {"delay": request.meta[_DEADLINE][0]}
    return {key: request.meta[key] for key in DELAY_META if request.meta.get(key)}


def waive_delay(request: Request) -> None:
    """Leave a request's meta as the downloader does, so that no copy of it takes the delay."""
    request.meta.pop(_DEADLINE, None)
    for key in DELAY_META:
        if delay := request.meta.pop(key, None):
            request.meta["delayed"] = [float(delay)]


def take_over_exports(
    crawler: Crawler, exporter: FeedExporter
) -> Callable[[Any, Spider], Awaitable[None]]:
    """Return what exports an item, which the ``item_scraped`` signal then does not call."""
    crawler.signals.disconnect(exporter.item_scraped, signals.item_scraped)

    async def export(item: Any, spider: Spider) -> None:
        counts = {slot: slot.itemcount for slot in exporter.slots}
        await ensure_awaitable(exporter.item_scraped(item, spider))
        for slot, count in counts.items():
            # Scrapy 2.20 counts the items that it drops because it may not create their file.
            if SINCE_2_20 and slot._skipped and slot.itemcount > count:
                raise FileExistsError("its file exists, and its mode is 'create'")

    return export


def feed_slots(exporter: FeedExporter) -> list[FeedSlot]:
    """Return the open file or batch of each feed."""
    return exporter.slots


def item_pipelines(crawler: Crawler) -> tuple[Any, ...]:
    return tuple(crawler.engine.scraper.itemproc.middlewares)


def wrap_item_processing(
    crawler: Crawler, wrapper: Callable[[Any, Callable[[], Awaitable[None]]], Awaitable[None]]
) -> None:
    """Give ``wrapper`` each item, and the call that takes it through the pipelines."""
    scraper = crawler.engine.scraper
    process = scraper.start_itemproc_async

    async def wrapped(item: Any, *, response: Any) -> None:
        await wrapper(item, partial(process, item, response=response))

    scraper.start_itemproc_async = wrapped  # type: ignore[method-assign]


def wrap_pipelines(
    crawler: Crawler, wrapper: Callable[[Any, Callable[[Any], Awaitable[Any]]], Awaitable[Any]]
) -> None:
    """Give ``wrapper`` each item, and the call that returns it as the pipelines leave it."""
    scraper = crawler.engine.scraper
    manager, process = scraper.itemproc, getattr(scraper.itemproc, "process_item_async", None)

    if process is None or not scraper._itemproc_has_async["process_item"]:
        raise SettingError(
            "FEDFRESH_ITEM_KEY needs an ITEM_PROCESSOR that has a process_item_async method."
        )
    manager.process_item_async = partial(wrapper, process=process)  # type: ignore[method-assign, assignment, call-arg]


def has_receivers(crawler: Crawler, signal: object) -> bool:
    return any(True for _ in getAllReceivers(crawler.signals.sender, signal))


def media_results(pipeline: MediaPipeline) -> dict[bytes, Any]:
    """Return the results that a pipeline gives again without a download, by fingerprint."""
    return pipeline.spiderinfo.downloaded


def compiled_rules(spider: CrawlSpider) -> list[Rule]:
    """Return the rules that ``meta["rule"]`` counts, with methods in place of their names."""
    return spider._rules


def rule_meta(spider: CrawlSpider, index: int) -> dict[str, Any]:
    """Return the meta by which a ``CrawlSpider`` knows the rule that made a request."""
    if SINCE_2_20:
        return {"rule": index, "rule_name": spider._rules[index].name}
    return {"rule": index}


def is_sitemap_request(spider: Spider | None, request: Request) -> bool:
    return isinstance(spider, SitemapSpider) and request.callback == spider._parse_sitemap


def item_without_init(cls: type[Item], fields: dict[str, Any]) -> Item:
    item = Item.__new__(cls)
    item._values = fields
    return item


def item_state(item: Item) -> tuple[dict[str, Any], set[str]]:
    """Return an item's fields as they are held, and the names of its other attributes."""
    return dict(item._values), vars(item).keys() - {"_values"}


def _callers() -> Iterator[FrameType]:
    frames = sys._current_frames()
    for thread in dict.fromkeys([threading.get_ident(), threading.main_thread().ident or 0]):
        yield from (frame for frame, _ in walk_stack(frames[thread]))


def _in_task() -> bool:
    with suppress(RuntimeError):
        return asyncio.current_task() is not None
    return False


class Ending:
    """Tells whether a run ended by itself, or was stopped.

    A spider may close with any reason, so what counts is who first asked the engine to close.
    """

    # They act on an idle spider, and on a CloseSpider from a callback (renamed in Scrapy 2.20).
    _OWN_ENDS = frozenset({"_spider_idle", "handle_spider_error", "_handle_spider_error"})

    def __init__(self, crawler: Crawler) -> None:
        self.reason: str | None = None
        self.has_finished = False
        close = crawler.engine.close_spider_async

        def noting(*, reason: str = "cancelled", **options: Any) -> Awaitable[None]:
            if self.reason is None:
                has_failed = options.get("error") or reason == "start_error"
                is_own = sys._getframe(1).f_code.co_name in self._OWN_ENDS
                self.reason, self.has_finished = reason, is_own and not has_failed
            return close(reason=reason, **options)

        crawler.engine.close_spider_async = noting  # type: ignore[method-assign, assignment]


def wrap_feed_storages(exporter: FeedExporter, wrapper: Callable[[Any, str, str], Any]) -> None:
    """Have each file or batch use ``wrapper(storage, uri_template, uri)`` as its storage."""
    build = exporter._get_storage

    def wrapped(uri: str, feed_options: dict[str, Any]) -> Any:
        template = next(name for name, x in exporter.feeds.items() if x is feed_options)
        return wrapper(build(uri, feed_options), template, uri)

    exporter._get_storage = wrapped  # type: ignore[method-assign]
    for slot in exporter.slots:
        slot.storage = wrapper(slot.storage, slot.uri_template, slot.uri)


def feed_options(exporter: FeedExporter) -> dict[str, dict[str, Any]]:
    """Return each feed's options, by the URI template that its slots have."""
    return exporter.feeds


def wrap_slot_closing(
    exporter: FeedExporter,
    wrapper: Callable[[FeedSlot, Callable[[], Awaitable[None]]], Awaitable[None]],
) -> None:
    """Give ``wrapper`` each slot that is done, and the call that stores and announces it."""
    close = exporter._close_slot

    async def wrapped(slot: FeedSlot, spider: Spider) -> None:
        await wrapper(slot, partial(close, slot, spider))

    exporter._close_slot = wrapped  # type: ignore[method-assign]


def is_full_batch(slot: FeedSlot) -> bool:
    """Another slot follows a full one. Any other is closed only with the spider."""
    return bool(0 < (slot.feed_options["batch_item_count"] or 0) <= slot.itemcount)


async def end_feed_file(slot: FeedSlot) -> bool:
    """Write and close a slot's file as closing the slot would, and say whether it has one."""
    if not slot.itemcount:
        if not (slot.store_empty and slot.batch_id == 1):
            return False
        await ensure_awaitable(slot.start_exporting())
    await ensure_awaitable(slot.finish_exporting())
    slot.file = FeedExporter._get_file(slot)  # which ends the post-processing
    slot.file.close()
    # Closing an empty slot would start it again. Finishing it again does nothing.
    slot.start_exporting = slot.finish_exporting  # type: ignore[method-assign]
    return True


def store_through(slot: FeedSlot, storage: Any, store: Callable[[], Awaitable[None]]) -> None:
    """Give a slot back its storage, which stats and signals show, but have it call ``store``."""
    slot.storage = copy(storage)
    slot.storage.store = lambda file: store()


def feed_mode(options: dict[str, Any], settings: BaseSettings) -> str | None:
    """Return the mode that a feed asks for. Scrapy has modes from 2.20 on."""
    if not SINCE_2_20:
        return None
    if "overwrite" in options:
        return "overwrite" if options["overwrite"] else "append"
    mode: str | None = options.get("mode", settings["FEED_MODE"])
    return mode
