"""A broken site or spider does not reach the user's data."""

import json

import pytest

from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.storage.holds import HoldBook
from tests.harness.dataset import KEY, LISTS, serve_list, serve_rows, stored_items, table
from tests.harness.project import only_due
from tests.harness.shop import SHOP, catalogue, offer, product_html
from tests.harness.workers import crawl_together, redis_state, shared, sqlite_state

pytestmark = pytest.mark.crawl

PRICES = catalogue(24)
PATHS = list(PRICES)
DETAILS = """
class Shop(Base):
    def parse(self, response):
        yield from response.follow_all(css="a")
        if response.css("h1"):
            fields = {"title": "h1::text", "text": "div::text", "price": ".price::text"}
            item = {name: response.css(query).get() for name, query in fields.items()}
            yield item | {"name": response.url[-5:]}
"""
NEEDS_PRICE = """
from scrapy.exceptions import DropItem

class NeedsPrice:
    def process_item(self, item):
        if not item["price"].isdigit():
            raise DropItem("no price")
        return item
"""


def serve_details(site, paths=PATHS, *, price_class="price", words=None):
    site.links("/", PATHS)
    for path in paths:
        text = words or f"All about {chr(97 + int(path[2:]))}"
        site.page(path, product_html(path, 1, f"<div>{text}</div>").replace("price", price_class))


def captcha(site):
    for path in ["/", *PATHS]:
        site.page(path, "<html><body><h2>Are you human?</h2></body></html>")


def not_found(site):
    for path in ["/", *PATHS]:
        site.page(path, status=404)


BREAKAGES = {
    "captcha": (captcha, "gone"),
    "not found": (not_found, "gone"),
    "cut list": (lambda site: site.links("/", PATHS[:3]), "gone"),
    "renamed class": (lambda site: serve_details(site, price_class="cost"), "empty"),
    "login wall": (lambda site: serve_details(site, words="Please log in"), "same"),
}


@pytest.fixture
def local(project):
    project.settings = dict(KEY)
    return lambda: sqlite_state(project)


def held(state):
    with state() as store:
        return sorted({hold.kind for hold in HoldBook(store).in_force})


def crawl(project, spider, settings=None, *, days=1):
    project.days_ahead += days
    return project.crawl(spider, settings, fails=None)


def told(run):
    return run.items + run.events("item_signal") + [x for x in run.signals("page_gone") if x != "/"]


@pytest.mark.parametrize("breakage", BREAKAGES)
@pytest.mark.parametrize("settings", [KEY, {"FEDFRESH_WHOLE_RUN": False}], ids=["key", "plain"])
def test_a_broken_site_is_held_until_it_is_mended(project, site, local, breakage, settings):
    project.settings = settings | only_due("/p00[0-3]")
    serve_details(site)
    crawl(project, DETAILS)
    breaks, kind = BREAKAGES[breakage]
    breaks(site)
    for days in (1, 7):
        run = crawl(project, DETAILS, days=days)
        assert (told(run), held(local), run.status) == ([], [kind], 4)

    serve_details(site)
    site.page("/p001", product_html("/p001", 2, "<div>All about b</div>"))
    run = crawl(project, DETAILS)
    assert ([x["price"] for x in run.items], held(local), run.status) == (["2"], [], 0)
    assert run.signals("page_gone") == []


@pytest.mark.core
@pytest.mark.parametrize(("breakage", "left"), [("cut list", 3), ("renamed class", 24)])
def test_an_approval_lets_all_of_it_through_by_the_next_run(project, site, local, breakage, left):
    project.settings |= only_due("/p000")
    serve_details(site)
    crawl(project, DETAILS)
    BREAKAGES[breakage][0](site)
    crawl(project, DETAILS, days=0)
    project.command("approve", "shop")
    assert crawl(project, DETAILS, days=0).status == 0
    prices = [item["price"] for item in stored_items(local).values()]
    assert prices == ["1" if breakage == "cut list" else None] * left

    captcha(site)
    assert (told(crawl(project, DETAILS)) == []) == (left > 3)


def test_a_hold_ends_after_a_time_if_that_is_set(project, site, local):
    project.settings["FEDFRESH_HOLD_FOR"] = "3d"
    site.shop(PRICES)
    crawl(project, SHOP)
    site.links("/", [])
    for days, gone in [(1, []), (2.9, []), (0.2, PATHS)]:
        assert crawl(project, SHOP, days=days).signals("page_gone") == gone


@pytest.mark.parametrize("left", [0, 5])
def test_the_only_list_may_not_lose_its_records(project, site, local, left):
    entries = {f"e{number:03}": 1 for number in range(200)}
    serve_rows(site, "/", entries.items())
    crawl(project, LISTS)
    serve_rows(site, "/", list(entries.items())[:left])
    for _ in range(2):
        assert (told(crawl(project, LISTS)), held(local)) == ([], ["gone"])
    assert stored_items(local) == table(entries)


def test_list_pages_that_answer_404_keep_their_records(project, site, local):
    entries = {f"e{number:03}": 1 for number in range(50)}
    serve_list(site, entries)
    crawl(project, LISTS)
    for number in range(1, 10):
        site.page(f"/list/{number}", status=404)
    assert [crawl(project, LISTS).status for _ in range(3)] == [4] * 3
    assert stored_items(local) == table(entries)


def test_items_that_a_pipeline_comes_to_drop_stay(project, site, local):
    project.settings |= only_due("/p") | {"ITEM_PIPELINES": {"shop_spider.NeedsPrice": 1}}
    site.shop(PRICES)
    crawl(project, NEEDS_PRICE + SHOP)
    site.shop(PRICES | dict.fromkeys(PATHS[4:], "1,00"))
    assert (crawl(project, NEEDS_PRICE + SHOP).status, held(local)) == (4, ["gone"])
    assert stored_items(local) == table(PRICES)
    site.shop(PRICES)
    run = crawl(project, NEEDS_PRICE + SHOP)
    assert (run.events("item_signal"), held(local)) == ([], [])


def test_without_a_key_a_pipeline_that_drops_all_spoils_no_snapshot(project, site, local, tmp_path):
    feed = tmp_path / "all.jsonl"
    project.settings = only_due("/p") | {
        "ITEM_PIPELINES": {"shop_spider.NeedsPrice": 1},
        "FEDFRESH_EMIT": "snapshot",
        "FEEDS": {str(feed): {"format": "jsonlines", "overwrite": True}},
    }
    for prices, status in [(PRICES, 0), (dict.fromkeys(PATHS, "1,00"), 4), (PRICES, 0)]:
        site.shop(prices)
        assert crawl(project, NEEDS_PRICE + SHOP).status == status
        assert len(feed.read_text().splitlines()) == len(PATHS)
    site.links("/", PATHS[:3])
    assert crawl(project, NEEDS_PRICE + SHOP).status == 4
    assert len(feed.read_text().splitlines()) == len(PATHS)


@pytest.mark.parametrize(("price_class", "names"), [("cost", []), ("price", ["/p100"])])
def test_a_new_page_that_lacks_a_field_waits_for_a_sibling(
    project, site, local, price_class, names
):
    project.settings["FEDFRESH_RULES"] = [{"match": "/p", "min_interval": "30d"}]
    serve_details(site)
    crawl(project, DETAILS)
    serve_details(site, price_class=price_class)
    site.page("/p100", "<h1>New</h1><div>All about it</div>")
    site.links("/", [*PATHS, "/p100"])
    run = crawl(project, DETAILS)
    assert ([x["name"] for x in run.items], run.status) == (names, 0 if names else 4)


def test_pages_that_the_user_forgets_make_no_hold(project, site, local):
    site.shop(PRICES)
    crawl(project, SHOP)
    project.command("forget", "shop", "--yes", *(site.url.rstrip("/") + x for x in PATHS[3:]))
    site.links("/", PATHS[:3])
    assert (crawl(project, SHOP).status, len(stored_items(local))) == (0, 3)


@pytest.mark.parametrize(
    ("edit", "kind"),
    [((".price::text", ".cost::text"), "empty"), (('css("h1"):', 'css("h6"):'), "gone")],
    ids=["a broken selector", "nothing is yielded"],
)
def test_a_broken_spider_is_held_until_it_is_mended(project, site, local, edit, kind):
    project.settings["FEDFRESH_RULES"] = [{"match": "/p", "min_interval": "30d"}]
    serve_details(site)
    crawl(project, DETAILS)
    assert (told(crawl(project, DETAILS.replace(*edit))), held(local)) == ([], [kind])
    assert (told(crawl(project, DETAILS)), held(local)) == ([], [])


def test_a_key_that_no_item_has_removes_nothing(project, site, local):
    site.shop(PRICES)
    crawl(project, SHOP)
    assert crawl(project, SHOP, {"FEDFRESH_ITEM_KEY": ["nmae"]}).status == 4
    assert stored_items(local) == table(PRICES)


def test_a_class_of_items_is_judged_by_itself(project, site, local):
    spider = """
    import dataclasses

    @dataclasses.dataclass
    class Brand:
        name: str

    class Shop(Base):
        def parse(self, response):
            yield from (offer(x, 1) for x in response.json()["offers"])
            yield from map(Brand, response.json()["brands"])
    """
    project.settings.clear()
    for brands, status in [(list("abcde"), 0), ([], 4)]:
        body = json.dumps({"offers": PATHS, "brands": brands})
        site.page("/", body, content_type="application/json")
        assert crawl(project, spider).status == status


def test_shards_and_workers_keep_a_site_that_answers_404(project, site, redis_server):
    project.settings |= KEY | shared(redis_server, 8)
    site.shop(catalogue(22))
    crawl_together(project, SHOP, workers=2)
    not_found(site)
    for _ in range(2):
        crawl_together(project, SHOP, workers=2)
    assert stored_items(lambda: redis_state(redis_server)) == table(catalogue(22))


def test_a_delisted_page_that_is_checked_while_all_answer_404_is_kept(project, site, local):
    project.settings |= only_due("/p") | {"FEDFRESH_UNLINKED": "keep"}
    site.shop(PRICES)
    crawl(project, SHOP)
    site.links("/", PATHS[1:])
    crawl(project, SHOP)
    not_found(site)
    assert [told(crawl(project, SHOP)) for _ in range(2)] == [[], []]


def test_turnover_a_sale_and_a_new_field_are_no_faults(project, site, local):
    project.settings |= only_due("/")
    site.shop(PRICES)
    crawl(project, SHOP)
    others = {f"/q{number}": number for number in range(24)}
    site.shop(others)
    assert (crawl(project, SHOP).status, stored_items(local)) == (0, table(others))
    site.shop(on_sale := dict.fromkeys(others, "9.99 USD"))
    assert (crawl(project, SHOP).status, stored_items(local)) == (0, table(on_sale))
    run = crawl(project, SHOP.replace("product(response)", 'product(response) | {"new": "yes"}'))
    assert (run.status, run.items[0]) == (0, offer("/q0", "9.99 USD") | {"new": "yes"})


def test_a_continuous_crawl_holds_and_goes_on(project, site, local):
    project.settings |= {"FEDFRESH_MODE": "continuous", "FEDFRESH_MIN_INTERVAL": 0}
    project.settings["FEDFRESH_MAX_INTERVAL"] = 1
    serve_details(site)
    run = project.start(DETAILS)
    run.wait_until(lambda: len(run.items) == len(PATHS))
    serve_details(site, price_class="cost")
    run.wait_until(lambda: held(local) == ["empty"])
    serve_details(site)
    site.page("/p001", product_html("/p001", 2, "<div>All about b</div>"))
    run.wait_until(lambda: not held(local) and len(run.items) > len(PATHS))
    assert sorted(x["price"] for x in run.stop(fails=None).items) == ["1"] * len(PATHS) + ["2"]


def test_pages_that_never_had_a_field_are_no_witnesses_for_it(project, site, local):
    project.settings["FEDFRESH_RULES"] = [
        {"match": "/p000|/about", "min_interval": 0, "max_interval": 0},
        {"match": "/p", "min_interval": "30d"},
    ]
    abouts = [f"/about{number}" for number in range(3)]
    for path in abouts:
        site.page(path, f"<h1>{path}</h1>")
    for price_class in ("price", "cost"):
        serve_details(site, price_class=price_class)
        site.links("/", PATHS + abouts)
        run = crawl(project, DETAILS)
    assert (told(run), held(local)) == ([], ["empty"])


RESTING = {"match": "/p", "min_interval": "30d"}


def due(pattern):
    return {"match": pattern, "min_interval": 0, "max_interval": 0}


def serve_tree(site, tree, unpriced=()):
    """Serve products that only those above them link to."""
    site.links("/", tree)
    for path in PATHS:
        links = "".join(f'<a href="{other}">More</a>' for other in tree.get(path, ()))
        html = product_html(path, 1, links)
        site.page(path, html.replace("price", "cost") if path in unpriced else html)


#: A whole run comes to most of these pages only when it reuses the first few.
TREE = {"/p000": []} | {PATHS[1 + x]: PATHS[7 + x :: 6] for x in range(6)}


@pytest.mark.parametrize(
    ("breakage", "gone"), [("not found", ["/p001"]), ("captcha", []), ("renamed class", [])]
)
def test_a_404_after_a_hold_is_believed_only_if_it_came_during_the_hold_too(
    project, site, local, breakage, gone
):
    project.settings |= only_due("/p")
    serve_details(site)
    crawl(project, DETAILS)
    BREAKAGES[breakage][0](site)
    assert crawl(project, DETAILS).status == 4
    serve_details(site)
    site.page("/p001", status=404)
    run = crawl(project, DETAILS)
    assert (run.signals("page_gone"), run.status) == (gone, 0)


def test_pages_whose_items_a_pipeline_fails_on_show_that_the_site_answers(project, site, local):
    spider = NEEDS_PRICE.replace("raise DropItem", "raise OSError") + SHOP
    project.settings |= only_due("/p") | {"ITEM_PIPELINES": {"shop_spider.NeedsPrice": 1}}
    site.shop(PRICES)
    crawl(project, spider)
    site.shop(dict.fromkeys(PATHS, "1,00"))
    site.page("/p001", status=410)
    project.days_ahead += 1
    assert project.crawl(spider, errors=True).signals("page_gone") == ["/p001"]


@pytest.mark.parametrize(
    ("new", "rules"),
    [(["/p100"], [due("/p000")]), (["/p100", "/p101"], [])],
    ids=["an old page is due", "two are new"],
)
def test_new_pages_behind_a_wall_are_held_with_the_others(project, site, local, new, rules):
    project.settings["FEDFRESH_RULES"] = [*rules, RESTING]
    serve_details(site)
    crawl(project, DETAILS)
    serve_details(site, PATHS + new, words="Please log in")
    site.links("/", new + PATHS)
    run = crawl(project, DETAILS)
    assert (told(run), held(local)) == ([], ["same"])


def test_the_words_of_new_pages_cost_no_fetch_if_they_differ(project, site, local):
    project.settings["FEDFRESH_RULES"] = [RESTING]
    serve_details(site)
    crawl(project, DETAILS)
    serve_details(site, new := ["/p024", "/p025"])
    site.links("/", new + PATHS)
    run = crawl(project, DETAILS)
    assert sorted(x["name"] for x in run.items) == sorted(x for x in run.paths if "/p0" in x) == new


def test_a_page_that_is_reached_after_all_reuses_has_witnesses_in_the_next_run(
    project, site, local
):
    project.settings["FEDFRESH_RULES"] = [due("/p023"), RESTING]
    chain = {"/p000": ["/p023"]} | dict.fromkeys(PATHS[1:23], ())
    serve_tree(site, chain)
    crawl(project, DETAILS)
    serve_tree(site, chain, unpriced=["/p023"])
    project.settings["FEDFRESH_RULES"] = [due("/p023"), RESTING | {"min_interval": "36h"}]
    assert crawl(project, DETAILS).items == []
    with local() as store:
        assert any((pages["reasons"] & Reason.WITNESS).any() for pages in store.pages())
    items = crawl(project, DETAILS).items
    assert [(x["name"], x["price"]) for x in items] == [("/p023", None)]


def test_workers_fetch_witnesses_that_they_have_reused(project, site, redis_server):
    project.settings |= KEY | shared(redis_server) | {"FEDFRESH_WHOLE_RUN": True}
    project.settings["FEDFRESH_RULES"] = [due("/p023"), RESTING]
    chain = {"/p000": ["/p023"]} | dict.fromkeys(PATHS[1:23], ())
    for unpriced in ([], ["/p023"]):
        serve_tree(site, chain, unpriced)
        crawl_together(project, DETAILS, workers=2)
    items = stored_items(lambda: redis_state(redis_server)).values()
    assert [x["name"] for x in items if not x["price"]] == ["/p023"]


def test_pages_go_in_the_run_that_lifts_their_hold(project, site, local):
    project.settings["FEDFRESH_RULES"] = [RESTING | {"match": "/p00[1-6]"}, due("/p")]
    serve_tree(site, TREE)
    crawl(project, DETAILS)
    for path in ["/p000", *PATHS[7:]]:
        site.page(path, status=404)
    assert crawl(project, DETAILS).status == 4
    serve_tree(site, TREE)
    site.page("/p000", status=404)
    run = crawl(project, DETAILS)
    assert (run.signals("page_gone"), run.status) == (["/p000"], 0)


def test_an_empty_field_goes_through_in_the_run_that_lifts_its_hold(project, site, local):
    project.settings |= only_due("/p") | {"FEDFRESH_WHOLE_RUN": False}
    for unpriced in ([], PATHS, ["/p000"]):
        serve_tree(site, {"/p000": PATHS[1:]}, unpriced)
        run = crawl(project, DETAILS)
    assert ([(x["name"], x["price"]) for x in run.items], run.status) == ([("/p000", None)], 0)
