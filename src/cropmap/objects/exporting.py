"""Writes objects as a raster of ids, and as outlines with their features."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import rasterio.features
import shapely
from affine import Affine

from cropmap.arrays import Array, rows_by_key
from cropmap.objects.feature_set import ObjectFeatures
from cropmap.objects.hierarchy import Segments
from cropmap.objects.measuring import Batch, measure, plan_batches
from cropmap.objects.zones import Zones
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene
from cropmap.tiles.plan import tile_side
from cropmap.tiles.runner import Runner
from cropmap.tiles.vector_writer import Columns, VectorWriter, on_map
from cropmap.tiles.writer import TileWriter


def write_ids(path: Path, levels: Sequence[Segments], runner: Runner) -> None:
    """Write a raster of object ids with one band for each level."""
    grid = levels[0].grid
    names = [f"scale {segments.scale:g}" for segments in levels]
    tiles = grid.window.cut(tile_side(len(levels)))

    def read_ids(tile: Window) -> Array:
        return np.stack([segments.read(tile) for segments in levels])

    with closing(TileWriter(path, grid, dtype="uint32", nodata=0, names=names, resampling="nearest")) as writer:
        for tile, ids in zip(tiles, runner.map("Writing objects", read_ids, tiles), strict=True):
            if ids.any():
                writer.write(tile, ids)
        writer.finish()


def write_outlines(
    path: Path,
    layer: str,
    scene: Scene,
    zones: Zones,
    features: ObjectFeatures,
    describe: Callable[[Array], Columns],
    runner: Runner,
) -> None:
    """Write each zone's outline with its features. `describe` gives further columns for an array of ids."""

    def rows(batch: Batch) -> tuple[Array, Columns]:
        measured = measure(scene, zones, features, batch)
        columns = {"id": measured.ids.astype(np.int64), **describe(measured.ids)}
        outlines = _outlines(zones, Batch(measured.ids, batch.windows))
        return outlines, columns | dict(zip(features.groups, measured.table, strict=True))

    writer = VectorWriter(path, layer, scene.grid.crs, "MultiPolygon")
    for outlines, columns in runner.map("Tracing outlines", rows, plan_batches(scene, zones)):
        writer.add(outlines, columns)
    writer.flush()


def _outlines(zones: Zones, batch: Batch) -> Array:
    if not len(batch.ids):
        return np.empty(0, object)
    polygons = []
    polygon_ids = []
    for window in batch.windows:
        ids = zones.read(window)
        shift = Affine.translation(window.left, window.top)
        # GDAL traces only signed integers, so the ids are viewed as such and then turned back.
        traced = rasterio.features.shapes(ids.view(np.int32), mask=np.isin(ids, batch.ids), transform=shift)
        for outline, signed_id in traced:
            shell, *holes = outline["coordinates"]
            polygons.append(shapely.Polygon(shell, holes))
            polygon_ids.append(int(signed_id) % 2**32)
    outlines = []
    for positions in rows_by_key(np.array(polygon_ids)):
        parts = [polygons[position] for position in positions]
        outlines.append(parts[0] if len(parts) == 1 else shapely.union_all(parts))
    return on_map(np.array(outlines, object), zones.grid)
