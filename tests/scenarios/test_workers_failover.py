"""Real crawls go on while Redis moves their slot or fails over, and stop when they are told to."""

import threading

import pytest

from tests.harness.redis_failures import (
    fail_over,
    move_slot,
    moving_slot,
    owner_of,
    replicate,
    sentinel_settings,
    slot_of,
    watch,
)
from tests.harness.shop import SHOP, catalogue, offers, product_html
from tests.harness.site import Reply
from tests.harness.workers import items_of, shared, start_workers

pytestmark = pytest.mark.crawl

PRICES = catalogue(120)
NARROW = {"CONCURRENT_REQUESTS": 2, "FEDFRESH_STORE": "redis"}


@pytest.fixture
def unhurried(site):
    """While this event is clear, the site answers slowly enough for the crawl to last."""
    hurry = threading.Event()

    def answer(hit):
        hurry.wait(0.5)
        return Reply(product_html(hit.path, 1))

    site.shop(PRICES)
    for path in PRICES:
        site.route(path, answer)
    return hurry


def fetch_some(runs):
    before = len(items_of(runs))
    runs[0].wait_until(lambda: len(items_of(runs)) >= before + 6)


def assert_complete(runs, hits):
    assert [run.wait().stats["finish_reason"] for run in runs] == ["finished"] * len(runs)
    assert items_of(runs) == offers(PRICES)
    assert sorted(hit.path for hit in hits) == ["/", *PRICES]


def test_a_crawl_goes_on_through_resharding_and_the_death_of_the_node_in_its_url(
    project, redis_cluster, make_redis_server, unhurried, hits
):
    slot = slot_of("shop")
    first = owner_of(slot, redis_cluster)
    replica = replicate(first, make_redis_server(cluster=True), redis_cluster)
    runs = start_workers(project, SHOP, NARROW | first.settings, workers=2)
    fetch_some(runs)
    with moving_slot(slot, redis_cluster):
        for run in runs:
            run.wait_until(lambda run=run: run.lines("WARNING", "moving the frontier's slot"))
    fetch_some(runs)
    move_slot(slot, redis_cluster, first)
    fetch_some(runs)
    for node in *redis_cluster, replica:
        node.client.config_set("cluster-node-timeout", 1500)
    fail_over(first, replica)
    unhurried.set()
    assert_complete(runs, hits)


def test_a_crawl_goes_on_through_a_failover_under_sentinel(
    project, redis_server, make_redis_server, unhurried, hits
):
    replica = replicate(redis_server, make_redis_server())
    sentinel = watch(make_redis_server(sentinel=True), redis_server)
    project.settings |= NARROW | sentinel_settings(sentinel)
    runs = [project.start(SHOP)]
    fetch_some(runs)
    fail_over(redis_server, replica)
    unhurried.set()
    assert_complete(runs, hits)
    assert runs[0].lines("WARNING", "Sentinel's service 'crawl' is unreachable")


@pytest.mark.parametrize("shards", [1, 4])
def test_a_crawl_that_is_told_to_stop_does_not_wait_for_a_frozen_redis(
    project, redis_server, unhurried, shards
):
    run = project.start(SHOP, NARROW | shared(redis_server, shards) | {"DOWNLOAD_DELAY": 0.3})
    fetch_some([run])
    with redis_server.frozen():
        run.wait_until(lambda: run.lines("WARNING", "unreachable|are away"))
        run.stop(fails=True)  # which the ten minutes of its usual patience would outlast
    assert run.lines("ERROR", "Giving up")
    assert "Traceback" not in run.log
