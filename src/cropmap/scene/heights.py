"""Height above the ground, from a surface model. Altitude itself would only tell a model where its labels lie."""

import math
from collections.abc import Sequence

import numpy as np

from cropmap.arrays import Array
from cropmap.scene.bands import HEIGHT, SURFACE
from cropmap.scene.grid import Window
from cropmap.scene.piece import FilePiece, Layer, Piece
from cropmap.scene.zooming import cell_middles

# The ground is smooth enough to be known on a lattice of this spacing.
_CELL_METRES = 1.0
# Anything wider than this with no gap in it, such as a wood, passes for ground.
_WIDEST_METRES = 40.0
# Enough to find the soil between rows of plants.
_PROBES_ACROSS_A_CELL = 4
# Along each side. It bounds the memory on a large site.
_MOST_CELLS = 1000
# A plane is settled long before this many points.
_POINTS_FOR_A_PLANE = 50_000


class HeightPiece(Piece):
    def __init__(self, surface: FilePiece) -> None:
        super().__init__(surface.grid, [HEIGHT])
        self._surface = surface
        self._ground = _ground_under(surface)

    def layers_behind(self, name: str) -> list[Layer]:
        return self._surface.layers_behind(SURFACE)

    def read_own(self, window: Window, names: Sequence[str]) -> Array:
        ground = self._ground_at(np.arange(window.top, window.bottom), np.arange(window.left, window.right))
        return (self._surface.read_own(window, [SURFACE]) - ground).astype(np.float32)

    def read_cells(self, cells: Window, step: int, names: Sequence[str]) -> Array:
        ground = self._ground_at(*cell_middles(cells, step, self.grid))
        return (self._surface.read_cells(cells, step, [SURFACE]) - ground).astype(np.float32)

    def _ground_at(self, rows: Array, cols: Array) -> Array:
        """Interpolated linearly from the lattice, along one axis after the other."""
        ground = self._ground
        for axis, pixels in enumerate([rows, cols]):
            cells = ground.shape[axis]
            places = (pixels + 0.5) * cells / self.grid.window.shape[axis] - 0.5
            before = np.clip(np.floor(places), 0, max(cells - 2, 0)).astype(int)
            share = np.expand_dims(places - before, 1 - axis)
            ground = (1 - share) * ground.take(before, axis) + share * ground.take(before + 1, axis, mode="clip")
        return ground


def _ground_under(surface: FilePiece) -> Array:
    """On a coarse lattice: the lowest surface nearby, with the site's overall slope taken out first."""
    from scipy import ndimage

    grid = surface.grid
    layer = surface.layers[SURFACE]
    across, down = grid.pixel_size or (1, 1)
    metres = np.multiply(grid.window.shape, (down, across))
    cells = np.clip(metres // _CELL_METRES, 1, _MOST_CELLS).astype(int)
    stored = layer.raster.read(grid.window, [layer.index], shape=tuple(cells * _PROBES_ACROSS_A_CELL))
    probes = layer.calibration.apply(stored[0])
    if np.isnan(probes).all():
        return np.zeros((1, 1))
    plane = _best_plane(probes)
    by_cell = (cells[0], _PROBES_ACROSS_A_CELL, cells[1], _PROBES_ACROSS_A_CELL)
    lowest = np.fmin.reduce((probes - plane).reshape(by_cell), axis=(1, 3))
    nearest_known = ndimage.distance_transform_edt(np.isnan(lowest), return_distances=False, return_indices=True)
    lowest = lowest[*nearest_known]
    # The median keeps one stray pit from lowering a whole window.
    lowest = ndimage.median_filter(lowest, 3, mode="nearest")
    odd_size = [math.ceil(_WIDEST_METRES * count / length) | 1 for count, length in zip(cells, metres, strict=True)]
    ground = ndimage.grey_opening(lowest, odd_size, mode="nearest")
    return ground + plane.reshape(by_cell).mean(axis=(1, 3))


def _best_plane(heights: Array) -> Array:
    """The least-squares plane through the known heights, at every pixel."""
    known = np.flatnonzero(~np.isnan(heights))
    step = max(len(known) // _POINTS_FOR_A_PLANE, 1)
    points = np.unravel_index(known[::step], heights.shape)
    terms = np.column_stack([*points, np.ones(len(points[0]))])
    down, across, level = np.linalg.lstsq(terms, heights[points])[0]
    rows, cols = np.ogrid[: heights.shape[0], : heights.shape[1]]
    return down * rows + across * cols + level
