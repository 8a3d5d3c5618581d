"""Makes sure that items have reached the feeds before their page counts as delivered."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import urlsplit

from scrapy import Spider, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.extensions.feedexport import (
    FeedExporter,
    FileFeedStorage,
    FTPFeedStorage,
    GCSFeedStorage,
    S3FeedStorage,
    StdoutFeedStorage,
)
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils.defer import maybe_deferred_to_future
from scrapy.utils.misc import load_object
from twisted.internet.defer import Deferred, DeferredLock
from w3lib.url import file_uri_to_path
from xxhash import xxh3_64_hexdigest

from scrapy_fedfresh.coordinator.coordinator import Coordinator
from scrapy_fedfresh.crawl.batcher import Batcher
from scrapy_fedfresh.crawl.output.whole_feeds import WholeFeeds
from scrapy_fedfresh.crawl.scrapy_internals import (
    FeedSlot,
    apply_uri_params,
    feed_mode,
    feed_options,
    feed_slots,
    take_over_exports,
)
from scrapy_fedfresh.crawl.tracker import Tracker
from scrapy_fedfresh.crawl.visit import Event
from scrapy_fedfresh.errors import SettingError
from scrapy_fedfresh.storage.schema import FEEDS

_STOCK_EXPORTER = "scrapy.extensions.feedexport.FeedExporter"
_LINE_FORMATS = {"jl", "jsonl", "jsonlines", "csv"}
# Files in these formats are readable wherever they end. Others are of use only once closed.
_STREAM_FORMATS = {*_LINE_FORMATS, "marshal", "pickle"}
# Scrapy's storages for these do not append, whatever ``overwrite`` says, until it has feed modes.
_ALWAYS_REPLACING = {"s3": S3FeedStorage, "gs": GCSFeedStorage}
_REPLACING_BY_DEFAULT = {"ftp": FTPFeedStorage, "ftps": FTPFeedStorage}


@dataclass(eq=False)
class Feeds:
    """Flushes local feeds after each item, and tracks the pages that wait for other feeds."""

    _crawler: Crawler
    _tracker: Tracker
    _batcher: Batcher
    _on_error: Callable[[str], None]
    _is_held: Callable[[], bool]
    snapshot: bool

    def __post_init__(self) -> None:
        self._exporter: FeedExporter | None = None
        self._whole: WholeFeeds | None = None
        self._exporting = DeferredLock()
        self._awaited: dict[FeedSlot, set[int]] = {}
        self._lost: set[int] = set()
        self._failures = 0
        self._closed: Deferred[None] = Deferred()

    def open(self) -> None:
        self._exporter = self._crawler.get_extension(FeedExporter)
        if self._exporter is None:
            settings = self._crawler.settings
            extensions = settings.get_component_priority_dict_with_base("EXTENSIONS")
            if _feeds(settings) and extensions[_STOCK_EXPORTER] is not None:
                # Items would count as delivered although they went nowhere.
                self._on_error("Scrapy could not set up FEEDS, as logged above. Mend or remove it.")
            return
        # Signal dispatch would swallow the exporter's errors, so it is called from here.
        manager = self._crawler.signals
        self._export_item = take_over_exports(self._crawler, self._exporter)
        manager.connect(self._export, signals.item_scraped)
        manager.connect(self._slot_closed, signals.feed_slot_closed)
        manager.connect(self._exporter_closed, signals.feed_exporter_closed)
        if self.snapshot and (names := _kept_whole(self._exporter, self._crawler.settings)):
            self._whole = WholeFeeds(self._crawler, self._exporter, self._on_error, self._is_held)
            self._whole.hold(names)
        for slot in feed_slots(self._exporter):
            _end_last_line(slot)

    async def closed(self) -> None:
        if self._exporter is not None:
            await maybe_deferred_to_future(self._closed)

    def awaits(self, key: int) -> bool:
        return key in self._lost or any(key in keys for keys in self._awaited.values())

    async def _export(self, item: Any, response: Response | None, spider: Spider) -> None:
        # From Scrapy 2.20 on an exporter may wait, and the slots must not change meanwhile.
        if not (turn := self._exporting.acquire()).called:
            await maybe_deferred_to_future(turn)
        try:
            await self._export_alone(item, response, spider)
        finally:
            self._exporting.release()

    async def _export_alone(self, item: Any, response: Response | None, spider: Spider) -> None:
        assert self._exporter is not None
        visit = self._tracker.owner_of(response)
        key = visit.key if visit else None
        # A feed's filter may have a memory, so only the exporter asks it, and the counts tell what
        # it said. A page must be awaited before that, as its item may fill a batch and close it.
        counts = {slot: slot.itemcount for slot in feed_slots(self._exporter)}
        awaited = self._await(key, counts) if key is not None else {}
        try:
            await self._export_item(item, spider)
            # An item processor may make several items of one, which run on into a new batch.
            begun = {x: 0 for x in feed_slots(self._exporter) if x.itemcount and x not in counts}
            if key is not None:
                self._await(key, begun)
            for slot, count in (counts | begun).items():
                if slot.itemcount == count and slot in awaited:
                    awaited[slot].discard(key)
                elif _streams(slot) and slot.file and not slot.file.closed:
                    slot.file.flush()
        except Exception as error:
            if visit:
                visit.handle(Event.OUTPUT_LOST)
            if not isinstance(error, OSError):
                raise
            if self._whole:
                self._whole.note_lost_item()
            self._on_error(f"Cannot write to a feed: {error}. The next run emits what is missing.")

    def _await(self, key: int, slots: Iterable[FeedSlot]) -> dict[FeedSlot, set[int]]:
        """Have a page wait for the feeds that do not stream. Return those that it had not."""
        awaited = {x: self._awaited.setdefault(x, set()) for x in slots if not _streams(x)}
        awaited = {slot: keys for slot, keys in awaited.items() if key not in keys}
        for keys in awaited.values():
            keys.add(key)
        return awaited

    def _slot_closed(self, slot: FeedSlot) -> None:
        keys = self._awaited.pop(slot, set())
        stats = self._crawler.stats.get_stats()
        failures = sum(
            n for name, n in stats.items() if name.startswith("feedexport/failed_count/")
        )
        if failures > self._failures:
            self._failures = failures
            self._lost |= keys
            self._on_error("A feed could not be stored. The next run emits its items again.")
        else:
            # A page that is being visited again has its flags set when that visit ends.
            keys -= {tracked.visit.key for tracked in self._tracker if tracked.visit.emitted}
            self._batcher.report.delivered += (key for key in keys if not self.awaits(key))

    def _exporter_closed(self) -> None:
        self._closed.callback(None)


def guard_earlier_output(crawler: Crawler, coordinator: Coordinator, *, chosen: bool) -> None:
    """Stop before a delta replaces an earlier run's output, unless the user has ``chosen`` that."""
    earlier, remote = FEEDS.read(coordinator) or [], []
    for uri, path in _replacing_feeds(crawler):
        exists = path.exists() if path else _fingerprint(uri) in earlier
        if exists and not chosen and coordinator.has_fetched:
            name = path or _without_credentials(uri)
            append = (
                "Append with -o (which S3 and GCS cannot)" if path is None else "Append with -o"
            )
            raise SettingError(
                f"FEEDS (-O) would overwrite {name}, but this run emits only what has changed "
                f"since the last. {append}, put %(time)s in the name, or set "
                "FEDFRESH_EMIT=snapshot for every item, FEDFRESH_FULL=True to fetch them all "
                "again, or FEDFRESH_EMIT=changed to go ahead."
            )
        if path is None:
            remote.append(_fingerprint(uri))
    if remote:
        coordinator.commit_documents({FEEDS.name: list(dict.fromkeys(remote + earlier))[:100]})


def _replacing_feeds(crawler: Crawler) -> Iterator[tuple[str, Path | None]]:
    """Yield each feed that replaces its target, with its path if it is a local file."""
    settings, spider = crawler.settings, crawler.spider
    for template, options in _feeds(settings).items():
        scheme = _scheme(template)
        if scheme == "stdout" or not _replaces(scheme, options, settings):
            continue
        if "time)" in str(template):
            continue
        params = {name: getattr(spider, name) for name in dir(spider)} | {"batch_id": 1}
        if function := options.get("uri_params") or settings["FEED_URI_PARAMS"]:
            params |= {"time": "", "batch_time": ""}
            params = load_object(function)(params, spider) or params
        uri = apply_uri_params(str(template), params)
        local = {"": uri, "file": file_uri_to_path(uri)}.get(scheme)
        yield uri, Path(local) if local else None


def _kept_whole(exporter: FeedExporter, settings: BaseSettings) -> dict[str, str]:
    """Name, by their URI templates, the feeds that only a finished snapshot may write."""
    names = {}
    for template, options in feed_options(exporter).items():
        scheme = _scheme(template)
        if not _replaces(scheme, options, settings):
            continue
        if scheme in ("", "file"):
            names[template] = template
        elif "time)" not in template:  # an upload under a new name replaces nothing
            names[template] = _without_credentials(template)
    return names


def _scheme(template: str | Path) -> str:
    return "" if PureWindowsPath(template).drive else urlsplit(str(template)).scheme


def _without_credentials(uri: str) -> str:
    return f"{urlsplit(uri).scheme}://...{urlsplit(uri).path}"


def _feeds(settings: BaseSettings) -> dict[Any, dict[str, Any]]:
    legacy: dict[Any, dict[str, Any]] = {settings["FEED_URI"]: {}} if settings["FEED_URI"] else {}
    return legacy | settings.getdict("FEEDS")


def _replaces(scheme: str, options: dict[str, Any], settings: BaseSettings) -> bool:
    storage: type = object
    with suppress(NotConfigured):  # Scrapy then reports the feed.
        storage = load_object(settings.getwithbase("FEED_STORAGES").get(scheme) or object)

    def is_among(kinds: Mapping[str, type]) -> bool:
        bases = getattr(storage, "__mro__", ())
        return scheme in kinds or any(kind in bases for kind in kinds.values())

    if mode := feed_mode(options, settings):
        cannot_append = is_among({"s3": S3FeedStorage})
        return mode == "overwrite" or (mode == "append" and cannot_append)
    return is_among(_ALWAYS_REPLACING) or bool(
        options.get("overwrite", is_among(_REPLACING_BY_DEFAULT))
    )


def _fingerprint(uri: str) -> str:
    """Name a remote feed without its credentials."""
    parts = urlsplit(uri)
    return xxh3_64_hexdigest(f"{parts.scheme}://{parts.hostname}{parts.path}".encode())


def _streams(slot: FeedSlot) -> bool:
    return (
        type(slot.storage) in (FileFeedStorage, StdoutFeedStorage)
        and slot.format in _STREAM_FORMATS
        and not slot.feed_options.get("postprocessing")
    )


def _end_last_line(slot: FeedSlot) -> None:
    """Keep a line that a full disk cut short from spoiling the next one."""
    storage = slot.storage
    if not (
        isinstance(storage, FileFeedStorage) and _streams(slot) and slot.format in _LINE_FORMATS
    ):
        return
    path = Path(storage.path)
    if storage.write_mode == "ab" and path.is_file() and path.stat().st_size:
        with path.open("r+b") as file:
            file.seek(-1, os.SEEK_END)
            if file.read(1) not in (b"\n", b"\0"):
                file.write(b"\n")
