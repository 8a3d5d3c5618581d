"""Running every method on the same webs, at the budget that the heuristics have fixed."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from operator import methodcaller
from statistics import fmean
from typing import Any

import numpy as np

from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.lab import learning
from scrapy_fedfresh.lab.paper import traffic, web
from scrapy_fedfresh.lab.paper.calibration import HEURISTICS, calibrate, run_heuristic
from scrapy_fedfresh.lab.paper.crawl import Circle, Crawl, LinkedNode, MemberCrawl, budget
from scrapy_fedfresh.lab.paper.tally import Tally
from scrapy_fedfresh.lab.process_pool import assemble
from scrapy_fedfresh.model.change_model import Parts
from scrapy_fedfresh.model.columns import Floats

#: How the nodes of each method learn, and whether by reinforcement too.
LEARNERS = {
    "reinforcement": ("local", True),
    "central": ("central", False),
    "federated": ("federated", False),
    "federated+RL": ("federated", True),
}
METHODS = (*HEURISTICS, *LEARNERS)
# Multiples of it spread evenly between 0 and 1, however many there are.
_GOLDEN = (math.sqrt(5) - 1) / 2
_SEEDS_APART = 1_000_003


@dataclass(frozen=True)
class Design:
    nodes: int = 20
    #: Other sizes at which to run the federation.
    scaling: tuple[int, ...] = (10, 35, 50)
    weeks: int = 4
    pages: int = web.PAGES
    seeds: tuple[int, ...] = (1, 2, 3)
    #: The nodes that crawl each site. Above 1, other sizes keep to the same sites.
    sharers: int = 1

    @property
    def sizes(self) -> list[int]:
        return sorted({self.nodes, *self.scaling})

    @property
    def sites(self) -> int:
        return math.ceil(self.nodes / self.sharers)

    @property
    def title(self) -> str:
        if self.sharers == 1:
            return "No overlap: a site for each node"
        return f"Overlap: the nodes share {self.sites} site{'s' * (self.sites > 1)}"

    @property
    def plan(self) -> list[tuple[str, int]]:
        """The learners' trials, each with the nodes that it has to run."""
        # A node that learns alone is the same whoever else crawls its site.
        plan = [("reinforcement", self.sites), ("central", self.nodes)]
        return [*plan, ("federated+RL", self.nodes), *(("federated", n) for n in self.sizes)]

    @property
    def node_days(self) -> int:
        return sum(nodes for _, nodes in self.plan) * len(self.seeds) * self.weeks * 7


@dataclass(frozen=True)
class Trial:
    """One method on one seed's web."""

    #: Of the first node on each site.
    sites: list[Tally]
    # Only central training has these.
    shipped: list[traffic.Shipped] = field(default_factory=list)
    weights_bytes: int = 0
    # Only a federation has these. They are a node's over the whole run, as a mean.
    exchanged: traffic.Exchanged = field(default_factory=lambda: traffic.Exchanged(0, 0))
    notice_bytes: float = 0


@dataclass(frozen=True)
class Trials:
    """All that is run on one seed's web."""

    interval_s: float
    methods: dict[str, Trial]
    #: The federation at each size.
    scaling: dict[int, Trial]


def run_trials(
    design: Design, jobs: int | None = None, on_day: Callable[[int], object] = lambda nodes: None
) -> Iterator[Trials]:
    """Yield each seed's trials. ``on_day`` is told how many nodes have crawled for another day."""
    for seed in design.seeds:
        sites = [web.make_site(seed, n, design.pages, design.weeks) for n in range(design.sites)]
        interval_s = calibrate(sites)
        methods = {method: Trial(run_heuristic(method, sites, interval_s)) for method in HEURISTICS}
        scaling = {}
        for method, nodes in design.plan:
            trial = _run(Fleet(design, method, seed, interval_s), nodes, jobs, on_day)
            if method == "federated":
                scaling[nodes] = trial
            else:
                methods[method] = trial
        yield Trials(interval_s, methods | {"federated": scaling[design.nodes]}, scaling)


@dataclass
class Fleet:
    """Makes the crawls of one trial. Those that share a site must be made in one process."""

    design: Design
    method: str
    seed: int
    interval_s: float
    _circles: dict[int, Circle] = field(default_factory=dict)

    def crawl(self, number: int) -> Crawl[LinkedNode]:
        design, (way, reinforce) = self.design, LEARNERS[self.method]
        turn, site_number = divmod(number, design.sites) if design.sharers > 1 else (0, number)
        site = web.make_site(self.seed, site_number, design.pages, design.weeks)
        allowance = budget(site, self.interval_s)
        policy = Policy(continuous=True, budget=allowance, target=None, reinforce=reinforce)
        seed, phase = self.seed + _SEEDS_APART * turn, turn * _GOLDEN % 1
        node = LinkedNode(policy, Parts(reinforcement=reinforce), web.START, seed)
        if way != "federated":
            return Crawl(site, node, self.interval_s, phase)
        circle = self._circles.setdefault(site_number, Circle())
        return MemberCrawl(site, node, self.interval_s, phase, circle)


def _run(fleet: Fleet, nodes: int, jobs: int | None, on_day: Callable[[int], object]) -> Trial:
    design, (way, _) = fleet.design, LEARNERS[fleet.method]
    end = web.START + design.weeks * web.WEEK_S
    builders: dict[str, Callable[[], Any]] = {
        f"{n:09}": partial(fleet.crawl, n) for n in range(nodes)
    }
    shares_boards = way == "federated" and design.sharers > 1
    with assemble(builders, dict.fromkeys(builders, 1), 1 if shares_boards else jobs) as pool:
        for _ in learning.rounds(pool, way, fleet.seed, web.START, end, web.ROUND_S):
            on_day(nodes)
        sites = list(pool.each(methodcaller("tally")).values())[: design.sites]
        if way == "federated":
            exchanged = traffic.exchange(list(pool.each(_revisited_at).values()), end)
            notice_bytes = fmean(pool.each(_notice_bytes).values())
            return Trial(sites, exchanged=exchanged, notice_bytes=notice_bytes)
        if way == "central":
            weights = learning.shared_weights(pool)
            return Trial(sites, list(pool.each(_ship).values()), traffic.weights_size(weights))
        return Trial(sites)


def _revisited_at(crawl: Crawl[LinkedNode]) -> Floats:
    log = crawl.schedule.log
    return np.asarray(log["at"][log["taught"]])


def _notice_bytes(crawl: MemberCrawl) -> int:
    tally = crawl.mailbox.courier.record.tally
    return tally.bytes_sent + tally.bytes_read


def _ship(crawl: Crawl[LinkedNode]) -> traffic.Shipped:
    node = crawl.schedule
    return traffic.ship(node.log, node.frontier.pages, crawl.site.trace.end)
