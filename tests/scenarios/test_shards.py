"""Real workers that divide a frontier, and what must cross from one's shards to another's."""

import json
from collections import Counter
from contextlib import ExitStack
from itertools import pairwise

import pytest

from tests.harness.dataset import (
    KEY,
    LISTS,
    replayed,
    serve_list,
    stored_events,
    stored_items,
    table,
)
from tests.harness.shop import SHOP, catalogue, links_html, offers, product_html
from tests.harness.site import Reply, Site
from tests.harness.sitemaps import BY_SITEMAP, DatedShop
from tests.harness.workers import (
    constants,
    crawl_together,
    items_of,
    redis_state,
    shared,
    sqlite_state,
    start_workers,
    worker_of,
)
from tests.scenarios.test_cards import SPIDER, Shop
from tests.scenarios.test_logins import MEMBER
from tests.scenarios.test_traps import calendar

pytestmark = pytest.mark.crawl


@pytest.fixture(autouse=True)
def state(project, redis_server):
    project.settings |= shared(redis_server, 4)
    return lambda: redis_state(redis_server)


def in_two(project, spider=SHOP, settings=None):
    project.site.hits.clear()
    return crawl_together(project, spider, settings, workers=2)


@pytest.mark.core
def test_a_large_host_is_split_and_every_command_sees_all_of_it(site, project, hits, state):
    project.settings |= KEY
    prices = catalogue(60)
    site.shop(prices)
    assert items_of(in_two(project)) == offers(prices)
    assert sorted(hit.path for hit in hits) == ["/", *prices]
    assert min(Counter(map(worker_of, hits)).values()) in range(15, 31)

    changes = dict.fromkeys(list(prices)[::7], 2) | {"/q": 1}
    site.shop(prices | changes)
    assert items_of(in_two(project)) == offers(changes)
    assert sorted(hit.path for hit in hits) == ["/", *prices, "/q"]
    assert stored_items(state) == replayed(stored_events(state)) == table(prices | changes)
    assert project.status()["pages"] == 62
    with state() as store:
        assert [number for number, _ in store.changes()] == list(range(1, 61 + len(changes) + 2))

    site.product("/added", 1)
    project.command("add", "shop", site.url + "/added")
    project.command("forget", "shop", site.url + "/p001", site.url + "/p002", "--yes")
    assert project.status()["pages"] == 61
    assert project.status()["dataset"]["removals_waiting"] == 2
    explained = project.command("explain", "shop", site.url + "/p007", "--json").stdout
    assert json.loads(explained)["url"] == site.url + "/p007"
    project.command("report", "shop", "-o", "report.html")


def test_hosts_stay_together_where_there_are_enough(project, hits, state):
    with ExitStack() as stack:
        sites = [stack.enter_context(Site(f"127.0.0.{n}", hits)) for n in range(2, 22)]
        for each, after in pairwise([*sites, sites[0]]):
            each.shop(catalogue(20))
            each.links("/", [*catalogue(20), after.url + "/x"])
            after.product("/x", 1)
        spider = f"{SHOP}    start_urls = {[each.url + '/' for each in sites]}"
        assert len(items_of(in_two(project, spider))) == 20 * 21
    assert len(hits) == 20 * 22
    with state() as store:
        hosts = [set(pages["host"]) for shard in store.numbers for pages in store.pages_of(shard)]
    assert sum(map(len, hosts)) == len(sites)
    assert set(map(worker_of, hits)) == {0, 1}


def test_every_worker_logs_in_before_it_fetches(site, project, hits):
    def members_only(hit):
        is_member = hit.headers["Cookie"] == f"session={hit.headers['User-Agent']}-{price}"
        return Reply(product_html(hit.path, price), status=200 if is_member else 403)

    def log_in(hit):
        cookie = f"session={hit.headers['User-Agent']}-{price}"
        return Reply(links_html(catalogue(40)), headers={"Set-Cookie": cookie})

    site.page("/login", "<form></form>", etag=True)
    site.route("/session", log_in)
    for path in catalogue(40):
        site.route(path, members_only)
    for price in (1, 2):
        assert items_of(in_two(project, MEMBER)) == offers(catalogue(40, price))
        assert {hit.status for hit in hits} == {200}


def test_data_from_a_parent_reaches_its_children(site, project):
    spider = """
class Shop(Base):
    def parse(self, response):
        price = response.css("p::text").get()
        yield from response.follow_all(css="a", callback=self.detail, cb_kwargs={"price": price})

    def detail(self, response, price):
        yield offer(response.css("h1::text").get(), price)
"""
    site.shop(catalogue(30), etag=True)
    for price in (5, 6):
        site.page("/", f"<p>{price}</p>{links_html(catalogue(30))}")
        assert items_of(in_two(project, spider)) == offers(catalogue(30, price))


def test_only_pages_that_nothing_links_to_are_retired(site, project, state):
    project.settings |= KEY | {"FEDFRESH_UNLINKED": "retire"}
    prices = catalogue(60)
    paths = list(prices)
    site.shop(prices)
    site.links("/", ["/a", "/b", "/c"])
    for number, path in enumerate(("/a", "/b", "/c")):
        site.links(path, paths[20 * number :][:20])
    in_two(project)
    # A whole category goes, and of another, half moves and half goes.
    site.links("/", ["/a", "/b"])
    site.links("/a", paths[:30])
    site.links("/b", paths[:1])
    runs = in_two(project)
    assert stored_items(state) == table(dict.fromkeys(paths[:30], 1))
    assert sorted(x for run in runs for x in run.signals("page_gone")) == ["/c", *paths[30:]]


def test_items_that_shift_between_the_pages_of_a_list_stay(site, project, state):
    project.settings |= KEY
    entries = {f"e{number:02}": 1 for number in range(44)}
    serve_list(site, entries, size=2)
    in_two(project, LISTS)
    later = {"new": 1} | {name: 1 for name in entries if name != "e40"}
    serve_list(site, later, size=2)
    in_two(project, LISTS)
    events = stored_events(state, after=len(entries))
    assert sorted((x["op"], x["key"]) for x in events) == [("add", "new"), ("remove", "e40")]


def test_a_continuous_crawl_follows_an_item_to_a_new_page_in_any_shard(site, project, state):
    project.settings |= KEY | {"FEDFRESH_MODE": "continuous", "FEDFRESH_MAX_INTERVAL": 1}
    prices = catalogue(40)
    site.shop(prices)
    runs = start_workers(project, SHOP, workers=2)
    runs[0].wait_until(lambda: len(stored_events(state)) == len(prices))
    gone, *moved = list(prices)[:9]
    for path in moved:
        site.page(f"{path}-new", product_html(path, 1), delay_s=4 * (path == moved[0]))
    site.links("/", [*list(prices)[9:], *(f"{path}-new" for path in moved)])
    for path in (gone, *moved):
        site.page(path, status=404)
    runs[0].wait_until(lambda: gone not in replayed(stored_events(state)))
    for run in runs:
        run.stop()
    events = stored_events(state, after=len(prices))
    assert [(x["op"], x["key"]) for x in events] == [("remove", gone)]


def test_a_sitemap_calls_the_pages_of_every_shard(site, project, hits):
    project.settings |= {"FEDFRESH_MAX_INTERVAL": "90d", "FEDFRESH_BETA": 1000}
    shop = DatedShop(site, 40)
    in_two(project, BY_SITEMAP)
    changes = dict.fromkeys(shop.paths[::4], 2)
    shop.change(changes)
    assert items_of(in_two(project, BY_SITEMAP)) == offers(changes)
    assert len(hits) < 20

    # With little to spend, the worker that reads it leaves the other enough for the pages called.
    project.settings |= {"FEDFRESH_BETA": 0, "FEDFRESH_BUDGET": "14/day"}
    shop.change(changes := dict.fromkeys(shop.paths[1::4], 3))
    assert items_of(in_two(project, BY_SITEMAP)) == offers(changes)


def test_a_card_calls_its_page_in_any_shard(project, redis_server, hits):
    shop = Shop(project, 0)
    project.settings |= shared(redis_server, 4) | {"FEDFRESH_MIN_INTERVAL": 0}
    project.settings |= {"FEDFRESH_BETA": 1000, "FEDFRESH_RULES": [LIST_RULE]}
    shop.add(40)
    in_two(project, SPIDER)
    changes = dict.fromkeys(list(shop.prices)[::4], 11)
    shop.prices |= changes
    assert items_of(in_two(project, SPIDER)) == offers(changes)
    assert len(hits) < 25


LIST_RULE = {"match": r"/(\?.*)?$", "max_interval": 0}


def test_a_snapshot_has_every_item_once(site, project):
    site.shop(catalogue(40), etag=True)
    for _ in range(2):
        runs = in_two(project, settings={"FEDFRESH_EMIT": "snapshot"})
        assert items_of(runs) == offers(catalogue(40))


def test_the_budget_and_the_delay_hold_for_a_split_host(site, project, hits):
    site.shop(catalogue(80))
    in_two(project, settings={"FEDFRESH_BUDGET": "30/day", "DOWNLOAD_DELAY": 0.1})
    assert len(hits) == 30
    assert set(map(worker_of, hits)) == {0, 1}
    assert (hits[-1].time_s - hits[0].time_s) / 29 >= 0.1


def test_the_limit_on_pages_is_for_all_shards_together(site, project):
    site.shop(catalogue(90))
    for _ in range(2):
        in_two(project, settings={"FEDFRESH_MAX_PAGES": 40})
    assert project.status()["pages"] in range(36, 41)


def test_new_rules_reach_every_shard(site, project, hits):
    site.shop(catalogue(40))
    in_two(project)
    in_two(project, settings={"FEDFRESH_RULES": [{"match": "/p0[0-2]", "revisit": False}]})
    assert sorted(hit.path for hit in hits) == ["/", *list(catalogue(40))[30:]]


def test_dump_and_load_change_the_number_of_shards(site, project, redis_server, hits, state):
    project.settings |= KEY
    prices = catalogue(40)
    site.shop(prices, etag=True)
    local = {"FEDFRESH_STORE": "sqlite", "FEDFRESH_SHARDS": 1}
    project.crawl(SHOP, local)
    project.command("dump", "shop", "-o", "one.dump", settings=local)
    project.command("load", "shop", "one.dump")
    site.product("/p001", 2)
    assert items_of(in_two(project)) == offers({"/p001": 2})
    assert len(hits) == 41
    assert set(map(worker_of, hits)) == {0, 1}

    project.command("dump", "shop", "-o", "four.dump")
    project.state_dir.joinpath("shop.sqlite3").unlink()
    project.command("load", "shop", "four.dump", settings=local)
    assert project.crawl(SHOP, local).items == []
    assert stored_items(lambda: sqlite_state(project)) == table(prices | {"/p001": 2})


@pytest.mark.parametrize(("stored", "asked"), [(4, 8), (4, 1), (1, 4)])
def test_a_worker_with_another_number_of_shards_writes_nothing(
    site, project, redis_server, stored, asked
):
    site.shop(catalogue(2))
    project.crawl(SHOP, {"FEDFRESH_SHARDS": stored})
    writes = redis_server.client.info("persistence")["rdb_changes_since_last_save"]
    run = project.crawl(SHOP, {"FEDFRESH_SHARDS": asked}, fails=True)
    assert f"FEDFRESH_SHARDS is {asked}, but the frontier 'shop' has {stored}" in run.log
    assert "Traceback" not in run.log
    assert redis_server.client.info("persistence")["rdb_changes_since_last_save"] == writes


def test_a_shard_that_has_vanished_is_not_made_anew(site, project, redis_server):
    site.shop(catalogue(2))
    project.crawl(SHOP)
    tag = redis_server.client.keys("*#*:meta")[0].removesuffix(b"meta")
    redis_server.client.delete(*redis_server.client.keys(tag + b"*"))
    assert "of the frontier 'shop' has vanished" in project.crawl(SHOP, fails=True).log


def test_the_target_of_redirects_from_other_shards_is_emitted_once(site, project, hits):
    prices = catalogue(30)
    paths = list(prices)
    # Ten targets are linked as well, and ten are reached only by two redirects each.
    moves = {f"/old{x}": x for x in paths[:20]} | {f"/older{x}": x for x in paths[10:20]}
    for old, path in moves.items():
        site.redirect(old, path, 301)
    for price, expected in ((1, prices), (2, catalogue(30, 2)), (2, {})):
        site.shop(catalogue(30, price))
        site.links("/", [*moves, *paths[:10], *paths[20:]])
        assert items_of(in_two(project)) == offers(expected)
    assert len(hits) < 1.15 * (len(moves) + len(prices))  # few redirects are followed again


def test_the_target_of_a_permanent_redirect_is_emitted_once_in_a_session(site, project):
    prices = catalogue(30)
    site.shop(prices)
    for path in prices:
        site.redirect(f"/old{path}", path, 301)
    links = links_html([*(f"/old{x}" for x in prices), *prices])
    site.route("/", lambda hit: Reply(links, headers={"Set-Cookie": "session=1"}))
    assert items_of(in_two(project)) == offers(prices)


def test_a_redirect_to_a_signed_url_stays_one_page(site, project):
    site.links("/", [f"/get{path}" for path in catalogue(20)])
    for signature, expected in (("a1", catalogue(20)), ("b2", {})):
        for path in catalogue(20):
            site.redirect(f"/get{path}", f"{path}?signature={signature * 8}")
            site.product(path, 1)
        assert items_of(in_two(project)) == offers(expected)


def test_a_trap_costs_about_what_it_does_without_shards(site, project, hits):
    site.shop(catalogue(20))
    site.links("/", [*catalogue(20), "/calendar?date=2020-01-01"])
    site.route("/calendar", calendar)
    spider = constants("discovery.traps.detector", LONGEST_CHAIN=40) + SHOP
    project.crawl(spider, {"FEDFRESH_STORE": "sqlite", "FEDFRESH_SHARDS": 1})
    alone = len(hits)
    runs = in_two(project, spider, {"CLOSESPIDER_PAGECOUNT": 2 * alone})
    assert items_of(runs) == offers(catalogue(20))
    assert len(hits) <= 1.3 * alone
