import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.frontier.pages import PAGE
from scrapy_fedfresh.model.columns import Hint
from scrapy_fedfresh.model.estimator.trust import Trust

HOST, SITEMAP, INDEX = 7, 11, 12
HOSTS = np.array([HOST])


def pages(count, hint=Hint.VOUCHED):
    made = np.zeros(count, PAGE)
    made[["host", "source", "hint", "fetched_at"]] = (HOST, SITEMAP, hint, 1)
    return made


def read(trust, at, source=SITEMAP, index=0):
    trust.hear(np.array([source]), np.array([at]), index)


def revisit(trust, count, *, hinted, changed, hazard=0.1):
    hint = Hint.VOUCHED | Hint.MOVED * hinted
    trust.observe(pages(count, hint), np.full(count, hazard), np.full(count, changed))


def blind(trust):
    return trust.weigh(pages(1))[0][0]


@pytest.fixture
def trust():
    trust = Trust()
    read(trust, 10)
    return trust


def test_a_new_host_is_trusted_for_the_pages_that_its_source_dates(trust):
    assert trust.believes(HOSTS)[0]
    assert blind(trust) < 0.1
    assert trust.weigh(pages(1, hint=0))[0][0] == 1
    read(trust, 0)
    assert blind(trust) == 1


def test_false_hints_lose_trust_and_true_ones_win_it_back(trust):
    revisit(trust, 15, hinted=True, changed=False)
    assert not trust.believes(HOSTS)[0]
    assert blind(trust) == 1
    revisit(trust, 15, hinted=True, changed=True)
    assert trust.believes(HOSTS)[0]


def test_hints_earn_nothing_on_pages_that_change_anyway(trust):
    revisit(trust, 15, hinted=True, changed=False)
    revisit(trust, 100, hinted=True, changed=True, hazard=8)
    assert not trust.believes(HOSTS)[0]


@pytest.mark.parametrize(("dated_at", "missed"), [(15, False), (5, True), (None, True)])
def test_a_change_is_missed_unless_the_next_reading_dates_it_after_the_last(
    trust, dated_at, missed
):
    revisit(trust, 10, hinted=False, changed=True)
    assert trust.doubts(np.array([SITEMAP]))[0]
    assert blind(trust) < 0.1
    if dated_at:
        trust.excuse(np.full(10, SITEMAP), np.full(10, dated_at))
    read(trust, 20)
    assert (blind(trust) > 0.9) if missed else (blind(trust) < 0.1)
    assert not trust.doubts(np.array([SITEMAP]))[0]


def test_a_silent_index_stands_for_a_reading_of_its_sitemap(trust):
    read(trust, 50, INDEX)
    assert trust.unheard_s(pages(1), 60)[0] == 50
    read(trust, 10, index=INDEX)
    assert trust.unheard_s(pages(1), 60)[0] == 10


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.integers(1, 500), st.booleans(), st.booleans(), st.floats(0, 50))))
def test_any_history_gives_shares_that_survive_a_restart(history):
    trust, restored = Trust(), Trust()
    for at, (count, hinted, changed, hazard) in enumerate(history, 2):
        read(trust, at)
        revisit(trust, count, hinted=hinted, changed=changed, hazard=hazard)
    restored.restore(trust.dump())
    assert 0 < blind(trust) <= 1
    assert 0 <= trust.credit(HOSTS).precision[0] < 1
    assert restored.credit(HOSTS) == trust.credit(HOSTS)
