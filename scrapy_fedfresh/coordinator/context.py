"""Finds the context pages, from what their visits did to the cookies and the spider.

An effect that most pages without children have too, such as a tracking cookie or a list of the
URLs seen, is noise: no page can be relying on its parent for it.
"""

import numpy as np

from scrapy_fedfresh.coordinator.messages import Code, Effects, Result
from scrapy_fedfresh.frontier.ancestors import Mark
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import START, Flag
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.graph.tree import with_descendants
from scrapy_fedfresh.model.columns import Rows
from scrapy_fedfresh.storage.base import Batch, Store
from scrapy_fedfresh.storage.schema import CONTEXT, ContextEvidence, ShardSettings

# Counts are halved here, so that they follow a site that changes.
MOST_LEAVES = 200
# The last page of a chain may complete what all the others began, so one is no evidence.
LEAST_LEAVES = 3


class ContextFinder:
    def __init__(self, store: Store, frontier: Frontier) -> None:
        self._pages = frontier.pages
        self._frontier, self._ancestors = frontier, frontier.ancestors
        self._evidence = CONTEXT.read(store) or ContextEvidence()
        self._unsaved = self._is_new = False
        self._marked: dict[int, frozenset[str]] = {}  # rows that are context pages by these alone
        self._changed: list[int] = []
        #: Any thread may read this.
        self.noise = self._noise()

    def begin(self, code: Code) -> None:
        before = self._evidence
        self.doubt(np.arange(len(self._pages), dtype=np.uint32), before, code)
        stored = before.code, before.scope, before.pipelines
        if stored != (code.spider, code.scope, code.pipelines):
            self._unsaved = self._is_new = True
        if before.code != code.spider:
            self._evidence, self.noise = ContextEvidence(code.spider), frozenset()
        self._evidence.scope, self._evidence.pipelines = code.scope, code.pipelines

    def doubt(self, rows: Rows, before: ContextEvidence | ShardSettings, code: Code) -> None:
        """Mark what a change of the code, or of the scope, puts in doubt for these pages."""
        pages, frontier = self._pages, self._frontier
        stored = rows[pages["flags"][rows] & Flag.FETCHED > 0]
        if before.scope not in (None, code.scope):  # any page may now have other links
            pages.set_bits("flags", stored, Flag.REPARSE)
        if None not in (before.pipelines, code.pipelines) and before.pipelines != code.pipelines:
            with_items = stored[pages["flags"][stored] & Flag.HAS_ITEMS > 0]
            pages.set_bits("flags", with_items, Flag.UNDELIVERED)
            frontier.ask(with_items, Reason.RESEND)
        if before.code != code.spider and code.needs_context:  # any parent may be a context page
            parents = pages.find_all(np.unique(pages["parent"][rows]))
            parents = parents[parents >= 0]
            parents = parents[pages["flags"][parents] & Flag.CONTEXT == 0]
            pages.set_bits("flags", parents, Flag.CONTEXT)
            self._ancestors.reconsider()

    def alters_spider(self, result: Result) -> bool:
        """Say whether a visit may have changed what the spider makes of the pages under it."""
        effects = result.effects
        if not (effects and effects.differs and effects.leads):
            return False
        return any(name.startswith("attribute") for name in effects.names - self.noise)

    def note_altered(self, row: int) -> None:
        """Take in that another worker's visit has done so."""
        self._changed.append(row)

    def note(self, row: int, result: Result, effects: Effects) -> None:
        """Take in a visit whose callback has run. The row has the result's flags already."""
        page, evidence = self._pages.peek(result.key), self._evidence
        flags, is_start = int(page["flags"]), page["parent"] == START
        # A start page without items or children can only be there for its effects.
        prepares = effects.leads or (is_start and not flags & Flag.HAS_ITEMS)
        if not prepares or (flags & Flag.HAS_ITEMS and not (effects.has_child or is_start)):
            self._count_leaf(effects.names | effects.counters)
        names = effects.names if prepares else frozenset()
        if prepares and page["callback"]:
            callback = str(page["callback"])
            # Where each list page sets an attribute unless it is set, only the first shows that.
            own = [name for name in names - self.noise if name.startswith("attribute")]
            if own and not is_start and callback not in evidence.callbacks:
                evidence.callbacks[callback], self._unsaved = min(own), True
            if callback in evidence.callbacks:
                names |= {evidence.callbacks[callback]}

        telling = names - self.noise
        if telling:
            self._marked[row] = names | self._marked.get(row, names)
            page["flags"] = flags | Flag.CONTEXT
        elif flags & Flag.CONTEXT and not self._ancestors.has(row, Mark.RAN):
            page["flags"] = flags & ~Flag.CONTEXT  # a second run would find its work done
        if effects.differs and any(name.startswith("attribute") for name in telling):
            self._changed.append(row)

    def settle(self, batch: Batch, *, save: bool) -> None:
        if self._changed:
            # The spider may make other items of the same bytes.
            chosen = np.zeros(len(self._pages), bool)
            chosen[self._changed], self._changed = True, []
            stored = self._pages["flags"] & (Flag.FETCHED | Flag.REPARSE) == Flag.FETCHED
            rows = np.flatnonzero(with_descendants(self._pages, chosen) & stored & ~chosen)
            self._pages.set_bits("flags", rows, Flag.REPARSE)
        if self._unsaved and (save or self._is_new):
            CONTEXT.put(batch.documents, self._evidence)
            self._unsaved = self._is_new = False

    def _count_leaf(self, names: frozenset[str]) -> None:
        evidence = self._evidence
        evidence.leaves += 1
        for name in names:
            evidence.counts[name] = evidence.counts.get(name, 0) + 1
        if evidence.leaves >= MOST_LEAVES:
            evidence.leaves //= 2
            evidence.counts = {name: n // 2 for name, n in evidence.counts.items() if n > 1}
        self._unsaved = True
        if evidence.counts and (noise := self._noise()) != self.noise:
            self.noise = noise
            rows = np.fromiter(self._marked, np.int64)
            quiet = np.fromiter((x <= noise for x in self._marked.values()), bool, len(rows))
            self._pages.set_bits("flags", rows[quiet], off=Flag.CONTEXT)
            self._pages.set_bits("flags", rows[~quiet], Flag.CONTEXT)
            self._ancestors.reconsider()

    def _noise(self) -> frozenset[str]:
        leaves = self._evidence.leaves
        return frozenset(
            name
            for name, count in self._evidence.counts.items()
            if 2 * count > leaves and (count >= LEAST_LEAVES or name.startswith("cookie"))
        )
