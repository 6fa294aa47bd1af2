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
from cropmap.scene.scene import Scene
from cropmap.tiles.plan import tile_side
from cropmap.tiles.runner import Runner
from cropmap.tiles.vector_writer import Columns, VectorWriter, on_map
from cropmap.tiles.writer import TileWriter


def write_ids(path: Path, levels: Sequence[Segments], runner: Runner) -> None:
    """One band for each level."""
    grid, names = levels[0].grid, [f"scale {segments.scale:g}" for segments in levels]
    tiles = grid.window.cut(tile_side(len(levels)))
    with closing(TileWriter(path, grid, "uint32", 0, names, "nearest")) as writer:
        read = runner.map("Writing objects", lambda tile: np.stack([zones.read(tile) for zones in levels]), tiles)
        for tile, ids in zip(tiles, read, strict=True):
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
    """`describe` gives further columns for some ids."""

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
    polygons, owners = [], []
    for window in batch.windows:
        ids = zones.read(window)
        shift = Affine.translation(window.left, window.top)
        for outline, value in rasterio.features.shapes(ids.view(np.int32), np.isin(ids, batch.ids), transform=shift):
            polygons.append(shapely.Polygon(outline["coordinates"][0], outline["coordinates"][1:]))
            owners.append(int(value) % 2**32)
    parts = np.array(polygons, object)
    whole = [parts[own[0]] if len(own) == 1 else shapely.union_all(parts[own]) for own in rows_by_key(np.array(owners))]
    return on_map(np.array(whole, object), zones.grid)
