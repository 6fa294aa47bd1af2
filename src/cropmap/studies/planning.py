"""Settles each variant for the scene, and prepares what they share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cropmap.arrays import Array, hashed
from cropmap.errors import CropmapError
from cropmap.labels.samples import Samples
from cropmap.learners.nets.patch_net import PatchNet
from cropmap.learners.nets.settings import Network
from cropmap.mapping.trial import Trial
from cropmap.mapping.units import Store, Units
from cropmap.objects.zones import Zones
from cropmap.recipes.blend import AnyRecipe
from cropmap.recipes.recipe import Features, Part
from cropmap.recipes.study import SplitKind, Study
from cropmap.tiles.plan import tile_keys
from cropmap.validation.folds import Fold, split_by

# For a first estimate of the time, on one core of a laptop.
_OPERATIONS_PER_SECOND, _WEIGHTS_PER_SECOND, _SECONDS_PER_FIT, _SECONDS_PER_UNET_STEP = 4e9, 1.5e8, 2, 0.05

Settled = tuple[AnyRecipe, Sequence[Features]]


@dataclass(frozen=True)
class Plan:
    """One variant on one kind of split."""

    name: str
    split: SplitKind
    trial: Trial
    recipe: AnyRecipe
    units: Sequence[Units]
    tested_folds: int
    size: tuple[int, int] | None
    """A patch network's parameters and operations."""

    @property
    def fitted_folds(self) -> int:
        """A method that chooses for itself needs the other folds to choose on."""
        return len(self.trial.folds) if self.recipe.chooses else self.tested_folds

    @property
    def seconds(self) -> float:
        total = 0.0
        for part in self.recipe.parts:
            total += _SECONDS_PER_FIT * (1 + part.tuning.evaluations * (part.tuning.tuner != "none") / 4)
            if isinstance(learner := part.learner, Network):
                steps = learner.epochs * len(self.trial.samples) / learner.batch or learner.steps
                weights, operations = self.size or (0, 0)
                each = weights / _WEIGHTS_PER_SECOND + learner.batch * operations / _OPERATIONS_PER_SECOND
                total += steps * (each or _SECONDS_PER_UNET_STEP)
        return total * self.fitted_folds


def one_patch_each(recipe: AnyRecipe) -> AnyRecipe:
    """A study classifies only its test pixels, so no network needs to save patches by segmenting the scene."""
    learner = recipe.parts[0].learner
    alone = len(recipe.parts) == 1 and "learner" in type(recipe).model_fields
    return recipe.changed({"learner.exact": True}) if alone and isinstance(learner, PatchNet) else recipe


def share_work(store: Store, trial: Trial, settled: Sequence[Settled]) -> Zones | None:
    """Computes all the features of like variants at once. Returns the first objects that any of them classifies."""
    alike: dict[object, list[Part]] = {}
    for part in (part for recipe, _ in settled for part in recipe.parts):
        windows = part.radii, part.texture_radius, part.grey_levels
        kind = part.unit, part.pool, trial.draw_for(part), bool(part.learner.halo), part.segmentation, windows
        alike.setdefault(kind, []).append(part)
    objects = None
    for parts in alike.values():
        names = tuple(dict.fromkeys(name for part in parts for name in part.features))
        union = parts[0].model_copy(update={"features": names, "keep": ()})
        try:
            features = union.choose_features(trial.scene)[0]
        except CropmapError:
            # Two variants give one name to different formulas, so each computes its own.
            continue
        units = store.prepare(trial, union, features, max(part.learner.halo for part in parts))
        objects = objects or (units.examples[0].zones if union.segments else None)
    return objects


def at_random(trial: Trial, folds: int, objects: Zones | None) -> Trial:
    """The papers' split: single pixels, or single objects, wherever they lie."""

    def units_of(samples: Samples) -> Array:
        return objects.at(samples.rows, samples.cols) if objects else tile_keys(samples.rows, samples.cols, 1)

    def fold_at(samples: Samples) -> Array:
        # Not the seed that drew the samples, which would tie a pixel's fold to its being drawn.
        return (hashed(units_of(samples), trial.seed + 1) % np.uint64(folds)).astype(int)

    samples = trial.samples
    split = split_by(fold_at(samples), units_of(samples), samples.classes, "objects" if objects else "pixels")
    if not split or len(split.folds) < folds:
        raise CropmapError(f"{trial.labels.name} has too few labelled pixels for a random split in {folds} folds.")
    return replace(trial, split=split, fold_at=fold_at)


def plan_variants(
    study: Study,
    trials: Mapping[SplitKind, Trial],
    settled: Mapping[str, Settled],
    store: Store,
    failures: dict[str, str],
) -> list[Plan]:
    plans: list[Plan] = []
    merged: dict[tuple[SplitKind, int], Trial] = {}
    for variant in (variant for variant in study.variants if variant.name in settled):
        (recipe, features), count = settled[variant.name], study.folds_held_out(variant)
        try:
            for kind, whole in trials.items():
                trial = merged.setdefault((kind, count), _with_folds_merged(whole, count))
                units = [store.prepare(trial, part, own) for part, own in zip(recipe.parts, features, strict=True)]
                size = _size(recipe.parts[0], features[0], len(trial.trained)) if len(units) == 1 else None
                plans.append(Plan(variant.name, kind, trial, recipe, units, 1 if count else len(trial.folds), size))
        except CropmapError as error:
            failures[variant.name] = str(error)
    return plans


def _with_folds_merged(trial: Trial, count: int) -> Trial:
    """The first folds as one, so that a larger test holds all of a smaller one."""
    if not trial.split or (count := min(count, len(trial.folds) - 1)) < 2:
        return trial
    first, fold_at = trial.folds[:count], trial.fold_at
    training = np.flatnonzero(np.bincount(np.concatenate([fold.training for fold in first])) == count)
    folds = Fold(training, np.sort(np.concatenate([fold.held_out for fold in first]))), *trial.folds[count:]
    renumbered = (lambda samples: np.maximum(fold_at(samples) - count + 1, 0)) if fold_at else None
    return replace(trial, split=replace(trial.split, folds=folds), fold_at=renumbered)


def _size(part: Part, features: Features, classes: int) -> tuple[int, int] | None:
    if not isinstance(part.learner, PatchNet):
        return None
    from cropmap.learners.nets.size import network_size

    selected = part.selection.count if part.selection.selector != "none" else 0
    return network_size(part.learner, min(selected or len(features), len(features)), classes)
