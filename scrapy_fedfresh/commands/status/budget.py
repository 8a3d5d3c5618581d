"""What ``status`` says of the budget and the backlog."""

from typing import Any

import numpy as np

from scrapy_fedfresh.commands.state import State
from scrapy_fedfresh.frontier.price import Bucket, Market, reachable
from scrapy_fedfresh.lab.times import DAY_S
from scrapy_fedfresh.monitoring.overview import requests_sent
from scrapy_fedfresh.storage.schema import Overview


def budget(state: State, overview: Overview, now: float) -> dict[str, Any]:
    allowance, target = state.policy.budget, state.policy.target
    bucket, needed, best = Bucket(allowance, now), None, None
    if stored := state.store.document("frontier"):
        bucket.restore(stored["bucket"])
    if target is not None and (market := _market(state)):
        best = market.freshness(0)
        needed = market.fetches_per_s(market.price_for_freshness(reachable(target, best))) * DAY_S
    return {
        "requests": allowance and allowance.requests,
        "period_s": allowance and allowance.period_s,
        "balance": allowance and round(bucket.balance(now), 2),
        "spent_last_hour": requests_sent(overview, now, 3600),
        "spent_last_day": requests_sent(overview, now, DAY_S),
        "target": target,
        "target_needs_per_day": needed and round(needed, 2),
        "best_freshness": best,
    }


def backlog(state: State, balance: float | None, now: float) -> dict[str, Any]:
    summary, allowance = state.summary, state.policy.budget
    counts = {
        "unfetched": summary.unfetched if summary else 0,
        "due": summary.due if summary else 0,
        "overdue": summary.overdue(now) if summary else 0,
    }
    pages, needs_s = sum(counts.values()), None
    if allowance and balance is not None:
        needs_s = round(max(pages - balance, 0) / allowance.rate_per_s, 1) if pages else 0.0
    return {"pages": pages, **counts, "budget_needs_s": needs_s}


def _market(state: State) -> Market | None:
    """Describe the summary's sample, once revisits have given its pages a pace."""
    summary, policy = state.summary, state.policy
    if summary is None or not (summary.outlook.rate_per_s.any() and summary.outlook.weight.any()):
        return None
    rates, weights = summary.outlook.rate_per_s, summary.outlook.weight
    return Market(
        np.maximum(rates, 1e-12),
        np.maximum(weights, 1e-12),
        np.full(len(rates), max(policy.min_interval_s, summary.run_gap_s)),
        np.full(len(rates), max(policy.max_interval_s, summary.run_gap_s)),
        pages=summary.due + summary.resting,
    )
