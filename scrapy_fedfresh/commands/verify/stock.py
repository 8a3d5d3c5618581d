"""A crawl by stock Scrapy that delivers and stores nothing, and tells a recorder what it sees."""

from collections.abc import AsyncIterator, Mapping
from typing import Any, Self

from scrapy import Request, Spider
from scrapy.core.scheduler import Scheduler
from scrapy.crawler import AsyncCrawlerProcess, Crawler, CrawlerProcess
from scrapy.downloadermiddlewares.offsite import OffsiteMiddleware
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.robotstxt import RobotParser
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings, Settings, default_settings
from scrapy.utils.misc import load_object
from scrapy.utils.python import global_object_name

from scrapy_fedfresh.commands.verify.recorder import Recorder
from scrapy_fedfresh.crawl.code import downloading_digest
from scrapy_fedfresh.crawl.scrapy_internals import mend_start
from scrapy_fedfresh.errors import PageGone

_BELOW_COMMAND_LINE = SETTINGS_PRIORITIES["cmdline"] - 1
_ABOVE_ALL = SETTINGS_PRIORITIES["cmdline"] + 1
_LAST = 1_000_000
_PACKAGE = "scrapy_fedfresh."

# A crawl may be writing to the project's log file.
_LOGGING = {"LOG_LEVEL": "ERROR", "LOG_FILE": None}
# Whatever delivers items, or outlives a run.
_DEFAULTS = (
    "FEEDS",
    "HTTPCACHE_ENABLED",
    "ITEM_PIPELINES",
    "ITEM_PIPELINES_BASE",
    "ITEM_PROCESSOR",
    "JOBDIR",
    "STATS_CLASS",
)


def crawl(
    spider_class: type[Spider], arguments: Mapping[str, str], settings: Settings, recorder: Recorder
) -> None:
    settings = settings.copy()
    settings.setdict(_LOGGING, _BELOW_COMMAND_LINE)
    is_async = not settings.getbool("TWISTED_REACTOR_ENABLED") or (  # as ``scrapy crawl`` chooses
        settings["TWISTED_REACTOR"] == default_settings.TWISTED_REACTOR
        and not settings.getbool("FORCE_CRAWLER_PROCESS")
    )
    process = (AsyncCrawlerProcess if is_async else CrawlerProcess)(settings)
    crawler = RecordedCrawler(spider_class, process.settings, init_reactor=not is_async)
    crawler.recorder = recorder
    addons = {
        addon: position
        for addon, position in crawler.settings.getdict("ADDONS").items()
        if position is not None and not any(map(_is_ours, _bases(addon)))
    }
    crawler.settings.set("ADDONS", addons | {StockAddon: _LAST}, _ABOVE_ALL)
    process.crawl(crawler, **arguments)
    process.start()


class RecordedCrawler(Crawler):
    recorder: Recorder


class _Component:
    def __init__(self, crawler: RecordedCrawler) -> None:
        self._crawler, self._recorder = crawler, crawler.recorder

    @classmethod
    def from_crawler(cls, crawler: RecordedCrawler) -> Self:
        return cls(crawler)


class StockAddon(_Component):
    """The last add-on, so that it overrules the project, the spider and other add-ons."""

    def update_settings(self, settings: BaseSettings) -> None:
        if offline := self._recorder.offline:
            offline.downloading = downloading_digest(self._crawler)
        if not self._recorder.choose_dupefilter(settings):
            settings.set("DUPEFILTER_CLASS", default_settings.DUPEFILTER_CLASS, _ABOVE_ALL)
        settings.setdict({name: getattr(default_settings, name) for name in _DEFAULTS}, _ABOVE_ALL)
        settings.setdict({"FEED_URI": None, "SCHEDULER": RecordingScheduler}, _ABOVE_ALL)
        ours: dict[str, dict[Any, int]] = {
            "EXTENSIONS": {},
            "SPIDER_MIDDLEWARES": {OutputRecorder: 10},
            "DOWNLOADER_MIDDLEWARES": {ErrorRecorder: 0},
        }
        for name, added in ours.items():
            components: dict[Any, int] = {}
            for component, position in settings.get_component_priority_dict_with_base(name).items():
                if position is not None and _reads_robots(component):
                    components[PatientRobotsMiddleware] = position
                elif not _is_ours(component):
                    components[component] = position
            settings.setdict({name: components | added, f"{name}_BASE": {}}, _ABOVE_ALL)
        if offline:  # as in a reuse, they are left out. One of them also judges scheduled requests
            others = settings.getdict("DOWNLOADER_MIDDLEWARES").items()
            offsite = {x: n for x, n in others if n is not None and OffsiteMiddleware in _bases(x)}
            settings.set("DOWNLOADER_MIDDLEWARES", offsite | {StoredAnswers: -_LAST}, _ABOVE_ALL)


class RecordingScheduler(Scheduler):
    crawler: RecordedCrawler

    def open(self, spider: Spider) -> Any:
        mend_start(self.crawler)
        self.crawler.recorder.open(self.crawler)
        return super().open(spider)

    def enqueue_request(self, request: Request) -> bool:
        return self.crawler.recorder.schedule(request, super().enqueue_request)

    def next_request(self) -> Request | None:
        return next(filter(self.crawler.recorder.may_send, iter(super().next_request, None)), None)


class OutputRecorder(_Component):
    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        async for output in start:
            if isinstance(output, Request):
                self._recorder.start(output)
            elif output is not None:
                self._recorder.start_item(output)
            yield output
            if self._recorder.is_cut_short:  # there may be no end to them
                return
        self._recorder.has_started = True

    async def process_spider_output(
        self, response: Response, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        async for output in result:
            self._recorder.output(response, output)
            yield output
        self._recorder.parsed(response)

    def process_spider_exception(self, response: Response, exception: Exception) -> Any:
        if isinstance(exception, PageGone):
            self._recorder.gone(response)
            return ()
        return None


class ErrorRecorder(_Component):
    def process_exception(self, request: Request, exception: Exception) -> None:
        self._recorder.download_failed(request, exception, ignored=type(exception) is IgnoreRequest)


class StoredAnswers(_Component):
    """Comes first, and lets no request go on to be downloaded."""

    def process_request(self, request: Request) -> Request | Response:
        assert self._recorder.offline is not None
        if (answer := self._recorder.offline.answer(request)) is None:
            raise IgnoreRequest("`verify --offline` sends no request")
        return answer


class PatientRobotsMiddleware(RobotsTxtMiddleware):
    async def robot_parser(self, request: Request) -> RobotParser | None:
        # Scrapy gives no rules to most of the requests that had to wait for them.
        await super().robot_parser(request)
        return await super().robot_parser(request)


def _reads_robots(component: Any) -> bool:
    if _is_ours(component):
        return issubclass(load_object(component), RobotsTxtMiddleware)
    return _path(component) == _path(RobotsTxtMiddleware)


def _path(component: Any) -> str:
    return component if isinstance(component, str) else global_object_name(component)


def _is_ours(component: Any) -> bool:
    return _path(component).startswith(_PACKAGE)


def _bases(component: Any) -> tuple[type, ...]:
    return getattr(load_object(component), "__mro__", ())
