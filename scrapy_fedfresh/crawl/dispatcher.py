"""Holds the requests that wait for their hosts, and chooses the next to send."""

import heapq
from bisect import bisect_left, insort
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from scrapy import Request
from scrapy.settings import BaseSettings

from scrapy_fedfresh.crawl.hosts import PATIENCE_S, Host, Hosts
from scrapy_fedfresh.crawl.scrapy_internals import Engine, delay_meta
from scrapy_fedfresh.crawl.tracker import TrackedRequest
from scrapy_fedfresh.frontier.queues import FreeSlots

# How far ahead of its turn a request is leased, or handed to the downloader.
LEAD_S = 0.1
UNLIMITED_CONCURRENCY = 1000

# A host's load, whether its next visit has yet to begin, and a number that breaks any tie.
_Rank = tuple[int, bool, int, Host]


@dataclass(slots=True)
class _Line:
    """What waits for one host. Visits that have begun go before those that have not."""

    begun: list[tuple[int, int, TrackedRequest]] = field(default_factory=list)
    leased: deque[TrackedRequest] = field(default_factory=deque)

    def __len__(self) -> int:
        return len(self.begun) + len(self.leased)

    @property
    def head(self) -> TrackedRequest:
        return self.begun[0][2] if self.begun else self.leased[0]


class Dispatcher:
    """Releases a request only when its host can take it, so that none holds up another."""

    def __init__(self, settings: BaseSettings, engine: Engine, hosts: Hosts) -> None:
        self._engine = engine
        self._concurrency = settings.getint("CONCURRENT_REQUESTS") or UNLIMITED_CONCURRENCY
        self._per_host = min(settings.getint("CONCURRENT_REQUESTS_PER_DOMAIN"), self._concurrency)
        if settings.getfloat("DOWNLOAD_DELAY"):
            self._per_host = 1
        self._hosts = hosts
        self._lines: dict[Host, _Line] = {}
        self._ranks: dict[Host, _Rank] = {}
        self._ranking: list[_Rank] = []
        self._flying: dict[Request, tuple[Host, str]] = {}
        self._host_load: Counter[Host] = Counter()
        self._slot_load: Counter[str] = Counter()
        self._recent: deque[tuple[float, int]] = deque()
        self.leases = 0

    def __len__(self) -> int:
        return sum(map(len, self._lines.values()))

    def add_lease(self, tracked: TrackedRequest) -> None:
        host, line = self._line(tracked)
        line.leased.append(tracked)
        self.leases += 1
        if len(line) == 1:
            self._rerank(host)

    def add_begun(self, tracked: TrackedRequest) -> None:
        host, line = self._line(tracked)
        heapq.heappush(line.begun, (-tracked.request.priority, -tracked.number, tracked))
        self._rerank(host)

    def pop(self, now: float) -> TrackedRequest | None:
        host = self._choose(now)
        if host is None:
            return None
        line = self._lines[host]
        if line.begun:
            tracked = heapq.heappop(line.begun)[2]
        else:
            tracked = line.leased.popleft()
            self.leases -= 1
        # The downloader keeps a request out of its slot during a delay of its own.
        slot = "" if delay_meta(tracked.request) else self._engine.slot_key(tracked.request)
        self._flying[tracked.request] = (host, slot)
        self._host_load[host] += 1
        self._slot_load[slot] += 1
        self._recent.append((now, host.id))
        self._rerank(host)
        return tracked

    def has_ready(self, now: float) -> bool:
        return self._choose(now) is not None

    def withdraw_leases(
        self, unwanted: Callable[[Host, TrackedRequest], bool]
    ) -> list[TrackedRequest]:
        withdrawn: list[TrackedRequest] = []
        for host, line in list(self._lines.items()):
            if requests := [tracked for tracked in line.leased if unwanted(host, tracked)]:
                withdrawn += requests
                line.leased = deque(
                    tracked for tracked in line.leased if not unwanted(host, tracked)
                )
                self._rerank(host)
        self.leases -= len(withdrawn)
        return withdrawn

    def withdraw_early_leases(self, now: float) -> list[TrackedRequest]:
        return self.withdraw_leases(lambda host, _: host.ready_at > now + LEAD_S)

    def withdraw_begun(
        self, host: Host, unwanted: Callable[[TrackedRequest], bool]
    ) -> list[TrackedRequest]:
        line = self._lines.get(host)
        if line is None:
            return []
        withdrawn = [tracked for *_, tracked in line.begun if unwanted(tracked)]
        line.begun = sorted(entry for entry in line.begun if not unwanted(entry[2]))
        self._rerank(host)
        return withdrawn

    def free_slots(self, now: float) -> FreeSlots:
        """Ask for what will be used before the next exchange. A lease ties up budget."""
        self._land()
        while self._recent and abs(now - self._recent[0][0]) > LEAD_S:
            self._recent.popleft()
        pace = Counter(host for _, host in self._recent)
        concurrency, default = self._concurrency, self._per_host
        hosts = {host: default + 2 * sent for host, sent in pace.items()}
        for host, load in self._host_load.items():
            hosts[host.id] = max(1, default - load) + 2 * pace[host.id]
        usable = 0
        for host, line in self._lines.items():
            hosts[host.id] = hosts.get(host.id, default) - len(line)
            if pace[host.id] or self._is_ready(host, line.head.request, now):
                usable += len(line)
        waiting = self._hosts.waiting(now)
        hosts.update((host.id, 0) for host in waiting if host.ready_at > now + LEAD_S)
        closed = frozenset(host.id for host in waiting if host.rest_until > now + PATIENCE_S)
        total = 2 * concurrency + 2 * len(self._recent) - usable
        return FreeSlots(total, default, hosts, closed)

    def _line(self, tracked: TrackedRequest) -> tuple[Host, _Line]:
        host = self._hosts.of(tracked.request)
        return host, self._lines.get(host) or self._lines.setdefault(host, _Line())

    def _rerank(self, host: Host) -> None:
        """Put a host in its place after its line or its load has changed."""
        if rank := self._ranks.pop(host, None):
            del self._ranking[bisect_left(self._ranking, rank)]
        if line := self._lines.get(host):
            rank = (self._host_load.get(host, 0), not line.begun, line.head.number, host)
            self._ranks[host] = rank
            insort(self._ranking, rank)
        else:
            self._lines.pop(host, None)

    def _land(self) -> None:
        for request in self._flying.keys() - self._engine.downloading:
            host, slot = self._flying.pop(request)
            _decrement(self._host_load, host)
            _decrement(self._slot_load, slot)
            self._rerank(host)

    def _choose(self, now: float) -> Host | None:
        """Return the least busy host that is ready. Among equals, the longest wait wins."""
        self._land()
        for _, _, _, host in self._ranking:
            if self._is_ready(host, self._lines[host].head.request, now):
                return host
        return None

    def _is_ready(self, host: Host, request: Request, now: float) -> bool:
        one_at_a_time = host.crawl_delay_s or not host.introduced
        if host.ready_at > now or (one_at_a_time and host in self._host_load):
            return False
        key = self._engine.slot_key(request)
        return self._engine.can_send(key, self._slot_load.get(key, 0), LEAD_S)


def _decrement(counter: Counter[Any], key: object) -> None:
    counter[key] -= 1
    if not counter[key]:
        del counter[key]
