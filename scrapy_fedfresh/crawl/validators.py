"""Conditional requests, and the checks that keep a host's validators honest."""

import logging

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from scrapy_fedfresh.crawl.hosts import Host, Hosts
from scrapy_fedfresh.crawl.tracker import TrackedRequest
from scrapy_fedfresh.dates import http_date
from scrapy_fedfresh.frontier.pages import Flag
from scrapy_fedfresh.storage.schema import PageRecord

logger = logging.getLogger(__name__)

# A page is fetched in full after this many 304s in a row, or more on a host that proved honest.
CHECK_AFTER = 3
CHECK_HONEST_AFTER = 8
DISTRUST_S = 30 * 86_400.0
HONEST_DATING = 3
MOST_DATING = 20
LONGEST_VALIDATOR = 256
_CONDITIONS = (b"If-None-Match", b"If-Modified-Since")


class Validators:
    def __init__(self, crawler: Crawler, hosts: Hosts, code_digest: int, *, enabled: bool) -> None:
        self._stats = crawler.stats
        self._hosts = hosts
        self._code_digest = code_digest
        self._enabled = enabled
        self._caching = crawler.settings.getbool("HTTPCACHE_ENABLED")

    def attach(self, request: Request, tracked: TrackedRequest, host: Host, now: float) -> None:
        visit = tracked.visit
        assert visit.lease is not None
        record = visit.lease.record
        tracked.conditional = (
            self._enabled
            and bool(record.etag or record.last_modified)
            and request.method == "GET"
            and request.url == (record.final_url or visit.lease.url)
            and not visit.had(Flag.FORCED | Flag.CALLED | Flag.STEPS)
            and record.code == self._code_digest
            and record.unchecked < (CHECK_HONEST_AFTER if host.honest else CHECK_AFTER)
            and host.distrusted_until <= now
            # The HTTP cache would store our 304, and it sends validators of its own.
            and (not self._caching or bool(request.meta.get("dont_cache")))
            and not any(name in request.headers for name in _CONDITIONS)
        )
        if tracked.conditional:
            for name, value in zip(_CONDITIONS, (record.etag, record.last_modified), strict=True):
                if value:
                    request.headers[name] = value

    def detach(self, request: Request, tracked: TrackedRequest) -> None:
        """Take the validators off again, so that no redirect or copy inherits them."""
        if tracked.conditional:
            for name in _CONDITIONS:
                request.headers.pop(name, None)

    def judge(self, old: PageRecord, new: PageRecord, url: str, now: float) -> None:
        """Learn from a full response whose content has changed."""
        if not (old.etag or old.last_modified) or old.final_url != new.final_url:
            return
        host = self._hosts.of_url(url)
        same = old.etag == new.etag if old.etag else old.last_modified == new.last_modified
        if not same and not host.honest and host.distrusted_until == 0:
            host.honest = True
            self._hosts.changed(host)
        elif same and old.body != new.body and host.distrusted_until <= now:
            host.honest, host.distrusted_until = False, now + DISTRUST_S
            self._hosts.changed(host)
            self._stats.inc_value("fedfresh/validators/distrusted_hosts")
            logger.warning(
                "A page on %s changed but its validators (ETag, Last-Modified) did not. "
                "Pages there are fetched in full for the next 30 days.",
                host.name,
            )

    def modified_at(self, response: Response, since: float, now: float, *, changed: bool) -> float:
        """Return when a change was made, if the host's Last-Modified has proved honest, or 0."""
        header = response.headers.get(b"Last-Modified")
        if not (header and (at := http_date(header.decode("latin-1")))):
            return 0.0
        host = self._hosts.of_url(response.url)
        # Many sites give the time of the response, whatever has happened.
        agrees = since - 1 <= at < now - 2 if changed else at <= since + 1
        dating = max(-MOST_DATING, min(host.dating + (changed if agrees else -2), MOST_DATING))
        if dating != host.dating:
            host.dating = dating
            self._hosts.changed(host)
        return at if changed and agrees and dating >= HONEST_DATING else 0.0


def validator(response: Response, name: bytes) -> bytes | None:
    value = response.headers.get(name)
    return value if value and len(value) <= LONGEST_VALIDATOR else None
