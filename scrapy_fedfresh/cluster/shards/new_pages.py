"""Holds an item's removal back while another worker may be about to find it on a new page.

A single run needs none of this, as it removes items only when every worker is idle.
"""

from time import monotonic

from scrapy_fedfresh.cluster.shards.roster import Roster
from scrapy_fedfresh.coordinator.review.moves import DISCOVERY_S
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import is_new
from scrapy_fedfresh.storage.redis.sharded import ShardedStore
from scrapy_fedfresh.storage.redis.store import POLL_S

# Within this time a link has reached its shard, and that one's holder has told the others.
NOTICE_S = 8 * POLL_S


class NewPages:
    def __init__(self, store: ShardedStore, frontier: Frontier, roster: Roster) -> None:
        self._store = store
        self._frontier = frontier
        self._roster = roster
        self._seen_at = -NOTICE_S  # on the monotonic clock, like the next
        self._ready_at: dict[int, float] = {}  # by entry

    def announce(self, *, relaying: bool) -> None:
        """Tell the others whether this worker has new pages whose items the dataset lacks."""
        frontier, roster = self._frontier, self._roster
        if not frontier.policy.continuous:
            return
        leased = frontier.pages.rows(self._store.locator.leased)
        fetching = is_new(frontier.pages["flags"][leased])
        if frontier.states.new or fetching.any() or (relaying and roster.has_new_pages):
            self._seen_at = monotonic()
        roster.has_new_pages = monotonic() < self._seen_at + NOTICE_S

    def confirm(self, entries: list[int]) -> list[int]:
        """Return those of the entries that are ready here which no other worker holds back."""
        if not (self._frontier.policy.continuous and self._roster.has_others):
            return entries
        now = monotonic()
        self._ready_at = {entry: self._ready_at.get(entry, now) for entry in entries}
        wait_s = DISCOVERY_S if self._roster.expects_new_pages else NOTICE_S
        return [entry for entry, at in self._ready_at.items() if now >= at + wait_s]
