"""All that a seed decides: the patterns of the site and the spider, the edits and the faults."""

from copy import deepcopy
from dataclasses import dataclass, replace
from random import Random

from tests.differential.shop import EDITS, SIMPLE_EDITS, Shop, edit

#: The chance of each group, and its patterns. A scenario has at most one of a group.
PATTERNS = [
    # The site
    (0.85, ["etag", "etag", "last_modified"]),
    (0.25, ["json"]),
    (0.3, ["nested"]),  # departments stand between the front page and the lists
    (0.5, ["by_price", "newest_first"]),
    (0.3, ["empty_lists"]),  # a list's pages past the last answer 200
    (0.35, ["related"]),
    (0.3, ["tracking"]),  # each answer sets a new cookie, and the spider counts pages
    (0.3, ["currency_page", "currency_redirect"]),
    (0.3, ["token_attribute", "token_handed_down", "session_cookie"]),
    (0.5, ["login_form"]),  # a login begins with a GET
    # The spider
    (0.2, ["crawl_spider"]),
    (0.35, ["arguments"]),  # the price comes in cb_kwargs, and the list's title in meta
    (0.2, ["attribute"]),
    (0.25, ["in_place_home", "in_place_lists"]),
    (0.2, ["post_start"]),
    (0.2, ["post_pagination"]),
    (0.15, ["languages"]),
    (0.25, ["errback"]),
    (0.2, ["handled_by_meta", "handled_by_spider"]),
    (0.15, ["own_download"]),
    (0.3, ["list_items"]),
    (0.3, ["url_field"]),
]
#: What a pattern rules out, because a stock run would race or the two cannot be combined.
EXCLUDES = {
    "crawl_spider": {"json", "arguments", "post_pagination"},
    "arguments": {"related", "own_download"},
    "in_place_lists": {"related"},
}
LOGINS = {"token_attribute", "token_handed_down", "session_cookie"}

OUTAGES = ("all_404", "denied")
SITE_FAULTS = ("some_500", *OUTAGES)
FAULTS = (*SITE_FAULTS, "pipeline", "stopped")
#: The chance of each of the add-on's options. A mirror needs a key.
#: With "few_due", unless all pages are due, only those whose URLs end in certain ways ever are.
OPTIONS = {"key": 0.7, "mirror": 0.5, "snapshot": 0.3, "few_due": 0.6}
NAMES = {name for _, group in PATTERNS for name in group} | {*FAULTS, *OPTIONS}


@dataclass(frozen=True)
class Day:
    number: int
    shop: Shop
    edits: list[str]
    fault: str | None


@dataclass(frozen=True)
class Scenario:
    seed: int
    patterns: frozenset[str]
    page_size: int
    stop_after: int  # responses, in a crawl that is stopped early
    days: list[Day]
    all_due: bool  # with FEDFRESH_UNLINKED=retire. Otherwise the add-on has its defaults
    store: str
    options: frozenset[str]

    @classmethod
    def draw(cls, seed, drop=frozenset()):
        """Leaving out the patterns, faults and options in *drop* changes nothing else."""
        rng = Random(seed)
        scenario = cls(
            seed,
            _draw_patterns(rng) - drop,
            page_size=rng.randint(2, 6),
            stop_after=rng.randint(1, 10),
            days=_draw_days(rng, drop),
            all_due=rng.random() < 0.8,
            store="redis" if rng.random() < 0.25 else "sqlite",
            options=_draw_options(Random(f"options {seed}"), drop),
        )
        return (
            replace(scenario, options=scenario.options - {"few_due"})
            if scenario.all_due
            else scenario
        )

    def __str__(self):
        faults = [f"{day.fault}@{day.number}" for day in self.days if day.fault]
        mode = "all_due" if self.all_due else "defaults"
        return " ".join([self.store, mode, *sorted(self.options), *sorted(self.patterns), *faults])


def _draw_patterns(rng):
    patterns = {rng.choice(group) for chance, group in PATTERNS if rng.random() < chance}
    for pattern, excluded in EXCLUDES.items():
        if pattern in patterns:
            patterns -= excluded
    return frozenset(patterns if patterns & LOGINS else patterns - {"login_form"})


def _draw_options(rng, drop):
    options = {name for name, chance in OPTIONS.items() if rng.random() < chance} - drop
    return frozenset(options if "key" in options else options - {"mirror"})


def _draw_days(rng, drop):
    shop, days, fault = Shop.draw(rng), [], None
    count = rng.randint(4, 5)
    for number in range(count):
        # A clean day follows each fault.
        may_fail = fault is None and number < count - 1
        fault = rng.choice(FAULTS) if may_fail and rng.random() < 0.2 else None
        shop = deepcopy(shop)
        if number == 0 or rng.random() < 0.25:
            edits = []
        elif fault in SITE_FAULTS:
            edits = edit(shop, rng, SIMPLE_EDITS, 1)
        else:
            edits = edit(shop, rng, EDITS, rng.randint(1, 4))
        days.append(Day(number, shop, edits, None if fault in drop else fault))
    return days
