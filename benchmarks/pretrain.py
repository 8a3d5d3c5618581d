"""Train the weights that ship with the package, or score them on sites that they have not seen.

    python benchmarks/pretrain.py train TRACE...
    python benchmarks/pretrain.py folds TRACE... --score TRACE... --start TIME --end TIME

Each site is crawled in replays, and becomes a node that holds the revisits of those crawls. The
nodes then hold rounds of federated averaging. docs/pretrained.md has the sites and the results.
"""

import argparse
import re
import sys
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from scrapy_fedfresh.dates import DAY_S, parse_time
from scrapy_fedfresh.federation.averaging import Update, average, contribution
from scrapy_fedfresh.lab.metrics import mean_ratio
from scrapy_fedfresh.lab.replay import Setup, node_run, replay
from scrapy_fedfresh.lab.trace import cut, find_traces, load_traces, read_lives, span
from scrapy_fedfresh.model import network
from scrapy_fedfresh.model.change_model import Parts
from scrapy_fedfresh.model.network.training import Trainer
from scrapy_fedfresh.settings import parse_duration


@dataclass(frozen=True)
class Crawl:
    days: int
    interval_days: int
    most_pages: int


YOUNG = Crawl(56, 7, 400)
# These take longest to replay, so each is made of one site in eight.
OLD, DAILY = Crawl(140, 7, 100), Crawl(14, 1, 100)
# With rounds to spare, short updates stray less towards each node's own site.
ROUNDS, COHORT, STEPS = 240, 12, 6
# Traces say nothing of these, so the weights must not either.
UNKNOWN = ("depth", "inlinks", "outlinks", "is_html", "is_data", "cache_lifetime")
# Sites that match one of these share a source or a subject, and so a fold.
RELATED = (
    "terms-.*",
    "cars-.*",
    "jobs-.*",
    "fuel-.*",
    "advisories-.*",
    "shop-(picknpay|makro)",
    "model-prices|models-dev|openrouter",
    "news-(tech|local-tv)",
    "rust-blog|this-week-in-rust",
    "hacker-news|forum-links",
)
BLANK = Parts(pretrained=False)


def revisits(site, path):
    """Make a young crawl of a site and perhaps others, at random times, with or without dates."""
    rng, lives = np.random.default_rng(zlib.crc32(site.encode())), read_lives(path)
    first, last = span(lives)
    trainer = Trainer(rng)
    for crawl in (YOUNG, *(other for other in (OLD, DAILY) if rng.random() < 1 / 8)):
        start = rng.uniform(first, max(first, last - crawl.days * DAY_S))
        end = min(start + crawl.days * DAY_S, last)
        share = crawl.most_pages / max(cut(lives, start, end).mean_pages, 1)
        trace = cut([life for life in lives if rng.random() < share], start, end)
        if trace.urls:
            interval_s, dates = crawl.interval_days * DAY_S, rng.random() < 0.5
            run = node_run(trace, Setup("local", interval_s, parts=BLANK, dates=dates))
            run.advance(end)
            trainer.remember(run.schedule.model.drain_examples())
    return trainer.examples


def gather(options):
    """Return the revisits of each site that has any."""
    options.cache.mkdir(parents=True, exist_ok=True)
    sites = {}
    for site, path in find_traces(options.traces).items():
        if not (cached := options.cache / f"{site}.npy").exists():
            print(f"Crawling {site}", file=sys.stderr)
            np.save(cached, revisits(site, path))
        if len(examples := np.load(cached)):
            sites[site] = examples
    return sites


def federate(sites, rounds):
    """Return the mean of the weights that the last third of the rounds agreed on."""
    rng = np.random.default_rng(0)
    unknown = [network.FEATURES.index(name) for name in UNKNOWN]
    nodes = [Trainer(rng) for _ in sites]
    for node, examples in zip(nodes, sites, strict=True):
        node.remember(examples)
        node.examples["features"][:, unknown] = 0
    weights, agreed = network.initial_weights(), []
    network.layers(weights)[0][0][unknown] = 0
    for _ in range(rounds):
        cohort = [nodes[place] for place in rng.permutation(len(nodes))[:COHORT]]
        updates = (Update(node.propose(weights, STEPS), node.seen) for node in cohort)
        weights = average(weights, sum(map(contribution, updates)))
        agreed.append(weights)
    return np.mean(agreed[2 * rounds // 3 :], axis=0).astype("<f4")


def split(sites, count):
    """Return each site's fold."""
    families = {s: next((r for r in RELATED if re.fullmatch(r, s)), s) for s in sites}
    order = sorted(set(families.values()))
    return {site: order.index(family) % count for site, family in families.items()}


def train(options):
    """Write weights that have seen every site."""
    sites = gather(options)
    np.save(options.output, federate(list(sites.values()), options.rounds))
    print(f"Trained on {sum(map(len, sites.values())):,} revisits of {len(sites)} sites.")


def folds(options):
    """Replay each site alone, from blank weights and from those of the other folds."""
    sites, scored = gather(options), find_traces(options.score or options.traces)
    fold_of = split({*find_traces(options.traces), *scored}, options.folds)
    weights = [
        federate([sites[site] for site in sites if fold_of[site] != fold], options.rounds)
        for fold in range(options.folds)
    ]

    setup = Setup("local", options.interval, parts=BLANK, dates=options.dates)

    def ratio(site, trace, start):
        setups = (replace(setup, seed=seed, weights=start) for seed in range(1, options.seeds + 1))
        return mean_ratio(replay({site: trace}, s, jobs=1).sites[site].stale_ratio for s in setups)

    def show(name, ratios):
        cells = ("-" if ratio is None else f"{ratio:.3f}" for ratio in ratios)
        print(f"| {' | '.join([name, *cells])} |", flush=True)

    print("| Stale ratio | Blank | Trained on other sites |\n|---|---|---|")
    rows = []
    for site, trace in load_traces(scored, options.start, options.end).items():
        rows.append([ratio(site, trace, start) for start in (None, weights[fold_of[site]])])
        show(site, rows[-1])
    show("Geometric mean", map(mean_ratio, zip(*rows, strict=True)))


def parse_options():
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("traces", nargs="+", type=Path, metavar="TRACE")
    common.add_argument("--rounds", type=int, default=ROUNDS)
    common.add_argument(
        "--cache",
        type=Path,
        default=Path(".scrapy/pretrain"),
        metavar="DIR",
        help="keeps the revisits; empty it when the model has changed",
    )
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    add = {}
    for function in (train, folds):
        command = commands.add_parser(function.__name__, help=function.__doc__, parents=[common])
        command.set_defaults(function=function)
        add[function] = command.add_argument
    add[train]("--output", type=Path, default=network.PRETRAINED_PATH)
    add[folds]("--score", nargs="+", type=Path, metavar="TRACE", help="default: all")
    add[folds]("--folds", type=int, default=3)
    add[folds]("--seeds", type=int, default=1)
    add[folds]("--start", type=parse_time)
    add[folds]("--end", type=parse_time)
    add[folds]("--interval", type=parse_duration, default="7d")
    add[folds]("--dates", action="store_true", help="let fetches show when pages last changed")
    return parser.parse_args()


if __name__ == "__main__":
    chosen = parse_options()
    chosen.function(chosen)
