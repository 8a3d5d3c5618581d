"""Turns a finished visit into the result that is stored."""

import re
from dataclasses import dataclass
from time import time

from xxhash import xxh32_intdigest

from scrapy_fedfresh.change import Detection, Verdict
from scrapy_fedfresh.change.volatile import STUDIED_AFTER, VolatileFields, study
from scrapy_fedfresh.coordinator.messages import Lease, Result
from scrapy_fedfresh.crawl.log import Notices
from scrapy_fedfresh.crawl.media import Media
from scrapy_fedfresh.crawl.responses import body_of
from scrapy_fedfresh.crawl.validators import Validators, validator
from scrapy_fedfresh.crawl.visit import Fetch, State, Visit
from scrapy_fedfresh.frontier.importance import as_steps
from scrapy_fedfresh.frontier.outcomes import GONE_AFTER_MISSES
from scrapy_fedfresh.frontier.pages import Flag, Outcome
from scrapy_fedfresh.hints.announcements import Announcement
from scrapy_fedfresh.model.columns import Kind
from scrapy_fedfresh.storage.base import Change
from scrapy_fedfresh.storage.schema import PageRecord

# A page that fails this often gives up its redirect target, for another page to emit.
_FAILURES_TO_YIELD = 2
_YIELD_MEMORY = 0.7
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

    def of(self, visit: Visit, announcement: Announcement | None, *, awaits_feed: bool) -> Result:
        """Finish a visit. ``announcement`` is what the page said, if it is a source of hints."""
        lease, fetch, state = visit.lease, visit.fetch, visit.state
        assert lease is not None
        result = Result(visit.key, fetch.at if fetch else time(), visit.finish(), lease.record)
        result.columns = {"misses": 0, "target": int(lease.page["target"])}
        if state is State.PARSING:
            assert fetch is not None
            result.announcement = announcement
            self._store_version(visit, lease, fetch, result)
            result.set_flags |= Flag.UNDELIVERED * awaits_feed
        elif state is State.NOT_MODIFIED:
            result.changed = False
            result.record = lease.record.revalidated()
        elif state in (State.NOT_FOUND, State.REMOVED):
            _miss(visit, lease, result)
        elif state is not State.CACHED:
            if state is State.UNDELIVERED or visit.emitted:
                result.set_flags = Flag.FORCED | Flag.UNDELIVERED * visit.emitted
            if lease.page["failures"] >= _FAILURES_TO_YIELD:
                result.columns["target"] = 0

        if visit.had(Flag.OWN):  # it is none of the user's pages
            result.change = result.changed = result.links = result.steps = None
        elif result.outcome in (Outcome.CHANGED, Outcome.UNCHANGED) and visit.is_revisit:
            before, now = int(lease.page["yields"]), 255 * visit.links.found_new_page
            result.columns["yields"] = int(_YIELD_MEMORY * before + (1 - _YIELD_MEMORY) * now)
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
            "outlinks": min(len(links.pages), 65_535),
            "demotion": 0 if links.demotion == 1 else as_steps(links.demotion),
            "content": content & 0xFFFF,
            "body": new.body & 0xFFFF,
        }
        result.clear_flags = Flag.STEPS | Flag.UNDELIVERED | Flag.SUSPECT * verdict.changed
        result.set_flags = Flag.STEPS * links.has_steps
        result.dropped = [key for key in links.earlier_arguments if key not in links.pages]
        if links.pages or lease.page["outlinks"]:
            result.links = links.pages
        if verdict.changed and not (fetch.alias or result.announcement):
            step = xxh32_intdigest(old.version or b"") << 32 | content
            result.steps = (step, -(old.body << 32 | new.body))
        if result.outcome != Outcome.UNCHANGED:
            counts = (verdict.items_added, verdict.items_removed, verdict.fields)
            result.change = Change(result.at, lease.url, result.outcome.name.lower(), *counts)

        # A difference that may come from new code, settings or arguments says nothing of the site.
        ours = verdict.rebased or (verdict.changed and old.code != new.code)
        ours = ours or (visit.had(Flag.FORCED) and not self._full)
        if visit.is_revisit and not ours and not fetch.from_cache:
            result.changed = verdict.changed or links.found_new_page
            result.modified_at = self._validators.modified_at(
                response, lease.page["fetched_at"], result.at, changed=result.changed
            )
            if verdict.changed and not (fetch.alias or links.has_steps):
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
        if not (fetch.alias or visit.links.has_steps or unreadable):
            record.etag = validator(response, b"ETag")
            record.last_modified = validator(response, b"Last-Modified")
        return record


def _miss(visit: Visit, lease: Lease, result: Result) -> None:
    result.columns["misses"] = min(int(lease.page["misses"]) + 1, GONE_AFTER_MISSES)
    if result.outcome == Outcome.GONE:
        result.record = PageRecord(history=lease.record.history)
        result.columns["target"] = 0
        result.dropped = list(visit.links.earlier_arguments)
        result.links = () if lease.page["outlinks"] else None
        if visit.is_revisit:
            result.change = Change(result.at, lease.url, "gone")
