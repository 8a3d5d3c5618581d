"""What the end of a fetch does to a page's row."""

import numpy as np

from scrapy_fedfresh.frontier.policy import Limits
from scrapy_fedfresh.graph.life import after_fetch
from scrapy_fedfresh.graph.pages import (
    ORPHAN,
    Flag,
    Outcome,
    are_bare_lists,
    is_shelved,
)
from scrapy_fedfresh.graph.reasons import AT_ONCE, OWED
from scrapy_fedfresh.model.change_model import ChangeModel
from scrapy_fedfresh.model.columns import Bools, Floats, Hint, Records, source_id
from scrapy_fedfresh.model.estimator.notices import NOTICED
from scrapy_fedfresh.model.estimator.stated_dates import is_plausible
from scrapy_fedfresh.model.estimator.trust import USEFUL_COVERAGE
from scrapy_fedfresh.model.network.training import EXAMPLE

# One fetch, as it is logged. The layout is part of the stored format.
OBSERVATION = np.dtype(
    [
        ("key", "<i8"),
        ("at", "<f8"),
        ("outcome", "u1"),
        ("taught", "?"),
        ("modified_at", "<f8"),  # the date that the page stated, or 0
        ("example", EXAMPLE),
    ]
)

_KEEP_WHEN_CHECKED = ~np.uint8(Hint.MOVED | Hint.LEFT | Hint.AGAIN)


def apply(pages: Records, found: Records, model: ChangeModel) -> None:
    """Update ``pages`` from their observations, whose examples are filled in."""
    outcome, at = found["outcome"], found["at"]
    seen = outcome <= Outcome.UNCHANGED.value
    taught = found["taught"] = found["taught"] & seen & (pages["flags"] & Flag.FETCHED > 0)
    stated = np.where(is_plausible(found["modified_at"], at), found["modified_at"], 0) // 1
    _learn_lifetimes(pages, found, model)
    if model.trust and taught.any():
        # Polls come at a pace of their own, and would distort the model's sense of time.
        polled = pages["hint"] & Hint.SOURCE > 0
        polled &= model.trust.of_sources(pages).coverage >= USEFUL_COVERAGE
        lists = are_bare_lists(pages)
        channels = model.lists.channel(source_id(pages["key"][lists]))
        polled[lists] |= model.trust.of_channels(channels).coverage >= USEFUL_COVERAGE
        taught = found["taught"] = taught & ~polled
    if taught.any():
        revisited = pages[taught]
        changed = found["example"]["changed"][taught]
        hinted_at = model.trust.dated_at(revisited) if model.trust else np.zeros(len(revisited))
        found["example"][taught] = model.observe(
            revisited, changed, at[taught], hinted_at, stated[taught]
        )
        pages[taught] = revisited
    pages["hint"][outcome <= Outcome.GONE.value] &= _KEEP_WHEN_CHECKED
    pages["chance"][outcome <= Outcome.GONE.value] = 0
    pages[NOTICED][outcome <= Outcome.GONE.value] = 0
    pages["changed_at"] = np.where(outcome <= Outcome.CHANGED.value, at, pages["changed_at"])
    # A date belongs to a version. One that moves while the content rests says nothing of it.
    redated = (outcome <= Outcome.CHANGED.value) | (seen & (pages["stated"] == 0))
    pages["stated"] = np.where(redated, stated, pages["stated"])
    pages["fetched_at"] = np.where(seen, at, pages["fetched_at"])
    pages["flags"] = after_fetch(pages["flags"], outcome)
    pages["reasons"] *= outcome == Outcome.FAILED.value
    failures = np.where(outcome == Outcome.CACHED.value, 0, np.minimum(pages["failures"], 30) + 1)
    pages["failures"] = np.where(seen, 0, failures)
    pages["retry_at"] = np.where(seen, 0, at)


def _learn_lifetimes(pages: Records, found: Records, model: ChangeModel) -> None:
    answered = found["outcome"] <= Outcome.GONE.value
    gone = found["outcome"] == Outcome.GONE.value
    had = pages["flags"] & (Flag.FETCHED | Flag.GONE)
    if (live := answered & (had == Flag.FETCHED)).any():
        since = model.seen_at(pages[live])
        model.lifetimes.observe(pages[live], since, found["at"][live], gone[live])
    if (probed := answered & (had == Flag.GONE)).any():
        model.lifetimes.observe_probes(pages["host"][probed], ~gone[probed])


def follow(old: Records, new: Records, model: ChangeModel) -> None:
    """Teach the model what another worker found, judging by how it left the pages' rows."""
    taught = (new["revisits"] == old["revisits"] + 1) & (old["flags"] & Flag.FETCHED > 0)
    if taught.any():
        revisited, at = old[taught], new["fetched_at"][taught]
        changed, stated = new["outcomes"][taught] & 1 > 0, new["stated"][taught]
        model.observe(revisited, changed, at, np.zeros(len(at)), stated)
        old[taught] = revisited
    if new["revisits"].any():
        model.evidence.count(old, -1)
        model.evidence.count(new)


def back_off_s(pages: Records, limits: Limits, model: ChangeModel) -> Floats:
    """Return how long to leave pages whose fetch showed nothing."""
    scale_s, shortest_s = model.scale_s, limits.min_interval_s[pages["rule"]]
    longest_s = limits.max_interval_s[pages["rule"]]
    doubling = 2.0 ** np.maximum(pages["failures"].astype(int) - 1, 0)
    wait_s = np.minimum(np.maximum(shortest_s, max(scale_s / 4, 1)) * doubling, longest_s)
    probe_s = np.maximum(np.minimum(longest_s, scale_s), np.maximum(shortest_s, 1))
    probe_s = np.minimum(4 * probe_s * doubling, np.maximum(4 * longest_s, 16 * probe_s))
    probe_s *= model.lifetimes.futility(pages["host"])
    # A stock run would try a page for as long as anything links to it.
    probe_s = np.where(pages["parent"] == ORPHAN, probe_s, np.minimum(probe_s, longest_s))
    waits_s: Floats = np.where(pages["flags"] & Flag.GONE, probe_s, wait_s)
    return waits_s


def is_owed(pages: Records) -> Bools:
    """Say which pages must be fetched whatever their value."""
    owed: Bools = (pages["flags"] & Flag.FETCHED == 0) | (pages["reasons"] & OWED > 0)
    return owed


def due_at(pages: Records, limits: Limits) -> Floats:
    """Return when each page is due whatever the model says."""
    rule, flags, reasons = pages["rule"], pages["flags"], pages["reasons"] & limits.fetching
    at = np.where(pages["misses"] > 0, 0, pages["fetched_at"] + limits.longest_s(pages))
    rested_at = np.minimum(at, pages["fetched_at"] + limits.min_interval_s[rule])
    at = np.where(reasons & AT_ONCE, 0, np.where(reasons, rested_at, at))
    is_gone, is_owed = flags & Flag.GONE > 0, reasons & OWED > 0
    at = np.where(limits.revisit[rule], np.where(is_gone, 0, at), np.inf)
    at = np.where(~is_gone & (is_owed | (flags & Flag.FETCHED == 0)), 0, at)
    never = limits.blocked[rule] | (is_shelved(flags) & ~is_owed)
    due: Floats = np.where(never, np.inf, np.maximum(at, pages["retry_at"]))
    return due
