"""What the user asked of the schedule."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from scrapy_fedfresh.frontier.field_ages import FieldAges
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.graph.reasons import NEEDS_FETCH
from scrapy_fedfresh.model.columns import Floats, Records

Discovery = Literal["breadth", "depth", "popularity", "authority", "topic", "genetic"]


@dataclass(frozen=True)
class Budget:
    """So many requests in each period."""

    requests: float
    period_s: float

    @property
    def rate_per_s(self) -> float:
        return self.requests / self.period_s


@dataclass(frozen=True)
class Rule:
    """Limits for the pages whose URL matches. None leaves the policy's own limit."""

    match: re.Pattern[str]
    importance: float = 1.0
    min_interval_s: float | None = None
    max_interval_s: float | None = None
    revisit: bool = True
    block: bool = False
    linker_importance: float = 1.0  # a factor for the pages that link to a blocked one
    always: bool = False  # the pages are context pages
    validators: bool | None = None


@dataclass(frozen=True)
class Policy:
    """The scheduling settings. At least one of ``budget`` and ``target`` is set."""

    continuous: bool = False
    budget: Budget | None = None
    target: float | None = 0.95
    alpha: float = 1.0
    beta: float = 0.0
    reinforce: bool = False
    min_interval_s: float = 60.0
    max_interval_s: float = 90 * 86_400.0
    field_max_age_s: tuple[tuple[str, float], ...] = ()  # by the field's name
    rules: tuple[Rule, ...] = ()
    full: bool = False
    discovery: Discovery = "popularity"
    topical: bool = False
    patience: int = 3
    max_pages: int | None = None
    max_removed: float = 0.5  # the share of a host's items that may come to harm at once
    hold_for_s: float | None = None
    retire: bool = False  # unlinked pages count as gone
    retire_archive: bool = False  # and so do those that an earlier default has kept
    whole: bool = False  # pages that are not fetched are reused, rather than carried over
    snapshot: bool = False  # a run passes on every current item
    auto_hints: bool = True  # cards, sitemaps and feeds are used without being named

    def retires(self, flags: Any) -> Any:
        """Say which pages, by their flags, count as gone for want of a link."""
        spared = Flag.KEPT if self.retire_archive else Flag.KEPT | Flag.ARCHIVED
        return self.retire & (flags & (Flag.UNLINKED | spared) == Flag.UNLINKED)

    def blocking(self, url: str) -> Rule | None:
        """Return the rule that blocks a URL, if one does."""
        number = self.rule_number(url)
        return self.rules[number - 1] if number and self.rules[number - 1].block else None

    def rule_number(self, url: str) -> int:
        """Return 1 for the first rule and so on, or 0 if none matches."""
        return next((n for n, rule in enumerate(self.rules, 1) if rule.match.search(url)), 0)


class Limits:
    """The rules as arrays, to be indexed by each page's rule number."""

    def __init__(self, policy: Policy) -> None:
        rules = policy.rules
        self.topical = policy.topical
        #: The reasons that make a page due. A whole run meets the others by a reuse.
        self.fetching = NEEDS_FETCH if policy.whole and not policy.continuous else 0xFFFF
        self.importance = np.array([1.0, *(rule.importance for rule in rules)])
        self.revisit = np.array([True, *(rule.revisit and not rule.block for rule in rules)])
        self.always = np.array([False, *(rule.always for rule in rules)])
        self.blocked = np.array([False, *(rule.block for rule in rules)])
        self.min_interval_s = _or_default(policy.min_interval_s, [r.min_interval_s for r in rules])
        self.max_interval_s = _or_default(policy.max_interval_s, [r.max_interval_s for r in rules])
        self.field_ages = FieldAges(policy.field_max_age_s)
        #: The expected time until the next single run.
        self.run_gap_s = 0.0

    def longest_s(self, pages: Records) -> Floats:
        """Return the time after a fetch at which each page is due, however fresh it seems."""
        longest_s: Floats = self.max_interval_s[pages["rule"]]
        if not self.field_ages:
            return longest_s
        # A field must not grow too old before the next run, which may come a little early or late.
        age_s = self.field_ages.of(pages["field_age"]) - 0.9 * self.run_gap_s
        age_s = np.maximum(age_s, self.min_interval_s[pages["rule"]])
        return np.where(pages["flags"] & Flag.HAS_ITEMS, np.minimum(longest_s, age_s), longest_s)


def _or_default(default: float, values: list[float | None]) -> Floats:
    return np.array([default, *(default if value is None else value for value in values)], float)
