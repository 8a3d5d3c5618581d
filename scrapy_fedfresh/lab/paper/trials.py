"""Running every method on the same webs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.frontier.policy import Budget, Policy
from scrapy_fedfresh.lab import learning
from scrapy_fedfresh.lab.paper import traffic, web
from scrapy_fedfresh.lab.paper.crawl import BreadthFirst, Crawl, LinkBased, LinkedNode
from scrapy_fedfresh.lab.paper.tally import Tally, tally
from scrapy_fedfresh.lab.process_pool import ProcessPool, assemble
from scrapy_fedfresh.model.change_model import Parts
from scrapy_fedfresh.model.columns import Floats

HEURISTICS = {"breadth-first": BreadthFirst, "link-based": LinkBased}
METHODS = (*HEURISTICS, "reinforcement", "central", "federated")
_SINCE = web.START + web.WARM_UP_S


@dataclass(frozen=True)
class Design:
    nodes: int = 20
    #: Other sizes at which to run the federation.
    scaling: tuple[int, ...] = (10, 35, 50)
    weeks: int = 4
    pages: int = web.PAGES
    seeds: tuple[int, ...] = (1, 2, 3)

    @property
    def sizes(self) -> list[int]:
        return sorted({self.nodes, *self.scaling})


@dataclass(frozen=True)
class Trial:
    """One method on one seed's web. Lists are in order of site."""

    sites: list[Tally]
    # Only central training has these.
    shipped: list[traffic.Shipped] = field(default_factory=list)
    weights_bytes: int = 0
    # Only a federation has this.
    exchanged: traffic.Exchanged = field(default_factory=lambda: traffic.Exchanged(0, 0))


#: For each method and number of nodes, a trial for each seed.
Trials = dict[tuple[str, int], list[Trial]]


def run_trials(
    design: Design,
    jobs: int | None = None,
    on_progress: Callable[[float], object] = lambda share: None,
) -> Trials:
    plan = [(method, design.nodes) for method in METHODS if method != "federated"]
    plan += [("federated", nodes) for nodes in design.sizes]
    work_s = sum(nodes for _, nodes in plan) * len(design.seeds) * design.weeks * web.WEEK_S
    done_s, end = 0.0, web.START + design.weeks * web.WEEK_S
    trials: Trials = {}
    for (method, nodes), seed in product(plan, design.seeds):
        builders = {f"{n:09}": partial(make_crawl, design, method, seed, n) for n in range(nodes)}
        # The heuristics would be done before a worker had started.
        processes = 1 if method in HEURISTICS else jobs
        with assemble(builders, dict.fromkeys(builders, 1), processes) as pool:
            for _ in learning.rounds(pool, method, seed, web.START, end, web.ROUND_S):
                done_s += nodes * web.ROUND_S
                on_progress(done_s / work_s)
            trials.setdefault((method, nodes), []).append(_trial(pool, method, end))
    return trials


def make_crawl(design: Design, method: str, seed: int, number: int) -> Crawl[Any]:
    site = web.make_site(seed, number, design.pages, design.weeks)
    if method in HEURISTICS:
        return Crawl(site, HEURISTICS[method]())
    reinforce = method == "reinforcement"
    budget = Budget(site.per_day, DAY_S)
    policy = Policy(continuous=True, budget=budget, target=None, reinforce=reinforce)
    return Crawl(site, LinkedNode(policy, Parts(reinforcement=reinforce), web.START, seed))


def _trial(pool: ProcessPool[Crawl[Any]], method: str, end: float) -> Trial:
    sites = list(pool.each(_tally).values())
    if method == "federated":
        revisited_at = list(pool.each(_revisited_at).values())
        return Trial(sites, exchanged=traffic.exchange(revisited_at, end))
    if method != "central":
        return Trial(sites)
    weights = learning.shared_weights(pool)
    return Trial(sites, list(pool.each(_ship).values()), traffic.weights_size(weights))


def _tally(crawl: Crawl[Any]) -> Tally:
    return tally(crawl.site.trace, crawl.world.fetches, _SINCE)


def _revisited_at(crawl: Crawl[LinkedNode]) -> Floats:
    log = crawl.schedule.log
    return np.asarray(log["at"][log["taught"]])


def _ship(crawl: Crawl[LinkedNode]) -> traffic.Shipped:
    node = crawl.schedule
    return traffic.ship(node.log, node.frontier.pages, crawl.site.trace.end)
