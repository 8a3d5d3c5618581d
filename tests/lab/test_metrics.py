import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.lab.metrics import mean_ratio, measure
from scrapy_fedfresh.lab.trace import Life, cut
from scrapy_fedfresh.lab.world import Fetches

END = 30
seconds = st.sets(st.integers(0, END - 1), max_size=8).map(sorted)
pages = st.tuples(st.integers(0, 9), st.integers(15, END), seconds, seconds)


def logged(pairs):
    return Fetches(np.array([p for p, _ in pairs], int), np.array([t for _, t in pairs], float))


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(pages, min_size=1, max_size=4).map(sorted))
def test_metrics_match_a_count_made_second_by_second(pages):
    lives, log, delays = [], [], []
    live = stale = age = hits = 0
    for page, (born, died, changes, fetches) in enumerate(pages):
        lives.append(Life(str(page), born, died, [at for at in changes if born <= at < died]))
        log += [(page, at) for at in fetches if at >= born]
        unseen = []
        for now in range(born, died):
            unseen += [now] * (now in changes)
            if now in fetches:
                hits += bool(unseen)
                delays += [now - at for at in unseen]
                unseen = []
            live += 1
            stale += bool(unseen)
            age += now + 0.5 - unseen[0] if unseen else 0
    metrics = measure(cut(lives, 0, END), logged(log), None)
    assert metrics.freshness == pytest.approx(1 - stale / live)
    assert metrics.age_s == pytest.approx(age / live)
    assert metrics.delay_s == (pytest.approx(np.mean(delays)) if delays else None)
    assert metrics.hit_rate == (hits / len(log) if log else None)


def test_round_robin_averaged_over_its_phases_has_a_stale_ratio_of_one():
    trace = cut([Life("a", 0, changes_at=[10, 12, 55, 97])], 0, 100)
    logs = [[(0, at) for at in np.arange(phase, 100, 10)] for phase in np.arange(0.25, 10, 0.5)]
    ratios = [measure(trace, logged(log), DAY_S / 10).stale_ratio for log in logs]
    assert np.mean(ratios) == pytest.approx(1)


def test_round_robin_needs_a_turn_of_twice_the_delay_for_the_same_freshness():
    trace = cut([Life("a", 0, changes_at=[10]), Life("b", 0)], 0, 100)
    assert measure(trace, logged([(0, 12)]), None).round_robin_fetches == pytest.approx(2 * 100 / 4)


def test_a_site_without_changes_has_no_ratio_and_is_left_out_of_the_mean():
    ratio = measure(cut([Life("a", 0)], 0, 100), logged([(0, 5)]), 1).stale_ratio
    assert ratio is None
    assert mean_ratio([0.25, ratio, 1.0]) == pytest.approx(0.5)
