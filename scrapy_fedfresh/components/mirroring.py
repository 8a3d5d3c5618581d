"""Builds the mirror, and tells it what the crawl knows. Importing this needs SQLAlchemy."""

import logging
import re
from collections.abc import Callable
from functools import cache
from time import time

import numpy as np
from msgspec.structs import replace
from scrapy import Spider, signals
from scrapy.crawler import Crawler

from scrapy_fedfresh.components.observer import crawl_of
from scrapy_fedfresh.coordinator.coordinator import Coordinator
from scrapy_fedfresh.dataset.mirror import Mirror
from scrapy_fedfresh.dataset.mirror.source import Coverage, Project, Survey
from scrapy_fedfresh.errors import SettingError
from scrapy_fedfresh.graph.pages import RUN, Flag, is_new
from scrapy_fedfresh.model.columns import Floats, Records
from scrapy_fedfresh.model.estimator.trust import USEFUL_COVERAGE, is_hinted
from scrapy_fedfresh.settings.config import Config, project_root
from scrapy_fedfresh.storage.holds import Hold, HoldBook, is_too_many

logger = logging.getLogger(__name__)

#: A page that has failed this often no longer keeps the rows of a lost state from being removed.
MOST_FAILURES = 3
_PLACEHOLDER = re.compile(r"%\((\w+)\)[-+ #0-9.]*[sdrf]")


def build_mirror(crawler: Crawler, config: Config) -> Mirror:
    options, spider, root = config.dataset, crawler.spider, project_root()
    assert options and options.mirror and spider  # noqa: PT018
    table = table_name(options.mirror_table, spider) if options.mirror_table else spider.name
    project = Project(str(crawler.settings["BOT_NAME"]), "" if config.shared else str(root))
    return Mirror(options.mirror, root, table, MirroredCrawl(crawler), project, options.history_s)


def table_name(template: str, spider: Spider) -> str:
    """Fill in the spider's attributes, as ``FEEDS`` does. Any other ``%`` stands for itself."""

    def fill(match: re.Match[str]) -> str:
        try:
            return match[0] % {match[1]: getattr(spider, match[1])}
        except (AttributeError, TypeError, ValueError):
            raise SettingError(
                f"FEDFRESH_MIRROR_TABLE has {match[0]}, but the spider has no such value. "
                f"Give it with -a {match[1]}=..., or correct the name."
            ) from None

    return _PLACEHOLDER.sub(fill, template)


class MirroredCrawl:
    """See ``dataset.mirror.source.Crawl``."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._began_at = time()
        self._reason = ""
        self.has_ended = False
        self._warn = cache(logger.warning)
        crawler.signals.connect(self._spider_opened, signals.spider_opened)
        crawler.signals.connect(self._spider_closed, signals.spider_closed)

    def survey(self, note_activity: Callable[[], None]) -> Survey:
        crawl = crawl_of(self._crawler)
        coordinator = crawl.coordinator
        is_over = self.has_ended and self._reason == "finished" and not crawl.lifecycle.failed
        confirmed_at: dict[int, float] = {}
        untried = failing = False
        chunks = coordinator.store.pages()  # unlike the table, it has other workers' shards
        while True:
            note_activity()
            with coordinator.lock:
                if (chunk := next(chunks, None)) is None:
                    break
                flags = chunk["flags"]
                pages = chunk[flags & (Flag.HAS_ITEMS | Flag.GONE) == Flag.HAS_ITEMS]
                times = self._confirmed_at(pages)
            confirmed_at.update(zip(pages["key"].tolist(), times.tolist(), strict=True))
            is_wanted = flags & (Flag.UNLINKED | Flag.SUSPECT) == 0
            is_wanted &= chunk["misses"] == 0  # one that has answered with nothing has been read
            failures = chunk["failures"][is_new(flags) & is_wanted]
            untried |= bool((failures == 0).any())
            failing |= bool(((failures > 0) & (failures < MOST_FAILURES)).any())
        policy = coordinator.policy
        if policy.continuous:
            has_finished = coordinator.has_fetched and not untried
        else:
            has_finished = is_over and not (untried and policy.budget)
        confirmed_at[RUN] = self._began_at if is_over else 0
        coverage = Coverage.FAILING if failing else Coverage.WHOLE
        return Survey(confirmed_at, coverage if has_finished else Coverage.PARTIAL)

    def may_remove(self, hold: Hold, lost: int, *, is_whole: bool) -> bool:
        coordinator, now = self._coordinator, time()
        limit, most_s = coordinator.policy.max_removed, coordinator.policy.hold_for_s
        would_empty = lost >= hold.total and limit < 1
        with coordinator.lock:
            book = HoldBook(coordinator.store)
            held = book.holds.get(hold.name)
            if held and (held.approved or (most_s is not None and now >= held.since + most_s)):
                return True
            if not (would_empty or is_too_many(lost, hold.total, limit)):
                book.end(hold)
                return is_whole
            book.put(replace(hold, since=now))
        self._warn(
            "The mirror keeps %d of the %d rows that an earlier state left in %r, which this one "
            "has not found, such as %s. If they are gone, run: scrapy fedfresh approve %s",
            hold.count,
            hold.total,
            hold.host,
            ", ".join(map(repr, hold.examples)),
            getattr(self._crawler.spider, "name", ""),
        )
        return False

    def end_hold(self) -> None:
        """A hold on a table that the state no longer mirrors to ends as well."""
        with self._coordinator.lock:
            book = HoldBook(self._coordinator.store)
            for hold in [x for x in book.holds.values() if x.gate == "mirror"]:
                book.end(hold)

    @property
    def _coordinator(self) -> Coordinator:
        return crawl_of(self._crawler).coordinator

    def _confirmed_at(self, pages: Records) -> Floats:
        at = pages["fetched_at"]
        if trust := self._coordinator.model.trust:
            is_trusted = (trust.coverage(pages) >= USEFUL_COVERAGE) & ~is_hinted(pages)
            at = np.maximum(at, trust.heard_at(pages) * (is_trusted & (pages["failures"] == 0)))
        is_sound = (pages["flags"] & Flag.HELD == 0) & (pages["misses"] == 0)
        return np.asarray(at * is_sound)

    def _spider_opened(self) -> None:
        crawl_of(self._crawler).lifecycle.on_closing.append(self._end)

    async def _end(self) -> None:
        """This follows the run's last commit, and comes before the targets are drained."""
        self.has_ended = True

    def _spider_closed(self, reason: str) -> None:
        self._reason = reason
