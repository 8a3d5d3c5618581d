"""The frontier: it leases pages to the crawler and hears how their fetches ended."""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from scrapy_fedfresh.frontier import outcomes
from scrapy_fedfresh.frontier.ancestors import Ancestors, Mark
from scrapy_fedfresh.frontier.continuous import ContinuousPlanner
from scrapy_fedfresh.frontier.logins import POSSIBLE_LOGINS, Logins
from scrapy_fedfresh.frontier.once import OncePlanner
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
from scrapy_fedfresh.frontier.scoring import Scorer
from scrapy_fedfresh.frontier.shares import Shares, Spare
from scrapy_fedfresh.frontier.turns import Turns
from scrapy_fedfresh.graph.life import Step, advance
from scrapy_fedfresh.graph.lists import are_lists
from scrapy_fedfresh.graph.pages import (
    ORPHAN,
    Flag,
    PageTable,
    have_one_item,
    is_new,
    parts,
)
from scrapy_fedfresh.graph.reach import Reach, Stamp
from scrapy_fedfresh.graph.reasons import AHEAD, OWED, Reason
from scrapy_fedfresh.model.change_model import ChangeModel
from scrapy_fedfresh.model.columns import Bools, Floats, Hint, Records, Rows


class FrontierState(Struct):
    """What outlives a run, apart from the rows. The names are part of the stored format."""

    bucket: tuple[float, float]  # the balance, and its time
    pacer: tuple[float, float, float, float, float]
    run_times: list[float]
    new_goes_first: bool


class Frontier:
    """Leases go to the pages that others wait for, then to sources,
    and then to new pages and revisits in equal parts.

    A revisit is either due, by a limit or for a ``Reason``, or chosen by the planner. In a whole
    run, no page is fetched before it is reached, and those that are left over are reused.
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
        self.reach = Reach(self.pages)
        self.logins = Logins(self.pages, self.states, self.ancestors)
        self._turns = turns = Turns(self.scorer, self.states, self.ancestors, self.reach)
        planner = ContinuousPlanner if policy.continuous else OncePlanner
        self.planner = planner(self.scorer, self.pacer, self.states, turns.holds)
        self._shares = Shares(self.scorer, self.states, self.planner, turns, self.bucket.capacity)
        self._asked_while_leased: dict[int, int] = {}  # reasons, by row
        self._shifted: set[tuple[int, int]] = set()  # kinds of list, as host and callback
        #: Hints are calling other workers' pages, so the planner must leave them the budget.
        self.spares_budget = False

    @property
    def logging_in(self) -> bool:
        """Whether revisits wait for logins, or for the spider to finish starting."""
        return self._shares.logging_in

    def load(self, chunks: Iterable[Records]) -> Rows:
        """Take in stored pages, and return their rows."""
        first, reused = len(self.pages), []
        for pages in chunks:
            self.states.grow(len(self.pages) + len(pages))
            rows = self.pages.add(pages, indexed=False)
            self.states.rest(rows, pages)
            reused.append(rows[rows < first].astype(np.uint32))
        self.pages.reindex()
        self._grow()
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
        self._grow()
        if at_once:
            self.states.queue_new(rows)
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
        self.reach.unhold(rows)
        self._shares.booked.difference_update(rows.tolist() if self._shares.booked else ())
        self.reach.stamp(rows, off=Stamp.REACHED | Stamp.PASSED | Stamp.REUSED)
        self.stop_waiting_for(rows)

    def begin_run(self, now: float, *, began_at: float | None = None) -> None:
        """Start a run, or join the one that other workers began at a time."""
        self.logins.always, self.reach.is_on = [], self.policy.whole
        self.prepare(np.arange(len(self.pages), dtype=np.uint32), now)
        self.planner.begin(now, self.bucket.balance(now), joining=began_at is not None)
        self.ancestors.began_at = now if began_at is None or self.policy.continuous else began_at
        self._shares.begin_run()
        if self.reach.is_on and self.policy.budget and not self.policy.continuous:
            self._shares.book_new(self.bucket.balance(now), now)

    def prepare(self, rows: Rows, now: float) -> None:
        """Apply to stored pages what the policy asks of each run."""
        flags = self.pages["flags"][rows]
        with self.pages.untracked():  # a matter of this run alone
            if self.policy.full:
                self.ask(rows[flags & (Flag.GONE | Flag.DROPPED) == 0], Reason.FULL)
            self.ask(rows[self.policy.retires(flags) & (flags & Flag.GONE == 0)], Reason.UNLINKED)
            self._cap_retries(rows[self.pages["failures"][rows] > 0], now)
            self.retry(rows[flags & Flag.HELD > 0])
            # What a hold keeps is linked again as soon as the site is mended.
            is_unlinked = flags & (Flag.UNLINKED | Flag.KEPT) == Flag.UNLINKED
            linked = rows[~is_unlinked & (flags & Flag.FETCHED > 0)]
            advance(self.pages, rows[flags & Flag.KEPT > 0], Step.UNSHELVE)
            if self.reach.is_on or not self.policy.continuous:
                is_list = are_lists(self.pages)
                self.shelve(rows[is_unlinked], is_list)
                lists = linked[is_list[linked]]
                self.pages.set("retry_at", lists, 0)
                self.ask(lists, Reason.LIST)
            if self.reach.is_on:
                # The spider may need these pages, and has no good copy of them.
                is_lacking = is_new(flags) | (self.pages["misses"][rows] > 0)
                is_lacking &= (flags & Flag.GONE == 0) & (self.pages["failures"][rows] > 0)
                self.retry(rows[is_lacking])
                self.ask(linked[self.pages["flags"][linked] & Flag.CONTEXT > 0], Reason.SESSION)
        always = (flags & Flag.ALWAYS > 0) | self.limits.always[self.pages["rule"][rows]]
        live = flags & (Flag.FETCHED | Flag.UNLINKED) == Flag.FETCHED
        self.logins.always += rows[always & live].tolist()

    def start_from(self, row: int) -> None:
        """Note that ``Spider.start`` yielded this page."""
        rows, state = np.array([row]), self.states[row]
        (page,) = self.pages.take(rows)
        flags, revisit = page["flags"], self.limits.revisit[page["rule"]]
        if state == LEASED or self.limits.blocked[page["rule"]]:
            return
        may_log_in = len(self.logins.awaited) < POSSIBLE_LOGINS
        if is_new(flags):
            if may_log_in and state != VISITED:
                self.logins.awaited[row] = int(page["host"])
            if state == IDLE:
                self.states.queue_new(rows)
        elif flags & (Flag.STEPS | Flag.IN_MEMORY) or (
            flags & Flag.CONTEXT and revisit and may_log_in
        ):
            self.logins.run(row)
        elif revisit and state == IDLE and (flags & Flag.GONE or page["failures"]):
            self.states.queue(self.states.due, rows, 0)
        elif revisit and page["outlinks"]:
            self.planner.start_from(row)

    def renew(self, row: int, leased_at: float) -> None:
        """Take back a page whose request was refused, to be fetched after its ancestors."""
        logins = self.logins.of_host(self.pages["host"][row])
        for login in self.ancestors.renew(row, leased_at, logins):
            self.logins.run(login)
        self.release(np.array([row]))

    def ask(self, rows: Rows, reason: int, at: Floats | float = 0, *, again: bool = False) -> None:
        """Give pages a reason to be fetched. ``again`` includes those visited in this run.

        A fetch that is owed does not wait for a back-off to end, but only until ``at``.
        """
        if not len(rows):
            return
        self.pages.set_bits("reasons", rows, int(reason))
        state = self.states[rows]
        if reason & OWED:
            self.pages.set("retry_at", rows, at)
            for row in rows[state == LEASED].tolist():
                self._asked_while_leased[row] = self._asked_while_leased.get(row, 0) | reason
        else:
            gone = rows[self.pages["flags"][rows] & Flag.GONE > 0]
            self.pages.set("retry_at", gone, self.rested_at(gone))
        moves_up = (state == QUEUED) & bool(reason & AHEAD)
        moves_up &= ~self.reach.stamped(rows, Stamp.HELD)
        moves_up &= ~self.ancestors.marked(rows, Mark.SUMMONED)  # it goes first as it is
        self.states.rest(rows[(state == IDLE) | moves_up | (again & (state == VISITED))])

    def retry(self, rows: Rows) -> None:
        """End the back-off of pages that have failed."""
        self.pages.set("retry_at", rows, 0)
        self.reconsider(rows)

    def call_off(self, rows: Rows) -> None:
        """Let pages go back to rest, since the hints that called them have proved false."""
        rows = rows[self.pages["reasons"][rows] & Reason.HINT > 0]
        if len(rows):
            self.pages.set_bits("reasons", rows, off=int(Reason.HINT))
            self.states.rest(rows[np.isin(self.states[rows], (IDLE, QUEUED))])
            self.planner.called_off()

    def shelve(self, unlinked: Rows, is_list: Bools) -> None:
        """Stop revisiting the lists among unlinked pages, unless they have one item."""
        rows = unlinked[is_list[unlinked] & ~have_one_item(self.pages["flags"][unlinked])]
        advance(self.pages, rows, Step.SHELVE)
        self.reconsider(unlinked)

    def check_unlinked(self, rows: Rows) -> None:
        """Make due the pages that have just proved to be unlinked, whatever they waited for."""
        waiting = rows[self.states[rows] == QUEUED]
        self.reach.unhold(waiting)
        self.states.rest(waiting)
        self.ask(rows, Reason.UNLINKED, again=True)

    def hurry(self, rows: Rows) -> None:
        """Have resting pages fetched next, even within their minimum interval."""
        rows = rows[np.isin(self.states[rows], (IDLE, QUEUED))]
        self.states.queue(self.states.due, rows, CALLED + 0.5)

    def call_lists_like(self, row: int, now: float) -> None:
        """Have the lists of a page's kind read, if only their minimum interval spares them."""
        pages = self.pages
        if (kind := (int(pages["host"][row]), int(pages["callback"][row]))) in self._shifted:
            return
        self._shifted.add(kind)
        rows = np.flatnonzero(pages["reasons"] & int(Reason.LIST))
        is_alike = (pages["host"][rows] == kind[0]) & (pages["callback"][rows] == kind[1])
        is_spared = (self.rested_at(rows) > now) & self.limits.revisit[pages["rule"][rows]]
        is_spared &= ~self.reach.stamped(rows, Stamp.PASSED)
        is_spared &= ~self.is_busy(rows) & (pages["flags"][rows] & Flag.HAS_ITEMS > 0)
        self.ask(rows[is_alike & is_spared], Reason.SHIFTED)

    def arrive(self, rows: Rows) -> None:
        """Note that a whole run has reached these pages."""
        if self.reach.is_on and len(rows):
            held = self.reach.arrive(rows)
            self.release(held[self.states[held] == QUEUED])
            self.reconsider(rows)
            self._shares.queue_booked(rows)

    def end_reuse(self, rows: Rows, stamps: int) -> None:
        """End leases that led to no fetch. Without ``stamps``, their pages are still to pass."""
        self.reach.stamp(rows, stamps)
        self.states.rest(rows)
        if stamps & Stamp.PASSED and self.planner.after_visit != IDLE:
            self.states.set(rows, self.planner.after_visit)
        self.reach.wait(rows[~self.reach.stamped(rows, Stamp.PASSED)])
        if stamps & Stamp.PASSED:
            self.stop_waiting_for(rows)
        self._ask_again(rows)

    def end_whole_run(self) -> None:
        held, self._turns.is_winding_up = self.reach.end(), False
        self.states.rest(held[self.states[held] == QUEUED])
        self.reconsider(np.arange(len(self.pages), dtype=np.uint32))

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
            self.states.queue_new(rows[part])

    def since(self, at: float) -> float:
        """Return from when on a fetch can speak of what was found at a time.

        All fetches of a single run count as made at once.
        """
        return at if self.policy.continuous else min(self.ancestors.began_at, at)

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
        return row in self.logins.awaited

    def take(
        self, now: float, slots: FreeSlots, *, reserved: int = 0, starting: bool = False
    ) -> Rows:
        """Lease pages. ``reserved`` earlier leases have yet to be paid for."""
        tokens = self.bucket.balance(now) - reserved - len(self._shares.booked)
        leases = int(max(0, min(slots.total, tokens)))
        spare, lease = Spare(tokens, leases, slots), self._shares.lease
        self.ancestors.begin_take(now)
        self._stop_waiting_for_stranded()
        if not (starting or self.logins.are_out(slots)):
            self.logins.run_always()
        rows = lease(self.states.first, spare)
        self._shares.logging_in = starting or self.logins.are_out(slots)
        if self.logging_in:
            return np.array(rows + lease(self.states.new, spare), np.int64)
        ranked = self.states.come_due(now)
        spare.pay(self.states.own.take(now, spare.leases, slots))
        self._admit(ranked, now)
        rows += lease(self.states.sources, spare)
        if (most := self.planner.new_until_read(slots)) is not None:
            return np.array(rows + lease(self.states.new, spare, most), np.int64)
        self.planner.prepare(now, tokens - self.reach.held, slots)
        rows += self._shares.share_out(
            now, spare, self._skips_due, odd=leases % 2 == 1, may_plan=not self.spares_budget
        )
        return np.array(rows, np.int64)

    def expects_more(self, now: float, slots: FreeSlots) -> bool:
        """Say whether pages are waiting only for their host to have a free slot."""
        is_paused = self._shares.is_paused
        queued = any(x.waits_for(slots) for x in self.states.queues if not is_paused(x))
        queued = queued or bool(self.ancestors.stranded) or self.states.own.waits_for(slots)
        tokens = self.bucket.balance(now) - len(self._shares.booked)
        # The plan keeps a token for each of its pages that the run has yet to reach.
        return (queued or self.planner.has_more(slots, tokens - self.reach.held)) and tokens >= 1

    def wake_at(self, now: float) -> float:
        """Return the next time at which ``take`` could have more to give."""
        lacking = 1 - self.bucket.balance(now)
        if lacking > 0:
            return now + lacking / self.bucket.rate_per_s
        if any(self.states.queues):
            return now
        return min(self.planner.wake_at(now), self.states.own.next_due_at)

    def release(self, rows: Rows) -> None:
        """Take back leases that were not used. They keep their place at the front."""
        if not len(rows):
            return
        pages, states = self.pages.take(rows), self.states
        new = is_new(pages["flags"])
        summoned = self.ancestors.marked(rows, Mark.SUMMONED)
        new &= ~summoned
        login = (np.isin(rows, list(self.logins.awaited)) | summoned) & ~new
        source = np.isin(rows, list(self.planner.unread)) & ~new & ~login
        self.planner.returned(rows, done=False)
        for row in rows.tolist() if self._asked_while_leased else ():
            self._asked_while_leased.pop(row, None)
        self.reach.wait(rows)
        states.queue(states.new, rows[new], pages["priority"][new] + 0.5)
        states.queue(states.first, rows[login], pages["priority"][login])
        states.queue(states.sources, rows[source], FIRST)
        states.queue(states.due, rows[~new & ~login & ~source], CALLED + 0.5)

    def record(self, rows: Rows, found: Records, *, fetched: bool = True) -> list[int]:
        """End leases with what was found, as ``outcomes.OBSERVATION``.

        Return the rows that were given a reason during their leases, and so are due again.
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
        return self._ask_again(rows)

    def stop_waiting_for(self, rows: Rows) -> None:
        """Let go what was held back until these pages had been fetched."""
        self.logins.go_on_without(rows)
        self.planner.returned(rows, done=True)
        self.release(self.ancestors.release(rows))

    def dump(self) -> FrontierState:
        return FrontierState(
            self.bucket.dump(),
            self.pacer.dump(),
            self.planner.run_times,
            self._shares.new_goes_first,
        )

    def restore(self, state: FrontierState) -> None:
        self.bucket.restore(state.bucket)
        self.pacer.restore(state.pacer)
        self.planner.run_times, self._shares.new_goes_first = state.run_times, state.new_goes_first

    def _grow(self) -> None:
        self.ancestors.grow(len(self.pages))
        self.reach.grow(len(self.pages))

    def _ask_again(self, rows: Rows) -> list[int]:
        """A visit that was under way when a reason arose has not met it."""
        asked = list(self._asked_while_leased.keys() & rows.tolist())
        for row in asked:
            self.ask(np.array([row]), self._asked_while_leased.pop(row))
        return asked

    def _cap_retries(self, rows: Rows, now: float) -> None:
        """Hold failing pages, and gone ones that are still linked, to today's maximum interval."""
        pages = self.pages.take(rows)
        is_linked = (pages["flags"] & Flag.UNLINKED == 0) & (pages["parent"] != ORPHAN)
        rows = rows[(pages["flags"] & Flag.GONE == 0) | is_linked]
        latest = now + self.limits.max_interval_s[self.pages["rule"][rows]]
        self.pages.set("retry_at", rows, np.minimum(self.pages["retry_at"][rows], latest))
        self.reconsider(rows)

    def _stop_waiting_for_stranded(self) -> None:
        rows, self.ancestors.stranded = self.ancestors.stranded, []
        if rows:
            self.logins.go_on_without(np.array(rows))
            self.planner.returned(np.array(rows), done=True)

    def _admit(self, ranked: Rows, now: float) -> None:
        """Queue the pages that have come due."""
        if self.reach.is_on:  # the others come due again when they are reached
            flags = self.pages["flags"][ranked]
            needs_no_link = self.policy.retires(flags)
            ranked = ranked[needs_no_link | self.reach.stamped(ranked, Stamp.REACHED)]
        for part in parts(len(ranked)):
            rows = ranked[part]
            if self.model.lifetimes and self.policy.budget:
                polled = self.states.are_polled(rows)
                rows = rows[polled | ~self.scorer.may_lapse(self.pages.take(rows), now)]
            flags = self.pages["flags"][rows]
            new = is_new(flags)
            if new.any():
                self.states.queue_new(rows[new])
            source = self.states.are_polled(rows) & (flags & Flag.FETCHED > 0)
            if source.any():
                self._admit_sources(rows[source], now)
            levels = np.zeros(len(rows))
            if (called := self.pages["reasons"][rows] & AHEAD > 0).any():
                levels[called] = CALLED + self.states.urgency(rows[called]) / 2
            levels[self.pages["failures"][rows] > 0] = LAST
            self.states.queue(self.states.due, rows[~new & ~source], levels[~new & ~source])

    def _admit_sources(self, rows: Rows, now: float) -> None:
        rows = self.states.by_news(rows, now)
        first, rest = np.split(rows, [self.planner.admit_sources(rows)])
        self.states.queue(self.states.sources, first, 0)
        rest = rest[outcomes.due_at(self.pages.take(rest), self.limits) <= now]
        self.states.queue(self.states.due, rest, CALLED * (self.pages["reasons"][rest] & AHEAD > 0))

    def _skips_due(self, row: int) -> bool:
        return self._has_false_hint(row) or self._turns.holds(row)

    def _has_false_hint(self, row: int) -> bool:
        if self.pages["hint"][row] & (Hint.MOVED | Hint.AGAIN) != Hint.MOVED:
            return False
        pages = self.pages.take(rows := np.array([row]))
        if pages["reasons"][0] != Reason.HINT or self.model.trust.believes(pages)[0]:
            return False
        with self.pages.untracked():  # the next run would come to the same conclusion
            self.call_off(rows)
        return True
