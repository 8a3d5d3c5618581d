"""What the crawl knows of each host: when it may be asked again, and how far to trust it."""

import logging
from time import time
from typing import Any

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Headers
from scrapy.robotstxt import RobotParser
from scrapy.settings import BaseSettings
from scrapy.utils.httpobj import urlparse_cached

from scrapy_fedfresh.coordinator.clock import ClockWatch
from scrapy_fedfresh.coordinator.messages import Reply, Report
from scrapy_fedfresh.crawl.scrapy_internals import PROXY_FROM_ENVIRONMENT, crawl_delay_s
from scrapy_fedfresh.dates import http_date
from scrapy_fedfresh.graph.pages import host_id, host_name
from scrapy_fedfresh.storage.schema import HostRecord, host_records

logger = logging.getLogger(__name__)

# A single run waits this long for a host, and otherwise leaves it to a later run.
PATIENCE_S = 10.0
FAILING_PAGES = 3
LONGEST_BACK_OFF_S = 3600.0
LONGEST_RETRY_AFTER_S = 30 * 86_400.0
# The meta keys that decide how a request gets to its site.
_ROUTE = ("download_handler", "bindaddress", "proxy")
_STORED = HostRecord.__struct_fields__


class NotNow(IgnoreRequest):
    """The request is allowed in itself, but its host cannot be asked at present."""


def copy_route(model: Request, request: Request) -> None:
    """Have a request of the add-on's own go to its site the way that one of the spider's does."""
    request.meta.update({key: model.meta[key] for key in _ROUTE if key in model.meta})
    if model.meta.get(PROXY_FROM_ENVIRONMENT):  # which may name another for this URL
        request.meta.pop("proxy", None)
    if request.meta.get("proxy") and (login := model.headers.get(b"Proxy-Authorization")):
        request.headers[b"Proxy-Authorization"] = login


class Host(HostRecord, kw_only=True, eq=False):
    """A host's stored record, and what matters only while a crawl runs."""

    name: str
    id: int
    crawl_delay_s: float = 0.0
    delays_s: dict[str, float] = {}  # noqa: RUF012 (by scheme, as each has its own robots.txt)
    introduced: bool = False  # a request has got past the robots.txt check
    route: Request | None = None  # it goes by the proxy that the spider last chose
    in_flight: int = 0
    answered_at: float = 0.0
    failing: set[int] = set()  # noqa: RUF012 (each struct gets its own)

    @property
    def ready_at(self) -> float:
        return max(self.rest_until, self.next_at)


class Hosts:
    def __init__(self, stored: dict[str, Any], settings: BaseSettings) -> None:
        self._settings = settings
        self._hosts: dict[str, Host] = {}
        self._changed: set[Host] = set()
        self._waiting: set[Host] = set()
        self._clock = ClockWatch(time())
        self._merge(stored)

    def report(self, report: Report, save: bool) -> None:
        self._follow_clock(time())
        changed, self._changed = self._changed, set()
        report.hosts |= {x.name: HostRecord(*(getattr(x, n) for n in _STORED)) for x in changed}

    def hear(self, reply: Reply) -> None:
        if reply.hosts:
            self._merge(reply.hosts)

    def robots_parsed(self, robotparser: RobotParser, request: Request) -> None:
        settings, host = self._settings, self.of(request)
        agent = settings["ROBOTSTXT_USER_AGENT"] or request.headers.get(b"User-Agent")
        delay_s = crawl_delay_s(robotparser, agent or settings["USER_AGENT"] or "")
        scheme = urlparse_cached(request).scheme
        host.delays_s[scheme] = min(delay_s, 86_400.0) if delay_s > 0 else 0.0
        host.crawl_delay_s = max(host.delays_s.values())  # one server answers them all
        self.keep_delay(host, time())

    def note_route(self, request: Request) -> None:
        if request.meta.get("proxy"):
            host = self.of(request)
            host.route = Request(request.url)
            copy_route(request, host.route)

    def with_route(self, request: Request) -> Request:
        """Send a request for a sitemap or a feed by the proxy of the host's pages, if any."""
        if model := self.of(request).route:
            copy_route(model, request)
        return request

    def _follow_clock(self, now: float) -> None:
        """Call this before setting a wait, which would otherwise be taken for an earlier one."""
        if rewind := self._clock.rewind(now):
            rewind.apply(*self._hosts.values())
            self._changed.update(self._hosts.values())

    def _merge(self, stored: dict[str, Any]) -> None:
        """Take in what an earlier run or another worker learned. No wait is ever cut short."""
        for name, record in host_records(stored).items():
            host = self._named(name)
            for column in _STORED:
                old, new = getattr(host, column), getattr(record, column)
                setattr(host, column, max(old, new) if isinstance(new, float) else new)
            self._waiting.add(host)

    def of(self, request: Request) -> Host:
        return self.of_url(request.url)

    def of_url(self, url: str) -> Host:
        return self._named(host_name(url))

    def _named(self, name: str) -> Host:
        host = self._hosts.get(name)
        if host is None:
            host = self._hosts[name] = Host(name=name, id=host_id(name))
        return host

    def waiting(self, now: float) -> set[Host]:
        """Return the hosts that may not be asked yet."""
        self._waiting = {host for host in self._waiting if host.ready_at > now}
        return self._waiting

    def changed(self, host: Host) -> None:
        self._changed.add(host)
        self._waiting.add(host)

    def keep_delay(self, host: Host, now: float) -> None:
        if host.crawl_delay_s:
            self._follow_clock(now)
            host.next_at = now + host.crawl_delay_s
            self.changed(host)

    def rest(self, host: Host, wait_s: float, now: float, reason: str) -> None:
        self._follow_clock(now)
        if now + wait_s > host.rest_until:
            if host.rest_until <= now:
                logger.info("Leaving %s alone for %.0f s: %s.", host.name, wait_s, reason)
            host.rest_until = now + wait_s
            self.changed(host)

    def succeeded(self, host: Host) -> None:
        host.failing.clear()
        if host.back_offs:
            host.back_offs = 0
            self.changed(host)

    def failed(self, host: Host, page: int, now: float) -> None:
        """Back off once several different pages have failed in a row."""
        if page in host.failing:
            return
        host.failing.add(page)
        if len(host.failing) >= FAILING_PAGES and host.rest_until <= now:
            self.back_off(host, now, f"{len(host.failing)} pages in a row have failed")

    def back_off(self, host: Host, now: float, reason: str) -> None:
        self.rest(host, min(2.0**host.back_offs, LONGEST_BACK_OFF_S), now, reason)
        host.back_offs = min(host.back_offs + 1, 30)


def is_trouble(status: int) -> bool:
    """Say whether a status speaks of the server's condition, and not of the page."""
    return status >= 500 or status in (408, 429)


def retry_after_s(headers: Headers, now: float) -> float:
    """Read Retry-After, given in seconds or as a date. Return 0 if there is none to read."""
    value = (headers.get(b"Retry-After") or b"").decode("latin-1").strip()
    try:
        wait_s = float(value)
    except ValueError:
        # The site's clock may be off, so also count from the date that it gave the response.
        sent_at = http_date((headers.get(b"Date") or b"").decode("latin-1")) or now
        wait_s = http_date(value) - min(sent_at, now)
    return min(wait_s, LONGEST_RETRY_AFTER_S) if wait_s > 0 else 0.0
