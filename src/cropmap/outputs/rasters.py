"""Maps a scene tile by tile into map.tif, confidence.tif and familiar.tif, and sums the areas on the way."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cropmap.arrays import Array
from cropmap.model.areas import ClassArea, class_areas
from cropmap.model.familiar import Familiarity
from cropmap.model.map import NO_CONFIDENCE, NO_VALUE, Map, paint, tally_values, thinned
from cropmap.model.matching import check_gaps
from cropmap.outputs.folder import CONFIDENCE, FAMILIAR, MAP
from cropmap.outputs.parcels import ParcelCounter
from cropmap.outputs.preview import NOT_MAPPED, Preview
from cropmap.scene.grid import Window
from cropmap.tiles.runner import Runner
from cropmap.tiles.writer import TileWriter, class_raster
from cropmap.units.mapper import Mapper


@dataclass(frozen=True)
class WrittenMap:
    """What was gathered from the tiles."""

    areas: tuple[ClassArea, ...]
    unfamiliar_share: float
    preview: Preview
    parcel_sums: Array | None


def write_rasters(
    folder: Path,
    scene_map: Map,
    mapper: Mapper,
    familiarity: Familiarity,
    parcels: ParcelCounter | None,
    runner: Runner,
) -> WrittenMap:
    """`mapper` is the map's own, or one that has sieved it."""
    grid = scene_map.scene.grid
    scene = scene_map.scene_for(grid.window)
    legend = scene_map.legend
    legend_positions = scene_map.legend_positions
    preview = Preview(scene)
    step = preview.step
    shown_bands = preview.band_positions

    # A cluster gets all that this names, so it names neither the map nor the preview.
    def map_tile(tile: Window) -> dict[str, Array]:
        predicted = mapper.read_and_predict(scene, tile)
        if not predicted:
            return {}
        bands, valid, probabilities = predicted
        values, confidence = paint(valid, probabilities, legend, legend_positions)
        classified = values != NO_VALUE
        familiar = np.full(tile.shape, NOT_MAPPED, np.uint8)
        familiar[classified] = familiarity.covers(bands, classified)
        result = {
            "values": values,
            "confidence": confidence,
            "familiar": familiar,
            "totals": tally_values(grid, tile, values, legend),
            "imagery": thinned(bands, tile, step)[shown_bands],
        }
        return result | parcels.sum_tile(tile, valid, probabilities) if parcels else result

    tiles = grid.window.cut(mapper.tile_side)
    totals = np.zeros((2, len(legend)))
    unfamiliar_pixels = 0
    parcel_sums = parcels.no_sums() if parcels else None
    names_and_colours = {map_class.value: (map_class.name, map_class.colour) for map_class in legend}
    with (
        class_raster(folder / MAP, grid, names_and_colours) as map_file,
        closing(
            TileWriter(folder / CONFIDENCE, grid, "uint8", NO_CONFIDENCE, ["confidence"], "average")
        ) as confidence_file,
        closing(TileWriter(folder / FAMILIAR, grid, "uint8", NOT_MAPPED, ["familiar"], "nearest")) as familiar_file,
    ):
        for tile, result in zip(tiles, runner.over_tiles("Mapping", map_tile, tiles), strict=True):
            if not result:
                continue
            map_file.write(tile, result["values"])
            confidence_file.write(tile, result["confidence"])
            familiar_file.write(tile, result["familiar"])
            preview.add_imagery(tile, result["imagery"])
            preview.add_map(tile, result["values"], result["confidence"], result["familiar"])
            totals += result["totals"]
            unfamiliar_pixels += int(np.count_nonzero(result["familiar"] == 0))
            if parcel_sums is not None:
                parcel_sums[result["parcels"]] += result["parcel_sums"]
        if not totals.any():
            raise scene.no_data_error()
        check_gaps(scene, scene_map.imagery)
        list(runner.map("Writing", TileWriter.finish, [confidence_file, map_file, familiar_file]))
    return WrittenMap(
        class_areas(legend, totals, grid), float(unfamiliar_pixels / totals[0].sum()), preview, parcel_sums
    )
