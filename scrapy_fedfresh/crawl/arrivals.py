"""What a response means for its visit, before any callback has seen it."""

from time import time

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from scrapy_fedfresh.change import Comparison, Detection
from scrapy_fedfresh.change.detection import BYTES
from scrapy_fedfresh.crawl.redirects import Redirects
from scrapy_fedfresh.crawl.requests import RequestClassifier
from scrapy_fedfresh.crawl.responses import body_of, is_trouble, silence
from scrapy_fedfresh.crawl.visits import Leg, Visits
from scrapy_fedfresh.frontier.pages import Flag


class Arrivals:
    def __init__(
        self,
        crawler: Crawler,
        detection: Detection,
        visits: Visits,
        intake: RequestClassifier,
        targets: Redirects,
        code_digest: int,
    ) -> None:
        self._crawler = crawler
        self._detection = detection
        self._visits = visits
        self._intake = intake
        self._targets = targets
        self._code_digest = code_digest

    def receive(self, response: Response, request: Request) -> None:
        leg = self._visits.of_request(request)
        if leg is None:
            return
        self._visits.responded(leg, response, time())
        visit = leg.visit
        if leg.is_page:
            self._page_responded(leg, response)
        elif is_trouble(response.status) or response.status in (401, 403):
            visit.failed = True
        elif visit.comparison:
            visit.comparison.add_body(body_of(response))

    def _page_responded(self, leg: Leg, response: Response) -> None:
        visit, lease = leg.visit, leg.visit.lease
        assert lease is not None
        visit.response, visit.fetched_at = response, leg.responded_at
        if visit.had(Flag.OWN):
            silence(response)
        if response.status == 304 and visit.conditional:
            visit.not_modified = True
            self._crawler.stats.inc_value("fedfresh/not_modified")
            silence(response)
        elif response.status >= 400 or response.status == 304:
            visit.failed = True
        elif visit.is_revisit and lease.page["size_bytes"] and not response.body.strip():
            visit.failed = True
            silence(response)
        elif visit.had(Flag.OWN):
            visit.comparison = Comparison(BYTES, lease.memo.version)
            visit.comparison.add_body(body_of(response))
        else:
            owed = visit.had(Flag.FORCED) or lease.memo.code != self._code_digest
            visit.cached = "cached" in response.flags and not (visit.revalidated or owed)
            redirected = leg.request.url != lease.url
            self._targets.arrive(visit, self._intake.key(leg.request) if redirected else visit.key)
            visit.comparison = Comparison(self._detection, lease.memo.version)
            if not visit.alias:
                visit.comparison.add_body(body_of(response))
