"""The advice that ``status`` gives when something is wrong."""

import math
from collections.abc import Iterator
from typing import Any

from scrapy_fedfresh.commands.printing import brief, counted
from scrapy_fedfresh.commands.state import State
from scrapy_fedfresh.lab.times import DAY_S

_FAILING_SHARE = 0.1
_TARGET_SLACK = 0.01
_MISSED_RUNS = 3


def advice(status: dict[str, Any], state: State, now: float) -> list[str]:
    return [
        *_on_runs(status, state, now),
        *_on_budget(status, state),
        *_on_pages(status),
        *_on_federation(status["federation"]),
    ]


def _on_runs(status: dict[str, Any], state: State, now: float) -> Iterator[str]:
    summary = state.summary
    if summary is None or status["running"]:
        return
    idle_s = now - summary.at
    if state.policy.continuous:
        yield f"The continuous crawl stopped {brief(idle_s)} ago. Start it again to stay fresh."
    elif summary.run_gap_s and idle_s > max(_MISSED_RUNS * summary.run_gap_s, 600):
        yield (
            f"Runs came every {brief(summary.run_gap_s)}, but the last was {brief(idle_s)} ago. "
            "Check what starts them."
        )
    if status["undelivered"]:
        yield (
            f"The items of {counted(status['undelivered'], 'page')} may not have been delivered. "
            "The next run fetches them again; the last one's log says what went wrong."
        )


def _on_budget(status: dict[str, Any], state: State) -> Iterator[str]:
    budget, backlog, policy = status["budget"], status["backlog"], state.policy
    target, freshness = budget["target"], status["estimated_freshness"]
    is_short = target is not None and freshness is not None and freshness < target - _TARGET_SLACK
    if policy.budget and state.summary:
        per_day = policy.budget.rate_per_s * DAY_S
        if backlog["budget_needs_s"] > max(policy.budget.period_s, 3600):
            yield (
                f"The budget needs {brief(backlog['budget_needs_s'])} for the backlog of "
                f"{counted(backlog['pages'], 'page')}. Raise FEDFRESH_BUDGET, or block what is "
                "not wanted in FEDFRESH_RULES."
            )
        if is_short and (needed := budget["target_needs_per_day"] or 0) > per_day:
            aim = "Holding" if budget["best_freshness"] >= target else "Coming closest to"
            yield (
                f"The budget is too small for the target of {_percent(target)}. {aim} it needs "
                f"about FEDFRESH_BUDGET={math.ceil(needed)}/day. Set that, or a lower target."
            )
        round_s = state.summary.resting / policy.budget.rate_per_s
        if backlog["overdue"] and 0 < policy.max_interval_s < round_s:
            yield (
                f"The budget needs {brief(round_s)} to visit every page, so it cannot keep the "
                f"maximum interval of {brief(policy.max_interval_s)}. Raise FEDFRESH_BUDGET or "
                "FEDFRESH_MAX_INTERVAL."
            )
    if is_short and (best := budget["best_freshness"]) is not None and best < target:
        fix = "Lower FEDFRESH_MIN_INTERVAL" if policy.continuous else "Run more often"
        yield (
            f"Pages change too fast for the target of {_percent(target)}: fetching all at every "
            f"chance would keep about {best:.0%} fresh. {fix}, or lower FEDFRESH_TARGET."
        )


def _on_pages(status: dict[str, Any]) -> Iterator[str]:
    if status["failing"] > _FAILING_SHARE * status["pages"]:
        yield (
            f"Fetches fail for {status['failing']:,} of {counted(status['pages'], 'page')}. "
            "Look in the crawl's log for errors, a block or an expired login."
        )
    if resting := status["backing_off"]["count"]:
        yield (
            f"The crawl is leaving {counted(resting, 'host')} alone, after failures or a "
            "Retry-After. If that recurs, raise DOWNLOAD_DELAY or turn on AutoThrottle."
        )
    if capped := sum(status["left_out"].get(why, 0) for why in ("max_pages", "replaced")):
        yield f"FEDFRESH_MAX_PAGES has kept out {counted(capped, 'page')}. Raise it to have them."
    if restless := status["restless"]:
        yield (
            f"Every fetch finds a change in {counted(len(restless), 'page')}. If that is noise, it "
            "wastes fetches and repeats items. See what differs, and ignore it if so."
        )


def _on_federation(federation: dict[str, Any] | None) -> Iterator[str]:
    if federation is None:
        return
    if federation["problem"]:
        yield f"The federation has had no round since this: {federation['problem'].rstrip('.')}."
    elif federation["waiting"]:
        yield (
            f"The federation has {federation['members']} of the {federation['members_needed']} "
            "members that a round needs. Start more, or have nodes that run from cron call "
            "`scrapy fedfresh sync` at the same time."
        )


def _percent(share: float) -> str:
    return f"{100 * share:g}%"
