"""Feature selectors, as scikit-learn estimators. Each ranks the features and keeps the first of them."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin, mutual_info_classif
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from cropmap.arrays import Array
from cropmap.labels.samples import Samples
from cropmap.learners import cfs
from cropmap.learners.fitting import fit_classifier
from cropmap.learners.forest import GrownTree, grow_trees
from cropmap.learners.training_set import TrainingSet
from cropmap.learners.tuned_forest import mean_decrease_in_accuracy
from cropmap.recipes.learners import Forest
from cropmap.validation.folds import Fold, deal
from cropmap.validation.metrics import confusion, kappa

# The most features that a selector keeps when it chooses their number.
LARGEST_SUBSET = 35
# Selection grows thousands of trees, so each draws few samples.
_MOST_DRAWS = 1000
# One of these is fitted for every number of features in every fold, so it is small and the folds are few.
_CURVE_FOREST = Forest(trees=15, max_bag=_MOST_DRAWS)
_CURVE_FOLDS = 3
# Above this many features, elimination drops a tenth at a time.
_ONE_BY_ONE = 70
# Kappas closer than this are a tie, which goes to the fewer features.
_TIE = 0.005


class RankingSelector(SelectorMixin, BaseEstimator):
    """`count` features are kept. By default that is the number, up to 35, with the best cross-validated kappa.

    After `fit`, `order_` has the features from best to worst, and `count_` the number kept.
    """

    def __init__(self, count: int | None = None, trees: int = 100, random_state: int = 42) -> None:
        self.count = count
        self.trees = trees
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Samples with the same `groups` value, such as one field's, stay together in cross-validation."""
        X, y = validate_data(self, X, y, dtype=np.float32)
        check_classification_targets(y)
        _, classes = np.unique(y, return_inverse=True)
        rows = np.arange(len(y))
        fields = rows
        if groups is not None:
            _, fields = np.unique(groups, return_inverse=True)
        samples = Samples(rows=rows, cols=rows, classes=classes, fields=fields, weights=np.ones(len(y)))
        return self.fit_training_set(TrainingSet(samples, np.ascontiguousarray(X.T)))

    def fit_training_set(self, data: TrainingSet) -> Self:
        self.order_ = self.rank(data)
        self.count_ = min(self.count or self._best_count(data), len(self.order_))
        return self

    @abstractmethod
    def rank(self, data: TrainingSet) -> Array:
        """The features from best to worst."""

    def _best_count(self, data: TrainingSet) -> int:
        rng = np.random.default_rng(self.random_state)
        fold_of_sample = deal(data.samples.fields, data.samples.classes, _CURVE_FOLDS, rng)
        matrices = []
        for number in np.unique(fold_of_sample[fold_of_sample >= 0]):
            held_out = fold_of_sample == number
            fold = Fold(np.flatnonzero(~held_out), np.flatnonzero(held_out))
            matrices.append(subset_confusions(data, fold, self.order_, self.random_state))
        if not matrices:
            return LARGEST_SUBSET
        return best_count(kappas(np.sum(matrices, axis=0)))

    def _grow(self, table: Array, samples: Samples, seed: int) -> list[GrownTree]:
        return grow_trees(Forest(trees=self.trees, max_bag=_MOST_DRAWS), table, samples, seed)

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        return np.isin(np.arange(len(self.order_)), self.order_[: self.count_])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


class OutOfBagSelector(RankingSelector):
    """Ranks by a random forest's loss of out-of-bag accuracy when a feature is permuted."""

    def rank(self, data: TrainingSet) -> Array:
        grown = self._grow(data.table, data.samples, self.random_state)
        return _best_first(mean_decrease_in_accuracy(grown, data.table, data.samples.classes, self.random_state))


class MutualInformationSelector(RankingSelector):
    """Ranks each feature on its own, by its mutual information with the class."""

    def rank(self, data: TrainingSet) -> Array:
        if np.bincount(data.samples.classes).max() < 2:
            return np.arange(len(data.table))
        return _best_first(mutual_info_classif(data.table.T, data.samples.classes, random_state=self.random_state))


class RecursiveEliminationSelector(RankingSelector):
    """RF-RFE: fits a random forest, drops the feature of least impurity importance, and repeats."""

    def rank(self, data: TrainingSet) -> Array:
        remaining = np.arange(len(data.table))
        dropped = []
        while len(remaining) > 1:
            grown = self._grow(data.table[remaining], data.samples, self.random_state + len(remaining))
            importances = [tree.tree_.compute_feature_importances() for tree, _ in grown]
            order = _best_first(np.mean(importances, axis=0))
            staying = len(remaining) - 1
            if len(remaining) > _ONE_BY_ONE:
                staying = max(len(remaining) * 9 // 10, _ONE_BY_ONE)
            dropped.append(remaining[order[staying:]])
            remaining = np.sort(remaining[order[:staying]])
        return np.concatenate([remaining, *reversed(dropped)])


class CorrelationSelector(RankingSelector):
    """CFS: prefers features that say much about the class and little about each other. It finds its own `count`."""

    def rank(self, data: TrainingSet) -> Array:
        order, self._subset_size = cfs.rank(data.table, data.samples.classes)
        return order

    def _best_count(self, data: TrainingSet) -> int:
        return self._subset_size


SELECTORS: dict[str, type[RankingSelector]] = {
    "oob": OutOfBagSelector,
    "cfs": CorrelationSelector,
    "mi": MutualInformationSelector,
    "rf-rfe": RecursiveEliminationSelector,
}


def subset_confusions(data: TrainingSet, fold: Fold, order: Array, seed: int) -> Array:
    """A forest's confusion matrix on the held-out rows for the first feature, the first two, and so on."""
    tested = data.samples[fold.held_out]
    matrices = []
    for size in range(1, min(len(order), LARGEST_SUBSET) + 1):
        subset = TrainingSet(data.samples, data.table[np.sort(order[:size])])
        forest = fit_classifier(_CURVE_FOREST, subset, fold.training, seed)
        mapped = forest.predict_samples(subset, fold.held_out).argmax(axis=0)
        matrices.append(confusion(tested.classes, mapped, tested.weights, data.class_count))
    return np.array(matrices)


def kappas(matrices: Array) -> Array:
    return np.array([kappa(matrix) or 0.0 for matrix in matrices])


def best_count(curve: Array) -> int:
    """The fewest features whose kappa ties with the best."""
    ties_with_best = curve >= curve.max() - _TIE
    return int(ties_with_best.argmax()) + 1


def _best_first(scores: Array) -> Array:
    return np.argsort(-scores, kind="stable")
