"""Runs a scenario's crawls in this process, and records what each of them did."""

import asyncio
import logging
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from tempfile import TemporaryDirectory
from zlib import crc32

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.settings import default_settings
from twisted.python.failure import Failure

from tests.differential import clock, rule, state
from tests.differential.copies import Copies, read_copies
from tests.differential.fetched import LastFetched
from tests.differential.scenario import DAMAGE, HELD, SITE_FAULTS, Day
from tests.differential.site import Hit, Site, page_of
from tests.differential.spider import SPANNING_TYPES, make_spider
from tests.harness.shortcuts import take_shortcuts

TIMEOUT_S = 180
#: A continuous crawl has done its day's work once it is idle at so many looks in a row.
#: Together they outlast the second for which an idle crawl sleeps.
QUIET_LOOKS, LOOK_S = 16, 0.1
#: Workers on shards exchange acknowledgements before they remove an item.
SHARDS_LOOKS = 22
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
    "LOG_VERSIONS": [],
    "WARN_ON_GENERATOR_RETURN_VALUE": False,
}
ALL_DUE = {"FEDFRESH_MIN_INTERVAL": 0, "FEDFRESH_MAX_INTERVAL": 0}
PRODUCTS = "/(product|reviews)/"
#: The page of an item that may rest on any page of the run.
WHOLE_RUN = "*"
NEVER_CLOSED = "never closed"
#: An approval may bring to light a second harm, which the first had hidden.
MOST_APPROVALS = 2


@dataclass(frozen=True)
class Emitted:
    item: dict
    path: str  # of the response, after redirects
    reused: bool = False  # its page was not fetched for it

    @property
    def key(self):
        return f"{self.item['type']}|{self.item['id']}"

    @property
    def spans_pages(self):
        return self.item["type"] in SPANNING_TYPES

    @property
    def page(self):
        return page_of_key(self.key) if self.spans_pages else page_of(self.path)


def page_of_key(key):
    """Name the page of the item with *key*, or return None if it may be on any of some lists."""
    kind, name = key.split("|")
    if kind in ("product", "sheet"):
        return f"/product/{name}"
    return WHOLE_RUN if kind in SPANNING_TYPES else None


@dataclass(frozen=True)
class Gone:
    path: str


@dataclass
class Run:
    hits: list[Hit]
    events: list[Emitted | Gone] = field(default_factory=list)
    log: list[logging.LogRecord] = field(default_factory=list)  # warnings and errors
    ending: str = NEVER_CLOSED
    signals: list[tuple] = field(default_factory=list)  # the key, before and after of item signals
    copies: Copies | None = None  # of the dataset, after the run
    pages_missing: int = 0  # from a snapshot, by its own account
    holds: list = field(default_factory=list)  # those in force after the run
    goes_on: bool = False  # it is one day of a continuous crawl, which was left running

    @property
    def emitted(self):
        return [event for event in self.events if isinstance(event, Emitted)]

    @property
    def items(self):
        return {emitted.key: emitted.item for emitted in self.emitted}


@dataclass(frozen=True)
class Round:
    """A crawl under test, and stock crawls of the same day.

    Those are shown each product's page as it was when the add-on last fetched it, unless the
    settings made it due. Every other page is a list or a start page, which they see as it is.
    """

    day: Day
    kind: str  # "daily", "catch_up" or "full"
    tested: Run
    stock: Run
    healthy: Run  # stock, had the site no fault
    unsure: frozenset[str] = frozenset()  # pages of which the add-on may hold either of two states
    actual: Run | None = None  # stock, shown every page as it is, if a hold rests on an estimate

    @property
    def requires_hold(self):
        """Whether the site is so broken that none of the harm may reach the user."""
        return self.day.fault != "some_500" and rule.requires_hold(
            self.healthy.items, self.stock.items
        )


class FailingPipeline:
    @staticmethod
    def fails_on(item):
        return crc32(repr(item).encode()) % 3 > 0

    def process_item(self, item):
        if self.fails_on(item):
            raise OSError("The database is away")
        return item


_current_crawl = ContextVar("crawl")


class _LogRecorder(logging.Handler):
    def emit(self, record):
        if crawl := _current_crawl.get(None):
            crawl.run.log.append(record)
        else:
            logging.lastResort.handle(record)


def prepare_process():
    clock.install()
    # These shops are small, and with shards their pages are to be spread all the same.
    import_module("scrapy_fedfresh.storage.placement").SMALL_HOST = 2
    logging.getLogger().addHandler(_LogRecorder())
    # The handler that needs no reactor says in each crawl that it is experimental.
    logging.getLogger("scrapy.core.downloader.handlers").setLevel(logging.ERROR)
    take_shortcuts()


async def play(scenario, settings, *, addon=True):
    """Return the scenario's rounds. *settings* go to the add-on, and None leaves one unset."""
    clock.current.set(clock.Clock())
    with TemporaryDirectory() as directory:
        own = _settings(scenario, directory) | settings
        own = {name: x for name, x in own.items() if addon and x is not None}
        async with Site(scenario).serving() as site:
            tested = [each async for each in _test(scenario, site, own)]
            tested += [each async for each in _test_last_runs(scenario, site, own)]
            return [each async for each in _compare(scenario, site, tested)]


def _settings(scenario, directory):
    by_option = {
        "key": {"FEDFRESH_ITEM_KEY": ["type", "id"]},
        "mirror": {"FEDFRESH_MIRROR": f"sqlite:///{directory}/mirror.db"},
        "snapshot": {"FEDFRESH_EMIT": "snapshot"},
        "all_due": ALL_DUE,
        "few_due": {
            "FEDFRESH_RULES": [
                {"match": scenario.always_due, "min_interval": 0, "max_interval": 0},
                {"match": PRODUCTS, "min_interval": "20d"},
            ]
        },
        "keep": {"FEDFRESH_UNLINKED": "keep"},
        "redis": {"FEDFRESH_STORE": "redis"},
        "shards": {"FEDFRESH_SHARDS": 4},
        "whole_run": {"FEDFRESH_WHOLE_RUN": True},
        "carry_over": {"FEDFRESH_WHOLE_RUN": False},
    }
    settings = {
        "ADDONS": {"scrapy_fedfresh.Addon": 300},
        "FEDFRESH_DIR": f"{directory}/state",
        "FEDFRESH_STATE": f"seed-{scenario.seed}",
    }
    for option in scenario.options:
        settings |= by_option.get(option, {})
    return settings


def _continuous(scenario):
    """What is due on every run must be due once a day, or the crawl would never rest."""
    daily = "" if "all_due" in scenario.options else f"^(?!.*{PRODUCTS})"
    rule = {"match": daily, "min_interval": "1m", "max_interval": "12h"}
    return {"FEDFRESH_MODE": "continuous", "FEDFRESH_RULES": [rule]}


async def _test(scenario, site, own):
    """Yield the day, the kind and the run of each crawl under test."""
    today, crawl = clock.current.get(), None
    workers = scenario.workers if own else 1
    is_continuous = bool(own) and "continuous" in scenario.options
    faults = {
        "pipeline": {"ITEM_PIPELINES": {FailingPipeline: 100}},
        "stopped": {"CLOSESPIDER_PAGECOUNT": scenario.stop_after},
    }
    daily = own | _continuous(scenario) if is_continuous else own

    async def crawl_day(day, following):
        nonlocal crawl
        run = Run(site.show(day, day.fault))
        if crawl:
            crawl.run = run
        else:
            crawl = _Crawl(scenario, site, daily | faults.get(day.fault, {}), run, workers)
        if is_continuous:
            for _ in range(4):  # a page that is to be read again waits for its minimum interval
                today.ahead_s += 120
                await crawl.until_quiet()
            # Faults that come from settings need a process of their own.
            run.goes_on = bool(following) and not {day.fault, following.fault} & faults.keys()
            run.goes_on = run.goes_on and not following.loses_state
            run.goes_on &= crawl.is_running and day.number != 2
        if not run.goes_on:
            await (crawl.stop() if is_continuous else crawl.until_over())
            crawl = None
        return run

    for day, following in zip(scenario.days, [*scenario.days[1:], None], strict=True):
        today.ahead_s = day.number * clock.DAY_S
        if day.loses_state and own:
            state.lose(own)
        async for shown, run in _approving(day, own, partial(crawl_day, following=following)):
            yield shown, "daily", run


async def _test_last_runs(scenario, site, own):
    """Yield likewise the crawls that follow on the last day."""

    async def crawl_once_more(day, extra):
        clock.current.get().ahead_s += 3600
        run, settings = Run(site.show(day, None)), own and own | extra | {"FEDFRESH_RULES": []}
        await _Crawl(scenario, site, settings, run, scenario.workers if own else 1).until_over()
        return run

    day = scenario.days[-1]
    for kind, extra in (("catch_up", ALL_DUE), ("full", {"FEDFRESH_FULL": True})):
        if kind in scenario.options:
            async for shown, run in _approving(day, own, partial(crawl_once_more, extra=extra)):
                yield shown, kind, run


async def _approving(day, settings, crawl):
    """Yield the day and its run. If a sound site is held, approve that and crawl it again."""
    for approvals in range(MOST_APPROVALS + 1):
        run = await crawl(day)
        if "FEDFRESH_ITEM_KEY" in settings:
            run.copies = read_copies(settings)
        run.holds = state.holds_in_force(settings) if settings else []
        if day.fault or not run.holds or approvals == MOST_APPROVALS:
            yield day, run
            return
        yield replace(day, fault=HELD), run
        day = replace(day, loses_state=False)
        # A crawl that goes on takes the order in on this event loop.
        await asyncio.to_thread(state.approve, settings, run.holds)


async def _compare(scenario, site, tested):
    """Yield a round for each crawl under test."""
    last_fetched, runs = LastFetched(scenario), {}

    async def stock(day, fault, earlier):
        shown = repr((day.shop, fault, sorted(earlier.items())))
        if shown not in runs:
            runs[shown] = Run(site.show(day, fault, earlier))
            await _Crawl(scenario, site, {}, runs[shown]).until_over()
        return runs[shown]

    for day, kind, run in tested:
        if day.loses_state:
            last_fetched = LastFetched(scenario)
        last_fetched.note(day, run.hits)
        earlier = last_fetched.outdated(day, all_due=kind != "daily")
        faulty = healthy = await stock(day, None, earlier)
        if day.fault in SITE_FAULTS:
            faulty = await stock(day, day.fault, earlier)
        round_ = Round(day, kind, run, faulty, healthy)
        if any(hold.is_estimate for hold in run.holds):
            fault = day.fault if day.fault in SITE_FAULTS else None
            round_ = replace(round_, actual=await stock(day, fault, {}))
        if day.fault in DAMAGE and not round_.requires_hold:
            last_fetched.note_damage(run.hits)
        yield replace(round_, unsure=last_fetched.unsure(healthy.hits))
        gone = {page_of(event.path) for event in run.events if isinstance(event, Gone)}
        last_fetched.forget(gone - {page_of(hit.path) for hit in healthy.hits})


class _Crawl:
    """Starts workers, and records what they do in :attr:`run`."""

    def __init__(self, scenario, site, settings, run, workers=1):
        self.run = run
        _current_crawl.set(self)
        self._url, self._open = site.url, set()
        has_shards = workers > 1 and "FEDFRESH_SHARDS" in settings
        self._quiet_looks = QUIET_LOOKS + SHARDS_LOOKS * has_shards
        spiders = [make_spider(scenario.patterns, site.url) for _ in range(workers)]
        self._tasks = [asyncio.create_task(self._work(spider, settings)) for spider in spiders]

    @property
    def is_running(self):
        return not any(task.done() for task in self._tasks)

    async def until_over(self):
        _, late = await asyncio.wait(self._tasks, timeout=TIMEOUT_S)
        for task in late:
            task.cancel()
            self.run.ending = "a timeout"

    async def until_quiet(self):
        looks, seen = 0, 0
        for _ in range(round(TIMEOUT_S / LOOK_S)):
            await asyncio.sleep(LOOK_S)
            before, seen = seen, len(self.run.hits) + len(self.run.events)
            is_idle = all(crawler.engine.spider_is_idle() for crawler in self._open)
            have_begun = len(self._open) >= sum(not task.done() for task in self._tasks)
            looks = looks + 1 if have_begun and is_idle and 0 < before == seen else 0
            if looks == self._quiet_looks or all(task.done() for task in self._tasks):
                break
        else:
            self.run.ending = "no rest"
        if self.is_running and self.run.ending == NEVER_CLOSED:
            self.run.ending = "finished"

    async def stop(self):
        await asyncio.gather(*(crawler.stop_async() for crawler in list(self._open)))
        await self.until_over()

    async def _work(self, spider, settings):
        from scrapy_fedfresh import signals as own  # only after the clock is installed

        def opened():
            self._open.add(crawler)

        def closed(reason):
            self._open.discard(crawler)
            if reason != "shutdown" and self.run.ending in (NEVER_CLOSED, "finished"):
                self.run.ending = reason

        crawler = Crawler(spider, SETTINGS | settings)
        crawler.signals.connect(self._scraped, signals.item_scraped)
        crawler.signals.connect(self._gone, own.page_gone)
        for signal in (own.item_added, own.item_changed, own.item_removed):
            crawler.signals.connect(self._item_event, signal)
        crawler.signals.connect(opened, signals.engine_started)
        crawler.signals.connect(closed, signals.spider_closed)
        try:
            await crawler.crawl_async()
            self.run.pages_missing += crawler.stats.get_value("fedfresh/snapshot/pages_missing", 0)
        except Exception as error:
            logging.getLogger(__name__).exception("The crawl raised")
            self.run.ending = repr(error)

    def _scraped(self, item, response):
        response = response.value.response if isinstance(response, Failure) else response
        reused = not {"reused", "fedfresh"}.isdisjoint(response.flags)
        self.run.events.append(Emitted(dict(item), response.url.removeprefix(self._url), reused))

    def _item_event(self, key, before, after):
        self.run.signals.append((key, before, after))

    def _gone(self, url):
        self.run.events.append(Gone(url.removeprefix(self._url)))
