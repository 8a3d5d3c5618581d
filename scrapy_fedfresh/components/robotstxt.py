"""A robots.txt middleware for long crawls that start with a burst of requests."""

import logging
from dataclasses import dataclass, field
from time import time
from typing import Any
from urllib.parse import urljoin

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.robotstxt import RobotParser
from scrapy.utils.asyncio import run_in_thread
from scrapy.utils.defer import maybe_deferred_to_future
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.misc import build_from_crawler, load_object
from twisted.internet.defer import Deferred
from w3lib.url import safe_url_string

from scrapy_fedfresh.components.observer import crawl_of
from scrapy_fedfresh.crawl.hosts import NotNow, copy_route, is_trouble
from scrapy_fedfresh.crawl.scrapy_internals import ROBOTS_PARSED, never_close_as_denied
from scrapy_fedfresh.crawl.sources.finder import is_found
from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.storage.schema import RobotsRecord

logger = logging.getLogger(__name__)

REREAD_S = 86_400.0
RETRY_S = 600.0
MOST_REDIRECTS = 10  # RFC 9309 asks for at least five
MOST_STORED_BYTES = 2**19  # and for 500 KiB
GIVE_UP_DAYS = 30  # its section 2.3.1.4


@dataclass
class _Rules:
    parser: RobotParser | None = None
    read_at: float = 0.0
    valid_s: float = 0.0
    reading: bool = False
    waiters: list[Deferred[None]] = field(default_factory=list)


class RobotsMiddleware(RobotsTxtMiddleware):
    """Unlike the stock one, it lets nothing through before the rules are read, and re-reads them.

    While robots.txt cannot be read, the last rules that any run has read hold. Without any, nothing
    is allowed for 30 days, and then everything is (RFC 9309).
    """

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        never_close_as_denied(self)
        crawl = crawl_of(crawler)
        self._hosts, self._finder = crawl.hosts, crawl.finder
        self._coordinator, self._batcher = crawl.coordinator, crawl.batcher
        self._rules: dict[str, _Rules] = {}
        crawl.reuse.is_allowed = self._is_allowed

    async def robot_parser(self, request: Request) -> RobotParser:
        url = urlparse_cached(request)
        origin = f"{url.scheme}://{url.netloc}"
        rules = self._rules.setdefault(origin, _Rules())
        if rules.reading:
            waiter: Deferred[None] = Deferred()
            rules.waiters.append(waiter)
            await maybe_deferred_to_future(waiter)
        elif not 0 <= time() - rules.read_at < rules.valid_s:  # the clock may have gone back
            rules.reading = True
            try:
                await self._read(rules, origin, request)
            finally:
                waiters, rules.waiters, rules.reading = rules.waiters, [], False
                for waiter in waiters:
                    waiter.callback(None)
        if rules.parser is None:
            raise NotNow("robots.txt could not be read")
        return rules.parser

    async def _is_allowed(self, request: Request) -> bool:
        """A stored response may be used while the rules cannot be read."""
        try:
            await self.process_request(request)
        except IgnoreRequest as refusal:
            return isinstance(refusal, NotNow)
        return True

    async def _read(self, rules: _Rules, origin: str, request: Request) -> None:
        try:
            response = await self._download(origin, request)
        except Exception as error:
            self.crawler.stats.inc_value(f"robotstxt/exception_count/{type(error)}")
            if is_found(request):  # it alone goes without, and the spider's requests try anew
                return
            host = self._hosts.of(request)
            logger.warning("Could not read robots.txt of %s: %r", host.name, error)
            if (body := await self._stand_in(origin)) is None:
                self._hosts.back_off(host, time(), "its robots.txt could not be read")
                return
            response, valid_s = Response(f"{origin}/robots.txt", body=body), RETRY_S
        else:
            body, valid_s = b"" if 300 <= response.status < 400 else response.body, REREAD_S
            self._store(origin, RobotsRecord(_whole_lines(body).decode("latin-1")))
        parser_class = load_object(self.crawler.settings["ROBOTSTXT_PARSER"])
        rules.parser = build_from_crawler(parser_class, self.crawler, body)
        rules.read_at, rules.valid_s = time(), valid_s
        if not is_found(request):
            self._finder.read_robots_txt(body, f"{origin}/robots.txt")
        await self.crawler.signals.send_catch_log_async(
            ROBOTS_PARSED, robotparser=rules.parser, request=request, response=response
        )

    async def _stand_in(self, origin: str) -> bytes | None:
        """Return the rules that hold while robots.txt cannot be read, if anything is allowed."""
        record, now = await self._stored(origin), time()
        if record.text is not None:
            logger.info("Keeping to the last rules that %s gave.", _public(origin))
            return record.text.encode("latin-1")
        if not 0 < record.failing_since <= now:
            self._store(origin, RobotsRecord(failing_since=now))
        elif now - record.failing_since > GIVE_UP_DAYS * DAY_S:
            logger.info(
                "Going on as if %s had no robots.txt, since it has failed for over %d days.",
                _public(origin),
                GIVE_UP_DAYS,
            )
            return b""
        return None

    async def _stored(self, origin: str) -> RobotsRecord:
        document = RobotsRecord.document(_public(origin))
        plain = self._batcher.report.documents.get(document.name)
        plain = plain or await run_in_thread(self._coordinator.document, document.name)
        return RobotsRecord() if plain is None else document.decode(plain)

    def _store(self, origin: str, record: RobotsRecord) -> None:
        RobotsRecord.document(_public(origin)).put(self._batcher.report.documents, record)

    async def _download(self, origin: str, request: Request) -> Response:
        stats, url = self.crawler.stats, f"{origin}/robots.txt"
        stats.inc_value("robotstxt/request_count")
        # Scrapy's own middleware leaves alone the redirects that the spider handles.
        for _ in range(MOST_REDIRECTS + 1):
            response = await self._get(url, request)
            if "cached" in response.flags and is_trouble(response.status):
                response = await self._get(url, request, dont_cache=True)
            location = response.headers.get(b"Location")
            if not (location and 300 <= response.status < 400):
                break
            url = urljoin(url, safe_url_string(location))
            if not url.startswith(("http://", "https://")):
                break
        stats.inc_value("robotstxt/response_count")
        stats.inc_value(f"robotstxt/response_status_count/{response.status}")
        if is_trouble(response.status):
            raise IgnoreRequest(f"status {response.status}")
        return response

    async def _get(self, url: str, cause: Request, **meta: Any) -> Response:
        """Download a URL by the route of the request that waits for the rules."""
        # The rules hold even where they redirect off the allowed domains.
        meta |= {"dont_obey_robotstxt": True, "allow_offsite": True, "dont_redirect": True}
        meta["is_robotstxt_request"] = True
        request = Request(url, priority=self.DOWNLOAD_PRIORITY, meta=meta, callback=NO_CALLBACK)
        copy_route(cause, request)
        return await self.crawler.engine.download_async(request)


def _whole_lines(body: bytes) -> bytes:
    """Return as much as is stored. Half a rule could allow more than the whole one."""
    if len(body) <= MOST_STORED_BYTES:
        return body
    return body[: max(body.rfind(end, 0, MOST_STORED_BYTES) for end in (b"\n", b"\r")) + 1]


def _public(origin: str) -> str:
    """Return an origin without its user and password."""
    scheme, _, authority = origin.partition("://")
    return f"{scheme}://{authority.rpartition('@')[2]}"
