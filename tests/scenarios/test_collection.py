"""FEDFRESH_MAX_PAGES, and URLs that share their revisits."""

import json

import pytest

from scrapy_fedfresh.graph.pages import Flag
from tests.harness.shop import SHOP, catalogue, offer, product_html
from tests.harness.web import crawl_with_budget, left_out, numbered, rows_of, serve
from tests.harness.workers import SHARDS, crawl_together, redis_state, shared, sqlite_state

pytestmark = pytest.mark.crawl


def dropped(state, site):
    with state() as store:
        changes = [change for _, change in store.changes() if change.event == "dropped"]
    return sorted(change.url.removeprefix(site.url) for change in changes)


def test_a_more_important_page_replaces_the_least_important_which_can_return(site, project, state):
    project.settings["FEDFRESH_MAX_PAGES"] = 4
    project.settings["FEDFRESH_RULES"] = [
        {"match": "/great", "importance": 9},
        {"match": "/poor", "importance": 0.5},
        {"match": "/worst", "importance": 0.1},
    ]
    prices = {"/worst": 1, "/poor": 1, "/a": 1, "/b": 1}
    site.shop(prices, etag=True)
    run = project.crawl(SHOP)
    assert (sorted(run.paths), left_out(run)) == (["/", "/a", "/b", "/poor"], {"max_pages": 1})

    site.product("/great", 1)
    site.product("/poor", 1, delay_s=0.4)  # It is out for a fetch when its rival is found.
    site.links("/", [*prices, "/great"], etag=True)
    run = project.crawl(SHOP)
    assert run.items == [offer("/great", 1)]
    assert left_out(run) == {"max_pages": 1, "replaced": 1}
    assert sorted(rows_of(state, site)) == ["/", "/a", "/b", "/great"]
    assert dropped(state, site) == ["/poor"]

    project.command("dump", "shop", "-o", "shop.dump")
    project.settings["FEDFRESH_STATE"] = "copy"
    assert json.loads(project.command("load", "shop", "shop.dump", "--json").stdout)["pages"] == 4
    assert project.crawl(SHOP, {"FEDFRESH_MAX_PAGES": 5}).items == [offer("/poor", 1)]


def test_a_lower_limit_drops_the_least_important_pages_before_any_fetch(site, project, state):
    project.settings["FEDFRESH_RULES"] = [{"match": "/p00[37]", "importance": 2}]
    site.shop(catalogue(10))
    project.crawl(SHOP)
    run = project.crawl(SHOP, {"FEDFRESH_MAX_PAGES": 3})
    assert sorted(run.paths) == sorted(rows_of(state, site)) == ["/", "/p003", "/p007"]
    assert left_out(run) == {"replaced": 8}
    assert len(dropped(state, site)) == 8


def test_the_limit_holds_for_start_urls_too(site, project):
    site.shop(catalogue(6))
    spider = f"{SHOP}\n    start_urls = [SITE + path for path in {list(catalogue(6))}]"
    run = project.crawl(spider, {"FEDFRESH_MAX_PAGES": 4})
    assert (len(run.hits), left_out(run)) == (4, {"max_pages": 2})


def test_pages_do_not_take_turns_from_run_to_run(site, project):
    """Every page proves worse than it promised: it links to a blocked one, or is missing."""
    project.settings["FEDFRESH_MAX_PAGES"] = 5
    project.settings["FEDFRESH_RULES"] = [{"match": "/ad", "block": True, "linker_importance": 0.2}]
    pages = numbered("p", 6)
    serve(site, {"/": [*pages, "/missing"]} | {page: ["/", "/ad"] for page in pages})
    site.page("/missing", status=404)
    runs = [project.crawl(SHOP) for _ in range(4)]
    assert [run.stats["fedfresh/pages"] for run in runs] == [5] * 4
    assert "/missing" not in runs[3].paths
    assert "replaced" not in left_out(runs[3])
    assert set(runs[3].paths) <= set(runs[2].paths)


def test_two_workers_keep_one_limit(site, project, redis_server):
    project.settings |= shared(redis_server) | {"FEDFRESH_MAX_PAGES": 30, "CONCURRENT_REQUESTS": 2}
    project.settings["FEDFRESH_RULES"] = [{"match": r"/hub\d$|-0$", "importance": 9}]
    hubs = numbered("hub", 8)
    serve(site, {"/": hubs} | {hub: numbered(f"{hub[1:]}-", 10) for hub in hubs}, delay_s=0.03)
    crawl_together(project, SHOP, workers=2)
    kept = rows_of(lambda: redis_state(redis_server), site)
    assert 25 <= len(kept) <= 30
    fetched = {path for path, row in kept.items() if row["flags"] & Flag.FETCHED}
    if SHARDS == 1:  # on shards, each worker can make room only among its own pages
        assert {*hubs, *(f"{hub}-0" for hub in hubs)} <= fetched
    # The ranking at a run's end may let in pages that it had refused. The next run fetches them.
    assert kept.keys() - fetched <= set(project.crawl(SHOP).paths)


def test_pages_that_left_the_front_page_make_way_in_the_same_run(site, project):
    project.settings["FEDFRESH_MAX_PAGES"] = 4
    old, new = numbered("old", 3), numbered("new", 3)
    serve(site, {"/": old, "/elsewhere": new})
    project.crawl(SHOP)
    serve(site, {"/": new}, etag=True)
    assert project.crawl(SHOP).signals("page_new") == new


def test_a_continuous_crawl_keeps_trading_pages_that_left_the_front_page(site, project):
    editions = [numbered(stem, 3) for stem in "abc"]
    serve(site, {"/": editions[0], "/archive": editions[1] + editions[2]})
    settings = {"FEDFRESH_MODE": "continuous", "FEDFRESH_MAX_PAGES": 4}
    run = project.start(SHOP, settings | {"FEDFRESH_MAX_INTERVAL": 0.2})
    for pages in editions:
        site.links("/", pages, etag=True)
        run.wait_until(lambda pages=pages: set(pages) <= set(run.paths))
    run.stop()
    assert dropped(lambda: sqlite_state(project), site) == editions[0] + editions[1]


def serve_twins(site, price):
    for path in ("/a", "/b", "/c"):
        site.page(path, product_html("lamp", price))
    site.product("/other", price)


def followers(state, site):
    return {path for path, row in rows_of(state, site).items() if row["twin"]}


def test_twins_share_a_revisit_until_one_diverges(site, project, state):
    project.settings["FEDFRESH_RULES"] = [{"match": "/$", "revisit": False}]
    site.links("/", ["/a", "/b", "/c", "/other"])
    for price in (1, 2):
        serve_twins(site, price)
        project.crawl(SHOP)
    following = followers(state, site)
    [leader] = {"/a", "/b", "/c"} - following

    project.settings["FEDFRESH_MAX_INTERVAL"] = "1d"
    assert sorted(crawl_with_budget(project, SHOP, 2).paths) == [leader, "/other"]

    project.settings["FEDFRESH_MAX_INTERVAL"] = 0
    site.page(following.pop(), product_html("lamp", 9))
    run = project.crawl(SHOP)
    assert (len(run.hits), run.items) == (4, [offer("lamp", 9)])
    assert followers(state, site) == following


def test_a_mirror_whose_items_hold_its_url_is_fetched_when_its_leader_changes(site, project):
    spider = """
    class Shop(Base):
        def parse(self, response):
            yield from response.follow_all(css="a")
            if response.css(".price"):
                yield product(response) | {"name": response.url.removeprefix(SITE)}
    """
    project.settings["FEDFRESH_RULES"] = [{"match": "/$", "revisit": False}]
    site.links("/", ["/a", "/b"])
    for price in (1, 2):
        serve_twins(site, price)
        project.crawl(spider)
    [mirror] = followers(lambda: sqlite_state(project), site)

    serve_twins(site, 3)
    project.settings |= {"FEDFRESH_MAX_INTERVAL": "1d", "FEDFRESH_TARGET": 0.5}
    run = project.crawl(spider)
    assert run.items == [offer("/a", 3), offer("/b", 3)]
    assert run.paths[1] == mirror
