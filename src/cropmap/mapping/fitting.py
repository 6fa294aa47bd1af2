"""From a scene, labels and a recipe to a model with its evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import metadata

import numpy as np

from cropmap.arrays import rows_by_key
from cropmap.errors import CropmapError, listing
from cropmap.features.choosing import choose_features
from cropmap.features.feature_set import DEFINITIONS_VERSION, Feature, FeatureSet
from cropmap.labels.labels import Labels
from cropmap.labels.samples import Census, draw_samples
from cropmap.learners.base import Classifier
from cropmap.learners.training_set import TrainingSet, features_at, gather
from cropmap.mapping.importance import importance_of
from cropmap.mapping.mappers import PixelMapper
from cropmap.mapping.model import Evidence, Imagery, Manifest, Model, Signature
from cropmap.mapping.scoring import draw_test_samples, score_folds, score_test_samples
from cropmap.recipes.recipe import Recipe
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.validation.folds import Fold, split_samples
from cropmap.version import __version__

_LIBRARIES = ("numpy", "numba", "scikit-learn", "torch", "rasterio")


@dataclass(frozen=True)
class Job:
    scene: Scene
    labels: Labels
    test_labels: Labels | None
    recipe: Recipe
    seed: int
    quick: bool
    imagery_options: dict[str, str]
    notes: Sequence[str]


def fit_model(job: Job, runner: Runner) -> Model:
    scene, labels, recipe, learner = job.scene, job.labels, job.recipe, job.recipe.learner
    features, feature_notes = choose_features(scene, recipe.features, recipe.radii)
    scene = replace(scene, bands=features.bands)
    samples, census = draw_samples(scene, labels, runner, recipe.samples_per_class, learner.clump, job.seed)
    _require_two_classes(labels, census)
    test = draw_test_samples(scene, job.test_labels, labels, runner) if job.test_labels else None
    trained, outputs = np.unique(samples.classes, return_inverse=True)
    data = gather(scene, features, replace(samples, classes=outputs), learner.halo, runner)

    view = features.halo + learner.halo + recipe.smoothing
    split = None if test else split_samples(data.samples, labels.groups, recipe.folds, view, job.seed)
    (classifier, _), *trials = _fit_all(job, features, data, split.folds if split else (), runner)
    if test:
        accuracy = score_test_samples(scene, PixelMapper(recipe, features, classifier), trained, test, labels, runner)
    else:
        mappers = [PixelMapper(recipe, features, trial) for trial, _ in trials]
        accuracy = score_folds(scene, mappers, trained, samples, split, labels.legend, runner)
    losses = [loss for _, loss in trials]
    notes = [*job.notes, *scene.notes, *labels.notes, *census.notes(labels.name), *(test.notes if test else ())]
    evidence = Evidence(
        labels=labels.name,
        accuracy=accuracy,
        signatures=_signatures(scene, features, data, [labels.legend[position].name for position in trained], runner),
        importance={name: float(np.mean([loss[name] for loss in losses])) for name in (losses[0] if losses else ())},
        notes=notes + feature_notes,
    )
    manifest = Manifest(
        recipe=recipe,
        seed=job.seed,
        quick=job.quick,
        features=features,
        feature_definitions=DEFINITIONS_VERSION,
        imagery=_describe_imagery(scene, job.imagery_options),
        legend=labels.legend,
        trained=trained.tolist(),
        evidence=evidence,
        versions={"cropmap": __version__} | {name: metadata.version(name) for name in _LIBRARIES},
    )
    return Model(manifest, classifier)


def _require_two_classes(labels: Labels, census: Census) -> None:
    usable = [count.name for count in census.classes if count.pixels]
    if len(usable) < 2:
        lost = [count.name for count in census.classes if not count.pixels]
        rest = f" (the labels of {listing(lost)} lie off the image or on nodata)" if lost else ""
        raise CropmapError(
            f"{labels.name} has only one usable class, '{usable[0]}'{rest}. A map needs at least two: "
            "label some of what is not that class too, or choose another field with --class-field."
        )


def _fit_all(
    job: Job, features: FeatureSet, data: TrainingSet, folds: Sequence[Fold], runner: Runner
) -> list[tuple[Classifier, dict[str, float]]]:
    """The final fit and those of the folds, side by side."""
    everything = Fold(np.arange(len(data.samples)), np.arange(0))
    done = np.zeros(len(folds) + 1)
    stage = "Training and validating" if folds else "Training"

    def fit(number: int) -> tuple[Classifier, dict[str, float]]:
        def tick(share: float) -> None:
            done[number] = share
            runner.report(stage, done.sum(), len(done))

        fold = (everything, *folds)[number]
        learner = job.recipe.learner.for_validation() if number else job.recipe.learner
        classifier = learner.fit(data, fold.training, job.seed, lambda share: tick(0.95 * share))
        importance = importance_of(classifier, features, data, fold.held_out, job.seed) if number else {}
        tick(1)
        return classifier, importance

    runner.report(stage, 0, len(done))
    return list(runner.map("", fit, range(len(done))))


def _signatures(
    scene: Scene, features: FeatureSet, data: TrainingSet, names: Sequence[str], runner: Runner
) -> dict[str, Signature]:
    plain = tuple(Feature(source=band) for band in features.bands)
    if set(plain) <= set(features.features):
        table = data.table[[features.features.index(band) for band in plain]]
    else:
        table = features_at(scene, FeatureSet(bands=features.bands, features=plain), data.samples, runner)
    quartiles = (np.percentile(table[:, own], [25, 50, 75], axis=1) for own in rows_by_key(data.samples.classes))
    return {
        name: Signature(low=low.tolist(), median=median.tolist(), high=high.tolist())
        for name, (low, median, high) in zip(names, quartiles, strict=True)
    }


def _describe_imagery(scene: Scene, options: dict[str, str]) -> Imagery:
    return Imagery(
        files=[raster.name for raster in scene.rasters],
        options=options,
        is_reflectance=scene.is_reflectance,
        ranges=scene.ranges,
        pixel_size=scene.grid.pixel_size,
    )
