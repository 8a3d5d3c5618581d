"""The frontier: it leases pages to the crawler and hears how their fetches ended."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from scrapy_fedfresh.frontier import outcomes
from scrapy_fedfresh.frontier.budget import Bucket
from scrapy_fedfresh.frontier.continuous import ContinuousPlanner
from scrapy_fedfresh.frontier.importance import discovery_levels
from scrapy_fedfresh.frontier.once import Runs
from scrapy_fedfresh.frontier.pacing import Pacer
from scrapy_fedfresh.frontier.page_states import (
    AWAY,
    DROPPED,
    IDLE,
    LEASED,
    QUEUED,
    VISITED,
    PageStates,
)
from scrapy_fedfresh.frontier.pages import Flag
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.frontier.queues import FreeSlots, HostQueues
from scrapy_fedfresh.frontier.scoring import Scorer
from scrapy_fedfresh.frontier.table import PageTable, parts
from scrapy_fedfresh.model.change_model import ChangeModel
from scrapy_fedfresh.model.columns import Bools, Floats, Hint, Records, Rows

# A start page that was never fetched may prove to be a login. Revisits wait for this many.
POSSIBLE_LOGINS = 16
# New pages that may be part of a trap get one fetch for this many revisits.
REVISITS_PER_SUSPECT = 7
# Levels among due pages.
_LAST, _CALLED, _FIRST = -(2.0**40), 1, 2
_NO_ROWS: Rows = np.empty(0, np.int64)


class Frontier:
    """Pages reach the crawler by lanes: logins, sources, and new, due, chosen and suspect pages."""

    def __init__(self, policy: Policy, model: ChangeModel, now: float) -> None:
        self.policy = policy
        self.model = model
        self.pages = PageTable()
        self.bucket = Bucket(policy.budget, now)
        self.scorer = Scorer(policy, self.pages, model)
        self.limits = self.scorer.limits
        self.pacer = Pacer(policy, self.bucket)
        self.states = PageStates(self.scorer)
        self.runs = Runs(self.scorer, self.pacer, self.states)
        self._sweeper = ContinuousPlanner(self.scorer, self.pacer)
        self._logins, self._sources, self._new = HostQueues(), HostQueues(), HostQueues()
        self._due, self._chosen, self._suspects = HostQueues(), HostQueues(), HostQueues()
        self._suspects_may = 0.0
        self._awaited: dict[int, int] = {}  # row: host
        self._unread: dict[int, int] = {}  # the same, of sources that a run's revisits wait for
        self._reads_left = math.inf
        self._hubs: list[int] = []
        self._due_hubs: set[int] = set()
        self._scouts: set[int] = set()  # leased pages that are likely to find new ones
        self._after_parent: defaultdict[int, list[int]] = defaultdict(list)
        self._kept_for_new = 0.0
        self._new_goes_first = True
        self.logging_in = True

    def load(self, chunks: Iterable[Records]) -> None:
        """Take in pages that are known already."""
        first = len(self.pages)
        for pages in chunks:
            self.states.grow(len(self.pages) + len(pages))
            rows = self.pages.append(pages, indexed=False)
            self.states.rest(rows, pages)
        self.pages.reindex()
        # Stores give small chunks, to spare memory, but counting is far quicker in large ones.
        for part in parts(len(self.pages) - first):
            heads = self.pages.heads[first:][part]
            revisited = heads["revisits"] > 0
            self.model.evidence.count(heads if revisited.all() else heads.compress(revisited))

    def discover(self, pages: Records, *, at_once: bool = True) -> Rows:
        """Take in new pages. Unless queued ``at_once``, they wait for logins."""
        self.states.grow(len(self.pages) + len(pages))
        rows = self.pages.add(pages)
        if at_once:
            self._queue_new(rows, pages)
        else:
            self.states.rest(rows, pages)
        return rows

    def drop(self, rows: Rows) -> None:
        """Forget pages that are not out for a fetch."""
        pages = self.pages.take(rows)
        self.model.evidence.count(pages, -1)
        pages["flags"] = 0
        self.states.hear(pages)
        self.pages.drop(rows)
        self.states.set(rows, DROPPED)
        self.stop_waiting_for(rows)

    def begin_run(self, now: float, *, joining: bool = False) -> None:
        """Start a run, or join the one that other workers are making."""
        if self.policy.full:
            self.force(np.flatnonzero(self.pages["flags"] & Flag.FETCHED))
        if not self.policy.continuous:
            self.runs.begin(now, joining=joining)
            half = self.bucket.balance(now) // 2 if self.policy.budget else 0
            self._kept_for_new = half
            self._reads_left = half if self.policy.budget else math.inf
            # The lab keeps one frontier for many runs.
            self._sources, self._new, self._due, self._chosen = (
                HostQueues(),
                HostQueues(),
                HostQueues(),
                HostQueues(),
            )
            self._unread.clear()
            self.states.rest(np.flatnonzero(~self.states.among(IDLE) & ~self.states.among(DROPPED)))
            if self.model.trust:
                # Sources must not take the only token of every run.
                self._reads_left = self._reads_left or self.model.rng.integers(2).item()
                self.states.repace(now)

    def start_from(self, row: int) -> None:
        """Note that ``Spider.start`` yielded this page."""
        rows, standing = np.array([row]), self.states[row]
        (page,) = pages = self.pages.take(rows)
        if page["flags"] & Flag.GONE or standing == LEASED or self.limits.blocked[page["rule"]]:
            return
        if not page["flags"] & Flag.FETCHED:
            if len(self._awaited) < POSSIBLE_LOGINS and standing != VISITED:
                self._awaited[row] = int(page["host"])
            if standing == IDLE:
                self._queue_new(rows, pages)
        elif page["flags"] & Flag.STEPS:
            self._awaited[row] = int(page["host"])
            if standing != AWAY:
                self.states.queue(self._logins, rows, page["priority"])
        elif page["outlinks"] and self.limits.revisit[page["rule"]] and not self.policy.continuous:
            self._hubs.append(row)

    def force(self, rows: Rows, at: Floats | float = 0, *, again: bool = False) -> None:
        """Make pages due, without validators. ``again`` includes those visited in this run."""
        self.pages["flags"][rows] |= Flag.FORCED
        self.pages["retry_at"][rows] = at
        standing = self.states[rows]
        self.states.rest(rows[(standing == IDLE) | (again & (standing == VISITED))])

    def call(self, rows: Rows) -> None:
        """Make pages due after their minimum interval, since there is word of a change."""
        self.pages["flags"][rows] |= Flag.CALLED
        gone = rows[self.pages["flags"][rows] & Flag.GONE > 0]
        self.pages["retry_at"][gone] = (
            self.pages["fetched_at"][gone] + self.limits.min_interval_s[self.pages["rule"][gone]]
        )
        standing = self.states[rows]
        self.states.rest(rows[(standing == IDLE) | (standing == QUEUED)])

    def reconsider(self, rows: Rows) -> None:
        """Work out anew when these pages are due, after a change to their rows."""
        self.states.rest(rows[self.states[rows] == IDLE])

    def reorder_new(self, rows: Rows | None = None) -> None:
        """Queue new pages anew after their ranks have changed: all, or some that have risen."""
        if rows is None:
            self._new, self._suspects = HostQueues(), HostQueues()
            rows = np.flatnonzero(self.states.among(QUEUED))
        rows = rows[self.pages["flags"][rows] & (Flag.FETCHED | Flag.GONE) == 0]
        rows = rows[self.states[rows] == QUEUED]
        for part in parts(len(rows)):
            self._queue_new(rows[part])

    def is_busy(self, rows: Rows | int) -> Bools:
        """Say which pages are out for a fetch, by this worker or another."""
        busy: Bools = (self.states[rows] == LEASED) | (self.states[rows] == AWAY)
        return busy

    def is_leased(self, row: int) -> bool:
        return bool(self.states[row] == LEASED)

    def awaits(self, row: int) -> bool:
        """Say whether revisits wait for this page, as for a login."""
        return row in self._awaited

    def take(
        self, now: float, room: FreeSlots, *, reserved: int = 0, starting: bool = False
    ) -> Rows:
        """Lease pages. ``reserved`` earlier leases have yet to be paid for."""
        tokens = self.bucket.balance(now) - reserved
        most = int(max(0, min(room.total, tokens)))
        taken = self._draw(self._logins, most, room)
        self.logging_in = starting or any(h not in room.closed for h in self._awaited.values())
        if self.logging_in:
            taken += self._draw(self._new, most - len(taken), room)
            return np.array(taken, np.int64)
        self._admit(now)
        taken += self._draw(self._sources, most - len(taken), room)
        elsewhere = not self.policy.continuous and self.states.is_source_away
        if elsewhere or any(host not in room.closed for host in self._unread.values()):
            spare = min(most - len(taken), self._kept_for_new) if self.policy.budget else most
            taken += self._draw(self._new, int(spare), room)
            return np.array(taken, np.int64)
        self._admit_hubs(tokens)
        if not (self.policy.continuous or self._chosen.waits_for(room)):
            self.runs.fill(self._chosen, now, tokens)
        # New pages and revisits get half each, and whatever the other leaves.
        spare = most - len(taken)
        new = self._draw(self._new, (spare + self._new_goes_first) // 2, room)
        due = self._draw(self._due, spare - len(new), room)
        spare -= len(new) + len(due)
        suspects = self._draw(self._suspects, min(spare, int(self._suspects_may)), room)
        spare -= len(suspects)
        kept = max(0, self._kept_for_new) if self._scouts else 0
        chosen = self._choose(
            now, int(max(0, min(spare, tokens - most + spare - kept))), tokens - most + spare, room
        )
        last = self._draw(self._new, spare - len(chosen), room)
        new += last
        if self._suspects and not self._new.waits_for(room):
            earned = (len(due) + len(chosen)) / REVISITS_PER_SUSPECT - len(suspects)
            self._suspects_may = max(self._suspects_may + earned, 0)
            # They also get what would go unspent.
            unused = tokens - most + spare - len(chosen) - len(last)
            unused -= self.policy.continuous * (self.bucket.capacity - 1) * 0.9
            suspects += self._draw(
                self._suspects, int(min(spare - len(chosen) - len(last), unused)), room
            )
        if most % 2 and (new or due or len(chosen)):
            self._new_goes_first = len(new) <= len(due) + len(chosen)
        return np.concatenate([np.array(taken + new + due + suspects, np.int64), chosen])

    def expects_more(self, now: float, room: FreeSlots) -> bool:
        """Say whether pages are waiting only for their host to have room."""
        waiting = self.runs.has_more or any(lane.waits_for(room) for lane in self._lanes)
        return waiting and self.bucket.balance(now) >= 1

    def wake_at(self, now: float) -> float:
        """Return the next time at which ``take`` could have more to give."""
        lacking = 1 - self.bucket.balance(now)
        if lacking > 0:
            return now + lacking / self.bucket.rate_per_s
        if any(self._lanes) or self._sweeper.has_wanted:
            return now
        sweep_at = self._sweeper.sweep_at if self.policy.continuous else math.inf
        return min(self.states.next_due_at, sweep_at)

    def release(self, rows: Rows) -> None:
        """Take back leases that were not used. They keep their place at the front."""
        pages, queue = self.pages.take(rows), self.states.queue
        new = pages["flags"] & (Flag.FETCHED | Flag.GONE) == 0
        login = np.isin(rows, list(self._awaited)) & ~new
        source = np.isin(rows, list(self._unread)) & ~new & ~login
        self._scouts.difference_update(rows.tolist())
        queue(self._new, rows[new], pages["priority"][new] + 0.5)
        queue(self._logins, rows[login], pages["priority"][login])
        queue(self._sources, rows[source], _FIRST)
        queue(self._due, rows[~new & ~login & ~source], _CALLED + 0.5)

    def record(self, rows: Rows, found: Records, *, visited: bool = True) -> None:
        """End leases with what their fetches found, given as ``outcomes.OBSERVATION``."""
        pages = self.pages.take(rows)
        outcomes.apply(pages, found, self.model)
        if self.model.surprised and found["taught"].any():
            self._sweeper.hasten(float(found["at"].max()))
            if self.model.activity.has_rhythm:  # until then, a plan holds all that is worth it
                self.runs.replan()
        unseen = pages["retry_at"] > 0
        if unseen.any():
            pages["retry_at"][unseen] += outcomes.back_off(
                pages[unseen], self.limits, self.model.scale_s, continuous=self.policy.continuous
            )
        self.pages.put(rows, pages)
        if visited and not self.policy.continuous:
            self.states.set(rows, VISITED)
            self.states.hear(pages)
        else:
            self.states.rest(rows, pages)
        self.stop_waiting_for(rows)

    def set_aside(self, rows: Rows, found: Records) -> None:
        """End leases that led to no fetch. Only ``force`` brings them back in a single run."""
        self.record(rows, found, visited=False)
        if not self.policy.continuous:
            self.states.set(rows, IDLE)

    def stop_waiting_for(self, rows: Rows) -> None:
        """Let go what was held back until these pages had been fetched."""
        if self._awaited or self._unread or self._scouts or self._after_parent:
            for row in rows.tolist():
                self._awaited.pop(row, None)
                self._unread.pop(row, None)
                self._scouts.discard(row)
                if children := self._after_parent.pop(row, None):
                    held = np.array(children)
                    self.states.queue(self._due, held[self.states[held] == QUEUED], 0)

    def dump(self) -> dict[str, Any]:
        return {
            "bucket": self.bucket.dump(),
            "pacer": self.pacer.dump(),
            "run_times": self.runs.times,
            "new_goes_first": self._new_goes_first,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.bucket.restore(state["bucket"])
        self.pacer.restore(state["pacer"])
        self.runs.times = state["run_times"]
        self._new_goes_first = state["new_goes_first"]

    @property
    def _lanes(self) -> tuple[HostQueues, ...]:
        return self._logins, self._sources, self._new, self._due, self._chosen, self._suspects

    def _queue_new(self, rows: Rows, pages: Records | None = None) -> None:
        pages = self.pages.take(rows) if pages is None else pages
        levels = discovery_levels(pages, self.limits, self.policy.discovery)
        # Pages that failed before go last, or they could put their host to rest first.
        levels += _LAST * (pages["failures"] > 0)
        if self.policy.budget and (suspect := pages["flags"] & Flag.SUSPECT > 0).any():
            self.states.queue(self._suspects, rows[suspect], levels[suspect])
            rows, levels = rows[~suspect], levels[~suspect]
        self.states.queue(self._new, rows, levels)

    def _admit_hubs(self, tokens: float) -> None:
        if self._hubs:
            hubs = np.array(self._hubs)
            self._hubs = []
            hubs = hubs[np.argsort(self.pages["fetched_at"][hubs], kind="stable")]
            if len(hubs) > tokens:  # they cannot all be had, and must not starve other pages
                hubs = hubs[: max(1, int(tokens) // 2)]
            hubs = hubs[np.isin(self.states[hubs], (IDLE, QUEUED))]
            self._due_hubs.update(hubs.tolist())
            self.states.queue(self._due, hubs, _FIRST)

    def _admit(self, now: float) -> None:
        """Queue the pages that have come due."""
        ranked = self.states.come_due(now)
        for part in parts(len(ranked)):
            rows = ranked[part]
            flags = self.pages["flags"][rows]
            new = flags & (Flag.FETCHED | Flag.GONE) == 0
            if new.any():
                self._queue_new(rows[new])
            source = (self.pages["hint"][rows] & Hint.SOURCE > 0) & (flags & Flag.FETCHED > 0)
            if source.any():
                self._admit_sources(rows[source], now)
            levels = np.zeros(len(rows))
            if (called := flags & Flag.CALLED > 0).any():
                levels[called] = _CALLED + self.states.urgency(rows[called]) / 2
            levels[self.pages["failures"][rows] > 0] = _LAST
            self.states.queue(self._due, rows[~new & ~source], levels[~new & ~source])

    def _admit_sources(self, rows: Rows, now: float) -> None:
        """Let sources go first, unless they have had their half of a run's budget."""
        first, rest = np.split(rows, [int(min(self._reads_left, len(rows)))])
        self.states.queue(self._sources, first, 0)
        rest = rest[outcomes.due_at(self.pages.take(rest), self.limits) <= now]
        self.states.queue(self._due, rest, 0)
        if not self.policy.continuous:
            self._reads_left -= len(first)
            self._unread.update(
                zip(first.tolist(), self.pages["host"][first].tolist(), strict=True)
            )

    def _choose(self, now: float, most: int, tokens: float, room: FreeSlots) -> Rows:
        if not self.policy.continuous:
            return np.array(self._draw(self._chosen, most, room), np.int64)
        if not most:
            return _NO_ROWS
        rows = self._sweeper.pick(now, most, tokens, self.states.among(IDLE), room)
        self.states.set(rows, LEASED)
        return rows

    def _draw(self, lane: HostQueues, most: int, room: FreeSlots) -> list[int]:
        rows: list[int] = []
        lane.rewind()
        while len(rows) < most and (row := lane.pop(room)) is not None:
            if self.states[row] != QUEUED:
                continue
            if lane is self._due and self._is_called_off(row):
                continue
            if lane in (self._due, self._chosen) and self._waits_for_parent(row):
                continue
            self.states.set(row, LEASED)
            room.use(int(self.pages["host"][row]))
            rows.append(row)
        if lane is self._new:
            self._scouts.update(rows)
            self._kept_for_new -= len(rows)
        else:
            self._scouts.update(self._due_hubs.intersection(rows))
        return rows

    def _is_called_off(self, row: int) -> bool:
        """Let a page go back to rest if the hints that called it have since proved false."""
        if not (self.pages["hint"][row] & Hint.MOVED and self.pages["flags"][row] & Flag.CALLED):
            return False
        rows = np.array([row])
        if self.model.trust.believes(self.pages["host"][rows])[0]:
            return False
        self.pages["flags"][row] ^= Flag.CALLED
        self.states.rest(rows)
        self.runs.replan()
        return True

    def _waits_for_parent(self, row: int) -> bool:
        """Hold a page back if its parent is about to give it newer data, such as a price."""
        if not self.pages["flags"][row] & Flag.CARRIES_DATA:
            return False
        parent = self.pages.find(int(self.pages["parent"][row]))
        if parent is None or self.states[parent] not in (QUEUED, LEASED, AWAY):
            return False
        if self.pages["depth"][parent] >= self.pages["depth"][row]:
            return False
        self._after_parent[parent].append(row)
        return True
