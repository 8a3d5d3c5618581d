"""Keeps a frontier in step with the other workers on its store, if there are any."""

import math
from collections.abc import Callable
from time import monotonic
from typing import Any

import numpy as np
from msgspec.structs import replace

from scrapy_fedfresh.coordinator.messages import Lease, Link, Reply, Report
from scrapy_fedfresh.discovery.duplicates import Duplicates
from scrapy_fedfresh.frontier import outcomes
from scrapy_fedfresh.frontier.ancestors import Mark
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.pages import Flag
from scrapy_fedfresh.frontier.queues import AWAY, IDLE, LEASED, QUEUED, VISITED
from scrapy_fedfresh.model.columns import Records, Rows
from scrapy_fedfresh.storage.base import Allowance, News, Presence, Store

# How soon an idle worker looks again for work that others may have added.
LOOK_AGAIN_S = 0.25
# The shards of a worker that has died are loaded within this time.
TAKEOVER_S = 120.0

# What a new page's row holds when it is found, and decides its place in the queue.
_AS_FOUND = (
    *("key", "parent", "host", "section", "priority", "depth", "rule", "worth", "relevance"),
    *("popularity", "authority"),
)


class Workers:
    def __init__(self, store: Store, frontier: Frontier, duplicates: Duplicates) -> None:
        self._store = store
        self._frontier = frontier
        self._pages = frontier.pages
        self._states = frontier.states
        self._duplicates = duplicates
        self._away: dict[int, bool] = {}  # rows that others hold, and whether each was queued
        self.has_met_others = False
        self.run = ""
        self._others = 0
        self._others_busy = False
        self._leased: set[int] = set()
        self._hosts: dict[str, Any] = {}
        self._targets: dict[int, int] = {}
        #: The keys of pages that another worker took over while this one was silent.
        self.lost: set[int] = set()
        self._heard_at = math.inf  # a store that is not shared has no news
        self._detaching: set[int] = set()
        self._undetached: set[int] = set()
        self._writing: dict[int, Link] = {}
        self._unwritten: dict[int, Link] = {}
        self._began_at = 0.0  # of the run
        self._redeliver_before = 0.0  # on the monotonic clock
        #: Picks, from the rows that others have written, those that belong in this table.
        self.select: Callable[[Records], Records] = lambda pages: pages
        #: Work is on its way to others, or from them, although none is busy.
        self.expects_work = False

    @property
    def others_busy(self) -> bool:
        return self._others_busy or self.expects_work

    @property
    def has_unwritten(self) -> bool:
        return bool(self._unwritten or self._undetached)

    def join(self, now: float) -> None:
        news = self._store.news()
        joining = news is not None and news.others > 0
        self.run, self._began_at = str(now), news.began_at if news and joining else now
        self._frontier.begin_run(
            now, began_at=min(news.began_at, now) if news and joining else None
        )
        with self._pages.untracked():
            if news:
                self._take_in(news, now)
            if not joining:
                self._redeliver(np.flatnonzero(self._pages["flags"] & Flag.UNDELIVERED))

    def take_up(self, rows: Rows, *, guests: bool = False) -> Rows:
        """Fit into the run rows that were loaded after its start. Return those it has not seen."""
        pages, states = self._pages, self._states
        self._index(pages.take(rows[(pages["twin"][rows] != 0) | (pages["target"][rows] != 0)]))
        is_seen = pages["fetched_at"][rows] >= self._began_at
        visited = rows[is_seen & (pages["flags"][rows] & Flag.FORCED == 0)]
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

    def presence(self, report: Report, reserved: int, now: float, *, busy: bool) -> Presence:
        bucket, allowance = self._frontier.bucket, None
        if self._frontier.policy.budget:
            allowance = Allowance(
                bucket.rate_per_s, bucket.capacity, bucket.balance(now) + report.spent
            )
        return Presence(report.spent, reserved, busy, allowance)

    def listen(self, now: float) -> None:
        if news := self._store.news():
            self._heard_at = monotonic()
            # To write back what others wrote would be rejected, or undo their next write.
            with self._pages.untracked():
                self._take_in(news, now)
        self._writing.clear()
        self._detaching.clear()

    def writing(self, link: Link) -> None:
        """Note a link that changes a known page, in case another worker gets in its way."""
        self._writing[link.key] = link

    def detaching(self, keys: list[int]) -> None:
        """Note the same of pages that have lost their link."""
        self._detaching.update(keys)

    def detachments_to_retry(self) -> set[int]:
        free = self._undetached - self._leased
        self._undetached -= free
        return free

    def links_to_retry(self) -> list[Link]:
        free = [key for key in self._unwritten if key not in self._leased]
        return [self._unwritten.pop(key) for key in free]

    def reply(self, leases: list[Lease], now: float, *, more: bool, held: bool) -> Reply:
        wake_at = self._frontier.wake_at(now)
        wake_at = min(wake_at, now + LOOK_AGAIN_S) if self._others else wake_at
        hosts, targets, self._hosts, self._targets = self._hosts, self._targets, {}, {}
        return Reply(
            leases,
            more,
            held,
            wake_at,
            self.others_busy,
            hosts,
            targets,
            lost=frozenset(self.lost),
            heard_at=self._heard_at,
        )

    def _take_in(self, news: News, now: float) -> None:
        frontier = self._frontier
        for key in self._writing.keys() & news.rejected:
            self._unwritten[key] = replace(self._writing[key], differs=True)
            if (page := frontier.pages.peek(key)) is not None:
                page["arguments"] = 0  # unless the news says otherwise
        self._undetached |= self._detaching.intersection(news.rejected)
        if len(news.pages) and len(pages := self.select(news.pages)):
            self._merge(pages)
        self._leased = set(news.leased)
        self._set_away(self._pages.rows(news.leased))
        if news.tokens is not None:
            frontier.bucket.restore([news.tokens, now])
        if news.death:
            self.note_loss()
            self._redeliver(np.flatnonzero(self._pages["flags"] & Flag.UNDELIVERED))
        self._hosts |= news.hosts
        self.run = news.run
        self.has_met_others |= news.others > 0
        self._others, self._others_busy = news.others, news.others_busy or bool(news.leased)

    def _merge(self, pages: Records) -> None:
        _, newest = np.unique(pages["key"][::-1], return_index=True)
        pages = pages[np.sort(len(pages) - 1 - newest)]
        pages["rule"][pages["rule"] > len(self._frontier.policy.rules)] = 0
        self._follow(pages)
        self._index(pages)

    def _index(self, pages: Records) -> None:
        self._duplicates.index(pages)
        owners = pages[pages["target"] != 0]
        self._targets.update(zip(owners["key"].tolist(), owners["target"].tolist(), strict=True))

    def _redeliver(self, rows: Rows) -> None:
        """Make due pages whose items a process that has ended may not have delivered."""
        leased = np.isin(self._pages["key"][rows], np.fromiter(self._leased, np.int64))
        rows = rows[~leased & (self._states[rows] != LEASED)]
        self._frontier.force(rows, self._pages["retry_at"][rows], again=True)

    def _follow(self, pages: Records) -> None:
        """Take in rows, each of another page, that other workers wrote, and learn from them."""
        frontier, states = self._frontier, self._states
        rows, pages = self._rows_for(pages)
        old = self._pages.take(rows)
        fetched = (np.abs(pages["fetched_at"] - old["fetched_at"]) > 1e-3) | (
            pages["failures"] != old["failures"]
        )
        outcomes.follow(old, pages, frontier.model)
        self._pages.put(rows, pages)
        states.note_sources(pages)
        self.lost.update(pages["key"][fetched & (states[rows] == LEASED)].tolist())
        if (pages["flags"] & (Flag.CONTEXT | Flag.DETACHED)).any():
            frontier.ancestors.reconsider()
        visited = rows[fetched & (states[rows] != LEASED)]
        states.set(visited, frontier.planner.after_visit)
        is_forced = ~fetched & (pages["flags"] & ~old["flags"] & Flag.FORCED > 0)
        idle = (states[rows] == IDLE) | (is_forced & (states[rows] == VISITED))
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
            if (
                self._away.pop(row)
                or self._frontier.ancestors.has(row, Mark.SUMMONED)
                or self._frontier.awaits(row)
            ):
                self._frontier.release(np.array([row]))
            else:
                self._states.rest(np.array([row]))
        for row in held.difference(self._away):
            if self._states[row] == LEASED:
                self.lost.add(int(self._pages["key"][row]))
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
