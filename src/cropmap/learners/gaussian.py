"""Gaussian maximum likelihood, the classic classifier of remote sensing, with equal priors."""

import numpy as np

from cropmap.arrays import Array, rows_by_key, softmax
from cropmap.learners.base import Arrays, Shapes, TableClassifier, Tick, Workplace, as_float32, check_arrays
from cropmap.learners.scaling import fit_scaling, scaling_shapes, standardise
from cropmap.learners.training_set import TrainingSet
from cropmap.recipes.learners import MaxLikelihood


def fit(
    learner: MaxLikelihood, data: TrainingSet, rows: Array, seed: int, tick: Tick, workplace: Workplace
) -> "FittedGaussians":
    table = data.table[:, rows]
    scaling = fit_scaling(table)
    standardised = standardise(table.T, scaling).astype(np.float64)
    sample_count, feature_count = standardised.shape
    class_tables = [standardised[class_rows] for class_rows in rows_by_key(data.samples.classes[rows])]
    scatters = np.array([_scatter(class_table) for class_table in class_tables])
    class_sizes = np.array([len(class_table) for class_table in class_tables])
    # A class with fewer samples than features has no covariance to speak of, so each borrows from the shared one.
    borrowed_samples = learner.pooling * feature_count
    borrowed_scatter = borrowed_samples * scatters.sum(axis=0) / sample_count
    covariances = (scatters + borrowed_scatter) / (class_sizes[:, None, None] + borrowed_samples)
    factors = np.linalg.cholesky(covariances + learner.ridge * np.eye(feature_count))
    fitted = {
        "means": np.array([class_table.mean(axis=0) for class_table in class_tables]),
        "whiteners": np.linalg.inv(factors),
        "log_scales": np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1),
    }
    return FittedGaussians(scaling | as_float32(fitted))


def restore(
    learner: MaxLikelihood, arrays: Arrays, features: int, classes: int, workplace: Workplace
) -> "FittedGaussians":
    shapes: Shapes = {
        "means": ("float32", (classes, features)),
        "whiteners": ("float32", (classes, features, features)),
        "log_scales": ("float32", (classes,)),
    }
    check_arrays(arrays, scaling_shapes(features) | shapes)
    return FittedGaussians(arrays)


class FittedGaussians(TableClassifier):
    def predict(self, table: Array) -> Array:
        pixels = np.ascontiguousarray(standardise(table.T, self.arrays).T)
        means = self.arrays["means"]
        squared_distances = np.empty((len(means), table.shape[1]), np.float32)
        for label, whitener in enumerate(self.arrays["whiteners"]):
            whitened = whitener @ (pixels - means[label][:, None])
            np.einsum("fp,fp->p", whitened, whitened, out=squared_distances[label])
        return softmax(-0.5 * squared_distances - self.arrays["log_scales"][:, None], axis=0)


def _scatter(class_table: Array) -> Array:
    mean = class_table.mean(axis=0)
    return (class_table - mean).T @ (class_table - mean)
