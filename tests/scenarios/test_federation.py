"""Spiders that learn together through a real Redis, while processes and the server come and go."""

import json
import socket

import pytest

from scrapy_fedfresh.federation.pacing import LEAST_EXAMPLES
from tests.harness.federation import (
    CONTINUOUS,
    PRODUCTS,
    enrol,
    federation_stats,
    latest_round,
    models,
    wait_for_agreement,
    wait_for_fetches,
)
from tests.harness.shop import SHOP, catalogue

pytestmark = pytest.mark.crawl

BY_DEFAULT = {"FEDFRESH_ROUND_INTERVAL": ""}
UNREACHABLE = "will keep trying"


def test_five_spiders_agree_and_outlive_a_member_and_redis(make_project, redis_server):
    settings = redis_server.settings | CONTINUOUS | {"FEDFRESH_ROUND_INTERVAL": 5}
    projects = [enrol(make_project(), settings) for _ in range(5)]
    runs = [project.start(SHOP) for project in projects]
    first, digest = wait_for_agreement(runs)

    runs.pop().kill()
    stored = projects[-1].status()["model"]
    assert (stored["round"], stored["digest"]) == (first, digest) or stored["round"] > first

    reached = first
    for keep_data in (True, False):
        redis_server.kill()
        wait_for_fetches(runs)
        redis_server.start(keep_data=keep_data)
        before, (reached, _) = reached, wait_for_agreement(runs)
        assert reached > before

    wait_for_fetches(runs)
    for run in runs:
        stats = federation_stats(run.stop())
        assert run.stats["finish_reason"] == "shutdown"
        assert stats["rounds_done"] >= 2
        assert stats["bytes_sent"] > 0
        assert stats["bytes_received"] > 0


@pytest.mark.core
def test_sync_commands_make_a_model_that_a_once_crawl_takes_on_start(make_project, redis_server):
    *members, newcomer = [enrol(make_project(), redis_server.settings) for _ in range(4)]
    for project in members:
        project.site.shop(dict.fromkeys(catalogue(LEAST_EXAMPLES), 1))
        for _ in range(2):
            project.crawl(SHOP, {"FEDFRESH_FEDERATION": ""})
    fetches = [len(project.site.hits) for project in members]

    command = ["fedfresh", "sync", "shop", "--timeout", "40s", "--json"]
    syncs = [project.scrapy(*command, settings=BY_DEFAULT) for project in members]
    printed = [json.loads(sync.wait().stdout)["model"] for sync in syncs]
    model = members[0].status()["model"]
    assert model["round"] == 1
    assert printed == [model] * 3
    assert [len(project.site.hits) for project in members] == fetches

    assert models(newcomer.crawl(SHOP)) == {1: model["digest"]}
    assert newcomer.status()["model"]["digest"] == model["digest"]

    again = members[0].command("sync", "shop", "--timeout", "1s", fails=True)
    assert "This node has under 16 new revisits" in again.log


def test_too_few_members_wait_and_say_so(make_project, redis_server):
    projects = [enrol(make_project(), redis_server.settings | CONTINUOUS) for _ in range(3)]
    runs = [project.start(SHOP) for project in projects[:2]]
    for run in runs:
        run.wait_until(lambda run=run: run.lines("INFO|WARNING", "(?i)waiting for enough members"))
    assert latest_round(runs) == 0

    runs.append(projects[2].start(SHOP))
    wait_for_agreement(runs)
    assert federation_stats(runs[0].stop())["members"] == 3


def test_a_lone_sync_fails_with_the_reason(project, redis_server):
    enrol(project, redis_server.settings).crawl(SHOP)
    project.crawl(SHOP)
    sync = project.command("sync", "shop", "--timeout", "2s", fails=True)
    assert sync.status == 1
    assert "of the 3 needed" in sync.log
    assert project.status()["model"]["round"] == 0


def test_a_crawl_starts_without_redis_and_joins_when_it_comes(make_project, redis_server):
    redis_server.stop()
    settings = redis_server.settings | CONTINUOUS
    runs = [enrol(make_project(), settings).start(SHOP) for _ in range(3)]
    wait_for_fetches(runs, 2 * len(PRODUCTS))
    runs[0].wait_until(lambda: runs[0].lines("WARNING", UNREACHABLE))

    redis_server.start()
    wait_for_agreement(runs)
    assert len(runs[0].stop().lines("WARNING", UNREACHABLE)) == 1


def test_a_crawl_does_not_wait_for_a_redis_that_never_answers(project):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"redis://127.0.0.1:{silent.getsockname()[1]}"
        # Were any part of the crawl to wait for an answer, it would never end.
        enrol(project, {"REDIS_URL": url, "REDIS_PARAMS": {"socket_timeout": 3600}})
        run = project.crawl(SHOP)
    assert [item["name"] for item in run.items] == PRODUCTS
    assert run.stats["finish_reason"] == "finished"
