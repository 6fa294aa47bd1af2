"""A small picture of the scene and its map, gathered from the tiles as they pass."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array
from cropmap.scene import bands as vocabulary
from cropmap.scene.grid import Grid, Window
from cropmap.scene.scene import Scene, valid_pixels
from cropmap.tiles.plan import tile_side
from cropmap.tiles.runner import Runner

NO_DATA = 255
_LONGEST_SIDE = 2400


@dataclass(frozen=True)
class Thinning:
    step: int
    positions: list[int]
    """Of the bands that are shown."""

    def of(self, tile: Window, layers: Array) -> Array:
        return layers[..., -tile.top % self.step :: self.step, -tile.left % self.step :: self.step]

    def of_bands(self, tile: Window, bands: Array) -> Array:
        return self.of(tile, bands)[self.positions]


class Preview:
    def __init__(self, grid: Grid, bands: Sequence[str]) -> None:
        self.step = -(-max(grid.window.shape) // _LONGEST_SIDE)
        shape = [-(-length // self.step) for length in grid.window.shape]
        self.bands = display_bands(bands)
        self.thinning = Thinning(self.step, [bands.index(band) for band in self.bands])
        self.imagery = np.full((3, *shape), np.nan, np.float32)
        self.values = np.zeros(shape, np.uint16)
        self.confidence = np.zeros(shape, np.uint8)
        self.familiar = np.full(shape, NO_DATA, np.uint8)

    def add(self, tile: Window, thinned_bands: Array, layers: Sequence[Array]) -> None:
        top, left, bottom, right = (-(-edge // self.step) for edge in tile)
        self.imagery[:, top:bottom, left:right] = thinned_bands
        pictures: list[Array] = [self.values, self.confidence, self.familiar]
        for picture, layer in zip(pictures, layers, strict=False):
            picture[top:bottom, left:right] = self.thinning.of(tile, layer)


def read_preview(scene: Scene, runner: Runner) -> Preview:
    """Of the imagery alone. A pixel that lacks any band is empty."""
    preview, tiles = Preview(scene.grid, scene.bands), scene.grid.window.cut(tile_side(len(scene.bands)))

    def thinned(tile: Window) -> Array:
        bands = scene.read(tile)
        return np.where(valid_pixels(preview.thinning.of(tile, bands)), preview.thinning.of_bands(tile, bands), np.nan)

    for tile, bands in zip(tiles, runner.map("Reading", thinned, tiles), strict=True):
        preview.add(tile, bands, [])
    return preview


def display_bands(bands: Sequence[str]) -> list[str]:
    """True colour, else colour infrared, else three bands spread over those there are."""
    periods = vocabulary.periods_of(bands)
    available = vocabulary.in_period(bands, periods[len(periods) // 2] if periods else "")
    for roles in (("red", "green", "blue"), ("nir", "red", "green")):
        found = [available[band] for role in roles if (band := vocabulary.find(role, list(available)))]
        if len(found) == 3:
            return found
    return [bands[index] for index in (0, len(bands) // 2, -1)]
