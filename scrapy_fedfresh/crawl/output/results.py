"""Turns a finished visit into the result that is stored."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import time

from msgspec.structs import replace
from xxhash import xxh32_intdigest

from scrapy_fedfresh.change import Comparison, Detection, Verdict
from scrapy_fedfresh.change.tickers import LONGEST_LABEL
from scrapy_fedfresh.change.volatile import STUDIED_AFTER, VolatileFields, study
from scrapy_fedfresh.coordinator.messages import Lease, Result
from scrapy_fedfresh.crawl.hosts import is_trouble
from scrapy_fedfresh.crawl.log import Warnings
from scrapy_fedfresh.crawl.output.media import Media
from scrapy_fedfresh.crawl.responses.classifier import body_of
from scrapy_fedfresh.crawl.responses.page_dates import stated_date
from scrapy_fedfresh.crawl.responses.validators import Validators, note_response
from scrapy_fedfresh.crawl.visit import Fetch, State, Visit
from scrapy_fedfresh.frontier.field_ages import FieldAges
from scrapy_fedfresh.frontier.importance import as_steps
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.graph.pages import Flag, Outcome
from scrapy_fedfresh.graph.reasons import MET_BY_REUSE, OWED, Reason
from scrapy_fedfresh.hints.announcements import Announcement
from scrapy_fedfresh.hints.interface import Findings
from scrapy_fedfresh.hints.shared_blocks import blocks_of, keeps_text, pack_blocks, unpack_blocks
from scrapy_fedfresh.model.columns import Kind
from scrapy_fedfresh.storage import responses
from scrapy_fedfresh.storage.base import Change
from scrapy_fedfresh.storage.schema import UNREPEATABLE, PageRecord

# A page that fails this often gives up its redirect target, for another page to emit.
_FAILURES_TO_YIELD = 2
_YIELD_MEMORY = 0.7
MOST_MISSES = 2
_CUT_SHORT = frozenset({"dataloss", "download_stopped"})
_MAX_AGE = re.compile(rb"max-age=(\d{1,10})|no-cache|no-store", re.IGNORECASE)
_KINDS = {"html": Kind.HTML, "json": Kind.DATA, "xml": Kind.DATA}


@dataclass(eq=False)
class Results:
    _detection: Detection
    _code_digest: int
    _validators: Validators
    _warnings: Warnings
    _policy: Policy
    _media: Media
    #: Each adds to the result of a visit, given the state in which that ended.
    _additions: Sequence[Callable[[Result, Visit, State], None]]

    def __post_init__(self) -> None:
        self._field_ages = FieldAges(self._policy.field_max_age_s)

    def of(
        self, visit: Visit, announcement: Announcement | None, notice: int, *, awaits_feed: bool
    ) -> Result:
        """Finish a visit. ``announcement`` is what the page said, if it is a source of hints."""
        lease, fetch, state = visit.lease, visit.fetch, visit.state
        assert lease is not None
        result = Result(visit.key, fetch.at if fetch else time(), visit.finish(), lease.record)
        result.columns = {"target": int(lease.page["target"])}
        result.reused = lease.reuse and state is not State.GONE
        if result.outcome <= Outcome.UNCHANGED and not result.reused:
            result.columns["misses"] = 0
        if state is State.PARSING:
            assert fetch is not None
            result.announcement = announcement
            verdict = self._store_version(visit, lease, fetch, result)
            result.set_flags |= Flag.UNDELIVERED * awaits_feed
            if not result.reused:
                self._store_fetch(visit, lease, fetch, verdict, result)
                result.columns["notice"] = notice
        elif state is State.NOT_MODIFIED:
            result.changed, result.not_modified = False, True
            result.record = lease.record.revalidated()
        elif state is State.GONE:
            _remove(visit, lease, result)
            result.columns["notice"] = notice
        elif state is not State.CACHED:
            _keep_version(visit, state, lease, result)
            result.falls_back = self._falls_back(visit, state, lease)
            if notice and visit.is_revisit:
                result.columns["notice"] = notice

        if (
            result.outcome in (Outcome.CHANGED, Outcome.UNCHANGED)
            and visit.is_revisit
            and not result.reused
        ):
            before, now = int(lease.page["yields"]), 255 * visit.links.found_new_page
            result.columns["yields"] = int(_YIELD_MEMORY * before + (1 - _YIELD_MEMORY) * now)
        if result.outcome <= Outcome.GONE and not (result.reused and lease.page["misses"]):
            result.is_unheld = True
        if state is State.PARSING and visit.comparison and lease.page["fetched_at"]:
            result.gains = visit.comparison.gains()
        for add_to in self._additions:
            add_to(result, visit, state)
        return result

    def is_as_stored(self, visit: Visit) -> bool:
        """Say whether a reuse has given just what is stored, so that there is nothing to write."""
        lease, links, comparison = visit.lease, visit.links, visit.comparison
        if not (lease and comparison and visit.state is State.PARSING) or visit.emitted:
            return False
        return (
            lease.record.code == self._code_digest
            and not (visit.had(Flag.HELD) and not lease.page["misses"])
            and not (
                visit.is_for(MET_BY_REUSE) or visit.trace.has_left_record or lease.record.dropped
            )
            and frozenset(links.pages) == links.earlier_pages
            and links.arguments == links.earlier_arguments
            and comparison.is_as_stored()
        )

    def _falls_back(self, visit: Visit, state: State, lease: Lease) -> bool:
        # Without a response the page is carried over, and a snapshot counts it as missing.
        is_wanted = lease.record.responses > 0 or (
            self._policy.snapshot and visit.had(Flag.HAS_ITEMS)
        )
        if not (lease.whole and is_wanted) or lease.reuse or visit.emitted:
            return False
        # A snapshot needs the page's items even if its callback has to run a second time.
        return self._policy.snapshot or not (visit.trace.has_output or state is State.UNDELIVERED)

    def _store_version(self, visit: Visit, lease: Lease, fetch: Fetch, result: Result) -> Verdict:
        """Add what the spider has made of the page, whether that was fetched or reused."""
        assert fetch.comparison
        verdict, links = fetch.comparison.finish(), visit.links
        for note in verdict.notes:
            self._warnings.once(note, lease.url)
        new = result.record = replace(lease.record, version=verdict.version, code=self._code_digest)
        new.set_child_arguments(links.arguments)
        new.files, new.links = self._media.record(visit), None
        if visit.trace.has_left_record:
            new.responses, result.responses = 0, b""
        result.incomplete = is_incomplete(fetch) or visit.trace.was_cut_short
        outlinks = len(links.pages) or int(lease.page["outlinks"]) * result.incomplete
        result.columns |= {
            "outlinks": min(outlinks, 65_535),
            "demotion": 0 if links.demotion == 1 else as_steps(links.demotion),
            "content": xxh32_intdigest(verdict.version) & 0xFFFF,
        }
        if (more := fetch.comparison.item_count - 1) > 0 or lease.page["more_items"]:
            result.columns["more_items"] = min(max(more, 0), 65_535)
        if self._field_ages:
            result.columns["field_age"] = self._field_ages.mark(fetch.comparison.paths())
        self._add_findings(lease, fetch.comparison, verdict, result)
        result.clear_flags = Flag.STEPS | Flag.HAS_ITEMS | Flag.MANY_ITEMS | Flag.INDEXED
        result.clear_flags |= Flag.UNDELIVERED * (
            not lease.reuse or not visit.is_for(Reason.UNDELIVERED)
        )
        result.clear_flags |= Flag.SUSPECT * (verdict.changed or fetch.comparison.has_items)
        result.set_flags = (
            Flag.STEPS * links.has_steps | Flag.HAS_ITEMS * fetch.comparison.has_items
        )
        result.set_flags |= Flag.MANY_ITEMS * (fetch.comparison.subject_count > 1)
        if result.incomplete:  # it says nothing of the links that it lacks
            new.set_linked_pages(links.pages.union(links.earlier_pages or ()))
        elif links.pages or lease.page["outlinks"]:
            new.set_linked_pages(links.pages)
            result.links, result.dropped = links.pages, _dropped(visit, links.pages)
        if result.outcome != Outcome.UNCHANGED:
            counts = (verdict.items_added, verdict.items_removed, verdict.fields)
            result.change = Change(result.at, lease.url, result.outcome.name.lower(), *counts)
            result.is_of_prose = any(len(text) > LONGEST_LABEL for text in verdict.texts.values())
        return verdict

    def _add_findings(
        self, lease: Lease, comparison: Comparison, verdict: Verdict, result: Result
    ) -> None:
        is_slow, items = self._field_ages.is_slow, comparison.first_items()
        before, lost = unpack_blocks(lease.record.blocks), []
        if self._policy.auto_hints and (verdict.changed or not before):
            result.record.blocks = pack_blocks(blocks := blocks_of(items, is_slow))
            lost = [x for x in before if x not in blocks]
        item = items[0] if comparison.item_count == len(items) == 1 else None
        changed = [path for path in verdict.paths if not is_slow(path)]
        is_kept = self._policy.auto_hints and keeps_text(before, lost)
        result.findings = Findings(item, changed, lost, has_same_bytes=False, keeps_text=is_kept)

    def _store_fetch(
        self, visit: Visit, lease: Lease, fetch: Fetch, verdict: Verdict, result: Result
    ) -> None:
        """Add what the site has answered, and what the model is to learn from that."""
        old, new, response, links = lease.record, result.record, fetch.response, visit.links
        self._record_response(visit, lease, fetch, verdict, result)
        lifetime = _MAX_AGE.search(response.headers.get(b"Cache-Control") or b"")
        result.columns |= {
            "size_bytes": len(response.body),
            "max_age_s": int(lifetime[1] or 0) if lifetime else -1,
            "kind": _KINDS.get(body_of(response).kind, Kind.OTHER),
            "target": fetch.target,
            "body": new.body & 0xFFFF,
        }
        result.clear_flags |= Flag.REPARSE
        assert result.findings
        if new.body == old.body:
            result.findings = result.findings._replace(has_same_bytes=True)
        if fetch.not_modified:  # any difference is the spider's own
            result.changed, result.not_modified = False, True
            return
        if verdict.changed and not (fetch.alias or result.announcement):
            step = xxh32_intdigest(old.version or b"") << 32 | xxh32_intdigest(verdict.version)
            result.steps = (step, -(old.body << 32 | new.body))
        if not (fetch.from_cache or fetch.is_error):
            # A sitemap that has not been read since a change would seem to deny it.
            listed_at = float(lease.page["lastmod"])
            listed_at *= not visit.is_revisit or listed_at > float(lease.page["fetched_at"])
            result.modified_at = stated_date(response, result.at) or listed_at
        # A difference that may come from new code, settings or arguments says nothing of the site.
        ours = verdict.rebased or (verdict.changed and old.code != new.code)
        ours = ours or (visit.is_for(OWED) and not self._policy.full)
        if visit.is_revisit and not (ours or fetch.from_cache or result.incomplete):
            is_slow = bool(verdict.paths) and not result.findings.changed
            result.changed = (verdict.changed and not is_slow) or links.found_new_page
            explained = visit.had(Flag.REPARSE) or visit.trace.beyond_body or fetch.is_error
            if verdict.changed and not (fetch.alias or links.has_steps or explained):
                self._validators.judge(old, new, response.url, result.at)

    def _record_response(
        self, visit: Visit, lease: Lease, fetch: Fetch, verdict: Verdict, result: Result
    ) -> None:
        old, record, response = lease.record, result.record, fetch.response
        record.failing_since, record.volatile = 0, b""
        if fetch.not_modified:
            record.unchecked += 1
            return
        again = verdict.changed and old.changes_in_a_row() + 1 >= STUDIED_AFTER
        if again and not (fetch.alias or result.announcement):
            before = VolatileFields.unpack(old.volatile)
            record.volatile = study(self._detection, verdict, body_of(response), before).pack()
        unreadable = result.announcement is not None and result.announcement.kind == "unreadable"
        needs_more = visit.trace.beyond_body or visit.links.has_steps
        is_proof = not (needs_more or is_incomplete(fetch) or fetch.alias or unreadable)
        had_failed = visit.trace.conditional_failed and not fetch.is_error
        note_response(record, lease, response, is_proof=is_proof, had_failed=had_failed)
        _store_responses(visit, fetch, result)


def _store_responses(visit: Visit, fetch: Fetch, result: Result) -> None:
    record, trace, data = result.record, visit.trace, None
    result.responses = b"" if record.responses > 0 else None
    if visit.recording is None or is_incomplete(fetch):
        record.responses = 0
        return
    # What a login answers, or a page that hands down a token, is a credential.
    is_login = visit.had(Flag.IN_MEMORY) and not (fetch.comparison and fetch.comparison.has_items)
    is_secret = is_login or "token" in trace.effects
    if not (fetch.alias or is_secret):
        data = visit.recording.pack()
    record.responses = responses.digest(data) if data else UNREPEATABLE
    result.responses = data or result.responses


def is_incomplete(fetch: Fetch) -> bool:
    status = fetch.response.status
    return is_trouble(status) or not status or bool(_CUT_SHORT.intersection(fetch.response.flags))


def _dropped(visit: Visit, kept: set[int]) -> list[int] | None:
    earlier = visit.links.earlier_pages
    return None if earlier is None else list(earlier - kept)


def _remove(visit: Visit, lease: Lease, result: Result) -> None:
    result.record = PageRecord(history=lease.record.history)
    result.responses = b""
    result.columns |= {"target": 0, "misses": min(int(lease.page["misses"]) + 1, MOST_MISSES)}
    if lease.page["outlinks"]:
        result.links, result.dropped, result.columns["outlinks"] = (), _dropped(visit, set()), 0
    if visit.had(Flag.FETCHED | Flag.SENT | Flag.UNDELIVERED) or visit.emitted:
        result.change = Change(result.at, lease.url, "gone")


def _keep_version(visit: Visit, state: State, lease: Lease, result: Result) -> None:
    if lease.reuse and state is State.HELD:
        result.reasons = lease.reasons & MET_BY_REUSE
    elif state in (State.MISSING, State.EMPTY, State.HELD):
        result.columns["misses"] = min(int(lease.page["misses"]) + 1, MOST_MISSES)
        result.set_flags = Flag.REPARSE
    if state is State.UNDELIVERED or visit.emitted:
        result.set_flags = Flag.UNDELIVERED * visit.emitted
        result.reasons = Reason.RESEND if lease.reuse else Reason.UNDELIVERED
    result.record = replace(lease.record, was_missing=state is State.MISSING)
    if state is not State.FAILED or visit.trace.has_output or visit.trace.was_left_alone:
        result.record.failing_since = 0
    elif not lease.record.failing_since:
        result.record.failing_since = int(result.at)
    if lease.page["failures"] >= _FAILURES_TO_YIELD and state is not State.MISSING:
        result.columns["target"] = 0
    earlier = visit.links.earlier_pages
    if earlier is not None and not earlier.issuperset(visit.links.pages):
        # Pages now hang from it by links that it lacks.
        result.record.set_linked_pages(earlier | visit.links.pages)
