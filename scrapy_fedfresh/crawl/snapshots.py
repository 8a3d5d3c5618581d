"""Keeps items as the spider yielded them, and passes on those of pages that a run leaves out."""

import logging
from array import array
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple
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
from xxhash import xxh3_64_intdigest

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


class _Page(NamedTuple):
    row: int
    items: list[Any] | None  # unless they are not stored, or cannot be read
    url: str = ""
    code: int = 0
    has_lost_items: bool = False  # it had more, which have come to other pages in this run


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
        self._arrived = array("Q")  # digests of the items that have come to a page in this run
        self._fetched_again: set[int] = set()  # rows
        self._turns: dict[int, bool] = {}  # by shard, whether this worker has it
        self._is_passing = self._is_done = False

    def open(self) -> None:
        self._crawler.signals.connect(self._spider_idle, signals.spider_idle)

    def has_passed(self, visit: Visit) -> bool:
        row = self._pages.find(visit.key)
        return row is not None and row < len(self._passed) and bool(self._passed[row])

    def keep(self, visit: Visit, items: Sequence[object], is_new: Sequence[bool]) -> None:
        """Copy items before a pipeline alters them."""
        assert visit.lease is not None
        try:
            if (kept := self._items.setdefault(visit, [])) is not None:
                kept += (packed := list(map(pack, items)))
                self._arrived.extend(map(xxh3_64_intdigest, compress(packed, is_new)))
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
        if self._is_done:
            return
        if not self._is_passing and self._batcher.is_settled():
            self._is_passing = True
            deferred_from_coro(self._pass_on())
        raise DontCloseSpider

    async def _pass_on(self) -> None:
        """No stored item goes out while a fetch is to come, which might give it anew."""
        try:
            rows = await run_in_thread(self._take_turns)
            if not await self._fetch_lacking(rows):
                await self._replay(rows)
                self._is_done = True
        except FedfreshError as error:
            self._lifecycle.fail(str(error))
        except Exception as error:
            logger.exception("Unexpected error in scrapy-fedfresh")
            self._lifecycle.fail(str(error))
        self._is_passing = False
        self._engine.wake()

    def _take_turns(self) -> Rows:
        """Return the rows whose stored items this worker is to pass on."""
        coordinator, rows = self._coordinator, [np.empty(0, np.uint32)]
        for shard, own in coordinator.parts().items():
            if shard not in self._turns:
                turn = f"snapshot {coordinator.run} {shard}"
                self._turns[shard] = not coordinator.store.take_turn(turn, _TURN_S)
            rows += [own] * self._turns[shard]
        return np.concatenate(rows)

    async def _fetch_lacking(self, own: Rows) -> bool:
        """Have pages fetched whose stored items will not do, and say whether there are any."""
        rows = []
        async for pages in self._unpassed(own):
            for page in pages:
                is_lacking = page.items is None or page.code != self._code_digest
                if is_lacking or (page.has_lost_items and self._may_revisit(page.row)):
                    rows.append(page.row)
        if rows := [row for row in rows if row not in self._fetched_again]:
            self._fetched_again.update(rows)
            self._batcher.report.forced += self._pages["key"][rows].tolist()
            await self._batcher.committed()
        return bool(rows)

    def _may_revisit(self, row: int) -> bool:
        revisit = self._coordinator.frontier.limits.revisit[self._pages["rule"][row]]
        return bool(revisit and not self._pages["failures"][row])

    async def _replay(self, own: Rows) -> None:
        missing = 0
        async for pages in self._unpassed(own):
            lacking = [page.row for page in pages if page.items is None]
            missing += int(np.count_nonzero(self._pages["flags"][lacking] & Flag.HAS_ITEMS))
            for some in parts(len(pages), PAGES_AT_ONCE):
                if self._engine.is_closing:
                    return
                calls = [self._emit(x.url, x.items) for x in pages[some] if x.items]
                await maybe_deferred_to_future(DeferredList(list(map(deferred_from_coro, calls))))
        if missing:
            self._crawler.stats.set_value("fedfresh/snapshot/pages_missing", missing)
            logger.warning(
                "The snapshot lacks the items of %d pages, which are not stored and could not be "
                "fetched. They have failed, or FEDFRESH_BUDGET is spent.",
                missing,
            )

    async def _unpassed(self, own: Rows) -> AsyncIterator[list[_Page]]:
        """Yield in chunks the pages whose items this run has yet to pass on, the oldest first."""
        flags = self._pages["flags"]
        self._passed = grown(self._passed, len(flags))
        live = (flags & (Flag.FETCHED | Flag.OWN) == Flag.FETCHED) & ~self._passed[: len(flags)]
        rows = own[(live & (flags & (Flag.HAS_ITEMS | Flag.REPARSE) > 0))[own]]
        rows = rows[self._pages["born_at"][rows].argsort(kind="stable")]
        arrived = np.sort(np.array(self._arrived, np.uint64))
        for part in parts(len(rows), PAGES_PER_READ):
            keys = self._pages["key"][rows[part]].tolist()
            cells = await run_in_thread(self._read, keys)
            if self._engine.is_closing:
                return
            pages = zip(rows[part].tolist(), map(cells.get, keys), strict=True)
            yield [self._page(row, cell, arrived) for row, cell in pages]

    def _read(self, keys: list[int]) -> dict[int, bytes]:
        with self._coordinator.lock:
            if self._engine.is_closing:  # the store may be closed by now
                return {}
            return self._coordinator.store.cells(Table.SNAPSHOTS, keys)

    def _page(self, row: int, cell: bytes | None, arrived: Records) -> _Page:
        version = int(self._pages["content"][row]), int(self._pages["body"][row])
        with suppress(msgspec.DecodeError, UnicodeDecodeError, Unreadable):
            stored = msgspec.msgpack.decode(cell or b"", type=_Stored)
            if stored.run == self._coordinator.run:  # another worker has passed them on
                return _Page(row, [], code=self._code_digest)
            if stored.items is not None and stored.version == version:
                digests = np.fromiter(map(xxh3_64_intdigest, stored.items), np.uint64)
                stay = arrived.searchsorted(digests) == arrived.searchsorted(digests, "right")
                items = list(map(unpack, compress(stored.items, stay)))
                return _Page(row, items, stored.url, stored.code, not stay.all())
        return _Page(row, None)

    async def _emit(self, url: str, items: list[Any]) -> None:
        self._crawler.stats.inc_value("fedfresh/items/emitted", len(items))
        self._crawler.stats.inc_value("fedfresh/items/replayed", len(items))
        await self._engine.emit(items, Response(url, request=Request(url), flags=["fedfresh"]))

    def _note_passed(self, rows: Rows) -> None:
        self._passed = grown(self._passed, len(self._pages))
        self._passed[rows] = True
