"""Figures 3 to 6. Only this module needs matplotlib."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scrapy_fedfresh.lab.paper.results import PAPER, Results
from scrapy_fedfresh.lab.paper.tables import MEASURES
from scrapy_fedfresh.model.columns import Floats

OURS, THEIRS = "#1f6fb2", "#a6a6a6"
_COMPARISONS = {3: ("freshness",), 4: ("coverage", "latency_s"), 5: ("efficiency", "bytes")}


def draw(results: Results, directory: Path) -> None:
    figures = {f"figure-{n}": _comparison(results, keys) for n, keys in _COMPARISONS.items()}
    figures["figure-6"] = _scaling(results)
    for name, figure in figures.items():
        figure.savefig(directory / f"paper-{name}.png", dpi=100)


def _grid(rows: int, columns: int, height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(9, rows * height), layout="constrained")
    panels = [figure.add_subplot(rows, columns, n + 1) for n in range(rows * columns)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _comparison(results: Results, keys: tuple[str, ...]) -> Figure:
    figure, panels = _grid(len(keys), 2, 2.5)
    methods = list(results.methods)
    for key, ours, theirs in zip(keys, panels[::2], panels[1::2], strict=True):
        measure = MEASURES[key]
        values = measure.scale * np.array([results.methods[method][key] for method in methods])
        bars = ours.barh(methods, values.mean(axis=1), xerr=_range(values), color=OURS, capsize=3)
        ours.bar_label(bars, fmt="%.1f", padding=3)
        ours.set_title(f"{measure.name} here, {measure.unit}", loc="left")
        quoted = [measure.paper_scale * PAPER[method].get(key, 0) for method in methods]
        bars = theirs.barh(methods, quoted, color=THEIRS)
        theirs.bar_label(bars, [f"{x:.0f}" if x else "not given" for x in quoted], padding=3)
        theirs.set_title(f"In the paper, {measure.paper_unit}", loc="left")
        theirs.tick_params(labelleft=False)
        for axes in (ours, theirs):
            axes.invert_yaxis()
            axes.margins(x=0.15)
            if measure.unit == "%":
                axes.set(xlim=(0, 112), xticks=range(0, 101, 20))
    return figure


def _scaling(results: Results) -> Figure:
    figure, panels = _grid(1, 2, 3.2)
    sizes = list(results.scaling)
    for key, axes in zip(("freshness", "bytes"), panels, strict=True):
        measure = MEASURES[key]
        values = measure.scale * np.array([results.scaling[nodes][key] for nodes in sizes])
        axes.errorbar(sizes, values.mean(axis=1), _range(values), color=OURS, fmt="o-", capsize=3)
        axes.set(xlabel="Nodes", xticks=sizes)
        axes.set_title(f"{measure.name}, {measure.unit}", loc="left")
    panels[1].set_ylim(0, 1.15 * panels[1].get_ylim()[1])
    return figure


def _range(values: Floats) -> Floats:
    """Return error bars that reach the lowest and highest seed."""
    mean = values.mean(axis=1)
    return np.array([abs(mean - values.min(axis=1)), abs(values.max(axis=1) - mean)])
