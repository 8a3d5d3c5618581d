"""``scrapy fedfresh simulate``."""

import argparse
import json
import os
from collections.abc import Callable
from dataclasses import asdict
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

    add("nodes", MIN_NODES, "nodes, each with a site of its own")
    add("scaling", MIN_NODES, "other numbers of nodes to federate, if any", "*")
    add("weeks", 2, "simulated weeks, of which the first is not measured")
    add("pages", web.SECTION_PAGES, "pages in a site")
    add("seeds", 0, "each seed makes another web", "+")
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
    write = _writer(opts.output) if opts.output else None
    with progress_bar() as progress:
        task = progress.add_task("Crawling", total=1)
        trials = run_trials(design, opts.jobs, lambda share: progress.update(task, completed=share))
    results = collect(design, trials)
    if opts.json:
        print(_as_json(results))
    else:
        _print(results)
    if write:
        write(results)


def _writer(directory: Path) -> Callable[[Results], None]:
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

    def write(results: Results) -> None:
        try:
            (directory / "paper.json").write_text(_as_json(results) + "\n", encoding="utf-8")
            draw(results, directory)
        except OSError as error:
            raise FedfreshError(f"A file in {directory} cannot be written ({error}).") from None

    return write


def _as_json(results: Results) -> str:
    report: dict[str, Any] = asdict(results) | {"round_s": web.ROUND_S, "paper": PAPER}
    report["claims"] = [asdict(claim) | {"verdict": claim.verdict} for claim in judge(results)]
    return json.dumps(report, indent=2, default=np.ndarray.tolist)


def _print(results: Results) -> None:
    design = results.design
    print_wide(
        f"{design.nodes} nodes, {design.pages} pages each, {design.weeks} weeks. "
        f"Mean (lowest to highest) over seeds {', '.join(map(str, design.seeds))}."
    )
    for title, table in sheets(results):
        print_wide("", title, table)
