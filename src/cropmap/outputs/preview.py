"""A small picture of the scene and its map, gathered from the tiles as they pass."""

import math

import numpy as np

from cropmap.arrays import Array
from cropmap.model.map import thinned, thinned_place
from cropmap.scene.display import display_bands
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene, valid_pixels
from cropmap.tiles.plan import tile_side
from cropmap.tiles.runner import Runner

NOT_MAPPED = 255
"""In the layer that says where the image is familiar."""
_LONGEST_SIDE = 2400


class Preview:
    """Every `step`th pixel each way."""

    def __init__(self, scene: Scene) -> None:
        self.step = math.ceil(max(scene.grid.window.shape) / _LONGEST_SIDE)
        shape = [math.ceil(length / self.step) for length in scene.grid.window.shape]
        self.bands = display_bands(scene.bands)
        self.band_positions = [scene.bands.index(band) for band in self.bands]
        self.imagery = np.full((3, *shape), np.nan, np.float32)
        self.values = np.zeros(shape, np.uint16)
        self.confidence = np.zeros(shape, np.uint8)
        self.familiar = np.full(shape, NOT_MAPPED, np.uint8)

    def add_imagery(self, tile: Window, thinned_bands: Array) -> None:
        self.imagery[:, *thinned_place(tile, self.step)] = thinned_bands

    def add_map(self, tile: Window, values: Array, confidence: Array, familiar: Array) -> None:
        place = thinned_place(tile, self.step)
        self.values[place] = thinned(values, tile, self.step)
        self.confidence[place] = thinned(confidence, tile, self.step)
        self.familiar[place] = thinned(familiar, tile, self.step)


def read_preview(scene: Scene, runner: Runner) -> Preview:
    """Of the imagery alone. A pixel that lacks any band is empty."""
    preview = Preview(scene)
    tiles = scene.grid.window.cut(tile_side(len(scene.bands)))

    def read(tile: Window) -> Array:
        bands = thinned(scene.read(tile), tile, preview.step)
        return np.where(valid_pixels(bands), bands[preview.band_positions], np.nan)

    for tile, bands in zip(tiles, runner.map("Reading", read, tiles), strict=True):
        preview.add_imagery(tile, bands)
    return preview
