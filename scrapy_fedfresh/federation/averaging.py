"""Federated averaging (McMahan et al. 2017), as a sum that can be taken under masks.

An update's length grows with its node's traffic, so each node adds a direction of length 1, and
the step takes the geometric mean of the lengths. A busy node then steers no more than a quiet one,
and its update stands out of the sum no more.

The sum is of integers modulo 2**24, in which masks cancel exactly.
"""

import secrets
import struct
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from scrapy_fedfresh.federation.messages import LocalError, PeerError
from scrapy_fedfresh.federation.pacing import Revisits
from scrapy_fedfresh.model.columns import Floats
from scrapy_fedfresh.model.network import SIZE

# No update, and so no average of updates, moves the weights further than this.
MOST_NORM = 2.0
# Lengths count down to MOST_NORM / e**_LOG_RANGE, so that no node can bring a step to nothing.
_LOG_RANGE = 6.0

# Arithmetic wraps at 2**32, a multiple of the modulus, and packing drops the top byte.
Residues = NDArray[np.uint32]

BITS = 24
LENGTH = SIZE + 2
VECTOR_BYTES = LENGTH * BITS // 8
MOST_TERMS = 255
_LARGEST_SUM = (1 << BITS - 1) - 1
_STEP_LEVELS = 2**15 - 1


@dataclass(frozen=True)
class Update:
    """What a node has learned from the revisits that it has not shared yet."""

    delta: Floats
    examples: int
    # How much of the node's loss its own training removed, from 0 to 1.
    # The worse the shared model serves a node, the more say the node has.
    regret: float = 0.0


def contribution(update: Update) -> Floats:
    """Return the update's direction, its log length and 1, all times a weight from ½ to 1."""
    delta = update.delta.astype(float)
    length = float(np.linalg.norm(delta))
    if not (length and update.examples):
        return np.zeros(LENGTH)
    shortness = np.clip(np.log(MOST_NORM / length) / _LOG_RANGE, 0, 1)
    weight = (1 + min(max(4 * update.regret, 0), 1)) / 2
    return np.asarray(np.append(delta / length, [shortness, 1]) * weight)


def average(weights: Floats, total: Floats) -> Floats:
    """Move the shared weights by the sum of the nodes' contributions."""
    if total[-1] <= 0:
        return weights
    direction, shortness = total[:-2] / total[-1], np.clip(total[-2] / total[-1], 0, 1)
    length = MOST_NORM * np.exp(-_LOG_RANGE * shortness)
    step = direction * length / max(float(np.linalg.norm(direction)), 1)
    moved: Floats = (weights + step).astype(np.float32)
    return moved


class Learner(Protocol):
    """What a member needs from its node."""

    def revisits(self) -> Revisits: ...

    def update(self, agreed: Floats) -> Update:
        """Return what the node's new revisits teach, as a change to the agreed weights."""

    def spend(self) -> None:
        """Never offer those revisits again, even after a crash. They may be about to be summed."""

    def agree(self, weights: Floats, number: int, digest: str, record: bytes) -> None:
        """Take a verified checkpoint. ``record`` is for ``Member`` to start from next time."""


def resolution(terms: int) -> float:
    """Return the finest unit in which a sum of this many contributions cannot overflow."""
    if not 1 <= terms <= MOST_TERMS:
        raise LocalError(f"there is no headroom for a sum of {terms} vectors")
    return MOST_NORM / (_LARGEST_SUM // terms - 1)


def quantise(values: Floats, terms: int) -> Residues:
    """Clip, then round up or down at random so that the error has no bias."""
    if not np.isfinite(values).all():
        raise LocalError("cannot quantise a vector that is not finite")
    units = np.clip(values.astype(float), -MOST_NORM, MOST_NORM) / resolution(terms)
    noise = np.random.default_rng(secrets.randbits(128)).random(len(values))
    residues: Residues = np.floor(units + noise).astype(np.int32).view(np.uint32)
    return residues


def dequantise(total: Residues, terms: int) -> Floats:
    spare = 32 - BITS
    return np.asarray(((total << spare).view(np.int32) >> spare) * resolution(terms))


def pack(vector: Residues) -> bytes:
    return vector.astype("<u4").view(np.uint8).reshape(-1, 4)[:, : BITS // 8].tobytes()


def unpack(data: bytes) -> Residues:
    if len(data) != VECTOR_BYTES:
        raise PeerError("a vector has the wrong length")
    padded = np.zeros((LENGTH, 4), np.uint8)
    padded[:, : BITS // 8] = np.frombuffer(data, np.uint8).reshape(LENGTH, -1)
    return padded.view("<u4").ravel().astype(np.uint32)


def pack_step(step: Floats) -> bytes:
    """Write a change to the weights in 16 bits a value, rounded towards zero to keep its bound."""
    unit = float(np.abs(step).max()) / _STEP_LEVELS or 1.0
    return struct.pack("<d", unit) + np.trunc(step / unit).astype("<i2").tobytes()


def unpack_step(data: bytes) -> Floats:
    if len(data) != 8 + 2 * SIZE:
        raise PeerError("the proposed step has the wrong length")
    (unit,) = struct.unpack_from("<d", data)
    levels = np.frombuffer(data, "<i2", offset=8).astype(float)
    # The slack is for float32 weights, whose rounding can carry a clipped step past the bound.
    if not (0 < unit <= 1 and np.linalg.norm(levels) * unit <= MOST_NORM * (1 + 1e-5)):
        raise PeerError("the proposed step is larger than any average can be")
    return np.asarray(levels * unit)
