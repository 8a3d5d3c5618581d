"""When to read each source of hints again."""

import numpy as np

from scrapy_fedfresh.frontier.scoring import Scorer
from scrapy_fedfresh.graph.pages import START
from scrapy_fedfresh.model.columns import Floats, Hint, Records, source_id
from scrapy_fedfresh.model.estimator.evidence import Groups
from scrapy_fedfresh.model.estimator.trust import USEFUL_COVERAGE, Credit, is_left_to_index

# Reading perfect hints may take this share of what a budget has left after the changed pages.
BUDGET_SHARE = 0.5
LEAST_SPARE = 0.1
# As changed pages go from one share of the budget to the other, reads become too rare to wait for.
STRAINING_LOADS = (0.4, 0.8)
POLLS_PER_INTERVAL = 32
LEAST_POLLS_PER_INTERVAL = 4  # where a target would allow fewer
OFTEN_ENOUGH_S = 3600.0
# Even a source that lies is read once in this many revisit intervals, in case it has mended.
SLOWEST_INTERVALS = 4
LEAST_BUDGET_SHARE = 0.01
INDEX_DEPTH = 3
# A list is read when it is expected to have this much news. Being right comes before a fetch.
WORTH_READING = 0.03
# Reads are spaced by a host's activity, and by the wall's clock for this share.
WALL_SHARE = 0.3
_STRETCHES = np.linspace(0, 1 / WALL_SHARE, 21)[1:]


class Polling:
    """Reading a source every Δ leaves its pages stale for ΛΔ/2, if they change Λ times a second.

    So the best pace for a given number of reads is in proportion to the square root of Λ.
    """

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._model = scorer.model
        self._paces = Groups([("interval_s", "<f8")])
        self.repace_at = -np.inf

    def schedule(self, sources: Records) -> Floats:
        """Decide when to read these fetched sources next. A new one calls for a ``repace``."""
        due_at = np.full(len(sources), np.inf)
        lists = sources["hint"] & Hint.SOURCE == 0
        if not lists.all():
            due_at[~lists] = self._paced_at(sources[~lists])
        # A single run reads every list anyway.
        polled = lists & self._model.lists.are_polled(source_id(sources["key"]))
        if self._scorer.policy.continuous and polled.any():
            due_at[polled] = self._list_due_at(sources[polled])
        return due_at

    def expected_news(self, sources: Records, now: float) -> Floats:
        rate_per_s = self._model.lists.rate_per_s(source_id(sources["key"]), self._usual_s)
        news = rate_per_s * (now - sources["fetched_at"])
        return np.where(sources["hint"] & Hint.SOURCE, np.inf, news)

    @property
    def _usual_s(self) -> float:
        once = not self._scorer.policy.continuous
        return max(self._scorer.run_gap_s if once else self._model.scale_s, 0.1)

    def _list_due_at(self, lists: Records) -> Floats:
        ids, fetched_at = source_id(lists["key"]), lists["fetched_at"]
        quiet_s = WORTH_READING / self._model.lists.rate_per_s(ids, self._usual_s)
        wait_s = _in_step_s(lists, np.maximum(quiet_s, self._paced_at(lists) - fetched_at))
        shortest_s = self._scorer.limits.min_interval_s[lists["rule"]]
        return np.asarray(fetched_at + np.maximum(wait_s, shortest_s))

    def _credit(self, sources: Records) -> Credit:
        """Judge each source by its dates or versions, and each list by its cards."""
        tellers = sources.copy()
        tellers["source"] = source_id(sources["key"])
        tellers["channel"] = self._model.lists.channel(tellers["source"])
        return self._model.trust.credit(tellers)

    def _paced_at(self, sources: Records) -> Floats:
        scorer, ids = self._scorer, source_id(sources["key"])
        coverage = self._credit(sources).coverage
        if scorer.policy.continuous:
            places = self._paces.index(ids)
            interval_s = self._paces["interval_s"].take(places)
            if not interval_s.all():
                self.repace_at = -np.inf
            shortest_s = scorer.limits.min_interval_s[sources["rule"]]
            usual_s = np.maximum(interval_s, shortest_s)
            interval_s = np.maximum(self._in_rhythm_s(sources, interval_s), shortest_s)
        else:
            usual_s = np.full(len(sources), max(scorer.run_gap_s, 1))
            wanted = (coverage >= USEFUL_COVERAGE) | (sources["parent"] == START)
            wanted |= is_left_to_index(sources) & self._model.trust.doubts(ids)
            interval_s = np.where(wanted, 0, SLOWEST_INTERVALS * usual_s)
        # A sitemap that its index dates can wait for that date to move.
        dated = is_left_to_index(sources) & (sources["parent"] != START)
        dated &= ~self._model.trust.doubts(ids)
        interval_s = np.maximum(interval_s, dated * usual_s / (1 - coverage))
        due_at: Floats = np.where(interval_s > 0, sources["fetched_at"] + interval_s, 0)
        return due_at

    def repace(self, sources: Records, now: float) -> None:
        """Share out a continuous crawl's reads among all its sources."""
        policy = self._scorer.policy
        self.repace_at = np.inf
        if not policy.continuous:
            return
        self._scorer.rescale(now)
        scale_s = self._model.scale_s
        self.repace_at = now + max(scale_s / 4, 0.25 + len(self._scorer.pages) / 100_000)
        if not len(sources):
            return
        pages, each = self._scorer.sample()
        whole_per_s, weight = self._whole_per_s(pages, now), each * self._scorer.weight(pages)
        told_per_s = whole_per_s * self._model.lists.hoped_coverage(pages)
        rate_per_s = _by_source(sources, pages, weight * told_per_s)
        urge = np.sqrt(rate_per_s + 1e-30)
        interval_s = np.full(len(sources), min(scale_s / POLLS_PER_INTERVAL, OFTEN_ENOUGH_S))
        lists = sources["hint"] & Hint.SOURCE == 0
        # Cards are tested by early fetches, whose short gaps shrink the scale for a long time.
        age_s = np.mean(now - pages["fetched_at"]) if len(pages) else 0
        usual_s = np.maximum(scale_s, age_s * lists * (policy.target is not None))
        if policy.budget:
            credit = self._credit(sources)
            merit = np.average(credit.coverage**2 * credit.proven, weights=urge)
            load = each * told_per_s.sum() / policy.budget.rate_per_s
            self._model.trust.strain = float(np.interp(load, STRAINING_LOADS, (0, 1)))
            spare_per_s = max(1 - load, LEAST_SPARE) * policy.budget.rate_per_s
            # By the same rule, lists vie with the fetches that look for what hints leave unsaid.
            listed = urge[lists].sum()
            unsaid = np.sqrt(each * weight * (whole_per_s - told_per_s)).sum()
            share = max(BUDGET_SHARE * merit, listed / (listed + unsaid + 1e-30))
            reads_per_s = min(share, BUDGET_SHARE) * spare_per_s + 1e-30
            interval_s = np.maximum(interval_s, urge.sum() / urge / reads_per_s)
        if policy.target is not None:  # half of the staleness that it allows
            allowed = (1 - policy.target) * weight.sum()
            enough_s = np.minimum(allowed / urge / urge.sum(), usual_s / LEAST_POLLS_PER_INTERVAL)
            interval_s = np.maximum(interval_s, enough_s)
        slowest_s = SLOWEST_INTERVALS * usual_s
        if policy.budget:
            cheap_s = len(sources) / LEAST_BUDGET_SHARE / policy.budget.rate_per_s
            slowest_s = np.maximum(slowest_s, cheap_s)
        elif not rate_per_s.any():
            slowest_s = np.maximum(slowest_s, SLOWEST_INTERVALS * age_s)
        interval_s[rate_per_s == 0] = np.inf
        places = self._paces.index(source_id(sources["key"]))
        self._paces["interval_s"][places] = np.minimum(interval_s, slowest_s)

    def _in_rhythm_s(self, sources: Records, interval_s: Floats) -> Floats:
        """Shorten intervals in a host's busy hours, and stretch them in its quiet ones."""
        if not self._model.activity.has_rhythm:
            return interval_s
        waits_s = interval_s[:, None] * _STRETCHES
        starts = np.empty(waits_s.size, [("host", "<u4"), ("fetched_at", "<f8")])
        starts[:] = sources[["host", "fetched_at"]].repeat(len(_STRETCHES))
        active_s, _ = self._model.activity.since_fetch(
            starts, starts["fetched_at"] + waits_s.ravel()
        )
        passed_s = WALL_SHARE * waits_s + (1 - WALL_SHARE) * active_s.reshape(waits_s.shape)
        steps = np.count_nonzero(passed_s < 0.99 * interval_s[:, None], axis=1)
        return np.asarray(interval_s * _STRETCHES.take(steps, mode="clip"))

    def _whole_per_s(self, pages: Records, now: float) -> Floats:
        if not len(pages):
            return np.zeros(0)
        return self._model.whole_rate_per_s(pages, self._scorer.score(pages, now))


def _in_step_s(lists: Records, wait_s: Floats) -> Floats:
    """Round waits so that a host's lists are read together.

    Entries shift from one list page to the next, and nothing vouches for them in between.
    """
    step_s = 2 ** np.round(np.log2(wait_s))
    since_step_s = (lists["fetched_at"] + lists["host"] + step_s / 2) % step_s - step_s / 2
    return np.asarray(step_s - since_step_s)


def _by_source(sources: Records, pages: Records, told_per_s: Floats) -> Floats:
    """Add up a sample's changes under the sources that tell of them."""
    groups = Groups([("rate_per_s", "<f8")])
    groups.add("rate_per_s", groups.index(pages["source"]), told_per_s)
    groups.index(np.append(source_id(sources["key"]), sources["source"]))
    own, index = groups.index(source_id(sources["key"])), groups.index(sources["source"])
    rate_per_s = passed = groups["rate_per_s"].take(own)
    for _ in range(INDEX_DEPTH):  # an index tells of all that its sitemaps do
        passed = np.bincount(index, passed, len(groups.records)).take(own)
        rate_per_s = rate_per_s + passed
    # The sample may hold none of a small source's pages.
    return np.asarray(rate_per_s + rate_per_s.sum() / max(len(pages), 1))
