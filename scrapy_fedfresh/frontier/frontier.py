"""The frontier: it leases pages to the crawler and hears how their fetches ended."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from scrapy_fedfresh.frontier import outcomes
from scrapy_fedfresh.frontier.ancestors import Ancestors, Mark
from scrapy_fedfresh.frontier.continuous import ContinuousPlanner
from scrapy_fedfresh.frontier.importance import discovery_levels
from scrapy_fedfresh.frontier.once import OncePlanner
from scrapy_fedfresh.frontier.pages import ORPHAN, Flag, PageTable, is_new, parts
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.frontier.price import Bucket, Pacer
from scrapy_fedfresh.frontier.queues import (
    AWAY,
    CALLED,
    DROPPED,
    FIRST,
    IDLE,
    LAST,
    LEASED,
    QUEUED,
    VISITED,
    FreeSlots,
    HostQueues,
    PageStates,
)
from scrapy_fedfresh.frontier.scoring import CHUNK, Scorer
from scrapy_fedfresh.model.change_model import ChangeModel
from scrapy_fedfresh.model.columns import Bools, Floats, Hint, Records, Rows

# A start page that was never fetched may prove to be a login. Revisits wait for this many.
POSSIBLE_LOGINS = 16
# New pages that may be part of a trap get one fetch for this many revisits.
REVISITS_PER_SUSPECT = 7


class FrontierState(Struct):
    """What outlives a run, apart from the rows. The names are part of the stored format."""

    bucket: tuple[float, float]  # the balance, and its time
    pacer: tuple[float, float, float, float, float]
    run_times: list[float]
    new_goes_first: bool


@dataclass(slots=True)
class _Spare:
    """What one call of ``take`` has yet to give out."""

    tokens: float
    leases: int
    slots: FreeSlots

    def use(self, rows: list[int]) -> list[int]:
        self.tokens -= len(rows)
        self.leases -= len(rows)
        return rows


class Frontier:
    """Leases go to the pages that others wait for, then to sources,
    and then to new pages and revisits in equal parts.

    A revisit is either due, by a limit or by word of a change, or chosen by the planner.
    """

    def __init__(self, policy: Policy, model: ChangeModel, now: float) -> None:
        self.policy = policy
        self.model = model
        self.pages = PageTable()
        self.bucket = Bucket(policy.budget, now)
        self.scorer = Scorer(policy, self.pages, model)
        self.limits = self.scorer.limits
        self.pacer = Pacer(policy, self.bucket)
        self.states = PageStates(self.scorer)
        self.ancestors = Ancestors(policy, self.limits, self.pages, self.states)
        planner = ContinuousPlanner if policy.continuous else OncePlanner
        self.planner = planner(self.scorer, self.pacer, self.states, self.ancestors)
        self._awaited: dict[int, int] = {}  # possible logins, as row: host
        self._logins: list[int] = []  # start pages that run again when a session ends
        self._always: list[int] = []  # pages that the user wants run in each process
        self._forced_while_leased: set[int] = set()
        self._suspects_earned = 0.0
        self._new_goes_first = True
        self.logging_in = True
        #: Hints are calling other workers' pages, so the planner must leave them the budget.
        self.spares_budget = False

    def load(self, chunks: Iterable[Records]) -> Rows:
        """Take in stored pages, and return their rows."""
        first, reused = len(self.pages), []
        for pages in chunks:
            self.states.grow(len(self.pages) + len(pages))
            rows = self.pages.add(pages, indexed=False)
            self.states.rest(rows, pages)
            reused.append(rows[rows < first].astype(np.uint32))
        self.pages.reindex()
        self.ancestors.grow(len(self.pages))
        rows = np.concatenate([*reused, np.arange(first, len(self.pages), dtype=np.uint32)])
        # Stores give small chunks, to spare memory, but counting is far quicker in large ones.
        self.count_evidence(rows)
        return rows

    def count_evidence(self, rows: Rows) -> None:
        """Add what revisits have shown of pages to the sums of their hosts and sections."""
        for part in parts(len(rows)):
            revisited = rows[part][self.pages["revisits"][rows[part]] > 0]
            self.model.evidence.count(self.pages.heads.take(revisited))

    def discover(self, pages: Records, *, at_once: bool = True) -> Rows:
        """Take in new pages. Unless queued ``at_once``, they wait for logins."""
        self.states.grow(len(self.pages) + len(pages))
        rows = self.pages.add(pages)
        self.ancestors.grow(len(self.pages))
        if at_once:
            self._queue_new(rows)
        else:
            self.states.rest(rows, pages)
        return rows

    def drop(self, rows: Rows, flags: int = 0) -> None:
        """Forget pages that are not out for a fetch. Their rows are left with these flags."""
        pages = self.pages.take(rows)
        self.model.evidence.count(pages, -1)
        pages["flags"] = 0
        self.states.note_sources(pages)
        self.pages.drop(rows, flags)
        self.states.set(rows, DROPPED)
        self.stop_waiting_for(rows)

    def begin_run(self, now: float, *, began_at: float | None = None) -> None:
        """Start a run, or join the one that other workers began at a time."""
        self._always = []
        self.prepare(np.arange(len(self.pages), dtype=np.uint32), now)
        self.planner.begin(now, self.bucket.balance(now), joining=began_at is not None)
        self.ancestors.began_at = now if began_at is None or self.policy.continuous else began_at

    def prepare(self, rows: Rows, now: float) -> None:
        """Apply to stored pages what the policy asks of each run."""
        flags = self.pages["flags"][rows]
        with self.pages.untracked():  # a matter of this run alone
            if self.policy.full:
                self.force(rows[flags & (Flag.GONE | Flag.DROPPED) == 0])
            if self.policy.retire:
                self.force(rows[flags & (Flag.UNLINKED | Flag.GONE) == Flag.UNLINKED])
            self._cap_retries(rows[self.pages["failures"][rows] > 0], now)
        always = (flags & Flag.ALWAYS > 0) | self.limits.always[self.pages["rule"][rows]]
        live = flags & (Flag.FETCHED | Flag.UNLINKED) == Flag.FETCHED
        self._always += rows[always & live].tolist()

    def start_from(self, row: int) -> None:
        """Note that ``Spider.start`` yielded this page."""
        rows, state = np.array([row]), self.states[row]
        (page,) = self.pages.take(rows)
        flags, revisit = page["flags"], self.limits.revisit[page["rule"]]
        if state == LEASED or self.limits.blocked[page["rule"]]:
            return
        if flags & Flag.OWN and not is_new(flags):
            return  # it comes due as a source, which revisits wait for
        may_log_in = len(self._awaited) < POSSIBLE_LOGINS
        if is_new(flags):
            if may_log_in and state != VISITED:
                self._awaited[row] = int(page["host"])
            if state == IDLE:
                self._queue_new(rows)
        elif flags & (Flag.STEPS | Flag.IN_MEMORY) or (
            flags & Flag.CONTEXT and revisit and may_log_in
        ):
            self._await(row)
        elif revisit and state == IDLE and (flags & Flag.GONE or page["failures"]):
            self.states.queue(self.states.due, rows, 0)
        elif revisit and page["outlinks"]:
            self.planner.start_from(row)

    def renew(self, row: int, leased_at: float) -> None:
        """Take back a page whose request was refused, to be fetched after its ancestors."""
        hosts = self.pages["host"]
        logins = [each for each in self._logins if hosts[each] == hosts[row]]
        for login in self.ancestors.renew(row, leased_at, logins):
            self._await(login)
        self.release(np.array([row]))

    def has_run(self, row: int) -> None:
        """Note that a start page's callback has run, in case it is a login."""
        flags = self.pages["flags"][row]
        if flags & Flag.CONTEXT and row not in self._logins and len(self._logins) < POSSIBLE_LOGINS:
            self._logins.append(row)

    def force(self, rows: Rows, at: Floats | float = 0, *, again: bool = False) -> None:
        """Make pages due, without validators. ``again`` includes those visited in this run."""
        self.pages.set_bits("flags", rows, Flag.FORCED)
        self.pages.set("retry_at", rows, at)
        state = self.states[rows]
        self._forced_while_leased.update(rows[state == LEASED].tolist())
        self.states.rest(rows[(state == IDLE) | (again & (state == VISITED))])

    def call(self, rows: Rows) -> None:
        """Make pages due after their minimum interval, since there is word of a change."""
        self.pages.set_bits("flags", rows, Flag.CALLED)
        gone = rows[self.pages["flags"][rows] & Flag.GONE > 0]
        self.pages.set("retry_at", gone, self.rested_at(gone))
        state = self.states[rows]
        self.states.rest(rows[(state == IDLE) | (state == QUEUED)])

    def call_off(self, rows: Rows) -> None:
        """Let pages go back to rest, since the hints that called them have proved false."""
        rows = rows[self.pages["flags"][rows] & (Flag.CALLED | Flag.FORCED) == Flag.CALLED]
        if len(rows):
            self.pages.set_bits("flags", rows, off=Flag.CALLED)
            self.states.rest(rows[np.isin(self.states[rows], (IDLE, QUEUED))])
            self.planner.called_off()

    def read_again(self, rows: Rows, now: float) -> bool:
        """Have resting pages fetched soon, and say whether this run has more to do for it."""
        rows = rows[(self.states[rows] == IDLE) & (self.pages["retry_at"][rows] <= now)]
        rows = rows[self.pages["flags"][rows] & Flag.FETCHED > 0]
        if self.policy.continuous or self.bucket.balance(now) < len(rows):
            self.call(rows[self.pages["flags"][rows] & (Flag.CALLED | Flag.FORCED) == 0])
            return False
        self.states.queue(self.states.due, rows, CALLED)
        return len(rows) > 0

    def reconsider(self, rows: Rows) -> None:
        """Work out anew when these pages are due, after a change to their rows."""
        self.states.rest(rows[self.states[rows] == IDLE])

    def reorder_new(self, rows: Rows | None = None) -> None:
        """Queue new pages anew after their ranks have changed: all, or some that have risen."""
        if rows is None:
            self.states.new, self.states.suspects = HostQueues(), HostQueues()
            rows = np.flatnonzero(self.states.among(QUEUED))
        rows = rows[is_new(self.pages["flags"][rows])]
        rows = rows[self.states[rows] == QUEUED]
        for part in parts(len(rows)):
            self._queue_new(rows[part])

    def rested_at(self, rows: Rows) -> Floats:
        """Return when the minimum interval of these pages ends."""
        interval_s = self.limits.min_interval_s[self.pages["rule"][rows]]
        return np.asarray(self.pages["fetched_at"][rows] + interval_s)

    def is_busy(self, rows: Rows | int) -> Bools:
        """Say which pages are out for a fetch, by this worker or another."""
        busy: Bools = (self.states[rows] == LEASED) | (self.states[rows] == AWAY)
        return busy

    def awaits(self, row: int) -> bool:
        """Say whether revisits wait for this page, as for a login."""
        return row in self._awaited

    def take(
        self, now: float, slots: FreeSlots, *, reserved: int = 0, starting: bool = False
    ) -> Rows:
        """Lease pages. ``reserved`` earlier leases have yet to be paid for."""
        tokens = self.bucket.balance(now) - reserved
        leases = int(max(0, min(slots.total, tokens)))
        spare = _Spare(tokens, leases, slots)
        self.ancestors.begin_take(now)
        self._stop_waiting_for_stranded()
        if self._always and not starting and slots.closed.issuperset(self._awaited.values()):
            for row in self._always:
                if not (self.ancestors.has(row, Mark.RAN) or self.states[row] == DROPPED):
                    self._await(row)
            self._always = []
        rows = self._lease(self.states.first, spare)
        self.logging_in = starting or not slots.closed.issuperset(self._awaited.values())
        if self.logging_in:
            return np.array(rows + self._lease(self.states.new, spare), np.int64)
        self._admit(now)
        rows += self._lease(self.states.sources, spare)
        if (most := self.planner.new_until_read(slots)) is not None:
            return np.array(rows + self._lease(self.states.new, spare, most), np.int64)
        self.planner.prepare(now, tokens, slots)
        return np.array(rows + self._share_out(now, spare, odd=leases % 2 == 1), np.int64)

    def expects_more(self, now: float, slots: FreeSlots) -> bool:
        """Say whether pages are waiting only for their host to have a free slot."""
        queued = any(queue.waits_for(slots) for queue in self.states.queues)
        queued = queued or bool(self.ancestors.stranded)
        return (queued or self.planner.has_more(slots)) and self.bucket.balance(now) >= 1

    def wake_at(self, now: float) -> float:
        """Return the next time at which ``take`` could have more to give."""
        lacking = 1 - self.bucket.balance(now)
        if lacking > 0:
            return now + lacking / self.bucket.rate_per_s
        return now if any(self.states.queues) else self.planner.wake_at(now)

    def release(self, rows: Rows) -> None:
        """Take back leases that were not used. They keep their place at the front."""
        if not len(rows):
            return
        pages, states = self.pages.take(rows), self.states
        new = is_new(pages["flags"])
        summoned = self.ancestors.marked(rows, Mark.SUMMONED)
        new &= ~summoned
        login = (np.isin(rows, list(self._awaited)) | summoned) & ~new
        source = np.isin(rows, list(self.planner.unread)) & ~new & ~login
        self.planner.returned(rows, done=False)
        self._forced_while_leased.difference_update(rows.tolist())
        states.queue(states.new, rows[new], pages["priority"][new] + 0.5)
        states.queue(states.first, rows[login], pages["priority"][login])
        states.queue(states.sources, rows[source], FIRST)
        states.queue(states.due, rows[~new & ~login & ~source], CALLED + 0.5)

    def record(self, rows: Rows, found: Records, *, fetched: bool = True) -> list[int]:
        """End leases with what was found, as ``outcomes.OBSERVATION``.

        Return the rows that were forced during their leases, and so are due again.
        """
        pages = self.pages.take(rows)
        outcomes.apply(pages, found, self.model)
        if self.model.surprised and found["taught"].any():
            self.planner.replan(float(found["at"].max()))
        if (unseen := pages["retry_at"] > 0).any():
            pages["retry_at"][unseen] += self.planner.back_off_s(pages[unseen])
        self.pages.put(rows, pages)
        self.planner.end_visits(rows, pages, fetched=fetched)
        self.stop_waiting_for(rows)
        if forced := list(self._forced_while_leased.intersection(rows.tolist())):
            self._forced_while_leased.difference_update(forced)
            self.force(np.array(forced))
        return forced

    def stop_waiting_for(self, rows: Rows) -> None:
        """Let go what was held back until these pages had been fetched."""
        for row in rows.tolist() if self._awaited else ():
            self._awaited.pop(row, None)
        self.planner.returned(rows, done=True)
        self.release(self.ancestors.release(rows))

    def dump(self) -> FrontierState:
        return FrontierState(
            self.bucket.dump(), self.pacer.dump(), self.planner.run_times, self._new_goes_first
        )

    def restore(self, state: FrontierState) -> None:
        self.bucket.restore(state.bucket)
        self.pacer.restore(state.pacer)
        self.planner.run_times, self._new_goes_first = state.run_times, state.new_goes_first

    def _cap_retries(self, rows: Rows, now: float) -> None:
        """Hold failing pages, and gone ones that are still linked, to today's maximum interval."""
        pages = self.pages.take(rows)
        is_linked = (pages["flags"] & Flag.UNLINKED == 0) & (pages["parent"] != ORPHAN)
        rows = rows[(pages["flags"] & Flag.GONE == 0) | is_linked]
        latest = now + self.limits.max_interval_s[self.pages["rule"][rows]]
        self.pages.set("retry_at", rows, np.minimum(self.pages["retry_at"][rows], latest))
        self.reconsider(rows)

    def _await(self, row: int) -> None:
        self._awaited[row] = int(self.pages["host"][row])
        self.ancestors.summon(row)

    def _stop_waiting_for_stranded(self) -> None:
        rows, self.ancestors.stranded = self.ancestors.stranded, []
        for row in rows:
            self._awaited.pop(row, None)
        if rows:
            self.planner.returned(np.array(rows), done=True)

    def _share_out(self, now: float, spare: _Spare, *, odd: bool) -> list[int]:
        """Give new pages and revisits half each, and whatever the other leaves."""
        states = self.states
        new = self._lease(states.new, spare, (spare.leases + self._new_goes_first) // 2)
        due = self._lease(states.due, spare, skip=self._skips_due)
        suspects = self._lease(states.suspects, spare, self._suspects_earned)
        most = 0 if self.spares_budget else spare.leases
        chosen = spare.use(self.planner.choose(now, most, spare.tokens, spare.slots))
        new += self._lease(states.new, spare)
        revisits = len(due) + len(chosen)
        if states.suspects and not states.new.waits_for(spare.slots):
            earned = revisits / REVISITS_PER_SUSPECT - len(suspects)
            self._suspects_earned = max(self._suspects_earned + earned, 0)
            # They also get what would go unspent.
            saved = self.planner.saved_share * (self.bucket.capacity - 1)
            suspects += self._lease(states.suspects, spare, spare.tokens - saved)
        if odd and (new or revisits):  # the odd lease goes to the side that had less
            self._new_goes_first = len(new) <= revisits
        return new + due + suspects + chosen

    def _lease(
        self,
        queue: HostQueues,
        spare: _Spare,
        most: float = math.inf,
        skip: Callable[[int], bool] | None = None,
    ) -> list[int]:
        if not queue:
            return []
        most = int(min(spare.leases, most))
        rows = self.states.lease(queue, most, spare.slots, skip or self.ancestors.holds)
        self.planner.leased(rows, new=queue is self.states.new)
        return spare.use(rows)

    def _queue_new(self, rows: Rows) -> None:
        levels = np.empty(len(rows))
        for part in parts(len(rows), CHUNK):
            pages = self.pages.take(rows[part])
            levels[part] = discovery_levels(pages, self.limits, self.policy.discovery)
            # Pages that failed before go last, or they could put their host to rest first.
            levels[part] += LAST * (pages["failures"] > 0)
        if self.policy.budget and (suspect := self.pages["flags"][rows] & Flag.SUSPECT > 0).any():
            self.states.queue(self.states.suspects, rows[suspect], levels[suspect])
            rows, levels = rows[~suspect], levels[~suspect]
        self.states.queue(self.states.new, rows, levels)

    def _admit(self, now: float) -> None:
        """Queue the pages that have come due."""
        ranked = self.states.come_due(now)
        for part in parts(len(ranked)):
            rows = ranked[part]
            if self.model.lifetimes and self.policy.budget:
                polled = self.states.are_polled(rows)
                rows = rows[polled | ~self.scorer.may_lapse(self.pages.take(rows), now)]
            flags = self.pages["flags"][rows]
            new = is_new(flags)
            if new.any():
                self._queue_new(rows[new])
            source = self.states.are_polled(rows) & (flags & Flag.FETCHED > 0)
            source &= (flags & Flag.FOUND == 0) | (self.pages["failures"][rows] == 0)
            if source.any():
                self._admit_sources(rows[source], now)
            levels = np.zeros(len(rows))
            if (called := flags & Flag.CALLED > 0).any():
                levels[called] = CALLED + self.states.urgency(rows[called]) / 2
            levels[self.pages["failures"][rows] > 0] = LAST
            self.states.queue(self.states.due, rows[~new & ~source], levels[~new & ~source])

    def _admit_sources(self, rows: Rows, now: float) -> None:
        rows = self.states.by_news(rows, now)
        first, rest = np.split(rows, [self.planner.admit_sources(rows)])
        self.states.queue(self.states.sources, first, 0)
        rest = rest[outcomes.due_at(self.pages.take(rest), self.limits) <= now]
        self.states.queue(self.states.due, rest, 0)

    def _skips_due(self, row: int) -> bool:
        return self._has_false_hint(row) or self.ancestors.holds(row)

    def _has_false_hint(self, row: int) -> bool:
        if not self.pages["hint"][row] & Hint.MOVED:
            return False
        pages = self.pages.take(rows := np.array([row]))
        is_called = pages["flags"][0] & (Flag.CALLED | Flag.FORCED) == Flag.CALLED
        if not is_called or self.model.trust.believes(pages)[0]:
            return False
        with self.pages.untracked():  # the next run would come to the same conclusion
            self.call_off(rows)
        return True
