"""``status`` without a spider, for a terminal: one line for each state."""

from typing import Any

from scrapy_fedfresh.commands.printing import counted, print_table, relative
from scrapy_fedfresh.commands.status.dataset import TARGETS
from scrapy_fedfresh.dates import parse_time


def print_overview(statuses: list[dict[str, Any]], now: float) -> None:
    if not statuses:
        print("This project has no state yet. Run `scrapy crawl SPIDER` first.")
    print_table(_row(status, now) for status in statuses)


def _row(status: dict[str, Any], now: float) -> tuple[str, ...]:
    if "problem" in status:
        return status["state"], "unreadable", "", "", "", status["problem"]
    updated, freshness = status["updated"], status["estimated_freshness"]
    crawl = f"updated {relative(parse_time(updated), now)}" if updated else "never crawled"
    dataset = status["dataset"] or {}
    troubles = [f"{status['held_items']:,} held"] if status["holds"] else []
    if status["failing"] and not status["holds"]:
        troubles.append(f"{counted(status['failing'], 'page')} failing")
    troubles += [f"{x} failing" for x in TARGETS if dataset.get(x) and dataset[x]["problem"]]
    if status["advice"] and not troubles:
        troubles.append("has advice")
    return (
        status["state"],
        "running" if status["running"] else crawl,
        counted(status["pages"], "page"),
        counted(dataset["items"], "item") if dataset else "",
        "" if freshness is None else f"{freshness:.1%} fresh",
        ", ".join(troubles),
    )
