"""The real coordinator, crawling pages of known change times on a simulated clock."""

import numpy as np
from scrapy import Spider
from scrapy.settings import Settings

from scrapy_fedfresh.cluster.assembly import coordinate
from scrapy_fedfresh.commands.state import State
from scrapy_fedfresh.coordinator.messages import Demand, Link, Report, Result
from scrapy_fedfresh.frontier.queues import FreeSlots
from scrapy_fedfresh.graph.pages import START, Outcome, page_key
from scrapy_fedfresh.settings import Config

HOUR_S, DAY_S = 3600.0, 86_400.0
MONDAY = 1_767_571_200.0  # 2026-01-05 00:00 UTC


def state_of(store):
    return State("shop", "shop", Spider, Settings(), Config.from_settings(Settings()), store)


def poisson(rng, per_day, days, hours=(0, 24)):
    """Return the times of a page's changes, all between two hours of the day."""
    count = rng.poisson(per_day * days)
    within_s = HOUR_S * rng.uniform(*hours, count)
    return np.sort(MONDAY + DAY_S * rng.integers(days, size=count) + within_s)


class Simulation:
    def __init__(self, store, policy, changes):
        """*changes* has each URL's change times."""
        self.store, self.policy, self.changes = store, policy, changes
        self.fetches = {url: [] for url in changes}

    def run(self, start, until=None, step_s=1.0):
        """Make a single run, or crawl continuously *until* a time."""
        coordinator, now = coordinate(self.store, self.policy, start), start
        coordinator.model.rng.bit_generator.state = np.random.PCG64(int(start)).state
        new = (url for url, times in self.fetches.items() if not times)
        report = Report(
            [Link(page_key(url.encode()), url, b"r", 1, START, 0, 0, False) for url in new]
        )
        while until is None or now < until:
            leases = coordinator.exchange(report, Demand(FreeSlots(10**6, 10**6)), now).leases
            report = Report(results=[self._fetch(x, now) for x in leases], spent=len(leases))
            if leases:
                now += 1
            elif until is None:
                break
            else:
                now += step_s
        coordinator.finish(report, now)
        return coordinator

    def freshness(self, start, end, fetches=None):
        """Return the true freshness over a time, under the crawl's fetches or others."""
        fresh_s = 0.0
        for url, times in (fetches or self.fetches).items():
            changes = np.append(self.changes[url], np.inf)
            stale_at = np.minimum(changes[changes.searchsorted(times)], [*times[1:], end])
            fresh_s += (np.clip(stale_at, start, end) - np.clip(times, start, end)).sum()
        return fresh_s / len(self.changes) / (end - start)

    def round_robin(self, start, end, fetches):
        """Return the true freshness of so many evenly spaced fetches, of each page in turn."""
        cycle_s = (end - start) * len(self.changes) / fetches
        phases = np.random.default_rng(0).permutation(len(self.changes)) / len(self.changes)
        turns = {
            url: np.arange(start - cycle_s * phase, end + cycle_s, cycle_s)
            for url, phase in zip(self.changes, phases, strict=True)
        }
        return self.freshness(start, end, turns)

    def _fetch(self, lease, now):
        times = self.fetches[lease.url]
        times.append(now)
        if len(times) == 1:
            return Result(lease.key, now, Outcome.NEW, lease.record)
        changed = bool(np.diff(self.changes[lease.url].searchsorted(times[-2:]))[0])
        outcome = Outcome.CHANGED if changed else Outcome.UNCHANGED
        return Result(lease.key, now, outcome, lease.record, changed=changed)
