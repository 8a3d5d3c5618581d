"""HostLock the links that the spider yields into new pages, and into news of known ones."""

from collections.abc import Callable, Iterable

import numpy as np

from scrapy_fedfresh.coordinator.branches import Branches
from scrapy_fedfresh.coordinator.capacity import Capacity
from scrapy_fedfresh.coordinator.messages import LeftOut, Link, Promotion, Report
from scrapy_fedfresh.coordinator.ranking import Ranking
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.discovery.duplicates import Duplicates
from scrapy_fedfresh.frontier.pages import ORPHAN, PAGE, START, Flag, place
from scrapy_fedfresh.hints.announcements import Hints
from scrapy_fedfresh.model.columns import Hint, Records

_PRIORITY_BOUND = 2**31 - 1
_COLUMNS = [
    *("key", "parent", "arguments", "host", "section", "priority", "depth", "flags"),
    *("rule", "newcomer", "worth", "relevance", "barren", "hint"),
]


class Linker:
    def __init__(
        self,
        transaction: Transaction,
        hints: Hints,
        twins: Duplicates,
        ranking: Ranking,
        on_rewrite: Callable[[Link], None],
    ) -> None:
        self._transaction = transaction
        self._frontier = transaction.frontier
        self._pages = transaction.frontier.pages
        self._policy = transaction.frontier.policy
        self._hints = hints
        self._ranking = ranking
        self._on_rewrite = on_rewrite
        most = self._policy.max_pages
        self._capacity = Capacity(transaction, twins, most) if most else None
        self._branches = Branches(transaction, ranking) if self._policy.topical else None
        self.is_full = False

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
        links = self._capacity.contenders(self._ranking.rankings) if self._capacity else []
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

    def promote(self, promotions: list[Promotion]) -> None:
        """Raise unfetched pages to which a more relevant link has been found."""
        risen = set()
        for key, relevance in promotions:
            page = self._pages.peek(key)
            if page is not None and not page["fetched_at"] and relevance > page["relevance"]:
                page["relevance"] = relevance
                risen.add(key)
        rows = self._transaction.rows(risen)
        self._transaction.touched.update(rows.tolist())
        self._frontier.reorder_new(rows)

    def prune_own(self, parent: int, kept: Iterable[int], now: float) -> None:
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
        if contested:  # without ranks, a stranger would seem better than a known page like it
            self._ranking.prepare()
        pages = self._new_pages(links, now)
        if self._capacity and contested:
            admitted = self._capacity.admit(links, pages, now)
            links, pages = [links[place] for place in admitted.tolist()], pages[admitted]
        self._transaction.batch.requests.update(
            (link.key, (link.url, link.request)) for link in links
        )
        rows = self._frontier.discover(pages)
        self._transaction.touched.update(rows.tolist())
        self._hints.meet(rows)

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
        page, transaction, limits = (
            self._pages.peek(link.key),
            self._transaction,
            self._frontier.limits,
        )
        entitled = link.differs or link.seed or page["parent"] in (link.parent, ORPHAN)
        entitled = entitled or not page["arguments"]  # the spider knows best how to ask for it
        renews = entitled and page["arguments"] != link.arguments
        if renews:
            page["parent"], page["arguments"] = link.parent, link.arguments
            transaction.set_flags(
                link.key, Flag.CARRIES_DATA * link.carries_data, Flag.CARRIES_DATA
            )
        # Of several pages that state its importance, its parent decides, unless another says more.
        revalues = link.worth and (entitled or link.parent == START or link.worth > page["worth"])
        if revalues:
            page["worth"] = link.worth
            transaction.touched.add(row)
            self._frontier.reorder_new(np.array([row]))
        if renews or (link.version and page["arguments"] == link.arguments):
            transaction.batch.requests[link.key] = (link.url, link.request)
        if renews or revalues or link.seed or link.version:
            self._on_rewrite(link)
        revisits = limits.revisit[page["rule"]] or not page["flags"] & Flag.FETCHED
        if link.seed or (renews and revisits):
            # Pages that give each other data could otherwise make each other due without end.
            may_loop = self._policy.continuous and link.depth > page["depth"]
            earliest = page["fetched_at"] + limits.min_interval_s[page["rule"]]
            transaction.force(link.key, earliest if may_loop else 0, again=link.seed)
