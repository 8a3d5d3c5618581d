"""Workers on shards wait for each other, in whatever order their exchanges come."""

import os
import random
import time
from contextlib import ExitStack, closing

import pytest
import redis

from scrapy_fedfresh.cluster.assembly import coordinate
from scrapy_fedfresh.coordinator.messages import Code, Demand, Link, Report, Result
from scrapy_fedfresh.dataset.options import Options
from scrapy_fedfresh.frontier.policy import Budget, Policy
from scrapy_fedfresh.frontier.queues import FreeSlots
from scrapy_fedfresh.graph.pages import START, Outcome, host_id
from scrapy_fedfresh.storage.redis import store
from scrapy_fedfresh.storage.redis.connection import RedisLink
from scrapy_fedfresh.storage.redis.sharded import ShardedStore

SHARDS = 4
HOSTS = {host_id(name) % SHARDS: name for name in (f"shop{n}.test" for n in range(40))}


def link(key, parent=START, shard=None):
    host = HOSTS[key % SHARDS if shard is None else shard]
    return Link(key, f"http://{host}/{key}", b"r", 1, parent, 0, 0, False)


class Worker:
    """Stands in for the event loop. Each page links to the next, up to the last."""

    def __init__(self, coordinator, last=0):
        self.coordinator, self.last = coordinator, last
        self.leases, self.fetched = [], []
        self.would_end = False

    @property
    def shards(self):
        return self.coordinator._cluster._holdings.shards

    def exchange(self, links=(), *, fetch=True, starting=False):
        report, now = Report(list(links)), time.time()
        while fetch and self.leases:
            key, record = self.leases[-1].key, self.leases.pop().record
            self.fetched.append(key)
            report.results.append(Result(key, now, Outcome.NEW, record))
            report.links += [link(key + 1, key)] if key < self.last else []
        busy = starting or bool(self.leases)
        demand = Demand(FreeSlots(9, 9), starting=starting, busy=busy, fetching=bool(self.leases))
        reply = self.coordinator.exchange(report, demand, now)
        self.leases += reply.leases
        self.would_end = not (self.leases or reply.more or reply.held or reply.others_busy)

    def leave(self):
        self.coordinator.finish(Report(), time.time())
        self.coordinator.close()


@pytest.fixture
def join(redis_server, monkeypatch):
    monkeypatch.setattr(store, "POLL_S", 0)
    monkeypatch.setattr(os, "urandom", random.Random(0).randbytes)  # the workers' names

    def join(last=0, dataset=None, **policy):
        connection = RedisLink(redis.Redis.from_url(redis_server.url))
        first = store.RedisStore(connection, "shop", write=True, shards=SHARDS)
        sharded = stack.enter_context(closing(ShardedStore(connection, "shop", first, write=True)))
        coordinator = coordinate(sharded, Policy(**policy), time.time(), dataset=dataset)
        coordinator.begin(Code(1, 1), time.time())
        return Worker(coordinator, last)

    with ExitStack() as stack:
        yield join


def take_turns(*workers, **how):
    for _ in range(5):
        for worker in workers:
            worker.exchange(**how)


def test_a_worker_stays_until_the_holder_has_heard_of_a_page_that_it_wrote(join):
    one = join()
    one.exchange(starting=True)
    other = join()
    take_turns(other)
    # It still holds every shard as it stores the start pages, and then gives up half.
    for links in ([link(key) for key in range(10, 14)], [], [], [], []):
        one.exchange(links)
        assert not one.would_end
    take_turns(other, one)
    assert sorted(one.fetched + other.fetched) == [10, 11, 12, 13]
    assert len(other.fetched) == 2
    assert (one.would_end, other.would_end) == (True, True)


def test_a_worker_stays_until_the_shards_of_one_that_has_left_are_taken_over(join):
    one, other, leaver = join(), join(), join()
    take_turns(one, other, leaver, starting=True)
    take_turns(one, other)
    leaver.exchange([link(10, shard=leaver.shards[0])])
    leaver.leave()
    for worker in (one, other) * 5:
        worker.exchange()
        assert one.fetched + other.fetched == [10] or not worker.would_end
    take_turns(one, other)
    assert (one.would_end, other.would_end) == (True, True)


def test_a_worker_stays_until_the_others_have_made_their_reviews(join):
    one, other = join(), join()
    take_turns(one, other, starting=True)
    take_turns(other)
    take_turns(one)
    assert not one.coordinator._cluster.peers.are_busy
    assert not one.would_end
    take_turns(other, one)
    assert one.would_end


@pytest.mark.parametrize("seed", range(12))
def test_no_order_of_exchanges_lets_a_worker_end_before_the_last_page(join, seed):
    rng, keys = random.Random(seed), list(range(10, 16))
    workers = [join(last=keys[-1]) for _ in range(2 + seed % 2)]
    running, unstarted = list(workers), list(workers)
    for _ in range(300):
        worker = rng.choice(running)
        for _ in range(rng.choice([1, 1, 4])):
            links = [link(keys[0])] if worker in unstarted else []
            unstarted = [x for x in unstarted if x is not worker]
            worker.exchange(links, fetch=rng.random() < 0.7)
            if worker.would_end:
                assert sorted(key for x in workers for key in x.fetched) == keys
                worker.leave()
                running.remove(worker)
                break
        if not running:
            return
    pytest.fail("The run has no end")


def test_a_removal_waits_for_a_chain_of_new_pages_in_other_shards(join):
    one, other = (join(13, Options({"": ("name",)}), continuous=True) for _ in range(2))
    take_turns(one, other)
    confirm = one.coordinator._cluster.remote.confirm
    one.exchange([link(10, shard=other.shards[0])])
    for worker in (one, one, other) * 12:
        worker.exchange()
        if confirm([1]):
            break
    assert sorted(one.fetched + other.fetched) == [10, 11, 12, 13]
    assert confirm([1]) == [1]


def test_the_budget_is_spared_until_the_others_have_read_the_hints(join):
    one, other = (join(budget=Budget(100, 86_400)) for _ in range(2))
    take_turns(one, other)
    one.exchange([link(10, shard=other.shards[0])])
    one.coordinator._cluster._hinted.review(has_hints=True)
    take_turns(one)
    assert one.coordinator.frontier.spares_budget
    take_turns(other, one)
    assert not one.coordinator.frontier.spares_budget
