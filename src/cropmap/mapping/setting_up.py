"""Settling a recipe for a scene, and splitting the labels for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cropmap.errors import CropmapError
from cropmap.features.feature_set import FeatureSet
from cropmap.labels.labels import Labels
from cropmap.labels.parcels import Parcels
from cropmap.labels.samples import draw_samples
from cropmap.learners.base import Workplace
from cropmap.mapping.held_out_parcels import LabelledParcels
from cropmap.mapping.trial import Draw, Trial
from cropmap.objects.zones import ParcelZones, Zones
from cropmap.recipes.blend import AnyRecipe, Blend
from cropmap.recipes.recipe import Features, Part
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner

_FEWEST_TESTED, _MOST_TESTED = 1000, 6000


@dataclass(frozen=True)
class Job:
    recipe: AnyRecipe
    seed: int
    quick: bool
    imagery_options: dict[str, str]
    workplace: Workplace
    test_labels: Labels | None = None
    parcels: Parcels | None = None


@dataclass(frozen=True)
class Setup:
    """A recipe settled for a scene, and the labels split for it."""

    trial: Trial
    recipe: AnyRecipe
    features: Sequence[Features]
    notes: Sequence[str]
    band_count: int
    on_parcels: LabelledParcels | None = None


def set_up(job: Job, scene: Scene, labels: Labels, runner: Runner) -> Setup:
    recipe, features, notes = settle(job.recipe, scene, labels, runner)
    own = replace(scene, bands=bands_of(scene, features))
    draw = testing_draw(recipe.parts)
    trial = Trial.draw(own, labels, draw, job.seed, runner, parcels_as_objects(own, recipe, job.parcels))
    on_parcels = LabelledParcels.find(job.parcels, labels, trial.samples) if job.parcels else None
    if not job.test_labels or recipe.chooses or recipe.parts[0].segments or on_parcels:
        view = max(part.view(its) for part, its in zip(recipe.parts, features, strict=True))
        trial = trial.divided(
            recipe.folds, view, runner, on_parcels.joined(trial.samples, labels) if on_parcels else None
        )
    return Setup(trial, recipe, on_bands(features, own.bands), notes, len(scene.bands), on_parcels)


def settle(
    recipe: AnyRecipe, scene: Scene, labels: Labels, runner: Runner
) -> tuple[AnyRecipe, list[Features], list[str]]:
    """The members that suit this scene, the features that it gives each, and notes on the rest."""
    notes: list[str] = []
    if isinstance(recipe, Blend):
        recipe, notes = recipe.suited(scene, draw_samples(scene, labels, runner, per_class=1)[1].classes)
    chosen = [part.choose_features(scene) for part in recipe.parts]
    fullest = max((own for _, own in chosen), key=lambda own: len("".join(own)))
    return recipe, [features for features, _ in chosen], notes + fullest


def testing_draw(parts: Sequence[Part]) -> Draw:
    """A single classifier is tested on its own samples, and several on one draw that most of them share."""
    if len(parts) == 1:
        return parts[0].samples_per_class, parts[0].learner.clump
    return max(
        max((p.samples_per_class for p in parts if p.samples_per_class <= _MOST_TESTED), default=0), _FEWEST_TESTED
    ), 1


def bands_of(scene: Scene, features: Sequence[Features]) -> tuple[str, ...]:
    return tuple(band for band in scene.readable if any(band in own.bands for own in features))


def on_bands(features: Sequence[Features], bands: tuple[str, ...]) -> list[Features]:
    """A tile is read once for all the members."""
    return [own.model_copy(update={"bands": bands}) if isinstance(own, FeatureSet) else own for own in features]


def parcels_as_objects(scene: Scene, recipe: AnyRecipe, parcels: Parcels | None) -> Zones | None:
    if recipe.parts[0].unit != "parcel":
        return None
    if not parcels:
        raise CropmapError(f"The method '{recipe.name}' classifies parcels. Give their outlines with --parcels.")
    return ParcelZones(scene.grid, parcels)
