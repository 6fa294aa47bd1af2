"""Makes probabilities as sure as they are right on held-out labels: temperature scaling, with a bias for each class."""

import numpy as np
import scipy

from cropmap.arrays import Array, softmax

# A forest's 0 is only a small probability.
_FLOOR = 1e-4
_BIAS_SPREAD = 1.5
_MOST_SAMPLES = 20_000


def calibrated(probabilities: Array, temperature: float, log_odds: Array) -> Array:
    """A pixel that has no class keeps its zeros."""
    scores = np.log(probabilities + np.float32(_FLOOR)) / np.float32(temperature)
    return softmax(scores + log_odds.astype(np.float32)[:, None], axis=0) * probabilities.any(axis=0)


def fit_calibration(probabilities: Array, classes: Array, fields: Array, biased: bool) -> tuple[float, Array]:
    """The temperature, and the biases that suit equal classes. Each field counts as one observation against a prior."""

    count, few = len(probabilities), np.random.default_rng(0).permutation(len(classes))[:_MOST_SAMPLES]
    logs, classes, fields = np.log(probabilities[:, few].astype(float) + _FLOOR), classes[few], fields[few]
    in_class = np.bincount(classes[np.unique(fields, return_index=True)[1]], minlength=count)
    weights, truth = (
        (in_class / np.maximum(np.bincount(classes, minlength=count), 1))[classes],
        np.eye(count)[classes].T,
    )
    # The labels' own proportions are known, and are no part of the bias. A class that was never tested keeps none.
    known, free = np.log(np.maximum(in_class, 0.5)) * biased, (in_class > 0) * biased

    def cost(point: Array) -> tuple[float, Array]:
        scaled = logs * np.exp(-point[0])
        fitted = softmax(scaled + (known + free * point[1:])[:, None], axis=0)
        errors, spreads = (fitted - truth) * weights, np.r_[1, np.full(count, _BIAS_SPREAD)]
        surprise = -np.log((fitted * truth).sum(axis=0) + 1e-300) @ weights
        slope = np.r_[-(errors * scaled).sum(), free * errors.sum(axis=1)]
        return surprise + np.square(point / spreads).sum() / 2, slope + point / spreads**2

    best = scipy.optimize.minimize(cost, np.zeros(1 + count), jac=True, bounds=[(-1.5, 4), *[(-10, 10)] * count]).x
    return float(np.exp(best[0])), best[1:]
