"""``status`` in plain sentences that fit one screen. ``table.py`` has the detail."""

import re
import textwrap
from collections.abc import Iterator
from typing import Any

from scrapy_fedfresh.commands.printing import brief, counted, plain, relative
from scrapy_fedfresh.commands.status.dataset import TARGETS
from scrapy_fedfresh.commands.status.notices import describe_notices
from scrapy_fedfresh.dates import parse_time
from scrapy_fedfresh.monitoring.runs import describe_sample

LINES, COLUMNS = 24, 100
MOST_HOLDS = 2
_PERIODS = {1: "second", 60: "minute", 3600: "hour", 86_400: "day", 604_800: "week"}
_COMMAND = re.compile("`[^`]*`")


def summary_lines(status: dict[str, Any], now: float) -> list[str]:
    lines = [line for text in _state(status, now) for line in _wrapped(text)]
    for title, sentences in _runs(status):
        lines += ["", title, *(line for text in sentences for line in _wrapped(text, "  "))]
    return lines


def print_screen(status: dict[str, Any], now: float) -> None:
    lines = summary_lines(status, now)
    notes = [f"Held: {hold['text']}" for hold in status["holds"][:MOST_HOLDS]] + status["advice"]
    lines += ["", "Advice"] if notes else []
    shown = 0
    for wrapped in (_wrapped(note, "- ") for note in notes):
        if shown and len(lines) + len(wrapped) + 2 > LINES:
            break
        lines, shown = lines + wrapped, shown + 1
    rest = len(notes) - shown
    more = f"{counted(rest, 'more piece')} of advice, and " if rest else ""
    print(*lines, "", f"Add --detail for {more}hints, hosts and the other figures.", sep="\n")


def _wrapped(text: str, indent: str = "") -> list[str]:
    """Break no command, URL or setting, so that each can be copied."""
    joined = _COMMAND.sub(lambda found: found[0].replace(" ", "\0"), plain(text))
    lines = textwrap.wrap(
        joined,
        COLUMNS,
        initial_indent=indent,
        subsequent_indent=" " * len(indent),
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace("\0", " ") for line in lines]


def _state(status: dict[str, Any], now: float) -> Iterator[str]:
    dataset, budget = status["dataset"] or {}, status["budget"]
    crawl = "has not been crawled yet"
    if status["running"]:
        crawl = "is being crawled now"
    elif status["clock_behind_s"]:
        crawl = "was last crawled by a clock that is ahead of this one"
    elif status["updated"]:
        crawl = f"was last crawled {relative(parse_time(status['updated']), now)}"
    size = counted(status["pages"] - status["gone"], "page")
    size += f" and {counted(dataset['items'], 'item')}" if dataset else ""
    failing = "failing or held" if status["holds"] else "failing"
    troubles = {"not fetched yet": status["unfetched"], failing: status["failing"]}
    yield " ".join(
        [f"{status['state']} {crawl}. It has {size}."]
        + [f"Pages {trouble}: {count:,}." for trouble, count in troubles.items() if count]
    )
    if (freshness := status["estimated_freshness"]) is not None:
        text = f"By estimate, {freshness:.1%} of what is stored is up to date now."
        if budget["target"] is not None:
            text += f" The target is {100 * budget['target']:g}% on average."
        yield text
    if budget["requests"] is not None:
        period = _PERIODS.get(budget["period_s"]) or brief(budget["period_s"])
        left = f"{budget['balance'] // 1:,.0f}" if budget["balance"] >= 0 else "none"
        yield f"The budget is {budget['requests']:,.10g} requests per {period}, with {left} left."
    if notices := status["notices"]:
        yield describe_notices(notices)
    if targets := [(name, dataset[name]) for name in TARGETS if dataset.get(name)]:
        yield " ".join(f"The {name} is {_progress(x)}." for name, x in targets)


def _progress(target: dict[str, Any]) -> str:
    text = "up to date"
    if behind := target["events_behind"]:
        text = f"{counted(behind, 'event')} behind, for {brief(target['behind_s'])}"
    if not (target["refused"] or target["problem"]):
        return text
    trouble = "refusing events" if target["refused"] else "failing"
    return f"{text}, and {trouble}" if behind else trouble


def _runs(status: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    if not status["runs"]:
        return
    last, recent = status["runs"][-1], status["recent_runs"]
    yield "The latest crawl" if last["continuous"] else "The last run", last["text"]
    if recent and recent["runs"] > 1 and (stock := recent["stock_requests"]):
        cost = f"They made {recent['requests'] / stock:.0%} of the requests of stock runs."
        sample = describe_sample(recent["sampled"], recent["out_of_date"])
        yield f"{recent['runs']} recent runs", [f"{cost} {sample}"]
