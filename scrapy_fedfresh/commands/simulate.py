"""``scrapy fedfresh simulate``."""

import argparse
import json
import os
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scrapy.settings import Settings

from scrapy_fedfresh.commands.experiments import at_least, make_directory, print_wide, progress_bar
from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.federation.pacing import MIN_NODES
from scrapy_fedfresh.lab.paper import web
from scrapy_fedfresh.lab.paper.claims import judge
from scrapy_fedfresh.lab.paper.results import PAPER, Results, collect
from scrapy_fedfresh.lab.paper.tables import sheets
from scrapy_fedfresh.lab.paper.trials import Design, run_trials

SHARERS = 4


def add_options(parser: argparse.ArgumentParser) -> None:
    def add(name: str, least: int, text: str, nargs: str | None = None) -> None:
        default = getattr(Design, name)
        shown = " ".join(map(str, default)) if nargs else default
        parser.add_argument(
            f"--{name}",
            type=at_least(least),
            nargs=nargs,
            default=default,
            metavar="N",
            help=f"{text} (default: {shown})",
        )

    add("nodes", MIN_NODES, "nodes that crawl")
    add("scaling", MIN_NODES, "other numbers of nodes to federate, if any", "*")
    add("weeks", 2, "simulated weeks, of which the first is not measured")
    add("pages", web.SECTION_PAGES, "pages in a site")
    add("seeds", 0, "each seed makes another web", "+")
    parser.add_argument(
        "--sharers",
        type=at_least(1),
        default=SHARERS,
        metavar="N",
        help=f"nodes on each site in the run with overlap, or 1 to skip it (default: {SHARERS})",
    )
    parser.add_argument(
        "--jobs", type=at_least(1), metavar="N", help="processes (default: one for each core)"
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="write the figures and paper.json to DIR"
    )


def run(opts: argparse.Namespace, settings: Settings) -> None:
    if opts.set:
        raise FedfreshError("simulate takes no settings: the experiment is fixed. Remove -s.")
    seeds = tuple(dict.fromkeys(opts.seeds))
    design = Design(opts.nodes, tuple(opts.scaling), opts.weeks, opts.pages, seeds)
    designs = [replace(design, sharers=sharers) for sharers in sorted({1, opts.sharers})]
    write = _writer(opts.output) if opts.output else None
    with progress_bar() as progress:
        task = progress.add_task("Crawling", total=sum(each.node_days for each in designs))
        on_day = partial(progress.advance, task)
        experiments = [collect(each, list(run_trials(each, opts.jobs, on_day))) for each in designs]
    if opts.json:
        print(_as_json(experiments))
    else:
        _print(experiments)
    if write:
        write(experiments)


def _writer(directory: Path) -> Callable[[list[Results]], None]:
    """Find out now, and not after a long run, whether the figures can be drawn and written."""
    try:
        from scrapy_fedfresh.lab.paper.figures import draw
    except ImportError as error:
        raise FedfreshError(
            f"--output needs matplotlib ({error}). Run: pip install matplotlib"
        ) from None
    make_directory("--output", directory)
    if not os.access(directory, os.W_OK):
        raise FedfreshError(f"{directory} cannot be written. Use another --output.")

    def write(experiments: list[Results]) -> None:
        try:
            (directory / "paper.json").write_text(_as_json(experiments) + "\n", encoding="utf-8")
            draw(experiments, directory)
        except OSError as error:
            raise FedfreshError(f"A file in {directory} cannot be written ({error}).") from None

    return write


def _as_json(experiments: list[Results]) -> str:
    apart, *overlapping = map(_report, experiments)
    report = apart | {"round_s": web.ROUND_S, "paper": PAPER}
    report["overlap"] = overlapping[0] if overlapping else None
    return json.dumps(report, indent=2, default=np.ndarray.tolist)


def _report(results: Results) -> dict[str, Any]:
    claims = [asdict(claim) | {"verdict": claim.verdict} for claim in judge(results)]
    return asdict(results) | {"claims": claims}


def _print(experiments: list[Results]) -> None:
    design = experiments[0].design
    print_wide(
        f"{design.nodes} nodes, {design.pages} pages each, {design.weeks} weeks. "
        f"Mean (lowest to highest) over seeds {', '.join(map(str, design.seeds))}."
    )
    for results in experiments:
        print_wide("", results.design.title, "=" * len(results.design.title))
        for title, table in sheets(results):
            print_wide("", title, table)
