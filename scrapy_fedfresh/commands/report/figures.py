"""Every figure in the report, as plain values. One that is not known yet is None or empty."""

from dataclasses import asdict
from typing import Any

import numpy as np

from scrapy_fedfresh.commands.printing import iso
from scrapy_fedfresh.commands.report import curves, places, timeline
from scrapy_fedfresh.commands.report.survey import Survey, survey
from scrapy_fedfresh.commands.report.timeline import Recent
from scrapy_fedfresh.commands.state import State
from scrapy_fedfresh.errors import StateError
from scrapy_fedfresh.frontier.pages import PageTable
from scrapy_fedfresh.frontier.price import Market, reachable
from scrapy_fedfresh.frontier.scoring import Scorer
from scrapy_fedfresh.model.estimator.calibration import HAZARD_BANDS, Calibration
from scrapy_fedfresh.model.estimator.rhythm import DAY_S
from scrapy_fedfresh.monitoring.history import History

MULTIPLES = (0.5, 1, 2, 4)
# The curve reaches from this share of the present budget to this multiple of it.
REACH = 8
FEWEST_FETCHES = 20


def figures(state: State, now: float) -> dict[str, Any]:
    summary, history, policy = state.summary, History.read(state.store), state.policy
    pages = survey(state.store, state.model.evidence)
    run_gap_s = summary.run_gap_s if summary else 0.0
    recent = timeline.recent(history, run_gap_s) if history else None
    market = _market(state, pages, run_gap_s, now)
    return {
        "state": state.name,
        "written": iso(now),
        "updated": summary and iso(summary.at),
        "pages": pages.pages,
        "hosts": len(pages.hosts),
        "revisits": pages.revisits,
        "budget": policy.budget and asdict(policy.budget),
        "target": policy.target,
        "run_gap_s": run_gap_s,
        "estimated_freshness": summary and summary.outlook.freshness(now),
        "recent": recent and _recent(recent, market),
        "history": [asdict(x) for x in timeline.points(history)] if history else [],
        "projection": [asdict(x) for x in timeline.tail(history, now)] if history else [],
        "curve": market and _curve(state, market, recent, run_gap_s),
        "rhythms": places.rhythms(state.store, pages, state.model.activity),
        "calibration": _calibration(state.model.calibration),
        "sections": places.sections(state.store, pages),
        "federation": _federation(state.store.document("federation")),
    }


def _market(state: State, pages: Survey, run_gap_s: float, now: float) -> Market | None:
    if not pages.revisits:
        return None
    scorer, sample = Scorer(state.policy, PageTable(), state.model), pages.sample.copy()
    scorer.run_gap_s = run_gap_s
    sample["rule"][sample["rule"] > len(state.policy.rules)] = 0
    if state.store.document("model") is None:
        state.model.scale_s = max(float(pages.hosts["exposure_s"].sum()) / pages.revisits, 0.1)
    return curves.market(scorer, sample, pages.pages, state.summary.at if state.summary else now)


def _recent(recent: Recent, market: Market | None) -> dict[str, Any]:
    factor = None
    if market and recent.fetches >= max(market.pages / 4, FEWEST_FETCHES):
        # Both costs are read off one curve, so that most of that curve's error cancels.
        in_turn = curves.round_robin(market, 0)
        needed, had = in_turn.cost(recent.freshness), in_turn.cost(recent.round_robin)
        factor = needed and had and needed / had
    return {
        "window_s": recent.window_s,
        "fetches": round(recent.fetches),
        "freshness": recent.freshness,
        "round_robin": recent.round_robin,
        "round_robin_fetches": factor and round(factor * recent.fetches),
        "saving": factor and 1 - 1 / factor,
    }


def _curve(state: State, market: Market, recent: Recent | None, run_gap_s: float) -> dict[str, Any]:
    ours, in_turn = curves.by_value(market), curves.round_robin(market, run_gap_s)
    # Until pages have had time to age, a young copy is fresher than its budget can keep it.
    settled = False
    if recent and recent.fetches_before >= 2 * market.pages and recent.fetches >= market.pages:
        ours, settled = ours.through(recent.fetches_per_s, recent.freshness), True
    if budget := state.policy.budget:
        basis, present = "budget", budget.rate_per_s
    elif recent and recent.fetches:
        basis, present = "spending", recent.fetches_per_s
    else:
        goal = reachable(state.policy.target or 1, market.freshness(0))
        basis, present = "target", market.fetches_per_s(market.price_for_freshness(goal))

    def point(multiple: float) -> dict[str, float]:
        rate = max(multiple * present, 1e-15)
        return {
            "multiple": multiple,
            "fetches_per_day": rate * DAY_S,
            "freshness": ours.at(rate),
            "round_robin": in_turn.at(rate),
        }

    return {
        "basis": basis,
        "fitted_to_history": settled,
        "options": list(map(point, MULTIPLES)),
        "points": list(map(point, np.geomspace(1 / REACH, REACH, 49).tolist())),
    }


def _calibration(calibration: Calibration) -> list[dict[str, float]]:
    by_hazard = calibration.tally.reshape(3, -1, len(HAZARD_BANDS) + 1).sum(axis=1)
    return [
        {"predicted": expected / fetches, "found": found / fetches, "revisits": fetches}
        for found, expected, fetches in by_hazard.T.tolist()
        if fetches >= 0.5
    ]


def _federation(agreed: Any) -> dict[str, Any] | None:
    if agreed is None:
        return None
    try:
        last = [0, agreed["round"], agreed["digest"], agreed["used"]]
        rounds = [
            {"round": int(number), "time": iso(at), "digest": str(digest), "in_use": bool(used)}
            for at, number, digest, used in agreed.get("rounds") or [last]
        ]
        return {"name": agreed["name"], "rounds": rounds}
    except (ValueError, TypeError, LookupError) as error:
        raise StateError(f"The stored rounds are corrupt ({error!r}). Restore a backup.") from error
