"""The spider decides what a response means, and its other components work as under stock Scrapy."""

import pytest

from tests.harness.shop import SHOP, catalogue, offer, offers

pytestmark = pytest.mark.crawl

#: A product that does not answer 200 has its status, or "down", for a price.
TOLERANT = """
from urllib.parse import urlparse

class Shop(Base):
    handle_httpstatus_list = HANDLED

    def parse(self, response):
        yield from response.follow_all(css="a", callback=self.detail, errback=ERRBACK)

    def detail(self, response):
        price = response.css(".price::text").get(response.status)
        yield offer(urlparse(response.url).path, price)

    def failed(self, failure):
        response = getattr(failure.value, "response", None)
        yield offer(urlparse(failure.request.url).path, response.status if response else "down")
"""


def tolerant(handled=(), errback=None):
    return TOLERANT.replace("HANDLED", str(list(handled))).replace("ERRBACK", str(errback))


def serve_with_etags(site, prices):
    site.shop(prices, etag=True)
    site.links("/", prices, etag=True)


@pytest.mark.core
def test_a_post_start_request_emits_only_what_changed_even_as_a_step(site, project):
    spider = """
    class Shop(Base):
        async def start(self):
            yield FormRequest(SITE + "/search", formdata={"q": "tea"})
            yield FormRequest(SITE + "/offer", formdata={"q": "tea"}, meta={"fedfresh": False})

        def parse(self, response):
            for name, price in response.json().items():
                yield offer(name, price)
    """
    site.page("/offer", '{"z": 1}', content_type="application/json")
    for price, expected in [(1, dict.fromkeys("abcdez", 1)), (1, {}), (2, {"a": 2})]:
        found = f'{{"a": {price}, "b": 1, "c": 1, "d": 1, "e": 1}}'
        site.page("/search", found, content_type="application/json")
        assert project.crawl(spider).items == offers(expected)


@pytest.mark.core
def test_a_handled_status_reaches_the_callback_with_or_without_a_body(site, project):
    spider, statuses = tolerant(handled=[302, 404]), {"/empty": 204, "/missing": 404, "/moved": 302}
    serve_with_etags(site, dict.fromkeys(statuses, 1))
    project.crawl(spider)

    site.page("/empty", status=204)
    site.page("/missing", "Out of stock", status=404)
    site.redirect("/moved", "/")
    assert project.stock(spider).items == offers(statuses)
    assert project.crawl(spider).items == offers(statuses)
    run = project.crawl(spider)
    assert (run.items, run.fetches, run.signals("page_gone")) == ([], {"unchanged": 4}, [])


def test_the_items_of_an_errback_are_the_items_of_its_page(site, project):
    spider = tolerant(errback="self.failed")
    failures = {"/broken": 500, "/cut": "down", "/missing": 404}
    prices = dict.fromkeys(failures, 1)
    project.settings["RETRY_ENABLED"] = False
    serve_with_etags(site, prices)
    project.crawl(spider)

    site.page("/broken", "Sorry", status=500)
    site.hang_up("/cut")
    site.page("/missing", status=404)
    assert project.stock(spider).items == offers(failures)
    assert project.crawl(spider).items == offers(failures)
    assert project.crawl(spider).items == []

    serve_with_etags(site, prices)
    assert project.crawl(spider).items == offers(prices)


def test_autothrottle_speeds_up_on_304s(site, project):
    spider = (
        SHOP
        + """
    def closed(self, reason):
        for slot in self.crawler.engine.downloader.slots.values():
            record("delay_s", slot.delay)
"""
    )
    serve_with_etags(site, catalogue(14))
    project.crawl(spider)
    run = project.crawl(spider, {"AUTOTHROTTLE_ENABLED": True, "AUTOTHROTTLE_START_DELAY": 0.5})
    assert [hit.status for hit in run.hits] == [304] * 15
    [delay_s] = run.events("delay_s")
    assert delay_s < 0.5


def test_a_proxy_middleware_takes_no_304_for_a_ban(site, project):
    spider = (
        SHOP
        + """
class Bans:
    def process_response(self, request, response):
        tries = request.meta.get("tries", 0)
        if (response.status == 200 and response.body) or tries == 5:
            return response
        return request.replace(dont_filter=True, meta=request.meta | {"tries": tries + 1})
"""
    )
    project.settings["DOWNLOADER_MIDDLEWARES"] = {"shop_spider.Bans": 620}
    serve_with_etags(site, catalogue(3))
    project.crawl(spider)
    run = project.crawl(spider)
    assert [hit.status for hit in run.hits] == [304] * 4
    assert run.fetches == {"unchanged": 4}


def test_unchanged_pages_do_not_count_as_pages_without_items(site, project):
    project.settings |= {"CLOSESPIDER_PAGECOUNT_NO_ITEM": 10, "CONCURRENT_REQUESTS": 2}
    prices = catalogue(60)
    serve_with_etags(site, prices)
    project.crawl(SHOP)
    for etag in (True, False):
        site.shop(prices, etag=etag)
        run = project.crawl(SHOP)
        assert (sorted(run.paths), run.items) == (["/", *prices], [])
        assert run.stats["finish_reason"] == "finished"


def test_a_request_scheduled_handler_sees_only_real_requests_and_can_veto_a_revisit(site, project):
    spider = (
        SHOP
        + """
class Veto:
    @classmethod
    def from_crawler(cls, crawler):
        veto = cls()
        veto.url = crawler.settings["VETO"]
        crawler.signals.connect(veto.scheduled, scrapy.signals.request_scheduled)
        return veto

    def scheduled(self, request):
        record("scheduled", request.url)
        if request.url == self.url:
            raise scrapy.exceptions.IgnoreRequest
"""
    )
    project.settings["DOWNLOADER_MIDDLEWARES"] = {"shop_spider.Veto": 1}
    serve_with_etags(site, {"/a": 1, "/b": 1})
    project.crawl(spider)

    serve_with_etags(site, {"/a": 2, "/b": 2})
    run = project.crawl(spider, {"VETO": site.url + "/b"})
    assert (sorted(run.paths), run.items) == (["/", "/a"], [offer("/a", 2)])
    assert set(run.signals("scheduled")) == {"/", "/a", "/b"}
    assert project.crawl(spider).items == [offer("/b", 2)]
