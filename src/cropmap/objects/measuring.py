"""Measures objects in batches, each object whole, wherever the tiles cut it."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from cropmap.arrays import Array, kernel
from cropmap.features.greys import quantise
from cropmap.objects.feature_set import ObjectFeatures
from cropmap.objects.geometry import measure_shapes
from cropmap.objects.names import GREYS
from cropmap.objects.texture import Cooccurrence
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
    """The features and the sizes of some objects."""

    ids: Array
    """Rising. An object without a valid pixel is left out."""
    table: Array
    """Float32 (features, objects)."""
    pixels: Array


def plan_batches(scene: Scene, zones: Zones, wanted: Array | None = None) -> list[Batch]:
    """Batch each object with the tile in which its bounding box starts. The `wanted` ids must rise."""
    side = tile_side(2 * len(scene.bands))
    ids = np.arange(zones.count + 1) if wanted is None else wanted
    has_pixels = zones.boxes[ids, 2] > 0
    ids = ids[has_pixels]
    boxes = zones.boxes[ids]
    is_large = (boxes[:, 2:] - boxes[:, :2]).max(axis=1) > side
    batches = []
    for position in np.flatnonzero(is_large):
        box = Window(*boxes[position].tolist())
        batches.append(Batch(ids[[position]], box.cut(side)))

    small_ids = ids[~is_large]
    small_boxes = boxes[~is_large]
    for in_tile in pixels_by_tile(small_boxes[:, 0], small_boxes[:, 1], side):
        top, left = small_boxes[in_tile, :2].min(axis=0).tolist()
        bottom, right = small_boxes[in_tile, 2:].max(axis=0).tolist()
        batches.append(Batch(small_ids[in_tile], [Window(top, left, bottom, right)]))
    return batches


def measure_objects(
    scene: Scene, zones: Zones, features: ObjectFeatures, wanted: Array | None, runner: Runner
) -> Measured:
    """Measure the `wanted` objects, or all of them, into one table. It must fit in memory."""
    batches = plan_batches(scene, zones, wanted)
    parts = [_nothing(features)]
    parts += runner.map("Measuring objects", partial(measure, scene, zones, features), batches)
    ids = np.concatenate([part.ids for part in parts])
    table = np.concatenate([part.table for part in parts], axis=1)
    pixels = np.concatenate([part.pixels for part in parts])
    order = np.argsort(ids)
    return Measured(ids[order], table.take(order, axis=1), pixels[order])


def measure(scene: Scene, zones: Zones, features: ObjectFeatures, batch: Batch) -> Measured:
    """Measure the objects of one batch."""
    windows = batch.windows
    if len(windows) > 1:
        # A large object need not reach every tile of its bounding box.
        windows = [window for window in windows if (zones.read(window) == batch.ids[0]).any()]

    sums = np.zeros((2, len(features.bands), len(batch.ids)))
    cooccurrence = Cooccurrence(len(features.greys), features.per_direction)
    runs_on_grid = []
    for window in windows:
        padded = window.padded(1)
        bands = scene.read(padded, features.bands)
        valid = valid_pixels(bands)
        ids = zones.read(padded) * valid
        window_runs = runs_of(np.ascontiguousarray(ids[1:-1, 1:-1]), top=1, left=1)
        runs, starts = runs_by_object(window_runs, batch.ids)
        _add_moments(bands, runs, starts, sums)
        if features.greys:
            texture = cooccurrence.add(_greys(bands, features), ids, valid, runs, starts, finish=window is windows[-1])
        runs_on_grid.append(runs + np.array([0, padded.top, padded.left, padded.left]))
    runs = np.concatenate(runs_on_grid)
    if len(windows) > 1:
        # The one object's runs are put back into raster order.
        runs = runs[np.lexsort((runs[:, START], runs[:, ROW]))]
        starts = np.array([0, len(runs)])

    has_pixels = np.diff(starts) > 0
    if not has_pixels.any():
        return _nothing(features)
    starts = np.unique(starts)
    pixels = np.add.reduceat(runs[:, END] - runs[:, START], starts[:-1])
    means, mean_squares = sums[..., has_pixels] / pixels
    rows = _spectral_rows(features, means, mean_squares)
    if features.greys:
        rows.append(texture[has_pixels].reshape(len(pixels), -1).T)
    if features.geometry:
        rows.append(pixels * _pixel_area(scene, windows[len(windows) // 2]))
        rows.append(measure_shapes(runs, starts).T)
    table = np.vstack(rows, dtype=np.float32)[features.rows_kept]
    return Measured(batch.ids[has_pixels], table, pixels)


def _nothing(features: ObjectFeatures) -> Measured:
    return Measured(ids=np.zeros(0, int), table=np.zeros((len(features), 0), np.float32), pixels=np.zeros(0, int))


def runs_by_object(runs: Array, ids: Array) -> tuple[Array, Array]:
    """The runs of these objects, sorted by object and then in raster order, and where each object's runs start."""
    runs = runs.compress(np.isin(runs[:, ZONE], ids), axis=0)
    # Sorting the id and the position as one number is faster than a stable argsort.
    keys = np.sort(runs[:, ZONE] << 31 | np.arange(len(runs)))
    order = keys & (2**31 - 1)
    starts = np.append(np.searchsorted(keys >> 31, ids), len(runs))
    return runs.take(order, axis=0), starts


def _greys(bands: Array, features: ObjectFeatures) -> Array:
    greys = np.empty((len(features.greys), *bands.shape[1:]), np.uint8)
    for grey, (band, (start, step)) in zip(greys, features.greys.items(), strict=True):
        grey[:] = quantise(bands[features.bands.index(band)], start, step, lowest=0, highest=GREYS - 1)
    return greys


def _spectral_rows(features: ObjectFeatures, means: Array, mean_squares: Array) -> list[Array]:
    rows = []
    if features.spectral:
        brightness = means.mean(axis=0)
        max_diff = np.divide(np.ptp(means, axis=0), brightness, np.zeros_like(brightness), where=brightness != 0)
        deviations = np.sqrt(np.maximum(mean_squares - means**2, 0))
        rows += [means, deviations, brightness, max_diff]
    layers = dict(zip(features.bands, means, strict=True))
    return rows + [features.layers.compute(name, layers) for name in features.indices]


def _pixel_area(scene: Scene, window: Window) -> float:
    """Square metres in the middle of the window, or 1 without georeferencing."""
    if not scene.grid.crs:
        return 1.0
    row = (window.top + window.bottom) // 2
    col = (window.left + window.right) // 2
    return scene.grid.pixel_areas(Window(row, col, row + 1, col + 1)).item()


@kernel
def _add_moments(bands: Array, runs: Array, starts: Array, sums: Array) -> None:
    """Add each object's values and their squares to `sums`, which is (2, bands, objects)."""
    for band in range(len(bands)):
        for number in range(len(starts) - 1):
            total = squares = 0.0
            for run in range(starts[number], starts[number + 1]):
                row = np.uint64(runs[run, ROW])
                for col in range(runs[run, START], runs[run, END]):
                    value = np.float64(bands[band, row, np.uint64(col)])
                    total += value
                    squares += value * value
            sums[0, band, number] += total
            sums[1, band, number] += squares
