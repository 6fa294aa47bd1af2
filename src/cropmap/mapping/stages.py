"""Maps a scene tile by tile, then sums the areas."""

from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from cropmap.arrays import Array
from cropmap.mapping.areas import ClassArea, tally
from cropmap.mapping.mappers import Mapper, most_probable
from cropmap.mapping.model import Manifest
from cropmap.mapping.parcel_table import ParcelJob
from cropmap.mapping.preview import Preview
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene, valid_pixels
from cropmap.tiles.runner import Runner
from cropmap.tiles.writer import TileWriter, class_raster

NO_CONFIDENCE = 255


@dataclass(frozen=True)
class Mapped:
    areas: tuple[ClassArea, ...]
    preview: Preview
    parcel_sums: Array


@dataclass(frozen=True)
class _MappedTile:
    values: Array
    confidence: Array
    totals: Array
    preview_bands: Array
    parcel_sums: tuple[Array, Array] | None


def map_scene(
    scene: Scene,
    manifest: Manifest,
    mapper: Mapper,
    parcels: ParcelJob | None,
    map_path: Path,
    confidence_path: Path,
    runner: Runner,
) -> Mapped:
    """Write the map and its confidence."""
    legend = manifest.legend
    preview = Preview(scene.grid, scene.bands)
    tiles = scene.grid.window.cut(mapper.tile_side)
    totals = np.zeros((2, len(legend)))
    parcel_sums = np.zeros((len(parcels.sources) if parcels else 0, 2, len(manifest.trained)))
    with (
        class_raster(map_path, scene.grid, {entry.value: (entry.name, entry.colour) for entry in legend}) as classes,
        closing(TileWriter(confidence_path, scene.grid, "uint8", NO_CONFIDENCE, ["confidence"], "average")) as sureness,
    ):
        results = runner.map("Mapping", partial(_map_tile, scene, manifest, mapper, parcels, preview), tiles)
        for tile, result in zip(tiles, results, strict=True):
            if result:
                classes.write(tile, result.values)
                sureness.write(tile, result.confidence)
                preview.add(tile, result.preview_bands, result.values, result.confidence)
                totals += result.totals
                if result.parcel_sums:
                    parcel_sums[result.parcel_sums[0]] += result.parcel_sums[1]
        if not totals.any():
            raise scene.no_data_error()
        list(runner.map("Writing", TileWriter.finish, [sureness, classes]))
    areas = (
        ClassArea(entry.value, entry.name, round(pixels), square_metres / 1e4 if scene.grid.crs else None)
        for entry, (pixels, square_metres) in zip(legend, totals.T.tolist(), strict=True)
    )
    return Mapped(tuple(areas), preview, parcel_sums)


def _map_tile(
    scene: Scene, manifest: Manifest, mapper: Mapper, parcels: ParcelJob | None, preview: Preview, tile: Window
) -> _MappedTile | None:
    legend = manifest.legend
    covered = mapper.window_to_read(tile)
    bands = scene.read(covered)
    core = bands[:, *tile.within(covered)]
    valid = valid_pixels(core)
    if not valid.any():
        return None
    probabilities = mapper.predict(bands, covered, tile, valid)
    parcel_sums = parcels.sum_tile(tile, valid, probabilities) if parcels else None
    outputs, best = most_probable(probabilities)
    if not (classified := outputs >= 0).all():
        valid[valid], outputs, best = classified, outputs[classified], best[classified]
    positions = np.array(manifest.trained)[outputs]
    numbers = np.array([entry.value for entry in legend])
    values = np.zeros(tile.shape, np.min_scalar_type(numbers.max()))
    values[valid] = numbers[positions]
    confidence = np.full(tile.shape, NO_CONFIDENCE, np.uint8)
    confidence[valid] = np.rint(100 * best)
    totals = tally(scene.grid, tile, valid, positions, len(legend))
    return _MappedTile(values, confidence, totals, preview.thin_bands(tile, core), parcel_sums)
