"""Several scenes below each other as one, so that a model can learn from all of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cropmap.arrays import Array
from cropmap.cache import Cache
from cropmap.scene.grid import Grid, Window
from cropmap.scene.piece import Layer, Piece
from cropmap.scene.scene import Scene

# Wider than any model's view.
_GUTTER = 512


def collage(scenes: Sequence[Scene]) -> tuple[Scene, list[int]]:
    """Joins scenes with the same bands and pixel size, and gives the row at which each starts.

    Closing the collage leaves the scenes open.
    """
    tops = []
    next_top = 0
    for scene in scenes:
        tops.append(next_top)
        rounded_height = scene.grid.height + -scene.grid.height % _GUTTER
        next_top += rounded_height + _GUTTER
    first = scenes[0]
    grid = replace(first.grid, height=next_top - _GUTTER, width=max(scene.grid.width for scene in scenes))
    shared_bands = [name for name in first.readable if all(name in scene.readable for scene in scenes)]
    joined = Scene(
        grid=grid,
        bands=first.bands,
        pieces=(_CollagePiece(grid, shared_bands, scenes, tops),),
        notes=tuple(dict.fromkeys(note for scene in scenes for note in scene.notes)),
        season=first.season,
        unsure_of_offset=first.unsure_of_offset,
        codes=first.codes,
        options=first.options,
        cache=Cache(first.cache.limit),
    )
    return joined, tops


class _CollagePiece(Piece):
    def __init__(self, grid: Grid, names: Sequence[str], scenes: Sequence[Scene], tops: Sequence[int]) -> None:
        super().__init__(grid, names)
        self._scenes = scenes
        self._tops = tops

    def layers_behind(self, name: str) -> list[Layer]:
        return [layer for scene in self._scenes for layer in scene.layers(name)]

    def read_own(self, window: Window, names: Sequence[str]) -> Array:
        values = np.full((len(names), *window.shape), np.nan, np.float32)
        for scene, top in zip(self._scenes, self._tops, strict=True):
            shared = scene.grid.window.shifted(top, 0).overlap(window)
            if shared.size:
                values[:, *shared.within(window)] = scene.read(shared.shifted(-top, 0), names)
        return values
