"""Whether this worker and the others are busy, which with mail under way no one shard can say."""

from time import monotonic

from scrapy_fedfresh.cluster.shards.roster import Roster
from scrapy_fedfresh.coordinator.messages import Demand, Reply
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.storage.redis.store import POLL_S

# Shards are not polled at one moment, so others count as busy until all have been silent this long.
QUIET_S = 2.5 * POLL_S


class Activity:
    def __init__(self, policy: Policy, roster: Roster) -> None:
        self._policy = policy
        self._roster = roster
        #: This worker has work, although its event loop may have none yet.
        self.is_working = True
        #: At the last exchange, no worker had anything left to do.
        self.is_done = False
        #: Work is on its way to others, or from them, although none is busy.
        self.expects_work = False
        self._quiet_from = self._hints_until = 0.0  # on the monotonic clock

    @property
    def spares_budget(self) -> bool:
        """A single run spends its budget at once, and a worker that hears first would take all."""
        return monotonic() < self._hints_until and self._roster.has_others

    def note_work(self) -> None:
        self.is_working = True

    def note_others_wrote(self) -> None:
        self._quiet_from = monotonic() + QUIET_S

    def note_hints(self) -> None:
        if self._policy.budget and not self._policy.continuous:
            self._hints_until = monotonic() + QUIET_S

    def note_reply(self, reply: Reply, demand: Demand) -> None:
        self.is_working = bool(reply.more or reply.leases)
        self.is_done = not (self.is_working or demand.busy or reply.held or reply.others_busy)

    def review(self) -> None:
        is_recent = monotonic() < self._quiet_from and self._roster.has_others
        self.expects_work = self._roster.has_unread_mail or is_recent
