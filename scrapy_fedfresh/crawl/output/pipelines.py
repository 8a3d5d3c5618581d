"""What the item pipelines may still owe: the items that they dropped, and those that they hold."""

import struct
from collections.abc import Callable, Sequence
from traceback import walk_tb
from weakref import WeakKeyDictionary

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.utils.python import global_object_name

from scrapy_fedfresh.coordinator.messages import Report, Result
from scrapy_fedfresh.crawl.batcher import Batcher
from scrapy_fedfresh.crawl.log import Warnings
from scrapy_fedfresh.crawl.scrapy_internals import item_pipelines
from scrapy_fedfresh.crawl.tracker import Tracker
from scrapy_fedfresh.crawl.visit import State, Visit
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.graph.pages import RUN

_DIGEST = struct.Struct("<q")


def dropped_before(visit: Visit) -> set[int]:
    """Return the digests of the page's items that are to be offered again."""
    dropped = visit.lease.record.dropped if visit.lease else b""
    return {digest for (digest,) in _DIGEST.iter_unpack(dropped)}


class Pipelines:
    """A pipeline with ``close_spider`` may buffer, so its items are not safe before that."""

    def __init__(self, crawler: Crawler, policy: Policy, tracker: Tracker, warnings: Warnings):
        self._crawler = crawler
        self._policy = policy
        self._tracker = tracker
        self._warnings = warnings
        self._pipelines: Sequence[object] = ()
        self._may_buffer = False
        #: The pages whose items may be in a buffer.
        self.buffered: set[int] = set()
        # Each item by its id, which keeping the item keeps from any other.
        self._offered: WeakKeyDictionary[Visit, dict[int, tuple[object, int]]] = WeakKeyDictionary()
        self._dropped: WeakKeyDictionary[Visit, set[int]] = WeakKeyDictionary()

    def open(self) -> None:
        self._pipelines = item_pipelines(self._crawler)
        closing = any(hasattr(pipeline, "close_spider") for pipeline in self._pipelines)
        self._may_buffer = closing and self._policy.whole  # it would cost other runs a fetch
        self._crawler.signals.connect(self._item_dropped, signals.item_dropped)

    def offer(self, visit: Visit, items: list[object], emitted: list[bool]) -> None:
        """Note the comparison's latest items that go on to the pipelines."""
        if not (self._pipelines and any(emitted)):
            return
        assert visit.comparison is not None
        offered = self._offered.setdefault(visit, {})
        for item, digests, goes in zip(
            items, visit.comparison.latest_digests(), emitted, strict=True
        ):
            if goes and digests:
                offered[id(item)] = item, digests[0]
        if self._may_buffer:
            self.buffered.add(visit.key)

    def add_to(self, result: Result, visit: Visit, state: State) -> None:
        if state is State.PARSING:
            dropped = self._dropped.get(visit, set())
            if visit.key == RUN and result.incomplete:  # it may have yet to offer the others
                dropped = dropped | dropped_before(visit)
            result.record.dropped = b"".join(map(_DIGEST.pack, dropped))

    def dropped(self, visit: Visit) -> int:
        return len(self._dropped.get(visit, ()))

    def report(self, report: Report, save: bool) -> None:
        if report.delivered and self.buffered:
            report.delivered = [key for key in report.delivered if key not in self.buffered]

    async def closed(self, batcher: Batcher, awaits_feed: Callable[[int], bool]) -> None:
        """Call this when the pipelines and the feeds have been closed."""
        buffered, self.buffered = self.buffered, set()
        batcher.report.delivered += (key for key in buffered if not awaits_feed(key))

    def _item_dropped(self, item: object, response: object, exception: BaseException) -> None:
        visit, tracked = self._tracker.owner_of(response), self._tracker.of_response(response)
        if not (visit and (offered := self._offered.get(visit, {}).get(id(item)))):
            return
        digest = offered[1]
        self._dropped.setdefault(visit, set()).add(digest)
        is_revisited = visit.is_revisit and visit.lease is not None and not visit.lease.whole
        may_hide_change = self._policy.continuous and is_revisited and visit.key != RUN
        if tracked and may_hide_change and digest not in dropped_before(visit):
            self._warnings.once(
                f"{self._raiser(exception)} has dropped an item that changed. If it drops the keys "
                "that it has seen, it hides every change in a continuous crawl: the items are "
                "offered again by later visits, and when the crawl is next started",
                tracked.request.url,
            )

    def _raiser(self, exception: BaseException) -> str:
        owners = [frame.f_locals.get("self") for frame, _ in walk_tb(exception.__traceback__)]
        pipeline = next((x for x in self._pipelines if any(x is owner for owner in owners)), None)
        return "A pipeline" if pipeline is None else global_object_name(type(pipeline))
