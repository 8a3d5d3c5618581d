"""Each host's activity over time: its rhythm, and the bursts that its pages have shown."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from scrapy_fedfresh.model.columns import Bools, Floats, Records, Rows
from scrapy_fedfresh.model.estimator.evidence import log_likelihood
from scrapy_fedfresh.model.estimator.rhythm import BIN_S, Rhythm
from scrapy_fedfresh.model.estimator.stated_dates import is_exact

# The share of a host's pages that one event changes. Each host learns which of these fits it.
REACHES = np.array([0.0, 0.004, 0.03, 0.25])
SCORE_MEMORY = 100.0  # revisit intervals
STRETCHES_PER_INTERVAL = 200
MOST_STRETCHES = 160

# Stretch i runs from the end of stretch i − 1 to `end`. The first only marks the beginning.
STRETCH = np.dtype([("end", "<f8"), ("watched_per_s", "<f8"), ("found", "<f8", len(REACHES))])

Clock = Callable[[Floats], Floats]

# Activity costs some 50 kB for a host, so it is followed for those that change the most.
MOST_HOSTS = 128
# Dates have whole seconds, and clocks differ.
MODIFIED_SLACK_S = 60.0
# A host's first rhythm comes from its latest distinct dates, in lessons of so many.
LESSON_DATES = 6
MOST_LESSONS = 12


class Bursts:
    """How active a host has really been lately, judging by the pages that were fetched.

    Activity is a gamma process on the rhythm's clock. A page found changed raises the estimate for
    the stretch that its gap covers, and one found unchanged lowers it, for all the host's pages.
    """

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


@dataclass
class _Host:
    rhythm: Rhythm
    bursts: Bursts
    changes: float = 0.0


class Activity:
    def __init__(self, *, rhythm: bool, bursts: bool) -> None:
        self._learns_rhythm, self._learns_bursts = rhythm, bursts
        self._hosts: dict[int, _Host] = {}

    def since_fetch(self, pages: Records, at: Floats | float) -> tuple[Floats, Floats]:
        """Return the seconds of activity since each page's fetch: as usual, and as it seems."""
        at = np.maximum(at, pages["fetched_at"])
        usual_s = at - pages["fetched_at"]
        excess_s = np.zeros(len(pages))
        for host, rows in self._by_host(pages["host"]):
            since_s = host.rhythm.clock(pages["fetched_at"][rows])
            usual_s[rows] = host.rhythm.clock(at[rows]) - since_s
            excess_s[rows] = host.bursts.excess_s(since_s)
        return usual_s, np.maximum(usual_s + excess_s, 1e-3 * usual_s)

    def since_change(self, pages: Records, made_at: Floats, at: Floats) -> Floats:
        """Return the seconds of usual activity since each dated change, or 0."""
        if not made_at.any():
            return np.zeros(len(pages))
        changed = pages.copy()
        changed["fetched_at"] = np.where(made_at > 0, made_at, at)
        return self.since_fetch(changed, at)[0]

    def pace_ahead(self, hosts: Rows, now: float, amount_s: Floats, soonest_s: float) -> Floats:
        pace = np.ones(len(hosts))
        for host, rows in self._by_host(hosts):
            pace[rows] = host.rhythm.pace_ahead(now, amount_s[rows], soonest_s)
        return pace

    @property
    def has_rhythm(self) -> bool:
        return any(host.rhythm.is_known for host in self._hosts.values())

    def before_midway(self, hosts: Rows, now: float, gap_s: float) -> Floats:
        """Return the steady activity that would leave pages as stale in a gap as the rhythm."""
        activity_s = np.full(len(hosts), gap_s)
        for host, rows in self._by_host(hosts):
            clock_s = host.rhythm.clock(now + gap_s * np.append(0, np.arange(0.5, 32) / 32))
            activity_s[rows] = 2 * np.mean(clock_s[1:] - clock_s[0])
        return activity_s

    def pause_s(self, now: float, amount_s: float) -> float:
        """Return how long it is safe to look away from every host."""
        pauses_s = (host.rhythm.pause_s(now, amount_s) for host in self._hosts.values())
        return min(pauses_s, default=np.inf)

    def mean_elapsed_s(self, start: float, end: float) -> float:
        """Return the time between two moments, half by the wall's clock and half by the hosts'."""
        times = np.array([start, end])
        clocks_s = [np.diff(host.rhythm.clock(times))[0] for host in self._hosts.values()]
        return (end - start + float(np.mean(clocks_s or end - start))) / 2

    def week(self, host: int) -> Floats | None:
        return self._hosts[host].rhythm.week if host in self._hosts else None

    def observe(
        self,
        pages: Records,
        rate_per_s: Floats,
        unsaid_per_s: Floats,
        host_rate_per_s: Floats,
        changed: Bools,
        at: Floats,
        modified_at: Floats,
        scale_s: float,
    ) -> None:
        """A burst is of the changes that no hint tells of. Their rate is 0 for a hinted page."""
        now, start = float(at.max()), pages["fetched_at"]
        for host_id in set(pages["host"][changed].tolist()):
            self._follow(host_id, now, scale_s)
        for host, rows in self._by_host(pages["host"]):
            if self._learns_bursts:
                mean_rate_per_s = float(host_rate_per_s[rows][0])
                host.bursts.observe(
                    host.rhythm.clock,
                    start[rows],
                    now,
                    unsaid_per_s[rows],
                    changed[rows] & (unsaid_per_s[rows] > 0),
                    mean_rate_per_s,
                    scale_s,
                )
            if self._learns_rhythm:
                gaps = _narrowed(
                    start[rows], at[rows], rate_per_s[rows], changed[rows], modified_at[rows]
                )
                host.rhythm.observe(*gaps)
                if host.rhythm.refit(now):
                    host.bursts.settle(host.rhythm.clock)

    def survey(self, pages: Records, now: float, scale_s: float) -> None:
        """Give the hosts that have no rhythm yet the one that their pages' dates show."""
        pages = pages[is_exact(pages["stated"]) & ~np.isin(pages["host"], list(self._hosts))]
        # Pages that were changed together are one event.
        events = pages["host"].astype(np.int64) << 32 | pages["stated"] // int(BIN_S)
        pages = pages[np.unique(events, return_index=True)[1]]
        hosts, counts = np.unique(pages["host"], return_counts=True)
        room = (MOST_HOSTS - len(self._hosts)) * self._learns_rhythm
        for host_id in hosts[counts > 2 * LESSON_DATES][:room].tolist():
            dates = pages["stated"][pages["host"] == host_id].astype(float)
            rhythm = _rhythm_of(dates[-LESSON_DATES * MOST_LESSONS - 1 :])
            self._hosts[host_id] = _Host(rhythm, Bursts(now - scale_s), 1)
            self._hosts[host_id].bursts.settle(rhythm.clock)

    def dump(self) -> list[Any]:
        return [
            (host_id, host.changes, host.rhythm.dump(), host.bursts.dump())
            for host_id, host in self._hosts.items()
        ]

    def restore(self, state: list[Any]) -> None:
        for host_id, changes, rhythm, bursts in state:
            host = self._hosts[host_id] = _Host(Rhythm(0), Bursts(0), changes)
            host.rhythm.restore(rhythm)
            host.bursts.restore(bursts)
            host.bursts.settle(host.rhythm.clock)

    def _follow(self, host_id: int, now: float, scale_s: float) -> None:
        """Keep the hosts that change most often, by the counting of Misra and Gries (1982)."""
        if host_id not in self._hosts and len(self._hosts) >= MOST_HOSTS:
            for host in self._hosts.values():
                host.changes -= 1 / MOST_HOSTS
            self._hosts = {key: host for key, host in self._hosts.items() if host.changes > 0}
        elif host_id not in self._hosts:
            self._hosts[host_id] = _Host(Rhythm(now), Bursts(now - scale_s), 1)
        else:
            self._hosts[host_id].changes = min(self._hosts[host_id].changes + 1, 1000)

    def _by_host(self, hosts: Rows) -> Iterator[tuple[_Host, Rows | slice]]:
        if not len(hosts) or not self._hosts:
            return
        if (hosts == hosts[0]).all():
            if host := self._hosts.get(int(hosts[0])):
                yield host, slice(None)
            return
        order = np.argsort(hosts, kind="stable")
        followed = np.fromiter(self._hosts, hosts.dtype)
        bounds = (hosts[order].searchsorted(followed, side) for side in ("left", "right"))
        for host, first, last in zip(self._hosts.values(), *bounds, strict=True):
            if first < last:
                yield host, order[first:last]


def _rhythm_of(dates: Floats) -> Rhythm:
    """Teach a rhythm the dates in order, so that its profiles are scored on unseen ones."""
    rhythm = Rhythm(dates[0])
    for first in range(0, len(dates) - 1, LESSON_DATES):
        lesson = dates[first : first + LESSON_DATES + 1]
        start, end = lesson[:-1], lesson[1:]
        rate_per_s = np.full(len(end), len(end) / (end[-1] - start[0]))
        rhythm.observe(start, end, rate_per_s, np.zeros(len(end), bool))
        rhythm.observe(end - MODIFIED_SLACK_S, end, rate_per_s, np.ones(len(end), bool))
        rhythm.refit(end[-1])
    return rhythm


def _narrowed(
    start: Floats, end: Floats, rate_per_s: Floats, changed: Bools, modified_at: Floats
) -> tuple[Floats, Floats, Floats, Bools]:
    """Split each gap that has an honest date into that moment and the quiet after it."""
    dated = changed & (start < modified_at) & (modified_at < end)
    if not dated.any():
        return start, end, rate_per_s, changed
    return (
        np.append(np.where(dated, modified_at - MODIFIED_SLACK_S, start), modified_at[dated]),
        np.append(np.where(dated, modified_at, end), end[dated]),
        np.append(rate_per_s, rate_per_s[dated]),
        np.append(changed, ~changed[dated]),
    )
