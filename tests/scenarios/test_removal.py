"""Telling an outage from a removal, and keeping stored pages to the spider's scope."""

from uuid import uuid4

import pytest

from tests.harness.project import only_due
from tests.harness.shop import SHOP, catalogue, links_html, offer, offers, product_html
from tests.harness.site import Reply
from tests.harness.web import serve

pytestmark = pytest.mark.crawl

PRICES = catalogue(12)
PATHS = list(PRICES)
RETIRE = {"FEDFRESH_UNLINKED": "retire"}
KEEP = {"FEDFRESH_UNLINKED": "keep"}
HELD = 4  # the exit status


def notice(text):
    return f"<html><body><h2>{text}</h2></body></html>"


def answer(site, paths, body="", **reply):
    for path in paths:
        site.page(path, body, **reply)


def reported(run):
    """Return all that a run told its consumers."""
    names = ("page_new", "page_changed", "page_gone")
    told = {"items": run.items} | {name: run.signals(name) for name in names}
    return {name: values for name, values in told.items() if values}


def test_pages_that_turn_into_one_page_with_an_item_have_changed(site, project):
    spider = SHOP.replace("product(response)", 'product(response) | {"name": response.url[-5:]}')
    site.shop(PRICES, etag=True)
    project.crawl(spider)
    answer(site, PATHS[:6], product_html("Sorry", "sold out"), etag=True)
    assert reported(project.crawl(spider)) == {
        "items": [offer(path, "sold out") for path in PATHS[:6]],
        "page_changed": PATHS[:6],
    }


def test_pages_that_redirect_to_one_new_product_emit_it_once(site, project):
    site.shop(catalogue(8), etag=True)
    project.crawl(SHOP)
    site.product("/merged", 5, etag=True)
    for path in PATHS[:6]:
        site.redirect(path, "/merged", status=301)
    assert project.crawl(SHOP).items == [offer("/merged", 5)]
    assert project.crawl(SHOP).items == []
    everything = offers({"/merged": 5, "/p006": 1, "/p007": 1})
    assert project.crawl(SHOP, {"FEDFRESH_FULL": True}).items == everything


@pytest.mark.parametrize(
    "reply",
    [
        {"body": notice("This product is not sold any more"), "etag": True},
        {"status": 301, "headers": {"Location": "/"}},
    ],
    ids=["notice", "redirect"],
)
def test_delisted_products_are_gone_on_the_second_visit(site, project, reply):
    site.shop(PRICES, etag=True)
    project.crawl(SHOP)
    answer(site, PATHS[:5], **reply)
    assert reported(project.crawl(SHOP)) == {}
    assert reported(project.crawl(SHOP)) == {"page_gone": PATHS[:5]}


def test_one_visit_without_items_is_nothing_and_two_are_a_change(site, project):
    site.shop({"/a": 1, "/b": 1, "/c": 1}, etag=True)
    project.crawl(SHOP)
    site.page("/a", notice("Reloading the price"), etag=True)
    site.page("/b", notice("Ask us for the price of /b"), etag=True)
    assert reported(project.crawl(SHOP)) == {}
    site.product("/a", 1, etag=True)
    assert reported(project.crawl(SHOP)) == {"page_changed": ["/b"]}


def test_a_callback_can_say_that_its_page_is_gone(site, project):
    spider = """
    import scrapy_fedfresh

    class Shop(Base):
        def parse(self, response):
            if response.css("h2"):
                raise scrapy_fedfresh.PageGone
            yield from response.follow_all(css="a")
            if response.css(".price"):
                yield product(response)
    """
    site.shop({"/a": 1, "/b": 1}, etag=True)
    project.crawl(spider)
    site.page("/a", notice("Discontinued"), etag=True)
    assert reported(project.crawl(spider)) == {"page_gone": ["/a"]}


@pytest.mark.core
def test_a_site_that_answers_404_for_two_runs_loses_nothing(site, project, state):
    site.shop(PRICES, etag=True)
    project.crawl(SHOP)
    answer(site, ["/", *PATHS], status=404)
    assert [reported(project.crawl(SHOP)) for _ in range(2)] == [{}, {}]
    site.shop(PRICES, etag=True)
    assert reported(project.crawl(SHOP)) == {}


@pytest.mark.parametrize(
    "body",
    [
        lambda path: notice(f"Access denied. Incident {uuid4().hex}"),
        lambda path: product_html(path, 1).replace("price", "cost"),
    ],
    ids=["denied", "redesigned"],
)
def test_when_every_product_loses_its_item_the_versions_are_kept(site, project, body):
    site.shop(PRICES, etag=True)
    project.crawl(SHOP)
    for path in PATHS:
        site.route(path, lambda hit: Reply(body(hit.path), etag=True))
    for _ in range(2):
        run = project.crawl(SHOP)
        assert reported(run) == {}
        assert run.status == HELD
    site.shop(PRICES | {"/p000": 2}, etag=True)
    assert reported(project.crawl(SHOP)) == {
        "items": [offer("/p000", 2)],
        "page_changed": ["/p000"],
    }


@pytest.mark.parametrize(
    ("products", "removed", "settings"),
    [(12, 9, {}), (20, 10, {}), (12, 11, {"FEDFRESH_MAX_REMOVED": 0.95})],
)
def test_a_removal_within_the_limits_is_believed_at_once(
    site, project, products, removed, settings
):
    project.settings |= settings
    site.shop(catalogue(products), etag=True)
    project.crawl(SHOP)
    answer(site, PATHS[:removed], status=410)
    assert reported(project.crawl(SHOP)) == {"page_gone": PATHS[:removed]}


def test_when_few_pages_are_due_their_siblings_tell_an_outage_from_a_removal(site, project):
    project.settings = only_due("/p00[01]")
    site.shop(PRICES, etag=True)
    project.crawl(SHOP)
    answer(site, PATHS, status=410)
    run = project.crawl(SHOP)
    assert reported(run) == {}
    assert run.status == HELD
    project.days_ahead = 1
    site.shop(PRICES, etag=True)
    site.page("/p000", status=410)
    assert reported(project.crawl(SHOP)) == {"page_gone": ["/p000"]}


@pytest.mark.parametrize("known", [PRICES, {}], ids=["later run", "first run"])
def test_a_page_that_met_a_wall_on_its_first_fetch_is_still_unfetched(site, project, known):
    project.settings = only_due(r"/p\d")
    new = {f"/new{number:02}": 1 for number in range(12)}
    if known:
        site.shop(known, etag=True)
        project.crawl(SHOP)
    site.links("/", known | new)
    answer(site, known | new, notice("Please log in"), etag=True)
    assert set(project.crawl(SHOP).signals("page_new")) <= {"/"}

    project.days_ahead = 1
    site.shop(known | new, etag=True)
    assert reported(project.crawl(SHOP)) == {"items": offers(new), "page_new": list(new)}


def test_a_start_url_is_tried_on_every_run_though_it_is_gone(site, project):
    project.settings.clear()
    site.shop({"/a": 1})
    project.crawl(SHOP)
    site.page("/", status=410)
    for project.days_ahead, gone in [(1, ["/", "/a"]), (2, [])]:
        run = project.crawl(SHOP)
        assert (run.paths, run.signals("page_gone")) == (["/"], gone)
    project.days_ahead = 3
    site.shop({"/a": 1, "/b": 1})
    assert project.crawl(SHOP).items == [offer("/a", 1), offer("/b", 1)]


@pytest.mark.core
def test_an_unlinked_page_is_gone_at_one_404_and_costs_nothing_until_a_link_revives_it(
    site, project
):
    project.settings.clear()
    site.shop({"/a": 1, "/b": 1}, etag=True)
    project.crawl(SHOP)
    site.links("/", ["/b"])
    site.page("/a", status=404)
    assert project.crawl(SHOP).signals("page_gone") == ["/a"]

    project.days_ahead = 400
    assert sorted(project.crawl(SHOP).paths) == ["/", "/b"]

    site.shop({"/a": 1, "/b": 1}, etag=True)
    run = project.crawl(SHOP)
    assert (run.items, run.signals("page_new")) == ([offer("/a", 1)], ["/a"])


def test_unlinked_pages_that_link_to_each_other_are_kept_or_retired(site, project, state):
    serve(site, {"/a": ["/b"], "/b": ["/a"], "/c": []}, etag=True)
    site.links("/", ["/a", "/b", "/c"])
    project.crawl(SHOP)

    site.links("/", ["/c"])
    site.page("/a", product_html("/a", 2, links_html(["/b"])), etag=True)
    run = project.crawl(SHOP, KEEP)
    assert (run.items, run.signals("page_gone")) == ([offer("/a", 2)], [])
    assert project.status()["unlinked"] == 2

    assert project.crawl(SHOP).signals("page_gone") == ["/a", "/b"]
    assert project.crawl(SHOP, {"FEDFRESH_FULL": True}).items == [offer("/c", 1)]


def test_a_product_that_moves_to_a_list_page_that_is_not_due_is_not_retired(site, project):
    project.settings = dict(RETIRE)
    site.shop(dict.fromkeys(["/dropped", "/moving", "/b", "/c"], 1), etag=True)
    site.links("/", ["/dropped", "/moving", "/page2"], etag=True)
    site.links("/page2", ["/b", "/page3"], etag=True)
    site.links("/page3", ["/c"], etag=True)
    project.crawl(SHOP)

    site.links("/", ["/page2"], etag=True)
    site.links("/page3", ["/c", "/moving"], etag=True)
    run = project.crawl(SHOP)
    assert (run.items, run.signals("page_gone")) == ([], ["/dropped"])


def test_every_link_of_a_long_list_is_known(site, project):
    project.settings = dict(RETIRE)
    prices, dropped = catalogue(530), ["/p003", "/p520"]
    site.shop(prices)
    assert len(project.crawl(SHOP).items) == len(prices)
    site.links("/", [path for path in prices if path not in dropped])
    assert project.crawl(SHOP).signals("page_gone") == dropped


def test_a_page_that_robots_txt_comes_to_forbid_is_left_alone_or_retired(site, project):
    project.settings["ROBOTSTXT_OBEY"] = True
    site.shop({"/a": 1, "/b": 1}, etag=True)
    site.links("/", ["/a", "/b"], etag=True)
    project.crawl(SHOP)

    site.page("/robots.txt", "User-agent: *\nDisallow: /a\n", content_type="text/plain")
    for project.days_ahead, settings, gone in [(2, KEEP, []), (12, KEEP, []), (14, {}, ["/a"])]:
        run = project.crawl(SHOP, settings)
        assert (sorted(run.paths), run.signals("page_gone")) == (["/", "/b", "/robots.txt"], gone)


@pytest.mark.parametrize("retire", [True, False], ids=["retired", "outside allowed_domains"])
def test_the_site_of_a_dropped_start_url_is_left_alone(site, other_site, project, retire):
    def spider(sites):
        urls = [each.url + "/" for each in sites]
        domains = [] if retire else [each.server_address[0] for each in sites]
        return f"{SHOP}    start_urls = {urls}\n    allowed_domains = {domains}\n"

    project.settings |= {} if retire else KEEP
    site.shop({"/a": 1}, etag=True)
    other_site.shop({"/b": 1}, etag=True)
    assert project.crawl(spider([site, other_site])).items == [offer("/a", 1), offer("/b", 1)]
    run = project.crawl(spider([site]))
    assert {hit.site for hit in run.hits} == {site}
    gone = [other_site.url + "/", other_site.url + "/b"]
    assert run.signals("page_gone") == (gone if retire else [])


def test_stored_pages_obey_a_raised_and_a_lowered_depth_limit(site, project):
    serve(site, {f"/d{depth}": [f"/d{depth + 1}"] for depth in range(1, 5)}, etag=True)
    site.links("/", ["/d1"], etag=True)
    assert project.crawl(SHOP, {"DEPTH_LIMIT": 1}).items == [offer("/d1", 1)]
    deeper = [offer(f"/d{depth}", 1) for depth in (2, 3, 4)]
    assert project.crawl(SHOP, {"DEPTH_LIMIT": 4}).items == deeper
    assert sorted(project.crawl(SHOP, {"DEPTH_LIMIT": 2}).paths) == ["/", "/d1", "/d2"]


def test_every_fetch_follows_its_pages_redirects_anew(site, project):
    site.links("/", ["/301", "/302", "/308"])
    for price in (1, 2):
        for status in (301, 302, 308):
            site.redirect(f"/{status}", f"/to{status}", status)
            site.product(f"/to{status}", price, etag=True)
        run = project.crawl(SHOP)
        assert run.items == [offer(path, price) for path in ("/to301", "/to302", "/to308")]
    assert sorted(run.paths) == ["/", "/301", "/302", "/308", "/to301", "/to302", "/to308"]
    assert run.signals("page_changed") == ["/301", "/302", "/308"]


def test_one_url_is_not_fetched_for_two_pages_in_a_run(site, project):
    site.links("/", ["/for-good", "/for-now", "/target"])
    site.redirect("/for-good", "/target", status=301)
    site.redirect("/for-now", "/target")
    for price in (1, 2):
        site.product("/target", price, etag=True)
        run = project.crawl(SHOP)
        assert (run.paths.count("/target"), run.items) == (1, [offer("/target", price)])
