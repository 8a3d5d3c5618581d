"""The network in numpy, for training.

Its first output corrects the log hazard. Its second is the advantage of fetching now, as the log
of a factor on the crawl value, so that an untrained policy is already sound.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from scrapy_fedfresh.model.columns import Floats
from scrapy_fedfresh.model.network.features import FEATURES

WIDTHS = (len(FEATURES), 24, 12, 2)
SIZE = sum((inputs + 1) * outputs for inputs, outputs in pairwise(WIDTHS))
# The output is squashed to this bound, so that no weights can overrule the evidence for good.
OUTPUT_BOUND = 3.0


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
