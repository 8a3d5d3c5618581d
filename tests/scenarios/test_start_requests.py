"""Start requests that share a URL with each other or with a link, or that a middleware holds."""

import pytest

from tests.harness.shop import offer, product_html
from tests.harness.site import Reply

pytestmark = pytest.mark.crawl


@pytest.mark.parametrize("header", ["Accept-Language", "User-Agent"])
@pytest.mark.parametrize("path", ["/home", "/moved"])
def test_each_way_of_asking_for_a_start_url_gives_its_items(site, project, header, path):
    spider = f"""
    class Shop(Base):
        async def start(self):
            for value in ("de", "fr"):
                yield Request(SITE + "{path}", headers={{"{header}": value}}, dont_filter=True)

        def parse(self, response):
            yield product(response)
    """
    site.redirect("/moved", "/home")
    site.route("/home", lambda hit: Reply(product_html(hit.headers[header], 1)))
    assert project.crawl(spider).items == [offer("de", 1), offer("fr", 1)]
    assert project.crawl(spider).items == []


def test_start_urls_with_their_own_data_may_end_at_one_url(site, project):
    spider = """
    class Shop(Base):
        async def start(self):
            for name in ("a", "b"):
                yield Request(f"{SITE}/{name}", cb_kwargs={"name": name}, dont_filter=True)

        def parse(self, response, name):
            yield product(response) | {"name": name}
    """
    site.redirect("/a", "/home")
    site.redirect("/b", "/home")
    for price in (1, 2):
        site.product("/home", price, etag=True)
        assert project.crawl(spider).items == [offer("a", price), offer("b", price)]


@pytest.mark.parametrize("start", ["/", "/moved"])
def test_a_link_to_a_start_url_has_its_own_callback_run(site, project, start):
    spider = f"""
    from scrapy.linkextractors import LinkExtractor
    from scrapy.spiders import CrawlSpider, Rule

    class Shop(CrawlSpider):
        name = "shop"
        start_urls = [SITE + "{start}"]
        rules = [Rule(LinkExtractor(), "detail", follow=True)]

        def detail(self, response):
            yield product(response)
    """
    site.redirect("/moved", "/")
    site.page("/a", product_html("/a", 1, '<a href="/">home</a>'), etag=True)
    for price, others in ((1, [offer("/a", 1)]), (2, [])):
        site.page("/", product_html("/", price, '<a href="/a">a</a>'), etag=True)
        assert project.crawl(spider).items == [offer("/", price), *others]
    assert "all agree" in project.command("verify", "shop").stdout


def test_a_request_that_a_middleware_holds_back_for_a_token_gives_its_items(site, project):
    spider = """
    class Auth:
        def process_request(self, request):
            if request.method == "GET" and not Shop.token:
                Shop.held.append(request)
                return Request(SITE + "/token", Shop.got, method="POST", dont_filter=True)

    class Shop(Base):
        token, held = None, []
        custom_settings = {"DOWNLOADER_MIDDLEWARES": {Auth: 543}}

        @classmethod
        def got(cls, response):
            cls.token = response.text
            while cls.held:
                yield cls.held.pop()

        def parse(self, response):
            yield from response.follow_all(css="a", dont_filter=True)
            if response.css("h1"):
                yield product(response)
    """
    site.page("/token", "t")
    for price in (1, 2):
        site.shop({"/a": price})
        assert project.crawl(spider).items == [offer("/a", price)]
