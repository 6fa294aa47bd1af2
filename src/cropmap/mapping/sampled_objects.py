"""Maps with a dear pixel classifier by asking it about a few pixels of each object, and more where it is unsure."""

import numpy as np

from cropmap.arrays import Array
from cropmap.mapping.mappers import PixelMapper
from cropmap.objects.measuring import Batch, runs_by_object
from cropmap.objects.zones import END, ROW, START, Zones, runs_of
from cropmap.scene.scene import Scene
from cropmap.tiles.plan import pixels_by_tile

# For an object of mean size; larger ones get more, by the root of their size.
_FIRST_PIXELS = 1.7
_MOST_FIRST_PIXELS = 8
_SURE = 0.75


def sample_objects(
    scene: Scene, pixels: PixelMapper, zones: Zones, mean_size: float, batch: Batch
) -> tuple[Array, Array]:
    """The summed probabilities of the pixels asked, (classes, objects); and those pixels' rows, columns and classes."""
    runs = np.concatenate([runs_of(zones.read(window), window.top, window.left) for window in batch.windows])
    runs, starts = runs_by_object(runs, batch.ids)
    passed = np.append(0, np.cumsum(runs[:, END] - runs[:, START]))
    sizes = np.diff(passed[starts])
    counts = np.clip(np.rint(_FIRST_PIXELS * np.sqrt(sizes / mean_size)), 1, _MOST_FIRST_PIXELS).astype(int)
    answers: list[Array] = []

    def ask(objects: Array, each: Array) -> tuple[Array, Array]:
        """Evenly spaced from an object's top to its bottom, each in the middle of its stretch of a row."""
        owners = np.repeat(objects, each)
        shares = (np.arange(len(owners)) - np.repeat(np.cumsum(each) - each, each) + 0.5) / np.repeat(each, each)
        chosen = runs[np.searchsorted(passed, passed[starts[owners]] + shares * sizes[owners], "right") - 1]
        rows, cols = chosen[:, ROW], (chosen[:, START] + chosen[:, END] - 1) // 2
        groups = pixels_by_tile(rows, cols, pixels.tile_side)
        found = np.concatenate([pixels.read_and_predict_at(scene, rows[own], cols[own]) for own in groups], axis=1)
        order = np.concatenate(groups)
        answers.append(np.array([rows[order], cols[order], found.argmax(axis=0)]))
        return owners[order], found

    owners, first = ask(np.arange(len(sizes)), counts)
    sums = _summed(owners, first, len(sizes))
    dissent = np.bincount(owners, first.argmax(axis=0) != sums.argmax(axis=0)[owners]) > 0
    if len(unsure := np.flatnonzero(dissent | (sums.max(axis=0) < _SURE * counts))):
        sums += _summed(*ask(unsure, 2 * counts[unsure]), len(sizes))
    return sums, np.concatenate(answers, axis=1)


def _summed(owners: Array, probabilities: Array, count: int) -> Array:
    return np.array([np.bincount(owners, row, count) for row in probabilities])
