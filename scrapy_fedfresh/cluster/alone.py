"""The cluster of a process that has its state to itself."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np

from scrapy_fedfresh.cluster import whole
from scrapy_fedfresh.coordinator.cluster import Peers
from scrapy_fedfresh.coordinator.messages import Code, Demand, Reply, Report
from scrapy_fedfresh.coordinator.parts import Parts
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.graph.reach import Stamp
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.model.columns import Rows


class Alone:
    def __init__(self, parts: Parts) -> None:
        self.peers = Peers(took_over=set())
        self.remote, self.totals = whole.Remote(), whole.Totals(parts)
        self._frontier, self._transaction = parts.frontier, parts.transaction

    def join(self, now: float) -> None:
        pages = self._frontier.pages
        self.peers = self.peers._replace(run=str(now))
        self._frontier.begin_run(now)
        with pages.untracked():
            redeliver(self._frontier, np.flatnonzero(pages["flags"] & Flag.UNDELIVERED))

    def begin(self, code: Code, now: float) -> None:
        pass

    def open_exchange(self, demand: Demand) -> Demand:
        return demand

    def listen(self, now: float) -> None:
        self._transaction.retries.confirm()

    def commit(self, report: Report, demand: Demand, now: float, *, last: bool) -> None:
        self._transaction.commit_report(report, None)
        self.listen(now)

    def has_more(self, demand: Demand) -> bool:
        return False

    def close_exchange(self, reply: Reply, demand: Demand, now: float) -> Reply:
        return reply

    def leaving(self, report: Report, now: float) -> AbstractContextManager[None]:
        return nullcontext()

    def holding_all(self, now: float) -> AbstractContextManager[None]:
        return nullcontext()


def redeliver(frontier: Frontier, rows: Rows) -> None:
    """Make due pages whose items a process that has ended may not have delivered."""
    frontier.reach.stamp(rows, off=Stamp.PASSED | Stamp.REUSED)
    frontier.reach.wait(rows)
    frontier.ask(rows, Reason.RESEND, frontier.pages["retry_at"][rows], again=True)
