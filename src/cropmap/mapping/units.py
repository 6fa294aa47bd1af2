"""Prepares the examples for a recipe's unit, for the final model and for each fold."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cropmap.features.feature_set import FeatureSet
from cropmap.labels.samples import Samples
from cropmap.learners.training_set import gather
from cropmap.mapping.examples import Examples
from cropmap.mapping.model import Candidate, Objects
from cropmap.mapping.scale_choice import best_levels, score_scales
from cropmap.objects.feature_set import ObjectFeatures, choose_object_features
from cropmap.objects.levels import Levels, segment_scene
from cropmap.objects.segmenter import Segmentation
from cropmap.objects.zones import Zones
from cropmap.recipes.recipe import Recipe
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.validation.folds import Fold

_PATCHES_PER_OBJECT = 2.5
_SMALLEST_OBJECTS, _LARGEST_OBJECTS = 12, 600


@dataclass(frozen=True)
class Units:
    examples: list[Examples]
    """For the final model, and then for each fold."""
    levels: Levels | None = None
    objects: Objects | None = None


def prepare_units(
    scene: Scene,
    recipe: Recipe,
    features: FeatureSet | ObjectFeatures,
    samples: Samples,
    folds: Sequence[Fold],
    parcels: Zones | None,
    seed: int,
    scratch: Path,
    runner: Runner,
) -> Units:
    """`parcels` is given where they are the objects."""
    if not recipe.segments:
        if isinstance(features, FeatureSet):
            only = Examples.of_pixels(gather(scene, features, samples, recipe.learner.halo, runner), None)
        else:
            assert parcels
            only = Examples.of_objects(scene, features, samples, parcels, runner)
        return Units([only] * (1 + len(folds)))

    levels = segment_scene(scene, _segmentation(scene, recipe), scratch, runner)
    compared = len(levels.segments) > 1 and len(folds) > 1
    measures = features if isinstance(features, ObjectFeatures) else choose_object_features(scene, ["S3"])[0]
    chosen = [levels.best_without_labels] * (1 + len(folds))
    wanted = range(len(levels.segments)) if compared else chosen[:1] if measures is features else []
    examples = {n: Examples.of_objects(scene, measures, samples, levels.segments[n], runner) for n in wanted}
    scores = None
    if compared:
        every = score_scales(list(examples.values()), samples, folds, seed, runner)
        chosen, scores = best_levels(every), every[0].tolist()
    if isinstance(features, FeatureSet):
        data = gather(scene, features, samples, recipe.learner.halo, runner)
        examples = {
            n: Examples.of_pixels(data, levels.segments[n] if recipe.maps_by_object(scene) else None)
            for n in set(chosen)
        }
    return Units([examples[n] for n in chosen], levels, describe_objects(levels, chosen[0], scores))


def _segmentation(scene: Scene, recipe: Recipe) -> Segmentation:
    """For a patch network, objects as small as its budget allows; a huge scene goes over it rather than blur."""
    given, budget = recipe.segmentation, recipe.learner.pixel_budget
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
            Candidate(
                scale=segments.scale,
                objects=segments.count,
                mean_size=segments.mean_size,
                johnson_score=levels.scores[n] if levels.scores else None,
                macro_f1=accuracies[n] if accuracies else None,
            )
            for n, segments in enumerate(levels.segments)
        ],
    )
