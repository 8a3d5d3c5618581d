"""Notes the sources that sites name, and makes the requests for those that are tried."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import HtmlResponse, Response, TextResponse
from scrapy.robotstxt import RobotParser
from scrapy.settings import BaseSettings
from scrapy.utils.url import url_is_from_any_domain

from scrapy_fedfresh.coordinator.messages import Lease
from scrapy_fedfresh.crawl.batcher import Batcher
from scrapy_fedfresh.crawl.requests.classifier import RequestClassifier
from scrapy_fedfresh.crawl.scrapy_internals import ROBOTS_PARSED, exempt_from_page_count
from scrapy_fedfresh.crawl.sources.logs import Adapters
from scrapy_fedfresh.crawl.tracker import TrackedRequest
from scrapy_fedfresh.graph.pages import host_name
from scrapy_fedfresh.hints.adverts import advertised_feeds, named_sitemaps
from scrapy_fedfresh.hints.sources import Candidate, SourceTable

MOST_BYTES = 64 * 2**20  # a little over what is read, so that its first part can be
# A run's revisits wait for its sources.
LONGEST_WAIT_S = 30.0
# A site's own feeds are on its first pages. After these come those of single posts and tags.
MOST_FEEDS = 24
MOST_PAGES = 200
_FOUND = "_fedfresh_found_source"


@dataclass(slots=True)
class _Seen:
    pages: int = 0
    feeds: int = 0


@dataclass(eq=False)
class SourceFinder:
    _crawler: Crawler
    _enabled: bool
    _requests: RequestClassifier
    _batcher: Batcher
    _table: SourceTable

    def __post_init__(self) -> None:
        self._seen: defaultdict[str, _Seen] = defaultdict(_Seen)  # by host
        self._named: dict[str, Candidate | None] = {}  # by URL
        self._logs: dict[str, int] = {}  # the key of each URL, or 0 if it may not be fetched
        self._robots: dict[str, RobotParser] = {}  # by host
        self.adapters = Adapters(self._crawler)

    def open(self) -> None:
        if self._enabled:
            exempt_from_page_count(self._crawler, is_found)
            self._crawler.signals.connect(self._note_rules, ROBOTS_PARSED)
            self._batcher.report.adapters = [0, *self.adapters.numbers]

    def read_robots_txt(self, body: bytes, url: str) -> None:
        if self._enabled:
            self._offer(named_sitemaps(body, url), url, are_feeds=False)

    def look_at(self, tracked: TrackedRequest) -> None:
        """Note the feeds and the log that a response advertises, or that it is itself a source."""
        if not self._enabled or (response := tracked.response) is None:
            return
        if not tracked.is_page and (candidate := self._named.get(response.url)):
            self._batcher.report.taken.append(candidate)
        if response.status != 200 or not isinstance(response, TextResponse):
            return
        host = host_name(response.url)
        if tracked.is_page and (lease := tracked.visit.lease):
            self._look_for_log(lease, response, host)
        if not isinstance(response, HtmlResponse):
            return
        seen = self._seen[host]
        seen.pages += 1
        if seen.feeds < MOST_FEEDS and (seen.pages <= MOST_PAGES or seen.pages % 16 == 0):
            header = b",".join(response.headers.getlist(b"Link"))
            feeds = advertised_feeds(response.body, header, response.url)
            seen.feeds += self._offer(feeds, response.url, are_feeds=True)

    def may_follow(self, lease: Lease, redirect: Request) -> bool:
        """A found source may not leave its site, or lead to what is fetched anyway."""
        key = self._requests.key(redirect)
        is_fetched = self._requests.is_known(key) or (key != lease.key and self._table.used(key))
        return self._scope(lease.url)(redirect.url) and not is_fetched

    def _look_for_log(self, lease: Lease, response: Response, host: str) -> None:
        before, key = lease.page["log"], 0
        for adapter, url in self.adapters.find(response, host, had_log=bool(before)):
            if key := self._offer_log(adapter, url, response.url):
                break
        if key != before:
            self._batcher.report.covered[lease.key] = key

    def _offer_log(self, adapter: int, url: str, named_by: str) -> int:
        """Return the key of a log, or 0 if it may not be fetched. Then another may do."""
        if url not in self._logs:
            self._logs[url] = 0
            with suppress(ValueError):
                if self._scope(named_by)(url) and self._is_allowed(url):
                    key = self._logs[url] = self._requests.keys.of_url(url)
                    candidate = self._named[url] = Candidate(key, url, adapter=adapter)
                    self._batcher.report.candidates.append(candidate)
        return self._logs[url]

    def _note_rules(self, robotparser: RobotParser, request: Request) -> None:
        self._robots[host_name(request.url)] = robotparser

    def _is_allowed(self, url: str) -> bool:
        """This only guides the choice of a log. Its request meets the middleware like any other."""
        settings, rules = self._crawler.settings, self._robots.get(host_name(url))
        agent = settings["ROBOTSTXT_USER_AGENT"] or settings["USER_AGENT"] or ""
        return rules is None or rules.allowed(url, agent)

    def _offer(self, urls: list[str], named_by: str, *, are_feeds: bool) -> int:
        """Report those that are new, and return their number."""
        urls = [url for url in urls if url not in self._named]
        for url in urls:
            self._named[url] = None
            if self._scope(named_by)(url):
                with suppress(ValueError):
                    key = self._requests.keys.of_url(url)
                    candidate = self._named[url] = Candidate(key, url, is_feed=are_feeds)
                    self._batcher.report.candidates.append(candidate)
        return len(urls)

    def _scope(self, url: str) -> Callable[[str], bool]:
        return scope(texts(self._crawler.spider, "allowed_domains"), url)


def found_request(url: str, settings: BaseSettings) -> Request:
    """Return a request that leaves the spider's cookies alone, and fails quickly and quietly."""
    meta = size_limit(settings) | {
        _FOUND: True,
        "dont_merge_cookies": True,
        "dont_retry": True,
        "download_timeout": min(settings.getfloat("DOWNLOAD_TIMEOUT") or math.inf, LONGEST_WAIT_S),
        "download_warnsize": 0,
        "download_fail_on_dataloss": False,
    }
    return Request(url, meta=meta)


def is_found(request: Request) -> bool:
    return _FOUND in request.meta


def size_limit(settings: BaseSettings) -> dict[str, Any]:
    """Return the ``meta`` that bounds the download of a source."""
    return {"download_maxsize": min(settings.getint("DOWNLOAD_MAXSIZE") or MOST_BYTES, MOST_BYTES)}


def scope(allowed_domains: list[str], named_by: str) -> Callable[[str], bool]:
    """Without allowed domains, a source may only be on the site that names it."""
    domains = allowed_domains or [(urlsplit(named_by).hostname or "").removeprefix("www.")]
    return lambda url: url_is_from_any_domain(f"//{urlsplit(url).hostname}", domains)


def texts(spider: object, attribute: str) -> list[str]:
    values: Iterable[object] = getattr(spider, attribute, None) or ()
    # A generator is the spider's to consume.
    is_stored = isinstance(values, list | tuple | set | frozenset)
    return [x for x in values if isinstance(x, str)] if is_stored else []
