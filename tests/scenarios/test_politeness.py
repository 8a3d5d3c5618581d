"""What the sites ask for, and what one host's trouble costs the others."""

import threading
import time
from email.utils import formatdate
from itertools import pairwise

import pytest

from tests.harness.shop import SHOP, catalogue, offer, product_html
from tests.harness.site import Reply

pytestmark = pytest.mark.crawl

OBEY = {"ROBOTSTXT_OBEY": True}
BUSY = {
    "FEDFRESH_MODE": "continuous",
    "FEDFRESH_MIN_INTERVAL": 0.1,
    "FEDFRESH_MAX_INTERVAL": "1h",
    "FEDFRESH_RULES": [{"match": "/good", "max_interval": 0.1}],
    "RETRY_ENABLED": False,
}


def robots(site, directive, **reply):
    site.page("/robots.txt", f"User-agent: *\n{directive}\n", content_type="text/plain", **reply)


@pytest.mark.core
def test_no_disallowed_url_is_fetched_in_a_burst_of_start_or_stored_requests(site, project):
    private = [f"/private/{number}" for number in range(12)]
    spider = SHOP + f"    start_urls = [SITE + path for path in {[*private, '/']}]\n"
    site.shop(catalogue(12))
    robots(site, "Disallow: /private", delay_s=0.3)
    assert sorted(project.crawl(spider, OBEY).paths) == ["/", *catalogue(12), "/robots.txt"]

    robots(site, "Disallow: /p", delay_s=0.3)
    assert project.crawl(spider, OBEY).paths == ["/robots.txt", "/"]


def test_crawl_delay_spaces_the_requests(site, project):
    site.shop({"/a": 1, "/b": 1})
    robots(site, "Crawl-delay: 3")
    run = project.crawl(SHOP, OBEY)
    times_s = [hit.time_s for hit in run.hits if hit.path != "/robots.txt"]
    assert len(run.items) == 2
    assert min(later - earlier for earlier, later in pairwise(times_s)) >= 3


@pytest.mark.parametrize(("status", "as_date"), [(429, False), (503, True)])
def test_a_long_retry_after_holds_for_its_host_across_runs(
    site, other_site, project, status, as_date
):
    wait = formatdate(time.time() + 600, usegmt=True) if as_date else "600"
    other_site.page("/busy", status=status, headers={"Retry-After": wait})
    site.product("/a", 1)
    site.links("/", [other_site.url + "/busy", "/a"])
    assert sorted(project.crawl(SHOP, errors=True).paths) == ["/", "/a", "/busy"]

    site.links("/", [other_site.url + "/busy", other_site.url + "/new", "/a"])
    assert sorted(project.crawl(SHOP).paths) == ["/", "/a"]


def test_a_short_retry_after_is_waited_out(site, project):
    replies = [Reply(status=429, headers={"Retry-After": "2"}), Reply(product_html("/a", 1))]
    site.links("/", ["/a"])
    site.route("/a", lambda hit: replies.pop(0))
    run = project.crawl(SHOP)
    refused, served = run.visits("/a")
    assert served.time_s - refused.time_s >= 2
    assert run.items == [offer("/a", 1)]


def test_a_slow_host_does_not_hold_up_a_fast_one(site, other_site, project):
    released = threading.Event()

    def stall(hit):
        released.wait(60)
        return Reply(product_html(hit.path, 1))

    other_site.route("/slow", stall)
    slow = [f"{other_site.url}/slow?n={number}" for number in range(40)]
    site.shop(catalogue(20))
    site.links("/", [*slow[:20], *catalogue(20), *slow[20:]])
    run = project.start(SHOP)
    run.wait_until(lambda: len(run.items) >= 20)
    assert [item["name"] for item in run.items] == list(catalogue(20))
    released.set()
    assert len(run.wait().items) == 60


def test_a_failing_page_backs_off_without_its_host(site, project):
    site.shop({"/good": 1, "/bad": 1})
    site.page("/bad", status=500)
    run = project.start(SHOP, BUSY)
    run.wait_until(lambda: len(run.visits("/good")) >= 20).stop()
    assert 1 <= len(run.visits("/bad")) <= 7


def test_a_failing_host_backs_off(site, other_site, project):
    other_site.page("/down", status=503)
    site.product("/good", 1)
    site.links("/", ["/good", *(f"{other_site.url}/down?n={number}" for number in range(100))])
    run = project.start(SHOP, BUSY)
    run.wait_until(lambda: len(run.visits("/good")) >= 15).stop()
    assert 1 <= sum(hit.site is other_site for hit in run.hits) < 50


def test_robots_txt_is_read_again_when_it_has_grown_old(site, project):
    spider = "from scrapy_fedfresh.components import robotstxt\nrobotstxt.REREAD_S = 0.5\n"
    site.shop({"/good": 1})
    robots(site, "Disallow:")
    run = project.start(spider + SHOP, BUSY | OBEY)
    run.wait_until(lambda: run.visits("/good"))
    robots(site, "Disallow: /good")
    reads = len(run.visits("/robots.txt"))
    run.wait_until(lambda: len(run.visits("/robots.txt")) >= reads + 3).stop()
    assert run.visits("/good")[-1].time_s < run.visits("/robots.txt")[reads + 1].time_s


def test_a_host_is_not_crawled_while_its_robots_txt_fails(site, project):
    site.shop({"/a": 1})
    site.page("/robots.txt", status=503)
    run = project.crawl(SHOP, OBEY | {"RETRY_ENABLED": False})
    assert run.paths == ["/robots.txt"]
    assert run.lines("WARNING", "Could not read robots.txt")

    site.page("/robots.txt", status=404)
    assert project.crawl(SHOP, OBEY).items == [offer("/a", 1)]


def test_retry_after_also_stops_a_request_that_is_waiting_out_the_download_delay(site, project):
    site.shop(catalogue(4))
    site.page("/p000", status=429, headers={"Retry-After": "600"}, delay_s=0.2)
    # A long lead hands the next request to the downloader well before its turn.
    spider = "from scrapy_fedfresh.crawl import dispatcher\ndispatcher.LEAD_S = 2\n" + SHOP
    run = project.crawl(spider, {"DOWNLOAD_DELAY": 1.5, "DOWNLOAD_DELAY_JITTER": 0})
    assert run.paths == ["/", "/p000"]


@pytest.mark.parametrize("mode", ["once", "continuous"])
def test_a_resting_host_does_not_tie_up_the_budget(site, other_site, project, mode):
    prices = catalogue(30)
    other_site.shop(prices)
    site.shop({"/a": 1, "/b": 1})
    spider = SHOP + f"    start_urls = [SITE + '/', {other_site.url + '/'!r}]\n"
    project.crawl(spider)
    for path in ["/", *prices]:
        other_site.page(path, status=429, headers={"Retry-After": "600"})
    project.settings = {
        "FEDFRESH_MODE": mode,
        "FEDFRESH_BUDGET": "8/day" if mode == "once" else "8/second",
        "FEDFRESH_MIN_INTERVAL": 0,
        "FEDFRESH_RULES": [{"match": "127.0.0.2", "importance": 1000}],
        "CONCURRENT_REQUESTS_PER_DOMAIN": 1,
    }
    run = project.start(spider)
    if mode == "once":
        assert run.wait().visits("/a")
    else:
        run.wait_until(lambda: len(run.visits("/a")) >= 3).stop()
    assert len([hit for hit in run.hits if hit.site is other_site]) == 1
