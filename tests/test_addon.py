"""What a project's settings and scripts can do with the add-on."""

import pytest

from tests.harness.shop import SHOP, offer

pytestmark = pytest.mark.crawl

OWN_CRAWLER = """
import scrapy.crawler

class OwnCrawler(scrapy.crawler.Crawler):
    async def crawl_async(self, *a, **kw):
        {body}

scrapy.crawler.CrawlerRunnerBase._create_crawler = lambda self, _: OwnCrawler(Shop, self.settings)
"""
STARTS_ITSELF = """
        self.crawling, self.spider = True, self._create_spider(*a, **kw)
        self._apply_settings()
        on_close = [lambda _: self.stop_async()] if scrapy.version_info < (2, 20) else []
        self.engine = scrapy.core.engine.ExecutionEngine(self, *on_close)
        await self.engine.open_spider_async()
        await self.engine.start_async()
"""


def test_a_crawler_subclass_keeps_a_state_for_each_set_of_arguments(site, project):
    site.shop({"/a": 1})
    spider = SHOP + OWN_CRAWLER.format(body="await super().crawl_async(*a, **kw)")
    for city in ("Oslo", "Lima"):
        assert project.crawl(spider, args=["-a", f"city={city}"]).items == [offer("/a", 1)]
    assert project.crawl(SHOP, args=["-a", "city=Oslo"]).items == []


def test_a_crawler_that_hides_the_arguments_needs_a_named_state(site, project):
    site.shop({"/a": 1})
    spider = SHOP + OWN_CRAWLER.format(body=STARTS_ITSELF.strip())
    run = project.crawl(spider, args=["-a", "city=Oslo"], fails=True)
    assert run.lines("ERROR", "FEDFRESH_STATE")
    assert run.hits == []
    assert project.crawl(spider, {"FEDFRESH_STATE": "oslo"}).items == [offer("/a", 1)]


def test_components_can_be_named_by_their_other_paths(site, project):
    site.shop({"/a": 1})
    project.settings |= {
        "SCHEDULER": "scrapy_fedfresh.crawl.scheduler.Scheduler",
        "EXTENSIONS": {
            "scrapy_fedfresh.crawl.observer.Observer": 90,
            "scrapy_fedfresh.crawl.seeds.SeedReader": None,
            "scrapy_fedfresh.crawl.sync.Sync": None,
        },
        "DOWNLOADER_MIDDLEWARES": {"scrapy_fedfresh.crawl.wire.WireMiddleware": 995},
        "SPIDER_MIDDLEWARES": {"scrapy_fedfresh.crawl.output.OutputMiddleware": 5},
    }
    run = project.crawl(SHOP)
    assert run.items == [offer("/a", 1)]
    assert run.log.count("OutputMiddleware") == run.log.count("WireMiddleware") == 1
    assert "PolitenessMiddleware" not in run.log
    assert project.crawl(SHOP).items == []
