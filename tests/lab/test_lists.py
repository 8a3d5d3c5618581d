from functools import cache

import numpy as np
import pytest

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.lab.lists import PAGES_PER_LIST, Lists
from scrapy_fedfresh.lab.node import FIRST_KEY
from scrapy_fedfresh.lab.replay import Setup, node_run, replay
from scrapy_fedfresh.lab.sitemap import Hinting
from tests.lab import sites

DAYS = 3
TRACE = sites.trace(sites.lives(1, pages=70, days=DAYS), DAYS)
INTERVAL_S = DAY_S / 4


@cache
def replayed(hinting):
    setup = Setup("local", INTERVAL_S, hinting=hinting, cards=True)
    return replay({"site": TRACE}, setup, jobs=1).sites["site"]


def test_lists_hold_the_live_pages_newest_first():
    now = TRACE.start + 2 * DAY_S
    lists = Lists(TRACE, Hinting(), seed=1).pages(now)
    pages = np.concatenate(lists)
    assert {len(each) for each in lists[:-1]} == {PAGES_PER_LIST}
    assert len(pages) == TRACE.pages_at(np.array([now]))[0]
    assert (np.diff(TRACE.born_at[pages]) <= 0).all()


@pytest.mark.parametrize("delay_s", [0, DAY_S / 2])
def test_a_price_moves_with_its_page_and_the_views_always_do(delay_s):
    lists, pages = Lists(TRACE, Hinting(delay_s=delay_s), seed=1), np.arange(len(TRACE.urls))
    first, later = lists.first_cards(pages), lists.cards(pages, now := TRACE.start + DAY_S)

    def moved(part):
        return {k - FIRST_KEY for k in first if first[k][0].parts[part] != later[k][0].parts[part]}

    assert moved("price") == set(TRACE.change_page[TRACE.change_at <= now - delay_s])
    assert moved("views") == set(pages)


def test_cards_cut_staleness_and_their_readings_are_paid_for():
    none, carded = replayed(None), replayed(Hinting())
    assert carded.stale_ratio < 0.7 * none.stale_ratio
    assert 0 < carded.polls < carded.fetches <= TRACE.live_s / INTERVAL_S + 1


def true_freshness(fetches, now):
    fetched_at = TRACE.born_at.copy()
    np.maximum.at(fetched_at, fetches.page, fetches.at)
    unseen = (fetched_at[TRACE.change_page] < TRACE.change_at) & (TRACE.change_at <= now)
    live = np.flatnonzero((TRACE.born_at <= now) & (now <= TRACE.died_at))
    return 1 - np.isin(live, TRACE.change_page[unseen]).mean()


def test_the_estimate_holds_once_cards_are_proven():
    errors = []
    for seed in (1, 2, 3):  # one run of so small a site can be off by several points
        setup = Setup("local", INTERVAL_S, seed=seed, hinting=Hinting(), cards=True)
        run = node_run(TRACE, setup)
        for now in np.linspace(TRACE.start + 2 * DAY_S, TRACE.end, 24):
            run.advance(now)
            estimate = run.schedule.estimated_freshness(now)
            errors.append(estimate - true_freshness(run.world.fetches, now))
    assert np.mean(errors) == pytest.approx(0, abs=0.02)


def test_useless_cards_cost_little():
    useless = replayed(Hinting("frozen"))
    assert useless.stale_ratio < 1.15 * replayed(None).stale_ratio


def test_the_readings_of_useless_cards_end_with_their_trial():
    longer = sites.trace(sites.lives(1, pages=70, days=2 * DAYS), 2 * DAYS)
    run = node_run(longer, Setup("local", INTERVAL_S, hinting=Hinting("frozen"), cards=True))
    run.advance(longer.start + DAYS * DAY_S)
    of_trial = run.polls
    run.advance(longer.end)
    assert run.polls - of_trial < of_trial / 2
    assert run.polls < 0.03 * len(run.world.fetches.page)
