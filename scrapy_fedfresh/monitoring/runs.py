"""What each run has cost and found, and why it saved little if so. All is counted, not modelled.

The coordinator's ``FetchTally`` notes why pages were fetched and what had changed. The crawl adds
its stats to make a ``Run``, of which each worker stores its own part.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple, Protocol

import numpy as np
from msgspec.structs import replace

from scrapy_fedfresh.errors import CorruptError
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import Outcome
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.model.columns import Records
from scrapy_fedfresh.model.estimator.trust import USEFUL_COVERAGE
from scrapy_fedfresh.storage.base import Change, Store
from scrapy_fedfresh.storage.schema import RUNS, FieldChanges, Run, Runs

MOST_RUNS = 30
RECENT_RUNS = 7
MOST_FIELD_SETS = 20
#: A run that makes over this share of a stock run's requests says why.
COSTLY = 0.5
# Fewer changes than this blame no field, and more fields than this are the item itself.
FEWEST_CHANGES, MOST_BLAMED = 8, 3

#: Why a page was fetched. The first that applies is counted, and ends "Little was saved: ...".
MOTIVES = {
    "new": "most of the pages fetched were new",
    "full": "FEDFRESH_FULL asked for every page",
    "lists": "most of the pages fetched are lists, which every run reads",
    "hints": "hints told of changes that most of the fetches did not find",
    "due": "most pages had to be fetched, as after a refresh or a change to the spider",
    "max_interval": "most pages had reached their maximum interval (FEDFRESH_MAX_INTERVAL)",
    "budget": "the run spends all that FEDFRESH_BUDGET allows",
    "no_hints": "no list, sitemap or feed has yet proved to tell which pages change",
    "target": "holding FEDFRESH_TARGET takes that many fetches, as hints miss some changes",
}
#: The motives for which the planner chooses a page, by how often it seems to change.
PLANNED = ("budget", "no_hints", "target")
CAUSES = MOTIVES | {
    "first_crawl": "a first crawl fetches every page",
    "sweep": "most pages had really changed",
    "field": "changes to {fields} are frequent, and no hint announces them",
    "failed": "most fetches failed, or their items were held",
    "other_requests": "most requests were for steps, redirects, retries, files or hints",
}

PAGE_EVENTS = ("new", "changed", "gone")
ITEM_EVENTS = ("added", "changed", "removed")

# A visit gives its page these reasons itself, in case it is killed while its items go out.
_WHILE_EMITTING = int(Reason.UNDELIVERED | Reason.RESEND)
_LOOKED = frozenset({Outcome.CHANGED, Outcome.UNCHANGED, Outcome.GONE})


class _Result(Protocol):
    key: int
    outcome: Outcome
    reused: bool
    change: Change | None
    is_of_prose: bool


class FetchTally:
    """Counts one worker's revisits, by motive and by what they found."""

    def __init__(self, frontier: Frontier) -> None:
        self.counts: Counter[str] = Counter()
        self._frontier = frontier
        self._fields: Counter[tuple[tuple[str, ...], bool]] = Counter()

    def note(self, results: Sequence[_Result]) -> None:
        """Call this before the results are recorded, while rows still say why they were fetched."""
        if not (results := [x for x in results if x.outcome in _LOOKED and not x.reused]):
            return
        frontier = self._frontier
        rows = frontier.pages.rows(result.key for result in results)
        pages, probed = frontier.pages.take(rows), frontier.pacer.probed
        slow = dict(frontier.policy.field_max_age_s)
        for row, result, motive in zip(rows.tolist(), results, self._motives(pages), strict=True):
            if motive:
                self.counts[motive] += 1
            if motive and row in probed:
                self.counts["sampled"] += 1
                self.counts["out_of_date"] += result.outcome != Outcome.UNCHANGED
            probed.discard(row)
            if result.change and motive in ("hints", *PLANNED):
                fields = tuple(sorted(set(result.change.fields).difference(slow)))
                if fields or not result.change.fields:
                    # Running text is what a page is crawled for, so it takes no blame.
                    self._fields[() if result.is_of_prose else fields, motive == "hints"] += 1
        if len(self._fields) > 100 * MOST_FIELD_SETS:
            self._fields = Counter(dict(self._fields.most_common(MOST_FIELD_SETS)))

    def changes(self) -> list[FieldChanges]:
        return [FieldChanges(*kind, n) for kind, n in self._fields.most_common(MOST_FIELD_SETS)]

    def _motives(self, pages: Records) -> list[str]:
        frontier, reasons = self._frontier, pages["reasons"]
        trust, began_at = frontier.model.trust, frontier.ancestors.began_at
        is_hinted, is_covered = reasons & Reason.HINT > 0, np.zeros(len(pages), bool)
        if trust:
            is_hinted |= trust.believes(pages)
            is_covered = trust.coverage(pages) >= USEFUL_COVERAGE
        deadlines = pages["fetched_at"] + frontier.limits.longest_s(pages)
        conditions = {
            "": pages["fetched_at"] == 0,
            "full": reasons & Reason.FULL > 0,
            "lists": reasons & Reason.LIST > 0,
            "hints": is_hinted,
            "due": reasons | _WHILE_EMITTING != _WHILE_EMITTING,
            "max_interval": deadlines <= began_at,
            "budget": np.full(len(pages), frontier.policy.target is None),
            "no_hints": ~is_covered,
        }
        return list(map(str, np.select(list(conditions.values()), list(conditions), "target")))


def with_part(stored: Runs, part: Run) -> Runs:
    """Add a worker's part of a run, in place of what it has stored before."""
    parts = [x for x in stored.parts if x.worker != part.worker] + [part]
    names = list(dict.fromkeys(x.name for x in reversed(parts)))[:MOST_RUNS][::-1]
    return Runs([x for name in names for x in parts if x.name == name])


def read_runs(store: Store) -> list[Run]:
    """Return the latest, oldest first. Nothing depends on them, so malformed ones count as none."""
    with suppress(CorruptError):
        if stored := RUNS.read(store):
            return [_joined(list(parts)) for _, parts in groupby(stored.parts, lambda x: x.name)]
    return []


def _joined(parts: list[Run]) -> Run:
    return replace(
        parts[-1],
        began_at=min(part.began_at for part in parts),
        counts=dict(sum((Counter(part.counts) for part in parts), Counter())),
        changes=[each for part in parts for each in part.changes],
    )


def stock_requests(run: Run) -> int:
    """Add what the run has spared to the requests that any run makes.

    Stored responses show each step and redirect, and rows only whether a page has any. A
    continuous crawl has no pass to count, so there it is one request for each page.
    """
    if run.continuous:
        return run.pages
    shared = max(run.count("requests") - run.count("own_requests"), 0)
    return shared + run.unvisited + max(run.count("replayed"), run.unvisited_extras)


def is_first_crawl(run: Run) -> bool:
    return run.count("new") > 0 and not run.unvisited and not any(map(run.count, list(MOTIVES)[1:]))


def recent(runs: Sequence[Run]) -> list[Run]:
    """Return the latest runs that had something to save, and were of the last one's mode."""
    alike = (x for x in runs if x.continuous == runs[-1].continuous and not x.cut_short)
    return [run for run in alike if not is_first_crawl(run)][-RECENT_RUNS:]


class Blame(NamedTuple):
    fields: tuple[str, ...]
    changes: int  # that altered no other field
    unannounced: int  # all the changes that came without a hint


def blame(runs: Sequence[Run]) -> Blame | None:
    """Find the fields behind most unannounced changes, run after run. A sale comes only once."""
    runs = recent(runs)
    changes = [each for run in runs for each in run.changes]
    lead: Counter[str] = Counter()  # of a field's unannounced changes over its announced ones
    for each in changes:
        lead.update(dict.fromkeys(each.fields, -each.pages if each.announced else each.pages))
    unannounced = sum(each.pages for each in changes if not each.announced)
    suspects = [name for name, count in lead.most_common(MOST_BLAMED) if count > 0]
    for fields in (set(suspects[: n + 1]) for n in range(len(suspects))):
        counts = [
            sum(
                x.pages
                for x in run.changes
                if not x.announced and x.fields and fields >= {*x.fields}
            )
            for run in runs
        ]
        is_steady = runs[-1].continuous or 2 * np.count_nonzero(counts) > max(len(runs), 2)
        if is_steady and sum(counts) >= FEWEST_CHANGES and 2 * sum(counts) > unannounced:
            return Blame(tuple(sorted(fields)), sum(counts), unannounced)
    return None


def cause(runs: Sequence[Run]) -> str | None:
    """Say by a key of ``CAUSES`` why the last run has saved little, if it has."""
    run = runs[-1]
    if run.continuous or run.count("requests") <= COSTLY * stock_requests(run):
        return None
    if is_first_crawl(run):
        return "first_crawl"
    if 2 * run.count("failed") > run.count("requests"):
        return "failed"
    if not (fetches := sum(run.count(motive) for motive in MOTIVES)):
        return None
    if 2 * fetches < run.count("requests") - 1:  # less robots.txt
        return "other_requests"
    planned = sum(run.count(motive) for motive in PLANNED)
    motive = max(MOTIVES, key=lambda x: (planned if x in PLANNED else run.count(x), run.count(x)))
    if motive in PLANNED and blame(runs):
        return "field"
    found = sum(each.pages for each in run.changes)
    if motive in ("hints", *PLANNED) and 2 * found > planned + run.count("hints"):
        return "sweep"
    return motive


def describe(runs: Sequence[Run], *, is_part: bool = False) -> list[str]:
    """Put the last run into sentences. One worker's part cannot be set against a stock run."""
    run, stock = runs[-1], stock_requests(runs[-1])
    cost = _counted(run.count("requests"), "request")
    if is_part:
        cost += " by this worker"
    elif run.continuous:
        cost += f" since the crawl began, where each stock run makes at least {stock:,}"
    elif run.cut_short:
        cost += " before the run was cut short"
    elif stock:
        cost += f" against about {stock:,} for a stock run ({run.count('requests') / stock:.0%})"
    found = "Pages: " + ", ".join(f"{run.count(x):,} {x}" for x in PAGE_EVENTS)
    found += f", with {_counted(run.count('items_emitted'), 'item')} emitted."
    if run.has_key:
        found = "Items: " + ", ".join(f"{run.count(f'items_{x}'):,} {x}" for x in ITEM_EVENTS) + "."
    sentences = [f"{cost}.", found, describe_sample(run.count("sampled"), run.count("out_of_date"))]
    if not (is_part or run.cut_short) and (why := cause(runs)):
        blamed = blame(runs)
        fields = " and ".join(map(ascii, blamed.fields if blamed else ()))
        sentences.append(f"Little was saved: {CAUSES[why].format(fields=fields)}.")
    return sentences


def describe_sample(sampled: int, out_of_date: int) -> str:
    if not sampled:
        return "No page was sampled at random."
    verb = "was" if out_of_date == 1 else "were"
    return f"Of {_counted(sampled, 'page')} sampled at random, {out_of_date:,} {verb} out of date."


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
