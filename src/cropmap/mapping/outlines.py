"""A finished map as polygons: its regions, or the objects that it was made of."""

import itertools
from pathlib import Path

import numpy as np
import rasterio
import rasterio.features
import shapely

from cropmap.arrays import Array
from cropmap.labels.legend import Legend
from cropmap.objects.exporting import write_outlines
from cropmap.objects.feature_set import ObjectFeatures
from cropmap.objects.zones import Zones
from cropmap.scene.grid import Grid, apply
from cropmap.scene.scene import Scene
from cropmap.tiles.plan import tile_side
from cropmap.tiles.runner import Runner
from cropmap.tiles.vector_writer import Columns, VectorWriter, on_map

LAYER = "objects"
_REGIONS_AT_ONCE = 20_000


def write_regions(path: Path, class_map: Path, grid: Grid, legend: Legend) -> None:
    """One polygon for each patch of one class."""
    names, writer, written = _names_by_value(legend), VectorWriter(path, LAYER, grid.crs, "MultiPolygon"), 0
    with rasterio.open(class_map) as file:
        regions = (region for region in rasterio.features.shapes(rasterio.band(file, 1)) if region[1])
        while batch := list(itertools.islice(regions, _REGIONS_AT_ONCE)):
            rings = [np.array(ring) for outline, _ in batch for ring in outline["coordinates"]]
            points = np.column_stack(apply(~grid.transform, *np.concatenate(rings).T)).round()
            ends = [
                np.cumsum([0, *sizes]) for sizes in (map(len, rings), (len(own["coordinates"]) for own, _ in batch))
            ]
            polygons = shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, tuple(ends))
            values, pixels = np.array([value for _, value in batch], np.int32), shapely.area(polygons)
            columns: Columns = {"id": written + 1 + np.arange(len(batch)), "value": values, "class": names[values]}
            columns["pixels"] = pixels.astype(np.int64)
            if grid.crs:
                columns["hectares"] = (
                    pixels * grid.areas_at(*shapely.get_coordinates(shapely.centroid(polygons)).T) / 1e4
                )
            writer.add(on_map(polygons, grid), columns)
            written += len(batch)
    writer.flush()


def write_objects(
    path: Path,
    maps: tuple[Path, Path],
    scene: Scene,
    zones: Zones,
    measures: ObjectFeatures,
    legend: Legend,
    runner: Runner,
) -> None:
    """Each object with its features, and with its class and confidence as the two `maps` show them."""
    found = np.zeros((2, zones.count + 1), np.uint16)
    with rasterio.open(maps[0]) as classes, rasterio.open(maps[1]) as confidence:
        to_map = ~classes.transform @ zones.grid.transform
        for tile in zones.grid.window.cut(tile_side(1)):
            box = zones.grid[tile].footprint_on(Grid(zones.grid.crs, classes.transform, *classes.shape))
            rows, cols = np.ogrid[tile.top : tile.bottom, tile.left : tile.right]
            cols, rows = (axis.astype(int) for axis in apply(to_map, cols + 0.5, rows + 0.5))
            layers = [own.read(1, window=box.for_rasterio()) for own in (classes, confidence)]
            at = np.minimum(rows - box.top, layers[0].shape[0] - 1), np.minimum(cols - box.left, layers[0].shape[1] - 1)
            values = np.array([layer[at] for layer in layers])
            found[:, zones.read(tile)[values[0] > 0]] = values[:, values[0] > 0]
    names = _names_by_value(legend)

    def describe(ids: Array) -> Columns:
        return {"class": names[found[0, ids]], "confidence": found[1, ids].astype(np.int32)}

    write_outlines(path, LAYER, scene, zones, measures, describe, runner)


def _names_by_value(legend: Legend) -> Array:
    names = np.full(max(entry.value for entry in legend) + 1, None)
    names[[entry.value for entry in legend]] = [entry.name for entry in legend]
    return names
