"""Several scenes below each other as one, so that a model can learn from all of them."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cropmap.arrays import Array
from cropmap.scene.grid import Grid, Window
from cropmap.scene.piece import Layer, Piece
from cropmap.scene.scene import Scene

# Wider than any model's view.
_GUTTER = 512


def collage(scenes: Sequence[Scene]) -> tuple[Scene, list[int]]:
    """For scenes with the same bands and pixel size. Also gives the row at which each starts."""
    *tops, end = itertools.accumulate(
        (own.grid.height + _GUTTER + -own.grid.height % _GUTTER for own in scenes), initial=0
    )
    first = scenes[0]
    grid = replace(first.grid, height=end - _GUTTER, width=max(own.grid.width for own in scenes))
    piece = _CollagePiece(
        grid, [name for name in first.readable if all(name in own.readable for own in scenes)], scenes, tops
    )
    notes = tuple(dict.fromkeys(note for own in scenes for note in own.notes))
    return Scene(grid, first.bands, (piece,), notes, first.season, first.unsure_of_offset, first.codes), tops


class _CollagePiece(Piece):
    def __init__(self, grid: Grid, names: Sequence[str], scenes: Sequence[Scene], tops: Sequence[int]) -> None:
        super().__init__(grid, names)
        self._scenes, self._tops = scenes, tops

    def layers_behind(self, name: str) -> list[Layer]:
        return [layer for scene in self._scenes for layer in scene.layers(name)]

    def read_own(self, window: Window, names: Sequence[str]) -> Array:
        values = np.full((len(names), *window.shape), np.nan, np.float32)
        for scene, top in zip(self._scenes, self._tops, strict=True):
            if (shared := scene.grid.window.shifted(top, 0).overlap(window)).size:
                values[:, *shared.within(window)] = scene.read(shared.shifted(-top, 0), names)
        return values
