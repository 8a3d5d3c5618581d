"""Follows each item through the pipelines, to tell the dataset what its page now yields."""

from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from msgspec.structs import replace
from scrapy.crawler import Crawler
from scrapy.exceptions import DropItem

from scrapy_fedfresh import signals
from scrapy_fedfresh.coordinator.coordinator import Coordinator
from scrapy_fedfresh.coordinator.messages import Lease, Reply, Report, Result
from scrapy_fedfresh.crawl.batcher import Batcher
from scrapy_fedfresh.crawl.log import Warnings
from scrapy_fedfresh.crawl.output.pipelines import dropped_before
from scrapy_fedfresh.crawl.scrapy_internals import has_receivers, wrap_pipelines
from scrapy_fedfresh.crawl.visit import State, Visit
from scrapy_fedfresh.dataset import keys, values
from scrapy_fedfresh.dataset.claims import (
    DISCARDED,
    KEYLESS,
    Claim,
    Lookup,
    PageClaims,
    pack_claims,
    unpack_claims,
)
from scrapy_fedfresh.dataset.options import KeySetting
from scrapy_fedfresh.graph.pages import RUN, Flag, Outcome
from scrapy_fedfresh.masking import masked
from scrapy_fedfresh.storage.items import entry_id

# The signal and the stat of each kind of event.
_OPS = {
    "add": (signals.item_added, "fedfresh/items/added"),
    "change": (signals.item_changed, "fedfresh/items/changed"),
    "remove": (signals.item_removed, "fedfresh/items/removed"),
}
_DIFFERENT = (
    "Different items have the key %r. All are emitted, and the dataset keeps one of them. "
    "Add the field that tells them apart to FEDFRESH_ITEM_KEY"
)


@dataclass(slots=True)
class _Page:
    earlier: dict[int, int]  # the entry of each digest, as far as the dataset has them
    claims: list[Claim] = field(default_factory=list)


@dataclass(eq=False)
class ItemTracker:
    _crawler: Crawler
    _key: KeySetting
    _coordinator: Coordinator
    _batcher: Batcher
    _warnings: Warnings

    def __post_init__(self) -> None:
        self._pages: WeakKeyDictionary[Visit, _Page] = WeakKeyDictionary()
        # By the id of an item, which is kept so that no other gets it.
        self._emitted: defaultdict[int, deque[tuple[object, Claim, Lease]]] = defaultdict(deque)
        pages, items = self._coordinator.pages, self._coordinator.items
        owed = (pages["flags"] & Flag.UNDELIVERED > 0) & (pages["failures"] < 3)
        # After a crash, users may lack an item that the dataset has, wherever it is by now.
        self._may_look_up = not np.any(owed)
        self._has_items = items is not None and items.writer.head.items > 0

    @property
    def looks_up(self) -> bool:
        """Whether a page may yield an item that users have from another. Not on a first crawl."""
        return self._may_look_up and self._has_items

    def open(self) -> None:
        wrap_pipelines(self._crawler, self._process)

    async def recognise(self, visit: Visit, is_new: list[bool]) -> list[Claim]:
        """Say what the dataset knows of each item in the comparison's latest batch."""
        assert visit.lease is not None
        assert visit.comparison is not None
        if (page := self._pages.get(visit)) is None:
            known = unpack_claims(visit.lease.record.items) if visit.had(Flag.INDEXED) else []
            dropped = dropped_before(visit)
            page = self._pages[visit] = _Page({x: entry for x, entry in known if x not in dropped})
        self._has_items |= visit.is_revisit and visit.key != RUN
        claims = []
        for new, digests in zip(is_new, visit.comparison.latest_digests(), strict=True):
            was = 0 if new else next((x for x in digests if x in page.earlier), 0)
            entry = page.earlier[was] if was else KEYLESS
            claims.append(Claim(digests[0] if digests else 0, entry, was))
        unknown = [x for x in claims if x.digest and not x.was and x.digest not in page.earlier]
        # ``Spider.start`` gives one item at a time, and each would wait for an exchange.
        if unknown and self.looks_up and visit.key != RUN:
            self._batcher.report.lookups.append(lookup := Lookup([x.digest for x in unknown]))
            await self._batcher.committed()
            for claim in unknown:
                if claim.digest in lookup.entries:
                    claim.entry, claim.was = lookup.entries[claim.digest], claim.digest
        page.claims += claims
        return claims

    def follow(self, visit: Visit, item: object, claim: Claim) -> None:
        """Note that an item is on its way to the pipelines."""
        assert visit.lease is not None
        self._emitted[id(item)].append((item, claim, visit.lease))

    def add_to(self, result: Result, visit: Visit, state: State) -> None:
        """Add to a result the claims that differ from the stored ones."""
        lease, page = visit.lease, self._pages.get(visit)
        assert lease is not None
        is_whole = result.outcome == Outcome.GONE or state is State.PARSING
        if not (is_whole or (page and visit.emitted)):
            return
        before = unpack_claims(lease.record.items)
        # The others have not come out of the pipelines.
        claims = [x for x in page.claims if x.was or x.item_class] if page else []
        if result.outcome == Outcome.GONE:
            claims = []
        elif not is_whole or result.incomplete:  # it says nothing of the items that it lacks
            seen = {claim.entry for claim in claims}
            kept = before if visit.had(Flag.INDEXED) else []
            claims += [Claim(digest, entry, digest) for digest, entry in kept if entry not in seen]
        if result.record is lease.record:
            result.record = replace(lease.record)
        after = [(claim.digest, claim.entry) for claim in claims]
        result.record.items = pack_claims(after)
        result.set_flags |= Flag.INDEXED * (is_whole or not visit.is_revisit)
        result.items = _news(lease, result.at, claims, before, after)
        if result.items and (found := result.findings) and found.item and found.keeps_text:
            result.items.shifts = False  # it is the same item, under a new key
        if result.items and claims and visit.comparison and visit.comparison.are_sections:
            result.items.shifts = False  # a new section pushes none on to another page

    def report(self, report: Report, save: bool) -> None:
        self._batcher.wants_events = any(has_receivers(self._crawler, x) for x, _ in _OPS.values())

    def hear(self, reply: Reply) -> None:
        stats = self._crawler.stats
        for key, urls in reply.items.conflicts.items():
            stats.inc_value("fedfresh/items/conflicts")
            self._warnings.once(
                _DIFFERENT % key, " and ".join(dict.fromkeys(urls[:2])), topic="key"
            )
        for op, count in reply.items.counts.items():
            stats.inc_value(_OPS[op][1], count)
        for event in reply.items.events:
            self._crawler.signals.send_catch_log(
                _OPS[event.op][0],
                key=event.key,
                before=event.before and values.unpack(event.before),
                after=event.after and values.unpack(event.after),
                url=event.url,
                spider=self._crawler.spider,
            )

    async def _process(self, item: Any, process: Callable[[Any], Awaitable[Any]]) -> Any:
        if (waiting := self._emitted.get(id(item))) is None:
            return await process(item)
        _, claim, lease = waiting.popleft()
        if not waiting:
            del self._emitted[id(item)]
        try:
            output = await process(item)
        except DropItem:
            # A pipeline that drops repeats has passed this one earlier in the run.
            if not (claim.was and lease.repeated):
                self._identify(claim, item, type(item))
                claim.entry = claim.entry or DISCARDED
            raise
        fields = self._identify(claim, output, type(item))
        if claim.key:
            claim.value, claim.fields = values.pack(fields), tuple(fields)
        else:
            self._crawler.stats.inc_value("fedfresh/items/without_key")
            self._warnings.once(
                f"An item of type {type(output).__name__} lacks its key, which FEDFRESH_ITEM_KEY "
                f"gives as {keys.describe(self._key)}. It is emitted, but is not in the dataset",
                lease.url,
                topic="keyless",
            )
        return output

    def _identify(self, claim: Claim, item: object, yielded: type) -> values.Fields:
        fields: values.Fields = {}
        with suppress(ValueError):
            fields = values.fields_of(item)
        kind = type(item)
        claim.key = keys.key_of(self._key, fields, kind, yielded) or ""
        claim.entry = entry_id(claim.key) if claim.key else KEYLESS
        claim.was, claim.item_class = 0, f"{kind.__module__}:{kind.__qualname__}"
        return fields


def _news(
    lease: Lease,
    at: float,
    claims: list[Claim],
    before: list[tuple[int, int]],
    after: list[tuple[int, int]],
) -> PageClaims | None:
    known = before if lease.flags & Flag.INDEXED else []
    touched = {entry for _, entry in set(known).symmetric_difference(after)}
    touched.update(claim.entry for claim in claims if not claim.was)
    had, has = (Counter(entry for _, entry in each) for each in (before, after))
    touched.update(had.keys() - has.keys())
    news: dict[int, list[Claim]] = {entry: [] for entry in touched - {KEYLESS, DISCARDED}}
    for claim in claims:
        if claim.entry in news:
            news[claim.entry].append(claim)
    more_keyless = has[KEYLESS] - had[KEYLESS] * bool(known)
    if not (news or more_keyless):
        return None
    url = masked(lease.url)
    return PageClaims(lease.key, url, at, news, more_keyless, bool(has.keys() - had.keys()))
