"""The extreme learning machine as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from cropmap.arrays import Array
from cropmap.learners.elm import ElmSolver, FittedElm, hidden_layer


class ExtremeLearningMachine(ClassifierMixin, BaseEstimator):
    """`width` random sigmoid units, and output weights `coef_` with a penalty of 1 / `C`.

    The probabilities are calibrated on leave-one-out scores.
    """

    def __init__(self, width: int = 1000, C: float = 1.0, gain: float = 1.0, random_state: int = 0) -> None:
        self.width = width
        self.C = C
        self.gain = gain
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        if not (self.width >= 1 and self.C > 0):
            raise ValueError(f"width and C must be positive, not {self.width} and {self.C}.")
        self.classes_, classes = np.unique(y, return_inverse=True)
        solver = ElmSolver(X, classes, np.ones(len(X)), width=self.width, gain=self.gain, seed=self.random_state)
        self.arrays_ = solver.solve(self.C)
        self.coef_ = self.arrays_["outputs"]
        return self

    def hidden_layer(self, X: Any) -> Array:
        return hidden_layer(self._checked(X), self.arrays_)

    def predict_proba(self, X: Any) -> Array:
        table = self._checked(X).T
        return FittedElm(self.arrays_).predict(table).T

    def predict(self, X: Any) -> Array:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _checked(self, X: Any) -> Array:
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float64, reset=False)
