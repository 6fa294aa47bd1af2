"""Accuracy figures from a confusion matrix."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from cropmap.arrays import Array
from cropmap.validation.intervals import Interval


class ClassAccuracy(BaseModel):
    """The figures are None where they could not be measured."""

    name: str
    value: int | None
    fields: int
    pixels: float
    users_accuracy: float | None
    producers_accuracy: float | None
    f1: float | None
    one_vs_rest_accuracy: float | None = None
    mcc: float | None = None
    intervals: dict[str, Interval | None] = {}


class ConfusionMatrix(BaseModel):
    rows: Literal["reference"] = "reference"
    columns: Literal["mapped"] = "mapped"
    classes: list[str]
    pixels: list[list[float]]


class Validation(BaseModel):
    """How the figures were obtained."""

    method: Literal["cross-validation", "hold-out", "test labels", "probability sample", "training data", "none"]
    description: str
    held_out: str | None = None
    folds: int | None = None
    groups: int | None = None
    gap_pixels: int | None = None
    position_kappa: float | None = None
    """The kappa of guessing each held-out field's class from the nearest training label."""
    caution: str | None = None


class Accuracy(BaseModel):
    format: Literal[1] = 1
    overall_accuracy: float | None
    balanced_accuracy: float | None
    kappa: float | None
    macro_f1: float | None
    mcc: float | None
    mean_one_vs_rest_accuracy: float | None
    """What the RSMPA-DLFCC paper calls accuracy."""
    intervals: dict[str, Interval | None] = {}
    """At 95%."""
    classes: list[ClassAccuracy]
    confusion_matrix: ConfusionMatrix
    validation: Validation
    weighting: str = (
        "Every labelled pixel counts once, so the figures follow the class proportions of the labels, not of the map."
    )
    as_labelled: "Accuracy | None" = None
    """With every labelled pixel counting once, where the figures above are weighted."""
    on_training_data: "Accuracy | None" = None


def confusion(reference: Array, mapped: Array, weights: Array, classes: int) -> Array:
    return np.bincount(reference.astype(np.int64) * classes + mapped, weights, classes**2).reshape(classes, classes)


def kappa(matrix: Array) -> float | None:
    total, chance = matrix.sum(), matrix.sum(axis=0) @ matrix.sum(axis=1)
    return _ratio(total * np.trace(matrix) - chance, total**2 - chance)


def matthews(matrix: Array) -> float | None:
    total, mapped, actual = matrix.sum(), matrix.sum(axis=0), matrix.sum(axis=1)
    spread = math.sqrt(max(total**2 - mapped @ mapped, 0) * max(total**2 - actual @ actual, 0))
    return _ratio(total * np.trace(matrix) - mapped @ actual, spread)


def class_f1(matrix: Array) -> Array:
    """0 for a class that is neither present nor mapped."""
    return 2 * np.diag(matrix) / np.maximum(matrix.sum(axis=0) + matrix.sum(axis=1), 1e-9)


def macro_f1(matrix: Array) -> float | None:
    """Over the classes that have reference pixels."""
    return _mean(class_f1(matrix)[matrix.any(axis=1)].tolist())


def macro_precision(matrix: Array) -> float | None:
    """A class that is never mapped counts 0."""
    return _mean((np.diag(matrix) / np.maximum(matrix.sum(axis=0), 1e-9))[matrix.any(axis=1)].tolist())


def summarise(
    matrix: Array, names: Sequence[str], values: Sequence[int | None], fields: Sequence[int], validation: Validation
) -> Accuracy:
    hits, mapped, actual = np.diag(matrix), matrix.sum(axis=0), matrix.sum(axis=1)
    rest = matrix.sum() - mapped - actual + hits
    against_rest = np.array([[hits, actual - hits], [mapped - hits, rest]]).transpose(2, 0, 1)
    classes = [
        ClassAccuracy(
            name=names[index],
            value=values[index],
            fields=fields[index],
            pixels=round(actual[index], 2),
            # With no reference pixels of a class, its only visible predictions would be the wrong ones.
            users_accuracy=_ratio(hits[index], mapped[index]) if actual[index] else None,
            producers_accuracy=_ratio(hits[index], actual[index]),
            f1=_ratio(2 * hits[index], actual[index] + mapped[index]) if actual[index] else None,
            one_vs_rest_accuracy=_ratio(hits[index] + rest[index], matrix.sum()) if actual[index] else None,
            mcc=matthews(against_rest[index]),
        )
        for index in range(len(names))
    ]
    return Accuracy(
        overall_accuracy=_ratio(hits.sum(), matrix.sum()),
        balanced_accuracy=_mean([entry.producers_accuracy for entry in classes]),
        kappa=kappa(matrix),
        macro_f1=macro_f1(matrix),
        mcc=matthews(matrix),
        mean_one_vs_rest_accuracy=_mean([entry.one_vs_rest_accuracy for entry in classes]),
        classes=classes,
        confusion_matrix=ConfusionMatrix(classes=list(names), pixels=matrix.round(2).tolist()),
        validation=validation,
    )


def _ratio(above: float, below: float) -> float | None:
    return float(above / below) if below > 1e-9 else None


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return _ratio(sum(known), len(known))
