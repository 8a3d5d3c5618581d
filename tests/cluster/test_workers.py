"""Two workers in one run, whose exchanges are made in a chosen order."""

import time
from contextlib import ExitStack

import numpy as np
import pytest

from scrapy_fedfresh.cluster.assembly import coordinate
from scrapy_fedfresh.coordinator.messages import Demand, Link, Report, Result
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.frontier.queues import FreeSlots
from scrapy_fedfresh.graph.pages import START, Flag, Outcome
from scrapy_fedfresh.graph.reach import Stamp
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.storage.items import Doubt
from scrapy_fedfresh.storage.redis import store

LOGIN, PAGE, TARGET = 10, 11, 12


def exchange(worker, report=None, slots=9):
    demand = Demand(FreeSlots(slots, slots), reuses=9)
    return worker.exchange(report or Report(), demand, time.time())


def fetched(lease, **more):
    return Result(lease.key, time.time(), Outcome.UNCHANGED, lease.record, **more)


def rows(worker, key):
    return worker.pages.rows([key])


@pytest.fixture
def join(open_redis_store, monkeypatch):
    """An earlier run has fetched a login, and a page that redirects."""
    monkeypatch.setattr(store, "POLL_S", 0)
    with open_redis_store() as first:
        earlier = time.time() - 86_400
        worker = coordinate(first, Policy(), earlier)
        links = [Link(x, f"http://shop.test/{x}", b"r", 1, START, 0, 0, False) for x in (10, 11)]
        leases = worker.exchange(Report(links), Demand(FreeSlots(9, 9)), earlier).leases
        results = {x.key: Result(x.key, earlier, Outcome.NEW, x.record) for x in leases}
        results[LOGIN].set_flags, results[PAGE].columns = Flag.STEPS, {"target": TARGET}
        worker.finish(Report(results=list(results.values())), earlier)
    with ExitStack() as stack:
        yield lambda **policy: coordinate(
            stack.enter_context(open_redis_store()), Policy(**policy), time.time()
        )


def lease_of(worker, key):
    worker.frontier.arrive(rows(worker, key))
    worker.frontier.ancestors.summon(worker.pages.find(key))
    return next(x for x in exchange(worker, slots=1).leases if x.key == key)


def test_nothing_is_reused_while_another_worker_has_the_login(join):
    one, other = join(whole=True), join(whole=True)
    assert [x.key for x in exchange(one, Report(starts=[LOGIN])).leases] == [LOGIN]
    assert exchange(other, Report(starts=[LOGIN, PAGE])).leases == []
    assert exchange(other).leases == []
    assert exchange(other).leases == []


def test_a_login_is_fetched_even_if_it_is_asked_for_while_it_is_queued(join):
    worker = join(whole=True)
    exchange(worker, Report(starts=[LOGIN]), slots=0)
    worker.frontier.ask(rows(worker, LOGIN), Reason.LIST)
    assert [(x.key, x.reuse) for x in exchange(worker).leases] == [(LOGIN, False)]


def test_a_page_that_waits_for_a_new_session_is_not_reused_by_another_worker(join):
    one, other = join(whole=True), join(whole=True)
    exchange(one, Report(renewals=[lease_of(one, PAGE)]), slots=0)
    exchange(other, slots=0)
    assert other.pages.peek(PAGE)["reasons"] & Reason.NO_RESPONSE


def test_a_page_that_another_worker_has_fetched_is_repeated_and_was_not_reused(join):
    one, other = join(whole=True), join(whole=True)
    exchange(one, Report(results=[fetched(lease_of(one, LOGIN))]), slots=0)
    [lease] = exchange(other, Report(starts=[LOGIN])).leases
    assert lease.repeated
    assert not other.frontier.reach.stamped(rows(other, LOGIN), Stamp.REUSED).any()


def test_other_workers_hear_that_a_redirect_has_given_up_its_target(join):
    one, other = join(), join()
    result = fetched(lease_of(one, PAGE), columns={"target": 0})
    exchange(one, Report(results=[result]), slots=0)
    assert exchange(other, slots=0).freed_targets == [(PAGE, TARGET)]


def test_a_list_stays_due_when_another_worker_writes_its_row(join):
    one, other = join(), join()
    with other.pages.untracked():
        other.frontier.ask(rows(other, PAGE), Reason.LIST)
    one.pages.set("depth", rows(one, PAGE), np.uint16(3))
    exchange(one, slots=0)
    exchange(other, slots=0)
    page = other.pages.peek(PAGE)
    assert (page["depth"], page["reasons"]) == (3, Reason.LIST)


def test_a_page_is_not_unlinked_while_another_worker_may_find_its_link(join):
    one, other = join(), join()
    lease_of(one, LOGIN)
    other._transaction.detach(rows(other, PAGE))
    for _ in range(3):
        exchange(other, slots=0)
    assert not other._lull(Demand(FreeSlots(0, 0)), time.time(), fetching=False).settled
    assert not other.pages.peek(PAGE)["flags"] & Flag.UNLINKED


def test_a_doubt_is_not_settled_before_the_visit_that_raised_it_is_heard_of(join):
    one, other = join(), join()
    lease = lease_of(one, PAGE)
    exchange(other, slots=0)
    assert not other._cluster.remote.may_settle(Doubt(PAGE, 0))
    exchange(one, Report(results=[fetched(lease)]), slots=0)
    exchange(other, slots=0)
    assert other._cluster.remote.may_settle(Doubt(PAGE, 0))
