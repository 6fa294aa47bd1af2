"""The minimum mapping unit: a patch below it takes the class of its largest neighbour."""

import math
import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import rasterio.features

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.model.areas import SQUARE_METRES_PER_HECTARE
from cropmap.model.map import Map
from cropmap.scene.grid import Grid, Window
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.tiles.writer import TileWriter
from cropmap.units.mapper import Excerpt, Mapper
from cropmap.units.probabilities import favouring, most_probable

# Probabilities wait on disk as bytes.
_LEVELS = 255
_BLOCK = 3072
_AREA = re.compile(r"(?P<size>\d*\.?\d+(?:e-?\d+)?) ?(?P<unit>ha|m2|m²|px|pixels|)")


def pixels_in(area: float | str | None, grid: Grid) -> int:
    """For square metres, or a text such as "0.5 ha" or "20 px"."""
    match = _AREA.fullmatch(str(area or 0).strip().casefold())
    if not match:
        raise CropmapError(f"`min_area=` takes square metres, or a number with ha or px such as 0.5ha, not '{area}'.")
    size = float(match["size"])
    if size and match["unit"] not in ("px", "pixels"):
        if not grid.pixel_area:
            raise CropmapError(f"The image is not georeferenced, so give `min_area=` in pixels, as in {size:g}px.")
        square_metres_per_unit = SQUARE_METRES_PER_HECTARE if match["unit"] == "ha" else 1
        size *= square_metres_per_unit / grid.pixel_area
    if size >= min(grid.window.size, 2**31):
        raise CropmapError(f"`min_area={area!r}` is {size:,.0f} pixels, which is no less than the whole image.")
    # A projection's distortion must not turn exactly four pixels into five.
    return math.ceil(size * 0.995) if size < 100 else round(size)


class _StoredMapper(Mapper):
    def __init__(self, levels: TileWriter, classes: TileWriter) -> None:
        self._levels = levels
        self._classes = classes
        self._lock = threading.Lock()

    def predict(self, excerpt: Excerpt, window: Window, wanted: Array) -> Array:
        with self._lock:
            levels = self._levels.dataset.read(window=window.for_rasterio())[:, wanted]
            classes = self._classes.dataset.read(1, window=window.for_rasterio())[wanted]
        # Never quite 0, which would mean no class at all.
        probabilities = np.maximum(levels, np.float32(0.1)) / np.float32(_LEVELS) * (classes > 0)
        return favouring(probabilities, classes.astype(int) - 1)


@contextmanager
def sieved(scene_map: Map, smallest_patch: int, scratch: Path) -> Iterator[Mapper]:
    """Maps the whole scene to disk, and gives a mapper that reads it back without the patches of fewer pixels."""
    grid = scene_map.scene.grid
    mapper = scene_map.mapper
    classify = partial(_classify, scene_map.scene_for(grid.window), mapper)
    tiles = grid.window.cut(mapper.tile_side)
    with (
        closing(TileWriter(scratch / "levels", grid, "uint8", 0, [""] * len(scene_map.legend_positions), "")) as levels,
        closing(TileWriter(scratch / "classes", grid, "uint16", 0, [""], "")) as classes,
    ):
        for tile, result in zip(tiles, scene_map.runner.over_tiles("Classifying", classify, tiles), strict=True):
            if result:
                levels.write(tile, result["levels"])
                classes.write(tile, result["classes"])
        _sieve(classes, grid.window, smallest_patch, scene_map.runner)
        yield _StoredMapper(levels, classes)


def _sieve(classes: TileWriter, whole: Window, smallest_patch: int, runner: Runner) -> None:
    """Block by block, and then again across their seams, where two blocks may have shared out one patch."""
    half = _BLOCK // 2
    blocks = whole.cut(_BLOCK)
    if len(blocks) > 1:
        blocks += [block.shifted(-half, -half) for block in whole.shifted(half, half).cut(_BLOCK)]
    # A patch that reaches from a block to the end of this margin is large enough, or a mere thread.
    margin = min(smallest_patch, 16 * math.isqrt(smallest_patch), half)
    for done, block in enumerate(blocks, 1):
        around = block.padded(margin).overlap(whole)
        values = classes.dataset.read(1, window=around.for_rasterio())
        if smallest_patch < values.size and values.any():
            merged = rasterio.features.sieve(values, smallest_patch, mask=values > 0)
            classes.write(block, merged[block.within(around)])
        runner.report("Merging small patches", done, len(blocks))


def _classify(scene: Scene, mapper: Mapper, tile: Window) -> dict[str, Array]:
    predicted = mapper.read_and_predict(scene, tile)
    if not predicted:
        return {}
    _, valid, probabilities = predicted
    levels = np.zeros((len(probabilities), *tile.shape), np.uint8)
    levels[:, valid] = np.rint(_LEVELS * probabilities)
    outputs, _ = most_probable(probabilities)
    classes = np.zeros(tile.shape, np.uint16)
    classes[valid] = outputs + 1
    return {"levels": levels, "classes": classes}
