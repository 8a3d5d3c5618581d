"""HostLock a finished visit into what is stored and announced."""

from dataclasses import replace
from time import time

from scrapy.crawler import Crawler
from xxhash import xxh32_intdigest

from scrapy_fedfresh import signals
from scrapy_fedfresh.change import Detection
from scrapy_fedfresh.change.volatile import STUDIED_AFTER, VolatileFields, study
from scrapy_fedfresh.coordinator.messages import Lease, Result
from scrapy_fedfresh.crawl.hosts import Hosts
from scrapy_fedfresh.crawl.notices import Notices
from scrapy_fedfresh.crawl.responses import body_of, columns_of
from scrapy_fedfresh.crawl.validators import Validators, validator
from scrapy_fedfresh.crawl.visits import Visit
from scrapy_fedfresh.frontier.importance import as_grade, as_steps
from scrapy_fedfresh.frontier.outcomes import GONE_AFTER_MISSES
from scrapy_fedfresh.frontier.pages import Flag, Outcome
from scrapy_fedfresh.storage.base import Change
from scrapy_fedfresh.storage.page_record import PageRecord

_SIGNALS = {"new": signals.page_new, "changed": signals.page_changed, "gone": signals.page_gone}
# A page that fails this often gives up its redirect target, for another page to emit.
_FAILURES_TO_YIELD = 2
_YIELD_MEMORY = 0.7


class Results:
    def __init__(
        self,
        crawler: Crawler,
        hosts: Hosts,
        validators: Validators,
        notices: Notices,
        detection: Detection,
        code_digest: int,
        *,
        full: bool,
    ) -> None:
        self._crawler = crawler
        self._hosts = hosts
        self._validators = validators
        self._notices = notices
        self._detection = detection
        self._code_digest = code_digest
        self._full = full

    def conclude(self, visit: Visit, *, awaits_feed: bool) -> Result:
        lease = visit.lease
        assert lease is not None
        result = Result(visit.key, visit.fetched_at or time(), Outcome.FAILED, lease.memo)
        result.columns = {"misses": 0, "target": int(lease.page["target"])}
        status = visit.response.status if visit.response else None
        if status in (404, 410):
            self._missing(visit, lease, result, certain=status == 410)
        elif visit.failed or visit.undelivered:
            if visit.undelivered or visit.emitted:
                result.set_flags = Flag.FORCED | Flag.UNDELIVERED * visit.emitted
            if lease.page["failures"] >= _FAILURES_TO_YIELD:
                result.columns["target"] = 0
        elif visit.cached:
            result.outcome = Outcome.CACHED
        elif visit.not_modified:
            result.outcome, result.changed = Outcome.UNCHANGED, False
            result.memo = replace(lease.memo, unchecked=lease.memo.unchecked + 1, unrest=b"")
        else:
            self._delivered(visit, lease, result)
            result.clear_flags = Flag.STEPS | Flag.UNDELIVERED
            result.clear_flags |= Flag.SUSPECT * (result.outcome == Outcome.CHANGED)
            result.set_flags = Flag.STEPS * visit.has_steps | Flag.UNDELIVERED * awaits_feed
        if visit.had(Flag.OWN):
            self._keep_private(lease, result, status)
            return result
        if visit.is_revisit and result.outcome in (Outcome.CHANGED, Outcome.UNCHANGED):
            before = _YIELD_MEMORY * int(lease.page["yields"])
            result.columns["yields"] = int(
                before + (1 - _YIELD_MEMORY) * 255 * visit.found_new_page
            )
        self._announce(visit, lease, result)
        return result

    def _keep_private(self, lease: Lease, result: Result, status: int | None) -> None:
        """A source that is read for its hints alone is none of the user's pages."""
        result.change = result.changed = result.links = result.steps = None
        self._crawler.stats.inc_value("fedfresh/hints/polls")
        if result.outcome in (Outcome.FAILED, Outcome.GONE):
            self._crawler.stats.inc_value("fedfresh/hints/problems/unavailable")
            how = f"answers {status}" if status else "cannot be fetched"
            self._notices.once(f"A sitemap or feed {how}, and is tried again later", lease.url)

    def _missing(self, visit: Visit, lease: Lease, result: Result, *, certain: bool) -> None:
        misses = result.columns["misses"] = min(int(lease.page["misses"]) + 1, GONE_AFTER_MISSES)
        if certain or misses == GONE_AFTER_MISSES or visit.had(Flag.GONE):
            result.outcome, result.memo = Outcome.GONE, PageRecord(history=lease.memo.history)
            result.columns["target"] = 0
            result.dropped = list(visit.given_before)
            result.links = () if lease.page["outlinks"] else None
            if visit.is_revisit:
                result.change = Change(result.at, lease.url, "gone")

    def _delivered(self, visit: Visit, lease: Lease, result: Result) -> None:
        response, old = visit.response, lease.memo
        assert visit.comparison
        assert response
        verdict = visit.comparison.finish()
        for note in verdict.notes:
            self._notices.once(note, lease.url)
        result.memo = memo = PageRecord(
            verdict.version, xxh32_intdigest(response.body), self._code_digest, history=old.history
        )
        memo.final_url = None if response.url == lease.url else response.url
        memo.give(visit.given)
        again = verdict.changed and old.changes_in_a_row() + 1 >= STUDIED_AFTER
        if again and not (visit.alias or visit.announcement or visit.had(Flag.OWN)):
            before = VolatileFields.unpack(old.unrest)
            memo.unrest = study(self._detection, verdict, body_of(response), before).pack()
        if not (visit.alias or visit.has_steps):
            memo.etag = validator(response, b"ETag")
            memo.last_modified = validator(response, b"Last-Modified")
        result.dropped = [key for key in visit.given_before if key not in visit.links]
        result.columns |= columns_of(response)
        result.columns |= {"target": visit.target, "outlinks": min(len(visit.links), 65_535)}
        result.outcome = Outcome.CHANGED if verdict.changed else Outcome.UNCHANGED
        _add_findings(visit, lease, result)
        if not visit.is_revisit:
            result.outcome = Outcome.NEW
        if result.outcome != Outcome.UNCHANGED:
            counts = (verdict.items_added, verdict.items_removed, verdict.fields)
            result.change = Change(result.at, lease.url, result.outcome.name.lower(), *counts)
        # A difference that may come from new code, settings or arguments says nothing of the site.
        ours = verdict.rebased or (verdict.changed and old.code != memo.code)
        ours = ours or (visit.had(Flag.FORCED) and not self._full)
        if visit.is_revisit and not ours and ("cached" not in response.flags or visit.revalidated):
            result.changed = verdict.changed or visit.found_new_page
            result.modified_at = self._validators.modified_at(
                response, lease.page["fetched_at"], result.at, changed=result.changed
            )
            if verdict.changed and not (visit.alias or visit.has_steps):
                self._validators.judge(old, memo, self._hosts.of_url(response.url), result.at)

    def _announce(self, visit: Visit, lease: Lease, result: Result) -> None:
        never_there = result.outcome == Outcome.GONE and not lease.page["fetched_at"]
        name = "failed" if never_there else result.outcome.name.lower()
        self._crawler.stats.inc_value(f"fedfresh/fetches/{name}")
        if result.change:
            self._crawler.signals.send_catch_log(
                _SIGNALS[result.change.event],
                url=lease.url,
                response=visit.response,
                spider=self._crawler.spider,
            )


def _add_findings(visit: Visit, lease: Lease, result: Result) -> None:
    """Pass on what a delivered page showed of its links, its topic, its hints and its twins."""
    old, new = lease.memo, result.memo
    result.announcement = visit.announcement
    if visit.announcement and visit.announcement.kind == "unreadable":
        new.etag = new.last_modified = None
    if visit.links or lease.page["outlinks"]:
        result.links = visit.links
    result.columns["demotion"] = 0 if visit.demotion == 1 else as_steps(visit.demotion)
    if visit.reading:
        result.columns["relevance"] = as_grade(visit.reading.score)
    content = xxh32_intdigest(new.version or b"")
    result.columns |= {"content": content & 0xFFFF, "body": new.body & 0xFFFF}
    if result.outcome == Outcome.CHANGED and not (visit.alias or visit.announcement):
        step = xxh32_intdigest(old.version or b"") << 32 | content
        result.steps = (step, -(old.body << 32 | new.body))
