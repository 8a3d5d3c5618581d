"""Sorts the spider's requests into pages, which are stored, and steps, which are not."""

from dataclasses import dataclass
from time import time
from typing import Any
from weakref import WeakKeyDictionary

from cachetools import TTLCache
from scrapy import Request
from scrapy.crawler import Crawler
from xxhash import xxh32_intdigest

from scrapy_fedfresh.change import Detection, argument_digest
from scrapy_fedfresh.change.values import version_digest
from scrapy_fedfresh.coordinator.coordinator import Coordinator
from scrapy_fedfresh.coordinator.messages import ADDED, Promotion, Reply
from scrapy_fedfresh.crawl.batcher import Batcher
from scrapy_fedfresh.crawl.credentials import holds_a_credential, names_a_credential
from scrapy_fedfresh.crawl.log import Warnings
from scrapy_fedfresh.crawl.rendering import has_open_page
from scrapy_fedfresh.crawl.requests import links
from scrapy_fedfresh.crawl.requests.links import Yielded
from scrapy_fedfresh.crawl.requests.live import Live, LiveRequests
from scrapy_fedfresh.crawl.requests.page_keys import PageKeys
from scrapy_fedfresh.crawl.requests.steps import StepFilter
from scrapy_fedfresh.crawl.requests.topic_focus import TopicFocus
from scrapy_fedfresh.crawl.requests.url_filter import UrlFilter
from scrapy_fedfresh.crawl.responses.stored import PLAIN_HEADERS
from scrapy_fedfresh.crawl.scrapy_internals import unfilter_retry
from scrapy_fedfresh.crawl.serialisation.requests import RequestCodec, Unserialisable
from scrapy_fedfresh.crawl.tracker import TrackedRequest
from scrapy_fedfresh.crawl.visit import Visit
from scrapy_fedfresh.discovery.traps.session_ids import gains_token
from scrapy_fedfresh.graph.pages import Flag, Page, page_key
from scrapy_fedfresh.settings.values import parse_positive

MOST_UNFILTERED = 100_000
# Links to other shards are remembered, or a menu would be sent again for every page. Remembering
# more takes memory, and for longer, delays a link that the other shard has lost.
MOST_SENT_AWAY, SENT_AWAY_S = 20_000, 120.0
#: The variant of a start URL that a link asks for, with another callback or other data.
LINKED = -1
_NOT_AS_STORED = Flag.UNSTORED | Flag.DETACHED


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
    _warnings: Warnings
    _live: LiveRequests
    _keeps_live: bool  # requests need not be stored, as every run comes through the spider

    def __post_init__(self) -> None:
        self._pages = self._coordinator.pages
        self._yielded: WeakKeyDictionary[Request, Yielded] = WeakKeyDictionary()
        self._starts: dict[int, list[object]] = {}  # the variants of each start request
        self._unfiltered: dict[int, int] = {}  # the arguments of those with ``dont_filter``
        self._in_memory: dict[int, Request] = {}
        self._steps = StepFilter()
        # New pages on their way to the table: in the report, and in the exchange under way.
        self._unsent: set[int] = set()
        self._sent: set[int] = set()
        self._sent_away: TTLCache[int, int] = TTLCache(MOST_SENT_AWAY, SENT_AWAY_S)
        self.starting = True
        #: ``Spider.start`` has yielded all that the spider starts from.
        self.knows_start = False

    def key(self, request: Request) -> int:
        return self.keys.of(request)

    def is_known(self, key: int) -> bool:
        return self._is_on_its_way(key) or self._pages.find(key) is not None

    def yielded(self, request: Request, parent: TrackedRequest | None) -> Yielded:
        """Examine a request that a callback yields, or ``Spider.start`` if it has no parent."""
        unfilter_retry(request)
        yielded = self._yielded[request] = self.examine(request, parent, is_start=parent is None)
        if parent is None or parent.visit.is_alias:
            return yielded
        if not yielded.is_page:
            parent.visit.links.has_steps = True
        elif comparison := parent.visit.comparison:
            comparison.add_request(yielded.key, yielded.arguments ^ yielded.version)
        return yielded

    def recall(self, request: Request) -> Yielded | None:
        """Return what ``yielded`` found, now that the request has reached the scheduler."""
        return self._yielded.pop(request, None)

    def unfetched(self, requests: list[Request]) -> list[tuple[Request, bool]]:
        """Return the yielded links that a topic has to grade, and whether each is new."""
        found = []
        for request in requests:
            yielded = self._yielded.get(request)
            if yielded and yielded.is_page:
                page = self._pages.peek(yielded.key)
                if page is None or not page["fetched_at"]:
                    found.append((request, page is None))
        return found

    def end_visit(self, visit: Visit) -> dict[str, int]:
        """Free the steps that a page has stopped taking. Return what its links add to its row."""
        self._steps.end_visit(visit)
        return self._topic.columns(visit) if self._topic else {}

    def in_memory(self, key: int) -> Request | None:
        """Return a start request that is not stored, if the spider has yielded it."""
        request = self._in_memory.get(key)
        return request and request.copy()

    def has_started(self) -> None:
        """Note that ``Spider.start`` has run to its end, so that any other start page is off it."""
        # A RedisSpider starts from the seeds of the moment.
        self.knows_start = not hasattr(self._crawler.spider, "count_size")
        self._batcher.report.has_started = self.knows_start

    def end_start(self) -> None:
        self.starting = False
        self._starts.clear()
        self._batcher.hurry()

    def report_sent(self) -> None:
        self._sent, self._unsent = self._unsent, set()
        self._live.add_to(self._batcher.report)

    def hear(self, reply: Reply) -> None:
        if reply.resend_links:
            self._sent_away.clear()

    def add_page(self, request: Request, yielded: Yielded) -> bool:
        """Report a link, and say whether it will be fetched because of that.

        If it proves impossible to store, ``yielded`` becomes a step.
        """
        key, visit, report = yielded.key, yielded.visit, self._batcher.report
        page = self._pages.peek(key)
        if not self._is_followed(request, yielded, page):
            return False
        differs = visit is not None and links.differs(yielded, visit)
        new = page is None and not self._is_on_its_way(key)
        if page is None and self._coordinator.is_elsewhere(request.url, key):
            digest = yielded.arguments << 32 | links.tokens(request, yielded)
            yielded.is_unseen = differs or self._sent_away.get(key) != digest
            if yielded.is_unseen and not differs:
                self._sent_away[key] = digest
            new = yielded.is_unseen and (visit is None or links.may_find(visit, differs=differs))
        relevance, strays = 0, False
        suspect = new and visit is not None and self._url_filter.suspects(request.url, visit)
        if self._topic and (page is None or not page["fetched_at"]):
            relevance, strays = self._topic.grade_link(request, key, visit, new=new)
            if relevance and visit and not new:
                report.promotions.append(Promotion(key, relevance))
        seed = request.dont_filter and not visit and not yielded.is_start
        is_first = self._live.is_on and not self._live.has_reached(key)
        is_spare = is_first and self._live.is_full and links.is_as_stored(yielded, page)
        if new or seed or is_spare or yielded.is_unseen or links.is_news(request, yielded, page):
            if (data := self._encode(request, yielded)) is None:
                return False
            link = links.link_of(request, yielded, data)
            link.differs, link.seed = differs, seed
            link.barren = self._topic.barren(visit) if self._topic and visit else 0
            link.relevance, link.flags = relevance, yielded.flags | Flag.SUSPECT * suspect
            if strays:
                self._url_filter.count(key, request.url, "irrelevant")
                report.strayed.append(link)
                return False
            report.links.append(link)
            self._unsent.add(link.key)
        self._note_link(request, yielded, page, differs=differs, new=new)
        if is_first:
            self._live.reach(key)
        if self._live.is_on and not (is_spare and not yielded.flags & Flag.UNSTORED):
            self._keep(request, yielded, page, is_first=is_first or seed, differs=differs)
        renewed = differs and page is not None and page["arguments"] != yielded.arguments
        return new or seed or renewed or is_first or yielded.is_start

    def lead_on(self, tracked: TrackedRequest) -> None:
        """Count a redirect to a known page as a link, which may be the only one that it has."""
        key = self.key(tracked.request)
        if key != tracked.visit.key and self.is_known(key):
            tracked.visit.links.pages.add(key)

    def hand_over(self, tracked: TrackedRequest) -> bool:
        """Make a link of a redirect between shards, and say whether that could be done."""
        request, visit, coordinator = tracked.request, tracked.visit, self._coordinator
        assert visit.lease is not None
        if coordinator.are_together(visit.lease.url, request.url):
            return False
        if coordinator.is_full or gains_token(visit.lease.url, request.url):
            return False  # no page would be made, or a new one at every visit
        yielded = self.examine(request, tracked)
        if yielded.is_page and not yielded.flags & Flag.UNSTORED:
            self.add_page(request, yielded)
        return yielded.key in visit.links.pages

    def blocks(self, request: Request, key: int, visit: Visit | None) -> bool:
        """Say whether a rule blocks a request, which then counts against the page that made it."""
        rule = self._url_filter.blocking(request.url)
        if rule:
            self._url_filter.count(key, request.url, "blocked")
            if visit:
                visit.links.demotion = min(visit.links.demotion, rule.linker_importance)
        return rule is not None

    def admits_step(self, request: Request, yielded: Yielded, visit: Visit) -> bool:
        """Say whether a step is to be sent: it is neither blocked nor a duplicate."""
        if visit.is_alias:
            return False
        visit.links.has_steps = True
        if self.blocks(request, yielded.key, visit):
            return False
        if request.dont_filter:
            return True
        if self._live.has_filter:
            return yielded.has_passed_filter or not self._live.is_duplicate(request)
        return self._steps.admits(yielded.key, visit, has_parent=yielded.parent is not None)

    def examine(
        self, request: Request, parent: TrackedRequest | None, *, is_start: bool = False
    ) -> Yielded:
        inherited = parent.inherited_by(request) if parent else []
        yielded = Yielded(self.key(request), parent, inherited, is_start)
        if is_step(request, is_start=is_start, has_parent=parent is not None):
            return yielded
        try:
            callback, data = self._codec.arguments(request, inherited)
        except Unserialisable as error:
            if not self._may_stay_live(request):
                self._make_step(request, yielded, error)
                return yielded
            callback, data, yielded.flags = name_of(request.callback), {}, Flag.UNSTORED
        yielded.is_page, yielded.carries_data = True, bool(data)
        if parent:
            yielded.key = self._url_filter.identify(request, yielded.key, parent.visit)
        seed = argument_digest(self._detection, data, time()) if data else 0
        yielded.arguments = xxh32_intdigest(callback.encode(), seed)
        if "fedfresh_version" in request.meta or "fedfresh_importance" in request.meta:
            self._read_meta(request, yielded)
        yielded.callback, yielded.headers = callback, _header_digest(request, inherited)
        yielded.flags |= Flag.ALWAYS * bool(request.meta.get("fedfresh_always"))
        if self._keeps_live and (yielded.headers or data or request.body):
            is_needed = not self._coordinator.policy.retire  # an archive outlives its links
            is_safe = is_needed and not _may_hold_credentials(request, data)
            yielded.flags |= Flag.UNSTORED * (not is_safe and self._may_stay_live(request))
        if yielded.headers and parent and _hands_down_token(request, parent):
            yielded.flags |= Flag.EXPIRES
        if is_start:
            in_memory = request.method != "GET" and not request.meta.get("fedfresh")
            yielded.flags |= Flag.STARTED | Flag.IN_MEMORY * in_memory
            self._tell_apart(request, yielded)
        elif parent and self._unfiltered.get(yielded.key, yielded.arguments) != yielded.arguments:
            # Stock's filter has not seen that start request, so the link's callback runs too.
            yielded.key = variant_key(yielded.key, LINKED)
        return yielded

    def _tell_apart(self, request: Request, yielded: Yielded) -> None:
        """Make separate pages of the start requests that ask for one URL in different ways."""
        variants = self._starts.setdefault(yielded.key, [])
        variant = (yielded.arguments, yielded.headers, request.headers.get(b"User-Agent"))
        if request.dont_filter and len(self._unfiltered) < MOST_UNFILTERED:
            self._unfiltered.setdefault(yielded.key, yielded.arguments)
        if variants and not request.dont_filter:  # a stock run would drop it
            yielded.is_duplicate = True
        elif variant not in variants:
            variants.append(variant)
        # They are told by their order, since a header may hold a token.
        if not yielded.is_duplicate and (number := variants.index(variant)):
            yielded.key = variant_key(yielded.key, number)

    def _is_followed(self, request: Request, yielded: Yielded, page: Page | None) -> bool:
        key, visit = yielded.key, yielded.visit
        if visit and links.is_outdated(key, page, visit):
            self._keep(request, yielded, page)  # in case it proves to stand
            links.note_in_record(visit, yielded)
            return False
        if self._live.has_filter and not self._passes_filter(request, yielded, page):
            return False
        if yielded.is_duplicate or (visit and key in visit.links.pages):
            return False
        if (is_blocked := self.blocks(request, key, visit)) and yielded.is_start:
            self._batcher.report.starts.append(key)  # it rests, and the pages under it stay linked
        elif is_blocked and visit and page is not None and page["flags"] & Flag.FETCHED:
            links.note_in_record(visit, yielded)  # likewise
        return not is_blocked

    def _passes_filter(self, request: Request, yielded: Yielded, page: Page | None) -> bool:
        """Obey the project's own filter. A repeat that it lets through is a step."""
        if self._live.is_duplicate(request):
            return self._live.has_reached(yielded.key)  # then it is one more link to that page
        is_start_page = page is not None and page["flags"] & Flag.STARTED
        if yielded.parent and self._live.has_reached(yielded.key) and not is_start_page:
            yielded.is_page, yielded.has_passed_filter = False, True
        return yielded.is_page

    def _keep(
        self,
        request: Request,
        yielded: Yielded,
        page: Page | None,
        *,
        is_first: bool = False,
        differs: bool = False,
    ) -> None:
        """Keep the first request for a page. Of two in a race, that of its parent stands."""
        key, live = yielded.key, self._live
        is_parent = page is None or page["parent"] == yielded.parent_key
        if not is_first:
            kept = live.get(key)
            is_lacking = kept is None and page is not None and page["flags"] & _NOT_AS_STORED
            is_due = is_lacking or (kept is not None and kept.is_stand_in and is_parent)
            if not is_due or live.has_passed(key):
                return
        if not yielded.is_unseen:
            live.keep(key, Live(request, yielded.inherited, not (is_parent or differs)))

    def _may_stay_live(self, request: Request) -> bool:
        return self._keeps_live and can_wait_in_memory(request)

    def _encode(self, request: Request, yielded: Yielded) -> bytes | None:
        """Return None if the request cannot be stored, and has become a step for that."""
        if yielded.flags & Flag.IN_MEMORY:
            return ADDED
        try:
            if not yielded.flags & Flag.UNSTORED:
                return self._codec.encode(request, yielded.inherited)
        except Unserialisable as error:
            if not self._may_stay_live(request):
                self._make_step(request, yielded, error)
                return None
            yielded.flags |= Flag.UNSTORED
        return b""

    def _is_on_its_way(self, key: int) -> bool:
        return key in self._unsent or key in self._sent

    def _read_meta(self, request: Request, yielded: Yielded) -> None:
        if (version := request.meta.get("fedfresh_version")) is not None:
            yielded.version = version_digest(version)
        if (importance := request.meta.get("fedfresh_importance")) is not None:
            try:
                yielded.worth = min(max(parse_positive(importance), 1e-12), 1e12)
            except ValueError as error:
                self._warnings.once(
                    f"meta['fedfresh_importance'] = {importance!r} is ignored. {error}",
                    request.url,
                    topic="importance",
                )

    def _note_link(
        self, request: Request, yielded: Yielded, page: Page | None, *, differs: bool, new: bool
    ) -> None:
        if yielded.is_start:
            self._batcher.report.starts.append(yielded.key)
        if yielded.flags & Flag.IN_MEMORY:
            self._in_memory[yielded.key] = request
        if (visit := yielded.visit) is None:
            return
        # Where it cannot be seen whose child a page is, a context page must stay one.
        may_lead = yielded.is_unseen or (page is None and not new and visit.had(Flag.CONTEXT))
        if new or may_lead or (page is not None and (page["parent"] == visit.key or differs)):
            links.note_child(visit, request, yielded, page)
            visit.links.has_child |= not may_lead
        links.note_in_record(visit, yielded)
        if new:
            visit.links.found_new_page |= not self._coordinator.is_full
        elif not visit.is_revisit:
            self._batcher.report.cited.append(yielded.key)

    def _make_step(self, request: Request, yielded: Yielded, error: Unserialisable) -> None:
        yielded.is_page = False
        self._crawler.stats.inc_value("fedfresh/requests/unserialisable")
        self._warnings.once(
            f"A request cannot be stored: {error}. It runs from memory, as a step of the page "
            "that yielded it, and is fetched again whenever that page is",
            request.url,
            topic="unserialisable",
        )


def variant_key(key: int, number: int) -> int:
    """Return the key of a page that asks for a start URL in another way than the first."""
    return page_key(f"{key} {number}".encode())


def is_step(request: Request, *, is_start: bool, has_parent: bool) -> bool:
    """Say whether a request runs whenever it is yielded, rather than being a page of its own."""
    opted = request.meta.get("fedfresh")
    if opted is None:
        opted = is_start or request.method == "GET"
    return not opted or (has_parent and request.dont_filter)


def can_wait_in_memory(request: Request) -> bool:
    """Say whether a request that cannot be stored may still be a page of a whole run."""
    return request.url.startswith(("http://", "https://")) and not has_open_page(request)


def name_of(callback: object) -> str:
    function = getattr(callback, "func", callback)  # of a partial
    return str(getattr(function, "__qualname__", type(function).__qualname__))


def _may_hold_credentials(request: Request, data: dict[str, Any]) -> bool:
    return bool(request.cookies or request.body) or holds_a_credential([request.headers, data])


def _header_digest(request: Request, inherited: list[str | bytes]) -> int:
    if PLAIN_HEADERS.issuperset(request.headers) and not request.cookies:
        return 0
    own = [
        pair
        for pair in dict.items(request.headers)  # Scrapy's own view is slow
        if pair[0] not in PLAIN_HEADERS and pair[0] not in inherited
    ]
    if not (own or request.cookies):
        return 0
    return xxh32_intdigest(ascii((sorted(own), request.cookies)).encode()) % 0xFFFF + 1


def _hands_down_token(request: Request, parent: TrackedRequest) -> bool:
    """Say whether a request has credentials that its parent was not given, or that expire."""
    if parent.visit.had(Flag.EXPIRES) or (
        request.cookies and request.cookies != parent.request.cookies
    ):
        return True
    given = parent.request.headers
    return any(
        names_a_credential(name) and given.getlist(name) != values
        for name, values in request.headers.items()
    )
