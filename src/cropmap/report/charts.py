"""Lays out line charts for the page, which draws them as SVG so that any script's text stays sharp text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cropmap.arrays import Array
from cropmap.validation.curves import Curve

# The plot's edges and the chart's height, in the page's pixels.
LEFT = 64
TOP = 12
BOTTOM = 272
HEIGHT = 320
FULL_WIDTH = 760
HALF_WIDTH = 440
_RIGHT_MARGIN = 36
_MOST_TICKS = 11


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    values: Sequence[float]
    spread: tuple[Sequence[float], Sequence[float]] | None = None


@dataclass(frozen=True)
class Chart:
    width: int
    right: int
    marks: list[float]
    x_title: str
    y_title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[tuple[Series, str, str]]
    """Each series with the points of its line and of its band."""


def line_chart(
    x: Sequence[float] | Sequence[str],
    series: Sequence[Series],
    x_title: str,
    y_title: str,
    marks: Sequence[float] = (),
    width: int = FULL_WIDTH,
) -> Chart:
    """`x` holds numbers, or names to be spaced evenly."""
    if isinstance(x[0], str):
        along = np.arange(len(x), dtype=float)
        x_ticks = [(float(index), str(x[index])) for index in range(0, len(x), math.ceil(len(x) / _MOST_TICKS))]
    else:
        along = np.array(x, float)
        x_ticks = [(value, text) for value, text in _round_ticks(along) if along.min() <= value <= along.max()]
    all_y = np.concatenate([np.ravel(line.spread or line.values) for line in series])
    y_ticks = _round_ticks(all_y[~np.isnan(all_y)])
    right = width - _RIGHT_MARGIN

    def across(values: Array | float) -> Any:
        return np.interp(values, [along.min(), along.max()], [LEFT, right])

    def up(values: Sequence[float] | float) -> Any:
        return np.interp(values, [y_ticks[0][0], y_ticks[-1][0]], [BOTTOM, TOP])

    def points(values: Sequence[float]) -> list[str]:
        places = zip(across(along), up(values), strict=True)
        return [f"{left:.1f},{top:.1f}" for left, top in places if not math.isnan(top)]

    def band_around(line: Series) -> list[str]:
        return points(line.spread[0]) + points(line.spread[1])[::-1] if line.spread else []

    return Chart(
        width=width,
        right=right,
        marks=[round(float(across(mark)), 1) for mark in marks],
        x_title=x_title,
        y_title=y_title,
        x_ticks=[(round(float(across(value)), 1), text) for value, text in x_ticks],
        y_ticks=[(round(float(up(value)), 1), text) for value, text in y_ticks],
        lines=[(line, " ".join(points(line.values)), " ".join(band_around(line))) for line in series],
    )


def curve_chart(curve: Curve) -> Chart:
    limit = math.inf if curve.y_limit is None else curve.y_limit
    series = Series(curve.y_title, "#1d5e36", [y if y <= limit else math.nan for y in curve.y])
    return line_chart(curve.x, [series], curve.x_title, curve.y_title, curve.marks, HALF_WIDTH)


def captioned_charts(curves: Sequence[Curve]) -> list[tuple[Chart, str]]:
    return [(curve_chart(curve), curve.caption) for curve in curves if len(curve.x) > 1]


def _round_ticks(values: Array) -> list[tuple[float, str]]:
    rough = (float(np.ptp(values)) or 1) / 6
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(values.min() / step)
    last = max(math.ceil(values.max() / step), first + 1)
    return [(index * step, f"{index * step:,.6g}") for index in range(first, last + 1)]
