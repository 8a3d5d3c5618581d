"""How active a host has really been lately, judging by the pages that were fetched.

Activity is a gamma process on the rhythm's clock. A page found changed raises the estimate for
the stretch that its gap covers, and one found unchanged lowers it, for every page of the host.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from scrapy_fedfresh.model.columns import Bools, Floats
from scrapy_fedfresh.model.estimator.evidence import log_likelihood

# The share of a host's pages that one event changes. Each host learns which of these fits it.
REACHES = np.array([0.0, 0.004, 0.03, 0.25])
SCORE_MEMORY = 100.0  # revisit intervals
STRETCHES_PER_INTERVAL = 200
MOST_STRETCHES = 160

# Stretch i runs from the end of stretch i − 1 to `end`. The first only marks the beginning.
STRETCH = np.dtype([("end", "<f8"), ("watched_per_s", "<f8"), ("found", "<f8", len(REACHES))])

Clock = Callable[[Floats], Floats]


class Bursts:
    def __init__(self, start: float) -> None:
        self.stretches: Any = np.zeros(1, STRETCH)
        self.stretches["end"] = start
        self._scores = np.zeros(len(REACHES))
        self._event_s = np.zeros(len(REACHES))  # the activity of one event
        self._ends_s = np.zeros(1)
        self._excess_s = np.zeros(1)

    def excess_s(self, since_s: Floats) -> Floats:
        """Return the activity beyond the usual since each reading of the rhythm's clock."""
        return np.interp(since_s, self._ends_s, self._excess_s)

    def observe(
        self,
        clock: Clock,
        start: Floats,
        now: float,
        rate_per_s: Floats,
        changed: Bools,
        mean_rate_per_s: float,
        scale_s: float,
    ) -> None:
        elapsed_s = max(now - self.stretches["end"][-1], 0)
        self._extend(clock, now, scale_s)
        self._event_s = REACHES / mean_rate_per_s
        ends_s = self._ends_s = clock(self.stretches["end"])
        # Where each gap starts, as a stretch and the share of that stretch which it covers.
        start_s = clock(start)
        usual_s = np.maximum(np.diff(ends_s), 1e-9)
        first = np.clip(ends_s.searchsorted(start_s) - 1, 0, len(usual_s) - 1)
        share = np.clip((ends_s[first + 1] - start_s) / usual_s[first], 0, 1)
        active_s = self._active_s(usual_s)
        after_s = active_s.sum(axis=1, keepdims=True) - active_s.cumsum(axis=1)
        before_s = np.maximum(ends_s[0] - start_s, 0)
        hazard = rate_per_s * (before_s + share * active_s[:, first] + after_s[:, first])
        fit = log_likelihood(hazard, changed).sum(axis=1)
        self._scores *= np.exp(-elapsed_s / scale_s / SCORE_MEMORY)
        self._scores += np.maximum(fit - fit.max(), -3)  # one odd batch must not decide

        def spread(weights: Floats) -> Floats:
            starting = np.bincount(first, weights, len(usual_s))
            return np.asarray(
                starting.cumsum() - np.bincount(first, weights * (1 - share), len(usual_s))
            )

        self.stretches["watched_per_s"][1:] += spread(rate_per_s)
        if changed.any():
            pulls = changed * rate_per_s / -np.expm1(-np.maximum(hazard, 1e-9))
            self.stretches["found"][1:] += (active_s * [spread(pull) for pull in pulls]).T
        self.settle(clock)

    def settle(self, clock: Clock) -> None:
        """Work out the estimates, as must be done again when the rhythm's clock has changed."""
        self._ends_s = clock(self.stretches["end"])
        usual_s = np.diff(self._ends_s)
        belief = np.exp(self._scores - self._scores.max())
        excess_s = belief @ self._active_s(usual_s) / belief.sum() - usual_s
        self._excess_s = np.append(excess_s[::-1].cumsum()[::-1], 0)

    def dump(self) -> list[bytes]:
        return [self.stretches.tobytes(), np.array([self._scores, self._event_s], "<f8").tobytes()]

    def restore(self, state: list[bytes]) -> None:
        self.stretches = np.frombuffer(state[0], STRETCH).copy()
        self._scores, self._event_s = np.frombuffer(state[1], "<f8").reshape(2, -1).copy()

    def _active_s(self, usual_s: Floats) -> Floats:
        stretches, event_s = self.stretches[1:], self._event_s[:, None]
        found_s = event_s * np.maximum(stretches["found"].T, 0)
        return np.asarray((usual_s + found_s) / (1 + event_s * stretches["watched_per_s"]))

    def _extend(self, clock: Clock, now: float, scale_s: float) -> None:
        stretches = self.stretches
        now = max(now, stretches["end"][-1])
        if len(stretches) > 1:
            before_s, now_s = clock(np.array([stretches["end"][-2], now]))
            if now_s - before_s < scale_s / STRETCHES_PER_INTERVAL:
                stretches["end"][-1] = now
                return
        if len(stretches) > MOST_STRETCHES:
            # Merge the older half in pairs, so that detail fades with age.
            half = MOST_STRETCHES // 4 * 2
            early, late = stretches[1:half:2], stretches[2 : half + 1 : 2].copy()
            late["found"] += early["found"]
            late["watched_per_s"] = (late["watched_per_s"] + early["watched_per_s"]) / 2
            stretches = np.concatenate([late, stretches[half + 1 :]])
        self.stretches = np.zeros(len(stretches) + 1, STRETCH)
        self.stretches[:-1] = stretches
        self.stretches["end"][-1] = now
