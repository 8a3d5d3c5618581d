"""The results as tables of text."""

from collections.abc import Iterator
from dataclasses import dataclass

from rich.table import Table

from scrapy_fedfresh.lab.paper.claims import judge
from scrapy_fedfresh.lab.paper.results import AIM, CRAWL_SIZES, PAPER, Results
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
    "latency_s": Measure("Latency", 1 / 3_600, "h", 1, "s"),
    "efficiency": Measure("Bandwidth efficiency", 100, "%", 100, "%"),
    "bytes": Measure("Communication", 1e-3, "kB/node/round", 1e-6, "MB/epoch"),
}


def _table(headings: list[str], rows: list[list[str]]) -> Table:
    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    return table


def sheets(results: Results) -> Iterator[tuple[str, Table]]:
    yield "Table 2", _comparison(results, "freshness")
    yield "Table 3", _comparison(results, "coverage", "latency_s")
    yield "Table 4", _comparison(results, "efficiency", "bytes")
    fewest = min(results.scaling)
    yield f"Scaling, with the freshness of the first {fewest} sites", _scaling(results)
    yield "Federation against central training, by a node's fetches in a round", _costs(results)
    rows = [[c.text, _spread(100 * c.measured), c.verdict] for c in judge(results)]
    yield "Claims", _table(["Of the federated crawler", "Measured, % or points", "Verdict"], rows)


def _comparison(results: Results, *keys: str) -> Table:
    headings, rows = ["Method"], [[method] for method in results.methods]
    for key in keys:
        measure = MEASURES[key]
        headings += [f"{measure.name}, {measure.unit}", f"Paper, {measure.paper_unit}"]
        for row, (method, figures) in zip(rows, results.methods.items(), strict=True):
            paper = PAPER[method].get(key)
            row.append(_spread(measure.scale * figures[key]))
            row.append("-" if paper is None else f"{measure.paper_scale * paper:.0f}")
    return _table(headings, rows)


def _scaling(results: Results) -> Table:
    shown = {key: MEASURES[key] for key in ("freshness", "bytes")}
    return _table(
        ["Nodes", *(f"{measure.name}, {measure.unit}" for measure in shown.values())],
        [
            [str(nodes), *(_spread(m.scale * figures[key]) for key, m in shown.items())]
            for nodes, figures in results.scaling.items()
        ],
    )


def _costs(results: Results) -> Table:
    costs, measured = results.costs.values(), results.costs["examples"].fetches
    rows = [["Log bytes per fetch", *(f"{x.log_bytes_per_fetch:.1f}" for x in costs)]]
    for fetches, note in [(measured, "measured"), *((n, "extrapolated") for n in CRAWL_SIZES)]:
        label = f"Saving at {fetches:,.0f} fetches ({note})"
        rows.append([label, *(f"{x.saving(fetches):+.0%}" for x in costs)])
    for goal, saving in (("break even", 0), (f"save {AIM:.0%}", AIM)):
        rows.append([f"Fetches to {goal}", *(f"{x.fetches_to_save(saving):,.0f}" for x in costs)])
    return _table(["The central baseline ships", *results.costs], rows)


def _spread(values: Floats) -> str:
    low, high = f"{values.min():.2f}", f"{values.max():.2f}"
    return low if low == high else f"{values.mean():.2f} ({low} to {high})"
