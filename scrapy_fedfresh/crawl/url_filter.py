"""Decides which new pages are left out, and counts them with the reason."""

import logging
from time import time

from cachetools import FIFOCache
from scrapy.crawler import Crawler
from scrapy.http import HtmlResponse, TextResponse

from scrapy_fedfresh.change import page_text
from scrapy_fedfresh.coordinator.messages import Lease, Reply, Report
from scrapy_fedfresh.crawl.visit import Visit
from scrapy_fedfresh.discovery.traps.detector import Ruling, Traps
from scrapy_fedfresh.frontier.pages import START, Flag
from scrapy_fedfresh.frontier.policy import Rule
from scrapy_fedfresh.monitoring.left_out import REASONS, LeftOutLog
from scrapy_fedfresh.settings import Config
from scrapy_fedfresh.storage.base import Store
from scrapy_fedfresh.storage.schema import LEFT_OUT, TRAPS

logger = logging.getLogger(__name__)

REMEMBERED_KEYS = 200_000
MOST_READ_BYTES = 2**20

_ADMIT = Ruling(None, suspect=False)


class UrlFilter:
    def __init__(self, crawler: Crawler, config: Config, store: Store) -> None:
        self._stats = crawler.stats
        self._policy = config.policy
        self._blocks = any(rule.block for rule in config.policy.rules)
        self._traps = Traps(TRAPS.read(store)) if config.focus.traps else None
        self._log = LeftOutLog(LEFT_OUT.read(store))
        self._counted: FIFOCache[int, None] = FIFOCache(REMEMBERED_KEYS)

    def blocking(self, url: str) -> Rule | None:
        """Return the rule that blocks a URL, if one does."""
        return self._policy.blocking(url) if self._blocks else None

    def judge(self, url: str, parent: Visit | None) -> Ruling:
        """Rule on a link to an unknown page. What the spider starts from is never a trap."""
        if self._traps is None or parent is None or parent.lease is None:
            return _ADMIT
        return self._traps.judge(url, parent.lease.url, time())

    def refuses(self, lease: Lease) -> bool:
        """Say whether a page has proved to be part of a trap while it waited for a first fetch."""
        page = lease.page
        if self._traps is None or page["fetched_at"] or page["parent"] == START:
            return False
        if page["flags"] & (Flag.OWN | Flag.FORCED | Flag.UNDELIVERED):
            return False
        if reason := self._traps.judge(lease.url, "", time()).reason:
            self.count(lease.key, lease.url, reason)
        return reason is not None

    def learn(self, visit: Visit) -> None:
        """Learn from a page that is new or has changed."""
        fetch, lease = visit.fetch, visit.lease
        if not (self._traps and lease and fetch and self._traps.watches(lease.url)):
            return
        response, comparison = fetch.response, fetch.comparison
        if fetch.alias or not (comparison and isinstance(response, TextResponse)):
            return
        if len(response.body) <= MOST_READ_BYTES:
            is_html = isinstance(response, HtmlResponse) and response.selector.type == "html"
            text = page_text(response.selector.root) if is_html else response.text
            self._traps.see(lease.url, text, comparison.item_digests(), len(visit.links.pages))

    def count(self, key: int, url: str, reason: str) -> None:
        """Count a page that is left out, once in a run however many links lead to it."""
        if key in self._counted:
            return
        self._counted[key] = None
        if not self._stats.get_value(f"fedfresh/left_out/{reason}"):
            logger.info("Leaving out %s, and any like it: %s.", url, REASONS[reason])
        self._stats.inc_value(f"fedfresh/left_out/{reason}")
        self._log.add(url, reason)

    def report(self, report: Report, save: bool) -> None:
        if save and self._traps and self._traps.changed:
            TRAPS.put(report.documents, self._traps.dump())
            self._traps.changed = False
        if save and self._log.changed:
            LEFT_OUT.put(report.documents, self._log.dump())
            self._log.changed = False

    def hear(self, reply: Reply) -> None:
        for page in reply.left_out:
            self.count(*page)
