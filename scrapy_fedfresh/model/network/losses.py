"""What the network's two outputs are fitted to. Each loss comes with its slope at that output."""

import numpy as np

from scrapy_fedfresh.model.columns import Floats, Records
from scrapy_fedfresh.model.network.features import FEATURES

# One revisit, with the features as they stood before it. The layout is part of the stored format.
EXAMPLE = np.dtype(
    [
        ("features", "<f2", len(FEATURES)),
        ("hazard", "<f4"),  # by local evidence
        ("gap_s", "<f4"),
        ("page", "<u4"),
        ("changed", "?"),
    ]
)
DISCOUNT = 0.5


def censored_loss(correction: Floats, examples: Records) -> tuple[Floats, Floats]:
    """Return the negative log likelihood of each outcome, with P(changed) = 1 − exp(−H)."""
    hazard = _hazard(correction, examples)
    changed = examples["changed"]
    loss = np.where(changed, -np.log(-np.expm1(-hazard)), hazard)
    return loss, np.where(changed, -hazard / np.expm1(hazard), hazard)


def temporal_targets(
    outputs: Floats, examples: Records, next_outputs: Floats, successors: Records
) -> tuple[Floats, Floats]:
    """Return the freshness that each fetch was expected to gain, and its one-step return.

    A fetch gains ΔF if it found a change, for as long as the copy then stays fresh, which the
    page's next fetch shows. The rest of the return is bootstrapped from that next state. The
    reward's other term, β·B, is known before the fetch and needs no learning.
    """
    hazard = _hazard(outputs[:, 0], examples)
    next_hazard = np.maximum(_hazard(next_outputs[:, 0], successors), 1e-4)
    stretch = (successors["gap_s"] + 1e-3) / (examples["gap_s"] + 1e-3)
    expected = -np.expm1(-hazard) * mean_freshness(hazard * stretch)
    until_first_change = 1 / next_hazard - 1 / np.expm1(next_hazard)
    gained = examples["changed"] * np.where(successors["changed"], until_first_change, 1)
    return expected, (1 - DISCOUNT) * gained + DISCOUNT * expected * np.exp(next_outputs[:, 1])


def advantage_loss(advantage: Floats, expected: Floats, target: Floats) -> tuple[Floats, Floats]:
    """Return a Poisson deviance, which is least where ``expected · e^advantage`` is the mean."""
    predicted = expected * np.exp(advantage)
    return predicted - target * advantage, predicted - target


def mean_freshness(hazard: Floats) -> Floats:
    """Return the share of a gap for which a copy stays fresh, given the gap's hazard."""
    hazard = np.maximum(hazard, 1e-12)
    return -np.expm1(-hazard) / hazard


def _hazard(correction: Floats, examples: Records) -> Floats:
    return np.asarray(np.clip(examples["hazard"] * np.exp(correction, dtype=float), 1e-12, 60))
