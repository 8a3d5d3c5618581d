"""Plans a continuous crawl, by scoring the pages over and over in chunks."""

import math
from collections.abc import Callable

import numpy as np

from scrapy_fedfresh.frontier.planner import Planner, draw, first_of_each, probe_odds
from scrapy_fedfresh.frontier.price import Pacer
from scrapy_fedfresh.frontier.queues import IDLE, LEASED, QUEUED, FreeSlots, PageStates
from scrapy_fedfresh.frontier.scoring import CHUNK, Scorer
from scrapy_fedfresh.model.columns import Bools, Records, Rows
from scrapy_fedfresh.model.estimator.trust import is_left_to_index

SHORTLIST = 4096
SWEEPS_PER_INTERVAL = 16
SWEEPS_PER_PRICE = 12
SHORTEST_PAUSE_S = 0.05
LONGEST_PAUSE_S = 5 * 3600.0
# In a host's busy hour, a pause may hold this many times the usual activity.
BUSY_PAUSE = 4
FIRST_BATCH = 8


class ContinuousPlanner(Planner):
    after_visit = IDLE
    saved_share = 0.9

    def __init__(
        self, scorer: Scorer, pacer: Pacer, states: PageStates, holds: Callable[[int], bool]
    ) -> None:
        super().__init__(scorer, pacer, states, holds)
        self._shortlist: Rows = np.empty(0, np.int64)
        self._wanted = self._shortlist
        self._cursor = 0
        self._batch = 0
        self._sweep_s = 0.0  # the time in which every page is scored once
        self._price_at = self._swept_at = self._sweep_at = -math.inf

    def choose(self, now: float, most: int, tokens: float, slots: FreeSlots) -> list[int]:
        if not most:
            return []
        idle = self._states.among(IDLE)
        if now >= self._sweep_at:
            self._sweep(now, tokens, idle, slots)
        rows = self._wanted[idle[self._wanted]]
        taken: list[int] = []
        chosen: list[int] = []
        for at, host in enumerate(self._scorer.pages["host"][rows].tolist()):
            if len(chosen) >= most:
                break
            if slots.has(host) and self._states[row := int(rows[at])] == IDLE:
                taken.append(at)
                self._states.set(row, QUEUED)
                if not self._holds(row):
                    self._states.set(row, LEASED)
                    slots.use(host)
                    chosen.append(row)
        self._wanted = np.delete(rows, taken)
        return chosen

    def end_visits(self, rows: Rows, pages: Records, *, fetched: bool) -> None:
        self._states.rest(rows, pages)

    def wake_at(self, now: float) -> float:
        return now if len(self._wanted) else min(self._states.next_due_at, self._sweep_at)

    def replan(self, now: float) -> None:
        """Sweep again as soon as the fetches under way have been seen."""
        moment_s = min(max(self._sweep_s / 8, SHORTEST_PAUSE_S), 60)
        self._sweep_at = min(self._sweep_at, now + moment_s)

    def hear_of_news(self, rows: Rows, now: float) -> None:
        self._wanted = self._wanted[np.isin(self._wanted, rows, invert=True)]
        alarmed = rows[self._scorer.pages["alarm"][rows] > 0]
        self._shortlist = np.union1d(self._shortlist, alarmed[:SHORTLIST])
        self._sweep_at = min(self._sweep_at, now)

    def _sweep(self, now: float, tokens: float, idle: Bools, slots: FreeSlots) -> None:
        if now >= self._price_at:
            self._reprice(now)
        scorer, pacer = self._scorer, self._pacer
        # Uneven pauses let the hours of the day be told apart.
        pause_s = self._sweep_s * self._model.rng.uniform(0.7, 1.3)
        pause_s = min(pause_s, self._model.activity.pause_s(now, BUSY_PAUSE * pause_s))
        pause_s = max(pause_s * CHUNK / max(len(scorer.pages), CHUNK), SHORTEST_PAUSE_S)
        elapsed_s = min(now - self._swept_at, 2 * self._sweep_s)
        self._swept_at, self._sweep_at = now, now + pause_s
        rows = self._candidates()
        pages = scorer.pages.take(rows)
        eligible = idle[rows] & scorer.eligible(pages, now) & ~is_left_to_index(pages)
        # A host that could not take its last pages keeps them, and must not tie up more tokens.
        hosts = scorer.pages["host"][self._wanted]
        congested = [host for host in np.unique(hosts).tolist() if not slots.has(host)]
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
            self.replan(now)
        pacer.spent(best_s[:wanted], tokens, elapsed_s)
        # Probes in a busy hour show when exactly it is, and the others show whether it has moved.
        watched_s = self._model.activity.mean_elapsed_s(now - elapsed_s, now)
        odds = probe_odds(scores, scorer.alive(pages, now), self._model.scale_s) * (best_s[0] > 0)
        probes = draw(odds, pacer.probes(watched_s, tokens), self._model.rng)
        pacer.probed.update(rows[probes].tolist())
        self._wanted = first_of_each(
            np.concatenate([self._wanted, rows[probes], self._shortlist[:wanted]])
        )

    def _candidates(self) -> Rows:
        known = len(self._scorer.pages)
        if known <= CHUNK:
            return np.arange(known)
        self._cursor += CHUNK
        return np.union1d(self._shortlist, (self._cursor + np.arange(CHUNK)) % known)

    def _reprice(self, now: float) -> None:
        self._scorer.rescale(now)
        if market := self._scorer.market(now):
            scale_s = self._model.scale_s
            self._pacer.reprice(market, now, scale_s)
            if self._model.trust:
                trust, (pages, _) = self._model.trust, self._scorer.sample()
                told = (1 - trust.weigh(pages)[0]) * trust.credit(pages).proven
                self._pacer.coverage = float(told.mean())
            if self._scorer.policy.target is not None:
                scale_s = max(
                    scale_s, min(market.pages / self._pacer.fetches_per_s, market.known_for_s)
                )
            shortest_s = max(market.intervals_s(self._pacer.price_s).min() / 2, scale_s / 200)
            self._sweep_s = min(scale_s / SWEEPS_PER_INTERVAL, shortest_s, LONGEST_PAUSE_S)
        self._price_at = now + max(0.25, SWEEPS_PER_PRICE * self._sweep_s)


def _fair_cut(hosts: Rows) -> Rows:
    """Choose places in a ranking so that no host, perhaps a slow one, fills the shortlist."""
    by_host = np.argsort(hosts, kind="stable")
    rank = np.empty(len(hosts), np.int64)
    rank[by_host] = np.arange(len(hosts)) - hosts[by_host].searchsorted(hosts[by_host])
    return np.sort(np.argsort(rank // 64, kind="stable")[:SHORTLIST])
