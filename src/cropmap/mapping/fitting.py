"""From a settled recipe and split labels to a model with its evidence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from pathlib import Path

import numpy as np

from cropmap.arrays import Array
from cropmap.features.feature_set import DEFINITIONS_VERSION
from cropmap.mapping.cross_validation import Outcome, cross_validate
from cropmap.mapping.describing import describe_imagery, describe_labelled, importance_in
from cropmap.mapping.finish import FinishedMapper
from cropmap.mapping.held_out_parcels import anchors_of, objects_near
from cropmap.mapping.member_fits import FINAL
from cropmap.mapping.members import Member, finished_mapper
from cropmap.mapping.model import Evidence, Manifest, MemberInfo, Model
from cropmap.mapping.parcel_table import ParcelJob
from cropmap.mapping.scoring import Tested, draw_test_samples, score_folds, score_test_samples
from cropmap.mapping.setting_up import Job, Setup, bands_of, on_bands
from cropmap.mapping.trial import Trial
from cropmap.mapping.units import Store
from cropmap.objects.levels import Levels
from cropmap.objects.zones import Zones
from cropmap.recipes.blend import Blend
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.version import __version__

_LIBRARIES = ("numpy", "numba", "scikit-learn", "torch", "rasterio")


@dataclass(frozen=True)
class Fitted:
    """A model, and what training leaves that mapping the same scene can use."""

    model: Model
    scene: Scene
    mapper: Callable[[], FinishedMapper]
    zones: Zones | None
    levels: Levels | None
    parcels: ParcelJob | None
    trial: Trial
    outcome: Outcome
    tested: Tested


def fit_model(job: Job, setup: Setup, scratch: Path, runner: Runner) -> Fitted:
    trial, recipe, on_parcels, store = setup.trial, setup.recipe, setup.on_parcels, Store(scratch, runner)
    test = draw_test_samples(trial.scene, job.test_labels, trial.labels, runner) if job.test_labels else None
    units = [store.prepare(trial, part, own) for part, own in zip(recipe.parts, setup.features, strict=True)]
    folds = trial.folds[: recipe.tested_folds or None] if not test or on_parcels or recipe.chooses else ()
    sources = on_parcels.sources(trial.samples, folds) if on_parcels else np.arange(0)

    def on_labelled_parcels(zones: Zones, fold: int) -> Array:
        return objects_near(zones, on_parcels.parcels.geometries[sources == fold]) if on_parcels else np.arange(0)

    outcome = cross_validate(
        trial, recipe, units, range(1 + len(folds)), job.workplace, job.seed, runner, on_labelled_parcels
    )
    kept = [number for number, weight in enumerate(outcome.finish.weights) if weight]
    finish = outcome.finish.model_copy(update={"weights": [outcome.finish.weights[number] for number in kept]})
    scene, members = _with_fewest_bands(trial.scene, [outcome.fits[FINAL][n].member for n in kept], finish.edge_radius)
    mapper = cache(lambda: finished_mapper(members, finish, scene, runner))
    proportions = (
        (mapper().proportions or finish.survey(scene, mapper().blended, runner)) if recipe.proportions else None
    )
    if test:
        partial = (
            finished_mapper(members, finish, scene, runner, test.samples)
            if not recipe.chooses and not finish.edge_radius
            else mapper()
        )
        tested = score_test_samples(scene, partial, trial, test, runner)
    else:
        tested = score_folds(trial, outcome.rows, outcome.held_out(proportions), len(folds), proportions)
    signatures, familiar = describe_labelled(scene, trial, runner)
    importance, measure = importance_in(outcome)
    segmented = next((units[number] for number in kept if units[number].objects), None)
    manifest = Manifest(
        recipe=recipe,
        seed=job.seed,
        quick=job.quick,
        members=[MemberInfo(recipe=member.recipe, features=member.features) for member in members],
        finish=finish,
        feature_definitions=DEFINITIONS_VERSION,
        objects=segmented.objects if segmented else None,
        imagery=describe_imagery(scene, setup.band_count, job.imagery_options),
        legend=trial.labels.legend,
        trained=trial.trained.tolist(),
        evidence=Evidence(
            labels=trial.labels.name,
            accuracy=tested.accuracy,
            ranking=outcome.ranking if isinstance(recipe, Blend) else [],
            signatures=signatures,
            importance=importance,
            importance_measure=measure,
            tuning=[curve for number in kept for curve in outcome.fits[FINAL][number].findings.curves],
            notes=[*trial.notes, *(test.notes if test else ()), *setup.notes],
        ),
        versions={"cropmap": __version__} | {name: metadata.version(name) for name in _LIBRARIES},
    )
    parcels = None
    if on_parcels:
        blind = [FinishedMapper(own.mapper(trial.scene.bands), own.finish, proportions) for own in outcome.folds]
        parcels = ParcelJob(on_parcels.parcels, sources, blind, trial.scene)
    model = Model(manifest, [member.classifier for member in members], anchors_of(trial.samples), familiar)
    zones = next((member.zones for member in members if member.zones), None)
    return Fitted(model, scene, mapper, zones, segmented.levels if segmented else None, parcels, trial, outcome, tested)


def _with_fewest_bands(scene: Scene, members: Sequence[Member], smooths: int) -> tuple[Scene, list[Member]]:
    """A selection may leave bands that nothing needs, and a later image need not have those."""
    if not smooths and not any(member.recipe.segments for member in members):
        scene = replace(scene, bands=bands_of(scene, [member.features.with_fewest_bands() for member in members]))
    features = on_bands([member.features for member in members], scene.bands)
    return scene, [replace(member, features=own) for member, own in zip(members, features, strict=True)]
