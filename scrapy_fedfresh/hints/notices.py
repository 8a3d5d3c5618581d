"""What other members of a federation have found of the pages here, and what to tell them.

A notice says that a page changed, did not change, or went, between two fetches by some member.
It only moves the odds that the planner goes by: it adds no page, removes none and sets no value.
Time that no notice covers stays in doubt, so one that is lost or repeated does no harm.
"""

from collections import deque
from enum import IntEnum
from itertools import compress
from typing import NamedTuple

import numpy as np

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import Flag, Outcome, is_stored
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.hints.interface import Fetches, HintKind
from scrapy_fedfresh.model.columns import Bools, Records, Rows
from scrapy_fedfresh.model.estimator.evidence import Groups
from scrapy_fedfresh.model.estimator.notices import NOTICED

NOTICE = np.dtype(
    [("key", "<i8"), ("host", "<u4"), ("word", "u1"), ("since", "<f8"), ("until", "<f8")]
)
# A change that is less likely than this to have come after the last fetch is taken to be known.
LEAST_ALARM = 0.1
# Batches of findings beyond this many are forgotten, as when Redis is away.
MOST_WAITING = 4096


class Word(IntEnum):
    """What a notice says. The numbers are part of the protocol."""

    NOTHING = 0  # it is padding
    SEEN = 1  # the page is one of those that a member crawls
    UNCHANGED = 2
    CHANGED = 3
    GONE = 4


class Delivery(NamedTuple):
    notices: Records
    members: int  # the others who have lately crawled some of the same pages


class Notices(HintKind):
    """Another thread may take from ``outbox``, add to ``inbox`` and set ``is_awaited``."""

    def __init__(self, frontier: Frontier) -> None:
        self._frontier, self._pages = frontier, frontier.pages
        self._trust = frontier.model.trust.notices
        #: The hosts whose pages may be told of, and those that may show us what others do not see.
        self.public: set[int] = set()
        self.private: set[int] = set()
        self._heard_of: set[int] = set()  # hosts
        self.outbox: deque[Records] = deque(maxlen=MOST_WAITING)
        self.inbox: deque[Delivery] = deque()
        #: Revisits should wait, since the first delivery is on its way.
        self.is_awaited = False
        self.spared = 0.0  # fetches, by an estimate
        self.learned = 0  # changes that a notice has led to
        self._busy = np.empty(0, NOTICE)  # of pages that are being fetched
        self._bytes = Groups([("same", "<i4"), ("other", "<i4")])  # of unchanged pages, by host

    def before(self, fetches: Fetches) -> None:
        pages, found = fetches.pages, fetches.found
        if not self.public:
            return
        changed = found["taught"] & (found["outcome"] == Outcome.CHANGED)
        gone = (found["outcome"] == Outcome.GONE) & (pages["flags"] & Flag.FETCHED > 0)
        unchanged = fetches.are_revisits & found["taught"] & ~changed
        was_told = self._trust.chance(pages) > 0
        self.learned += int(np.count_nonzero(was_told & (changed | gone)))
        edited = self._are_edited(fetches, unchanged)
        notices = np.zeros(len(pages), NOTICE)
        notices[["key", "host", "since"]] = pages[["key", "host", "fetched_at"]]
        notices["until"] = found["at"]
        # An echo of a notice would call the page a second time.
        notices["word"] = np.select(
            [gone & ~was_told, (changed | edited) & ~was_told, unchanged & ~edited],
            [Word.GONE, Word.CHANGED, Word.UNCHANGED],
            Word.SEEN * (found["outcome"] <= Outcome.UNCHANGED),
        )
        is_public = [host in self.public for host in pages["host"].tolist()]
        self.outbox.append(notices[(notices["word"] > 0) & is_public])

    def after(self, rows: Rows) -> None:
        if len(self._busy):
            notices, self._busy = self._busy, self._busy[:0]
            self._apply(notices)

    def catch_up(self, now: float) -> None:
        """Take in what has been delivered."""
        frontier = self._frontier
        while self.inbox:
            notices, members = self.inbox.popleft()
            frontier.scorer.has_notices = True
            if len(rows := self._apply(notices)):
                frontier.pacer.duty += len(rows) / max(members, 1)
                frontier.planner.hear_of_news(rows, now)
        # A run reads its notices before it logs in.
        if hosts := [host for host in self._heard_of if host in self.private]:
            self._heard_of.difference_update(hosts)
            rows = np.flatnonzero(np.isin(self._pages["host"], hosts))
            for column in NOTICED:
                self._pages.set(column, rows, 0)

    def _are_edited(self, fetches: Fetches, unchanged: Bools) -> Bools:
        """Say which pages have changed in what only another spider may take.

        Their bytes show that, unless most of the host's pages differ at every fetch.
        """
        findings = (visit.findings for visit in compress(fetches.visits, unchanged))
        differs = np.array([bool(x and not x.has_same_bytes) for x in findings], bool)
        places = self._bytes.index(fetches.pages["host"][unchanged])
        self._bytes.add("same", places, ~differs)
        self._bytes.add("other", places, differs)
        edited = unchanged.copy()
        edited[unchanged] = differs & (self._bytes["same"][places] > self._bytes["other"][places])
        return edited

    def _apply(self, notices: Records) -> Rows:
        """Return the pages of which there was news, unless they were due anyway."""
        rows = self._pages.find_all(notices["key"].copy())
        notices, rows = notices[rows >= 0], rows[rows >= 0]
        # A row that is out for a fetch would be overwritten.
        busy = self._frontier.is_busy(rows)
        self._busy = np.append(self._busy, notices[busy])[-MOST_WAITING:]
        is_news = ~busy & is_stored(self._pages["flags"][rows])
        is_news &= notices["until"] > self._pages["fetched_at"][rows]
        is_news &= notices["host"] == self._pages["host"][rows]
        rows, places = np.unique(rows[is_news], return_inverse=True)
        old = self._pages.take(rows)
        new = noticed(old, places, notices[is_news])
        differs = new[NOTICED] != old[NOTICED]
        rows, old, new = rows[differs], old[differs], new[differs]
        self._pages.put(rows, new)
        self._heard_of.update(new["host"].tolist())
        if not self._frontier.policy.budget:  # or else the planner knows what it can afford
            self._frontier.ask(rows[self._trust.chance(new) > 0], Reason.HINT)
        is_free = old["reasons"] == 0
        gained_s = self._trust.silent_s(new) - self._trust.silent_s(old)
        self.spared += float(np.minimum(gained_s / self._frontier.model.scale_s, 1) @ is_free)
        return np.asarray(rows[is_free])


def noticed(pages: Records, places: Rows, notices: Records) -> Records:
    """Return pages as they are after notices, each of which is about the page in its place."""
    pages, fetched_at = pages.copy(), pages["fetched_at"][places]
    from_s, to_s = np.maximum(notices["since"] - fetched_at, 0), notices["until"] - fetched_at
    # The last change that a fetch here has found may be the very one that a notice tells of.
    earlier_s = np.maximum(pages["changed_at"][places] - notices["since"], 0)
    is_later = to_s / (to_s + earlier_s * (notices["word"] == Word.CHANGED))
    is_alarm = (notices["word"] != Word.UNCHANGED) & (is_later >= LEAST_ALARM)
    np.maximum.at(pages["alarm"], places, (255 * is_later * is_alarm).astype(np.uint8))

    is_quiet = notices["word"] == Word.UNCHANGED
    order = np.flatnonzero(is_quiet)[np.lexsort((from_s[is_quiet], places[is_quiet]))]
    places, from_s, to_s = places[order], from_s[order], to_s[order].astype(np.float32)
    # With each page's stretches on a part of one line, a running maximum finds their overlaps.
    offset_s = places * float(to_s.max(initial=0))
    reached_s = np.append(0, np.maximum.accumulate(offset_s + to_s)[:-1]) - offset_s
    from_s = np.maximum(from_s, reached_s)
    in_all_s, beyond_s = (
        np.bincount(places, np.maximum(to_s - start_s, 0), len(pages))
        for start_s in (from_s, np.maximum(from_s, pages["told_s"][places]))
    )
    # Where the gaps in earlier notices lie is not kept, so each of these is a lower bound.
    pages["quiet_s"] = np.maximum(pages["quiet_s"] + beyond_s, in_all_s)
    np.maximum.at(pages["told_s"], places, to_s)
    return pages
