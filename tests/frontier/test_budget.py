from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.frontier.budget import Bucket
from scrapy_fedfresh.frontier.policy import Budget


@settings(derandomize=True)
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
    assert [bucket.balance(at) for at in (50, 51)] == [6, 7]
