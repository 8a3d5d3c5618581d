"""Ways for nodes to learn together. ``advance`` runs them all up to a time, and holds a round."""

from collections.abc import Iterator
from functools import partial
from typing import Protocol

import numpy as np

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.federation.averaging import Update, average, contribution
from scrapy_fedfresh.lab.node import Node
from scrapy_fedfresh.lab.process_pool import ProcessPool
from scrapy_fedfresh.model.columns import Floats, Records
from scrapy_fedfresh.model.network.training import Trainer


class NodeOnSite(Protocol):
    """A node, with the site that it crawls."""

    @property
    def schedule(self) -> Node: ...

    def advance(self, until: float) -> None: ...


class Federated:
    """The arithmetic of a live round, without the masks, which cancel in the sum."""

    def __init__(self, pool: ProcessPool[NodeOnSite]) -> None:
        self._pool = pool
        self._weights = shared_weights(pool)

    def advance(self, until: float) -> None:
        contributions = self._pool.each(partial(_contribute, until=until))
        self._weights = average(self._weights, np.sum(list(contributions.values()), axis=0))
        self._pool.each(partial(_adopt, weights=self._weights))


class Central:
    """What federation would be if nodes gave away their observations."""

    def __init__(self, pool: ProcessPool[NodeOnSite], seed: int) -> None:
        self._pool = pool
        self._weights = shared_weights(pool)
        self._trainer = Trainer(np.random.default_rng(seed))
        pool.each(_stop_training)

    def advance(self, until: float) -> None:
        for examples in self._pool.each(partial(_gather, until=until)).values():
            self._trainer.remember(examples)
        while self._trainer.behind:
            self._weights = self._trainer.train(self._weights)
        self._pool.each(partial(_adopt, weights=self._weights))


def rounds(start: float, end: float, gap_s: float = DAY_S) -> Iterator[float]:
    """Yield the time at which each round ends."""
    yield from np.arange(start + gap_s, end, gap_s).tolist()
    yield end


def shared_weights(pool: ProcessPool[NodeOnSite]) -> Floats:
    """Return the weights that the nodes last agreed on, or else started with."""
    return next(iter(pool.each(_shared).values()))


def _contribute(run: NodeOnSite, until: float) -> Floats:
    run.advance(until)
    return contribution(Update(*run.schedule.model.update()))


def _gather(run: NodeOnSite, until: float) -> Records:
    run.advance(until)
    return run.schedule.model.drain_examples()


def _stop_training(run: NodeOnSite) -> None:
    run.schedule.model.trains = False


def _adopt(run: NodeOnSite, weights: Floats) -> None:
    # A copy, so that nodes in one process are as separate as nodes in several.
    run.schedule.model.adopt(weights.copy())


def _shared(run: NodeOnSite) -> Floats:
    return run.schedule.model.shared
