"""Replaying a policy on several sites at once."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.federation.board import MemoryBoard
from scrapy_fedfresh.frontier.policy import Budget, Policy
from scrapy_fedfresh.lab import learning
from scrapy_fedfresh.lab.baselines import BASELINES, Baseline
from scrapy_fedfresh.lab.lists import ListedRun, Lists
from scrapy_fedfresh.lab.members import Member, Members, Sharing, share_of
from scrapy_fedfresh.lab.metrics import Metrics, measure
from scrapy_fedfresh.lab.node import Node
from scrapy_fedfresh.lab.process_pool import assemble
from scrapy_fedfresh.lab.run import DatedRun, NodeRun, Run
from scrapy_fedfresh.lab.sitemap import HintedRun, Hinting, Sitemap
from scrapy_fedfresh.lab.trace import Trace
from scrapy_fedfresh.model.change_model import Parts
from scrapy_fedfresh.model.columns import Floats

OURS = ("local", "federated", "central")
POLICIES = (*BASELINES, *OURS)
# Baselines decide hourly, or this often in an interval if that is more.
_BASELINE_STEP_S = 3_600.0
_STEPS_PER_INTERVAL = 24
# Much of a node's work is the same whatever its size: about as much as this many pages add.
_OVERHEAD_PAGES = 500
_SEEDS_APART = 1_000_003


@dataclass(frozen=True)
class Setup:
    policy: str = "federated"
    #: The allowance would fetch each page this often. None means that there is no budget.
    interval_s: float | None = DAY_S
    #: The time between the runs of a crawl that cron starts, or 0 for a continuous one.
    every_s: float = 0.0
    seed: int = 1
    #: The crawler's settings, less the mode and the budget, which follow from the above.
    settings: Policy = field(default_factory=lambda: Policy(target=None))
    parts: Parts = field(default_factory=Parts)
    #: What the nodes start from, if not from nothing.
    weights: Floats | None = None
    hinting: Hinting | None = None
    #: Whether the hints are cards on list pages, rather than dates in a sitemap.
    cards: bool = False
    #: Whether a fetch shows when its page last changed. It does not go with ``hinting``.
    dates: bool = False
    #: The nodes that pass notices of each site. It goes with neither of the two above.
    sharing: Sharing | None = None

    def per_day(self, trace: Trace) -> float | None:
        return trace.mean_pages * DAY_S / self.interval_s if self.interval_s else None


@dataclass(frozen=True)
class Result:
    sites: dict[str, Metrics]
    #: The weights that the crawler's nodes shared at the end.
    weights: Floats | None


def replay(
    traces: Mapping[str, Trace],
    setup: Setup,
    *,
    logs: Mapping[str, Path] | None = None,
    jobs: int | None = None,
    on_progress: Callable[[float], object] = lambda share: None,
) -> Result:
    """Replay traces of one window, and write each site's fetches to its path in ``logs``."""
    start, end = next((trace.start, trace.end) for trace in traces.values())
    build: Callable[[Trace, Setup], Any] = node_run if setup.policy in OURS else baseline_run
    builders = {name: partial(build, trace, setup) for name, trace in traces.items()}
    costs = {name: _OVERHEAD_PAGES + trace.mean_pages for name, trace in traces.items()}
    with assemble(builders, costs, jobs) as pool:
        way = "local" if setup.policy == "federated" and len(traces) == 1 else setup.policy
        for until in learning.rounds(pool, way, setup.seed, start, end, DAY_S):
            on_progress((until - start) / (end - start))
        if logs:
            pool.each_with(_write_log, logs)
        weights = learning.shared_weights(pool) if setup.policy in OURS else None
        return Result(pool.each(_measure), weights)


def node_run(trace: Trace, setup: Setup) -> NodeRun:
    node, per_day = _node(trace, setup, setup.seed), setup.per_day(trace)
    if setup.sharing:
        first = Members(trace, node, per_day, board := MemoryBoard())
        first.others = list(_other_members(trace, setup, setup.sharing, board))
        return first
    if setup.hinting and setup.cards:
        return ListedRun(trace, node, per_day, Lists(trace, setup.hinting, setup.seed))
    if setup.hinting:
        return HintedRun(trace, node, per_day, Sitemap(trace, setup.hinting, setup.seed))
    return (DatedRun if setup.dates else NodeRun)(trace, node, per_day)


def _node(trace: Trace, setup: Setup, seed: int) -> Node:
    per_day = setup.per_day(trace)
    budget = Budget(per_day, DAY_S) if per_day else None
    # A trace has no links, so a whole run would reach none of its pages.
    policy = replace(setup.settings, continuous=not setup.every_s, budget=budget, whole=False)
    node = Node(policy, setup.parts, trace.start, seed, setup.every_s)
    if setup.weights is not None:
        node.model.adopt(setup.weights.copy())
    return node


def _other_members(
    trace: Trace, setup: Setup, sharing: Sharing, board: MemoryBoard
) -> Iterator[Member]:
    """Each has the same allowance for a page as the first. Their runs are evenly spaced."""
    for number in range(1, sharing.nodes):
        part, keys = share_of(trace, sharing.overlap, [setup.seed, number])
        if part.urls:
            node = _node(part, setup, setup.seed + _SEEDS_APART * number)
            node.keys = keys
            lie = sharing.lie if number == sharing.nodes - 1 else None
            member = Member(part, node, setup.per_day(part), board, lie)
            member.wake_at += setup.every_s * number / sharing.nodes
            yield member


def baseline_run(trace: Trace, setup: Setup) -> Run[Baseline]:
    per_day = setup.per_day(trace)
    if not (per_day and setup.interval_s):
        raise ValueError(f"{setup.policy} needs a budget.")
    step_s = setup.every_s or min(_BASELINE_STEP_S, setup.interval_s / _STEPS_PER_INTERVAL)
    return Run(trace, BASELINES[setup.policy](setup.interval_s, per_day, step_s), per_day)


def _write_log(run: Run[Any], path: Path) -> None:
    try:
        run.world.fetches.write(path, run.trace.urls)
    except OSError as error:
        raise FedfreshError(f"{path} cannot be written ({error.strerror}).") from None


def _measure(run: Run[Any]) -> Metrics:
    estimate = run.estimated_freshness if isinstance(run, NodeRun) else None
    return measure(run.trace, run.world.fetches, run.per_day, estimate, run.polls)
