"""Maps a scene tile by tile, then sums the areas."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from cropmap.arrays import Array
from cropmap.mapping.areas import ClassArea, tally
from cropmap.mapping.familiar import Familiarity
from cropmap.mapping.mappers import Mapper, most_probable
from cropmap.mapping.model import Manifest, Model
from cropmap.mapping.parcel_table import ParcelJob
from cropmap.mapping.preview import NO_DATA, Preview, Thinning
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
        mapping = partial(_map_tile, scene, model.manifest, model.familiarity, mapper, parcels, preview.thinning)
        for tile, result in zip(tiles, runner.over_tiles("Mapping", mapping, tiles), strict=True):
            if result:
                layers = [result["values"], *result["marks"]]
                for writer, layer in zip((classes, confidence, familiar), layers, strict=True):
                    writer.write(tile, layer)
                preview.add(tile, result["preview"], layers)
                totals += result["totals"]
                unfamiliar += int(np.count_nonzero(layers[2] == 0))
                if parcels:
                    parcel_sums[result["parcels"]] += result["parcel_sums"]
        if not totals.any():
            raise scene.no_data_error()
        list(runner.map("Writing", TileWriter.finish, [confidence, classes, familiar]))
    areas = (
        ClassArea(entry.value, entry.name, round(pixels), square_metres / 1e4 if grid.crs else None)
        for entry, (pixels, square_metres) in zip(legend, totals.T.tolist(), strict=True)
    )
    return Mapped(tuple(areas), float(unfamiliar / totals[0].sum()), preview, parcel_sums)


def _map_tile(
    scene: Scene,
    manifest: Manifest,
    familiarity: Familiarity,
    mapper: Mapper,
    parcels: ParcelJob | None,
    thinning: Thinning,
    tile: Window,
) -> dict[str, Array]:
    if not (predicted := mapper.read_and_predict(scene, tile)):
        return {}
    (bands, valid, probabilities), legend, result = predicted, manifest.legend, {}
    if parcels:
        result["parcels"], result["parcel_sums"] = parcels.sum_tile(tile, valid, probabilities)
    outputs, best = most_probable(probabilities)
    if not (classified := outputs >= 0).all():
        valid[valid], outputs, best = classified, outputs[classified], best[classified]
    positions = np.array(manifest.trained)[outputs]
    numbers = np.array([entry.value for entry in legend])
    values = np.zeros(tile.shape, np.min_scalar_type(numbers.max()))
    values[valid] = numbers[positions]
    confidence, familiar = marks = np.full((2, *tile.shape), NO_DATA, np.uint8)
    confidence[valid], familiar[valid] = np.rint(100 * best), familiarity.covers(bands, valid)
    totals = tally(scene.grid, tile, valid, positions, len(legend))
    return result | {"values": values, "marks": marks, "totals": totals, "preview": thinning.of_bands(tile, bands)}
