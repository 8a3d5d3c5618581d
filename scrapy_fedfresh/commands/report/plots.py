"""The geometry of the plots, in percent of the frame, so that they stretch and text does not."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

_MOST_TICKS = 5
_SHARE_STEPS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
_COUNT_STEPS = [n * 10**power for power in range(6) for n in (1, 2, 5)]
_TIME_STEPS_S = (
    *(unit_s * n for unit_s in (1, 60) for n in (1, 2, 5, 10, 15, 30)),
    *(3600 * n for n in (1, 2, 3, 6, 12)),
    *(86_400 * n for n in (1, 2, 4, 7, 14, 28, 56, 91, 182, 365, 3650)),
)
_TIME_FORMATS = ((60, "%H:%M:%S"), (43_200, "%H:%M"), (86_400, "%a %H:%M"), (91 * 86_400, "%d %b"))


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]

    def place(self, value: float) -> float:
        return round(100 * (value - self.low) / ((self.high - self.low) or 1), 2)


@dataclass(frozen=True)
class Plot:
    across: Axis
    up: Axis
    along: str  # the field of a point that gives its place across

    def x(self, value: float) -> float:
        return self.across.place(value)

    def y(self, value: float) -> float:
        return round(100 - self.up.place(value), 2)

    def line(self, points: Iterable[dict[str, float]], field: str) -> str:
        return " ".join(f"{self.x(point[self.along])},{self.y(point[field])}" for point in points)


class _Doublings(Axis):
    def place(self, value: float) -> float:
        return round(100 * math.log(value / self.low) / math.log(self.high / self.low), 2)


def over_time(points: Sequence[dict[str, float]]) -> Plot:
    return Plot(_times(points[0]["at"], points[-1]["at"]), _shares(_least(points, "lowest")), "at")


def counts_over_time(steps: Sequence[dict[str, float]], step_s: float, field: str) -> Plot:
    most = max(1, *(step[field] for step in steps))
    tick = _step(_COUNT_STEPS, most)
    counts = [n * tick for n in range(math.ceil(most / tick) + 1)]
    across = _times(steps[0]["at"], steps[-1]["at"] + step_s, room=1.6)
    return Plot(across, Axis(0, counts[-1], [(n, f"{n:,}") for n in counts]), "at")


def _times(start: float, end: float, room: float = 1.15) -> Axis:
    step_s = _step(_TIME_STEPS_S, (end - start) * room)
    form = next((form for below_s, form in _TIME_FORMATS if step_s < below_s), "%b %Y")
    steps = range(math.ceil(start / step_s), math.floor(end / step_s) + 1)
    times = [n * step_s for n in steps] or [start]
    ticks = [(at, datetime.fromtimestamp(at, UTC).strftime(form)) for at in times]
    return Axis(start, end, ticks)


def against_budget(points: Sequence[dict[str, float]]) -> Plot:
    ticks = [(0.25, "¼"), (0.5, "½"), (1, "now"), (2, "2×"), (4, "4×")]  # noqa: RUF001
    across = _Doublings(points[0]["multiple"], points[-1]["multiple"], ticks)
    return Plot(across, _shares(_least(points, "freshness")), "multiple")


def against_prediction() -> Plot:
    return Plot(_shares(0), _shares(0), "predicted")


def shade(pace: float, hours: Sequence[Sequence[float]]) -> float:
    """Return a cell's opacity. A host that is never thrice its usual pace stays pale."""
    return round(max(pace / max(3, *map(max, hours)), 0.04), 2)


def _least(points: Sequence[dict[str, Any]], field: str) -> float:
    return float(min(min(point[field], point["round_robin"]) for point in points))


def _shares(least: float) -> Axis:
    step = _step(_SHARE_STEPS, 1 - least)
    shares = [1 - n * step for n in range(max(math.ceil((1 - least) / step), 1) + 1)]
    return Axis(shares[-1], 1, [(share, f"{abs(round(100 * share, 1)):g}%") for share in shares])


def _step(steps: Sequence[float], span: float) -> float:
    return next((step for step in steps if span / step <= _MOST_TICKS), steps[-1])
