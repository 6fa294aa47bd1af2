"""Height above the ground, from a surface model. Altitude itself would only tell a model where its labels lie."""

import math
from collections.abc import Sequence

import numpy as np

from cropmap.arrays import Array
from cropmap.scene.bands import HEIGHT, SURFACE
from cropmap.scene.grid import Window
from cropmap.scene.piece import FilePiece, Layer, Piece

_CELL_METRES = 1.0
# Anything wider than this with no gap in it, such as a wood, passes for ground.
_WIDEST_METRES = 40.0
_PROBES_ACROSS_A_CELL = 4
_MOST_CELLS = 1000


class HeightPiece(Piece):
    def __init__(self, surface: FilePiece) -> None:
        super().__init__(surface.grid, [HEIGHT])
        self._surface, self._ground = surface, _ground_under(surface)

    def layers_behind(self, name: str) -> list[Layer]:
        return self._surface.layers_behind(SURFACE)

    def read_own(self, window: Window, names: Sequence[str]) -> Array:
        ground = self._ground
        for axis, (start, end) in enumerate([(window.top, window.bottom), (window.left, window.right)]):
            cells = ground.shape[axis]
            places = (np.arange(start, end) + 0.5) * cells / self.grid.window.shape[axis] - 0.5
            before = np.clip(np.floor(places), 0, max(cells - 2, 0)).astype(int)
            share = np.expand_dims(places - before, 1 - axis)
            ground = (1 - share) * ground.take(before, axis) + share * ground.take(before + 1, axis, mode="clip")
        return (self._surface.read_own(window, [SURFACE]) - ground).astype(np.float32)


def _ground_under(surface: FilePiece) -> Array:
    """On a coarse lattice: the lowest surface nearby, with the site's overall slope taken out first."""
    from scipy import ndimage

    grid, layer = surface.grid, surface.layers[SURFACE]
    metres = np.multiply(grid.window.shape, (grid.pixel_size or (1, 1))[::-1])
    cells = np.clip(metres // _CELL_METRES, 1, _MOST_CELLS).astype(int)
    probes = layer.calibration.apply(
        layer.raster.read(grid.window, [layer.index], tuple(cells * _PROBES_ACROSS_A_CELL))[0]
    )
    if not (known := ~np.isnan(probes)).any():
        return np.zeros((1, 1))
    rows, cols = np.ogrid[: probes.shape[0], : probes.shape[1]]
    few = np.unravel_index(np.flatnonzero(known)[:: max(known.sum() // 50_000, 1)], probes.shape)
    down, across, level = np.linalg.lstsq(np.column_stack([*few, np.ones(len(few[0]))]), probes[few])[0]
    plane = down * rows + across * cols + level
    by_cell = (cells[0], _PROBES_ACROSS_A_CELL, cells[1], _PROBES_ACROSS_A_CELL)
    lowest = np.fmin.reduce((probes - plane).reshape(by_cell), axis=(1, 3))
    lowest = lowest[*ndimage.distance_transform_edt(np.isnan(lowest), return_distances=False, return_indices=True)]
    size = [math.ceil(_WIDEST_METRES * count / length) | 1 for count, length in zip(cells, metres, strict=True)]
    # The median keeps one stray pit from lowering a whole window.
    opened = ndimage.grey_opening(ndimage.median_filter(lowest, 3, mode="nearest"), size, mode="nearest")
    return opened + plane.reshape(by_cell).mean(axis=(1, 3))
