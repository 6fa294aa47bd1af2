"""Measures objects in batches, each object whole, wherever the tiles cut it."""

from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array, kernel
from cropmap.features.greys import quantise
from cropmap.objects.feature_set import ObjectFeatures
from cropmap.objects.geometry import measure_shapes
from cropmap.objects.texture import GREYS, Cooccurrence
from cropmap.objects.zones import END, ROW, START, ZONE, Zones, runs_of
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene, valid_pixels
from cropmap.tiles.plan import pixels_by_tile, tile_side
from cropmap.tiles.runner import Runner


@dataclass(frozen=True)
class Batch:
    """Many objects in one window, or one large object in many."""

    ids: Array
    windows: list[Window]


@dataclass(frozen=True)
class Measured:
    ids: Array
    """Rising. An object without a valid pixel is left out."""
    table: Array
    """Float32 (features, objects)."""
    pixels: Array


def plan_batches(scene: Scene, zones: Zones, wanted: Array | None = None) -> list[Batch]:
    """An object goes with the tile in which its bounding box starts. `wanted` ids must rise."""
    side = tile_side(2 * len(scene.bands))
    ids = np.arange(zones.count + 1) if wanted is None else wanted
    ids = ids[zones.boxes[ids, 2] > 0]
    boxes = zones.boxes[ids]
    large = (boxes[:, 2:] - boxes[:, :2]).max(axis=1) > side
    batches = [Batch(ids[[n]], Window(*boxes[n].tolist()).cut(side)) for n in np.flatnonzero(large)]
    ids, boxes = ids[~large], boxes[~large]
    for own in pixels_by_tile(boxes[:, 0], boxes[:, 1], side):
        batches.append(
            Batch(ids[own], [Window(*boxes[own, :2].min(axis=0).tolist(), *boxes[own, 2:].max(axis=0).tolist())])
        )
    return batches


def measure_objects(
    scene: Scene, zones: Zones, features: ObjectFeatures, wanted: Array | None, runner: Runner
) -> Measured:
    """All at once, for as many as fit in memory."""
    batches = plan_batches(scene, zones, wanted)
    parts = [
        _nothing(features),
        *runner.map("Measuring objects", lambda b: measure(scene, zones, features, b), batches),
    ]
    ids = np.concatenate([part.ids for part in parts])
    order = np.argsort(ids)
    table = np.concatenate([part.table for part in parts], axis=1).take(order, axis=1)
    return Measured(ids[order], table, np.concatenate([part.pixels for part in parts])[order])


def measure(scene: Scene, zones: Zones, features: ObjectFeatures, batch: Batch) -> Measured:
    sums = np.zeros((2, len(features.bands), len(batch.ids)))
    cooccurrence = Cooccurrence(len(features.greys), features.per_direction)
    windows = batch.windows
    if len(windows) > 1:
        windows = [window for window in windows if (zones.read(window) == batch.ids[0]).any()]
    all_runs = []
    for window in windows:
        padded = window.padded(1)
        bands = scene.read(padded, features.bands)
        valid = valid_pixels(bands)
        ids = zones.read(padded) * valid
        runs, starts = runs_by_object(runs_of(np.ascontiguousarray(ids[1:-1, 1:-1]), 1, 1), batch.ids)
        _add_moments(bands, runs, starts, sums)
        if features.greys:
            texture = cooccurrence.add(_greys(bands, features), ids, valid, runs, starts, window is windows[-1])
        all_runs.append(runs + np.array([0, padded.top, padded.left, padded.left]))
    runs = np.concatenate(all_runs)
    if len(windows) > 1:
        runs, starts = runs[np.lexsort((runs[:, START], runs[:, ROW]))], np.array([0, len(runs)])
    if not (present := np.diff(starts) > 0).any():
        return _nothing(features)
    starts = np.unique(starts)
    pixels = np.add.reduceat(runs[:, END] - runs[:, START], starts[:-1])
    rows = _spectral_rows(features, *(sums[..., present] / pixels))
    if features.greys:
        rows.append(texture[present].reshape(len(pixels), -1).T)
    if features.geometry:
        rows += [pixels * _pixel_area(scene, windows[len(windows) // 2]), measure_shapes(runs, starts).T]
    return Measured(batch.ids[present], np.vstack(rows, dtype=np.float32)[features.rows_kept], pixels)


def _nothing(features: ObjectFeatures) -> Measured:
    return Measured(np.zeros(0, int), np.zeros((len(features), 0), np.float32), np.zeros(0, int))


def runs_by_object(runs: Array, ids: Array) -> tuple[Array, Array]:
    """The runs of these objects, sorted by object and then in raster order, and where each object's runs start."""
    runs = runs.compress(np.isin(runs[:, ZONE], ids), axis=0)
    keys = np.sort(runs[:, ZONE] << 31 | np.arange(len(runs)))
    return runs.take(keys & (2**31 - 1), axis=0), np.append(np.searchsorted(keys >> 31, ids), len(runs))


def _greys(bands: Array, features: ObjectFeatures) -> Array:
    greys = np.empty((len(features.greys), *bands.shape[1:]), np.uint8)
    for grey, (band, (start, step)) in zip(greys, features.greys.items(), strict=True):
        grey[:] = quantise(bands[features.bands.index(band)], start, step, 0, GREYS - 1)
    return greys


def _spectral_rows(features: ObjectFeatures, means: Array, mean_squares: Array) -> list[Array]:
    rows = []
    if features.spectral:
        brightness = means.mean(axis=0)
        max_diff = np.divide(np.ptp(means, axis=0), brightness, np.zeros_like(brightness), where=brightness != 0)
        rows += [means, np.sqrt(np.maximum(mean_squares - means**2, 0)), brightness, max_diff]
    layers = dict(zip(features.bands, means, strict=True))
    return rows + [features.layers.compute(name, layers) for name in features.indices]


def _pixel_area(scene: Scene, window: Window) -> float:
    """Square metres in the middle of the window, or 1 without georeferencing."""
    row, col = (window.top + window.bottom) // 2, (window.left + window.right) // 2
    return scene.grid.pixel_areas(Window(row, col, row + 1, col + 1)).item() if scene.grid.crs else 1.0


@kernel
def _add_moments(bands: Array, runs: Array, starts: Array, sums: Array) -> None:
    for band in range(len(bands)):
        for own in range(len(starts) - 1):
            total = squares = 0.0
            for run in range(starts[own], starts[own + 1]):
                row = np.uint64(runs[run, ROW])
                for col in range(runs[run, START], runs[run, END]):
                    value = np.float64(bands[band, row, np.uint64(col)])
                    total, squares = total + value, squares + value * value
            sums[0, band, own] += total
            sums[1, band, own] += squares
