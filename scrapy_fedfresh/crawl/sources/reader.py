"""Reads sources for their hints: a SitemapSpider's, named ones and found ones."""

import logging
import math
from dataclasses import dataclass
from time import time
from weakref import WeakKeyDictionary

import numpy as np
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.spiders import SitemapSpider
from scrapy.utils.asyncio import run_in_thread
from xxhash import xxh3_64_intdigest

from scrapy_fedfresh.coordinator.messages import Listed
from scrapy_fedfresh.crawl.batcher import Batcher
from scrapy_fedfresh.crawl.log import Warnings
from scrapy_fedfresh.crawl.requests.classifier import RequestClassifier
from scrapy_fedfresh.crawl.requests.redirects import Redirects
from scrapy_fedfresh.crawl.scrapy_internals import is_sitemap_request
from scrapy_fedfresh.crawl.sources.finder import SourceFinder, found_request, scope, texts
from scrapy_fedfresh.crawl.sources.logs import LogPage
from scrapy_fedfresh.crawl.tracker import TrackedRequest
from scrapy_fedfresh.crawl.visit import Visit
from scrapy_fedfresh.graph.pages import START, PageTable
from scrapy_fedfresh.hints import trials
from scrapy_fedfresh.hints.announcements import ENTRY, Announcement, newest_of_each
from scrapy_fedfresh.hints.listing import Listing, read_listing, without_revision
from scrapy_fedfresh.hints.logs import LogReading
from scrapy_fedfresh.hints.sources import Candidate, Source
from scrapy_fedfresh.model.columns import Records
from scrapy_fedfresh.settings import Config

logger = logging.getLogger(__name__)

# robots.txt, an index and a sitemap make three. Some sites put an index in an index.
MOST_DEPTH = 4
MOST_CHILDREN = 50_000
REMEMBERED_URLS = 200_000
MOST_LOG_PAGES = 5  # in one reading
# A continuous crawl takes an index's first reading to describe the pages of so long before.
INDEX_SLACK_S = 3600.0
_NO_ENTRIES = np.empty(0, ENTRY)


@dataclass(eq=False)
class Sources:
    _crawler: Crawler
    _config: Config
    _requests: RequestClassifier
    _batcher: Batcher
    _pages: PageTable
    _redirects: Redirects
    _warnings: Warnings
    finder: SourceFinder

    def __post_init__(self) -> None:
        self._urls = self._config.focus.hint_urls
        self._named = {self._requests.key(Request(url)) for url in self._urls}
        self._began_at = time()
        self._keys: dict[int, int] = {}  # by the hash of a URL
        self._announcements: WeakKeyDictionary[Visit, Announcement] = WeakKeyDictionary()

    async def start(self) -> None:
        """Add the sources in the settings, unless the spider starts from them itself."""
        spider = self._crawler.spider
        starts = {url for name in ("start_urls", "sitemap_urls") for url in texts(spider, name)}
        requests = [Request(url) for url in self._urls if url not in starts]
        named = [Candidate(self._requests.key(request), request.url) for request in requests]
        self._batcher.report.listed.append(Listed(START, named, is_complete=True, is_named=True))

    def wants(self, tracked: TrackedRequest) -> bool:
        """Say whether one of the spider's pages is also a source."""
        if tracked.visit.key in self._named:
            return True
        return is_sitemap_request(self._crawler.spider, tracked.request)

    def announcement(self, visit: Visit) -> Announcement | None:
        """Return what a visit's page said, if it was read as a source."""
        return self._announcements.get(visit)

    async def read(self, visit: Visit) -> None:
        assert visit.lease is not None
        assert visit.fetch is not None
        stats, url, source = self._crawler.stats, visit.lease.url, visit.lease.source
        found = source if source and source.is_found else None
        if found and self._is_too_large(found, visit.fetch.response):
            self._announcements[visit] = Announcement("unreadable", _NO_ENTRIES, complete=False)
            return
        if found and found.adapter:
            stats.inc_value("fedfresh/hints/sources_read")
            log = await self._read_log(found, visit.fetch.response)
            kind = "log" if log else "unreadable"
            self._announcements[visit] = Announcement(kind, _NO_ENTRIES, False, visit.fetch.at, log)
            return
        listing, entries = await run_in_thread(self._parse, visit.fetch.response)
        stats.inc_value("fedfresh/hints/sources_read")
        stats.inc_value("fedfresh/hints/entries", len(entries))
        # Nobody asked for a found source, so its flaws are none of the user's problems.
        for problem, count in () if found else listing.problems.items():
            stats.inc_value(f"fedfresh/hints/problems/{problem}", count)
            message = _PROBLEMS.get(problem, f"Part of a sitemap or feed is unusable: {problem}")
            self._warnings.once(message, url)
        # A SitemapSpider follows its own indexes.
        is_named_page = visit.key in self._named and not isinstance(
            self._crawler.spider, SitemapSpider
        )
        if listing.kind == "index" and (source or is_named_page):
            self._follow(source or Source(visit.key, url, is_named=True), listing, entries)
        self._redirects.redirect(entries["key"])
        self._announcements[visit] = Announcement(
            listing.kind, entries, listing.complete, visit.fetch.at
        )

    async def _read_log(self, source: Source, response: Response) -> LogReading | None:
        """Read on, for a few pages, until the log reaches back to its previous reading."""
        previous_at = source.read_at
        if not (page := await self._read_log_page(source, response)):
            return None
        pages = [page]
        while len(pages) < MOST_LOG_PAGES and page.since > (previous_at or self._began_at):
            if not (page.next_url and (older := await self._turn_page(source, page.next_url))):
                break
            pages.append(page := older)
        entries = np.concatenate([each.entries for each in pages])
        self._crawler.stats.inc_value("fedfresh/hints/entries", len(entries))
        self._redirects.redirect(entries["key"])
        since = self._indexed_since(source) if entries["digest"].any() else page.since
        return LogReading(newest_of_each(entries), since, previous_at, page.is_inventory)

    async def _read_log_page(self, source: Source, response: Response) -> LogPage | None:
        return await run_in_thread(self.finder.adapters.read, source.adapter, response, self._key)

    async def _turn_page(self, source: Source, url: str) -> LogPage | None:
        if not scope(self._domains, source.url)(url):
            return None
        self._batcher.report.spent += 1
        try:
            request = found_request(url, self._crawler.settings)
            request.meta["dont_redirect"] = True
            response = await self._crawler.engine.download_async(request)
        except Exception as error:  # the newer edits are still of use
            logger.debug("Could not read on in the change log %s: %r", source.url, error)
            return None
        return await self._read_log_page(source, response) if response.status == 200 else None

    def _indexed_since(self, source: Source) -> float:
        """An index tells of the changes since its first reading."""
        slack_s = INDEX_SLACK_S if self._config.policy.continuous else math.inf
        return source.indexed_since or max(self._began_at, time() - slack_s)

    def _is_too_large(self, source: Source, response: Response) -> bool:
        size_bytes = len(response.body)
        return size_bytes > trials.BYTES_PER_FETCH and trials.is_too_large(
            size_bytes, self._pages["host"] == source.host
        )

    def _parse(self, response: Response) -> tuple[Listing, Records]:
        listing = read_listing(response.body, response.url, time())
        page_url = without_revision if listing.kind == "feed" else str
        entries = [(self._key(page_url(url)), at, until) for url, at, until in listing.entries]
        return listing, np.array(entries, ENTRY)

    def _key(self, url: str) -> int:
        """Polls name the same pages over and over, and a fingerprint is slow."""
        digest = xxh3_64_intdigest(url.encode(errors="replace"))
        if (key := self._keys.get(digest)) is None:
            try:
                key = self._requests.keys.of_url(url)
            except ValueError:
                key = 0
            if len(self._keys) < REMEMBERED_URLS:
                self._keys[digest] = key
        return key

    def _follow(self, index: Source, listing: Listing, entries: Records) -> None:
        """Report the sitemaps that an index lists."""
        above, within = (*index.above, index.key), scope(self._domains, index.url)
        children = []
        for entry, key in zip(
            listing.entries[:MOST_CHILDREN], entries["key"].tolist(), strict=False
        ):
            if not (key and within(entry.url)):
                self._skip(index, "offsite", "leads off the allowed domains", entry.url)
            elif key in above:
                self._skip(index, "loop", "loops back to itself", entry.url)
            elif len(above) >= MOST_DEPTH:
                self._skip(
                    index, "too_deep", f"is nested over {MOST_DEPTH} deep, or loops", entry.url
                )
            else:
                children.append(Candidate(key, entry.url, above, dated=(entry.at, entry.until)))
        is_complete = listing.complete and bool(children)
        self._batcher.report.listed.append(Listed(index.key, children, is_complete, index.is_named))

    @property
    def _domains(self) -> list[str]:
        return texts(self._crawler.spider, "allowed_domains")

    def _skip(self, index: Source, problem: str, how: str, url: str) -> None:
        if index.is_named:
            self._crawler.stats.inc_value(f"fedfresh/hints/problems/{problem}")
            self._warnings.once(f"A sitemap index {how}, and is not followed there", url)


_PROBLEMS = {
    "too_large": "A sitemap or feed is too large (over 50 MB unpacked), and reading it stopped",
    "truncated": "A sitemap or feed is cut short. What came before the cut is used",
    "not_a_listing": "A sitemap or feed is something else, such as an error page, and has no hints",
    "bad_date": "A sitemap or feed has dates that cannot be read. They are ignored",
    "future_date": "A sitemap or feed has dates in the future. They are ignored",
}
