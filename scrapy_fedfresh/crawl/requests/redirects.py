"""When several pages end at one URL, one of them fetches it and emits its items."""

from enum import Enum, auto

from scrapy import Request

from scrapy_fedfresh.coordinator.messages import Lease, Reply
from scrapy_fedfresh.crawl.requests.classifier import RequestClassifier
from scrapy_fedfresh.crawl.tracker import TrackedRequest
from scrapy_fedfresh.crawl.visit import Visit
from scrapy_fedfresh.graph.pages import START, Flag, PageTable
from scrapy_fedfresh.model.columns import Rows

_PERMANENT = frozenset({301, 308})


class Route(Enum):
    """What becomes of a page's redirect."""

    FETCH = auto()
    WAIT = auto()  # another page is on its way to the same URL
    ALIAS = auto()


class Redirects:
    """A URL's own page emits, unless a page that redirects to it got there first.

    Such a claim is seen only in the claimant's shard. So a URL that other shards may have or borrow
    is not claimed: it is handed over as a link, and becomes a page of its own.
    """

    def __init__(self, pages: PageTable, requests: RequestClassifier) -> None:
        self._pages = pages
        self._requests = requests
        owners = pages["target"] != 0
        self._owners: dict[int, int] = dict(
            zip(pages["target"][owners].tolist(), pages["key"][owners].tolist(), strict=True)
        )
        self._heading: dict[int, int] = {}  # the URL that each redirected visit is to fetch next
        self._has_items: dict[int, bool] = {}  # of targets, by this run's visits

    def route(self, lease: Lease, tracked: TrackedRequest) -> Route:
        """Decide on a redirect before it is followed."""
        key = self._requests.key(tracked.request)
        self._heading.pop(lease.key, None)
        if self._is_apart(lease, key) or lease.page["parent"] == START:
            return Route.FETCH  # a stock run follows the redirects of all its start requests
        if key in self._heading.values():
            return Route.WAIT
        emitter = self._emitter(key)
        if emitter not in (None, lease.key):
            return Route.ALIAS
        # A new redirect is followed to its end, since it may be a detour that sets a cookie.
        is_as_before = key in (tracked.visit.links.earlier_pages or ())
        if emitter is None and is_as_before and self._hand_over(lease, tracked):
            return Route.ALIAS
        self._heading[lease.key] = key
        return Route.FETCH

    def is_claimed(self, lease: Lease) -> bool:
        """Say whether a page that redirects to this one fetches its URL for it."""
        claimed = lease.key in self._owners and lease.page["parent"] != START
        claimed = claimed and self._emitter(lease.key) != lease.key
        return claimed and not self._differs_from_start(lease, lease.key)

    def arrive(self, lease: Lease, tracked: TrackedRequest) -> tuple[bool, int]:
        """Say whether another page emits for the URL reached, and which target this one claims."""
        request = tracked.request
        key = lease.key if request.url == lease.url else self._requests.key(request)
        if key != lease.key and self._is_apart(lease, key):
            return False, 0
        if key == lease.key and (key not in self._owners or self._differs_from_start(lease, key)):
            return False, 0
        emitter = self._emitter(key)
        if emitter is None and key != lease.key:
            if self._hand_over(lease, tracked):
                return True, 0
            emitter = self._owners[key] = lease.key
        is_ours = emitter in (None, lease.key)
        return not is_ours, key if is_ours and key != lease.key else 0

    def leads_to_items(self, request: Request) -> bool:
        """Say whether a URL that another page emits for has items, or may have."""
        key = self._requests.key(request)
        if key in self._has_items:
            return self._has_items[key]
        emitter = self._pages.peek(self._emitter(key) or key)
        return emitter is None or emitter["flags"] & (Flag.FETCHED | Flag.HAS_ITEMS) != Flag.FETCHED

    def visited(self, visit: Visit) -> None:
        """Let go the pages that waited to hear what is at a URL."""
        self._heading.pop(visit.key, None)
        if (fetch := visit.fetch) and fetch.target and fetch.comparison:
            self._has_items[fetch.target] = fetch.comparison.has_items

    def settle(self, visit: Visit, target: int) -> int:
        """Give up every claim of a page but ``target``. Return a known page that it stood for."""
        assert visit.lease is not None
        self._heading.pop(visit.key, None)
        claims = {int(visit.lease.page["target"]), visit.fetch.target if visit.fetch else 0}
        freed = [claim for claim in claims - {target} if self._free(visit.key, claim)]
        return next(filter(self._requests.is_known, freed), 0)

    def hear(self, reply: Reply) -> None:
        """Take in other workers' claims. Of two claims made at once, the lower key's stands."""
        for owner, target in reply.freed_targets:
            self._free(owner, target)
        for owner, target in reply.targets.items():
            self._owners[target] = min(owner, self._owners.get(target, owner))

    def redirect(self, keys: Rows) -> None:
        """Replace the keys of redirect targets with those of the pages that emit for them."""
        if self._owners:
            keys[:] = [self._owners.get(key, key) for key in keys.tolist()]

    def _free(self, owner: int, target: int) -> bool:
        """End a page's claim, and say whether it had one."""
        if had := self._owners.get(target) == owner:
            del self._owners[target]
            self._has_items.pop(target, None)
        return had

    def _hand_over(self, lease: Lease, tracked: TrackedRequest) -> bool:
        """A page with output of its own must see where it is sent, which may be a login wall."""
        was_alias = lease.record.final_url and not (
            lease.page["target"] or lease.flags & Flag.HAS_ITEMS
        )
        if lease.flags & Flag.FETCHED and not was_alias:
            return False
        trace, statuses = tracked.visit.trace, tracked.request.meta.get("redirect_reasons", ())
        if trace.effects or (trace.sent_cookies and not _PERMANENT.issuperset(statuses)):
            return False  # it may have prepared the session for its target, in this worker alone
        tracked.note_additions()  # what middlewares have added is no part of the link
        return self._requests.hand_over(tracked)

    def _emitter(self, key: int) -> int | None:
        """Return the page that emits the items of a URL, if any does."""
        if (owner := self._owners.get(key)) is not None:
            if self._requests.is_known(owner):
                return owner
            del self._owners[key]  # it has been dropped
        page = self._pages.peek(key)
        if page is None:
            return key if self._requests.is_known(key) else None
        return None if page["flags"] & Flag.GONE else key

    def _is_apart(self, lease: Lease, key: int) -> bool:
        """Say whether a page makes its own items of a URL, as of a start page after a login."""
        if key == lease.key or lease.flags & Flag.IN_MEMORY:
            return True
        if lease.flags & Flag.STARTED and lease.key != self._requests.keys.of_url(lease.url):
            return True  # it asks in its own way, say for another language
        # A product that redirects to the home page is not after what that has to say.
        was_its_own = (
            lease.flags & (Flag.HAS_ITEMS | Flag.UNDELIVERED) and not lease.record.final_url
        )
        return self._differs_from_start(lease, key) and not (was_its_own or lease.page["notice"])

    def _differs_from_start(self, lease: Lease, key: int) -> bool:
        """Say whether a page and a URL's emitter have other callbacks or data, and one is a start.

        Stock's filter does not see start requests, so both would run.
        """
        page = self._pages.peek(self._owners.get(key, key))
        if page is None or not (lease.flags | page["flags"]) & Flag.STARTED:
            return False
        return bool(page["arguments"] != lease.page["arguments"])
