"""Any scikit-learn classifier as a learner. It lives in memory only, because model files hold no pickle."""

from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from cropmap.arrays import Array, softmax
from cropmap.errors import CropmapError
from cropmap.learners.base import Arrays, TableClassifier, Tick, Workplace
from cropmap.learners.training_set import TrainingSet
from cropmap.recipes.learners import Estimator, not_a_classifier

# Some estimators hold the distance from every pixel to every training sample.
_PIXELS_AT_ONCE = 4096
# The largest seed that NumPy's RandomState takes, plus one.
_SEEDS = 2**32
# A lead that survives rounding to float32, and is too small to matter otherwise.
_LEAD = 1e-4


def fit(
    learner: Estimator, data: TrainingSet, rows: Array, seed: int, tick: Tick, workplace: Workplace
) -> "FittedEstimator":
    # An object that only resembles an estimator has no tags, and scikit-learn would raise AttributeError.
    if not (hasattr(learner.estimator, "__sklearn_tags__") and is_classifier(learner.estimator)):
        raise not_a_classifier(learner.estimator)
    estimator = clone(learner.estimator)
    _fill_random_states(estimator, seed)
    try:
        estimator.fit(_samples_first(data.table.take(rows, axis=1)), data.samples.classes[rows])
        fitted = FittedEstimator(estimator, data.class_count)
        # Some estimators find out only now that they had too few samples.
        fitted.predict_samples(data, rows[:1])
    except ValueError as error:
        raise CropmapError(
            f"{type(estimator).__name__} cannot be fitted to these {len(rows):,} samples: {error}"
        ) from error
    tick(1)
    return fitted


def restore(learner: Estimator, arrays: Arrays, features: int, classes: int, workplace: Workplace) -> TableClassifier:
    raise ValueError("a scikit-learn classifier cannot be kept in a model file")


class FittedEstimator(TableClassifier):
    """A fitted scikit-learn classifier. It has no arrays to save."""

    def __init__(self, estimator: Any, classes: int) -> None:
        super().__init__({})
        self.estimator = estimator
        self._classes = classes

    def predict(self, table: Array) -> Array:
        probabilities = np.empty((self._classes, table.shape[1]), np.float32)
        for start in range(0, table.shape[1], _PIXELS_AT_ONCE):
            chunk = slice(start, start + _PIXELS_AT_ONCE)
            probabilities[:, chunk] = self._probabilities(_samples_first(table[:, chunk])).T
        return probabilities

    def _probabilities(self, pixels: Array) -> Array:
        """(pixels, classes) for (pixels, features)."""
        if hasattr(self.estimator, "predict_proba"):
            probabilities = np.array(self.estimator.predict_proba(pixels), np.float32)
            # Without a decision function, an estimator predicts its most probable class. With one it need not:
            # an SVC calibrates its probabilities apart from its decisions.
            if not hasattr(self.estimator, "decision_function"):
                return probabilities
            return _agreeing_with(probabilities, self._predicted(pixels))
        predicted = self._predicted(pixels)
        scores = self._scores(pixels)
        if scores is None:
            return np.eye(self._classes, dtype=np.float32)[predicted]
        return _agreeing_with(softmax(scores, axis=1).astype(np.float32), predicted)

    def _predicted(self, pixels: Array) -> Array:
        return np.ravel(self.estimator.predict(pixels)).astype(np.intp)

    def _scores(self, pixels: Array) -> Array | None:
        """(pixels, classes), or None if the estimator gives no score for each class."""
        if not hasattr(self.estimator, "decision_function"):
            return None
        scores = np.asarray(self.estimator.decision_function(pixels), np.float64).reshape(len(pixels), -1)
        if self._classes == 2 and scores.shape[1] == 1:
            return np.column_stack([np.zeros(len(scores)), scores])
        # With three classes there are as many pairs as classes, so the shape does not give it away.
        by_pairs = "ovo" in _parameters_named("decision_function_shape", self.estimator).values()
        if by_pairs or scores.shape[1] != self._classes:
            return None
        return scores


def _agreeing_with(probabilities: Array, predicted: Array) -> Array:
    """Where another class is more probable than the predicted one, the two swap their probabilities."""
    leading = probabilities.argmax(axis=1)
    pixels = np.flatnonzero(leading != predicted)
    highest = probabilities[pixels, leading[pixels]]
    probabilities[pixels, leading[pixels]] = probabilities[pixels, predicted[pixels]]
    probabilities[pixels, predicted[pixels]] = highest + _LEAD
    probabilities[pixels] /= 1 + _LEAD
    return probabilities


def _fill_random_states(estimator: Any, seed: int) -> None:
    for name, random_state in _parameters_named("random_state", estimator).items():
        if random_state is None:
            estimator.set_params(**{name: seed % _SEEDS})


def _parameters_named(name: str, estimator: Any) -> dict[str, Any]:
    """The parameters of this name in an estimator and in those inside it, by their full paths."""
    parameters = estimator.get_params(deep=True)
    return {path: value for path, value in parameters.items() if path.rpartition("__")[2] == name}


def _samples_first(table: Array) -> Array:
    """Always a copy, since an estimator may change its input in place."""
    return np.array(table.T, order="C")
