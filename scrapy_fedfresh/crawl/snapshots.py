"""Keeps items as the spider yielded them, and passes on those of pages that a run leaves out."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
import numpy as np
from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DontCloseSpider
from scrapy.http import Response
from scrapy.utils.asyncio import run_in_thread
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import DeferredList

from scrapy_fedfresh.coordinator.coordinator import Coordinator
from scrapy_fedfresh.coordinator.messages import Result
from scrapy_fedfresh.crawl.batcher import Batcher
from scrapy_fedfresh.crawl.lifecycle import Lifecycle
from scrapy_fedfresh.crawl.log import Notices
from scrapy_fedfresh.crawl.scrapy_internals import Engine
from scrapy_fedfresh.crawl.serialisation.values import Unreadable, Unserialisable, pack, unpack
from scrapy_fedfresh.crawl.visit import State, Visit
from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.frontier.pages import Flag, grown, parts
from scrapy_fedfresh.model.columns import Records, Rows
from scrapy_fedfresh.storage.base import Table

logger = logging.getLogger(__name__)

PAGES_PER_READ = 256
PAGES_AT_ONCE = 16
# Of several workers, the one that takes this turn passes on the stored items.
_TURN_S = 7 * 86_400.0


class _Stored(msgspec.Struct, array_like=True):
    url: str
    run: str  # the one that passed them on
    code: int
    version: tuple[int, int]  # the row's digests of the version that they belong to
    items: list[bytes] | None  # unless one of them cannot be stored


@dataclass(eq=False)
class Snapshots:
    _crawler: Crawler
    _code_digest: int
    _coordinator: Coordinator
    _batcher: Batcher
    _engine: Engine
    _lifecycle: Lifecycle
    _notices: Notices

    def __post_init__(self) -> None:
        self._pages = self._coordinator.pages
        self._items: WeakKeyDictionary[Visit, list[bytes] | None] = WeakKeyDictionary()
        self._passed = np.zeros(0, bool)  # by row
        self._passes_left = 2  # the second is for the pages that the first has had fetched
        self._is_passing = False

    def open(self) -> None:
        self._crawler.signals.connect(self._spider_idle, signals.spider_idle)

    def has_passed(self, visit: Visit) -> bool:
        row = self._pages.find(visit.key)
        return row is not None and row < len(self._passed) and bool(self._passed[row])

    def keep(self, visit: Visit, items: Sequence[object]) -> None:
        """Copy items before a pipeline alters them."""
        assert visit.lease is not None
        try:
            if (kept := self._items.setdefault(visit, [])) is not None:
                kept += map(pack, items)
        except Unserialisable as error:
            self._items[visit], visit.trace.beyond_body = None, True
            self._notices.once(
                f"An item cannot be stored for the snapshot: {error}. Its page is fetched on "
                "every run. Yield only plain values, dates, decimals and items to avoid that",
                visit.lease.url,
            )

    def add_to(self, result: Result, visit: Visit, state: State) -> None:
        assert visit.lease is not None
        items = self._items.pop(visit, [])
        if state is State.PARSING and not visit.had(Flag.OWN):
            version = result.columns["content"], result.columns["body"]
            stored = _Stored(
                visit.lease.url, self._coordinator.run, self._code_digest, version, items
            )
            result.snapshot = msgspec.msgpack.encode(stored)
        if state is State.PARSING or visit.emitted:
            self._note_passed(self._pages.rows([visit.key]))

    def _spider_idle(self) -> None:
        if self._passes_left and not self._is_passing and self._batcher.is_settled():
            self._is_passing = True
            deferred_from_coro(self._pass_on())
        if self._passes_left:
            raise DontCloseSpider

    async def _pass_on(self) -> None:
        store = self._coordinator.store
        try:
            turn = f"snapshot {self._coordinator.run}"
            if self._passes_left < 2 or not await run_in_thread(store.take_turn, turn, _TURN_S):
                await self._pass_pages(is_last=self._passes_left < 2)
            else:
                self._passes_left = 0
        except FedfreshError as error:
            self._lifecycle.fail(str(error))
        except Exception as error:
            logger.exception("Unexpected error in scrapy-fedfresh")
            self._lifecycle.fail(str(error))
        self._is_passing = False
        self._engine.wake()

    async def _pass_pages(self, *, is_last: bool) -> None:
        flags = self._pages["flags"]
        self._passed = grown(self._passed, len(flags))
        live = (flags & (Flag.FETCHED | Flag.OWN) == Flag.FETCHED) & ~self._passed[: len(flags)]
        rows = np.flatnonzero(live & (flags & (Flag.HAS_ITEMS | Flag.REPARSE) > 0))
        rows = rows[self._pages["born_at"][rows].argsort(kind="stable")]
        lacking = []
        for part in parts(len(rows), PAGES_PER_READ):
            pages = self._pages.take(rows[part])
            cells = await run_in_thread(self._read, pages["key"].tolist())
            found = [self._items_of(x, cells.get(int(x["key"])), stale=is_last) for x in pages]
            lacking += [row for row, x in zip(rows[part].tolist(), found, strict=True) if not x]
            self._note_passed(rows[part][[x is not None for x in found]])
            usable = [x for x in found if x and x[1]]
            for some in parts(len(usable), PAGES_AT_ONCE):
                if self._engine.is_closing:
                    return
                calls = [deferred_from_coro(self._emit(*page)) for page in usable[some]]
                await maybe_deferred_to_future(DeferredList(calls))
        self._passes_left = 0 if is_last or not lacking else 1
        if self._passes_left:
            self._batcher.report.forced += self._pages["key"][lacking].tolist()
            await self._batcher.committed()
        elif missing := int(np.count_nonzero(self._pages["flags"][lacking] & Flag.HAS_ITEMS)):
            self._crawler.stats.set_value("fedfresh/snapshot/pages_missing", missing)
            logger.warning(
                "The snapshot lacks the items of %d pages, which are not stored and could not be "
                "fetched. They have failed, or FEDFRESH_BUDGET is spent.",
                missing,
            )

    def _read(self, keys: list[int]) -> dict[int, bytes]:
        with self._coordinator.lock:
            if self._engine.is_closing:  # the store may be closed by now
                return {}
            return self._coordinator.store.cells(Table.SNAPSHOTS, keys)

    def _items_of(
        self, page: Records, cell: bytes | None, *, stale: bool
    ) -> tuple[str, list[Any]] | None:
        """Return a page's URL and the items that this run owes, or None if it must be fetched."""
        try:
            stored = msgspec.msgpack.decode(cell or b"", type=_Stored)
            if stored.run == self._coordinator.run:
                return stored.url, []
            is_current = stored.code == self._code_digest or stale
            if stored.items is None or stored.version != (int(page["content"]), int(page["body"])):
                return None
            return (stored.url, list(map(unpack, stored.items))) if is_current else None
        except (msgspec.DecodeError, UnicodeDecodeError, Unreadable):
            return None

    async def _emit(self, url: str, items: list[Any]) -> None:
        self._crawler.stats.inc_value("fedfresh/items/emitted", len(items))
        self._crawler.stats.inc_value("fedfresh/items/replayed", len(items))
        await self._engine.emit(items, Response(url, request=Request(url), flags=["fedfresh"]))

    def _note_passed(self, rows: Rows) -> None:
        self._passed = grown(self._passed, len(self._pages))
        self._passed[rows] = True
