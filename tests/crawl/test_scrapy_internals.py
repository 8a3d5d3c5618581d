"""One test for each thing that is taken from Scrapy's internals. A failure says what changed."""

import pytest
from scrapy import Field, Item, Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.httpproxy import HttpProxyMiddleware
from scrapy.http import HtmlResponse
from scrapy.linkextractors import LinkExtractor
from scrapy.robotstxt import ProtegoRobotParser, PythonRobotParser
from scrapy.spiders import CrawlSpider, CSVFeedSpider, Rule, SitemapSpider, Spider

from scrapy_fedfresh.crawl import scrapy_internals as internals
from tests.harness.shop import links_html

PROBE = """
import asyncio
from scrapy import signals
from scrapy.extensions.feedexport import FeedExporter
from scrapy_fedfresh.crawl import scrapy_internals as internals

class Probe:
    @classmethod
    def from_crawler(cls, crawler):
        invocation = internals.Invocation.of(crawler)
        record("arguments", internals.spider_arguments(crawler))
        record("command", type(invocation.command).__module__)
        record("runner", invocation.runner.bootstrap_failed)
        return cls()

class Shop(Base):
    custom_settings = {"EXTENSIONS": {Probe: 0}}

    async def start(self):
        self.engine = engine = internals.Engine(self.crawler)
        self.crawler.signals.connect(self.reached, signals.request_reached_downloader)
        record("unused slot", [engine.has_slot("a"), engine.delay_s("a"), engine.delay_s("b")])
        yield Request(SITE + "/", meta={"download_slot": "a"})

    def reached(self, request):
        record("downloading", request in self.engine.downloading)

    async def parse(self, response):
        engine, exporter = self.engine, self.crawler.get_extension(FeedExporter)
        record("scraping", response.request in engine.scraping)
        record("slot", [engine.slot_key(response.request), engine.has_slot("a")])
        record("delayed", [engine.can_send("a", 0, 0), engine.can_send("a", 0, 1000)])
        waiting = Request(SITE + "/waiting", meta={"download_slot": "a"})
        download = asyncio.ensure_future(self.crawler.engine.download_async(waiting))
        recalled = []
        while not recalled:
            await internals.sleep(0.01)
            engine.reschedule_queued("a", lambda x: not recalled.append(x.url))
        engine.skip_delay("a")
        record("recalled", [recalled, engine.can_send("a", 0, 0)])
        download.cancel()

        [slot] = internals.feed_slots(exporter)
        record("feed", [slot.format, slot.filter.accepts({}), slot.storage.write_mode])
        await internals.take_over_exports(self.crawler, exporter)({"name": "by hand"}, self)
        record("feed file", not slot.file.closed)
        yield {"name": "by signal"}
"""


@pytest.mark.crawl
@pytest.mark.core
def test_a_running_crawl_shows_what_is_read_from_it(project, site):
    site.page("/")
    site.page("/waiting")
    slots = {"a": {"delay": 3, "jitter": 0, "randomize_delay": False}}
    project.settings = {"ADDONS": {}, "DOWNLOAD_SLOTS": slots, "DOWNLOAD_DELAY": 2}
    run = project.crawl(PROBE, args=["-a", "city=Oslo", "-o", "out.jl"])
    expected = {
        "arguments": ({"city": "Oslo"}, "Crawler.crawl_async does not hold *args and **kwargs"),
        "command": ("scrapy.commands.crawl", "the command is not among a component's callers"),
        "runner": (False, "the runner is not among the callers, or lacks bootstrap_failed"),
        "unused slot": ([False, 3, 2], "Downloader.slots or DOWNLOAD_SLOTS"),
        "downloading": (True, "Downloader.active"),
        "scraping": (True, "Scraper.slot.active"),
        "slot": (["a", True], "Downloader.get_slot_key or Downloader.slots"),
        "delayed": ([False, True], "a downloader slot's lastseen, delay or jitter"),
        "recalled": ([[f"{site.url}/waiting"], True], "a downloader slot's queue or lastseen"),
        "feed": (["jl", True, "ab"], "FeedExporter.slots, or a FeedSlot's attributes"),
        "feed file": (True, "FeedSlot.file"),
    }
    for name, (value, cause) in expected.items():
        assert run.events(name)[0] == value, f"Scrapy has changed: {cause}"
    assert project.feed("out.jl") == [{"name": "by hand"}], "Scrapy has changed how items are fed"


MEDIA_PROBE = """
from scrapy_fedfresh.crawl import scrapy_internals as internals

class Shop(Base):
    def parse(self, response):
        [pipeline, _] = internals.item_pipelines(self.crawler)
        for name in (internals.MEDIA_REQUEST, internals.MEDIA_STAT):
            def call(*args, name=name, method=getattr(pipeline, name), **kwargs):
                record(name, [type(args[0]).__name__, "request" in kwargs])
                return method(*args, **kwargs)
            setattr(pipeline, name, call)

        async def wrapper(item, process):
            await process()
            record("results", [x["url"] for x in internals.media_results(pipeline).values()])

        internals.wrap_item_processing(self.crawler, wrapper)
        yield {"file_urls": [response.url]}
"""


@pytest.mark.crawl
@pytest.mark.core
def test_a_media_pipeline_shows_what_is_read_from_it(project, site):
    site.page("/", "text")
    pipelines = {"scrapy.pipelines.files.FilesPipeline": 1}
    project.settings = {"ADDONS": {}, "ITEM_PIPELINES": pipelines, "FILES_STORE": "files"}
    run = project.crawl(MEDIA_PROBE)
    expected = {
        internals.MEDIA_REQUEST: (["Request", False], "MediaPipeline._process_request"),
        internals.MEDIA_STAT: (["dict", True], "FilesPipeline._onsuccess"),
        "results": ([f"{site.url}/"], "Scraper.start_itemproc_async or SpiderInfo.downloaded"),
    }
    for name, (value, cause) in expected.items():
        assert run.events(name) == [value], f"Scrapy has changed: {cause}"


INTERCEPTED = """
import types
from scrapy import signals
from scrapy.extensions.throttle import AutoThrottle
from scrapy_fedfresh.crawl import scrapy_internals as internals

@types.coroutine
def counting(call):
    pauses = 0
    try:
        while True:
            yield call.send(None)
            pauses += 1
    except StopIteration as end:
        record("pauses", pauses)
        return end.value

class Shop(Base):
    async def start(self):
        engine = internals.Engine(self.crawler)
        engine.intercept_spider(self.wrapper)
        internals.connect_before_throttle(self.crawler, self.downloaded)
        self.excuse = internals.excuse_lack_of_items(self.crawler)
        engine.wake()
        yield Request(SITE + "/")

    async def wrapper(self, run, result, request):
        record("intercepted", type(result).__name__)
        return await counting(run(result, request))

    def downloaded(self, request):
        record("delay", internals.Engine(self.crawler).delay_s(request.meta["download_slot"]))

    def parse(self, response):
        self.excuse()
        yield from response.follow_all(css="a", errback=self.failed)

    def failed(self, failure):
        record("refusal", internals.is_robots_refusal(str(failure.value)))
"""


@pytest.mark.crawl
def test_callbacks_can_be_intercepted_and_extensions_preceded(project, site):
    site.page("/robots.txt", "User-agent: *\nDisallow: /c", content_type="text/plain")
    for path, target in [("/", "/a"), ("/a", "/b"), ("/b", "/c")]:
        site.links(path, [target])
    project.settings = {
        "ADDONS": {},
        "ROBOTSTXT_OBEY": True,
        "AUTOTHROTTLE_ENABLED": True,
        "AUTOTHROTTLE_START_DELAY": 0.25,
        "CLOSESPIDER_PAGECOUNT_NO_ITEM": 3,
    }
    run = project.crawl(INTERCEPTED)
    assert run.events("delay")[0] == 0.25, "Scrapy has changed how AutoThrottle is connected"
    assert run.stats["finish_reason"] == "finished", "Scrapy has changed CloseSpider's counters"
    assert run.events("intercepted") == ["HtmlResponse"] * 3 + ["Failure"], (
        "Scrapy does not call the spider through Scraper.call_spider_async"
    )
    assert set(run.events("pauses")) == {internals.PAUSES_BEFORE_CALLBACK}
    assert run.events("refusal") == [True], "Scrapy has changed its message for robots.txt"


ON_DEMAND = """
from scrapy_fedfresh.crawl import scrapy_internals as internals

class Slow:
    busy = 0

    async def process_item(self, item):
        self.busy += 1
        record("busy", self.busy)
        await internals.sleep(0.01)
        self.busy -= 1
        return item

class Shop(Base):
    custom_settings = {"ITEM_PIPELINES": {Slow: 1}, "CONCURRENT_ITEMS": 3}

    async def start(self):
        internals.Engine(self.crawler).start_tasks_on_demand()
        yield Request(SITE + "/")

    def parse(self, response):
        yield from ({"name": str(number)} for number in range(9))
        yield from (Request(SITE + "/a", self.count) for _ in range(500))
        raise ValueError

    def count(self, response):
        yield {"name": "a"}
"""


@pytest.mark.crawl
@pytest.mark.core
def test_output_is_handled_as_by_scrapy_without_its_idle_tasks(project, site):
    site.page("/")
    site.page("/a")
    project.settings = {"ADDONS": {}}
    run = project.crawl(ON_DEMAND, errors=True)
    assert [item["name"] for item in run.items] == list("012345678a")
    assert max(run.events("busy")) == 3, "Scrapy has changed Scraper.concurrent_items"
    assert run.stats["dupefilter/filtered"] == 499
    assert run.stats["spider_exceptions/ValueError"] == 1


SCHEDULED = """
from scrapy import signals
from scrapy.downloadermiddlewares.offsite import OffsiteMiddleware
from scrapy_fedfresh.crawl import scrapy_internals as internals

class ByPath(OffsiteMiddleware):
    def should_follow(self, request, spider):
        return super().should_follow(request, spider) and not request.url.endswith("/b")

class Shop(Base):
    allowed_domains = ["127.0.0.1"]

    @classmethod
    def update_settings(cls, settings):
        super().update_settings(settings)
        if settings["LISTENER"] == "subclass":
            settings.set("DOWNLOADER_MIDDLEWARES", {OffsiteMiddleware: None, ByPath: 50}, "spider")

    async def start(self):
        internals.Engine(self.crawler).start_tasks_on_demand()
        yield Request(SITE + "/")

    def parse(self, response):
        if signal := getattr(signals, self.settings["LISTENER"], None):
            self.crawler.signals.connect(self.hear, signal)
        record("quiet", internals._only_listener(self.crawler) is not None)
        for url in ["/a", "/b", "/a", OTHER + "/c", OTHER + "/d"]:
            yield response.follow(url, self.count)
        yield Request(OTHER + "/e", self.count, meta={"allow_offsite": True})

    def hear(self, request):
        record("heard", request.url[-1])

    def count(self, response):
        yield {"name": response.url[-1]}
"""


@pytest.mark.crawl
@pytest.mark.parametrize(
    ("listener", "heard", "fetched"),
    [
        ("none", "", "abe"),
        ("request_scheduled", "abacde", "abe"),
        ("request_dropped", "a", "abe"),
        ("subclass", "", "ae"),
    ],
)
def test_signals_are_spared_only_if_nobody_would_hear(
    project, site, other_site, listener, heard, fetched
):
    for path in ("/", "/a", "/b"):
        site.page(path)
    other_site.page("/e")
    project.settings = {"ADDONS": {}, "LISTENER": listener}
    run = project.crawl(f"OTHER = {other_site.url!r}{SCHEDULED}")
    assert run.events("quiet") == [listener == "none"], "Scrapy has changed who hears of requests"
    assert "".join(run.events("heard")) == heard
    assert sorted(item["name"] for item in run.items) == list(fetched)
    assert run.stats["offsite/filtered"] == 5 - len(fetched)
    assert run.stats["dupefilter/filtered"] == 1


FAILING_START = """
from scrapy_fedfresh.crawl import scrapy_internals as internals

class Slow:
    async def process_item(self, item):
        await internals.sleep(0.2)
        return item

class Shop(Base):
    custom_settings = {"ITEM_PIPELINES": {Slow: 1}}

    async def start(self):
        # The item's end wakes no engine, which would wait 5 s.
        wake = internals.Engine(self.crawler).wake
        self.crawler.signals.connect(wake, scrapy.signals.item_scraped, weak=False)
        yield {"name": "first"}
        raise ValueError
"""


@pytest.mark.crawl
@pytest.mark.core
def test_a_start_that_raises_keeps_its_items_and_does_not_finish(project):
    run = project.crawl(FAILING_START, fails=None, errors=True)
    assert run.items == [{"name": "first"}]
    assert run.stats["finish_reason"] == "start_error"


@pytest.mark.parametrize("kind", [ProtegoRobotParser, PythonRobotParser])
def test_a_crawl_delay_is_read_for_its_agent(kind):
    parser = kind(b"User-agent: shop\nCrawl-delay: 3\nDisallow: /a\n", None)
    assert internals.crawl_delay_s(parser, b"shop") == 3
    assert internals.crawl_delay_s(parser, "other") == 0


def test_requests_without_a_callback_go_to_parse():
    spider = type("Shop", (Spider,), {"name": "shop", "parse": lambda self, response: "parsed"})()
    assert getattr(spider, internals.DEFAULT_CALLBACK)(None) == "parsed"


def test_the_spider_classes_have_the_callbacks_that_may_be_stored():
    known = {name for cls in (CrawlSpider, CSVFeedSpider, SitemapSpider) for name in dir(cls)}
    assert not internals.SPIDER_CALLBACKS - known, "Scrapy has renamed these callbacks"


def test_a_rule_is_found_by_the_meta_of_its_requests():
    class Shop(CrawlSpider):
        name = "shop"
        rules = (Rule(LinkExtractor(allow="sale")), Rule(LinkExtractor(), callback="product"))

        def product(self, response):
            """A rule's callback."""

    spider = Shop()
    page = HtmlResponse("http://shop.example/", body=links_html(["/a"]), encoding="utf-8")
    [request] = spider._requests_to_follow(page)
    assert (request.callback.__name__, request.errback.__name__) == internals.RULE_METHODS
    assert internals.compiled_rules(spider)[request.meta["rule"]].callback == spider.product
    assert request.meta == internals.rule_meta(spider, 1) | {"link_text": request.meta["link_text"]}


def test_sitemap_requests_are_recognised():
    urls = ["http://shop.example/sitemap.xml"]
    spider = SitemapSpider.from_crawler(Crawler(SitemapSpider), name="shop", sitemap_urls=urls)
    with pytest.raises(StopIteration) as first:
        anext(spider.start()).send(None)
    assert internals.is_sitemap_request(spider, first.value.value)
    assert not internals.is_sitemap_request(spider, Request("http://shop.example/"))


def test_a_proxy_from_the_environment_is_marked(monkeypatch):
    monkeypatch.setenv("http_proxy", "http://user:secret@127.0.0.1:9")
    monkeypatch.setenv("no_proxy", "")
    request = Request("http://shop.example/")
    HttpProxyMiddleware().process_request(request)
    assert internals.PROXY_FROM_ENVIRONMENT in request.meta
    assert request.meta.keys() - internals.PRIVATE_META == {"proxy"}, "Scrapy adds other meta"


def test_an_item_is_taken_apart_and_rebuilt_without_its_constructor():
    class Product(Item):
        name = Field()

    assert internals.item_state(Product(name="a")) == ({"name": "a"}, set())
    assert internals.item_without_init(Product, {"name": "a"}) == Product(name="a")


def test_feed_uris_are_filled_in():
    assert internals.apply_uri_params("%(name)s.jl", {"name": "shop"}) == "shop.jl"
