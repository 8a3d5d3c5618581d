"""Turns the links that the spider yields into new pages, and into news of known ones."""

import numpy as np
from cachetools import FIFOCache

from scrapy_fedfresh.coordinator.capacity import Capacity
from scrapy_fedfresh.coordinator.messages import LeftOut, Link, Promotion, Report
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.discovery.topic.branches import Branches
from scrapy_fedfresh.frontier.ancestors import Mark
from scrapy_fedfresh.graph.life import Step, advance
from scrapy_fedfresh.graph.pages import (
    ORPHAN,
    PAGE,
    START,
    STATED,
    Flag,
    Page,
    place,
)
from scrapy_fedfresh.graph.reach import Stamp
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.model.columns import Bools, Records, Rows

MOST_INLINKS = 60_000
_REQUEUE_SHARE = 1 / 64  # of all pages, which keeps the cost of requeueing in proportion
MOST_OFFERS = 10_000
_PRIORITY_BOUND = 2**31 - 1
_COLUMNS = [
    *("key", "parent", "arguments", "host", "section", "priority", "depth", "flags"),
    *("rule", "newcomer", "worth", "relevance", "barren", "tokens", "callback"),
]


class Linker:
    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._frontier = transaction.frontier
        self._pages = transaction.frontier.pages
        self._policy = transaction.frontier.policy
        self._hints = transaction.hints
        self._ranking = transaction.ranking
        most = self._policy.max_pages
        self._capacity = Capacity(transaction, most) if most else None
        self._branches = (
            Branches[Link](self._frontier, self._ranking.links_of) if self._policy.topical else None
        )
        self._ancestors = transaction.frontier.ancestors
        # Links that differ from the stored request, kept in case its parent drops the page.
        self._offers: FIFOCache[int, Link] = FIFOCache(MOST_OFFERS)
        self._starts: list[Rows] = [np.empty(0, np.int64)]  # keys
        self._has_started = False
        self._regraded = 0
        self.is_full = False
        self.has_relinked = False

    @property
    def has_waiting(self) -> bool:
        return self._capacity is not None and self._capacity.has_waiting

    def absorb(self, report: Report, retried: list[Link], now: float) -> None:
        """Take in what a report says of links."""
        self.link(retried + report.links, now)
        if report.reached:
            rows = self._pages.rows(report.reached)
            self._ancestors.mark(rows, Mark.YIELDED)
            self._frontier.arrive(rows)
        if report.regraded:
            self._regrade(report.regraded)
        if report.promotions:
            self._promote(report.promotions)
        if report.cited:
            rows, links = np.unique(self._pages.rows(report.cited), return_counts=True)
            inlinks = self._pages["inlinks"][rows]
            with self._pages.untracked():  # they are stored with the page's next fetch
                self._pages.set("inlinks", rows, inlinks + links * (inlinks < MOST_INLINKS))
        if report.starts:
            self._starts.append(np.array(report.starts))
            self._start(self._pages.rows(report.starts))
        if report.has_started:
            self._has_started = True
            rows = np.flatnonzero(self._pages["flags"] & Flag.STARTED)
            self._unstart(rows[~self._were_yielded(rows)])
        if report.has_idled:
            rows = self._frontier.reach.loose_roots()
            is_lost = report.has_finished & (self._pages["flags"][rows] & Flag.SEEDED == 0)
            self._transaction.detach(rows[is_lost])
            self._frontier.arrive(rows[~is_lost])

    def take_up(self, rows: Rows, *, guests: bool) -> None:
        """Apply what ``Spider.start`` has yielded to pages that have come into the table since."""
        flags = self._pages["flags"][rows]
        self.has_relinked |= not guests and bool((flags & Flag.UNLINKED).any())
        rows = rows[flags & Flag.STARTED > 0]
        if len(rows := rows[~self._ancestors.marked(rows, Mark.RAN)] if guests else rows):
            yielded = self._were_yielded(rows)
            self._start(rows[yielded & ~(guests & self._ancestors.marked(rows, Mark.YIELDED))])
            if self._has_started and not guests:
                self._unstart(rows[~yielded])

    def seed(self, page: Page, worth: float) -> None:
        """Note that ``add`` has named a known page."""
        self._hang(page, int(page["parent"]), int(page["depth"]))
        advance(self._pages, page.row, Step.SEED)
        page["worth"] = worth or page["worth"]

    def adopt(self, key: int, parent: int, arguments: int) -> None:
        """Hang a page from another that links to it, with data of this digest or none."""
        page, above = self._pages.peek(key), self._pages.peek(parent)
        if page["parent"] == parent and not page["flags"] & Flag.DETACHED:
            return
        self._hang(page, parent, int(above["depth"]) + 1)
        if (offer := self._offers.pop(key, None)) and offer.parent == parent:
            self._relink(offer, page.row)
        elif self._frontier.reach.is_on:
            return  # the spider gives the request when the run comes by
        elif (arguments or page["flags"] & Flag.CARRIES_DATA) and arguments != page["arguments"]:
            self._ancestors.mark(above.row, Mark.STALE)  # only its callback can give the request
            self._ancestors.summon(above.row)

    def link(self, links: list[Link], now: float) -> None:
        links = self._transaction.router.route(links)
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
                self._hints.announcements.version(row, link.version, self._pages.find(link.parent))

    def settle(self, report: Report, now: float, *, last: bool = False) -> None:
        """Take in the links that the report's visits, now recorded, have made a way or room for."""
        for key in self._transaction.detached if self._offers else ():
            offer = self._offers.pop(key, None)
            if offer and (row := self._pages.find(key)) is not None:
                self._relink(offer, row)
        links = self._capacity.contenders() if self._capacity else []
        if self._branches:
            self._branches.hold(report.strayed)
            for result in report.results:
                links += self._branches.follow(result.key, result.links)
        self.link([link for link in links if self._pages.find(link.key) is None], now)
        self.trim(now)
        if self._capacity:
            self._capacity.save(now, last=last)

    def retry_refused(self) -> None:
        """Let links that found no room contend again, since pages have become unlinked."""
        if self._capacity:
            self._capacity.reconsider()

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

    def _regrade(self, grades: dict[int, int]) -> None:
        """A page sinks only when the queue is built anew, which waits until enough have moved."""
        rows = self._pages.rows(grades)
        rows = rows[self._pages["fetched_at"][rows] == 0]
        keys = self._pages["key"][rows].tolist()
        self._pages.set("relevance", rows, np.array([grades[key] for key in keys], np.uint8))
        self._regraded += len(rows)
        if self._regraded >= _REQUEUE_SHARE * len(self._pages):
            self._regraded = 0
            self._frontier.reorder_new()
        else:
            self._frontier.reorder_new(rows)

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
        # What another worker found may need a session, so it waits for logins as stored pages do.
        own = np.array([not link.mailed for link in links], bool)
        rows = self._frontier.discover(pages, at_once=all(own) or not self._frontier.logging_in)
        self._ancestors.mark(rows[own & (pages["arguments"] != 0)], Mark.YIELDED)
        self._hints.appear(rows)
        if self._frontier.reach.is_on:
            self._frontier.reach.arrive(rows)

    def _new_pages(self, links: list[Link], now: float) -> Records:
        values = [
            (
                link.key,
                link.parent,
                link.arguments,
                *place(link.url),
                max(-_PRIORITY_BOUND, min(link.priority, _PRIORITY_BOUND)),
                max(0, min(link.depth, 65_535)),
                Flag.CARRIES_DATA * link.carries_data | Flag.SEEDED * link.seed | link.flags,
                self._policy.rule_number(link.url),
                link.newcomer,
                link.worth,
                link.relevance,
                link.barren,
                link.tokens,
                link.callback,
            )
            for link in links
        ]
        pages = np.zeros(len(values), PAGE)
        pages[_COLUMNS] = np.array(values, [(name, PAGE[name]) for name in _COLUMNS])
        pages["born_at"], pages["max_age_s"], pages["inlinks"] = now, -1, 1
        self._ranking.introduce(pages)
        return pages

    def _start(self, rows: Rows) -> None:
        unflagged = self._pages["flags"][rows] & Flag.STARTED == 0
        advance(self._pages, rows[unflagged], Step.START)
        self._ancestors.mark(rows, Mark.YIELDED)
        self._frontier.arrive(rows)
        for row in rows.tolist():
            self._frontier.start_from(row)

    def _unstart(self, rows: Rows) -> None:
        advance(self._pages, rows, Step.UNSTART)
        self._transaction.detach(rows[self._pages["parent"][rows] == START])

    def _were_yielded(self, rows: Rows) -> Bools:
        return np.isin(self._pages["key"][rows], np.concatenate(self._starts))

    def _relink(self, link: Link, row: int) -> None:
        page, rows = self._pages.peek(link.key), np.array([row])
        whole = self._frontier.reach.is_on
        was_unlinked = page["flags"] & Flag.UNLINKED
        other_data = page["arguments"] != link.arguments
        if link.seed:
            advance(self._pages, row, Step.SEED)
        takes = self._takes_over(link, page)
        if takes or (not other_data and page["flags"] & Flag.EXPIRES):
            self._store_request(link, page)
        elif other_data:
            self._offers[link.key] = link
            parent = self._pages.find(int(page["parent"]))
            may_have_moved = (link.differs or not link.newcomer) and not whole
            if parent is not None and may_have_moved:
                self._ancestors.check(parent)
        elif link.version:
            self._transaction.batch.requests[link.key] = (link.url, link.request)
        # Of several pages that state its importance, its parent decides, unless another says more.
        revalues = link.worth and (takes or link.parent == START or link.worth > page["worth"])
        if revalues:
            page["worth"] = link.worth
            self._frontier.reorder_new(rows)
        if takes or revalues or link.version:
            self._transaction.retries.note_link(link)

        revisits = self._frontier.limits.revisit[page["rule"]] or not page["flags"] & Flag.FETCHED
        if page["flags"] & Flag.GONE:
            is_new_link = link.differs or not link.newcomer or was_unlinked
            once_there = (page["fetched_at"] or self._policy.full) and not self._policy.continuous
            due = not page["flags"] & Flag.UNLINKED and (is_new_link or once_there)
            if link.seed or (due and revisits and link.parent != START):
                again = bool(link.seed or was_unlinked or link.differs)
                self._frontier.ask(rows, Reason.LINKED, again=again)
        elif link.seed:
            self._frontier.reach.stamp(rows, off=Stamp.REUSED)
            self._frontier.ask(rows, Reason.LINKED, again=True)
        elif takes and other_data and revisits:
            # Under stock Scrapy, only the first request for a page is made.
            self._frontier.ask(rows, Reason.NEW_DATA, again=link.parent != START and not whole)

    def _takes_over(self, link: Link, page: Page) -> bool:
        """Say whether a link's request replaces the stored one. If so, its page is the parent.

        In a stock run the first link to a page wins, and an ancestor's comes before any other's.
        """
        if page["parent"] == link.parent and not page["flags"] & Flag.DETACHED:
            page["depth"] = min(max(link.depth, 0), 65_535)
            return True
        parent = self._pages.find(link.parent)
        above = [] if parent is None else [parent, *self._ancestors.above(parent)]
        # The spider knows best how to ask for a page that was added, or could not be made.
        unknown = not page["arguments"] or page["parent"] == ORPHAN
        if page.row in above or (parent is not None and not self._ancestors.is_linked(parent)):
            return bool(unknown or page["parent"] == link.parent)
        owner = self._pages.find(int(page["parent"]))
        comes_first = page["flags"] & Flag.STARTED or owner in above
        takes = unknown or link.seed or link.flags & Flag.STARTED
        # A mended site links the old parent again, but that may no longer lead here.
        takes = takes or page["flags"] & Flag.KEPT or not self._ancestors.is_linked(page.row)
        takes = takes or (link.differs and page["arguments"] != link.arguments and not comes_first)
        if takes:
            self._hang(page, link.parent, link.depth)
        return bool(takes)

    def _hang(self, page: Page, parent: int, depth: int) -> None:
        self.has_relinked |= bool(page["flags"] & (Flag.UNLINKED | Flag.DETACHED))
        page["parent"], page["depth"] = parent, min(max(depth, 0), 65_535)
        advance(self._pages, page.row, Step.RELINK)
        self._ancestors.reconsider()
        self._frontier.reconsider(np.array([page.row]))

    def _store_request(self, link: Link, page: Page) -> None:
        flags = int(page["flags"]) & ~(Flag.CARRIES_DATA | STATED | Flag.IN_MEMORY)
        flags |= link.flags & ~Flag.SUSPECT | Flag.CARRIES_DATA * link.carries_data
        if page["tokens"] not in (0, link.tokens):
            flags |= Flag.EXPIRES
        if page["tokens"] and link.tokens >> 16 != page["tokens"] >> 16:
            # Other headers may ask for another language. If they keep changing, they are tokens.
            flags |= Flag.REPARSE * (not page["flags"] & Flag.EXPIRES)
            if page["outlinks"] and not link.flags & Flag.UNSTORED:  # it may hand them down
                flags |= Flag.CONTEXT
                self._ancestors.reconsider()
        page["flags"], page["arguments"] = flags, link.arguments
        page["tokens"], page["callback"] = link.tokens, link.callback
        self._transaction.batch.requests[link.key] = (link.url, link.request)
