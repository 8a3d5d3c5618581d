"""When one page will be fetched next, and why then."""

import math
from dataclasses import dataclass

import numpy as np

from scrapy_fedfresh.frontier import outcomes
from scrapy_fedfresh.frontier.price import Market
from scrapy_fedfresh.frontier.scoring import Scorer
from scrapy_fedfresh.graph.pages import START, Flag
from scrapy_fedfresh.graph.reasons import OWED, TERMS, Reason, first_of
from scrapy_fedfresh.model.columns import Hint, Records
from scrapy_fedfresh.monitoring.page_hints import PageHints

_TOLD = "another member has told of a change in it"


@dataclass(frozen=True)
class NextVisit:
    at: float  # perhaps in the past, and infinite for never
    reason: str


def next_visit(
    scorer: Scorer, pages: Records, hints: PageHints, price_s: float, now: float, *, is_list: bool
) -> NextVisit:
    """Foretell the next visit to the one page in ``pages``, if the price of a fetch holds."""
    (page,), limits = pages, scorer.limits
    due_at = float(outcomes.due_at(pages, limits)[0])
    is_start = page["parent"] == START and not page["flags"] & Flag.UNLINKED
    may_revisit = limits.revisit[page["rule"]] and not scorer.policy.continuous
    if is_start and page["failures"] and may_revisit:
        return NextVisit(
            now, "it is a start page, which every run tries, though it fails or is gone"
        )
    if reason := _fixed_reason(scorer, page, hints, due_at):
        return NextVisit(due_at, reason)
    rule, fetched_at = pages["rule"], float(page["fetched_at"])
    rested_at = fetched_at + float(limits.min_interval_s[rule][0])
    is_context = page["flags"] & (Flag.CONTEXT | Flag.ALWAYS) or limits.always[page["rule"]]
    if is_context and not page["flags"] & Flag.UNLINKED:
        return NextVisit(now, TERMS[Reason.SESSION].says)
    if is_start and page["outlinks"] and not scorer.policy.continuous:
        return NextVisit(now, "it is a start page with links, which every run fetches")
    if page["hint"] & Hint.SOURCE:
        return NextVisit(rested_at, "it gives hints, and is read at the pace of the pages it names")
    if is_start and page["flags"] & (Flag.STEPS | Flag.IN_MEMORY):
        return NextVisit(now, "it is a start page with steps, such as a login, which runs first")
    if is_list and may_revisit:
        return NextVisit(rested_at, TERMS[Reason.LIST].says)
    if (plan := hints.as_list) and plan.polled and plan.due_at < due_at:
        pace = ", and less often than others since it rarely has news" * plan.quiet
        return NextVisit(plan.due_at, f"it is a list, which is read for its cards{pace}")
    if due_at <= now:
        return NextVisit(due_at, "it has reached its maximum interval")
    if hints.told and hints.told.is_believed:
        return NextVisit(min(rested_at, due_at), f"{_TOLD}, so it is among the first to be fetched")
    return _by_worth(scorer, pages, price_s, now)


def _by_worth(scorer: Scorer, pages: Records, price_s: float, now: float) -> NextVisit:
    (page,), limits = pages, scorer.limits
    due_at, fetched_at = float(outcomes.due_at(pages, limits)[0]), float(page["fetched_at"])
    rested_at = fetched_at + float(limits.min_interval_s[page["rule"]])
    scores = scorer.score(pages, now)
    market = Market(
        scores.rate_per_s, scorer.importance(pages), np.zeros(1), np.full(1, math.inf), 1
    )
    worth_at = fetched_at + float(market.intervals_s(price_s)[0])
    if worth_at >= due_at:
        too_fast = scores.rate_per_s[0] * scorer.model.scale_s > 1
        why = "changes too often to be kept fresh" if too_fast else "is unlikely to change"
        return NextVisit(due_at, f"it {why}, so it waits for its maximum interval")
    vouched_s = float(scorer.model.trust.notices.silent_s(pages)[0])
    if vouched_s and worth_at + vouched_s > rested_at:
        at = min(worth_at + vouched_s, due_at)
        return NextVisit(at, "other members have found it unchanged, which puts its fetch off")
    if worth_at <= rested_at:
        return NextVisit(rested_at, "it is worth a fetch as soon as its minimum interval allows")
    if page["hint"] & Hint.VOUCHED and scorer.model.trust.weigh(pages)[0][0] < 0.5:
        teller = "card" if page["channel"] else "sitemap or listing"
        return NextVisit(worth_at, f"its {teller} shows no change; a hint would bring it forward")
    return NextVisit(worth_at, "a fetch then buys as much freshness as one of any other page")


def _fixed_reason(scorer: Scorer, page: Records, hints: PageHints, due_at: float) -> str | None:
    """Return what settles the time of the next visit, whatever the model says."""
    flags = int(page["flags"])
    is_owed, reason = page["reasons"] & OWED, first_of(int(page["reasons"]))
    is_gone, is_unlinked = flags & Flag.GONE and not is_owed, flags & Flag.UNLINKED
    reasons = (
        (scorer.limits.blocked[page["rule"]], "a rule in FEDFRESH_RULES blocks it"),
        (
            is_gone and is_unlinked,
            "it is gone and unlinked, so only a new link would bring it back",
        ),
        (flags & Flag.SHELVED and not is_owed, "it is an unlinked list, which is not read again"),
        (due_at == math.inf, "a rule in FEDFRESH_RULES turns its revisits off"),
        (is_gone, "it is gone, and is probed only rarely"),
        (page["misses"], "it was missing or had lost its items, and is to be checked once more"),
        (page["failures"], f"its last {page['failures']} fetches failed, so it is backing off"),
        (not flags & (Flag.FETCHED | Flag.GONE), "it is new, and waits for its first fetch"),
        (reason is Reason.HINT and page["hint"] & Hint.LEFT, "it has left its sitemap"),
        (reason is Reason.HINT and hints.news, hints.news),
        (reason is Reason.HINT and page["alarm"], _TOLD),
        (reason, reason and TERMS[reason].says),
    )
    return next((str(says) for holds, says in reasons if holds), None)
