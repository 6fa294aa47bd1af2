"""Random forests: fitted by scikit-learn, stored as flat arrays and predicted by our kernel."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any

import numpy as np

from cropmap.arrays import Array
from cropmap.labels.samples import Samples
from cropmap.learners.base import Arrays, Shapes, TableClassifier, Tick, Workplace, check_arrays, ignore_progress
from cropmap.learners.discriminants import discriminant_shapes, fit_discriminants, with_discriminants
from cropmap.learners.forest_kernel import pack_nodes, sum_leaves
from cropmap.learners.training_set import TrainingSet
from cropmap.recipes.learners import Forest

GrownTree = tuple[Any, Array]
"""A scikit-learn tree, and a mask of the samples that it drew."""

# A small bag is there to save time. With few samples it would only cost accuracy.
_SMALLEST_BAG = 2000
# Enough to keep a thread busy, and few enough that a cancelled fit stops at once.
_TREES_QUEUED_PER_THREAD = 4


def fit(learner: Forest, data: TrainingSet, rows: Array, seed: int, tick: Tick, workplace: Workplace) -> "FittedForest":
    samples = data.samples[rows]
    table, discriminants = table_to_split(learner, data, rows)
    grown = grow_trees(learner, table, samples, seed, tick, threads=workplace.threads)
    return FittedForest(flatten([tree for tree, _ in grown]) | discriminants)


def restore(learner: Forest, arrays: Arrays, features: int, classes: int, workplace: Workplace) -> "FittedForest":
    shapes: Shapes = {
        "roots": ("int32", ("trees",)),
        "feature": ("int32", ("nodes",)),
        "threshold": ("float32", ("nodes",)),
        "child": ("int32", ("nodes",)),
        "leaves": ("float32", ("leaves", classes)),
    }
    if learner.discriminants:
        shapes |= discriminant_shapes(features, classes)
    check_arrays(arrays, shapes)
    if learner.discriminants:
        features += len(arrays["pairs"])
        if not np.isin(arrays["pairs"], range(classes)).all():
            raise ValueError("a discriminant names a class that is not there")
    _check_links(arrays, features)
    return FittedForest(arrays)


def _check_links(arrays: Arrays, features: int) -> None:
    """The kernel checks no bounds, so every index in a file must be checked here."""
    roots = arrays["roots"]
    feature = arrays["feature"]
    child = arrays["child"]
    node_count = len(child)
    # Children come after their parent, so every walk ends.
    valid_as_split = (feature < features) & (child > np.arange(node_count)) & (child < node_count - 1)
    valid_as_leaf = (child >= 0) & (child < len(arrays["leaves"]))
    valid_nodes = np.where(feature < 0, valid_as_leaf, valid_as_split)
    valid_roots = (roots >= 0) & (roots < node_count)
    if not (valid_nodes.all() and valid_roots.all()):
        raise ValueError("a tree points outside its arrays")


class FittedForest(TableClassifier):
    def __init__(self, arrays: Arrays) -> None:
        super().__init__(arrays)
        self._nodes = pack_nodes(arrays["feature"], arrays["threshold"], arrays["child"])

    def predict(self, table: Array) -> Array:
        roots = self.arrays["roots"]
        sums = sum_leaves(table, self._nodes, roots, self.arrays["leaves"], prepare=self._with_discriminants)
        sums /= np.float32(len(roots))
        return sums

    def _with_discriminants(self, table: Array) -> Array:
        return with_discriminants(table, self.arrays)


def table_to_split(learner: Forest, data: TrainingSet, rows: Array) -> tuple[Array, dict[str, Array]]:
    """These rows' features followed by any discriminants, and the arrays that define those discriminants."""
    table = data.table.take(rows, axis=1)
    if not learner.discriminants:
        return table, {}
    discriminants = fit_discriminants(table, data.samples.classes[rows])
    return with_discriminants(table, discriminants), discriminants


def grow_trees(
    learner: Forest, table: Array, samples: Samples, seed: int, tick: Tick = ignore_progress, threads: int = 1
) -> list[GrownTree]:
    """The learner's trees for (features, samples). They are the same on any number of threads."""
    from sklearn import config_context
    from sklearn.tree import DecisionTreeClassifier

    samples_first = np.ascontiguousarray(table.T, np.float32)
    features_per_split = _features_per_split(learner, len(table))
    _, first_of_each_class = np.unique(samples.classes, return_index=True)

    def grow(tree_seed: int, draws: Array) -> GrownTree:
        tree = DecisionTreeClassifier(
            splitter=learner.thresholds,
            max_features=features_per_split,
            min_samples_leaf=learner.leaf_size,
            max_depth=learner.max_depth or None,
            random_state=tree_seed,
        )
        # scikit-learn ignores samples of weight 0, but first checks and encodes them all, holding the GIL. So it gets
        # only those that were drawn, and one of each class so that every tree knows every class.
        drawn = draws > 0
        given = drawn.copy()
        given[first_of_each_class] = True
        rows = np.flatnonzero(given)
        weights = draws[rows].astype(np.float64)
        with config_context(assume_finite=True, skip_parameter_validation=True):
            tree.fit(samples_first.take(rows, axis=0), samples.classes[rows], weights, check_input=False)
        return tree, drawn

    grown = []
    with closing(_in_order(grow, _bootstraps(learner, samples, seed), threads)) as trees:
        for grown_tree in trees:
            grown.append(grown_tree)
            tick(len(grown) / learner.trees)
    return grown


def _features_per_split(learner: Forest, features: int) -> int | str:
    if not learner.features_per_split:
        return "sqrt"
    if learner.features_per_split < 1:
        return math.ceil(learner.features_per_split * features)
    return min(math.ceil(learner.features_per_split), features)


def _bootstraps(learner: Forest, samples: Samples, seed: int) -> Iterator[tuple[int, Array]]:
    """Each tree's seed, and how often it draws each sample."""
    bag_size = max(round(learner.bag * len(samples)), min(len(samples), _SMALLEST_BAG))
    if learner.max_bag:
        bag_size = min(bag_size, learner.max_bag)
    chances = _chances(learner, samples)
    rng = np.random.default_rng(seed)
    for _ in range(learner.trees):
        tree_seed = int(rng.integers(2**31))
        yield tree_seed, rng.multinomial(bag_size, chances)


def _chances(learner: Forest, samples: Samples) -> Array:
    """The probability that a draw takes each sample."""
    if not learner.balance:
        return np.full(len(samples), 1 / len(samples))
    chances = samples.weights**learner.area_weight
    class_areas = np.bincount(samples.classes, samples.weights)
    class_factors = class_areas**learner.area_weight / np.bincount(samples.classes, chances)
    chances *= class_factors[samples.classes]
    return chances / chances.sum()


def _in_order(
    grow: Callable[[int, Array], GrownTree], bootstraps: Iterable[tuple[int, Array]], threads: int
) -> Generator[GrownTree, None, None]:
    """Grow the trees on a pool, while this thread draws the bootstraps a little ahead of it."""
    if threads <= 1:
        for tree_seed, draws in bootstraps:
            yield grow(tree_seed, draws)
        return
    queued: deque[Future[GrownTree]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for tree_seed, draws in bootstraps:
            queued.append(pool.submit(grow, tree_seed, draws))
            if len(queued) > _TREES_QUEUED_PER_THREAD * threads:
                yield queued.popleft().result()
        for future in queued:
            yield future.result()


def flatten(trees: Sequence[Any]) -> dict[str, Array]:
    """scikit-learn's trees as one table of nodes.

    A split's children are `child` and `child + 1`. A leaf has feature -1, and its `child` is a row of `leaves`.
    """
    structures = [tree.tree_ for tree in trees]
    node_counts = np.array([structure.node_count for structure in structures])
    roots = np.cumsum(node_counts) - node_counts
    left = np.concatenate([structure.children_left for structure in structures])
    right = np.concatenate([structure.children_right for structure in structures])
    splits = np.flatnonzero(left >= 0)
    tree_of_split = np.repeat(np.arange(len(trees)), node_counts // 2)

    # Each tree keeps its span of the table. Its root comes first, and then the two children of each split in turn.
    first_child = 2 * np.arange(len(splits)) + tree_of_split + 1
    old_node = np.empty(len(left), np.intp)
    old_node[roots] = roots
    old_node[first_child] = roots[tree_of_split] + left[splits]
    old_node[first_child + 1] = roots[tree_of_split] + right[splits]

    feature = np.full(len(left), -1, np.int32)
    feature[splits] = np.concatenate([structure.feature for structure in structures])[splits]
    threshold = np.zeros(len(left), np.float32)
    threshold[splits] = _rounded_down(np.concatenate([structure.threshold for structure in structures])[splits])
    child = np.empty(len(left), np.int32)
    child[splits] = first_child
    leaf_nodes = np.flatnonzero(left < 0)
    shares = np.concatenate([structure.value[:, 0] for structure in structures], dtype=np.float32)
    leaves, row_of_leaf = _distinct_rows(shares.take(leaf_nodes, axis=0))
    child[leaf_nodes] = row_of_leaf
    return {
        "roots": roots.astype(np.int32),
        "feature": feature[old_node],
        "threshold": threshold[old_node],
        "child": child[old_node],
        "leaves": leaves,
    }


def _rounded_down(thresholds: Array) -> Array:
    """Rounded down, a float32 threshold splits float32 values exactly as scikit-learn's float64 one does."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def _distinct_rows(shares: Array) -> tuple[Array, Array]:
    """The distinct rows of (leaves, classes), and each leaf's row among them.

    Most leaves are pure, so the distinct rows are few and stay in the processor's cache.
    """
    leaf_count, class_count = shares.shape
    # Sorting rows is slow, so one pure leaf of each class stands in for all the others.
    pure_leaves, pure_classes = np.divmod(np.flatnonzero(shares == 1), class_count)
    pure_leaf_of_class = np.zeros(class_count, np.intp)
    pure_leaf_of_class[pure_classes] = pure_leaves
    stand_in = np.arange(leaf_count)
    stand_in[pure_leaves] = pure_leaf_of_class[pure_classes]
    sorted_leaves = np.flatnonzero(stand_in == np.arange(leaf_count))

    candidates = shares[sorted_leaves]
    as_bytes = candidates.view(f"V{candidates[0].nbytes}").ravel()
    _, first, row_of_candidate = np.unique(as_bytes, return_index=True, return_inverse=True)
    row_of_leaf = np.empty(leaf_count, np.intp)
    row_of_leaf[sorted_leaves] = row_of_candidate
    return candidates[first], row_of_leaf[stand_in]
