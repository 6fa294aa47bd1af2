"""The area of each class."""

from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array
from cropmap.labels.legend import Legend
from cropmap.scene.grid import Grid, Window
from cropmap.validation.areas import Estimate

SQUARE_METRES_PER_HECTARE = 1e4


@dataclass(frozen=True)
class ClassArea:
    value: int | None
    name: str
    pixels: int
    hectares: float | None
    """None without georeferencing."""
    estimate: Estimate | None = None
    """Of the true area, from a random sample."""

    @property
    def size(self) -> float:
        return self.pixels if self.hectares is None else self.hectares


def tally(grid: Grid, tile: Window, valid: Array, classes: Array, class_count: int) -> Array:
    """Pixels and square metres of each class, given the classes of a tile's valid pixels."""
    pixels = np.bincount(classes, minlength=class_count)
    square_metres: Array = np.zeros(class_count)
    if grid.crs:
        square_metres = np.bincount(classes, grid.pixel_areas(tile)[valid], class_count)
    return np.array([pixels, square_metres])


def class_areas(legend: Legend, totals: Array, grid: Grid) -> tuple[ClassArea, ...]:
    """For the sum of the tiles' tallies."""
    areas = []
    for map_class, (pixels, square_metres) in zip(legend, totals.T.tolist(), strict=True):
        hectares = square_metres / SQUARE_METRES_PER_HECTARE if grid.crs else None
        areas.append(ClassArea(map_class.value, map_class.name, round(pixels), hectares))
    return tuple(areas)
