"""Sorts the spider's requests into pages, which are stored, and steps, which are not."""

from dataclasses import dataclass
from time import time
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.request import RequestFingerprinter, RequestFingerprinterProtocol
from xxhash import xxh32_intdigest

from scrapy_fedfresh.change import Detection, argument_digest
from scrapy_fedfresh.change.values import version_digest
from scrapy_fedfresh.coordinator.coordinator import Coordinator
from scrapy_fedfresh.coordinator.messages import Link, Promotion
from scrapy_fedfresh.crawl.batcher import Batcher
from scrapy_fedfresh.crawl.notices import Notices
from scrapy_fedfresh.crawl.serialisation.requests import RequestCodec, Unserialisable
from scrapy_fedfresh.crawl.steps import Steps
from scrapy_fedfresh.crawl.topic_focus import TopicFocus
from scrapy_fedfresh.crawl.url_filter import UrlFilter
from scrapy_fedfresh.crawl.visits import Leg, Visit
from scrapy_fedfresh.frontier.pages import START, Flag, page_key
from scrapy_fedfresh.settings.quantities import parse_positive

REMEMBERED_KEYS = 1024


@dataclass(slots=True)
class Lead:
    """A request, with where it came from and what it is."""

    key: int
    parent: Leg | None
    inherited: list[str | bytes]
    is_start: bool = False
    is_page: bool = False
    arguments: int = 0
    carries_data: bool = False
    version: int = 0
    worth: float = 0.0


def key_of(fingerprinter: RequestFingerprinterProtocol, request: Request) -> int:
    return page_key(fingerprinter.fingerprint(request))


class RequestClassifier:
    def __init__(
        self,
        crawler: Crawler,
        codec: RequestCodec,
        detection: Detection,
        coordinator: Coordinator,
        batcher: Batcher,
        gate: UrlFilter,
        topical: TopicFocus | None,
        notices: Notices,
    ) -> None:
        self._crawler = crawler
        self._codec = codec
        self._detection = detection
        self._coordinator = coordinator
        self._pages = coordinator.pages
        self._gate = gate
        self._topical = topical
        self._batcher = batcher
        self._notices = notices
        self._leads: WeakKeyDictionary[Request, Lead] = WeakKeyDictionary()
        self._keys: dict[str, int] = {}
        self._starts: dict[int, int] = {}
        self.steps = Steps()
        # New pages on their way to the table: in the report, and in the exchange under way.
        self._unsent: set[int] = set()
        self._sent: set[int] = set()
        self.starting = True

    def key(self, request: Request) -> int:
        """Identify a request. Most links are a site's menus, so recent keys are remembered."""
        fingerprinter = self._crawler.request_fingerprinter
        by_url_alone = (
            type(fingerprinter) is RequestFingerprinter
            and request.method == "GET"
            and not request.body
            and "verbatim_url" not in request.meta
        )
        if by_url_alone and (key := self._keys.get(request.url)):
            return key
        key = key_of(fingerprinter, request)
        if by_url_alone:
            if len(self._keys) >= REMEMBERED_KEYS:
                self._keys.clear()
            self._keys[request.url] = key
        return key

    def is_known(self, key: int) -> bool:
        return self._is_on_its_way(key) or self._pages.find(key) is not None

    def trace(self, request: Request, parent: Leg | None, *, is_start: bool = False) -> Lead:
        """Examine a request as the spider yields it, for ``lead`` to find in the scheduler."""
        lead = self._leads[request] = self.examine(request, parent, is_start=is_start)
        return lead

    def lead(self, request: Request) -> Lead | None:
        return self._leads.pop(request, None)

    def end_start(self) -> None:
        self.starting = False
        self._starts.clear()
        self._batcher.hurry()

    def report_sent(self) -> None:
        self._sent, self._unsent = self._unsent, set()

    def add_page(self, request: Request, lead: Lead) -> bool:
        """Report a link, and say whether it will be fetched because of that.

        If it proves impossible to store, ``lead`` becomes a step.
        """
        key, report = lead.key, self._batcher.report
        visit = lead.parent.visit if lead.parent else None
        if visit and key in visit.links:
            return False
        if self.blocks(request, key, visit):
            return False
        page = self._pages.peek(key)
        new = page is None and not self._is_on_its_way(key)
        relevance, suspect, strays = 0, False, False
        if new and visit:
            reason, suspect = self._gate.judge(request.url, visit)
            if reason:
                self._gate.count(key, request.url, reason)
                return False
        if self._topical and (page is None or not page["fetched_at"]):
            relevance, strays = self._grade(self._topical, request, key, visit, new=new)
        seed = request.dont_filter and not visit and not lead.is_start
        differs = (
            visit is not None and visit.given_before.get(key, lead.arguments) != lead.arguments
        )
        if new or seed or _is_news(lead, page):
            try:
                data = self._codec.encode(request, lead.inherited)
            except Unserialisable as error:
                self._make_step(request, lead, error)
                return False
            link = _link(request, lead, data, visit)
            link.differs, link.seed = differs, seed
            link.relevance, link.flags = relevance, Flag.SUSPECT * suspect
            if strays:
                self._gate.count(key, request.url, "irrelevant")
                report.strayed.append(link)
                return False
            self.add_link(link)
        if visit:
            self._note_link(visit, lead, new=new)
        elif lead.is_start:
            report.starts.append(key)
        return new or seed or differs or lead.is_start

    def add_link(self, link: Link) -> None:
        self._batcher.report.links.append(link)
        self._unsent.add(link.key)

    def blocks(self, request: Request, key: int, visit: Visit | None) -> bool:
        """Say whether a rule blocks a request, which then counts against the page that made it."""
        rule = self._gate.blocking(request.url)
        if rule:
            self._gate.count(key, request.url, "blocked")
            if visit:
                visit.demotion = min(visit.demotion, rule.linker_importance)
        return rule is not None

    def admits_step(self, request: Request, lead: Lead, visit: Visit) -> bool:
        if self.blocks(request, lead.key, visit):
            return False
        has_parent = lead.parent is not None
        return request.dont_filter or self.steps.admits(lead.key, visit, has_parent=has_parent)

    def examine(self, request: Request, parent: Leg | None, *, is_start: bool = False) -> Lead:
        inherited = parent.inherited_by(request) if parent else []
        lead = Lead(self.key(request), parent, inherited, is_start)
        opted = request.meta.get("fedfresh")
        if not (request.method == "GET" if opted is None else opted) or (
            parent and request.dont_filter
        ):
            return lead
        try:
            callback, data = self._codec.arguments(request, inherited)
        except Unserialisable as error:
            self._make_step(request, lead, error)
            return lead
        lead.is_page, lead.carries_data = True, bool(data)
        seed = argument_digest(self._detection, data, time()) if data else 0
        lead.arguments = xxh32_intdigest(callback.encode(), seed)
        if "fedfresh_version" in request.meta or "fedfresh_importance" in request.meta:
            self._read_meta(request, lead)
        if is_start and self._starts.setdefault(lead.key, lead.arguments) != lead.arguments:
            # One URL started twice for different ends. The second is no duplicate of the first.
            lead.is_page = False
        return lead

    def _is_on_its_way(self, key: int) -> bool:
        return key in self._unsent or key in self._sent

    def _read_meta(self, request: Request, lead: Lead) -> None:
        if (version := request.meta.get("fedfresh_version")) is not None:
            lead.version = version_digest(version)
        if (importance := request.meta.get("fedfresh_importance")) is not None:
            try:
                lead.worth = min(max(parse_positive(importance), 1e-12), 1e12)
            except ValueError as error:
                self._notices.once(
                    f"meta['fedfresh_importance'] = {importance!r} is ignored. {error}",
                    request.url,
                    topic="importance",
                )

    def _grade(
        self, topical: TopicFocus, request: Request, key: int, visit: Visit | None, *, new: bool
    ) -> tuple[int, bool]:
        """Return the relevance of a link to an unfetched page, and whether to give it up."""
        if visit and visit.unread and not new:
            return 0, False
        relevance = topical.grade(request, visit)
        if visit and not new:
            self._batcher.report.promotions.append(Promotion(key, relevance))
        return relevance, bool(visit and new and topical.gives_up(relevance, visit))

    def _note_link(self, visit: Visit, lead: Lead, *, new: bool) -> None:
        visit.links.add(lead.key)
        if lead.carries_data or lead.version:
            visit.given[lead.key] = lead.arguments
        if new:
            visit.found_new_page |= not self._coordinator.is_full
        elif not visit.is_revisit:
            self._batcher.report.cited.append(lead.key)

    def _make_step(self, request: Request, lead: Lead, error: Unserialisable) -> None:
        lead.is_page = False
        self._crawler.stats.inc_value("fedfresh/requests/unserialisable")
        self._notices.once(
            f"A request cannot be stored: {error}. It runs from memory, as a step of the page "
            "that yielded it, and is fetched again whenever that page is",
            request.url,
            topic="unserialisable",
        )


def _link(request: Request, lead: Lead, data: bytes, visit: Visit | None) -> Link:
    depth = request.meta.get("depth", 0)
    return Link(
        lead.key,
        request.url,
        data,
        lead.arguments,
        visit.key if visit else START,
        request.priority,
        depth if isinstance(depth, int) else 0,
        lead.carries_data,
        newcomer=visit is not None and visit.is_revisit,
        version=lead.version,
        worth=lead.worth,
        barren=visit.barren if visit else 0,
    )


def _is_news(lead: Lead, page: Any) -> bool:
    """Say whether a link tells something of a known page, or of one that is on its way."""
    if page is None:
        return bool(lead.version or lead.worth)
    return bool(
        page["arguments"] != lead.arguments
        or (lead.version and page["version"] != lead.version)
        or (lead.worth and page["worth"] != np.float32(lead.worth))
    )
