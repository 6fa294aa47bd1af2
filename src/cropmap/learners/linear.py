"""Regularised linear discriminant analysis, which needs few fields even where there are hundreds of bands."""

from typing import Literal

import numpy as np
from pydantic import Field

from cropmap.arrays import Array, rows_by_key, softmax
from cropmap.learners.base import Arrays, Learner, TableClassifier, Tick, check_arrays
from cropmap.learners.discriminants import class_scores
from cropmap.learners.scaling import LIMIT, fit_scaling, standardise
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
        # The scaling is folded into the weights, which then count from each feature's lower limit.
        limits = scaling["centre"] + LIMIT * scaling["spread"] * np.array([[-1], [1]])
        intercepts = -0.5 * (means * directions.T).sum(axis=1) - LIMIT * directions.sum(axis=0)
        fitted = {"limits": limits, "directions": directions.T / scaling["spread"], "intercepts": intercepts}
        return FittedLinear({name: np.ascontiguousarray(array, np.float32) for name, array in fitted.items()})

    def restore(self, arrays: Arrays, features: int, classes: int) -> "FittedLinear":
        shapes = {"limits": (2, features), "directions": (classes, features), "intercepts": (classes,)}
        check_arrays(arrays, {name: ("float32", shape) for name, shape in shapes.items()})
        return FittedLinear(arrays)


class FittedLinear(TableClassifier):
    def predict(self, table: Array) -> Array:
        scores = class_scores(np.ascontiguousarray(table), self.arrays["limits"], self.arrays["directions"])
        return softmax(scores + self.arrays["intercepts"][:, None], axis=0)
