"""Real crawls of sites that announce their changes, truly or not."""

import gzip
import time
from email.utils import formatdate
from itertools import count

import pytest

from tests.harness.probe import DAY_S
from tests.harness.shop import SHOP, catalogue, links_html, offer, offers
from tests.harness.site import Reply
from tests.harness.sitemaps import BY_SITEMAP, LONG_AGO, DatedShop, index, iso, serve, urlset
from tests.harness.workers import crawl_together, items_of, shared, sqlite_state

pytestmark = pytest.mark.crawl

THREE = {"/p017": 2, "/p101": 2, "/p198": 2}
LAST = {"/p019": 2}


@pytest.fixture(autouse=True)
def nothing_is_due(project):
    project.settings = {"FEDFRESH_MIN_INTERVAL": 0}


def budget(requests):
    return {"FEDFRESH_BUDGET": f"{requests}/day"}


def use_hints(project, path="/sitemap.xml"):
    project.settings["FEDFRESH_HINT_URLS"] = [project.site.url + path]


def products(run):
    return [path for path in run.paths if path.startswith("/p")]


@pytest.mark.parametrize(
    ("spider", "store", "at", "first"),
    [
        pytest.param(BY_SITEMAP, "sqlite", None, {}, id="sitemap-spider"),
        pytest.param(SHOP, "sqlite", LONG_AGO + 5, budget(300), id="links-old-dates-budget"),
        pytest.param(BY_SITEMAP, "redis", LONG_AGO + 5, budget(300), id="redis-old-dates-budget"),
    ],
)
def test_ten_requests_catch_three_changes_among_200_pages(
    request, site, project, spider, store, at, first
):
    if store == "redis":
        project.settings |= shared(request.getfixturevalue("redis_server"))
    if spider == SHOP:
        use_hints(project)
    shop = DatedShop(site, 200)
    assert len(project.crawl(spider, first).items) == 200

    shop.change(THREE, at)
    run = project.crawl(spider, budget(10))
    assert run.items == offers(THREE)
    assert run.paths[0] == "/sitemap.xml"
    assert len(run.paths) <= 10


def test_a_date_that_a_stale_cache_hides_is_tried_again_in_the_next_run(site, project):
    use_hints(project)
    shop, only_hints = DatedShop(site, 30), {"FEDFRESH_BETA": 1000}
    project.crawl(SHOP)
    shop.change({"/p007": 2, "/p018": 2})
    for path in ("/p007", "/p018"):
        site.product(path, 1)
    assert project.crawl(SHOP, only_hints).items == []

    site.product("/p007", 2)
    run = project.crawl(SHOP, only_hints)
    assert (run.items, sorted(products(run))) == ([offer("/p007", 2)], ["/p007", "/p018"])
    assert products(project.crawl(SHOP, only_hints)) == []


def test_two_workers_read_the_sitemap_once_and_catch_each_change_once(site, project, redis_server):
    project.settings |= shared(redis_server)
    use_hints(project)
    shop = DatedShop(site, 30)
    project.crawl(SHOP)
    shop.change(changes := {"/p007": 2, "/p018": 2, "/p029": 2})
    site.hits.clear()
    assert items_of(crawl_together(project, SHOP, budget(10), workers=2)) == offers(changes)
    assert [hit.path for hit in site.hits].count("/sitemap.xml") == 1
    assert len(site.hits) <= 10


def test_workers_on_shards_read_the_sitemap_once_and_all_hear_of_it(site, project, redis_server):
    project.settings |= shared(redis_server, 4) | {"FEDFRESH_BETA": 1000}
    use_hints(project)
    shop = DatedShop(site, 40)
    project.crawl(SHOP)
    shop.change(changes := dict.fromkeys(shop.paths[-6:], 2))
    site.hits.clear()
    assert items_of(crawl_together(project, SHOP, {}, workers=2)) == offers(changes)
    assert [hit.path for hit in site.hits].count("/sitemap.xml") == 1


def test_a_source_is_read_conditionally_and_is_none_of_the_users_pages(site, project):
    use_hints(project)
    shop = DatedShop(site, 20)
    site.product("/unlinked", 1)
    shop.dates[site.url + "/unlinked"] = LONG_AGO
    shop.publish()
    first = project.crawl(SHOP)
    assert first.items == offers(catalogue(20))
    assert first.signals("page_new") == ["/", *shop.paths]
    assert first.fetches == {"new": 21}

    project.days_ahead = 1  # the gap between runs decides how many pages are sampled
    quiet = project.crawl(SHOP)
    assert quiet.visit("/sitemap.xml").status == 304
    assert quiet.stats["fedfresh/hints/polls"] == 1
    assert len(products(quiet)) <= 6

    project.days_ahead = 2
    shop.change(LAST | {"/unlinked": 2}, time.time() + 1.5 * DAY_S)
    run = project.crawl(SHOP)
    assert (run.items, run.signals("page_changed")) == (offers(LAST), list(LAST))
    assert "/unlinked" not in [hit.path for hit in site.hits]
    assert project.status()["pages"] == 21
    with sqlite_state(project) as store:
        assert {change.url for _, change in store.changes(0)} == {
            site.url + path for path in ["/", *shop.paths]
        }

    del project.settings["FEDFRESH_HINT_URLS"]
    assert "/sitemap.xml" not in project.crawl(SHOP, {"FEDFRESH_FULL": True}).paths


@pytest.mark.parametrize("status", [200, 403])
def test_a_source_that_is_refused_is_read_once_more_after_the_login(site, project, status):
    use_hints(project)
    shop, sessions = DatedShop(site, 5), count()
    site.route(
        "/",
        lambda hit: Reply(links_html(shop.paths), headers={"Set-Cookie": f"id={next(sessions)}"}),
    )
    statuses = iter([200, 403, status])
    site.route("/sitemap.xml", lambda hit: Reply(urlset(shop.dates), status=next(statuses)))
    project.crawl(SHOP)
    run = project.crawl(SHOP)
    assert run.paths[:4] == ["/", "/sitemap.xml"] * 2
    assert run.stats["fedfresh/hints/polls"] == 1
    assert bool(run.lines("WARNING", "answers 403")) == (status == 403)


class SplitShop(DatedShop):
    """``/sitemap.xml`` is an index of four sitemaps."""

    moves = True

    def publish(self):
        urls, parts = list(self.dates), {}
        for n in range(4):
            dates = {url: self.dates[url] for url in urls[n::4]}
            serve(self.site, f"/map{n}.xml", urlset(dates))
            parts[f"{self.site.url}/map{n}.xml"] = max(dates.values()) if self.moves else LONG_AGO
        serve(self.site, "/sitemap.xml", index(parts))


def test_an_index_of_hints_is_read_only_where_it_changed(site, project):
    use_hints(project)
    shop = SplitShop(site, 20)
    project.crawl(SHOP)
    shop.change(LAST)
    run = project.crawl(SHOP, budget(8))
    assert run.items == offers(LAST)
    assert [path for path in run.paths if "map" in path] == ["/sitemap.xml", "/map3.xml"]


@pytest.mark.parametrize("requests", [6, 8])
def test_a_sitemap_spider_reads_all_its_sitemaps_and_has_budget_left_for_their_news(
    site, project, requests
):
    shop = SplitShop(site, 20)
    project.crawl(BY_SITEMAP)
    shop.change(LAST)
    run = project.crawl(BY_SITEMAP, budget(requests))
    assert run.items == offers(LAST)
    statuses = [run.visit(f"/map{n}.xml").status for n in range(4)]
    assert statuses == [304, 304, 304, 200]


def test_an_index_that_never_moves_its_dates_is_found_out(site, project):
    use_hints(project)
    shop = SplitShop(site, 20)
    shop.moves = False
    shop.publish()
    project.crawl(SHOP)
    shop.change({"/p003": 2})
    assert project.crawl(SHOP, budget(100)).items == [offer("/p003", 2)]
    assert "/map3.xml" in project.crawl(SHOP, budget(100)).paths

    shop.change(LAST)
    run = project.crawl(SHOP, budget(6))
    assert run.items == offers(LAST)
    assert "/map3.xml" in run.paths


def news(dates):
    entries = "".join(
        f"<url><loc>{url}</loc><n:news><n:publication_date>{iso(at)}</n:publication_date>"
        "</n:news></url>"
        for url, at in dates.items()
    )
    return f'<urlset xmlns:n="http://www.google.com/schemas/sitemap-news/0.9">{entries}</urlset>'


def rss(dates):
    entries = "".join(
        f"<item><link>{url}</link><pubDate>{formatdate(at)}</pubDate></item>"
        for url, at in dates.items()
    )
    return f'<rss version="2.0"><channel>{entries}</channel></rss>'


def atom(dates):
    entries = "".join(
        f'<entry><link href="{url}"/><updated>{iso(at)}</updated></entry>'
        for url, at in dates.items()
    )
    return f'<feed xmlns="http://www.w3.org/2005/Atom">{entries}</feed>'


def test_every_kind_of_source_calls_its_page(site, project):
    shop = DatedShop(site, 40)
    writers = {
        "/packed.xml": lambda dates: gzip.compress(urlset(dates).encode()),
        "/news.xml": news,
        "/rss": rss,
        "/atom": atom,
        "/named-by-robots.xml": urlset,
    }
    changes = dict.fromkeys(shop.paths[-len(writers) :], 2)

    def publish(at, listed):
        for (path, write), page in zip(writers.items(), changes, strict=True):
            serve(site, path, write({site.url + page: at}))
        site.page("/list.txt", "\n".join(site.url + p for p in listed), content_type="text/plain")

    robots = f"User-agent: *\nDisallow:\nSitemap: {site.url}/named-by-robots.xml\n"
    site.page("/robots.txt", robots, content_type="text/plain")
    named = [*list(writers)[:-1], "/robots.txt", "/list.txt"]
    project.settings["FEDFRESH_HINT_URLS"] = [site.url + path for path in named]
    publish(LONG_AGO, ["/p020", "/p021"])
    project.crawl(SHOP)

    shop.change(changes)
    site.page("/p021", status=410)
    publish(time.time() + 1, ["/p020"])
    run = project.crawl(SHOP, budget(14))
    assert run.items == offers(changes)
    assert run.signals("page_gone") == ["/p021"]


def test_a_version_from_a_listing_page_calls_only_the_page_whose_version_differs(site, project):
    spider = """
    class Shop(Base):
        def parse(self, response):
            for link in response.css("a"):
                meta = {"fedfresh_version": link.css("::text").get()}
                yield response.follow(link, self.detail, meta=meta)

        def detail(self, response):
            yield product(response)
    """

    def publish(prices):
        site.shop(prices)
        site.page("/", "".join(f'<a href="{path}">{price}</a>' for path, price in prices.items()))

    publish(catalogue(40))
    project.crawl(spider)
    publish(catalogue(40) | LAST)
    run = project.crawl(spider, budget(2))
    assert (run.items, run.paths) == (offers(LAST), ["/", "/p019"])


@pytest.mark.parametrize("pace", [{"FEDFRESH_BUDGET": "20/second"}, {}], ids=["budget", "target"])
def test_a_continuous_crawl_follows_the_sitemap(site, project, hits, pace):
    use_hints(project)
    shop = DatedShop(site, 60)
    project.crawl(SHOP)
    run = project.start(SHOP, {"FEDFRESH_MODE": "continuous", "FEDFRESH_MIN_INTERVAL": 0.2} | pace)
    run.wait_until(lambda: len(run.visits("/sitemap.xml")) >= 2)
    for path in shop.paths[::20]:
        shop.change({path: 2})
        since = len(hits)
        run.wait_until(lambda path=path: offer(path, 2) in run.items)
        later = [hit.path for hit in hits[since:]]
        # Blind revisits would take half a round of the shop on average.
        assert later[: later.index(path)].count("/sitemap.xml") <= 3
        assert later.index(path) < 30
    run.stop()


def test_a_sitemap_that_always_says_now_stops_calling_pages(site, project):
    use_hints(project)
    project.settings["FEDFRESH_TARGET"] = 0.5
    shop = DatedShop(site, 60)
    site.route("/sitemap.xml", lambda hit: Reply(urlset(dict.fromkeys(shop.dates, time.time()))))
    project.crawl(SHOP)
    assert len(products(project.crawl(SHOP))) < 60
    assert len(products(project.crawl(SHOP))) < 30

    shop.change(LAST)
    assert project.crawl(SHOP, budget(200) | {"FEDFRESH_TARGET": 1}).items == offers(LAST)


def test_a_frozen_sitemap_loses_its_say_and_changes_are_still_found(site, project):
    use_hints(project)
    DatedShop(site, 20)
    project.crawl(SHOP)
    for price in (2, 3, 4):
        site.shop(catalogue(20, price))
        run = project.crawl(SHOP)
    assert run.items == offers(catalogue(20, 4))


@pytest.mark.parametrize(("unlinked", "statuses"), [("retire", []), ("keep", [404])])
def test_a_page_leaves_the_sitemap_is_gone_once_and_comes_back(site, project, unlinked, statuses):
    project.settings["FEDFRESH_UNLINKED"] = unlinked
    shop = DatedShop(site, 40)
    project.crawl(BY_SITEMAP)
    del shop.dates[site.url + "/p019"]
    shop.publish()
    site.page("/p019", status=404)
    run = project.crawl(BY_SITEMAP)
    assert [hit.status for hit in run.visits("/p019")] == statuses
    assert run.signals("page_gone") == ["/p019"]

    shop.change({"/p019": 1}, LONG_AGO)
    run = project.crawl(BY_SITEMAP)
    assert (run.items, run.signals("page_gone")) == ([offer("/p019", 1)], [])
