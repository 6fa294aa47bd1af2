"""Zoomed-out reads, which are for viewing: one pixel stands for a square cell of `step` by `step` pixels."""

import math
from collections.abc import Callable

import numpy as np
from rasterio.warp import Resampling

from cropmap.arrays import Array
from cropmap.scene.grid import Grid, Window
from cropmap.scene.warping import pixel_steps, read_onto

# Bounds the memory of a read that has no overviews to use.
_VALUES_AT_ONCE = 2**22


def zoom_onto(target: Grid, source: Grid, read_cells: Callable[[Window, int], Array]) -> Array | None:
    """`read_cells` gives layers for a window of `source.zoomed_out(step)`. None where `source` misses the target."""
    pixels_across = np.linalg.norm(pixel_steps(target, source), axis=0).min()
    step = max(math.floor(pixels_across + 1e-6), 1) if np.isfinite(pixels_across) else 1
    return read_onto(target, source.zoomed_out(step), lambda cells: read_cells(cells, step), Resampling.nearest)


def cell_middles(cells: Window, step: int, grid: Grid) -> tuple[Array, Array]:
    """The rows and the columns of `grid` that stand for these cells."""
    rows = np.arange(cells.top, cells.bottom) * step + step // 2
    cols = np.arange(cells.left, cells.right) * step + step // 2
    return np.minimum(rows, grid.height - 1), np.minimum(cols, grid.width - 1)


def thinned(read: Callable[[Window], Array], grid: Grid, cells: Window, step: int, layers: int) -> Array:
    """The middle pixel of each cell, from reads at full size that are small enough to hold."""
    values = np.empty((layers, *cells.shape), np.float32)
    side = math.isqrt(_VALUES_AT_ONCE // layers)
    for part in cells.cut(max(side // step, 1)):
        rows, cols = cell_middles(part, step, grid)
        window = Window.around(rows, cols)
        values[:, *part.within(cells)] = read(window)[:, rows[:, None] - window.top, cols - window.left]
    return values


def from_overviews(
    read: Callable[[Window, tuple[int, int]], Array], grid: Grid, cells: Window, step: int, layers: int
) -> Array:
    """One value for each cell, from a `read` that shrinks a window of `grid` to a shape."""
    values = np.empty((layers, *cells.shape), np.float32)
    for row_cells, rows in _spans(cells.top, cells.bottom, step, grid.height):
        for col_cells, cols in _spans(cells.left, cells.right, step, grid.width):
            part = Window(row_cells.start, col_cells.start, row_cells.stop, col_cells.stop)
            window = Window(rows.start, cols.start, rows.stop, cols.stop)
            values[:, *part.within(cells)] = read(window, part.shape)
    return values


def _spans(first_cell: int, end_cell: int, step: int, length: int) -> list[tuple[range, range]]:
    """Runs of cells along one axis, each with its pixels: the whole cells, and then the one that the edge cuts."""
    end_of_whole = min(end_cell, length // step)
    spans = []
    if first_cell < end_of_whole:
        spans.append((range(first_cell, end_of_whole), range(first_cell * step, end_of_whole * step)))
    if end_of_whole < end_cell:
        # Moved back to its full width, because GDAL would read a narrower strip from a finer overview.
        spans.append((range(end_of_whole, end_cell), range(max(length - step, 0), length)))
    return spans
