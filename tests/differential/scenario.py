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
    "crawl_spider": {"json", "arguments", "post_pagination", "merged_pages"},
    "arguments": {"related", "own_download"},
    "in_place_lists": {"related"},
    "related": {"ranking_middleware"},
}
LOGINS = {"token_attribute", "token_handed_down", "session_cookie"}

#: What may befall any one day.
FAULTS = ("some_500", "all_404", "captcha", "pipeline", "stopped")
OUTAGES = ("all_404", "captcha", "all_403")
#: The site answers, but with less than it has.
DAMAGE = ("login_wall", "blanked", "cut_lists")
SITE_FAULTS = ("some_500", *OUTAGES, *DAMAGE)
#: What may begin a spell of broken days.
BROKEN = (*OUTAGES, *DAMAGE, "lost_state")
SPELL_CHANCE, SPELL_DAYS = 0.3, (1, 1, 2, 4)
#: What a crawl may meet that has lost its state.
AFTER_LOSS = (None, "all_403", "cut_lists")
#: So many products are enough for most damage to call for a hold.
LEAST_TO_BREAK = 16
#: The fault of a day whose edits were held, until that is approved and the day is crawled again.
HELD = "held"
#: The chance of each way in which a spider's state spans pages. Only a whole run serves these.
SPANNING = {
    "seen_set": 0.4,  # each price is yielded once, by whichever product has it first
    "count_on_last_page": 0.3,
    "total_at_end": 0.4,  # from a request that the spider sends when it is idle
    "ranking_middleware": 0.4,
    "merged_pages": 0.4,  # a product's page and its reviews give one item, when both have come
}
#: Fields that a product's item takes from the spider, where another page has left them.
FROM_OTHER_PAGES = {"attribute", "in_place_home", "in_place_lists"}

#: The chance of each way to run the add-on. What none of them sets is left at its default.
OPTIONS = {
    "key": 0.75,
    "mirror": 0.4,
    "snapshot": 0.2,
    "all_due": 0.3,
    "few_due": 0.35,  # some products are due on every run, and the others on none
    "keep": 0.1,
    "continuous": 0.2,
    "redis": 0.35,
    "workers": 0.4,
    "shards": 0.4,
    "whole_run": 0.5,
    "carry_over": 0.2,
    "catch_up": 0.25,  # a last run with every page due
    "full": 0.25,  # a last run with FEDFRESH_FULL
}
#: An option is left out if the scenario lacks the one that it needs, or has one that it yields to.
NEEDS = {"mirror": "key", "workers": "redis", "shards": "redis", "whole_run": "redis"}
YIELDS_TO = {
    "continuous": {"snapshot"},
    "few_due": {"all_due", "continuous"},
    "keep": {"all_due", "continuous", "snapshot"},
    "carry_over": {"redis", "snapshot"},
    "catch_up": {"all_due"},
}
FEW_DUE = [r"/product/\d*[147]\b", r"/product/\d*[258]\b", r"/product/1\b"]
NAMES = {name for _, group in PATTERNS for name in group} | {*SPANNING, *FAULTS, *BROKEN, *OPTIONS}


@dataclass(frozen=True)
class Day:
    number: int
    shop: Shop
    edits: list[str]
    fault: str | None
    loses_state: bool = False  # before its crawl

    @property
    def troubles(self):
        return ["lost_state"] * self.loses_state + [self.fault] * bool(self.fault)


@dataclass(frozen=True)
class Scenario:
    seed: int
    patterns: frozenset[str]
    page_size: int
    stop_after: int  # responses, in a crawl that is stopped early
    days: list[Day]
    options: frozenset[str]

    @classmethod
    def draw(cls, seed, drop=frozenset(), add=frozenset()):
        """Leave out the patterns, faults and options in *drop*, and take the options in *add*.

        With "broken" in *add*, there is sure to be a spell of broken days.
        """
        rng = Random(seed)
        patterns = _draw_patterns(rng) - drop
        page_size, stop_after = rng.randint(2, 6), rng.randint(1, 10)
        spell = _draw_spell(Random(f"spell {seed}"), drop, is_sure="broken" in add)
        days = _draw_days(rng, drop, LEAST_TO_BREAK if spell else 0)
        if spell:
            days = _with_spell(days, spell, rng)
            add |= {"key", "mirror"} if any(x.loses_state for x in days) else {"mirror"} - drop
        rng = Random(f"options {seed}")
        options = _compatible(_draw(OPTIONS, rng) - drop | add - {"broken"})
        if "workers" in options:  # each of them would send the POST, and emit its items
            patterns -= {"post_start"}
        if "continuous" in options:
            patterns -= FROM_OTHER_PAGES
        elif _is_whole(options) and "key" in options and not options & {"workers", "keep"}:
            patterns |= _draw(SPANNING, rng) - drop - _ruled_out(patterns)
        return cls(seed, patterns, page_size, stop_after, days, options)

    @property
    def is_whole(self):
        """Whether each day's crawl passes every page through the spider."""
        return _is_whole(self.options)

    @property
    def workers(self):
        return 2 + (self.seed % 4 == 0) if "workers" in self.options else 1

    @property
    def always_due(self):
        """The pattern of the products' URLs that "few_due" has fetched on every run."""
        return FEW_DUE[self.seed % len(FEW_DUE)]

    def __str__(self):
        faults = [f"{name}@{day.number}" for day in self.days for name in day.troubles]
        return " ".join([*sorted(self.options), "/", *sorted(self.patterns), *faults])


def _is_whole(options):
    if options & {"continuous", "carry_over"}:
        return False
    return "redis" not in options or bool(options & {"whole_run", "snapshot"})


def _draw(chances, rng):
    return {name for name, chance in chances.items() if rng.random() < chance}


def _draw_patterns(rng):
    patterns = {rng.choice(group) for chance, group in PATTERNS if rng.random() < chance}
    for pattern, excluded in EXCLUDES.items():
        if pattern in patterns:
            patterns -= excluded
    return frozenset(patterns if patterns & LOGINS else patterns - {"login_form"})


def _ruled_out(patterns):
    return {name for pattern in patterns for name in EXCLUDES.get(pattern, ())}


def _compatible(options):
    options = {name for name in options if NEEDS.get(name, name) in options}
    for name, others in YIELDS_TO.items():
        if options & others:
            options.discard(name)
    return frozenset(options)


def _draw_spell(rng, drop, *, is_sure):
    """Return for each of some broken days its fault, and whether the state is lost."""
    is_drawn, names = rng.random() < SPELL_CHANCE, [x for x in BROKEN if x not in drop]
    if not (names and (is_drawn or is_sure)):
        return []
    name, length = rng.choice(names), rng.choice(SPELL_DAYS)
    if name != "lost_state":
        return [(name, False)] * length
    fault = rng.choice([x for x in AFTER_LOSS if x not in drop])
    return [(fault, number == 0) for number in range(length if fault else 1)]


def _with_spell(days, spell, rng):
    """Put broken days between two good ones."""
    last = rng.choice([day for day in days[:-1] if not day.fault])
    first, *rest = days[last.number + 1 :]
    broken = [Day(0, last.shop, [], *troubles) for troubles in spell]
    days = [*days[: last.number + 1], *broken, replace(first, fault=None), *rest[:1]]
    days[-1] = replace(days[-1], fault=None)
    return [replace(day, number=number) for number, day in enumerate(days)]


def _draw_days(rng, drop, least_products):
    shop, days, fault = Shop.draw(rng, least_products), [], None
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
