"""Feature selection as a step of a recipe."""

import math
from dataclasses import replace

import numpy as np

from cropmap.arrays import Array, rows_by_key
from cropmap.learners.training_set import TrainingSet
from cropmap.recipes.selection import Selection

# Selectors and heads are fitted many times over, so they get no more samples than about this.
_MOST_SAMPLES = 5000


def select_features(selection: Selection, data: TrainingSet, rows: Array, seed: int) -> Array:
    """The features to keep, from best to worst. Only these rows are looked at."""
    # The selectors import scikit-learn, which prediction does not need.
    from cropmap.learners.selectors import SELECTORS

    selector = SELECTORS[selection.selector](count=selection.count, trees=selection.selector_trees, random_state=seed)
    selector.fit_training_set(thinned(data, rows))
    return selector.order_[: selector.count_]


def thinned(data: TrainingSet, rows: Array, renumber: bool = True) -> TrainingSet:
    """Enough of these rows to rank features or fit a head by, with every class that they have.

    With `renumber`, the classes that are present count from 0.
    """
    rows_of_classes = rows_by_key(data.samples.classes[rows])
    steps = []
    kept_of_classes = []
    for class_rows in rows_of_classes:
        step = 1
        if len(rows) > _MOST_SAMPLES:
            step = math.ceil(len(class_rows) * len(rows_of_classes) / _MOST_SAMPLES)
        steps.append(step)
        kept_of_classes.append(class_rows[::step])
    kept = rows[np.concatenate(kept_of_classes)]
    samples = data.samples[kept]
    _, class_ranks = np.unique(samples.classes, return_inverse=True)
    # A kept sample also stands for those that were skipped.
    samples = replace(samples, weights=samples.weights * np.array(steps)[class_ranks])
    if renumber:
        samples = replace(samples, classes=class_ranks)
    return TrainingSet(samples, data.table.take(kept, axis=1), data.surroundings)
