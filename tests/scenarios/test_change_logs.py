"""Real crawls of sites that keep a change log."""

import json
import time

import pytest
from w3lib.url import url_query_parameter

from scrapy_fedfresh.storage.old_sources import stored_sources
from tests.harness.shop import SHOP, catalogue, offers, product_html
from tests.harness.site import Reply
from tests.harness.sitemaps import BY_SITEMAP, LONG_AGO, iso, serve, urlset
from tests.harness.workers import crawl_together, items_of, shared, sqlite_state
from tests.scenarios.test_found_sources import name_sitemaps, vouched

pytestmark = pytest.mark.crawl

API, INDEX = "/wp-json/wp/v2/posts", "/search/search_index.json"
LAST = {"/p019": 2}
SMALL = {"FEDFRESH_BUDGET": "8/day"}


@pytest.fixture(autouse=True)
def obeys_robots(project):
    project.settings = {"FEDFRESH_MIN_INTERVAL": 0, "ROBOTSTXT_OBEY": True}


class Logged:
    """A shop whose products all have the same *markup*, which names their log."""

    def __init__(self, site, markup, size=20):
        self.site, self.markup = site, markup
        self.prices, self.dates = {}, {}
        site.links("/", catalogue(size))
        for number, path in enumerate(catalogue(size)):
            self.change({path: 1}, LONG_AGO - number)

    def change(self, prices, at=None):
        self.prices |= prices
        for path, price in prices.items():
            self.site.page(path, product_html(path, price, self.markup))
            self.dates[path] = at or time.time() + 1


class Blog(Logged):
    per_page = 100

    def __init__(self, site, api=API):
        super().__init__(site, f'<link rel="alternate" type="application/json" href="{api}/1">')
        site.route(API, self.posts)

    def posts(self, hit):
        paths = sorted(self.dates, key=self.dates.get, reverse=True)
        start = (int(url_query_parameter(hit.path, "page", "1")) - 1) * self.per_page
        posts = [
            {"link": self.site.url + path, "modified_gmt": iso(self.dates[path])[:19]}
            for path in paths[start : start + self.per_page]
        ]
        return Reply(
            json.dumps(posts), headers={"X-WP-TotalPages": -(-len(paths) // self.per_page)}
        )


class Docs(Logged):
    def __init__(self, site, size=20):
        super().__init__(site, '<script src="search/main.js"></script>', size)
        site.route(INDEX, self.index)

    def index(self, hit):
        docs = [{"location": x[1:], "title": x, "text": str(y)} for x, y in self.prices.items()]
        return Reply(json.dumps({"docs": docs}), etag=True)


def faults(project):
    with sqlite_state(project) as store:
        urls = {x.url.partition("?")[0]: x.fault for x in stored_sources(store)}
    return {url.removeprefix(project.site.url): fault for url, fault in urls.items()}


def readings(run):
    return sum(path.startswith((API, INDEX)) for path in run.paths)


def test_a_log_is_read_in_place_of_a_sitemap_and_adds_no_page(site, project, state):
    blog = Blog(site)
    name_sitemaps(site, "/sitemap.xml")
    first = project.crawl(SHOP)
    assert (first.fetches, len(first.paths), readings(first)) == ({"new": 21}, 23, 1)

    blog.change(LAST | {"/unlinked": 1})
    run = project.crawl(SHOP, SMALL)
    assert (run.items, readings(run)) == (offers(LAST), 1)
    assert not {"/unlinked", "/sitemap.xml"} & set(run.paths)


def test_a_search_index_outdoes_a_sitemap_of_build_dates_until_it_is_turned_off(site, project):
    docs = Docs(site)
    urls = [site.url + path for path in docs.prices]
    serve(site, "/sitemap.xml", urlset(dict.fromkeys(urls, LONG_AGO)))
    project.crawl(BY_SITEMAP)

    docs.change(LAST)
    serve(site, "/sitemap.xml", urlset(dict.fromkeys(urls, time.time() + 5)))
    run = project.crawl(BY_SITEMAP, SMALL)
    assert (run.items, faults(project), vouched(project)) == (offers(LAST), {INDEX: ""}, 20)

    off = {"FEDFRESH_CHANGE_LOGS": {"scrapy_fedfresh.change_logs.search_indexes.MkDocs": None}}
    assert (readings(project.crawl(BY_SITEMAP, off)), faults(project)) == (0, {INDEX: "turned_off"})


def test_a_log_is_not_tried_beside_the_spiders_good_sitemap(site, project):
    dates = {site.url + path: at - 1000 * int(path[2:]) for path, at in Blog(site).dates.items()}
    serve(site, "/sitemap.xml", urlset(dates))
    assert readings(project.crawl(BY_SITEMAP)) == 0


def test_a_paged_log_is_followed_a_few_times_and_vouches_for_nothing_in_a_gap(site, project):
    blog = Blog(site)
    blog.per_page = 2
    assert readings(project.crawl(SHOP)) == 1

    edits = dict.fromkeys(["/p017", "/p018", "/p019"], 2)
    blog.change(edits, time.time() + 1000)
    project.days_ahead = 1
    run = project.crawl(SHOP)
    assert (run.items, readings(run), vouched(project)) == (offers(edits), 2, 20)

    blog.change(catalogue(20, 3), time.time() + 1.5 * 86_400)
    project.days_ahead = 2
    run = project.crawl(SHOP, SMALL)
    assert readings(run) == 5
    assert vouched(project) < 10


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        (Reply('{"code": "rest_forbidden"}', status=401), "unavailable"),
        (Reply('{"docs": [{"location": "p000", "ti'), "unreadable"),
        (Reply('{"docs": []}' + " " * 50 * 2**20), "costly"),
    ],
    ids=["closed", "cut-short", "50-MB"],
)
def test_a_bad_log_costs_one_request_and_leaves_a_note(site, project, reply, fault):
    Docs(site)
    site.route(INDEX, lambda hit: reply)
    run = project.crawl(SHOP)
    assert (readings(run), faults(project), vouched(project)) == (1, {INDEX: fault}, 0)
    assert run.lines("WARNING") == []


def test_a_log_that_goes_bad_vouches_no_more(site, project):
    Blog(site)
    project.crawl(SHOP)
    site.page(API, "<html>Log in</html>")
    project.crawl(SHOP, {"FEDFRESH_BUDGET": "4/day"})
    assert vouched(project) <= 2  # those fetched since


def test_a_log_that_hides_changes_is_found_out(site, project):
    blog = Blog(site)
    for day in range(4):
        project.days_ahead = 100 * day  # by when every page is due
        blog.change(catalogue(20, day), LONG_AGO)
        assert len(project.crawl(SHOP).items) == 20
    assert (faults(project), vouched(project)) == ({API: "unreliable"}, 0)


def test_a_log_on_another_site_is_left_alone(site, other_site, project):
    Blog(site, other_site.url + API)
    assert {hit.site for hit in project.crawl(SHOP).hits} == {site}


def test_a_wiki_whose_api_is_disallowed_is_followed_by_its_feed(site, project):
    markup = """<link rel="EditURI" href="/api.php?action=rsd">
        <link rel="alternate" type="application/rss+xml" href="/RecentChanges">"""
    wiki = Logged(site, markup)
    name_sitemaps(site, rules="Disallow: /api.php")
    serve(site, "/RecentChanges", "<rss></rss>")
    assert project.crawl(SHOP).paths[22:] == ["/RecentChanges"]

    wiki.change(LAST)
    item = f"<link>/p019?rev=2&amp;do=diff</link><pubDate>{iso(time.time() + 1)}</pubDate>"
    serve(site, "/RecentChanges", f"<rss><item>{item}</item></rss>")
    assert project.crawl(SHOP, SMALL).items == offers(LAST)


OWN_ADAPTERS = """
from scrapy_fedfresh.change_logs import Texts

class Prices:
    @classmethod
    def from_crawler(cls, crawler):
        adapter = cls()
        adapter.path = crawler.settings["PRICES"]
        return adapter

    def find(self, response):
        return self.path

    def read(self, response):
        return Texts(response.json())

class Broken(Prices):
    def find(self, response):
        raise KeyError
"""


def test_a_users_adapter_serves_a_continuous_crawl_beside_a_broken_one(site, project):
    shop = Logged(site, "")
    site.route(
        "/prices", lambda hit: Reply(json.dumps({x: str(y) for x, y in shop.prices.items()}))
    )
    project.settings |= {
        "FEDFRESH_CHANGE_LOGS": {"shop_spider.Prices": 2, "shop_spider.Broken": 1},
        "PRICES": "/prices",
        "FEDFRESH_MODE": "continuous",
        "FEDFRESH_MAX_INTERVAL": "1s",
        "FEDFRESH_TARGET": 0.01,  # which no guess is needed to meet
        "FEDFRESH_RULES": [{"match": r"/p\d", "max_interval": "1d"}],
    }
    run = project.start(SHOP + OWN_ADAPTERS)
    run.wait_until(lambda: len(run.visits("/prices")) > 1)
    shop.change(LAST)
    run.wait_until(lambda: offers(LAST)[0] in run.items).stop()
    assert len(run.lines("WARNING", "Broken.find failed")) == 1
    assert faults(project) == {"/prices": ""}


def test_a_log_reaches_the_pages_in_other_workers_shards(site, project, redis_server):
    project.settings |= shared(redis_server, 4)
    docs, edits = Docs(site, 60), dict.fromkeys(list(catalogue(60))[-6:], 2)
    project.crawl(SHOP)
    docs.change(edits)
    runs = crawl_together(project, SHOP, {"FEDFRESH_BUDGET": "30/day"}, workers=2)
    assert items_of(runs) == offers(edits)
