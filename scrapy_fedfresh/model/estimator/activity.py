"""Each host's activity over time: its rhythm, and the bursts that its pages have shown."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from scrapy_fedfresh.model.columns import Bools, Floats, Records, Rows
from scrapy_fedfresh.model.estimator.bursts import Bursts
from scrapy_fedfresh.model.estimator.rhythm import Rhythm
from scrapy_fedfresh.model.parts import Parts

# Activity costs some 50 kB for a host, so it is followed for those that change the most.
MOST_HOSTS = 128
# Last-Modified has whole seconds, and clocks differ.
MODIFIED_SLACK_S = 60.0


@dataclass
class _Host:
    rhythm: Rhythm
    bursts: Bursts
    changes: float = 0.0


class Activity:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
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
        host_rate_per_s: Floats,
        changed: Bools,
        at: Floats,
        modified_at: Floats,
        scale_s: float,
    ) -> None:
        now, start = float(at.max()), pages["fetched_at"]
        for host_id in set(pages["host"][changed].tolist()):
            self._follow(host_id, now, scale_s)
        for host, rows in self._by_host(pages["host"]):
            if self._parts.neighbours:
                mean_rate_per_s = float(host_rate_per_s[rows][0])
                host.bursts.observe(
                    host.rhythm.clock,
                    start[rows],
                    now,
                    rate_per_s[rows],
                    changed[rows],
                    mean_rate_per_s,
                    scale_s,
                )
            if self._parts.rhythm:
                gaps = _narrowed(
                    start[rows], at[rows], rate_per_s[rows], changed[rows], modified_at[rows]
                )
                host.rhythm.observe(*gaps)
                if host.rhythm.refit(now):
                    host.bursts.settle(host.rhythm.clock)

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


def _narrowed(
    start: Floats, end: Floats, rate_per_s: Floats, changed: Bools, modified_at: Floats
) -> tuple[Floats, Floats, Floats, Bools]:
    """Split each gap that has an honest Last-Modified into that moment and the quiet after it."""
    dated = changed & (start < modified_at) & (modified_at < end)
    if not dated.any():
        return start, end, rate_per_s, changed
    return (
        np.append(np.where(dated, modified_at - MODIFIED_SLACK_S, start), modified_at[dated]),
        np.append(np.where(dated, modified_at, end), end[dated]),
        np.append(rate_per_s, rate_per_s[dated]),
        np.append(changed, ~changed[dated]),
    )
