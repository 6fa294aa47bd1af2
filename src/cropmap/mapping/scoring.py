"""Scores a model on what it has not seen: held-out folds, or the user's test labels."""

from dataclasses import dataclass, replace

import numpy as np

from cropmap.arrays import Array
from cropmap.errors import CropmapError, counted, listing
from cropmap.labels.burning import UNLABELLED, FieldRaster
from cropmap.labels.labels import Labels
from cropmap.labels.legend import Legend, positions_in
from cropmap.labels.samples import Samples, draw_samples
from cropmap.mapping.mappers import Mapper, most_probable, probabilities_at
from cropmap.mapping.trial import Trial
from cropmap.scene.grid import Window, describe_length
from cropmap.scene.scene import Scene
from cropmap.tiles.plan import pixels_by_tile
from cropmap.tiles.runner import Runner
from cropmap.validation.folds import Split
from cropmap.validation.intervals import class_intervals, overall_intervals, resampled_margins
from cropmap.validation.metrics import Accuracy, Validation, confusion, summarise
from cropmap.validation.proportions import Proportions

_TEST_SAMPLES_PER_CLASS = 200_000
_WORRYING_POSITION_KAPPA = 0.4
_MOST_TRAINED_SHARE = 0.1
_FEW_FIELDS = 3
_BY_THE_MAP = "Each class counts by its share of the map, whatever its share of the labels."


@dataclass(frozen=True)
class TestSamples:
    labels: Labels
    samples: Samples
    notes: list[str]


@dataclass(frozen=True)
class Tested:
    accuracy: Accuracy
    reference: Samples
    """Their classes are positions in the legend."""
    probabilities: Array


def score_folds(trial: Trial, rows: Array, probabilities: Array, folds: int, proportions: Proportions | None) -> Tested:
    """For the trial's rows that this many of its folds held out."""
    outputs, legend = most_probable(probabilities)[0], trial.labels.legend
    rows, probabilities, mapped = (
        rows[outputs >= 0],
        probabilities[:, outputs >= 0],
        trial.trained[outputs[outputs >= 0]],
    )
    tested = trial.samples[rows]
    reference, validation = replace(tested, classes=trial.trained[tested.classes]), describe_split(trial, folds)
    groups = trial.groups[rows]
    accuracy = accuracy_of(reference, mapped, groups, legend, [], validation)
    if proportions and len(rows):
        labelled = np.bincount(tested.classes, tested.weights, len(proportions.shares))
        factors = (
            proportions.shares / np.maximum(labelled, 1e-9) * labelled.sum() / proportions.shares[labelled > 0].sum()
        )
        weighted = replace(reference, weights=tested.weights * factors[tested.classes])
        accuracy = accuracy_of(weighted, mapped, groups, legend, [], validation).model_copy(
            update={"as_labelled": accuracy, "weighting": _BY_THE_MAP}
        )
    return Tested(accuracy, reference, probabilities)


def describe_split(trial: Trial, folds: int) -> Validation:
    if (split := trial.split) is None:
        description = (
            "Accuracy could not be measured: that takes at least two classes with two separate fields or groups each. "
            "Label more fields, or give --test-labels."
        )
        return Validation(method="none", description=description)
    size = trial.scene.grid.pixel_size
    gap = counted(split.gap, "pixel") + (f" ({describe_length(split.gap * max(size))})" if size else "")
    rows = trial.tested(folds)[0]
    share = len(np.unique(trial.groups[rows])) / split.groups
    whole = folds == len(split.folds)
    how = f"{folds}-fold cross-validation over" if whole else f"A test on {share:.0%} of the"
    description = (
        f"{how} {split.groups:,} {split.unit}: each was classified by a model that had seen none of its labels"
        + (f", nor any within {gap} of them." if split.gap else ".")
    )
    return Validation(
        method="cross-validation" if whole else "hold-out",
        description=description,
        held_out=split.unit,
        folds=folds,
        groups=split.groups,
        gap_pixels=split.gap,
        position_kappa=split.position_kappa,
        caution=" ".join(filter(None, [_untested(trial, rows), _caution(split, trial.samples)])) or None,
    )


def _untested(trial: Trial, rows: Array) -> str | None:
    names = [name for position, name in enumerate(trial.names) if position not in trial.samples.classes[rows]]
    return f"No label of {listing(names)} could be tested, so the figures leave it out." if names else None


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


def score_test_samples(scene: Scene, mapper: Mapper, trial: Trial, test: TestSamples, runner: Runner) -> Tested:
    samples, training, trained = test.samples, trial.labels, trial.trained
    probabilities = probabilities_at(scene, [mapper], 0 * samples.rows, samples, len(trained), runner, trial.batch_rows)
    outputs = most_probable(probabilities)[0]
    if unmapped := len(np.setdiff1d(samples.fields, samples.fields[outputs >= 0])):
        test.notes.append(f"Left out {counted(unmapped, 'label')} of {test.labels.name} outside the parcels.")
    samples, probabilities, outputs = samples[outputs >= 0], probabilities[:, outputs >= 0], outputs[outputs >= 0]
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
    accuracy = accuracy_of(reference, trained[outputs], samples.fields, training.legend, unknown, validation)
    return Tested(accuracy, reference, probabilities)


def accuracy_of(
    reference: Samples, mapped: Array, groups: Array | None, legend: Legend, extra: list[str], validation: Validation
) -> Accuracy:
    """`extra` names classes beyond the legend. `groups` are resampled for the intervals."""
    names = [entry.name for entry in legend] + extra
    values: list[int | None] = [*(entry.value for entry in legend), *(None for _ in extra)]
    matrix = confusion(reference.classes, mapped, reference.weights, len(names))
    fields = np.bincount(reference.classes[np.unique(reference.fields, return_index=True)[1]], minlength=len(names))
    accuracy = summarise(matrix, names, values, fields.tolist(), validation)
    if groups is not None and len(np.unique(groups)) > np.count_nonzero(fields):
        margins = resampled_margins(reference.classes, mapped, reference.weights, groups, len(names))
        accuracy.intervals = overall_intervals(margins)
        for position in np.flatnonzero(fields > 1).tolist():
            accuracy.classes[position].intervals = class_intervals(margins, position)
    return accuracy
