"""Regularised linear discriminant analysis, which needs few fields even where there are hundreds of bands."""

import numpy as np

from cropmap.arrays import Array, rows_by_key, softmax
from cropmap.learners.base import Arrays, Shapes, TableClassifier, Tick, Workplace, check_arrays
from cropmap.learners.discriminants import class_scores
from cropmap.learners.scaling import LIMIT, fit_scaling, standardise
from cropmap.learners.training_set import TrainingSet
from cropmap.recipes.learners import Linear


def fit(learner: Linear, data: TrainingSet, rows: Array, seed: int, tick: Tick, workplace: Workplace) -> "FittedLinear":
    table = data.table[:, rows]
    classes = data.samples.classes[rows]
    scaling = fit_scaling(table)
    standardised = standardise(table.T, scaling).astype(np.float64)
    means = np.array([standardised[class_rows].mean(axis=0) for class_rows in rows_by_key(classes)])
    residuals = standardised - means[classes]
    # A class counts by the root of its size, so that a large one does not set the covariance alone.
    weights = np.bincount(classes)[classes] ** -0.5
    covariance = (residuals.T * weights) @ residuals / weights.sum() + learner.ridge * np.eye(len(table))
    directions = np.linalg.solve(covariance, means.T) / learner.softening
    # The scaling is folded into the weights, which then count from each feature's lower limit.
    reach = LIMIT * scaling["spread"]
    fitted = {
        "limits": np.array([scaling["centre"] - reach, scaling["centre"] + reach]),
        "directions": directions.T / scaling["spread"],
        "intercepts": -0.5 * (means * directions.T).sum(axis=1) - LIMIT * directions.sum(axis=0),
    }
    return FittedLinear({name: np.ascontiguousarray(array, np.float32) for name, array in fitted.items()})


def restore(learner: Linear, arrays: Arrays, features: int, classes: int, workplace: Workplace) -> "FittedLinear":
    shapes: Shapes = {
        "limits": ("float32", (2, features)),
        "directions": ("float32", (classes, features)),
        "intercepts": ("float32", (classes,)),
    }
    check_arrays(arrays, shapes)
    return FittedLinear(arrays)


class FittedLinear(TableClassifier):
    def predict(self, table: Array) -> Array:
        scores = class_scores(np.ascontiguousarray(table), self.arrays["limits"], self.arrays["directions"])
        return softmax(scores + self.arrays["intercepts"][:, None], axis=0)
