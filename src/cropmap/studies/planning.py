"""Prepares each variant's lessons on each kind of split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cropmap.arrays import Array
from cropmap.labels.samples import Samples
from cropmap.recipes.networks import Network, PatchNet
from cropmap.recipes.recipe import Recipe
from cropmap.recipes.study import SplitKind, Study
from cropmap.studies.datasets import Variants
from cropmap.tiles.runner import Runner
from cropmap.training.dataset import Dataset
from cropmap.training.lessons import Lesson, prepare_lessons
from cropmap.validation.folds import Fold

# For a first estimate of the time, on one core of a laptop.
_OPERATIONS_PER_SECOND = 4e9
_WEIGHTS_PER_SECOND = 1.5e8
_SECONDS_PER_FIT = 2
_SECONDS_PER_TUNING_TRIAL = 0.5
_SECONDS_PER_UNET_STEP = 0.05


@dataclass(frozen=True)
class Plan:
    """One variant on one kind of split."""

    name: str
    split: SplitKind
    dataset: Dataset
    recipe: Recipe
    lessons: Sequence[Sequence[Lesson]]
    """For each member, and each fold that is fitted."""
    tested_folds: int
    size: tuple[int, int] | None
    """A patch network's parameters and operations."""

    @property
    def tested_rows(self) -> Array:
        rows, _ = self.dataset.held_out(self.tested_folds)
        return rows

    @property
    def seconds(self) -> float:
        per_fold = 0.0
        for member in self.recipe.members:
            per_fold += _SECONDS_PER_FIT
            if member.tuning.tuner != "none":
                per_fold += _SECONDS_PER_TUNING_TRIAL * member.tuning.evaluations
            if isinstance(member.learner, Network):
                per_fold += self._training_seconds(member.learner)
        return per_fold * len(self.lessons[0])

    def _training_seconds(self, network: Network) -> float:
        steps = network.epochs * len(self.dataset.samples) / network.batch if network.epochs else network.steps
        if not self.size:
            return steps * _SECONDS_PER_UNET_STEP
        weights, operations = self.size
        return steps * (weights / _WEIGHTS_PER_SECOND + network.batch * operations / _OPERATIONS_PER_SECOND)


def plan_variants(
    study: Study, variants: Variants, datasets: Mapping[SplitKind, Dataset], runner: Runner
) -> list[Plan]:
    plans: list[Plan] = []
    with_merged_folds: dict[tuple[SplitKind, int], Dataset] = {}
    for variant in study.variants:
        if variant.name not in variants.recipes:
            continue
        recipe = variants.recipes[variant.name]
        merged_count = study.folds_held_out(variant)
        with variants.attempt(variant.name):
            for kind, unmerged in datasets.items():
                dataset = with_merged_folds.setdefault((kind, merged_count), _merge_folds(unmerged, merged_count))
                tested_folds = 1 if merged_count else len(dataset.folds)
                # A method that chooses for itself needs the other folds to choose on.
                fitted_folds = range(len(dataset.folds) if recipe.chooses else tested_folds)
                lessons = [prepare_lessons(dataset, member, fitted_folds, runner) for member in recipe.members]
                plans.append(Plan(variant.name, kind, dataset, recipe, lessons, tested_folds, _size(recipe, dataset)))
    return [plan for plan in plans if plan.name in variants.recipes]


def _merge_folds(dataset: Dataset, count: int) -> Dataset:
    """The first folds as one, so that a larger test holds all of a smaller one."""
    count = min(count, len(dataset.folds) - 1)
    if not dataset.split or count < 2:
        return dataset
    merged = dataset.folds[:count]
    times_trained_on = np.bincount(np.concatenate([fold.training for fold in merged]))
    held_out = np.sort(np.concatenate([fold.held_out for fold in merged]))
    folds = Fold(np.flatnonzero(times_trained_on == count), held_out), *dataset.folds[count:]
    unmerged_fold_at = dataset.fold_at

    def fold_at(samples: Samples) -> Array:
        assert unmerged_fold_at
        return np.maximum(unmerged_fold_at(samples) - count + 1, 0)

    return dataset.with_split(replace(dataset.split, folds=folds), fold_at if unmerged_fold_at else None)


def _size(recipe: Recipe, dataset: Dataset) -> tuple[int, int] | None:
    member = recipe.members[0]
    if recipe.is_blend or not isinstance(member.learner, PatchNet):
        return None
    from cropmap.nets.size import network_size

    feature_count = len(dataset.features_for(member))
    if member.selection.selector != "none" and member.selection.count:
        feature_count = min(member.selection.count, feature_count)
    return network_size(member.learner, feature_count, len(dataset.legend_positions))
