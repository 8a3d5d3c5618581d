"""Keeps a snapshot from replacing its feeds' files unless the run finishes with all its items.

Scrapy's exporter writes each file or batch to a draft, and is not let to close its slot. When the
run has finished, the slots are closed in order, so that Scrapy's log, stats and
``feed_slot_closed`` tell of files that are in place. The slots of a stopped run are never closed,
and the pages that wait for them do not count as delivered.
"""

import logging
import os
import shutil
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import urlsplit

from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.extensions.feedexport import FeedExporter, FileFeedStorage, StdoutFeedStorage
from scrapy.utils.asyncio import run_in_thread
from scrapy.utils.defer import ensure_awaitable, maybe_deferred_to_future
from twisted.internet.defer import DeferredLock

from scrapy_fedfresh.crawl.output.drafts import DraftFolder, folder_for, is_stream, put_in_place
from scrapy_fedfresh.crawl.scrapy_internals import (
    Ending,
    FeedSlot,
    end_feed_file,
    is_full_batch,
    store_through,
    wrap_feed_storages,
    wrap_slot_closing,
)

logger = logging.getLogger(__name__)

_Close = Callable[[], Awaitable[None]]


class _Feed:
    """The drafts of one entry of ``FEEDS``."""

    def __init__(self, name: str, temporary_folder: Path) -> None:
        self.name = name
        self.written: list[tuple[FeedSlot, _Close]] = []
        self.is_intact = True
        self.lock = DeferredLock()  # an exporter may still be ending the batch before
        self._temporary_folder = temporary_folder
        self._folder: DraftFolder | None = None

    def new_draft(self, name: str, target: Path | None) -> Path:
        beside = folder_for(target) if target else None
        self._folder = self._folder or DraftFolder(beside or self._temporary_folder)
        return self._folder.new_path(name)

    def remove_drafts(self) -> None:
        if self._folder:
            self._folder.remove()


class _DraftStorage:
    """Stands in for the storage of one file or batch."""

    def __init__(self, feed: _Feed, storage: Any, uri: str) -> None:
        self.feed = feed
        self.storage = storage
        self._name = PurePosixPath(urlsplit(uri).path).name or "feed"
        self._target: Path | None = None  # unless the storage has its own way to write
        if type(storage) is FileFeedStorage:
            self._name, self._target = Path(storage.path).name, Path(os.path.realpath(storage.path))

    def open(self, spider: Spider) -> IO[bytes]:
        self._spider = spider
        self._draft = self.feed.new_draft(self._name, self._target)
        return self._draft.open("w+b")

    async def publish(self) -> None:
        if self._target:
            await run_in_thread(put_in_place, self._draft, self._target)
            return
        file = await ensure_awaitable(self.storage.open(self._spider))
        with self._draft.open("rb") as draft:
            await run_in_thread(shutil.copyfileobj, draft, file)
        self._draft.unlink()
        await ensure_awaitable(self.storage.store(file))


@dataclass(eq=False)
class WholeFeeds:
    _crawler: Crawler
    _exporter: FeedExporter
    _on_error: Callable[[str], None]
    #: Says whether a hold keeps items out of the snapshot.
    _is_held: Callable[[], bool]

    def __post_init__(self) -> None:
        self._feeds: dict[str, _Feed] = {}
        self._ending = Ending(self._crawler)
        self._lacks_items = False

    def hold(self, names: dict[str, str]) -> None:
        """Have some feeds written to drafts. Each URI template comes with its name for the log."""
        folder = Path(self._crawler.settings["FEED_TEMPDIR"] or tempfile.gettempdir())
        self._feeds = {template: _Feed(name, folder) for template, name in names.items()}
        wrap_feed_storages(self._exporter, self._stand_in)
        wrap_slot_closing(self._exporter, self._close)

    def note_lost_item(self) -> None:
        """An item could not be written, perhaps after the run had begun to close."""
        self._lacks_items = True

    def _stand_in(self, storage: Any, template: str, uri: str) -> Any:
        cannot_be_replaced = isinstance(storage, StdoutFeedStorage) or (
            isinstance(storage, FileFeedStorage) and is_stream(Path(storage.path))
        )
        if template not in self._feeds or cannot_be_replaced:
            return storage
        return _DraftStorage(self._feeds[template], storage, uri)

    async def _close(self, slot: FeedSlot, close: _Close) -> None:
        if (feed := self._feeds.get(slot.uri_template)) is None:
            await close()
            return
        await maybe_deferred_to_future(feed.lock.acquire())
        try:
            is_draft = isinstance(slot.storage, _DraftStorage)
            await (self._end_draft(feed, slot, close) if is_draft else close())
            if not is_full_batch(slot) and (is_draft or feed.written):
                await self._conclude(feed)
        finally:
            feed.lock.release()

    async def _end_draft(self, feed: _Feed, slot: FeedSlot, close: _Close) -> None:
        try:
            if await end_feed_file(slot):
                feed.written.append((slot, close))
        except Exception as error:
            feed.is_intact = False
            self._on_error(f"Cannot write to a feed: {error}. The next run emits what is missing.")

    async def _conclude(self, feed: _Feed) -> None:
        try:
            if (flaw := self._flaw(feed)) is None:
                for slot, close in feed.written:
                    draft = slot.storage
                    assert isinstance(draft, _DraftStorage)
                    store_through(slot, draft.storage, draft.publish)
                    await close()
            else:
                self._warn(feed, flaw)
        finally:
            feed.remove_drafts()

    def _flaw(self, feed: _Feed) -> str | None:
        if not self._ending.has_finished:
            return str(self._ending.reason)
        if self._lacks_items or not feed.is_intact:
            return "a write failed"
        return "it lacks items that are held" if self._is_held() else None

    def _warn(self, feed: _Feed, flaw: str) -> None:
        self._crawler.stats.inc_value("fedfresh/snapshot/feeds_discarded")
        logger.warning(
            "The snapshot is not whole (%s), so %s is left as it was before this run, and the "
            "%d items written so far are discarded. The next whole one replaces it. "
            "To keep the items of a stopped run, append them with -o.",
            flaw,
            feed.name,
            sum(slot.itemcount for slot, _ in feed.written),
        )
