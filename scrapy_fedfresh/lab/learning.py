"""Ways for nodes to learn together. Each runs them all up to a time, when a round may be held."""

from collections.abc import Iterator
from functools import partial
from operator import attrgetter, methodcaller
from typing import Protocol

import numpy as np

from scrapy_fedfresh.federation import learner
from scrapy_fedfresh.federation.averaging import LENGTH, average, contribution
from scrapy_fedfresh.federation.pacing import MIN_NODES, is_due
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
    """Yield each time at which a round could be held. In any other way, nodes learn alone."""
    times = [*np.arange(start + gap_s, end, gap_s).tolist(), end]
    if way == "federated":
        return _federated(pool, times)
    return _central(pool, times, seed) if way == "central" else _alone(pool, times)


def _alone(pool: ProcessPool[NodeOnSite], times: list[float]) -> Iterator[float]:
    for until in times:
        pool.each(methodcaller("advance", until))
        yield until


def _federated(pool: ProcessPool[NodeOnSite], times: list[float]) -> Iterator[float]:
    """The seats, pacing and arithmetic of live rounds, without the masks, which cancel."""
    weights = shared_weights(pool)
    ready_at: dict[str, float] = {}
    for until in times:
        seats = pool.each(partial(_earns_seat, until=until))
        ready_at = {name: ready_at.get(name, until) for name in seats if seats[name]}
        waited_s = until - min(ready_at.values(), default=until)
        if is_due(len(ready_at), len(seats), min(MIN_NODES, len(seats)), waited_s):
            contributions = pool.each_with(partial(_contribute, weights=weights), seats)
            weights = average(weights, np.sum(list(contributions.values()), axis=0))
            pool.each(partial(_consider, weights=weights))
            ready_at = {}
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


def _earns_seat(run: NodeOnSite, until: float) -> bool:
    run.advance(until)
    return learner.revisits(run.schedule.model).earn_seat(paced=True)


def _contribute(run: NodeOnSite, seated: bool, weights: Floats) -> Floats:
    if not seated:
        return np.zeros(LENGTH)
    values = contribution(learner.update(run.schedule.model.fork(weights)))
    learner.spend(run.schedule.model)
    return values


def _consider(run: NodeOnSite, weights: Floats) -> None:
    run.schedule.model.consider(weights.copy())


def _gather(run: NodeOnSite, until: float) -> Records:
    run.advance(until)
    return run.schedule.model.drain_examples()


def _stop_training(run: NodeOnSite) -> None:
    run.schedule.model.trains = False


def _adopt(run: NodeOnSite, weights: Floats) -> None:
    # A copy, so that nodes in one process are as separate as nodes in several.
    run.schedule.model.adopt(weights.copy())
