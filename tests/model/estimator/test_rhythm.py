import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.model.estimator.rhythm import BINS, DAY_S, WEEK_S, Rhythm, _cover

HOUR_S = 3600


def watch(changes_at, days=40, pages=40, seed=0):
    """Fit a rhythm to pages that are fetched at random, and each join a third of the events."""
    rng = np.random.default_rng(seed)
    rhythm, fetched_at, pending = Rhythm(0), np.zeros(pages), np.zeros(pages, bool)
    rate_per_s = len(changes_at) / 3 / (days * DAY_S)
    for now in np.arange(1, days * 48) * 1800.0:
        for _ in range(np.count_nonzero((changes_at <= now) & (changes_at > now - 1800))):
            pending |= rng.random(pages) < 1 / 3
        rows = rng.choice(pages, 2, replace=False)
        rhythm.observe(fetched_at[rows], np.full(2, now), np.full(2, rate_per_s), pending[rows])
        rhythm.refit(now)
        fetched_at[rows], pending[rows] = now, False
    return rhythm


def hours(rhythm):
    return rhythm.week.reshape(7, 24, -1).mean(axis=(0, 2)) / 24


def test_a_daily_job_is_found_and_followed_when_it_moves():
    days = np.arange(60) * DAY_S
    assert hours(watch(days[:30] + 5.2 * HOUR_S, days=30))[4:7].sum() > 0.8
    moved = days + np.where(days < 30 * DAY_S, 5.2, 17.2) * HOUR_S
    assert hours(watch(moved, days=60))[16:19].sum() > 0.6


def test_one_bulk_edit_among_scattered_ones_makes_no_rhythm():
    scattered = np.random.default_rng(1).uniform(0, 40 * DAY_S, 120)
    assert hours(watch(np.append(scattered, [20.5 * DAY_S] * 10))).max() < 2.5 / 24


def test_idle_weekdays_are_learned():
    times = np.random.default_rng(2).uniform(0, 56 * DAY_S, 300)
    weekdays = watch(times[times % WEEK_S < 5 * DAY_S], days=56).week.reshape(7, BINS).mean(axis=1)
    assert weekdays[5:].max() < weekdays[:5].min() / 2


def test_a_fetch_is_outdated_sooner_before_the_busy_hour_than_after_it():
    rhythm = watch(np.arange(30) * DAY_S + 5.2 * HOUR_S, days=30)
    before, after = (
        rhythm.pace_ahead(30 * DAY_S + hour * HOUR_S, np.array([DAY_S / 2]), 0)[0]
        for hour in (4, 8)
    )
    assert before > 5 * after


def test_a_restored_rhythm_keeps_the_same_clock():
    rhythm, copy = watch(np.arange(9) * DAY_S + HOUR_S, days=9), Rhythm(0)
    copy.restore(rhythm.dump())
    times = np.linspace(0, 2 * WEEK_S, 99)
    assert copy.clock(times).tolist() == rhythm.clock(times).tolist() != times.tolist()
    assert np.diff(copy.clock(np.array([5.0, 5 + WEEK_S]))) == pytest.approx(WEEK_S)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99), st.integers(0, 9)), min_size=1))
def test_gaps_cover_the_bins_of_a_cycle_as_their_seconds_do(gaps):
    start, length, weight = np.array(gaps, float).T
    expected = np.zeros(7)
    for first, seconds, each in gaps:
        np.add.at(expected, np.arange(first, first + seconds) // 3 % 7, each)
    assert _cover(start, start + length, weight, 3.0, 7) == pytest.approx(expected, abs=1e-6)
