"""Sorts the spider's requests into pages, which are stored, and steps, which are not."""

from dataclasses import dataclass
from time import time
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scrapy import Request
from scrapy.crawler import Crawler
from xxhash import xxh32_intdigest

from scrapy_fedfresh.change import Detection, argument_digest
from scrapy_fedfresh.change.values import version_digest
from scrapy_fedfresh.coordinator.coordinator import Coordinator
from scrapy_fedfresh.coordinator.messages import Link, Promotion
from scrapy_fedfresh.crawl.batcher import Batcher
from scrapy_fedfresh.crawl.log import Notices
from scrapy_fedfresh.crawl.page_keys import PageKeys
from scrapy_fedfresh.crawl.serialisation.requests import RequestCodec, Unserialisable
from scrapy_fedfresh.crawl.topic_focus import TopicFocus
from scrapy_fedfresh.crawl.tracker import TrackedRequest
from scrapy_fedfresh.crawl.url_filter import UrlFilter
from scrapy_fedfresh.crawl.visit import Visit
from scrapy_fedfresh.frontier.pages import START, Flag
from scrapy_fedfresh.settings.values import parse_positive


@dataclass(slots=True)
class Yielded:
    """A request, with where it came from and what it is."""

    key: int
    parent: TrackedRequest | None
    inherited: list[str | bytes]
    is_start: bool = False
    is_page: bool = False
    arguments: int = 0
    carries_data: bool = False
    version: int = 0
    worth: float = 0.0


@dataclass(eq=False)
class RequestClassifier:
    _crawler: Crawler
    keys: PageKeys
    _codec: RequestCodec
    _detection: Detection
    _coordinator: Coordinator
    _batcher: Batcher
    _url_filter: UrlFilter
    _topic: TopicFocus | None
    _notices: Notices

    def __post_init__(self) -> None:
        self._pages = self._coordinator.pages
        self._yielded: WeakKeyDictionary[Request, Yielded] = WeakKeyDictionary()
        self._starts: dict[int, int] = {}
        self._step_owners: dict[int, int] = {}
        self._steps_taken: dict[int, set[int]] = {}  # by the page that took them
        # New pages on their way to the table: in the report, and in the exchange under way.
        self._unsent: set[int] = set()
        self._sent: set[int] = set()
        self.starting = True

    def key(self, request: Request) -> int:
        return self.keys.of(request)

    def is_known(self, key: int) -> bool:
        return self._is_on_its_way(key) or self._pages.find(key) is not None

    def yielded(self, request: Request, parent: TrackedRequest | None) -> None:
        """Examine a request that a callback yields, or ``Spider.start`` if it has no parent."""
        yielded = self._yielded[request] = self.examine(request, parent, is_start=parent is None)
        if parent is None or parent.visit.is_alias:
            return
        if not yielded.is_page:
            parent.visit.links.has_steps = True
        elif comparison := parent.visit.comparison:
            comparison.add_request(yielded.key, yielded.arguments ^ yielded.version)

    def recall(self, request: Request) -> Yielded | None:
        """Return what ``yielded`` found, now that the request has reached the scheduler."""
        return self._yielded.pop(request, None)

    def end_visit(self, visit: Visit) -> dict[str, int]:
        """Free the steps that a page has stopped taking. Return what its links add to its row."""
        if visit.key in self._steps_taken and not visit.has_failed:
            for key in self._steps_taken[visit.key] - visit.links.steps:
                del self._step_owners[key]
            self._steps_taken[visit.key] &= visit.links.steps
        return self._topic.columns(visit) if self._topic else {}

    def end_start(self) -> None:
        self.starting = False
        self._starts.clear()
        self._batcher.hurry()

    def report_sent(self) -> None:
        self._sent, self._unsent = self._unsent, set()

    def add_page(self, request: Request, yielded: Yielded) -> bool:
        """Report a link, and say whether it will be fetched because of that.

        If it proves impossible to store, ``yielded`` becomes a step.
        """
        key, report = yielded.key, self._batcher.report
        visit = yielded.parent.visit if yielded.parent else None
        if visit and key in visit.links.pages:
            return False
        if self.blocks(request, key, visit):
            return False
        page = self._pages.peek(key)
        new = page is None and not self._is_on_its_way(key)
        relevance, strays = 0, False
        suspect = new and visit is not None and self._url_filter.suspects(request.url, visit)
        if self._topic and (page is None or not page["fetched_at"]):
            relevance, strays = self._topic.grade_link(request, visit, new=new)
            if relevance and visit and not new:
                report.promotions.append(Promotion(key, relevance))
        seed = request.dont_filter and not visit and not yielded.is_start
        differs = (
            visit is not None
            and visit.links.earlier_arguments.get(key, yielded.arguments) != yielded.arguments
        )
        if new or seed or _is_news(yielded, page):
            try:
                data = self._codec.encode(request, yielded.inherited)
            except Unserialisable as error:
                self._make_step(request, yielded, error)
                return False
            link = _link(request, yielded, data, visit)
            link.differs, link.seed = differs, seed
            link.barren = self._topic.barren(visit) if self._topic and visit else 0
            link.relevance, link.flags = relevance, Flag.SUSPECT * suspect
            if strays:
                self._url_filter.count(key, request.url, "irrelevant")
                report.strayed.append(link)
                return False
            self.add_link(link)
        if visit:
            self._note_link(visit, yielded, new=new)
        elif yielded.is_start:
            report.starts.append(key)
        return new or seed or differs or yielded.is_start

    def add_link(self, link: Link) -> None:
        self._batcher.report.links.append(link)
        self._unsent.add(link.key)

    def blocks(self, request: Request, key: int, visit: Visit | None) -> bool:
        """Say whether a rule blocks a request, which then counts against the page that made it."""
        rule = self._url_filter.blocking(request.url)
        if rule:
            self._url_filter.count(key, request.url, "blocked")
            if visit:
                visit.links.demotion = min(visit.links.demotion, rule.linker_importance)
        return rule is not None

    def admits_step(self, request: Request, yielded: Yielded, visit: Visit) -> bool:
        """Filter duplicate steps as the stock scheduler does, but let a revisit repeat its own."""
        key, links = yielded.key, visit.links
        if visit.is_alias:
            return False
        links.has_steps = True
        if self.blocks(request, key, visit):
            return False
        if request.dont_filter:
            return True
        if key in links.steps or self._step_owners.setdefault(key, visit.key) != visit.key:
            return False
        taken = self._steps_taken.setdefault(visit.key, set())
        if yielded.parent is None and key in taken:
            return False
        links.steps.add(key)
        taken.add(key)
        return True

    def examine(
        self, request: Request, parent: TrackedRequest | None, *, is_start: bool = False
    ) -> Yielded:
        inherited = parent.inherited_by(request) if parent else []
        yielded = Yielded(self.key(request), parent, inherited, is_start)
        opted = request.meta.get("fedfresh")
        if not (request.method == "GET" if opted is None else opted) or (
            parent and request.dont_filter
        ):
            return yielded
        try:
            callback, data = self._codec.arguments(request, inherited)
        except Unserialisable as error:
            self._make_step(request, yielded, error)
            return yielded
        yielded.is_page, yielded.carries_data = True, bool(data)
        if parent:
            yielded.key = self._url_filter.identify(request, yielded.key, parent.visit)
        seed = argument_digest(self._detection, data, time()) if data else 0
        yielded.arguments = xxh32_intdigest(callback.encode(), seed)
        if "fedfresh_version" in request.meta or "fedfresh_importance" in request.meta:
            self._read_meta(request, yielded)
        if (
            is_start
            and self._starts.setdefault(yielded.key, yielded.arguments) != yielded.arguments
        ):
            # One URL started twice for different ends. The second is no duplicate of the first.
            yielded.is_page = False
        return yielded

    def _is_on_its_way(self, key: int) -> bool:
        return key in self._unsent or key in self._sent

    def _read_meta(self, request: Request, yielded: Yielded) -> None:
        if (version := request.meta.get("fedfresh_version")) is not None:
            yielded.version = version_digest(version)
        if (importance := request.meta.get("fedfresh_importance")) is not None:
            try:
                yielded.worth = min(max(parse_positive(importance), 1e-12), 1e12)
            except ValueError as error:
                self._notices.once(
                    f"meta['fedfresh_importance'] = {importance!r} is ignored. {error}",
                    request.url,
                    topic="importance",
                )

    def _note_link(self, visit: Visit, yielded: Yielded, *, new: bool) -> None:
        visit.links.pages.add(yielded.key)
        if yielded.carries_data or yielded.version:
            visit.links.arguments[yielded.key] = yielded.arguments
        if new:
            visit.links.found_new_page |= not self._coordinator.is_full
        elif not visit.is_revisit:
            self._batcher.report.cited.append(yielded.key)

    def _make_step(self, request: Request, yielded: Yielded, error: Unserialisable) -> None:
        yielded.is_page = False
        self._crawler.stats.inc_value("fedfresh/requests/unserialisable")
        self._notices.once(
            f"A request cannot be stored: {error}. It runs from memory, as a step of the page "
            "that yielded it, and is fetched again whenever that page is",
            request.url,
            topic="unserialisable",
        )


def _link(request: Request, yielded: Yielded, data: bytes, visit: Visit | None) -> Link:
    depth = request.meta.get("depth", 0)
    return Link(
        yielded.key,
        request.url,
        data,
        yielded.arguments,
        visit.key if visit else START,
        request.priority,
        depth if isinstance(depth, int) else 0,
        yielded.carries_data,
        newcomer=visit is not None and visit.is_revisit,
        version=yielded.version,
        worth=yielded.worth,
    )


def _is_news(yielded: Yielded, page: Any) -> bool:
    """Say whether a link tells something of a known page, or of one that is on its way."""
    if page is None:
        return bool(yielded.version or yielded.worth)
    return bool(
        page["arguments"] != yielded.arguments
        or (yielded.version and page["version"] != yielded.version)
        or (yielded.worth and page["worth"] != np.float32(yielded.worth))
    )
