"""Linear discriminants between pairs of classes, as extra features for trees.

A tree splits on one feature at a time, but crops often differ in a weighted sum of many correlated bands.
"""

import math

import numpy as np
import scipy

from cropmap.arrays import Array, kernel, rows_by_key
from cropmap.learners.base import Arrays, Shapes

# Added to the variances of the standardised features, many of which are nearly copies of each other.
_RIDGE = 0.03
# All the pairs of ten classes. More would crowd out the plain features.
_MOST_PAIRS = 45
# More samples no longer change the covariance much.
_MOST_SAMPLES = 20_000
# So many pixels' scores stay in the processor's fastest cache.
_PIXELS_AT_ONCE = 512


def fit_discriminants(table: Array, classes: Array) -> dict[str, Array]:
    """Fisher's discriminants for (features, samples). With many classes, only for the pairs that are most alike."""
    step = math.ceil(len(classes) / _MOST_SAMPLES)
    rows_of_classes = [class_rows[::step] for class_rows in rows_by_key(classes)]
    chosen = table.take(np.concatenate(rows_of_classes), axis=1)
    # One wild ratio must not turn the discriminant, here or at prediction.
    limits = _usual_range(chosen)
    low, high = limits
    np.clip(chosen, low[:, None], high[:, None], out=chosen)
    clipped = np.ascontiguousarray(chosen.T, np.float64)
    spread = np.where(high > low, clipped.std(axis=0), np.inf)
    overall_mean = clipped.mean(axis=0)

    class_ends = np.cumsum([len(class_rows) for class_rows in rows_of_classes])
    class_tables = np.split(clipped, class_ends[:-1])
    class_means = np.array([class_table.mean(axis=0) for class_table in class_tables])
    # The class tables are views, so this turns `clipped` into the residuals without a copy.
    for class_table, class_mean in zip(class_tables, class_means, strict=True):
        class_table -= class_mean
    residuals = np.divide(clipped, spread, out=clipped)
    covariance = residuals.T @ residuals / len(residuals) + _RIDGE * np.eye(len(table))

    factor = np.linalg.cholesky(covariance)
    whitened_means = np.linalg.solve(factor, ((class_means - overall_mean) / spread).T)
    directions = np.linalg.solve(factor.T, whitened_means).T / spread
    return {
        "limits": limits,
        "directions": np.ascontiguousarray(directions, np.float32),
        "pairs": _closest_pairs(whitened_means.T),
    }


def _usual_range(table: Array) -> Array:
    """The lower and upper limit of each feature, which leave out its most extreme values."""
    # NumPy's vectorised sort is several times faster than the selection that `percentile` would do on raw values.
    in_order = np.sort(table, axis=1)
    return np.percentile(in_order, [0.5, 99.5], axis=1, overwrite_input=True).astype(np.float32)


def _closest_pairs(class_means: Array) -> Array:
    pairs = np.column_stack(np.triu_indices(len(class_means), 1))
    closest = np.argsort(scipy.spatial.distance.pdist(class_means), kind="stable")[:_MOST_PAIRS]
    return pairs[np.sort(closest)].astype(np.int32)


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
    features, pixels = table.shape
    widened = np.empty((features + len(arrays["pairs"]), pixels), np.float32)
    widened[:features] = table
    scores = class_scores(widened[:features], arrays["limits"], arrays["directions"])
    first, second = arrays["pairs"].T
    np.subtract(scores[first], scores[second], out=widened[features:])
    return widened


@kernel
def class_scores(table: Array, limits: Array, directions: Array) -> Array:
    """Each class's weighted sum of the clipped features, as (classes, pixels).

    It is not a matrix product, whose rounding would depend on where in a tile a pixel lies.
    """
    scores = np.zeros((len(directions), table.shape[1]), np.float32)
    clipped = np.empty(_PIXELS_AT_ONCE, np.float32)
    for start in range(0, table.shape[1], _PIXELS_AT_ONCE):
        for feature in range(len(table)):
            low = limits[0, feature]
            high = limits[1, feature]
            values = table[feature, start : start + _PIXELS_AT_ONCE]
            for pixel in range(len(values)):
                clipped[pixel] = min(max(values[pixel], low), high) - low
            for label in range(len(directions)):
                weight = directions[label, feature]
                total = scores[label, start:]
                for pixel in range(len(values)):
                    total[pixel] += weight * clipped[pixel]
    return scores
