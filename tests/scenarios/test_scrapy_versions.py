"""What differs between the supported versions of Scrapy. Each test holds on all of them."""

import pytest

from scrapy_fedfresh.crawl.scrapy_internals import SINCE_2_20
from tests.harness.shop import SHOP, catalogue, offer, offers, product_html
from tests.harness.site import Reply

pytestmark = [pytest.mark.crawl, pytest.mark.core]

RETRYING = """
from scrapy.downloadermiddlewares.retry import get_retry_request

class Shop(Base):
    def parse(self, response):
        yield from response.follow_all(css="a", callback=self.product)

    def product(self, response):
        if response.css(".price"):
            yield product(response)
        else:
            yield get_retry_request(response.request, spider=self)
"""


def test_retries_and_errors_use_nothing_that_is_deprecated(project, site):
    replies = iter([Reply(status=503), Reply("Wait"), Reply(product_html("/a", 1))])
    site.links("/", ["/a"])
    site.route("/a", lambda hit: next(replies))
    run = project.crawl(RETRYING)
    assert run.items == [offer("/a", 1)]
    assert "DeprecationWarning" not in run.log


def test_a_sitemap_spider_finds_the_sitemaps_of_robots_txt_beside_its_own(project, site):
    site.page("/robots.txt", f"Sitemap: {site.url}/b.xml", content_type="text/plain")
    for name in "ab":
        sitemap = f"<urlset><url><loc>{site.url}/{name}</loc></url></urlset>"
        site.page(f"/{name}.xml", sitemap, content_type="text/xml")
        site.product(f"/{name}", 1)
    spider = """
    class Shop(scrapy.spiders.SitemapSpider):
        name = "shop"
        sitemap_urls = [SITE + "/robots.txt", SITE + "/a.xml"]

        def parse(self, response):
            yield product(response)
    """
    project.settings["ROBOTSTXT_OBEY"] = True
    assert sorted(item["name"] for item in project.crawl(spider).items) == ["/a", "/b"]
    site.product("/b", 2)
    assert project.crawl(spider).items == [offer("/b", 2)]


def test_a_forbidden_start_page_is_no_error(project, site):
    site.page("/robots.txt", "User-agent: *\nDisallow: /", content_type="text/plain")
    run = project.crawl(SHOP, {"ROBOTSTXT_OBEY": True})
    assert (run.paths, run.stats["finish_reason"]) == (["/robots.txt"], "finished")


@pytest.mark.parametrize(
    "settings",
    [
        {"FEEDS": {"out.jl": {"format": "jl", "mode": "overwrite"}}},
        {"FEEDS": {"out.jl": {"format": "jl"}}, "FEED_MODE": "overwrite"},
        {"FEEDS": {"out.jl": {"format": "jl", "mode": "create"}}},
    ],
    ids=["overwrite", "FEED_MODE", "create"],
)
def test_no_feed_mode_loses_items(project, site, settings):
    site.shop({"/a": 1})
    project.crawl(SHOP, settings)
    site.shop({"/a": 2})
    # Scrapy 2.19 knows no modes, and appends.
    project.crawl(SHOP, settings, fails=SINCE_2_20)
    project.crawl(SHOP, args=["-o", "out.jl"])
    assert project.feed("out.jl") == [offer("/a", 1), offer("/a", 2)]


def test_a_stored_request_keeps_the_meta_of_its_rule(project, site):
    spider = """
    from scrapy.spiders import CrawlSpider, Rule

    class Shop(Base, CrawlSpider):
        rules = [Rule(callback="product")]
        rules[0].name = "products"

        def product(self, response):
            record("rule", response.meta.get("rule_name"))
            yield product(response)
    """
    site.shop({"/a": 1}, etag=True)
    stock = project.stock(spider)
    project.crawl(spider)
    site.shop({"/a": 2}, etag=True)
    assert project.crawl(spider).events("rule") == stock.events("rule") != []


def test_responses_are_let_go_so_that_their_size_does_not_stall_the_crawl(project, site):
    prices = catalogue(30)
    site.shop(prices)
    project.settings |= {"RESPONSE_MAX_ACTIVE_SIZE": 3000, "FEDFRESH_ITEM_KEY": ["name"]}
    for expected in (offers(prices), []):
        run = project.crawl(SHOP)
        assert len(run.items) == len(expected)
        assert run.stats.get("request_backout_seconds/response_max_active_size", 0) < 4


def test_a_url_with_a_password_is_fetched_as_by_stock(project, site):
    spider = """
    class Shop(Base):
        start_urls = [SITE.replace("//", "//user:secret@") + "/a"]

        def parse(self, response):
            yield product(response)
    """

    def outcome(run):
        return run.items, [hit.headers["Authorization"] for hit in run.hits]

    for price in (1, 2):
        site.product("/a", price)
        # Scrapy 2.19 cannot download it.
        stock = project.stock(spider, errors=not SINCE_2_20)
        assert stock.items == [offer("/a", price)] * SINCE_2_20
        assert outcome(project.crawl(spider, errors=not SINCE_2_20)) == outcome(stock)


DELAYING = """
import time

class Shop(Base):
    def parse(self, response):
        self.yielded_at = time.time()
        for url in sorted(response.css("a::attr(href)").getall()):
            meta = {"delay": float(self.delay)} if url == "/a" else {}
            yield response.follow(url, self.product, meta=meta)

    def product(self, response):
        keys = sorted(key for key in response.meta if "delay" in key)
        record("seen", [response.url[-2:], time.time() - self.yielded_at >= 0.6, keys])
        yield product(response)
"""


@pytest.mark.parametrize("whole", [True, False])
def test_a_fetch_takes_its_requests_delay_and_holds_up_no_other(project, site, whole):
    site.shop({"/a": 1, "/b": 1})
    project.settings |= {"CONCURRENT_REQUESTS_PER_DOMAIN": 1, "FEDFRESH_WHOLE_RUN": whole}
    seen = project.crawl(DELAYING, args=["-a", "delay=0.6"]).events("seen")
    # Scrapy 2.19 knows no such key.
    assert ["/a", True, ["delayed"]] in seen or not SINCE_2_20
    assert [path for path, *_ in seen] == (["/b", "/a"] if SINCE_2_20 else ["/a", "/b"])


def test_a_reuse_takes_no_delay_and_a_new_delay_is_no_change(project, site):
    spider = DELAYING.replace("self.delay", "self.settings['WAIT']")
    site.shop({"/a": 1})
    project.settings["FEDFRESH_RULES"] = [{"match": "/a$", "min_interval": "1d"}]
    project.crawl(spider, {"WAIT": 0.01})
    run = project.crawl(spider, {"WAIT": 20 if SINCE_2_20 else 0.01})
    assert "/a" not in run.paths
    assert run.events("seen") == [["/a", False, ["delayed" if SINCE_2_20 else "delay"]]]
