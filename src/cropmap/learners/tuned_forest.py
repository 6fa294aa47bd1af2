"""A forest that is tuned on its out-of-bag error, and ranks its features as R's randomForest does."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from cropmap.arrays import Array, kernel
from cropmap.labels.samples import Samples
from cropmap.learners.base import Findings, Tick
from cropmap.learners.discriminants import with_discriminants
from cropmap.learners.forest import FittedForest, Forest, flatten
from cropmap.learners.training_set import TrainingSet
from cropmap.validation.curves import Curve

Grown = tuple[Any, Array]
"""A tree, and which samples it drew."""

_SETTLED = 0.002
_MOST_SAMPLES_FOR_IMPORTANCE = 2000


class TunedForest(Forest):
    kind: Literal["tuned-forest"] = "tuned-forest"  # type: ignore[assignment]
    search: Literal["quick", "exhaustive"] = Field(
        "quick",
        description="'quick' doubles the features per split while that helps, and keeps the trees that it takes for "
        "the error to settle. 'exhaustive' tries every number of both, and takes the lowest error.",
    )
    tuning_trees: int = Field(40, ge=5, le=10_000, description="Trees for each number of features per split.")

    def for_validation(self) -> Self:
        fewer = {"tuning_trees": min(self.tuning_trees, max(self.validation_trees // 2, 5))}
        return super().for_validation().model_copy(update=fewer)

    def fit(self, data: TrainingSet, rows: Array, seed: int, tick: Tick) -> FittedForest:
        table, samples, extra = self.prepare(data, rows)
        table = with_discriminants(table, extra)
        curves, forest = [], self
        if not self.features_per_split:
            curves.append(self._tune_features(table, samples, seed, lambda share: tick(share / 2)))
            forest = self.model_copy(update={"features_per_split": curves[0].marks[0]})
        grown = forest.grow_all(table, samples, seed, lambda share: tick(0.5 + share / 2))
        errors = out_of_bag_errors(grown, table, samples.classes)
        count = int(errors.argmin()) + 1 if self.search == "exhaustive" else _settled_count(errors)
        curves.append(_error_curve("Trees", range(1, len(errors) + 1), errors, count))
        importance = mean_decrease_in_accuracy(grown[:count], table, samples.classes, seed)
        fitted = FittedForest(flatten([tree for tree, _ in grown[:count]]) | extra)
        fitted.findings = Findings(curves, importance[: len(data.table)])
        return fitted

    def _tune_features(self, table: Array, samples: Samples, seed: int, tick: Tick) -> Curve:
        exhaustive, root = self.search == "exhaustive", int(len(table) ** 0.5)
        doubling = sorted({min(max(root * 2**step // 2, 1), len(table)) for step in range(5)})
        numbers = list(range(1, len(table) + 1)) if exhaustive else doubling
        errors: list[float] = []
        for number in numbers:
            trial = self.model_copy(update={"features_per_split": number})
            grown = itertools.islice(trial.grow(table, samples, np.random.default_rng(seed)), self.tuning_trees)
            errors.append(out_of_bag_errors(grown, table, samples.classes)[-1])
            tick(len(errors) / len(numbers))
            if not exhaustive and len(errors) >= 3 and errors[-1] > min(errors[:-1]) - _SETTLED:
                break
        return _error_curve("Features per split", numbers[: len(errors)], errors, numbers[int(np.argmin(errors))])


def out_of_bag_errors(grown: Iterable[Grown], table: Array, classes: Array) -> Array:
    """The error after each tree, where a sample is voted on only by the trees that did not draw it."""
    rows = np.ascontiguousarray(table.T)
    votes, errors = np.zeros((len(rows), classes.max() + 1)), []
    for tree, drawn in grown:
        unseen = np.flatnonzero(~drawn)
        votes[unseen] += tree.tree_.predict(rows[unseen])
        voted = votes.any(axis=1)
        errors.append(np.mean(votes.argmax(axis=1)[voted] != classes[voted]) if voted.any() else 1.0)
    return np.array(errors)


def mean_decrease_in_accuracy(grown: Sequence[Grown], table: Array, classes: Array, seed: int) -> Array:
    """Each tree's loss of out-of-bag accuracy when a feature is permuted, averaged, over its standard error."""
    rng = np.random.default_rng(seed)
    losses = np.zeros((len(grown), len(table)))
    for loss, (estimator, drawn) in zip(losses, grown, strict=True):
        unseen = rng.permutation(np.flatnonzero(~drawn))[:_MOST_SAMPLES_FOR_IMPORTANCE]
        tree, intact = estimator.tree_, table.take(unseen, axis=1)
        nodes = tree.children_left, tree.children_right, tree.feature, tree.threshold, tree.value[:, 0].argmax(axis=1)
        loss[:] = hits_lost(*nodes, intact, rng.permuted(intact, axis=1), classes[unseen]) / max(len(unseen), 1)
    errors = losses.std(axis=0) / np.sqrt(len(grown))
    return losses.mean(axis=0) / np.where(errors > 1e-12, errors, 1)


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
    """For each feature, how many fewer samples a tree gets right with it permuted. Only those on a path can matter."""
    lost, last_met = np.zeros(len(intact)), np.full(len(intact), -1)
    path = np.empty(len(left), np.int64)
    for sample in range(len(classes)):
        node, depth = 0, 0
        while left[node] >= 0:
            path[depth], depth = node, depth + 1
            node = left[node] if intact[feature[node], sample] <= threshold[node] else right[node]
        was_right = vote[node] == classes[sample]
        for start in path[:depth]:
            changed, node = feature[start], start
            if last_met[changed] != sample:
                last_met[changed] = sample
                while left[node] >= 0:
                    value = permuted[changed, sample] if feature[node] == changed else intact[feature[node], sample]
                    node = left[node] if value <= threshold[node] else right[node]
                lost[changed] += np.int64(was_right) - np.int64(vote[node] == classes[sample])
    return lost


def _settled_count(errors: Array) -> int:
    """The lowest error is mostly luck. This is where it stops exceeding its last value, but at least halfway."""
    unsettled = np.flatnonzero(errors > errors[-1] + _SETTLED)
    return max(int(unsettled.max(initial=-1)) + 2, (len(errors) + 1) // 2)


def _error_curve(title: str, x: Iterable[int], errors: Sequence[float] | Array, chosen: int) -> Curve:
    y = np.round(100 * np.array(errors), 3).tolist()
    caption = (
        f"{title}: {chosen} chosen. Each tree is tested on the samples that it did not draw. These lie in the same "
        "fields as those that it did, so the error is lower than on unseen fields."
    )
    return Curve(x_title=title, y_title="Out-of-bag error, %", x=list(x), y=y, marks=[chosen], caption=caption)
