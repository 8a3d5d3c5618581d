"""Fitting the network to what revisits found. Each loss comes with its slope at an output."""

import numpy as np

from scrapy_fedfresh.model import network
from scrapy_fedfresh.model.columns import Floats, Records, Rows
from scrapy_fedfresh.model.network import FEATURES
from scrapy_fedfresh.model.network.scorer import mean_freshness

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

MEMORY = 20_000
BATCH = 256
EXAMPLES_PER_STEP = 64
MOST_STEPS_AT_ONCE = 16
LEARNING_RATE = 1e-3
# Pulls the outputs towards the shared network's, as this many revisits that agreed with it would.
CAUTION_EXAMPLES = 200.0
# An update for a federation is trained afresh. Rounds are few, so each goes a long way.
UPDATE_STEPS = 32
UPDATE_LEARNING_RATE = 0.3
# Keeps shared weights small, which costs fit on the sites that trained them and gains it on others.
WEIGHT_DECAY = 1e-3
TRIAL_EXAMPLES = 4096
_PAGE_SLOTS = 2**16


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


def _hazard(correction: Floats, examples: Records) -> Floats:
    return np.asarray(np.clip(examples["hazard"] * np.exp(correction, dtype=float), 1e-12, 60))


def loss_and_gradient(
    weights: Floats,
    examples: Records,
    caution: float = 0.0,
    targets: tuple[Floats, Floats] | None = None,
    anchor: Floats | None = None,
) -> tuple[float, Floats]:
    """Return the mean loss and its gradient. ``targets`` are from ``temporal_targets``.

    ``caution`` pulls the outputs towards those of the weights ``anchor``, or else towards zero.
    """
    values = network.forward(weights, examples["features"].astype(weights.dtype))
    outputs = values[-1]
    strayed = outputs if anchor is None else outputs - network.forward(anchor, values[0])[-1]
    loss, slope = caution / 2 * strayed**2, caution * strayed
    parts = [censored_loss(outputs[:, 0], examples)]
    if targets:
        parts.append(advantage_loss(outputs[:, 1], *targets))
    for head, (head_loss, head_slope) in enumerate(parts):
        loss[:, head] += head_loss
        slope[:, head] += head_slope
    return float(loss.sum()) / len(examples), network.backward(
        weights, values, slope / len(examples)
    )


class Trainer:
    """Adam over a ring of recent examples, at a fixed cost for each new one."""

    def __init__(self, rng: np.random.Generator, *, reinforces: bool = False) -> None:
        self._rng = rng
        self._reinforces = reinforces
        self._ring = np.zeros(MEMORY, EXAMPLE)
        self._successors = np.full(MEMORY, -1, np.int32)
        self._latest = np.zeros(_PAGE_SLOTS, np.int32)  # where each page's last example may be
        self.seen = 0
        self._untrained = 0
        self._steps = 0
        self._mean: Floats = np.zeros(network.SIZE, np.float32)
        self._square: Floats = np.zeros(network.SIZE, np.float32)

    @property
    def examples(self) -> Records:
        return self._ring[: self.seen]

    @property
    def behind(self) -> bool:
        """Whether new examples have earned a step that has not been taken."""
        return self._untrained >= EXAMPLES_PER_STEP

    def newest(self, count: int) -> Records:
        count = min(count, self.seen, MEMORY)
        return self._ring.take(np.arange(self.seen - count, self.seen) % MEMORY)

    def remember(self, examples: Records, *, trained: bool = False) -> None:
        examples = examples[-MEMORY:]
        places = (self.seen + np.arange(len(examples))) % MEMORY
        if self._reinforces:
            self._chain(examples["page"], places)
        self._ring.put(places, examples)
        self.seen += len(examples)
        if not trained:
            self._untrained += len(examples)

    def loss(self, weights: Floats, judge: Floats) -> float:
        """Return the total loss on the newest examples. ``judge`` sets the temporal targets."""
        places = np.arange(max(self.seen - TRIAL_EXAMPLES, 0), self.seen) % MEMORY
        if not len(places):
            return 0.0
        batch = self._ring.take(places)
        targets = self._targets(judge, batch, places) if self._reinforces else None
        return len(places) * loss_and_gradient(weights, batch, targets=targets)[0]

    def train(
        self, weights: Floats, anchor: Floats | None = None, *, finish: bool = False
    ) -> Floats:
        """Take the steps that new examples have earned. ``weights`` is left as it was."""
        earned = (self._untrained + finish * (EXAMPLES_PER_STEP - 1)) // EXAMPLES_PER_STEP
        steps = min(earned, MOST_STEPS_AT_ONCE)
        self._untrained = max(0, self._untrained - steps * EXAMPLES_PER_STEP)
        for _ in range(steps):
            caution = CAUTION_EXAMPLES / len(self.examples)
            weights = weights - self._step(self._gradient(weights, caution, anchor))
        return weights

    def propose(self, shared: Floats) -> Floats:
        """Return the change that the examples call for in a federation's weights.

        It takes plain, clipped steps, whose average over sites is truer than that of Adam's.
        """
        # A quiet site's gradients are small, and it has as much to teach as a busy one.
        gain = float(self.examples["changed"].mean() + 0.01) ** -0.5
        weights = shared
        for _ in range(UPDATE_STEPS):
            gradient = gain * self._gradient(weights) + WEIGHT_DECAY * weights
            length = max(float(np.linalg.norm(gradient)), 1)
            weights = weights - UPDATE_LEARNING_RATE / length * gradient
        return weights - shared

    def _gradient(
        self, weights: Floats, caution: float = 0.0, anchor: Floats | None = None
    ) -> Floats:
        places = self._rng.integers(len(self.examples), size=BATCH)
        batch = self._ring.take(places)
        targets = self._targets(weights, batch, places) if self._reinforces else None
        return loss_and_gradient(weights, batch, caution, targets, anchor)[1]

    def _chain(self, pages: Rows, places: Rows) -> None:
        """Link each page's previous example to its new one."""
        order = np.argsort(pages, kind="stable")
        pages, places = pages[order], places[order]
        previous = self._latest[pages % _PAGE_SLOTS]
        known = self._ring["page"][previous] == pages
        self._successors[previous[known][::-1]] = places[known][::-1]
        self._successors[places] = np.append(np.where(pages[1:] == pages[:-1], places[1:], -1), -1)[
            : len(places)
        ]
        self._latest[pages % _PAGE_SLOTS] = places

    def _targets(self, weights: Floats, batch: Records, places: Rows) -> tuple[Floats, Floats]:
        successors = self._ring.take(self._successors[places])
        inputs = np.concatenate([batch["features"], successors["features"]], dtype=np.float32)
        outputs, next_outputs = np.split(network.forward(weights, inputs)[-1], 2)
        expected, target = temporal_targets(outputs, batch, next_outputs, successors)
        followed = self._successors[places] >= 0
        return followed * expected, followed * target

    def _step(self, gradient: Floats) -> Floats:
        self._steps += 1
        self._mean = 0.9 * self._mean + 0.1 * gradient
        self._square = 0.999 * self._square + 0.001 * gradient**2
        size = LEARNING_RATE * (1 - 0.999**self._steps) ** 0.5 / (1 - 0.9**self._steps)
        step: Floats = size * self._mean / (np.sqrt(self._square) + 1e-6)
        return step
