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

from scrapy_fedfresh.coordinator.messages import ADDED, Candidate, Lease, Link
from scrapy_fedfresh.crawl.batcher import Batcher
from scrapy_fedfresh.crawl.log import Notices
from scrapy_fedfresh.crawl.requests.classifier import RequestClassifier
from scrapy_fedfresh.crawl.requests.redirects import Redirects
from scrapy_fedfresh.crawl.scrapy_internals import is_sitemap_request
from scrapy_fedfresh.crawl.sources.finder import SourceFinder, found_request, scope, texts
from scrapy_fedfresh.crawl.sources.logs import LogPage
from scrapy_fedfresh.crawl.tracker import TrackedRequest
from scrapy_fedfresh.crawl.visit import Visit
from scrapy_fedfresh.graph.pages import START, PageTable
from scrapy_fedfresh.graph.sources import FOUND_SALT, NAMED, NAMED_SALT, is_found
from scrapy_fedfresh.hints import trials
from scrapy_fedfresh.hints.announcements import ENTRY, Announcement, newest_of_each
from scrapy_fedfresh.hints.listing import Listing, read_listing, without_revision
from scrapy_fedfresh.hints.logs import LogReading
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
_PRIORITY = 2**30
_NO_ENTRIES = np.empty(0, ENTRY)


@dataclass(eq=False)
class Sources:
    _crawler: Crawler
    _config: Config
    _requests: RequestClassifier
    _batcher: Batcher
    _pages: PageTable
    _redirects: Redirects
    _notices: Notices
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
        keys = [self._add(url, START, 0) for url in self._urls if url not in starts]
        self._batcher.report.starts += keys
        self._batcher.report.own_sources[START] = keys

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
        stats, url = self._crawler.stats, visit.lease.url
        found = is_found(visit.lease.flags)
        if found and self._is_too_large(visit.lease, visit.fetch.response):
            self._announcements[visit] = Announcement("unreadable", _NO_ENTRIES, complete=False)
            return
        if found and visit.lease.page["callback"]:
            stats.inc_value("fedfresh/hints/sources_read")
            log = await self._read_log(visit.lease, visit.fetch.response)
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
            self._notices.once(message, url)
        if listing.kind == "index" and found:
            self._offer(visit, listing, entries)
        elif listing.kind == "index" and (visit.is_source or visit.key in self._named):
            self._follow(visit, listing, entries)
        self._redirects.redirect(entries["key"])
        self._announcements[visit] = Announcement(
            listing.kind, entries, listing.complete, visit.fetch.at
        )

    async def _read_log(self, lease: Lease, response: Response) -> LogReading | None:
        """Read on, for a few pages, until the log reaches back to its previous reading."""
        previous_at = float(lease.page["fetched_at"])
        if not (page := await self._read_log_page(lease, response)):
            return None
        pages = [page]
        while len(pages) < MOST_LOG_PAGES and page.since > (previous_at or self._began_at):
            if not (page.next_url and (older := await self._turn_page(lease, page.next_url))):
                break
            pages.append(page := older)
        entries = np.concatenate([each.entries for each in pages])
        self._crawler.stats.inc_value("fedfresh/hints/entries", len(entries))
        self._redirects.redirect(entries["key"])
        since = self._indexed_since(lease) if entries["digest"].any() else page.since
        return LogReading(newest_of_each(entries), since, previous_at, page.is_inventory)

    async def _read_log_page(self, lease: Lease, response: Response) -> LogPage | None:
        adapter = int(lease.page["callback"])
        return await run_in_thread(self.finder.adapters.read, adapter, response, self._key)

    async def _turn_page(self, lease: Lease, url: str) -> LogPage | None:
        if not scope(self._domains, lease.url)(url):
            return None
        self._batcher.report.spent += 1
        try:
            request = found_request(url, self._crawler.settings)
            request.meta["dont_redirect"] = True
            response = await self._crawler.engine.download_async(request)
        except Exception as error:  # the newer edits are still of use
            logger.debug("Could not read on in the change log %s: %r", lease.url, error)
            return None
        return await self._read_log_page(lease, response) if response.status == 200 else None

    def _indexed_since(self, lease: Lease) -> float:
        """An index tells of the changes since its first reading, which its row remembers."""
        slack_s = INDEX_SLACK_S if self._config.policy.continuous else math.inf
        return float(lease.page["lastmod"]) or max(self._began_at, time() - slack_s)

    def _is_too_large(self, lease: Lease, response: Response) -> bool:
        size_bytes = len(response.body)
        return size_bytes > trials.BYTES_PER_FETCH and trials.is_too_large(
            size_bytes, self._pages["host"] == lease.page["host"]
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

    def _follow(self, visit: Visit, listing: Listing, entries: Records) -> None:
        """Add an index's sitemaps as sources, and give its entries their keys."""
        assert visit.lease is not None
        spider = self._crawler.spider
        if isinstance(spider, SitemapSpider) and not visit.is_source:
            return  # the spider follows them itself
        depth, above = int(visit.lease.page["depth"]) + 1, self._ancestors(visit.key)
        within, kept = scope(self._domains, visit.lease.url), []
        for n, entry in enumerate(listing.entries[:MOST_CHILDREN]):
            key = int(entries["key"][n])
            if not (key and within(entry.url)):
                self._skip("offsite", "leads off the allowed domains", entry.url)
            elif {key, key ^ NAMED_SALT} & above:
                self._skip("loop", "loops back to itself", entry.url)
            elif depth >= MOST_DEPTH:
                self._skip("too_deep", f"is nested over {MOST_DEPTH} deep, or loops", entry.url)
            else:
                entries["key"][n] = self._add(entry.url, visit.key, depth)
                kept.append(key ^ NAMED_SALT)
        if listing.complete and kept:
            self._batcher.report.own_sources[visit.key] = kept

    def _offer(self, visit: Visit, listing: Listing, entries: Records) -> None:
        """Report a found index's sitemaps for trial, and give its entries their keys."""
        assert visit.lease is not None
        depth, report = int(visit.lease.page["depth"]) + 1, self._batcher.report
        within = scope(self._domains, visit.lease.url)
        entries["key"] ^= FOUND_SALT
        children = [
            Candidate(key, entry.url, visit.key, depth, is_feed=False)
            for key, entry in zip(
                entries["key"].tolist(), listing.entries[:MOST_CHILDREN], strict=False
            )
            if key != FOUND_SALT and depth < MOST_DEPTH and within(entry.url)
        ]
        report.candidates += children
        if listing.complete and children:
            report.found_indexes[visit.key] = {child.key for child in children}

    def _add(self, url: str, parent: int, depth: int) -> int:
        request = Request(url)
        key = self._requests.key(request) ^ NAMED_SALT
        if not self._requests.is_known(key):
            link = Link(key, request.url, ADDED, 0, parent, _PRIORITY, depth, False, flags=NAMED)
            self._requests.add_link(link)
        return key

    @property
    def _domains(self) -> list[str]:
        return texts(self._crawler.spider, "allowed_domains")

    def _ancestors(self, key: int) -> set[int]:
        above: set[int] = set()
        while key not in above and (page := self._pages.peek(key)) is not None:
            above.add(key)
            key = int(page["parent"])
        return above

    def _skip(self, problem: str, how: str, url: str) -> None:
        self._crawler.stats.inc_value(f"fedfresh/hints/problems/{problem}")
        self._notices.once(f"A sitemap index {how}, and is not followed there", url)


_PROBLEMS = {
    "too_large": "A sitemap or feed is too large (over 50 MB unpacked), and reading it stopped",
    "truncated": "A sitemap or feed is cut short. What came before the cut is used",
    "not_a_listing": "A sitemap or feed is something else, such as an error page, and has no hints",
    "bad_date": "A sitemap or feed has dates that cannot be read. They are ignored",
    "future_date": "A sitemap or feed has dates in the future. They are ignored",
}
