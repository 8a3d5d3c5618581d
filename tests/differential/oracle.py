"""Judges a scenario's rounds by what a consumer of the items and signals would hold.

=======  =====================================================================================
extra    An item that stock does not emit that day, or not as often
missing  An item of stock's that is neither emitted nor the last that was emitted for its page
repeat   On a quiet day, an item that the consumer holds already
gone     ``page_gone`` for a page that has items under stock
kept     No ``page_gone`` for a page that must be gone by now
error    A crawl that logs an error or ends early, without a fault to explain it
=======  =====================================================================================
"""

import json
import logging
from collections import Counter
from dataclasses import dataclass

from tests.differential.runner import Emitted, Gone
from tests.differential.scenario import OUTAGES, SITE_FAULTS
from tests.differential.site import page_of

#: Answers that the add-on need not believe until its next visit.
DOUBTFUL = ("404", "notice", "home", "empty")
_STOPPED = ("stopped", "closespider_pagecount")


@dataclass(frozen=True)
class Difference:
    round: int
    kind: str
    detail: str


def judge(scenario, rounds, *, incremental=True):
    """Return the differences. A crawl that is not *incremental* may repeat, and has no signals."""
    oracle = _Oracle(scenario, incremental)
    return [
        Difference(number, kind, detail)
        for number, each in enumerate(rounds)
        for kind, detail in oracle.judge(each)
    ]


def _describe(emitted):
    return f"{emitted.path} {' '.join(f'{name}={x}' for name, x in emitted.item.items())}"


class _Oracle:
    def __init__(self, scenario, incremental):
        self._scenario, self._incremental = scenario, incremental
        self._held = {}  # the consumer's items, by page and key
        self._answers = {}  # what each page told the tested crawl, when it was last asked
        self._links = {}  # those of each page, when it last answered in full
        self._after_fault = self._disturbed = False

    def judge(self, round_):
        day, found = round_.day, []
        answers = _answers(round_.tested)
        doubted = {
            page
            for page, kind in answers.items()
            if kind in DOUBTFUL and self._answers.get(page) != kind and round_.kind != "full"
        }
        in_doubt = self._with_descendants(doubted)
        self._disturbed |= bool(day.edits or day.fault)
        all_due = self._scenario.all_due or round_.kind != "daily" or day.number == 0

        found += self._errors(round_)
        found += self._extra(round_, in_doubt - doubted)
        if self._is_quiet(round_):
            found += self._repeats(round_)
        if day.fault in (None, *OUTAGES):
            found += self._wrongly_gone(round_)
        self._consume(round_)
        if all_due and not day.fault:
            found += self._missing(round_, doubted)
            if self._scenario.all_due and self._incremental:
                found += self._kept(round_, in_doubt)

        if day.fault != "stopped":  # which may drop answers unread
            self._answers |= answers
        self._after_fault = bool(day.fault)
        self._note_links(round_.tested)
        return found

    def _errors(self, round_):
        fault = round_.day.fault
        for name, run in (("stock", round_.healthy), ("tested", round_.tested)):
            if run.ending != "finished" and (fault, run.ending) != _STOPPED:
                yield "error", f"the {name} crawl ended with {run.ending}"
            # Faults make the spider and the pipeline raise.
            if name == "stock" or fault in (None, "stopped"):
                for record in run.log:
                    if record.levelno >= logging.ERROR:
                        yield "error", f"the {name} crawl logged: {record.getMessage()}"

    def _extra(self, round_, maybe_linked):
        """Judge what was emitted. *maybe_linked* pages may still pass for reachable."""
        reached = {page_of(hit.path) for hit in round_.stock.hits}
        reachable = {page_of(hit.path) for hit in round_.healthy.hits}
        site_fails = round_.day.fault in SITE_FAULTS
        allowed = _counts(round_.stock) | _counts(round_.healthy)
        served = {(page_of(hit.path), hit.status) for hit in round_.tested.hits}
        for emitted in round_.tested.emitted:
            page = emitted.page
            if page not in reachable and (
                site_fails or page in maybe_linked or not self._scenario.all_due
            ):
                continue
            if site_fails and page not in reached and (page, emitted.item.get("status")) in served:
                continue  # a true error, of a page that the fault hid from stock
            allowed[_content(emitted)] -= 1
            if allowed[_content(emitted)] < 0:
                yield (
                    "extra",
                    _describe(emitted) + _instead(emitted, round_.healthy.emitted, "stock"),
                )

    def _is_quiet(self, round_):
        if round_.kind != "daily" or not self._incremental:
            return False
        if not self._scenario.all_due:  # it may learn of any earlier edit today
            return not self._disturbed
        return not (round_.day.edits or round_.day.fault or self._after_fault)

    def _repeats(self, round_):
        for emitted in round_.tested.emitted:
            if self._holds(emitted):
                yield "repeat", _describe(emitted)

    def _wrongly_gone(self, round_):
        alive = {x.path for x in round_.healthy.emitted if "status" not in x.item}
        for event in round_.tested.events:
            if isinstance(event, Gone) and event.path in alive:
                yield "gone", event.path

    def _consume(self, round_):
        if round_.kind == "full":
            self._held.clear()
        alive = {x.page for x in round_.healthy.emitted if "status" not in x.item}
        for event in round_.tested.events:
            if isinstance(event, Emitted):
                self._held[_slot(event)] = event
                continue
            for slot, held in list(self._held.items()):
                # The end of an old URL leaves alone what a live product gave at its new one.
                is_meant = held.path == event.path or held.page not in alive
                if held.page == page_of(event.path) and is_meant and "status" not in held.item:
                    del self._held[slot]

    def _missing(self, round_, doubted):
        for emitted in round_.stock.emitted:
            is_first_404 = emitted.item.get("status") == 404 and emitted.page in doubted
            has_answered = emitted.page in self._links
            if not (self._holds(emitted) or (is_first_404 and has_answered)):
                yield "missing", _describe(emitted) + _instead(emitted, self._held.values(), "held")

    def _kept(self, round_, in_doubt):
        answers = _answers(round_.stock)
        with_items = {emitted.page for emitted in round_.stock.emitted}
        held = {x.page for x in self._held.values() if "status" not in x.item}
        for page in sorted(held - with_items):
            # A notice that one page alone shows is a change, as is an empty list.
            reason = answers.get(page, "unlinked")
            if reason == "410" or (reason in ("unlinked", "404", "home") and page not in in_doubt):
                yield "kept", f"{page} ({reason})"

    def _holds(self, emitted):
        held = self._held.get(_slot(emitted))
        return held is not None and held.item == emitted.item

    def _note_links(self, run):
        links = {}
        for hit in run.hits:
            if hit.kind == "page":
                links.setdefault(page_of(hit.path), set()).update(map(page_of, hit.links))
        self._links |= links

    def _with_descendants(self, pages):
        found, waiting = set(pages), list(pages)
        while waiting:
            new = self._links.get(waiting.pop(), set()) - found
            found |= new
            waiting += new
        return found


def _answers(run):
    return {page_of(hit.path): hit.kind for hit in run.hits if hit.kind != "moved"}


def _slot(emitted):
    return emitted.page, emitted.item["type"], emitted.item["id"]


def _content(emitted):
    return emitted.page, json.dumps(emitted.item, sort_keys=True)


def _counts(run):
    return Counter(map(_content, run.emitted))


def _instead(emitted, others, owner):
    """Say how the item with the same page and key differs among *others*."""
    other = next((x.item for x in others if _slot(x) == _slot(emitted)), None)
    if other is None:
        return f" ({owner}: none)"
    fields = [f"{name}={x}" for name, x in other.items() if emitted.item.get(name) != x]
    return f" ({owner}: {' '.join(fields) or 'the same, once'})"
