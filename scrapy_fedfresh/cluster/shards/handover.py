"""Takes over the shards that fall to a worker in mid-run, and gives up those that leave it."""

from time import sleep

import numpy as np

from scrapy_fedfresh.cluster.shards.guests import Guests
from scrapy_fedfresh.cluster.shards.holdings import FEW_PAGES, Holdings
from scrapy_fedfresh.cluster.shards.news import NewsReader
from scrapy_fedfresh.cluster.shards.relay import Relay
from scrapy_fedfresh.cluster.shards.roster import Roster
from scrapy_fedfresh.cluster.shards.routing import Router
from scrapy_fedfresh.cluster.shards.totals import Totals
from scrapy_fedfresh.cluster.shards.upkeep import Upkeep
from scrapy_fedfresh.cluster.workers import Workers
from scrapy_fedfresh.coordinator.messages import Code, Link
from scrapy_fedfresh.coordinator.parts import Parts
from scrapy_fedfresh.graph.pages import host_id, host_name
from scrapy_fedfresh.model.columns import Rows
from scrapy_fedfresh.storage.base import Batch
from scrapy_fedfresh.storage.redis.sharded import ShardedStore
from scrapy_fedfresh.storage.redis.store import POLL_S


class Handover:
    def __init__(
        self,
        store: ShardedStore,
        parts: Parts,
        workers: Workers,
        roster: Roster,
        holdings: Holdings,
        guests: Guests,
        news: NewsReader,
        router: Router,
        relay: Relay,
        totals: Totals,
    ) -> None:
        self._store, self._parts, self._transaction = store, parts, parts.transaction
        self._frontier, self._pages = parts.frontier, parts.frontier.pages
        self._workers, self._roster, self._news = workers, roster, news
        self._holdings, self._guests = holdings, guests
        self._router, self._relay, self._totals = router, relay, totals
        self._upkeep = Upkeep(store, parts.transaction)
        #: Some shards that are this worker's are yet to be loaded.
        self.is_loading = True
        #: At some time, none was.
        self.has_loaded = False

    def begin(self, code: Code, now: float) -> None:
        """Load the first shards, so that the crawl starts with their pages in view."""
        self._upkeep.begin(code)
        self._beat(now)
        self._roster.review()
        while self._holdings.must_wait(self._holdings.to_gain(self._workers.peers.run)):
            sleep(POLL_S / 2)
            self._beat(now)
            self.listen(now)
            self._roster.review()
        self.rebalance(now)

    def listen(self, now: float) -> None:
        """Give up the shards that have gone away, and take in the news of the others."""
        if lost := self._holdings.lose(now):
            self._give_up(lost)
            self._workers.note_loss()
        self._news.listen(now)

    def rebalance(self, now: float) -> None:
        """Change what is held. Nothing may wait for a commit."""
        holdings = self._holdings
        if back := holdings.recover():
            if 0 in back:
                self._relay.start_over()
            self._parts.linker.link(list(filter(self._is_lost, self._router.starts)), now)
        if spare := [x for x in holdings.shards if x not in self._roster.claimed]:
            self._transaction.commit(None)
            self._totals.store_model()
            self._give_up(spare)
        wanted = holdings.to_gain(self._workers.peers.run)
        if wanted and not holdings.must_wait(wanted):
            sizes = np.cumsum([holdings.size([shard]) for shard in wanted])
            self._pages.reserve(int(sizes[-1]))
            self._gain(wanted[: sizes.searchsorted(FEW_PAGES) + 1], now)
        self.is_loading = not holdings.held[wanted].all()
        self.has_loaded |= not self.is_loading
        holdings.count_elsewhere()

    def gain_all(self, now: float) -> None:
        self._beat(now)
        self._gain(list(self._store.numbers), now)

    def _is_lost(self, link: Link) -> bool:
        if self._pages.find(link.key) is not None:
            return False
        return not len(self._store.rows([link.key], [host_id(host_name(link.url))]))

    def _give_up(self, shards: list[int]) -> None:
        for shard in self._relay.done.keys() & shards:
            self._relay.close(shard)
        self._holdings.give_up(shards)
        self._totals.forget_changes()

    def _gain(self, shards: list[int], now: float) -> None:
        self._transaction.commit(None)
        self.listen(now)
        self._totals.load_model()  # their last holder has stored what it learned of their hosts
        for shard in shards:
            settings = self._upkeep.read(shard)
            if (rows := self._holdings.gain(shard, lambda: self._beat(now))) is not None:
                self._relay.open(shard)
                self._router.count(rows)
                self._guests.borrow_parents(rows)
                self._upkeep.apply(shard, rows, settings)
                self._take_up(rows, now)
        self._transaction.survey()
        self._parts.sources.open(now)
        if self._frontier.model.trust:
            self._frontier.states.repace(now)
        self._frontier.planner.called_off()

    def _take_up(self, rows: Rows, now: float) -> None:
        """Do for a shard's rows what the start of a run does for a whole table."""
        self._frontier.prepare(self._workers.take_up(rows), now)
        self._holdings.repeat_lost_visits(rows)
        self._parts.linker.take_up(rows, guests=False)
        self._parts.inquiries.placeholders.learn(rows)

    def _beat(self, now: float) -> None:
        """Show the others that this worker is alive and busy."""
        self._store.commit(Batch(presence=self._workers.presence(0, 0, now, busy=True)))
