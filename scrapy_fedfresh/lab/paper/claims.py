"""The paper's claims, each as a bound that a measured figure keeps or breaks."""

from dataclasses import dataclass

import numpy as np

from scrapy_fedfresh.lab.paper.calibration import HEURISTICS
from scrapy_fedfresh.lab.paper.results import AIM, Results
from scrapy_fedfresh.model.columns import Floats

# The paper gives no number for "near-constant".
MOST_GROWTH = 0.5


@dataclass(frozen=True)
class Claim:
    text: str
    #: A share, for each seed.
    measured: Floats
    kept: Floats

    @property
    def verdict(self) -> str:
        return "holds" if self.kept.all() else "mixed" if self.kept.any() else "fails"


def judge(results: Results) -> list[Claim]:
    ours, alone, central = (results.methods[m] for m in ("federated", "reinforcement", "central"))
    heuristics = [results.methods[method] for method in HEURISTICS]
    gains = {
        "the best heuristic": (np.max([h["freshness"] for h in heuristics], axis=0), 0.28),
        "reinforcement learning alone": (alone["freshness"], 0.15),
        "central training": (central["freshness"], 0.13),
    }
    quickest_s = np.min([h["latency_s"] for h in heuristics], axis=0)
    saving = -_growth(ours["bytes"], central["bytes"])
    claims = [_above("Freshness is over 89%", ours["freshness"], 0.89)]
    for rival, (freshness, bound) in gains.items():
        gain = ours["freshness"] - freshness
        claims += [
            _above(f"Fresher than {rival}", gain, 0),
            _above(f"... by {100 * bound:.0f} points", gain, bound),
        ]
    over_alone = {key: _growth(ours[key], alone[key]) for key in ("latency_s", "efficiency")}
    quicker = -_growth(ours["latency_s"], quickest_s)
    claims += [
        _above("Coverage is over 92%", ours["coverage"], 0.92),
        _above("Latency is below the best heuristic's", quicker, 0),
        _above("... by 44%", quicker, 0.44),
        _above("Latency is 30% below reinforcement learning's", -over_alone["latency_s"], 0.3),
        _above("Efficiency is 25% above reinforcement learning's", over_alone["efficiency"], 0.25),
        _above("Communication is 40% below central training's", saving, 0.4),
        _above(f"... and {AIM:.0%} below", saving, AIM),
    ]
    return claims + _scaling(results)


def _scaling(results: Results) -> list[Claim]:
    few, many = min(results.scaling), max(results.scaling)
    if few == many:
        return []
    small, large = results.scaling[few], results.scaling[many]
    span, growth = f"from {few} to {many} nodes", _growth(large["bytes"], small["bytes"])
    return [
        _above(f"Freshness rises {span}", large["freshness"] - small["freshness"], 0),
        Claim(f"A node's bytes grow by {MOST_GROWTH:.0%} at most", growth, growth <= MOST_GROWTH),
    ]


def _above(text: str, measured: Floats, bound: float) -> Claim:
    return Claim(text, measured, measured > bound)


def _growth(value: Floats, base: Floats) -> Floats:
    """On a web so small that nothing changed, the base is 0 and there is no growth to claim."""
    growth: Floats = np.divide(value - base, base, out=np.zeros(len(base)), where=base > 0)
    return growth
