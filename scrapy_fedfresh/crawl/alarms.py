"""Tells of what needs the user's attention although the crawl itself has worked.

That is a hold, a run in which no page answered, or a target that refuses its events. Each gives a
warning, and has the process exit with a status of its own.
"""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from time import time

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.asyncio import run_in_thread

from scrapy_fedfresh.coordinator.coordinator import Coordinator
from scrapy_fedfresh.coordinator.messages import Reply
from scrapy_fedfresh.crawl.hosts import Hosts
from scrapy_fedfresh.crawl.lifecycle import Lifecycle
from scrapy_fedfresh.crawl.log import fetch_counts
from scrapy_fedfresh.crawl.responses.reuse import Reuse
from scrapy_fedfresh.crawl.tracker import Tracker
from scrapy_fedfresh.dataset.options import Options
from scrapy_fedfresh.errors import StateError
from scrapy_fedfresh.graph.pages import Flag, PageTable, is_stored
from scrapy_fedfresh.monitoring.holds import MOST_TOLD, Cure, describe, held_items, largest_first
from scrapy_fedfresh.storage.holds import Hold, HoldBook
from scrapy_fedfresh.storage.items import MIRROR, WEBHOOK

logger = logging.getLogger(__name__)

_STATUS_STAT = "downloader/response_status_count/"


class HoldWatch:
    """A ``once`` run may lift a hold before it ends, so only a continuous crawl tells at once."""

    def __init__(
        self, crawler: Crawler, cure: Cure, reuse: Reuse, pages: PageTable, *, continuous: bool
    ) -> None:
        self._pages = pages
        self._crawler = crawler
        self._cure = cure
        self._reuse = reuse
        self._continuous = continuous
        self._holds: dict[str, Hold] = {}

    def hear(self, reply: Reply) -> None:
        if reply.holds or self._holds:
            self.update(reply.holds)

    def update(self, holds: list[Hold]) -> None:
        earlier, self._holds = self._holds, {hold.name: hold for hold in holds}
        self._crawler.stats.set_value("fedfresh/held", held_items(holds))
        if not self._continuous:
            return
        extra = {"spider": self._crawler.spider}
        for warning in self._warnings([x for x in holds if x.name not in earlier]):
            logger.warning("%s", warning, extra=extra)
        for name in earlier.keys() - self._holds.keys():
            logger.info("This hold has ended: %s", describe(earlier[name]), extra=extra)

    def spoils_snapshot(self) -> bool:
        """Say whether a snapshot lacks items that were held, and so still stand."""
        gates = {hold.gate for hold in self._holds.values() if hold.kind != "archived"}
        if "pages" in gates and (self._reuse.missing or (self._pages["flags"] & Flag.KEPT).any()):
            return True
        return "dataset" in gates or self._reuse.has_lacked_context

    def last_words(self) -> Iterator[str]:
        if not self._continuous:
            yield from self._warnings(list(self._holds.values()))
        elif self._holds:
            count = held_items(self._holds.values())
            yield f"{count:,} items are still held. `scrapy fedfresh status` says why."

    def _warnings(self, holds: list[Hold]) -> Iterator[str]:
        for hold in largest_first(holds)[:MOST_TOLD]:
            yield f"Held: {describe(hold)} {self._cure.of(hold)}"
        if len(holds) > MOST_TOLD:
            yield f"`scrapy fedfresh status --json` lists all {len(holds):,} holds."


@dataclass(eq=False)
class SilenceWatch:
    """Tells of a run that has asked for pages and got none."""

    _crawler: Crawler
    _coordinator: Coordinator
    _tracker: Tracker
    _hosts: Hosts

    def __post_init__(self) -> None:
        self._began_at = time()
        self._has_answer = self._has_refusal = False
        self._crawler.signals.connect(self._note, signals.response_received)

    def last_words(self) -> Iterator[str]:
        fetches = fetch_counts(self._crawler)
        if self._has_answer or fetches.keys() - {"failed"} or self._others_have_answers():
            return
        stats = self._crawler.stats.get_stats()
        causes = {x.removeprefix(_STATUS_STAT): y for x, y in stats.items() if _STATUS_STAT in x}
        # A host whose robots.txt cannot be had is left alone before any page is asked for.
        is_shut_out = stats.get("downloader/request_count") and self._hosts.waiting(time())
        if not (fetches or self._has_refusal or is_shut_out):
            return
        seen = [f"{count:,} with status {status}" for status, count in sorted(causes.items())]
        if errors := stats.get("downloader/exception_count"):
            seen.append(f"{errors:,} without a response")
        requests = f" (requests: {', '.join(seen)})" if seen else ""
        yield (
            f"No page answered in this run{requests}. The site may be down, or may be blocking "
            "the crawl. Check that the start URLs can be fetched from this machine."
        )

    def _note(self, response: Response, request: Request) -> None:
        """A page has answered even if its callback then fails. A sitemap of ours is no page."""
        tracked = self._tracker.of_request(request)
        if tracked is None or tracked.visit.is_source:
            return
        if response.status >= 400:
            self._has_refusal = True
        else:
            self._has_answer = True

    def _others_have_answers(self) -> bool:
        """One worker's share of a sound run may be a single broken link."""
        pages = self._coordinator.pages
        return self._coordinator.store.is_shared and bool(
            (is_stored(pages["flags"]) & (pages["fetched_at"] >= self._began_at)).any()
        )


class Alarms:
    def __init__(
        self,
        coordinator: Coordinator,
        lifecycle: Lifecycle,
        dataset: Options | None,
        holds: HoldWatch,
        silence: SilenceWatch,
    ) -> None:
        self._coordinator = coordinator
        self._lifecycle = lifecycle
        self._holds = holds
        self._silence = silence
        targets = ((MIRROR, dataset.mirror), (WEBHOOK, dataset.webhook)) if dataset else ()
        self._targets = [document for document, address in targets if address]

    async def finish(self) -> None:
        """This follows the targets' last deliveries, in which the mirror may begin a hold."""
        others: list[str] = []
        if not self._lifecycle.failed:
            with suppress(StateError):  # the last exchange has told of all other holds
                self._holds.update(await run_in_thread(self._read_holds))
                others += await run_in_thread(self._read_refusals)
            others += self._silence.last_words()
        for warning in (*self._holds.last_words(), *others):
            self._lifecycle.alarm(warning)

    def _read_holds(self) -> list[Hold]:
        with self._coordinator.lock:
            return HoldBook(self._coordinator.store).in_force

    def _read_refusals(self) -> list[str]:
        return [
            f"The {document.name} has refused its events. `scrapy fedfresh status` says why."
            for document in self._targets
            if (delivery := document.read(self._coordinator)) and delivery.refused
        ]
