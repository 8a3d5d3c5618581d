import os
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.lab import learning
from scrapy_fedfresh.lab.process_pool import assemble, share_out
from scrapy_fedfresh.lab.replay import Setup, node_run, replay
from tests.lab import sites
from tests.lab.sites import DAY_S, HOUR_S, START

SETUP = Setup(interval_s=DAY_S / 4)
both_modes = pytest.mark.parametrize(
    "setup", [SETUP, replace(SETUP, every_s=HOUR_S)], ids=["continuous", "cron"]
)


def log_of(lives, setup):
    return sites.log(node_run(sites.trace(lives), setup))


def test_runs_fetch_the_same_under_settings_that_ask_for_whole_runs():
    setup = replace(SETUP, every_s=DAY_S)
    whole = replace(setup, settings=replace(setup.settings, whole=True))
    assert log_of(sites.lives(1), whole) == log_of(sites.lives(1), setup) != []


@both_modes
def test_moving_future_changes_leaves_the_earlier_log_as_it_was(setup):
    now = START + 2 * DAY_S
    lives = sites.lives(1)
    moved = [
        replace(life, changes_at=[min(at, (now + at) / 2) for at in life.changes_at])
        for life in lives
    ]
    before, after = log_of(lives, setup), log_of(moved, setup)
    past = sum(at <= now for _, at in before)
    assert past > 50
    assert before[:past] == after[:past]
    assert before != after


@both_modes
def test_moving_changes_within_the_gaps_between_fetches_leaves_the_log_as_it_was(setup):
    lives = sites.lives(2)
    trace, log = sites.trace(lives), log_of(lives, setup)
    rng = np.random.default_rng(0)
    moved_at = []
    for page, at in zip(trace.change_page, trace.change_at, strict=True):
        edges = [trace.born_at[page], trace.died_at[page], *(t for p, t in log if p == page)]
        moved_at.append(
            rng.uniform(max(t for t in edges if t < at), min(t for t in edges if t >= at))
        )
    order = np.argsort(moved_at)
    moved = replace(trace, change_at=np.sort(moved_at), change_page=trace.change_page[order])
    assert min(len(order), len(log)) > 20
    assert sites.log(node_run(moved, setup)) == log


@both_modes
def test_no_stretch_of_time_exceeds_the_bucket(setup):
    trace = sites.trace(sites.lives(3))
    per_day = setup.per_day(trace)
    days = np.array([at - START for _, at in sites.log(node_run(trace, setup))]) / DAY_S
    first, last = np.triu_indices(len(days))
    assert len(days) > 2 * per_day
    assert (np.arange(1, len(days) + 1) <= per_day * days + 1e-3).all()
    assert (last - first + 1 <= per_day * (days[last] - days[first] + 1) + 1 + 1e-3).all()


@pytest.mark.parametrize("policy", ["federated", "central"])
def test_results_depend_neither_on_the_workers_nor_on_the_order_of_sites(policy, tmp_path):
    outcomes = []
    for jobs, seeds in [(1, [1, 2, 3]), (2, [3, 1, 2])]:
        traces = {str(seed): sites.trace(sites.lives(seed), 3) for seed in seeds}
        logs = {name: tmp_path / f"{jobs}-{name}.csv" for name in traces}
        result = replay(traces, replace(SETUP, policy=policy), logs=logs, jobs=jobs)
        texts = {name: path.read_text() for name, path in logs.items()}
        outcomes.append((result.sites, result.weights.tolist(), texts))
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("way", ["federated", "central"])
def test_after_a_round_all_nodes_hold_the_same_new_weights(way):
    builders = {str(n): partial(node_run, sites.trace(sites.lives(n, 40)), SETUP) for n in (1, 2)}
    with assemble(builders, dict.fromkeys(builders, 1), jobs=1) as pool:
        initial = learning.shared_weights(pool)
        list(learning.rounds(pool, way, 1, START, START + 2 * DAY_S, 2 * DAY_S))
        first, second = pool.each(lambda run: run.schedule.model.shared).values()
    assert (first == second).all()
    assert (first != initial).any()


def test_a_single_site_has_no_federation():
    traces = {"only": sites.trace(sites.lives(1))}
    assert replay(traces, SETUP).sites == replay(traces, replace(SETUP, policy="local")).sites


def test_work_is_shared_out_by_cost():
    assert share_out({"a": 1, "b": 5, "c": 2, "d": 2}, 2) == [["b"], ["c", "d", "a"]]


@pytest.mark.parametrize(
    ("build", "error", "cause"),
    [(partial(int, "x"), ValueError, "literal"), (partial(os._exit, 1), FedfreshError, "died")],
)
def test_a_failure_in_a_worker_reaches_the_caller(build, error, cause):
    with (
        assemble({"here": int, "there": build}, {"here": 2, "there": 1}, jobs=2) as pool,
        pytest.raises(error, match=cause),
    ):
        pool.each(str)
