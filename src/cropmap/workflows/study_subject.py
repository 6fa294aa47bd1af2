"""Settling a study's variants on a scene or on chips, with one split for them all."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from cropmap.errors import CropmapError
from cropmap.labels.labels import LabelSource
from cropmap.mapping.chip_trial import LabelledChips, chip_side, chip_trial, fitted_to_chips
from cropmap.mapping.setting_up import bands_of, on_bands, parcels_as_objects, settle
from cropmap.mapping.trial import Trial
from cropmap.mapping.units import Store
from cropmap.recipes.blend import AnyRecipe
from cropmap.recipes.recipe import Recipe
from cropmap.recipes.study import SplitKind, Study
from cropmap.scene.chips import Layout
from cropmap.scene.scene import Scene
from cropmap.studies.planning import Settled, at_random, one_patch_each, share_work
from cropmap.tiles.runner import Runner
from cropmap.workflows.chips import open_chips
from cropmap.workflows.imagery import labels_on
from cropmap.workflows.options import StudyOptions, checked_seed


@dataclass
class Subject:
    """The data of a study, and what each variant came to on it."""

    recipes: dict[str, AnyRecipe]
    failures: dict[str, str]
    settled: dict[str, Settled] = field(default_factory=dict)
    trials: dict[SplitKind, Trial] = field(default_factory=dict)
    inputs: list[object] = field(default_factory=list)
    chips: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        try:
            yield
        except CropmapError as error:
            self.failures[name] = str(error)

    def require(self, anything: object) -> None:
        if not anything:
            causes = {why: name for name, why in reversed(self.failures.items())}
            raise CropmapError(f"No variant can run. {' '.join(f'{name}: {why}' for why, name in causes.items())}")


def settle_on_scene(
    plan: Study, subject: Subject, scene: Scene, source: LabelSource, options: StudyOptions, store: Store
) -> None:
    labels, runner = labels_on(scene, source, options), store.runner
    for name, given in subject.recipes.items():
        with subject.attempt(name):
            parcels_as_objects(scene, given, None)
            recipe, features, notes = settle(one_patch_each(given), scene, labels, runner)
            subject.settled[name], subject.notes = (recipe, features), subject.notes + notes
    subject.require(subject.settled)
    scene = replace(scene, bands=bands_of(scene, [own for _, features in subject.settled.values() for own in features]))
    subject.settled = {name: (recipe, on_bands(own, scene.bands)) for name, (recipe, own) in subject.settled.items()}
    view = max(
        part.view(own)
        for recipe, features in subject.settled.values()
        for part, own in zip(recipe.parts, features, strict=True)
    )
    trial = Trial.draw(scene, labels, (plan.tested_per_class, 1), checked_seed(options), runner).divided(
        plan.folds, view, runner
    )
    if "fields" in plan.splits and not trial.split:
        raise CropmapError(
            f"{labels.name} cannot be split by field: that takes two classes with two separate fields each."
        )
    objects = share_work(store, trial, list(subject.settled.values()))
    subject.trials = {
        kind: trial if kind == "fields" else at_random(trial, plan.folds, objects) for kind in plan.splits
    }


def settle_on_chips(
    plan: Study, subject: Subject, folder: Path, options: StudyOptions, stack: ExitStack, runner: Runner
) -> None:
    found = LabelledChips.find(folder)
    reader = stack.enter_context(open_chips(found.paths, options))
    chips, recipes = (
        found.checked(reader, runner),
        {n: own for n, own in subject.recipes.items() if isinstance(own, Recipe)},
    )
    side, *others = {chip_side(chips, recipe) for recipe in recipes.values()}
    if others:
        raise CropmapError("A study's variants share their chips, so they need the same chip_size. Vary input_size.")
    for name, given in recipes.items():
        with subject.attempt(name):
            features, notes = (recipe := fitted_to_chips(given, side)).choose_features(
                Layout(side, 1, 0).scene(reader, chips.paths)
            )
            subject.settled[name], subject.notes = (recipe, [features]), subject.notes + notes
    subject.require(subject.settled)
    parts = [(recipe.parts[0], features[0]) for recipe, features in subject.settled.values()]
    trial = chip_trial(reader, chips, [], parts, side, checked_seed(options), runner)
    subject.settled = {
        name: (recipe, on_bands(own, trial.scene.bands)) for name, (recipe, own) in subject.settled.items()
    }
    subject.trials = {kind: trial.split_up(chips, plan.folds, by_place=kind == "fields") for kind in plan.splits}
    if not all(own.split for own in subject.trials.values()):
        raise CropmapError(f"{chips.name} cannot be split: that takes two classes with two separate chips each.")
    subject.inputs, subject.chips = (
        list(chips.paths),
        [Path(path).relative_to(folder).as_posix() for path in chips.paths],
    )
