"""Makes probabilities as sure as they are right on held-out labels: temperature scaling, with a bias for each class."""

import numpy as np
import scipy

from cropmap.arrays import Array, softmax

# A forest's 0 is only a small probability.
_FLOOR = 1e-4
# The standard deviation of the prior on each class's bias, in log odds.
_BIAS_SPREAD = 1.5
# More samples add time, and hardly change so few parameters.
_MOST_SAMPLES = 20_000


def calibrated(probabilities: Array, temperature: float, log_odds: Array) -> Array:
    """Apply a calibration to (classes, pixels). A pixel that has no class keeps its zeros."""
    scores = np.log(probabilities + np.float32(_FLOOR)) / np.float32(temperature)
    return softmax(scores + log_odds.astype(np.float32)[:, None], axis=0) * probabilities.any(axis=0)


def fit_calibration(probabilities: Array, classes: Array, fields: Array, biased: bool) -> tuple[float, Array]:
    """The temperature, and the biases that suit equal classes. Each field counts as one observation against a prior."""
    class_count = len(probabilities)
    chosen = np.random.default_rng(0).permutation(len(classes))[:_MOST_SAMPLES]
    log_probabilities = np.log(probabilities[:, chosen].astype(float) + _FLOOR)
    classes = classes[chosen]
    _, first_of_field = np.unique(fields[chosen], return_index=True)
    fields_in_class = np.bincount(classes[first_of_field], minlength=class_count)
    samples_in_class = np.bincount(classes, minlength=class_count)
    weights = (fields_in_class / np.maximum(samples_in_class, 1))[classes]
    truth = np.eye(class_count)[classes].T

    if biased:
        # The labels' proportions are known, and are no part of the bias. A class that was never tested gets none.
        known_log_odds = np.log(np.maximum(fields_in_class, 0.5))
        has_bias = fields_in_class > 0
    else:
        known_log_odds = np.zeros(class_count)
        has_bias = np.zeros(class_count, bool)
    prior_spreads = np.r_[1, np.full(class_count, _BIAS_SPREAD)]

    def cost_and_gradient(parameters: Array) -> tuple[float, Array]:
        """The parameters are the logarithm of the temperature, and then the biases."""
        scores = log_probabilities * np.exp(-parameters[0])
        log_odds = known_log_odds + has_bias * parameters[1:]
        fitted = softmax(scores + log_odds[:, None], axis=0)
        errors = (fitted - truth) * weights
        log_loss = -np.log((fitted * truth).sum(axis=0) + 1e-300) @ weights
        gradient = np.r_[-(errors * scores).sum(), has_bias * errors.sum(axis=1)]
        penalty = np.square(parameters / prior_spreads).sum() / 2
        return log_loss + penalty, gradient + parameters / prior_spreads**2

    bounds = [(-1.5, 4)] + [(-10, 10)] * class_count
    best = scipy.optimize.minimize(cost_and_gradient, np.zeros(1 + class_count), jac=True, bounds=bounds).x
    return float(np.exp(best[0])), best[1:]
