"""Every version is delivered at least once, whatever fails on the way."""

import pytest

from tests.harness.shop import SHOP, catalogue, offer, offers

pytestmark = pytest.mark.crawl

# The fault is chosen by a setting, as an edit to the spider would itself skip the validators.
FRAGILE = """
from scrapy.exceptions import DropItem
from scrapy.extensions.feedexport import BlockingFeedStorage

class Pipeline:
    @classmethod
    def from_crawler(cls, crawler):
        pipeline = cls()
        pipeline.fault = crawler.settings["FAULT"]
        return pipeline

    def process_item(self, item):
        if self.fault == "pipeline":
            raise RuntimeError("the database is away")
        if self.fault == "drop":
            raise DropItem("not wanted")
        return item

class Bucket(BlockingFeedStorage):
    def __init__(self, uri, *, feed_options=None):
        self.uri = uri

    def _store_in_thread(self, file):
        with file:
            if self.uri.endswith("broken"):
                raise OSError("the bucket is away")
            file.seek(0)
            record("upload", file.read().decode())

class Shop(Base):
    custom_settings = {"ITEM_PIPELINES": {Pipeline: 100}, "FEED_STORAGES": {"bucket": Bucket}}

    def parse(self, response):
        yield from response.follow_all(css="a", callback=self.detail)

    def detail(self, response):
        if self.settings["FAULT"] == "callback":
            raise RuntimeError("the layout is new")
        yield product(response)
"""


@pytest.mark.parametrize("fault", [pytest.param("callback", marks=pytest.mark.core), "pipeline"])
def test_a_version_lost_to_an_exception_is_fetched_again_without_validators(site, project, fault):
    site.shop({"/a": 1}, etag=True)
    project.crawl(FRAGILE)
    site.product("/a", 2, etag=True)
    assert project.crawl(FRAGILE, {"FAULT": fault}, errors=True).items == []

    run = project.crawl(FRAGILE)
    assert not run.visit("/a").conditional
    assert run.items == [offer("/a", 2)]


def test_an_item_dropped_on_purpose_is_offered_again_until_it_is_taken(site, project):
    site.shop({"/a": 1})
    assert project.crawl(FRAGILE, {"FAULT": "drop"}).stats["item_dropped_count"] == 1
    assert project.crawl(FRAGILE).items == [offer("/a", 1)]
    assert project.crawl(FRAGILE).items == []


def test_items_are_emitted_again_until_a_remote_feed_has_stored_them(site, project):
    def crawl(bucket, **expectations):
        feeds = {f"bucket://{bucket}": {"format": "jsonlines"}}
        return project.crawl(FRAGILE, {"FEEDS": feeds}, **expectations)

    site.shop({"/a": 1}, etag=True)
    assert crawl("broken", fails=None, errors=True).events("upload") == []
    assert crawl("first").events("upload") == ['{"name": "/a", "price": "1"}\n']
    assert crawl("second").items == []


@pytest.mark.parametrize("requests_before", [1, 10, pytest.param(150, marks=pytest.mark.core)])
def test_kill_9_loses_nothing_and_repeats_little(site, project, requests_before):
    project.settings = {"CONCURRENT_REQUESTS": 4}
    prices = catalogue(170)
    site.shop(prices, etag=True, delay_s=0.05)
    feed = ["-o", "items.jsonl"]
    killed = project.start(SHOP, args=feed)
    killed.wait_until(lambda: len(killed.hits) >= requests_before).kill()

    restarted = project.crawl(SHOP, {"CONCURRENT_REQUESTS": 16}, feed)
    assert {item["name"] for item in killed.items + restarted.items} == set(prices)
    assert {item["name"] for item in project.feed("items.jsonl")} == set(prices)
    # Under a second's work at full speed. It is counted in requests, since a process may stall.
    settled = set(killed.paths[:-60])
    assert settled & set(restarted.paths) <= {"/"}


def test_a_run_that_is_closed_early_leaves_the_rest_for_the_next(site, project):
    project.settings = {"CONCURRENT_REQUESTS": 2}
    prices = catalogue(30)
    site.shop(prices, delay_s=0.02)
    first = project.crawl(SHOP, {"CLOSESPIDER_ITEMCOUNT": 3})
    assert len(first.items) < len(prices)
    site.links("/", [])
    rest = project.crawl(SHOP)
    assert sorted(first.items + rest.items, key=lambda item: item["name"]) == offers(prices)


def test_a_page_that_changes_back_after_a_crash_in_mid_delivery_is_emitted_again(site, project):
    spider = (
        SHOP
        + """
class Stall:
    async def process_item(self, item):
        if item["price"] == "2":
            record("stalled", item)
            await scrapy.utils.asyncio.sleep(60)
        return item
"""
    )
    project.settings["ITEM_PIPELINES"] = {"shop_spider.Stall": 1}
    site.shop({"/a": 1}, etag=True)
    project.crawl(spider)
    site.product("/a", 2, etag=True)
    run = project.start(spider)
    run.wait_until(lambda: run.events("stalled")).kill()

    site.product("/a", 1, etag=True)
    run = project.crawl(spider)
    assert not run.visit("/a").conditional
    assert run.items == [offer("/a", 1)]


def test_items_that_waited_for_a_failed_commit_do_not_go_out(site, project, state):
    spider = """
from scrapy_fedfresh.errors import StateError
from scrapy_fedfresh.components.observer import crawl_of

class Shop(Base):
    def parse(self, response):
        yield from response.follow_all(css="a", callback=self.detail)

    def detail(self, response):
        if self.settings.getbool("FAULT"):
            crawl_of(self.crawler).coordinator.store.commit = self.refuse
        yield product(response)

    def refuse(self, batch):
        raise StateError("The disk is full.")
"""
    site.shop({"/a": 1})
    assert project.crawl(spider).items == [offer("/a", 1)]
    site.product("/a", 2)
    assert project.crawl(spider, {"FAULT": True}, fails=True).items == []
    site.product("/a", 1)
    assert project.crawl(spider).items == []
