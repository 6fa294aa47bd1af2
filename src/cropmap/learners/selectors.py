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
from cropmap.learners.forest import Forest
from cropmap.learners.subsets import fit_subset
from cropmap.learners.training_set import TrainingSet
from cropmap.learners.tuned_forest import mean_decrease_in_accuracy
from cropmap.validation.folds import Fold, deal
from cropmap.validation.metrics import confusion, kappa

LARGEST_SUBSET = 35
_MOST_DRAWS = 1000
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
        self.count, self.trees, self.random_state = count, trees, random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Samples with the same `groups` value, such as one field's, stay together in cross-validation."""
        X, y = validate_data(self, X, y, dtype=np.float32)
        check_classification_targets(y)
        rows, classes = np.arange(len(y)), np.unique(y, return_inverse=True)[1]
        fields = rows if groups is None else np.unique(groups, return_inverse=True)[1]
        return self.fit_training_set(
            TrainingSet(Samples(rows, rows, classes, fields, np.ones(len(y))), np.ascontiguousarray(X.T))
        )

    def fit_training_set(self, data: TrainingSet) -> Self:
        self.order_ = self.rank(data)
        self.count_ = min(self.count or self._best_count(data), len(self.order_))
        return self

    @abstractmethod
    def rank(self, data: TrainingSet) -> Array:
        """The features from best to worst."""

    def _best_count(self, data: TrainingSet) -> int:
        folds = deal(data.samples.fields, data.samples.classes, _CURVE_FOLDS, np.random.default_rng(self.random_state))
        splits = [Fold(np.flatnonzero(folds != n), np.flatnonzero(folds == n)) for n in np.unique(folds[folds >= 0])]
        if not splits:
            return LARGEST_SUBSET
        return best_count(
            kappas(np.sum([subset_confusions(data, fold, self.order_, self.random_state) for fold in splits], axis=0))
        )

    def _grow(self, table: Array, samples: Samples, seed: int) -> list[tuple[Any, Array]]:
        return Forest(trees=self.trees, max_bag=_MOST_DRAWS).grow_all(table, samples, seed, lambda _: None)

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
        left, dropped = np.arange(len(data.table)), []
        while len(left) > 1:
            grown = self._grow(data.table[left], data.samples, self.random_state + len(left))
            order = _best_first(np.mean([tree.tree_.compute_feature_importances() for tree, _ in grown], axis=0))
            staying = max(len(left) * 9 // 10, _ONE_BY_ONE) if len(left) > _ONE_BY_ONE else len(left) - 1
            dropped.append(left[order[staying:]])
            left = np.sort(left[order[:staying]])
        return np.concatenate([left, *reversed(dropped)])


class CorrelationSelector(RankingSelector):
    """CFS: prefers features that say much about the class and little about each other. It finds its own `count`."""

    def rank(self, data: TrainingSet) -> Array:
        order, self._merited = cfs.rank(data.table, data.samples.classes)
        return order

    def _best_count(self, data: TrainingSet) -> int:
        return self._merited


SELECTORS: dict[str, type[RankingSelector]] = {
    "oob": OutOfBagSelector,
    "cfs": CorrelationSelector,
    "mi": MutualInformationSelector,
    "rf-rfe": RecursiveEliminationSelector,
}


def subset_confusions(data: TrainingSet, fold: Fold, order: Array, seed: int) -> Array:
    """A forest's confusion matrix on the held-out rows for the first feature, the first two, and so on."""
    tested, matrices = data.samples[fold.held_out], []
    for size in range(1, min(len(order), LARGEST_SUBSET) + 1):
        subset = TrainingSet(data.samples, data.table[np.sort(order[:size])])
        forest = fit_subset(_CURVE_FOREST, subset, fold.training, seed, lambda _: None)
        mapped = forest.predict_samples(subset, fold.held_out).argmax(axis=0)
        matrices.append(confusion(tested.classes, mapped, tested.weights, data.class_count))
    return np.array(matrices)


def kappas(matrices: Array) -> Array:
    return np.array([kappa(matrix) or 0.0 for matrix in matrices])


def best_count(curve: Array) -> int:
    return int((curve >= curve.max() - _TIE).argmax()) + 1


def _best_first(scores: Array) -> Array:
    return np.argsort(-scores, kind="stable")
