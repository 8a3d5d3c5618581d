"""Which pages are worth a revisit that nothing forces."""

import math

import numpy as np

from scrapy_fedfresh.frontier.pacing import Pacer
from scrapy_fedfresh.frontier.price import reachable
from scrapy_fedfresh.frontier.queues import FreeSlots
from scrapy_fedfresh.frontier.scoring import Scorer, is_stored
from scrapy_fedfresh.frontier.table import parts
from scrapy_fedfresh.model.columns import Bools, Floats, Rows
from scrapy_fedfresh.model.estimator.trust import is_left_to_index
from scrapy_fedfresh.model.network.losses import mean_freshness
from scrapy_fedfresh.model.network.scorer import Scores

CHUNK = 8192
SHORTLIST = 4096
SWEEPS_PER_INTERVAL = 16
SWEEPS_PER_PRICE = 12
SHORTEST_PAUSE_S = 0.05
LONGEST_PAUSE_S = 5 * 3600.0
# In a host's busy hour, a pause may hold this many times the usual activity.
BUSY_PAUSE = 4
FIRST_BATCH = 8
OPENING_FROM_CHUNKS = 8
OPENING_SHARE = 0.25


class ContinuousPlanner:
    """Chooses revisits in a continuous crawl, by scoring the pages over and over in chunks."""

    def __init__(self, scorer: Scorer, pacer: Pacer) -> None:
        self._scorer = scorer
        self._model = scorer.model
        self._pacer = pacer
        self._shortlist: Rows = np.empty(0, np.int64)
        self._wanted = self._shortlist
        self._cursor = 0
        self._batch = 0
        self._sweep_s = 0.0  # the time in which every page is scored once
        self._price_at = self._swept_at = self.sweep_at = -math.inf

    @property
    def has_wanted(self) -> bool:
        return len(self._wanted) > 0

    def pick(self, now: float, most: int, tokens: float, idle: Bools, room: FreeSlots) -> Rows:
        """Return pages to revisit now, best first."""
        if now >= self.sweep_at:
            self._sweep(now, tokens, idle, room)
        rows = self._wanted[idle[self._wanted]]
        chosen: list[int] = []
        for at, host in enumerate(self._scorer.pages["host"][rows].tolist()):
            if len(chosen) >= most:
                break
            if room.has(host):
                room.use(host)
                chosen.append(at)
        self._wanted = np.delete(rows, chosen)
        return np.asarray(rows[chosen])

    def hasten(self, now: float) -> None:
        """Sweep again as soon as the fetches under way have been seen."""
        moment_s = min(max(self._sweep_s / 8, SHORTEST_PAUSE_S), 60)
        self.sweep_at = min(self.sweep_at, now + moment_s)

    def _sweep(self, now: float, tokens: float, idle: Bools, room: FreeSlots) -> None:
        if now >= self._price_at:
            self._reprice(now)
        scorer, pacer = self._scorer, self._pacer
        # Uneven pauses let the hours of the day be told apart.
        pause_s = self._sweep_s * self._model.rng.uniform(0.7, 1.3)
        pause_s = min(pause_s, self._model.activity.pause_s(now, BUSY_PAUSE * pause_s))
        pause_s = max(pause_s * CHUNK / max(len(scorer.pages), CHUNK), SHORTEST_PAUSE_S)
        elapsed_s = min(now - self._swept_at, 2 * self._sweep_s)
        self._swept_at, self.sweep_at = now, now + pause_s
        rows = self._candidates()
        pages = scorer.pages.take(rows)
        eligible = idle[rows] & scorer.eligible(pages, now) & ~is_left_to_index(pages)
        # A host that could not take its last pages keeps them, and must not tie up more tokens.
        hosts = scorer.pages["host"][self._wanted]
        congested = [host for host in np.unique(hosts).tolist() if not room.has(host)]
        self._wanted = self._wanted[np.isin(hosts, congested)]
        if congested:
            eligible &= ~np.isin(pages["host"], congested)
        if not eligible.any():
            return
        rows, pages = rows[eligible], pages.compress(eligible)
        scores = scorer.score(pages, now)
        worth_s = scorer.worth_s(pages, scores.value_s)
        order = np.argsort(-worth_s)
        if len(order) > SHORTLIST:
            order = order[_fair_cut(pages["host"][order])]
        self._shortlist, best_s = rows[order], worth_s[order]
        wanted = pacer.affordable(best_s[: pacer.needed(best_s)], tokens, pause_s)
        # Commit to a crowd of pages only after a few of them have shown that it is worth it.
        batch = max(FIRST_BATCH, 4 * self._batch) + int(2 * pacer.fetches_per_s * self._sweep_s)
        self._batch = batch * (wanted > batch)
        if wanted > batch:
            wanted = batch
            self.hasten(now)
        pacer.spent(best_s[:wanted], tokens, elapsed_s)
        # Probes in a busy hour show when exactly it is, and the others show whether it has moved.
        watched_s = self._model.activity.mean_elapsed_s(now - elapsed_s, now)
        odds = _probe_odds(scores, self._model.scale_s) * (best_s[0] > 0)
        probes = _draw(odds, pacer.probes(watched_s, tokens), self._model.rng)
        self._wanted = _first_of_each(
            np.concatenate([self._wanted, rows[probes], self._shortlist[:wanted]])
        )

    def _candidates(self) -> Rows:
        known = len(self._scorer.pages)
        if known <= CHUNK:
            return np.arange(known)
        self._cursor += CHUNK
        return np.union1d(self._shortlist, (self._cursor + np.arange(CHUNK)) % known)

    def _reprice(self, now: float) -> None:
        if market := self._scorer.market(now):
            scale_s = self._model.scale_s
            self._pacer.reprice(market, now, scale_s)
            if self._model.trust:
                trust, (pages, _) = self._model.trust, self._scorer.sample(now)
                told = (1 - trust.weigh(pages)[0]) * trust.credit(pages["host"]).proven
                self._pacer.coverage = float(told.mean())
            if self._scorer.policy.target is not None:
                scale_s = max(
                    scale_s, min(market.pages / self._pacer.fetches_per_s, market.known_for_s)
                )
            shortest_s = max(market.intervals_s(self._pacer.price_s).min() / 2, scale_s / 200)
            self._sweep_s = min(scale_s / SWEEPS_PER_INTERVAL, shortest_s, LONGEST_PAUSE_S)
        self._price_at = now + max(0.25, SWEEPS_PER_PRICE * self._sweep_s)


def plan_run(
    scorer: Scorer, pacer: Pacer, now: float, tokens: float, idle: Bools, elapsed_s: float
) -> Rows:
    """Rank the pages to revisit in a single run, best first."""
    market = scorer.market(now)
    if market is None:
        return np.empty(0, np.int64)
    model = scorer.model
    pacer.reprice(market, now, model.scale_s)
    rows = scorer.stored()
    order, worth_s, odds = _rank(scorer, rows, now, idle)
    if model.activity.has_rhythm:
        # Once hours can be told apart, a later run may have a better use for the tokens.
        order = order[: pacer.affordable(worth_s[order], tokens, scorer.run_gap_s)]
        pacer.spent(worth_s[order], tokens, elapsed_s)
    elif scorer.policy.target is None:
        return rows[order]
    probes = _first_of_each(_draw(odds, pacer.probes(elapsed_s, tokens), model.rng))
    return np.append(rows[probes], rows[order[np.isin(order, probes, invert=True, kind="table")]])


def plan_opening(scorer: Scorer, pacer: Pacer, now: float, tokens: float, idle: Bools) -> Rows:
    """Choose revisits to begin with, where scoring every page would keep the crawl waiting.

    They are the best of a sample, and so far up its ranking that the whole plan would hold them.
    """
    step = len(scorer.pages) // CHUNK
    if step < OPENING_FROM_CHUNKS or (market := scorer.market(now)) is None:
        return np.empty(0, np.int64)
    pacer.reprice(market, now, scorer.model.scale_s)
    rows = np.flatnonzero(is_stored(scorer.pages["flags"][::step])) * step
    order, worth_s, _ = _rank(scorer, rows, now, idle)
    planned = min(len(order) * step, max(tokens, 0))
    if scorer.model.activity.has_rhythm:
        planned = pacer.affordable(worth_s[order].repeat(step), tokens, scorer.run_gap_s)
    return rows.take(order[: int(OPENING_SHARE * planned / step)])


def _rank(scorer: Scorer, rows: Rows, now: float, idle: Bools) -> tuple[Rows, Floats, Floats]:
    """Return the places of the pages that are called for, best first, and all worths and odds."""
    worth_s, gain, odds = (np.empty(len(rows), np.float32) for _ in range(3))
    kept = weight = 0.0
    for part in parts(len(rows), CHUNK):
        figures = _until_next_run(scorer, rows[part], now, idle[rows[part]])
        worth_s[part], gain[part], each_kept, each_weight, odds[part] = figures
        kept, weight = kept + each_kept.sum(), weight + each_weight.sum()
    worth_s *= -1  # in place, since a copy would raise the process's peak
    order = worth_s.argsort(kind="stable")[: np.count_nonzero(worth_s < 0)].astype(np.uint32)
    worth_s *= -1
    if (target := scorer.policy.target) is not None and len(order):
        freshness = np.zeros(len(order) + 1)
        gain[order].cumsum(dtype=float, out=freshness[1:])
        freshness += kept
        freshness /= weight
        order = order[: freshness.searchsorted(reachable(target, freshness[-1]))]
    return order, worth_s, odds


def _until_next_run(scorer: Scorer, rows: Rows, now: float, idle: Bools) -> Floats:
    """Return worth, freshness gained by a fetch and had without one, weight and probing odds."""
    model, pages = scorer.model, scorer.pages.take(rows)
    gap_s = scorer.run_gap_s or model.scale_s
    scores, importance = scorer.score(pages, now), scorer.importance(pages)
    lasting = mean_freshness(
        scores.rate_per_s * model.activity.before_midway(pages["host"], now, gap_s)
    )
    # The choice is between now and the next run, so add half of what waiting would lose.
    value_s = scores.value_s + importance * (1 - scores.fresh) * lasting * gap_s / 2
    eligible = idle & scorer.eligible(pages, now) & ~is_left_to_index(pages)
    weight = scorer.weight(pages) * scorer.limits.revisit[pages["rule"]]
    # A page that is not idle is being fetched already.
    kept = weight * lasting * np.where(idle, model.fresh(pages, scores, now), 1)
    worth_s = eligible * scorer.worth_s(pages, value_s)
    odds = (worth_s > 0) * _probe_odds(scores, model.scale_s)
    return np.array([worth_s, weight * lasting - kept, kept, weight, odds])


def _probe_odds(scores: Scores, scale_s: float) -> Floats:
    """Favour pages that would show an event on their host, and are not surely stale anyway."""
    odds: Floats = np.minimum(scores.rate_per_s * scale_s, 1) * (scores.fresh + 0.05)
    return odds


def _draw(odds: Floats, count: int, rng: np.random.Generator) -> Rows:
    if not count or not odds.any():
        return np.empty(0, np.int64)
    bounds = odds.cumsum(dtype=float)  # ``rng.choice`` would make several copies of the odds
    drawn: Rows = bounds.searchsorted(rng.random(count) * bounds[-1], side="right")
    return drawn


def _first_of_each(rows: Rows) -> Rows:
    return rows[np.sort(np.unique(rows, return_index=True)[1])]


def _fair_cut(hosts: Rows) -> Rows:
    """Choose places in a ranking so that no host, perhaps a slow one, fills the shortlist."""
    by_host = np.argsort(hosts, kind="stable")
    rank = np.empty(len(hosts), np.int64)
    rank[by_host] = np.arange(len(hosts)) - hosts[by_host].searchsorted(hosts[by_host])
    return np.sort(np.argsort(rank // 64, kind="stable")[:SHORTLIST])
