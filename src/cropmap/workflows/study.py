"""`study`: compare variants of a method over several seeds on one split."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Unpack

from cropmap.errors import CropmapError, listing
from cropmap.labels.labels import LabelOptions, LabelSource
from cropmap.learners.base import Workplace
from cropmap.learners.nets.patch_net import PatchNet
from cropmap.mapping.units import Store
from cropmap.recipes.loading import with_changes
from cropmap.recipes.recipe import Recipe
from cropmap.recipes.study import Study, load_study
from cropmap.report.study import busiest_excerpt, write_study_report
from cropmap.scene.finding import Images
from cropmap.studies.comparing import compare
from cropmap.studies.files import write_chip_split, write_results, write_split
from cropmap.studies.planning import plan_variants
from cropmap.studies.running import Bench, run_plans
from cropmap.workflows.chips import chip_folder
from cropmap.workflows.imagery import input_files, open_images
from cropmap.workflows.options import ImageryOptions, StudyOptions, checked_seed, pick, refuse_unknown, running
from cropmap.workflows.results import StudyResult
from cropmap.workflows.resuming import describe_inputs
from cropmap.workflows.run_folder import CHECKPOINTS, REPORT, RESULTS, Folder, run_folder
from cropmap.workflows.study_subject import Subject, settle_on_chips, settle_on_scene

_SPLIT, _CHIP_SPLIT = "split.gpkg", "split.csv"
_OF_THE_STUDY = ("seeds", "split", "folds", "test_share", "tested_per_class")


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
    subject = _variants_of(plan, options, chips=labels is None)
    with running(options) as runner, ExitStack() as stack:
        scene = None if labels is None else stack.enter_context(open_images(images, options, labels=labels))
        subject.inputs = input_files(scene, options, labels, name) if scene else []
        files = [REPORT, RESULTS, _SPLIT, _CHIP_SPLIT, *(variant.file_name for variant in plan.variants)]
        scratch = stack.enter_context(run_folder(out, options.get("overwrite", False), subject.inputs, files))
        store = Store(scratch, runner)
        if scene and labels is not None:
            settle_on_scene(plan, subject, scene, labels, options, store)
        else:
            settle_on_chips(plan, subject, chip_folder(images, "Without --labels, the input"), options, stack, runner)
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


def _variants_of(plan: Study, options: StudyOptions, chips: bool) -> Subject:
    settings = {key: value for key, value in (options.get("settings") or {}).items() if key not in _OF_THE_STUDY}
    found = plan.recipes(settings, options.get("quick", False), chips=chips)
    recipes = {name: recipe for name, recipe in found.items() if not isinstance(recipe, CropmapError)}
    subject = Subject(recipes, {name: str(error) for name, error in found.items() if name not in recipes})
    subject.require(recipes)
    return subject


def _write_files(subject: Subject, saved: Mapping[str, str], scratch: Path) -> None:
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
