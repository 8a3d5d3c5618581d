"""Turns the links that the spider yields into new pages, and into news of known ones."""

from collections.abc import Callable, Iterable

import numpy as np

from scrapy_fedfresh.coordinator.capacity import Capacity
from scrapy_fedfresh.coordinator.messages import LeftOut, Link, Promotion, Report
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.discovery.topic.branches import Branches
from scrapy_fedfresh.frontier.pages import ORPHAN, PAGE, START, Flag, place
from scrapy_fedfresh.model.columns import Hint, Records

MOST_INLINKS = 60_000
_PRIORITY_BOUND = 2**31 - 1
_COLUMNS = [
    *("key", "parent", "arguments", "host", "section", "priority", "depth", "flags"),
    *("rule", "newcomer", "worth", "relevance", "barren", "hint"),
]


class Linker:
    def __init__(self, transaction: Transaction, on_rewrite: Callable[[Link], None]) -> None:
        self._transaction = transaction
        self._frontier = transaction.frontier
        self._pages = transaction.frontier.pages
        self._policy = transaction.frontier.policy
        self._hints = transaction.hints
        self._ranking = transaction.ranking
        self._on_rewrite = on_rewrite
        most = self._policy.max_pages
        self._capacity = Capacity(transaction, most) if most else None
        self._branches = (
            Branches[Link](self._frontier, self._ranking.links_of) if self._policy.topical else None
        )
        self.is_full = False

    def absorb(self, report: Report, retried: list[Link], now: float) -> None:
        """Take in what a report says of links."""
        for parent, kept in report.own_sources.items():
            self._prune_own(parent, kept, now)
        self.link(retried + report.links, now)
        if report.promotions:
            self._promote(report.promotions)
        if report.cited:
            rows, links = np.unique(self._pages.rows(report.cited), return_counts=True)
            inlinks = self._pages["inlinks"][rows]
            with self._pages.untracked():  # they are stored with the page's next fetch
                self._pages.set("inlinks", rows, inlinks + links * (inlinks < MOST_INLINKS))
        for row in self._pages.rows(report.starts).tolist():
            self._frontier.start_from(row)

    def link(self, links: list[Link], now: float) -> None:
        new: dict[int, Link] = {}
        for link in links:
            if self._pages.find(link.key) is None:
                new.setdefault(link.key, link)
        if new:
            self._add(list(new.values()), now)
        for link in links:
            is_first = new.get(link.key) is link
            if (is_first and not link.version) or (row := self._pages.find(link.key)) is None:
                continue
            if not is_first:
                self._relink(link, row)
            if link.version:
                self._hints.version(row, link.version, self._pages.find(link.parent))

    def settle(self, report: Report, now: float, *, last: bool = False) -> None:
        """Take in the links that the report's visits, now recorded, have made a way or room for."""
        links = self._capacity.contenders() if self._capacity else []
        if self._branches:
            self._branches.hold(report.strayed)
            for result in report.results:
                links += self._branches.follow(result.key, result.links)
        self.link([link for link in links if self._pages.find(link.key) is None], now)
        self.trim(now)
        if self._capacity:
            self._capacity.save(now, last=last)

    def trim(self, now: float) -> None:
        """Meet the limit on pages, which other workers or a new setting may have broken."""
        if self._capacity:
            room = self._capacity.room()
            self.is_full = room <= 0
            if room < 0:
                self._capacity.admit([], np.empty(0, PAGE), now)

    def drain_left_out(self) -> list[LeftOut]:
        if self._capacity is None:
            return []
        left_out, self._capacity.left_out = self._capacity.left_out, []
        return left_out

    def _promote(self, promotions: list[Promotion]) -> None:
        """Raise unfetched pages to which a more relevant link has been found."""
        risen = set()
        for key, relevance in promotions:
            page = self._pages.peek(key)
            if page is not None and not page["fetched_at"] and relevance > page["relevance"]:
                page["relevance"] = relevance
                risen.add(key)
        self._frontier.reorder_new(self._pages.rows(risen))

    def _prune_own(self, parent: int, kept: Iterable[int], now: float) -> None:
        """Drop the add-on's own sources that ``parent`` no longer names, and theirs in turn."""
        own = np.flatnonzero(self._pages["flags"] & Flag.OWN)
        keys, parents = self._pages["key"][own], self._pages["parent"][own]
        lost = (parents == parent) & ~np.isin(keys, list(kept))
        while (more := ~lost & np.isin(parents, keys[lost])).any():
            lost |= more
        if len(rows := own[lost & ~self._frontier.is_busy(own)]):
            self._transaction.drop(rows, now)

    def _add(self, links: list[Link], now: float) -> None:
        """Take in unknown pages, as far as there is room."""
        contested = self._capacity is not None and self._capacity.room() < len(links)
        if contested:  # without ranks, a new page would seem better than a known page like it
            self._ranking.prepare()
        pages = self._new_pages(links, now)
        if self._capacity and contested:
            admitted = self._capacity.admit(links, pages, now)
            links, pages = [links[place] for place in admitted.tolist()], pages[admitted]
        self._transaction.batch.requests.update(
            (link.key, (link.url, link.request)) for link in links
        )
        self._hints.apply_to_new(self._frontier.discover(pages))

    def _new_pages(self, links: list[Link], now: float) -> Records:
        values = [
            (
                link.key,
                link.parent,
                link.arguments,
                *place(link.url),
                max(-_PRIORITY_BOUND, min(link.priority, _PRIORITY_BOUND)),
                max(0, min(link.depth, 65_535)),
                Flag.CARRIES_DATA * link.carries_data | link.flags,
                0 if link.flags & Flag.OWN else self._policy.rule_number(link.url),
                link.newcomer,
                link.worth,
                link.relevance,
                link.barren,
                Hint.SOURCE if link.flags & Flag.OWN else 0,
            )
            for link in links
        ]
        pages = np.zeros(len(values), PAGE)
        pages[_COLUMNS] = np.array(values, [(name, PAGE[name]) for name in _COLUMNS])
        pages["born_at"], pages["max_age_s"], pages["inlinks"] = now, -1, 1
        self._ranking.introduce(pages)
        return pages

    def _relink(self, link: Link, row: int) -> None:
        page, rows = self._pages.peek(link.key), np.array([row])
        entitled = link.differs or link.seed or page["parent"] in (link.parent, ORPHAN)
        entitled = entitled or not page["arguments"]  # the spider knows best how to ask for it
        renews = entitled and page["arguments"] != link.arguments
        if renews:
            page["parent"], page["arguments"] = link.parent, link.arguments
            data = Flag.CARRIES_DATA
            self._pages.set_bits("flags", row, data * link.carries_data, off=data)
        # Of several pages that state its importance, its parent decides, unless another says more.
        revalues = link.worth and (entitled or link.parent == START or link.worth > page["worth"])
        if revalues:
            page["worth"] = link.worth
            self._frontier.reorder_new(rows)
        if renews or (link.version and page["arguments"] == link.arguments):
            self._transaction.batch.requests[link.key] = (link.url, link.request)
        if renews or revalues or link.seed or link.version:
            self._on_rewrite(link)
        revisits = self._frontier.limits.revisit[page["rule"]] or not page["flags"] & Flag.FETCHED
        if link.seed or (renews and revisits):
            # Pages that give each other data could otherwise make each other due without end.
            may_loop = self._policy.continuous and link.depth > page["depth"]
            at = self._frontier.rested_at(rows) if may_loop else 0
            self._frontier.force(rows, at, again=link.seed)
