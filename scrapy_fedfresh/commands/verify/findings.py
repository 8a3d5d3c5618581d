"""Which pages disagree with their stored versions, and how fresh the stored pages are."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from scrapy_fedfresh.change.rows import Version
from scrapy_fedfresh.commands.printing import iso
from scrapy_fedfresh.commands.state import State
from scrapy_fedfresh.commands.verify import causes
from scrapy_fedfresh.commands.verify.recorder import Page, Recorder
from scrapy_fedfresh.frontier.importance import product, weight_factors
from scrapy_fedfresh.frontier.policy import Limits
from scrapy_fedfresh.graph.pages import PAGE, Flag, PageTable

_KINDS = {(True, False): "missing", (False, True): "extra", (True, True): "out_of_date"}


@dataclass(eq=False)
class _Difference:
    """How many items a page's stored version lacks and has too many, and their digests."""

    page: Page
    missing: int = 0
    extra: int = 0
    came: Counter[int] = field(default_factory=Counter)
    went: Counter[int] = field(default_factory=Counter)
    fields: tuple[str, ...] = ()
    rebased: bool = False
    has_other_content: bool = False
    notes: tuple[str, ...] = ()


def findings(state: State, recorder: Recorder, now: float) -> dict[str, Any]:
    failed = [page for page in recorder.pages if page.failure]
    reached = [_compare(page) for page in recorder.pages if page.was_reached and not page.failure]
    absent, unknown, kept = _sort_unreached(state, recorder)
    own = _compare_run(recorder)
    failed += [recorder.run] if recorder.run.failure else []
    # An item may have come from any page, even one that could not be checked.
    unseen = [_all_extra(page) for page in failed if page.was_reached] + unknown + kept
    moved = _cancel_moves(reached + absent + own + unseen)

    named: dict[str, list[dict[str, Any]]] = {kind: [] for kind in _KINDS.values()}
    for each in reached + absent + own:
        if kind := _KINDS.get((each.missing > 0, each.extra > 0)):
            advice = causes.diagnose(state, each.page, recorder, each.fields, rebased=each.rebased)
            named[kind].append(_entry(each, advice))
    agrees = not any(named.values())
    named["unchecked"] = [_entry(_Difference(page), causes.of_failure(page)) for page in failed]
    freshness = _freshness(state, reached + [x for x in absent if x.went])
    return {
        "state": state.name,
        "agrees": agrees,
        "complete": recorder.is_complete,
        "checked": sum(not page.failure for page in recorder.pages),
        "true_freshness": None if recorder.offline else freshness,
        "estimated_freshness": state.summary and state.summary.outlook.freshness(now),
        **{kind: sorted(pages, key=lambda page: page["url"]) for kind, pages in named.items()},
        "items_moved": moved,
        "kept": len(kept),
        "notes": sorted({note for each in reached for note in each.notes}),
    }


def _compare(page: Page) -> _Difference:
    verdict = page.comparison.finish() if page.comparison else page.verdict
    assert verdict is not None
    found = _digests(verdict.version)
    difference = _Difference(page, verdict.items_added, verdict.items_removed, notes=verdict.notes)
    difference.fields = tuple(name for name in verdict.fields if name not in page.drifting)
    difference.rebased = verdict.rebased
    changed = page.verdict is not None and verdict.changed
    if page.record.version and (incomparable := page.items - found.total()):
        # As in a crawl, the page's text speaks for the items that cannot be compared.
        difference.missing -= incomparable * (not changed)
        difference.extra += incomparable * changed
    if difference.missing or difference.extra:
        stored = _digests(page.record.version)
        difference.came, difference.went = found - stored, stored - found
    else:
        difference.has_other_content = changed
    return difference


def _compare_run(recorder: Recorder) -> list[_Difference]:
    """Compare the items that no page yields. Only a whole start shows that one is extra."""
    run = recorder.run
    if run.failure or not (run.items or run.record.version):
        return []
    difference = _compare(run)
    difference.extra *= recorder.has_started and recorder.is_complete
    return [difference]


def _all_extra(page: Page) -> _Difference:
    stored = _digests(page.record.version)
    return _Difference(page, extra=stored.total(), went=stored)


def _digests(packed: bytes | None) -> Counter[int]:
    """Digest each item of a version, less the fields that only tell the time."""
    with suppress(ValueError):
        version = Version.unpack(packed or b"")
        return Counter(
            hash(tuple(pair for pair in row.pairs() if pair[0] not in version.clocks))
            for row in version.rows
        )
    return Counter()


def _sort_unreached(state: State, recorder: Recorder) -> tuple[list[_Difference], ...]:
    """Return the pages that stock would not have, those that it may have, and those kept."""
    absences = {page.key: page.absence for page in recorder.pages if page.absence}
    failed = [page for page in recorder.pages if page.failure]
    failed_keys = {page.key for page in failed} | recorder.unmade
    failed_keys.update(int(page.row["key"]) for page in failed if page.row is not None)
    # A start request that is a step may have led to any page.
    is_complete = recorder.is_complete and not recorder.run.failure
    absent, unknown, kept = [], [], []
    for page in recorder.unreached():
        assert page.row is not None
        page.absence = absences.get(page.key)
        if page.absence:
            absent.append(_all_extra(page))
        elif not is_complete or _descends(recorder.table, page.key, failed_keys):
            unknown.append(_all_extra(page))
        elif (flags := page.row["flags"]) & Flag.UNLINKED and not state.config.policy.retires(
            flags
        ):
            kept.append(_all_extra(page))
        else:
            absent.append(_all_extra(page))
    return absent, unknown, kept


def _descends(table: PageTable, key: int, ancestors: set[int]) -> bool:
    line = set()
    while ancestors and key not in line and (page := table.peek(key)) is not None:
        line.add(key)
        key = int(page["parent"])
    return not ancestors.isdisjoint(line)


def _cancel_moves(differences: list[_Difference]) -> int:
    """An item that is stored under one page and found on another is no difference."""
    came: Counter[int] = Counter()
    went: Counter[int] = Counter()
    for each in differences:
        came.update(each.came)
        went.update(each.went)
    arrived, left = came & went, came & went
    moved = arrived.total()
    for each in differences:
        arrivals, departures = each.came & arrived, each.went & left
        arrived.subtract(arrivals)
        left.subtract(departures)
        each.missing = max(each.missing - arrivals.total(), 0)
        each.extra = max(each.extra - departures.total(), 0)
        if arrivals or departures:
            each.fields = ()
    return moved


def _entry(difference: _Difference, advice: causes.Advice) -> dict[str, Any]:
    row = difference.page.row
    return {
        "url": difference.page.url,
        "items_missing": difference.missing,
        "items_extra": difference.extra,
        "fields": list(difference.fields),
        "last_fetched": None if row is None else iso(float(row["fetched_at"])),
        **advice._asdict(),
    }


def _freshness(state: State, differences: list[_Difference]) -> float | None:
    """Return the share of the stored pages that are up to date, weighed as in the estimate."""
    stale = {each.page for each in differences if each.missing or each.extra}
    stale.update(each.page for each in differences if each.has_other_content)
    # A list is stale if it has gained or lost a link.
    gained = {x.parent for x in stale if x.row is None and not state.why_left_out(x.url)}
    lost = {int(x.row["parent"]) for x in stale if x.row is not None and not x.was_reached}
    stored = [each.page for each in differences if each.page.record.version]
    if not stored:
        return None
    rows = np.array([page.row for page in stored], PAGE)
    fresh = [not (x in stale or x in gained or x.key in lost) for x in stored]
    weights = product(weight_factors(rows, Limits(state.policy)))
    return float(np.average(fresh, weights=weights))
