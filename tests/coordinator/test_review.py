"""Whom the review waits for, and whom it calls, where a crawl would show that only by chance."""

import pytest

from scrapy_fedfresh.change.faults import Fault
from scrapy_fedfresh.cluster.assembly import coordinate
from scrapy_fedfresh.coordinator.messages import Demand, Doubt, Link, Loss, Report, Result, Verdict
from scrapy_fedfresh.coordinator.review.inquiries import PEER_PATIENCE_S
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.frontier.queues import AWAY, FreeSlots
from scrapy_fedfresh.graph.life import Step, advance
from scrapy_fedfresh.graph.pages import START, Flag, Outcome
from scrapy_fedfresh.storage.holds import Hold, HoldBook

BEFORE, NOW = 1.8e9, 1.8e9 + 60
KEYS = list(range(10, 34))
GONE = Fault("gone", "")


def exchange(coordinator, report=None, now=NOW):
    return coordinator.exchange(report or Report(), Demand(FreeSlots(99, 99)), now)


def answers(leases, outcome, at):
    results = [Result(x.key, at, outcome, x.record, set_flags=Flag.HAS_ITEMS) for x in leases]
    return Report(results=results)


@pytest.fixture
def store(open_store):
    links = [Link(key, f"http://shop.test/{key}", b"r", 1, START, 0, 0, False) for key in KEYS]
    with open_store() as first:
        coordinator = coordinate(first, Policy(), BEFORE)
        leases = exchange(coordinator, Report(links), BEFORE).leases
        coordinator.finish(answers(leases, Outcome.NEW, BEFORE), BEFORE)
    with open_store() as store:
        yield store


@pytest.mark.parametrize(("answer", "verdict"), [(True, Verdict.GONE), (False, Verdict.WAIT)])
def test_witnesses_that_another_worker_is_fetching_are_waited_for(store, answer, verdict):
    coordinator = coordinate(store, Policy(target=None), NOW)
    pages, states = coordinator.pages, coordinator.frontier.states
    states.set(pages.rows(KEYS), AWAY)
    doubt = Doubt(KEYS[0], Loss.MISSING, faults={GONE: 1}, at=NOW)
    assert exchange(coordinator, Report(doubts=[doubt])).verdicts == {}
    if answer:
        pages.set("fetched_at", pages.rows(KEYS[1:]), NOW)
    assert exchange(coordinator, now=NOW + PEER_PATIENCE_S + 1).verdicts == {KEYS[0]: verdict}


def test_a_continuous_crawl_checks_a_hold_that_rests_on_a_few_pages(store):
    hold = Hold("pages", "gone", "shop.test", since=NOW, counts_from=NOW, is_estimate=True)
    (book := HoldBook(store)).put(hold)
    coordinator = coordinate(store, Policy(continuous=True, min_interval_s=3600), NOW)
    held = coordinator.pages.rows(KEYS[:4])
    advance(coordinator.pages, held, Step.HOLD)
    assert exchange(coordinator).holds
    probes = exchange(coordinator).leases
    assert len({lease.key for lease in probes} - set(KEYS[:4])) == 4
    exchange(coordinator, answers(probes, Outcome.UNCHANGED, NOW), NOW + 60)
    book.read()
    assert book.in_force == []
