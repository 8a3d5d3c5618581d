import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.frontier.policy import Budget
from scrapy_fedfresh.frontier.price import Bucket, Market, reachable


def market(rates, min_interval=0.0):
    ones = np.ones(len(rates))
    return Market(np.array(rates, float), ones, min_interval * ones, np.inf * ones, len(rates))


def test_the_price_gives_the_frequencies_in_cho_and_garcia_molinas_example():
    pages = market([1, 2, 3, 4, 5])
    frequencies = 1 / pages.intervals_s(pages.price_for_rate(5))
    assert frequencies == pytest.approx([1.15, 1.36, 1.35, 1.14, 0], abs=0.011)


@pytest.mark.parametrize("seed", range(5))
def test_the_price_for_a_target_just_meets_it(seed):
    rng = np.random.default_rng(seed)
    pages, target = market(np.exp(rng.normal(-8, 2, 300))), rng.uniform(0.6, 0.99)
    assert target <= pages.freshness(pages.price_for_freshness(target)) < target + 0.005


def test_a_target_out_of_reach_does_not_have_every_page_fetched_without_pause():
    pages = market([1.0] * 20 + [1e-7] * 80, min_interval=60)
    intervals_s = pages.intervals_s(pages.price_for_freshness(reachable(0.95, pages.freshness(0))))
    assert intervals_s[20:].min() > 100 * 60


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(0, 30), max_size=40))
def test_no_stretch_of_time_spends_more_than_a_bucketful_and_what_accrued(pauses_s):
    bucket, now, spending = Bucket(Budget(10, 20), 0), 0.0, []
    for pause_s in pauses_s:
        now += pause_s
        spending.append((now, int(bucket.balance(now))))
        bucket.spend(spending[-1][1], now)
    for first, (since, _) in enumerate(spending):
        assert sum(spent for _, spent in spending[first:]) <= 10 + (now - since) / 2 + 1e-6


def test_an_overdraft_is_repaid_under_a_new_budget():
    old = Bucket(Budget(5, 10), 0)
    old.spend(8, 0)
    new = Bucket(Budget(100, 100), 1)
    new.restore(old.dump())
    assert [new.balance(at) for at in (1, 4, 500)] == [-2, 1, 100]


def test_a_budget_starts_full_when_first_set():
    new = Bucket(Budget(7, 100), 1)
    new.restore(Bucket(None, 0).dump())
    assert new.balance(1) == 7


def test_a_clock_that_steps_back_takes_nothing_away():
    bucket = Bucket(Budget(10, 10), 100)
    bucket.spend(4, 100)
    assert bucket.balance(50) == 6
    bucket.spend(0, 50)
    assert bucket.balance(51) == 7
