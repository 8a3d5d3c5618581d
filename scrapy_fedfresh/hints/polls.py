"""Decides when the add-on's own sources are read, and takes in what they said."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.queues import FreeSlots, OwnSources
from scrapy_fedfresh.graph.pages import START
from scrapy_fedfresh.hints.announcements import COARSE_S, Announcement, Announcements
from scrapy_fedfresh.hints.marks import source_naming, unlist
from scrapy_fedfresh.hints.sources import Candidate, Source, SourceTable, as_rows
from scrapy_fedfresh.model.columns import Records, Rows, source_id

# A claim ends with its worker's run. This is for a worker that has left without a word.
LONGEST_CLAIM_S = 120.0


@dataclass(slots=True)
class Poll:
    """How the reading of a source ended."""

    source: Source  # as it was before
    at: float
    validators: bytes = b""
    has_failed: bool = False
    not_modified: bool = False
    announcement: Announcement | None = None
    size_bytes: int = 0


class Polls(OwnSources):
    """The frontier lets it ``take`` after the logins and before all other pages."""

    def __init__(
        self, frontier: Frontier, table: SourceTable, announcements: Announcements
    ) -> None:
        self._frontier, self._policy = frontier, frontier.policy
        self._table = table
        self._announcements = announcements
        self.run = ""
        self._due_at: dict[int, float] = {}  # of each source in use
        self._admitted: set[int] = set()  # the run's budget has room for their readings
        self._out: set[int] = set()
        self._renewed: set[int] = set()  # since their last good reading
        self._taken: list[int] = []  # since the last drain
        self._claimed: set[int] = set()  # by any worker
        self._waiting: list[Source] = []  # for a slot, a token or their index
        frontier.states.own = self

    @property
    def next_due_at(self) -> float:
        waiting = (at for key, at in self._due_at.items() if not self._is_busy(key))
        return min(waiting, default=math.inf)

    @property
    def is_away(self) -> bool:
        return not self._claimed <= self._out

    @property
    def taken(self) -> int:
        return len(self._taken)

    def is_awaited(self, slots: FreeSlots) -> bool:
        # A source that nobody asked for, and that has been failing, must hold nothing up.
        unread = [*self._waiting, *filter(None, map(self._table.used, self._out))]
        return any(x.host not in slots.closed and (x.is_named or not x.failures) for x in unread)

    def waits_for(self, slots: FreeSlots) -> bool:
        return any(source.host not in slots.closed for source in self._waiting)

    def rows(self) -> Records:
        return as_rows(self._table.in_use())

    def begin(self, run: str) -> None:
        if run != self.run:
            self.run, self._admitted = run, set()
            self.reschedule()

    def reschedule(self) -> None:
        self._schedule([*self._table.drain_changed(), *self._table.in_use()])

    def catch_up(self) -> None:
        """Follow what has changed in the table."""
        self._schedule(self._table.drain_changed())

    def take(self, now: float, most: int, slots: FreeSlots) -> int:
        self.catch_up()
        self._claimed = {
            key for key in self._claimed if abs(now - self._table[key].claimed_at) < LONGEST_CLAIM_S
        }
        keys = (key for key, at in self._due_at.items() if at <= now and not self._is_busy(key))
        due = sorted(map(self._table.__getitem__, keys), key=self._turn)
        taken, self._waiting, unread = 0, [], set()
        for source in filter(self._admit, due):
            # A single run reads a sitemap once, and its index may yet date it or withdraw it.
            follows_index = source.index in unread or self._is_busy(source.index)
            follows_index &= not self._policy.continuous
            if taken < most and not follows_index and slots.has(source.host):
                slots.use(source.host)
                self._out.add(source.key)
                self._taken.append(source.key)
                taken += 1
            else:
                self._waiting.append(source)
                if source.host not in slots.closed:
                    unread.add(source.key)
        return taken

    def drain_taken(self) -> list[Source]:
        keys, self._taken = self._taken, []
        return [self._table[key] for key in keys]

    def give_back(self, keys: Iterable[int], *, claimed: bool) -> None:
        """Take back sources that were not read."""
        for key in keys:
            self._out.discard(key)
            if source := self._table.used(key):
                self._waiting.append(source)
                if claimed:
                    self._table.update(key, run="", claimed_at=0.0)

    def may_renew(self, source: Source) -> bool:
        """A source that the user has named may be behind the spider's login."""
        has_login = source.is_named and bool(self._frontier.logins.of_host(source.host))
        return has_login and source.key not in self._renewed

    def renew(self, source: Source, leased_at: float) -> None:
        """Take back a source that was refused, to be read after the logins."""
        self._renewed.add(source.key)
        self._frontier.logins.run_again(source.host, leased_at)
        self.give_back([source.key], claimed=True)

    def record(self, poll: Poll) -> None:
        key, said = poll.source.key, poll.announcement
        self._out.discard(key)
        if (source := self._table.used(key)) is None:
            return
        update = self._table.update
        update(key, run=self.run, claimed_at=0.0, validators=poll.validators)
        if poll.has_failed:
            update(key, failures=source.failures + 1)
            wait_s = self._frontier.planner.back_off_s(as_rows([self._table[key]]))
            update(key, retry_at=poll.at + float(wait_s[0]))
            return
        self._renewed.discard(key)
        if said:
            self.hear(poll.source, said)
            update(key, size_bytes=poll.size_bytes, is_index=said.kind == "index", needs_body=False)
            if said.log and said.log.entries["digest"].any():
                update(key, indexed_since=said.log.since)
        is_moved_again = source.is_moved and source.lastmod > poll.source.lastmod
        update(key, read_at=poll.at, failures=0, retry_at=0.0, is_moved=is_moved_again)

    def hear(self, source: Source, said: Announcement) -> None:
        """Apply any worker's reading to the pages here, given the source as it was before."""
        known = self._table.get(source.key)
        if said.kind == "index" or (known and not known.is_used):
            return
        has_news = self._announcements.read(source.key, source.read_at, said)
        if has_news and source.is_dated and known:
            self._table.update(source.key, is_stray=not source.is_moved)

    def date(self, candidate: Candidate) -> None:
        """Take in the date that an index gives one of its sitemaps."""
        source, (at, until) = self._table.used(candidate.key), candidate.dated
        if source is None or source.above[-1:] != candidate.above[-1:]:
            return
        may_change_unseen = until - at > COARSE_S and source.read_at < until
        has_moved = source.read_at > 0 and at > (source.lastmod or source.read_at)
        self._table.update(
            source.key,
            lastmod=max(source.lastmod, at),
            is_dated=at > 0 and not may_change_unseen,
            is_moved=source.is_moved or has_moved,
        )

    def release_pages(self, sources: Sequence[Source]) -> None:
        """Take from sources that are out of use the pages that they have named."""
        if sources:
            pages = self._frontier.pages
            named = np.flatnonzero(np.isin(source_naming(pages), _ids(sources)))
            unlist(self._frontier, named, check=False)
            pages.set("lastmod", named, 0)  # another source's dates may be on another clock
            pages.set("digest", named, 0)
            self._frontier.reconsider(named)

    def _is_busy(self, key: int) -> bool:
        return key in self._out or key in self._claimed

    def _turn(self, source: Source) -> tuple[float, ...]:
        if self._policy.continuous:
            return (self._due_at[source.key],)
        return len(source.above), not source.is_moved, source.read_at

    def _admit(self, source: Source) -> bool:
        is_trial = source.is_found and not source.read_at  # trials have a share of their own
        if not (is_trial or source.key in self._admitted):
            if not self._frontier.planner.admit_readings(1):
                self._due_at[source.key] = math.inf
                return False
            self._admitted.add(source.key)
        return True

    def _schedule(self, sources: Sequence[Source]) -> None:
        self._claimed.difference_update(source.key for source in sources)
        for source in sources:
            was_used = not source.is_used and self._due_at.pop(source.key, None) is not None
            if was_used and self._frontier.pages.find(source.key) is None:
                self._frontier.model.trust.hear(_ids([source]), np.zeros(1))
        if not (used := [source for source in sources if source.is_used]):
            return
        paced_at = self._frontier.states.schedule(as_rows(used)).tolist()
        for source, at in zip(used, paced_at, strict=True):
            self._due_at[source.key] = at if self._policy.continuous else self._once(source, at)
            if source.claimed_at and source.run == self.run:
                self._claimed.add(source.key)

    def _once(self, source: Source, paced_at: float) -> float:
        """A single run reads no source twice, and tries all that the settings name."""
        if source.run == self.run and not source.claimed_at:
            return math.inf
        return 0.0 if source.index == START or self._policy.full else paced_at


def _ids(sources: Sequence[Source]) -> Rows:
    return source_id(np.array([source.key for source in sources], np.int64))
