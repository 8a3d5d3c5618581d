"""explain, changes and export-model."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import onnxruntime
import pytest

from scrapy_fedfresh.model import network
from scrapy_fedfresh.model.network import scorer
from tests.harness.shop import SHOP, catalogue
from tests.harness.workers import constants

pytestmark = pytest.mark.crawl


def explained(project, path):
    return json.loads(project.command("explain", "shop", project.site.url + path, "--json").stdout)


def changes(project, *args):
    return list(map(json.loads, project.command("changes", "shop", *args).stdout.splitlines()))


def test_explain_gives_the_history_and_tells_a_lively_page_from_a_quiet_one(state, project, site):
    for price in range(4):
        site.shop(catalogue(3) | {"/lively": price})
        project.crawl(SHOP, {"FEDFRESH_RULES": [{"match": "lively", "importance": 5}]})
    lively, quiet = explained(project, "/lively"), explained(project, "/p001")
    assert [visit["outcome"] for visit in lively["history"]] == ["new", *["changed"] * 3]
    assert lively["changes_per_day"] > 2 * quiet["changes_per_day"]
    assert 1 >= lively["chance_stale"] > quiet["chance_stale"] > 0
    assert (lively["importance_factors"]["stated"], lively["rule"]) == (5, "lively")
    assert (quiet["found_on"], quiet["state"]) == (site.url + "/", "stored")
    assert "maximum interval" in quiet["reason"]
    table = project.command("explain", "shop", site.url + "/lively").stdout
    for text in ("Estimated rate", "Chance of being stale", "stated 5", "due now", "changed"):
        assert text in table


def test_explain_says_why_a_page_was_not_fetched(project, site):
    project.settings = {
        "RETRY_ENABLED": False,
        "FEDFRESH_RULES": [{"match": "once", "revisit": False}, {"match": "cart", "block": True}],
    }
    site.shop({"/once": 1, "/cart": 1, "/broken": 1, "/gone": 1, "/moved": 1, "/usual": 1})
    site.page("/broken", status=500)
    site.page("/gone", status=410)
    site.redirect("/moved", "/target")
    site.product("/target", 1)
    project.crawl(SHOP)
    rested = datetime.now(UTC) + timedelta(seconds=30)
    assert explained(project, "/once")["next_visit"] is None
    for path, why in {"/once": "revisits off", "/broken": "backing off", "/gone": "gone"}.items():
        assert why in explained(project, path)["reason"]
    assert "start page" in explained(project, "/")["reason"]
    assert explained(project, "/target")["url"] == site.url + "/moved"
    assert datetime.fromisoformat(explained(project, "/usual")["next_visit"]) > rested
    assert "blocks it" in project.command("explain", "shop", site.url + "/cart", fails=True).log


def test_explain_names_a_spent_budget(project, site):
    site.shop(catalogue(5))
    project.crawl(SHOP, {"FEDFRESH_BUDGET": "1/day"})
    assert "first fetch; but the budget was spent" in explained(project, "/p003")["reason"]


def test_an_indexer_follows_the_log_by_its_cursor_without_gaps(state, project, site):
    site.shop(catalogue(3))
    project.crawl(SHOP)
    first = changes(project, "--limit", "3")
    site.product("/p000", 2)
    site.page("/p001", status=410)
    project.crawl(SHOP)
    rest = changes(project, "--since", str(first[-1]["cursor"]))
    assert [entry["cursor"] for entry in first + rest] == [1, 2, 3, 4, 5, 6]
    assert sorted((x["event"], x["url"], x["fields"]) for x in rest[1:]) == [
        ("changed", site.url + "/p000", ["price"]),
        ("gone", site.url + "/p001", []),
    ]
    assert changes(project, "--since", "6") == changes(project, "--since", "2999-01-01") == []
    assert changes(project, "--since", "1h") == first + rest


def test_following_prints_a_running_crawls_changes(state, project, site):
    site.shop(catalogue(1))
    crawl = project.start(SHOP, {"FEDFRESH_MODE": "continuous", "FEDFRESH_BUDGET": "20/s"})
    crawl.wait_until(lambda: crawl.items)
    follower = project.scrapy("fedfresh", "changes", "shop", "--follow", "--limit=3")
    follower.wait_until(lambda: follower.stdout.count("\n") == 2)
    site.product("/p000", 2)
    assert json.loads(follower.wait().stdout.splitlines()[-1])["event"] == "changed"
    crawl.stop()


def test_a_cursor_that_the_log_has_outrun_is_an_error(project, site):
    site.shop(catalogue(5))
    project.crawl(constants("storage.base", MOST_CHANGES=2) + SHOP)
    run = project.command("changes", "shop", "--since", "1", fails=True)
    assert (run.stdout, run.log.partition(",")[0]) == (
        "",
        "Changes 2 to 4 are no longer in the log",
    )
    assert len(changes(project)) == 2


def test_the_exported_model_holds_the_weights_in_use(state, project, site):
    for price in range(3):
        site.shop(catalogue(30, price))
        project.crawl(SHOP)
    project.command("export-model", "shop", "-o", "model.onnx")
    with state() as store:
        weights = np.frombuffer(store.document("model")["weights"], "<f4")
    assert not np.array_equal(weights, network.initial_weights())
    session = onnxruntime.InferenceSession(project.path / "model.onnx")
    names = session.get_modelmeta().custom_metadata_map["features"].split(",")
    features, ones = np.random.default_rng(0).normal(size=(5, len(names))).astype("f4"), np.ones(5)
    inputs = {"features": features, "base_rate": ones, "base_hazard": ones, "importance": ones}
    expected = scorer.score(weights, features, ones, ones, ones, reinforced=False)
    np.testing.assert_allclose(session.run(["value"], inputs)[0], expected.value_s, rtol=1e-5)
