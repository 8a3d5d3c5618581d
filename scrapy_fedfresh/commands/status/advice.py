"""The advice that ``status`` gives when something is wrong."""

import json
import math
import re
import shlex
from collections.abc import Iterator
from typing import Any

from scrapy_fedfresh.change import Detection
from scrapy_fedfresh.change.volatile import VOLATILE_AFTER, VolatileFields
from scrapy_fedfresh.commands.printing import brief, counted
from scrapy_fedfresh.commands.selection import session_ids
from scrapy_fedfresh.commands.state import State
from scrapy_fedfresh.commands.status.dataset import TARGETS
from scrapy_fedfresh.commands.status.runs import on_slow_fields
from scrapy_fedfresh.dataset.keys import describe
from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.monitoring.holds import MOST_TOLD
from scrapy_fedfresh.monitoring.shortfalls import (
    CAUSES,
    HOST_RESTING,
    OVERDRAFT,
    SET_ASIDE,
    UNDELIVERED,
)
from scrapy_fedfresh.storage.schema import FRONTIER, PageRecord

_FAILING_SHARE = 0.1
_MANY_UNLINKED_STARTS = 3
_LONG_BEHIND_S = 600.0
_TARGET_SLACK = 0.01
_MISSED_RUNS = 3
_REGULAR_RUNS = 3  # two runs make a gap, but no schedule

_CURES = {
    SET_ASIDE: (
        "Give the spider back the callback that the log names, or drop them with "
        "`scrapy fedfresh forget`."
    ),
    OVERDRAFT: (
        "Each attempt may take twice as many steps as the last. If a chain of dont_filter=True or "
        "POST requests has no end, give it one. Otherwise raise FEDFRESH_BUDGET."
    ),
    HOST_RESTING: "They are tried again after the rest. If that recurs, raise DOWNLOAD_DELAY.",
}

_FIELDS, _SELECTORS = "FEDFRESH_IGNORE_FIELDS", "FEDFRESH_IGNORE"
_PATTERNS = "FEDFRESH_IGNORE_PATTERNS"
_SETTINGS = {"items": _FIELDS, "html": _SELECTORS, "xml": _SELECTORS}
_BARE_FIELD = re.compile(r"(?![Nn]one$)[\w.-]+", re.ASCII)
_RULE = "a min_interval in FEDFRESH_RULES limits what the page costs"
_TEXT = (
    "Is its text meant to change? No one part of it could be blamed. If not, FEDFRESH_SELECT "
    "narrows the comparison to the part that matters."
)
_CONTENT = f"That reads like content, so the changes are real. If need be, {_RULE}."
_WITHIN = "Only a number or a time differs, within other text. Is that noise?"
# For pages that no setting is known to quiet.
_QUESTIONS = {
    "items": f"Are its items meant to come and go? If not, have the spider skip those, or {_RULE}.",
    "links": (
        "Are its links, or the data passed with them, meant to change? If not, have the spider "
        f"skip those links or strip their tokens. {_FIELDS} also covers keys of cb_kwargs and meta."
    ),
    "html": _TEXT,
    "xml": _TEXT,
    "json": (
        "Is this JSON meant to change? If not, have the spider yield what matters as items, "
        "which FEDFRESH_DETECT=auto then compares in its place."
    ),
    "bytes": (
        "Are its bytes meant to change? If not, FEDFRESH_DETECT=auto compares items, or the text "
        f"of HTML, JSON and XML. For other files, {_RULE}."
    ),
}


def advice(status: dict[str, Any], state: State, now: float) -> list[str]:
    return [
        *_on_holds(status["holds"]),
        *_on_runs(status, state, now),
        *_on_shortfalls(status),
        *_on_budget(status, state),
        *_on_pages(status),
        *on_slow_fields(state),
        *_on_unlinked(state),
        *_on_parameters(state),
        *_on_dataset(status, state),
        *_on_targets(status),
        *_on_federation(status["federation"], status["notices"]),
    ]


def _on_runs(status: dict[str, Any], state: State, now: float) -> Iterator[str]:
    summary = state.summary
    if summary is None or status["running"]:
        return
    idle_s, stored = now - state.updated_at, FRONTIER.read(state.store)
    is_regular = stored is not None and len(stored.run_times) >= _REGULAR_RUNS
    if status["clock_behind_s"]:
        yield (
            f"The state was written {brief(-idle_s)} ahead of this clock, so its times cannot be "
            "trusted. Correct whichever clock is wrong. The next run sets those times back."
        )
    elif state.policy.continuous:
        yield f"The continuous crawl stopped {brief(idle_s)} ago. Start it again to stay fresh."
    elif is_regular and idle_s > max(_MISSED_RUNS * summary.run_gap_s, 600):
        yield (
            f"Runs came every {brief(summary.run_gap_s)}, but the last was {brief(idle_s)} ago. "
            "Check what starts them."
        )
    if status["undelivered"]:
        yield (
            f"The items of {counted(status['undelivered'], 'page')} may not have been delivered. "
            "The next run fetches them again; the last one's log says what went wrong."
        )


def _on_shortfalls(status: dict[str, Any]) -> Iterator[str]:
    # Pages may be undelivered for a moment while a crawl runs, but these have failed.
    if status["running"] and (pages := status["not_delivered"][UNDELIVERED]["pages"]):
        yield (
            f"{counted(pages, 'page')} {CAUSES[UNDELIVERED]}. They are tried again until they are "
            "delivered. Mend the error that the crawl's log shows."
        )
    for cause, cure in _CURES.items():
        if pages := status["not_delivered"][cause]["pages"]:
            yield f"{counted(pages, 'page')} {CAUSES[cause]}. {cure}"


def _on_holds(holds: list[dict[str, Any]]) -> Iterator[str]:
    for cure in dict.fromkeys(hold["advice"] for hold in holds[:MOST_TOLD]):
        yield f"Items are held. {cure}"


def _on_budget(status: dict[str, Any], state: State) -> Iterator[str]:
    budget, backlog, policy = status["budget"], status["backlog"], state.policy
    target, freshness = budget["target"], status["estimated_freshness"]
    is_short = target is not None and freshness is not None and freshness < target - _TARGET_SLACK
    is_short = is_short and budget["pace_known"]
    if policy.budget and state.summary:
        per_day = policy.budget.rate_per_s * DAY_S
        if backlog["budget_needs_s"] > max(policy.budget.period_s, 3600):
            yield (
                f"The budget needs {brief(backlog['budget_needs_s'])} for the backlog of "
                f"{counted(backlog['pages'], 'page')}. Raise FEDFRESH_BUDGET, or block what is "
                "not wanted in FEDFRESH_RULES."
            )
        if is_short and (needed := budget["target_needs_per_day"] or 0) > per_day:
            aim = "Holding" if budget["best_freshness"] >= target else "Coming closest to"
            yield (
                f"The budget is too small for the target of {_percent(target)}. {aim} it needs "
                f"about FEDFRESH_BUDGET={math.ceil(needed)}/day. Set that, or a lower target."
            )
        round_s = state.summary.resting / policy.budget.rate_per_s
        if backlog["overdue"] and 0 < policy.max_interval_s < round_s:
            yield (
                f"The budget needs {brief(round_s)} to visit every page, so it cannot keep the "
                f"maximum interval of {brief(policy.max_interval_s)}. Raise FEDFRESH_BUDGET or "
                "FEDFRESH_MAX_INTERVAL."
            )
    if is_short and (best := budget["best_freshness"]) is not None and best < target:
        fix = "Lower FEDFRESH_MIN_INTERVAL" if policy.continuous else "Run more often"
        yield (
            f"Pages change too fast for the target of {_percent(target)}: fetching all at every "
            f"chance would keep about {best:.0%} fresh on average over time. {fix}, or lower "
            "FEDFRESH_TARGET."
        )


def _on_pages(status: dict[str, Any]) -> Iterator[str]:
    # A page whose items are held counts as failing, and the hold has advice of its own.
    if status["failing"] > _FAILING_SHARE * status["pages"] and not status["holds"]:
        yield (
            f"Fetches fail for {status['failing']:,} of {counted(status['pages'], 'page')}. "
            "Look in the crawl's log for errors, a block or an expired login."
        )
    if resting := status["backing_off"]["count"]:
        yield (
            f"The crawl is leaving {counted(resting, 'host')} alone, after failures or a "
            "Retry-After. If that recurs, raise DOWNLOAD_DELAY or turn on AutoThrottle."
        )
    if capped := sum(status["left_out"].get(why, 0) for why in ("max_pages", "replaced")):
        yield f"FEDFRESH_MAX_PAGES has kept out {counted(capped, 'page')}. Raise it to have them."
    if volatile := [page for page in status["restless"] if not page["is_content"]]:
        yield (
            f"Every fetch finds a change in {counted(len(volatile), 'page')}. If that is noise, it "
            "wastes fetches and repeats items. `status --detail` shows what differs."
        )


def _on_unlinked(state: State) -> Iterator[str]:
    starts = state.summary.unlinked_starts if state.summary else 0
    if starts >= _MANY_UNLINKED_STARTS and not state.policy.retire:
        yield (
            f"The spider has stopped yielding {counted(starts, 'start URL')}, which the crawl goes "
            "on revisiting. Set FEDFRESH_UNLINKED=retire to drop them. If they differ only in a "
            "parameter that does not choose the page, name it in FEDFRESH_IGNORE_PARAMS."
        )


def _on_parameters(state: State) -> Iterator[str]:
    ignored = state.config.ignore_params
    if names := [name for name in session_ids(state).noise() if name not in ignored]:
        yield (
            f"Links come back with new values of {', '.join(names)}, and lead to the same "
            "content. If these never choose the page, save the repeats with "
            f"FEDFRESH_IGNORE_PARAMS = {json.dumps([*ignored, *names])}."
        )


def _on_dataset(status: dict[str, Any], state: State) -> Iterator[str]:
    if (dataset := status["dataset"]) is None:
        return
    options = state.config.dataset
    if options and options.key != dataset["key"]:
        yield (
            f"FEDFRESH_ITEM_KEY is {describe(options.key)}, but the dataset has "
            f"{describe(dataset['key'])}. The next crawl removes every item, and adds it again "
            "under its new key. If that is not meant, set the key back."
        )
    elif dataset["stale"] and not status["running"]:
        yield "Pages were fetched without FEDFRESH_ITEM_KEY. Run a crawl to fill the dataset."
    elif dataset["unfilled_pages"] and not status["running"]:
        yield (
            f"The dataset lacks the items of {counted(dataset['unfilled_pages'], 'page')}. "
            "The next runs fetch them, as far as FEDFRESH_BUDGET allows."
        )
    if dataset["without_key"]:
        yield (
            f"The key is missing from {counted(dataset['without_key'], 'item')}, which the dataset "
            "leaves out. The crawl's log names a page. Mend the spider or FEDFRESH_ITEM_KEY."
        )
    if dataset["conflicts"]:
        yield (
            f"Different items share a key in {counted(dataset['conflicts'], 'case')}, and the "
            "dataset has only the first. Add a field that tells them apart to FEDFRESH_ITEM_KEY."
        )


def _on_targets(status: dict[str, Any]) -> Iterator[str]:
    for name in TARGETS:
        if not (target := status["dataset"] and status["dataset"][name]):
            continue
        if target["set_aside"]:
            yield (
                f"The {name} refused {counted(target['set_aside'], 'event')} for good, and went on "
                "without. `scrapy fedfresh changes --items` has every event."
            )
        if target["problem"]:
            yield (
                f"The {name} is failing: {target['problem'].rstrip('.')}. Nothing is lost, and a "
                "crawl catches up once that is mended."
            )
        elif target["events_behind"] and not status["running"]:
            yield f"The {name} lacks {counted(target['events_behind'], 'event')}. Run a crawl."
        elif target["behind_s"] > _LONG_BEHIND_S:
            yield (
                f"The {name} is {brief(target['behind_s'])} behind. If it does not catch up, look "
                "for what makes it slow."
            )


def _on_federation(
    federation: dict[str, Any] | None, notices: dict[str, Any] | None
) -> Iterator[str]:
    """Members that pass notices may well be two, or never run at the same time."""
    if federation is None:
        return
    if federation["problem"]:
        yield f"The federation has had no round since this: {federation['problem'].rstrip('.')}."
    elif federation["waiting"] and not (notices and notices["members"]):
        yield (
            f"The federation has {federation['members']} of the {federation['members_needed']} "
            "members that a round needs. Start more, or have nodes that run from cron call "
            "`scrapy fedfresh sync` at the same time."
        )


def _percent(share: float) -> str:
    return f"{100 * share:g}%"


def volatile_pages(state: State, keys: list[int]) -> list[dict[str, Any]]:
    """Describe pages that change on every fetch. Only the user knows what is noise."""
    pages = []
    for _, detail in state.store.find(keys).values():
        record = PageRecord.unpack(detail.record)
        changes, fields = record.changes_in_a_row(), VolatileFields.unpack(record.volatile)
        if fields and changes >= VOLATILE_AFTER:
            page = {"url": detail.url, "changes_in_a_row": changes, "compared_by": fields.kind}
            differs = [{"where": x, "text": text or None} for x, text in fields.culprits.items()]
            patterns = f"{_PATTERNS}={shlex.quote(json.dumps(fields.patterns))}"
            page |= {"differs": differs, "is_content": _is_content(fields)}
            page |= _remedy(fields, state.config.detection)
            pages.append(page | {"pattern_setting": patterns if fields.patterns else None})
    return sorted(pages, key=lambda page: (page["setting"] is None, page["url"]))


def _is_content(fields: VolatileFields) -> bool:
    if fields.kind == "links":  # a list gains new pages, and tokens come as parameters
        return bool(fields.culprits) and not any("=" in url for url in fields.culprits.values())
    return fields.kind in _SETTINGS and not (fields.has_only_tickers or fields.patterns)


def _remedy(fields: VolatileFields, detection: Detection) -> dict[str, Any]:
    """Return a question for the user, and the setting that would ignore what differs, if any."""
    name, culprits = _SETTINGS.get(fields.kind), list(fields.culprits)
    if _is_content(fields):
        return {"question": _CONTENT, "setting": None}
    if name is None or not culprits:
        return {"question": _QUESTIONS[fields.kind], "setting": None}
    if not fields.has_only_tickers:
        return {"question": _WITHIN, "setting": None}
    ignored = detection.ignore_fields if name == _FIELDS else detection.ignore
    values = list(dict.fromkeys([*ignored, *fields.ignored, *culprits]))
    if set(culprits) <= set(ignored):
        question = "The settings now ignore this, so the next fetch should find the page quiet."
    else:
        question = "Is that noise? If it is a real change, such as a price, leave it. To ignore it:"
    return {"question": question, "setting": f"{name}={shlex.quote(_as_text(name, values))}"}


def _as_text(name: str, values: list[str]) -> str:
    if name == _FIELDS and all(map(_BARE_FIELD.fullmatch, values)):
        return ",".join(values)
    return values[0] if name == _SELECTORS and len(values) == 1 else json.dumps(values)
