"""A visit is one fetch of a page with all its steps. Each request in it is a leg."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from scrapy import Request
from scrapy.core.engine import ExecutionEngine
from scrapy.http import Response

from scrapy_fedfresh.change import Comparison
from scrapy_fedfresh.coordinator.messages import Lease
from scrapy_fedfresh.discovery.topic.page_text import Reading
from scrapy_fedfresh.frontier.pages import Flag
from scrapy_fedfresh.hints.announcements import Announcement

# Retries and redirects copy a request's meta, so this key follows a leg through them.
LEG = "_fedfresh_leg"


@dataclass(slots=True, eq=False)
class Visit:
    key: int
    lease: Lease | None = None  # None for a request that is no page and belongs to none
    comparison: Comparison | None = None
    holds_revisits: bool = False
    open_legs: int = 0

    response: Response | None = None
    fetched_at: float = 0.0
    conditional: bool = False
    revalidated: bool = False  # the HTTP cache's copy was confirmed by the site
    not_modified: bool = False
    cached: bool = False
    failed: bool = False
    alias: bool = False  # another page emits the items of the URL that this one ended at
    target: int = 0
    walled: bool = False
    announcement: Announcement | None = None
    reading: Reading | None = None
    unread: bool = False  # its body is as before, so it is read only if a link needs that
    barren: int = 0  # irrelevant pages in a row, up to and including this one
    demotion: float = 1.0

    emitted: bool = False
    undelivered: bool = False
    has_steps: bool = False
    found_new_page: bool = False
    links: set[int] = field(default_factory=set)
    given_before: dict[int, int] = field(default_factory=dict)
    given: dict[int, int] = field(default_factory=dict)
    steps: set[int] = field(default_factory=set)
    is_revisit: bool = field(init=False)

    def __post_init__(self) -> None:
        self.is_revisit = self.had(Flag.FETCHED)

    def had(self, flag: int) -> bool:
        """Say whether the page had a flag when it was leased."""
        return self.lease is not None and bool(self.lease.page["flags"] & flag)


@dataclass(slots=True, eq=False)
class Leg:
    number: int
    visit: Visit
    request: Request  # the latest retry or redirect
    is_page: bool
    own: frozenset[str | bytes]  # meta keys and header names that the spider set
    added: dict[str | bytes, object] = field(default_factory=dict)  # and those it did not
    response: Response | None = None
    responded_at: float = 0.0
    refused: bool = False  # by robots.txt or the like, which is no failure in a step

    def note_additions(self) -> None:
        """Remember what middlewares put on the request, which spiders copy into new ones."""
        request = self.request
        self.added = {key: value for key, value in request.meta.items() if key not in self.own}
        self.added.pop("depth", None)
        self.added.update(pair for pair in request.headers.items() if pair[0] not in self.own)

    def inherited_by(self, child: Request) -> list[str | bytes]:
        added, headers = self.added, dict.items(child.headers)  # Scrapy's own view is slow
        keys = [key for key, value in child.meta.items() if key in added and added[key] is value]
        return keys + [name for name, values in headers if added.get(name) == values]


class Visits:
    """The open legs. It finds their end by asking the engine, since no hook sees every ending."""

    def __init__(self) -> None:
        self._numbers = count()
        self._legs: dict[int, Leg] = {}
        self._responses: dict[Response, Leg] = {}
        self._sent: set[Leg] = set()
        self.holding_revisits: set[Leg] = set()

    def __bool__(self) -> bool:
        return bool(self._legs)

    def __iter__(self) -> Iterator[Leg]:
        return iter(self._legs.values())

    def open(
        self, visit: Visit, request: Request, *, is_page: bool, inherited: list[str | bytes]
    ) -> Leg:
        own = frozenset((*request.meta, *request.headers)).difference(inherited)
        leg = Leg(next(self._numbers), visit, request, is_page, own)
        request.meta[LEG] = leg.number
        self._legs[leg.number] = leg
        visit.open_legs += 1
        if visit.holds_revisits:
            self.holding_revisits.add(leg)
        return leg

    def of_request(self, request: Request) -> Leg | None:
        return self._legs.get(request.meta.get(LEG, -1))

    def of_response(self, response: Response) -> Leg | None:
        return self._responses.get(response)

    def sent(self, leg: Leg) -> None:
        self._sent.add(leg)

    def came_back(self, leg: Leg, request: Request) -> None:
        """Note that a leg goes on as a retry or a redirect."""
        leg.request = request
        self._sent.discard(leg)

    def responded(self, leg: Leg, response: Response, now: float) -> None:
        leg.response, leg.responded_at = response, now
        leg.request.meta.pop(LEG, None)
        response.meta.pop(LEG, None)
        leg.note_additions()
        self._responses[response] = leg

    def ended(self, engine: ExecutionEngine) -> list[Leg]:
        """Return the legs whose callback and item pipelines are done, or that were dropped."""
        assert engine.scraper.slot is not None
        downloading, scraping = engine.downloader.active, engine.scraper.slot.active
        return [x for x in self._sent if x.request not in downloading and x.request not in scraping]

    def close(self, leg: Leg) -> bool:
        """Forget a leg, and say whether it was its visit's last."""
        del self._legs[leg.number]
        self._sent.discard(leg)
        self.holding_revisits.discard(leg)
        if leg.response is not None:
            self._responses.pop(leg.response, None)
        leg.visit.open_legs -= 1
        return not leg.visit.open_legs
