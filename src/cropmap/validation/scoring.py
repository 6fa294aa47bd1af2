"""The accuracy of mapped classes against reference samples, with its intervals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array
from cropmap.labels.legend import Legend
from cropmap.labels.samples import Samples
from cropmap.validation.intervals import class_intervals, overall_intervals, resampled_margins
from cropmap.validation.metrics import Accuracy, Validation, confusion, summarise


@dataclass(frozen=True)
class Evaluation:
    accuracy: Accuracy
    reference: Samples
    """Their classes are positions in the legend."""
    probabilities: Array
    """(the model's outputs, samples)"""


def accuracy_of(
    reference: Samples,
    mapped: Array,
    groups: Array | None,
    legend: Legend,
    validation: Validation,
    unknown_classes: Sequence[str] = (),
) -> Accuracy:
    """`groups` are resampled for the intervals. `unknown_classes` are those of the reference beyond the legend."""
    names = [*(map_class.name for map_class in legend), *unknown_classes]
    values = [*(map_class.value for map_class in legend), *(None for _ in unknown_classes)]
    matrix = confusion(reference.classes, mapped, reference.weights, len(names))
    fields = reference.fields_per_class(len(names))
    accuracy = summarise(matrix, names, values, fields.tolist(), validation)
    if groups is not None and len(np.unique(groups)) > np.count_nonzero(fields):
        margins = resampled_margins(reference.classes, mapped, reference.weights, groups, len(names))
        accuracy.intervals = overall_intervals(margins)
        for position in np.flatnonzero(fields > 1).tolist():
            accuracy.classes[position].intervals = class_intervals(margins, position)
    return accuracy


def with_unknown_last(positions: Array, names: Sequence[str], legend: Legend) -> tuple[Array, list[str]]:
    """Classes that the legend lacks, at position -1, follow after it. They are mapped wrongly wherever they occur."""
    unknown_classes = [name for name, position in zip(names, positions, strict=True) if position < 0]
    positions = positions.copy()
    positions[positions < 0] = len(legend) + np.arange(len(unknown_classes))
    return positions, unknown_classes
