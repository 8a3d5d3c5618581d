"""Tells a broken site or spider from a change, when a visit would harm a page's items.

The visit stays open until the host's other pages have shown how far the harm goes. Those that the
crawl fetches anyway are heard first, and only then are a few more chosen at random.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from time import monotonic

import numpy as np

from scrapy_fedfresh.change.faults import Fault
from scrapy_fedfresh.change.rows import column_of
from scrapy_fedfresh.coordinator.messages import REDIRECTED, Doubt, Loss, Verdict
from scrapy_fedfresh.coordinator.review.census import Census
from scrapy_fedfresh.coordinator.review.hearing import Finding, Hearing, Inquiry
from scrapy_fedfresh.coordinator.review.holds import Holds
from scrapy_fedfresh.coordinator.review.placeholders import MOST_OPEN, Placeholders
from scrapy_fedfresh.coordinator.review.probes import Probes
from scrapy_fedfresh.coordinator.review.usual_fields import UsualFields
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.frontier.queues import AWAY
from scrapy_fedfresh.graph.life import Step, advance
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.model.columns import Rows

# After this many failures in a row, a page is believed without word from its siblings.
MOST_FAILURES = 5
# Open visits hold their responses, so old ones are judged early.
PATIENCE_S = 60.0
# Other workers' visits may be waiting for ours in turn, so they are waited for only briefly.
PEER_PATIENCE_S = 3.0
# While other pages are being fetched, inquiries take at most this share of the time.
TIME_SHARE = 0.05


class Inquiries:
    def __init__(self, transaction: Transaction, holds: Holds) -> None:
        self._transaction = transaction
        self._holds = holds
        self._frontier = frontier = transaction.frontier
        self._pages, self._policy = frontier.pages, frontier.policy
        self.placeholders = Placeholders(frontier)
        self._usual = UsualFields(transaction)
        self._inquiries: dict[int, Inquiry] = {}  # by host
        self._verdicts: dict[int, Verdict] = {}
        self._rested_at = -math.inf

    @property
    def has_open(self) -> bool:
        return bool(self._inquiries or self.placeholders.doubts or self._verdicts)

    def faults(self) -> dict[int, set[Fault]]:
        """Return by host the faults for which a new page must wait, if it shows them."""
        faults = self._holds.faults()
        for host, inquiry in self._inquiries.items():
            faults[host].update(x for x, doubts in inquiry.by_fault().items() if len(doubts) > 1)
        usual = self._usual.faults
        return usual | {host: x.union(usual.get(host, ())) for host, x in faults.items()}

    def hear(self, doubts: list[Doubt], visited: Rows, now: float) -> None:
        """Take in the visits that wait for a verdict, and those that have been recorded."""
        self.placeholders.learn(visited)
        self._usual.refresh(now)
        for doubt in doubts:
            page = self._pages.peek(doubt.key)
            row, host = page.row, int(page["host"])
            if doubt.loss is Loss.NEVER_HAD:
                self.placeholders.hear(row, doubt, now)
            elif doubt.loss is Loss.CERTAIN:
                self._decide(doubt, Verdict.GONE)
            else:
                self._take_up(host, row, doubt, now)

    def review(self, now: float, *, idle: bool, halted: bool) -> bool:
        """Judge what can be judged, and say whether anything was done."""
        judged = self.placeholders.judge(now, idle=idle or halted)
        for doubt, verdict in judged:
            self._decide(doubt, verdict)
        began, acted = monotonic(), bool(judged)
        is_crowded = sum(len(x.doubts) for x in self._inquiries.values()) >= MOST_OPEN
        if not (idle or halted or is_crowded or began >= self._rested_at):
            return acted
        awaits_budget = self._policy.continuous and self._frontier.bucket.balance(now) < 1
        for inquiry in list(self._inquiries.values()):
            is_overdue = halted or now > inquiry.since + PATIENCE_S
            is_probing = inquiry.probes.are_out(but=inquiry.doubts)
            awaits_probes = is_probing and (awaits_budget or not idle)
            is_last = is_overdue or ((idle or is_crowded) and not awaits_probes)
            acted |= self._judge(
                inquiry, now, is_last=is_last, may_probe=not (halted or is_probing)
            )
        self._rested_at = began + (monotonic() - began) / TIME_SHARE
        return acted

    def hear_of_approvals(self, now: float) -> None:
        """An inquiry that began before an approval must not hold the same fault anew."""
        for host, inquiry in list(self._inquiries.items()):
            for row, doubt in list(inquiry.doubts.items()):
                if any(self._holds.is_approved(host, fault) for fault in doubt.faults):
                    del inquiry.doubts[row]
                    advance(self._pages, row, Step.HOLD)
                    if not doubt.is_first_sign:  # which has had its verdict
                        self._take_up(host, row, doubt, now)
            if not inquiry.doubts:
                del self._inquiries[host]

    def drain_verdicts(self) -> dict[int, Verdict]:
        verdicts, self._verdicts = self._verdicts, {}
        return verdicts

    def _take_up(self, host: int, row: int, doubt: Doubt, now: float) -> None:
        if self._transaction.has_missed_in_run(row):
            # Each worker may fetch a start page, which does not bear out what the first has found.
            doubt = replace(doubt, is_first_sign=doubt.loss in (Loss.MISSING, Loss.EMPTY))
        faults = {
            x: n for x, n in doubt.faults.items() if not self._holds.is_approved(host, x, row)
        }
        is_list_of_approved = not doubt.faults and self._holds.is_approved(host, None, row)
        if (doubt.faults and not faults) or is_list_of_approved:
            self._believe(doubt, self.placeholders.of_host(host, {row: doubt}))
        elif row in self._holds.second_looks and _has_lost_items(doubt):
            self._decide(doubt, Verdict.WAIT)  # the spider may skip the items that it has seen
        elif not self._is_held(host, row, doubt := replace(doubt, faults=faults)):
            probes = Probes(self._frontier, self._holds.second_looks)
            inquiry = self._inquiries.setdefault(host, Inquiry(host, now, probes))
            inquiry.doubts[row] = doubt
            advance(self._pages, row, Step.UNHOLD)  # by what it showed before
            if doubt.is_first_sign:
                self._decide(doubt, Verdict.WAIT)

    def _awaits_peers(self, inquiry: Inquiry, now: float) -> bool:
        """Say whether other workers are fetching witnesses, or the pages that those wait for."""
        if now > inquiry.since + PEER_PATIENCE_S:
            return False
        return inquiry.host in self._pages["host"][self._frontier.states.among(AWAY)]

    def _is_held(self, host: int, row: int, doubt: Doubt) -> bool:
        """Have a visit wait if a hold concerns it. A list without items waits with the rest."""
        faults = doubt.faults or self._holds.faults()[host]
        held = [x for x in faults if self._holds.is_confirmed(host, x)]
        for fault in held:
            self._holds.add((host, fault), row, doubt.faults.get(fault, 0))
        if held:
            self._decide(doubt, Verdict.WAIT)
        return bool(held)

    def _judge(self, inquiry: Inquiry, now: float, *, is_last: bool, may_probe: bool) -> bool:
        since = self._holds.counts_from(np.fromiter(inquiry.doubts, np.int64), now)
        lost = [row for row, doubt in inquiry.doubts.items() if doubt.loss is not Loss.PARTIAL]
        census = Census(self._transaction, inquiry.host, since, lost)
        for row in inquiry.doubts.keys() & census.lists.tolist():  # it takes its pages with it
            for name in census.classes(census.is_kept):
                inquiry.doubts[row].faults.setdefault(Fault("gone", name), 0)
        by_fault, has_probed = inquiry.by_fault(), False
        findings = self._judge_new_words(inquiry, census, by_fault, is_last=is_last)
        for fault, doubts in by_fault.items():
            if fault in findings:
                continue
            hearing = Hearing(self._frontier, self._holds, census, inquiry, fault, doubts, is_last)
            if (finding := hearing.weigh()) is Finding.UNSURE:
                has_probed = has_probed or (may_probe and hearing.probe())  # they answer for all
                is_awaited = has_probed or self._awaits_peers(inquiry, now)
                finding = Finding.PENDING if is_awaited else hearing.guess()
            if finding is Finding.HELD:
                subject, rows = (inquiry.host, fault), np.fromiter(doubts, np.int64)
                name = self._field_name(fault, doubts.values())
                self._holds.begin(census, subject, rows, hearing.tally, name, now)
            findings[fault] = finding
        for fault, finding in findings.items():
            if fault.kind == "same" and finding is Finding.HARMLESS:
                self._usual.trust(inquiry.host, fault)
        inquiry.since = now if has_probed else inquiry.since
        return self._conclude(inquiry, census, findings, is_last=is_last) or has_probed

    def _judge_new_words(
        self,
        inquiry: Inquiry,
        census: Census,
        by_fault: dict[Fault, dict[int, Doubt]],
        *,
        is_last: bool,
    ) -> dict[Fault, Finding]:
        """What one new page alone says is worth no probe. It waits for a page that is due."""
        held, findings = self._holds.faults()[inquiry.host], {}
        since = inquiry.since if self._policy.continuous else self._frontier.ancestors.began_at
        is_sound = cache(lambda fault: is_last or census.has_sound_page(fault, since))
        for fault, doubts in by_fault.items():
            items = [doubt.faults[fault] for doubt in doubts.values()]
            if fault.kind == "same" and items == [0] and fault not in held:
                is_harmless = is_sound(fault.with_any_words())
                findings[fault] = Finding.HARMLESS if is_harmless else Finding.PENDING
        return findings

    def _conclude(
        self, inquiry: Inquiry, census: Census, findings: dict[Fault, Finding], *, is_last: bool
    ) -> bool:
        """Decide the doubts that have no fault pending, and say whether there were any."""
        shown, count = self.placeholders.of_host(inquiry.host, inquiry.doubts), len(inquiry.doubts)
        is_host_held = bool(self._holds.faults()[inquiry.host])
        for row, doubt in list(inquiry.doubts.items()):
            found = {findings[fault] for fault in doubt.faults or findings}
            for fault in doubt.faults:
                if findings[fault] is Finding.HELD:
                    self._holds.add((inquiry.host, fault), row, doubt.faults[fault])
            is_pending = Finding.PENDING in found or not (doubt.faults or is_last)
            if is_pending and Finding.HELD not in found:
                continue
            del inquiry.doubts[row]
            if doubt.loss is Loss.FAILING:  # errors say that a page has gone only if others answer
                is_unsure = Finding.UNSURE in found or not census.has_answers()
            else:
                may_wait = is_host_held or self._pages["failures"][row] < MOST_FAILURES
                is_unsure = Finding.UNSURE in found and may_wait
            if doubt.is_first_sign:  # it has had its verdict
                continue
            is_in_outage = not doubt.faults and is_host_held
            if Finding.HELD in found or is_unsure or is_in_outage:
                self._decide(doubt, Verdict.WAIT)
            else:
                self._believe(doubt, shown)
        if not inquiry.doubts:
            del self._inquiries[inquiry.host]
        return len(inquiry.doubts) < count

    def _field_name(self, fault: Fault, doubts: Iterable[Doubt]) -> str:
        """A version has only a digest of it, so an item that lacks the field cannot name it."""
        items = self._transaction.items
        names = [doubt.fields.get(fault, "") for doubt in doubts]
        known = items.writer.head.fields if items else []
        names += [name for name in known if column_of((name,)) == fault.column]
        return next(filter(None, names), "")

    def _believe(self, doubt: Doubt, shown: Counter[int]) -> None:
        is_gone = doubt.loss not in (Loss.PARTIAL, Loss.LINKS)
        if doubt.loss is Loss.EMPTY:  # a merely empty page shares no placeholder with others
            is_gone = doubt.placeholder == REDIRECTED or shown[doubt.placeholder] > 1
        self._decide(doubt, Verdict.GONE if is_gone else Verdict.CHANGE)

    def _decide(self, doubt: Doubt, verdict: Verdict) -> None:
        self._verdicts[doubt.key] = verdict
        page = self._pages.peek(doubt.key)
        if verdict is Verdict.GONE and page["flags"] & Flag.FETCHED:
            # The signal fires before the result is stored, and a crash may come between them.
            page["flags"] = page["flags"] | Flag.UNDELIVERED | Flag.REPORTED_GONE


def _has_lost_items(doubt: Doubt) -> bool:
    """Say whether a page has answered, and the spider has made fewer items of it."""
    is_parsed = doubt.loss in (Loss.EMPTY, Loss.PARTIAL)
    return is_parsed and any(fault.kind == "gone" for fault in doubt.faults)
