"""Standardises features by their training values."""

import numpy as np

from cropmap.arrays import Array
from cropmap.learners.base import Arrays, Shapes

# Ratios and the red-edge position can be arbitrarily large; one such pixel must not set the scale or swamp a sum.
LIMIT = 10.0


def fit_scaling(table: Array) -> dict[str, Array]:
    """The centre and spread of each row of (features, samples), with its extreme values trimmed."""
    low, high = np.percentile(table, [0.5, 99.5], axis=1, keepdims=True)
    trimmed = np.clip(table, low, high)
    # Trimming flattens a feature that differs in only a few samples, so that one keeps its full deviation.
    varies = high[:, 0] > low[:, 0]
    spread = np.where(varies, trimmed.std(axis=1), table.std(axis=1, dtype=np.float64))
    spread = np.where(spread > 0, spread, 1)
    return {"centre": trimmed.mean(axis=1).astype(np.float32), "spread": spread.astype(np.float32)}


def scaling_shapes(features: int) -> Shapes:
    return {"centre": ("float32", (features,)), "spread": ("float32", (features,))}


def standardise(values: Array, arrays: Arrays) -> Array:
    """Standardise values whose last axis is the features. Missing values become the training mean."""
    scaled = np.subtract(values, arrays["centre"], order="C")
    scaled /= arrays["spread"]
    np.copyto(scaled, 0, where=np.isnan(scaled))
    return np.clip(scaled, -LIMIT, LIMIT, out=scaled)
