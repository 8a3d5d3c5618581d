"""The results as tables of text."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from rich.table import Table

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.lab.paper.calibration import FRESHNESS, HEURISTICS
from scrapy_fedfresh.lab.paper.claims import judge
from scrapy_fedfresh.lab.paper.results import PAPER, Results
from scrapy_fedfresh.model.columns import Floats


@dataclass(frozen=True)
class Measure:
    """How to show one measure. The paper's latency and bytes are in other units than ours."""

    name: str
    scale: float
    unit: str
    paper_scale: float
    paper_unit: str


MEASURES = {
    "freshness": Measure("Freshness", 100, "%", 100, "%"),
    "coverage": Measure("Coverage", 100, "%", 100, "%"),
    "fresh_coverage": Measure("Live pages up to date", 100, "%", 100, "%"),
    "latency_s": Measure("Latency", 1 / 3_600, "h", 1, "s"),
    "efficiency": Measure("Bandwidth efficiency", 100, "%", 100, "%"),
    "bytes": Measure("Communication", 1e-3, "kB/node/day", 1e-6, "MB/epoch"),
    "notice_bytes": Measure("Of which notices", 1e-3, "kB/node/day", 1e-6, "MB/epoch"),
}


def _table(headings: list[str], rows: list[list[str]]) -> Table:
    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    return table


def sheets(results: Results) -> Iterator[tuple[str, Table]]:
    yield "The budget, which the heuristics fix before any other method runs", _budget(results)
    yield "Table 2", _comparison(results, "freshness")
    yield "Table 3", _comparison(results, "coverage", "fresh_coverage", "latency_s")
    yield "Table 4", _comparison(results, "efficiency", "bytes")
    fewest = min(*results.scaling, results.design.sites)
    yield f"Scaling, with the freshness of the first {fewest} sites", _scaling(results)
    yield "Federation against central training, by what the centre is sent", _costs(results)
    rows = [[c.text, _spread(100 * c.measured), c.verdict] for c in judge(results)]
    yield "Claims", _table(["Of the federated crawler", "Measured, % or points", "Verdict"], rows)


def _budget(results: Results) -> Table:
    freshness = np.mean([results.methods[method]["freshness"] for method in HEURISTICS], axis=0)
    per_day = results.design.pages * DAY_S / results.interval_s
    return _table(
        ["Fetches/node/day", "Mean freshness of the heuristics, %", "Paper, %"],
        [[_spread(per_day), _spread(100 * freshness), f"{100 * FRESHNESS:.0f}"]],
    )


def _comparison(results: Results, *keys: str) -> Table:
    headings, rows = ["Method"], [[method] for method in results.methods]
    for key in keys:
        measure = MEASURES[key]
        headings.append(f"{measure.name}, {measure.unit}")
        for row, figures in zip(rows, results.methods.values(), strict=True):
            row.append(_spread(measure.scale * figures[key]))
        if key in PAPER["federated"]:
            headings.append(f"Paper, {measure.paper_unit}")
            for row, method in zip(rows, results.methods, strict=True):
                paper = PAPER[method].get(key)
                row.append("-" if paper is None else f"{measure.paper_scale * paper:.0f}")
    return _table(headings, rows)


def _scaling(results: Results) -> Table:
    shown = {key: MEASURES[key] for key in ("freshness", "bytes", "notice_bytes")}
    return _table(
        ["Nodes", *(f"{m.name}, {m.unit}" for m in shown.values()), "Rounds a node was in"],
        [
            [
                str(nodes),
                *(_spread(m.scale * figures[key]) for key, m in shown.items()),
                _spread(figures["rounds"]),
            ]
            for nodes, figures in results.scaling.items()
        ],
    )


def _costs(results: Results) -> Table:
    ours, measure = results.methods["federated"]["bytes"], MEASURES["bytes"]
    rows = [
        [form, _spread(measure.scale * central), _spread(100 * (1 - ours / central))]
        for form, central in results.central_bytes.items()
    ]
    return _table(["Central training", measure.unit, "Federation saves, %"], rows)


def _spread(values: Floats) -> str:
    low, high = f"{values.min():.2f}", f"{values.max():.2f}"
    return low if low == high else f"{values.mean():.2f} ({low} to {high})"
