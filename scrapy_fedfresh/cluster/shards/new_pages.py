"""Holds an item's removal back while another worker may be about to find it on a new page.

A removal waits for a *lull*, in which no worker has new pages. All links and claims that could
matter are in the mail by then. If every worker deals with that mail and none comes to have new
pages meanwhile, the item is nowhere else.

A single run needs none of this, as it removes items only when every worker is idle.
"""

from time import monotonic
from typing import NamedTuple

from scrapy_fedfresh.cluster.shards.roster import Roster
from scrapy_fedfresh.coordinator.messages import Report
from scrapy_fedfresh.coordinator.review.moves import DISCOVERY_S
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import Outcome, is_new
from scrapy_fedfresh.storage.redis.sharded import ShardedStore


class _Lull(NamedTuple):
    workers: set[tuple[bytes, int, int]]  # each one's name, revision and discoveries
    mail: dict[int, int]


class NewPages:
    def __init__(self, store: ShardedStore, frontier: Frontier, roster: Roster) -> None:
        self._store = store
        self._frontier = frontier
        self._roster = roster
        self._ready_at: dict[int, float] = {}  # by entry, on the monotonic clock
        self._lulls: dict[int, _Lull] = {}  # by entry

    def announce(self, report: Report, *, loading: bool) -> None:
        """Have a report's commit say whether there are new pages whose items the dataset lacks."""
        frontier, own = self._frontier, self._roster.own
        if not frontier.policy.continuous:
            return
        leased = frontier.pages.rows(self._store.locator.leased)
        is_fetching = is_new(frontier.pages["flags"][leased]).any()
        has_fetched = any(result.outcome == Outcome.NEW for result in report.results)
        has_some = bool(loading or frontier.states.new or is_fetching or has_fetched)
        own.discoveries += has_some and not own.has_new_pages
        own.has_new_pages = has_some

    def confirm(self, entries: list[int]) -> list[int]:
        """Return those of the entries that are ready here which no other worker holds back."""
        if not (self._frontier.policy.continuous and self._roster.notes):
            return entries
        now, lull = monotonic(), self._lull()
        self._ready_at = {entry: self._ready_at.get(entry, now) for entry in entries}
        lasting = {n: x for n, x in self._lulls.items() if lull and x.workers == lull.workers}
        self._lulls = {entry: lasting.get(entry, lull) for entry in entries} if lull else {}
        clear = {entry for entry, x in self._lulls.items() if self._roster.have_read(x.mail)}
        return [n for n, at in self._ready_at.items() if n in clear or now >= at + DISCOVERY_S]

    def _lull(self) -> _Lull | None:
        roster = self._roster
        notes = [roster.own, *roster.notes]
        workers = {(note.name, note.revision, note.discoveries) for note in notes}
        # Where a worker's notes differ, some shard was read before that worker's last letters.
        do_agree = len(workers) == len({note.name for note in notes})
        if do_agree and roster.is_complete and not any(note.has_new_pages for note in notes):
            return _Lull(workers, roster.mail)
        return None
