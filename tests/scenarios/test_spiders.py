"""Spiders of every usual kind run unchanged."""

import pytest

from tests.harness.shop import SHOP, offer, product_html
from tests.harness.site import Reply

pytestmark = pytest.mark.crawl

RULED = """
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

class Shop(Base, CrawlSpider):
    rules = [
        Rule(LinkExtractor("/book"), "detail", cb_kwargs={"kind": "book"}),
        Rule(LinkExtractor("/film"), "detail", cb_kwargs={"kind": "film"}),
        Rule(LinkExtractor("/shelf")),
    ][::ORDER]

    def detail(self, response, kind):
        yield product(response) | {"kind": kind}
"""


@pytest.mark.core
def test_crawl_spider_pages_keep_their_rules_when_the_rules_are_reordered(site, project):
    project.settings["FEDFRESH_UNLINKED"] = "keep"
    site.links("/", ["/shelf"])
    site.links("/shelf", ["/book", "/film"])
    for price, order in [(1, "1"), (2, "-1")]:
        site.product("/book", price)
        site.product("/film", price)
        assert project.crawl(RULED.replace("ORDER", order)).items == [
            offer("/book", price) | {"kind": "book"},
            offer("/film", price) | {"kind": "film"},
        ]
        site.links("/shelf", ["/"])  # From now on, only the stored requests lead to the products.


def test_a_page_that_leaves_the_sitemap_and_answers_404_is_gone_once(site, project):
    spider = """
    class Shop(scrapy.spiders.SitemapSpider):
        name = "shop"
        sitemap_urls = [SITE + "/sitemap.xml"]

        def parse(self, response):
            yield product(response)
    """

    def publish(prices):
        urls = "".join(f"<url><loc>{site.url}{path}</loc></url>" for path in prices)
        site.page("/sitemap.xml", f"<urlset>{urls}</urlset>", content_type="application/xml")
        site.shop(prices)

    publish({"/a": 1, "/b": 1})
    assert project.crawl(spider).items == [offer("/a", 1), offer("/b", 1)]

    publish({"/a": 2, "/c": 1})
    site.page("/b", status=404)
    runs = [project.crawl(spider) for _ in range(3)]
    assert [run.items for run in runs] == [[offer("/a", 2), offer("/c", 1)], [], []]
    assert [run.signals("page_gone") for run in runs] == [["/b"], [], []]


def test_a_feed_spider_emits_its_changed_rows(site, project):
    spider = """
    class Shop(Base, scrapy.spiders.CSVFeedSpider):
        def parse_row(self, response, row):
            return row
    """
    site.page("/", "name,price\n/a,1\n/b,1\n", content_type="text/csv")
    project.crawl(spider)
    site.page("/", "name,price\n/a,1\n/b,2\n", content_type="text/csv")
    assert project.crawl(spider).items == [offer("/b", 2)]


@pytest.mark.parametrize(
    "passing", ['cb_kwargs={"price": price}', 'meta={**response.meta, "price": price}']
)
def test_a_new_price_passed_from_list_to_detail_makes_the_detail_due(site, project, passing):
    spider = f"""
    class Shop(Base):
        def parse(self, response):
            for link in response.css("a"):
                price = link.css("::text").get()
                yield response.follow(link, self.detail, {passing})

        def detail(self, response, price=None):
            yield offer(response.css("h1::text").get(), price or response.meta["price"])
    """
    project.settings.clear()
    site.shop({"/a": "ask", "/b": "ask"}, etag=True)
    site.page("/", '<a href="/a">1</a> <a href="/b">1</a>')
    project.crawl(spider)

    site.page("/", '<a href="/a">2</a> <a href="/b">1</a>')
    run = project.crawl(spider)
    assert run.paths == ["/", "/a"]
    assert not run.visit("/a").conditional
    assert run.items == [offer("/a", 2)]


@pytest.mark.core
def test_post_pagination_is_walked_again_and_emits_only_changes(site, project):
    spider = """
    class Shop(Base):
        def parse(self, response):
            yield response.follow("/list", self.results, cb_kwargs={"page": 1})

        def results(self, response, page):
            yield product(response)
            if page < 3:
                form, kwargs = {"page": str(page + 1)}, {"page": page + 1}
                yield FormRequest(SITE + "/more", self.results, formdata=form, cb_kwargs=kwargs)
    """
    prices = {"page=2": 1, "page=3": 1}
    site.shop({"/list": 1}, etag=True)
    site.route("/more", lambda hit: Reply(product_html(page := hit.body.decode(), prices[page])))
    assert len(project.crawl(spider).items) == 3

    prices["page=3"] = 2
    run = project.crawl(spider)
    assert not run.visit("/list").conditional
    assert run.items == [offer("page=3", 2)]
    assert run.signals("page_changed") == ["/list"]
    assert run.stats["fedfresh/pages"] == 2


def test_meta_opts_a_post_in_and_a_get_out(site, project):
    project.settings |= {"FEDFRESH_UNLINKED": "keep", "FEDFRESH_WHOLE_RUN": False}
    spider = """
    class Shop(Base):
        def parse(self, response):
            if response.css("a"):
                yield FormRequest(SITE + "/in", formdata={"q": "tea"}, meta={"fedfresh": True})
                yield Request(SITE + "/out", meta={"fedfresh": False})
                yield Request(SITE + "/unfiltered", dont_filter=True)
    """
    site.shop({"/in": 1, "/out": 1, "/unfiltered": 1})
    assert sorted(project.crawl(spider).paths) == ["/", "/in", "/out", "/unfiltered"]
    site.page("/", "<p>Closed</p>")
    run = project.crawl(spider)
    assert sorted(run.paths) == ["/", "/in"]
    assert (run.visit("/in").method, run.visit("/in").body) == ("POST", b"q=tea")


@pytest.mark.core
def test_async_callbacks_and_every_kind_of_item_are_compared(site, project):
    spider = """
    import asyncio, dataclasses
    import attrs

    @dataclasses.dataclass
    class Data:
        name: str
        price: str

    @attrs.define
    class Attrs:
        name: str
        price: str

    class Fields(scrapy.Item):
        name = scrapy.Field()
        price = scrapy.Field()

    class Shop(Base):
        async def parse(self, response):
            for cls in (Data, Attrs, Fields):
                await asyncio.sleep(0.01)
                item = cls(name=cls.__name__, price=None)
                yield response.follow("/" + cls.__name__, self.detail, meta={"item": item})

        async def detail(self, response):
            await asyncio.sleep(0.01)
            cls = type(response.meta["item"])
            return [cls(name=cls.__name__, price=product(response)["price"])]
    """
    names = ["Attrs", "Data", "Fields"]
    for price, emitted in [(1, names), (1, []), (2, names)]:
        site.shop({f"/{name}": price for name in names})
        assert project.crawl(spider).items == [offer(name, price) for name in emitted]


def test_each_set_of_spider_arguments_has_its_own_state(site, project):
    site.shop({"/a": 1})

    def items(*arguments, **settings):
        return project.crawl(SHOP, settings, [f"-a{pair}" for pair in arguments]).items

    assert items("region=eu", "lang=en", "_job=1") == [offer("/a", 1)]
    assert items("region=us", "lang=en") == [offer("/a", 1)]
    assert items("lang=en", "region=eu", "_job=2") == []
    assert project.status("-a", "region=us", "-a", "lang=en")["observations"] == 2
    assert items("region=eu", FEDFRESH_STATE="shared") == [offer("/a", 1)]
    assert items("region=us", FEDFRESH_STATE="shared") == []
