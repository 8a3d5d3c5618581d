"""The experiment's figures, one for each seed, and the paper's."""

from dataclasses import dataclass

import numpy as np

from scrapy_fedfresh.lab.paper.tally import Tally, total
from scrapy_fedfresh.lab.paper.trials import METHODS, Design, Trial, Trials
from scrapy_fedfresh.model.columns import Floats

#: Tables 2 to 4 of Kausar and Nasar, who have one row for all heuristics. Bytes are per epoch.
PAPER: dict[str, dict[str, float]] = {
    "breadth-first": {"freshness": 0.61, "coverage": 0.95, "latency_s": 120},
    "link-based": {"freshness": 0.61, "coverage": 0.95, "latency_s": 120},
    "reinforcement": {
        "freshness": 0.74,
        "coverage": 0.93,
        "latency_s": 95,
        "efficiency": 0.68,
        "bytes": 120e6,
    },
    "central": {"freshness": 0.76, "efficiency": 0.71, "bytes": 110e6},
    "federated": {
        "freshness": 0.89,
        "coverage": 0.92,
        "latency_s": 67,
        "efficiency": 0.85,
        "bytes": 66e6,
    },
}
PAPER["federated+RL"] = PAPER["federated"]
#: The project's own aim for the saving in communication.
AIM = 0.6


@dataclass(frozen=True)
class Results:
    """Arrays have an entry for each seed."""

    design: Design
    methods: dict[str, dict[str, Floats]]
    #: By the federation's size. Freshness is that of the sites that every size has.
    scaling: dict[int, dict[str, Floats]]
    #: A node's bytes in a day, for each way in which central training could be fed.
    central_bytes: dict[str, Floats]
    #: The budget, as the time in which it would fetch each page once.
    interval_s: Floats


def collect(design: Design, seeds: list[Trials]) -> Results:
    """Bytes are a node's in a day, as a mean over the whole run."""
    days, methods, scaling = 7 * design.weeks, {}, {}
    for method in METHODS:
        trials = [each.methods[method] for each in seeds]
        methods[method] = _measures([trial.sites for trial in trials]) | _bytes(trials, days)
    for nodes in design.sizes:
        trials = [each.scaling[nodes] for each in seeds]
        common = [trial.sites[: design.sizes[0]] for trial in trials]
        scaling[nodes] = {
            "freshness": _measures(common)["freshness"],
            **_bytes(trials, days),
            "rounds": np.array([trial.exchanged.rounds for trial in trials]),
        }
    central = [each.methods["central"] for each in seeds]
    examples, fetches = (_logs(central, form) / days for form in ("example_bytes", "fetch_bytes"))
    weights = np.array([trial.weights_bytes for trial in central])
    methods["central"]["bytes"] = examples + weights
    central_bytes = {
        "Examples up, weights down": examples + weights,
        "Fetches up, weights down": fetches + weights,
        "Examples alone": examples,
        "Fetches alone": fetches,
    }
    interval_s = np.array([each.interval_s for each in seeds])
    return Results(design, methods, scaling, central_bytes, interval_s)


def _bytes(trials: list[Trial], days: int) -> dict[str, Floats]:
    rounds = np.array([trial.exchanged.payload_bytes for trial in trials]) / days
    notices = np.array([trial.notice_bytes for trial in trials]) / days
    return {"bytes": rounds + notices, "notice_bytes": notices}


def _measures(seeds: list[list[Tally]]) -> dict[str, Floats]:
    rows = [total(sites).measures for sites in seeds]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _logs(trials: list[Trial], form: str) -> Floats:
    return np.array([np.mean([getattr(node, form) for node in trial.shipped]) for trial in trials])
