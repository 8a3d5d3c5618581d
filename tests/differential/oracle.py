"""Judges a scenario's rounds by what a consumer of the items and signals would hold.

"Stock" is the spider without the add-on, on a site whose lists are the day's and whose other
pages are as the add-on last fetched them. So the same rules hold whichever pages were due.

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
removed   The removal of an item that stock has or, with ``keep``, whose page still answers
dataset   An item that the dataset lacks, has in another form, or should have lost by now
copy      The events, signals or mirror disagree with the export
snapshot  An item that a snapshot gives more or less often than it should
========  ====================================================================================
"""

import json
import logging
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import partial

from tests.differential.hold_oracle import HoldOracle, describe, filled
from tests.differential.runner import WHOLE_RUN, Emitted, Gone, page_of_key
from tests.differential.scenario import DAMAGE, HELD, OUTAGES, SITE_FAULTS
from tests.differential.site import page_of

#: Answers that the add-on need not believe until its next visit.
DOUBTFUL = ("404", "notice", "home", "empty")
_DISTURBED = (*SITE_FAULTS, HELD)
_FORMATTER = logging.Formatter()
_STOPPED = ("stopped", "closespider_pagecount")


@dataclass(frozen=True)
class Difference:
    round: int
    kind: str
    detail: str


def judge(scenario, rounds, *, incremental=True):
    """Return the differences. A crawl that is not *incremental* may repeat, and has no signals."""
    found, holds = [], HoldOracle()
    for number, each in enumerate(rounds):
        if number == 0 or each.day.loses_state:
            oracle = _Oracle(scenario, incremental)
        differences = [*(holds.judge(each) if incremental else ()), *oracle.judge(each)]
        found += [Difference(number, kind, detail) for kind, detail in differences]
    return found


class _Oracle:
    def __init__(self, scenario, incremental):
        self._scenario, self._incremental = scenario, incremental
        options = scenario.options if incremental else ()
        self._keyed, self._snapshot = "key" in options, "snapshot" in options
        self._keeps, self._continuous = "keep" in options, "continuous" in options
        self._held = {}  # the consumer's items, by page and key
        self._by_key = {}  # the items of a consumer that also hears of removals
        self._signals, self._events_seen = [], 0
        self._last_snapshot = set()  # its keys
        self._answers = {}  # what each page told the tested crawl, when it was last asked
        self._links = {}  # those of each page, when it last answered in full
        self._doubted = set()  # pages whose last answer the add-on need not believe yet
        self._in_doubt = set()  # those, the unsure pages, and all that depends on either
        self._as_fetched = {}  # by key, stock's item on the day that its page was last fetched
        self._previous = None
        self._has_seen_all = False  # until then, the mirror may keep the rows of a lost state

    def judge(self, round_):
        day, found = round_.day, []
        self._note_answers(round_)
        events = round_.tested.copies.events[self._events_seen :] if self._keyed else []
        self._events_seen += len(events)

        self._has_seen_all |= not day.fault
        may_lose_items = day.fault in DAMAGE and not round_.requires_hold

        found += self._errors(round_)
        found += self._extra(round_)
        if self._must_not_repeat(round_):
            found += self._repeats(round_)
        if day.fault in (None, *OUTAGES, *DAMAGE) and not may_lose_items:
            found += self._wrongly_gone(round_)
        if self._keyed:
            found += () if may_lose_items else self._wrongly_removed(round_, events)
            found += self._copies(round_)
        if may_lose_items:
            self._last_snapshot = set()
        elif self._snapshot and day.fault not in ("pipeline", "stopped"):
            found += self._lost_from_snapshot(round_)
        self._consume(round_, events)
        if not day.fault:
            found += self._missing(round_)
            if self._incremental and not self._keeps:
                found += self._kept(round_)
            if self._keyed:
                found += self._dataset(round_)
            if self._snapshot:
                found += self._whole_run(round_)

        if day.fault != "stopped":  # which may drop answers unread
            self._answers |= _answers(round_.tested)
        self._note_links(round_.tested)
        self._previous = round_
        return found

    def _note_answers(self, round_):
        answers = _answers(round_.tested)
        for page, kind in answers.items():
            is_new = self._answers.get(page) != kind
            if is_new and self._is_doubtful(page, kind):
                self._doubted.add(page)
            elif kind != "fault" and round_.day.fault != "stopped":
                self._doubted.discard(page)
        # A page that is no longer linked is gone, whatever it answered.
        self._doubted &= _answers(round_.healthy).keys()
        self._in_doubt = self._with_descendants(self._doubted | round_.unsure)
        if self._in_doubt:
            self._in_doubt.add(WHOLE_RUN)
        for emitted in round_.healthy.emitted:
            if answers.get(emitted.page) == "page":
                self._as_fetched[emitted.key] = emitted.item

    def _is_doubtful(self, page, kind):
        if kind not in DOUBTFUL or page not in self._links:
            return False
        if kind != "empty":
            return True
        # A list that has emptied is believed at once, unless it had items or most of the site.
        products = {other for other in self._links if other.startswith("/product/")}
        has_most = len(self._with_descendants({page}) & products) > len(products) / 2
        return has_most or any(page_of(x.path) == page for x in self._previous.healthy.emitted)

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

    def _extra(self, round_):
        reached = {page_of(hit.path) for hit in round_.stock.hits}
        reachable = {page_of(hit.path) for hit in round_.healthy.hits} | {WHOLE_RUN}
        site_fails = round_.day.fault in _DISTURBED
        one_by_one = self._continuous and round_.kind == "daily"
        allowed = _counts(round_.stock) | _counts(round_.healthy)
        served = {(page_of(hit.path), hit.status) for hit in round_.tested.hits}
        emitted_items = round_.tested.emitted
        if one_by_one:  # a page may be revisited before its list, and then once more
            emitted_items = {_slot(x): x for x in emitted_items}.values()
        for emitted in emitted_items:
            page = emitted.page
            if page not in reachable and (site_fails or one_by_one or self._keeps):
                continue
            if page in self._in_doubt and (emitted.reused or page not in self._doubted):
                continue
            if site_fails and (emitted.reused or emitted.spans_pages or "rank" in emitted.item):
                continue  # it may rest on the stored response of a list that failed
            if site_fails and page not in reached and (page, emitted.item.get("status")) in served:
                continue  # a true error, of a page that the fault hid from stock
            allowed[_content(emitted)] -= 1
            if allowed[_content(emitted)] < 0:
                instead = _instead(emitted, round_.healthy.emitted, "stock")
                yield "extra", describe(emitted) + instead

    def _must_not_repeat(self, round_):
        day, previous = round_.day, self._previous
        if round_.kind == "full" or self._snapshot or not self._incremental:
            return False
        if day.fault or not previous or previous.day.fault:
            return False
        if self._keyed:
            return True
        is_same = _counts(round_.healthy) == _counts(previous.healthy)
        return round_.kind == "daily" and not day.edits and is_same

    def _repeats(self, round_):
        changed = set()
        for emitted in round_.tested.emitted:
            if not self._holds(emitted):
                changed.add(emitted.key)
            elif not (self._continuous and emitted.key in changed):
                yield "repeat", describe(emitted)

    def _wrongly_gone(self, round_):
        alive = {x.path for x in round_.healthy.emitted if "status" not in x.item}
        for event in round_.tested.events:
            if isinstance(event, Gone) and event.path in alive:
                yield "gone", event.path

    def _wrongly_removed(self, round_, events):
        alive = self._sure_keys(round_)
        if self._keeps:
            answers = self._answers | _answers(round_.tested)
            alive |= {
                f"product|{x.sku}"
                for x in round_.day.shop.products.values()
                if not x.removal and answers.get(f"/product/{x.sku}") in ("page", "fault")
            }
        for key, _, after in events:
            if after is None and key in alive:
                yield "removed", key

    def _sure_keys(self, round_):
        """Return the keys of stock's items that no fault or doubt can take away."""
        is_disturbed = round_.day.fault in _DISTURBED or self._in_doubt
        return {
            x.key
            for x in round_.healthy.emitted
            if "status" not in x.item
            and x.page not in round_.unsure
            and not (x.spans_pages and is_disturbed)
        }

    def _copies(self, round_):
        copies, items = round_.tested.copies, {}
        self._signals += round_.tested.signals
        if round_.tested.goes_on:  # its deliveries may lag
            return
        # Each worker signals the events that it has stored, and keeps no order with the others.
        arrange = partial(sorted, key=_as_json) if self._scenario.workers > 1 else list
        if arrange(self._signals) != arrange(copies.events):
            yield (
                "copy",
                f"the {len(self._signals)} signals are not the {len(copies.events)} events",
            )
        for key, before, after in copies.events:
            if items.pop(key, None) != before or before == after:
                yield "copy", f"the event of {key} from {before} to {after} does not fit"
            items |= {key: after} if after else {}
        mirror = copies.mirror
        if mirror and not self._has_seen_all:
            mirror = {key: row for key, row in mirror.items() if key in copies.export}
        for name, copy in (("events", items), ("mirror", mirror)):
            for key in sorted(copy.keys() | copies.export.keys()) if copy is not None else ():
                if filled(copy.get(key)) != filled(copies.export.get(key)):
                    yield "copy", f"{key} is {copy.get(key)} by the {name}"

    def _dataset(self, round_):
        export, stock = round_.tested.copies.export, defaultdict(list)
        for emitted in round_.stock.emitted:
            stock[emitted.key] += self._forms(round_, emitted)
        for key in sorted(export.keys() | stock.keys()):
            if export.get(key) in stock[key]:
                continue
            if not self._may_differ(round_, key, is_extra=not stock[key]):
                yield "dataset", f"{key} is {export.get(key)} (stock: {stock[key]})"

    def _forms(self, round_, emitted):
        """Return stock's item, and the one that stands if its page was carried over."""
        earlier = self._as_fetched.get(emitted.key)
        if self._scenario.is_whole or not earlier or emitted.page in _answers(round_.tested):
            return [emitted.item]
        from_spider = {"brand", "category"} & earlier.keys() & emitted.item.keys()
        return [emitted.item, emitted.item | {name: earlier[name] for name in from_spider}]

    def _whole_run(self, round_):
        tested, stock = (
            Counter((x.key, _content(x)[1]) for x in run.emitted)
            for run in (round_.tested, round_.stock)
        )
        keys = {key for key, _ in stock}
        for key, item in sorted((tested - stock) + (stock - tested)):
            if not self._may_differ(round_, key, is_extra=key not in keys):
                yield "snapshot", f"{item} {tested[key, item]} times (stock: {stock[key, item]})"

    def _may_differ(self, round_, key, *, is_extra):
        """Say whether an item's page is in doubt, or may be unlinked and kept."""
        if page := page_of_key(key):
            is_linked = page in _answers(round_.healthy)
            return page in self._in_doubt or (self._keeps and not is_linked)
        if key.startswith("about|") and "/about" in round_.unsure:
            return True
        lists = [page for page in self._in_doubt if page.startswith(("/list", "/search"))]
        return is_extra and bool(lists or self._keeps)

    def _lost_from_snapshot(self, round_):
        """Whatever is due or fails, an item that the site keeps stays in the snapshot."""
        keys, kept = {x.key for x in round_.tested.emitted}, self._sure_keys(round_)
        # A page that hands out a token is never stored, so nothing stands in for it in a fault.
        has_token = self._scenario.patterns & {"token_attribute", "token_handed_down"}
        is_excused = round_.day.fault and has_token and round_.tested.pages_missing
        # A snapshot counts as stopped while a cut list is held, and replaces no file.
        is_excused = is_excused or (round_.day.fault == "cut_lists" and round_.tested.holds)
        for key in () if is_excused else sorted(self._last_snapshot & kept - keys):
            yield "snapshot", f"{key} has dropped out"
        self._last_snapshot = keys & kept

    def _consume(self, round_, events):
        if round_.kind == "full":
            self._held.clear()
            self._by_key.clear()
        self._by_key |= {x.key: x.item for x in round_.tested.emitted}
        for key, after in {key: after for key, _, after in events}.items():
            if after is None:
                self._by_key.pop(key, None)
        alive = {x.page for x in round_.healthy.emitted if "status" not in x.item}
        for event in round_.tested.events:
            if isinstance(event, Emitted):
                if not event.spans_pages:  # those are held by their keys alone
                    self._held[_slot(event)] = event
                continue
            for slot, held in list(self._held.items()):
                # The end of an old URL leaves alone what a live product gave at its new one.
                is_meant = held.path == event.path or held.page not in alive
                if held.page == page_of(event.path) and is_meant and "status" not in held.item:
                    del self._held[slot]

    def _missing(self, round_):
        for emitted in round_.stock.emitted:
            if any(self._holds(replace(emitted, item=x)) for x in self._forms(round_, emitted)):
                continue
            is_first_404 = emitted.item.get("status") == 404 and emitted.page in self._doubted
            may_rest_on_doubt = emitted.spans_pages and emitted.page in self._in_doubt
            if not (is_first_404 or may_rest_on_doubt or emitted.page in round_.unsure):
                yield "missing", describe(emitted) + _instead(emitted, self._held.values(), "held")

    def _kept(self, round_):
        answers = _answers(round_.stock)
        with_items = {emitted.page for emitted in round_.stock.emitted}
        held = {x.page for x in self._held.values() if "status" not in x.item}
        for page in sorted(held - with_items):
            # A notice that one page alone shows is a change, as is an empty list.
            reason = answers.get(page, "unlinked")
            if reason in ("unlinked", "404", "410", "home") and page not in self._in_doubt:
                yield "kept", f"{page} ({reason})"

    def _holds(self, emitted):
        if self._keyed or emitted.spans_pages:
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


def _as_json(value):
    return json.dumps(value, sort_keys=True)


def _counts(run):
    return Counter(map(_content, run.emitted))


def _instead(emitted, others, owner):
    """Say how the item with the same page and key differs among *others*."""
    other = next((x.item for x in others if _slot(x) == _slot(emitted)), None)
    if other is None:
        return f" ({owner}: none)"
    fields = [f"{name}={x}" for name, x in other.items() if emitted.item.get(name) != x]
    return f" ({owner}: {' '.join(fields) or 'the same, once'})"
