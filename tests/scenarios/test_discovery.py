"""The order of first fetches, and what importance does to them and to revisits."""

from collections import Counter
from functools import partial
from itertools import count

import pytest

from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.storage.base import Batch
from tests.harness.shop import SHOP, links_html, product_html
from tests.harness.site import Reply
from tests.harness.web import (
    ONE_AT_A_TIME,
    WEIGHING,
    crawl_with_budget,
    numbered,
    rows_of,
    serve,
)
from tests.harness.workers import sqlite_state

pytestmark = pytest.mark.crawl


def anchors(paths):
    return "".join(f'<a href="{path}">{path}</a>' for path in paths)


@pytest.mark.parametrize(("order", "is_deep"), [("breadth", False), ("depth", True)])
def test_breadth_finishes_a_level_first_and_depth_a_branch(site, project, order, is_deep):
    level = numbered("a", 14)
    serve(site, {"/": level, "/a0": ["/b"], "/b": ["/c"]}, delay_s=0.04)
    paths = project.crawl(SHOP, ONE_AT_A_TIME | {"FEDFRESH_DISCOVERY": order}).paths
    assert len(paths) == 17
    assert (paths.index("/c") < paths.index("/a13")) == is_deep
    assert (paths[1:15] == level) != is_deep


@pytest.mark.parametrize("order", ["breadth", "depth", "popularity", "authority", "topic"])
def test_priority_outranks_every_order_and_importance_comes_next(site, project, order):
    links = anchors(numbered("solar", 5)) + (
        '<a href="/ruled">x</a><a href="/stated" importance="1e9">x</a>'
        '<a href="/urgent" priority="1" importance="0.001">x</a>'
    )
    site.page("/", links)
    settings = ONE_AT_A_TIME | {
        "FEDFRESH_DISCOVERY": order,
        "FEDFRESH_TOPIC": "solar" * (order == "topic"),
        "FEDFRESH_RULES": [{"match": "/ruled", "importance": 1e4}],
    }
    assert project.crawl(WEIGHING, settings).paths[:4] == ["/", "/urgent", "/stated", "/ruled"]


@pytest.mark.parametrize(
    ("state", "order"), [("sqlite", "popularity"), ("redis", "authority")], indirect=["state"]
)
def test_the_most_cited_page_is_first_in_the_next_budgeted_run(site, project, state, order):
    project.settings["FEDFRESH_DISCOVERY"] = order
    hubs = numbered("hub", 4)
    serve(site, {"/": hubs} | {hub: [*numbered(f"{hub[1:]}-", 5), "/star"] for hub in hubs})
    project.settings["FEDFRESH_RULES"] = [
        {"match": r"hub\d$", "importance": 100, "revisit": False},
        {"match": "", "revisit": False},
    ]
    assert sorted(crawl_with_budget(project, SHOP, 5).paths) == ["/", *hubs]
    assert crawl_with_budget(project, SHOP, 1, refill=True).paths == ["/star"]


@pytest.mark.parametrize(("order", "third"), [("breadth", "/a1"), ("depth", "/b")])
def test_an_order_by_depth_goes_on_where_the_last_run_stopped(site, project, order, third):
    project.settings = {
        "FEDFRESH_DISCOVERY": order,
        "FEDFRESH_RULES": [{"match": "", "revisit": False}],
    }
    serve(site, {"/": ["/a0", "/a1"], "/a0": ["/b"]})
    assert crawl_with_budget(project, SHOP, 2).paths == ["/", "/a0"]
    assert crawl_with_budget(project, SHOP, 1, refill=True).paths == [third]


def test_new_pages_under_a_reused_page_get_half_of_a_tight_budget(site, project):
    project.settings["FEDFRESH_RULES"] = [{"match": "/archive", "revisit": False}]
    pages, old = numbered("p", 8), numbered("old", 8)
    serve(site, {"/": [*pages, "/archive"], "/archive": old})
    assert sorted(crawl_with_budget(project, SHOP, 10).paths) == ["/", "/archive", *pages]
    paths = crawl_with_budget(project, SHOP, 8, refill=True).paths
    assert (len(paths), len(set(paths) & set(old))) == (8, 4)


@pytest.mark.parametrize("overdue", [True, False])
def test_stated_importance_wins_a_short_budget_s_revisits(site, project, overdue):
    project.settings["FEDFRESH_MAX_INTERVAL"] = 0 if overdue else "1d"
    project.settings["FEDFRESH_RULES"] = [{"match": "/ruled", "importance": 1000}]
    serve(site, {"/": [*numbered("p", 8), "/ruled", "/stated"]})
    stated = '<a href="/stated" importance="1000">x</a><a href="/ruled">x</a>'
    site.page("/", anchors(numbered("p", 8)) + stated)
    project.crawl(WEIGHING)
    assert sorted(crawl_with_budget(project, WEIGHING, 3).paths) == ["/", "/ruled", "/stated"]


def test_an_importance_that_is_no_positive_number_is_ignored_with_one_warning(site, project):
    site.shop({"/a": 1, "/b": 1})
    site.page("/", '<a href="/a" importance="high">a</a><a href="/b" importance="-1">b</a>')
    run = project.crawl(WEIGHING)
    assert len(run.items) == 2
    assert len(run.lines("WARNING", "fedfresh_importance.*above 0")) == 1


def test_a_popular_page_wins_a_revisit_and_an_unlinked_one_loses_it(site, project):
    project.settings["FEDFRESH_UNLINKED"] = "keep"
    state = partial(sqlite_state, project)
    pages = numbered("p", 12)
    links = {"/": [*pages, "/lost"]} | {page: ["/star"] for page in pages}
    serve(site, links)
    project.crawl(SHOP)
    serve(site, links | {"/": pages})
    project.crawl(SHOP)
    rows = rows_of(state, site)
    assert [path for path, row in rows.items() if row["flags"] & Flag.UNLINKED] == ["/lost"]

    project.settings["FEDFRESH_MAX_INTERVAL"] = "1d"
    assert sorted(crawl_with_budget(project, SHOP, 2).paths) == ["/", "/star"]
    assert "/lost" not in crawl_with_budget(project, SHOP, 13, refill=True).paths
    assert project.status()["unlinked"] == 1

    serve(site, links)
    project.crawl(SHOP)
    assert not rows_of(state, site)["/lost"]["flags"] & Flag.UNLINKED


def test_links_that_a_crash_lost_make_no_page_seem_unlinked(site, project):
    serve(site, {"/": ["/a"], "/a": ["/b"]}, etag=True)
    project.crawl(SHOP)
    with sqlite_state(project, write=True) as store:
        store.commit(Batch(documents={"links": None}))
    site.links("/", ["/a"])
    project.crawl(SHOP)
    assert not rows_of(lambda: sqlite_state(project), site)["/b"]["flags"] & Flag.UNLINKED


def test_a_hub_that_yields_new_pages_is_revisited_more_than_one_that_only_changes(site, project):
    fruitful, idle, ticks = numbered("fruitful", 3), numbered("idle", 3), count()

    def hub(hit):
        tick = next(ticks)
        links = links_html([f"/new?{tick}" if hit.path in fruitful else "/new"])
        return Reply(product_html(hit.path, tick, links))

    site.links("/", idle + fruitful)
    site.route("/new", lambda hit: Reply(product_html(hit.path, 1)))
    for path in idle + fruitful:
        site.route(path, hub)
    project.settings["FEDFRESH_RULES"] = [{"match": "/new|/$", "revisit": False}]
    for _ in range(3):
        project.crawl(SHOP)
    project.settings["FEDFRESH_MAX_INTERVAL"] = "1d"
    paths = crawl_with_budget(project, SHOP, 3).paths
    assert Counter(path.rstrip("0123456789") for path in paths) == {"/fruitful": 3}
