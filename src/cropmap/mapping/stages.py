"""Maps a scene tile by tile, then sums the areas."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from cropmap.arrays import Array
from cropmap.mapping.areas import ClassArea, tally
from cropmap.mapping.mappers import Mapper, most_probable
from cropmap.mapping.model import Model
from cropmap.mapping.parcel_table import ParcelJob
from cropmap.mapping.preview import NO_DATA, Preview
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.tiles.writer import TileWriter, class_raster


@dataclass(frozen=True)
class Mapped:
    areas: tuple[ClassArea, ...]
    unfamiliar_share: float
    preview: Preview
    parcel_sums: Array


@dataclass(frozen=True)
class _MappedTile:
    layers: tuple[Array, Array, Array]
    """Class values, confidence and familiarity."""
    totals: Array
    preview_bands: Array
    parcel_sums: tuple[Array, Array] | None


def map_scene(
    scene: Scene, model: Model, mapper: Mapper, parcels: ParcelJob | None, paths: Sequence[Path], runner: Runner
) -> Mapped:
    """Write the map, its confidence and where it is familiar to the three paths."""
    legend, grid = model.manifest.legend, scene.grid
    preview, tiles = Preview(grid, scene.bands), grid.window.cut(mapper.tile_side)
    totals, unfamiliar = np.zeros((2, len(legend))), 0
    parcel_sums = np.zeros((len(parcels.sources) if parcels else 0, 2, len(model.manifest.trained)))
    with (
        class_raster(paths[0], grid, {entry.value: (entry.name, entry.colour) for entry in legend}) as classes,
        closing(TileWriter(paths[1], grid, "uint8", NO_DATA, ["confidence"], "average")) as confidence,
        closing(TileWriter(paths[2], grid, "uint8", NO_DATA, ["familiar"], "nearest")) as familiar,
    ):
        results = runner.map("Mapping", partial(_map_tile, scene, model, mapper, parcels, preview), tiles)
        for tile, result in zip(tiles, results, strict=True):
            if result:
                for writer, layer in zip((classes, confidence, familiar), result.layers, strict=True):
                    writer.write(tile, layer)
                preview.add(tile, result.preview_bands, result.layers)
                totals += result.totals
                unfamiliar += int(np.count_nonzero(result.layers[2] == 0))
                if result.parcel_sums:
                    parcel_sums[result.parcel_sums[0]] += result.parcel_sums[1]
        if not totals.any():
            raise scene.no_data_error()
        list(runner.map("Writing", TileWriter.finish, [confidence, classes, familiar]))
    areas = (
        ClassArea(entry.value, entry.name, round(pixels), square_metres / 1e4 if grid.crs else None)
        for entry, (pixels, square_metres) in zip(legend, totals.T.tolist(), strict=True)
    )
    return Mapped(tuple(areas), float(unfamiliar / totals[0].sum()), preview, parcel_sums)


def _map_tile(
    scene: Scene, model: Model, mapper: Mapper, parcels: ParcelJob | None, preview: Preview, tile: Window
) -> _MappedTile | None:
    if not (predicted := mapper.read_and_predict(scene, tile)):
        return None
    (bands, valid, probabilities), legend = predicted, model.manifest.legend
    parcel_sums = parcels.sum_tile(tile, valid, probabilities) if parcels else None
    outputs, best = most_probable(probabilities)
    if not (classified := outputs >= 0).all():
        valid[valid], outputs, best = classified, outputs[classified], best[classified]
    positions = np.array(model.manifest.trained)[outputs]
    numbers = np.array([entry.value for entry in legend])
    values = np.zeros(tile.shape, np.min_scalar_type(numbers.max()))
    values[valid] = numbers[positions]
    confidence, familiar = np.full((2, *tile.shape), NO_DATA, np.uint8)
    confidence[valid], familiar[valid] = np.rint(100 * best), model.familiarity.covers(bands, valid)
    totals = tally(scene.grid, tile, valid, positions, len(legend))
    return _MappedTile((values, confidence, familiar), totals, preview.thin_bands(tile, bands), parcel_sums)
