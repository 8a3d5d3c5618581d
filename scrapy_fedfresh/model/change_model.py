"""The change model: local evidence and activity, corrected by the network."""

from dataclasses import dataclass, replace

import msgspec
import numpy as np

from scrapy_fedfresh.model import network
from scrapy_fedfresh.model.columns import Bools, Floats, Records, Rows
from scrapy_fedfresh.model.estimator.activity import Activity
from scrapy_fedfresh.model.estimator.cues import PartsState
from scrapy_fedfresh.model.estimator.evidence import Evidence
from scrapy_fedfresh.model.estimator.lifetimes import Lifetimes
from scrapy_fedfresh.model.estimator.list_news import ListNews
from scrapy_fedfresh.model.estimator.notices import are_noticed
from scrapy_fedfresh.model.estimator.stated_dates import StatedDates
from scrapy_fedfresh.model.estimator.trust import Trust, is_hinted
from scrapy_fedfresh.model.network import FEATURES, Estimate, features
from scrapy_fedfresh.model.network.scorer import Scores, score
from scrapy_fedfresh.model.network.training import EXAMPLE, Trainer, loss_and_gradient

HAZARD_BANDS = np.array([0.01, 0.1, 0.3, 0.7, 1.5, 3.0])
RATE_BANDS = np.array([0.3, 2.0, 6.0])  # changes in one revisit interval
# A crawl that believed itself fresh would stop fetching, and never find out otherwise.
LEAST_FACTOR = 0.6
PRIOR_CHANGES = 0.5
CALIBRATION_MEMORY = 20.0  # revisit intervals

REGRET_EXAMPLES = 512
SURPRISE_SIGMAS = 2.5
TRIAL_MARGIN_NATS = 1.0
TRIAL_MARGIN_SHARE = 0.01
# How much of its local correction a node may keep when the shared weights change.
KEPT_SHARES = (0.0, 0.5, 1.0)


@dataclass(frozen=True)
class Parts:
    """Switches for the model's parts, so that the lab can measure what each one earns."""

    rhythm: bool = True
    neighbours: bool = True
    network: bool = True
    reinforcement: bool = False


class Calibration:
    """Corrects the chance of being stale for the fact that the crawler chooses what to fetch.

    Fetches cluster at the ages at which they pay, so a model that fits them can be wrong at every
    other age. Outcomes are therefore tallied apart for each band of predicted hazard and of rate,
    and a page is judged by its own band. Random probes fill the bands that the schedule avoids.
    """

    def __init__(self) -> None:
        #: Changes found, changes expected, and fetches, in each band.
        self.tally = np.zeros((3, (len(HAZARD_BANDS) + 1) * (len(RATE_BANDS) + 1)))
        self.at = 0.0

    def observe(
        self,
        scores: Scores,
        changed: Bools,
        now: float,
        scale_s: float,
        counted: Bools | bool = True,
    ) -> None:
        self.tally *= np.exp(min(self.at - now, 0) / scale_s / CALIBRATION_MEMORY)
        self.at = now
        bands = _bands(scores, scale_s)
        self.tally += [
            np.bincount(bands, x * counted, self.tally.shape[1])
            for x in (changed, 1 - scores.fresh, np.ones(len(bands)))
        ]

    def fresh(self, scores: Scores, scale_s: float) -> Floats:
        shares = (self.tally[:2] + PRIOR_CHANGES) / (self.tally[2] + 2 * PRIOR_CHANGES)
        found, expected = np.log1p(-shares)
        factors = np.maximum(found / expected, LEAST_FACTOR)
        fresh: Floats = np.exp(-scores.hazard * factors[_bands(scores, scale_s)])
        return fresh


def _bands(scores: Scores, scale_s: float) -> Rows:
    by_rate = RATE_BANDS.searchsorted(scores.rate_per_s * scale_s)
    bands: Rows = by_rate * (len(HAZARD_BANDS) + 1) + HAZARD_BANDS.searchsorted(scores.hazard)
    return bands


class ModelState(msgspec.Struct):
    """The model as it is stored. Its network need not be today's."""

    features: tuple[str, ...]
    widths: tuple[int, ...]  # of the inputs and of each layer
    weights: bytes
    shared: bytes
    unshared: int
    scale_s: float
    calibration: tuple[float, list[list[float]]]
    evidence: dict[str, bytes]
    activity: list[tuple[int, float, list[bytes], list[bytes]]]
    trust: list[bytes]
    lifetimes: list[bytes] = msgspec.field(default_factory=lambda: [b"", b"", b""])
    cards: PartsState = ([], [])
    lists: list[bytes] = msgspec.field(default_factory=lambda: [b"", b""])
    dates: list[bytes] = []


class ChangeModel:
    def __init__(self, rng: np.random.Generator, parts: Parts) -> None:
        self.rng = rng
        self.parts = parts
        #: A federation's weights, or else blank ones. No training here moves them.
        self.shared = network.initial_weights()
        #: The weights in use, which are the shared ones plus a correction for this crawl.
        self.weights = self.shared
        self.evidence = Evidence(neighbours=parts.neighbours)
        self.activity = Activity(rhythm=parts.rhythm, bursts=parts.neighbours)
        self.trainer = Trainer(rng, reinforces=parts.reinforcement)
        self.calibration = Calibration()
        self.trust = Trust(self.activity)
        self.dates = StatedDates()
        self.lifetimes = Lifetimes()
        self.lists = ListNews(self.trust)
        self.trains = parts.network
        # The typical time between revisits. It is the model's only sense of time scale.
        self.scale_s = 1.0
        # Whether the last revisits found what the model did not expect.
        self.surprised = False
        self.unshared = 0  # examples since ``adopt``
        self._drained = 0

    def score(self, pages: Records, importance: Floats, at: float, soonest_s: float = 0) -> Scores:
        """Score pages at time ``at``, when the next chance to fetch is ``soonest_s`` later."""
        estimate = self._estimate(pages, at)
        # A fetch is half undone by the time that half as much again has changed.
        undoing_s = np.minimum(estimate.active_s / 2, 1 / estimate.rate_per_s)
        pace = self.activity.pace_ahead(pages["host"], at, undoing_s, soonest_s)
        inputs = features(pages, estimate, at, self.scale_s)
        return self._score(inputs, estimate, importance / pace)

    def fresh(self, pages: Records, scores: Scores, at: float) -> Floats:
        """Return each page's chance of being up to date, corrected for reporting."""
        fresh = self.calibration.fresh(scores, self.scale_s)
        if self.trust:
            factor, chance = self.trust.unheeded(pages)
            fresh = np.minimum(fresh**factor, 1 - chance)
            told_per_s = self.whole_rate_per_s(pages, scores) * self.trust.coverage(pages)
            fresh *= np.exp(-told_per_s * self.trust.unheard_s(pages, at))
        return fresh

    def silent_s(self, pages: Records) -> Floats:
        """Return the time since each page's fetch for which hints show that it has not changed."""
        silent_s = self.trust.silent_s(pages) if self.trust else np.zeros(len(pages))
        if are_noticed(pages):
            return np.maximum(silent_s, self.trust.notices.silent_s(pages))
        return silent_s

    def seen_at(self, pages: Records) -> Floats:
        """Return when each page was last known to be there, by a fetch or by a hint."""
        heard_at = self.trust.heard_at(pages) if self.trust else 0
        return np.asarray(np.maximum(pages["fetched_at"] + pages["told_s"], heard_at))

    def alive(self, pages: Records, at: Floats | float) -> Floats:
        """Return each page's chance of being there."""
        if not self.lifetimes:
            return np.ones(len(pages))
        return self.lifetimes.survival(pages, self.seen_at(pages), at)

    def whole_rate_per_s(self, pages: Records, scores: Scores) -> Floats:
        """Return the rate of all changes. Scores leave out those that hints will tell of."""
        return scores.base_rate_per_s / (self.trust.weigh(pages)[0] if self.trust else 1)

    def unhinted_hazard(self, pages: Records, at: Floats) -> Floats:
        """Return the changes to expect since each page's fetch, whatever its hints say."""
        estimate = self._estimate(pages, at)
        return np.asarray(estimate.rate_per_s * estimate.active_s)

    def observe(
        self,
        pages: Records,
        changed: Bools,
        at: Floats,
        modified_at: Floats,
        stated: Floats | float = 0,
    ) -> Records:
        """Learn from revisits, updating ``pages`` in place. Return the training examples."""
        estimate = self._estimate(pages, at)
        examples = np.empty(len(pages), EXAMPLE)
        examples["features"] = inputs = features(pages, estimate, at, self.scale_s)
        examples["page"], examples["gap_s"] = pages["key"], at - pages["fetched_at"]
        scores = self._score(inputs, estimate, np.ones(len(pages)))
        was_led = is_hinted(pages) | (self.trust.notices.chance(pages) > 0)
        # What a hint foretold says nothing of how well the other pages are judged.
        self.calibration.observe(scores, changed, float(at.max()), self.scale_s, ~was_led)
        examples["hazard"] = hazard = estimate.hazard
        examples["changed"] = changed
        self.trainer.remember(examples)
        self.unshared += len(examples)
        chance = -np.expm1(-hazard)
        spread = np.sqrt(chance @ (1 - chance))
        self.surprised = bool(changed.sum() - chance.sum() > SURPRISE_SIGMAS * spread)
        rates = estimate.rates
        made_at = self.dates.observe(pages, changed, np.broadcast_to(stated, len(pages)))
        modified_at = np.where(made_at > 0, made_at, modified_at)
        if self.trust:
            self.trust.observe(pages, estimate.rate_per_s * estimate.active_s, changed, at)
        if are_noticed(pages):
            self.trust.notices.observe(pages, estimate.rate_per_s * estimate.active_s, changed, at)
        unsaid = estimate.blind * estimate.unnoticed
        # A page that a hint led to is no sample of its host, unless the hint dates the change.
        dated = pages["lastmod"] > 0
        if (fair := dated | ~was_led).any():
            rate_per_s = estimate.rate_per_s * np.where(dated, 1, unsaid)
            unsaid_per_s = estimate.rate_per_s * unsaid * ~was_led
            rates_per_s = rate_per_s[fair], unsaid_per_s[fair], rates.host[fair]
            self.activity.observe(
                pages[fair],
                *rates_per_s,
                changed[fair],
                at[fair],
                modified_at[fair],
                self.scale_s,
            )
        # Where hints tell of each change, a changed page has changed once and no more.
        unsaid_s = estimate.active_s * unsaid
        quiet_s = self.activity.since_change(pages, made_at, at)
        self.evidence.record(
            pages, rates, changed, estimate.usual_s, unsaid_s, quiet_s, at, self.scale_s
        )
        return examples

    def survey_dates(self, pages: Records, each: float, now: float) -> None:
        """Learn from the stated dates of a sample, in which a page stands for ``each``."""
        pages = pages[pages["stated"] > 0]
        self.dates.survey(pages, each, self.scale_s)
        self.activity.survey(pages[self.dates.are_credible(pages["host"])], now, self.scale_s)

    def train(self, *, finish: bool = False) -> None:
        if self.trains:
            weights = self.trainer.train(self.weights, self.shared, finish=finish)
            if np.isfinite(weights).all():
                self.weights = weights

    def update(self) -> tuple[Floats, int, float]:
        """Return a change to the shared weights, the examples since ``adopt``, and the regret.

        The change is trained from the shared weights, so the local correction is no part of it.
        """
        if not (self.trains and self.unshared and self.trainer.seen):
            return np.zeros_like(self.shared), self.unshared, 0.0
        delta, recent = self.trainer.propose(self.shared), self.trainer.newest(REGRET_EXAMPLES)
        own, shared = (loss_and_gradient(w, recent)[0] for w in (self.shared + delta, self.shared))
        return delta, self.unshared, 1 - own / (shared + 1e-12)

    def fork(self, weights: Floats) -> "ChangeModel":
        """Return a model with these weights that has yet to train on the unshared examples."""
        fork = ChangeModel(self.rng.spawn(1)[0], self.parts)
        fork.adopt(weights)
        fork.trainer.remember(self.trainer.newest(self.unshared))
        fork.unshared = fork.trainer.seen
        return fork

    def drain_examples(self) -> Records:
        """Return the examples since the last call, for someone else to train on."""
        examples = self.trainer.newest(self.trainer.seen - self._drained)
        self._drained = self.trainer.seen
        return examples

    def adopt(self, shared: Floats) -> None:
        """Take over a federation's weights."""
        self._rebase(shared)
        self.unshared = 0

    def consider(self, agreed: Floats) -> bool:
        """Use a federation's new weights, unless they fit recent observations clearly worse.

        The weights in use were trained on those very observations, so the rivals are the last
        shared weights and no network at all. Shared weights that now lose to none are dropped.
        """
        blank = network.silenced(self.shared)
        new, old, none = (self.trainer.loss(w, blank) for w in (agreed, self.shared, blank))
        margin = TRIAL_MARGIN_NATS + TRIAL_MARGIN_SHARE * abs(none)
        accepted = new <= min(old, none) + margin
        self._rebase(agreed if accepted else self.shared if old <= none + margin else blank)
        return accepted

    def dump(self) -> ModelState:
        return ModelState(
            features=FEATURES,
            widths=network.WIDTHS,
            weights=self.weights.astype("<f4").tobytes(),
            shared=self.shared.astype("<f4").tobytes(),
            unshared=self.unshared,
            scale_s=self.scale_s,
            calibration=(self.calibration.at, self.calibration.tally.tolist()),
            evidence=self.evidence.dump(),
            activity=self.activity.dump(),
            trust=self.trust.dump(),
            lifetimes=self.lifetimes.dump(),
            cards=self.trust.cues.dump(),
            lists=self.lists.dump(),
            dates=self.dates.dump(),
        )

    def restore(self, state: ModelState, *, recount: bool = True) -> None:
        """Take over a stored model. To ``recount`` is to leave its sums to be added from pages."""
        self.weights, self.shared = (
            network.convert(np.frombuffer(data, "<f4"), state.features, state.widths)
            for data in (state.weights, state.shared)
        )
        self.unshared, self.scale_s = state.unshared, state.scale_s
        self.calibration.at, self.calibration.tally[:] = state.calibration
        self.evidence.restore(state.evidence, recount=recount)
        self.activity.restore(state.activity)
        self.trust.restore(state.trust)
        self.lifetimes.restore(state.lifetimes)
        self.trust.cues.restore(state.cards)
        self.lists.restore(state.lists)
        self.dates.restore(state.dates)

    def _rebase(self, shared: Floats) -> None:
        """Move the local correction to new shared weights, less what they have learned of it."""
        if not np.array_equal(shared, self.shared):
            correction = self.weights - self.shared
            candidates = [shared + share * correction for share in KEPT_SHARES]
            self.weights = min(candidates, key=lambda weights: self.trainer.loss(weights, shared))
            self.shared = shared

    def _score(self, inputs: Floats, estimate: Estimate, importance: Floats) -> Scores:
        base = (estimate.rate_per_s * estimate.blind, estimate.hazard)
        return score(self.weights, inputs, *base, importance, reinforced=self.parts.reinforcement)

    def _estimate(self, pages: Records, at: Floats | float) -> Estimate:
        silent_s = self.silent_s(pages)
        by_date = self.dates.factor(pages, self.scale_s)
        rates = self.evidence.rates(pages, self.scale_s, float(np.max(at)), silent_s, by_date)
        usual_s, active_s = self.activity.since_fetch(pages, at)
        blind, hinted = self.trust.weigh(pages) if self.trust else (1.0, 0.0)
        estimate = Estimate(rates, rates.page * rates.stage, usual_s, active_s, blind, hinted)
        if not are_noticed(pages):
            return estimate
        notices = self.trust.notices
        return replace(
            estimate,
            hinted=np.maximum(hinted, -np.log1p(-notices.chance(pages))),
            unnoticed=1 - notices.coverage(pages) * self._quiet_share(pages, at, active_s),
        )

    def _quiet_share(self, pages: Records, at: Floats | float, active_s: Floats) -> Floats:
        """Return the share of the activity since each page's fetch that notices have covered."""
        told = pages.copy()
        told["fetched_at"] += pages["told_s"]
        later_s = self.activity.since_fetch(told, at)[1]
        told_share = np.maximum(1 - later_s / np.maximum(active_s, 1e-3), 0)
        return np.asarray(told_share * pages["quiet_s"] / np.maximum(pages["told_s"], 1e-3))
