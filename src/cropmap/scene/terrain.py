"""The ground's gradient, taken on the elevation model's own grid so that upsampling leaves no steps in it."""

from collections.abc import Sequence

import numpy as np

from cropmap.arrays import Array
from cropmap.scene.bands import ELEVATION, GRADIENTS
from cropmap.scene.grid import Window
from cropmap.scene.piece import Layer, Piece


class GradientPiece(Piece):
    """Metres of rise for each metre east and north."""

    def __init__(self, elevation: Piece) -> None:
        super().__init__(elevation.grid, GRADIENTS)
        self._elevation = elevation

    def layers_behind(self, name: str) -> list[Layer]:
        return self._elevation.layers_behind(ELEVATION)

    def read_own(self, window: Window, names: Sequence[str]) -> Array:
        heights = self._elevation.read(self.grid[window.padded(1)], [ELEVATION])
        assert heights is not None
        across, down = self.grid.row_pixel_sizes(np.arange(window.top, window.bottom))
        along_rows = _difference(heights[0, 1:-1]) / across[:, None]
        along_columns = _difference(heights[0, :, 1:-1].T).T / down[:, None]
        # The directions in which columns and rows count, on the map.
        axes = np.array(self.grid.transform.column_vectors[:2])
        directions = axes / np.linalg.norm(axes, axis=1, keepdims=True)
        gradients = np.tensordot(np.linalg.inv(directions), (along_rows, along_columns), 1)
        return gradients[[GRADIENTS.index(name) for name in names]].astype(np.float32)


def _difference(heights: Array) -> Array:
    """Central along the rows, and one-sided beside an edge or a void."""
    steps = np.diff(heights)
    before, after = steps[:, :-1], steps[:, 1:]
    known_before = np.where(np.isnan(before), after, before)
    known_after = np.where(np.isnan(after), before, after)
    mean = np.nan_to_num((known_before + known_after) / 2)
    return np.where(np.isnan(heights[:, 1:-1]), np.nan, mean)
