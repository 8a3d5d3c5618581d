import numpy as np

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.lab.replay import Setup, replay
from scrapy_fedfresh.lab.trace import Life, cut


def job_board(days):
    """About 100 pages, each of which lasts ten days and changes three times."""
    rng = np.random.default_rng(1)
    births = np.sort(rng.uniform(-10, days, 10 * (days + 10))) * DAY_S
    lives = (
        Life(f"https://jobs.example/job/{n}", at, at + 10 * DAY_S, sorted(at + changes * DAY_S))
        for n, (at, changes) in enumerate(
            zip(births, rng.uniform(0, 10, (len(births), 3)), strict=True)
        )
    )
    return cut(lives, 0, days * DAY_S)


def test_daily_runs_on_a_job_board_beat_round_robin():
    traces = {"jobs": job_board(182)}
    ours, theirs = (
        replay(traces, Setup(policy, 7 * DAY_S, every_s=DAY_S), jobs=1).sites["jobs"].stale_ratio
        for policy in ("local", "round-robin")
    )
    assert ours < min(1, 0.8 * theirs)
