"""Brings a shard's rows in line with the rules, the spider's code and the dataset of today.

No worker has all rows, so each shard remembers what it was last brought in line with.
"""

import numpy as np
from msgspec.structs import replace
from xxhash import xxh32_intdigest

from scrapy_fedfresh.coordinator.messages import Code
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.model.columns import Rows
from scrapy_fedfresh.storage.base import Batch
from scrapy_fedfresh.storage.items import HEAD
from scrapy_fedfresh.storage.redis.sharded import ShardedStore
from scrapy_fedfresh.storage.schema import (
    CONTEXT,
    POLICY,
    SHARD_SETTINGS,
    ContextEvidence,
    ShardSettings,
)


class Upkeep:
    """Make it before anything is committed, while the documents still describe the rows."""

    def __init__(self, store: ShardedStore, transaction: Transaction) -> None:
        self._store = store
        self._transaction = transaction
        self._code: Code | None = None
        context, head = CONTEXT.read(store) or ContextEvidence(), HEAD.read(store)
        rules, refills = _digest(POLICY.read(store)), head.refills if head else 0
        self._before = ShardSettings(rules, context.code, context.scope, refills, context.pipelines)
        unmarked = [shard for shard in store.numbers if not store.read(shard, SHARD_SETTINGS)]
        for shard in unmarked:  # they are new, or have been loaded from a dump
            store.put(shard, SHARD_SETTINGS, self._before)
        store.commit(Batch())

    def begin(self, code: Code) -> None:
        self._code = code

    def read(self, shard: int) -> ShardSettings:
        """Call this before the shard's rows are read, as its holder may be updating both."""
        return self._store.read(shard, SHARD_SETTINGS) or self._before

    def apply(self, shard: int, rows: Rows, before: ShardSettings) -> None:
        """Take a shard's rows, whose parents are in the table too."""
        transaction, pages = self._transaction, self._transaction.frontier.pages
        after = replace(before, rules=_digest(transaction.frontier.policy))
        if after.rules != before.rules:
            transaction.match_rules(self._store.details_of(shard))
        if self._code:
            after.code, after.scope, after.pipelines, _ = self._code
            transaction.context.doubt(rows, before, self._code)
        if self._code and transaction.items:
            after.refills = transaction.items.writer.head.refills
            if after.refills != before.refills:
                indexed = np.compress(pages["flags"][rows] & Flag.INDEXED > 0, rows)
                pages.set_bits("flags", indexed, off=Flag.INDEXED)
            transaction.items.fill(rows)
        if after != before:
            self._store.put(shard, SHARD_SETTINGS, after)


def _digest(policy: Policy | None) -> int:
    patterns = [(rule.match.pattern, rule.match.flags) for rule in policy.rules] if policy else []
    return xxh32_intdigest(ascii(patterns).encode())
