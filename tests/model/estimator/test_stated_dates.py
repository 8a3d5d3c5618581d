import msgpack
import numpy as np
import pytest

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.frontier import outcomes
from scrapy_fedfresh.frontier.policy import Budget, Policy
from scrapy_fedfresh.lab.node import Node
from scrapy_fedfresh.model.change_model import ChangeModel, Parts
from scrapy_fedfresh.storage.schema import MODEL

START = 1_704_067_200.0
PAGES = 60
ROWS = np.arange(PAGES)
# From two hours to half a year, and none on the hour.
AGES_S = (np.geomspace(2, 180 * 24, PAGES) // 1 + ROWS) * 3600 + 100


class Site:
    """A crawl that can afford each page daily, and has fetched each once."""

    def __init__(self, stated=START - AGES_S):
        policy = Policy(budget=Budget(PAGES, DAY_S), target=None)
        self.node = Node(policy, Parts(network=False), START, 1)
        urls = [f"http://a.example/{n}" for n in ROWS]
        self.node.add(urls, np.full(PAGES, START), existing=True, stated=stated)
        self.frontier, self.model, self.now = self.node.frontier, self.node.model, START
        self.frontier.scorer.rescale(START)

    @property
    def pages(self):
        return self.frontier.pages.take(ROWS)

    def rates(self):
        return self.frontier.scorer.score(self.pages, self.now + 1).rate_per_s

    def revisit(self, rows, changed, stated):
        self.now = START + DAY_S
        changed = np.full(len(rows), changed)
        self.node.observe(rows, changed, np.zeros(len(rows), bool), self.now, stated)


def test_dates_rank_a_host_s_pages_from_the_first_fetch_and_leave_its_rate_alone():
    rates = Site().rates()
    assert (np.diff(rates) <= 0).all()
    assert rates[0] > 5 * rates[-1]
    assert rates.mean() == pytest.approx(Site(0).rates().mean(), rel=0.1)


@pytest.mark.parametrize("stated", [START + AGES_S, START, 1e8 + AGES_S, START - 900 * DAY_S])
def test_impossible_dates_and_one_date_for_all_say_nothing(stated):
    np.testing.assert_allclose(Site(stated).rates(), Site(0).rates(), rtol=1e-5)


def test_a_date_that_many_pages_share_says_less():
    stated = START - AGES_S
    stated[10:40] = stated[0] + 1200
    rates = Site(stated).rates()
    assert rates[10] < rates[0] / 1.5


@pytest.mark.parametrize("changed", [True, False], ids=["stay put", "move"])
def test_dates_that_contradict_revisits_stop_counting(changed):
    site = Site()
    stated = START - AGES_S[20:40] if changed else START + 5000
    site.revisit(ROWS[20:40], changed, stated)
    rates = site.rates()
    assert rates[0] < 1.1 * rates[-1]


def test_honest_dates_tell_a_page_that_has_just_changed_from_one_that_did_long_ago():
    site = Site(0)
    site.revisit(ROWS[:20], True, START + np.repeat([100, DAY_S - 100], 10))
    early, late = site.pages["changes"][[0, 10]]
    assert early == pytest.approx(1, abs=0.01)
    assert late > 1.4
    site.frontier.scorer.rescale(site.now)
    assert site.rates()[10] > 1.5 * site.rates()[0]


def test_dates_show_a_host_s_busy_hour_before_any_revisit():
    site = Site(START - DAY_S * (1 + ROWS) + 9.5 * 3600 + ROWS)
    day = site.model.activity.week(int(site.pages["host"][0])).reshape(7, 24, 6).mean(axis=(0, 2))
    assert day.argmax() == 9
    assert day[9] > 5


def test_another_worker_and_a_restored_model_judge_dates_alike():
    site, other = Site(), Site()
    site.revisit(ROWS[:20], True, START + 5000)
    outcomes.follow(other.pages, site.pages, other.model)
    restored = ChangeModel(np.random.default_rng(), Parts())
    stored = msgpack.unpackb(msgpack.packb(MODEL.encode(site.model.dump())))
    restored.restore(MODEL.decode(stored))
    for model in (other.model, restored):
        assert model.dates.are_proven(site.pages["host"]).all()
        assert model.dates.dump() == site.model.dates.dump()
