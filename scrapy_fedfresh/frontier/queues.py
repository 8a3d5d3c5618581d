"""Pages on their way to the crawler: the state of each, and queues in which hosts take turns."""

import heapq
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from scrapy_fedfresh.frontier import outcomes
from scrapy_fedfresh.frontier.importance import discovery_levels
from scrapy_fedfresh.frontier.polling import Polling
from scrapy_fedfresh.frontier.scoring import CHUNK, Scorer
from scrapy_fedfresh.graph.pages import PAGE, Flag, grown, parts
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.model.columns import Bools, Floats, Hint, Records, Rows, source_id
from scrapy_fedfresh.model.estimator.trust import is_left_to_index

# Fewer rows than this are not worth grouping.
_FEW = 256
# After new code every page may wait for its ancestors. Those are fetched before all are seen.
MOST_SKIPPED = 1000
_GIVES_HINTS = Hint.SOURCE | Hint.LIST

# Levels among due pages, of which the others are at 0.
LAST, CALLED, FIRST = -(2.0**40), 1, 2
# A page that is away is leased to another worker.
IDLE, QUEUED, LEASED, VISITED, AWAY, DROPPED = range(6)


@dataclass
class FreeSlots:
    """How many more pages the crawler can take: in all, and for each host."""

    total: int
    default: int
    hosts: dict[int, int] = field(default_factory=dict)
    closed: frozenset[int] = frozenset()  # hosts that are not worth waiting for

    def has(self, host: int) -> bool:
        return self.hosts.get(host, self.default) > 0

    def use(self, host: int) -> None:
        self.hosts[host] = self.hosts.get(host, self.default) - 1

    def half(self, *, rounded_up: bool) -> "FreeSlots":
        """Return a copy with half of each host's slots."""
        hosts = {host: (free + rounded_up) // 2 for host, free in self.hosts.items()}
        return FreeSlots(self.total, (self.default + rounded_up) // 2, hosts, self.closed)


class _HostQueue:
    """One host's rows: highest level first, then in order of arrival. Four bytes a row."""

    __slots__ = ("_levels", "_rows", "ticket")

    def __init__(self) -> None:
        self._levels: list[float] = []
        self._rows: dict[float, bytearray] = {}  # unlike arrays, the garbage collector skips them
        self.ticket = -1

    def __bool__(self) -> bool:
        return bool(self._levels)

    @property
    def level(self) -> float:
        return -self._levels[0]

    def push(self, rows: bytes, level: float) -> None:
        if level in self._rows:
            self._rows[level] += rows
        else:
            self._rows[level] = bytearray(rows)
            heapq.heappush(self._levels, -level)

    def pop(self) -> int:
        rows = self._rows[self.level]
        row = int.from_bytes(rows[:4], "little")
        del rows[:4]  # which moves nothing
        if not rows:
            del self._rows[-heapq.heappop(self._levels)]
        return row


class HostQueues:
    """Yields the highest level among hosts with a free slot. Hosts at one whole level take turns.

    A level's fraction thus orders a host's own pages, and gives it no lead over other hosts.
    """

    def __init__(self) -> None:
        self._hosts: dict[int, _HostQueue] = {}
        self._turns: list[tuple[float, int, int]] = []
        self._full: list[tuple[float, int, int]] = []
        self._tickets = count()

    def __bool__(self) -> bool:
        return bool(self._hosts)

    def waits_for(self, slots: FreeSlots) -> bool:
        """Say whether any page is queued for a host that is not closed."""
        return any(host not in slots.closed for host in self._hosts)

    def push(self, rows: Rows, hosts: Rows, levels: Rows | list[float]) -> None:
        for host, level, run in _runs(rows, hosts, np.asarray(levels, float)):
            queue = self._hosts.get(host)
            if queue is None:
                queue = self._hosts[host] = _HostQueue()
            moves_up = not queue or math.floor(level) > queue.level
            queue.push(run, level)
            if moves_up:
                self._line_up(host, queue)

    def rewind(self) -> None:
        """Let the hosts that had no free slot be tried again."""
        while self._full:
            heapq.heappush(self._turns, self._full.pop())

    def pop(self, slots: FreeSlots) -> int | None:
        while self._turns:
            _, ticket, host = turn = heapq.heappop(self._turns)
            queue = self._hosts.get(host)
            if queue is None or queue.ticket != ticket:
                continue
            if not slots.has(host):
                self._full.append(turn)
                continue
            row = queue.pop()
            if queue:
                self._line_up(host, queue)
            else:
                del self._hosts[host]
            return row
        return None

    def _line_up(self, host: int, queue: _HostQueue) -> None:
        queue.ticket = next(self._tickets)
        heapq.heappush(self._turns, (-math.floor(queue.level), queue.ticket, host))


def _runs(rows: Rows, hosts: Rows, levels: Floats) -> Iterator[tuple[int, float, bytes]]:
    """Group rows by host and level. Groups come in the order of their first rows."""
    if len(rows) < _FEW:
        each = rows.astype("<u4").view("V4").tolist()
        yield from zip(hosts.tolist(), levels.tolist(), each, strict=True)
        return
    # Sorting hosts with their places attached is several times quicker than a stable argsort.
    order = np.sort(hosts.astype(np.uint64) << 32 | np.arange(len(rows), dtype=np.uint64))
    order = order.astype(np.uint32)
    order = order[levels[order].argsort(kind="stable")]
    hosts, levels = hosts[order], levels[order]
    starts = np.flatnonzero(np.append(True, (np.diff(hosts) != 0) | (np.diff(levels) != 0)))
    turns = order[starts].argsort()
    starts, ends = starts[turns], np.append(starts[1:], len(rows))[turns]
    packed = rows[order].astype("<u4").tobytes()
    runs = (packed[4 * a : 4 * b] for a, b in zip(starts.tolist(), ends.tolist(), strict=True))
    yield from zip(hosts[starts].tolist(), levels[starts].tolist(), runs, strict=True)


class OwnSources:
    """The sources that are not pages, as the frontier sees them. ``hints.polls`` has some."""

    @property
    def next_due_at(self) -> float:
        return math.inf

    @property
    def is_away(self) -> bool:
        """Whether another worker is reading one."""
        return False

    @property
    def taken(self) -> int:
        """How many have been set aside, and are yet to be handed on."""
        return 0

    def begin(self, run: str) -> None:
        """Note the name of the present run, which all its workers share."""

    def is_awaited(self, slots: FreeSlots) -> bool:
        """Say whether a single run's revisits must wait for one."""
        return False

    def waits_for(self, slots: FreeSlots) -> bool:
        """Say whether one is due on a host that is not closed."""
        return False

    def rows(self) -> Records:
        """Describe them as if they were pages."""
        return np.empty(0, PAGE)

    def reschedule(self) -> None:
        """Work out anew when each is due."""

    def take(self, now: float, most: int, slots: FreeSlots) -> int:
        """Set some aside to be read, and return their number."""
        return 0


class PageStates:
    """Where each page is in this run, and when it is next due."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._pages = scorer.pages
        self._polling = Polling(scorer)
        self._state = np.zeros(0, np.uint8)
        self._due_at = np.zeros(0)
        self._source_rows: Rows = np.empty(0, np.int64)
        self.own = OwnSources()
        self.next_due_at = math.inf
        self.first, self.sources, self.new, self.due, self.suspects = (
            HostQueues() for _ in range(5)
        )

    def __getitem__(self, rows: Any) -> Any:
        return self._state[rows]

    def grow(self, length: int) -> None:
        self._state = grown(self._state, length)
        self._due_at = grown(self._due_at, length)

    def among(self, state: int) -> Bools:
        """Say of every page whether it has this state."""
        among: Bools = self._state[: len(self._pages)] == state
        return among

    def due_at(self, rows: Rows) -> Floats:
        return np.asarray(self._due_at[rows])

    @property
    def queues(self) -> tuple[HostQueues, ...]:
        return self.first, self.sources, self.new, self.due, self.suspects

    @property
    def is_source_away(self) -> bool:
        """Say whether another worker is reading a source."""
        rows = self._source_rows
        return self.own.is_away or (len(rows) > 0 and AWAY in self._state[rows])

    def set(self, rows: Rows | int, state: int) -> None:
        """Give pages a state, in which they do not come due."""
        self._state[rows] = state
        self._due_at[rows] = math.inf

    def queue(self, queue: HostQueues, rows: Rows, levels: Any) -> None:
        self.set(rows, QUEUED)
        levels = np.broadcast_to(levels, len(rows))
        for part in parts(len(rows)):
            queue.push(rows[part], self._pages["host"][rows[part]], levels[part])

    def levels_of_new(self, rows: Rows) -> Floats:
        scorer, levels = self._scorer, np.empty(len(rows))
        for part in parts(len(rows), CHUNK):
            pages = self._pages.take(rows[part])
            levels[part] = discovery_levels(pages, scorer.limits, scorer.policy.discovery)
            # Pages that failed before go last, or they could put their host to rest first.
            levels[part] += LAST * (pages["failures"] > 0)
        return levels

    def queue_new(self, rows: Rows) -> None:
        levels = self.levels_of_new(rows)
        suspect = self._pages["flags"][rows] & Flag.SUSPECT > 0
        if self._scorer.policy.budget and suspect.any():
            self.queue(self.suspects, rows[suspect], levels[suspect])
            rows, levels = rows[~suspect], levels[~suspect]
        self.queue(self.new, rows, levels)

    def lease(
        self, queue: HostQueues, most: int, slots: FreeSlots, skip: Callable[[int], bool]
    ) -> list[int]:
        """Lease pages from the front of a queue. Those to ``skip`` leave it without a lease."""
        rows: list[int] = []
        skipped = 0
        queue.rewind()
        while len(rows) < most and skipped < MOST_SKIPPED and (row := queue.pop(slots)) is not None:
            if self._pages.dropped and self._pages["flags"][row] & Flag.DROPPED:
                self.set(row, DROPPED)  # something that waited for it may have queued it again
            elif self._state[row] != QUEUED:
                continue
            elif skip(row):
                skipped += 1
            else:
                self.set(row, LEASED)
                slots.use(int(self._pages["host"][row]))
                rows.append(row)
        return rows

    def rest(self, rows: Rows, pages: Records | None = None) -> None:
        """Leave pages idle until they are due."""
        due_at = self.schedule(self._pages.take(rows) if pages is None else pages)
        self._state[rows], self._due_at[rows] = IDLE, due_at
        self.next_due_at = due_at.min(initial=self.next_due_at)

    def schedule(self, pages: Records) -> Floats:
        """Note the sources among pages, and return when each page is due."""
        limits = self._scorer.limits
        due_at = outcomes.due_at(pages, limits)
        if len(sources := self.note_sources(pages)):
            read_at = np.maximum(self._polling.schedule(pages[sources]), pages["retry_at"][sources])
            read_at[~limits.revisit[pages["rule"][sources]]] = math.inf
            due_at[sources] = np.minimum(due_at[sources], read_at)
        return due_at

    def note_sources(self, pages: Records) -> Rows:
        """Tell the model when any sources among the pages were read, and return their places."""
        places = np.flatnonzero(pages["hint"] & _GIVES_HINTS)
        if not len(places):
            return places
        sources = pages[places]
        fetched = sources["flags"] & Flag.FETCHED > 0
        alive = fetched & (sources["failures"] < 2)
        alive &= self._scorer.limits.revisit[sources["rule"]]
        self._scorer.model.trust.hear(
            source_id(sources["key"]),
            sources["fetched_at"] * alive,
            sources["source"] * is_left_to_index(sources),
        )
        return places.compress(fetched)

    def come_due(self, now: float) -> Rows:
        """Return the pages whose time has come, the most neglected first."""
        if self._scorer.model.trust and now >= self._polling.repace_at:
            self.repace(now)
        if now < self.next_due_at:
            return np.empty(0, np.int64)
        due_at = self._due_at[: len(self._pages)]
        rows = np.flatnonzero(due_at <= now).astype(np.uint32)
        due_at[rows] = math.inf
        self.next_due_at = due_at.min(initial=math.inf)
        neglect, limits = self._pages["fetched_at"][rows], self._scorer.limits
        neglect -= now
        for part in parts(len(rows)):
            own, rule = self._pages["worth"][rows[part]], self._pages["rule"][rows[part]]
            neglect[part] *= np.where(own > 0, own, limits.importance[rule])
        ranked: Rows = rows[neglect.argsort(kind="stable")]
        return ranked

    def urgency(self, rows: Rows) -> Floats:
        """Rank pages of which there is word, from 0 to 1, by the fresh time that a fetch buys."""
        pages, scorer = self._pages.take(rows), self._scorer
        scale_s = scorer.model.scale_s
        lasting = (1 + pages["exposure_s"] / scale_s) / (1 + pages["changes"])
        doublings = np.log2(lasting * scorer.importance(pages) + 1e-30)
        return np.asarray(np.clip(np.round(doublings) + 8, 0, 15) / 16)

    def are_polled(self, rows: Rows) -> Bools:
        """Say which pages are read for their links or hints, ahead of all revisits."""
        hint = self._pages["hint"][rows]
        polled, lists = hint & Hint.SOURCE > 0, hint & _GIVES_HINTS == Hint.LIST
        if lists.any():
            ids = source_id(self._pages["key"][rows[lists]])
            polled[lists] = self._scorer.model.lists.are_polled(ids)
        return np.asarray(polled | (self._pages["reasons"][rows] & Reason.LIST > 0))

    def by_news(self, rows: Rows, now: float) -> Rows:
        """Put sources in order, with the lists last, and those that may have most news first."""
        pages = self._pages.take(rows)
        news = self._polling.expected_news(pages, now)
        return np.asarray(rows[np.lexsort((pages["hint"] & Hint.MOVED == 0, -news))])

    def repace(self, now: float) -> None:
        """Decide anew when to read each source."""
        pages = self._pages
        rows = np.flatnonzero(pages["hint"] & _GIVES_HINTS)
        lists, carded = rows[pages["hint"][rows] & Hint.LIST > 0], np.flatnonzero(pages["channel"])
        self._scorer.model.lists.survey(
            *(source_id(pages[column][lists]) for column in ("key", "parent")),
            *(pages[column][carded] for column in ("source", "channel")),
        )
        self._source_rows = rows[self.are_polled(rows)]
        self._polling.repace(np.append(pages.take(self._source_rows), self.own.rows()), now)
        self.rest(rows[self._state[rows] == IDLE])
        self.own.reschedule()
