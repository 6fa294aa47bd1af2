"""Fits a learner to rows that may lack some of the classes, as a fold of objects can."""

from dataclasses import dataclass, replace

import numpy as np

from cropmap.arrays import Array
from cropmap.learners.base import Classifier, Learner, Tick
from cropmap.learners.training_set import TrainingSet


def fit_subset(learner: Learner, data: TrainingSet, rows: Array, seed: int, tick: Tick) -> Classifier:
    present = np.unique(data.samples.classes[rows])
    if len(present) == data.class_count:
        return learner.fit(data, rows, seed, tick)
    if len(present) < 2:
        return _Subset(None, present if len(present) else np.arange(1), data.class_count)
    classes = np.searchsorted(present, data.samples.classes).clip(max=len(present) - 1)
    renumbered = replace(data, samples=replace(data.samples, classes=classes), memo={})
    return _Subset(learner.fit(renumbered, rows, seed, tick), present, data.class_count)


@dataclass
class _Subset(Classifier):
    inner: Classifier | None
    """None where there is only one answer."""
    present: Array
    classes: int

    def predict_image(self, values: Array, wanted: Array) -> Array:
        return self._widened(self.inner.predict_image(values, wanted) if self.inner else np.ones((1, wanted.sum())))

    def predict_samples(self, data: TrainingSet, rows: Array) -> Array:
        return self._widened(self.inner.predict_samples(data, rows) if self.inner else np.ones((1, len(rows))))

    def embed_samples(self, data: TrainingSet) -> Array:
        return self.inner.embed_samples(data) if self.inner else data.table

    def _widened(self, probabilities: Array) -> Array:
        wide = np.zeros((self.classes, probabilities.shape[1]), np.float32)
        wide[self.present] = probabilities
        return wide
