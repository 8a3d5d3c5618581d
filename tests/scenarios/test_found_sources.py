"""Real crawls of sites whose sitemaps and feeds no setting names."""

import json
import time

import pytest

from scrapy_fedfresh.model.columns import Hint
from scrapy_fedfresh.storage.old_sources import stored_sources
from tests.harness.shop import SHOP, catalogue, links_html, offers, product_html
from tests.harness.site import Reply
from tests.harness.sitemaps import BY_SITEMAP, LONG_AGO, DatedShop, index, iso, serve, urlset
from tests.harness.workers import crawl_together, items_of, shared, sqlite_state

pytestmark = pytest.mark.crawl

LAST = {"/p019": 2}
SMALL = {"FEDFRESH_BUDGET": "6/day"}


@pytest.fixture(autouse=True)
def obeys_robots(project):
    project.settings = {"FEDFRESH_MIN_INTERVAL": 0, "ROBOTSTXT_OBEY": True}


def name_sitemaps(site, *paths, rules=""):
    lines = "".join(f"Sitemap: {path if '://' in path else site.url + path}\n" for path in paths)
    site.page("/robots.txt", f"User-agent: *\n{rules}\n{lines}", content_type="text/plain")


def advertising(html, *feeds, kind="application/rss+xml"):
    links = "".join(f'<link rel="alternate" type="{kind}" href="{feed}">' for feed in feeds)
    return html.replace("<body>", f"<head>{links}</head><body>")


def faults(project):
    """Return, by path, why each found source was dropped, or nothing for one in use."""
    with sqlite_state(project) as store:
        found = sorted((x.url, x.fault) for x in stored_sources(store) if x.was_found)
    return {url.removeprefix(project.site.url): fault for url, fault in found}


def vouched(project):
    with sqlite_state(project) as store:
        hints = [pages["hint"][pages["channel"] == 0] for pages in store.pages()]
        return sum(int((hint & Hint.VOUCHED > 0).sum()) for hint in hints)


def sources(run):
    return [path for path in run.paths if "map" in path or "feed" in path]


def test_a_sitemap_in_robots_txt_is_used_until_that_is_turned_off(site, project):
    shop = DatedShop(site, 20)
    name_sitemaps(site, "/sitemap.xml")
    first = project.crawl(SHOP, {"FEDFRESH_MAX_PAGES": 21})
    assert (first.fetches, first.paths[-1]) == ({"new": 21}, "/sitemap.xml")
    assert (faults(project), vouched(project)) == ({"/sitemap.xml": ""}, 20)

    shop.change(LAST)
    run = project.crawl(SHOP, SMALL)
    assert (run.items, run.paths[:2]) == (offers(LAST), ["/robots.txt", "/sitemap.xml"])

    named = project.crawl(SHOP, {"FEDFRESH_HINT_URLS": [site.url + "/sitemap.xml"]})
    assert (sources(named), faults(project)) == (["/sitemap.xml"], {"/sitemap.xml": "duplicate"})


def test_turning_it_off_drops_found_sources(site, project):
    DatedShop(site, 10)
    name_sitemaps(site, "/sitemap.xml")
    project.crawl(SHOP)
    assert sources(project.crawl(SHOP, {"FEDFRESH_AUTO_HINTS": False})) == []
    assert (faults(project), vouched(project)) == ({"/sitemap.xml": "turned_off"}, 0)


def test_a_json_feed_is_found_among_a_comment_feed_for_every_page(site, project):
    project.settings["ROBOTSTXT_OBEY"] = False
    paths = list(catalogue(40))
    dates = dict.fromkeys(paths[10:20], LONG_AGO)

    def feed(hit):
        items = [{"id": x, "url": x, "date_modified": iso(at)} for x, at in dates.items()]
        return Reply(json.dumps({"version": "https://jsonfeed.org/version/1.1", "items": items}))

    site.route("/feed.json", feed)
    site.page("/", advertising(links_html(paths), "feed.json", kind="application/feed+json"))
    for path in paths:
        site.page(path, advertising(product_html(path, 1), f"{path}/feed"))
        serve(site, f"{path}/feed", f"<rss><item><link>{site.url}{path}#c1</link></item></rss>")
    first = project.crawl(SHOP)
    assert "/robots.txt" not in first.paths
    assert sources(first)[0] == "/feed.json"
    assert sorted(faults(project).values()) == ["", *["unrelated"] * 3]

    site.product("/p019", 2)
    dates["/p019"] = time.time()
    run = project.crawl(SHOP, SMALL)
    assert (run.items, sources(run)) == (offers(LAST), ["/feed.json"])


def test_an_index_of_5000_sitemaps_costs_a_few_readings_and_keeps_the_useful_one(site, project):
    shop = DatedShop(site, 40)
    name_sitemaps(site, "/sitemap.xml")
    children = [f"/map-news-{n}.xml" for n in range(5000)] + ["/map-p.xml"]
    serve(site, "/sitemap.xml", index({site.url + path: LONG_AGO for path in children}))
    serve(site, "/map-p.xml", urlset(shop.dates))
    first = project.crawl(SHOP)
    assert len(sources(first)) <= 6
    assert [path for path, fault in faults(project).items() if not fault] == [
        "/map-p.xml",
        "/sitemap.xml",
    ]
    assert sources(project.crawl(SHOP)) == ["/sitemap.xml"]


def test_bad_sources_are_dropped_quietly_and_tried_again_only_much_later(site, other_site, project):
    site.shop(catalogue(100))
    urls = [site.url + path for path in catalogue(100)]
    site.page("/map-busy", status=503, headers={"Retry-After": "3600"})
    site.page("/map-html", "<html>Hello</html>")
    site.page("/map-undated", "\n".join(urls))
    site.route("/map-now", lambda hit: Reply(urlset(dict.fromkeys(urls, time.time()))))
    site.redirect("/map-away", other_site.url + "/map")
    serve(site, "/map-huge", urlset(dict.fromkeys(urls, LONG_AGO)) + " " * 2**23)
    expected = {
        "/map-huge": "costly",
        "/map-busy": "unavailable",
        "/map-html": "unreadable",
        "/map-undated": "undated",
        "/map-now": "unreliable",
        "/map-away": "unreadable",
        "/map-private": "unavailable",
    }
    name_sitemaps(site, *expected, other_site.url + "/map", rules="Disallow: /map-private")
    first = project.crawl(SHOP)
    assert (faults(project), vouched(project)) == (expected, 0)
    assert sorted(sources(first)) == sorted(expected.keys() - {"/map-private"})
    assert {hit.site for hit in first.hits} == {site}
    assert first.lines("WARNING") == first.lines("INFO", "alone") == []

    assert sources(project.crawl(SHOP, SMALL)) == []
    project.days_ahead = 8
    assert sources(project.crawl(SHOP, {"FEDFRESH_BUDGET": "200/day"})) == ["/map-busy"]


def test_a_source_that_goes_bad_is_dropped_and_vouches_no_more(site, project):
    DatedShop(site, 10)
    name_sitemaps(site, "/sitemap.xml")
    project.crawl(SHOP)
    site.page("/sitemap.xml", status=500)
    for days_ahead in (1, 10, 100):
        assert faults(project) == {"/sitemap.xml": ""}
        project.days_ahead = days_ahead
        assert project.crawl(SHOP).lines("WARNING") == []
    assert (faults(project), vouched(project)) == ({"/sitemap.xml": "unavailable"}, 0)


def test_a_sitemap_whose_dates_never_move_is_found_out(site, project):
    shop = DatedShop(site, 20)
    name_sitemaps(site, "/sitemap.xml")
    for day in range(4):
        project.days_ahead = 100 * day  # by when every page is due
        shop.change(dict.fromkeys(shop.paths, day), LONG_AGO)
        project.crawl(SHOP)
    assert (faults(project), vouched(project)) == ({"/sitemap.xml": "unreliable"}, 0)


def test_a_found_source_neither_sends_nor_sets_cookies_nor_counts_as_a_page(site, project):
    shop = DatedShop(site, 10)
    name_sitemaps(site, "/sitemap.xml")
    site.page("/", links_html(shop.paths), headers={"Set-Cookie": "session=1"})
    site.page("/sitemap.xml", urlset(shop.dates), headers={"Set-Cookie": "session=2"})
    assert "Cookie" not in project.crawl(SHOP).visit("/sitemap.xml").headers
    # A stock run has 12 responses, with that of robots.txt.
    run = project.crawl(SHOP, {"FEDFRESH_MAX_INTERVAL": 0, "CLOSESPIDER_PAGECOUNT": 13})
    assert (len(run.paths), run.stats["finish_reason"]) == (13, "finished")
    assert {run.visit(path).headers["Cookie"] for path in shop.paths} == {"session=1"}


FOLLOWS_FEED = """
class Shop(Base):
    def parse(self, response):
        yield from response.follow_all(css="a", callback=self.parse_product)
        yield response.follow("/feed", self.skip, dont_filter={step})

    def parse_product(self, response):
        yield product(response)

    def skip(self, response):
        pass
"""


@pytest.mark.parametrize(
    "spider",
    [BY_SITEMAP, FOLLOWS_FEED.format(step=False), FOLLOWS_FEED.format(step=True)],
    ids=["sitemap-spider", "page", "step"],
)
def test_what_the_spider_fetches_is_not_fetched_twice(site, project, spider):
    shop = DatedShop(site, 10)
    name_sitemaps(site, *["/sitemap.xml"] * (spider == BY_SITEMAP))
    site.page("/", advertising(links_html(shop.paths), "/feed"))
    serve(site, "/feed", urlset(shop.dates))
    assert len(sources(project.crawl(spider))) == 1


def test_no_source_is_tried_where_every_page_is_a_list(site, project):
    name_sitemaps(site, "/sitemap.xml")
    site.links("/", ["/1"])
    for number in range(1, 10):
        site.links(f"/{number}", [f"/{min(number + 1, 9)}"])
    assert sources(project.crawl(SHOP)) == []


def test_workers_share_what_was_dropped(site, project, redis_server):
    project.settings |= shared(redis_server)
    shop = DatedShop(site, 20)
    name_sitemaps(site, "/map-missing", "/site-map.xml")
    site.route("/site-map.xml", lambda hit: Reply(urlset(shop.dates)))
    # Alone, since workers that fall idle together may each try it before they hear of the other.
    assert "/map-missing" in project.crawl(SHOP).paths
    shop.change(LAST)
    second = crawl_together(project, SHOP, SMALL, workers=2)
    assert items_of(second) == offers(LAST)
    assert not any(run.visits("/map-missing") for run in second)
