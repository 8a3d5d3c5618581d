"""Conditional requests, and the checks that keep a host's validators honest."""

import logging

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from xxhash import xxh32_intdigest

from scrapy_fedfresh.coordinator.messages import Lease
from scrapy_fedfresh.crawl.hosts import Host, Hosts
from scrapy_fedfresh.crawl.rendering import is_rendered
from scrapy_fedfresh.crawl.tracker import TrackedRequest, Tracker
from scrapy_fedfresh.crawl.visit import Visit
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.graph.reasons import IN_FULL
from scrapy_fedfresh.settings import Config
from scrapy_fedfresh.storage.schema import UNREPEATABLE, PageRecord

logger = logging.getLogger(__name__)

# A page is fetched in full after this many 304s in a row, or more on a host that proved honest.
CHECK_AFTER = 3
CHECK_HONEST_AFTER = 8
DISTRUST_S = 30 * 86_400.0
LONGEST_VALIDATOR = 256
# After a conditional request has failed, its page is fetched in full this many times.
FULL_FETCHES = 20
# Some middlewares take an empty body for a ban.
_NOT_MODIFIED = b"Not modified"
_CONDITIONS = (b"If-None-Match", b"If-Modified-Since")


class Validators:
    def __init__(
        self, crawler: Crawler, config: Config, hosts: Hosts, tracker: Tracker, code_digest: int
    ) -> None:
        self._stats = crawler.stats
        self._config = config
        self._hosts = hosts
        self._tracker = tracker
        self._code_digest = code_digest
        self._caching = crawler.settings.getbool("HTTPCACHE_ENABLED")

    def _is_enough(self, visit: Visit) -> bool:
        """Say whether a 304 would give all that the visit is for."""
        assert visit.lease is not None
        lease, record = visit.lease, visit.lease.record
        if lease.needs_body or visit.is_for(IN_FULL):
            return False
        if visit.had(Flag.STEPS | Flag.REPARSE | Flag.SUSPECT):
            return False
        if visit.stored:  # which then goes through the spider
            return True
        wants_response = record.responses != UNREPEATABLE or self._config.policy.snapshot
        needs_callback = lease.whole and wants_response
        return record.code == self._code_digest and not (needs_callback or record.dropped)

    def attach(self, request: Request, tracked: TrackedRequest, host: Host, now: float) -> None:
        lease, trace = tracked.visit.lease, tracked.visit.trace
        assert lease is not None
        record = lease.record
        is_final = request.url == (record.final_url or lease.url)
        # Whatever had a conditional request sent again took its answer for trouble.
        trace.conditional_failed |= tracked.conditional and is_final
        tracked.conditional = (
            bool(record.etag or record.last_modified)
            and is_final
            and request.method == "GET"
            and self._is_enough(tracked.visit)
            and not (trace.conditional_failed or record.full_fetches or is_rendered(request))
            and self._are_on(lease)
            and record.unchecked < (CHECK_HONEST_AFTER if host.honest else CHECK_AFTER)
            and host.distrusted_until <= now
            # The HTTP cache would store our 304, and it sends validators of its own.
            and (not self._caching or bool(request.meta.get("dont_cache")))
            and not any(name in request.headers for name in _CONDITIONS)
        )
        tracked.revalidated = False
        if tracked.conditional:
            for name, value in zip(_CONDITIONS, (record.etag, record.last_modified), strict=True):
                if value:
                    request.headers[name] = value

    def response_downloaded(self, response: Response, request: Request) -> None:
        """Make our 304 a 200, since other components take any other status for trouble."""
        if response.status == 304 and (tracked := self._tracker.of_request(request)):
            tracked.revalidated = True
            if tracked.conditional:
                response.status = 200

    def answer(self, tracked: TrackedRequest, response: Response) -> Request | Response:
        """Return what the other middlewares are to see of the answer to a conditional request."""
        if tracked.revalidated or response.status == 304:
            tracked.revalidated = True
            response.headers.pop(b"Content-Encoding", None)
            return response.replace(status=200, body=_NOT_MODIFIED)
        if response.status >= 400 and response.status not in (404, 408, 410, 429, 502, 503, 504):
            return tracked.request.copy()
        return response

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

    def _are_on(self, lease: Lease) -> bool:
        number = int(lease.page["rule"])
        by_rule = self._config.policy.rules[number - 1].validators if number else None
        return self._config.validators if by_rule is None else by_rule


def note_response(
    record: PageRecord, lease: Lease, response: Response, *, is_proof: bool, had_failed: bool
) -> None:
    """Put in a record what the next conditional request needs of a full response.

    Its validators are kept if it ``is_proof`` of all that the visit gave. If a conditional request
    ``had_failed``, none is sent for a while.
    """
    record.body, record.unchecked = xxh32_intdigest(response.body), 0
    record.final_url = None if response.url == lease.url else response.url
    record.full_fetches = FULL_FETCHES if had_failed else max(lease.record.full_fetches - 1, 0)
    is_proof = is_proof and response.status == 200
    record.etag = validator(response, b"ETag") if is_proof else None
    record.last_modified = validator(response, b"Last-Modified") if is_proof else None


def validator(response: Response, name: bytes) -> bytes | None:
    value = response.headers.get(name)
    return value if value and len(value) <= LONGEST_VALIDATOR else None
