"""Prepares what a recipe's learner is fitted to. Samples, segments and features are made once, whoever asks."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, TypeVar

import numpy as np

from cropmap.features.feature_set import FeatureSet
from cropmap.labels.samples import Samples
from cropmap.learners.training_set import TrainingSet, gather
from cropmap.mapping.examples import Examples
from cropmap.mapping.model import Objects, ScaleTried
from cropmap.mapping.scale_choice import best_levels, score_scales
from cropmap.mapping.trial import Trial
from cropmap.objects.feature_set import ObjectFeatures, choose_object_features
from cropmap.objects.levels import Levels, segment_scene
from cropmap.objects.segmenter import Segmentation
from cropmap.objects.zones import Zones
from cropmap.recipes.recipe import Features, Part
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.validation.folds import Fold

_PATCHES_PER_OBJECT = 2.5
_SMALLEST_OBJECTS, _LARGEST_OBJECTS = 12, 600

Made = TypeVar("Made")


@dataclass(frozen=True)
class Units:
    part: Part
    features: Features
    folds: Sequence[Fold]
    examples: list[Examples]
    """For the final model, and then for each fold."""
    levels: Levels | None = None
    objects: Objects | None = None


class Store:
    """For one scene and its labels. Features come from any earlier request that holds them all."""

    def __init__(self, scratch: Path, runner: Runner) -> None:
        self.runner, self._scratch = runner, scratch
        self._made: dict[Hashable, Any] = {}

    def prepare(self, trial: Trial, part: Part, features: Features, halo: int = 0) -> Units:
        """`halo` keeps more of the image than this part needs, for later ones."""
        scene, draw = trial.scene, trial.draw_for(part)
        samples = self._once(draw, lambda: trial.redrawn(draw, self.runner))
        folds = self._once((draw, id(trial.split)), lambda: trial.folds_of(samples))
        zones: list[Zones | None] = [trial.parcels if part.unit == "parcel" else None] * (1 + len(folds))
        levels, objects = None, None
        if part.segments:
            settings = _segmentation(scene, part)
            levels = self._once(
                settings, lambda: segment_scene(scene, settings, Path(mkdtemp(dir=self._scratch)), self.runner)
            )
            chosen, scores = self._once(
                (settings, "any split" if trial.fold_at else id(trial.split)),
                lambda: self._choose_levels(trial, levels, features, samples, folds),
            )
            # A random split is made of the objects of the level that was chosen first, so its folds have no other.
            self._once((settings, "any split"), lambda: (chosen, scores))
            chosen = chosen[:1] * len(zones) if trial.fold_at else chosen
            zones = [levels.segments[level] if part.maps_by_object(scene) else None for level in chosen]
            objects = describe_objects(levels, chosen[0], scores)
        if isinstance(features, FeatureSet):
            data = self._pixels(scene, features, samples, max(part.learner.halo, halo))
            examples = {own: Examples.of_pixels(data, own) for own in dict.fromkeys(zones)}
        else:
            examples = {own: self._objects(scene, features, samples, own) for own in dict.fromkeys(zones) if own}
        return Units(part, features, folds, [examples[own] for own in zones], levels, objects)

    def _once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def _choose_levels(
        self, trial: Trial, levels: Levels, features: Features, samples: Samples, folds: Sequence[Fold]
    ) -> tuple[list[int], list[float] | None]:
        if len(levels.segments) < 2 or len(folds) < 2:
            return [levels.best_without_labels] * (1 + len(folds)), None
        measures = features if isinstance(features, ObjectFeatures) else choose_object_features(trial.scene, ["S3"])[0]
        examples = [self._objects(trial.scene, measures, samples, segments) for segments in levels.segments]
        scores = score_scales(examples, samples, folds, trial.seed, self.runner)
        return best_levels(scores), scores[0].tolist()

    def _pixels(self, scene: Scene, features: FeatureSet, samples: Samples, halo: int) -> TrainingSet:
        earlier: list[tuple[FeatureSet, int, TrainingSet]] = self._once((id(samples), "pixels"), list)
        for held, kept_halo, data in earlier:
            if kept_halo >= halo and held.holds(features):
                data = data if halo else replace(data, surroundings=None)
                return _narrowed(data, held, features)
        earlier.append((features, halo, gather(scene, features, samples, halo, self.runner)))
        return earlier[-1][2]

    def _objects(self, scene: Scene, features: ObjectFeatures, samples: Samples, zones: Zones) -> Examples:
        earlier: list[tuple[ObjectFeatures, Examples]] = self._once((id(samples), zones), list)
        for held, examples in earlier:
            if held.holds(features):
                return replace(examples, data=_narrowed(examples.data, held, features))
        earlier.append((features, Examples.of_objects(scene, features, samples, zones, self.runner)))
        return earlier[-1][1]


def _narrowed(data: TrainingSet, held: Features, wanted: Features) -> TrainingSet:
    if held.names == wanted.names:
        return data
    rows = {name: row for row, name in enumerate(held.names)}
    return data.keeping(np.array([rows[name] for name in wanted.names]))


def _segmentation(scene: Scene, part: Part) -> Segmentation:
    """For a patch network, objects as small as its budget allows; a huge scene goes over it rather than blur."""
    given, budget = part.segmentation, part.learner.pixel_budget
    if budget is None or given.scale or given.object_size:
        return given
    size = min(max(round(_PATCHES_PER_OBJECT * scene.estimated_pixels / budget), _SMALLEST_OBJECTS), _LARGEST_OBJECTS)
    return given.model_copy(update={"object_size": size})


def describe_objects(levels: Levels, chosen: int, accuracies: Sequence[float] | None = None) -> Objects:
    return Objects(
        segmenter=levels.segmenter,
        scale=levels.segments[chosen].scale,
        ceiling=levels.ceiling,
        curves=levels.curves,
        candidates=[
            ScaleTried(
                scale=segments.scale,
                objects=segments.count,
                mean_size=segments.mean_size,
                johnson_score=levels.scores[n] if levels.scores else None,
                macro_f1=accuracies[n] if accuracies else None,
            )
            for n, segments in enumerate(levels.segments)
        ],
    )
