"""With a key, the dataset follows the site, whichever pages its items are on."""

import time

import pytest

from scrapy_fedfresh.storage.items import HEAD
from tests.harness.dataset import (
    KEY,
    LISTS,
    replayed,
    serve_list,
    serve_rows,
    signalled,
    stored_events,
    stored_items,
    table,
)
from tests.harness.project import ALWAYS_DUE, only_due
from tests.harness.shop import SHOP, catalogue, offer, offers, product_html
from tests.harness.workers import crawl_together, redis_state, shared, sqlite_state

pytestmark = pytest.mark.crawl

ENTRIES = {f"e{number:02}": 1 for number in range(30)}
RETIRE = {"FEDFRESH_UNLINKED": "retire"}
# With the start page's callback, pages with several items would be lists.
VARIANTS = f"""{LISTS}
    parse_variants = parse

    def parse(self, response):
        yield from response.follow_all(css="a", callback=self.parse_product)

    def parse_product(self, response):
        yield from self.parse_variants(response)
"""


@pytest.fixture(autouse=True)
def _key(project):
    project.settings |= KEY


@pytest.fixture
def local(project):
    return lambda: sqlite_state(project)


def with_default_intervals(project):
    for name in ALWAYS_DUE:
        del project.settings[name]


def pipeline(body):
    return f"""
from datetime import datetime
from scrapy.exceptions import DropItem

class Pipeline:
    seen = set()

    def process_item(self, item):
        {body}
        return item
{LISTS}
    custom_settings = {{"ITEM_PIPELINES": {{Pipeline: 1}}}}
"""


@pytest.mark.core
def test_products_come_change_and_go(project, site, state):
    prices = catalogue(4)
    site.shop(prices, etag=True)
    assert signalled(project.crawl(SHOP)) == [("add", name) for name in prices]

    site.page("/p000", status=404)
    prices = {"/p001": 2, "/p002": 1, "/p003": 1, "/p004": 1}
    site.shop(prices, etag=True)
    run = project.crawl(SHOP)
    assert sorted(run.events("item_signal")) == [
        ["add", "/p004", None, offer("/p004", 1)],
        ["change", "/p001", offer("/p001", 1), offer("/p001", 2)],
        ["remove", "/p000", offer("/p000", 1), None],
    ]
    assert [run.stats[f"fedfresh/items/{x}"] for x in ("added", "changed", "removed")] == [1, 1, 1]
    assert stored_items(state) == replayed(stored_events(state)) == table(prices)
    [change] = [event for event in stored_events(state) if event["op"] == "change"]
    assert (change["fields"], change["url"]) == (["price"], f"{site.url}/p001")
    assert signalled(project.crawl(SHOP)) == []


@pytest.mark.parametrize("due", ["all", "first"])
def test_entries_that_shift_along_a_list_have_not_changed(project, site, state, due):
    if due == "first":
        with_default_intervals(project)
    serve_list(site, ENTRIES, etag=True)
    project.crawl(LISTS)

    serve_list(site, {"new": 1} | ENTRIES, etag=True)
    run = project.crawl(LISTS)
    assert (run.items, signalled(run)) == ([offer("new", 1)], [("add", "new")])

    prices = {"new": 1} | ENTRIES | {"e04": 2}
    del prices["e01"], prices["e02"]
    serve_list(site, prices, etag=True)
    run = project.crawl(LISTS)
    assert run.items == [offer("e04", 2)]
    assert signalled(run) == [("change", "e04"), ("remove", "e01"), ("remove", "e02")]
    assert stored_items(state) == table(prices)


def test_an_item_that_moves_and_changes_at_once_is_one_change(project, site, local):
    with_default_intervals(project)
    serve_list(site, ENTRIES)
    project.crawl(LISTS)
    serve_list(site, {"e22": 9} | {name: 1 for name in ENTRIES if name != "e22"})
    run = project.crawl(LISTS)
    assert signalled(run) == [("change", "e22")]
    assert not run.lines("WARNING")
    assert stored_items(local)["e22"] == offer("e22", 9)


def test_products_that_all_move_to_new_urls_are_no_change_and_no_outage(project, site, state):
    prices = catalogue(12)
    site.shop(prices)
    project.crawl(SHOP)
    for name in prices:
        site.page(name, status=410)
        site.page(f"/new{name}", product_html(name, 1))
    site.links("/", [*prices, *(f"/new{name}" for name in prices)])
    run = project.crawl(SHOP)
    assert (run.items, signalled(run), run.lines("WARNING")) == ([], [], [])
    assert run.signals("page_gone") == list(prices)
    assert stored_items(state) == table(prices)


def test_urls_that_hold_the_date_cost_only_the_requests_of_the_day(project, site):
    spider = f"""{LISTS}
    async def start(self):
        yield Request(f"{{SITE}}/day/{{self.settings['DAY']}}")
"""
    for day in (1, 2):
        serve_rows(site, f"/day/{day}", [("a", 1), ("b", 1)], [f"/day/{day}/more"])
        serve_rows(site, f"/day/{day}/more", [("c", 1), ("d", 1)])
    assert len(project.crawl(spider, RETIRE | {"DAY": 1}).items) == 4
    project.days_ahead = 1
    run = project.crawl(spider, RETIRE | {"DAY": 2})
    assert (run.items, signalled(run), run.paths) == ([], [], ["/day/2", "/day/2/more"])


def test_an_item_on_two_pages_goes_when_neither_yields_it(project, site, local):
    project.settings = KEY | only_due("/a$")
    site.links("/", ["/a", "/b"])
    for page in "ab":
        serve_rows(site, f"/{page}", [("both", 1), (page, 1)])
    project.crawl(LISTS)

    for page in "ab":
        serve_rows(site, f"/{page}", [("both", 2), (page, 1)])
    run = project.crawl(LISTS)
    assert (run.items, signalled(run)) == ([offer("both", 2)], [("change", "both")])
    serve_rows(site, "/a", [("a", 1)])
    assert signalled(project.crawl(LISTS)) == []
    serve_rows(site, "/b", [("b", 1)])
    assert signalled(project.crawl(LISTS, only_due("/b$"))) == [("remove", "both")]


def test_a_removal_waits_for_a_list_that_fails(project, site, local):
    site.links("/", ["/a", "/b"])
    serve_rows(site, "/a", [("x", 1), ("a", 1)])
    serve_rows(site, "/b", [("b", 1), ("c", 1)])
    project.crawl(LISTS)
    serve_rows(site, "/a", [("a", 1)])
    site.page("/b", status=500)
    assert signalled(project.crawl(LISTS, {"RETRY_ENABLED": False})) == []
    serve_rows(site, "/b", [("b", 1), ("c", 1), ("x", 1)])
    project.days_ahead = 1
    run = project.crawl(LISTS)
    assert (run.items, signalled(run)) == ([], [])


@pytest.mark.parametrize("answer", ["cached", "in part"])
def test_a_removal_does_not_wait_for_ever_for_a_list_that_neither_fails_nor_comes(
    project, site, answer
):
    project.settings |= {"RETRY_ENABLED": False, "HTTPERROR_ALLOW_ALL": True}
    if answer == "cached":
        policy = "scrapy.extensions.httpcache.RFC2616Policy"
        project.settings |= {"HTTPCACHE_ENABLED": True, "HTTPCACHE_POLICY": policy}
    rows = [("b", 1), ("c", 1)]
    serve_rows(site, "/", [("x", 1), ("a", 1)], ["/b"])
    serve_rows(site, "/b", rows, headers={"Cache-Control": "max-age=9999999"})
    project.crawl(LISTS)
    serve_rows(site, "/", [("a", 1)], ["/b"])
    serve_rows(site, "/b", rows, status=500)
    project.settings["FEDFRESH_MIN_INTERVAL"] = project.settings["FEDFRESH_MAX_INTERVAL"] = "1h"
    project.days_ahead = 1
    if answer == "in part":
        assert signalled(project.crawl(LISTS)) == []
        project.days_ahead = 5
    assert signalled(project.crawl(LISTS)) == [("remove", "x")]


def test_an_item_may_move_to_a_last_page_that_had_one_item(project, site):
    project.settings = KEY | only_due("/a$") | {"FEDFRESH_MIN_INTERVAL": "1d"}
    site.links("/", ["/a", "/b"])
    serve_rows(site, "/a", [("a", 1), ("x", 1)])
    serve_rows(site, "/b", [("b", 1), ("c", 1)], ["/b/2"])
    serve_rows(site, "/b/2", [("d", 1)])
    project.crawl(LISTS)
    serve_rows(site, "/a", [("a", 1)])
    serve_rows(site, "/b/2", [("d", 1), ("x", 1)])
    run = project.crawl(LISTS)
    assert (run.items, signalled(run)) == ([], [])


def test_a_file_that_need_not_be_downloaded_again_is_no_change(project, site):
    project.settings |= {"ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1}}
    project.settings |= {"FILES_STORE": "files", "FEDFRESH_EMIT": "snapshot"}
    spider = """
    class Shop(Base):
        def parse(self, response):
            yield {"name": "a", "file_urls": [SITE + "/a.pdf"]}
    """
    site.page("/")
    site.page("/a.pdf", "text")
    project.crawl(spider)
    run = project.crawl(spider)
    assert (run.items[0]["files"][0]["status"], signalled(run)) == ("uptodate", [])


def test_pages_that_items_never_move_to_stop_being_read_for_them(project, site):
    project.settings = KEY | only_due("/v0$") | {"FEDFRESH_MIN_INTERVAL": "1d"}
    site.links("/", [f"/v{number}" for number in range(4)])
    for number in range(4):
        serve_rows(site, f"/v{number}", [(f"{number}-{size}", 1) for size in range(20)])
    project.crawl(VARIANTS)
    requests = []
    for left in (16, 12, 8, 4):
        serve_rows(site, "/v0", [(f"0-{size}", 1) for size in range(left)])
        run = project.crawl(VARIANTS)
        assert len(signalled(run)) == 4
        requests.append(len(run.hits))
    assert requests == [5, 5, 5, 2]


def test_the_dataset_holds_items_as_the_pipelines_left_them(project, site, local):
    spider = pipeline("""
        if item["price"] == "0":
            raise DropItem('unwanted')
        item = {"sku": item["name"].upper(), "price": int(item["price"]), "at": datetime.now()}
    """)
    project.settings["FEDFRESH_ITEM_KEY"] = "sku"
    serve_list(site, {"a": 1, "b": 2, "c": 0}, size=2)
    project.crawl(spider)
    assert {key: item["price"] for key, item in stored_items(local).items()} == {"A": 1, "B": 2}
    assert signalled(project.crawl(spider, {"FEDFRESH_FULL": True})) == []

    serve_list(site, {"c": 3, "a": 0, "b": 2}, size=2)
    run = project.crawl(spider)
    assert [item["sku"] for item in run.items] == ["C"]
    assert signalled(run) == [("add", "C"), ("remove", "A")]


def test_an_item_that_was_dropped_as_a_repeat_takes_over(project, site, local):
    spider = pipeline("""
        if item["name"] in self.seen:
            raise DropItem('unwanted')
        self.seen.add(item["name"])
    """)
    serve_rows(site, "/", [("x", 1), ("a", 1)], ["/b"])
    serve_rows(site, "/b", [("x", 2), ("b", 1)], delay_s=0.1)
    project.crawl(spider)
    serve_rows(site, "/", [("a", 1)], ["/b"])
    assert signalled(project.crawl(spider)) == [("change", "x")]
    assert stored_items(local) == table({"a": 1, "b": 1, "x": 2})


def test_one_item_that_fails_keeps_no_other_out(project, site, local):
    serve_rows(site, "/", [("a", 1), ("b", "oops"), ("c", 1)])
    spider = pipeline('int(item["price"])')
    project.crawl(spider, errors=True)
    assert stored_items(local) == table({"a": 1, "c": 1})
    serve_rows(site, "/", [("b", 1), ("c", 1)])
    assert signalled(project.crawl(spider)) == [("add", "b"), ("remove", "a")]


def test_a_date_that_was_today_does_not_repeat_its_item(project, site):
    spider = """
    class Shop(Base):
        def parse(self, response):
            yield {"name": "a", "published": "%s"}
    """
    spider %= time.strftime("%Y-%m-%d")
    site.page("/")
    project.crawl(spider)
    for project.days_ahead in (2, 3):
        assert project.crawl(spider).items == []


def test_items_without_a_key_or_with_one_key_are_emitted_and_counted(project, site, state):
    serve_rows(site, "/", [("x", 1), (" ", 1), (" ", 2), ("y", 1), ("y", 2)], ["/b"])
    serve_rows(site, "/b", [("x", 2)], delay_s=0.1)
    run = project.crawl(LISTS)
    assert len(run.items) == 6
    assert run.stats["fedfresh/items/without_key"] == run.stats["fedfresh/items/conflicts"] == 2
    assert len(run.lines("WARNING", "lacks its key|Different items have the key")) == 2
    assert stored_items(state) == table({"x": 2, "y": 1})  # "/b" was read last
    with state() as store:
        assert (HEAD.read(store).conflicts, HEAD.read(store).keyless) == (2, 2)
    run = project.crawl(LISTS)
    assert (run.items, signalled(run)) == ([], [])

    serve_rows(site, "/", [("y", 2)], ["/b"])
    assert signalled(project.crawl(LISTS)) == [("change", "y")]
    with state() as store:
        assert (HEAD.read(store).conflicts, HEAD.read(store).keyless) == (0, 0)


def test_a_key_on_an_existing_state_fills_the_dataset_from_stored_responses(project, site, local):
    with_default_intervals(project)
    prices = catalogue(6)
    site.shop(prices, etag=True)
    project.crawl(SHOP, {"FEDFRESH_ITEM_KEY": ""})
    assert project.crawl(SHOP).paths == ["/"]
    assert stored_items(local) == table(prices)


def test_a_key_on_an_existing_state_fills_the_dataset_within_the_budget(project, site, state):
    with_default_intervals(project)
    project.settings["FEDFRESH_WHOLE_RUN"] = False
    prices = catalogue(6)
    site.shop(prices, etag=True)
    project.crawl(SHOP, {"FEDFRESH_ITEM_KEY": ""})
    project.crawl(SHOP, {"CLOSESPIDER_PAGECOUNT": 3, "CONCURRENT_REQUESTS": 1})
    with state() as store:
        head = HEAD.read(store)
    assert 0 < head.unfilled == 6 - head.items < 6
    project.crawl(SHOP)
    assert stored_items(state) == table(prices)


def test_the_dataset_catches_up_after_runs_without_the_key(project, site, local):
    site.shop(catalogue(3), etag=True)
    project.crawl(SHOP)
    site.page("/p000", status=410)
    site.product("/p001", 2, etag=True)
    assert project.crawl(SHOP, {"FEDFRESH_ITEM_KEY": ""}).lines("WARNING", "not kept up")
    run = project.crawl(SHOP)
    assert run.items == [offer("/p001", 2)]
    assert signalled(run) == [("change", "/p001"), ("remove", "/p000")]


def test_another_key_rebuilds_the_dataset_and_says_so(project, site, state):
    prices = catalogue(3)
    site.shop(prices, etag=True)
    project.crawl(SHOP)
    run = project.crawl(SHOP, {"FEDFRESH_ITEM_KEY": "name,price"})
    assert run.lines("WARNING", r'changed from \["name"\] to \["name", "price"\]')
    assert run.items == offers(prices)
    expected = {f"{name}|1": offer(name, 1) for name in prices}
    assert stored_items(state) == replayed(stored_events(state)) == expected


def test_the_items_of_a_forgotten_page_are_removed(project, site, local):
    site.shop(catalogue(2))
    project.crawl(SHOP)
    site.links("/", ["/p001"])
    project.command("forget", "shop", f"{site.url}/p000", "--yes")
    assert signalled(project.crawl(SHOP)) == [("remove", "/p000")]


def test_old_events_and_removed_keys_are_dropped(project, site, local):
    project.settings["FEDFRESH_HISTORY"] = "2d"
    serve_list(site, {"a": 1, "b": 1})
    project.crawl(LISTS)
    serve_list(site, {"a": 2})
    project.crawl(LISTS)
    project.days_ahead = 3
    serve_list(site, {"a": 3})
    project.crawl(LISTS)
    assert [event["after"] for event in stored_events(local)] == [offer("a", 3)]
    with local() as store:
        assert sum(map(len, store.scan("item_entries"))) == 1


def test_a_dump_carries_the_dataset_to_the_other_store(project, site, local, redis_server):
    serve_list(site, ENTRIES, etag=True)
    project.crawl(LISTS)
    project.command("dump", "shop", "-o", "shop.dump")
    project.settings |= shared(redis_server)
    project.command("load", "shop", "shop.dump")
    serve_list(site, {"new": 1} | ENTRIES, etag=True)
    run = project.crawl(LISTS)
    assert (run.items, signalled(run)) == ([offer("new", 1)], [("add", "new")])


def test_a_continuous_crawl_removes_only_what_has_left(project, site, local):
    project.settings = KEY | {"FEDFRESH_MODE": "continuous", "FEDFRESH_MIN_INTERVAL": 0.2}
    project.settings["FEDFRESH_RULES"] = [{"match": r"\d/$", "max_interval": 0.3}]
    serve_list(site, ENTRIES)
    run = project.start(LISTS)
    run.wait_until(lambda: len(signalled(run)) == 30)
    prices = {"new": 1, "newer": 1} | {name: 1 for name in ENTRIES if name != "e01"}
    serve_list(site, prices)
    run.wait_until(lambda: ("remove", "e01") in signalled(run)).stop()
    assert sorted(signalled(run))[30:] == [("add", "new"), ("add", "newer"), ("remove", "e01")]
    assert stored_items(local) == table(prices)


def test_workers_share_one_dataset(project, site, redis_server):
    project.settings |= shared(redis_server) | {"CONCURRENT_REQUESTS": 2}
    pages = [f"/list/{number}" for number in range(60)]

    def crawl(shift, price):
        site.links("/", pages)
        for number, path in enumerate(pages):
            rows = [(f"e{(3 * number + n + shift) % 180}", price) for n in range(4)]
            serve_rows(site, path, rows, delay_s=0.03)
        return [signal for run in crawl_together(project, LISTS) for signal in signalled(run)]

    names = [f"e{number}" for number in range(180)]
    assert sorted(crawl(0, 1)) == sorted(("add", name) for name in names)
    assert sorted(crawl(7, 2)) == sorted(("change", name) for name in names)

    def state():
        return redis_state(redis_server)

    assert stored_items(state) == replayed(stored_events(state)) == table(dict.fromkeys(names, 2))
