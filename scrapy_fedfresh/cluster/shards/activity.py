"""When a run on shards is over, which no one shard can say, and no length of silence either.

The *version* of the stored state is a digest of how far each shard's journal and mail have come.
Every worker's note has a stage, and the version at which it was reached:

* ``IDLE``: it has taken in that version, has loaded its shards, and has nothing to do.
* ``DONE``: it has seen all others idle at that version, and its reviews then found nothing either.

An idle worker gets work only by a write, which makes a new version. So when every shard is claimed
and all workers are idle at one version, there is none left to make that write, however old their
notes are and in whatever order the shards were read. Reviews may then decide. When all are done at
one version, no decision has given another worker more to do, and the run is over.
"""

from scrapy_fedfresh.cluster.shards.roster import Roster, Stage
from scrapy_fedfresh.cluster.workers import Workers
from scrapy_fedfresh.coordinator.messages import Demand, Reply
from scrapy_fedfresh.storage.redis.sharded import ShardedStore


class Activity:
    def __init__(self, store: ShardedStore, roster: Roster, workers: Workers) -> None:
        self._store, self._roster, self._workers = store, roster, workers
        self._version = 0  # which this exchange acts on
        #: At the last exchange, every worker was done.
        self.is_over = False

    @property
    def is_working(self) -> bool:
        return self._roster.own.stage is Stage.WORKING

    @property
    def others(self) -> Stage:
        """The stage that all other workers have reached."""
        roster = self._roster
        if self._workers.peers.are_busy or not roster.is_complete:
            return Stage.WORKING
        if roster.notes and self._version != self._store.version():
            return Stage.WORKING
        stages = (x.stage if x.version == self._version else Stage.WORKING for x in roster.notes)
        return min(stages, default=Stage.DONE)

    def review(self) -> None:
        """Call this before an exchange loads shards, reads mail and leases pages."""
        self._version = self._store.version()

    def note_reply(self, reply: Reply, demand: Demand) -> bool:
        """Find this worker's stage, and say whether the others are waiting to hear of it."""
        own, others = self._roster.own, self.others
        has_work = reply.more or reply.leases or reply.held or demand.busy
        # A page that another worker has leased may come back without any write.
        if has_work or self._workers.remote.leased or self._version != self._store.version():
            stage, version = Stage.WORKING, 0
        elif others is Stage.WORKING or reply.has_loose_roots:
            stage, version = Stage.IDLE, self._version
        else:
            stage, version = Stage.DONE, self._version
        is_news = (stage, version) != (own.stage, own.version) and stage is not Stage.WORKING
        own.stage, own.version = stage, version
        self.is_over = stage is others is Stage.DONE
        return is_news and bool(self._roster.notes)
