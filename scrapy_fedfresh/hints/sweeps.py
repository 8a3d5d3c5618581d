"""A change that sweeps a site, such as a sale or a new template, and the pages that it must reach.

There are two signs of one: a page has changed although a trusted hint vouched for it, or far more
of a host's pages have changed than their histories would suggest. A few pages that hints vouch
for are then fetched. Each that has changed too calls several more, so the search goes as far as the
change does. After the second sign, the pages that nothing vouches for are all called.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.hints.interface import Clue, HintKind, Revisit
from scrapy_fedfresh.hints.stored_cards import reasoned_cue
from scrapy_fedfresh.hints.witnesses import likeliest, uncalled
from scrapy_fedfresh.model.columns import Rows

SWEEP_PART = "a change that sweeps the site"
LEAST_SURPRISES, SURPRISING_SHARE = 6, 0.25  # of a host's pages with items
WITNESSES = 2
# The search dies out where fewer than one in so many pages has changed.
FOLLOWERS = 4
# A continuous crawl has no runs, so it counts the surprises within this time.
WINDOW_S = 3600.0

# Pages are alike if they have one host and callback, and the same hint vouches for them.
_Kind = tuple[int, int, int]


class Sweeps(HintKind):
    def __init__(self, frontier: Frontier) -> None:
        self._frontier, self._pages = frontier, frontier.pages
        self._begin(-np.inf)

    def clues(self, revisit: Revisit) -> Iterator[Clue]:
        if not revisit.has_changed:
            return
        if self._frontier.policy.continuous and revisit.at > self._since + WINDOW_S:
            self._begin(revisit.at)
        host = int(self._pages["host"][revisit.row])
        if kind := self._called.pop(revisit.row, None):
            rows = self._next(kind, FOLLOWERS, revisit.at)
            yield Clue(rows, reasoned_cue(host, "sweep"), SWEEP_PART)
            return
        kinds = set(self._kinds_of(np.array([revisit.row])) if revisit.was_vouched_for else ())
        if self._is_sweep(host, revisit.surprise):
            rows = self._on_host(host, revisit.at)
            is_vouched = self._frontier.model.trust.relies_on(self._pages.take(rows))
            kinds |= set(self._kinds_of(rows[is_vouched]))
            callbacks = self._pages["callback"][rows := rows[~is_vouched]]
            for callback in np.unique(callbacks).tolist():
                cue = reasoned_cue(host, f"sweep {callback}")
                yield Clue(rows[callbacks == callback], cue, SWEEP_PART)
        for kind in kinds:  # nothing speaks for a change in these, so they are no clue
            self._frontier.ask(self._next(kind, WITNESSES, revisit.at), Reason.HINT)

    def _begin(self, now: float) -> None:
        self._since = now
        self._surprises: defaultdict[int, float] = defaultdict(float)  # by host
        self._needed: dict[int, float] = {}  # for a sweep, likewise
        self._kinds: dict[_Kind, Rows] = {}  # their pages, the likeliest first
        self._called: dict[int, _Kind] = {}  # the kind of each row that is awaited

    def _is_sweep(self, host: int, surprise: float) -> bool:
        """Count a change, and say whether it is the one that makes a sweep."""
        self._surprises[host] += surprise
        if self._surprises[host] < LEAST_SURPRISES:
            return False
        if host not in self._needed:
            flags = self._pages["flags"][self._pages["host"] == host]
            self._needed[host] = SURPRISING_SHARE * np.count_nonzero(flags & Flag.HAS_ITEMS)
        if is_sweep := self._surprises[host] >= self._needed[host]:
            self._needed[host] = np.inf
        return is_sweep

    def _kinds_of(self, rows: Rows) -> list[_Kind]:
        pages = self._pages.take(rows)
        pages["source"] = np.where(pages["channel"], pages["channel"], pages["source"])
        kinds: list[_Kind] = pages[["host", "callback", "source"]].tolist()
        return kinds

    def _on_host(self, host: int, now: float) -> Rows:
        return uncalled(self._frontier, np.flatnonzero(self._pages["host"] == host), now)

    def _next(self, kind: _Kind, count: int, now: float) -> Rows:
        if kind not in self._kinds:
            rows = self._on_host(kind[0], now)
            rows = rows[[each == kind for each in self._kinds_of(rows)]]
            self._kinds[kind] = likeliest(self._frontier, rows, len(rows))
        chosen: list[int] = []
        while len(chosen) < count and len(self._kinds[kind]):
            rows, self._kinds[kind] = np.split(self._kinds[kind], [count - len(chosen)])
            chosen += uncalled(self._frontier, rows, now).tolist()
        self._called |= dict.fromkeys(chosen, kind)
        return np.array(chosen, np.int64)
