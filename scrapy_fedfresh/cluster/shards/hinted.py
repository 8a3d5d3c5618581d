"""Keeps a single run's budget for the pages that hints call in other workers' shards.

Such a run spends its budget at once, and the worker that hears a hint first would take it all.
"""

from scrapy_fedfresh.cluster.shards.roster import Roster
from scrapy_fedfresh.coordinator.messages import Demand, Reply
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.storage.redis.sharded import ShardedStore


class Hinted:
    def __init__(self, store: ShardedStore, frontier: Frontier, roster: Roster) -> None:
        self._store, self._frontier, self._roster = store, frontier, roster
        self._mail: dict[int, int] = {}  # which has the last hints

    def review(self, *, has_hints: bool) -> None:
        """Spare the budget until each shard's holder has read the hints and leased their pages."""
        roster, policy = self._roster, self._frontier.policy
        if has_hints and policy.budget and not policy.continuous:
            self._mail = self._store.last_mail()
        elif self._mail and roster.is_complete and roster.have_read(self._mail):
            self._mail = self._mail if any(note.has_due_pages for note in roster.notes) else {}
        self._frontier.spares_budget = bool(self._mail and roster.notes)

    def note_reply(self, reply: Reply, demand: Demand) -> None:
        frontier, slots = self._frontier, demand.slots
        # Pages come due only after the logins and the sources.
        is_early = frontier.logging_in or frontier.planner.new_until_read(slots) is not None
        has_due_pages = is_early or frontier.states.due.waits_for(slots)
        self._roster.own.has_due_pages = has_due_pages and (reply.more or reply.held)
