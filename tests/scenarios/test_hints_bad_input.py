"""Sitemaps as sites really publish them."""

import gzip

import pytest

from tests.harness.shop import SHOP, offers
from tests.harness.sitemaps import LONG_AGO, DatedShop, index, serve, urlset

pytestmark = pytest.mark.crawl


@pytest.fixture(autouse=True)
def hinted(site, project):
    project.settings = {
        "FEDFRESH_MIN_INTERVAL": 0,
        "FEDFRESH_HINT_URLS": [site.url + "/sitemap.xml"],
    }


def problems(run):
    prefix = "fedfresh/hints/problems/"
    return {key.removeprefix(prefix): n for key, n in run.stats.items() if key.startswith(prefix)}


def test_a_sitemap_breaks_in_several_ways_and_then_mends(site, project):
    shop = DatedShop(site, 40)
    project.crawl(SHOP)

    site.page("/sitemap.xml", "<html><body>Back soon</body></html>")
    run = project.crawl(SHOP)
    assert problems(run) == {"not_a_listing": 1}
    assert run.lines("WARNING", "error page")

    site.page("/sitemap.xml", status=404)
    assert problems(project.crawl(SHOP)) == {"unavailable": 1}

    shop.change({"/p019": 2})
    whole = urlset(shop.dates)
    serve(site, "/sitemap.xml", "\ufeff\n\n" + whole[: whole.index("/p025")])
    run = project.crawl(SHOP, {"FEDFRESH_BUDGET": "4/day"})
    assert problems(run) == {"truncated": 1}
    assert run.items == offers({"/p019": 2})


@pytest.mark.parametrize("packed", [True, False])
def test_reading_stops_at_50_mb(site, project, packed):
    shop = DatedShop(site, 3)
    body = urlset(shop.dates).removesuffix("</urlset>").encode() + b" " * 70 * 2**20 + b"</urlset>"
    site.page("/sitemap.xml", gzip.compress(body, 1) if packed else body)
    run = project.crawl(SHOP)
    assert problems(run) == {"too_large" if packed else "unavailable": 1}
    assert run.lines("WARNING", "sitemap or feed")
    assert len(run.items) == 3


def test_an_index_that_loops_is_read_once(site, project):
    DatedShop(site, 3)
    both = dict.fromkeys([site.url + "/sitemap.xml", site.url + "/other.xml"], LONG_AGO)
    serve(site, "/sitemap.xml", index(both))
    serve(site, "/other.xml", index(both))
    run = project.crawl(SHOP)
    assert sorted(path for path in run.paths if "xml" in path) == ["/other.xml", "/sitemap.xml"]
    assert problems(run) == {"loop": 3}
    assert run.lines("WARNING", "loops")


@pytest.mark.parametrize("domains", [["127.0.0.1"], []])
def test_no_hint_leads_off_the_site(site, other_site, project, hits, domains):
    shop = DatedShop(site, 3)
    serve(site, "/map.xml", urlset(shop.dates | {other_site.url + "/page": LONG_AGO}))
    site.redirect("/moved.xml", other_site.url + "/map.xml")
    children = [site.url + "/map.xml", site.url + "/moved.xml", other_site.url + "/map.xml"]
    serve(site, "/sitemap.xml", index(dict.fromkeys(children[:: 1 if domains else 2], LONG_AGO)))
    run = project.crawl(f"Base.allowed_domains = {domains}\n{SHOP}")
    assert problems(run)["offsite"] == 1
    assert "/map.xml" in run.paths
    assert not [hit for hit in hits if hit.site is other_site]


STAMPS_EVERY_RESPONSE = """
class Stamp:
    async def process_spider_output(self, response, result):
        yield {"saw": response.url.rsplit("/", 1)[1]}
        async for output in result:
            yield output


class Shop(Base):
    custom_settings = {"SPIDER_MIDDLEWARES": {Stamp: 500}}

    def parse(self, response):
        return []
"""


@pytest.mark.parametrize("status", [200, 404])
def test_a_spider_middleware_makes_nothing_of_a_source(site, project, status):
    site.page("/", "<p>Home</p>")
    site.page("/sitemap.xml", urlset({site.url + "/": LONG_AGO}), status=status)
    run = project.crawl(STAMPS_EVERY_RESPONSE)
    assert run.visit("/sitemap.xml").status == status
    assert run.items == [{"saw": ""}]


def test_a_source_that_cannot_be_fetched_is_one_warning_and_no_error(site, project):
    shop = DatedShop(site, 5)
    run = project.crawl(SHOP, {"DOWNLOAD_MAXSIZE": len(urlset(shop.dates)) - 1})
    assert problems(run) == {"unavailable": 1}
    assert len(run.lines("WARNING", "cannot be fetched")) == 1
    assert not run.lines("ERROR", "")
    assert run.fetches == {"new": 6}
