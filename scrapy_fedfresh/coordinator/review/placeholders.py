"""The texts that pages show in place of items, such as a captcha or a soft 404.

A placeholder is known by a digest of its words. Rows keep that in the column ``notice``, whose name
is part of the stored format.
"""

import math
from collections import Counter

import numpy as np

from scrapy_fedfresh.coordinator.messages import Doubt, Verdict
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.model.columns import Rows

# This many new pages that all show the same placeholder have met a block page.
LEAST_BLOCKED = 4
# A new page that shows such a placeholder this often is taken as it is.
BLOCKED_VISITS = 3
PATIENCE_S = 2.0
#: Open visits hold their responses, so they are judged early when there are this many.
MOST_OPEN = 100


class Placeholders:
    def __init__(self, frontier: Frontier) -> None:
        self._pages, self._policy = frontier.pages, frontier.policy
        #: By row, the new pages that have given no output.
        self.doubts: dict[int, Doubt] = {}
        self._since = math.inf
        self._known: set[tuple[int, int]] = set()  # each with its host
        self.learn(np.flatnonzero(self._pages["notice"]))

    def learn(self, rows: Rows) -> None:
        if len(rows := rows[self._pages["notice"][rows] > 0]):
            self._known.update(self._pages.take(rows)[["host", "notice"]].tolist())

    def of_host(self, host: int, doubts: dict[int, Doubt]) -> Counter[int]:
        """Count a host's pages by their placeholder, if any of these doubts has one."""
        shown = {row: doubt.placeholder for row, doubt in doubts.items() if doubt.placeholder}
        if not shown:
            return Counter()
        rows = np.flatnonzero(self._pages["notice"])
        rows = rows[self._pages["host"][rows] == host]
        stored = dict(zip(rows.tolist(), self._pages["notice"][rows].tolist(), strict=True))
        return Counter((stored | shown).values())

    def hear(self, row: int, doubt: Doubt, now: float) -> None:
        self.doubts[row], self._since = doubt, min(self._since, now)

    def judge(self, now: float, *, idle: bool) -> list[tuple[Doubt, Verdict]]:
        """A new page with no output has met a block page, if others show the same."""
        if not (idle or now > self._since + PATIENCE_S or len(self.doubts) >= MOST_OPEN):
            return []
        doubts, self.doubts, self._since = self.doubts, {}, math.inf
        shown = {row: (int(self._pages["host"][row]), x.placeholder) for row, x in doubts.items()}
        counts = Counter(shown.values())
        self._known.update(x for x, count in counts.items() if count >= LEAST_BLOCKED)
        verdicts = []
        for row, doubt in doubts.items():
            expired = self._pages["failures"][row] >= BLOCKED_VISITS or self._policy.full
            blocked = shown[row] in self._known and not expired
            verdicts.append((doubt, Verdict.WAIT if blocked else Verdict.CHANGE))
        return verdicts
