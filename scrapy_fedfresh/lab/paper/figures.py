"""Figures 3 to 6, with a colour for each experiment. Only this module needs matplotlib."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scrapy_fedfresh.lab.paper.results import PAPER, Results
from scrapy_fedfresh.lab.paper.tables import MEASURES
from scrapy_fedfresh.model.columns import Floats

OURS, THEIRS = ("#1f6fb2", "#e08a1e"), "#a6a6a6"
_COMPARISONS = {3: ("freshness",), 4: ("coverage", "latency_s"), 5: ("efficiency", "bytes")}


def draw(experiments: Sequence[Results], directory: Path) -> None:
    figures = {f"figure-{n}": _comparison(experiments, keys) for n, keys in _COMPARISONS.items()}
    figures["figure-6"] = _scaling(experiments)
    for name, figure in figures.items():
        figure.legend(
            *figure.axes[0].get_legend_handles_labels(), loc="outside lower left", ncols=2
        )
        figure.savefig(directory / f"paper-{name}.png", dpi=100)


def _grid(rows: int, columns: int, height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(9, rows * height), layout="constrained")
    panels = [figure.add_subplot(rows, columns, n + 1) for n in range(rows * columns)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _comparison(experiments: Sequence[Results], keys: tuple[str, ...]) -> Figure:
    figure, panels = _grid(len(keys), 2, 3.4)
    methods, height = list(experiments[0].methods), 0.8 / len(experiments)
    for key, ours, theirs in zip(keys, panels[::2], panels[1::2], strict=True):
        measure = MEASURES[key]
        for n, results in enumerate(experiments):
            values = measure.scale * np.array([results.methods[method][key] for method in methods])
            bars = ours.barh(
                np.arange(len(methods)) + (n + 0.5) * height - 0.4,
                values.mean(axis=1),
                height,
                xerr=_range(values),
                color=OURS[n],
                label=results.design.title,
            )
            ours.bar_label(bars, fmt="%.1f", padding=3)
        ours.set_yticks(range(len(methods)), methods)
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


def _scaling(experiments: Sequence[Results]) -> Figure:
    figure, panels = _grid(1, 2, 3.4)
    sizes = list(experiments[0].scaling)
    for key, axes in zip(("freshness", "bytes"), panels, strict=True):
        measure = MEASURES[key]
        for results, colour in zip(experiments, OURS, strict=False):
            values = measure.scale * np.array([results.scaling[nodes][key] for nodes in sizes])
            mean, label = values.mean(axis=1), results.design.title
            axes.errorbar(sizes, mean, _range(values), color=colour, fmt="o-", label=label)
        axes.set(xlabel="Nodes", xticks=sizes)
        axes.set_title(f"{measure.name}, {measure.unit}", loc="left")
    panels[1].set_ylim(0, 1.15 * panels[1].get_ylim()[1])
    return figure


def _range(values: Floats) -> Floats:
    """Return error bars that reach the lowest and highest seed."""
    mean = values.mean(axis=1)
    return np.array([abs(mean - values.min(axis=1)), abs(values.max(axis=1) - mean)])
