"""Decides which pages are left out, and counts them with the reason."""

import logging
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache, partial
from time import gmtime, time
from weakref import WeakKeyDictionary, WeakValueDictionary

from cachetools import FIFOCache
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import HtmlResponse, Response, TextResponse
from xxhash import xxh3_64_hexdigest

from scrapy_fedfresh.change import Detection, page_text
from scrapy_fedfresh.coordinator.coordinator import Coordinator
from scrapy_fedfresh.coordinator.merges import Merge
from scrapy_fedfresh.coordinator.messages import ADDED, Lease, Reply, Report
from scrapy_fedfresh.crawl.visit import Visit
from scrapy_fedfresh.discovery.recent import digest
from scrapy_fedfresh.discovery.traps.detector import SUSPECT_AFTER, Seen, Sighting, Traps
from scrapy_fedfresh.discovery.traps.session_ids import Link, SessionIds, without_tokens
from scrapy_fedfresh.discovery.traps.shapes import may_be_endless, shape_of, without_values
from scrapy_fedfresh.discovery.traps.stored import Guesses, merge_guesses
from scrapy_fedfresh.frontier.policy import Rule
from scrapy_fedfresh.graph.pages import START, Flag
from scrapy_fedfresh.graph.reasons import OVERRULING
from scrapy_fedfresh.monitoring.left_out import REASONS, LeftOutLog, merge_left_out
from scrapy_fedfresh.settings import Config
from scrapy_fedfresh.storage.schema import LEFT_OUT, TRAPS

logger = logging.getLogger(__name__)

REMEMBERED_KEYS = 200_000
MOST_READ_BYTES = 2**20
MOST_WARNINGS = 20


@dataclass(slots=True)
class _Links:
    """What a visit has yielded so far."""

    urls: list[str] = field(default_factory=list)  # if the page's own URL has parameters
    positions: Counter[str] = field(default_factory=Counter)
    new: int = 0
    sighting: Sighting | None = None


class UrlFilter:
    def __init__(self, crawler: Crawler, config: Config, coordinator: Coordinator) -> None:
        self._stats = crawler.stats
        self._policy = config.policy
        self._detection = config.detection
        self._pages = pages = coordinator.pages
        self._blocks = any(rule.block for rule in config.policy.rules)
        self._guesses = config.focus.traps
        self._saved_guesses = TRAPS.read(coordinator.store) if self._guesses else None
        stored = Guesses.unpack(self._saved_guesses)
        self._traps = Traps(stored.traps)
        self._session_ids = SessionIds(stored.session_ids, lambda key: pages.find(key) is not None)
        self._is_pooled = coordinator.store.shards > 1
        self._unsaved = False
        self._links: WeakKeyDictionary[Visit, _Links] = WeakKeyDictionary()
        self._suspects_parents: WeakValueDictionary[int, Visit] = WeakValueDictionary()
        self._saved_log = LEFT_OUT.read(coordinator.store)
        self._log = LeftOutLog(self._saved_log)
        self._counted: FIFOCache[int, None] = FIFOCache(REMEMBERED_KEYS)
        self._warned: set[str] = set()

    def blocking(self, url: str) -> Rule | None:
        """Return the rule that blocks a URL, if one does."""
        return self._policy.blocking(url) if self._blocks else None

    def identify(self, request: Request, key: int, parent: Visit) -> int:
        """Return the key of the page that a link leads to, which a new session id leaves alone."""
        url, lease = request.url, parent.lease
        if not (self._guesses and lease and ("=" in url or "=" in lease.url)):
            return key
        links = self._links_of(parent)
        if "=" in lease.url:
            links.urls.append(url)
        if "=" not in url or request.method != "GET":
            return key
        links.positions[form := without_values(url)] += 1
        link = Link(key, url, lease.key, lease.url, links.positions[form])
        page = self._session_ids.follow(link, doubt=self._is_overruled(lease))
        if page != key and self._pages.find(page) is not None:
            self.count(key, url, "session_id")
        return page

    def detection_for(self, url: str) -> Detection:
        """Return how to compare a page, whose items may hold its session id."""
        if names := self._session_ids.names(url):
            return replace(self._detection, ignore_params=(*self._detection.ignore_params, *names))
        return self._detection

    def suspects(self, url: str, parent: Visit) -> bool:
        """Say whether an unknown page should go last, since it may be part of a trap."""
        if not (self._guesses and parent.lease and _is_watched(url, parent.lease)):
            return False
        self._links_of(parent).new += 1
        if self._is_overruled(parent.lease):
            self._traps.reopen(url)
            return False
        # The parent has yet to be judged, so all of its shape stand for it.
        urls = (url, parent.lease.url)
        if not all(self._traps.suspects(x) and _is_watched(x, parent.lease) for x in urls):
            return False
        self._suspects_parents[parent.key] = parent
        return True

    def refuses(self, lease: Lease) -> bool:
        """Say whether a page has proved to be part of a trap, or a copy, while it waited."""
        if self.is_copy(lease):
            self.count(lease.key, lease.url, "session_id")
            return True
        if self._policy.full or lease.page["fetched_at"] or not self._may_refuse(lease):
            return False
        return self._cuts(lease, int(lease.page["parent"]))

    def is_copy(self, lease: Lease) -> bool:
        """Say whether a page lives on under another session id."""
        unlinked = bool(lease.flags & Flag.UNLINKED)
        return self._may_refuse(lease) and self._session_ids.is_copy(
            lease.key, lease.url, unlinked=unlinked
        )

    def learn(self, visit: Visit) -> Sighting | None:
        """Learn from a page that is new or has changed. Return what other shards should hear."""
        self._suspects_parents.pop(visit.key, None)
        if self._guesses and (page := self._seen(visit)):
            self._unsaved = True
            self._judge(page, visit)
            if "=" in page.url:
                self._session_ids.see(page.key, page.url, self._content(page, visit))
        if self._traps and not self._traps.is_empty(visit.key):
            rows = self._pages.rows(visit.links.pages)
            rows = rows[self._pages["fetched_at"][rows] == 0]
            waiting = zip(self._pages["key"][rows], self._pages["parent"][rows], strict=True)
            self._traps.vouch(int(key) for key, above in waiting if self._traps.is_empty(above))
        return links.sighting if (links := self._links.get(visit)) else None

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
        if save and self._unsaved:
            stored = Guesses(traps=self._traps.dump(), session_ids=self._session_ids.dump())
            before, mine = self._saved_guesses, stored.pack()
            onto = partial(merge_guesses, before, mine, pooled=self._is_pooled)
            report.merges.append(Merge(TRAPS, before, mine, onto))
            self._saved_guesses, self._unsaved = mine, False
        if save and self._log.changed:
            old, log = self._saved_log, self._log.dump()
            report.merges.append(Merge(LEFT_OUT, old, log, partial(merge_left_out, old, log)))
            self._saved_log, self._log.changed = log, False

    def hear(self, reply: Reply) -> None:
        for page in reply.left_out:
            self.count(*page)
        for sighting in reply.sightings if self._guesses else ():
            self._traps.note(sighting)
            self._unsaved = True

    def _judge(self, page: Seen, visit: Visit) -> None:
        if sighting := self._traps.see(page, gmtime().tm_year):
            self._links_of(visit).sighting = sighting

    def _links_of(self, visit: Visit) -> _Links:
        return self._links.get(visit) or self._links.setdefault(visit, _Links())

    def _may_refuse(self, lease: Lease) -> bool:
        is_asked_for = lease.page["parent"] == START or _is_refreshed(lease) or _is_added(lease)
        return self._guesses and not (is_asked_for or lease.flags & Flag.UNDELIVERED)

    def _is_overruled(self, lease: Lease) -> bool:
        """Say whether the user has asked for what a page links to, whatever it looks like."""
        return self._policy.full or _is_added(lease) or _is_refreshed(lease)

    def _cuts(self, lease: Lease, parent: int) -> bool:
        # A link may be leased before its parent's visit ends, and a chain would then never be cut.
        if (visit := self._suspects_parents.pop(parent, None)) and (page := self._seen(visit)):
            self._judge(page, visit)
        self._unsaved |= self._traps.is_empty(parent)
        if not self._traps.cuts(lease.key, lease.url, parent, int(lease.page["depth"]), time()):
            return False
        reason, pattern = shape_of(lease.url)
        self.count(lease.key, lease.url, reason)
        if pattern not in self._warned and len(self._warned) < MOST_WARNINGS:
            self._warned.add(pattern)
            logger.warning(
                "Pages like %s have long shown nothing new, so only a few more are tried each day. "
                "If there are real pages beyond %s, run `scrapy fedfresh refresh` on that URL, or "
                "set FEDFRESH_TRAPS=False. If not, a block rule in FEDFRESH_RULES saves the cost.",
                pattern,
                lease.url,
            )
        return True

    def _seen(self, visit: Visit) -> Seen | None:
        """Describe a page, unless it has no bearing on any guess."""
        fetch, lease = visit.fetch, visit.lease
        if not (lease and fetch and fetch.comparison) or fetch.alias:
            return None
        parent, response = int(lease.page["parent"]), fetch.response
        if not (self._traps.is_empty(parent) or _is_watched(lease.url, lease)):
            return None
        comparison = fetch.comparison
        incomparable = [lease.key] * comparison.has_items
        return Seen(
            lease.key,
            lease.url,
            parent,
            cache(lambda: _text(response)),
            comparison.item_digests(response.url) or incomparable,
            comparison.item_digests() or incomparable,
            self._links_of(visit).new,
        )

    def _content(self, page: Seen, visit: Visit) -> int:
        """Digest what must stay the same under another session id."""
        if page.items:
            return digest(str(sorted(page.items)))
        urls = self._links_of(visit).urls
        return digest(without_tokens(" ".join([page.text(), *urls]), [page.url, *urls]))


def _is_watched(url: str, lease: Lease) -> bool:
    """Plain URLs are spared the work, unless they lie at the end of a long chain."""
    return may_be_endless(url) or bool(lease.page["depth"] >= SUSPECT_AFTER)


def _is_added(lease: Lease) -> bool:
    """Say whether this is the first fetch since ``add``, though a link may have come before it."""
    is_taken_over = lease.flags & Flag.SEEDED and lease.page["parent"] != START
    return bool(lease.request.startswith(ADDED) or is_taken_over) and not lease.flags & Flag.FETCHED


def _is_refreshed(lease: Lease) -> bool:
    return bool(lease.reasons & OVERRULING)


def _text(response: Response) -> str:
    if not isinstance(response, TextResponse) or len(response.body) > MOST_READ_BYTES:
        return xxh3_64_hexdigest(response.body)
    is_html = isinstance(response, HtmlResponse) and response.selector.type == "html"
    return page_text(response.selector.root) if is_html else response.text
