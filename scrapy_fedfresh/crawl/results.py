"""Turns a finished visit into the result that is stored."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import time

from msgspec.structs import replace
from xxhash import xxh32_intdigest

from scrapy_fedfresh.change import Detection, Verdict
from scrapy_fedfresh.change.volatile import STUDIED_AFTER, VolatileFields, study
from scrapy_fedfresh.coordinator.messages import Lease, Result
from scrapy_fedfresh.crawl.hosts import is_trouble
from scrapy_fedfresh.crawl.log import Notices
from scrapy_fedfresh.crawl.media import Media
from scrapy_fedfresh.crawl.page_dates import stated_date
from scrapy_fedfresh.crawl.responses import body_of
from scrapy_fedfresh.crawl.validators import FULL_FETCHES, Validators, validator
from scrapy_fedfresh.crawl.visit import Fetch, State, Visit
from scrapy_fedfresh.frontier.importance import as_steps
from scrapy_fedfresh.frontier.pages import Flag, Outcome
from scrapy_fedfresh.hints.announcements import Announcement
from scrapy_fedfresh.model.columns import Kind
from scrapy_fedfresh.storage.base import Change
from scrapy_fedfresh.storage.schema import PageRecord

# A page that fails this often gives up its redirect target, for another page to emit.
_FAILURES_TO_YIELD = 2
_YIELD_MEMORY = 0.7
_MOST_MISSES = 2
_CUT_SHORT = frozenset({"dataloss", "download_stopped"})
_MAX_AGE = re.compile(rb"max-age=(\d{1,10})|no-cache|no-store", re.IGNORECASE)
_KINDS = {"html": Kind.HTML, "json": Kind.DATA, "xml": Kind.DATA}


@dataclass(eq=False)
class Results:
    _detection: Detection
    _code_digest: int
    _validators: Validators
    _notices: Notices
    _full: bool
    _media: Media
    #: Each adds to the result of a visit, given the state in which that ended.
    _additions: Sequence[Callable[[Result, Visit, State], None]]

    def of(
        self, visit: Visit, announcement: Announcement | None, notice: int, *, awaits_feed: bool
    ) -> Result:
        """Finish a visit. ``announcement`` is what the page said, if it is a source of hints."""
        lease, fetch, state = visit.lease, visit.fetch, visit.state
        assert lease is not None
        result = Result(visit.key, fetch.at if fetch else time(), visit.finish(), lease.record)
        result.columns = {"target": int(lease.page["target"])}
        if result.outcome <= Outcome.UNCHANGED:
            result.columns["misses"] = 0
        if state is State.PARSING:
            assert fetch is not None
            result.announcement = announcement
            self._store_version(visit, lease, fetch, result)
            result.set_flags |= Flag.UNDELIVERED * awaits_feed
            result.columns["notice"] = notice
        elif state is State.NOT_MODIFIED:
            result.changed, result.not_modified = False, True
            result.record = lease.record.revalidated()
            result.record.shortcuts = (lease.record.shortcuts + 1) * visit.trace.took_shortcut
        elif state is State.GONE:
            _remove(visit, lease, result)
            result.columns["notice"] = notice
        elif state is not State.CACHED:
            _keep_version(visit, state, lease, result)
            if notice and visit.is_revisit:
                result.columns["notice"] = notice

        if visit.had(Flag.OWN):  # it is none of the user's pages
            result.change = result.changed = result.links = result.steps = None
        elif result.outcome in (Outcome.CHANGED, Outcome.UNCHANGED) and visit.is_revisit:
            before, now = int(lease.page["yields"]), 255 * visit.links.found_new_page
            result.columns["yields"] = int(_YIELD_MEMORY * before + (1 - _YIELD_MEMORY) * now)
        for add_to in self._additions:
            add_to(result, visit, state)
        return result

    def _store_version(self, visit: Visit, lease: Lease, fetch: Fetch, result: Result) -> None:
        assert fetch.comparison
        verdict, links, response = fetch.comparison.finish(), visit.links, fetch.response
        for note in verdict.notes:
            self._notices.once(note, lease.url)
        old = lease.record
        new = result.record = self._record(visit, fetch, verdict, result.announcement)
        content = xxh32_intdigest(verdict.version)
        lifetime = _MAX_AGE.search(response.headers.get(b"Cache-Control") or b"")
        result.columns |= {
            "size_bytes": len(response.body),
            "max_age_s": int(lifetime[1] or 0) if lifetime else -1,
            "kind": _KINDS.get(body_of(response).kind, Kind.OTHER),
            "target": fetch.target,
            "outlinks": min(
                len(links.pages) or int(lease.page["outlinks"]) * _is_incomplete(fetch), 65_535
            ),
            "demotion": 0 if links.demotion == 1 else as_steps(links.demotion),
            "content": content & 0xFFFF,
            "body": new.body & 0xFFFF,
        }
        result.clear_flags = Flag.STEPS | Flag.HAS_ITEMS | Flag.UNDELIVERED | Flag.REPARSE
        result.clear_flags |= Flag.MANY_ITEMS | Flag.INDEXED
        result.clear_flags |= Flag.SUSPECT * (verdict.changed or fetch.comparison.has_items)
        result.set_flags = (
            Flag.STEPS * links.has_steps | Flag.HAS_ITEMS * fetch.comparison.has_items
        )
        result.set_flags |= Flag.MANY_ITEMS * (fetch.comparison.item_count > 1)
        result.incomplete = _is_incomplete(fetch)
        if result.incomplete:  # it says nothing of the links that it lacks
            new.set_linked_pages(links.pages.union(links.earlier_pages or ()))
        elif links.pages or lease.page["outlinks"]:
            new.set_linked_pages(links.pages)
            result.links, result.dropped = links.pages, _dropped(visit, links.pages)
        if verdict.changed and not (fetch.alias or result.announcement):
            step = xxh32_intdigest(old.version or b"") << 32 | content
            result.steps = (step, -(old.body << 32 | new.body))
        if result.outcome != Outcome.UNCHANGED:
            counts = (verdict.items_added, verdict.items_removed, verdict.fields)
            result.change = Change(result.at, lease.url, result.outcome.name.lower(), *counts)

        if not (fetch.from_cache or fetch.is_error or visit.had(Flag.OWN)):
            # A sitemap that has not been read since a change would seem to deny it.
            listed_at = float(lease.page["lastmod"])
            listed_at *= not visit.is_revisit or listed_at > float(lease.page["fetched_at"])
            result.modified_at = stated_date(response, result.at) or listed_at

        # A difference that may come from new code, settings or arguments says nothing of the site.
        ours = verdict.rebased or (verdict.changed and old.code != new.code)
        ours = ours or (visit.had(Flag.FORCED) and not self._full)
        if visit.is_revisit and not (ours or fetch.from_cache or _is_incomplete(fetch)):
            result.changed = verdict.changed or links.found_new_page
            explained = visit.had(Flag.REPARSE) or visit.trace.beyond_body or fetch.is_error
            if verdict.changed and not (fetch.alias or links.has_steps or explained):
                self._validators.judge(old, new, response.url, result.at)

    def _record(
        self, visit: Visit, fetch: Fetch, verdict: Verdict, announcement: Announcement | None
    ) -> PageRecord:
        assert visit.lease is not None
        old, response = visit.lease.record, fetch.response
        body = xxh32_intdigest(response.body)
        record = PageRecord(verdict.version, body, self._code_digest, history=old.history)
        record.final_url = None if response.url == visit.lease.url else response.url
        record.set_child_arguments(visit.links.arguments)
        record.files = self._media.record(visit)
        again = verdict.changed and old.changes_in_a_row() + 1 >= STUDIED_AFTER
        if again and not (fetch.alias or announcement or visit.had(Flag.OWN)):
            before = VolatileFields.unpack(old.volatile)
            record.volatile = study(self._detection, verdict, body_of(response), before).pack()
        unreadable = announcement is not None and announcement.kind == "unreadable"
        failed = visit.trace.conditional_failed and not fetch.is_error
        record.full_fetches = FULL_FETCHES if failed else max(old.full_fetches - 1, 0)
        record.moved = fetch.moved
        record.shortcuts = (old.shortcuts + 1) * visit.trace.took_shortcut
        proves_items = response.status == 200 and not (
            visit.trace.beyond_body or _is_incomplete(fetch)
        )
        if proves_items and not (fetch.alias or visit.links.has_steps or unreadable):
            record.etag = validator(response, b"ETag")
            record.last_modified = validator(response, b"Last-Modified")
        return record


def _is_incomplete(fetch: Fetch) -> bool:
    status = fetch.response.status
    return is_trouble(status) or not status or bool(_CUT_SHORT.intersection(fetch.response.flags))


def _dropped(visit: Visit, kept: set[int]) -> list[int] | None:
    earlier = visit.links.earlier_pages
    return None if earlier is None else list(earlier - kept)


def _remove(visit: Visit, lease: Lease, result: Result) -> None:
    result.record = PageRecord(history=lease.record.history)
    result.columns |= {"target": 0, "misses": min(int(lease.page["misses"]) + 1, _MOST_MISSES)}
    if lease.page["outlinks"]:
        result.links, result.dropped, result.columns["outlinks"] = (), _dropped(visit, set()), 0
    if visit.had(Flag.FETCHED | Flag.SENT) or visit.emitted:
        result.change = Change(result.at, lease.url, "gone")


def _keep_version(visit: Visit, state: State, lease: Lease, result: Result) -> None:
    if state in (State.MISSING, State.EMPTY, State.BLANK):
        result.columns["misses"] = min(int(lease.page["misses"]) + 1, _MOST_MISSES)
        result.set_flags = Flag.REPARSE
    if state is State.UNDELIVERED or visit.emitted:
        result.set_flags = Flag.FORCED | Flag.UNDELIVERED * visit.emitted
    if lease.page["failures"] >= _FAILURES_TO_YIELD and state is not State.MISSING:
        result.columns["target"] = 0
    earlier = visit.links.earlier_pages
    if earlier is not None and not earlier.issuperset(visit.links.pages):
        result.record = replace(lease.record)  # pages now hang from it by links that it lacks
        result.record.set_linked_pages(earlier | visit.links.pages)
