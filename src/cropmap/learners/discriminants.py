"""Linear discriminants between pairs of classes, as extra features for trees.

A tree splits on one feature at a time, but crops often differ in a weighted sum of many correlated bands.
"""

import numpy as np
import scipy

from cropmap.arrays import Array, kernel, rows_by_key
from cropmap.learners.base import Arrays, Shapes

_RIDGE = 0.03
_MOST_PAIRS = 45
_MOST_SAMPLES = 20_000
_PIXELS_AT_ONCE = 512


def fit_discriminants(table: Array, classes: Array) -> dict[str, Array]:
    """Fisher's discriminants for (features, samples). With many classes, only for the pairs that are most alike."""
    step = -(-len(classes) // _MOST_SAMPLES)
    members = [own[::step] for own in rows_by_key(classes)]
    # One wild ratio must not turn the discriminant, here or at prediction.
    limits = np.percentile(table[:, np.concatenate(members)], [0.5, 99.5], axis=1).astype(np.float32)
    groups = [np.clip(table[:, own].T, *limits).astype(np.float64) for own in members]
    everything = np.concatenate(groups)
    spread = np.where(limits[1] > limits[0], everything.std(axis=0), np.inf)
    means = (np.array([own.mean(axis=0) for own in groups]) - everything.mean(axis=0)) / spread
    residuals = np.concatenate([own - own.mean(axis=0) for own in groups]) / spread
    factor = np.linalg.cholesky(residuals.T @ residuals / len(residuals) + _RIDGE * np.eye(len(table)))
    whitened = np.linalg.solve(factor, means.T)
    closest = np.sort(np.argsort(scipy.spatial.distance.pdist(whitened.T), kind="stable")[:_MOST_PAIRS])
    return {
        "limits": limits,
        "directions": np.ascontiguousarray(np.linalg.solve(factor.T, whitened).T / spread, np.float32),
        "pairs": np.column_stack(np.triu_indices(len(groups), 1))[closest].astype(np.int32),
    }


def discriminant_shapes(features: int, classes: int) -> Shapes:
    return {
        "limits": ("float32", (2, features)),
        "directions": ("float32", (classes, features)),
        "pairs": ("int32", ("pairs", 2)),
    }


def with_discriminants(table: Array, arrays: Arrays) -> Array:
    """The table with a row added for each pair, where the arrays hold discriminants."""
    if "pairs" not in arrays:
        return table
    scores = class_scores(np.ascontiguousarray(table), arrays["limits"], arrays["directions"])
    return np.concatenate([table, scores[arrays["pairs"][:, 0]] - scores[arrays["pairs"][:, 1]]])


@kernel
def class_scores(table: Array, limits: Array, directions: Array) -> Array:
    """Not a matrix product, whose rounding would depend on where in a tile a pixel lies."""
    scores = np.zeros((len(directions), table.shape[1]), np.float32)
    clipped = np.empty(_PIXELS_AT_ONCE, np.float32)
    for start in range(0, table.shape[1], _PIXELS_AT_ONCE):
        for feature in range(len(table)):
            low, high = limits[0, feature], limits[1, feature]
            values = table[feature, start : start + _PIXELS_AT_ONCE]
            for pixel in range(len(values)):
                clipped[pixel] = min(max(values[pixel], low), high) - low
            for label in range(len(directions)):
                weight, total = directions[label, feature], scores[label, start:]
                for pixel in range(len(values)):
                    total[pixel] += weight * clipped[pixel]
    return scores
