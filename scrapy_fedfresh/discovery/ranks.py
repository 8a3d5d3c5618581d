"""PageRank and HITS by power iteration. Edge ``i`` leads from ``sources[i]`` to ``targets[i]``."""

import numpy as np
from numpy.typing import NDArray

Nodes = NDArray[np.intp]
Scores = NDArray[np.float64]

DAMPING = 0.85


def pagerank(
    sources: Nodes, targets: Nodes, size: int, *, tolerance: float = 1e-9, steps: int = 200
) -> Scores:
    """Return scores that sum to 1. A node without links spreads its score over all nodes."""
    scores = _even(size)
    if not len(sources):
        return scores
    shares = DAMPING / np.maximum(np.bincount(sources, minlength=size), 1)
    for _ in range(steps):
        previous, scores = scores, _carried(scores * shares, sources, targets)
        scores += (1 - scores.sum()) / size
        if np.abs(scores - previous).sum() < tolerance:
            break
    return scores


def hits(
    sources: Nodes, targets: Nodes, size: int, *, tolerance: float = 1e-9, steps: int = 1000
) -> tuple[Scores, Scores]:
    """Return Kleinberg's hub and authority scores. Each sums to 1, and is even without edges."""
    hubs, authorities = _even(size), _even(size)
    if not len(sources):
        return hubs, authorities
    for _ in range(steps):
        authorities = _carried(hubs, sources, targets)
        authorities /= authorities.sum()
        previous, hubs = hubs, _carried(authorities, targets, sources)
        hubs /= hubs.sum()
        if np.abs(hubs - previous).sum() < tolerance:
            break
    return hubs, authorities


def _even(size: int) -> Scores:
    return np.full(size, 1 / max(size, 1))


def _carried(scores: Scores, origins: Nodes, ends: Nodes) -> Scores:
    """For each node, the sum of the scores at the other end of its edges."""
    return np.asarray(np.bincount(ends, scores.take(origins), len(scores)), np.float64)
