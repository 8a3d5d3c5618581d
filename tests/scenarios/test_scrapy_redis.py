"""A scrapy-redis project that has swapped its SCHEDULER for the add-on."""

import json

import pytest

from tests.harness.shop import catalogue, offer, offers

pytestmark = pytest.mark.crawl

TYPICAL = {
    "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
    "SCHEDULER_PERSIST": False,
    "SCHEDULER_FLUSH_ON_START": True,
    "SCHEDULER_QUEUE_CLASS": "scrapy_redis.queue.PriorityQueue",
    "SCHEDULER_IDLE_BEFORE_CLOSE": 10,
    "ITEM_PIPELINES": {"scrapy_redis.pipelines.RedisPipeline": 300},
    # RedisPipeline needs Twisted's threads.
    "TWISTED_REACTOR_ENABLED": True,
}
# A RedisSpider reads seeds when the engine is idle, which it checks only every 5 s.
PROMPT = """
from scrapy.core.engine import ExecutionEngine
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import Rule
from scrapy_redis.spiders import RedisCrawlSpider, RedisSpider

ExecutionEngine._SLOT_HEARTBEAT_INTERVAL = 0.2
"""
SPIDER = f"""{PROMPT}
class Shop(RedisSpider):
    name = "shop"

    def parse(self, response):
        yield from response.follow_all(css="a")
        if response.css(".price"):
            yield product(response)
"""
CRAWL_SPIDER = f"""{PROMPT}
class Shop(RedisCrawlSpider):
    name = "shop"
    rules = [Rule(LinkExtractor(), callback="detail")]

    def detail(self, response):
        yield product(response)
"""


@pytest.fixture(params=["sqlite", "redis"])
def client(request, project, redis_server):
    project.settings = TYPICAL | redis_server.settings | {"FEDFRESH_STORE": request.param}
    return redis_server.client


def piped(client):
    return [json.loads(item) for item in client.lrange("shop:items", 0, -1)]


@pytest.mark.parametrize("spider", [SPIDER, CRAWL_SPIDER], ids=["plain", "rules"])
def test_seeds_are_crawled_items_are_piped_and_other_keys_are_untouched(
    site, project, redis_server, client, spider
):
    site.shop(catalogue(5))
    client.zadd("shop:requests", {"an old request": 0})
    client.sadd("shop:dupefilter", "an old fingerprint")
    with redis_server.capture() as commands:
        client.rpush("shop:start_urls", json.dumps({"url": site.url + "/"}))
        run = project.start(spider)
        run.wait_until(lambda: len(run.items) == 5).stop()
    assert sorted(piped(client), key=str) == offers(catalogue(5))
    assert sorted(run.paths) == ["/", *catalogue(5)]
    named = {word for command in commands for word in command if word.startswith(b"shop:")}
    assert named == {b"shop:start_urls", b"shop:items"}
    others = {key for key in client.scan_iter() if not key.startswith(b"fedfresh:{shop}:")}
    assert others == {b"shop:requests", b"shop:dupefilter", b"shop:items"}


def test_a_known_page_that_is_pushed_again_is_due(site, project, client):
    site.shop({"/a": 1, "/b": 1})
    client.rpush("shop:start_urls", site.url + "/")
    run = project.start(SPIDER)
    run.wait_until(lambda: len(run.items) == 2)
    site.shop({"/a": 2, "/b": 2})
    client.rpush("shop:start_urls", site.url + "/a")
    run.wait_until(lambda: len(run.items) == 3).stop()
    assert sorted(run.paths) == ["/", "/a", "/a", "/b"]

    client.rpush("shop:start_urls", site.url + "/b")
    run = project.crawl(SPIDER, {"MAX_IDLE_TIME_BEFORE_CLOSE": 2})
    assert run.paths == ["/b"]
    assert piped(client)[2:] == [offer("/a", 2), offer("/b", 2)]


def test_a_continuous_spider_revisits_and_still_takes_seeds(site, project, client):
    project.settings |= {"FEDFRESH_MODE": "continuous", "FEDFRESH_MAX_INTERVAL": 0.5}
    site.shop({"/a": 1})
    site.product("/late", 1)
    client.rpush("shop:start_urls", site.url + "/")
    run = project.start(SPIDER)
    run.wait_until(lambda: run.items)
    site.product("/a", 2)
    client.rpush("shop:start_urls", site.url + "/late")
    run.wait_until(lambda: len(run.items) == 3).stop()
    assert run.items == [offer("/a", 1), offer("/a", 2), offer("/late", 1)]


def test_seeds_are_read_while_revisits_keep_the_spider_busy(site, project, client):
    project.settings |= {"FEDFRESH_MODE": "continuous", "FEDFRESH_MAX_INTERVAL": 0}
    site.shop(catalogue(40), delay_s=0.1)
    site.product("/late", 1)
    client.rpush("shop:start_urls", site.url + "/")
    run = project.start(
        "from scrapy_fedfresh.components import redis_seeds as seeds\nseeds.INTERVAL_S = 0.5"
        + SPIDER
    )
    run.wait_until(lambda: len(run.hits) > 60)
    client.rpush("shop:start_urls", site.url + "/late")
    run.wait_until(lambda: run.visits("/late") or len(run.hits) > 1000).stop()
    assert run.visits("/late")


def test_a_spider_that_waits_for_seeds_outlives_redis(site, project, redis_server, client):
    site.shop({"/a": 1})
    site.product("/late", 1)
    client.rpush("shop:start_urls", site.url + "/")
    spider = f"""{SPIDER}
    def spider_idle(self):
        record("idle after", self.crawler.stats.get_value("item_scraped_count"))
        super().spider_idle()
"""
    run = project.start(spider)
    run.wait_until(lambda: 1 in run.events("idle after"))
    redis_server.stop()
    run.wait_until(lambda: run.lines("WARNING", "Cannot read seeds"))
    redis_server.start()
    client.rpush("shop:start_urls", site.url + "/late")
    run.wait_until(lambda: offer("/late", 1) in run.items).stop()


def test_seeds_that_cannot_be_read_never_give_a_finished_crawl(project, make_redis_server):
    server = make_redis_server(password="open-sesame")
    project.settings["REDIS_URL"] = server.url.replace("open", "shut")
    refused = project.crawl(SPIDER, fails=True)
    server.stop()
    impatient = (
        "from scrapy_fedfresh.components import redis_seeds as seeds\nseeds.PATIENCE_S = 0.5"
        + SPIDER
    )
    for run in (refused, project.crawl(impatient, fails=True)):
        assert run.stats["finish_reason"] == "fedfresh_error"
        assert run.lines("ERROR", "Cannot read seeds")
        assert "sesame" not in run.log
