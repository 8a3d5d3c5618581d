"""Plans a single run, from what earlier runs say of the time until the next."""

import math
from collections.abc import Callable
from statistics import median

import numpy as np

from scrapy_fedfresh.frontier.outcomes import is_owed
from scrapy_fedfresh.frontier.planner import Planner, draw, first_of_each, probe_odds
from scrapy_fedfresh.frontier.price import Pacer, reachable
from scrapy_fedfresh.frontier.queues import (
    DROPPED,
    FIRST,
    IDLE,
    QUEUED,
    VISITED,
    FreeSlots,
    HostQueues,
    PageStates,
)
from scrapy_fedfresh.frontier.scoring import CHUNK, Scorer
from scrapy_fedfresh.graph.pages import Flag, is_stored, parts
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.model.columns import Bools, Floats, Records, Rows
from scrapy_fedfresh.model.estimator.trust import is_left_to_index
from scrapy_fedfresh.model.network.scorer import mean_freshness

# Hosts take turns within a level of the plan. Each level costs some 250 bytes for each host.
LEVELS, LEVELS_OF_LONG_PLAN = 16, 4
LONG_PLAN = 100_000
OPENING_FROM_CHUNKS = 8
OPENING_SHARE = 0.25
# A target is an average, which many quiet pages would let a few busy ones fall far below. So a run
# also fetches each page whose chance of being out of date is this many times what it allows.
MOST_STALE = 1.75
# The member of a federation that runs first would make all the checks. So each makes this share of
# what the others do, but no more than that share of what it would need alone.
DUTY_SHARE, MOST_DUTY = 0.9, 0.5


class OncePlanner(Planner):
    """A run visits no page twice, and cannot wait for tokens. So it begins with the sources and
    the start pages, and keeps half of its budget for the new pages that they may find.
    """

    after_visit = VISITED
    saved_share = 0.0

    def __init__(
        self, scorer: Scorer, pacer: Pacer, states: PageStates, holds: Callable[[int], bool]
    ) -> None:
        super().__init__(scorer, pacer, states, holds)
        self._plan: Rows | None = None
        self._planned = HostQueues()  # the part of the plan that can be paid for
        self._opened = False  # the run's first revisits have been chosen
        self._unplanned_s = 0.0
        self._reads_left = math.inf
        self._kept_for_new = 0.0
        self._starts: list[int] = []  # yet to be queued
        self._queued_starts: set[int] = set()
        self._finding: set[int] = set()  # leased pages that are likely to find new ones

    def begin(self, now: float, tokens: float, *, joining: bool) -> None:
        states, budget = self._states, self._scorer.policy.budget
        self.run_times = self.run_times if joining else [*self.run_times[-8:], now]
        gaps_s = np.diff(self.run_times).tolist() or [0.0]
        self._scorer.run_gap_s = float(max(median(gaps_s), 0))
        self._scorer.run_began_at = now
        self._unplanned_s = max(gaps_s[-1], 0)
        self._kept_for_new = tokens // 2 if budget else 0
        self._reads_left = self._kept_for_new if budget else math.inf
        # The lab keeps one frontier for many runs.
        self._plan, self._opened = None, False
        self._planned, states.sources, states.new, states.due = (HostQueues() for _ in range(4))
        self.unread.clear()
        is_outdated = ~states.among(IDLE) | bool(self._scorer.limits.field_ages)  # by the new gap
        states.rest(np.flatnonzero(is_outdated & ~states.among(DROPPED)))
        if self._model.trust:
            # Sources must not take the only token of every run.
            self._reads_left = self._reads_left or self._model.rng.integers(2).item()
            states.repace(now)

    def start_from(self, row: int) -> None:
        self._starts.append(row)

    def admit_readings(self, count: int) -> int:
        admitted = int(min(self._reads_left, count))
        self._reads_left -= admitted
        return admitted

    def admit_sources(self, rows: Rows) -> int:
        first = rows[: self.admit_readings(len(rows))]
        hosts = self._scorer.pages["host"][first]
        self.unread.update(zip(first.tolist(), hosts.tolist(), strict=True))
        return len(first)

    def new_until_read(self, slots: FreeSlots) -> float | None:
        is_unread = not slots.closed.issuperset(self.unread.values())
        if is_unread or self._states.is_source_away or self._states.own.is_awaited(slots):
            return self._kept_for_new if self._scorer.policy.budget else math.inf
        return None

    def prepare(self, now: float, tokens: float, slots: FreeSlots) -> None:
        if self._starts:
            self._queue_starts(tokens)
        if not self._planned.waits_for(slots):
            self._queue_revisits(now, tokens)

    def choose(self, now: float, most: int, tokens: float, slots: FreeSlots) -> list[int]:
        kept = max(0, self._kept_for_new) if self._finding else 0
        most = int(max(0, min(most, tokens - kept)))
        rows = self._states.lease(self._planned, most, slots, self._holds)
        self.leased(rows, new=False)
        return rows

    def leased(self, rows: list[int], *, new: bool) -> None:
        self._finding.update(rows if new else self._queued_starts.intersection(rows))
        reasons = self._scorer.pages["reasons"]
        self._finding.update(row for row in rows if int(reasons[row]) & Reason.LIST)
        self._kept_for_new -= new * len(rows)

    def booked(self, tokens: int) -> None:
        self._kept_for_new -= tokens

    def returned(self, rows: Rows, *, done: bool) -> None:
        self._finding.difference_update(rows.tolist())
        for row in rows.tolist() if done and self.unread else ():
            self.unread.pop(row, None)

    def replan(self, now: float) -> None:
        if self._model.activity.has_rhythm:  # until then, a plan holds all that is worth it
            self._plan = None

    def called_off(self) -> None:
        self._plan = None

    def back_off_s(self, pages: Records) -> Floats:
        # Users lack these pages' items, so the next run always tries once more.
        again = is_owed(pages) & (pages["failures"] == 1) & (pages["flags"] & Flag.GONE == 0)
        return np.where(again, 0, super().back_off_s(pages))

    def end_visits(self, rows: Rows, pages: Records, *, fetched: bool) -> None:
        if fetched:
            self._states.set(rows, VISITED)
            self._states.note_sources(pages)
        else:  # only a new reason brings them back in this run
            self._states.rest(rows, pages)
            self._states.set(rows, IDLE)

    def has_more(self, slots: FreeSlots, tokens: float) -> bool:
        unqueued = self._opened if self._plan is None else len(self._plan) > 0
        return (unqueued and tokens >= 1) or self._planned.waits_for(slots)

    def wake_at(self, now: float) -> float:
        return now if self._planned else self._states.next_due_at

    def _queue_starts(self, tokens: float) -> None:
        rows, self._starts = np.array(self._starts), []
        rows = rows[np.argsort(self._scorer.pages["fetched_at"][rows], kind="stable")]
        if len(rows) > tokens:  # they cannot all be had, and must not starve other pages
            rows = rows[: max(1, int(tokens) // 2)]
        rows = rows[np.isin(self._states[rows], (IDLE, QUEUED))]
        self._queued_starts.update(rows.tolist())
        self._states.queue(self._states.due, rows, FIRST)

    def _queue_revisits(self, now: float, tokens: float) -> None:
        scorer, states = self._scorer, self._states
        if self._plan is None:
            idle = states.among(IDLE)
            if not self._opened:
                self._opened = True
                if len(rows := plan_opening(scorer, self._pacer, now, tokens, idle)):
                    states.queue(self._planned, rows, 0)
                    return
            self._plan = plan_run(scorer, self._pacer, now, tokens, idle, self._unplanned_s)
            self._unplanned_s = 0
        if len(self._plan):
            # Queue only what can be paid for, or a quick host would use up a slow one's share.
            affordable = int(min(max(tokens, 0), len(self._plan)))
            rows, self._plan = self._plan[:affordable], self._plan[affordable:]
            rows = rows[states[rows] == IDLE]
            levels = LEVELS if len(rows) < LONG_PLAN else LEVELS_OF_LONG_PLAN
            level = np.arange(len(rows), dtype=np.uint32) * levels // max(len(rows), 1)
            states.queue(self._planned, rows, -level.astype(np.int8))


def plan_run(
    scorer: Scorer, pacer: Pacer, now: float, tokens: float, idle: Bools, elapsed_s: float
) -> Rows:
    """Rank the pages to revisit in a single run, best first."""
    if not _reprice(scorer, pacer, now):
        return np.empty(0, np.int64)
    model = scorer.model
    rows = scorer.stored()
    order, worth_s, odds = _rank(scorer, rows, now, idle)
    if pacer.duty:
        order = np.append(order, _for_others(scorer, pacer, now, rows, order, worth_s))
    if model.activity.has_rhythm:
        # Once hours can be told apart, a later run may have a better use for the tokens.
        order = order[: pacer.affordable(worth_s[order], tokens, scorer.run_gap_s)]
        pacer.spent(worth_s[order], tokens, elapsed_s)
    elif scorer.policy.target is None:
        return rows[order]
    probes = first_of_each(draw(odds, pacer.probes(elapsed_s, tokens), model.rng))
    pacer.probed.update(rows[probes].tolist())
    return np.append(rows[probes], rows[order[np.isin(order, probes, invert=True, kind="table")]])


def _for_others(
    scorer: Scorer, pacer: Pacer, now: float, rows: Rows, order: Rows, worth_s: Floats
) -> Rows:
    """Return the places of the best pages that the run needs to check only to do its share."""
    pages, gap_s = scorer.pages, scorer.run_gap_s
    duty = min(DUTY_SHARE * pacer.duty, MOST_DUTY * pacer.fetches_per_s * gap_s)
    duty -= np.count_nonzero(pages["alarm"][rows[order]] == 0)
    pacer.duty = 0
    open_s = now - pages["fetched_at"][rows] - pages["quiet_s"][rows]
    places = np.setdiff1d(np.flatnonzero((worth_s > 0) & (open_s > gap_s / 2)), order)
    return np.asarray(places[np.argsort(-worth_s[places])[: max(int(duty), 0)]])


def plan_opening(scorer: Scorer, pacer: Pacer, now: float, tokens: float, idle: Bools) -> Rows:
    """Choose revisits to begin with, where scoring every page would keep the crawl waiting.

    They are the best of a sample, and so far up its ranking that the whole plan would hold them.
    """
    step = len(scorer.pages) // CHUNK
    if step < OPENING_FROM_CHUNKS or not _reprice(scorer, pacer, now):
        return np.empty(0, np.int64)
    rows = np.flatnonzero(is_stored(scorer.pages["flags"][::step])) * step
    order, worth_s, _ = _rank(scorer, rows, now, idle)
    planned = min(len(order) * step, max(tokens, 0))
    if scorer.model.activity.has_rhythm:
        planned = pacer.affordable(worth_s[order].repeat(step), tokens, scorer.run_gap_s)
    return rows.take(order[: int(OPENING_SHARE * planned / step)])


def _reprice(scorer: Scorer, pacer: Pacer, now: float) -> bool:
    """Set the time scale and the price, and say whether any page may be revisited."""
    scorer.rescale(now)
    if market := scorer.market(now):
        pacer.reprice(market, now, scorer.model.scale_s)
    return market is not None


def _rank(scorer: Scorer, rows: Rows, now: float, idle: Bools) -> tuple[Rows, Floats, Floats]:
    """Return the places of the pages that are called for, best first, and all worths and odds."""
    worth_s, gain, odds = (np.empty(len(rows), np.float32) for _ in range(3))
    target, is_doubtful = scorer.policy.target, np.empty(len(rows), bool)
    kept = weight = 0.0
    for part in parts(len(rows), CHUNK):
        figures = _until_next_run(scorer, rows[part], now, idle[rows[part]])
        worth_s[part], gain[part], each_kept, each_weight, odds[part], stale = figures
        is_doubtful[part] = stale > MOST_STALE * (1 - (target or 0))
        kept, weight = kept + each_kept.sum(), weight + each_weight.sum()
    worth_s *= -1  # in place, since a copy would raise the process's peak
    order = worth_s.argsort(kind="stable")[: np.count_nonzero(worth_s < 0)].astype(np.uint32)
    worth_s *= -1
    if target is not None and len(order):
        freshness = np.zeros(len(order) + 1)
        gain[order].cumsum(dtype=float, out=freshness[1:])
        freshness += kept
        freshness /= weight
        is_wanted = is_doubtful[order]
        is_wanted[: freshness.searchsorted(reachable(target, freshness[-1]))] = True
        order = order[is_wanted]
    return order, worth_s, odds


def _until_next_run(scorer: Scorer, rows: Rows, now: float, idle: Bools) -> Floats:
    """Return worth, freshness gained by a fetch and had without one, and weight.

    Then come the odds of a probe, and the chance of being out of date.
    """
    model, pages = scorer.model, scorer.pages.take(rows)
    gap_s = scorer.run_gap_s or model.scale_s
    scores, importance = scorer.score(pages, now), scorer.importance(pages)
    lasting = mean_freshness(
        scores.base_rate_per_s * model.activity.before_midway(pages["host"], now, gap_s)
    )
    # The choice is between now and the next run, so add half of what waiting would lose.
    alive = scorer.alive(pages, now + gap_s / 2)
    value_s = scores.value_s + alive * importance * (1 - scores.fresh) * lasting * gap_s / 2
    eligible = idle & scorer.eligible(pages, now) & ~is_left_to_index(pages)
    weight = alive * scorer.weight(pages) * scorer.limits.revisit[pages["rule"]]
    # A page that is not idle is being fetched already.
    fresh = np.where(idle, model.fresh(pages, scores, now), 1)
    kept = weight * lasting * fresh
    worth_s = eligible * scorer.worth_s(pages, value_s)
    odds = (worth_s > 0) * probe_odds(scores, alive, model.scale_s)
    stale = 1 - np.minimum(fresh, scores.fresh)  # a few lucky probes must not talk it down
    return np.array([worth_s, weight * lasting - kept, kept, weight, odds, stale])
