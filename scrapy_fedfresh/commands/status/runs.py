"""The latest runs, for ``status`` and the report, and what a slow field would save them."""

import json
import math
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from scrapy_fedfresh.commands.printing import iso
from scrapy_fedfresh.commands.state import State
from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.monitoring.runs import (
    ITEM_EVENTS,
    PAGE_EVENTS,
    PLANNED,
    blame,
    cause,
    describe,
    recent,
    stock_requests,
)
from scrapy_fedfresh.storage.schema import Run

# The age that is suggested for a field: a week, or this many runs if they are further apart.
AGE_IN_RUNS = 7
#: The share of requests that a suggestion must save.
WORTHWHILE = 0.2


def runs_status(runs: Sequence[Run]) -> dict[str, Any]:
    latest = recent(runs)
    return {
        "runs": [_run(runs[: n + 1]) for n in range(len(runs))],
        "recent_runs": {"runs": len(latest), **_totals(latest)} if latest else None,
    }


def _run(runs: Sequence[Run]) -> dict[str, Any]:
    run = runs[-1]
    return {
        "began": iso(run.began_at),
        "ended": iso(run.ended_at),
        "continuous": run.continuous,
        "cut_short": run.cut_short,
        **_totals([run]),
        "cause": None if run.cut_short else cause(runs),
        "text": describe(runs),
    }


def _totals(runs: Sequence[Run]) -> dict[str, Any]:
    def total(name: str) -> int:
        return sum(run.count(name) for run in runs)

    is_comparable = not any(run.continuous or run.cut_short for run in runs)
    return {
        **{name: total(name) for name in ("requests", "not_modified", "sampled", "out_of_date")},
        "stock_requests": sum(map(stock_requests, runs)) if is_comparable else None,
        "pages": {name: total(name) for name in PAGE_EVENTS},
        "items": {op: total(f"items_{op}") for op in ITEM_EVENTS} if runs[-1].has_key else None,
    }


def on_slow_fields(state: State) -> Iterator[str]:
    """Suggest FEDFRESH_FIELD_MAX_AGE where a field causes most of the fetches that are planned."""
    runs, policy, blamed = recent(state.runs), state.policy, blame(state.runs)
    ages_s = dict(policy.field_max_age_s)
    if not (blamed and state.summary) or ages_s.keys() & blamed.fields:
        return
    gap_s = state.summary.run_gap_s
    span_s = sum(x.ended_at - x.began_at if x.continuous else gap_s for x in runs)
    days = round(AGE_IN_RUNS * max(gap_s / DAY_S, 1))
    planned = sum(run.count(motive) for run in runs for motive in PLANNED)
    others = blamed.unannounced - blamed.changes
    needed = max(
        planned * others / blamed.unannounced,
        runs[-1].pages * span_s / (days * DAY_S),  # to keep to the age
        # A change is stale for half the time between two fetches of its page.
        others / (2 * max(1 - policy.target, 1e-6)) if policy.target is not None else 0,
    )
    if (saving := (planned - needed) / max(sum(x.count("requests") for x in runs), 1)) < WORTHWHILE:
        return
    ages: dict[str, Any] = {name: math.ceil(age_s) for name, age_s in ages_s.items()}
    value = json.dumps(ages | dict.fromkeys(blamed.fields, f"{days}d"), separators=(",", ":"))
    yield (
        f"Of {blamed.unannounced:,} changes that no hint announced, {blamed.changes:,} were only "
        f"in {' or '.join(map(ascii, blamed.fields))}. If that may be up to {days} days old, "
        f"FEDFRESH_FIELD_MAX_AGE={shlex.quote(value)} would "
        f"{'save' if policy.target is not None else 'free'} about {saving:.0%} of the requests."
    )
