"""Small synthetic sites."""

import numpy as np

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.lab.trace import Life, cut

HOUR_S = 3_600.0
START = 1_704_067_200.0  # 2024-01-01


def lives(seed, pages=12, days=4):
    """Pages of many rates, of which some come late, some go, and one comes back."""
    rng = np.random.default_rng(seed)
    made = []
    for n in range(pages):
        born_at = START + (rng.integers(days * DAY_S / 3) if n % 4 == 3 else -DAY_S * (n + 1))
        died_at = START + days * DAY_S * (0.5 if n % 5 == 4 else 1)
        count = rng.poisson(days * rng.lognormal(-0.5, 1))
        changes_at = np.unique(rng.integers(max(born_at, START) + 1, died_at, count)).tolist()
        made.append(Life(f"https://s{seed}.example/{n % 3}x/{n}", born_at, died_at, changes_at))
    back_at = made[4].died_at + 60
    return [*made, Life(made[4].url, back_at, START + days * DAY_S, [back_at + 60])]


def trace(made, days=4):
    return cut(made, START, START + days * DAY_S)


def write(path, made):
    rows = [
        f"{life.url},{at},{event}\n"
        for life in made
        for at, event in [
            (life.born_at, "create"),
            *((at, "change") for at in life.changes_at),
            (life.died_at, "delete"),
        ]
    ]
    path.write_text("url,time,event\n" + "".join(rows))
    return path


def log(run):
    """Finish a run, and return its fetches as pairs of page and time."""
    run.advance(run.trace.end)
    fetches = run.world.fetches
    return list(zip(fetches.page.tolist(), fetches.at.tolist(), strict=True))
