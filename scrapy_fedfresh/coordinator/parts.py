"""Opens a state, as the parts that both the coordinator and its cluster work on."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from scrapy_fedfresh.coordinator.cluster import Router
from scrapy_fedfresh.coordinator.items import PageItems
from scrapy_fedfresh.coordinator.links import Linker
from scrapy_fedfresh.coordinator.review.holds import Holds
from scrapy_fedfresh.coordinator.review.inquiries import Inquiries
from scrapy_fedfresh.coordinator.sources.keeper import SourceKeeper
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.dataset.options import Options
from scrapy_fedfresh.dataset.writer import DatasetWriter, mark_stale
from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.model import change_model
from scrapy_fedfresh.model.columns import Records
from scrapy_fedfresh.model.network.training import MEMORY
from scrapy_fedfresh.monitoring.shortfalls import ShortfallLog
from scrapy_fedfresh.storage.base import Store
from scrapy_fedfresh.storage.items import HEAD
from scrapy_fedfresh.storage.schema import FRONTIER, MODEL, POLICY

logger = logging.getLogger(__name__)


class Parts:
    def __init__(
        self,
        store: Store,
        frontier: Frontier,
        router: Router,
        now: float,
        *,
        crawling: bool,
        dataset: Options | None,
    ) -> None:
        self.store, self.frontier, self.router = store, frontier, router
        self.is_crawling = crawling  # or else they serve a command
        self.items = _open_dataset(store, frontier, router, dataset, crawling=crawling)
        self.transaction = transaction = Transaction(store, frontier, router, now, self.items)
        # Commands read it, but a snapshot is a matter of one run.
        if POLICY.read(store) != frontier.policy:
            POLICY.put(transaction.batch.documents, replace(frontier.policy, full=False))
        self.linker = Linker(transaction)
        self.holds = Holds(transaction)
        self.inquiries = Inquiries(transaction, self.holds)
        self.sources = SourceKeeper(transaction)
        self.shortfalls = ShortfallLog(store, frontier.pages)


def open_frontier(store: Store, policy: Policy, now: float) -> Frontier:
    """Return the stored frontier and its model, without any rows."""
    parts = change_model.Parts(reinforcement=policy.reinforce)
    model = change_model.ChangeModel(np.random.default_rng(), parts)
    with MODEL.reading(store) as state:
        if state:
            model.restore(state)
    observations = store.observations(MEMORY)
    model.trainer.remember(observations["example"][observations["taught"]], trained=True)
    frontier = Frontier(policy, model, now)
    if stored := FRONTIER.read(store):
        frontier.restore(stored)
    return frontier


def with_valid_rules(chunks: Iterable[Records], policy: Policy) -> Iterator[Records]:
    """Stored rows may have been matched with a longer list of rules."""
    for pages in chunks:
        pages["rule"][pages["rule"] > len(policy.rules)] = 0
        yield pages


def _open_dataset(
    store: Store, frontier: Frontier, router: Router, options: Options | None, *, crawling: bool
) -> PageItems | None:
    if not crawling and (head := HEAD.read(store)):
        options = Options(head.key)
    if options:
        return PageItems(frontier, router, DatasetWriter(store, options))
    if mark_stale(store):
        logger.warning(
            "This state has a dataset, but FEDFRESH_ITEM_KEY is not set, so it is not kept up. "
            "When the key is set again, all pages with items are fetched to catch up."
        )
    return None
