"""Scores a model on what it has not seen: held-out folds, or the user's test labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array
from cropmap.errors import CropmapError, counted, listing
from cropmap.labels.burning import UNLABELLED, FieldRaster
from cropmap.labels.labels import Labels
from cropmap.labels.legend import Legend, positions_in
from cropmap.labels.samples import Samples, draw_samples
from cropmap.mapping.mappers import Mapper, classes_at
from cropmap.scene.grid import Window, describe_length
from cropmap.scene.scene import Scene
from cropmap.tiles.plan import pixels_by_tile
from cropmap.tiles.runner import Runner
from cropmap.validation.folds import Split
from cropmap.validation.metrics import Accuracy, Validation, confusion, summarise

_TEST_SAMPLES_PER_CLASS = 200_000
_WORRYING_POSITION_KAPPA = 0.4
_MOST_TRAINED_SHARE = 0.1
_FEW_FIELDS = 3


@dataclass(frozen=True)
class TestSamples:
    labels: Labels
    samples: Samples
    notes: list[str]


def score_folds(
    scene: Scene,
    mappers: Sequence[Mapper],
    trained: Array,
    samples: Samples,
    split: Split | None,
    legend: Legend,
    runner: Runner,
) -> Accuracy:
    """`mappers` has one entry for each fold, or for the first few."""
    if split is None:
        description = (
            "Accuracy could not be measured: that takes at least two classes with two separate fields or groups each. "
            "Label more fields, or give --test-labels."
        )
        return _accuracy(
            samples[np.arange(0)], np.arange(0), legend, [], Validation(method="none", description=description)
        )
    grid, folds = scene.grid, split.folds[: len(mappers)]
    gap = counted(split.gap, "pixel") + (
        f" ({describe_length(split.gap * max(grid.pixel_size))})" if grid.pixel_size else ""
    )
    whole = len(folds) == len(split.folds)
    how = (
        f"{len(folds)}-fold cross-validation over" if whole else f"A test on {len(folds)} in {len(split.folds)} of the"
    )
    description = (
        f"{how} {split.groups:,} {split.unit}: each was mapped by a model that had seen none of its labels"
        + (f", nor any within {gap} of them." if split.gap else ".")
    )
    tested = samples[np.concatenate([fold.held_out for fold in folds])]
    validation = Validation(
        method="cross-validation" if whole else "hold-out",
        description=description,
        held_out=split.unit,
        folds=len(folds),
        groups=split.groups,
        gap_pixels=split.gap,
        position_kappa=split.position_kappa,
        caution=_caution(split, tested),
    )
    chosen = np.repeat(np.arange(len(folds)), [len(fold.held_out) for fold in folds])
    outputs = classes_at(scene, mappers, chosen, tested.rows, tested.cols, runner)
    return _accuracy(tested[outputs >= 0], trained[outputs[outputs >= 0]], legend, [], validation)


def _caution(split: Split, tested: Samples) -> str | None:
    if split.position_kappa > _WORRYING_POSITION_KAPPA:
        return (
            f"Position alone predicts these labels (kappa {split.position_kappa:.2f}), because each class was labelled "
            "in its own part of the scene. Elsewhere the accuracy may be lower: label each class in more places."
        )
    fields = np.bincount(tested.classes[np.unique(tested.fields, return_index=True)[1]])
    if np.median(fields[fields > 0]) <= _FEW_FIELDS:
        return (
            f"Most classes have {_FEW_FIELDS} fields or fewer. Holding one out takes away much of what the map learnt "
            "from, so these figures are rough and tend to be too low. Label five or more fields of each class."
        )
    return None


def draw_test_samples(scene: Scene, test: Labels, training: Labels, runner: Runner) -> TestSamples:
    """The test pixels, without those that training labels also cover."""
    if (positions_in(training.legend, [entry.name for entry in test.legend]) < 0).all():
        raise CropmapError(
            f"The classes of {test.name} ({listing(entry.name for entry in test.legend)}) match none of those in "
            f"{training.name} ({listing(entry.name for entry in training.legend)}). Use the same names in both."
        )
    samples, census = draw_samples(scene, test, runner, _TEST_SAMPLES_PER_CLASS)
    training_fields = FieldRaster(training)
    unseen = np.empty(len(samples), bool)
    for own in pixels_by_tile(samples.rows, samples.cols, 512):
        window = Window.around(samples.rows[own], samples.cols[own])
        at = samples.rows[own] - window.top, samples.cols[own] - window.left
        unseen[own] = training_fields.read(window)[at] == UNLABELLED
    # The rest of a field that was trained on is no more unseen than the part that was.
    covered = np.bincount(samples.fields, samples.weights * ~unseen) / np.maximum(
        np.bincount(samples.fields, samples.weights), 1
    )
    unseen &= covered[samples.fields] < _MOST_TRAINED_SHARE
    if not unseen.any():
        raise CropmapError(
            f"Every test label in {test.name} is also a training label, so it cannot test anything. "
            "Give separate fields, or leave out --test-labels to cross-validate."
        )
    notes = [*test.notes, *census.notes(test.name)]
    if shared := round(samples.weights[~unseen].sum()):
        notes.append(f"Left out {counted(shared, 'pixel')} of {test.name} on fields that were trained on.")
    return TestSamples(test, samples[unseen], notes)


def score_test_samples(
    scene: Scene, mapper: Mapper, trained: Array, test: TestSamples, training: Labels, runner: Runner
) -> Accuracy:
    samples = test.samples
    outputs = classes_at(scene, [mapper], np.zeros(len(samples), int), samples.rows, samples.cols, runner)
    if unmapped := len(np.setdiff1d(samples.fields, samples.fields[outputs >= 0])):
        test.notes.append(f"Left out {counted(unmapped, 'label')} of {test.labels.name} outside the parcels.")
    samples, outputs = samples[outputs >= 0], outputs[outputs >= 0]
    if not len(samples):
        raise CropmapError(f"No label of {test.labels.name} lies in a parcel, so it cannot test anything.")
    # A test class that the model never met is mapped wrongly wherever it occurs, and must count so.
    positions = positions_in(training.legend, [entry.name for entry in test.labels.legend])
    unknown = [entry.name for entry, position in zip(test.labels.legend, positions, strict=True) if position < 0]
    positions[positions < 0] = len(training.legend) + np.arange(len(unknown))
    reference = Samples(samples.rows, samples.cols, positions[samples.classes], samples.fields, samples.weights)
    validation = Validation(
        method="test labels",
        description=f"Measured once on {test.labels.name}, which played no part in training.",
        caution=f"No training label has the class {listing(unknown)}, so it counts as wrong." if unknown else None,
    )
    return _accuracy(reference, trained[outputs], training.legend, unknown, validation)


def _accuracy(reference: Samples, mapped: Array, legend: Legend, extra: list[str], validation: Validation) -> Accuracy:
    names = [entry.name for entry in legend] + extra
    values: list[int | None] = [*(entry.value for entry in legend), *(None for _ in extra)]
    matrix = confusion(reference.classes, mapped, reference.weights, len(names))
    fields = np.bincount(reference.classes[np.unique(reference.fields, return_index=True)[1]], minlength=len(names))
    return summarise(matrix, names, values, fields.tolist(), validation)
