"""The budget, the rules, priorities and continuous mode."""

import time
from collections import Counter
from itertools import pairwise
from statistics import median

import pytest

from tests.harness.shop import SHOP, catalogue, links_html, offer, product_html
from tests.harness.site import Reply

pytestmark = pytest.mark.crawl

EPOLL = {
    "TWISTED_REACTOR": "twisted.internet.epollreactor.EPollReactor",
    "TWISTED_REACTOR_ENABLED": True,
}


@pytest.mark.core
def test_the_budget_keeps_its_balance_across_runs_and_changes(site, project):
    project.settings.clear()
    site.shop(catalogue(10))
    first = project.crawl(SHOP, {"FEDFRESH_BUDGET": "6/day"})
    assert len(first.hits) == 6

    spent = project.crawl(SHOP, {"FEDFRESH_BUDGET": "100/day"})
    assert spent.hits == []
    assert "budget" in spent.summary.lower()

    rest = project.crawl(SHOP)
    assert sorted(item["name"] for item in first.items + rest.items) == list(catalogue(10))


def test_redirect_hops_are_paid_for_and_may_overdraw_the_budget(site, project):
    project.settings["FEDFRESH_BUDGET"] = "3/day"
    site.redirect("/", "/hop")
    site.redirect("/hop", "/skip")
    site.redirect("/skip", "/a")
    site.product("/a", 1)
    assert project.crawl(SHOP).items == [offer("/a", 1)]
    assert project.crawl(SHOP).hits == []


def test_a_short_budget_goes_to_the_important_pages(site, project):
    project.settings["FEDFRESH_BUDGET"] = "12/day"
    project.settings["FEDFRESH_RULES"] = [{"match": "/p00[25]", "importance": 1000}]
    site.shop(catalogue(8))
    project.crawl(SHOP)
    assert sorted(project.crawl(SHOP).paths) == ["/", "/p002", "/p005"]


def test_the_first_matching_rule_applies_and_unset_limits_keep_their_defaults(site, project):
    project.settings = {"FEDFRESH_MIN_INTERVAL": "16h", "FEDFRESH_MAX_INTERVAL": "16h"}
    rules = [
        {"match": "/archive/live", "min_interval": 0},
        {"match": "/archive", "revisit": False},
        {"match": "/same", "min_interval": "16h"},
        {"match": "/slow", "min_interval": "30d", "max_interval": "90d"},
    ]
    site.shop({"/archive/live": 1, "/archive/old": 1, "/same": 1, "/slow": 1, "/plain": 1})
    assert len(project.crawl(SHOP, {"FEDFRESH_RULES": rules}).items) == 5
    project.days_ahead = 1
    run = project.crawl(SHOP, {"FEDFRESH_RULES": rules})
    assert sorted(run.paths) == ["/", "/archive/live", "/plain", "/same"]


def test_new_requests_leave_in_order_of_priority(site, project):
    spider = """
    class Shop(Base):
        def parse(self, response):
            for path in response.css("a::attr(href)").getall():
                yield response.follow(path, priority=int(path[1:]))
    """
    site.shop(dict.fromkeys(["/0", "/7", "/-3", "/100", "/1"], 1))
    # The first run only finds the links, so all are waiting when the second begins.
    assert project.crawl(spider, {"FEDFRESH_BUDGET": "1/day"}).paths == ["/"]
    run = project.crawl(spider, {"CONCURRENT_REQUESTS": 1})
    assert [path for path in run.paths if path != "/"] == ["/100", "/7", "/1", "/0", "/-3"]


@pytest.mark.parametrize(
    "reactor",
    [pytest.param({}, marks=pytest.mark.core, id="default"), pytest.param(EPOLL, id="epoll")],
)
def test_continuous_mode_revisits_on_its_own_clock_until_it_is_stopped(site, project, reactor):
    project.settings = {
        "FEDFRESH_MODE": "continuous",
        "FEDFRESH_MIN_INTERVAL": 0.4,
        "FEDFRESH_MAX_INTERVAL": 0.4,
        "LOGSTATS_INTERVAL": 0.5,
    }
    site.shop({"/a": 1})
    run = project.start(SHOP, reactor)
    run.wait_until(lambda: len(run.visits("/a")) >= 3)
    site.product("/a", 2)
    run.wait_until(lambda: len(run.items) == 2 and len(run.visits("/a")) >= 5)
    run.wait_until(lambda: len(run.lines("INFO", "^Recrawl: ")) >= 3).stop()
    assert run.items == [offer("/a", 1), offer("/a", 2)]
    assert run.stats["finish_reason"] == "shutdown"

    gaps_s = [later.time_s - earlier.time_s for earlier, later in pairwise(run.visits("/a"))]
    # The engine's own heartbeat would make them 5 s.
    assert 0.35 <= median(gaps_s) < 2.5


def test_endless_discovery_under_an_ample_budget_leaves_room_for_revisits(site, project):
    def endless(hit):
        children = links_html(f"/{hit.path[1:] or '?n='}{digit}" for digit in range(3))
        return Reply(product_html(hit.path, 1, children))

    site.route("/", endless)
    run = project.start(SHOP, {"FEDFRESH_MODE": "continuous", "FEDFRESH_BUDGET": "10000/second"})
    run.wait_until(lambda: len(run.hits) >= 200).stop()
    assert 20 <= len(set(run.paths[:200])) <= 180


def test_under_a_tight_budget_neither_discovery_nor_revisits_starve(site, project):
    def endless(hit):
        children = links_html(f"/{hit.path[1:] or '?n='}{digit}" for digit in range(3))
        return Reply(product_html(hit.path, int(time.monotonic()), children))

    site.route("/", endless)
    settings = {
        "FEDFRESH_MODE": "continuous",
        "FEDFRESH_BUDGET": "20/second",
        "FEDFRESH_MIN_INTERVAL": 0.2,
        "FEDFRESH_MAX_INTERVAL": 1,
    }
    run = project.start(SHOP, settings)
    run.wait_until(lambda: len(run.hits) >= 120).stop()
    discovered = len(set(run.paths[:120]) - set(run.paths[:60]))
    assert 6 <= discovered <= 54
    assert len(run.hits) <= 20 + 20 * (run.hits[-1].time_s - run.started_s)


def test_each_page_gets_its_own_pace(site, project):
    site.shop({"/news": 1, **catalogue(9)})
    site.route("/news", lambda hit: Reply(product_html("/news", int(time.monotonic() / 0.7))))
    project.settings = {
        "FEDFRESH_MODE": "continuous",
        "FEDFRESH_BUDGET": "15/second",
        "FEDFRESH_MIN_INTERVAL": 0.05,
    }
    run = project.start(SHOP)
    run.wait_until(lambda: len(run.hits) >= 120).stop()
    visits = Counter(run.paths[60:])
    assert visits["/news"] > 2 * median(visits[path] for path in catalogue(9))


def test_a_link_of_high_priority_overtakes_pages_that_were_already_waiting(site, project):
    spider = """
    class Shop(Base):
        def parse(self, response):
            for path in response.css("a::attr(href)").getall():
                yield response.follow(path, priority=10 * (path == "/urgent"))
    """
    site.shop(catalogue(30))
    site.links("/p003", ["/urgent"])
    site.product("/urgent", 1)
    paths = project.crawl(spider, {"CONCURRENT_REQUESTS": 1}).paths
    assert len(paths) == 32
    # Others may leave while the callback that finds the link is still to run.
    assert paths.index("/urgent") - paths.index("/p003") <= 6
