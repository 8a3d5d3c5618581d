"""What pages are worth to the user: the model's scores under the policy's rules."""

import math
from dataclasses import dataclass, replace

import numpy as np

from scrapy_fedfresh.frontier.importance import link_factors, product, weight_factors
from scrapy_fedfresh.frontier.policy import Limits, Policy
from scrapy_fedfresh.frontier.price import Market
from scrapy_fedfresh.graph.pages import Flag, PageTable, are_bare_lists, is_shelved, is_stored
from scrapy_fedfresh.model.change_model import ChangeModel
from scrapy_fedfresh.model.columns import Bools, Floats, Hint, Records, Rows, source_id
from scrapy_fedfresh.model.network.scorer import Scores

SAMPLE = 2048
# Pages are scored this many at a time, which bounds the memory that it takes.
CHUNK = 8192
# A response of this size costs as much again as the request itself.
REQUEST_BYTES = 100_000
# Finding that a page has gone is worth this share of a revisit interval of fresh time.
DEATH_WORTH = 0.002
LIKELY_GONE = 0.25
# Before a page has shown any change, its rate is as well known as after this many.
PRIOR_SHAPE = 0.9
# A list that is read for its cards matters through its pages, and hardly counts by itself.
POLLED_WEIGHT = 1e-6
# A page that a run has fetched counts as fresh for this long, or this share of the runs' gap.
MOMENT_S, MOMENT_SHARE = 3600.0, 0.05


@dataclass(frozen=True)
class Outlook:
    """A sample of the stored pages, from which freshness can be projected."""

    at: float
    fresh: Floats
    rate_per_s: Floats
    weight: Floats

    def freshness(self, at: float) -> float | None:
        if not len(self.fresh):
            return None
        fresh = self.fresh * np.exp(-self.rate_per_s * max(at - self.at, 0))
        return float(np.average(fresh, weights=self.weight))


class Scorer:
    def __init__(self, policy: Policy, pages: PageTable, model: ChangeModel) -> None:
        self.policy = policy
        self.pages = pages
        self.model = model
        self.limits = Limits(policy)
        self.run_began_at = math.inf  # if it is a single run
        self.has_notices = False

    @property
    def run_gap_s(self) -> float:
        return self.limits.run_gap_s

    @run_gap_s.setter
    def run_gap_s(self, gap_s: float) -> None:
        self.limits.run_gap_s = gap_s

    def stored(self) -> Rows:
        return np.arange(len(self.pages), dtype=np.uint32)[is_stored(self.pages["flags"])]

    def weight(self, pages: Records) -> Floats:
        """Return each page's share in the crawl's freshness, which counts items if it has any."""
        weight = product(weight_factors(pages, self.limits)) * (1.0 + pages["more_items"])
        is_aside = self._are_left_to_polling(pages) | is_shelved(pages["flags"])
        if (has_items := pages["flags"] & Flag.HAS_ITEMS > 0).any():
            is_aside |= ~has_items
        return np.where(is_aside, POLLED_WEIGHT, weight)

    def importance(self, pages: Records) -> Floats:
        return product(weight_factors(pages, self.limits) | link_factors(pages))

    def sample(self) -> tuple[Records, float]:
        """Return some stored pages, and how many each stands for."""
        rows = self.stored()
        pages = self.pages.take(rows[:: len(rows) // SAMPLE + 1])
        return pages, len(rows) / max(len(pages), 1)

    def rescale(self, now: float) -> None:
        """Set the model's time scale to the typical time between revisits."""
        pages, each = self.sample()
        if not len(pages):
            return
        self.count_silence()
        if self.policy.budget and self.policy.target is None:
            rate_per_s = self.policy.budget.rate_per_s * self.pages.share
            interval_s = round(each * self.alive(pages, now).sum() + 0.01) / rate_per_s
        else:
            interval_s = float(np.mean(now - pages["fetched_at"]))
            # Age alone must not stretch the scale, or not looking would make pages seem quiet.
            if len(gaps_s := self.model.trainer.newest(256)["gap_s"]):
                interval_s = min(interval_s, float(np.median(gaps_s)))
        self.model.scale_s = max(interval_s, self.policy.min_interval_s, self.run_gap_s, 0.1)
        self.model.survey_dates(pages, each, now)

    def count_silence(self) -> None:
        """Have the time for which hints vouch count as evidence of pages' rates."""
        if self.model.trust or self.has_notices:
            rows = np.flatnonzero(
                (self.pages["hint"] & Hint.VOUCHED > 0) | (self.pages["told_s"] > 0)
            )
            step = len(rows) // CHUNK + 1
            pages = self.pages.take(rows[::step])
            pages = pages[is_stored(pages["flags"])]
            self.model.evidence.count_silence(pages, step * self.model.silent_s(pages))

    def score(self, pages: Records, now: float) -> Scores:
        importance = self.importance(pages)
        scores = self.model.score(pages, importance, now, self.run_gap_s)
        value_s = scores.value_s * _allowing_for_doubt(scores.hazard, pages["changes"])
        if self.model.lifetimes:  # a fetch serves only while the page is there
            serves_s = np.minimum(now - pages["fetched_at"], 1 / scores.rate_per_s)
            alive = self.alive(pages, now + serves_s / 2)
            death_s = DEATH_WORTH * self.model.scale_s * importance
            value_s = alive * value_s + (1 - self.alive(pages, now)) * death_s
        return replace(scores, value_s=value_s)

    def alive(self, pages: Records, at: float) -> Floats:
        """Return the chance that each page is there, as far as plans go by it.

        Without a budget, finding that a page has gone is worth as much as finding a change.
        """
        return self.model.alive(pages, at) + 1e-9 if self.policy.budget else np.ones(len(pages))

    def may_lapse(self, pages: Records, now: float) -> Bools:
        """Say which pages have likely gone, and must not take the budget at the default limit."""
        is_default = self.limits.longest_s(pages) >= Policy.max_interval_s
        is_resting = (pages["flags"] & Flag.FETCHED > 0) & (pages["reasons"] == 0)
        is_resting &= pages["failures"] == 0
        lapses: Bools = is_default & is_resting & (self.alive(pages, now) < LIKELY_GONE)
        return lapses

    def worth_s(self, pages: Records, value_s: Floats) -> Floats:
        """Return the reward α·ΔF − β·B, scaled to seconds of fresh time."""
        cost = 1 + pages["size_bytes"] / REQUEST_BYTES
        price_s = self.policy.beta / self.policy.alpha * self.model.scale_s
        worth_s: Floats = np.maximum(value_s, 1e-30) - price_s * cost
        return worth_s

    def eligible(self, pages: Records, now: float) -> Bools:
        rule = pages["rule"]
        rested_at = pages["fetched_at"] + self.limits.min_interval_s[rule]
        eligible: Bools = is_stored(pages["flags"]) & self.limits.revisit[rule]
        eligible &= np.maximum(rested_at, pages["retry_at"]) <= now
        eligible &= ~(self._are_left_to_polling(pages) | is_shelved(pages["flags"]))
        return eligible

    def outlook(self, now: float, sample: Records | None = None) -> Outlook:
        pages = self.sample()[0] if sample is None else sample
        if not len(pages):
            return Outlook(now, np.empty(0), np.empty(0), np.empty(0))
        scores = self.score(pages, now)
        # Before the first revisit there is no pace to project from.
        rate_per_s = pages["revisits"].any() * self.model.whole_rate_per_s(pages, scores)
        weight = self.weight(pages) * (self.model.alive(pages, now) + 1e-9)
        # The model's sense of time is too coarse for the minutes that a run takes.
        moment_s = min(MOMENT_S, MOMENT_SHARE * (self.run_gap_s or math.inf))
        is_just_seen = pages["fetched_at"] >= max(self.run_began_at, now - moment_s)
        fresh = np.where(is_just_seen, 1, self.model.fresh(pages, scores, now))
        return Outlook(now, fresh, rate_per_s, weight)

    def market(self, now: float) -> Market | None:
        """Describe the pages that may be revisited."""
        pages, each = self.sample()
        pages = pages[self.limits.revisit[pages["rule"]]]
        if not len(pages):
            return None
        scores, alive = self.score(pages, now), self.alive(pages, now)
        weight, trust = self.weight(pages) * alive, self.model.trust
        told = float(np.mean(trust.coverage(pages) * trust.credit(pages).proven)) if trust else 0.0
        return Market(
            scores.rate_per_s,
            self.importance(pages) * alive,
            np.maximum(self.limits.min_interval_s[pages["rule"]], self.run_gap_s),
            np.maximum(self.limits.longest_s(pages), self.run_gap_s),
            pages=each * len(pages),
            fresh_now=float(np.average(self.model.fresh(pages, scores, now), weights=weight)),
            known_for_s=now - float(pages["born_at"].min()),
            changes_found=float(self.model.calibration.tally[0].sum()),
            weight=weight,
            share=self.pages.share,
            told=told,
        )

    def _are_left_to_polling(self, pages: Records) -> Bools:
        if (polled := are_bare_lists(pages)).any():
            polled[polled] = self.model.lists.are_polled(source_id(pages["key"][polled]))
        return polled


def _allowing_for_doubt(hazard: Floats, changes: Floats) -> Floats:
    """Return a factor on the crawl value, for a rate that is gamma-distributed and not known.

    A page that is thought too fast to follow may be slow after all, so its value goes on growing
    with its age. The less is known of pages, the closer the schedule comes to even spacing.
    """
    hazard, shape = np.maximum(hazard, 0.01), PRIOR_SHAPE + changes.astype(float)
    log_base = np.log1p(hazard / shape)
    slope = np.where(np.abs(1 - shape) < 1e-6, 1e-6, 1 - shape)
    unsure = shape * np.expm1(slope * log_base) / slope - hazard * np.exp(-shape * log_base)
    return np.asarray(unsure / (-np.expm1(-hazard) - hazard * np.exp(-hazard)))
