"""A date or a version that a fetch has not borne out gets one more try, in case a cache hid it."""

import numpy as np

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import Outcome
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.hints.interface import Fetches, HintKind
from scrapy_fedfresh.model.columns import NO_ROWS, Hint, Rows

# A cache repeats its bytes. Where they differ, a source must be right this often.
RELIABLE = 0.8


class SecondTries(HintKind):
    def __init__(self, frontier: Frontier) -> None:
        self._frontier = frontier
        self._unproven = NO_ROWS

    def before(self, fetches: Fetches) -> None:
        rows, pages, found, visits, _ = fetches
        is_unproven = pages["hint"] & (Hint.MOVED | Hint.SOURCE | Hint.AGAIN) == Hint.MOVED
        is_unproven &= (found["outcome"] == Outcome.UNCHANGED) & found["taught"]
        is_unproven &= pages["reasons"] & Reason.HINT > 0  # it was believed
        if is_unproven.any():
            is_reliable = self._frontier.model.trust.credit(pages).precision >= RELIABLE
            is_repeat = np.array([bool(x.findings and x.findings.has_same_bytes) for x in visits])
            self._unproven = rows[is_unproven & (is_reliable | is_repeat)]

    def after(self, rows: Rows) -> None:
        if len(self._unproven):
            self._frontier.pages.set_bits("hint", self._unproven, Hint.MOVED | Hint.AGAIN)
            self._frontier.ask(self._unproven, Reason.HINT)
            self._unproven = NO_ROWS
