"""With ``FEDFRESH_EMIT = "snapshot"``, each run passes on every current item."""

import pytest

from tests.harness.dataset import KEY, LISTS, serve_list, serve_rows, signalled
from tests.harness.project import ALWAYS_DUE, only_due
from tests.harness.shop import SHOP, catalogue, offer, offers
from tests.harness.workers import crawl_together, items_of, shared

pytestmark = pytest.mark.crawl

SNAPSHOT = {"FEDFRESH_EMIT": "snapshot"}


@pytest.fixture(autouse=True)
def _snapshot(project):
    project.settings = dict(SNAPSHOT)


@pytest.mark.core
def test_a_run_that_fetches_little_gives_every_item(project, site, state):
    project.settings |= only_due("/p00[012]")
    prices = catalogue(8)
    site.shop(prices, etag=True)
    project.crawl(SHOP, args=["-O", "all.jl"])
    site.page("/p000", status=410)
    site.product("/p001", 2, etag=True)
    run = project.crawl(SHOP, args=["-O", "all.jl"])
    del prices["/p000"]
    assert run.items == project.feed("all.jl") == offers(prices | {"/p001": 2})
    assert sorted(run.paths) == ["/", "/p000", "/p001", "/p002"]
    assert run.stats["item_scraped_count"] == run.stats["fedfresh/items/emitted"] == 7
    assert run.stats["fedfresh/reused"] == 5


MEETINGS = """
from dataclasses import dataclass
from datetime import date
from pathlib import Path

@dataclass
class Meeting:
    name: str
    day: date

class Diff:
    def open_spider(self):
        self.earlier = set(Path("seen").read_text().split()) if Path("seen").exists() else set()
        self.seen = set()

    def process_item(self, item):
        self.seen.add(item.name)
        item.name += f" in {item.day.year}"
        return item

    def close_spider(self):
        record("cancelled", sorted(self.earlier - self.seen))
        Path("seen").write_text(" ".join(self.seen))

class Shop(Base):
    custom_settings = {"ITEM_PIPELINES": {Diff: 1}}

    def parse(self, response):
        yield from response.follow_all(css="a")
        if response.css("h1"):
            yield Meeting(response.css("h1::text").get(), date(2020, 1, 2))
"""


def test_a_pipeline_that_compares_runs_gets_items_as_the_spider_yielded_them(project, site):
    site.shop(catalogue(3))
    project.crawl(MEETINGS)
    site.links("/", ["/p000", "/p001"])
    run = project.crawl(MEETINGS, {"FEDFRESH_UNLINKED": "retire"})
    assert run.paths == ["/"]
    assert run.events("cancelled") == [["/p002"]]
    assert [item["name"] for item in run.items] == ["/p000 in 2020", "/p001 in 2020"]


@pytest.mark.parametrize("key", [{}, KEY], ids=["no key", "key"])
def test_a_list_that_shifts_gives_each_entry_once(project, site, key):
    project.settings |= key
    prices = {f"e{number:02}": 1 for number in range(21)}  # the last page has one
    serve_list(site, prices, etag=True)
    project.crawl(LISTS)
    serve_list(site, prices := {"a": 1} | prices, etag=True)
    run = project.crawl(LISTS)
    assert run.items == offers(prices)
    assert signalled(run) == [("add", "a")] * bool(key)
    assert project.crawl(LISTS).paths == ["/"]


def test_a_list_of_start_urls_that_shrinks_and_grows_gives_each_entry_once(project, site):
    project.settings |= only_due(r"\d/$")
    spider = f"""{LISTS.replace('yield from response.follow_all(css="a")', "")}
    start_urls = [SITE + "/"] + [f"{{SITE}}/?page={{n}}" for n in (1, 2, 3)]
"""
    for first in (10, 13, 8):
        rows = [(f"e{number:02}", 1) for number in range(first, 20)]
        for number, path in enumerate(["/", "/?page=1", "/?page=2", "/?page=3"]):
            shown = rows[3 * number : 3 * number + 3]
            serve_rows(site, path, shown, status=200 if shown else 404)
        assert project.crawl(spider).items == offers(dict(rows))


def test_an_entry_that_has_come_from_another_list_is_given_once(project, site):
    project.settings |= only_due("/a$")
    site.links("/", ["/a", "/b"])
    serve_rows(site, "/a", [("a", 1), ("both", 1)])
    serve_rows(site, "/b", [("b", 1), ("x", 1), ("y", 1)])
    project.crawl(LISTS)
    serve_rows(site, "/a", [("a", 1), ("both", 1), ("x", 1), ("y", 1)])
    serve_rows(site, "/b", [("b", 2), ("y", 1)])
    names = [item["name"] for item in project.crawl(LISTS).items]
    assert names == ["a", "b", "both", "x", "y", "y"]


def test_no_stored_item_goes_out_before_a_fetch_that_replaces_it(project, site):
    spider = """
    class Shop(Base):
        def parse(self, response):
            for link in response.css("a"):
                yield response.follow(link, self.parse_list)

        def parse_list(self, response):
            for name, price in (row.css("td::text").getall() for row in response.css("tr")):
                yield response.follow(name, self.parse_product, cb_kwargs={"price": price})

        def parse_product(self, response, price):
            yield offer("a", price)
    """
    project.settings |= only_due("/list$")
    site.links("/", ["/list"])
    site.page("/a")
    for price in (1, 2):
        serve_rows(site, "/list", [("/a", price)])
        assert project.crawl(spider).items == [offer("a", price)]


def test_a_snapshot_is_whole_after_a_run_that_was_killed_or_cut_short(project, site):
    prices = catalogue(40)
    site.shop(prices | {"/p000": 0})
    project.crawl(SHOP)
    site.shop(prices)
    dying = f"""
import os
def die(self, item):
    if item["name"] == "/p000":
        os.kill(os.getpid(), 9)
    return item
Pipeline = type("Pipeline", (), {{"process_item": die}})
{SHOP}"""
    settings = only_due("/p000") | {"ITEM_PIPELINES": {"shop_spider.Pipeline": 1}}
    project.crawl(dying, settings, fails=True)
    assert len(project.crawl(dying, {"CLOSESPIDER_ITEMCOUNT": 2}).items) < 40
    assert project.crawl(dying, {"FEDFRESH_BUDGET": "1/day"}).items == offers(prices)


def test_a_page_whose_items_hold_any_object_needs_no_fetch(project, site):
    spider = """
    class Shop(Base):
        def parse(self, response):
            yield from response.follow_all(css="a")
            if response.css("h1"):
                yield product(response) | ({"call": len} if "p000" in response.url else {})
    """
    site.shop(catalogue(2), etag=True)
    project.crawl(spider)
    run = project.crawl(spider)
    assert [item["name"] for item in run.items] == ["/p000", "/p001"]
    assert ["call" in item for item in run.items] == [True, False]
    assert run.paths == ["/"]


def test_items_from_before_the_setting_or_from_other_code_are_given(project, site):
    prices = catalogue(3)
    site.shop(prices, etag=True)
    project.crawl(SHOP, {"FEDFRESH_EMIT": "changed"})
    assert project.crawl(SHOP).items == offers(prices)
    edited = SHOP.replace("product(response)", "product(response) | {'new': 1}")
    assert project.crawl(edited).items == [item | {"new": 1} for item in offers(prices)]


def test_a_snapshot_that_is_not_whole_says_so(project, site):
    site.shop(catalogue(2))
    project.crawl(SHOP, {"FEDFRESH_EMIT": "changed", "FEDFRESH_WHOLE_RUN": False})
    site.page("/p000", status=500)
    run = project.crawl(SHOP, {"RETRY_ENABLED": False})
    assert run.items == [offer("/p001", 1)]
    assert run.lines("WARNING", "snapshot lacks the items of 1 page")


def test_a_page_that_fails_keeps_its_items_in_the_snapshot(project, site):
    project.settings |= ALWAYS_DUE | {"RETRY_ENABLED": False}
    site.shop(catalogue(2))
    project.crawl(SHOP)
    site.page("/p000", status=500)
    assert project.crawl(SHOP).items == offers(catalogue(2))


def test_workers_give_one_snapshot_between_them(project, site, redis_server):
    project.settings |= shared(redis_server) | only_due("/p00")
    prices = catalogue(30)
    site.shop(prices, delay_s=0.05)
    for _ in range(2):
        assert items_of(crawl_together(project, SHOP, workers=2)) == offers(prices)


def test_a_continuous_crawl_is_refused(project):
    run = project.crawl(SHOP, {"FEDFRESH_MODE": "continuous"}, fails=True)
    assert run.lines("ERROR", "'snapshot' needs runs that end")
