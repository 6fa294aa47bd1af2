"""A finished map as polygons: its regions, or the objects that it was made of."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.features
import shapely

from cropmap.arrays import Array
from cropmap.labels.legend import Legend
from cropmap.model.areas import SQUARE_METRES_PER_HECTARE
from cropmap.model.map import NO_VALUE, Map
from cropmap.objects.exporting import write_outlines
from cropmap.objects.feature_set import ObjectFeatures, choose_object_features
from cropmap.objects.zones import Zones
from cropmap.outputs.folder import CONFIDENCE, MAP, OBJECTS
from cropmap.scene.grid import Grid, apply
from cropmap.tiles.plan import tile_side
from cropmap.tiles.vector_writer import Columns, VectorWriter, on_map

LAYER = "objects"
ALL_OBJECT_FEATURES = "S8"
_REGIONS_AT_ONCE = 20_000


def write_polygons(folder: Path, scene_map: Map) -> None:
    """From the map.tif and confidence.tif in the folder."""
    first, *others = scene_map.blend.members
    zones = None
    if not others and not scene_map.blend.finish.edge_radius and first.unit.keeps_zones_whole:
        zones = first.zones(scene_map.working_scene, scene_map.runner, scene_map.parcels)
    if not zones:
        _write_regions(folder, scene_map.scene.grid, scene_map.legend)
        return
    features = first.features
    if not isinstance(features, ObjectFeatures):
        features, _ = choose_object_features(scene_map.working_scene, [ALL_OBJECT_FEATURES])
    values, confidence = _of_each_zone(folder, zones)
    names = _names_by_value(scene_map.legend)

    def describe(ids: Array) -> Columns:
        return {"class": names[values[ids]], "confidence": confidence[ids].astype(np.int32)}

    write_outlines(folder / OBJECTS, LAYER, scene_map.working_scene, zones, features, describe, scene_map.runner)


def _write_regions(folder: Path, grid: Grid, legend: Legend) -> None:
    """One polygon for each patch of one class."""
    names = _names_by_value(legend)
    writer = VectorWriter(folder / OBJECTS, LAYER, grid.crs, "MultiPolygon")
    written = 0
    with rasterio.open(folder / MAP) as file:
        patches = rasterio.features.shapes(rasterio.band(file, 1))
        regions = ((outline, value) for outline, value in patches if value != NO_VALUE)
        while batch := list(itertools.islice(regions, _REGIONS_AT_ONCE)):
            polygons = _in_pixels([outline for outline, _ in batch], grid)
            values = np.array([value for _, value in batch], np.int32)
            pixels = shapely.area(polygons)
            columns: Columns = {
                "id": written + 1 + np.arange(len(batch)),
                "value": values,
                "class": names[values],
                "pixels": pixels.astype(np.int64),
            }
            if grid.crs:
                cols, rows = shapely.get_coordinates(shapely.centroid(polygons)).T
                columns["hectares"] = pixels * grid.areas_at(cols, rows) / SQUARE_METRES_PER_HECTARE
            writer.add(on_map(polygons, grid), columns)
            written += len(batch)
    writer.flush()


def _in_pixels(outlines: list[dict[str, Any]], grid: Grid) -> Array:
    """GeoJSON polygons in map coordinates as shapely's in pixels, all at once."""
    rings = [np.array(ring) for outline in outlines for ring in outline["coordinates"]]
    points = np.column_stack(apply(~grid.transform, *np.concatenate(rings).T)).round()
    ring_ends = np.cumsum([0, *map(len, rings)])
    polygon_ends = np.cumsum([0, *(len(outline["coordinates"]) for outline in outlines)])
    return shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, (ring_ends, polygon_ends))


def _of_each_zone(folder: Path, zones: Zones) -> Array:
    """The class value and the confidence that the written map shows in each zone, which may be on another grid."""
    by_zone = np.zeros((2, zones.count + 1), np.uint16)
    with rasterio.open(folder / MAP) as map_file, rasterio.open(folder / CONFIDENCE) as confidence_file:
        map_grid = Grid(zones.grid.crs, map_file.transform, *map_file.shape)
        to_map = ~map_grid.transform @ zones.grid.transform
        for tile in zones.grid.window.cut(tile_side(1)):
            box = zones.grid[tile].footprint_on(map_grid)
            layers = np.array([file.read(1, window=box.for_rasterio()) for file in (map_file, confidence_file)])
            rows, cols = np.ogrid[tile.top : tile.bottom, tile.left : tile.right]
            map_cols, map_rows = apply(to_map, cols + 0.5, rows + 0.5)
            box_rows = np.minimum(map_rows.astype(int) - box.top, layers.shape[1] - 1)
            box_cols = np.minimum(map_cols.astype(int) - box.left, layers.shape[2] - 1)
            in_tile = layers[:, box_rows, box_cols]
            classified = in_tile[0] != NO_VALUE
            by_zone[:, zones.read(tile)[classified]] = in_tile[:, classified]
    return by_zone


def _names_by_value(legend: Legend) -> Array:
    names = np.full(max(map_class.value for map_class in legend) + 1, None)
    for map_class in legend:
        names[map_class.value] = map_class.name
    return names
