"""Regularised linear discriminant analysis, which needs few fields even where there are hundreds of bands."""

from typing import Literal

import numpy as np
from pydantic import Field

from cropmap.arrays import Array, rows_by_key, softmax
from cropmap.learners.base import Arrays, Learner, TableClassifier, Tick, check_arrays
from cropmap.learners.scaling import fit_scaling, scaling_shapes, standardise
from cropmap.learners.training_set import TrainingSet


class Linear(Learner):
    kind: Literal["linear"] = "linear"
    ridge: float = Field(default=0.003, ge=1e-9, description="Added to the variances of the standardised features.")
    softening: float = Field(
        default=4, gt=0, description="Divides the log odds: fields differ far more than one field's pixels do."
    )

    def fit(self, data: TrainingSet, rows: Array, seed: int, tick: Tick) -> "FittedLinear":
        scaling, classes = fit_scaling(data.table[:, rows]), data.samples.classes[rows]
        table = standardise(data.table[:, rows].T, scaling).astype(np.float64)
        means = np.array([table[own].mean(axis=0) for own in rows_by_key(classes)])
        residuals, weights = table - means[classes], np.bincount(classes)[classes] ** -0.5
        covariance = (residuals.T * weights) @ residuals / weights.sum() + self.ridge * np.eye(table.shape[1])
        directions = np.linalg.solve(covariance, means.T) / self.softening
        fitted = {"directions": directions, "intercepts": -0.5 * (means * directions.T).sum(axis=1)}
        return FittedLinear(scaling | {name: array.astype(np.float32) for name, array in fitted.items()})

    def restore(self, arrays: Arrays, features: int, classes: int) -> "FittedLinear":
        shapes = {"directions": (features, classes), "intercepts": (classes,)}
        check_arrays(arrays, scaling_shapes(features) | {name: ("float32", shape) for name, shape in shapes.items()})
        return FittedLinear(arrays)


class FittedLinear(TableClassifier):
    def predict(self, table: Array) -> Array:
        scores = standardise(table.T, self.arrays) @ self.arrays["directions"] + self.arrays["intercepts"]
        return softmax(np.ascontiguousarray(scores.T), axis=0)
