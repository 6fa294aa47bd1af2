"""Fits and restores any learner, through the module that its settings name.

That module has two functions:

    fit(learner, data, rows, seed, tick, workplace) -> Classifier
    restore(learner, arrays, features, classes, workplace) -> Classifier

`fit` may look at the given rows only, and can count on them to hold every class. `restore` gets arrays from a file,
and raises ValueError where they do not fit together.
"""

from dataclasses import dataclass, replace
from importlib import import_module

import numpy as np

from cropmap.arrays import Array
from cropmap.learners.base import DEFAULT_WORKPLACE, Arrays, Classifier, Tick, Workplace, ignore_progress
from cropmap.learners.training_set import TrainingSet
from cropmap.recipes.learners import Learner


def fit_classifier(
    learner: Learner,
    data: TrainingSet,
    rows: Array,
    seed: int,
    tick: Tick = ignore_progress,
    workplace: Workplace = DEFAULT_WORKPLACE,
) -> Classifier:
    """Fit a learner to these rows of the data.

    The rows may lack some classes, as a fold of objects can. Those classes get a probability of 0.
    """
    fit = import_module(learner.module).fit
    present = np.unique(data.samples.classes[rows])
    if len(present) == data.class_count:
        return fit(learner, data, rows, seed, tick, workplace)
    if len(present) == 0:
        return _Subset(inner=None, present=np.array([0]), classes=data.class_count)
    if len(present) == 1:
        return _Subset(inner=None, present=present, classes=data.class_count)
    # Samples of the absent classes are outside the rows, so any valid number will do for them.
    classes = np.searchsorted(present, data.samples.classes).clip(max=len(present) - 1)
    renumbered = replace(data, samples=replace(data.samples, classes=classes), memo={})
    inner = fit(learner, renumbered, rows, seed, tick, workplace)
    return _Subset(inner=inner, present=present, classes=data.class_count)


def restore_classifier(
    learner: Learner, arrays: Arrays, features: int, classes: int, workplace: Workplace = DEFAULT_WORKPLACE
) -> Classifier:
    """The classifier for arrays from a file. Raises ValueError where they do not fit together."""
    return import_module(learner.module).restore(learner, arrays, features, classes, workplace)


@dataclass
class _Subset(Classifier):
    """A classifier of some of the classes, which answers for all of them."""

    inner: Classifier | None
    """None where there is only one answer."""
    present: Array
    classes: int

    def predict_image(self, values: Array, wanted: Array) -> Array:
        if self.inner is None:
            return self._widened(np.ones((1, wanted.sum())))
        return self._widened(self.inner.predict_image(values, wanted))

    def predict_samples(self, data: TrainingSet, rows: Array) -> Array:
        if self.inner is None:
            return self._widened(np.ones((1, len(rows))))
        return self._widened(self.inner.predict_samples(data, rows))

    def embed_samples(self, data: TrainingSet) -> Array:
        if self.inner is None:
            return data.table
        return self.inner.embed_samples(data)

    def _widened(self, probabilities: Array) -> Array:
        widened = np.zeros((self.classes, probabilities.shape[1]), np.float32)
        widened[self.present] = probabilities
        return widened
