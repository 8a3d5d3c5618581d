"""Loads the shards that fall to a worker, and lets go of those that leave it or go away."""

import logging
from collections.abc import Callable, Iterator
from time import monotonic

import numpy as np

from scrapy_fedfresh.cluster.shards.guests import Guests
from scrapy_fedfresh.cluster.shards.mail import Mail
from scrapy_fedfresh.cluster.shards.roster import Roster
from scrapy_fedfresh.coordinator.parts import with_valid_rules
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.queues import LEASED
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.model.columns import Bools, Records, Rows
from scrapy_fedfresh.storage.redis.sharded import ShardedStore
from scrapy_fedfresh.storage.schema import SHARD_PROGRESS, ShardProgress

logger = logging.getLogger(__name__)

# So many pages are loaded at once. More wait until the workers have stopped coming and going,
# or the first of several would load every shard.
FEW_PAGES = 50_000
SETTLE_S = 3.0
# Visits of this age may be among the writes that a shard has lost.
RECENT_S = 60.0


class Holdings:
    def __init__(
        self,
        store: ShardedStore,
        frontier: Frontier,
        roster: Roster,
        mail: Mail,
        guests: Guests,
        held: Bools,
    ) -> None:
        self._store = store
        self._frontier, self._pages = frontier, frontier.pages
        self._roster, self._mail, self._guests = roster, mail, guests
        #: By shard. It is written only here, and any thread may read it.
        self.held = held
        self._absent: set[int] = set()  # whose rows are out of date, until they are read again
        self._done: dict[int, ShardProgress] = {}
        self._visited_at: dict[int, float] = {}  # by key, of pages in absent shards

    @property
    def shards(self) -> list[int]:
        return [int(shard) for shard in np.flatnonzero(self.held)]

    def to_gain(self, run: str) -> list[int]:
        """Return the shards to load, which leaves out those that this run is done with."""
        wanted = [x for x in self._roster.claimed if not self.held[x] and x not in self._absent]
        return [shard for shard in wanted if not self._is_done(shard, run)]

    def must_wait(self, shards: list[int]) -> bool:
        is_large = self.size(shards) > FEW_PAGES
        return is_large and monotonic() < self._roster.changed_at + SETTLE_S

    def size(self, shards: list[int]) -> int:
        return sum(self._store.latest[x].size for x in shards if x in self._store.latest)

    @property
    def has_absent(self) -> bool:
        return bool(self._absent or self._store.set.away)

    def gain(self, shard: int, beat: Callable[[], None]) -> Rows | None:
        """Load a shard and return its rows, unless it goes away meanwhile."""
        progress = self._store.read(shard, SHARD_PROGRESS)
        with self._pages.untracked():
            self._frontier.load(self._unknown_pages(shard, beat))
        if progress is None or shard in self._store.set.away:
            return None
        self.held[shard] = True
        self._done.pop(shard, None)
        self._mail.open(shard, progress)
        logger.debug("Holding shard %d.", shard)
        return np.flatnonzero(self._guests.shards_of_rows() == shard)

    def give_up(self, shards: list[int]) -> None:
        """Let go of shards. Their pages that are being fetched stay, as guests."""
        for shard in shards:
            if self.held[shard]:
                self.held[shard] = False
                self._mail.close(shard)
        self._guests.dismiss(self._rows_of(shards), unless_needed=True)

    def lose(self, now: float) -> list[int]:
        """Note the shards that have gone away, and return them to be given up."""
        if lost := list(self._store.set.away.keys() - self._absent):
            self._absent.update(lost)
            rows = self._rows_of(lost)
            rows = rows[self._pages["fetched_at"][rows] > now - RECENT_S]
            self._visited_at.update(self._pages.take(rows)[["key", "fetched_at"]].tolist())
            for shard in lost:
                self._visited_at |= dict.fromkeys(self._store.give_up_leases(shard), 0.0)
        return lost

    def recover(self) -> list[int]:
        """Forget what is left of the shards that are back, once none of it is being fetched."""
        self._store.recover()
        if not (back := list(self._absent - self._store.set.away.keys())):
            return []
        rows = self._rows_of(back)
        if (self._frontier.states[rows] == LEASED).any():
            return []
        self._guests.dismiss(rows, unless_needed=False)
        self._guests.look_again()
        self._guests.borrow_parents(np.arange(len(self._pages)))
        self._store.take_back(back)
        self._absent.difference_update(back)
        return back

    def count_elsewhere(self) -> None:
        """The table and the shards agree only while nothing waits for a commit."""
        stored = self.size(list(self._store.numbers))
        self._pages.elsewhere = max(stored - len(self._pages) + self._pages.dropped, 0)

    def repeat_lost_visits(self, rows: Rows) -> None:
        """Make due the pages whose last visit, or lease, an absent shard has not stored."""
        if not self._visited_at:
            return
        rows = rows[np.isin(self._pages["key"][rows], list(self._visited_at))]
        at = np.array([self._visited_at.pop(key) for key in self._pages["key"][rows].tolist()])
        unstored = rows[at > self._pages["fetched_at"][rows] + 1e-3]
        if len(unstored):
            logger.warning("A shard has lost %d recent visits, which are repeated.", len(unstored))
        self._pages.set_bits("flags", unstored, Flag.UNDELIVERED, off=Flag.INDEXED)
        self._frontier.ask(np.append(unstored, rows[at == 0]), Reason.UNDELIVERED, again=True)

    def _rows_of(self, shards: list[int]) -> Rows:
        return np.flatnonzero(np.isin(self._guests.shards_of_rows(), shards))

    def _unknown_pages(self, shard: int, beat: Callable[[], None]) -> Iterator[Records]:
        for pages in with_valid_rules(self._store.pages_of(shard), self._frontier.policy):
            unknown = self._pages.find_all(np.ascontiguousarray(pages["key"])) < 0
            yield pages if unknown.all() else pages[unknown]
            beat()

    def _is_done(self, shard: int, run: str) -> bool:
        progress = self._done.get(shard) or self._store.read(shard, SHARD_PROGRESS)
        if progress and progress.done_in == run and self._mail.has_read(progress.cursors):
            self._done[shard] = progress
            return True
        self._done.pop(shard, None)
        return False
