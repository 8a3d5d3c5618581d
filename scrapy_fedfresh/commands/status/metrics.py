"""``status`` and a crawl's stats as Prometheus metrics. No label holds anything from a site."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

from scrapy_fedfresh.commands.status.dataset import TARGETS
from scrapy_fedfresh.dates import parse_time
from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.graph.pages import Outcome
from scrapy_fedfresh.storage.holds import Kind

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry, Metric

_CONDITIONS = ("unfetched", "failing", "gone", "undelivered", "unlinked")


class Family(NamedTuple):
    """A counter if its name ends in ``_total``, and else a gauge. None is a value not known."""

    name: str
    help: str
    values: float | Mapping[str, float | None] | None
    label: str = ""


def client() -> ModuleType:
    try:
        return import_module("prometheus_client")
    except ImportError:
        raise FedfreshError(
            "Metrics need prometheus-client. Run: pip install 'scrapy-fedfresh[metrics]'"
        ) from None


def print_metrics(status: dict[str, Any]) -> None:
    text = client().generate_latest(registry(status["state"], lambda: of_status(status)))
    sys.stdout.buffer.write(text)


def registry(state: str, families: Callable[[], Iterable[Family]]) -> "CollectorRegistry":
    """Return a registry that holds nothing else, and calls ``families`` for each scrape."""
    from prometheus_client.core import CollectorRegistry, CounterMetricFamily, GaugeMetricFamily

    class Collector:
        def collect(self) -> Iterator["Metric"]:
            for name, text, values, label in families():
                kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                metric = kind(f"fedfresh_{name}", text, labels=["state", label][: 1 + bool(label)])
                for key, value in values.items() if isinstance(values, Mapping) else [("", values)]:
                    if value is not None:
                        metric.add_metric([state, key], float(value))
                if metric.samples:
                    yield metric

    found = CollectorRegistry()
    found.register(Collector())
    return found


def of_status(status: dict[str, Any]) -> Iterator[Family]:
    budget, backlog = status["budget"], status["backlog"]
    updated_at = status["updated"] and parse_time(status["updated"])
    rate = budget["requests"] and budget["requests"] / budget["period_s"]
    conditions = {name: status[name] for name in _CONDITIONS}
    reasons = {name: backlog[name] for name in ("unfetched", "due", "overdue")}
    causes = {cause: lost["pages"] for cause, lost in status["not_delivered"].items()}
    holds = {kind: sum(x["kind"] == kind for x in status["holds"]) for kind in get_args(Kind)}
    yield Family("running", "Whether a crawl has the state open.", status["running"])
    yield Family("updated_timestamp_seconds", "When a crawl last wrote its figures.", updated_at)
    yield Family("advice", "Pieces of advice that status gives.", len(status["advice"]))
    yield Family("pages", "Known pages.", status["pages"])
    yield Family("pages_by_condition", "Pages in a condition.", conditions, "condition")
    yield Family("freshness_ratio", "Estimated freshness.", status["estimated_freshness"])
    yield Family("freshness_target_ratio", "The freshness aimed at.", budget["target"])
    yield Family("budget_requests_per_second", "The rate that the budget allows.", rate)
    yield Family("budget_balance_requests", "Requests left in the budget.", budget["balance"])
    yield Family("backlog_pages", "Pages that must be fetched.", reasons, "reason")
    yield Family("backlog_seconds", "Time to pay for the backlog.", backlog["budget_needs_s"])
    yield Family("not_delivered_pages", "Pages whose items are missing.", causes, "cause")
    yield Family("left_out_pages_total", "Pages left out.", status["left_out"], "reason")
    yield Family("restless_pages", "Pages that change on every fetch.", len(status["restless"]))
    yield Family("holds", "Holds in force.", holds, "kind")
    yield Family("held_items", "Items that holds keep as they were.", status["held_items"])
    yield Family("backing_off_hosts", "Hosts left alone.", status["backing_off"]["count"])
    yield from _of_hints(status["hints"])
    if federation := status["federation"]:
        yield Family("federation_round", "The last agreed round.", federation["round"])
        yield Family("federation_members", "Members last seen.", federation["members"])
    if notices := status["notices"]:
        yield from _of_notices(notices)
    if dataset := status["dataset"]:
        yield from _of_dataset(dataset)


def _of_hints(hints: dict[str, Any]) -> Iterator[Family]:
    saved = hints["saved"]
    yield Family("hint_card_kinds", "Kinds of card on list pages.", hints["cards"], "trust")
    yield Family("hint_sources", "Sitemaps, feeds and listings.", hints["sources"], "trust")
    yield Family("hint_confirmed_pages", "Pages that hints show unchanged.", saved["confirmed"])
    yield Family("hint_saved_fetches", "Fetches that hints save on a pass.", saved["fetches"])


def _of_notices(notices: dict[str, Any]) -> Iterator[Family]:
    counts = {way: notices[way] for way in ("sent", "read")}
    sizes = {way: notices[f"bytes_{way}"] for way in counts}
    yield Family("notice_members", "Other members with pages in common.", notices["members"])
    yield Family("notice_spared_fetches_total", "Fetches spared, by estimate.", notices["spared"])
    yield Family("notice_learned_changes_total", "Changes learned from others.", notices["learned"])
    yield Family("notices_total", "Notices passed.", counts, "direction")
    yield Family("notice_bytes_total", "Bytes of notices passed.", sizes, "direction")
    yield Family("notice_dropped_batches_total", "Batches dropped.", notices["dropped"], "cause")


def _of_dataset(dataset: dict[str, Any]) -> Iterator[Family]:
    for name, field, text in (
        ("items", "items", "Items in the dataset."),
        ("events_total", "cursor", "Items added, changed and removed, over all runs."),
        ("stale", "stale", "Whether pages were fetched without the key."),
        ("unfilled_pages", "unfilled_pages", "Pages whose items the dataset lacks."),
        ("waiting_removals", "removals_waiting", "Items whose pages must be read again."),
        ("keyless_items", "without_key", "Items that lack their key."),
        ("conflicts", "conflicts", "Keys that different items share."),
    ):
        yield Family(f"dataset_{name}", text, dataset[field])

    def by_target(field: str, convert: Callable[[Any], float] = float) -> dict[str, float]:
        return {name: convert(dataset[name][field]) for name in TARGETS if dataset[name]}

    yield Family("delivery_lag_events", "Events not sent.", by_target("events_behind"), "target")
    yield Family("delivery_lag_seconds", "Delay in sending.", by_target("behind_s"), "target")
    yield Family("delivery_failing", "Whether sending fails.", by_target("problem", bool), "target")
    yield Family("delivery_set_aside_events", "Events refused.", by_target("set_aside"), "target")


def of_stats(stats: Mapping[str, Any]) -> Iterator[Family]:
    """Every series is there from the start, so that its first rise shows in a rate."""

    def count(name: str) -> float:
        return float(stats.get(name, 0))

    outcomes = {x: count(f"fedfresh/fetches/{x}") for x in (x.name.lower() for x in Outcome)}
    ops = {
        "add": count("fedfresh/items/added"),
        "change": count("fedfresh/items/changed"),
        "remove": count("fedfresh/items/removed"),
    }
    codes = {f"{n}xx": f"downloader/response_status_count/{n}" for n in range(2, 6)}
    responses = {x: sum(count(y) for y in stats if y.startswith(at)) for x, at in codes.items()}
    yield Family("fetches_total", "Fetches of pages by this crawl.", outcomes, "outcome")
    yield Family("responses_total", "Responses to this crawl.", responses, "code")
    yield Family("item_events_total", "The dataset's events in this crawl.", ops, "op")
    for name, stat, text in (
        ("requests", "downloader/request_count", "Requests sent by this crawl."),
        ("response_bytes", "downloader/response_bytes", "Bytes that it received."),
        ("not_modified", "fedfresh/not_modified", "Its responses with the status 304."),
        ("items_emitted", "fedfresh/items/emitted", "Items that it passed on."),
        ("items_unchanged", "fedfresh/items/unchanged", "Items that it held back."),
        ("logged_errors", "log_count/ERROR", "Errors that it logged."),
    ):
        yield Family(f"{name}_total", text, count(stat))
