"""What a finished run did not reach is unlinked, and a page that fails is not."""

import pytest

from tests.harness.daily import RESTING, due, requested
from tests.harness.dataset import LISTS, serve_list, serve_rows, signalled, table
from tests.harness.shop import SHOP, catalogue, links_html, offer, product_html
from tests.harness.web import ONE_AT_A_TIME

pytestmark = pytest.mark.crawl

PRICES = catalogue(6)
NO_RETRIES = {"RETRY_ENABLED": False}
NOTING = f"""{SHOP}
            record("parsed", [response.url.removeprefix(SITE), "reused" in response.flags])
"""


@pytest.mark.core
def test_a_product_that_leaves_the_lists_is_removed_in_that_run_and_may_return(daily, site):
    site.shop(PRICES)
    daily.crawl(SHOP)
    site.links("/", list(PRICES)[1:])
    run = daily.crawl(SHOP)
    assert (signalled(run), run.signals("page_gone")) == ([("remove", "/p000")], ["/p000"])
    assert sorted(daily.rows) == list(PRICES)[1:]

    site.shop(PRICES | {"/p000": 2})
    assert daily.crawl(SHOP).items == [offer("/p000", 2)]


def test_with_whole_runs_off_one_lost_page_costs_no_other_a_fetch_or_a_callback(
    daily, project, site
):
    project.settings["FEDFRESH_WHOLE_RUN"] = False
    daily.set_rules(RESTING)
    site.shop(catalogue(30))
    daily.crawl(NOTING)
    site.links("/", list(catalogue(30))[1:])
    run = daily.crawl(NOTING)
    assert signalled(run) == [("remove", "/p000")]
    assert (requested(run, "/p"), run.events("parsed")) == ([], [])


def serve_with_menu(site, paths, menu):
    for path in paths:
        site.page(path, product_html(path, 1, f"<nav>{links_html(menu)}</nav>"))


def test_a_page_that_leaves_the_menu_of_every_page_is_removed_within_two_runs(daily, site):
    paths = ["/", *catalogue(24)]
    serve_with_menu(site, paths, menu=paths)
    daily.settle(SHOP)
    serve_with_menu(site, paths, menu=paths[:-1])
    daily.settle(SHOP, days=2)
    assert sorted(daily.rows) == paths[:-1]


def test_a_link_that_one_page_drops_and_the_others_still_show_removes_nothing(daily, site):
    paths = ["/", *catalogue(12)]
    serve_with_menu(site, paths, menu=paths)
    daily.settle(SHOP)
    serve_with_menu(site, ["/"], menu=paths[:-1])
    assert [signalled(daily.crawl(SHOP)) for _ in range(2)] == [[], []]
    assert sorted(daily.rows) == paths


def test_a_run_that_is_cut_short_removes_nothing_that_it_did_not_reach(daily, site):
    entries = {f"e{number:02}": 1 for number in range(12)}
    serve_list(site, entries, size=2)
    daily.crawl(LISTS)
    del entries["e11"]
    serve_list(site, entries, size=2)
    run = daily.crawl(LISTS, ONE_AT_A_TIME | {"CLOSESPIDER_PAGECOUNT": 2})
    assert (run.stats["finish_reason"], signalled(run)) == ("closespider_pagecount", [])
    assert signalled(daily.crawl(LISTS)) == [("remove", "e11")]
    assert daily.rows == table(entries)


def test_a_list_that_fails_falls_back_on_its_stored_response(daily, site):
    daily.set_rules(due("/p000"), RESTING)
    site.shop(PRICES)
    site.links("/", ["/list"])
    site.links("/list", PRICES)
    daily.crawl(NOTING)
    site.hang_up("/list")
    site.product("/p000", 2)
    run = daily.crawl(NOTING, NO_RETRIES, errors=True)
    assert run.visits("/list")
    assert dict(run.events("parsed")) == {path: path != "/p000" for path in PRICES}
    assert daily.rows == table(PRICES | {"/p000": 2})


def test_a_page_that_fails_for_a_week_while_its_siblings_answer_is_gone(daily, project, site):
    project.settings |= NO_RETRIES
    daily.set_rules(due("/p"))
    site.shop(PRICES)
    daily.crawl(NOTING)
    site.page("/p000", status=500)
    for days_later in (1, 5):
        run = daily.crawl(NOTING, days_later=days_later)
        assert (run.visit("/p000").status, daily.rows) == (500, table(PRICES))
        assert ["/p000", True] in run.events("parsed")
    run = daily.crawl(NOTING, days_later=3)
    assert (run.signals("page_gone"), sorted(daily.rows)) == (["/p000"], list(PRICES)[1:])


def test_pages_that_all_fail_for_over_a_week_are_kept(daily, project, site):
    project.settings |= NO_RETRIES
    daily.set_rules(due("/p"))
    site.shop(catalogue(3))
    daily.crawl(SHOP)
    for path in ("/", *catalogue(3)):
        site.page(path, status=500)
    for days_later in (1, 5, 5):
        assert daily.crawl(SHOP, days_later=days_later, fails=None).hits
    assert daily.rows == table(catalogue(3))


WITH_ERRBACK = """
class Shop(Base):
    def parse(self, response):
        yield from response.follow_all(css="a", callback=product, errback=self.failed)

    def failed(self, failure):
        yield offer(failure.request.url.removeprefix(SITE), "unknown")
"""


def test_what_the_spider_yields_for_a_failure_comes_before_the_stored_response(daily, site):
    daily.set_rules(due("/p000"), RESTING)
    site.shop(PRICES)
    daily.crawl(WITH_ERRBACK)
    site.page("/p000", status=500)
    assert daily.crawl(WITH_ERRBACK, NO_RETRIES).items == [offer("/p000", "unknown")]
    assert daily.rows == table(PRICES | {"/p000": "unknown"})


@pytest.mark.parametrize(("status", "is_linked"), [(403, False), (500, True)])
def test_a_product_that_moves_has_the_new_pages_price_though_the_old_one_fails(
    daily, site, status, is_linked
):
    site.shop(PRICES)
    daily.crawl(SHOP)
    site.page("/p000", status=status)
    site.page("/moved", product_html("/p000", 2))
    site.links("/", ["/moved", *list(PRICES)[0 if is_linked else 1 :]])
    for _ in range(2):
        daily.crawl(SHOP, NO_RETRIES)
        assert daily.rows == table(PRICES | {"/p000": 2})


def test_keep_revisits_unlinked_products_but_not_unlinked_lists(daily, project, site):
    project.settings["FEDFRESH_UNLINKED"] = "keep"
    daily.set_rules(due(""))
    site.shop({"/a": 1, "/b": 1})
    serve_rows(site, "/archive", [("x", 1), ("y", 1), ("z", 1)], links=["/b"])
    site.links("/", ["/a", "/archive"])
    daily.crawl(LISTS)
    site.links("/", ["/a"])
    daily.crawl(LISTS)
    site.product("/b", 2)
    run = daily.crawl(LISTS)
    assert daily.rows == table({"/a": 1, "/b": 2, "x": 1, "y": 1, "z": 1})
    assert run.visits("/archive") == []
