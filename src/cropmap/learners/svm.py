"""A support vector machine with a Gaussian kernel: fitted by scikit-learn, predicted by matrix products."""

import itertools

import numpy as np

from cropmap.arrays import Array
from cropmap.learners.base import Arrays, Shapes, TableClassifier, Tick, Workplace, as_float32, check_arrays
from cropmap.learners.scaling import fit_scaling, scaling_shapes, standardise
from cropmap.learners.training_set import TrainingSet
from cropmap.recipes.learners import Svm
from cropmap.validation.folds import deal

# A megabyte of kernel values stays in the processor's cache.
_KERNEL_VALUES_AT_ONCE = 2**18
# Smaller matrix products cost more in calls than in arithmetic.
_FEWEST_PIXELS_AT_ONCE = 64
# The log odds per unit of margin that are tried.
_SLOPES = np.geomspace(0.25, 16, 13)
# The middle of those, for when no field can be set aside to choose on.
_DEFAULT_SLOPE = 2.0
# This keeps the kernel out of the denormal range, where arithmetic is very slow.
_LOWEST_EXPONENT = -50
# Higher odds, and their sums, could overflow float32.
_HIGHEST_LOG_ODDS = 30


def fit(learner: Svm, data: TrainingSet, rows: Array, seed: int, tick: Tick, workplace: Workplace) -> "FittedSvm":
    slope = _fit_slope(learner, data, rows, seed)
    tick(0.3)
    return FittedSvm(_fit_margins(learner, data, rows) | {"slope": np.array([slope], np.float32)})


def restore(learner: Svm, arrays: Arrays, features: int, classes: int, workplace: Workplace) -> "FittedSvm":
    pairs = classes * (classes - 1) // 2
    shapes: Shapes = {
        "vectors": ("float32", ("vectors", features)),
        "weights": ("float32", ("vectors", pairs)),
        "intercepts": ("float32", (pairs,)),
        "gamma": ("float32", (1,)),
        "slope": ("float32", (1,)),
    }
    check_arrays(arrays, scaling_shapes(features) | shapes)
    return FittedSvm(arrays)


class FittedSvm(TableClassifier):
    def predict(self, table: Array) -> Array:
        return _couple(self.arrays["slope"] * self.margins(table))

    def margins(self, table: Array) -> Array:
        """The margins as (pairs of classes, pixels). They are positive where the first of the pair wins."""
        vectors = self.arrays["vectors"]
        # The exponent -gamma |x - v|^2 is one product, of [x, |x|^2, 1] and gamma [2 v, -1, -|v|^2].
        vector_terms = np.column_stack([2 * vectors, -np.ones_like(vectors[:, 0]), -(vectors**2).sum(axis=1)])
        vector_terms = self.arrays["gamma"] * vector_terms
        margins = np.empty((table.shape[1], len(self.arrays["intercepts"])), np.float32)
        step = max(_KERNEL_VALUES_AT_ONCE // len(vectors), _FEWEST_PIXELS_AT_ONCE)
        for start in range(0, len(margins), step):
            pixels = standardise(table[:, start : start + step].T, self.arrays)
            pixel_terms = np.column_stack([pixels, (pixels**2).sum(axis=1), np.ones_like(pixels[:, 0])])
            kernel = pixel_terms @ vector_terms.T
            np.maximum(kernel, _LOWEST_EXPONENT, out=kernel)
            np.exp(kernel, out=kernel)
            np.matmul(kernel, self.arrays["weights"], out=margins[start : start + step])
        return (margins + self.arrays["intercepts"]).T


def _fit_margins(learner: Svm, data: TrainingSet, rows: Array) -> dict[str, Array]:
    from sklearn.svm import SVC

    table = data.table[:, rows]
    scaling = fit_scaling(table)
    gamma = learner.gamma / len(table)
    machine = SVC(C=learner.c, gamma=gamma, class_weight="balanced")
    machine.fit(standardise(table.T, scaling), data.samples.classes[rows])
    vector_classes = np.repeat(np.arange(data.class_count), machine.n_support_)
    # libsvm keeps, for each support vector, one coefficient against each of the other classes.
    weights = []
    for first, second in itertools.combinations(range(data.class_count), 2):
        against_second = machine.dual_coef_[second - 1] * (vector_classes == first)
        against_first = machine.dual_coef_[first] * (vector_classes == second)
        weights.append(against_second + against_first)
    # With two classes scikit-learn flips the sign, so that positive means the second.
    sign = -1 if data.class_count == 2 else 1
    fitted = {
        "vectors": machine.support_vectors_,
        "weights": sign * np.column_stack(weights),
        "intercepts": sign * machine.intercept_,
        "gamma": np.array([gamma]),
    }
    return scaling | as_float32(fitted)


def _fit_slope(learner: Svm, data: TrainingSet, rows: Array, seed: int) -> float:
    """How fast probability rises with the margin, measured on fields that a trial fit did not see."""
    samples = data.samples[rows]
    _, first_samples, field_of_sample = np.unique(samples.fields, return_index=True, return_inverse=True)
    half_of_field = deal(first_samples, samples.classes[first_samples], 2, np.random.default_rng(seed))
    unseen = half_of_field[field_of_sample] == 0
    if not unseen.any():
        return _DEFAULT_SLOPE
    trial = FittedSvm(_fit_margins(learner, data, rows[~unseen]))
    margins = trial.margins(data.table[:, rows[unseen]])
    true_classes = samples.classes[unseen]

    def log_likelihood(slope: float) -> float:
        probabilities = _couple(slope * margins)
        return np.log(probabilities[true_classes, np.arange(len(true_classes))]).sum()

    return max(_SLOPES, key=log_likelihood)


def _couple(log_odds: Array) -> Array:
    """Class probabilities from the odds within each pair (Price et al. 1995)."""
    # There are classes * (classes - 1) / 2 pairs.
    classes = round((1 + (1 + 8 * len(log_odds)) ** 0.5) / 2)
    pairs = itertools.combinations(range(classes), 2)
    odds_against = np.ones((classes, log_odds.shape[1]), np.float32)
    for pair_log_odds, (first, second) in zip(log_odds, pairs, strict=True):
        odds = np.exp(np.clip(pair_log_odds, -_HIGHEST_LOG_ODDS, _HIGHEST_LOG_ODDS))
        odds_against[first] += 1 / odds
        odds_against[second] += odds
    likelihoods = 1 / odds_against
    return likelihoods / likelihoods.sum(axis=0)
