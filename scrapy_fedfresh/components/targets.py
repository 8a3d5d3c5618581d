"""The targets extension. It has the mirror and the webhook follow the dataset."""

import math
from functools import partial
from importlib.util import find_spec
from time import monotonic
from typing import Self

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.utils.asyncio import create_looping_call, run_in_thread

from scrapy_fedfresh.components.observer import crawl_of
from scrapy_fedfresh.coordinator.stores import open_store
from scrapy_fedfresh.crawl.scrapy_internals import Invocation
from scrapy_fedfresh.dataset import follower
from scrapy_fedfresh.dataset.follower import Follower, Target
from scrapy_fedfresh.dataset.webhook import Webhook
from scrapy_fedfresh.errors import SettingError
from scrapy_fedfresh.loading import importing
from scrapy_fedfresh.settings.config import Config
from scrapy_fedfresh.storage.items import MIRROR

_WATCH_S = 0.1
#: The mirror has work that no event tells of, such as the times at which pages were confirmed.
RECHECK_S = 10.0


class Targets:
    def __init__(self, crawler: Crawler) -> None:
        config = Config.from_settings(crawler.settings)
        options = config.dataset
        if options is None:
            raise SettingError(
                "FEDFRESH_MIRROR and FEDFRESH_WEBHOOK need to know items by their keys. "
                'Set FEDFRESH_ITEM_KEY to the fields that tell them apart, such as ["sku"].'
            )
        self._crawler = crawler
        self._targets: list[Target] = []
        if options.mirror:
            self._targets.append(_mirror(options.mirror, crawler, config))
        if options.webhook:
            self._targets.append(
                Webhook(options.webhook, options.webhook_secret, options.webhook_proxy)
            )
        self._followers: list[Follower] = []
        self._timer = create_looping_call(self._report_refusals)
        self._rechecks = create_looping_call(self._recheck_mirror)
        crawler.signals.connect(self._spider_opened, signals.spider_opened)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        with Invocation.of(crawler).stopping_on_errors():
            return cls(crawler)

    def _spider_opened(self) -> None:
        crawl = crawl_of(self._crawler)
        assert crawl.coordinator.items is not None
        reopen = partial(
            open_store, crawl.config, self._crawler.settings, crawl.state, write=False, create=False
        )
        for target in self._targets:
            target.begin(crawl.state, crawl.coordinator.items.writer.head.last)
            self._followers.append(Follower(target, reopen, crawl.coordinator.commit_documents))
            self._followers[-1].thread.start()
        crawl.lifecycle.on_closing.append(self._drain)
        self._timer.start(_WATCH_S, now=False)
        self._rechecks.start(RECHECK_S, now=False)

    async def _drain(self) -> None:
        """Wait for as long as the targets take events, but only briefly after a Ctrl-C."""
        self._timer.stop()
        self._rechecks.stop()
        for each in self._followers:
            each.drain()
        deadline = math.inf
        for each in self._followers:
            while each.is_worth_waiting_for and monotonic() < deadline:
                if not self._crawler.crawling:
                    deadline = min(deadline, monotonic() + follower.PATIENCE_S)
                await run_in_thread(each.thread.join, _WATCH_S)
            await run_in_thread(each.leave)
        self._report_refusals()

    def _recheck_mirror(self) -> None:
        for each in self._followers:
            if each.name == MIRROR.name:
                each.recheck()

    def _report_refusals(self) -> None:
        for each in self._followers:
            if each.refusal:
                crawl_of(self._crawler).lifecycle.fail(each.refusal)


def _mirror(url: str, crawler: Crawler, config: Config) -> Target:
    if not find_spec("sqlalchemy"):
        extras = {"postgres": "postgresql", "mysql": "mysql", "mariadb": "mysql"}
        extra = next((x for start, x in extras.items() if url.startswith(start)), "mirror")
        raise SettingError(
            f"FEDFRESH_MIRROR needs SQLAlchemy. Run: pip install 'scrapy-fedfresh[{extra}]'"
        )
    with importing():
        from scrapy_fedfresh.components.mirroring import build_mirror

        return build_mirror(crawler, config)  # which imports the database's driver
