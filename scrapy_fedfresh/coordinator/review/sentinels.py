"""Looks for changes that nothing announces, once a run has fetched all else and before it reuses.

A sentence that many pages share is seen by fetching one of them. And the pages whose text links to
a page that has just gone are called, for as long as that proves right.
"""

import numpy as np

from scrapy_fedfresh.coordinator.review.witnesses import Witnesses
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.graph.pages import Flag, parts
from scrapy_fedfresh.graph.tree import are_in_doubt
from scrapy_fedfresh.hints import dead_links
from scrapy_fedfresh.hints.interface import Clue
from scrapy_fedfresh.hints.shared_blocks import has_sentences
from scrapy_fedfresh.hints.stored_cards import reasoned_cue
from scrapy_fedfresh.hints.witnesses import uncalled
from scrapy_fedfresh.model.columns import NO_ROWS, Rows
from scrapy_fedfresh.model.estimator.precision import CALLING_PRECISION

RESPONSES_PER_READ = 100


class Sentinels:
    def __init__(self, transaction: Transaction, witnesses: Witnesses) -> None:
        self._transaction, self._hints, self._witnesses = transaction, transaction.hints, witnesses
        self._frontier, self._pages = transaction.frontier, transaction.frontier.pages
        self._are_posted = False

    def review(self, now: float, *, may_decide: bool) -> bool:
        if self._are_posted:
            return False
        self._are_posted = True
        has_called = self._frontier.reach.is_on and self._call_linkers(now)
        return self._witnesses.call(self._hints.blocks.sentinels(now), now) or has_called

    def _call_linkers(self, now: float) -> bool:
        pages, began_at = self._pages, self._frontier.ancestors.began_at
        flags = pages["flags"]
        is_missing = (pages["misses"] == 1) & (pages["retry_at"] >= began_at)
        dead = np.flatnonzero(is_missing | are_in_doubt(flags) & (flags & Flag.HAS_ITEMS > 0))
        has_called = False
        for host in np.unique(hosts := pages["host"][dead]).tolist():
            cue = reasoned_cue(host, "dead link")
            if self._frontier.model.trust.cues.precision(cue, host) >= CALLING_PRECISION:
                rows = self._linkers(dead[hosts == host], host, now)
                self._hints.follow(Clue(rows, cue, dead_links.DEAD_LINK_PART))
                has_called |= len(rows) > 0
        self._transaction.follow_hints()
        return has_called

    def _linkers(self, dead: Rows, host: int, now: float) -> Rows:
        pages, store = self._pages, self._transaction.store
        rows = uncalled(self._frontier, np.flatnonzero(pages["host"] == host), now)
        if len(rows) > dead_links.MOST_SEARCHED or len(dead) > dead_links.MOST_DEAD:
            return NO_ROWS
        found = store.find(pages["key"][dead].tolist()).values()
        if not (ends := dead_links.link_ends(detail.url for _, detail in found)):
            return NO_ROWS
        keys: list[int] = []
        for part in parts(len(rows), RESPONSES_PER_READ):
            records = self._transaction.records(pages["key"][rows[part]].tolist())
            prose = {key: x.responses for key, x in records if has_sentences(x.blocks)}
            stored = self._transaction.responses.get(prose).items()
            keys += [key for key, data in stored if dead_links.links_in_text(data, ends)]
        return pages.rows(keys if len(keys) <= dead_links.MOST_LINKERS else [])
