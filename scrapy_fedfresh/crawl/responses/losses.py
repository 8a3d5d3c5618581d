"""Notices that a visit would take a page's items away, and says what the coordinator must judge."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

from scrapy import Request
from scrapy.http import HtmlResponse, Response, TextResponse
from xxhash import xxh32_intdigest

from scrapy_fedfresh.change import page_text
from scrapy_fedfresh.change.faults import Fault, losses
from scrapy_fedfresh.change.rows import Version
from scrapy_fedfresh.coordinator.messages import REDIRECTED, Doubt, Lease, Loss
from scrapy_fedfresh.crawl.output.pipelines import dropped_before
from scrapy_fedfresh.crawl.output.results import is_incomplete
from scrapy_fedfresh.crawl.requests.redirects import Redirects
from scrapy_fedfresh.crawl.visit import Event, Fetch, State, Visit
from scrapy_fedfresh.graph.pages import START, Flag

_WORD = re.compile(r"[^\W_]+")
_MOST_READ_BYTES = 2**20
# A week, less what a daily run may start early by.
FAILING_S = 7 * 86_400 - 3600


@dataclass(eq=False)
class LossClassifier:
    _limit: float
    _redirects: Redirects
    _has_dataset: bool  # which judges what the pipelines drop

    def notice(self, visit: Visit, request: Request) -> int:
        """Move a visit that has found nothing to ``EMPTY``, and digest what it showed instead."""
        lease, fetch = visit.lease, visit.fetch
        if not (lease and fetch and visit.state is State.PARSING):
            return 0
        if lease.reuse or fetch.not_modified or visit.trace.was_cut_short:  # the spider's own doing
            return 0
        if visit.is_revisit and _has_stored_bytes(visit, lease, fetch):
            return 0
        # Users have items of it, though no version is stored to compare the next visit with.
        is_unstored = visit.had(Flag.UNDELIVERED) and not visit.is_revisit
        if is_unstored and fetch.alias and not self._redirects.leads_to_items(request):
            visit.handle(Event.PAGE_GONE)
            return 0
        if not self._is_empty(visit, lease, fetch, request):
            return 0
        moved = fetch.response.url != lease.url and (
            lease.page["notice"] == REDIRECTED or fetch.response.url != lease.record.final_url
        )
        notice = REDIRECTED if moved else _text_digest(fetch.response)
        if visit.had(Flag.GONE) and notice != lease.page["notice"] and visit.links.led_to:
            return 0
        visit.handle(Event.NO_ITEMS)
        return notice

    def doubt(self, visit: Visit, notice: int, dropped: int) -> Doubt | None:
        """Return what there is to judge, given how many items the pipelines have dropped."""
        lease, state, comparison = visit.lease, visit.state, visit.comparison
        assert lease is not None
        at, is_first_sign = visit.fetch.at if visit.fetch else lease.at, False
        if state is State.PARSING and comparison and visit.fetch:
            is_whole = not (is_incomplete(visit.fetch) or visit.trace.was_cut_short)
            if not is_whole or visit.is_alias:
                return None
            faults = comparison.losses(self._limit)
            if dropped and not (faults or self._has_dataset):
                passed = sum(_all_items(lease).values()) - len(dropped_before(visit))
                faults = losses({"": passed}, {"": comparison.item_count - dropped}, self._limit)
            doubt = Doubt(visit.key, Loss.PARTIAL, 0, faults, at=at, reused=lease.reuse)
            return doubt if faults else None
        went_by_notice = visit.had(Flag.GONE) and lease.page["notice"]
        if state is State.LEAVING:
            is_retired = visit.had(Flag.UNLINKED) and visit.trace.was_left_alone
            loss = Loss.CERTAIN if is_retired or not visit.had(Flag.HAS_ITEMS) else Loss.DECLARED
        elif state is State.FAILED and _has_long_failed(visit, lease):
            loss = Loss.FAILING
        elif state is State.EMPTY and not (lease.page["fetched_at"] or went_by_notice):
            return Doubt(visit.key, Loss.NEVER_HAD, notice)
        elif state is State.EMPTY and visit.had_only_links:
            return Doubt(visit.key, Loss.LINKS, notice)
        elif state in (State.MISSING, State.EMPTY):
            loss = Loss.MISSING if state is State.MISSING else Loss.EMPTY
            is_first_sign = not _is_borne_out(visit, lease, notice)
            if not visit.is_revisit:  # nothing is lost by it
                return None if is_first_sign else Doubt(visit.key, Loss.CERTAIN)
        else:
            return None
        return Doubt(visit.key, loss, notice, _all_items(lease), at=at, is_first_sign=is_first_sign)

    def _is_empty(self, visit: Visit, lease: Lease, fetch: Fetch, request: Request) -> bool:
        comparison, links = fetch.comparison, visit.links
        if comparison is None or comparison.has_items or fetch.is_error:
            return False
        if fetch.alias and self._redirects.leads_to_items(request):
            return False  # it has moved
        if comparison.had_items:
            # A list that only links from now on, say after an edit of the spider, has not failed.
            return not (links.led_to and len(links.pages) >= lease.page["outlinks"] > 0)
        if lease.page["notice"]:
            return not links.led_to
        if links.led_to or links.has_steps:
            return False
        if not lease.page["fetched_at"]:
            return not (links.pages or fetch.alias or lease.page["parent"] == START)
        # A page that suddenly leads to none of its pages may be a block page, or ask for a login.
        if not lease.page["outlinks"] or links.pages.intersection(links.earlier_pages or ()):
            return False
        return visit.may_lack_context or self._limit < 1


def _is_borne_out(visit: Visit, lease: Lease, notice: int) -> bool:
    """One bad answer may be a glitch. One that was held says nothing of a different one."""
    was_bad = lease.page["misses"] or lease.page["notice"]
    if was_bad and visit.had(Flag.HELD):
        was_bad = notice == lease.page["notice"] if notice else lease.record.was_missing
    if was_bad or visit.is_refreshed:
        return True
    if visit.state is State.MISSING and visit.had(Flag.UNLINKED | Flag.SENT):
        return True
    return visit.fetch is not None and visit.fetch.response.status == 410


def _all_items(lease: Lease) -> dict[Fault, int]:
    try:
        return losses(Version.unpack(lease.record.version or b"").classes, {}, 0)
    except ValueError:
        return {}


def _has_stored_bytes(visit: Visit, lease: Lease, fetch: Fetch) -> bool:
    """In a whole run, an item may come with whichever of its pages the spider sees first."""
    if not lease.whole or visit.had(Flag.STEPS) or fetch.alias:
        return False
    return lease.record.body == xxh32_intdigest(fetch.response.body)


def _has_long_failed(visit: Visit, lease: Lease) -> bool:
    since = lease.record.failing_since
    trace = visit.trace
    is_mute = visit.is_revisit and not (trace.has_output or trace.was_left_alone or lease.reuse)
    return is_mute and 0 < since <= lease.at - FAILING_S


def _text_digest(response: Response) -> int:
    """Digest a page's words, less those of its own URL, which a notice may repeat."""
    if not isinstance(response, TextResponse) or len(response.body) > _MOST_READ_BYTES:
        return xxh32_intdigest(response.body) | 2
    is_html = isinstance(response, HtmlResponse) and response.selector.type == "html"
    text = page_text(response.selector.root) if is_html else response.text
    own = set(_WORD.findall(unquote(response.url).lower()))
    words = [word for word in _WORD.findall(text.lower()) if word not in own]
    return xxh32_intdigest(" ".join(words).encode(errors="replace")) | 2
