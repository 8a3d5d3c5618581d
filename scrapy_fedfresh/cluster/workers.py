"""The cluster of a worker on a shared store. It keeps its frontier in step with the others'."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from time import monotonic
from typing import Any

import numpy as np

from scrapy_fedfresh.cluster import whole
from scrapy_fedfresh.cluster.alone import redeliver
from scrapy_fedfresh.coordinator.cluster import Peers
from scrapy_fedfresh.coordinator.messages import Code, Demand, Reply, Report
from scrapy_fedfresh.coordinator.parts import Parts
from scrapy_fedfresh.frontier import outcomes
from scrapy_fedfresh.frontier.ancestors import Mark
from scrapy_fedfresh.frontier.queues import AWAY, IDLE, LEASED, QUEUED, VISITED
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.graph.reach import Stamp
from scrapy_fedfresh.graph.reasons import OWED, Reason
from scrapy_fedfresh.model.columns import Records, Rows
from scrapy_fedfresh.storage.base import Allowance, News, Presence
from scrapy_fedfresh.storage.items import Doubt

# How soon an idle worker looks again for work that others may have added.
LOOK_AGAIN_S = 0.25
# The shards of a worker that has died are loaded within this time.
TAKEOVER_S = 120.0

# What a new page's row holds when it is found, and decides its place in the queue.
_AS_FOUND = (
    *("key", "parent", "host", "section", "priority", "depth", "rule", "worth", "relevance"),
    *("popularity", "authority"),
)
# Each worker gives these to its own rows at the start of a run, and does not store them.
_OF_THE_RUN = int(Reason.FULL | Reason.LIST | Reason.SESSION)


class _Remote(whole.Remote):
    """The dataset is read afresh, so it may show a doubt whose visit the table lacks."""

    def __init__(self) -> None:
        self.leased: set[int] = set()  # by other workers
        self.heard_at = self.listened_at = 0.0

    def may_settle(self, doubt: Doubt) -> bool:
        return not (doubt.page in self.leased or self.heard_at < doubt.since <= self.listened_at)


class Workers:
    def __init__(self, parts: Parts) -> None:
        self.peers = Peers(took_over=set())
        self.remote, self.totals = _Remote(), whole.Totals(parts)
        self._store, self._transaction = parts.store, parts.transaction
        self._holds = parts.holds.book
        self._frontier = frontier = parts.frontier
        self._pages, self._states = frontier.pages, frontier.states
        self._away: dict[int, bool] = {}  # rows that others hold, and whether each was queued
        self._others = 0
        self._hosts: dict[str, Any] = {}
        self._targets: dict[int, int] = {}
        self._freed: list[tuple[int, int]] = []
        self._heard_at = math.inf
        self._began_at = 0.0  # of the run
        self._redeliver_before = 0.0  # on the monotonic clock

    def join(self, now: float) -> None:
        self.enter(self._store.news(), now)

    def begin(self, code: Code, now: float) -> None:
        pass

    def open_exchange(self, demand: Demand) -> Demand:
        return demand

    def listen(self, now: float) -> None:
        self.hear(self._store.news(), now)

    def commit(self, report: Report, demand: Demand, now: float, *, last: bool) -> None:
        presence = self.presence(report.spent, demand.reserved, now, busy=demand.busy)
        self._transaction.commit_report(report, presence)
        self.listen(now)

    def has_more(self, demand: Demand) -> bool:
        """Pages that wait for another worker's fetch must not be reused in the meantime."""
        return self._frontier.reach.is_on and any(map(self._is_awaited, self._away))

    def close_exchange(self, reply: Reply, demand: Demand, now: float) -> Reply:
        wake_at = min(reply.wake_at, now + LOOK_AGAIN_S) if self._others else reply.wake_at
        hosts, targets, self._hosts, self._targets = self._hosts, self._targets, {}, {}
        freed, self._freed = self._freed, []
        reply = replace(reply, hosts=hosts, targets=targets, freed_targets=freed)
        return replace(reply, wake_at=wake_at, heard_at=self._heard_at)

    def leaving(self, report: Report, now: float) -> AbstractContextManager[None]:
        return nullcontext()

    def holding_all(self, now: float) -> AbstractContextManager[None]:
        return nullcontext()

    # The steps that shards use too, with news from which they have left out the rows of others.

    def enter(self, news: News | None, now: float) -> None:
        """Begin a run, or enter the one that the news tells of."""
        joining = news is not None and news.others > 0
        self.peers = self.peers._replace(run=str(now))
        self._began_at = news.began_at if news and joining else now
        self._frontier.begin_run(
            now, began_at=min(news.began_at, now) if news and joining else None
        )
        with self._pages.untracked():
            if news:
                self._take_in(news, now)
            if joining:
                self._note_passed(np.flatnonzero(self._pages["passed_at"]))
            else:
                self._redeliver(np.flatnonzero(self._pages["flags"] & Flag.UNDELIVERED))

    def hear(self, news: News | None, now: float) -> None:
        self.remote.listened_at = now
        if news:
            self._heard_at, self.remote.heard_at = monotonic(), now
            # To write back what others wrote would be rejected, or undo their next write.
            with self._pages.untracked():
                self._take_in(news, now)
        self._transaction.retries.confirm()

    def take_up(self, rows: Rows, *, guests: bool = False) -> Rows:
        """Fit into the run rows that were loaded after its start. Return those it has not seen."""
        pages, states = self._pages, self._states
        self._index(pages.take(rows[(pages["twin"][rows] != 0) | (pages["target"][rows] != 0)]))
        is_seen = pages["fetched_at"][rows] >= self._began_at
        self._note_passed(rows)
        reach = self._frontier.reach  # those reached as guests were left to their holder
        reach.wait(rows[reach.stamped(rows, Stamp.REACHED)])
        visited = rows[is_seen & (pages["reasons"][rows] & OWED == 0)]
        if self._frontier.planner.after_visit != IDLE:
            states.set(visited[states[visited] == IDLE], self._frontier.planner.after_visit)
        if not guests:  # a live worker's items may only be waiting for its feed
            owed = (~is_seen | (monotonic() < self._redeliver_before)) & (
                pages["flags"][rows] & Flag.UNDELIVERED > 0
            )
            with pages.untracked():
                self._redeliver(rows[owed])
        return np.asarray(rows[~is_seen])

    def note_loss(self) -> None:
        """Note that visits may have been cut short, in shards that are about to be loaded."""
        self._redeliver_before = monotonic() + TAKEOVER_S

    def presence(self, spent: int, reserved: int, now: float, *, busy: bool) -> Presence:
        bucket, allowance = self._frontier.bucket, None
        if self._frontier.policy.budget:
            allowance = Allowance(bucket.rate_per_s, bucket.capacity, bucket.balance(now) + spent)
        return Presence(spent, reserved, busy, allowance)

    def _take_in(self, news: News, now: float) -> None:
        frontier = self._frontier
        self.remote.leased = set(news.leased)
        self._transaction.retries.hear(news.rejected, self.remote.leased)
        if len(news.pages):
            self._merge(news.pages)
        self._set_away(self._pages.rows(news.leased))
        if news.tokens is not None:
            frontier.bucket.restore([news.tokens, now])
        if news.death:
            self.note_loss()
            self._redeliver(np.flatnonzero(self._pages["flags"] & Flag.UNDELIVERED))
        self._hosts |= news.hosts
        self._others = news.others
        self.peers = self.peers._replace(
            run=news.run,
            have_been_met=self.peers.have_been_met or news.others > 0,
            are_busy=news.others_busy or bool(news.leased),
        )

    def _merge(self, pages: Records) -> None:
        _, newest = np.unique(pages["key"][::-1], return_index=True)
        pages = pages[np.sort(len(pages) - 1 - newest)]
        pages["rule"][pages["rule"] > len(self._frontier.policy.rules)] = 0
        self._follow(pages)
        self._index(pages)

    def _index(self, pages: Records) -> None:
        self._transaction.duplicates.index(pages)
        owners = pages[pages["target"] != 0]
        self._targets.update(zip(owners["key"].tolist(), owners["target"].tolist(), strict=True))

    def _free_targets(self, owners: Records) -> None:
        """Note that pages no longer emit for the URLs that they redirected to."""
        for owner, target in owners[["key", "target"]].tolist():
            self._targets.pop(owner, None)
            self._freed.append((owner, target))

    def _is_awaited(self, row: int) -> bool:
        return self._frontier.ancestors.has(row, Mark.SUMMONED) or self._frontier.awaits(row)

    def _redeliver(self, rows: Rows) -> None:
        leased = np.isin(self._pages["key"][rows], np.fromiter(self.remote.leased, np.int64))
        redeliver(self._frontier, rows[~leased & (self._states[rows] != LEASED)])

    def _note_passed(self, rows: Rows) -> None:
        """Stamp those of the pages that another worker has taken through this whole run."""
        if (frontier := self._frontier).reach.is_on:
            rows = rows[self._pages["passed_at"][rows] >= self._began_at]
            frontier.arrive(rows)
            frontier.reach.stamp(rows, Stamp.PASSED)
            is_fetched = self._pages["fetched_at"][rows] >= self._began_at
            frontier.reach.stamp(rows[~is_fetched], Stamp.REUSED)
            is_owed = self._pages["reasons"][rows] & (OWED & ~_OF_THE_RUN) > 0
            done = rows[is_fetched & ~is_owed]
            if frontier.planner.after_visit != IDLE:
                self._states.set(done[self._states[done] == IDLE], frontier.planner.after_visit)

    def _follow(self, pages: Records) -> None:
        """Take in rows, each of another page, that other workers wrote, and learn from them."""
        frontier, states = self._frontier, self._states
        rows, pages = self._rows_for(pages)
        old = self._pages.take(rows)
        fetched = (np.abs(pages["fetched_at"] - old["fetched_at"]) > 1e-3) | (
            pages["failures"] != old["failures"]
        )
        outcomes.follow(old, pages, frontier.model)
        pages["reasons"][~fetched] |= old["reasons"][~fetched] & _OF_THE_RUN
        self._pages.put(rows, pages)
        self._free_targets(old[(old["target"] != 0) & (old["target"] != pages["target"])])
        states.note_sources(pages)
        if (pages["flags"] & ~old["flags"] & Flag.HELD).any():
            self._holds.read()
        self.peers.took_over.update(pages["key"][fetched & (states[rows] == LEASED)].tolist())
        if (pages["flags"] & (Flag.CONTEXT | Flag.DETACHED)).any():
            frontier.ancestors.reconsider()
        visited = rows[fetched & (states[rows] != LEASED)]
        states.set(visited, frontier.planner.after_visit)
        self._note_passed(rows)
        is_owed = ~fetched & (pages["reasons"] & ~old["reasons"] & OWED > 0)
        idle = (states[rows] == IDLE) | (is_owed & (states[rows] == VISITED))
        idle |= (states[rows] == QUEUED) & (pages["rule"] != old["rule"])
        states.rest(rows[idle], pages[idle])
        for row in visited.tolist():
            self._away.pop(row, None)
        logins = [row for row in visited.tolist() if frontier.awaits(row)]
        frontier.stop_waiting_for(visited)
        for row in logins:  # every worker needs cookies of its own
            if self._pages["flags"][row] & (Flag.STEPS | Flag.CONTEXT | Flag.IN_MEMORY):
                frontier.start_from(row)

    def _set_away(self, rows: Rows) -> None:
        """Note which pages other workers hold now. Those let go without a fetch come back."""
        held = set(rows.tolist())
        for row in [row for row in self._away if row not in held]:
            if self._away.pop(row) or self._is_awaited(row):
                self._frontier.release(np.array([row]))
            else:
                self._states.rest(np.array([row]))
                self._frontier.reach.wait(np.array([row]))
        for row in held.difference(self._away):
            if self._states[row] == LEASED:
                self.peers.took_over.add(int(self._pages["key"][row]))
            elif self._states[row] in (IDLE, QUEUED):
                self._away[row] = bool(self._states[row] == QUEUED)
                self._states.set(row, AWAY)

    def _rows_for(self, pages: Records) -> tuple[Rows, Records]:
        """Drop and add pages as the others have. Return the rows of those that stay."""
        frontier = self._frontier
        rows = self._pages.find_all(pages["key"])
        dropped = pages["flags"] & Flag.DROPPED > 0
        if dropped.any():
            lost = rows[dropped & (rows >= 0)]
            frontier.drop(lost[self._states[lost] != LEASED])
            for row in lost.tolist():
                self._away.pop(row, None)
            rows, pages = rows[~dropped], pages[~dropped]
        if (unknown := rows < 0).any():
            blank = np.zeros(np.count_nonzero(unknown), pages.dtype)
            for column in _AS_FOUND:
                blank[column] = pages[column][unknown]
            # What others found may need a session, so it waits for our login as stored pages do.
            rows[unknown] = frontier.discover(blank, at_once=not frontier.logging_in)
        return rows, pages
