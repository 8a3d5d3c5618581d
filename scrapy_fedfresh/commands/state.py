"""Finding a spider's state, as its crawl would."""

import argparse
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

import numpy as np
from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.settings import Settings
from scrapy.spiderloader import get_spider_loader
from scrapy.utils.misc import build_from_crawler, load_object
from scrapy.utils.request import RequestFingerprinterProtocol

from scrapy_fedfresh.coordinator.stores import open_store
from scrapy_fedfresh.errors import FedfreshError, NoStateError, StateInUseError
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.model.change_model import ChangeModel, Parts
from scrapy_fedfresh.monitoring.holds import Cure, largest_first
from scrapy_fedfresh.monitoring.left_out import REASONS, LeftOutLog
from scrapy_fedfresh.monitoring.runs import read_runs
from scrapy_fedfresh.monitoring.summary import Summary
from scrapy_fedfresh.settings import Config
from scrapy_fedfresh.storage.base import Store
from scrapy_fedfresh.storage.dump import require_whole
from scrapy_fedfresh.storage.holds import Hold, HoldBook
from scrapy_fedfresh.storage.items import HEAD, Head
from scrapy_fedfresh.storage.schema import FRONTIER, LEFT_OUT, MODEL, POLICY, Run


@dataclass(frozen=True)
class State:
    """Nothing here reads every page, so it answers as soon for a million as for none."""

    name: str
    spider: str
    spider_class: type[Spider]
    settings: Settings
    config: Config
    store: Store

    @cached_property
    def policy(self) -> Policy:
        """The last crawl's policy, or the settings' if there has been no crawl."""
        return POLICY.read(self.store) or self.config.policy

    @cached_property
    def summary(self) -> Summary | None:
        return Summary.read(self.store)

    @cached_property
    def runs(self) -> list[Run]:
        return read_runs(self.store)

    @cached_property
    def updated_at(self) -> float:
        """When a crawl last vouched for the summary, or 0. An idle one dates only its budget."""
        if self.summary is None:
            return 0.0
        stored = FRONTIER.read(self.store)
        return max(self.summary.at, stored.bucket[1] if stored else 0.0)

    @cached_property
    def dataset(self) -> Head | None:
        """The dataset's head, unless there is no key, or the key has been given up."""
        head, options = HEAD.read(self.store), self.config.dataset
        if options:
            return head or Head(options.key, stale=True)
        return None if head is None or head.stale else head

    @cached_property
    def holds(self) -> list[Hold]:
        """Those in force."""
        return largest_first(HoldBook(self.store).in_force)

    @property
    def cure(self) -> Cure:
        return Cure(self.spider, self.name, self.policy.hold_for_s)

    def require_dataset(self) -> Head:
        if head := HEAD.read(self.store):
            return head
        cure = "Run" if self.config.dataset else 'Set FEDFRESH_ITEM_KEY, as in ["sku"], and run'
        raise FedfreshError(
            f"{self.name} has no dataset, since no crawl has had an item key. "
            f"{cure} `scrapy crawl {self.spider}`."
        )

    def read_model(self) -> ChangeModel:
        """Return a copy of the stored model, which the caller may change."""
        model = ChangeModel(np.random.default_rng(), Parts(reinforcement=self.policy.reinforce))
        with MODEL.reading(self.store) as stored:
            if stored:
                model.restore(stored, recount=False)
        return model

    @cached_property
    def fingerprinter(self) -> RequestFingerprinterProtocol:
        crawler = Crawler(self.spider_class, self.settings)
        kind = load_object(crawler.settings["REQUEST_FINGERPRINTER_CLASS"])
        fingerprinter: RequestFingerprinterProtocol = build_from_crawler(kind, crawler)
        return fingerprinter

    def why_left_out(self, url: str) -> str | None:
        if self.policy.blocking(url):
            return REASONS["blocked"]
        return REASONS.get(LeftOutLog(LEFT_OUT.read(self.store)).reason(url) or "")


def add_spider_options(parser: argparse.ArgumentParser, *, optional: bool = False) -> None:
    parser.add_argument(
        "spider", nargs="?" if optional else None, metavar="SPIDER", help="the spider's name"
    )
    parser.add_argument(
        "-a",
        dest="spider_arguments",
        action="append",
        default=[],
        type=_argument,
        metavar="NAME=VALUE",
        help="a spider argument, as given to the crawl (may be repeated)",
    )


def add_output_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", required=True, type=Path, metavar="FILE", help="the file to write"
    )


@contextmanager
def opened(
    opts: argparse.Namespace, settings: Settings, *, write: bool = False, create: bool = False
) -> Iterator[State]:
    """Open a state. Unless it is to ``write``, a crawl may be running on it."""
    loader = get_spider_loader(settings)
    spiders, spider_class = loader.list(), Spider
    if opts.spider in spiders:
        settings, spider_class = settings.copy(), loader.load(opts.spider)
        spider_class.update_settings(settings)
    config = Config.from_settings(settings)
    name = config.state_name(opts.spider, dict(opts.spider_arguments))
    try:
        store = open_store(config, settings, name, write=write, create=create and write)
    except NoStateError as error:
        # A spider that is run by `scrapy runspider` has a state, but is not in the list.
        if spiders and opts.spider not in spiders:
            nearest = get_close_matches(opts.spider, spiders, 1)
            advice = f"Did you mean {nearest[0]!r}?" if nearest else "`scrapy list` names them."
            raise FedfreshError(f"There is no spider called {opts.spider!r}. {advice}") from None
        if not (create and spiders):
            raise NoStateError(
                f"{error} Run `scrapy crawl {opts.spider}` first, "
                "or give the same -a and -s options as the crawl had."
            ) from None
        with suppress(StateInUseError):
            open_store(config, settings, name, write=True, create=True).close()
        store = open_store(config, settings, name, write=False, create=False)
    with closing(store):
        if not (create and write):
            require_whole(store)
        yield State(name, opts.spider, spider_class, settings, config, store)


def _argument(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"{text!r} is not NAME=VALUE")
    return name, value
