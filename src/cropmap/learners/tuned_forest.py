"""A forest that is tuned on its out-of-bag error, and ranks its features as R's randomForest does."""

from collections.abc import Iterable, Sequence

import numpy as np

from cropmap.arrays import Array, kernel
from cropmap.labels.samples import Samples
from cropmap.learners.base import Findings, Tick, Workplace
from cropmap.learners.forest import FittedForest, GrownTree, flatten, grow_trees, restore, table_to_split
from cropmap.learners.training_set import TrainingSet
from cropmap.recipes.learners import TunedForest
from cropmap.validation.curves import Curve

# A tuned forest is saved and restored as any other forest.
__all__ = ["fit", "mean_decrease_in_accuracy", "out_of_bag_errors", "restore"]

# Errors that differ by less than this count as equal.
_SETTLED = 0.002
# The quick search starts at half the root of the number of features, and doubles that up to four times.
_QUICK_TRIALS = 5
# It always reaches twice the root.
_FEWEST_QUICK_TRIALS = 3
# For each tree. The mean over the trees is steady enough with this many.
_MOST_SAMPLES_FOR_IMPORTANCE = 2000


def fit(
    learner: TunedForest, data: TrainingSet, rows: Array, seed: int, tick: Tick, workplace: Workplace
) -> FittedForest:
    samples = data.samples[rows]
    table, discriminants = table_to_split(learner, data, rows)
    curves = []
    if not learner.features_per_split:
        curve = _tune_features(
            learner, table, samples, seed, tick=lambda share: tick(share / 2), threads=workplace.threads
        )
        curves.append(curve)
        learner = learner.model_copy(update={"features_per_split": curve.marks[0]})
    grown = grow_trees(
        learner, table, samples, seed, tick=lambda share: tick(0.5 + share / 2), threads=workplace.threads
    )
    errors = out_of_bag_errors(grown, table, samples.classes)
    tree_count = int(errors.argmin()) + 1 if learner.search == "exhaustive" else _settled_count(errors)
    curves.append(_error_curve("Trees", range(1, len(errors) + 1), errors, chosen=tree_count))
    kept = grown[:tree_count]
    importance = mean_decrease_in_accuracy(kept, table, samples.classes, seed)
    fitted = FittedForest(flatten([tree for tree, _ in kept]) | discriminants)
    # The discriminants come after the features, and are left out of the ranking.
    fitted.findings = Findings(curves, importance[: len(data.table)])
    return fitted


def _tune_features(learner: TunedForest, table: Array, samples: Samples, seed: int, tick: Tick, threads: int) -> Curve:
    """The error for each number of features per split that was tried, with the best one marked."""
    quick = learner.search == "quick"
    numbers = _doublings(len(table)) if quick else list(range(1, len(table) + 1))
    errors: list[float] = []
    for number in numbers:
        trial = learner.model_copy(update={"features_per_split": number, "trees": learner.tuning_trees})
        grown = grow_trees(trial, table, samples, seed, threads=threads)
        errors.append(out_of_bag_errors(grown, table, samples.classes)[-1])
        tick(len(errors) / len(numbers))
        may_stop = quick and len(errors) >= _FEWEST_QUICK_TRIALS
        if may_stop and errors[-1] > min(errors[:-1]) - _SETTLED:
            break
    best = numbers[int(np.argmin(errors))]
    return _error_curve("Features per split", numbers[: len(errors)], errors, chosen=best)


def _doublings(features: int) -> list[int]:
    root = int(features**0.5)
    numbers = [root * 2**step // 2 for step in range(_QUICK_TRIALS)]
    return sorted({min(max(number, 1), features) for number in numbers})


def out_of_bag_errors(grown: Iterable[GrownTree], table: Array, classes: Array) -> Array:
    """The error after each tree, where a sample is voted on only by the trees that did not draw it."""
    samples_first = np.ascontiguousarray(table.T)
    votes = np.zeros((len(classes), classes.max() + 1))
    errors = []
    for tree, drawn in grown:
        unseen = np.flatnonzero(~drawn)
        votes[unseen] += tree.tree_.predict(samples_first[unseen])
        has_votes = votes.any(axis=1)
        wrong = votes.argmax(axis=1) != classes
        errors.append(wrong[has_votes].mean() if has_votes.any() else 1.0)
    return np.array(errors)


def mean_decrease_in_accuracy(grown: Sequence[GrownTree], table: Array, classes: Array, seed: int) -> Array:
    """Each tree's loss of out-of-bag accuracy when a feature is permuted, averaged, over its standard error."""
    rng = np.random.default_rng(seed)
    losses = np.zeros((len(grown), len(table)))
    for number, (tree, drawn) in enumerate(grown):
        unseen = rng.permutation(np.flatnonzero(~drawn))[:_MOST_SAMPLES_FOR_IMPORTANCE]
        intact = table.take(unseen, axis=1)
        structure = tree.tree_
        lost = hits_lost(
            left=structure.children_left,
            right=structure.children_right,
            feature=structure.feature,
            threshold=structure.threshold,
            vote=structure.value[:, 0].argmax(axis=1),
            intact=intact,
            permuted=rng.permuted(intact, axis=1),
            classes=classes[unseen],
        )
        losses[number] = lost / max(len(unseen), 1)
    standard_errors = losses.std(axis=0) / np.sqrt(len(grown))
    return losses.mean(axis=0) / np.where(standard_errors > 1e-12, standard_errors, 1)


@kernel
def hits_lost(
    left: Array,
    right: Array,
    feature: Array,
    threshold: Array,
    vote: Array,
    intact: Array,
    permuted: Array,
    classes: Array,
) -> Array:
    """For each feature, how many fewer samples a tree gets right when that feature is permuted.

    Only the features on a sample's path can matter, and each only from the first node that splits on it.
    """
    lost = np.zeros(len(intact))
    last_sample_tried = np.full(len(intact), -1)
    path = np.empty(len(left), np.int64)
    for sample in range(len(classes)):
        node = 0
        depth = 0
        while left[node] >= 0:
            path[depth] = node
            depth += 1
            node = left[node] if intact[feature[node], sample] <= threshold[node] else right[node]
        was_right = vote[node] == classes[sample]
        for start in path[:depth]:
            changed = feature[start]
            if last_sample_tried[changed] == sample:
                continue
            last_sample_tried[changed] = sample
            node = start
            while left[node] >= 0:
                value = permuted[changed, sample] if feature[node] == changed else intact[feature[node], sample]
                node = left[node] if value <= threshold[node] else right[node]
            is_right = vote[node] == classes[sample]
            lost[changed] += np.int64(was_right) - np.int64(is_right)
    return lost


def _settled_count(errors: Array) -> int:
    """The number of trees from which the error no longer exceeds its last value, but at least half of them.

    The number with the lowest error would be mostly luck.
    """
    unsettled_counts = np.flatnonzero(errors > errors[-1] + _SETTLED) + 1
    first_settled = int(unsettled_counts.max(initial=0)) + 1
    return max(first_settled, (len(errors) + 1) // 2)


def _error_curve(title: str, tried: Iterable[int], errors: Sequence[float] | Array, chosen: int) -> Curve:
    percentages = np.round(100 * np.array(errors), 3).tolist()
    caption = (
        f"{title}: {chosen} chosen. Each tree is tested on the samples that it did not draw. These lie in the same "
        "fields as those that it did, so the error is lower than on unseen fields."
    )
    return Curve(
        x_title=title, y_title="Out-of-bag error, %", x=list(tried), y=percentages, marks=[chosen], caption=caption
    )
