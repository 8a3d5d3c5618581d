from functools import cache

import numpy as np
import pytest

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.lab.replay import Setup, replay
from scrapy_fedfresh.lab.sitemap import Hinting, Sitemap
from tests.lab import sites

DAYS = 6
TRACE = sites.trace(sites.lives(1, pages=40, days=DAYS), DAYS)
PAGES, CHANGES = len(TRACE.urls), len(TRACE.change_at)
INTERVAL_S = DAY_S / 2


def entries(hinting, at=TRACE.end):
    return Sitemap(TRACE, hinting, seed=1).read(at)


@cache
def replayed(hinting, interval_s=INTERVAL_S, every_s=0.0):
    setup = Setup("local", interval_s, every_s, hinting=hinting)
    return replay({"site": TRACE}, setup, jobs=1).sites["site"]


def test_a_sitemap_tells_as_much_as_it_is_set_to():
    assert len(entries(Hinting())) == PAGES + CHANGES
    assert len(entries(Hinting("frozen"))) == PAGES
    assert len(entries(Hinting(recall=0.5))) - PAGES == pytest.approx(CHANGES / 2, rel=0.2)
    alarms = len(entries(Hinting(false_alarms_per_day=1))) - PAGES - CHANGES
    assert alarms == pytest.approx(TRACE.live_s / DAY_S, rel=0.2)
    assert set(entries(Hinting("now"), TRACE.start + 5)["at"]) == {TRACE.start + 5}


def test_a_late_hint_bears_the_time_of_its_change():
    now = TRACE.start + 3 * DAY_S
    dates = entries(Hinting(delay_s=DAY_S), now)["at"]
    shown = TRACE.change_at[TRACE.change_at <= now - DAY_S]
    assert set(dates) - set(TRACE.born_at) == set(shown) - set(TRACE.born_at)
    assert np.any(shown)


def test_honest_hints_cut_staleness_and_their_readings_are_paid_for():
    none, honest = replayed(None), replayed(Hinting())
    assert honest.stale_ratio < none.stale_ratio / 3
    assert honest.polls > 0
    assert honest.fetches <= TRACE.live_s / INTERVAL_S + 1
    assert honest.estimated_freshness < honest.freshness + 0.01


def test_a_sitemap_does_not_take_the_only_request_of_every_run():
    # With exactly one request an hour, rounding would leave runs with none and two by turns.
    metrics = replayed(Hinting(), 0.97 * TRACE.mean_pages * 3600, every_s=3600)
    assert 0.3 < metrics.polls / metrics.fetches < 0.7


@pytest.mark.parametrize("manner", ["now", "frozen"])
def test_lying_hints_cost_little(manner):
    lying = replayed(Hinting(manner))
    assert lying.stale_ratio < 1.15 * replayed(None).stale_ratio
    assert lying.polls < 0.03 * lying.fetches
