"""Sharded crawls on a cluster whose workers and nodes come and go."""

import random
import threading
import time
from collections import Counter
from functools import partial

import pytest

from scrapy_fedfresh.storage.redis.shard_set import shard_names
from tests.harness.dataset import KEY, replayed, stored_events, stored_items, table
from tests.harness.redis_failures import (
    fail_over,
    move_slot,
    owner_of,
    replicate,
    slot_of,
    wait_for_replica,
)
from tests.harness.shop import SHOP, catalogue, links_html, product_html
from tests.harness.site import Reply
from tests.harness.workers import (
    constants,
    lease_ends,
    redis_state,
    shared,
    start_workers,
    worker_of,
)

pytestmark = pytest.mark.crawl

SHARDS = 8
NAMES = shard_names("shop", SHARDS)
SLOTS = [slot_of(name) for name in NAMES]
QUICK = constants("storage.redis.store", LEASE_S=4) + constants(
    "storage.redis.shard_set", AWAY_AFTER_S=1
)
#: Held to change the prices of pages that have yet to be asked for.
REPRICING = threading.Lock()


def serve_tree(site, prices, delay_s=0):
    """Each product links to four more."""

    def answer(hit, children):
        with REPRICING:
            return Reply(product_html(hit.path, prices[hit.path], children), delay_s=delay_s)

    paths = list(prices)
    for number, path in enumerate(paths):
        children = links_html(paths[4 * number + 1 : 4 * number + 5])
        site.route(path, partial(answer, children=children))


def wait_for_workers(run, hits, count):
    run.wait_until(lambda: len(set(map(worker_of, hits))) == count)


def go_on(run, hits, count):
    wanted = len(hits) + count
    run.wait_until(lambda: len(hits) >= wanted)


def shortest_span_s(hits, count):
    times = sorted(hit.time_s for hit in hits)
    return min(last - first for first, last in zip(times, times[count:], strict=False))


def test_the_dataset_ends_equal_to_the_site_whatever_happens_to_workers_and_nodes(
    site, project, redis_cluster, make_redis_server, hits
):
    prices = {"/": 1} | catalogue(649)
    serve_tree(site, prices)
    failing = owner_of(SLOTS[0], redis_cluster)
    others = [node for node in redis_cluster if node is not failing]
    replica = replicate(failing, make_redis_server(cluster=True), redis_cluster)
    project.settings |= shared(others[0], SHARDS) | KEY
    project.settings |= {"DOWNLOAD_DELAY": 0.015, "FEDFRESH_BUDGET": "2000/day"}
    killed, paused, *runs = start_workers(project, QUICK + SHOP, workers=4)
    go_on(runs[0], hits, 100)
    wait_for_workers(runs[0], hits, 4)
    assert all(node.client.dbsize() for node in redis_cluster)
    killed.kill()
    go_on(runs[0], hits, 50)
    paused.pause()
    move_slot(SLOTS[1], redis_cluster)
    # The two that are left take both the others for dead.
    runs[0].wait_until(lambda: len(lease_ends(failing, NAMES[0])) <= 2)
    paused.resume()
    runs += [paused, project.scrapy("crawl", "shop", settings={"CREW": "crew0", "USER_AGENT": 4})]
    go_on(runs[0], hits, 50)
    with REPRICING:
        unfetched = sorted(prices.keys() - {hit.path for hit in hits})
        prices |= dict.fromkeys(random.Random(1).sample(unfetched, 20), 2)
    fail_over(failing, replica, takeover=True)

    assert {run.wait().stats["finish_reason"] for run in runs} == {"finished"}

    def state():
        return redis_state(others[0])

    assert stored_items(state) == replayed(stored_events(state)) == table(prices)
    repeated = sum(count > 1 for count in Counter(hit.path for hit in hits).values())
    assert repeated < 0.1 * len(prices)
    assert set(map(worker_of, hits)) == set(range(5))
    assert project.status()["budget"]["balance"] <= 2000 - len(hits) + 10
    # Delays count from sending, so a worker that is held up can bunch a few requests.
    assert shortest_span_s(hits, 50) >= 45 * 0.015


def test_a_continuous_crawl_keeps_to_its_budget_and_catches_up_through_it_all(
    site, project, redis_cluster, make_redis_server, hits
):
    prices = {"/": 1} | catalogue(99)
    serve_tree(site, prices)
    failing = owner_of(SLOTS[SHARDS // 2], redis_cluster)
    other = next(node for node in redis_cluster if node is not failing)
    replica = replicate(failing, make_redis_server(cluster=True), redis_cluster)
    project.settings |= shared(other, SHARDS) | KEY
    project.settings |= {"FEDFRESH_MODE": "continuous", "FEDFRESH_BUDGET": "30/second"}
    project.settings |= {"FEDFRESH_MAX_INTERVAL": 1}
    killed, *runs = start_workers(project, QUICK + SHOP, workers=3)
    rng = random.Random(1)
    for trouble in (
        killed.kill,
        lambda: move_slot(SLOTS[0], redis_cluster),
        lambda: fail_over(failing, replica, takeover=True),
    ):
        go_on(runs[0], hits, 100)
        prices |= {path: rng.randrange(2, 99) for path in rng.sample(list(prices), 20)}
        trouble()

    def state():
        return redis_state(other)

    runs[0].wait_until(lambda: replayed(stored_events(state)) == table(prices))
    for run in runs:
        run.stop()
    assert stored_items(state) == table(prices)
    assert shortest_span_s(hits, 200) >= (200 - 2 * 30) / 30


def test_the_other_shards_go_on_while_a_node_is_away_and_the_run_waits_for_it(
    site, project, redis_cluster, hits
):
    prices = catalogue(300)
    site.shop(prices, delay_s=0.05)
    for node in redis_cluster:
        node.client.config_set("cluster-require-full-coverage", "no")
    absent = owner_of(SLOTS[0], redis_cluster)
    project.settings |= shared(next(x for x in redis_cluster if x is not absent), SHARDS) | KEY
    runs = start_workers(project, QUICK + SHOP, {"CONCURRENT_REQUESTS": 1}, workers=2)
    go_on(runs[0], hits, 30)
    wait_for_workers(runs[0], hits, 2)  # so neither has links to read in the absent shards
    with absent.frozen():
        runs[0].wait_until(lambda: all(run.lines("WARNING", "are away") for run in runs))
        go_on(runs[0], hits, 100)
        runs[0].wait_until(lambda: time.monotonic() > hits[-1].time_s + 2)
        assert len(hits) < len(prices)
        assert [run.status for run in runs] == [None, None]
    assert {run.wait().stats["finish_reason"] for run in runs} == {"finished"}
    assert stored_items(lambda: redis_state(absent)) == table(prices)
    assert len(hits) < 1.1 * len(prices)


def test_a_run_that_leaves_a_shard_behind_is_not_finished(site, project, redis_cluster, hits):
    site.shop(catalogue(100), delay_s=0.05)
    absent = owner_of(SLOTS[SHARDS // 2], redis_cluster)
    project.settings |= shared(owner_of(SLOTS[0], redis_cluster), SHARDS)
    impatient = constants("storage.redis.connection", PATIENCE_S=3)
    run = project.start(QUICK + impatient + SHOP, {"CONCURRENT_REQUESTS": 1})
    go_on(run, hits, 20)
    absent.kill()
    assert run.wait(fails=True).stats["finish_reason"] == "fedfresh_error"
    assert run.lines("ERROR", "of 8 shards are away, so the crawl is not complete")


def test_writes_that_a_failover_loses_are_made_good(
    site, project, redis_cluster, make_redis_server, hits
):
    prices = {"/": 1} | catalogue(399)
    serve_tree(site, prices, delay_s=0.05)
    failing = owner_of(SLOTS[0], redis_cluster)
    other = next(node for node in redis_cluster if node is not failing)
    replica = replicate(failing, make_redis_server(cluster=True), redis_cluster)
    project.settings |= shared(other, SHARDS) | KEY
    runs = start_workers(project, QUICK + SHOP, {"CONCURRENT_REQUESTS": 2}, workers=2)
    go_on(runs[0], hits, 60)
    wait_for_replica(failing, replica)
    replica.client.config_set("masterauth", "wrong")
    failing.client.execute_command("CLIENT", "KILL", "TYPE", "replica")
    go_on(runs[0], hits, 60)
    failing.kill()
    replica.client.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")

    assert {run.wait().stats["finish_reason"] for run in runs} == {"finished"}
    assert any(run.lines("WARNING", "has lost .* recent visits") for run in runs)
    assert stored_items(lambda: redis_state(other)) == table(prices)
    assert project.status()["unfetched"] == 0
