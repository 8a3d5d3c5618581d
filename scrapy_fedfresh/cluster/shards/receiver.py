"""Applies the letters of other workers to this worker's pages."""

import numpy as np

from scrapy_fedfresh.cluster.shards.guests import Guests
from scrapy_fedfresh.cluster.shards.letters import Reading
from scrapy_fedfresh.cluster.shards.mail import Delivery
from scrapy_fedfresh.coordinator.links import Linker
from scrapy_fedfresh.coordinator.messages import Link, Report
from scrapy_fedfresh.coordinator.sources.keeper import SourceKeeper
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.discovery.traps.detector import Sighting
from scrapy_fedfresh.graph.pages import STATED, Flag, Page, host_id, host_name
from scrapy_fedfresh.storage.redis.sharded import ShardedStore


class Receiver:
    def __init__(
        self,
        store: ShardedStore,
        transaction: Transaction,
        linker: Linker,
        guests: Guests,
        sources: SourceKeeper,
    ) -> None:
        self._store = store
        self._transaction, self._pages = transaction, transaction.frontier.pages
        self._linker = linker
        self._guests = guests
        self._polls = sources.polls
        self._sightings: list[Sighting] = []

    def drain_sightings(self) -> list[Sighting]:
        sightings, self._sightings = self._sightings, []
        return sightings

    def receive(self, delivery: Delivery, now: float) -> None:
        self._sightings += [x.sighting for x in delivery.readings if x.sighting]
        if delivery.links:
            self._take_links(delivery.links, now)
        for reading in delivery.readings:
            if reading.source and reading.listing:
                self._polls.hear(reading.source, reading.listing.announcement)
        readings = [x for x in delivery.readings if not x.source and self._concerns_us(x)]
        self._guests.borrow([x.key for x in readings], [x.host for x in readings])
        found = ((self._pages.find(reading.key), reading) for reading in readings)
        heard = [(row, reading) for row, reading in found if row is not None]
        for row, reading in heard:
            self._take_reading(row, reading)
        if heard:
            self._transaction.hints.hear(heard)
            self._transaction.follow_hints()

    def _take_links(self, links: dict[int, list[Link]], now: float) -> None:
        report, hosts, surprising = Report(), [], set()
        for shard, some in links.items():
            for link in some:
                if _is_news(link, self._pages.peek(link.key)):
                    report.links.append(link)
                    hosts.append(host := host_id(host_name(link.url)))
                    surprising |= (
                        {host} if self._store.placement.of(host, link.key) != shard else set()
                    )
                elif not link.newcomer:
                    report.cited.append(link.key)
        for host in surprising:  # the sender may have heard of a split before us
            self._store.locator.read_split(host)
        self._guests.borrow([link.parent for link in report.links], hosts)
        self._linker.absorb(report, [], now)

    def _concerns_us(self, reading: Reading) -> bool:
        is_known = self._pages.find(reading.key) is not None
        return is_known or bool(np.any(self._pages.find_all(reading.subjects()) >= 0))

    def _take_reading(self, row: int, reading: Reading) -> None:
        transaction = self._transaction
        if reading.dropped:
            transaction.disown(row, self._pages.rows(reading.dropped))
        if reading.listing:
            transaction.hints.announcements.announce(row, reading.listing.announcement)
        if reading.alters_spider:
            transaction.context.note_altered(row)


def _is_news(link: Link, page: Page | None) -> bool:
    """Say whether a link from a worker that could not see its page tells anything of that page."""
    if page is None or link.seed or page["arguments"] != link.arguments:
        return True
    flags, is_parent = int(page["flags"]), page["parent"] == link.parent
    return bool(
        flags & (Flag.DETACHED | Flag.UNLINKED | Flag.GONE)
        or ((is_parent or flags & Flag.EXPIRES) and page["tokens"] != link.tokens)
        or (is_parent and ((flags ^ link.flags) & STATED or page["depth"] != link.depth))
        or (link.flags & Flag.STARTED and not is_parent)
        or (link.version and page["version"] != link.version)
        or (link.worth and page["worth"] != np.float32(link.worth))
    )
