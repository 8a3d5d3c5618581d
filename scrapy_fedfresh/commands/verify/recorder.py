"""Sorts what a stock crawl yields into pages, and compares each with its stored version."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from time import time
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, DontCloseSpider
from scrapy.http import Response
from scrapy.settings import BaseSettings
from twisted.python.failure import Failure
from xxhash import xxh32_intdigest

from scrapy_fedfresh.change import Comparison, Verdict, argument_digest
from scrapy_fedfresh.change.comparison import Reparse
from scrapy_fedfresh.commands.selection import page_keys, session_ids
from scrapy_fedfresh.commands.state import State
from scrapy_fedfresh.commands.verify.cards import CardWatch
from scrapy_fedfresh.commands.verify.offline import Offline
from scrapy_fedfresh.coordinator.messages import ADDED
from scrapy_fedfresh.crawl.code import code_digest
from scrapy_fedfresh.crawl.hosts import is_trouble
from scrapy_fedfresh.crawl.output.run_items import ORIGIN
from scrapy_fedfresh.crawl.requests.classifier import (
    LINKED,
    can_wait_in_memory,
    is_step,
    name_of,
    variant_key,
)
from scrapy_fedfresh.crawl.requests.live import has_own_dupefilter
from scrapy_fedfresh.crawl.requests.page_keys import PageKeys
from scrapy_fedfresh.crawl.responses.classifier import body_of
from scrapy_fedfresh.crawl.responses.validators import validator
from scrapy_fedfresh.crawl.serialisation.requests import RequestCodec, Unreadable, Unserialisable
from scrapy_fedfresh.graph.pages import RUN, START, Flag, PageTable
from scrapy_fedfresh.model.columns import Records
from scrapy_fedfresh.storage.schema import RUN_RECORD, PageRecord, RunRecord

# Retries and redirects copy a request's meta, so this key follows a request through them.
_NUMBER = "_fedfresh_request"
_GONE = (404, 410)
#: The failure of a page that cannot be checked without a request.
NOT_STORED = "no stored response"
# One URL may be requested for several: a callback, and the number of a start request's variant.
_Purpose = tuple[str, int]


@dataclass(eq=False, slots=True)
class Page:
    """A page as the stock crawl finds it, beside what is stored for it."""

    key: int
    url: str
    parent: Page | None = None
    # What is stored. After a redirect, it may be that of another page which ends at the same URL.
    row: Records | None = None
    record: PageRecord = field(default_factory=PageRecord)
    # What is found.
    comparison: Comparison | None = None
    verdict: Verdict | None = None  # in its place, of a page that was compared by its body too
    drifting: frozenset[str] = frozenset()  # fields that a stored response gives wrong dates for
    items: int = 0
    has_requests: bool = False
    has_steps: bool = False
    is_repeat: bool = False  # its stored version went to another request for the URL
    has_same_body: bool = False
    has_same_validators: bool = False
    absence: str | None = None  # why the site has nothing for it
    failure: str | None = None  # why it cannot be compared

    @property
    def was_reached(self) -> bool:
        return self.comparison is not None or self.verdict is not None


@dataclass(slots=True)
class _Sent:
    """A request of a page. With no page, its items are another request's."""

    page: Page | None
    is_step: bool
    purpose: _Purpose = ("", 0)
    is_under_way: bool = False
    responded_at: float = 0.0


class Recorder:
    def __init__(
        self,
        state: State,
        limit: int | None,
        on_progress: Callable[[int, int], object],
        *,
        offline: bool,
    ) -> None:
        self._state, self._limit, self._on_progress = state, limit, on_progress
        self._ignored_params, self._session_ids = page_keys(state).ignored, session_ids(state)
        self.table = PageTable()
        for rows in state.store.pages():
            self.table.append(rows)
        self.pages: list[Page] = []
        record = PageRecord.unpack((RUN_RECORD.read(state.store) or RunRecord()).page)
        comparison = Comparison(state.config.detection, record.version)
        #: Stands for a page, and has the items that no page yields.
        self.run = Page(RUN, ORIGIN, record=record, comparison=comparison)
        self.unmade: set[int] = set()  # seeds whose requests are not stored
        self.offline = Offline(state) if offline else None
        self.cards = CardWatch(state)
        self.has_started = False
        self.code_digest = 0
        self.is_cut_short = False
        self.finish_reason: str | None = None

        redirected = self.table["target"] != 0
        targets, keys = self.table["target"][redirected], self.table["key"][redirected]
        self._owners: dict[int, int] = dict(zip(targets.tolist(), keys.tolist(), strict=True))
        self._stored_count = int(np.count_nonzero(self.table["flags"] & Flag.FETCHED))
        self._numbers = count()
        self._open: dict[int, _Sent] = {}
        self._parents: WeakKeyDictionary[Request, _Sent] = WeakKeyDictionary()
        self._answered: WeakKeyDictionary[Request, _Sent] = WeakKeyDictionary()
        self._starts: WeakSet[Request] = WeakSet()
        self._variants: dict[int, dict[int, int]] = {}
        self._unfiltered: dict[int, tuple[str, int]] = {}
        self._requested: set[tuple[int, _Purpose]] = set()
        self._reached: set[tuple[int, _Purpose]] = set()
        self._compared: set[int] = set()
        self._linked: set[int] = set()  # requested, and not at the start
        self._queued = 0
        self._has_seeded = self._has_own_filter = False
        self._start = _Sent(self.run, True, responded_at=time())

    @property
    def is_complete(self) -> bool:
        return self.finish_reason == "finished" and not self.is_cut_short

    def unreached(self) -> Iterator[Page]:
        """Yield the pages with a stored version that no response was compared with."""
        for key, detail in self._state.store.details():
            row = self.table.find(key)
            if row is None or key in self._compared:
                continue
            if (record := PageRecord.unpack(detail.record)).version:
                yield Page(key, detail.url, row=self.table.take(np.array([row]))[0], record=record)

    def choose_dupefilter(self, settings: BaseSettings) -> bool:
        """Say whether the project's own filter is used, as it is in a whole run."""
        self._has_own_filter = self._state.config.policy.whole and has_own_dupefilter(settings)
        return self._has_own_filter

    def open(self, crawler: Crawler) -> None:
        spider: Any = crawler.spider
        self._crawler, self._codec = crawler, RequestCodec(spider)
        self._keys = PageKeys(crawler.request_fingerprinter, self._ignored_params)
        config = self._state.config
        self.code_digest = code_digest(self._crawler, config)
        self._reads_seeds = hasattr(spider, "count_size")  # set by ``RedisMixin.setup_redis``
        if self._reads_seeds:  # Those that wait in Redis are the crawl's.
            spider.fetch_data = lambda *_: []
            with suppress(KeyError):
                crawler.signals.disconnect(spider.spider_idle, signals.spider_idle)
        crawler.signals.connect(self._receive, signals.response_received)
        crawler.signals.connect(self._item_scraped, signals.item_scraped)
        crawler.signals.connect(self._spider_error, signals.spider_error)
        crawler.signals.connect(self._request_seeds, signals.spider_idle)
        crawler.signals.connect(self._spider_closed, signals.spider_closed)

    def start(self, request: Request) -> None:
        self._starts.add(request)

    def start_item(self, item: object) -> None:
        self._add_item(self._start, item)

    def schedule(self, request: Request, enqueue: Callable[[Request], bool]) -> bool:
        parent = self._parents.pop(request, None)
        earlier = self._open.get(request.meta.get(_NUMBER, -1))
        if earlier:  # a retry or a redirect
            if not (accepted := enqueue(request)):
                del self._open[request.meta[_NUMBER]]
                if earlier.page and not earlier.is_step:
                    earlier.page.absence = f"It redirects to {request.url}"
            return accepted
        if (sent := self._classify(request, parent)) is None or not enqueue(request):
            return False
        request.meta[_NUMBER] = number = next(self._numbers)
        self._open[number] = sent
        if sent.page and not sent.is_step:
            self._requested.add((sent.page.key, sent.purpose))
            self._queued += 1
            if self._has_own_filter and request not in self._starts:
                self._linked.add(sent.page.key)
        return True

    def may_send(self, request: Request) -> bool:
        """Hold the limit on pages, though one that has begun may end. Offline, find an answer."""
        sent = self._open.get(request.meta.get(_NUMBER, -1))
        if sent is None or sent.page is None:
            return True
        if not (sent.is_step or sent.is_under_way or self._begin(sent, sent.page)):
            return False
        return self.offline is None or self._is_stored(self.offline, sent, sent.page, request)

    def _is_stored(self, offline: Offline, sent: _Sent, page: Page, request: Request) -> bool:
        key = self._keys.of(request) if sent.is_step or request.url != page.url else page.key
        if sent.is_step:
            is_stored = offline.prepare_step(page, request, key)
        else:
            is_stored = offline.prepare_page(page, request, [key, self._owners.get(key, key)])
        if not is_stored:
            del self._open[request.meta[_NUMBER]]
            row = None if sent.is_step else self.table.peek(key)
            if row is not None and not row["flags"] & Flag.FETCHED and row["misses"]:
                page.absence = "The crawl found it missing"
            else:
                page.failure = NOT_STORED
        return is_stored

    def _begin(self, sent: _Sent, page: Page) -> bool:
        if len(self.pages) == self._limit:
            self.is_cut_short = True
            return False
        sent.is_under_way = True
        self.pages.append(page)
        expected = max(self._queued, self._stored_count)
        self._on_progress(len(self.pages) - 1, min(expected, self._limit or expected))
        return True

    def download_failed(self, request: Request, error: Exception, *, ignored: bool) -> None:
        if (sent := self._answer(request)) is None or sent.page is None:
            return
        if not ignored:
            sent.page.failure = type(error).__name__
        elif not sent.is_step:
            sent.page.absence = f"Scrapy does not fetch it ({str(error) or 'it is ignored'})"

    def output(self, response: Response, output: Any) -> None:
        assert response.request is not None
        if sent := self._answered.get(response.request):
            if isinstance(output, Request):
                self._parents[output] = sent
                self.cards.link(response, output.url, self._keys.of(output))
                if sent.page:
                    sent.page.has_requests = True
            elif output is not None:
                self._add_item(sent, output)

    def parsed(self, response: Response) -> None:
        """Finish a page that yields no requests. Others keep no body, which would fill memory."""
        assert response.request is not None
        sent = self._answered.get(response.request)
        self.cards.read(response, sent.page.row if sent and sent.page else None)
        page = sent.page if sent else None
        if page and page is not self.run and page.comparison and not page.has_requests:
            page.comparison.add_body(body_of(response))
            page.verdict, page.comparison = page.comparison.finish(), None

    def gone(self, response: Response) -> None:
        assert response.request is not None
        if (sent := self._answered.get(response.request)) and sent.page:
            sent.page.absence = "The spider says that it is gone"

    def _classify(self, request: Request, parent: _Sent | None) -> _Sent | None:
        """Tell a page from a step as a crawl does. Return None for a page that was seen before."""
        key, is_start = self._keys.of(request), request in self._starts
        if self.table.find(key) is None:
            key = self._session_ids.key_of(request.url) or key
        owner = parent.page if parent else self.run
        # A project's own filter may let a link through again, which is then a step.
        is_repeat = self._has_own_filter and parent is not None and key in self._linked
        if not (is_repeat or is_step(request, is_start=is_start, has_parent=parent is not None)):
            with suppress(Unserialisable):
                is_new = self.table.find(key) is None and request.method == "GET"
                if is_new and not self._may_stay_live(request):
                    self._codec.encode(request)
                variant = self._variant(request, key, is_start=is_start)
                key = variant_key(key, variant) if variant else key
                purpose = getattr(request.callback, "__name__", "parse"), variant
                if (key, purpose) not in self._requested:
                    above = None if owner is self.run else owner
                    return _Sent(Page(key, request.url, above), False, purpose)
                if not request.dont_filter:
                    return None
        if owner:
            owner.has_steps = True
        return _Sent(owner, True)

    def _may_stay_live(self, request: Request) -> bool:
        return self._state.config.keeps_requests_live and can_wait_in_memory(request)

    def _variant(self, request: Request, key: int, *, is_start: bool) -> int:
        """Number a request among the ways in which the spider asks for one start URL."""
        if not (request.dont_filter if is_start else key in self._unfiltered):
            return 0
        try:
            callback, data = self._codec.arguments(request)
        except Unserialisable:
            if not self._may_stay_live(request):
                raise
            callback, data = name_of(request.callback), {}
        arguments = callback, argument_digest(self._state.config.detection, data, time())
        if not is_start:
            return LINKED * (arguments != self._unfiltered[key])
        self._unfiltered.setdefault(key, arguments)
        variant = ascii((arguments, sorted(request.headers.items()), request.cookies))
        variants = self._variants.setdefault(key, {})
        return variants.setdefault(hash(variant), len(variants))

    def _answer(self, request: Request) -> _Sent | None:
        if sent := self._open.pop(request.meta.pop(_NUMBER, -1), None):
            sent.responded_at = time()
            self._answered[request] = sent
            if sent.page and not sent.is_step:
                self._find_stored(sent, sent.page, request)
        return sent

    def _find_stored(self, sent: _Sent, page: Page, request: Request) -> None:
        """Of the pages that end at one URL, a crawl keeps the items under any one."""
        redirected = request.url != page.url
        end = self._keys.of(request) if redirected else page.key
        if (end, sent.purpose) in self._reached:
            page.absence, sent.page = f"It redirects to {request.url}", None
            return
        self._reached.add((end, sent.purpose))
        holders = [page.key] if sent.purpose[1] else [self._owners.get(end, end), end, page.key]
        stored = self._state.store.find([key for key in holders if key not in self._compared])
        if holder := next((key for key in holders if key in stored), None):
            self._compared.add(holder)
            (page.row,), detail = stored[holder]
            page.record = PageRecord.unpack(detail.record)
        else:
            page.is_repeat = page.key in self._compared
        if redirected and holder != page.key:
            page.absence = f"It redirects to {request.url}"
        detection = self._state.config.detection
        if names := self._session_ids.names(page.url):
            detection = replace(detection, ignore_params=(*detection.ignore_params, *names))
        page.comparison = Comparison(detection, page.record.version, self._reparse(page))

    def _reparse(self, page: Page) -> Reparse | None:
        if self.offline is None or page.row is None:
            return None
        has_new_code = page.record.code != self.code_digest
        reparse = self.offline.reparse(int(page.row["callback"]), has_new_code=has_new_code)
        page.drifting = reparse.drifting
        return reparse

    def _receive(self, response: Response, request: Request) -> None:
        if (sent := self._answer(request)) is None or (page := sent.page) is None:
            return
        if is_trouble(response.status) or response.status in (401, 403):
            page.failure = f"status {response.status}"
        elif not sent.is_step:
            record = page.record
            if response.status in _GONE:
                page.absence = f"It answers {response.status}"
            page.has_same_body = record.body == xxh32_intdigest(response.body)
            if record.etag:
                page.has_same_validators = record.etag == validator(response, b"ETag")
            elif record.last_modified:
                modified = validator(response, b"Last-Modified")
                page.has_same_validators = record.last_modified == modified

    def _add_item(self, sent: _Sent, item: Any) -> None:
        if sent.page and sent.page.comparison:
            sent.page.comparison.add_items([item], sent.responded_at, time())
            sent.page.items += 1

    def _item_scraped(self, item: Any, response: Any) -> None:
        """After a failed download, an errback's output passes no spider middleware."""
        if isinstance(response, Failure) and (
            sent := self._answered.get(vars(response)["request"])
        ):
            self._add_item(sent, item)

    def _spider_error(self, failure: Failure, response: Any) -> None:
        sent = self._answered.get(response.request)
        if sent and sent.page and not isinstance(failure.value, CloseSpider):
            sent.page.failure = f"the spider raised {type(failure.value).__name__}"

    def _request_seeds(self) -> None:
        """Give the crawl, once it is done, the pages that did not come from the spider."""
        if self._has_seeded or self._queued > len(self.pages):
            return
        self._has_seeded = True
        requested = {key for key, _ in self._requested}
        flags = self.table["flags"]
        roots = (self.table["parent"] == START) | (flags & Flag.SEEDED > 0)
        roots &= flags & Flag.IN_MEMORY == 0
        unrequested = set(self.table["key"][roots].tolist()) - requested
        for key, (rows, detail) in self._state.store.find(list(unrequested)).items():
            try:
                if detail.request.startswith(ADDED):
                    callback = detail.request.removeprefix(ADDED).decode(errors="replace")
                    self._crawler.engine.crawl(self._codec.for_url(detail.url, callback))
                elif self._reads_seeds or rows["flags"][0] & Flag.SEEDED:
                    self._crawler.engine.crawl(self._codec.decode(detail.request))
            except Unreadable:
                self.unmade.add(key)
        if self._queued > len(self.pages):
            raise DontCloseSpider

    def _spider_closed(self, reason: str) -> None:
        self.finish_reason = reason
        for sent in self._open.values():
            if sent.page:
                sent.page.failure = "no answer"
