"""Follows each request of a visit through retries and redirects, until Scrapy is done with it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from scrapy import Request
from scrapy.http import Response

from scrapy_fedfresh.crawl.scrapy_internals import Engine
from scrapy_fedfresh.crawl.serialisation.requests import argument_key
from scrapy_fedfresh.crawl.visit import Visit

# Retries and redirects copy a request's meta, so this key follows a request through them.
_NUMBER = "_fedfresh_request"


@dataclass(slots=True, eq=False)
class TrackedRequest:
    number: int
    visit: Visit
    request: Request  # the latest retry or redirect
    is_page: bool  # or else it is a step
    own: frozenset[str | bytes]  # meta keys and header names that the spider set
    arguments: frozenset[str]  # likewise of ``cb_kwargs``
    key: int = 0  # of a step
    added: dict[str | bytes, object] = field(default_factory=dict)  # and those it did not
    response: Response | None = None
    responded_at: float = 0.0
    conditional: bool = False  # it was sent with our validators
    revalidated: bool = False  # the site answered 304, to us or to the HTTP cache
    ignored: str = ""  # why, by robots.txt or the like. That is no failure in a step
    awaits_verdict: bool = False  # its items do, on their way to the pipelines
    hidden: bool = False  # neither callback nor errback is to be called
    failed: bool = True  # until it is answered, or the spider makes something of its failure

    def note_additions(self) -> None:
        """Remember what middlewares put on the request, which spiders copy into new ones."""
        request = self.request
        self.added = {key: value for key, value in request.meta.items() if key not in self.own}
        self.added.pop("depth", None)
        self.added.update(pair for pair in request.headers.items() if pair[0] not in self.own)

    def injected(self) -> dict[str, object]:
        """Return the arguments that middlewares have added for the callback."""
        return {k: v for k, v in self.request.cb_kwargs.items() if k not in self.arguments}

    def inherited_by(self, child: Request) -> list[str | bytes]:
        added, meta = self.added, child.meta
        if added.keys().isdisjoint((*meta, *child.headers)) and not child.cb_kwargs:
            return []
        headers = dict.items(child.headers)  # Scrapy's own view is slow
        keys = [key for key, value in meta.items() if key in added and added[key] is value]
        if child.cb_kwargs and child.callback == self.request.callback:  # they are injected again
            keys += [
                argument_key(k) for k, v in self.injected().items() if child.cb_kwargs.get(k) is v
            ]
        return keys + [name for name, values in headers if added.get(name) == values]


class Tracker:
    """It finds the end of a request by asking the engine, since no hook sees every ending."""

    def __init__(self, engine: Engine) -> None:
        #: The visit that has the items which no page yields.
        self.run: Visit | None = None
        self._engine = engine
        self._numbers = count()
        self._open: dict[int, TrackedRequest] = {}
        self._by_response: dict[Response, TrackedRequest] = {}
        self._sent: dict[Request, TrackedRequest] = {}
        self._per_visit: Counter[Visit] = Counter()

    def __bool__(self) -> bool:
        return bool(self._open)

    def __iter__(self) -> Iterator[TrackedRequest]:
        return iter(self._open.values())

    def open(
        self, visit: Visit, request: Request, *, is_page: bool, inherited: list[str | bytes]
    ) -> TrackedRequest:
        if request in self._sent or self.of_request(request):  # the spider has yielded it again
            request = request.copy()
        own = frozenset((*request.meta, *request.headers)).difference(inherited)
        tracked = TrackedRequest(
            next(self._numbers), visit, request, is_page, own, frozenset(request.cb_kwargs)
        )
        request.meta[_NUMBER] = tracked.number
        self._open[tracked.number] = tracked
        self._per_visit[visit] += 1
        return tracked

    def of_request(self, request: Request) -> TrackedRequest | None:
        return self._open.get(request.meta.get(_NUMBER, -1))

    def of_response(self, response: object) -> TrackedRequest | None:
        """Find the request that a response answers, or that an errback's failure is of."""
        if isinstance(response, Response):
            return self._by_response.get(response)
        return self._sent.get(getattr(response, "request", None))  # type: ignore[arg-type]

    def owner_of(self, response: object) -> Visit | None:
        """Find the visit that a response's items belong to. ``Spider.start`` has no response."""
        tracked = self.of_response(response)
        if tracked is None:
            return self.run if response is None else None
        return tracked.visit if tracked.visit.lease else self.run

    def of_sent(self, request: Request) -> TrackedRequest | None:
        """Find a request that the scheduler gave out, even after its response."""
        return self._sent.get(request)

    def sent(self, tracked: TrackedRequest) -> None:
        self._sent[tracked.request] = tracked

    def came_back(self, tracked: TrackedRequest, request: Request) -> None:
        """Note that a request goes on as a retry or a redirect."""
        self._sent.pop(tracked.request, None)
        tracked.request = request

    def responded(self, tracked: TrackedRequest, response: Response, now: float) -> None:
        tracked.response, tracked.responded_at = response, now
        tracked.request.meta.pop(_NUMBER, None)
        response.meta.pop(_NUMBER, None)
        tracked.note_additions()
        self._by_response[response] = tracked

    def ended(self) -> list[TrackedRequest]:
        """Return the requests whose callback and item pipelines are done, or that were dropped."""
        downloading, scraping = self._engine.downloading, self._engine.scraping
        return [
            x for sent, x in self._sent.items() if sent not in downloading and sent not in scraping
        ]

    def close(self, tracked: TrackedRequest) -> bool:
        """Forget a request, and say whether it was its visit's last."""
        del self._open[tracked.number]
        self._sent.pop(tracked.request, None)
        if tracked.response is not None:
            self._by_response.pop(tracked.response, None)
        self._per_visit[tracked.visit] -= 1
        if self._per_visit[tracked.visit]:
            return False
        del self._per_visit[tracked.visit]
        return True
