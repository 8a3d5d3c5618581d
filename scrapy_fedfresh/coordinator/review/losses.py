"""Tells an outage from a change, when pages vanish or lose their items.

A visit that would remove a page's items stays open until the page's siblings, the other pages with
items on its host, have shown whether the site as a whole still answers as before.
"""

import logging
import math
from collections import Counter
from dataclasses import dataclass, field
from threading import Lock

import numpy as np
from cachetools import TTLCache

from scrapy_fedfresh.coordinator.messages import REDIRECTED, Doubt, Loss, Verdict
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.frontier.queues import QUEUED
from scrapy_fedfresh.graph.pages import Flag, Page, host_id, host_name
from scrapy_fedfresh.graph.reach import Stamp
from scrapy_fedfresh.graph.tree import with_descendants
from scrapy_fedfresh.model.columns import Rows
from scrapy_fedfresh.storage.schema import OUTAGES, Outage, Outages

logger = logging.getLogger(__name__)

LEAST_LOST = 10
BELIEVED_AFTER_S = 3 * 86_400.0
# This many pages that all turn into the same notice are a block page, however small the site.
LEAST_BLOCKED = 4
LEAST_FINE = 3
# A new page that shows such a notice this often is taken as it is.
BLOCKED_VISITS = 3
MOST_PROBES = 24
# After this many failures in a row, a page is believed without word from its siblings.
MOST_FAILURES = 5
# Open visits hold their responses, so they are judged early when there are many, or old ones.
MOST_OPEN = 100
PATIENCE_S = 2.0
PROBING_S = 60.0


@dataclass
class _Inquiry:
    since: float
    doubts: dict[int, Doubt] = field(default_factory=dict)  # by row
    probes: set[int] = field(default_factory=set)

    def is_overdue(self, now: float) -> bool:
        return now > self.since + PATIENCE_S or len(self.doubts) >= MOST_OPEN


class Losses:
    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._frontier = frontier = transaction.frontier
        self._pages, self._policy = frontier.pages, frontier.policy
        self._inquiries: dict[int, _Inquiry] = {}  # by host
        stored = OUTAGES.read(transaction.store) or Outages()
        self._first = _Inquiry(math.inf)  # new pages without output, of any host
        self._outages = {host_id(outage.host): outage for outage in stored.hosts}
        self._warned: set[int] = set()
        self._verdicts: dict[int, Verdict] = {}
        self._known_notices: set[tuple[int, int]] = set()
        self.learn_notices(np.flatnonzero(self._pages["notice"]))
        self._counts: TTLCache[int, int] = TTLCache(1000, ttl=10)
        self._counts_lock = Lock()
        #: Pages whose next visit may emit items that have lost most of their values.
        self.believed: set[int] = set()

    def pages_with_items(self, host: int) -> int:
        """Count a host's pages with items, as of lately. Any thread may call this."""
        with self._counts_lock:
            if (count := self._counts.get(host)) is None:
                count = self._counts[host] = len(self._siblings(host))
            return count

    def is_guarded(self, host: int) -> bool:
        return self._policy.max_removed < 1 and self.pages_with_items(host) >= self._least(host)

    def may_be_blocked(self, host: int) -> bool:
        return self._policy.max_removed < 1 and self.pages_with_items(host) >= LEAST_BLOCKED

    def hear(self, doubts: list[Doubt], visited: Rows, now: float) -> None:
        """Take in the visits that wait for a verdict, and those that have been recorded."""
        hosts = self._pages["host"][visited]
        suspect = self._pages["misses"][visited] > 0
        suspect &= self._pages["flags"][visited] & Flag.HAS_ITEMS > 0
        if self._outages:
            suspect |= np.isin(hosts, list(self._outages))
        for host in set(hosts[suspect].tolist()):
            self._inquiry(host, now)
        self.learn_notices(visited[self._pages["notice"][visited] > 0])
        for doubt in doubts:
            page = self._pages.peek(doubt.key)
            if doubt.loss is Loss.CERTAIN:
                self._decide(doubt, Verdict.GONE)
            elif doubt.loss is Loss.LINKS:
                above = list(self._frontier.ancestors.above(page.row))
                waits = self._pages["misses"][above].any() or self._leads_to_most(page)
                self._decide(doubt, Verdict.WAIT if waits else Verdict.CHANGE)
            elif doubt.loss is Loss.NEVER_HAD:
                self._first.doubts[page.row] = doubt
                self._first.since = min(self._first.since, now)
            else:
                self._inquiry(int(page["host"]), now).doubts[page.row] = doubt

    def review(self, now: float, *, idle: bool, fetching: bool) -> bool:
        """Judge the hosts that are ready for it, and say whether there were any."""
        if acted := bool(self._first.doubts) and (idle or self._first.is_overdue(now)):
            self._judge_first()
        for host, inquiry in list(self._inquiries.items()):
            probes = np.fromiter(inquiry.probes, np.int64)
            states = self._frontier.states[probes]
            probing = ((states == QUEUED) | self._frontier.is_busy(probes)).sum() > len(
                inquiry.probes & inquiry.doubts.keys()
            )
            # Probes that do not go out may be waiting for a page that waits for this verdict.
            probing = probing and fetching and now < inquiry.since + PROBING_S
            if idle or (inquiry.is_overdue(now) and not probing):
                self._judge(host, inquiry, now)
                acted = True
        return acted

    @property
    def has_open(self) -> bool:
        return any(inquiry.doubts for inquiry in (self._first, *self._inquiries.values()))

    def drain_verdicts(self) -> dict[int, Verdict]:
        verdicts, self._verdicts = self._verdicts, {}
        return verdicts

    def learn_notices(self, rows: Rows) -> None:
        if len(rows):
            self._known_notices.update(self._pages.take(rows)[["host", "notice"]].tolist())

    def _least(self, host: int) -> float:
        """Return how many lost pages make an outage, among those of a host that are in view."""
        return max(LEAST_LOST * self._transaction.router.share_of(host), LEAST_BLOCKED)

    def _inquiry(self, host: int, now: float) -> _Inquiry:
        return self._inquiries.setdefault(host, _Inquiry(now))

    def _siblings(self, host: int) -> Rows:
        flags = self._pages["flags"]
        live = flags & (Flag.FETCHED | Flag.HAS_ITEMS | Flag.UNLINKED)
        hosts = self._pages["host"][: len(live)]  # the table may be growing in another thread
        return np.flatnonzero((live == Flag.FETCHED | Flag.HAS_ITEMS) & (hosts == host))

    def _leads_to_most(self, page: Page) -> bool:
        """Say whether so many of a host's items hang from a page that their loss is suspect."""
        rows = self._siblings(int(page["host"]))
        under = with_descendants(self._pages, np.arange(len(self._pages)) == page.row)[rows].sum()
        return bool(under >= LEAST_BLOCKED and under > self._policy.max_removed * len(rows))

    def _judge(self, host: int, inquiry: _Inquiry, now: float) -> None:
        rows, share = self._siblings(host), self._policy.max_removed
        since = inquiry.since - PATIENCE_S
        since = since if self._policy.continuous else self._frontier.ancestors.began_at
        is_lost = (self._pages["misses"][rows] > 0) | np.isin(rows, list(inquiry.doubts))
        if self._transaction.items and is_lost.sum() >= LEAST_BLOCKED:
            moved = rows[is_lost][self._transaction.items.have_turned_up(rows[is_lost])]
            for row in inquiry.doubts.keys() & moved.tolist():
                doubt = inquiry.doubts.pop(row)
                self._decide(doubt, Verdict.CHANGE if doubt.loss is Loss.BLANK else Verdict.GONE)
            rows, is_lost = (each[~np.isin(rows, moved)] for each in (rows, is_lost))
        is_fine = ~is_lost & (self._pages["fetched_at"][rows] >= since)
        lost, fine, unknown = int(is_lost.sum()), int(is_fine.sum()), rows[~is_lost & ~is_fine]

        def is_outage(count: float) -> bool:
            return count >= self._least(host) and count > share * len(rows)

        outnumbered = fine >= lost if lost < LEAST_LOST else fine * share >= lost * (1 - share)
        outage, unsure = is_outage(lost), False
        if not outage and is_outage(lost + len(unknown)):
            unsure = not (fine >= LEAST_FINE and outnumbered)
        # Errors say that a page has gone only while its siblings answer.
        is_unheard = not fine and any(x.loss is Loss.FAILING for x in inquiry.doubts.values())
        if (
            (unsure or is_unheard)
            and inquiry.doubts
            and self._probe(inquiry, unknown, max(lost - fine, LEAST_FINE))
        ):
            return
        probed = np.isin(rows, list(inquiry.probes))
        if unsure and (answered := int((probed & (is_lost | is_fine)).sum())):
            lost += round(len(unknown) * (probed & is_lost).sum() / answered)
            outage, unsure = is_outage(lost), False
        notices = self._notices(host, inquiry)
        if share < 1 and LEAST_BLOCKED <= lost == len(rows) <= max(notices.values(), default=0):
            outage = True

        del self._inquiries[host]
        if not unsure:
            outage = self._track(host, rows[is_lost], lost, len(rows), now, outage=outage)
        for row, doubt in inquiry.doubts.items():
            waits = outage or (unsure and self._pages["failures"][row] < MOST_FAILURES)
            waits = waits or (doubt.loss is Loss.FAILING and not fine)
            is_gone = doubt.loss in (Loss.MISSING, Loss.FAILING) or doubt.notice == REDIRECTED
            is_gone = is_gone or notices[doubt.notice] > 1
            verdict = Verdict.GONE if is_gone else Verdict.CHANGE
            self._decide(doubt, Verdict.WAIT if waits else verdict)

    def _probe(self, inquiry: _Inquiry, unknown: Rows, count: int) -> bool:
        """Have some more siblings fetched, chosen at random, unless enough have been."""
        rows = np.setdiff1d(unknown, np.fromiter(inquiry.probes, np.int64))
        rows = rows[self._frontier.limits.revisit[self._pages["rule"][rows]]]
        if (reach := self._frontier.reach).is_on:
            rows = rows[reach.stamped(rows, Stamp.REACHED) & ~reach.stamped(rows, Stamp.PASSED)]
        count = min(count, MOST_PROBES - len(inquiry.probes), len(rows))
        rows = self._frontier.model.rng.choice(rows, count, replace=False)
        inquiry.probes.update(rows.tolist())
        self._frontier.hurry(rows)
        return count > 0

    def _notices(self, host: int, inquiry: _Inquiry) -> Counter[int]:
        """Count the host's pages by the text that they show in place of their items."""
        rows = np.flatnonzero(self._pages["notice"])
        rows = rows[self._pages["host"][rows] == host]
        notices = dict(zip(rows.tolist(), self._pages["notice"][rows].tolist(), strict=True))
        notices |= {row: doubt.notice for row, doubt in inquiry.doubts.items()}
        return Counter(filter(None, notices.values()))

    def _track(
        self, host: int, rows: Rows, lost: int, pages: int, now: float, *, outage: bool
    ) -> bool:
        """Keep the record of a host's outage, and say whether it is still held to be one."""
        before = self._outages.get(host)
        believed = before is not None and now >= before.since + BELIEVED_AFTER_S
        if outage:
            since = before.since if before else now
            found = self._transaction.store.find([int(self._pages["key"][rows[0]])])
            name = next((host_name(detail.url) for _, detail in found.values()), "")
            self._outages[host] = Outage(name, since, lost, pages)
            if not believed and host not in self._warned:
                self._warned.add(host)
                logger.warning(
                    "%d of the %d pages with items on %s have lost them or vanished. That is "
                    "taken for an outage, a block page or a redesign, so their versions are kept "
                    "for three days. Mend the spider, or set FEDFRESH_MAX_REMOVED=1 to believe it.",
                    lost,
                    pages,
                    name,
                )
        elif before and not (believed and lost):
            del self._outages[host]
        if outage or before:
            OUTAGES.put(self._transaction.batch.documents, Outages(list(self._outages.values())))
        return outage and not believed

    def _judge_first(self) -> None:
        """A new page with no output has met a block page, if others show the same."""
        doubts, self._first = self._first.doubts, _Inquiry(math.inf)
        shown = {row: (int(self._pages["host"][row]), x.notice) for row, x in doubts.items()}
        counts = Counter(shown.values())
        self._known_notices.update(x for x, count in counts.items() if count >= LEAST_BLOCKED)
        for row, doubt in doubts.items():
            expired = self._pages["failures"][row] >= BLOCKED_VISITS or self._policy.full
            blocked = shown[row] in self._known_notices and not expired
            self._decide(doubt, Verdict.WAIT if blocked else Verdict.CHANGE)

    def _decide(self, doubt: Doubt, verdict: Verdict) -> None:
        self._verdicts[doubt.key] = verdict
        page = self._pages.peek(doubt.key)
        if verdict is Verdict.CHANGE and doubt.loss is Loss.BLANK:
            self.believed.add(doubt.key)
        elif verdict is Verdict.GONE and page["flags"] & Flag.FETCHED:
            # The signal fires before the result is stored, and a crash may come between them.
            page["flags"] = page["flags"] | Flag.UNDELIVERED | Flag.REPORTED_GONE
