"""Random forests: fitted by scikit-learn, stored as flat arrays and predicted by our own kernel."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from cropmap.arrays import Array
from cropmap.labels.samples import Samples
from cropmap.learners.base import Arrays, Learner, TableClassifier, Tick, check_arrays
from cropmap.learners.discriminants import discriminant_shapes, fit_discriminants, with_discriminants
from cropmap.learners.forest_kernel import pack_nodes, sum_leaves
from cropmap.learners.training_set import TrainingSet

_SMALLEST_BAG = 2000


class Forest(Learner):
    kind: Literal["forest"] = "forest"
    trees: int = Field(default=100, ge=1, le=10_000, description="Number of trees.")
    validation_trees: int = Field(default=40, ge=1, description="Most trees in the forests that measure the accuracy.")
    features_per_split: float = Field(
        default=0,
        ge=0,
        description="Features tried at a split: a number, a share below 1, or 0 for the root of their number.",
    )
    thresholds: Literal["best", "random"] = Field(
        default="best", description="'best' is Breiman's forest; 'random' gives extremely randomised trees."
    )
    discriminants: bool = Field(
        default=False, description="Also split on linear discriminants between pairs of classes."
    )
    leaf_size: int = Field(default=1, ge=1, description="Fewest samples in a leaf.")
    max_depth: int = Field(default=0, ge=0, description="Most splits from root to leaf; 0 sets no limit.")
    bag: float = Field(default=1.0, gt=0, le=1, description="Size of each tree's bootstrap, as a share of the samples.")
    max_bag: int = Field(default=0, ge=0, description="Most draws in a bootstrap; 0 sets no limit.")
    balance: bool = Field(
        default=True, description="Draw samples by area_weight; false draws all of them equally often."
    )
    area_weight: float = Field(
        default=0.5,
        ge=0,
        le=1,
        description="How much large classes and fields count: 0 equally, 1 by their labelled area.",
    )

    def for_validation(self) -> Self:
        return self.model_copy(update={"trees": min(self.trees, self.validation_trees)})

    def fit(self, data: TrainingSet, rows: Array, seed: int, tick: Tick) -> "FittedForest":
        table, samples, extra = self.prepare(data, rows)
        grown = self.grow_all(with_discriminants(table, extra), samples, seed, tick)
        return FittedForest(flatten([tree for tree, _ in grown]) | extra)

    def prepare(self, data: TrainingSet, rows: Array) -> tuple[Array, Samples, dict[str, Array]]:
        """These rows' features and samples, and the discriminants fitted to them."""
        table, samples = data.table.take(rows, axis=1), data.samples[rows]
        return table, samples, fit_discriminants(table, samples.classes) if self.discriminants else {}

    def grow_all(self, table: Array, samples: Samples, seed: int, tick: Tick) -> list[tuple[Any, Array]]:
        grown = []
        for tree in itertools.islice(self.grow(table, samples, np.random.default_rng(seed)), self.trees):
            grown.append(tree)
            tick(len(grown) / self.trees)
        return grown

    def grow(self, table: Array, samples: Samples, rng: np.random.Generator) -> Iterator[tuple[Any, Array]]:
        """One scikit-learn tree after another, each with the samples that it drew."""
        from sklearn.tree import DecisionTreeClassifier

        table = np.asfortranarray(table.T)
        chances = np.ones(len(table))
        if self.balance:
            chances, areas = samples.weights**self.area_weight, np.bincount(samples.classes, samples.weights)
            chances *= (areas**self.area_weight / np.bincount(samples.classes, chances))[samples.classes]
        size = max(round(self.bag * len(table)), min(len(table), _SMALLEST_BAG))
        size = min(size, self.max_bag or size)
        tried = self.features_per_split * (table.shape[1] if self.features_per_split < 1 else 1)
        while True:
            tree = DecisionTreeClassifier(
                splitter=self.thresholds,
                max_features=min(math.ceil(tried), table.shape[1]) or "sqrt",
                min_samples_leaf=self.leaf_size,
                max_depth=self.max_depth or None,
                random_state=rng.integers(2**31),
            )
            draws = rng.multinomial(size, chances / chances.sum())
            yield tree.fit(table, samples.classes, draws, check_input=False), draws > 0

    def restore(self, arrays: Arrays, features: int, classes: int) -> "FittedForest":
        check_arrays(
            arrays,
            {
                "roots": ("int32", ("trees",)),
                "feature": ("int32", ("nodes",)),
                "threshold": ("float32", ("nodes",)),
                "child": ("int32", ("nodes",)),
                "leaves": ("float32", ("leaves", classes)),
                **(discriminant_shapes(features, classes) if self.discriminants else {}),
            },
        )
        if self.discriminants:
            features += len(arrays["pairs"])
            if not np.isin(arrays["pairs"], range(classes)).all():
                raise ValueError("a discriminant names a class that is not there")
        roots, feature, child = arrays["roots"], arrays["feature"], arrays["child"]
        nodes, is_leaf = np.arange(len(child)), feature < 0
        # Children come after their parent, so every walk ends.
        splits_ok = (feature < features) & (child > nodes) & (child < len(child) - 1)
        leaves_ok = (child >= 0) & (child < len(arrays["leaves"]))
        if not np.where(is_leaf, leaves_ok, splits_ok).all() or roots.min() < 0 or roots.max() >= len(child):
            raise ValueError("a tree points outside its arrays")
        return FittedForest(arrays)


class FittedForest(TableClassifier):
    def __init__(self, arrays: Arrays) -> None:
        super().__init__(arrays)
        self._nodes = pack_nodes(arrays["feature"], arrays["threshold"], arrays["child"])

    def predict(self, table: Array) -> Array:
        roots = self.arrays["roots"]
        table = with_discriminants(table, self.arrays)
        return sum_leaves(table, self._nodes, roots, self.arrays["leaves"]) / np.float32(len(roots))


def flatten(trees: Sequence[Any]) -> dict[str, Array]:
    """scikit-learn's trees as one table of nodes.

    A split's children are `child` and `child + 1`. A leaf has feature -1, and its `child` is a row of `leaves`.
    """
    roots, features, thresholds, children, shares = [], [], [], [], []
    start = 0
    for tree in (estimator.tree_ for estimator in trees):
        splits = np.flatnonzero(tree.children_left >= 0)
        order = np.r_[0, np.column_stack([tree.children_left[splits], tree.children_right[splits]]).ravel()]
        is_leaf = tree.children_left[order] < 0
        roots.append(start)
        features.append(np.where(is_leaf, -1, tree.feature[order]))
        thresholds.append(np.where(is_leaf, 0, tree.threshold[order]))
        children.append(start + np.argsort(order)[tree.children_left[order]])
        shares.append(tree.value[order[is_leaf], 0].astype(np.float32))
        start += len(order)
    feature, exact, child = (np.concatenate(parts) for parts in (features, thresholds, children))
    # Rounded down, a float32 threshold splits float32 values exactly as scikit-learn's float64 one does.
    threshold = exact.astype(np.float32)
    threshold = np.where(threshold > exact, np.nextafter(threshold, np.float32(-np.inf)), threshold)
    # Most leaves are pure, so the distinct ones are few and stay in the processor's cache.
    rows = np.concatenate(shares)
    _, first, child[feature < 0] = np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), True, True)
    return {
        "roots": np.array(roots, np.int32),
        "feature": feature.astype(np.int32),
        "threshold": threshold,
        "child": child.astype(np.int32),
        "leaves": rows[first],
    }
