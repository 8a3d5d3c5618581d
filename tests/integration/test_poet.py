"""The real scrapy-poet."""

import pytest

from tests.harness.shop import offer

pytestmark = pytest.mark.crawl

SPIDER = """
import attrs
from web_poet import HttpClient, WebPage, field

@attrs.define
class ProductPage(WebPage[dict]):
    http: HttpClient

    @field
    def name(self):
        return self.css("h1::text").get()

    @field
    async def price(self):
        return (await self.http.get(f"{self.url}/price")).text

class Shop(Base):
    def parse(self, response):
        yield from response.follow_all(css="a", callback=self.parse_product)

    async def parse_product(self, response, page: ProductPage):
        yield await page.to_item()
"""


@pytest.fixture(autouse=True)
def shop(site, project):
    project.settings["ADDONS"] = {"scrapy_poet.Addon": 200, "scrapy_fedfresh.Addon": 300}
    site.links("/", ["/a", "/b"])
    for path in ("/a", "/b"):
        site.page(path, f"<h1>{path}</h1>", etag=True)
        site.page(f"{path}/price", "1", etag=True)


def test_a_price_from_the_http_client_is_not_hidden_by_a_304(site, project):
    assert project.crawl(SPIDER).items == [offer("/a", 1), offer("/b", 1)]
    site.page("/a/price", "2", etag=True)
    assert project.command("verify", "shop", fails=True).status == 3
    assert project.crawl(SPIDER).items == [offer("/a", 2)]
    assert "all agree" in project.command("verify", "shop").stdout


def test_a_request_for_a_page_object_is_scheduled_as_a_page(site, project):
    project.settings = {"ADDONS": project.settings["ADDONS"]}
    project.crawl(SPIDER)
    site.page("/a/price", "2", etag=True)
    project.command("refresh", "shop", f"{site.url}/a")
    run = project.crawl(SPIDER)
    assert run.items == [offer("/a", 2)]
    assert sorted(run.paths) == ["/", "/a", "/a/price"]
