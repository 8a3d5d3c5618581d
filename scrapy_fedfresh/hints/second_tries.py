"""A date or a version that a fetch has not borne out gets one more try, in case a cache hid it."""

import numpy as np

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import Outcome
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.model.columns import Bools, Hint, Records, Rows

# A cache repeats its bytes. Where they differ, a source must be right this often.
RELIABLE = 0.8


def unproven(frontier: Frontier, rows: Rows, found: Records, have_same_bytes: Bools) -> Rows:
    """Choose among fetches that have yet to be recorded."""
    pages = frontier.pages
    is_unproven = pages["hint"][rows] & (Hint.MOVED | Hint.SOURCE | Hint.AGAIN) == Hint.MOVED
    is_unproven &= (found["outcome"] == Outcome.UNCHANGED) & found["taught"]
    is_unproven &= pages["reasons"][rows] & Reason.HINT > 0  # it was believed
    if not len(rows := rows[is_unproven]):
        return np.asarray(rows)
    is_reliable = frontier.model.trust.credit(pages.take(rows)).precision >= RELIABLE
    return np.asarray(rows[is_reliable | have_same_bytes[is_unproven]])


def try_again(frontier: Frontier, rows: Rows) -> None:
    frontier.pages.set_bits("hint", rows, Hint.MOVED | Hint.AGAIN)
    frontier.ask(rows, Reason.HINT)
