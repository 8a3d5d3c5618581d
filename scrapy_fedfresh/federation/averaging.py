"""Federated averaging (McMahan et al. 2017), as a sum that can be taken under masks."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from scrapy_fedfresh.model.columns import Floats

# No update, and so no average of updates, moves the weights further than this.
MOST_NORM = 2.0
# A node with more new examples than this has no more say.
FULL_SAY_EXAMPLES = 256


@dataclass(frozen=True)
class Update:
    """What a node has learned since it took the shared weights."""

    delta: Floats
    examples: int
    # How much of the node's loss its own training removed, from 0 to 1.
    # The worse the shared model serves a node, the more say the node has.
    regret: float = 0.0


def contribution(update: Update) -> Floats:
    """Return the update times its weight, followed by that weight, which is at most 1."""
    weight = (
        min(update.examples / FULL_SAY_EXAMPLES, 1) * (1 + min(max(4 * update.regret, 0), 1)) / 2
    )
    return np.asarray(np.append(_clipped(update.delta.astype(float)), 1) * weight)


def average(weights: Floats, total: Floats) -> Floats:
    """Move the shared weights by the sum of the nodes' contributions."""
    if total[-1] <= 0:
        return weights
    moved: Floats = (weights + _clipped(total[:-1] / total[-1])).astype(np.float32)
    return moved


def _clipped(delta: Floats) -> Floats:
    return delta * min(1.0, MOST_NORM / max(float(np.linalg.norm(delta)), 1e-12))


class Learner(Protocol):
    """What a member needs from its node."""

    def update(self, agreed: Floats) -> Update:
        """Return what the node has learned, as a change to the agreed weights."""

    def spend(self) -> None:
        """Never offer the last update again, even after a crash. It may be about to be summed."""

    def agree(self, weights: Floats, number: int, digest: str, record: bytes) -> None:
        """Take a verified checkpoint. ``record`` is for ``Member`` to start from next time."""
