"""Puts a coordinator together, with the cluster that suits its store."""

from typing import TYPE_CHECKING, cast

from scrapy_fedfresh.cluster import whole
from scrapy_fedfresh.cluster.alone import Alone
from scrapy_fedfresh.cluster.workers import Workers
from scrapy_fedfresh.coordinator.coordinator import Coordinator
from scrapy_fedfresh.coordinator.parts import Parts, open_frontier, with_valid_rules
from scrapy_fedfresh.dataset.options import Options
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.storage.base import Store
from scrapy_fedfresh.storage.old_sources import move_sources

if TYPE_CHECKING:
    from scrapy_fedfresh.storage.redis.sharded import ShardedStore


def coordinate(
    store: Store,
    policy: Policy,
    now: float,
    *,
    crawling: bool = True,
    dataset: Options | None = None,
) -> Coordinator:
    move_sources(store)
    frontier = open_frontier(store, policy, now)
    if store.shards == 1:
        frontier.load(with_valid_rules(store.pages(), policy))
        parts = Parts(store, frontier, whole.Router(), now, crawling=crawling, dataset=dataset)
        whole.match_rules(parts.transaction)
        return Coordinator(parts, Workers(parts) if store.is_shared else Alone(parts), now)

    # These are slow to import, and often not needed.
    from scrapy_fedfresh.cluster.shards.cluster import Shards
    from scrapy_fedfresh.cluster.shards.routing import Router

    sharded = cast("ShardedStore", store)  # its rows come with each shard that is gained
    router = Router(sharded, frontier.pages)
    parts = Parts(store, frontier, router, now, crawling=crawling, dataset=dataset)
    return Coordinator(parts, Shards(sharded, parts, router), now)
