"""What the product's own schedule achieves on made-up sites."""

import numpy as np
import pytest

from scrapy_fedfresh.frontier.policy import Budget, Policy
from scrapy_fedfresh.lab.node import Node
from scrapy_fedfresh.model.change_model import Parts

DAY_S = 86_400.0
PAGES = 100


def crawl(changes, policy, days, run_gap_s=0.0, seed=1):
    """Return true and estimated freshness, and fetches a day, over the second half of a crawl."""
    node = Node(policy, Parts(), 0.0, seed, run_gap_s)
    node.add([f"http://shop.example/{n}" for n in range(PAGES)], np.zeros(PAGES), existing=True)
    times, pages = changes
    stale, wake_at, samples, fetches = np.zeros(PAGES, bool), 0.0, [], 0
    for step, now in enumerate(np.arange(0, days * DAY_S, 600)):
        stale[pages[(times <= now) & (times > now - 600)]] = True
        measuring = now >= days * DAY_S / 2
        while wake_at <= now:
            rows = node.choose(now, np.inf)
            if len(rows):
                node.observe(rows, stale[rows], np.zeros(len(rows), bool), now)
            stale[rows], wake_at = False, node.wake_at(now)
            fetches += measuring * len(rows)
        if measuring and step % 7 == 0:
            samples.append((1 - stale.mean(), node.estimated_freshness(now)))
    return *np.mean(samples, axis=0), fetches / (days / 2)


def steady(days):
    rng = np.random.default_rng(0)
    pages = np.repeat(np.arange(PAGES), rng.poisson(np.geomspace(0.005, 1, PAGES) * days))
    return rng.uniform(0, days * DAY_S, len(pages)), pages


def nightly(days):
    day, page = np.nonzero(np.random.default_rng(0).random((days, PAGES)) < 0.4)
    return day * DAY_S + 3.3 * 3600, page


def daily_budget(**settings):
    return Policy(budget=Budget(PAGES, DAY_S), target=None, **settings)


@pytest.mark.parametrize("run_gap_s", [0, 3600], ids=["continuous", "hourly cron"])
def test_the_allowance_is_timed_to_a_nightly_job(run_gap_s):
    policy = daily_budget(continuous=not run_gap_s)
    runs = [crawl(nightly(20), policy, 20, run_gap_s, seed) for seed in range(3)]
    freshness, _, fetches = np.median(runs, axis=0)
    # Round robin finds the changed 40% half a day late, which leaves 20% stale.
    assert freshness > 0.93
    assert fetches <= PAGES * (1 + 1 / 15)


@pytest.mark.parametrize("run_gap_s", [0, 3600], ids=["continuous", "hourly cron"])
def test_the_target_holds_and_is_estimated_truly(run_gap_s):
    policy = Policy(continuous=not run_gap_s, target=0.9)
    freshness, estimate, _ = crawl(steady(40), policy, 40, run_gap_s)
    assert freshness == pytest.approx(0.9, abs=0.02)
    assert estimate == pytest.approx(freshness, abs=0.02)


def test_raising_beta_trades_freshness_for_fetches():
    free, dear = (crawl(steady(20), daily_budget(continuous=True, beta=b), 20) for b in (0, 0.2))
    assert dear[0] < free[0] - 0.02
    assert dear[2] < 0.6 * free[2]
