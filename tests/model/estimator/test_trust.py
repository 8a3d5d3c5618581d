import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.graph.pages import PAGE
from scrapy_fedfresh.model.columns import Hint
from scrapy_fedfresh.model.estimator.activity import Activity
from scrapy_fedfresh.model.estimator.trust import Trust

HOST, SITEMAP, INDEX = 7, 11, 12
HOSTS = np.array([HOST])
STEADY = Activity(rhythm=False, bursts=False)


def pages(count, hint=Hint.VOUCHED):
    made = np.zeros(count, PAGE)
    made[["host", "source", "hint", "fetched_at"]] = (HOST, SITEMAP, hint, 1)
    return made


def read(trust, at, source=SITEMAP, index=0):
    trust.hear(np.array([source]), np.array([at]), index)


def revisit(trust, count, *, hinted, changed, hazard=0.1, at=10):
    hint = Hint.VOUCHED | Hint.MOVED * hinted
    trust.observe(pages(count, hint), *(np.full(count, x) for x in (hazard, changed, at)))


def blind(trust):
    return trust.weigh(pages(1))[0][0]


@pytest.fixture
def trust():
    trust = Trust(STEADY)
    read(trust, 10)
    return trust


def test_a_new_host_is_trusted_for_the_pages_that_its_source_dates(trust):
    assert trust.believes(pages(1, Hint.MOVED))[0]
    assert blind(trust) < 0.1
    assert trust.weigh(pages(1, hint=0))[0][0] == 1
    read(trust, 0)
    assert blind(trust) == 1


def test_false_hints_lose_trust_and_true_ones_win_it_back(trust):
    revisit(trust, 15, hinted=True, changed=False)
    assert not trust.believes(pages(1, Hint.MOVED))[0]
    assert blind(trust) == 1
    revisit(trust, 15, hinted=True, changed=True)
    assert trust.believes(pages(1, Hint.MOVED))[0]


def test_hints_earn_nothing_on_pages_that_change_anyway(trust):
    revisit(trust, 15, hinted=True, changed=False)
    revisit(trust, 100, hinted=True, changed=True, hazard=8)
    assert not trust.believes(pages(1, Hint.MOVED))[0]


@pytest.mark.parametrize(("at", "missed"), [(10, True), (100, False)])
def test_a_change_is_not_missed_if_it_most_likely_came_after_the_last_reading(trust, at, missed):
    revisit(trust, 10, hinted=False, changed=True, at=at)
    assert (blind(trust) > 0.9) if missed else (blind(trust) < 0.2)
    assert trust.doubts(np.array([SITEMAP]))[0]
    read(trust, 200)
    assert not trust.doubts(np.array([SITEMAP]))[0]


def test_a_source_that_lies_leaves_an_honest_one_of_its_host_believed(trust):
    honest = pages(15, Hint.VOUCHED | Hint.MOVED)
    honest["source"] = INDEX
    trust.observe(honest, np.full(15, 0.1), np.full(15, True), np.full(15, 10))
    revisit(trust, 200, hinted=True, changed=False)
    assert trust.believes(honest).all()
    assert not trust.believes(pages(1, Hint.MOVED))[0]


@pytest.mark.parametrize(("shown", "low", "high"), [(0, 0, 0), (5, 0.2, 0.5), (10, 0.9, 1)])
def test_a_kind_of_card_earns_its_coverage(trust, shown, low, high):
    carded = pages(110)
    carded["channel"], carded["chance"][:shown] = 2, 250
    assert trust.coverage(carded)[0] == 0
    trust.observe_cards(carded, np.full(110, 0.1), np.arange(110) < 10, np.full(110, 10))
    assert low <= trust.coverage(carded)[0] <= high


def test_trust_that_was_kept_by_host_alone_passes_to_its_sources(trust):
    revisit(trust, 15, hinted=True, changed=False)
    restored = Trust(STEADY)
    restored.restore(trust.dump()[:2])
    assert not restored.believes(pages(1, Hint.MOVED))[0]


def test_a_silent_index_stands_for_a_reading_of_its_sitemap(trust):
    read(trust, 50, INDEX)
    assert trust.unheard_s(pages(1), 60)[0] == 50
    read(trust, 10, index=INDEX)
    assert trust.unheard_s(pages(1), 60)[0] == 10


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.integers(1, 500), st.booleans(), st.booleans(), st.floats(0, 50))))
def test_any_history_gives_shares_that_survive_a_restart(history):
    trust, restored = Trust(STEADY), Trust(STEADY)
    for at, (count, hinted, changed, hazard) in enumerate(history, 2):
        read(trust, at)
        revisit(trust, count, hinted=hinted, changed=changed, hazard=hazard, at=at)
    restored.restore(trust.dump())
    assert 0 < blind(trust) <= 1
    assert 0 <= trust.of_hosts(HOSTS).precision[0] < 1
    assert restored.of_hosts(HOSTS) == trust.of_hosts(HOSTS)
