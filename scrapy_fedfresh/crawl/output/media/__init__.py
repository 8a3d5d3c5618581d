"""Sends an unchanged item through the media pipelines again if its files failed or have expired."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from time import time
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary, ref

import msgspec
from scrapy.crawler import Crawler
from scrapy.pipelines.media import MediaPipeline

from scrapy_fedfresh.change import argument_digest
from scrapy_fedfresh.coordinator.messages import Lease, Reply
from scrapy_fedfresh.crawl.log import Warnings
from scrapy_fedfresh.crawl.output.media.downloads import Download, Downloads, Ending
from scrapy_fedfresh.crawl.scrapy_internals import item_pipelines, wrap_item_processing
from scrapy_fedfresh.crawl.visit import Event, Visit
from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.settings import Config

# After this many failures in a row a page's version is stored, and only the item is repeated.
# A host of images that is dead for good must not hold back the page's other changes.
MOST_FAILURES = 3
# How long until a file that was missing or unwanted is asked for again.
MISSING_RETRY_S = 30 * DAY_S


class _File(NamedTuple):
    pipeline: int  # its place among the media pipelines
    path: str  # in a local store, or else empty
    stored_at: float


class _Files(msgspec.Struct, array_like=True):
    """What became of one item's downloads."""

    stored: list[_File] = []
    retry_at: float = math.inf
    failures: int = 0  # visits in a row on which one has failed


_RECORD = msgspec.msgpack.Decoder(dict[int, _Files])


@dataclass(eq=False)
class _Item:
    digest: int
    visit: ref[Visit]
    earlier: _Files
    is_repeat: bool  # it is emitted only for the sake of its files
    value: object  # kept until the pipelines take it, so that nothing else gets its id
    files: _Files | None = None  # once they have


@dataclass
class _Page:
    earlier: dict[int, _Files]
    unlisted: _Files  # assumed of an unchanged item that ``earlier`` lacks
    items: list[_Item] = field(default_factory=list)


_ITEM: ContextVar[_Item | None] = ContextVar("item", default=None)


class Media:
    def __init__(self, crawler: Crawler, config: Config, warnings: Warnings) -> None:
        self._crawler = crawler
        self._config = config
        self._warnings = warnings
        self._pipelines: list[Downloads] = []
        self._pages: WeakKeyDictionary[Visit, _Page] = WeakKeyDictionary()
        self._items: WeakValueDictionary[int, _Item] = WeakValueDictionary()

    def open(self) -> None:
        policy = self._config.policy
        keep_s = policy.min_interval_s if policy.continuous else math.inf
        for pipeline in item_pipelines(self._crawler):
            if isinstance(pipeline, MediaPipeline):
                on_end = partial(self._note, len(self._pipelines))
                self._pipelines.append(Downloads(pipeline, keep_s, on_end))
        if self._pipelines:
            wrap_item_processing(self._crawler, self._process)

    def hear(self, reply: Reply) -> None:
        """Drop the validators of pages that have files due, since a 304 yields no items."""
        for lease in reply.leases if self._pipelines else ():
            page = self._page(lease)
            if any(map(self._is_due, [*page.earlier.values(), page.unlisted])):
                lease.record.etag = lease.record.last_modified = None

    def choose(self, visit: Visit, items: Sequence[object], is_new: list[bool]) -> list[bool]:
        """For each item, whether it is new or has files due."""
        if not self._pipelines or visit.lease is None:
            return is_new
        if visit not in self._pages:
            self._pages[visit] = self._page(visit.lease)
        page, chosen = self._pages[visit], []
        for value, new in zip(items, is_new, strict=True):
            digest = argument_digest(self._config.detection, value, time())
            files = _Files() if new else page.earlier.get(digest, page.unlisted)
            item = _Item(digest, ref(visit), files, self._is_due(files), value)
            self._items[id(value)] = item
            page.items.append(item)
            chosen.append(new or item.is_repeat)
        return chosen

    def record(self, visit: Visit) -> bytes:
        """Return what the page's next visit needs to know of its items' files."""
        if not self._pipelines:
            return b""
        items = self._pages[visit].items if visit in self._pages else []
        files = {item.digest: item.earlier for item in items}
        files |= {item.digest: item.files for item in items if item.files}
        return msgspec.msgpack.encode(files if any(x != _Files() for x in files.values()) else {})

    def _page(self, lease: Lease) -> _Page:
        try:
            earlier = _RECORD.decode(lease.record.files)
        except (msgspec.DecodeError, UnicodeDecodeError):  # such as none
            changed_at, numbers = float(lease.page["changed_at"]), range(len(self._pipelines))
            return _Page({}, _Files([_File(number, "", changed_at) for number in numbers]))
        stored = [file for files in earlier.values() for file in files.stored]
        oldest = {x.pipeline: x for x in sorted(stored, key=lambda x: -x.stored_at)}
        retry_at = min((files.retry_at for files in earlier.values()), default=math.inf)
        return _Page(earlier, _Files(list(oldest.values()), retry_at))

    def _is_due(self, files: _Files) -> bool:
        return files.retry_at <= time() or any(
            self._pipelines[number].has_expired(path, stored_at)
            for number, path, stored_at in files.stored
            if 0 <= number < len(self._pipelines)
        )

    async def _process(self, value: object, process: Callable[[], Awaitable[None]]) -> None:
        """Run the pipelines, which may replace an item, knowing which item it is."""
        item = self._items.pop(id(value), None)
        if item:
            item.value, item.files = None, _Files()
        token = _ITEM.set(item)
        try:
            await process()
        finally:
            _ITEM.reset(token)

    def _note(self, pipeline: int, download: Download, url: str) -> None:
        item = _ITEM.get()
        visit = item.visit() if item else None
        if not (item and item.files and visit and visit.lease):
            return
        files = item.files
        if download.ending is Ending.STORED:
            files.stored.append(_File(pipeline, download.path, download.stored_at))
            return
        wait_s = MISSING_RETRY_S
        if download.ending is Ending.FAILED:
            self._crawler.stats.inc_value("fedfresh/media/failed")
            self._warnings.once("A media download failed, so its item is emitted again later", url)
            files.failures = 1 + max(item.earlier.failures, int(visit.lease.page["failures"]))
            if files.failures <= MOST_FAILURES and not item.is_repeat:
                visit.handle(Event.OUTPUT_LOST)
            doublings = min(max(files.failures - MOST_FAILURES - 1, 0), 10)
            wait_s = min((2**doublings - 1) * DAY_S, wait_s)
        files.retry_at = min(files.retry_at, time() + wait_s)
