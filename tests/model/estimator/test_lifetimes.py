import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.graph.pages import PAGE
from scrapy_fedfresh.model.estimator.lifetimes import MOST_HOSTS, Lifetimes

DAY_S = 86_400.0


def pages(count, host=1, section=1):
    made = np.zeros(count, PAGE)
    made[["host", "section", "newcomer"]] = (host, section, True)
    return made


def fetch(lifetimes, some, ages_s, lives_s):
    lifetimes.observe(some, np.zeros(len(some)), ages_s, ages_s > lives_s)


def alive(lifetimes, days, since_days=0, **place):
    return lifetimes.survival(pages(1, **place), np.full(1, since_days * DAY_S), days * DAY_S)[0]


def taught(lives_s):
    lifetimes, rng = Lifetimes(), np.random.default_rng(1)
    for _ in range(100):
        fetch(lifetimes, pages(20), rng.uniform(0, 20 * DAY_S, 20), lives_s(rng))
    return lifetimes


def test_a_fixed_lifetime_is_learned_for_its_host_alone():
    lifetimes = taught(lambda rng: 10 * DAY_S)
    assert alive(lifetimes, 6) > 0.9
    assert alive(lifetimes, 16) < 0.15
    assert alive(lifetimes, 16, host=2) == 1


def test_a_page_that_has_outlived_the_others_is_expected_to_stay():
    lifetimes = taught(lambda rng: np.where(rng.random(20) < 0.8, DAY_S, np.inf))
    assert alive(lifetimes, 15) == pytest.approx(0.2, abs=0.07)
    assert alive(lifetimes, 15, since_days=8) > 0.8


def test_a_section_whose_pages_stay_is_told_from_the_rest():
    lifetimes = taught(lambda rng: DAY_S)
    fetch(lifetimes, pages(20, section=2), np.full(20, 5 * DAY_S), np.inf)
    assert alive(lifetimes, 5, section=2) > 0.8 > 0.2 > alive(lifetimes, 5)


def test_gone_pages_are_probed_less_often_while_none_comes_back():
    lifetimes, hosts = Lifetimes(), np.array([1, 2, 3])
    lifetimes.observe_probes(hosts[:2].repeat(40), np.arange(80) >= 60)
    assert lifetimes.futility(hosts).tolist() == [10, 1, 1]


def test_the_hosts_that_lose_most_pages_are_the_ones_that_are_followed():
    lifetimes = taught(lambda rng: DAY_S)
    others = pages(2 * MOST_HOSTS)
    others["host"] = np.arange(len(others)) + 2
    fetch(lifetimes, others, np.full(len(others), DAY_S), 0)
    assert np.count_nonzero(lifetimes.survival(others, others["born_at"], DAY_S) < 1) < MOST_HOSTS
    assert alive(lifetimes, 5) < 0.2


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.floats(-10, 1e9), st.floats(0, 1e9)), max_size=30))
def test_any_history_gives_falling_chances_that_survive_a_restart(history):
    lifetimes, restored = Lifetimes(), Lifetimes()
    for age_s, life_s in history:
        fetch(lifetimes, pages(1), np.full(1, age_s), life_s)
    restored.restore(lifetimes.dump())
    chances = [alive(lifetimes, days) for days in (0, 1, 100, 10_000)]
    assert chances == sorted(chances, reverse=True)
    assert chances[0] == 1 >= chances[-1] >= 0
    assert alive(restored, 100) == chances[2]
