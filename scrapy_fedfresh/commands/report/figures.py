"""Every figure in the report, as plain values. One that is not known yet is None or empty."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from scrapy_fedfresh.commands.printing import iso
from scrapy_fedfresh.commands.report import curves, places
from scrapy_fedfresh.commands.report.dataset import item_changes
from scrapy_fedfresh.commands.report.places import Survey, survey
from scrapy_fedfresh.commands.state import State
from scrapy_fedfresh.commands.status.hints import hints_status
from scrapy_fedfresh.commands.status.holds import holds_status
from scrapy_fedfresh.commands.status.notices import notices_status
from scrapy_fedfresh.commands.status.runs import runs_status
from scrapy_fedfresh.frontier.price import Market, reachable
from scrapy_fedfresh.frontier.scoring import Scorer
from scrapy_fedfresh.graph.pages import PageTable
from scrapy_fedfresh.model.change_model import HAZARD_BANDS, Calibration, ChangeModel
from scrapy_fedfresh.model.columns import Floats
from scrapy_fedfresh.model.estimator.rhythm import DAY_S
from scrapy_fedfresh.monitoring.history import History
from scrapy_fedfresh.monitoring.summary import read_overview
from scrapy_fedfresh.storage.schema import FEDERATION, MODEL, Agreement, Round

MULTIPLES = (0.5, 1, 2, 4)
# The curve reaches from this share of the present budget to this multiple of it.
REACH = 8
FEWEST_FETCHES = 20

# Averages cover the later half of a history, so that its start does not count, up to this long.
LONGEST_WINDOW_S = 28 * 86_400.0
# The time since the last crawl may take up this much of the plot, against the crawl's own.
LONGEST_TAIL = 0.25
_POINT = ("at", "freshness", "round_robin", "lowest", "highest")


@dataclass(frozen=True)
class Recent:
    window_s: float
    fetches: float
    fetches_before: float
    freshness: float
    round_robin: float

    @property
    def fetches_per_s(self) -> float:
        return self.fetches / self.window_s


def figures(state: State, now: float) -> dict[str, Any]:
    summary, history, policy = state.summary, History.read(state.store), state.policy
    model = state.read_model()
    pages = survey(state.store, model.evidence)
    run_gap_s = summary.run_gap_s if summary else 0.0
    recent = _averages(history, run_gap_s) if history else None
    market = _market(state, model, pages, run_gap_s, now)
    return {
        "state": state.name,
        "written": iso(now),
        "updated": summary and iso(state.updated_at),
        "pages": pages.pages,
        "hosts": len(pages.hosts),
        "revisits": pages.revisits,
        "holds": holds_status(state),
        **runs_status(state.runs),
        "budget": policy.budget and asdict(policy.budget),
        "target": policy.target,
        "run_gap_s": run_gap_s,
        "estimated_freshness": summary and summary.outlook.freshness(now),
        "recent": recent and _recent(recent, market),
        "history": _points(history) if history else [],
        "projection": _tail(history, now) if history else [],
        "curve": market and _curve(state, market, recent, run_gap_s),
        "rhythms": places.rhythms(state.store, pages, model.activity),
        "calibration": _calibration(model.calibration),
        "sections": places.sections(state.store, pages),
        "hints": hints_status(state.store, read_overview(state.store)),
        "notices": notices_status(state.store),
        "dataset": item_changes(state),
        "federation": _federation(FEDERATION.read(state.store)),
    }


def _market(
    state: State, model: ChangeModel, pages: Survey, run_gap_s: float, now: float
) -> Market | None:
    if not pages.revisits:
        return None
    scorer, sample = Scorer(state.policy, PageTable(), model), pages.sample.copy()
    scorer.run_gap_s = run_gap_s
    sample["rule"][sample["rule"] > len(state.policy.rules)] = 0
    if MODEL.read(state.store) is None:
        model.scale_s = max(float(pages.hosts["exposure_s"].sum()) / pages.revisits, 0.1)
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


def _federation(agreed: Agreement | None) -> dict[str, Any] | None:
    if agreed is None:
        return None
    rounds = [
        {"round": x.number, "time": iso(x.at), "digest": x.digest, "in_use": x.used}
        for x in agreed.rounds or [Round(0, agreed.round, agreed.digest, agreed.used)]
    ]
    return {"name": agreed.name, "rounds": rounds}


def _points(history: History) -> list[dict[str, float]]:
    known = history.bins["known_s"] > 0
    bins, edges = history.bins[known], history.edges
    means = bins["fresh_s"] / bins["known_s"][:, None]
    at = edges[1:][known] - bins["known_s"] / 2
    columns = np.column_stack([at, means, 1 - bins["most_stale"], bins["most_fresh"]])
    # A last run is a sliver of its bin, so the line is taken on to where that run left it.
    return _named(columns) + _projected(history, np.array([history.at]))


def _tail(history: History, now: float) -> list[dict[str, float]]:
    """Project the decay since the history's end."""
    end = min(now, history.at + LONGEST_TAIL * (history.at - history.began_at))
    return _projected(history, np.linspace(history.at, end, 16)) if end > history.at else []


def _averages(history: History, run_gap_s: float) -> Recent | None:
    window_s = min((history.at - history.began_at) / 2, LONGEST_WINDOW_S)
    if run_gap_s:  # whole runs, each with the pause before it
        window_s = max(window_s // run_gap_s, 1) * run_gap_s
    start, bins = history.at - window_s, history.bins

    def since(at: float, amounts: Floats) -> float:
        sums = np.append(0, amounts.cumsum())
        return float(sums[-1] - np.interp(at, history.edges, sums))

    known_s = since(start, bins["known_s"])
    if known_s <= window_s / 2:
        return None
    # The run that ends as the window starts is not one of its own, even if it was a little late.
    fetches = since(start + min(run_gap_s / 4, window_s / 4), bins["fetches"])
    ours, in_turn = (since(start, fresh_s) / known_s for fresh_s in bins["fresh_s"].T)
    return Recent(window_s, fetches, float(bins["fetches"].sum()) - fetches, ours, in_turn)


def _projected(history: History, at: Floats) -> list[dict[str, float]]:
    values = history.projected(at)
    # A projection has no range, so its lowest and highest are its freshness.
    return _named(np.column_stack([at, values[:, [0, 1, 0, 0]]])) if values.any() else []


def _named(points: Floats) -> list[dict[str, float]]:
    return [dict(zip(_POINT, row, strict=True)) for row in points.tolist()]
