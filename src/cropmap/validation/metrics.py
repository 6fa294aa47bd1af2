"""Accuracy figures from a confusion matrix."""

import html
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from cropmap.arrays import Array
from cropmap.validation.intervals import Interval
from cropmap.validation.wording import percent


class ClassAccuracy(BaseModel):
    """How well one class is mapped. The figures are None where they could not be measured."""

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

    @property
    def summary(self) -> str:
        """The method in a few words."""
        if self.method != "cross-validation" or not self.folds:
            return self.method
        if self.groups and self.held_out:
            return f"{self.folds}-fold cross-validation over {self.groups:,} {self.held_out}"
        return f"{self.folds}-fold cross-validation"


class Accuracy(BaseModel):
    """How well a map or a model agrees with labels, and how that was measured."""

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

    def __str__(self) -> str:
        if self.overall_accuracy is None:
            return "Accuracy could not be measured"
        return (
            f"Accuracy {percent(self.overall_accuracy)} overall, {percent(self.balanced_accuracy)} balanced, "
            f"macro F1 {_score(self.macro_f1)} ({self.validation.summary})"
        )

    def __repr__(self) -> str:
        return f"<{self}>"

    def _repr_html_(self) -> str:
        """What Jupyter shows."""
        if self.overall_accuracy is None:
            parts = [f"<p><strong>{self}.</strong></p>"]
        else:
            parts = [self._headline_html(), self._classes_html()]
        parts.append(f"<p>{html.escape(self.validation.description)}</p>")
        if self.validation.caution:
            parts.append(f"<p><strong>Caution:</strong> {html.escape(self.validation.caution)}</p>")
        return f"<div>{''.join(parts)}</div>"

    def _headline_html(self) -> str:
        headline = f"<strong>Overall accuracy {percent(self.overall_accuracy)}</strong>"
        interval = self.intervals.get("overall_accuracy")
        if interval:
            low, high = interval
            headline += f" (95% interval {percent(low)} to {percent(high)})"
        return f"<p>{headline}, balanced {percent(self.balanced_accuracy)}, macro F1 {_score(self.macro_f1)}</p>"

    def _classes_html(self) -> str:
        titles = ["Class", "Labels", "User's accuracy", "Producer's accuracy", "F1"]
        rows = []
        for figures in self.classes:
            cells = [
                figures.name,
                f"{figures.fields:,}",
                percent(figures.users_accuracy),
                percent(figures.producers_accuracy),
                _score(figures.f1),
            ]
            rows.append(_html_row("td", cells))
        return f"<table><thead>{_html_row('th', titles)}</thead><tbody>{''.join(rows)}</tbody></table>"


def _score(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def _html_row(tag: str, texts: Sequence[str]) -> str:
    cells = "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)
    return f"<tr>{cells}</tr>"


def confusion(reference: Array, mapped: Array, weights: Array, classes: int) -> Array:
    """The confusion matrix, with reference classes as rows and mapped classes as columns."""
    cells = reference.astype(np.int64) * classes + mapped
    return np.bincount(cells, weights, classes**2).reshape(classes, classes)


def kappa(matrix: Array) -> float | None:
    total = matrix.sum()
    chance = matrix.sum(axis=0) @ matrix.sum(axis=1)
    return _ratio(total * np.trace(matrix) - chance, total**2 - chance)


def matthews(matrix: Array) -> float | None:
    total = matrix.sum()
    mapped = matrix.sum(axis=0)
    actual = matrix.sum(axis=1)
    spread = math.sqrt(max(total**2 - mapped @ mapped, 0) * max(total**2 - actual @ actual, 0))
    return _ratio(total * np.trace(matrix) - mapped @ actual, spread)


def class_f1(matrix: Array) -> Array:
    """Each class's F1, which is 0 for a class that is neither present nor mapped."""
    return 2 * np.diag(matrix) / np.maximum(matrix.sum(axis=0) + matrix.sum(axis=1), 1e-9)


def macro_f1(matrix: Array) -> float | None:
    """The mean F1 of the classes that have reference pixels."""
    return _mean(class_f1(matrix)[matrix.any(axis=1)].tolist())


def macro_precision(matrix: Array) -> float | None:
    """The mean precision of the classes that have reference pixels. A class that is never mapped counts 0."""
    precisions = np.diag(matrix) / np.maximum(matrix.sum(axis=0), 1e-9)
    return _mean(precisions[matrix.any(axis=1)].tolist())


def summarise(
    matrix: Array, names: Sequence[str], values: Sequence[int | None], fields: Sequence[int], validation: Validation
) -> Accuracy:
    """All the figures of a confusion matrix. `names`, `values` and `fields` have one entry for each class."""
    classes = [
        _class_accuracy(matrix, position, name=name, value=values[position], fields=fields[position])
        for position, name in enumerate(names)
    ]
    return Accuracy(
        overall_accuracy=_ratio(np.diag(matrix).sum(), matrix.sum()),
        balanced_accuracy=_mean([figures.producers_accuracy for figures in classes]),
        kappa=kappa(matrix),
        macro_f1=macro_f1(matrix),
        mcc=matthews(matrix),
        mean_one_vs_rest_accuracy=_mean([figures.one_vs_rest_accuracy for figures in classes]),
        classes=classes,
        confusion_matrix=ConfusionMatrix(classes=list(names), pixels=matrix.round(2).tolist()),
        validation=validation,
    )


def _class_accuracy(matrix: Array, position: int, name: str, value: int | None, fields: int) -> ClassAccuracy:
    hits = matrix[position, position]
    mapped = matrix.sum(axis=0)[position]
    actual = matrix.sum(axis=1)[position]
    true_negatives = matrix.sum() - mapped - actual + hits
    against_rest = np.array([[hits, actual - hits], [mapped - hits, true_negatives]])
    return ClassAccuracy(
        name=name,
        value=value,
        fields=fields,
        pixels=round(actual, 2),
        # With no reference pixels of a class, its only visible predictions would be the wrong ones.
        users_accuracy=_ratio(hits, mapped) if actual else None,
        producers_accuracy=_ratio(hits, actual),
        f1=_ratio(2 * hits, actual + mapped) if actual else None,
        one_vs_rest_accuracy=_ratio(hits + true_negatives, matrix.sum()) if actual else None,
        mcc=matthews(against_rest),
    )


def _ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator > 1e-9 else None


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return _ratio(sum(known), len(known))
