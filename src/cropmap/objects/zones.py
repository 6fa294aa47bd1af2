"""Zones: numbered areas of a grid, such as segments or the user's parcels."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from cropmap.arrays import Array, kernel
from cropmap.labels.parcels import Parcels
from cropmap.scene.grid import Grid, Window
from cropmap.tiles.plan import pixels_by_tile

# A run is one zone's stretch of one row: columns [START, END).
ZONE, ROW, START, END = range(4)
_SIDE = 1024


class Zones(ABC):
    """Ids count from 1 to `count`, and 0 is no zone."""

    def __init__(self, grid: Grid, count: int) -> None:
        self.grid, self.count = grid, count

    @abstractmethod
    def read(self, window: Window) -> Array:
        """uint32 ids. The window may reach past the grid."""

    def at(self, rows: Array, cols: Array) -> Array:
        ids = np.empty(len(rows), np.uint32)
        for own in pixels_by_tile(rows, cols, _SIDE):
            window = Window.around(rows[own], cols[own])
            ids[own] = self.read(window)[rows[own] - window.top, cols[own] - window.left]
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
    """Where parcels overlap, the smallest has the pixel."""

    def __init__(self, grid: Grid, parcels: Parcels) -> None:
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
        down, self._across = (-((margin - length) // pitch) for length in grid.window.shape)
        super().__init__(grid, down * self._across)
        self._side, self._pitch, self._margin = side, pitch, margin

    def read(self, window: Window) -> Array:
        rows, cols = np.ogrid[window.top : window.bottom, window.left : window.right]
        (down, y), (across, x) = (np.divmod(axis - self._margin, self._pitch) for axis in (rows, cols))
        inside = (down >= 0) & (y < self._side) & (rows < self.grid.height)
        inside = inside & (across >= 0) & (x < self._side) & (cols < self.grid.width)
        return ((down * self._across + across + 1) * inside).astype(np.uint32)


@kernel
def runs_of(ids: Array, top: int, left: int) -> Array:
    """The runs of every id but 0, in raster order."""
    height, width = ids.shape
    changes = height
    for row in range(height):
        for col in range(1, width):
            changes += ids[row, col] != ids[row, col - 1]
    runs, count = np.empty((changes, 4), np.int64), 0
    ends = np.empty(width + 1, np.int64)
    for row in range(height):
        line, found, start = ids[row], 0, 0
        for col in range(1, width):
            ends[found] = col
            found += line[col] != line[col - 1]
        ends[found] = width
        for end in ends[: found + 1]:
            runs[count, ZONE], runs[count, ROW] = line[start], top + row
            runs[count, START], runs[count, END] = left + start, left + end
            count += line[start] != 0
            start = end
    return runs[:count]


@kernel
def _widen(boxes: Array, runs: Array) -> None:
    for run in range(len(runs)):
        zone, row = runs[run, ZONE], runs[run, ROW]
        boxes[zone, 0], boxes[zone, 1] = min(boxes[zone, 0], row), min(boxes[zone, 1], runs[run, START])
        boxes[zone, 2], boxes[zone, 3] = max(boxes[zone, 2], row + 1), max(boxes[zone, 3], runs[run, END])
