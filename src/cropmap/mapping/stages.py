"""Maps a scene tile by tile, then sums the areas."""

from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.mapping.areas import ClassArea, tally
from cropmap.mapping.mappers import Mapper, most_probable
from cropmap.mapping.model import Manifest
from cropmap.mapping.preview import Preview
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene, valid_pixels
from cropmap.tiles.plan import tiles_of
from cropmap.tiles.runner import Runner
from cropmap.tiles.writer import TileWriter, class_raster

NO_CONFIDENCE = 255


@dataclass(frozen=True)
class Mapped:
    areas: tuple[ClassArea, ...]
    preview: Preview


@dataclass(frozen=True)
class _MappedTile:
    values: Array
    confidence: Array
    totals: Array
    preview_bands: Array


def map_scene(
    scene: Scene, manifest: Manifest, mapper: Mapper, map_path: Path, confidence_path: Path, runner: Runner
) -> Mapped:
    """Write the map and its confidence."""
    legend = manifest.legend
    preview = Preview(scene.grid, scene.bands)
    tiles = tiles_of(scene.grid.window, mapper.tile_side)
    totals = np.zeros((2, len(legend)))
    with (
        class_raster(map_path, scene.grid, {entry.value: (entry.name, entry.colour) for entry in legend}) as classes,
        closing(TileWriter(confidence_path, scene.grid, "uint8", NO_CONFIDENCE, ["confidence"], "average")) as sureness,
    ):
        results = runner.map("Mapping", partial(_map_tile, scene, manifest, mapper, preview), tiles)
        for tile, result in zip(tiles, results, strict=True):
            if result:
                classes.write(tile, result.values)
                sureness.write(tile, result.confidence)
                preview.add(tile, result.preview_bands, result.values, result.confidence)
                totals += result.totals
        if not totals.any():
            raise CropmapError("No pixel of the image has data in every band, so there is nothing to map.")
        list(runner.map("Writing", TileWriter.finish, [sureness, classes]))
    areas = (
        ClassArea(entry.value, entry.name, round(pixels), square_metres / 1e4 if scene.grid.crs else None)
        for entry, (pixels, square_metres) in zip(legend, totals.T.tolist(), strict=True)
    )
    return Mapped(tuple(areas), preview)


def _map_tile(scene: Scene, manifest: Manifest, mapper: Mapper, preview: Preview, tile: Window) -> _MappedTile | None:
    legend = manifest.legend
    covered = mapper.window_to_read(tile)
    bands = scene.read(covered)
    core = bands[:, *tile.within(covered)]
    valid = valid_pixels(core)
    if not valid.any():
        return None
    outputs, best = most_probable(mapper.predict(bands, covered, tile, valid))
    if not (classified := outputs >= 0).all():
        valid[valid], outputs, best = classified, outputs[classified], best[classified]
    positions = np.array(manifest.trained)[outputs]
    numbers = np.array([entry.value for entry in legend])
    values = np.zeros(tile.shape, np.min_scalar_type(numbers.max()))
    values[valid] = numbers[positions]
    confidence = np.full(tile.shape, NO_CONFIDENCE, np.uint8)
    confidence[valid] = np.rint(100 * best)
    totals = tally(scene.grid, tile, valid, positions, len(legend))
    return _MappedTile(values, confidence, totals, preview.thin_bands(tile, core))
