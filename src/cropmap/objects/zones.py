"""Zones: numbered areas of a grid, such as segments or the user's parcels."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cropmap.arrays import Array, kernel
from cropmap.scene.grid import Grid, Window
from cropmap.tiles.plan import pixels_by_tile

if TYPE_CHECKING:
    from cropmap.labels.parcels import Parcels

# A run is one zone's stretch of one row: columns [START, END).
ZONE, ROW, START, END = range(4)
# Ids are read in tiles of this side, which take 4 MB.
_SIDE = 1024


class Zones(ABC):
    """Ids count from 1 to `count`, and 0 is no zone."""

    def __init__(self, grid: Grid, count: int) -> None:
        self.grid = grid
        self.count = count

    @abstractmethod
    def read(self, window: Window) -> Array:
        """The id of each pixel, as uint32. The window may reach past the grid."""

    def at(self, rows: Array, cols: Array) -> Array:
        """The id at each of these pixels."""
        ids = np.empty(len(rows), np.uint32)
        for in_tile in pixels_by_tile(rows, cols, _SIDE):
            window = Window.around(rows[in_tile], cols[in_tile])
            ids[in_tile] = self.read(window)[rows[in_tile] - window.top, cols[in_tile] - window.left]
        return ids

    @cached_property
    def boxes(self) -> Array:
        """Top, left, bottom and right of each id; bottom is 0 for one that has no pixel."""
        boxes = np.zeros((self.count + 1, 4), np.int32)
        boxes[:, :2] = np.iinfo(np.int32).max
        for tile in self.grid.window.cut(_SIDE):
            _widen(boxes, runs_of(self.read(tile), tile.top, tile.left))
        return boxes


class ParcelZones(Zones):
    """The user's parcels as zones. Where they overlap, the smallest has the pixel."""

    def __init__(self, grid: Grid, parcels: "Parcels") -> None:
        super().__init__(grid, len(parcels))
        self._parcels = parcels

    def read(self, window: Window) -> Array:
        ids = np.zeros(window.shape, np.uint32)
        inside = window.overlap(self.grid.window)
        ids[inside.within(window)] = self._parcels.topmost(inside) + 1
        return ids


class Squares(Zones):
    """A lattice of squares, `pitch` apart, whose first starts `margin` pixels from the corner."""

    def __init__(self, grid: Grid, side: int, pitch: int, margin: int) -> None:
        squares_down = math.ceil((grid.height - margin) / pitch)
        self._squares_across = math.ceil((grid.width - margin) / pitch)
        super().__init__(grid, squares_down * self._squares_across)
        self._side = side
        self._pitch = pitch
        self._margin = margin

    def read(self, window: Window) -> Array:
        rows, cols = np.ogrid[window.top : window.bottom, window.left : window.right]
        square_row, row_in_square = np.divmod(rows - self._margin, self._pitch)
        square_col, col_in_square = np.divmod(cols - self._margin, self._pitch)
        rows_inside = (square_row >= 0) & (row_in_square < self._side) & (rows < self.grid.height)
        cols_inside = (square_col >= 0) & (col_in_square < self._side) & (cols < self.grid.width)
        ids = square_row * self._squares_across + square_col + 1
        return np.where(rows_inside & cols_inside, ids, 0).astype(np.uint32)


@kernel
def runs_of(ids: Array, top: int, left: int) -> Array:
    """The runs of every id but 0, in raster order. `top` and `left` are added to their positions."""
    height, width = ids.shape
    most_runs = height
    for row in range(height):
        for col in range(1, width):
            most_runs += ids[row, col] != ids[row, col - 1]
    runs = np.empty((most_runs, 4), np.int64)
    run_count = 0
    ends = np.empty(width + 1, np.int64)
    # An end or a run is always written, and then kept or not by its count, which is faster than a branch.
    for row in range(height):
        line = ids[row]
        end_count = 0
        for col in range(1, width):
            ends[end_count] = col
            end_count += line[col] != line[col - 1]
        ends[end_count] = width
        start = 0
        for end in ends[: end_count + 1]:
            runs[run_count, ZONE] = line[start]
            runs[run_count, ROW] = top + row
            runs[run_count, START] = left + start
            runs[run_count, END] = left + end
            run_count += line[start] != 0
            start = end
    return runs[:run_count]


@kernel
def _widen(boxes: Array, runs: Array) -> None:
    """Grow each zone's box to hold its runs."""
    for run in range(len(runs)):
        zone = runs[run, ZONE]
        boxes[zone, 0] = min(boxes[zone, 0], runs[run, ROW])
        boxes[zone, 1] = min(boxes[zone, 1], runs[run, START])
        boxes[zone, 2] = max(boxes[zone, 2], runs[run, ROW] + 1)
        boxes[zone, 3] = max(boxes[zone, 3], runs[run, END])
