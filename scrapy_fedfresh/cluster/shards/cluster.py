"""The cluster of a worker that holds some of a frontier's shards."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from scrapy_fedfresh.cluster.shards.activity import Activity
from scrapy_fedfresh.cluster.shards.guests import Guests
from scrapy_fedfresh.cluster.shards.handover import Handover
from scrapy_fedfresh.cluster.shards.hinted import Hinted
from scrapy_fedfresh.cluster.shards.holdings import Holdings
from scrapy_fedfresh.cluster.shards.mail import Mail
from scrapy_fedfresh.cluster.shards.new_pages import NewPages
from scrapy_fedfresh.cluster.shards.news import NewsReader
from scrapy_fedfresh.cluster.shards.receiver import Receiver
from scrapy_fedfresh.cluster.shards.relay import Relay
from scrapy_fedfresh.cluster.shards.remote import Remote
from scrapy_fedfresh.cluster.shards.roster import Roster, Stage
from scrapy_fedfresh.cluster.shards.rounds import Rounds
from scrapy_fedfresh.cluster.shards.routing import Router
from scrapy_fedfresh.cluster.shards.summaries import Summaries
from scrapy_fedfresh.cluster.shards.totals import Totals
from scrapy_fedfresh.cluster.workers import Workers
from scrapy_fedfresh.coordinator.cluster import Peers
from scrapy_fedfresh.coordinator.messages import Code, Demand, Reply, Report
from scrapy_fedfresh.coordinator.parts import Parts
from scrapy_fedfresh.storage.redis import connection
from scrapy_fedfresh.storage.redis.sharded import ShardedStore


class Shards:
    def __init__(self, store: ShardedStore, parts: Parts, router: Router) -> None:
        self._store, self._transaction = store, parts.transaction
        self._frontier = frontier = parts.frontier
        self._router, self._sources = router, parts.sources
        self._workers = workers = Workers(parts)
        self._mail = mail = Mail(store)
        self._relay = relay = Relay(store, parts.items)
        self._roster = roster = Roster(store, self._dealt_with)
        store.follow(frontier.pages, roster.note if parts.is_crawling else None)
        guests = Guests(store, frontier, workers, parts.linker)
        self._holdings = holdings = Holdings(store, frontier, roster, mail, guests, router.held)
        self._activity = Activity(store, roster, workers)
        self._hinted = Hinted(store, frontier, roster)
        self._news = news = NewsReader(store, parts, workers, guests, router.held)
        self._new_pages = new_pages = NewPages(store, frontier, roster)
        summaries = Summaries(store, frontier, parts.items)
        self.remote = Remote(store, holdings, guests, new_pages, summaries)
        self.totals = Totals(store, parts, holdings, guests, summaries)
        self._handover = handover = Handover(
            store, parts, workers, roster, holdings, guests, news, router, relay, self.totals
        )
        self._receiver = receiver = Receiver(
            store, parts.transaction, parts.linker, guests, parts.sources
        )
        self._rounds = Rounds(parts.transaction, mail, receiver, relay, news, handover.listen)
        self._may_lose_links = False  # as the present exchange began

    @property
    def peers(self) -> Peers:
        return self._workers.peers._replace(are_busy=self._activity.others is Stage.WORKING)

    def join(self, now: float) -> None:
        self._workers.enter(self._news.read(), now)

    def begin(self, code: Code, now: float) -> None:
        self._handover.begin(code, now)

    def open_exchange(self, demand: Demand) -> Demand:
        self._may_lose_links = bool(self.peers.took_over) or self._holdings.has_absent
        # Revisits wait for the first shards, or those that came first would get all the budget.
        return replace(demand, starting=demand.starting or not self._handover.has_loaded)

    def listen(self, now: float) -> None:
        self._handover.listen(now)

    def commit(self, report: Report, demand: Demand, now: float, *, last: bool) -> None:
        self._router.tell_of_polls(report.polls)
        if not last:
            self._rounds.trim(now)
        if self._transaction.items:
            self._new_pages.announce(report, loading=self._handover.is_loading)
        busy = demand.busy or self._activity.is_working
        presence = self._workers.presence(report.spent, demand.reserved, now, busy=busy)
        self._transaction.commit_report(report, presence)
        self.listen(now)
        if last:
            self._rounds.relay_all(now)
            return
        self._roster.review()
        self._activity.review()
        self._handover.rebalance(now)
        has_hints = self._rounds.make(now, is_idle=not demand.busy or self._sources.has_news)
        has_hints |= any(poll.announcement for poll in report.polls)
        has_hints |= any(result.announcement or result.cards for result in report.results)
        self._hinted.review(has_hints=has_hints)

    def has_more(self, demand: Demand) -> bool:
        store, has_absent = self._store, self._holdings.has_absent
        is_stuck = len(store.set.away) == store.shards
        if has_absent and (is_stuck or not (self._frontier.policy.continuous or demand.busy)):
            store.set.require_all(connection.PATIENCE_S)
        is_loading = has_absent or self._handover.is_loading
        return is_loading or self._rounds.has_more or self._workers.has_more(demand)

    def close_exchange(self, reply: Reply, demand: Demand, now: float) -> Reply:
        self._hinted.note_reply(reply, demand)
        if self._activity.note_reply(reply, demand):
            reply = replace(reply, wake_at=now)
        if self._roster.notes and not reply.has_loose_roots:  # which the event loop sees to first
            reply = replace(reply, others_busy=not self._activity.is_over)
        reply = self._workers.close_exchange(reply, demand, now)
        resend_links = self._may_lose_links or self._holdings.has_absent
        return replace(reply, resend_links=resend_links, sightings=self._receiver.drain_sightings())

    @contextmanager
    def leaving(self, report: Report, now: float) -> Iterator[None]:
        is_done = self._activity.is_over and not (report.results or report.links)
        if is_done and not self._frontier.policy.continuous:
            self._mail.mark_done(self._workers.peers.run)
        yield
        self.totals.store_model()
        self.totals.store_summary(now)
        self._store.set.require_all()

    @contextmanager
    def holding_all(self, now: float) -> Iterator[None]:
        self._handover.gain_all(now)
        self._store.set.require_all()
        yield
        self._rounds.relay_all(now)
        self._store.set.require_all()

    def _dealt_with(self, shard: int) -> int:
        """Return how far a shard's mail has been read here, and relayed if the shard is held."""
        read = self._mail.read[shard]
        return min(read, self._relay.done.get(shard, read))
