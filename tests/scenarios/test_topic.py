"""Crawls that follow a topic."""

import random
from itertools import pairwise

import pytest

from scrapy_fedfresh.discovery.genetic import Population
from scrapy_fedfresh.storage.schema import SCORERS
from tests.harness.shop import SHOP
from tests.harness.web import ONE_AT_A_TIME, WEIGHING, left_out, numbered, rows_of
from tests.harness.workers import crawl_together, redis_state, shared

pytestmark = pytest.mark.crawl

GENETIC = {"FEDFRESH_TOPIC": "solar", "FEDFRESH_DISCOVERY": "genetic"}
SOLAR = (
    "photovoltaic inverter sunlight rooftop battery kilowatt silicon voltage irradiance "
    "installer electricity storage efficiency module tracker"
)
COOKING = (
    "saucepan butter simmer garlic onions pastry seasoning casserole whisking vinegar "
    "roasted noodles dessert cinnamon skillet marinade lentils risotto parsley caramel"
)


def article(words, seed, links=""):
    prose = " ".join(random.Random(seed).choices(words.split(), k=25))
    return f"<html><body><p>{prose}</p>{links}</body></html>"


def publish(site, links, **reply):
    """Serve pages that are about solar power if their path starts with /s. No link says so."""
    for path in {*links, *(target for targets in links.values() for target in targets)}:
        anchors = "".join(f'<a href="{target}">more</a>' for target in links.get(path, ()))
        words = f"{SOLAR} {'solar ' * 8}" if path.startswith("/s") else COOKING
        site.page(path, article(words, path, anchors), **reply)


def chain(*paths):
    return {path: [target] for path, target in pairwise(paths)}


@pytest.mark.parametrize("given", ["keywords", "files", "urls"])
def test_links_about_the_topic_are_fetched_first(site, other_site, project, given):
    on, off = numbered("s", 3), numbered("c", 8)
    publish(site, {"/": on + off})
    anchors = [f'<a href="{path}">garlic risotto with parsley</a>' for path in off]
    anchors += [f'<a href="{path}">rooftop photovoltaic inverter</a>' for path in on]
    site.page("/", "".join(anchors))
    for name in ("one.html", "two.html"):
        (project.path / name).write_text(article(SOLAR, name))
        other_site.page(f"/{name}", article(SOLAR, name))
    project.settings |= (
        ONE_AT_A_TIME
        | {
            "keywords": {"FEDFRESH_TOPIC": ["photovoltaic", "solar"]},
            "files": {"FEDFRESH_TOPIC_EXAMPLES": ["one.html", str(project.path / "two.html")]},
            "urls": {
                "FEDFRESH_TOPIC_EXAMPLES": [f"{other_site.url}/{n}.html" for n in ("one", "two")]
            },
        }[given]
    )
    run = project.crawl(SHOP)
    assert [hit.path for hit in run.hits if hit.site is site][:4] == ["/", *on]
    if given == "urls":
        assert {hit.site for hit in project.crawl(SHOP).hits} == {site}


def test_a_branch_is_dropped_after_too_many_irrelevant_pages_until_patience_grows(
    site, project, state
):
    project.settings["FEDFRESH_TOPIC"] = "solar"
    near = chain("/c1", "/c2", "/s1", "/c3", "/c4", "/s2")
    far = chain("/d1", "/d2", "/d3", "/s3")
    publish(site, {"/": ["/s0"], "/s0": ["/c1", "/d1"]} | near | far, etag=True)
    run = project.crawl(SHOP)
    assert sorted(path for path in run.paths if path.startswith("/s")) == ["/s0", "/s1", "/s2"]
    assert left_out(run) == {"irrelevant": 1}
    assert "1 left out" in run.summary
    rows = rows_of(state, site)
    assert min(rows[path]["relevance"] for path in ("/s0", "/s1")) > 128 > rows["/c1"]["relevance"]

    assert project.crawl(SHOP, {"FEDFRESH_TOPIC_PATIENCE": 4}).signals("page_new") == ["/s3"]


def test_a_link_that_names_the_topic_is_followed_from_any_page(site, project):
    publish(site, {"/": ["/c", "/s"]})
    site.page("/", article(COOKING, 0, '<a href="/c">more</a><a href="/s">Solar power</a>'))
    run = project.crawl(SHOP, {"FEDFRESH_TOPIC": "solar", "FEDFRESH_TOPIC_PATIENCE": 1})
    assert run.paths == ["/", "/s"]


def test_a_shorter_way_that_is_found_later_reopens_a_dropped_branch(site, project):
    publish(site, {"/": ["/s0"], "/s0": ["/c1", "/slow"]} | chain("/c1", "/c2", "/c3", "/s1"))
    site.page("/slow", article("solar", 0, '<a href="/c2">more</a>'), delay_s=1)
    run = project.crawl(SHOP, {"FEDFRESH_TOPIC": "solar"})
    assert sorted(run.paths) == ["/", "/c1", "/c2", "/c3", "/s0", "/s1", "/slow"]


def test_a_shorter_way_in_a_later_run_reopens_it_too(site, project):
    project.settings["FEDFRESH_TOPIC"] = "solar"
    publish(site, chain("/", "/s0", "/c1", "/c2", "/c3", "/s1"), etag=True)
    assert "/s1" not in project.crawl(SHOP).paths
    site.page("/s0", article("solar", 0, '<a href="/c1">more</a><a href="/c2">more</a>'))
    assert "/s1" in project.crawl(SHOP).paths + project.crawl(SHOP).paths


def test_a_body_is_read_again_only_if_it_or_the_topic_has_changed(site, project):
    spider = f"""
from scrapy_fedfresh.discovery.topic.relevance import Relevance

def read(self, response, read=Relevance.read, **options):
    record("read", response.url.removeprefix(SITE))
    return read(self, response, **options)

Relevance.read = read
{WEIGHING}"""
    project.settings["FEDFRESH_TOPIC"] = "solar"
    publish(site, {"/": ["/s", "/c"]})
    assert len(project.crawl(spider).events("read")) == 3
    site.page("/c", article(SOLAR, 0))
    assert project.crawl(spider).events("read") == ["/c"]
    assert len(project.crawl(spider, {"FEDFRESH_TOPIC": "garlic"}).events("read")) == 3


def test_examples_that_cannot_be_had_stop_the_crawl_with_one_message(site, project):
    run = project.crawl(SHOP, {"FEDFRESH_TOPIC_EXAMPLES": [f"{site.url}/missing"]}, fails=True)
    assert run.paths == ["/missing"]
    assert run.log.count("None of FEDFRESH_TOPIC_EXAMPLES") == 1
    assert "Traceback" not in run.log


def two_folders(site):
    """Serve 40 pages on the topic and 40 off it, which only their folders tell apart."""
    paths = [f"/{folder}/{n}" for n in range(40) for folder in ("c", "s")]
    publish(site, {"/": paths})
    return paths


def test_the_genetic_order_learns_where_the_topic_is_and_keeps_its_scorers(site, project, state):
    paths = two_folders(site)
    project.settings |= ONE_AT_A_TIME | GENETIC
    run = project.crawl(SHOP)
    assert sorted(run.paths) == sorted(["/", *paths])
    assert run.paths[-1].startswith("/c")  # the page lists them in turn, and ends on the topic
    with state() as store:
        scorers = SCORERS.read(store)
    assert scorers != Population(1, None).dump()

    site.page("/", article(COOKING, 0, '<a href="/s/new">more</a>'))
    site.page("/s/new", article("solar", 0))
    assert "/s/new" in project.crawl(SHOP).paths
    with state() as store:
        assert SCORERS.read(store) == scorers


@pytest.mark.parametrize("shards", [1, 4])
def test_workers_share_a_genetic_crawl(site, project, redis_server, shards):
    paths = two_folders(site)
    project.settings |= shared(redis_server, shards) | GENETIC
    crawl_together(project, SHOP, workers=2)
    assert sorted(hit.path for hit in site.hits) == sorted(["/", *paths])
    with redis_state(redis_server) as store:
        assert len(SCORERS.read(store)) == 32
