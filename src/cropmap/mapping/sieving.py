"""The minimum mapping unit: a patch below it takes the class of its largest neighbour."""

import math
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import rasterio
import rasterio.features

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.mapping.mappers import Mapper, favouring, most_probable
from cropmap.scene.grid import Grid, Window
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.tiles.writer import TileWriter

_LEVELS = 255
_BLOCK = 3072


def pixels_in(area: float | str | None, grid: Grid) -> int:
    """For square metres, or a text such as "0.5 ha" or "20 px"."""
    found = re.fullmatch(r"(\d*\.?\d+(?:e-?\d+)?) ?(ha|m2|m²|px|pixels|)", str(area or 0).strip().casefold())
    if not found:
        raise CropmapError(f"--min-area takes square metres, or a number with ha or px such as 0.5ha, not '{area}'.")
    size, unit = float(found[1]), found[2]
    if size and not unit.startswith("p"):
        if not grid.pixel_size:
            raise CropmapError(f"The image is not georeferenced, so give --min-area in pixels, as in {size:g}px.")
        size *= (1e4 if unit == "ha" else 1) / math.prod(grid.pixel_size)
    if size >= min(grid.window.size, 2**31):
        raise CropmapError(f"--min-area {area} is {size:,.0f} pixels, which is no less than the whole image.")
    # A projection's distortion must not turn exactly four pixels into five.
    return math.ceil(size * 0.995) if size < 100 else round(size)


class _StoredMapper(Mapper):
    def __init__(self, probabilities: TileWriter, classes: TileWriter) -> None:
        self._writers, self._lock = (probabilities, classes), threading.Lock()

    def predict(self, bands: Array, covered: Window, window: Window, wanted: Array) -> Array:
        with self._lock:
            levels, classes = (own.dataset.read(window=window.for_rasterio())[:, wanted] for own in self._writers)
        probabilities = np.maximum(levels, np.float32(0.1)) / np.float32(_LEVELS) * (classes > 0)
        return favouring(probabilities, classes[0].astype(int) - 1)


@contextmanager
def sieved(scene: Scene, mapper: Mapper, count: int, pixels: int, scratch: Path, runner: Runner) -> Iterator[Mapper]:
    """Maps the whole scene to disk, and gives a mapper that reads it back without its small patches."""
    with ExitStack() as stack:

        def raster(name: str, dtype: str, layers: int = 1) -> TileWriter:
            return stack.enter_context(closing(TileWriter(scratch / name, scene.grid, dtype, 0, [""] * layers, "")))

        levels, classes = raster("levels", "uint8", count), raster("classes", "uint16")
        tiles = scene.grid.window.cut(mapper.tile_side)
        for tile, found in zip(
            tiles, runner.over_tiles("Classifying", partial(_classify, scene, mapper), tiles), strict=True
        ):
            if found:
                levels.write(tile, found["levels"])
                classes.write(tile, found["classes"])
        _sieve(classes, scene.grid.window, pixels, runner)
        yield _StoredMapper(levels, classes)


def _sieve(classes: TileWriter, whole: Window, pixels: int, runner: Runner) -> None:
    """Block by block, and then again across their seams, where two blocks may have shared out one patch."""
    blocks, half = whole.cut(_BLOCK), _BLOCK // 2
    blocks += [own.shifted(-half, -half) for own in whole.shifted(half, half).cut(_BLOCK) if len(blocks) > 1]
    for done, block in enumerate(blocks, 1):
        # A patch that reaches from the block to the end of this margin is large enough, or a mere thread.
        around = block.padded(min(pixels, 16 * math.isqrt(pixels), half)).overlap(whole)
        values = classes.dataset.read(1, window=around.for_rasterio())
        if pixels < values.size and values.any():
            classes.write(block, rasterio.features.sieve(values, pixels, mask=values > 0)[block.within(around)])
        runner.report("Merging small patches", done, len(blocks))


def _classify(scene: Scene, mapper: Mapper, tile: Window) -> dict[str, Array]:
    if not (predicted := mapper.read_and_predict(scene, tile)):
        return {}
    _, valid, probabilities = predicted
    levels, classes = np.zeros((len(probabilities), *tile.shape), np.uint8), np.zeros(tile.shape, np.uint16)
    levels[:, valid], classes[valid] = np.rint(_LEVELS * probabilities), most_probable(probabilities)[0] + 1
    return {"levels": levels, "classes": classes}
