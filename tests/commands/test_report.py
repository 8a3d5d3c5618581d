import json
import re
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from parsel import Selector

from scrapy_fedfresh.cluster.assembly import coordinate
from scrapy_fedfresh.commands.report import places, plots, render
from scrapy_fedfresh.commands.report.figures import figures
from scrapy_fedfresh.coordinator.membership import ModelLearner
from scrapy_fedfresh.frontier.policy import Budget, Policy, Rule
from scrapy_fedfresh.graph.pages import place
from scrapy_fedfresh.model import network
from scrapy_fedfresh.storage.sqlite import SqliteStore
from tests.harness.shop import SHOP, catalogue
from tests.harness.simulated import DAY_S, HOUR_S, MONDAY, Simulation, poisson, state_of

DAYS = 16
END = MONDAY + DAYS * DAY_S
PER_DAY = {"offers": 2, "products": 0.3, "brands": 0.05, "help": 0.002}


@pytest.fixture
def store(tmp_path):
    with closing(SqliteStore(tmp_path / "state.sqlite3", write=True)) as store:
        yield store


def shop(hours=(0, 24), host="shop.example", pages=60):
    rng = np.random.default_rng(0)
    return {
        f"https://{host}/{section}/{number}": poisson(rng, per_day, DAYS, hours)
        for section, per_day in PER_DAY.items()
        for number in range(pages)
    }


def daily(requests, **options):
    return Policy(budget=Budget(requests, DAY_S), target=None, **options)


def from_cron(store, policy, changes, gap_s=8 * HOUR_S):
    simulation = Simulation(store, policy, changes)
    for at in np.arange(MONDAY, END + 1, gap_s).tolist():
        simulation.run(at)
    return simulation


def reported(store, now=END + 60):
    found = figures(state_of(store), now)
    json.dumps(found, allow_nan=False)
    html = render(found)
    assert not re.search(r"\b(nan|inf)\b", html)
    return found, Selector(html)


def text(page):
    return page.xpath("normalize-space(//body)").get()


def test_the_estimates_and_the_curve_are_near_the_truth(store, tmp_path):
    crawl = from_cron(store, daily(240), shop())
    found, _ = reported(store)
    recent, options = found["recent"], {x["multiple"]: x for x in found["curve"]["options"]}
    window = END - recent["window_s"], END
    assert recent["fetches"] == pytest.approx(240 * DAYS / 2, rel=0.02)
    assert recent["freshness"] == pytest.approx(crawl.freshness(*window), abs=0.025)
    in_turn = crawl.round_robin(*window, recent["fetches"])
    assert recent["round_robin"] == pytest.approx(in_turn, abs=0.025)
    matched = crawl.round_robin(*window, recent["round_robin_fetches"])
    assert matched == pytest.approx(crawl.freshness(*window), abs=0.025)
    assert recent["saving"] > 0.1
    for multiple in (0.5, 2):
        with closing(SqliteStore(tmp_path / f"{multiple}.sqlite3", write=True)) as other:
            truth = from_cron(other, daily(240 * multiple), shop()).freshness(*window)
        assert options[multiple]["freshness"] == pytest.approx(truth, abs=0.03)
        in_turn = crawl.round_robin(*window, multiple * recent["fetches"])
        assert options[multiple]["round_robin"] == pytest.approx(in_turn, abs=0.03)
    most, least = ([x["section"] for x in found["sections"][end]] for end in ("most", "least"))
    assert most + least[::-1] == [f"shop.example/{section}/" for section in PER_DAY]
    assert [host["best_hour_utc"] for host in found["rhythms"]] == [None]


def test_the_best_hour_follows_a_hosts_busy_hours(store):
    Simulation(store, daily(240, continuous=True), shop(hours=(5, 7))).run(MONDAY, END, HOUR_S)
    found, page = reported(store)
    (host,) = found["rhythms"]
    assert host["best_hour_utc"] in (7, 8)
    assert f"cron job: {host['best_hour_utc']:02d}:00 UTC" in text(page)
    assert len(page.css("rect")) == 7 * 24


def test_the_heat_map_starts_on_monday():
    week = np.ones(7 * 144)
    week[int((MONDAY + 9 * HOUR_S) % (7 * DAY_S) / 600)] = 1000
    rhythm = places.rhythm(week)
    assert (np.argmax(rhythm["pace"]), rhythm["best_hour_utc"]) == (9, 10)


def test_an_empty_state_and_a_first_run_have_no_empty_panels(store):
    assert "No page has been fetched yet" in text(reported(store)[1])
    Simulation(store, Policy(), shop(pages=2)).run(MONDAY)
    found, page = reported(store)
    assert (found["pages"], found["recent"], found["curve"]) == (8, None, None)
    assert "as a guess" in text(page)
    assert page.css("h2::text").getall() == ["Estimated freshness"]


@pytest.mark.parametrize(
    "policy",
    [
        Policy(),
        Policy(max_interval_s=0, min_interval_s=0),
        Policy(rules=(Rule(re.compile("help"), revisit=False), Rule(re.compile("off"), 100))),
        Policy(budget=Budget(3, DAY_S)),
    ],
)
@pytest.mark.parametrize("changing", [True, False])
def test_more_budget_never_buys_less(store, policy, changing):
    changes = {url: times[: len(times) * changing] for url, times in shop(pages=3).items()}
    from_cron(store, policy, changes, gap_s=2 * DAY_S)
    found, _ = reported(store, now=END + 400 * DAY_S)
    for name in ("freshness", "round_robin"):
        shares = [point[name] for point in found["curve"]["points"]]
        assert np.diff([0, *shares, 1]).min() > -1e-9
    assert found["projection"][-1]["at"] < END + DAYS * DAY_S


def test_names_from_sites_and_peers_stay_text(store):
    host, section = "<img src=x onerror=alert()>\u202e", "\"'><script>{{a}}\x1b&amp;"
    changes = shop(host=f"user:secret@{host}", pages=5)
    changes = {url.replace("offers", section): times for url, times in changes.items()}
    from_cron(store, daily(40), changes, gap_s=DAY_S)
    federation = ModelLearner(coordinate(store, Policy(), END + 2, crawling=False), "</b><iframe>")
    for number in range(1, 11):
        federation.agree(network.initial_weights(), number, "<a href>", b"")
    found, page = reported(store)
    assert not page.css("script, img, iframe, a, link, [src], [href], [onerror]")
    assert "<img src=x onerror=alert()>\\u202e/\"'><script>{{a}}\\x1b&amp;/" in text(page)
    assert "</b><iframe>" in text(page)
    assert "secret" not in page.get() + json.dumps(found)
    assert [each["round"] for each in found["federation"]["rounds"]] == list(range(1, 11))


paths = st.lists(st.sampled_from(["a", "b", "v2", "77", "", "x?y=/z"]), max_size=4).map("/".join)


@settings(derandomize=True, deadline=None)
@given(paths, paths)
def test_two_urls_share_a_name_exactly_when_they_share_a_section(one, other):
    one, other = f"http://h/{one}", f"http://h/{other}"
    assert (places.section_name(one) == places.section_name(other)) == (place(one) == place(other))


@settings(derandomize=True, deadline=None)
@given(st.floats(-1, 8.5), st.floats(0, 1))
def test_any_span_gets_a_few_distinct_ticks_inside_the_frame(log_span_s, least):
    times = (MONDAY + 0.1, MONDAY + 0.1 + 10**log_span_s)
    plot = plots.over_time([{"at": at, "lowest": least, "round_robin": 1} for at in times])
    assert -0.01 <= plot.y(least) <= 100.01
    for axis in (plot.across, plot.up):
        assert 1 <= len({label for _, label in axis.ticks}) == len(axis.ticks) <= 6
        assert all(0 <= axis.place(value) <= 100 for value, _ in axis.ticks)


@pytest.mark.crawl
def test_a_running_crawl_is_reported_from_either_store(state, project, site):
    site.shop(catalogue(5))
    crawl = project.start(SHOP, {"FEDFRESH_MODE": "continuous", "FEDFRESH_BUDGET": "20/s"})
    crawl.wait_until(lambda: len(site.hits) > 70)
    found = json.loads(project.command("report", "shop", "-o", "out.html", "--json").stdout)
    crawl.stop()
    assert (found["pages"], found["curve"]["basis"]) == (6, "budget")
    assert 0 < found["recent"]["fetches"] < len(site.hits)
    page = Selector((project.path / "out.html").read_text())
    assert f"{found['recent']['freshness']:.1%}" in text(page)
    assert site.url.removeprefix("http://") in text(page)


@pytest.mark.crawl
def test_a_missing_or_unwritable_output_gets_one_line(project, site):
    site.shop(catalogue(1))
    project.crawl(SHOP)
    assert project.command("report", "shop", fails=True).log.startswith("Give -o FILE")
    run = project.command("report", "shop", "-o", "no/such.html", fails=True)
    assert run.log == "Cannot write no/such.html: No such file or directory.\n"
