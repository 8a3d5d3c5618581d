"""A page's life cycle. Other code decides when a page takes a step, and this says what it does.

Two things vary. The site has a page or not, which only the end of a fetch tells::

    new -> fetched <-> gone

And something leads to it or not, which the links of other pages tell::

    linked -> detached -> unlinked -> kept -> retired, and so gone
                                   -> shelved

A new link takes it back from any of those. A hold may stop a page at any point.
"""

from enum import Enum

import numpy as np

from scrapy_fedfresh.graph.pages import WITHOUT_LINK, Flag, Outcome, PageTable, without
from scrapy_fedfresh.model.columns import Records, Rows


class Step(Enum):
    """The flags that a step sets, and those that it clears."""

    START = Flag.STARTED, 0  # ``Spider.start`` has yielded it
    UNSTART = 0, Flag.STARTED
    SEED = Flag.SEEDED, 0
    DETACH = Flag.DETACHED, 0  # its parent has dropped it
    UNLINK = Flag.UNLINKED, 0  # and no other page leads to it
    RELINK = 0, WITHOUT_LINK
    SHELVE = Flag.SHELVED, 0
    UNSHELVE = 0, Flag.SHELVED
    KEEP = Flag.KEPT, 0  # until it is known whether too many pages would go
    RETIRE = 0, Flag.KEPT
    UNARCHIVE = 0, Flag.ARCHIVED
    HOLD = Flag.HELD, 0
    UNHOLD = 0, Flag.HELD


def advance(pages: PageTable, rows: Rows | int, step: Step) -> None:
    on, off = step.value
    pages.set("flags", rows, without(pages["flags"][rows], off) | on)


def after_fetch(flags: Records, outcome: Records) -> Records:
    """Return the flags that pages have once their fetches have ended so."""
    there = without(flags, Flag.GONE | Flag.REPORTED_GONE)
    gone = without(flags, Flag.FETCHED | Flag.UNDELIVERED | Flag.HAS_ITEMS | Flag.CONTEXT)
    flags = np.where(outcome <= Outcome.UNCHANGED.value, there | Flag.FETCHED, flags)
    flags = np.where(outcome == Outcome.CACHED.value, there, flags)
    return np.where(outcome == Outcome.GONE.value, gone | Flag.GONE, flags)
