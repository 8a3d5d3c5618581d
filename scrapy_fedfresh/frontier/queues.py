"""Queues of pages that take turns by host."""

import heapq
import math
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from scrapy_fedfresh.model.columns import Floats, Rows

# Fewer rows than this are not worth grouping.
_FEW = 256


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


class _HostQueue:
    """One host's rows: highest level first, then in order of arrival. Four bytes a row."""

    __slots__ = ("_heads", "_levels", "_rows", "ticket")

    def __init__(self) -> None:
        self._levels: list[float] = []
        self._rows: dict[float, array[int]] = {}
        self._heads: dict[float, int] = {}
        self.ticket = -1

    def __bool__(self) -> bool:
        return bool(self._levels)

    @property
    def level(self) -> float:
        return -self._levels[0]

    def push(self, rows: Iterable[int], level: float) -> None:
        if level not in self._rows:
            self._rows[level], self._heads[level] = array("I"), 0
            heapq.heappush(self._levels, -level)
        self._rows[level].extend(rows)

    def pop(self) -> int:
        level = self.level
        rows, head = self._rows[level], self._heads[level] + 1
        row = rows[head - 1]
        if head == len(rows):
            del self._rows[level], self._heads[level]
            heapq.heappop(self._levels)
        elif 2 * head > len(rows):
            del rows[:head]
            self._heads[level] = 0
        else:
            self._heads[level] = head
        return row


class HostQueues:
    """Yields the highest level among hosts with room. Hosts at one whole level take turns.

    A level's fraction thus orders a host's own pages, and gives it no lead over other hosts.
    """

    def __init__(self) -> None:
        self._hosts: dict[int, _HostQueue] = {}
        self._turns: list[tuple[float, int, int]] = []
        self._full: list[tuple[float, int, int]] = []
        self._tickets = count()

    def __bool__(self) -> bool:
        return bool(self._hosts)

    def waits_for(self, room: FreeSlots) -> bool:
        """Say whether any page is queued for a host that is not closed."""
        return any(host not in room.closed for host in self._hosts)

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
        """Let the hosts that had no room be tried again."""
        while self._full:
            heapq.heappush(self._turns, self._full.pop())

    def pop(self, room: FreeSlots) -> int | None:
        while self._turns:
            _, ticket, host = turn = heapq.heappop(self._turns)
            queue = self._hosts.get(host)
            if queue is None or queue.ticket != ticket:
                continue
            if not room.has(host):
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


def _runs(rows: Rows, hosts: Rows, levels: Floats) -> Iterator[tuple[int, float, Iterable[int]]]:
    """Group rows by host and level. Groups come in the order of their first rows."""
    if len(rows) < _FEW:
        yield from zip(hosts.tolist(), levels.tolist(), rows[:, None].tolist(), strict=True)
        return
    # Sorting hosts with their places attached is several times quicker than a stable argsort.
    order = np.sort(hosts.astype(np.uint64) << 32 | np.arange(len(rows), dtype=np.uint64))
    order = order.astype(np.uint32)
    order = order[levels[order].argsort(kind="stable")]
    hosts, levels = hosts[order], levels[order]
    starts = np.flatnonzero(np.append(True, (np.diff(hosts) != 0) | (np.diff(levels) != 0)))
    turns = order[starts].argsort()
    starts, ends = starts[turns], np.append(starts[1:], len(rows))[turns]
    packed = array("I", rows[order].astype(np.uint32).tobytes())
    runs = (packed[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True))
    yield from zip(hosts[starts].tolist(), levels[starts].tolist(), runs, strict=True)
