"""Has a page wait for those of its ancestors that must run before it.

A stock crawl reaches a page through its parents, in one process. A stored request is fetched
without them, unless one is a context page, is about to give it other data, or may have a fresh
token for it.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from scrapy_fedfresh.frontier.policy import Limits, Policy
from scrapy_fedfresh.frontier.queues import AWAY, LEASED, QUEUED, PageStates
from scrapy_fedfresh.graph.pages import ORPHAN, START, Flag, PageTable, grown, is_new, without
from scrapy_fedfresh.model.columns import Bools, Rows

# After a fresh request was refused too, a host's refusals are taken as they are for this long.
FUTILE_S = 600.0
# A context page that is to run again lets the pages under it go on for this long at most.
DRAIN_S = 5.0
MOST_CLEARED = 100_000
_CONTEXT = Flag.CONTEXT | Flag.ALWAYS
_FROM_PARENT = Flag.CARRIES_DATA | Flag.UNSTORED
_NO_REVIEW = -1  # in place of an ancestor: the page waits until it is known to be linked


class Mark:
    """What this process knows of a page."""

    YIELDED = 1  # the spider has yielded it, so its context is in place
    SEEN = 2  # a visit has ended
    RAN = 4  # its callback has run
    FAILED = 8  # its last visit did not get that far
    SUMMONED = 16  # others wait for it
    STALE = 32  # it must run again, to renew the requests under it
    RETRIED = 64  # its request was refused, and has been renewed
    ANSWERED = 128  # its visit is open only because it waits for a verdict


class Ancestors:
    def __init__(
        self, policy: Policy, limits: Limits, pages: PageTable, states: PageStates
    ) -> None:
        self._policy = policy
        self._limits = limits
        self._pages = pages
        self._states = states
        self._marks = np.zeros(0, np.uint8)
        self._cleared: set[int] = set()  # pages that need not run first, and nor does any above
        self._waiting: defaultdict[int, set[int]] = defaultdict(set)
        self._below: defaultdict[int, set[int]] = defaultdict(set)  # context pages, by the next up
        self._lacking: set[int] = set()  # context pages that have failed to open their sessions
        self._draining: dict[int, float] = {}
        self._renewed_at: dict[int, float] = {}
        self._futile_until: dict[int, float] = {}  # by host
        self._hosts_with_context: set[int] = set()
        self._now = self.began_at = -math.inf
        self._holds_detached = True
        #: Held pages that this run may never get to. Nothing else should wait for them.
        self.stranded: list[int] = []

    def grow(self, length: int) -> None:
        self._marks = grown(self._marks, length)

    def mark(self, rows: Rows | int, on: int = 0, *, off: int = 0) -> None:
        self._marks[rows] = without(self._marks[rows], off) | on

    def has(self, row: int, marks: int) -> bool:
        return bool(self._marks[row] & marks)

    def marked(self, rows: Rows, marks: int) -> Bools:
        marked: Bools = self._marks[rows] & marks > 0
        return marked

    def is_context(self, row: int) -> bool:
        return bool(
            self._pages["flags"][row] & _CONTEXT or self._limits.always[self._pages["rule"][row]]
        )

    def above(self, row: int) -> Iterator[int]:
        """Yield a page's parent, that page's parent, and so on."""
        parents, seen = self._pages["parent"], {row}
        while (key := int(parents[row])) not in (START, ORPHAN):
            parent = self._pages.find(key)
            if parent is None or parent in seen:
                return
            seen.add(row := parent)
            yield row

    def is_linked(self, row: int) -> bool:
        """Say whether every link from a start page down to this one is known to stand."""
        flags = self._pages["flags"]
        for each in (row, *self.above(row)):
            if flags[each] & (Flag.DETACHED | Flag.SEEDED):
                return bool(flags[each] & Flag.SEEDED)
        return True

    def begin_take(self, now: float) -> None:
        self._now = now
        for row, since in self._draining.items():
            if self._states[row] in (LEASED, AWAY):
                continue
            queue = self._states.first if self.has(row, Mark.SUMMONED) else self._states.due
            self._states.queue(queue, np.array([row]), 0)
            if now > since + DRAIN_S:
                self._cleared.clear()

    def holds(self, row: int) -> bool:
        """Say whether a page that is about to be leased must wait. If so, it is held here."""
        # A stored response yields the pages under it, but sets no cookie for them.
        above = self.above(row) if self._lacking else ()
        awaited = next((x for x in above if x in self._lacking), None)
        if awaited is None and not self._marks[row] & Mark.YIELDED:
            awaited = self._awaited_by(row)
        if awaited is None:
            return bool(self._marks[row] & Mark.RAN) and self._waits_to_rerun(row)
        self._waiting[awaited].add(row)
        self._draining.pop(row, None)
        if awaited == _NO_REVIEW or self._marks[awaited] & Mark.FAILED:
            self.stranded.append(row)
        else:
            self.summon(awaited)
        return True

    def summon(self, row: int) -> None:
        """Have a page fetched ahead of all others."""
        if not self._marks[row] & Mark.SUMMONED:
            self.mark(row, Mark.SUMMONED)
            if self._states[row] not in (LEASED, AWAY):
                self._states.queue(self._states.first, np.array([row]), 0)

    def check(self, row: int) -> None:
        """Have a page fetched soon, unless that has been done in this run."""
        if self._is_unchecked(row) or self._policy.continuous:
            self.summon(row)

    def release(self, rows: Rows) -> Rows:
        """Return the pages that were waiting for these, whose visits have ended."""
        self.mark(rows, off=Mark.SUMMONED)
        for row in rows.tolist() if self._draining else ():
            self._draining.pop(row, None)
        waiting = [self._waiting.pop(row, ()) for row in rows.tolist()] if self._waiting else []
        return self._still_queued({row for each in waiting for row in each})

    def release_detached(self, *, for_good: bool = False) -> Rows:
        """Return the pages that were waiting to hear whether anything links to them."""
        self._holds_detached = not for_good
        self._cleared.clear()
        return self._still_queued(self._waiting.pop(_NO_REVIEW, set()))

    def reconsider(self) -> None:
        """Note that pages have become context pages, or have lost their links."""
        self._cleared.clear()

    def visited(self, row: int, now: float, *, ran: bool, failed: bool, refused: bool) -> None:
        marks, host = int(self._marks[row]), int(self._pages["host"][row])
        if refused and marks & Mark.RETRIED:
            self._futile_until[host] = now + FUTILE_S
        has_answered = refused and self._pages["misses"][row]  # but not with what it had
        if ran or has_answered:
            self._lacking.discard(row)
        elif failed and self._pages["flags"][row] & Flag.CONTEXT and not marks & Mark.RAN:
            self._lacking.add(row)
        marks = marks & (Mark.RAN | Mark.STALE | Mark.SUMMONED) | Mark.SEEN
        self._marks[row] = marks & ~Mark.STALE | Mark.RAN if ran else marks | Mark.FAILED * failed
        if ran and marks & Mark.STALE:
            self._renewed_at[row] = now
        if ran and self.is_context(row):
            self._hosts_with_context.add(host)
            self._undo_below(row)
            if (upper := next(filter(self.is_context, self.above(row)), None)) is not None:
                self._below[upper].add(row)

    def reused(self, rows: Rows) -> None:
        """A stored response opens no session, so the revisits that follow must wait for a fetch."""
        self.mark(rows, Mark.RAN)
        if self._policy.continuous:
            # One with items may be held for as long as its spider is broken.
            flags = self._pages["flags"][rows] & (Flag.CONTEXT | Flag.HAS_ITEMS)
            if len(unopened := rows[flags == Flag.CONTEXT]):
                self.mark(unopened, Mark.STALE)
                self._lacking.update(unopened.tolist())
                self._cleared.clear()

    def needs_body(self, row: int) -> bool:
        """Say whether a page is fetched for what its callback does, so that a 304 is no use."""
        return bool(self._marks[row] & Mark.STALE) or self.is_context(row)

    def lacking_context(self, row: int) -> int | None:
        """Return the topmost context page above this one that has yet to run in this process."""
        live = (
            x for x in self.above(row) if not self._pages["flags"][x] & (Flag.GONE | Flag.UNLINKED)
        )
        lacking = [x for x in live if self.is_context(x) and not self._marks[x] & Mark.RAN]
        return lacking[-1] if lacking else None

    def has_context(self, host: int) -> bool:
        return host in self._hosts_with_context

    def can_renew(self, row: int, now: float) -> bool:
        """Say whether running a page's ancestors could help, if its request is refused."""
        marks, host = self._marks[row], int(self._pages["host"][row])
        if marks & (Mark.RETRIED | Mark.STALE):
            return False
        parent = None if marks & Mark.YIELDED else next(self.above(row), None)
        if parent is not None and not self._marks[parent] & (Mark.RAN | Mark.FAILED):
            return True
        may_have_ended = parent is not None or host in self._hosts_with_context
        return may_have_ended and now >= self._futile_until.get(host, 0)

    def renew(self, row: int, leased_at: float, logins: list[int]) -> list[int]:
        """Have a refused page wait for its ancestors. Return the logins that must run again."""
        self.mark(row, Mark.RETRIED, off=Mark.YIELDED | Mark.ANSWERED)
        stale = self.expire([x for x in (*self.above(row), *logins) if x != row], leased_at)
        return [each for each in stale if each in logins]

    def expire(self, rows: list[int], leased_at: float) -> list[int]:
        """Have pages run again, unless they have since a refused lease began. Return those."""
        stale = [row for row in rows if self._renewed_at.get(row, -math.inf) < leased_at]
        self.mark(np.array(stale, np.int64), Mark.STALE, off=Mark.YIELDED)
        self._cleared.clear()
        return stale

    def _awaited_by(self, row: int) -> int | None:
        """Return the topmost ancestor that must be fetched first."""
        flags = self._pages["flags"]
        if self._is_in_doubt(flags[row]):
            return _NO_REVIEW
        awaited = None
        path: list[int] = []
        for upper in self.above(row):
            if not path and flags[row] & _FROM_PARENT and self._may_give_data(upper, row):
                awaited = upper
            if upper in self._cleared:
                break
            if self._is_in_doubt(flags[upper]):
                return _NO_REVIEW
            if self._must_run(upper):
                awaited = upper
            path.append(upper)
        if awaited is None:
            if len(self._cleared) > MOST_CLEARED:
                self._cleared.clear()
            self._cleared.update(path)
        return awaited

    def _is_in_doubt(self, flags: int) -> bool:
        return self._holds_detached and flags & (Flag.DETACHED | Flag.UNLINKED) == Flag.DETACHED

    def _must_run(self, row: int) -> bool:
        flags, marks, state = self._pages["flags"][row], self._marks[row], self._states[row]
        if flags & (Flag.GONE | Flag.SHELVED) or self._limits.blocked[self._pages["rule"][row]]:
            return False
        may_renew = marks & Mark.STALE and (not marks & Mark.FAILED or self.is_context(row))
        if may_renew or (is_new(flags) and not marks & Mark.SEEN):
            return True
        if self.is_context(row):
            drains = self._now > self._draining.get(row, math.inf) + DRAIN_S
            return not marks & Mark.RAN or state == LEASED or drains
        # Where the items must be those of a stock run, pages go in its order: from the top.
        in_order = self._policy.retire or self._policy.full or not self._policy.continuous
        return in_order and not marks & Mark.SEEN and state in (QUEUED, LEASED, AWAY)

    def _may_give_data(self, parent: int, row: int) -> bool:
        flags = self._pages["flags"][parent]
        if self._marks[parent] & Mark.FAILED or flags & (Flag.GONE | Flag.SHELVED):
            return False
        if self._states[parent] not in (QUEUED, LEASED, AWAY):
            return self._is_unchecked(parent) and not self._policy.continuous
        # A parent that is always due must not hold its children for ever.
        fetched_at = self._pages["fetched_at"]
        return not self._marks[parent] & Mark.SEEN or fetched_at[parent] < fetched_at[row]

    def _is_unchecked(self, row: int) -> bool:
        if self._marks[row] & Mark.SEEN or not self._limits.revisit[self._pages["rule"][row]]:
            return False
        return bool(self._pages["fetched_at"][row] < self.began_at)

    def _waits_to_rerun(self, row: int) -> bool:
        """A context page may undo what those below it did, so no page can be out meanwhile."""
        if not self.is_context(row):
            return False
        if row in self._below:
            hosts, out = self._pages["host"], np.flatnonzero(self._states.among(LEASED))
            if hosts[row] in hosts[out[~self.marked(out, Mark.ANSWERED)]]:
                self._draining.setdefault(row, self._now)
                return True
        self._draining.pop(row, None)
        self._cleared.clear()
        return False

    def _undo_below(self, row: int) -> None:
        lower = list(self._below.pop(row, ()))
        for each in lower:
            lower += self._below.pop(each, ())
        if lower:
            self.mark(np.array(lower), off=Mark.RAN)
            self._cleared.clear()

    def _still_queued(self, held: set[int]) -> Rows:
        rows = np.array(sorted(held), np.int64)
        return np.asarray(rows[self._states[rows] == QUEUED])
