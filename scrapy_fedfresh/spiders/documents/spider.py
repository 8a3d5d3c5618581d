"""Decides what to fetch, and which page speaks for a document."""

import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from importlib.util import find_spec
from typing import Any, Self
from urllib.parse import urljoin, urlsplit

from cssselect import HTMLTranslator, SelectorError
from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response, TextResponse
from scrapy.linkextractors import IGNORED_EXTENSIONS
from scrapy.settings import BaseSettings
from scrapy.spiders import SitemapSpider
from scrapy.utils.asyncio import run_in_thread
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import DeferredLock

from scrapy_fedfresh.crawl.scrapy_internals import ROBOTS_PARSED, Invocation
from scrapy_fedfresh.errors import SettingError
from scrapy_fedfresh.spiders.documents.document import Document, Job
from scrapy_fedfresh.spiders.documents.reader import Reader, ReadingStoppedError
from scrapy_fedfresh.spiders.documents.scope import Scope, is_same

Item = dict[str, str]

_DEFAULTS = {
    "FEDFRESH_ITEM_KEY": ["url", "section"],
    "FEDFRESH_SECTIONS": True,
    "ROBOTSTXT_OBEY": True,
    "DOWNLOAD_MAXSIZE": 64 * 2**20,
}
_OTHER_FILES = (
    *(extension for extension in IGNORED_EXTENSIONS if extension != "pdf"),
    *("gz", "tgz", "zst", "whl", "deb", "rpm", "epub", "woff", "woff2", "ttf", "avif"),
    *("txt", "csv", "json", "xml", "atom", "yaml", "yml", "py", "ipynb", "inv"),
)
_MISSING = [401, 403, 404, 410]
_LEAST_SECTION_CHARS = 100


class DocumentSpider(SitemapSpider):
    """Yields each section of the pages and PDFs under the folders of `start_urls`."""

    #: Patterns of URLs that are not followed.
    deny: Sequence[str] = ()
    #: The same for files that hold no document, and for other views of a page.
    default_deny: Sequence[str] = (
        rf"(?i)^[^?]*\.(?:{'|'.join(map(re.escape, _OTHER_FILES))})(?:\?|$)",
        r"[?&](?:action|veaction|do)=(?!view\b|show\b)",
        r"[?&](?:oldid|diff|rev|printable|redirect|replytocom|share|feed|s)=",
        r"[/=]Special(?::|%3A)|/wp-(?:admin/|json/|login\.php)|/feed/(?:atom/)?$",
    )
    #: CSS for the main text, where it is not found well.
    main_css: str | None = None
    #: CSS for further parts to leave out.
    drop_css: str | None = None
    max_section_chars: int = 3000
    #: For one page. A PDF has `max_pdf_cpu_s`.
    max_cpu_s: float = 10
    max_pdf_cpu_s: float = 30

    @classmethod
    def update_settings(cls, settings: BaseSettings) -> None:
        super().update_settings(settings)
        # This priority is above Scrapy's defaults, and below all that a user sets.
        settings.setdict(_DEFAULTS, priority="addon")

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Self:
        spider = super().from_crawler(crawler, *args, **kwargs)
        with Invocation.of(crawler).stopping_on_errors():
            try:
                spider._prepare()
            except ValueError as error:
                raise SettingError(f"DocumentSpider cannot start. {error}") from None
        crawler.signals.connect(spider._close_readers, signals.spider_closed)
        crawler.signals.connect(spider._note_robots, ROBOTS_PARSED)
        return spider

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._sitemaps_by_host: dict[str, list[str]] = {}
        self._page_reader, self._pdf_reader, self._pdf_turn = Reader(), Reader(), DeferredLock()

    def _prepare(self) -> None:
        """Check the installation, and the attributes, which may have come as text from `-a`."""
        if not all(map(find_spec, ["trafilatura", "markdownify"])):
            raise ValueError("It needs an extra: pip install 'scrapy-fedfresh[documents]'")
        if isinstance(urls := self.start_urls, str):
            urls = re.split(r"[\s,]+(?=https?://)", urls.strip())
        self.start_urls = list(urls)
        if not urls or not all(re.match(r"(?i)https?://[^\s/]", str(x)) for x in self.start_urls):
            raise ValueError(f"start_urls needs one or more http or https URLs, not {urls!r}")
        self._scope = Scope(self.start_urls)
        name = "deny"
        try:
            patterns = [self.deny] if isinstance(self.deny, str) else self.deny
            self._denied = [re.compile(x) for x in (*patterns, *self.default_deny) if x]
            for name in ("main_css", "drop_css"):
                HTMLTranslator().css_to_xpath(getattr(self, name) or "*")
            for name, kind, least in [
                ("max_section_chars", int, _LEAST_SECTION_CHARS),
                ("max_cpu_s", float, 0.001),
                ("max_pdf_cpu_s", float, 0.001),
            ]:
                setattr(self, name, kind(getattr(self, name)))
                if not least <= getattr(self, name) <= 10**9:
                    raise ValueError(f"it must be from {least} to a billion")
        except (re.error, SelectorError, TypeError, ValueError) as error:
            raise ValueError(f"{name} = {getattr(self, name)!r} is not valid: {error}") from None

    async def start(self) -> AsyncIterator[Any]:
        for url in self.start_urls:
            # Each process needs its answer, to know the scope.
            yield Request(url, self.parse_start, meta={"fedfresh_always": True})

    async def parse_start(self, response: Response) -> AsyncIterator[Item | Request]:
        """Where a start URL ends decides its folder, and whose sitemaps are read."""
        self._scope.add_start(_urls_of(response)[0], response.url)
        for url in self.sitemap_urls:
            yield Request(url, self._parse_sitemap)
        if not self.sitemap_urls:
            for request in self._find_sitemaps(urljoin(response.url, "/robots.txt")):
                yield request
        async for output in self.parse(response):
            yield output

    async def parse(self, response: Response, **kwargs: Any) -> AsyncIterator[Item | Request]:
        if not self._scope.find(response.url):
            self._count("outside")
            return
        document = await self._read(response)
        if document is None:
            return
        directives = _directives(response, document)
        if directives.isdisjoint({"nofollow", "none"}):
            for url in filter(None, map(self._allowed, document.links)):
                if not self._scope.is_start(url):
                    yield Request(url, self.parse)
        if not directives.isdisjoint({"noindex", "none"}):
            self._count("noindex")
        elif canonical := self._canonical(response, document):
            yield Request(canonical, self.parse)
            yield Request(
                canonical,
                self._check_canonical,
                cb_kwargs={"url": response.url, "items": _items(response.url, document)},
                meta={"handle_httpstatus_list": _MISSING},
                dont_filter=True,
            )
        else:
            self._count("read" if document.sections else "no_text")
            for item in _items(response.url, document):
                yield item

    async def _check_canonical(
        self, response: Response, url: str, items: list[Item]
    ) -> AsyncIterator[Item]:
        """A page speaks for itself if its canonical link is dead, or leads back to it."""
        if response.status not in _MISSING and not is_same(response.url, url):
            document = await self._read(response)
            if document and not is_same(self._canonical(response, document) or response.url, url):
                self._count("not_canonical")
                return
        self._count("read" if items else "no_text")
        for item in items:
            yield item

    def _note_robots(self, request: Request, response: Response | None = None) -> None:
        """A crawl that obeys robots.txt has read it already, and need not ask for it again."""
        if response is not None and response.status in (200, *_MISSING):
            self._sitemaps_by_host[urlsplit(request.url).netloc] = _named_sitemaps(response)

    def _find_sitemaps(self, robots_url: str) -> Iterator[Request]:
        """Follow the sitemaps that robots.txt names, or else try the usual places."""
        site = urlsplit(robots_url).netloc
        if (named := self._sitemaps_by_host.get(site)) is None:
            meta = {"handle_httpstatus_list": _MISSING, "dont_obey_robotstxt": True}
            yield Request(robots_url, self._parse_robots, meta=meta)
            return
        folders = dict.fromkeys(
            ["/", *(path for host, path in self._scope.folders if host == site)]
        )
        usual = [urljoin(robots_url, f"{folder}sitemap.xml") for folder in folders]
        for url in list(filter(self._scope.has_host, named)) or usual:
            yield Request(url, self._parse_sitemap)

    def _parse_robots(self, response: Response) -> Iterator[Request]:
        robots_url = _urls_of(response)[0]
        self._sitemaps_by_host[urlsplit(robots_url).netloc] = _named_sitemaps(response)
        return self._find_sitemaps(robots_url)

    def sitemap_filter(self, entries: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        is_index = getattr(entries, "type", None) == "sitemapindex"
        for entry in entries:
            if is_index:
                if self._scope.has_host(entry["loc"]):
                    yield entry
            elif (url := self._allowed(entry["loc"])) and not self._scope.is_start(url):
                yield entry | {"loc": url}

    def _allowed(self, url: str) -> str | None:
        found = self._scope.find(url)
        return None if not found or any(x.search(found) for x in self._denied) else found

    def _canonical(self, response: Response, document: Document) -> str | None:
        """Return the other page that stands for this one, if the crawl may fetch it."""
        header = b",".join(response.headers.getlist("Link")).decode(errors="replace")
        link = re.search(r'<([^<>\[\]]*)>[^,<]*;\s*rel="?canonical', header, re.IGNORECASE)
        named = urljoin(response.url, link[1]) if link else document.canonical
        url = self._allowed(named) if named else None
        return None if not url or any(is_same(url, x) for x in _urls_of(response)) else url

    async def _read(self, response: Response) -> Document | None:
        try:
            if response.body[:1024].lstrip().startswith(b"%PDF-"):
                document = await self._read_pdf(response)
            elif isinstance(response, TextResponse) and _is_html(response):
                # A callback that waits would be fetched without validators.
                document = self._page_reader.read(self._job(response.url, response.text))
            else:
                self._count("other_type")
                return None
        except ReadingStoppedError:
            # The error fails the visit, so the page keeps the items that it has.
            self._count("stopped")
            raise
        if document.fault:
            self._count("unreadable")
            self.logger.warning("%s cannot be read: %s", response.url, document.fault)
            return None
        return document

    def _job(self, url: str, html: str) -> Job:
        limits = self.max_section_chars, self.max_cpu_s
        body = html.encode(errors="replace")
        return Job(url, body, False, *limits, self.main_css, self.drop_css)

    async def _read_pdf(self, response: Response) -> Document:
        """A PDF takes long enough for the crawl to go on meanwhile."""
        job = Job(response.url, response.body, True, self.max_section_chars, self.max_pdf_cpu_s)
        await maybe_deferred_to_future(self._pdf_turn.acquire())
        try:
            return await run_in_thread(self._pdf_reader.read, job)
        finally:
            self._pdf_turn.release()

    def _close_readers(self) -> None:
        self._page_reader.close()
        self._pdf_reader.close()

    def _count(self, outcome: str) -> None:
        assert self.crawler.stats
        self.crawler.stats.inc_value(f"documents/{outcome}")


def _urls_of(response: Response) -> list[str]:
    return [*response.meta.get("redirect_urls", ()), response.url]


def _named_sitemaps(robots: Response) -> list[str]:
    named = re.findall(rb"(?im)^[^\w\n#]*sitemap:[ \t]*([^\s\[\]]+)", robots.body)
    return [urljoin(robots.url, url.decode(errors="replace")) for url in named]


def _is_html(response: TextResponse) -> bool:
    return b"html" in (response.headers.get("Content-Type") or response.body[:1024]).lower()


def _directives(response: Response, document: Document) -> set[str]:
    """A header that begins with a crawler's name, as "googlebot: noindex", is not for us."""
    headers = (x.decode(errors="replace") for x in response.headers.getlist("X-Robots-Tag"))
    for_all = [x for x in headers if not re.match(r"(?i)\s*(?!max-|unavailable_)[\w-]+\s*:", x)]
    text = ",".join([*document.robots, *for_all]).lower()
    return set(re.findall(r"[\w:-]+", re.sub(r":\s+", ":", text)))


def _items(url: str, document: Document) -> list[Item]:
    return [
        {"url": url, "section": x.id, "title": document.title, "heading": x.heading, "text": x.text}
        for x in document.sections
    ]
