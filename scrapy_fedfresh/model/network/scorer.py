"""Batched scoring with ONNX Runtime."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from scrapy_fedfresh.model.columns import Floats

GRAPH_PATH = Path(__file__).with_name("scorer.onnx")


@dataclass(frozen=True)
class Scores:
    rate_per_s: Floats
    hazard: Floats  # changes expected since the last fetch
    value_s: Floats  # the fresh time that a fetch buys, weighted by importance
    base_rate_per_s: Floats  # before the network, whose factor holds only at the page's present age

    @property
    def fresh(self) -> Floats:
        """The chance that the stored copy is still up to date."""
        return np.exp(-self.hazard)


def score(
    weights: Floats,
    features: Floats,
    rate_per_s: Floats,
    hazard: Floats,
    importance: Floats,
    *,
    reinforced: bool,
) -> Scores:
    """Correct the evidence's rate and hazard with the network, and value a fetch."""
    inputs = {
        "weights": weights,
        "features": features,
        "base_rate": rate_per_s,
        "base_hazard": hazard,
        "importance": importance,
        "reinforcement": np.array(float(reinforced)),
    }
    corrected_per_s, hazard, value_s = _session().run(None, inputs)
    return Scores(corrected_per_s, hazard, value_s, rate_per_s)


def mean_freshness(hazard: Floats) -> Floats:
    """Return the share of a gap for which a copy stays fresh, given the gap's hazard."""
    hazard = np.maximum(hazard, 1e-12)
    return -np.expm1(-hazard) / hazard


@cache
def _session() -> Any:
    # Unless told otherwise before it loads, ONNX Runtime may send usage data to its makers.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime  # slow, and a crawl's first fetches need no scores

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(
        GRAPH_PATH.read_bytes(), options, providers=["CPUExecutionProvider"]
    )
