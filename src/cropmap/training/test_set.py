"""The user's own test labels, less whatever the training labels give away."""

from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array
from cropmap.errors import CropmapError, counted, listing
from cropmap.labels.burning import UNLABELLED, FieldRaster
from cropmap.labels.labels import Labels
from cropmap.labels.legend import positions_in
from cropmap.labels.samples import TESTED_PER_CLASS, Samples, draw_samples
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene
from cropmap.tiles.plan import pixels_by_tile, tile_side
from cropmap.tiles.runner import Runner

# A test field with more of its pixels under training labels than this is left out whole.
_MOST_TRAINED_SHARE = 0.1


@dataclass(frozen=True)
class TestSet:
    labels: Labels
    samples: Samples
    notes: list[str]


def draw_test_set(scene: Scene, test: Labels, training: Labels, runner: Runner) -> TestSet:
    test_names = [map_class.name for map_class in test.legend]
    if (positions_in(training.legend, test_names) < 0).all():
        training_names = [map_class.name for map_class in training.legend]
        raise CropmapError(
            f"The classes of {test.name} ({listing(test_names)}) match none of those in "
            f"{training.name} ({listing(training_names)}). Use the same names in both."
        )
    samples, census = draw_samples(scene, test, runner, TESTED_PER_CLASS)
    trained_on = _under_labels(samples, training)
    # The rest of a field that was trained on is no more unseen than the part that was.
    field_sizes = np.maximum(np.bincount(samples.fields, samples.weights), 1)
    trained_shares = np.bincount(samples.fields, samples.weights * trained_on) / field_sizes
    unseen = ~trained_on & (trained_shares[samples.fields] < _MOST_TRAINED_SHARE)
    if not unseen.any():
        raise CropmapError(
            f"Every test label in {test.name} is also a training label, so it cannot test anything. "
            "Give separate fields, or leave out `test_labels=` to cross-validate."
        )
    notes = [*test.notes, *census.notes(test.name)]
    seen_pixels = round(samples.weights[~unseen].sum())
    if seen_pixels:
        notes.append(f"Left out {counted(seen_pixels, 'pixel')} of {test.name} on fields that were trained on.")
    return TestSet(test, samples[unseen], notes)


def _under_labels(samples: Samples, labels: Labels) -> Array:
    fields = FieldRaster(labels)
    is_under = np.empty(len(samples), bool)
    for in_tile in pixels_by_tile(samples.rows, samples.cols, tile_side(1)):
        rows, cols = samples.rows[in_tile], samples.cols[in_tile]
        window = Window.around(rows, cols)
        is_under[in_tile] = fields.read(window)[rows - window.top, cols - window.left] != UNLABELLED
    return is_under
