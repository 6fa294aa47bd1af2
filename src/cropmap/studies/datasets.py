"""A study's variants settled on a scene or on chips, and the one dataset on which they are all tested."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from cropmap.arrays import Array, hashed
from cropmap.errors import CropmapError
from cropmap.labels.chips import LabelledChips
from cropmap.labels.labels import Labels
from cropmap.labels.samples import Samples
from cropmap.objects.zones import Zones
from cropmap.recipes.member import Member
from cropmap.recipes.networks import PatchNet
from cropmap.recipes.recipe import Recipe
from cropmap.recipes.study import SplitKind, Study
from cropmap.scene.chips import ChipReader
from cropmap.scene.layout import Layout
from cropmap.scene.scene import Scene
from cropmap.tiles.plan import tile_keys
from cropmap.tiles.runner import Runner
from cropmap.training.chip_dataset import ChipDataset, chip_side, fitted_to_chips
from cropmap.training.dataset import Dataset
from cropmap.training.extractors import features_of
from cropmap.training.lessons import FINAL, prepare_lessons
from cropmap.training.suiting import suited
from cropmap.validation.folds import split_at_random, split_by


@dataclass
class Variants:
    """By name: the recipes of those that can still run, and why each of the others cannot."""

    recipes: dict[str, Recipe]
    failures: dict[str, str]
    notes: list[str] = field(default_factory=list)

    @property
    def members(self) -> list[Member]:
        return [member for recipe in self.recipes.values() for member in recipe.members]

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        try:
            yield
        except CropmapError as error:
            self.fail(name, str(error))

    def fail(self, name: str, reason: str) -> None:
        self.failures[name] = reason
        self.recipes.pop(name, None)
        self.require_one()

    def require_one(self) -> None:
        if self.recipes:
            return
        first_with_reason = {reason: name for name, reason in reversed(self.failures.items())}
        reasons = " ".join(f"{name}: {reason}" for reason, name in first_with_reason.items())
        raise CropmapError(f"No variant can run. {reasons}")

    def settle(self, name: str, recipe: Recipe, scene: Scene) -> None:
        """Raises CropmapError unless the scene gives its features."""
        accounts = [features_of(member, scene)[1] for member in recipe.members]
        self.notes += max(accounts, key=lambda account: len("".join(account)))
        self.recipes[name] = recipe


def scene_datasets(
    study: Study, variants: Variants, scene: Scene, labels: Labels, seed: int, runner: Runner
) -> Mapping[SplitKind, Dataset]:
    for name, given in list(variants.recipes.items()):
        with variants.attempt(name):
            recipe, notes = suited(_one_patch_each(given), scene, labels, runner)
            variants.notes += notes
            variants.settle(name, recipe, scene)
    draw = study.tested_per_class, 1
    dataset = Dataset.build(scene, labels, variants.members, runner, folds=study.folds, seed=seed, draw=draw)
    if "fields" in study.splits and not dataset.split:
        raise CropmapError(
            f"{labels.name} cannot be split by field: that takes two classes with two separate fields each."
        )
    objects = _share_work(dataset, variants.members, runner)
    return {kind: dataset if kind == "fields" else _at_random(dataset, study.folds, objects) for kind in study.splits}


def chip_datasets(
    study: Study, variants: Variants, reader: ChipReader, chips: LabelledChips, seed: int, runner: Runner
) -> Mapping[SplitKind, Dataset]:
    side, *other_sides = {chip_side(chips, recipe) for recipe in variants.recipes.values()}
    if other_sides:
        raise CropmapError("A study's variants share their chips, so they need the same chip_size. Vary input_size.")
    sheet = reader.sheet(chips.paths, Layout(side, step=1, view=0))
    for name, given in list(variants.recipes.items()):
        with variants.attempt(name):
            variants.settle(name, fitted_to_chips(given, side), sheet)
    by_place = ChipDataset.of(reader, chips, variants.members, runner, side=side, folds=study.folds, seed=seed)
    at_random = by_place.with_split(split_at_random(by_place.samples.classes, study.folds, seed, "chips"))
    datasets = {kind: by_place if kind == "fields" else at_random for kind in study.splits}
    if not all(dataset.split for dataset in datasets.values()):
        raise CropmapError(f"{chips.name} cannot be split: that takes two classes with two separate chips each.")
    return datasets


def _one_patch_each(recipe: Recipe) -> Recipe:
    """A study classifies only its test pixels, so no network needs to save patches by segmenting the scene."""
    if recipe.is_blend or not isinstance(recipe.members[0].learner, PatchNet):
        return recipe
    return recipe.with_members([recipe.members[0].changed({"learner.exact": True})])


def _share_work(dataset: Dataset, members: Sequence[Member], runner: Runner) -> Zones | None:
    """Computes all the features of like members at once. Returns the first objects that any of them classifies."""
    alike: dict[object, list[Member]] = {}
    for member in members:
        windows = member.radii, member.texture_radius, member.grey_levels
        samples = dataset.draw_for(member), bool(member.learner.halo)
        alike.setdefault((member.unit, member.pool, member.segmentation, windows, samples), []).append(member)
    objects = None
    for group in alike.values():
        names = tuple(dict.fromkeys(name for member in group for name in member.features))
        union = group[0].model_copy(update={"features": names, "keep": ()})
        try:
            union_features, _ = features_of(union, dataset.source)
        except CropmapError:
            # Two variants give one name to different formulas, so each computes its own.
            continue
        # Members that keep only a few features may not need all the bands.
        if not set(union_features.bands) <= set(dataset.scene.bands):
            continue
        (lesson,) = prepare_lessons(dataset, union, [FINAL], runner, halo=max(member.learner.halo for member in group))
        objects = objects or lesson.zones
    return objects


def _at_random(dataset: Dataset, fold_count: int, objects: Zones | None) -> Dataset:
    """The papers' split: single pixels, or single objects, wherever they lie."""
    # Not the seed that drew the samples, which would tie a pixel's fold to its being drawn.
    seed = dataset.seed + 1

    def groups_of(samples: Samples) -> Array:
        return objects.at(samples.rows, samples.cols) if objects else tile_keys(samples.rows, samples.cols, 1)

    def fold_at(samples: Samples) -> Array:
        return (hashed(groups_of(samples), seed) % np.uint64(fold_count)).astype(int)

    samples = dataset.samples
    split = split_by(fold_at(samples), groups_of(samples), samples.classes, "objects" if objects else "pixels")
    if not split or len(split.folds) < fold_count:
        raise CropmapError(
            f"{dataset.labels.name} has too few labelled pixels for a random split in {fold_count} folds."
        )
    return dataset.with_split(split, fold_at)
