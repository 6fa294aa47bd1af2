"""Lays out line charts for the page, which draws them as SVG so that any script's text stays sharp text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cropmap.arrays import Array

WIDTH, HEIGHT = 760, 320
LEFT, RIGHT, TOP, BOTTOM = 64, 724, 12, 272
_MOST_TICKS = 11


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    values: Sequence[float]
    spread: tuple[Sequence[float], Sequence[float]] | None = None


@dataclass(frozen=True)
class Chart:
    x_title: str
    y_title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[tuple[Series, str, str]]
    """Each series with the points of its line and of its band."""


def line_chart(x: Sequence[float] | Sequence[str], series: Sequence[Series], x_title: str, y_title: str) -> Chart:
    """`x` holds numbers, or names to be spaced evenly."""
    if isinstance(x[0], str):
        along = np.arange(len(x), dtype=float)
        x_ticks = [(float(index), str(x[index])) for index in range(0, len(x), math.ceil(len(x) / _MOST_TICKS))]
    else:
        along = np.array(x, float)
        x_ticks = [tick for tick in _round_ticks(along) if along.min() <= tick[0] <= along.max()]
    y_ticks = _round_ticks(np.concatenate([np.ravel(one.spread or one.values) for one in series]))

    def across(values: Array | float) -> Any:
        return np.interp(values, [along.min(), along.max()], [LEFT, RIGHT])

    def up(values: Sequence[float] | float) -> Any:
        return np.interp(values, [y_ticks[0][0], y_ticks[-1][0]], [BOTTOM, TOP])

    def points(values: Sequence[float]) -> list[str]:
        return [f"{x:.1f},{y:.1f}" for x, y in zip(across(along), up(values), strict=True)]

    lines = [
        (
            one,
            " ".join(points(one.values)),
            " ".join(points(one.spread[0]) + points(one.spread[1])[::-1]) if one.spread else "",
        )
        for one in series
    ]
    return Chart(
        x_title,
        y_title,
        [(round(float(across(value)), 1), text) for value, text in x_ticks],
        [(round(float(up(value)), 1), text) for value, text in y_ticks],
        lines,
    )


def _round_ticks(values: Array) -> list[tuple[float, str]]:
    rough = (float(np.ptp(values)) or 1) / 6
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(values.min() / step)
    last = max(math.ceil(values.max() / step), first + 1)
    return [(index * step, f"{index * step:,.6g}") for index in range(first, last + 1)]
