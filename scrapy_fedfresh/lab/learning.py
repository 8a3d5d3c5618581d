"""Ways for nodes to learn together. Each runs them all up to a time, and then holds a round."""

from collections.abc import Iterator
from functools import partial
from operator import attrgetter, methodcaller
from typing import Protocol

import numpy as np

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


def rounds(
    pool: ProcessPool[NodeOnSite], way: str, seed: int, start: float, end: float, gap_s: float
) -> Iterator[float]:
    """Yield the time at which each round has ended. In any other way, nodes learn alone."""
    times = [*np.arange(start + gap_s, end, gap_s).tolist(), end]
    if way == "federated":
        return _federated(pool, times)
    return _central(pool, times, seed) if way == "central" else _alone(pool, times)


def _alone(pool: ProcessPool[NodeOnSite], times: list[float]) -> Iterator[float]:
    for until in times:
        pool.each(methodcaller("advance", until))
        yield until


def _federated(pool: ProcessPool[NodeOnSite], times: list[float]) -> Iterator[float]:
    """The arithmetic of a live round, without the masks, which cancel in the sum."""
    weights = shared_weights(pool)
    for until in times:
        contributions = pool.each(partial(_contribute, until=until))
        weights = average(weights, np.sum(list(contributions.values()), axis=0))
        pool.each(partial(_adopt, weights=weights))
        yield until


def _central(pool: ProcessPool[NodeOnSite], times: list[float], seed: int) -> Iterator[float]:
    """What federation would be if nodes gave away their observations."""
    weights, trainer = shared_weights(pool), Trainer(np.random.default_rng(seed))
    pool.each(_stop_training)
    for until in times:
        for examples in pool.each(partial(_gather, until=until)).values():
            trainer.remember(examples)
        while trainer.behind:
            weights = trainer.train(weights)
        pool.each(partial(_adopt, weights=weights))
        yield until


def shared_weights(pool: ProcessPool[NodeOnSite]) -> Floats:
    """Return the weights that the nodes last agreed on, or else started with."""
    weights: dict[str, Floats] = pool.each(attrgetter("schedule.model.shared"))
    return next(iter(weights.values()))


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
