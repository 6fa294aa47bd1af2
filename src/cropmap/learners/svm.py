"""A support vector machine with a Gaussian kernel: fitted by scikit-learn, predicted by matrix products."""

import itertools
from typing import Literal

import numpy as np
from pydantic import Field

from cropmap.arrays import Array
from cropmap.learners.base import Arrays, Learner, TableClassifier, Tick, check_arrays
from cropmap.learners.scaling import fit_scaling, scaling_shapes, standardise
from cropmap.learners.training_set import TrainingSet

_KERNEL_VALUES_AT_ONCE = 2**18
_SLOPES = np.geomspace(0.25, 16, 13)


class Svm(Learner):
    kind: Literal["svm"] = "svm"
    c: float = Field(default=10.0, gt=0, description="Penalty on training errors; lower gives smoother boundaries.")
    gamma: float = Field(default=0.2, gt=0, description="Narrowness of the kernel, in units of 1 / number of features.")

    def fit(self, data: TrainingSet, rows: Array, seed: int, tick: Tick) -> "FittedSvm":
        slope = self._fit_slope(data, rows, seed)
        tick(0.3)
        return FittedSvm(self._fit_margins(data, rows) | {"slope": np.array([slope], np.float32)})

    def restore(self, arrays: Arrays, features: int, classes: int) -> "FittedSvm":
        pairs = classes * (classes - 1) // 2
        shapes: dict[str, tuple[int | str, ...]] = {
            "vectors": ("vectors", features),
            "weights": ("vectors", pairs),
            "intercepts": (pairs,),
            "gamma": (1,),
            "slope": (1,),
        }
        check_arrays(arrays, scaling_shapes(features) | {name: ("float32", shape) for name, shape in shapes.items()})
        return FittedSvm(arrays)

    def _fit_margins(self, data: TrainingSet, rows: Array) -> dict[str, Array]:
        from sklearn.svm import SVC

        table = data.table[:, rows]
        scaling, gamma = fit_scaling(table), self.gamma / len(table)
        machine = SVC(C=self.c, gamma=gamma, class_weight="balanced")
        machine.fit(standardise(table.T, scaling), data.samples.classes[rows])
        owner = np.repeat(np.arange(data.class_count), machine.n_support_)
        # libsvm keeps, for each support vector, one coefficient against each of the other classes.
        weights = [
            machine.dual_coef_[second - 1] * (owner == first) + machine.dual_coef_[first] * (owner == second)
            for first, second in itertools.combinations(range(data.class_count), 2)
        ]
        # With two classes scikit-learn flips the sign, so that positive means the second.
        sign = -1 if data.class_count == 2 else 1
        fitted = {
            "vectors": machine.support_vectors_,
            "weights": sign * np.column_stack(weights),
            "intercepts": sign * machine.intercept_,
            "gamma": np.array([gamma]),
        }
        return scaling | {name: array.astype(np.float32) for name, array in fitted.items()}

    def _fit_slope(self, data: TrainingSet, rows: Array, seed: int) -> float:
        """How fast probability rises with the margin, measured on fields that a trial fit did not see."""
        from cropmap.validation.folds import deal

        samples = data.samples[rows]
        _, first, field_of = np.unique(samples.fields, return_index=True, return_inverse=True)
        unseen = deal(first, samples.classes[first], 2, np.random.default_rng(seed))[field_of] == 0
        if not unseen.any():
            return 2.0
        margins = FittedSvm(self._fit_margins(data, rows[~unseen])).margins(data.table[:, rows[unseen]])
        truth = samples.classes[unseen], np.arange(unseen.sum())
        return max(_SLOPES, key=lambda slope: np.log(_couple(slope * margins)[truth]).sum())


class FittedSvm(TableClassifier):
    def predict(self, table: Array) -> Array:
        return _couple(self.arrays["slope"] * self.margins(table))

    def margins(self, table: Array) -> Array:
        """(pairs of classes, pixels): positive where the first of the pair wins."""
        vectors, gamma = self.arrays["vectors"], self.arrays["gamma"]
        # -gamma |x - v|^2 as one product, of [x, |x|^2, 1] and these.
        terms = gamma * np.column_stack([2 * vectors, -np.ones_like(vectors[:, 0]), -(vectors**2).sum(axis=1)])
        margins = np.empty((table.shape[1], len(self.arrays["intercepts"])), np.float32)
        step = max(_KERNEL_VALUES_AT_ONCE // len(vectors), 64)
        for start in range(0, len(margins), step):
            pixels = standardise(table[:, start : start + step].T, self.arrays)
            kernel = np.column_stack([pixels, (pixels**2).sum(axis=1), np.ones_like(pixels[:, 0])]) @ terms.T
            # The floor keeps the exponentials out of the denormal range, where arithmetic is very slow.
            np.exp(np.maximum(kernel, -50, out=kernel), out=kernel)
            np.matmul(kernel, self.arrays["weights"], out=margins[start : start + step])
        return (margins + self.arrays["intercepts"]).T


def _couple(log_odds: Array) -> Array:
    """Class probabilities from the odds within each pair (Price et al. 1995)."""
    classes = round((1 + (1 + 8 * len(log_odds)) ** 0.5) / 2)
    odds_against = np.ones((classes, log_odds.shape[1]), np.float32)
    for pair, (first, second) in zip(log_odds, itertools.combinations(range(classes), 2), strict=True):
        odds = np.exp(np.clip(pair, -30, 30))
        odds_against[first] += 1 / odds
        odds_against[second] += odds
    return 1 / odds_against / (1 / odds_against).sum(axis=0)
