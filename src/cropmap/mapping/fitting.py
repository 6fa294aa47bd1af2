"""From a scene, labels and a recipe to a model with its evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

import numpy as np

from cropmap.arrays import Array
from cropmap.errors import CropmapError, counted, listing
from cropmap.features.feature_set import DEFINITIONS_VERSION, FeatureSet
from cropmap.labels.labels import Labels
from cropmap.labels.parcels import Parcels
from cropmap.labels.samples import Samples, draw_samples
from cropmap.learners.base import Workplace
from cropmap.learners.subsets import fit_subset
from cropmap.mapping.describing import describe_imagery, signatures
from cropmap.mapping.examples import Examples
from cropmap.mapping.held_out_parcels import LabelledParcels, anchors_of, objects_near
from cropmap.mapping.importance import importance_of
from cropmap.mapping.mappers import Mapper
from cropmap.mapping.members import Member
from cropmap.mapping.model import Evidence, Manifest, Model
from cropmap.mapping.parcel_table import ParcelJob
from cropmap.mapping.scoring import draw_test_samples, score_folds, score_test_samples
from cropmap.mapping.splitting import split_labels
from cropmap.mapping.units import prepare_units
from cropmap.objects.feature_set import ObjectFeatures
from cropmap.objects.levels import Levels
from cropmap.objects.zones import ParcelZones, Zones
from cropmap.recipes.recipe import Recipe
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.validation.folds import Fold
from cropmap.version import __version__

_LIBRARIES = ("numpy", "numba", "scikit-learn", "torch", "rasterio")


@dataclass(frozen=True)
class Job:
    scene: Scene
    labels: Labels
    test_labels: Labels | None
    parcels: Parcels | None
    recipe: Recipe
    seed: int
    quick: bool
    imagery_options: dict[str, str]
    notes: Sequence[str]
    workplace: Workplace


@dataclass(frozen=True)
class Fitted:
    """A model, and what training leaves that mapping the same scene can use."""

    model: Model
    scene: Scene
    zones: Zones | None
    levels: Levels | None
    parcels: ParcelJob | None


def fit_model(job: Job, scratch: Path, runner: Runner) -> Fitted:
    labels, recipe = job.labels, job.recipe
    features, feature_notes = recipe.choose_features(job.scene)
    scene = replace(job.scene, bands=features.bands)
    samples, census = draw_samples(scene, labels, runner, recipe.samples_per_class, recipe.learner.clump, job.seed)
    if parcel_zones := parcels_as_objects(scene, recipe, job.parcels):
        inside = parcel_zones.at(samples.rows, samples.cols) > 0
        if outside := len(np.setdiff1d(samples.fields, samples.fields[inside])):
            feature_notes.append(f"Left out {counted(outside, 'label')} outside the parcels.")
        samples = samples[inside]
    trained, outputs = np.unique(samples.classes, return_inverse=True)
    _require_two_classes(labels, trained, bool(parcel_zones))
    samples = replace(samples, classes=outputs)
    test = draw_test_samples(scene, job.test_labels, labels, runner) if job.test_labels else None

    on_parcels = LabelledParcels.find(job.parcels, labels, samples) if job.parcels else None
    view = features.halo + recipe.learner.halo + recipe.smoothing if isinstance(features, FeatureSet) else 0
    # With test labels, folds are still needed to choose a scale, and to test the labelled parcels.
    needs_folds = not test or recipe.segments or on_parcels
    together = on_parcels.joined(samples, labels) if on_parcels else (samples, labels.groups)
    split = split_labels(scene, *together, recipe.folds, view, job.seed, runner) if needs_folds else None
    folds = split.folds if split else ()
    units = prepare_units(scene, recipe, features, samples, folds, parcel_zones, job.seed, scratch, runner)
    folds = folds[: recipe.tested_folds or None] if not test or on_parcels else ()
    (final, _), *trials = _fit_all(job, features, units.examples, samples, folds, runner)

    mappers, parcels = _held_out_mappers(scene, [member for member, _ in trials], samples, folds, on_parcels, runner)
    if test:
        wanted = np.unique(final.zones.at(test.samples.rows, test.samples.cols)) if final.zones else None
        accuracy = score_test_samples(scene, final.mapper(scene, runner, wanted), trained, test, labels, runner)
    else:
        accuracy = score_folds(scene, mappers, trained, samples, split, labels.legend, runner)
    findings, losses = final.classifier.findings, [loss for _, loss in trials]
    if findings.importance is None:
        units_kept = dict.fromkeys(final.features.importance_units if losses else ())
        importance = {name: float(np.mean([loss.get(name, 0) for loss in losses])) for name in units_kept}
    else:
        importance = dict(zip(final.features.names, findings.importance.tolist(), strict=True))
    notes = [*job.notes, *scene.notes, *labels.notes, *census.notes(labels.name), *(test.notes if test else ())]
    evidence = Evidence(
        labels=labels.name,
        accuracy=accuracy,
        signatures=signatures(scene, samples, [labels.legend[position].name for position in trained], runner),
        importance=importance,
        importance_measure="held-out probability" if findings.importance is None else "mean decrease in accuracy",
        tuning=list(findings.curves),
        notes=notes + feature_notes,
    )
    # A selection may leave bands that nothing needs, and a later image need not have those.
    features = final.features if recipe.segments else final.features.with_fewest_bands()
    scene = replace(scene, bands=features.bands)
    manifest = Manifest(
        recipe=recipe,
        seed=job.seed,
        quick=job.quick,
        features=features,
        feature_definitions=DEFINITIONS_VERSION,
        objects=units.objects,
        imagery=describe_imagery(scene, len(job.scene.bands), job.imagery_options),
        legend=labels.legend,
        trained=trained.tolist(),
        evidence=evidence,
        versions={"cropmap": __version__} | {name: metadata.version(name) for name in _LIBRARIES},
    )
    return Fitted(Model(manifest, final.classifier, anchors_of(samples)), scene, final.zones, units.levels, parcels)


def parcels_as_objects(scene: Scene, recipe: Recipe, parcels: Parcels | None) -> Zones | None:
    if recipe.unit != "parcel":
        return None
    if not parcels:
        raise CropmapError(f"The method '{recipe.name}' classifies parcels. Give their outlines with --parcels.")
    return ParcelZones(scene.grid, parcels)


def _require_two_classes(labels: Labels, trained: Array, in_parcels: bool) -> None:
    if len(trained) < 2:
        names = [entry.name for entry in labels.legend]
        lost = [name for position, name in enumerate(names) if position not in trained]
        where = "outside the parcels" if in_parcels else "off the image"
        raise CropmapError(
            f"{labels.name} has "
            + (f"only one usable class, '{names[trained[0]]}'" if len(trained) else "no usable class")
            + (f" (the labels of {listing(lost)} lie {where} or on nodata)" if lost else "")
            + ". A map needs at least two: label some of what is not that class too, "
            "or choose another field with --class-field."
        )


def _fit_all(
    job: Job,
    features: FeatureSet | ObjectFeatures,
    examples: Sequence[Examples],
    samples: Samples,
    folds: Sequence[Fold],
    runner: Runner,
) -> list[tuple[Member, dict[str, float]]]:
    """The final fit and those of the folds, side by side, each fold's with its importances."""
    everything = Fold(np.arange(len(samples)), np.arange(0))
    done = np.zeros(len(folds) + 1)
    stage = "Training and validating" if folds else "Training"

    def fit(number: int) -> tuple[Member, dict[str, float]]:
        def tick(share: float) -> None:
            done[number] = share
            runner.report(stage, done.sum(), len(done))

        data, rows = examples[number].data, examples[number].rows_of((everything, *folds)[number])
        learner = job.recipe.learner.for_validation() if number else job.recipe.learner
        kept, selection = features, job.recipe.selection.for_validation() if number else job.recipe.selection
        if selection.selector != "none" and len(rows.training):
            columns = np.sort(selection.select(data, rows.training, job.seed))
            kept, data = features.keeping([features.names[column] for column in columns]), data.keeping(columns)
            tick(0)
        classifier = fit_subset(
            learner.at(job.workplace), data, rows.training, job.seed, lambda share: tick(0.95 * share)
        )
        losses = {}
        if number and classifier.findings.importance is None:
            losses = importance_of(classifier, kept.importance_units, data, rows.held_out, learner.clump, job.seed)
        tick(1)
        return Member(job.recipe, kept, classifier, data.class_count, examples[number].zones), losses

    runner.report(stage, 0, len(done))
    return list(runner.map("", fit, range(len(done))))


def _held_out_mappers(
    scene: Scene,
    members: Sequence[Member],
    samples: Samples,
    folds: Sequence[Fold],
    on_parcels: LabelledParcels | None,
    runner: Runner,
) -> tuple[list[Mapper], ParcelJob | None]:
    """For each fold, a mapper that covers its held-out labels and the parcels that they lie on."""
    sources = on_parcels.sources(samples, folds) if on_parcels else np.arange(0)
    mappers = []
    for number, (member, fold) in enumerate(zip(members, folds, strict=True)):
        wanted = None
        if member.zones:
            wanted = np.unique(member.zones.at(samples.rows[fold.held_out], samples.cols[fold.held_out]))
            if on_parcels:
                wanted = np.union1d(
                    wanted, objects_near(member.zones, on_parcels.parcels.geometries[sources == number])
                )
        mappers.append(member.mapper(scene, runner, wanted))
    return mappers, ParcelJob(on_parcels.parcels, sources, mappers, scene) if on_parcels else None
