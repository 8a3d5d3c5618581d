"""What hints say of one page, and when it is read for the hints that it gives."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from scrapy_fedfresh.frontier.queues import PageStates
from scrapy_fedfresh.frontier.scoring import Scorer
from scrapy_fedfresh.graph.pages import PageTable
from scrapy_fedfresh.hints.dead_links import DEAD_LINK_PART
from scrapy_fedfresh.hints.shared_blocks import BLOCK_PART
from scrapy_fedfresh.hints.stored_cards import split_name, unpack
from scrapy_fedfresh.hints.subpages import SUBPAGE_PART
from scrapy_fedfresh.hints.sweeps import SWEEP_PART
from scrapy_fedfresh.model.columns import Hint, Records, source_id
from scrapy_fedfresh.model.estimator.notices import are_noticed
from scrapy_fedfresh.model.estimator.precision import CALLING_PRECISION
from scrapy_fedfresh.storage.base import Store, Table
from scrapy_fedfresh.storage.old_sources import stored_sources

_NEWS = {
    SUBPAGE_PART: "the page above it has changed",
    BLOCK_PART: "another page has lost text that it holds",
    DEAD_LINK_PART: "its text links to a page that has gone",
    SWEEP_PART: "a change is sweeping its site",
}


class MovedPart(NamedTuple):
    name: str
    believed: bool
    precision: float


class ListPlan(NamedTuple):
    pages: int  # that it vouches for
    polled: bool  # it is read for its cards, rather than revisited as any page is
    quiet: bool
    due_at: float


class Told(NamedTuple):
    """What other members' notices have said of a page since its last fetch."""

    changed: bool  # or gone
    chance: float  # that this is so, as far as notices are believed
    unchanged_until: float  # or 0
    quiet_s: float  # the part of the time until then that they cover
    coverage: float  # the share of changes that such notices rule out

    @property
    def is_believed(self) -> bool:
        return self.chance > 0


@dataclass
class PageHints:
    """Every row is read only for a list, or to find a source that is not the page's parent."""

    _store: Store
    _scorer: Scorer
    _page: Records
    _now: float

    @cached_property
    def voucher(self) -> tuple[float, str] | None:
        """The last reading and the URL of the list, sitemap or feed that vouches for the page."""
        if not self._page["hint"] & Hint.VOUCHED:
            return None
        keys = np.array([self._page["parent"]])
        if source_id(keys)[0] != self._page["source"]:
            for source in stored_sources(self._store):
                if source.is_used and source_id(np.array([source.key])) == self._page["source"]:
                    return source.read_at, source.url
            chunks = (
                x["key"][source_id(x["key"]) == self._page["source"]] for x in self._store.pages()
            )
            keys = np.concatenate([keys[:0], *chunks])
        for (row,), detail in self._store.find(keys.tolist()).values():
            if row["hint"] & (Hint.SOURCE | Hint.LIST):
                return float(row["fetched_at"]), detail.url
        return None

    @cached_property
    def moved(self) -> list[MovedPart]:
        """The parts of its cards that have moved since its last fetch, the most telling first."""
        key, host = int(self._page["key"]), int(self._page["host"])
        if not self._page["hint"] & Hint.CARDED:
            return []
        parts = {}
        for card in unpack(self._store.cells(Table.CARDS, [key]).get(key)):
            for cue, name in card.moved.items():
                precision = self._scorer.model.trust.cues.precision(cue, host)
                _, part = split_name(name, host, card.channel)
                parts[cue] = MovedPart(part, precision >= CALLING_PRECISION, precision)
        return sorted(parts.values(), key=lambda part: -part.precision)

    @cached_property
    def told(self) -> Told | None:
        page, trust = self._page, self._scorer.model.trust.notices
        if not are_noticed(pages := np.atleast_1d(page)):
            return None
        return Told(
            bool(page["alarm"]),
            float(trust.chance(pages)[0]),
            float(page["told_s"] and page["fetched_at"] + page["told_s"]),
            float(page["quiet_s"]),
            float(trust.coverage(pages)[0]),
        )

    @property
    def news(self) -> str | None:
        """Say what tells of a change in the page, unless nothing does."""
        if self._page["hint"] & Hint.MOVED:
            return "its sitemap, feed or listing tells of a change"
        if not (believed := [part.name for part in self.moved if part.believed]):
            return None
        return _NEWS.get(believed[0], "its card on a list has changed")

    @cached_property
    def as_list(self) -> ListPlan | None:
        """Schedule all lists as a crawl would, since they share their evidence and their reads."""
        if self._page["hint"] & (Hint.LIST | Hint.SOURCE) != Hint.LIST:
            return None
        scorer = Scorer(self._scorer.policy, table := PageTable(), self._scorer.model)
        scorer.run_gap_s = self._scorer.run_gap_s
        for pages in self._store.pages():
            pages["rule"][pages["rule"] > len(scorer.policy.rules)] = 0
            table.append(pages, indexed=False)
        if not len(rows := np.flatnonzero(table["key"] == self._page["key"])):
            return None  # a running crawl has just dropped it
        states = PageStates(scorer)
        states.grow(len(table))
        states.note_sources(table.take(np.flatnonzero(table["hint"] & Hint.LIST)))
        states.repace(self._now)
        due_at = float(states.due_at(rows)[0])
        next_run_at = float(self._page["fetched_at"]) + scorer.run_gap_s
        shown = (table["source"] == source_id(table["key"][rows])) & (table["channel"] > 0)
        return ListPlan(
            int(np.sum(shown & (table["hint"] & Hint.LIST == 0))),
            bool(states.are_polled(rows)[0]),
            not scorer.policy.continuous and scorer.run_gap_s > 0 and due_at > next_run_at,
            due_at,
        )
