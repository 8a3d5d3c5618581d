"""Several members of a federation on one site, who pass notices through a board in memory."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from scrapy_fedfresh.federation.board import MemoryBoard
from scrapy_fedfresh.federation.crypto import KEY_BYTES
from scrapy_fedfresh.federation.notices.courier import Courier
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import Outcome, place
from scrapy_fedfresh.hints.interface import Fetches
from scrapy_fedfresh.hints.notices import Notices, Word
from scrapy_fedfresh.lab.node import FIRST_KEY, SHORTEST_STEP_S, Node, Visit, observations
from scrapy_fedfresh.lab.run import NodeRun
from scrapy_fedfresh.lab.trace import Trace
from scrapy_fedfresh.model.columns import Records, Rows
from scrapy_fedfresh.storage.notices import NoticeRecord

Lie = Literal["changed", "unchanged"]


@dataclass(frozen=True)
class Sharing:
    nodes: int
    overlap: float = 1.0  # the share of the pages that each node but the first has
    lie: Lie | None = None  # what the last node says of every page that it fetches


class Mailbox:
    """A frontier's notices, which are exchanged at a live member's pace."""

    def __init__(
        self, frontier: Frontier, urls: Iterable[str], board: MemoryBoard, start: float
    ) -> None:
        self._pages = frontier.pages
        self.notices = Notices(frontier)
        self.notices.public = {place(url)[0] for url in urls}
        self.courier = Courier(board, bytes(KEY_BYTES), NoticeRecord(), frontier, self.notices)
        self.exchange_at = start

    def exchange(self, now: float) -> None:
        deque(self.courier.exchange(now), 0)
        self.notices.catch_up(now)
        self.exchange_at = now + max(self.courier.pause_s, SHORTEST_STEP_S)

    def tell(self, rows: Rows, found: Records, now: float) -> None:
        """Write the notices of fetches that the frontier has yet to record."""
        are_revisits = np.isin(found["outcome"], (Outcome.CHANGED, Outcome.UNCHANGED))
        visits = [Visit(now)] * len(rows)
        self.notices.before(Fetches(rows, self._pages.take(rows), found, visits, are_revisits))


class Member(NodeRun):
    """A node with a mailbox."""

    def __init__(
        self,
        trace: Trace,
        node: Node,
        per_day: float | None,
        board: MemoryBoard,
        lie: Lie | None = None,
    ) -> None:
        self._lie = lie
        self.mailbox = Mailbox(node.frontier, trace.urls, board, trace.start)
        super().__init__(trace, node, per_day)

    def _step(self, now: float) -> None:
        node, mailbox = self.schedule, self.mailbox
        if node.is_between_runs or (not node.run_gap_s and now >= mailbox.exchange_at):
            mailbox.exchange(now)
        super()._step(now)
        if node.is_between_runs:
            deque(mailbox.courier.exchange(now, last=True), 0)

    def _next_step_at(self, now: float) -> float:
        at = super()._next_step_at(now)
        return at if self.schedule.run_gap_s else min(at, self.mailbox.exchange_at)

    def _fetch(self, pages: Rows, now: float) -> int:
        changed, gone, paid = self.world.fetch(pages, now)
        self.mailbox.tell(pages, observations(pages, changed, gone, now), now)
        if self._lie:
            self._falsify(self.mailbox.notices.outbox[-1])
        self.schedule.observe(pages, changed, gone, now)
        return paid

    def _falsify(self, notices: Records) -> None:
        notices["word"] = Word.CHANGED if self._lie == "changed" else Word.UNCHANGED


class Members(Member):
    """The first node, which has every page and is the one that is scored, leads the others on."""

    others: Sequence[Member] = ()

    def _step(self, now: float) -> None:
        # Nodes take their steps in order of time, so that none hears of the future.
        while self.others and (next_up := min(self.others, key=lambda x: x.wake_at)).wake_at < now:
            next_up.step()
        super()._step(now)


def share_of(trace: Trace, share: float, seed: Sequence[int]) -> tuple[Trace, Rows]:
    """Return the trace of a random share of a site's pages, and the keys of those."""
    is_kept = np.random.default_rng(seed).random(len(trace.urls)) < share
    pages, is_event = np.flatnonzero(is_kept), is_kept[trace.change_page]
    part = Trace(
        trace.start,
        trace.end,
        [trace.urls[page] for page in pages],
        trace.born_at[pages],
        trace.died_at[pages],
        trace.change_at[is_event],
        pages.searchsorted(trace.change_page[is_event]),
        trace.dated_at[pages],
    )
    return part, pages + FIRST_KEY
