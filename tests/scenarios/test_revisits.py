"""What a later run fetches, and what it reports."""

import pytest

from tests.harness.shop import SHOP, offer

pytestmark = pytest.mark.crawl


@pytest.mark.core
def test_later_runs_emit_only_what_changed_even_if_it_changed_back(site, project):
    site.shop({"/a": 1, "/b": 1})
    first = project.crawl(SHOP)
    assert first.items == [offer("/a", 1), offer("/b", 1)]
    assert first.signals("page_new") == ["/", "/a", "/b"]
    assert first.fetches == {"new": 3}

    for price, fresh in [(2, True), (1, False)]:
        site.product("/a", price)
        run = project.crawl(SHOP, fresh=fresh)
        assert sorted(run.paths) == ["/", "/a", "/b"]
        assert run.items == [offer("/a", price)]
        assert (run.signals("page_new"), run.signals("page_changed")) == ([], ["/a"])
        assert run.fetches == {"changed": 1, "unchanged": 2}
        assert run.stats["fedfresh/items/emitted"] == run.stats["fedfresh/items/unchanged"] == 1
        assert "Nothing was due" not in run.summary

    status = project.status()
    assert status["pages"] == run.stats["fedfresh/pages"] == 3
    assert status["observations"] == 9
    assert 0 <= status["estimated_freshness"] <= 1
    assert (status["model"]["round"], status["model"]["digest"]) == (0, None)


def test_by_default_a_prompt_second_run_fetches_only_the_start_page_and_new_links(site, project):
    project.settings.clear()
    site.shop({"/a": 1})
    project.crawl(SHOP)
    site.shop({"/a": 2, "/b": 1})
    run = project.crawl(SHOP)
    assert run.paths == ["/", "/b"]
    assert run.items == [offer("/b", 1)]


def test_a_run_with_nothing_due_says_so(site, project):
    project.settings.clear()
    site.product("/", 1)
    project.crawl(SHOP)
    run = project.crawl(SHOP)
    assert run.paths == []
    assert "Nothing was due" in run.summary
    assert run.stats["finish_reason"] == "finished"


@pytest.mark.core
def test_a_child_is_revisited_when_its_hub_answers_304_or_fails(site, project):
    site.links("/", ["/hub"])
    site.links("/hub", ["/a"], etag=True)
    site.product("/a", 1)
    project.crawl(SHOP)

    site.product("/a", 2)
    run = project.crawl(SHOP)
    assert run.visit("/hub").status == 304
    assert run.items == [offer("/a", 2)]

    site.page("/", status=500)
    site.page("/hub", status=500)
    site.product("/a", 3)
    assert project.crawl(SHOP, errors=True).items == [offer("/a", 3)]

    project.days_ahead = 1
    site.page("/hub", status=410)
    site.product("/a", 4)
    run = project.crawl(SHOP, {"FEDFRESH_UNLINKED": "keep"}, errors=True)
    assert (run.items, run.signals("page_gone")) == ([offer("/a", 4)], ["/hub"])


def test_a_page_is_gone_after_one_410_or_two_404s_in_a_row(site, project):
    site.shop({"/deleted": 1, "/missing": 1, "/flaky": 1})
    project.crawl(SHOP)

    site.page("/deleted", status=410)
    site.page("/missing", status=404)
    site.page("/flaky", status=404)
    assert project.crawl(SHOP).signals("page_gone") == ["/deleted"]

    site.product("/flaky", 1)
    run = project.crawl(SHOP)
    assert run.signals("page_gone") == ["/missing"]
    assert run.items == []

    site.page("/flaky", status=404)
    assert project.crawl(SHOP).signals("page_gone") == []


def test_a_gone_page_with_a_live_link_can_return(site, project):
    site.shop({"/a": 1, "/b": 1})
    settings = {
        "FEDFRESH_MODE": "continuous",
        "FEDFRESH_MIN_INTERVAL": 0.1,
        "FEDFRESH_MAX_INTERVAL": 0.1,
    }
    run = project.start(SHOP, settings)
    run.wait_until(lambda: len(run.items) == 2)
    site.page("/a", status=410)
    run.wait_until(lambda: run.signals("page_gone"))
    probes = len(run.visits("/a"))
    run.wait_until(lambda: len(run.visits("/a")) >= probes + 3)

    site.product("/a", 2)
    run.wait_until(lambda: offer("/a", 2) in run.items).stop()
    assert run.signals("page_gone") == ["/a"]


def test_errors_and_empty_bodies_leave_the_stored_version_alone(site, project):
    prices = {"/busy": 1, "/broken": 1, "/empty": 1}
    site.shop(prices)
    project.crawl(SHOP)

    site.page("/busy", "Slow down", status=429)
    site.page("/broken", "Sorry", status=500)
    site.page("/empty", "")
    failing = project.crawl(SHOP, {"RETRY_ENABLED": False})
    assert failing.fetches == {"failed": 3, "unchanged": 1}

    site.shop(prices)
    healed = project.crawl(SHOP)
    assert healed.fetches == {"unchanged": 4}
    assert failing.items == healed.items == []
    assert failing.signals("page_changed") == healed.signals("page_changed") == []


def test_cache_hits_teach_nothing(site, project):
    project.settings["HTTPCACHE_ENABLED"] = True
    site.shop({"/a": 1})
    assert project.crawl(SHOP).items == [offer("/a", 1)]

    site.product("/a", 2)
    cached = project.crawl(SHOP)
    assert (cached.paths, cached.items, cached.fetches) == ([], [], {"cached": 2})
    assert project.crawl(SHOP, {"HTTPCACHE_ENABLED": False}).items == [offer("/a", 2)]
