"""Keeps a host's delay among all the workers on a shared frontier."""

from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.utils.asyncio import run_in_thread

from scrapy_fedfresh.crawl.hosts import Host
from scrapy_fedfresh.crawl.scrapy_internals import Engine
from scrapy_fedfresh.storage.base import Store

# Allows for the time between taking a turn and the request's arrival, which varies.
MARGIN_S = 0.03
# A turn that lasts until the answer ends after this long if its worker dies.
LONGEST_TURN_S = 20.0


class HostLock:
    def __init__(self, engine: Engine, store: Store) -> None:
        self._engine = engine
        self._store = store
        self._after_answer_s: WeakKeyDictionary[Request, float] = WeakKeyDictionary()

    async def wait_s(self, request: Request, host: Host) -> float:
        """Take the host's turn and return 0, or else return how long to wait for it."""
        key = self._engine.slot_key(request)
        delay_s = max(self._engine.delay_s(key), host.crawl_delay_s)
        if not delay_s:
            return 0.0
        # A worker's first request to a host must connect, and may arrive long after its turn began.
        until_answer = host.crawl_delay_s or not self._engine.has_slot(key)
        hold_s = delay_s + (LONGEST_TURN_S if until_answer else MARGIN_S)
        if wait_s := await run_in_thread(self._store.take_turn, host.name, hold_s):
            return wait_s
        self._engine.skip_delay(key)  # it has been kept already
        if until_answer:
            self._after_answer_s[request] = delay_s
        return 0.0

    async def answered(self, request: Request, host: Host) -> None:
        if hold_s := max(self._after_answer_s.pop(request, 0), host.crawl_delay_s):
            await run_in_thread(self._store.take_turn, host.name, hold_s, holding=True)
