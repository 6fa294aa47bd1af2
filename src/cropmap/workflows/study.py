"""`study`: compare variants of a method over several seeds on one split."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Unpack

from cropmap.errors import CropmapError, listing
from cropmap.labels.labels import LabelOptions, LabelSource
from cropmap.learners.base import Workplace
from cropmap.learners.nets.patch_net import PatchNet
from cropmap.mapping.chip_trial import LabelledChips, chip_side, chip_trial, fitted_to_chips
from cropmap.mapping.fitting import bands_of, on_bands, parcels_as_objects, settle
from cropmap.mapping.trial import Trial
from cropmap.mapping.units import Store
from cropmap.recipes.blend import AnyRecipe
from cropmap.recipes.loading import with_changes
from cropmap.recipes.recipe import Recipe
from cropmap.recipes.study import SplitKind, Study, load_study
from cropmap.report.study import busiest_excerpt, write_study_report
from cropmap.scene.chips import Layout
from cropmap.scene.finding import Images
from cropmap.scene.scene import Scene
from cropmap.studies.comparing import compare
from cropmap.studies.files import write_chip_split, write_results, write_split
from cropmap.studies.planning import Settled, at_random, one_patch_each, plan_variants, share_work
from cropmap.studies.running import Bench, run_plans
from cropmap.tiles.runner import Runner
from cropmap.workflows.chips import chip_folder, open_chips
from cropmap.workflows.imagery import input_files, labels_on, open_images
from cropmap.workflows.options import ImageryOptions, StudyOptions, checked_seed, pick, refuse_unknown, running
from cropmap.workflows.results import StudyResult
from cropmap.workflows.resuming import describe_inputs
from cropmap.workflows.run_folder import CHECKPOINTS, REPORT, RESULTS, Folder, run_folder

_SPLIT, _CHIP_SPLIT = "split.gpkg", "split.csv"
_OF_THE_STUDY = ("seeds", "split", "folds", "test_share", "tested_per_class")


@dataclass
class _Subject:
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


def study(
    name: str | os.PathLike[str],
    images: Images,
    *,
    out: Folder,
    labels: LabelSource | None = None,
    **options: Unpack[StudyOptions],
) -> StudyResult:
    """Run a shipped study or a study file on a labelled scene or a folder of chips, and write it to `out`."""
    refuse_unknown(options, StudyOptions)
    folder, quick, plan = Path(out), options.get("quick", False), _chosen_study(name, options)
    found = plan.recipes(
        {key: value for key, value in (options.get("settings") or {}).items() if key not in _OF_THE_STUDY},
        quick,
        chips=labels is None,
    )
    recipes = {own: recipe for own, recipe in found.items() if not isinstance(recipe, CropmapError)}
    subject = _Subject(recipes, {own: str(error) for own, error in found.items() if own not in recipes})
    subject.require(recipes)
    with running(options) as runner, ExitStack() as stack:
        scene = None if labels is None else stack.enter_context(open_images(images, options, labels=labels))
        subject.inputs = input_files(scene, options, labels, name) if scene else []
        files = [REPORT, RESULTS, _SPLIT, _CHIP_SPLIT, *(variant.file_name for variant in plan.variants)]
        scratch = stack.enter_context(run_folder(out, options.get("overwrite", False), subject.inputs, files))
        store = Store(scratch, runner)
        if scene and labels is not None:
            _on_a_scene(plan, subject, scene, labels, options, store)
        else:
            _on_chips(plan, subject, chip_folder(images, "Without --labels, the input"), options, stack, runner)
        plans = plan_variants(plan, subject.trials, subject.settled, store, subject.failures)
        subject.require(plans)
        seed, excerpt = checked_seed(options), busiest_excerpt(plans[0].trial) if scene else None
        inputs = describe_inputs(
            subject.inputs, pick(options, ImageryOptions), pick(options, LabelOptions), [plan.tested_per_class, seed]
        )
        workplace = Workplace(options.get("device") or "auto", None if runner.cluster else folder / CHECKPOINTS)
        runs = run_plans(
            plans, Bench(range(seed, seed + plan.seeds), workplace, excerpt, folder / CHECKPOINTS, inputs), runner
        )
        subject.failures |= {
            own.name: run.failure for own, its in zip(plans, runs, strict=True) for run in its if run.failure
        }
        runs = [its for own, its in zip(plans, runs, strict=True) if own.name not in subject.failures]
        subject.require(plans := [own for own in plans if own.name not in subject.failures])
        results = [
            result
            for kind in subject.trials
            for result in compare(
                *zip(*((p, r) for p, r in zip(plans, runs, strict=True) if p.split == kind), strict=True)
            )
        ]
        best = next(result.name for result in results if result.p_value is None)
        saved = {variant.name: variant.file_name for variant in plan.variants}
        command = _command(images, labels, options, folder / saved[best], folder / "best")
        _write_files(subject, saved, scratch)
        write_results(scratch / RESULTS, results, subject.failures)
        sources = [raster.name for raster in scene.rasters] if scene else [plans[0].trial.labels.name]
        notes = list(dict.fromkeys([*plans[0].trial.notes, *subject.notes]))
        about = {
            "study": plan,
            "quick": quick,
            "files": sources,
            "failures": subject.failures,
            "notes": notes,
            "command": command,
        }
        write_study_report(scratch / REPORT, plans, runs, results, excerpt, about)
    # With a failure left to mend, the finished runs are worth keeping.
    if not subject.failures:
        shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)
    return StudyResult(
        folder=folder,
        report=folder / REPORT,
        notes=tuple(notes),
        results=folder / RESULTS,
        variants=tuple(results),
        failures=subject.failures,
        best=best,
        recipe=folder / saved[best],
        command=command,
    )


def _chosen_study(name: str | os.PathLike[str], options: StudyOptions) -> Study:
    plan = load_study(name, options.get("quick", False))
    given = {key: options.get(key) for key in ("seeds", "split")} | dict(options.get("settings") or {})
    plan = with_changes(
        plan, {key: value for key, value in given.items() if key in _OF_THE_STUDY and value is not None}
    )
    if not (only := options.get("only")):
        return plan
    wanted = [own.casefold() for own in ([only] if isinstance(only, str) else only)]
    if unknown := [own for own in wanted if own not in (variant.name.casefold() for variant in plan.variants)]:
        raise CropmapError(
            f"The study has no variant {listing(unknown)}. Its variants: {'; '.join(v.name for v in plan.variants)}."
        )
    return plan.model_copy(update={"variants": tuple(own for own in plan.variants if own.name.casefold() in wanted)})


def _on_a_scene(
    plan: Study, subject: _Subject, scene: Scene, source: LabelSource, options: StudyOptions, store: Store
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


def _on_chips(
    plan: Study, subject: _Subject, folder: Path, options: StudyOptions, stack: ExitStack, runner: Runner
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


def _write_files(subject: _Subject, saved: Mapping[str, str], scratch: Path) -> None:
    for name, recipe in subject.recipes.items():
        if subject.chips and isinstance(recipe, Recipe) and isinstance(recipe.learner, PatchNet):
            recipe = recipe.changed({"chips": {"input_size": recipe.learner.input_size}})
        (scratch / saved[name]).write_text(recipe.to_toml(), "utf-8")
    if subject.chips:
        write_chip_split(scratch / _CHIP_SPLIT, subject.trials, subject.chips)
    else:
        write_split(scratch / _SPLIT, subject.trials)


def _command(images: Images, labels: object, options: StudyOptions, recipe: Path, out: Path) -> str:
    def typed(value: object, stand_in: str) -> list[str]:
        values = value if isinstance(value, list | tuple) else [value]
        return [str(own) if isinstance(own, str | os.PathLike | int | float) else stand_in for own in values]

    words = ["cropmap", "train" if labels is None else "classify", *typed(images, "IMAGE")]
    words += [word for own in ([] if labels is None else typed(labels, "FILE")) for word in ("--labels", own)]
    for key, value in {**pick(options, ImageryOptions), **pick(options, LabelOptions)}.items():
        words += [f"--{key.replace('_', '-')}", ",".join(typed(value, "FILE"))]
    words += ["--seed", str(seed)] if (seed := checked_seed(options)) else []
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(
        [*words, "--method", str(recipe), "-o", str(out)]
    )
