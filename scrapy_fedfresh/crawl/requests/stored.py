"""Makes a leased page's request again, as a stock run would make it today."""

from dataclasses import dataclass

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.utils.url import url_is_from_any_domain
from twisted.python.failure import Failure

from scrapy_fedfresh.coordinator.messages import ADDED, Lease
from scrapy_fedfresh.crawl.log import Warnings
from scrapy_fedfresh.crawl.requests.classifier import RequestClassifier
from scrapy_fedfresh.crawl.serialisation.requests import MissingCallback, RequestCodec
from scrapy_fedfresh.crawl.visit import Visit
from scrapy_fedfresh.graph.pages import START, Flag, host_name


@dataclass(eq=False)
class StoredRequests:
    _crawler: Crawler
    _codec: RequestCodec
    _requests: RequestClassifier
    _warnings: Warnings

    def make(self, visit: Visit) -> Request | None:
        """Return None for a page that is out of today's scope, or raise ``Unreadable``."""
        lease = visit.lease
        assert lease is not None
        if lease.flags & Flag.IN_MEMORY:
            return self._requests.in_memory(lease.key)
        request = self._decode(lease)
        if lease.page["parent"] == START:
            request.meta["is_start_request"] = True
        if "depth" in request.meta:
            request.meta["depth"] = int(lease.page["depth"])
        if request.dont_filter and lease.flags & (Flag.FETCHED | Flag.UNLINKED):
            request.dont_filter = self._stays_unfiltered(lease)
        return request if lease.yielded or self._is_in_scope(request, lease) else None

    def _decode(self, lease: Lease) -> Request:
        if lease.request.startswith(ADDED):
            return self._codec.for_url(lease.url, lease.request[1:].decode(errors="replace"))
        try:
            return self._codec.decode(lease.request)
        except MissingCallback as error:
            request = self._codec.decode(lease.request, fallback=True)
            self._warnings.once(
                f"A stored request is out of date: {error}. A stand-in is used", lease.url
            )
            return request

    def _stays_unfiltered(self, lease: Lease) -> bool:
        """``dont_filter`` turns off the offsite check, which only an offsite start page needs."""
        domains = getattr(self._crawler.spider, "allowed_domains", None) or []
        if lease.flags & (Flag.DETACHED | Flag.UNLINKED) or not domains:
            return False
        urls = (lease.url, lease.record.final_url or lease.url)
        return not all(
            url_is_from_any_domain(f"//{host_name(url).rsplit(':', 1)[0]}", domains) for url in urls
        )

    def _is_in_scope(self, request: Request, lease: Lease) -> bool:
        """Put to a stored request what a stock run puts to each request that is yielded."""
        if 0 < self._crawler.settings.getint("DEPTH_LIMIT") < lease.page["depth"]:
            return False
        answers = self._crawler.signals.send_catch_log(
            signals.request_scheduled,
            request=request,
            spider=self._crawler.spider,
            dont_log=IgnoreRequest,
        )
        return not any(
            isinstance(x, Failure) and isinstance(x.value, IgnoreRequest) for _, x in answers
        )
