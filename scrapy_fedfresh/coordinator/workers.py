"""Keeps a frontier in step with the other workers on its store, if there are any."""

from dataclasses import replace
from typing import Any

import numpy as np

from scrapy_fedfresh.coordinator.messages import Demand, Lease, Link, Reply, Report
from scrapy_fedfresh.discovery.duplicates import Duplicates
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.pages import Flag
from scrapy_fedfresh.frontier.sharing import Sharing
from scrapy_fedfresh.model.columns import Records
from scrapy_fedfresh.storage.base import Allowance, News, Presence, Store

# How soon an idle worker looks again for work that others may have added.
LOOK_AGAIN_S = 0.25


class Peers:
    def __init__(self, store: Store, frontier: Frontier, twins: Duplicates) -> None:
        self._store = store
        self._frontier = frontier
        self._twins = twins
        self._sharing = Sharing(frontier)
        self.has_met_others = False
        self._others = 0
        self._others_busy = False
        self._leased: set[int] = set()
        self._hosts: dict[str, Any] = {}
        self._targets: dict[int, int] = {}
        self._writing: dict[int, Link] = {}
        self._unwritten: dict[int, Link] = {}

    @property
    def has_unwritten(self) -> bool:
        return bool(self._unwritten)

    def join(self, now: float) -> None:
        news = self._store.news()
        joining = news is not None and news.others > 0
        self._frontier.begin_run(now, joining=joining)
        if news:
            self._hear(news, now)
        if not joining:
            self._redeliver()

    def presence(self, report: Report, demand: Demand, now: float) -> Presence:
        bucket, allowance = self._frontier.bucket, None
        if self._frontier.policy.budget:
            allowance = Allowance(
                bucket.rate_per_s, bucket.capacity, bucket.balance(now) + report.spent
            )
        return Presence(report.spent, demand.reserved, demand.busy, allowance)

    def listen(self, now: float) -> None:
        if news := self._store.news():
            self._hear(news, now)
        self._writing.clear()

    def writing(self, link: Link) -> None:
        """Note a link that changes a known page, in case another worker gets in its way."""
        self._writing[link.key] = link

    def links_to_retry(self) -> list[Link]:
        free = [key for key in self._unwritten if key not in self._leased]
        return [self._unwritten.pop(key) for key in free]

    def reply(self, leases: list[Lease], now: float, *, more: bool, held: bool) -> Reply:
        wake_at = self._frontier.wake_at(now)
        wake_at = min(wake_at, now + LOOK_AGAIN_S) if self._others else wake_at
        hosts, targets, self._hosts, self._targets = self._hosts, self._targets, {}, {}
        return Reply(leases, more, held, wake_at, self._others_busy, hosts, targets)

    def _hear(self, news: News, now: float) -> None:
        frontier = self._frontier
        for key in self._writing.keys() & news.rejected:
            self._unwritten[key] = replace(self._writing[key], differs=True)
            if (page := frontier.pages.peek(key)) is not None:
                page["arguments"] = 0  # unless the news says otherwise
        if len(news.pages):
            self._merge(news.pages)
        self._leased = set(news.leased)
        rows = (frontier.pages.find(key) for key in news.leased)
        self._sharing.set_away(np.array([row for row in rows if row is not None], np.int64))
        if news.tokens is not None:
            frontier.bucket.restore([news.tokens, now])
        if news.death:
            self._redeliver()
        self._hosts |= news.hosts
        self.has_met_others |= news.others > 0
        self._others, self._others_busy = news.others, news.others_busy or bool(news.leased)

    def _merge(self, pages: Records) -> None:
        _, newest = np.unique(pages["key"][::-1], return_index=True)
        pages = pages[np.sort(len(pages) - 1 - newest)]
        pages["rule"][pages["rule"] > len(self._frontier.policy.rules)] = 0
        self._sharing.merge(pages)
        self._twins.index(pages)
        owners = pages[pages["target"] != 0]
        self._targets.update(zip(owners["key"].tolist(), owners["target"].tolist(), strict=True))

    def _redeliver(self) -> None:
        """Make due the pages whose items a process that has ended may not have delivered."""
        frontier = self._frontier
        rows = np.flatnonzero(frontier.pages["flags"] & Flag.UNDELIVERED).tolist()
        keys = frontier.pages["key"]
        rows = [
            row for row in rows if keys[row] not in self._leased and not frontier.is_leased(row)
        ]
        pages = frontier.pages.take(np.array(rows, np.int64))
        frontier.force(np.array(rows, np.int64), pages["retry_at"], again=True)
