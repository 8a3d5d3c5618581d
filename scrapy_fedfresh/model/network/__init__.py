"""The network's inputs, and the network in numpy, for training.

Its first output corrects the log hazard. Its second is the advantage of fetching now, as the log
of a factor on the crawl value, so that an untrained policy is already sound.

The weights are one flat vector, which a federation can average. ``training`` fits them with the
``forward`` and ``backward`` passes here. Crawls score pages in ``scorer``, with ONNX Runtime and
the same network as a graph. ``graph`` builds that, ahead of time and for ``export-model``.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from scrapy_fedfresh.model.columns import Floats, Kind, Records
from scrapy_fedfresh.model.estimator.evidence import Rates

# None has a unit or names a site, so one model can serve any crawl.
FEATURES = (
    "hazard",
    "burst",
    "rhythm",
    "stage",
    "page_against_section",
    "section_against_host",
    "recent_against_page",
    "likeness",
    "host_mood",
    "section_mood",
    "changes",
    "quiet_for",
    "youth",
    "last_changed",
    "last_but_one_changed",
    "depth",
    "inlinks",
    "outlinks",
    "is_html",
    "is_data",
    "cache_lifetime",
    # Each falls to zero as revisits add up, so an example stored without them is an old crawl's.
    "page_doubt",
    "section_doubt",
    "host_doubt",
)
_SCALES = np.array([1 / 3, 1, 1 / 2, 1, 1 / 2, 1 / 2, 2, 1 / 2, 1, 1, 1 / 2, 1, 1 / 2], np.float32)

WIDTHS = (len(FEATURES), 24, 12, 2)
SIZE = sum((inputs + 1) * outputs for inputs, outputs in pairwise(WIDTHS))
# The output is squashed to this bound, so that no weights can overrule the evidence for good.
OUTPUT_BOUND = 3.0


@dataclass(frozen=True)
class Estimate:
    """What local evidence says of pages, before the network corrects it."""

    rates: Rates
    rate_per_s: Floats
    usual_s: Floats
    active_s: Floats
    blind: Floats | float = 1.0  # the share of changes that hints leave unsaid
    hinted: Floats | float = 0.0  # the hazard that a hint adds
    unnoticed: Floats | float = 1.0  # the share of the activity that notices leave open

    @property
    def hazard(self) -> Floats:
        unsaid_s = self.active_s * self.blind * self.unnoticed
        return np.asarray(self.rate_per_s * unsaid_s + self.hinted)


def features(pages: Records, estimate: Estimate, at: Floats | float, scale_s: float) -> Floats:
    """Describe pages as they stand before a fetch at time ``at``."""
    rates, max_age_s = estimate.rates, pages["max_age_s"]
    age_s = np.maximum(at - pages["fetched_at"], 1e-3)
    usual_s = estimate.usual_s + 1e-3
    quiet_s = np.maximum(at - pages["changed_at"], 0)
    ratios = np.array(
        [
            estimate.rate_per_s * estimate.active_s + 1e-9,  # as it would be without hints
            (estimate.active_s + 1e-3) / usual_s,
            usual_s / age_s,
            rates.stage,
            rates.page / rates.section,
            rates.section / rates.host,
            rates.recent / rates.page,
            rates.likeness,
            rates.host_mood,
            rates.section_mood,
            1 + pages["changes"],
            1 + quiet_s * rates.page,
            1 + pages["newcomer"] * 30 / (0.2 + np.maximum(at - pages["born_at"], 0) / scale_s),
        ],
        np.float32,
    )
    inputs = np.empty((len(FEATURES), len(pages)), np.float32)
    inputs[: len(ratios)] = np.log(ratios) * _SCALES[:, None]
    inputs[0] += 1
    inputs[len(ratios) :] = (
        pages["outcomes"] & 1,
        pages["outcomes"] >> 1 & 1,
        np.log1p(pages["depth"]) / 2,
        np.log1p(pages["inlinks"]) / 3,
        np.log1p(pages["outlinks"]) / 4,
        pages["kind"] == Kind.HTML.value,
        pages["kind"] == Kind.DATA.value,
        (max_age_s >= 0) * (max_age_s - age_s) / (np.abs(max_age_s) + age_s),
        2 / np.sqrt(1.0 + pages["revisits"]),
        2 / np.sqrt(np.sqrt(1 + rates.section_exposure_s / scale_s)),
        2 / np.sqrt(np.sqrt(1 + rates.host_exposure_s / scale_s)),
    )
    return np.clip(inputs.T, -5, 5, order="C")


def layers(weights: Floats, widths: Sequence[int] = WIDTHS) -> list[tuple[Floats, Floats]]:
    """View a flat vector as a matrix and a bias for each layer."""
    views, start = [], 0
    for inputs, outputs in pairwise(widths):
        middle = start + inputs * outputs
        matrix = weights[start:middle].reshape(inputs, outputs)
        start = middle + outputs
        views.append((matrix, weights[middle:start]))
    return views


def initial_weights() -> Floats:
    """Return weights that are the same on every node, and whose output is zero."""
    rng = np.random.default_rng(0)
    weights = np.zeros(SIZE, np.float32)
    for matrix, _ in layers(weights)[:-1]:
        matrix[:] = rng.normal(0, np.sqrt(2 / len(matrix)), matrix.shape)
    return weights


def silenced(weights: Floats) -> Floats:
    """Return weights whose output is zero. Their units stay, so they can go on being averaged."""
    weights = weights.copy()
    for part in layers(weights)[-1]:
        part[:] = 0
    return weights


def convert(weights: Floats, features: Sequence[str], widths: Sequence[int]) -> Floats:
    """Return the weights with which this network comes closest to one of another shape.

    More features, units or layers leave its function as it was. With fewer features it is as if
    those were zero, and with fewer units it keeps the weightiest. With fewer layers it starts anew.
    """
    if len(weights) != sum((n + 1) * m for n, m in pairwise(widths)) or widths[0] != len(features):
        raise ValueError("its weights do not fit its manifest")
    converted, old = initial_weights(), layers(weights, widths)
    if not 2 < len(widths) <= len(WIDTHS):
        return converted
    # A layer that changes nothing: what comes from a ReLU passes through another.
    old[-1:-1] = [(np.eye(widths[-2]), np.zeros(widths[-2]))] * (len(WIDTHS) - len(widths))
    places = [place for place, name in enumerate(FEATURES) if name in features]
    sources = [features.index(FEATURES[place]) for place in places]
    for depth, (matrix, bias) in enumerate(layers(converted), 1):
        old_matrix, old_bias = old[depth - 1]
        units = np.arange(len(old_bias))
        if depth < len(old):
            units = np.argsort(-np.abs(old[depth][0]).sum(axis=1), kind="stable")
        kept = sorted(units[: len(bias)].tolist())
        # New units keep their initial inputs, so that they can learn, and count for nothing yet.
        matrix[:, : len(kept)] = 0
        matrix[places, : len(kept)] = old_matrix[np.ix_(sources, kept)]
        bias[: len(kept)] = old_bias[kept]
        places, sources = list(range(len(kept))), kept
    return converted


def forward(weights: Floats, inputs: Floats) -> list[Floats]:
    """Return the inputs, each hidden layer's activations, and the outputs."""
    *hidden, (last_matrix, last_bias) = layers(weights)
    values = [inputs]
    for matrix, bias in hidden:
        values.append(np.maximum(values[-1] @ matrix + bias, 0))
    values.append(OUTPUT_BOUND * np.tanh((values[-1] @ last_matrix + last_bias) / OUTPUT_BOUND))
    return values


def backward(weights: Floats, values: list[Floats], slope: Floats) -> Floats:
    """Turn the loss's slope at the outputs into its gradient in the weights."""
    gradient = np.empty_like(weights)
    slope = slope * (1 - (values[-1] / OUTPUT_BOUND) ** 2)
    steps = zip(layers(weights), layers(gradient), values, strict=False)
    for (matrix, _), (matrix_gradient, bias_gradient), inputs in reversed(list(steps)):
        matrix_gradient[:] = inputs.T @ slope
        bias_gradient[:] = slope.sum(axis=0)
        slope = (slope @ matrix.T) * (inputs > 0)
    return gradient
