"""Decides which new pages are left out, and counts them with the reason."""

import logging
from time import time
from typing import Any

from scrapy.crawler import Crawler
from scrapy.http import HtmlResponse, TextResponse

from scrapy_fedfresh.change.visible import page_text
from scrapy_fedfresh.coordinator.messages import Lease
from scrapy_fedfresh.crawl.visits import Visit
from scrapy_fedfresh.discovery.traps.detector import Ruling, Traps
from scrapy_fedfresh.frontier.pages import START, Flag
from scrapy_fedfresh.frontier.policy import Rule
from scrapy_fedfresh.monitoring.left_out import REASONS, LeftOutLog
from scrapy_fedfresh.settings import Config
from scrapy_fedfresh.storage.base import Store

logger = logging.getLogger(__name__)

REMEMBERED_KEYS = 200_000
MOST_READ_BYTES = 2**20

_ADMIT = Ruling(None, suspect=False)


class UrlFilter:
    def __init__(self, crawler: Crawler, config: Config, store: Store) -> None:
        self._stats = crawler.stats
        self._policy = config.policy
        self._blocks = any(rule.block for rule in config.policy.rules)
        self._traps = Traps(store.document("traps")) if config.focus.traps else None
        self._log = LeftOutLog(store.document("left_out"))
        self._counted: set[int] = set()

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

    def see(self, visit: Visit) -> None:
        """Learn from a page that is new or has changed."""
        response, lease = visit.response, visit.lease
        if not (self._traps and lease and visit.comparison and self._traps.watches(lease.url)):
            return
        if visit.alias or not isinstance(response, TextResponse):
            return
        if len(response.body) <= MOST_READ_BYTES:
            is_html = isinstance(response, HtmlResponse) and response.selector.type == "html"
            text = page_text(response.selector.root) if is_html else response.text
            self._traps.see(lease.url, text, visit.comparison.item_digests(), len(visit.links))

    def count(self, key: int, url: str, reason: str) -> None:
        """Count a page that is left out, once in a run however many links lead to it."""
        if key in self._counted:
            return
        if len(self._counted) >= REMEMBERED_KEYS:
            self._counted.clear()
        self._counted.add(key)
        if not self._stats.get_value(f"fedfresh/left_out/{reason}"):
            logger.info("Leaving out %s, and any like it: %s.", url, REASONS[reason])
        self._stats.inc_value(f"fedfresh/left_out/{reason}")
        self._log.add(url, reason)

    def unsaved(self) -> dict[str, Any]:
        """Return the documents that have changed since the last call."""
        documents: dict[str, Any] = {}
        for name, part in (("traps", self._traps), ("left_out", self._log)):
            if part is not None and part.changed:
                documents[name], part.changed = part.dump(), False
        return documents
