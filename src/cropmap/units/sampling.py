"""Maps with a dear pixel classifier by asking it about a few pixels of each object, and more where it is unsure."""

from functools import partial

import numpy as np

from cropmap.arrays import Array
from cropmap.objects.hierarchy import Segments
from cropmap.objects.measuring import Batch, plan_batches, runs_by_object
from cropmap.objects.zones import END, ROW, START, runs_of
from cropmap.scene.scene import Scene
from cropmap.tiles.plan import pixels_by_tile
from cropmap.tiles.runner import Runner
from cropmap.units.pixel_mapper import PixelMapper
from cropmap.units.probabilities import summed_by
from cropmap.units.zone_mapper import ZoneMapper

# For an object of mean size; larger ones get more, by the root of their size.
_FIRST_PIXELS = 1.7
_MOST_FIRST_PIXELS = 8
# Below this mean probability, an object is asked about again.
_SURE = 0.75


def sample_segments(scene: Scene, by_pixel: PixelMapper, by_zone: ZoneMapper, runner: Runner) -> Array:
    """Fill `by_zone`. Returns the row, column and class of each pixel that was asked about."""
    segments = by_zone.zones
    assert isinstance(segments, Segments)
    batches = plan_batches(scene, segments, by_zone.ids)
    results = runner.over_tiles("Classifying objects", partial(_sample_batch, scene, by_pixel, segments), batches)
    answers = []
    for batch, result in zip(batches, results, strict=True):
        by_zone.add(batch.ids, result["sums"])
        answers.append(result["answers"])
    by_zone.normalise()
    return np.concatenate(answers, axis=1)


def _sample_batch(scene: Scene, by_pixel: PixelMapper, segments: Segments, batch: Batch) -> dict[str, Array]:
    all_runs = np.concatenate([runs_of(segments.read(window), window.top, window.left) for window in batch.windows])
    runs, first_runs = runs_by_object(all_runs, batch.ids)
    pixels_before_run = np.append(0, np.cumsum(runs[:, END] - runs[:, START]))
    pixels_before_object = pixels_before_run[first_runs]
    sizes = np.diff(pixels_before_object)
    answers: list[Array] = []

    def ask(objects: Array, counts: Array) -> tuple[Array, Array]:
        """The objects and probabilities of pixels spaced evenly from each object's top to its bottom."""
        owners = np.repeat(objects, counts)
        turns = np.arange(len(owners)) - np.repeat(np.cumsum(counts) - counts, counts)
        depths = (turns + 0.5) / np.repeat(counts, counts)
        places = pixels_before_object[owners] + depths * sizes[owners]
        chosen_runs = runs[np.searchsorted(pixels_before_run, places, "right") - 1]
        rows = chosen_runs[:, ROW]
        cols = (chosen_runs[:, START] + chosen_runs[:, END] - 1) // 2
        tiles = pixels_by_tile(rows, cols, by_pixel.tile_side)
        by_tile = [by_pixel.read_and_predict_at(scene, rows[pixels], cols[pixels]) for pixels in tiles]
        probabilities = np.concatenate(by_tile, axis=1)
        order = np.concatenate(tiles)
        answers.append(np.array([rows[order], cols[order], probabilities.argmax(axis=0)]))
        return owners[order], probabilities

    counts = np.rint(_FIRST_PIXELS * np.sqrt(sizes / segments.mean_size)).clip(1, _MOST_FIRST_PIXELS).astype(int)
    owners, probabilities = ask(np.arange(len(sizes)), counts)
    sums = summed_by(owners, probabilities, len(sizes))
    dissents = probabilities.argmax(axis=0) != sums.argmax(axis=0)[owners]
    is_disputed = np.bincount(owners, dissents) > 0
    unsure = np.flatnonzero(is_disputed | (sums.max(axis=0) < _SURE * counts))
    if len(unsure):
        owners, probabilities = ask(unsure, 2 * counts[unsure])
        sums += summed_by(owners, probabilities, len(sizes))
    return {"sums": sums, "answers": np.concatenate(answers, axis=1)}
