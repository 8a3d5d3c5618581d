"""``status --detail``: the summary of ``screen.py``, and then what that leaves out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from scrapy_fedfresh.commands.printing import brief, counted, plain, print_table, when
from scrapy_fedfresh.commands.status.dataset import TARGETS
from scrapy_fedfresh.commands.status.hints import describe_saving, host_rows
from scrapy_fedfresh.commands.status.notices import traffic_rows
from scrapy_fedfresh.commands.status.screen import summary_lines
from scrapy_fedfresh.dataset.keys import describe
from scrapy_fedfresh.model.estimator.trust import USEFUL_COVERAGE
from scrapy_fedfresh.monitoring.holds import MOST_TOLD
from scrapy_fedfresh.monitoring.left_out import REASONS
from scrapy_fedfresh.monitoring.shortfalls import CAUSES
from scrapy_fedfresh.monitoring.summary import MOST_VOLATILE

_MOST_CAUSES = 10
_PAGES_PER_CAUSE = 3


def print_status(status: dict[str, Any], now: float) -> None:
    print(*summary_lines(status, now), "", sep="\n")
    print_table([*_crawl(status), *_spending(status), *_federation(status, now)])
    if dataset := status["dataset"]:
        _section("Dataset", list(_dataset(dataset)))
    _section(
        f"Holds: {len(status['holds']):,}",
        [(f"Since {when(x['since'], now)}: {x['text']}",) for x in status["holds"][:MOST_TOLD]],
    )
    _section("Not delivered", list(_shortfalls(status["not_delivered"])))
    _section(
        "Left out",
        [(f"{count:,}", REASONS.get(why, why)) for why, count in status["left_out"].items()],
    )
    resting, hints, validators = status["backing_off"], status["hints"], status["validators"]
    _section(
        f"Hosts in back-off: {resting['count']:,}",
        [(host["host"], f"until {when(host['until'], now)}") for host in resting["hosts"]],
    )
    _print_hints(hints)
    if notices := status["notices"]:
        _section("Notices", list(traffic_rows(notices)))
    _section(
        "Validators (ETag and Last-Modified)" + _answers(status["runs"]),
        [(host["host"], _validator_trust(host, now)) for host in validators["hosts"]],
    )
    _print_volatile(status["restless"])
    _section("Advice", [(f"- {text}",) for text in status["advice"]])


def _section(title: str, rows: Sequence[Sequence[str]]) -> None:
    if rows:
        print(f"\n{title}")
        print_table(rows, indent="  ")


def _crawl(status: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Crawl", f"{'running' if status['running'] else 'not running'}, mode {status['mode']}"
    yield "Known pages", f"{status['pages']:,}"
    for name in ("failing", "gone", "undelivered", "unlinked", "context_pages"):
        yield f"  {name.removesuffix('_pages')}", f"{status[name]:,}"


def _shortfalls(shortfalls: dict[str, Any]) -> Iterator[tuple[str]]:
    for cause, lost in shortfalls.items():
        if lost["pages"]:
            yield (f"{counted(lost['pages'], 'page')} {CAUSES[cause]}",)
            yield from ((f"  {url}",) for url in lost["urls"])


def _spending(status: dict[str, Any]) -> Iterator[tuple[str, str]]:
    budget, backlog = status["budget"], status["backlog"]
    yield (
        "Requests sent",
        f"{budget['spent_last_hour']:,} in the last hour, {budget['spent_last_day']:,} in 24 hours",
    )
    needs_s = backlog["budget_needs_s"]
    cost = f", for which the budget needs {brief(needs_s)}" if needs_s else ""
    yield "Backlog", counted(backlog["pages"], "page") + cost
    yield "  not fetched yet", f"{backlog['unfetched']:,}"
    yield "  due", f"{backlog['due']:,}"
    yield "  overdue", f"{backlog['overdue']:,}"


def _federation(status: dict[str, Any], now: float) -> Iterator[tuple[str, str]]:
    if federation := status["federation"]:
        members = "no crawl has joined it yet"
        if federation["members"] is not None:
            members = f"{counted(federation['members'], 'member')} seen"
        if federation["waiting"]:
            members += f", waiting for {federation['members_needed']}"
        yield "Federation", f"{federation['name']}, {members}"
        if abort := federation["last_abort"]:
            yield "  last abort", f"{when(abort['time'], now)}: {abort['reason']}"
    if (model := status["model"])["round"]:
        use = "in use" if model["in_use"] else "not in use here"
        yield "Federated model", f"round {model['round']}, {model['digest']}, {use}"
    elif federation:
        yield "Federated model", "none yet"


def _dataset(dataset: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Key", describe(dataset["key"])
    yield "Removals that wait", f"{dataset['removals_waiting']:,}"
    for name in TARGETS:
        for example in dataset[name]["set_aside_examples"] if dataset[name] else ():
            yield f"Set aside by the {name}", example


def _print_hints(hints: dict[str, Any]) -> None:
    if hints["by_host"]:
        print(f"\nHints save {describe_saving(hints['saved'])}")
    for host in hints["by_host"]:
        _section(f"Hints on {plain(host['host'])}", list(host_rows(host)))
    _section(
        "Dates and versions that sitemaps, feeds and listings give",
        [(host["host"], _hint_trust(host)) for host in hints["hosts"]],
    )
    _section(
        f"Sitemaps and feeds that were dropped: {hints['sources']['dropped']:,}",
        [(source["url"], source["reason"]) for source in hints["dropped"]],
    )


def _hint_trust(host: dict[str, Any]) -> str:
    """They can fail in two ways, and a host's may do well in one and badly in the other."""
    if not host["believed"]:
        verdict = "ignored: they mostly move while their pages stay the same"
    elif 1 - host["missed"] < USEFUL_COVERAGE:
        verdict = "not relied on: most changes come without one moving"
    else:
        verdict = f"relied on: they show about {1 - host['missed']:.0%} of changes"
    return f"{verdict} ({max(host['checked'], 1):.0f} checked)"


def _answers(runs: list[dict[str, Any]]) -> str:
    answers = counted(sum(run["not_modified"] for run in runs), "answer")
    return f": {answers} of 304 Not Modified in the last {counted(len(runs), 'run')}" * bool(runs)


def _validator_trust(host: dict[str, Any], now: float) -> str:
    if not host["honest"]:
        return f"they hid a change, and are not sent until {when(host['distrusted_until'], now)}"
    return "they have not been seen to hide a change"


def _print_volatile(pages: list[dict[str, Any]]) -> None:
    """Pages with the same remedy are shown together, as one template is often behind them all."""
    if not pages:
        return
    more = " or more" if len(pages) >= MOST_VOLATILE else ""
    print(f"\nPages that change on every fetch: {len(pages)}{more}")
    causes = defaultdict(list)
    for page in pages:
        causes[page["question"], page["setting"], page["pattern_setting"]].append(page)
    ranked = sorted(causes.items(), key=lambda cause: -len(cause[1]))
    for number, ((question, setting, patterns), alike) in enumerate(ranked[:_MOST_CAUSES]):
        print("\n" * bool(number), end="")
        for page in alike[:_PAGES_PER_CAUSE]:
            print(f"  {plain(page['url'])}")
            for part in page["differs"]:
                sample = f'"{part["text"]}" in ' if part["text"] else ""
                what = "the field " if page["compared_by"] == "items" else sample
                key = "the key " if page["compared_by"] == "json" and part["where"] else ""
                print(plain(f"    differs: {what}{key}{part['where'] or 'the document'}"))
        if len(alike) > _PAGES_PER_CAUSE:
            print(f"  and {len(alike) - _PAGES_PER_CAUSE} more like them")
        print(f"  {question}" + (f"\n    {plain(setting)}" if setting else ""))
        if patterns:
            print(f"  To ignore only the words that differ:\n    {plain(patterns)}")
    if len(ranked) > _MOST_CAUSES:
        print("\n  --json lists the rest.")
