"""Random forests: fitted by scikit-learn, stored as flat arrays and predicted by our own kernel."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from cropmap.arrays import Array
from cropmap.learners.base import Arrays, Learner, TableClassifier, Tick, check_arrays
from cropmap.learners.forest_kernel import pack_nodes, sum_leaves
from cropmap.learners.training_set import TrainingSet


class Forest(Learner):
    kind: Literal["forest"] = "forest"
    trees: int = Field(100, ge=1, le=10_000, description="Number of trees.")
    features_per_split: int = Field(0, ge=0, description="Features tried at a split; 0 is the root of their number.")
    leaf_size: int = Field(3, ge=1, description="Fewest samples in a leaf.")
    max_depth: int = Field(0, ge=0, description="Most splits from root to leaf; 0 sets no limit.")
    bag: float = Field(0.25, gt=0, le=1, description="Size of each tree's bootstrap, as a share of the samples.")

    def fit(self, data: TrainingSet, rows: Array, seed: int, tick: Tick) -> "FittedForest":
        from sklearn.tree import DecisionTreeClassifier

        table, classes = np.asfortranarray(data.table.take(rows, axis=1).T), data.samples.classes[rows]
        rng = np.random.default_rng(seed)
        # Classes are drawn equally often, so that the number of labels a class happened to get does not favour it.
        chances = 1 / np.bincount(classes)[classes] / data.class_count
        trees = []
        for number in range(self.trees):
            tree = DecisionTreeClassifier(
                max_features=min(self.features_per_split, table.shape[1]) or "sqrt",
                min_samples_leaf=self.leaf_size,
                max_depth=self.max_depth or None,
                random_state=rng.integers(2**31),
            )
            draws = rng.multinomial(max(round(self.bag * len(rows)), min(len(rows), 1000)), chances)
            trees.append(tree.fit(table, classes, draws, check_input=False))
            tick((number + 1) / self.trees)
        return FittedForest(flatten(trees))

    def restore(self, arrays: Arrays, features: int, classes: int) -> "FittedForest":
        check_arrays(
            arrays,
            {
                "roots": ("int32", ("trees",)),
                "feature": ("int32", ("nodes",)),
                "threshold": ("float32", ("nodes",)),
                "child": ("int32", ("nodes",)),
                "leaves": ("float32", ("leaves", classes)),
            },
        )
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
