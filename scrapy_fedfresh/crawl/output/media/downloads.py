"""Watches one media pipeline, to learn how each of its downloads ends."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import wraps
from pathlib import Path
from time import time
from typing import Any

from scrapy import Request
from scrapy.exceptions import DownloadCancelledError, IgnoreRequest
from scrapy.http import Response
from scrapy.pipelines.files import FSFilesStore
from scrapy.pipelines.media import MediaPipeline
from twisted.python.failure import Failure

from scrapy_fedfresh.crawl.hosts import NotNow, is_trouble
from scrapy_fedfresh.crawl.scrapy_internals import (
    MEDIA_REQUEST,
    MEDIA_STAT,
    FileException,
    media_results,
)
from scrapy_fedfresh.dates import DAY_S


class Ending(Enum):
    STORED = auto()
    FAILED = auto()  # for a reason that may soon be over
    MISSING = auto()  # the site has no such file, or the pipeline does not want it


@dataclass(slots=True)
class Download:
    ending: Ending = Ending.STORED
    status: int | None = None
    path: str = ""  # in a local store
    began_at: float = field(default_factory=time)
    stored_at: float = field(default_factory=time)


class Downloads:
    """It wraps methods of the pipeline, since no signal says what became of a file."""

    def __init__(
        self, pipeline: MediaPipeline, keep_s: float, on_end: Callable[[Download, str], None]
    ) -> None:
        """A pipeline keeps a URL's result for good. After ``keep_s`` it is made to forget it."""
        self._pipeline = pipeline
        self._keep_s = keep_s
        self._on_end = on_end
        self._fingerprint = pipeline.crawler.request_fingerprinter.fingerprint
        self._downloads: dict[bytes, Download] = {}
        store = getattr(pipeline, "store", None)
        self._directory = Path(store.basedir) if isinstance(store, FSFilesStore) else None
        self._process = getattr(pipeline, MEDIA_REQUEST)
        setattr(pipeline, MEDIA_REQUEST, self._process_request)
        self._listen(MEDIA_STAT, self._found_in_store)
        self._listen("media_downloaded", self._answered)
        self._listen("media_failed", self._failed)

    def has_expired(self, path: str, stored_at: float) -> bool:
        if path and self._directory:
            # A file that is not there may have been moved on purpose, and is left until it expires.
            with suppress(OSError, ValueError):
                stored_at = (self._directory / path).stat().st_mtime
        return time() - stored_at > getattr(self._pipeline, "expires", math.inf) * DAY_S

    def _listen(self, name: str, listener: Callable[[Any, Download], None]) -> None:
        if method := getattr(self._pipeline, name, None):

            @wraps(method)
            def call(first: Any, request: Request, *args: Any, **kwargs: Any) -> Any:
                if download := self._downloads.get(self._fingerprint(request)):
                    listener(first, download)
                return method(first, request, *args, **kwargs)

            setattr(self._pipeline, name, call)

    async def _process_request(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        key, results = self._fingerprint(request), media_results(self._pipeline)
        download = self._downloads.get(key)
        if download is None or (key in results and time() - download.began_at > self._keep_s):
            results.pop(key, None)
            download = self._downloads[key] = Download()
        try:
            return await self._process(request, *args, **kwargs)
        finally:
            if self._directory and isinstance(result := results.get(key), dict):
                download.path = str(result.get("path") or "")
            self._on_end(download, request.url)

    def _found_in_store(self, stat: dict[str, Any] | None, download: Download) -> None:
        download.stored_at = float((stat or {}).get("last_modified") or time())

    def _answered(self, response: Response, download: Download) -> None:
        download.stored_at = time()
        is_cut_short = response.status == 200 and not response.body
        download.status = None if is_cut_short else response.status

    def _failed(self, failure: Failure, download: Download) -> None:
        assert failure.value is not None
        may_pass = _may_pass(failure.value, download.status)
        download.ending = Ending.FAILED if may_pass else Ending.MISSING


def _may_pass(error: BaseException, status: int | None) -> bool:
    if status is None:
        is_unwanted = isinstance(error, IgnoreRequest | DownloadCancelledError)
        return isinstance(error, NotNow) or not is_unwanted
    if status != 200:
        return is_trouble(status) or status in (401, 403)
    # An image that is too small gives a FileException, and a broken one an OSError with no number.
    cause = error.__cause__ or error
    return bool(cause.errno) if isinstance(cause, OSError) else not isinstance(cause, FileException)
