"""Keeps the holds on pages: begins them, ends those that are mended, and follows approvals.

Nothing that is held is stored. A held page keeps its last good version and stays due, so a kill
can neither lose nor publish anything, and to let it through is to visit it again.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from scrapy_fedfresh.change.faults import Fault
from scrapy_fedfresh.coordinator.messages import Result
from scrapy_fedfresh.coordinator.review.census import Census, Tally
from scrapy_fedfresh.coordinator.review.probes import MOST_PROBES, Probes, SecondLooks
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.frontier.queues import VISITED
from scrapy_fedfresh.graph.life import Step, advance
from scrapy_fedfresh.graph.pages import Flag, host_id, host_name
from scrapy_fedfresh.graph.reach import Stamp
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.graph.tree import are_in_doubt, cut_off
from scrapy_fedfresh.model.columns import Bools, Floats, Rows
from scrapy_fedfresh.storage.holds import EXAMPLES, Hold, HoldBook

#: A continuous crawl has no runs, so what has come within this time makes up for what would go.
WINDOW_S = 86_400.0
READ_INTERVAL_S = 1.0
MOST_GAINS = 10_000

_Subject = tuple[int, Fault]  # with the host


class Holds:
    def __init__(self, transaction: Transaction) -> None:
        self.book = HoldBook(transaction.store)
        self._transaction = transaction
        self._frontier = frontier = transaction.frontier
        self._pages, self._policy = frontier.pages, frontier.policy
        self.second_looks = SecondLooks(frontier)
        self._probes: dict[_Subject, Probes] = {}  # of holds that rest on too small a sample
        #: The items that each row has had held in this process.
        self._hurt: dict[_Subject, dict[int, float]] = {}
        self._sizes: dict[_Subject, int] = {}  # in pages, at the last count
        self._begun: set[_Subject] = set()  # in this process
        self._gains: deque[tuple[float, int, str, int]] = deque(maxlen=MOST_GAINS)
        self._followed: set[Hold] = set()
        self._read_at = 0.0

    def faults(self) -> defaultdict[int, set[Fault]]:
        """Return the faults that are held, by host."""
        faults = defaultdict(set)
        for (host, fault), hold in self._on_pages():
            faults[host].update([] if hold.approved else [fault])
        return faults

    def is_confirmed(self, host: int, fault: Fault) -> bool:
        """Say whether a hold is in force, and has proved right in this run, in any worker."""
        if (host, fault) in self._hurt:
            return True
        hold = dict(self._on_pages()).get((host, fault))
        return bool(hold and not hold.approved and hold.since >= self._frontier.ancestors.began_at)

    def is_approved(self, host: int, fault: Fault | None, row: int | None = None) -> bool:
        """Say whether a fault, or else any removal, may go through on a host or on one page.

        A hold that is lifted frees only the pages that it held. So does an approval of removals,
        page by page: it is not for the next outage.
        """
        was_held = row is not None and bool(self._pages["flags"][row] & Flag.HELD)
        for (at, held), hold in self._on_pages():
            if at == host and hold.approved and (held == fault if fault else held.kind == "gone"):
                is_for_host = not hold.is_lifted and (row is None or held.kind != "gone")
                if was_held or is_for_host:
                    return True
        return False

    def keeps_pages(self, host: int) -> bool:
        """Say whether pages are held from going, or so many are in doubt that they may be."""
        if any(fault.kind == "gone" for fault in self.faults()[host]):
            return True
        in_doubt = are_in_doubt(self._pages["flags"])
        if not (self._policy.retire and in_doubt.any()):
            return False
        census = Census(self._transaction, host, math.inf)
        items, is_cut_off = census.items(""), cut_off(self._pages, in_doubt)[census.rows]
        return census.is_too_many(items[is_cut_off].sum(), items.sum())

    def counts_from(self, rows: Rows, now: float) -> float:
        """Return from when on new items make up for those of some pages."""
        if not self._policy.continuous:
            return self._frontier.ancestors.began_at
        return max(now - WINDOW_S, float(np.median(self._pages["fetched_at"][rows])))

    def gained(self, host: int, fault: Fault, since: float) -> int:
        """Count the items that older pages have gained, less those that they have lost."""
        gains = (x for x in self._gains if x[0] >= since and x[1] == host)
        return max(sum(count for *_, x, count in gains if fault.item_class in (x, "")), 0)

    def hear(self, results: list[Result]) -> None:
        for result in results:
            for name, count in result.gains.items() if result.gains else ():
                host = int(self._pages.peek(result.key)["host"])
                self._gains.append((result.at, host, name, count))

    def begin(
        self, census: Census, subject: _Subject, rows: Rows, tally: Tally, field: str, now: float
    ) -> None:
        """Hold a fault, which some rows have shown."""
        hold = self._described(subject[1], rows, tally)
        counts_from = self.counts_from(rows, now)
        if subject[1] not in self.faults()[subject[0]]:
            self._begun.add(subject)
        self.book.put(replace(hold, field=field, since=now, counts_from=counts_from))
        self._hurt.setdefault(subject, {})
        self._probes.pop(subject, None)
        if subject[1].kind != "gone":  # new pages may have shown it before it was known
            newcomers = census.rows[census.is_newcomer]
            self._frontier.ask(newcomers, Reason.NO_RESPONSE)

    def add(self, subject: _Subject, row: int, count: float) -> None:
        """Note that a hold has stopped a page."""
        self._hurt.setdefault(subject, {})[row] = count
        advance(self._pages, row, Step.HOLD)

    def follow_approvals(self, now: float) -> bool:
        """Have the pages visited that an approval lets through, and say whether there were any."""
        if self.book.holds and abs(now - self._read_at) >= READ_INTERVAL_S:
            self._read_at = now
            self.book.read()
        most_s = math.inf if self._policy.hold_for_s is None else self._policy.hold_for_s
        if ended := [x.name for x in self.book.in_force if now >= x.since + most_s]:
            self.book.approve(ended)
        holds = self.book.holds.values()
        approved = {x for x in holds if x.approved and x.gate == "pages"} - self._followed
        for hold in approved:
            self._let_through(hold)
        self._followed |= approved
        return bool(approved)

    def review(self, now: float, *, may_decide: bool) -> bool:
        """Count anew what is held, and what would go for want of a link."""
        if not may_decide:
            return False
        self.book.read()
        self._note_archives(now)
        for subject, hold in list(self._on_pages()):
            if not hold.approved and self._is_in_view(hold):
                self._recount(subject, hold)
        kept = np.flatnonzero(self._pages["flags"] & Flag.KEPT)
        hosts = self._pages["host"][kept]
        freed = [self._judge_unlinked(x, kept[hosts == x], now) for x in set(hosts.tolist())]
        return any(freed)

    def end_approved(self, awaited: set[int]) -> None:
        """Forget the approvals that have done their work, but for those of some hosts."""
        pages = self._pages
        for hold in [x for x in self._followed if self._is_in_view(x)]:
            rows = np.flatnonzero(pages["host"] == (host := host_id(hold.host)))
            flags = pages["flags"][rows]
            waits = (flags & Flag.HELD > 0) & (pages["reasons"][rows] & Reason.APPROVED > 0)
            waits &= pages["failures"][rows] == 0
            waits |= self._policy.retires(flags) & (flags & Flag.HAS_ITEMS > 0)
            waits |= are_in_doubt(flags) & (hold.kind == "gone")
            if not (waits.any() or host in awaited):
                self._followed.discard(hold)
                if self.book.holds.get(hold.name) == hold:
                    self.book.end(hold)

    def _on_pages(self) -> Iterator[tuple[_Subject, Hold]]:
        for hold in self.book.holds.values():
            if hold.gate == "pages" and hold.kind != "archived":
                yield (host_id(hold.host), Fault(hold.kind, hold.item_class, hold.mark)), hold

    def _is_in_view(self, hold: Hold) -> bool:
        """Another worker may have the shards that a hold is about."""
        return not self._pages.elsewhere or len(self._pages.rows(hold.pages)) > 0

    def _described(self, fault: Fault | None, rows: Rows, tally: Tally) -> Hold:
        found = self._transaction.store.find(self._pages["key"][rows[:EXAMPLES]].tolist())
        urls = tuple(detail.url for _, detail in found.values())
        return Hold(
            "pages",
            fault.kind if fault else "archived",
            host_name(urls[0]),
            fault.item_class if fault else "",
            fault.mark if fault else b"",
            count=round(min(tally.likely, tally.total)),
            total=round(tally.total),
            examples=urls,
            pages=tuple(found),
            is_estimate=bool(tally.likely > tally.certain),
        )

    def _held_items(self, census: Census, subject: _Subject) -> Floats:
        """A page that an earlier run has held counts with all its items."""
        counts = census.per_page(self._hurt.get(subject, {}))
        noted = [
            row for (host, _), rows in self._hurt.items() if host == subject[0] for row in rows
        ]
        if subject not in self._begun:
            items = census.items(subject[1].item_class)
            counts = np.where(np.isin(census.rows, noted), counts, items)
        return np.where(census["flags"] & Flag.HELD, counts, 0)

    def _recount(self, subject: _Subject, hold: Hold) -> None:
        census = Census(self._transaction, subject[0], since := hold.counts_from)
        hurt = self._held_items(census, subject)
        is_held = hurt > 0
        sample: Bools = (census["fetched_at"] >= hold.since) | is_held
        answered = sample | (census["fetched_at"] >= since) & (not self._policy.continuous)
        tally = census.tally(subject[1], hurt, answered, sample, self.gained(*subject, since))
        rows = census.rows[is_held | (census.is_kept & (hold.kind == "gone"))]
        if census.is_too_many(tally.likely, tally.total):
            self.book.put(self._described(subject[1], rows, tally))
            if len(rows) < self._sizes.get(subject, 0):  # some are mended, so the rest may be
                self._frontier.retry(census.rows[is_held])
            self._sizes[subject] = len(rows)
            if not census.is_too_many(tally.certain, tally.total):
                self._check_estimate(census, subject, census.rows[answered])
        elif self._hurt.get(subject, {}).keys() & {*census.rows[is_held], *census.lists}:
            # What these few pages have found is true, then.
            self.book.put(replace(hold, is_estimate=False, is_lifted=True))
            self.book.approve([hold.name])
            self._followed.add(approved := self.book.holds[hold.name])
            self._let_through(approved, again=False)
        else:
            self._hurt.pop(subject, None)
            self.book.end(hold)

    def _check_estimate(self, census: Census, subject: _Subject, heard: Rows) -> None:
        """Fetch the witnesses that could not be had when a hold began."""
        if len(heard) < MOST_PROBES:
            probes = self._probes.setdefault(subject, Probes(self._frontier, self.second_looks))
            if not probes.are_out():
                probes.send(census, subject[1], heard.tolist(), least=len(heard))

    def _look_again(self, hold: Hold, rows: Rows) -> None:
        """Let pages through in the single run that has held them, as far as that is safe."""
        frontier, looks = self._frontier, self.second_looks
        if self._policy.snapshot:  # which has their stored items by now
            return
        is_safe = np.full(len(rows), looks.may_parse)
        if hold.kind == "gone":
            is_safe |= frontier.reach.stamped(rows, Stamp.REUSED)  # its fetch gave no output
            is_safe &= self._pages["misses"][rows] > 1  # one bad run may be a glitch
        looks.take(rows[is_safe & looks.are_possible(rows) & (frontier.states[rows] == VISITED)])

    def _judge_unlinked(self, host: int, kept: Rows, now: float) -> bool:
        """Let unlinked pages go, unless too many items would. Say whether any may."""
        held = {x.item_class for x in self.faults()[host] if x.kind == "gone"}
        since = self.counts_from(kept, now)
        census = Census(self._transaction, host, since)
        classes = set() if self.is_approved(host, None) else census.classes(census.is_kept)
        for name in classes - held:
            subject = host, Fault("gone", name)
            no_one = np.zeros(len(census.rows), bool)
            gained = self.gained(*subject, since)
            tally = census.tally(subject[1], no_one * 0.0, no_one, no_one, gained)
            if census.is_too_many(tally.certain, tally.total):
                rows = census.rows[census.is_kept & (census.items(name) > 0)]
                self.begin(census, subject, rows, tally, "", now)
                held.add(name)
        if held and self._policy.retire:  # lists stay too, so that their pages can be reached
            is_free = ~np.any([census.items(x) > 0 for x in held], axis=0)
            kept = np.intersect1d(kept, census.rows[is_free])
        self._retire(kept)
        return len(kept) > 0

    def _note_archives(self, now: float) -> None:
        """An upgrade removes no page that the earlier default has kept, however few they are."""
        pages, flags = self._pages, self._pages["flags"]
        wanted = Flag.ARCHIVED | Flag.UNLINKED | Flag.HAS_ITEMS
        rows = np.flatnonzero((flags & wanted == wanted) & ~self._policy.retires(flags))
        hosts = set(pages["host"][rows].tolist()) if self._policy.retire else set()
        for hold in self.book.in_force:
            is_over = hold.kind == "archived" and host_id(hold.host) not in hosts
            if is_over and self._is_in_view(hold):
                self.book.end(hold)
        for host in hosts:
            own = rows[pages["host"][rows] == host]
            total = int(np.count_nonzero(flags[pages["host"] == host] & Flag.HAS_ITEMS))
            hold = self._described(None, own, Tally(len(own), len(own), len(own), total))
            if not self.book.holds.get(hold.name, hold).approved:
                self.book.put(replace(hold, since=now))

    def _let_through(self, hold: Hold, *, again: bool = True) -> None:
        pages = self._pages
        rows = np.flatnonzero(pages["host"] == host_id(hold.host))
        flags = pages["flags"][rows]
        if hold.kind == "archived":
            rows = rows[flags & Flag.ARCHIVED > 0]
            advance(pages, rows, Step.UNARCHIVE)
            self._retire(rows)
            return
        fault = Fault(hold.kind, hold.item_class, hold.mark)
        self._hurt.pop((host_id(hold.host), fault), None)
        if hold.kind == "gone":
            self._retire(rows[flags & Flag.KEPT > 0])
        census = Census(self._transaction, host_id(hold.host), hold.counts_from)
        is_concerned = (census.items(hold.item_class) > 0) & (census["fetched_at"] < hold.since)
        is_concerned &= hold.is_estimate
        rows = np.union1d(rows[pages["flags"][rows] & Flag.HELD > 0], census.rows[is_concerned])
        rows = rows[~self._policy.retires(pages["flags"][rows])]
        advance(pages, rows, Step.HOLD)
        pages.set("failures", rows, 0)
        rows = rows[~self._frontier.is_busy(rows)]
        self._frontier.ask(rows, Reason.APPROVED, again=again and self._policy.continuous)
        if hold.is_lifted:
            self._look_again(hold, rows)

    def _retire(self, rows: Rows) -> None:
        advance(self._pages, rows, Step.RETIRE)
        flags = self._pages["flags"][rows]
        self._frontier.check_unlinked(rows[self._policy.retires(flags) & (flags & Flag.GONE == 0)])
