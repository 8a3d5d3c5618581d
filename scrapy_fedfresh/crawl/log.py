"""What a crawl logs: warnings that are given once, the progress line and the closing summary."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from time import time

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.utils.asyncio import create_looping_call

from scrapy_fedfresh.coordinator.coordinator import Coordinator
from scrapy_fedfresh.crawl.hosts import Hosts
from scrapy_fedfresh.crawl.lifecycle import FAILURE_REASON
from scrapy_fedfresh.graph.pages import Outcome
from scrapy_fedfresh.monitoring.left_out import REASONS
from scrapy_fedfresh.monitoring.shortfalls import CAUSES, UNDELIVERED
from scrapy_fedfresh.monitoring.summary import Summary

logger = logging.getLogger(__name__)
_engine_logger = logging.getLogger("scrapy.core.engine")

MOST_TOPICS = 200


def fetch_counts(crawler: Crawler) -> dict[str, int]:
    """Count this crawl's fetches under each outcome that any has had."""
    names = (outcome.name.lower() for outcome in Outcome)
    counts = {name: crawler.stats.get_value(f"fedfresh/fetches/{name}") for name in names}
    return {name: count for name, count in counts.items() if count}


class Warnings:
    """Warnings that would otherwise repeat for every page."""

    def __init__(self) -> None:
        self._topics: set[str] = set()

    def once(self, message: str, url: str, *, topic: str | None = None) -> None:
        topic = topic or message
        if topic not in self._topics and len(self._topics) < MOST_TOPICS:
            self._topics.add(topic)
            logger.warning("%s (first seen at %s).", message.rstrip("."), url)


class ClosingLines(logging.Filter):
    """Keeps Scrapy from logging that a crawl has finished, unless its last commit succeeds."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__()
        self._crawler = crawler
        self._held: logging.LogRecord | None = None
        self._reason: str | None = None

    def install(self) -> None:
        _engine_logger.addFilter(self)
        self._crawler.signals.connect(self._remove, signals.engine_stopped)

    def filter(self, record: logging.LogRecord) -> bool:
        ours = getattr(record, "spider", None) is self._crawler.spider
        if not (ours and isinstance(record.args, dict) and record.args.get("reason") == "finished"):
            return True
        if self._reason is None:
            self._held = record
            return False
        record.args = {"reason": self._reason}
        return True

    def release(self, *, failed: bool) -> None:
        self._reason = FAILURE_REASON if failed else "finished"
        if self._held:
            _engine_logger.handle(self._held)

    def _remove(self) -> None:
        _engine_logger.removeFilter(self)


@dataclass(eq=False)
class Progress:
    _crawler: Crawler
    _coordinator: Coordinator
    _hosts: Hosts
    _measured: Callable[[], list[str]]

    def __post_init__(self) -> None:
        self._timer = create_looping_call(self._log)
        self._closing_lines = ClosingLines(self._crawler)

    def start(self) -> None:
        self._closing_lines.install()
        if interval_s := self._crawler.settings.getfloat("LOGSTATS_INTERVAL"):
            self._timer.start(interval_s, now=False)

    async def finish(self) -> None:
        if self._timer.running:
            self._timer.stop()
        failed = self._crawler.stats.get_value("finish_reason") == FAILURE_REASON
        self._closing_lines.release(failed=failed)
        if summary := self._coordinator.summary:
            sentences = [*self._measured(), self._describe(summary) + "."]
            if failures := fetch_counts(self._crawler).get("failed"):
                held = self._crawler.stats.get_value("fedfresh/held")
                outcome = "failed or had items held" if held else "failed"
                sentences.append(f"{failures} fetch{'es' * (failures != 1)} {outcome}.")
            shortfalls = self._shortfalls(summary, failed=failed)
            if failed:
                sentences.append("The run ended with an error, and is not complete.")
            elif not (fetch_counts(self._crawler) or shortfalls or self._coordinator.has_peers):
                sentences.append(f"Nothing was due: {self._excuse(summary)}.")
            elif summary.unfetched and summary.balance is not None and summary.balance < 1:
                sentences.append("The budget is spent, and the rest waits for a later run.")
            elif sum(fetch_counts(self._crawler).values()) < summary.too_soon == summary.pages:
                sentences.append("The other pages are within FEDFRESH_MIN_INTERVAL of a fetch.")
            text = " ".join(sentences + shortfalls)
            logger.info("Recrawl summary: %s", text, extra={"spider": self._crawler.spider})

    def _shortfalls(self, summary: Summary, *, failed: bool) -> list[str]:
        counts = self._coordinator.shortfalls.counts()
        if failed:  # a feed that fails as it is closed loses the items of visits that succeeded
            counts[UNDELIVERED] = max(counts[UNDELIVERED], summary.undelivered)
        shortfalls = [
            f"{n} page{'s' * (n != 1)} {CAUSES[cause]}" for cause, n in counts.items() if n
        ]
        if not shortfalls:
            return []
        return [
            f"Not delivered: {'; '.join(shortfalls)}.",
            "`scrapy fedfresh status` has the cure.",
        ]

    def _log(self) -> None:
        if summary := self._coordinator.summary:
            stats, fetches = self._crawler.stats, fetch_counts(self._crawler)
            outcomes = ", ".join(f"{count} {name}" for name, count in fetches.items())
            total = sum(fetches.values())
            parts = [
                f"{total} fetch{'es' * (total != 1)}" + (f" ({outcomes})" if outcomes else ""),
                f"{stats.get_value('fedfresh/items/emitted', 0)} items emitted",
                self._describe(summary, live=True),
            ]
            if reused := stats.get_value("fedfresh/reused"):
                parts.insert(1, f"{reused} reused")
            logger.info("Recrawl: %s.", ", ".join(parts), extra={"spider": self._crawler.spider})

    def _describe(self, summary: Summary, *, live: bool = False) -> str:
        """Update the stats that come from the summary, and put them in words."""
        stats, parts = self._crawler.stats, [f"{summary.pages} pages known"]
        stats.set_value("fedfresh/pages", summary.pages)
        if summary.gone:
            parts[0] += f" ({summary.gone} gone)"
        if held := stats.get_value("fedfresh/held"):
            parts.append(f"{held} items held")
        if summary.unfetched:
            parts.append(f"{summary.unfetched} not fetched yet")
        if left_out := sum(stats.get_value(f"fedfresh/left_out/{why}", 0) for why in REASONS):
            parts.append(f"{left_out} left out")
        if (freshness := summary.outlook.freshness(time())) is not None:
            stats.set_value("fedfresh/estimated_freshness", round(freshness, 4))
            parts.append(f"estimated freshness {freshness:.1%}")
        if summary.balance is not None:
            balance = self._coordinator.frontier.bucket.balance(time()) if live else summary.balance
            stats.set_value("fedfresh/budget/balance", round(balance, 2))
            parts.append(f"{balance:.0f} requests left in the budget")
        return ", ".join(parts)

    def _excuse(self, summary: Summary) -> str:
        policy = self._coordinator.policy
        resting = [host.name for host in self._hosts.waiting(time())]
        if not summary.pages:
            return "the spider has yielded no pages"
        if summary.balance is not None and summary.balance < 1:
            return "the budget (FEDFRESH_BUDGET) is spent"
        if resting:
            names = ", ".join(sorted(resting)[:3])
            return f"{names} must be left alone for now (Retry-After or back-off)"
        if summary.failing + summary.gone == summary.pages:
            return "every page is gone, or is backing off after a failure"
        if summary.too_soon + summary.failing + summary.gone >= summary.pages:
            return "every page was fetched within its minimum interval (FEDFRESH_MIN_INTERVAL)"
        if policy.target is not None:
            return f"no fetch is needed to hold the target of {policy.target:.0%} (FEDFRESH_TARGET)"
        return "no page is worth a fetch (see FEDFRESH_BETA and FEDFRESH_RULES)"
