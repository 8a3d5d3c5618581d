"""Judges a scenario's rounds by what a consumer of the items and signals would hold.

=======  =====================================================================================
extra    An item that stock does not emit that day, or not as often
missing  An item of stock's that is neither emitted nor the last that was emitted for its page
repeat   On a quiet day, an item that the consumer holds already
gone     ``page_gone`` for a page that has items under stock
kept     No ``page_gone`` for a page that must be gone by now
error    A crawl that logs an error or ends early, without a fault to explain it
=======  =====================================================================================

With a key, items are held by their keys, so one that has only moved is a repeat on any clean day.

========  ====================================================================================
removed   The removal of an item that stock has, or whose page is kept and still answers
dataset   An item that the dataset lacks, has in another form, or should have lost by now
copy      The events, signals or mirror disagree with the export
snapshot  An item that a snapshot gives more or less often than it should
========  ====================================================================================
"""

import json
import logging
from collections import Counter, defaultdict
from dataclasses import dataclass

from tests.differential.runner import Emitted, Gone
from tests.differential.scenario import OUTAGES, SITE_FAULTS
from tests.differential.site import page_of

#: Answers that the add-on need not believe until its next visit.
DOUBTFUL = ("404", "notice", "home", "empty")
_FORMATTER = logging.Formatter()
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
        self._keyed = incremental and "key" in scenario.options
        self._snapshot = incremental and "snapshot" in scenario.options
        self._by_key = {}  # the items of a consumer that also hears of removals
        self._signals = []
        self._last_snapshot = set()  # its keys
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
        if self._must_not_repeat(round_):
            found += self._repeats(round_)
        if day.fault in (None, *OUTAGES):
            found += self._wrongly_gone(round_)
        if self._keyed:
            found += self._wrongly_removed(round_)
            found += self._copies(round_)
        if self._snapshot and day.fault not in ("pipeline", "stopped"):
            found += self._lost_from_snapshot(round_)
        self._consume(round_)
        if all_due and not day.fault:
            found += self._missing(round_, doubted)
            if self._scenario.all_due and self._incremental:
                found += self._kept(round_, in_doubt)
            if self._keyed:
                found += self._dataset(round_, in_doubt)
            if self._snapshot:
                found += self._whole_run(round_, in_doubt)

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
                        yield "error", f"the {name} crawl logged: {_FORMATTER.format(record)}"

    def _extra(self, round_, maybe_linked):
        """Judge what was emitted. *maybe_linked* pages may still pass for reachable."""
        reached = {page_of(hit.path) for hit in round_.stock.hits}
        reachable = {page_of(hit.path) for hit in round_.healthy.hits}
        site_fails = round_.day.fault in SITE_FAULTS
        allowed = _counts(round_.stock) | _counts(round_.healthy)
        served = {(page_of(hit.path), hit.status) for hit in round_.tested.hits}
        for emitted in round_.tested.emitted:
            page = emitted.page
            if emitted.replayed:
                continue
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

    def _must_not_repeat(self, round_):
        if round_.kind == "full" or self._snapshot or not self._incremental:
            return False
        if self._keyed:
            return not (round_.day.fault or self._after_fault)
        if round_.kind != "daily":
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

    def _wrongly_removed(self, round_):
        alive = {x.key for x in round_.healthy.emitted if "status" not in x.item}
        if not self._scenario.all_due:
            products = round_.day.shop.products.values()
            alive |= {f"product|{x.sku}" for x in products if not x.removal}
        for key, _, after in round_.tested.signals:
            if after is None and key in alive:
                yield "removed", key

    def _copies(self, round_):
        copies, items = round_.tested.copies, {}
        self._signals += round_.tested.signals
        if self._signals != copies.events:
            yield "copy", "the signals are not the events"
        for key, before, after in copies.events:
            if items.pop(key, None) != before or before == after:
                yield "copy", f"the event of {key} from {before} to {after} does not fit"
            items |= {key: after} if after else {}
        for name, copy in (("events", items), ("mirror", copies.mirror)):
            for key in sorted(copy.keys() | copies.export.keys()) if copy is not None else ():
                if copy.get(key) != copies.export.get(key):
                    yield "copy", f"{key} is {copy.get(key)} by the {name}"

    def _dataset(self, round_, in_doubt):
        export, stock = round_.tested.copies.export, defaultdict(list)
        for emitted in round_.stock.emitted:
            stock[emitted.key].append(emitted.item)
        for key in sorted(export.keys() | stock.keys()):
            if export.get(key) in stock[key]:
                continue
            if not self._may_differ(round_, key, in_doubt, is_extra=not stock[key]):
                yield "dataset", f"{key} is {export.get(key)} (stock: {stock[key]})"

    def _whole_run(self, round_, in_doubt):
        tested, stock = (
            Counter((x.key, _content(x)[1]) for x in run.emitted)
            for run in (round_.tested, round_.stock)
        )
        keys = {key for key, _ in stock}
        stale = {x.key for x in round_.tested.emitted if x.replayed and x.page in in_doubt}
        for key, item in sorted((tested - stock) + (stock - tested)):
            if key in stale - keys or self._may_differ(
                round_, key, in_doubt, is_extra=key not in keys
            ):
                continue
            yield "snapshot", f"{item} {tested[key, item]} times (stock: {stock[key, item]})"

    def _may_differ(self, round_, key, in_doubt, *, is_extra):
        """Say whether an item's page is in doubt, or is unlinked and kept."""
        kind, name = key.split("|")
        if kind != "product":
            return is_extra and any(page.startswith(("/list", "/search")) for page in in_doubt)
        page = f"/product/{name}"
        if page in in_doubt:
            return True
        if self._scenario.all_due or page in _answers(round_.stock):
            return False
        # No link renews its token, and a page that is refused cannot say that it has gone.
        is_refused = _answers(round_.tested).get(page) == "refused"
        has_error_item = "status" in self._by_key.get(key, ())
        return is_refused or has_error_item or not round_.day.shop.products[int(name)].removal

    def _lost_from_snapshot(self, round_):
        """Whatever is due or fails, an item that the site keeps stays in the snapshot."""
        keys = {x.key for x in round_.tested.emitted}
        kept = {x.key for x in round_.healthy.emitted if "status" not in x.item}
        for key in sorted(self._last_snapshot & kept - keys):
            yield "snapshot", f"{key} has dropped out"
        self._last_snapshot = keys & kept

    def _consume(self, round_):
        if round_.kind == "full":
            self._held.clear()
            self._by_key.clear()
        self._by_key |= {x.key: x.item for x in round_.tested.emitted}
        for key, after in {key: after for key, _, after in round_.tested.signals}.items():
            if after is None:
                self._by_key.pop(key, None)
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
        if self._keyed:
            return self._by_key.get(emitted.key) == emitted.item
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
