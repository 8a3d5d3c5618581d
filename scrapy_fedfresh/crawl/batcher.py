"""Carries batches between the event loop and the coordinator, which works in a thread."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from time import monotonic, time
from typing import Protocol

from scrapy.utils.asyncio import CallLaterResult, call_later, run_in_thread
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred

from scrapy_fedfresh.coordinator.coordinator import Coordinator
from scrapy_fedfresh.coordinator.messages import Demand, Reply, Report
from scrapy_fedfresh.errors import FedfreshError

logger = logging.getLogger(__name__)

BUSY_INTERVAL_S = 0.05
IDLE_INTERVAL_S = 1.0
SHORTEST_INTERVAL_S = 0.002
SAVE_INTERVAL_S = 30.0
# Well within the time after which a silent worker loses its leases.
CURRENT_S = 1.5


class Client(Protocol):
    def demand(self) -> Demand:
        """Bring the report up to date, and say what can be taken."""

    def receive(self, reply: Reply) -> bool:
        """Take a reply, and say whether the crawl is busy."""


class Batcher:
    """One exchange runs at a time, and the loop goes on filling the next report meanwhile."""

    def __init__(self, coordinator: Coordinator, on_error: Callable[[str], None]) -> None:
        self.report = Report()
        self.broken = False
        self.wants_events = False
        #: Each adds to the report before it leaves, and is told whether to save its documents.
        self.reporters: list[Callable[[Report, bool], None]] = []
        self.listeners: list[Callable[[Reply], None]] = []
        self._lost: frozenset[int] = frozenset()
        self._heard_at = math.inf
        self._save_at = time() + SAVE_INTERVAL_S
        self._coordinator = coordinator
        self._on_error = on_error
        self._client: Client | None = None
        self._timer: CallLaterResult | None = None
        self._timer_at = 0.0
        self._under_way: Deferred[None] | None = None
        self._next_in_s = IDLE_INTERVAL_S
        self._waiters: list[Deferred[None]] = []

    def start(self, client: Client) -> None:
        self._client = client
        self.leave_within(BUSY_INTERVAL_S)

    @property
    def is_stalled(self) -> bool:
        """Whether an exchange is taking so long that the store must be away."""
        return self._under_way is not None and time() > self._timer_at + IDLE_INTERVAL_S

    def hurry(self) -> None:
        self.leave_within(SHORTEST_INTERVAL_S)

    def leave_within(self, delay_s: float) -> None:
        if self._under_way is not None:
            self._next_in_s = min(self._next_in_s, delay_s)
        elif self._client is not None and (
            self._timer is None or time() + delay_s < self._timer_at
        ):
            if self._timer:
                self._timer.cancel()
            self._timer, self._timer_at = call_later(delay_s, self._leave), time() + delay_s

    async def committed(self, *, hurry: bool = True) -> bool:
        """Wait for the commit of what is in the report, and say whether it succeeded."""
        if self._client is None:
            return False
        waiter: Deferred[None] = Deferred()
        self._waiters.append(waiter)
        self.leave_within(SHORTEST_INTERVAL_S if hurry else BUSY_INTERVAL_S)
        await maybe_deferred_to_future(waiter)
        return not self.broken

    async def holds_lease(self, key: int) -> bool:
        """Say whether a page is still this worker's, asking first after a long silence."""
        while monotonic() > self._heard_at + CURRENT_S:
            if not await self.committed():
                return False
        return not self.broken and key not in self._lost

    async def stop(self) -> None:
        """Make no more exchanges, and wait for the one under way."""
        self._client = None
        self._coordinator.store.grow_impatient()
        if self._timer:
            self._timer.cancel()
        if self._under_way is not None:
            await maybe_deferred_to_future(self._under_way)

    async def finish(self) -> None:
        """Make the last commit."""
        await self.stop()
        try:
            if not self.broken:
                self._complete_report(save=True)
                finish = partial(self._coordinator.finish, events=self.wants_events)
                self._tell(await run_in_thread(finish, self.report, time()))
        except Exception as error:
            self._break(error)

    async def close(self) -> None:
        await run_in_thread(self._coordinator.close)

    def _leave(self) -> None:
        assert self._client is not None
        self._timer, self._under_way, self._next_in_s = None, Deferred(), IDLE_INTERVAL_S
        deferred_from_coro(self._exchange(self._client))

    async def _exchange(self, client: Client) -> None:
        waiters: list[Deferred[None]] = []
        try:
            self._complete_report(save=time() >= self._save_at)
            demand = replace(client.demand(), events=self.wants_events)
            report, self.report = self.report, Report()
            waiters, self._waiters = self._waiters, []
            reply = await run_in_thread(self._coordinator.exchange, report, demand, time())
            self._lost, self._heard_at = reply.lost, reply.heard_at
            self._tell(reply)
            busy = client.receive(reply)
            self.leave_within(
                BUSY_INTERVAL_S if busy else max(reply.wake_at - time(), BUSY_INTERVAL_S)
            )
        except Exception as error:
            self._break(error)
            waiters += self._waiters
        done, self._under_way = self._under_way, None
        self.leave_within(self._next_in_s)
        for waiter in (*waiters, done):
            assert waiter is not None
            waiter.callback(None)

    def _complete_report(self, *, save: bool) -> None:
        if save:
            self._save_at = time() + SAVE_INTERVAL_S
        for reporter in self.reporters:
            reporter(self.report, save)

    def _tell(self, reply: Reply) -> None:
        for listener in self.listeners:
            listener(reply)

    def _break(self, error: Exception) -> None:
        self.broken, self._client = True, None
        if not isinstance(error, FedfreshError):
            logger.error("Unexpected error in scrapy-fedfresh", exc_info=error)
        self._on_error(str(error))
