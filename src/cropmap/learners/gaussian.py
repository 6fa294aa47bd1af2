"""Gaussian maximum likelihood, the classic classifier of remote sensing, with equal priors."""

from typing import Literal

import numpy as np
from pydantic import Field

from cropmap.arrays import Array, rows_by_key, softmax
from cropmap.learners.base import Arrays, Learner, TableClassifier, Tick, check_arrays
from cropmap.learners.scaling import fit_scaling, scaling_shapes, standardise
from cropmap.learners.training_set import TrainingSet


class MaxLikelihood(Learner):
    kind: Literal["max-likelihood"] = "max-likelihood"
    pooling: float = Field(
        1.0,
        ge=0,
        description="Pull of a class's covariance to the shared one, in samples per feature; 0 is the textbook.",
    )
    ridge: float = Field(1e-4, ge=1e-9, description="Added to the variances of the standardised features.")

    def fit(self, data: TrainingSet, rows: Array, seed: int, tick: Tick) -> "FittedGaussians":
        scaling = fit_scaling(data.table[:, rows])
        table = standardise(data.table[:, rows].T, scaling).astype(np.float64)
        classes = [table[own] for own in rows_by_key(data.samples.classes[rows])]
        scatters = np.array([(own - own.mean(axis=0)).T @ (own - own.mean(axis=0)) for own in classes])
        # A class with fewer samples than features has no covariance of its own to speak of.
        borrowed = self.pooling * table.shape[1]
        sizes = np.array([len(own) for own in classes])[:, None, None]
        covariances = (scatters + borrowed * scatters.sum(axis=0) / len(table)) / (sizes + borrowed)
        factors = np.linalg.cholesky(covariances + self.ridge * np.eye(table.shape[1]))
        fitted = {
            "means": np.array([own.mean(axis=0) for own in classes]),
            "whiteners": np.linalg.inv(factors),
            "log_scales": np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1),
        }
        return FittedGaussians(scaling | {name: array.astype(np.float32) for name, array in fitted.items()})

    def restore(self, arrays: Arrays, features: int, classes: int) -> "FittedGaussians":
        shapes = {"means": (classes, features), "whiteners": (classes, features, features), "log_scales": (classes,)}
        check_arrays(arrays, scaling_shapes(features) | {name: ("float32", shape) for name, shape in shapes.items()})
        return FittedGaussians(arrays)


class FittedGaussians(TableClassifier):
    def predict(self, table: Array) -> Array:
        pixels = np.ascontiguousarray(standardise(table.T, self.arrays).T)
        scores = np.empty((len(self.arrays["means"]), table.shape[1]), np.float32)
        for score, mean, whitener in zip(scores, self.arrays["means"], self.arrays["whiteners"], strict=True):
            whitened = whitener @ (pixels - mean[:, None])
            np.einsum("fp,fp->p", whitened, whitened, out=score)
        return softmax(-0.5 * scores - self.arrays["log_scales"][:, None], axis=0)
