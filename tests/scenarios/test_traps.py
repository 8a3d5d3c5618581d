"""Endless parts of a site, and rules that block pages."""

from datetime import date, timedelta
from itertools import count
from urllib.parse import parse_qsl, urlsplit

import pytest

from scrapy_fedfresh.discovery.traps import detector
from tests.harness.shop import SHOP, offer, product_html
from tests.harness.site import Reply
from tests.harness.web import crawl_with_budget, left_out, numbered, serve

pytestmark = pytest.mark.crawl

# Less patience keeps a test quick.
IMPATIENT = f"import {detector.__name__} as traps\ntraps.LONGEST_CHAIN = 30\n"
FIRST_DAY = date(2026, 1, 1)
BLOCK_ADS = [{"match": "/ad", "block": True}]


def query(hit):
    return dict(parse_qsl(urlsplit(hit.path).query))


def calendar(hit):
    day = date.fromisoformat(query(hit)["date"])
    links = "".join(
        f'<a href="/calendar?date={day + timedelta(step)}">{name}</a>'
        for step, name in ((-400, "earlier"), (400, "later"))
    )
    return Reply(f"<html><body><h1>{day:%d %B %Y}</h1><p>No events.</p>{links}</body></html>")


def serve_sessions(site):
    numbers = count(10**9)

    def page(hit):
        links = "".join(f'<a href="{to}?sid=a{next(numbers)}">{to}</a>' for to in numbered("s", 5))
        return Reply(product_html(urlsplit(hit.path).path, 1, links))

    for path in numbered("s", 5):
        site.route(path, page)


def serve_days(site, venues, events, last):
    """Serve each venue's days from the first to *last*, with a product on those in *events*."""

    def page(hit):
        venue, day = query(hit)["venue"], (date.fromisoformat(query(hit)["date"]) - FIRST_DAY).days
        onward = f'<a href="{day_path(venue, day + 1)}">Next day</a>' * (day < last)
        if day in events:
            return Reply(product_html(f"{venue} {day}", 1, onward), etag=True)
        return Reply(f"<html><body><h1>{venue}</h1><p>Nothing on</p>{onward}</body></html>")

    site.route("/events", page)
    site.links("/", [day_path(venue, 0) for venue in venues])


def day_path(venue, day):
    return f"/events?venue={venue}&date={FIRST_DAY + timedelta(day)}"


def test_venues_that_begin_with_empty_days_give_all_their_items(site, project):
    serve_days(site, "abcd", range(5, 14), 13)
    run = project.crawl(SHOP)
    assert (len(run.items), left_out(run)) == (36, {})
    site.links("/", [day_path(venue, 1) for venue in "abcde"])
    assert len(project.crawl(SHOP).items) == 9


def test_a_run_without_a_budget_ends_with_every_real_page(site, project):
    real = numbered("p", 10)
    serve(site, {"/": real} | {page: [f"{page}/detail"] for page in real})
    site.links("/", ["/calendar?date=2020-01-01", "/s0", *real])
    site.route("/calendar", calendar)
    serve_sessions(site)
    project.settings.clear()
    run = project.crawl(SHOP)
    assert len([path for path in run.paths if path.startswith("/p")]) == 20
    assert len(run.hits) < 600
    assert set(left_out(run)) == {"calendar", "session_id"}
    assert len(run.lines("INFO", "^Leaving out")) == 2
    assert len(run.lines("WARNING", r"/calendar\* .* FEDFRESH_TRAPS=False")) == 1
    assert f"{sum(left_out(run).values())} left out" in run.summary


@pytest.mark.parametrize("cure", ["refresh", "add", "full"])
def test_the_user_overrules_a_cut(site, project, cure):
    serve_days(site, "a", [40], 40)
    project.settings.clear()
    spider = IMPATIENT + SHOP
    run = project.crawl(spider)
    assert (run.items, left_out(run)) == ([], {"calendar": 1})
    if cure != "full":
        project.command(cure, "shop", site.url + day_path("a", len(run.hits) - 1))
    assert project.crawl(spider, {"FEDFRESH_FULL": cure == "full"}).items == [offer("a 40", 1)]


def test_a_blocked_start_page_rests_and_the_pages_under_it_stay(site, project):
    site.shop({"/a": 1})
    project.crawl(SHOP)
    run = project.crawl(SHOP, {"FEDFRESH_RULES": [{"match": "", "block": True}]})
    assert (run.paths, run.signals("page_gone")) == ([], [])
    assert project.status()["unlinked"] == 0
    assert project.crawl(SHOP).items == []


def test_a_known_page_outlasts_a_rule_that_blocks_it_for_a_while(site, project):
    project.settings["FEDFRESH_RULES"] = [{"match": "", "revisit": False}]
    serve(site, {"/": ["/ad"], "/ad": ["/b"]})
    project.crawl(SHOP)
    for settings in ({"FEDFRESH_RULES": BLOCK_ADS}, {"FEDFRESH_RULES": BLOCK_ADS}, {}):
        run = project.crawl(SHOP, settings)
        assert (run.items, run.signals("page_gone")) == ([], [])


def test_a_chain_of_plain_urls_is_cut_though_links_are_leased_before_their_parents_end(
    site, project
):
    for number in range(150):
        site.page(f"/n/{number}", f'<html><body><a href="/n/{number + 1}">On</a></body></html>')
    site.links("/", ["/n/0"])
    spider = f"""{IMPATIENT}
import asyncio

class Shop(Base):
    async def parse(self, response):
        yield response.follow(response.css("a")[0])
        await asyncio.sleep(0.1)
"""
    run = project.crawl(spider)
    assert left_out(run) == {"endless_parameters": 1}


def test_a_session_id_stays_known_in_later_runs_unless_guesses_are_turned_off(site, project, state):
    site.links("/", ["/s0"])
    serve_sessions(site)
    project.crawl(SHOP)
    run = project.crawl(SHOP)
    assert run.items == []
    assert len(run.hits) < 12
    assert "/s1?sid=" in project.command("explain", "shop", f"{site.url}/s1?sid=a99999999").stdout
    run = project.crawl(SHOP, {"FEDFRESH_TRAPS": False, "FEDFRESH_BUDGET": "60/week"})
    assert (len(run.hits), left_out(run)) == (60, {})


def test_a_rule_blocks_pages_start_urls_steps_and_redirects(site, project):
    spider = f"""{SHOP}
        yield FormRequest(SITE + "/ad/step", formdata={{"a": "1"}})

    start_urls = [SITE + "/", SITE + "/ad/start"]
    """
    serve(site, {"/": ["/a", "/ad/page", "/moved"], "/a": ["/ad/page"]})
    site.redirect("/moved", "/ad/target")
    run = project.crawl(spider, {"FEDFRESH_RULES": BLOCK_ADS})
    assert sorted(run.paths) == ["/", "/a", "/moved"]
    assert left_out(run) == {"blocked": 4}


def test_a_known_page_rests_while_it_is_blocked_and_an_unknown_one_is_found_after(site, project):
    site.shop({"/ad/old": 1, "/a": 1})
    project.crawl(SHOP)
    site.shop({"/ad/old": 2, "/ad/new": 2, "/a": 1})
    site.links("/", ["/ad/old", "/ad/new", "/a"], etag=True)
    run = project.crawl(SHOP, {"FEDFRESH_RULES": BLOCK_ADS})
    assert (sorted(run.paths), left_out(run)) == (["/", "/a"], {"blocked": 2})
    assert run.stats["fedfresh/pages"] == 3
    assert project.crawl(SHOP).items == [offer("/ad/new", 2), offer("/ad/old", 2)]


def test_pages_that_link_to_blocked_ones_lose_their_revisits(site, project):
    clean, spammy = numbered("clean", 3), numbered("spammy", 3)
    serve(site, {"/": spammy + clean} | {page: ["/ad"] for page in spammy})
    project.settings["FEDFRESH_RULES"] = [BLOCK_ADS[0] | {"linker_importance": 0.01}]
    project.crawl(SHOP)
    project.settings["FEDFRESH_MAX_INTERVAL"] = "1d"
    assert sorted(crawl_with_budget(project, SHOP, 4).paths) == ["/", *clean]
