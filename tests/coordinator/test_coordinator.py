"""What the coordinator commits, without a crawl."""

import re

import msgpack
import pytest

from scrapy_fedfresh.cluster import whole
from scrapy_fedfresh.cluster.assembly import coordinate
from scrapy_fedfresh.coordinator import orders
from scrapy_fedfresh.coordinator.messages import Demand, Link, Report, Result
from scrapy_fedfresh.frontier.policy import Policy, Rule
from scrapy_fedfresh.frontier.queues import FreeSlots
from scrapy_fedfresh.graph.pages import START, Flag, Outcome
from scrapy_fedfresh.graph.reasons import Reason

NOW = 1.8e9
KEYS = [10, 11]


def link(key, arguments=1):
    return Link(key, f"http://shop.test/{key}", b"r", arguments, START, 0, 0, False)


def exchange(coordinator, report):
    return coordinator.exchange(report, Demand(FreeSlots(9, 9)), NOW).leases


def fetched(leases):
    return Report(results=[Result(x.key, NOW, Outcome.NEW, x.record) for x in leases])


def stored(store, column):
    return {key: value for pages in store.pages() for key, value in pages[["key", column]].tolist()}


@pytest.fixture
def store(open_store):
    with open_store() as first:
        coordinator = coordinate(first, Policy(), NOW)
        coordinator.finish(fetched(exchange(coordinator, Report([link(key) for key in KEYS]))), NOW)
    with open_store() as store:
        yield store


def test_a_snapshot_and_a_count_of_links_write_only_the_pages_that_are_fetched(store):
    coordinator = coordinate(store, Policy(full=True), NOW)
    leases = exchange(coordinator, Report(cited=KEYS))
    assert sorted(lease.key for lease in leases) == KEYS
    coordinator.finish(fetched(leases[:1]), NOW)
    assert stored(store, "inlinks") == {leases[0].key: 2, leases[1].key: 1}
    assert stored(store, "flags") == dict.fromkeys(KEYS, Flag.FETCHED)


def test_a_page_whose_request_changes_during_its_fetch_stays_due(store):
    coordinator = coordinate(store, Policy(full=True), NOW)
    report = fetched(exchange(coordinator, Report()))
    report.links.append(link(10, arguments=2))
    coordinator.finish(report, NOW)
    assert stored(store, "reasons") == {10: Reason.NEW_DATA, 11: 0}


def test_a_full_run_fetches_in_full_a_page_that_is_leased_only_as_an_ancestor(store):
    coordinator = coordinate(store, Policy(full=True), NOW + 1)
    coordinator.pages.set("reasons", coordinator.pages.rows(KEYS), 0)  # as a guest's row has it
    assert [lease.reasons for lease in exchange(coordinator, Report())] == [Reason.FULL] * 2


def with_rules(*patterns):
    return Policy(rules=tuple(Rule(re.compile(pattern)) for pattern in patterns))


def test_new_rules_rewrite_only_the_pages_whose_rule_changes_a_few_at_a_time(store, monkeypatch):
    def rewritten(*patterns):
        written.clear()
        coordinate(store, with_rules(*patterns), NOW).finish(Report(), NOW)
        return sorted(keys for keys in written if keys)

    written, commit = [], store.commit
    monkeypatch.setattr(
        store, "commit", lambda batch: (written.append(batch.pages["key"].tolist()), commit(batch))
    )
    monkeypatch.setattr(whole, "ROWS_PER_COMMIT", 1)
    assert rewritten("/11") == [[11]]
    assert rewritten("/11", "nothing") == []
    assert rewritten("/10", "/11") == [[10], [11]]
    assert stored(store, "rule") == {10: 1, 11: 2}

    # This one is killed before it stores its rules, and the next has the earlier ones again.
    coordinate(store, with_rules("/11", "/10"), NOW)
    assert stored(store, "rule") == {10: 2, 11: 1}
    rewritten("/10", "/11")
    assert stored(store, "rule") == {10: 1, 11: 2}


@pytest.mark.parametrize(
    "order", [5, ["drop", [[10]]], ["forget", [[2**63]]], ["add", [[12]]], ["forget", [[10], "x"]]]
)
def test_a_malformed_order_is_dropped_whole_and_the_next_is_obeyed(store, caplog, order):
    store.post([msgpack.packb(order), b"\xc1"])
    orders.post(store, "forget", [(11,)])
    coordinator = coordinate(store, Policy(), NOW)
    for step in range(8):
        coordinator.exchange(Report(), Demand(FreeSlots(0, 0)), NOW + step)
    assert caplog.text.count("An order in the store is malformed") == 2
    assert list(stored(store, "flags")) == [10]
    assert not store.has_orders()
