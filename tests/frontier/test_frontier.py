import pickle

import numpy as np
import pytest

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.once import plan_run
from scrapy_fedfresh.frontier.policy import Budget, Policy
from scrapy_fedfresh.frontier.price import Pacer
from scrapy_fedfresh.frontier.queues import LEASED, FreeSlots
from scrapy_fedfresh.graph.pages import PAGE, START, Flag
from scrapy_fedfresh.model.change_model import ChangeModel, Parts
from scrapy_fedfresh.monitoring.summary import Summary

NOW = 1.8e9
DAY_S = 86_400
COUNT = 70_000


def large_frontier(policy, revisits=8):
    rng = np.random.default_rng(0)
    pages = np.zeros(COUNT, PAGE)
    pages["key"], pages["flags"], pages["revisits"] = np.arange(COUNT) + 2, Flag.FETCHED, revisits
    pages["host"] = pages["section"] = rng.integers(50, size=COUNT)
    pages["fetched_at"] = pages["changed_at"] = NOW - DAY_S * rng.uniform(0.1, 3, COUNT)
    pages["changes"], pages["exposure_s"] = rng.gamma(0.5, 4, COUNT), 20 * DAY_S
    frontier = Frontier(policy, ChangeModel(rng, Parts()), NOW)
    frontier.load(np.array_split(pages, 3))
    frontier.begin_run(NOW)
    return frontier


@pytest.mark.parametrize("policy", [Policy(), Policy(budget=Budget(2000, DAY_S), target=None)])
def test_a_large_run_opens_with_a_few_pages_from_the_top_of_its_whole_plan(policy):
    frontier = large_frontier(policy)
    tokens, pacer = frontier.bucket.balance(NOW), Pacer(policy, frontier.bucket)
    plan = plan_run(frontier.scorer, pacer, NOW, tokens, np.ones(COUNT, bool), 0)
    plan = plan[: int(min(tokens, COUNT))]

    opening = frontier.take(NOW, FreeSlots(COUNT, COUNT))

    assert 0 < len(opening) < len(plan) / 16
    assert np.isin(opening, plan[: len(plan) // 2]).all()
    assert frontier.expects_more(NOW, FreeSlots(COUNT, COUNT))
    rest = frontier.take(NOW, FreeSlots(COUNT, COUNT), reserved=len(opening))
    assert len(np.setxor1d(plan, np.append(opening, rest))) <= len(plan) / 100


def test_evidence_is_the_same_whether_pages_are_loaded_in_large_chunks_or_small():
    large = large_frontier(Policy())
    pages = large.pages.take(np.arange(COUNT))
    small = Frontier(Policy(), ChangeModel(np.random.default_rng(0), Parts()), NOW)
    small.load(np.array_split(pages, 20))
    rates = (each.model.evidence.rates(pages, DAY_S, NOW).page for each in (large, small))
    np.testing.assert_allclose(*rates)
    assert [small.pages.find(key) for key in (2, COUNT + 1, COUNT + 2)] == [0, COUNT - 1, None]


@pytest.mark.parametrize(("flags", "least", "most"), [(0, 0.45, 0.55), (Flag.SUSPECT, 0.08, 0.15)])
def test_suspected_traps_get_less_of_a_budget_than_other_new_pages(flags, least, most):
    frontier = large_frontier(Policy(budget=Budget(800, DAY_S), target=None))
    new = np.zeros(1000, PAGE)
    new["key"], new["flags"] = -np.arange(1000) - 1, flags
    frontier.discover(new)
    taken = []
    while len(rows := frontier.take(NOW, FreeSlots(16, 16))):
        frontier.bucket.spend(len(rows), NOW)
        frontier.stop_waiting_for(rows)
        taken += rows.tolist()
    assert len(taken) == 800
    assert least < np.mean(np.array(taken) >= COUNT) < most


@pytest.mark.parametrize("free", [1, 8])
def test_new_pages_and_revisits_share_the_slots_of_a_busy_host(free):
    frontier = large_frontier(Policy(max_interval_s=60))
    new = np.zeros(1000, PAGE)
    new["key"] = -np.arange(1000) - 1
    frontier.discover(new)
    taken = [frontier.take(NOW, FreeSlots(32, 0, {0: free})) for _ in range(20)]
    assert np.mean(np.concatenate(taken) >= COUNT) == 0.5


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("revisits", [0, 8])
def test_a_summary_and_other_queries_change_nothing(continuous, revisits):
    frontier = large_frontier(Policy(continuous=continuous, budget=Budget(800, DAY_S)), revisits)
    frontier.bucket.spend(500, NOW)

    def snapshot():
        pages = frontier.pages.take(np.arange(COUNT)).tobytes()
        return pickle.dumps(frontier.model), frontier.dump(), pages

    before, later = snapshot(), NOW + 3600
    assert Summary.of(frontier, later).pages == COUNT
    assert frontier.scorer.market(later).pages == pytest.approx(COUNT)
    frontier.wake_at(later)
    frontier.expects_more(later, FreeSlots(1, 1))
    assert snapshot() == before


def test_an_ancestor_is_fetched_before_all_the_pages_that_wait_for_it_have_been_seen():
    frontier = large_frontier(Policy(full=True))
    last = COUNT - 1
    frontier.pages.set("parent", np.arange(last), frontier.pages["key"][last])
    frontier.pages.set("fetched_at", last, NOW - 60)  # which puts it at the end of the queue
    frontier.pages.set_bits("flags", last, Flag.CONTEXT)
    holds, seen = frontier.ancestors.holds, []
    frontier.ancestors.holds = lambda row: seen.append(row) or holds(row)

    leased = [row for _ in range(2) for row in frontier.take(NOW, FreeSlots(8, 8))]

    assert leased == [last]
    assert len(seen) < COUNT / 10


def test_a_context_page_that_has_waited_to_run_again_is_leased_once():
    pages = np.zeros(4, PAGE)
    pages["key"], pages["parent"] = [10, 11, 12, 13], [START, 10, 11, 12]
    pages["flags"], pages["fetched_at"] = Flag.FETCHED, NOW
    login, home, currency, product = range(4)
    pages["flags"][:product] |= Flag.CONTEXT
    policy = Policy(continuous=True, target=None)
    frontier = Frontier(policy, ChangeModel(np.random.default_rng(0), Parts()), NOW)
    frontier.load([pages])
    ancestors = frontier.ancestors
    for row in (login, home, currency):
        ancestors.visited(row, NOW, ran=True, failed=False, refused=False)

    def take():
        return frontier.take(NOW, FreeSlots(9, 9)).tolist()

    frontier.states.set(product, LEASED)
    ancestors.summon(home)
    assert take() == []
    ancestors.visited(login, NOW, ran=True, failed=False, refused=False)
    assert [take(), take()] == [[home], []]
