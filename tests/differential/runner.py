"""Runs a scenario's crawls in this process, and records what each of them did."""

import asyncio
import logging
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib import import_module
from tempfile import TemporaryDirectory
from zlib import crc32

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.settings import default_settings
from twisted.python.failure import Failure

from tests.differential import clock
from tests.differential.copies import Copies, read_copies
from tests.differential.scenario import SITE_FAULTS, Day
from tests.differential.site import Hit, Site, page_of
from tests.differential.spider import make_spider

TIMEOUT_S = 60
_UNUSED_MIDDLEWARES = ("httpauth", "httpcache", "httpcompression", "httpproxy", "stats")
SETTINGS = {
    "TWISTED_REACTOR_ENABLED": False,
    "RETRY_TIMES": 1,
    # The rest only saves time.
    "CONCURRENT_ITEMS": 2,
    "EXTENSIONS_BASE": {"scrapy.extensions.closespider.CloseSpider": 0},
    "DOWNLOAD_HANDLERS": dict.fromkeys(["https", "file", "s3"]),
    "DOWNLOADER_MIDDLEWARES": {
        path: None
        for path in default_settings.DOWNLOADER_MIDDLEWARES_BASE
        if path.split(".")[2] in _UNUSED_MIDDLEWARES
    },
    "STATS_DUMP": False,
}
ALL_DUE = {"FEDFRESH_MIN_INTERVAL": 0, "FEDFRESH_MAX_INTERVAL": 0}
FEW_DUE = [r"[ac]$|/\d*[147]$", r"page=2$|[b258]$", r"/product/"]


@dataclass(frozen=True)
class Emitted:
    item: dict
    path: str  # of the response, after redirects
    replayed: bool = False  # it is a stored item of a snapshot

    @property
    def key(self):
        return f"{self.item['type']}|{self.item['id']}"

    @property
    def page(self):
        return page_of(self.path)


@dataclass(frozen=True)
class Gone:
    path: str


@dataclass
class Run:
    hits: list[Hit]
    events: list[Emitted | Gone] = field(default_factory=list)
    log: list[logging.LogRecord] = field(default_factory=list)  # warnings and errors
    ending: str = "never closed"
    signals: list[tuple] = field(default_factory=list)  # the key, before and after of item signals
    copies: Copies | None = None  # of the dataset, after the run

    @property
    def emitted(self):
        return [event for event in self.events if isinstance(event, Emitted)]


@dataclass(frozen=True)
class Round:
    """A crawl under test, and stock crawls of the same day."""

    day: Day
    kind: str  # "daily", "catch-up" or "full"
    tested: Run
    stock: Run
    healthy: Run  # stock, had the site no fault


class FailingPipeline:
    def process_item(self, item):
        if crc32(repr(item).encode()) % 3:
            raise OSError("The database is away")
        return item


_current_run = ContextVar("run")


class _LogRecorder(logging.Handler):
    def emit(self, record):
        if run := _current_run.get(None):
            run.log.append(record)
        else:
            logging.lastResort.handle(record)


def prepare_process():
    clock.install()
    # These shops are small, and with shards their pages are to be spread all the same.
    import_module("scrapy_fedfresh.storage.placement").SMALL_HOST = 2
    logging.getLogger().addHandler(_LogRecorder())
    # The handler that needs no reactor says in each crawl that it is experimental.
    logging.getLogger("scrapy.core.downloader.handlers").setLevel(logging.ERROR)


async def play(scenario, settings, *, addon=True, workers=1):
    """Return the scenario's rounds. *settings* go to the add-on, and None leaves one unset."""
    clock.current.set(today := clock.Clock())
    rounds = []
    with TemporaryDirectory() as directory:
        own = {
            "ADDONS": {"scrapy_fedfresh.Addon": 300},
            "FEDFRESH_DIR": directory,
            "FEDFRESH_STATE": f"seed-{scenario.seed}",
            "FEDFRESH_STORE": scenario.store,
        }
        if scenario.all_due:
            own |= ALL_DUE | {"FEDFRESH_UNLINKED": "retire"}
        elif "few_due" in scenario.options:
            due = {"match": FEW_DUE[scenario.seed % 3], "min_interval": 0, "max_interval": 0}
            own |= {"FEDFRESH_RULES": [due], "FEDFRESH_MIN_INTERVAL": "20d"}
        if "key" in scenario.options:
            own["FEDFRESH_ITEM_KEY"] = ["type", "id"]
        if "mirror" in scenario.options:
            own["FEDFRESH_MIRROR"] = f"sqlite:///{directory}/mirror.db"
        if "snapshot" in scenario.options:
            own["FEDFRESH_EMIT"] = "snapshot"
        own = {name: x for name, x in (own | settings).items() if addon and x is not None}
        faults = {
            "pipeline": {"ITEM_PIPELINES": {FailingPipeline: 100}},
            "stopped": {"CLOSESPIDER_PAGECOUNT": scenario.stop_after},
        }
        async with Site(scenario).serving() as site:

            async def crawl(day, fault, settings):
                run = Run(site.show(day, fault))
                count = workers if "ADDONS" in settings else 1
                spiders = [make_spider(scenario.patterns, site.url) for _ in range(count)]
                await asyncio.gather(*(_crawl(spider, settings, run) for spider in spiders))
                if "FEDFRESH_ITEM_KEY" in settings:
                    run.copies = read_copies(settings)
                return run

            for day in scenario.days:
                today.ahead_s = day.number * clock.DAY_S
                stock = healthy = await crawl(day, None, {})
                if day.fault in SITE_FAULTS:
                    stock = await crawl(day, day.fault, {})
                tested = await crawl(day, day.fault, own | faults.get(day.fault, {}))
                rounds.append(Round(day, "daily", tested, stock, healthy))
            last = {} if scenario.all_due else {"catch-up": ALL_DUE}
            for kind, extra in (last | {"full": {"FEDFRESH_FULL": True}}).items():
                today.ahead_s += 3600
                rounds.append(Round(day, kind, await crawl(day, None, own | extra), stock, stock))
    return rounds


async def _crawl(spider, settings, run):
    from scrapy_fedfresh import signals as own  # only after the clock is installed

    def scraped(item, response):
        response = response.value.response if isinstance(response, Failure) else response
        path = response.url.removeprefix(spider.url)
        run.events.append(Emitted(dict(item), path, "fedfresh" in response.flags))

    def item_event(key, before, after):
        run.signals.append((key, before, after))

    def gone(url):
        run.events.append(Gone(url.removeprefix(spider.url)))

    def closed(reason):
        run.ending = reason

    _current_run.set(run)
    crawler = Crawler(spider, SETTINGS | settings)
    crawler.signals.connect(scraped, signals.item_scraped)
    crawler.signals.connect(gone, own.page_gone)
    for signal in (own.item_added, own.item_changed, own.item_removed):
        crawler.signals.connect(item_event, signal)
    crawler.signals.connect(closed, signals.spider_closed)
    try:
        async with asyncio.timeout(TIMEOUT_S):
            await crawler.crawl_async()
    except Exception as error:
        logging.getLogger(__name__).exception("The crawl raised")
        run.ending = repr(error)
