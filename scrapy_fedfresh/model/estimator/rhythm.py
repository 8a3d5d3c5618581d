"""A host's rhythm: how its changes are spread over the hours of the day and the days of the week.

Several profiles are fitted at once, from smooth with a long memory to sharp with a short one.
Each is scored on gaps that it has not seen yet, and the scores decide the blend. A site edited by
hand thus gets a gentle curve, and one written by a cron job gets a spike that follows the job.
"""

from typing import Any

import numpy as np

from scrapy_fedfresh.model.columns import Bools, Floats
from scrapy_fedfresh.model.estimator.evidence import log_likelihood

DAY_S = 86_400.0
WEEK_S = 7 * DAY_S
BINS = 144
BIN_S = DAY_S / BINS
REFIT_S = 6 * 3600.0
SHORTEST_HISTORY_S = 1.5 * DAY_S

# For each profile: how much it is smoothed, how long it remembers, and its leaning to flat.
WIDTHS_S = np.array([9000.0, 1800.0, 300.0, 100.0, 100.0])
HALF_LIVES_S = DAY_S * np.array([150.0, 60.0, 60.0, 25.0, 6.0])
PRIOR_CHANGES = np.array([8.0, 4.0, 1.0, 0.5, 1.0])[:, None] / BINS
WEEKDAY_PRIOR_CHANGES = 10.0
WEEKDAY_HALF_LIFE_S = 150 * DAY_S
SCORE_HALF_LIFE_S = 15 * DAY_S
# One commit can change a thousand pages, but it is one event. A refit counts this many at most.
MOST_EVENTS = 8.0
GAPS_PER_REFIT = 12
MOST_GAPS = 384
ITERATIONS = 8
# No hour is ruled out: this share of the changes is expected at any time.
FLOOR = 0.01
LULL = 1.2  # a busy stretch ends when the pace falls below this

GAP = np.dtype([("start", "<f8"), ("end", "<f8"), ("rate_per_s", "<f8"), ("weight", "<f8")])
_STATE = np.dtype(
    [
        ("began_at", "<f8"),
        ("fitted_at", "<f8"),
        ("usual_events", "<f8"),
        ("profiles", "<f8", (len(WIDTHS_S), BINS)),
        ("scores", "<f8", len(WIDTHS_S) + 1),  # the last is for a flat profile
        ("quiet", "<f8", (len(WIDTHS_S), BINS)),  # hazard that passed without a change
        ("new_quiet", "<f8", BINS),
        ("weekday_found", "<f8", 7),
        ("weekday_expected", "<f8", 7),
        ("new_weekday_found", "<f8", 7),
        ("new_weekday_expected", "<f8", 7),
    ]
)

_DISTANCES_S = BIN_S * np.abs(
    (np.arange(BINS)[:, None] - np.arange(BINS) + BINS // 2) % BINS - BINS // 2
)
_KERNELS = np.exp(-0.5 * (_DISTANCES_S / WIDTHS_S[:, None, None]) ** 2).astype(np.float32)
_KERNELS[_KERNELS < 1e-9] = 0
_KERNELS /= _KERNELS.sum(axis=2, keepdims=True)
_EDGES_S = BIN_S * np.arange(14 * BINS + 1)


class Rhythm:
    def __init__(self, now: float) -> None:
        self._state: Any = np.zeros((), _STATE)
        self._state["began_at"] = self._state["fitted_at"] = now
        self._state["profiles"] = 1
        self._gaps = np.zeros(0, GAP)  # those in which a change was found
        self._new_gaps = np.zeros(0, GAP)
        self._blend()

    def clock(self, at: Any) -> Floats:
        """Return time as it passes for this host: fast in busy hours and slow in quiet ones."""
        bins = np.divide(at, BIN_S)
        whole = bins.astype(np.int64)
        weeks, place = np.divmod(whole, 7 * BINS)
        within: Floats = self._clock_s[place] + (bins - whole) * BIN_S * self.week[place]
        return np.asarray(weeks * WEEK_S + within)

    def pace_ahead(self, now: float, amount_s: Floats, soonest_s: float) -> Floats:
        """Return the fastest that the clock runs, on average from now, until ``amount_s`` passes.

        A fetch just before a busy hour is soon outdated, and is valued at that hour's pace.
        """
        phase_s = now % WEEK_S
        first = int((phase_s + min(max(soonest_s, BIN_S / 2), DAY_S)) / BIN_S) + 1
        ahead = slice(first, first + 6 * BINS)
        passed_s = self._clock_s[ahead] - np.interp(phase_s, _EDGES_S, self._clock_s)
        pace = np.maximum.accumulate(passed_s / (_EDGES_S[ahead] - phase_s))
        # Were all of the amount to pass before the next chance to fetch, no more would matter.
        return np.asarray(
            np.interp(amount_s, passed_s, pace)
            * np.minimum(1, np.maximum(amount_s / passed_s[0], 1 / pace[0]))
        )

    @property
    def is_known(self) -> bool:
        return bool(self._state["fitted_at"] - self._state["began_at"] >= SHORTEST_HISTORY_S)

    def pause_s(self, now: float, amount_s: float) -> float:
        """Return the time until a busy stretch ends, or ``amount_s`` has passed on the clock."""
        phase_s = now % WEEK_S
        reading_s = np.interp(phase_s, _EDGES_S, self._clock_s)
        passed_at_s = np.interp(reading_s + amount_s, self._clock_s, _EDGES_S)
        return float(self._lulls_s[self._lulls_s > phase_s].min(initial=passed_at_s) - phase_s)

    def observe(self, start: Floats, end: Floats, rate_per_s: Floats, changed: Bools) -> None:
        state = self._state
        state["new_quiet"] += _cover(start, end, rate_per_s * ~changed, BIN_S, BINS)
        # Weekdays are counted on the daily clock, since a gap seldom covers whole days.
        start_s, end_s = self._daily_clock(start), self._daily_clock(end)
        state["new_weekday_expected"] += _cover(start_s, end_s, rate_per_s, DAY_S, 7)
        if changed.any():
            gaps = np.ones(np.count_nonzero(changed), GAP)
            gaps["start"], gaps["end"] = start[changed], end[changed]
            gaps["rate_per_s"] = rate_per_s[changed]
            self._new_gaps = _thinned(np.concatenate([self._new_gaps, gaps]), 4 * GAPS_PER_REFIT)
            hazard = gaps["rate_per_s"] * (self.clock(gaps["end"]) - self.clock(gaps["start"]))
            share = gaps["rate_per_s"] / -np.expm1(-np.maximum(hazard, 1e-9))
            found = _cover(start_s[changed], end_s[changed], share, DAY_S, 7)
            state["new_weekday_found"] += self._weekdays * found

    def refit(self, now: float) -> bool:
        state = self._state
        elapsed_s = now - state["fitted_at"]
        if elapsed_s < REFIT_S:
            return False
        state["fitted_at"] = now
        self._refit_weekdays(elapsed_s)
        gaps, self._new_gaps = self._new_gaps, np.zeros(0, GAP)
        # A gap of a day or more says little about the hour.
        events = gaps["weight"] @ np.where(gaps["end"] - gaps["start"] < 0.9 * DAY_S, 1, 0.1)
        state["usual_events"] += 0.1 * (events - state["usual_events"])
        weight = MOST_EVENTS / max(
            events, state["usual_events"], state["new_quiet"].sum() / 2, MOST_EVENTS
        )
        gaps["weight"] *= weight
        quiet = weight * state["new_quiet"]
        state["new_quiet"] = 0
        profiles = self._candidates()
        fit = log_likelihood(profiles @ _hazards(gaps).T, changed=True) @ gaps["weight"]
        state["scores"] *= 0.5 ** (elapsed_s / SCORE_HALF_LIFE_S)
        state["scores"] += fit - profiles @ quiet
        state["quiet"] = state["quiet"] * 0.5 ** (elapsed_s / HALF_LIVES_S[:, None]) + quiet
        if len(gaps):
            self._gaps = np.concatenate([self._gaps, _thinned(gaps, GAPS_PER_REFIT)])
            if len(self._gaps) > MOST_GAPS:
                old, recent = np.split(self._gaps, [MOST_GAPS // 2])
                self._gaps = np.concatenate([_thinned(old, 3 * MOST_GAPS // 8), recent])
            self._refit_profiles(now)
        if self.is_known:
            self._blend()
        return True

    def dump(self) -> list[bytes]:
        return [self._state.tobytes(), self._gaps.tobytes(), self._new_gaps.tobytes()]

    def restore(self, state: list[bytes]) -> None:
        self._state = np.frombuffer(state[0], _STATE).reshape(()).copy()
        self._gaps, self._new_gaps = (np.frombuffer(data, GAP).copy() for data in state[1:])
        if self.is_known:
            self._blend()

    def _refit_weekdays(self, elapsed_s: float) -> None:
        state = self._state
        found, expected = state["new_weekday_found"], state["new_weekday_expected"]
        most = 2 * expected.sum() + 3  # so that one bulk edit does not mark its weekday
        fade = 0.5 ** (elapsed_s / WEEKDAY_HALF_LIFE_S)
        state["weekday_found"] = fade * state["weekday_found"] + found * most / max(
            found.sum(), most
        )
        state["weekday_expected"] = fade * state["weekday_expected"] + expected
        found[:], expected[:] = 0, 0

    def _refit_profiles(self, now: float) -> None:
        """Climb the censored likelihood by multiplicative steps, smoothing after each."""
        state, gaps = self._state, self._gaps
        hazards = _hazards(gaps)
        weights = gaps["weight"] * 0.5 ** ((now - gaps["end"]) / HALF_LIVES_S[:, None])
        profiles = state["profiles"]
        against = _smooth(state["quiet"]) + PRIOR_CHANGES
        for _ in range(ITERATIONS):
            pull = (weights / np.expm1(np.clip(profiles @ hazards.T, 1e-9, 30))) @ hazards
            stepped = (_smooth(profiles * pull) + PRIOR_CHANGES) / against
            profiles = profiles**0.25 * stepped**0.75  # a full step overshoots
        state["profiles"] = profiles

    def _candidates(self) -> Floats:
        profiles = np.vstack([self._state["profiles"], np.ones(BINS)])
        return np.asarray(FLOOR + (1 - FLOOR) * profiles / profiles.mean(axis=1, keepdims=True))

    def _blend(self) -> None:
        state = self._state
        belief = np.exp(state["scores"] - state["scores"].max())
        day = belief @ self._candidates() / belief.sum()
        prior = WEEKDAY_PRIOR_CHANGES
        level = (state["weekday_found"].sum() + prior) / (state["weekday_expected"].sum() + prior)
        weekdays = (state["weekday_found"] + prior) / (level * state["weekday_expected"] + prior)
        self._weekdays = weekdays / weekdays.mean()
        self._day_clock_s = BIN_S * np.append(0, day.cumsum())
        #: The pace in each ten minutes of the week, from Thursday 00:00 UTC, with a mean of 1.
        self.week: Floats = np.outer(self._weekdays, day).ravel()
        twice = np.tile(self.week, 2)
        self._clock_s = BIN_S * np.append(0, twice.cumsum())
        busy = np.tile(day, 14) >= LULL
        self._lulls_s = BIN_S * (np.flatnonzero(busy[:-1] & ~busy[1:]) + 1) + 1

    def _daily_clock(self, at: Floats) -> Floats:
        days, phase_s = np.divmod(at, DAY_S)
        return np.asarray(
            days * DAY_S + np.interp(phase_s, _EDGES_S[: BINS + 1], self._day_clock_s)
        )


def _cover(start: Floats, end: Floats, weights: Floats, bin_s: float, bins: int) -> Floats:
    """Return the weighted seconds that the gaps spend in each bin of a cycle."""
    whole, part = np.divmod(np.concatenate([end, start]) / bin_s, 1)
    cycles, place = np.divmod(whole.astype(np.int64), bins)
    signed = np.concatenate([weights, -weights])
    ends = np.bincount(place, signed, bins)
    covered = (
        (cycles - cycles[0]) @ signed - ends.cumsum() + np.bincount(place, signed * part, bins)
    )
    return np.asarray(bin_s * np.maximum(covered, 0))


def _hazards(gaps: Any) -> Floats:
    """Return each gap's hazard in each bin of the day, were the profile flat."""
    start_days, start_s = np.divmod(gaps["start"][:, None], DAY_S)
    end_days, end_s = np.divmod(gaps["end"][:, None], DAY_S)
    edges_s = _EDGES_S[:BINS]
    within_s = np.clip(end_s - edges_s, 0, BIN_S) - np.clip(start_s - edges_s, 0, BIN_S)
    hazards: Floats = gaps["rate_per_s"][:, None] * ((end_days - start_days) * BIN_S + within_s)
    return hazards


def _smooth(profiles: Floats) -> Floats:
    smooth: Floats = (_KERNELS @ profiles[:, :, None].astype(np.float32))[:, :, 0]
    return smooth


def _thinned(gaps: Any, most: int) -> Any:
    """Keep about ``most`` gaps that stand for all. Short ones tell the most, so more are kept."""
    if len(gaps) <= most:
        return gaps
    worth = gaps["weight"] * np.where(gaps["end"] - gaps["start"] < 0.9 * DAY_S, 1, 0.03)
    step = worth.sum() / most
    draws = np.diff(np.floor(np.append(0, worth.cumsum()) / step + 0.5))
    kept = gaps[draws > 0]
    kept["weight"] *= (draws * step / worth)[draws > 0]
    return kept
