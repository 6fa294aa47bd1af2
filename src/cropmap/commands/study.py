"""`study`: compare variants of a method over several seeds on one split."""

import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

from cropmap.addresses import each_of, without_secrets
from cropmap.commands.chips import refuse_scene_options
from cropmap.commands.flags import flag_of
from cropmap.commands.resuming import describe_job
from cropmap.errors import CropmapError, listing
from cropmap.labels.chips import LabelledChips, chip_folder
from cropmap.labels.labels import LabelSource, read_labels
from cropmap.labels.options import LabelOptions, LegendSource
from cropmap.labels.vectors import ShapeSource
from cropmap.library.opening import input_files, open_for_one_run
from cropmap.library.results import StudyResult
from cropmap.library.running import RunOptions
from cropmap.outputs.folder import REPORT, RESULTS, Folder, run_folder
from cropmap.outputs.study_files import write_chip_split, write_results, write_split
from cropmap.parameters import public
from cropmap.recipes.changing import with_changes
from cropmap.recipes.networks import PatchNet
from cropmap.recipes.recipe import Recipe
from cropmap.recipes.study import Study, load_study
from cropmap.report.study import busiest_excerpt, write_study_report
from cropmap.scene.chips import chip_reader
from cropmap.scene.finding import Images
from cropmap.scene.options import ImageOptions
from cropmap.scene.scene import Scene
from cropmap.studies.comparing import compare
from cropmap.studies.datasets import Variants, chip_datasets, scene_datasets
from cropmap.studies.planning import Plan, plan_variants
from cropmap.studies.running import Run, run_plans
from cropmap.tiles.runner import Progress, Runner

_SPLIT = "split.gpkg"
_CHIP_SPLIT = "split.csv"
# The settings that change the study itself, and not its variants.
_OF_THE_STUDY = ("seeds", "split", "folds", "test_share", "tested_per_class")


@public(
    name="A study that `cropmap methods` lists, or your own file.",
    images="The scene's images; or, without labels, a folder with a subfolder of chips for each class.",
)
def study(
    name: str | os.PathLike[str],
    images: Images | Scene,
    *,
    out: Folder,
    labels: LabelSource | None = None,
    seeds: int | None = None,
    split: Literal["fields", "random", "both"] | None = None,
    only: str | Sequence[str] | None = None,
    bands: str | Sequence[str] | None = None,
    sensor: str | None = None,
    scale: float | None = None,
    offset: float | None = None,
    dem: Images | None = None,
    dates: str | None = None,
    composite: str | None = None,
    boundary: ShapeSource | None = None,
    class_field: str | None = None,
    group_field: str | None = None,
    layer: str | None = None,
    where: str | None = None,
    shrink: float | None = None,
    legend: LegendSource | None = None,
    encoding: str | None = None,
    settings: Mapping[str, Any] | None = None,
    quick: bool = False,
    seed: int = 0,
    workers: int | None = None,
    memory: float | str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    device: str | None = None,
    scheduler: Any = None,
) -> StudyResult:
    """Run a study on a labelled scene or a folder of chips, and write it to `out`."""
    keywords = locals()
    imagery = ImageOptions.among(keywords)
    reading = LabelOptions.among(keywords)
    folder = Path(out)
    changes = {"seeds": seeds, "split": split, **(settings or {})}
    design = _chosen_study(name, changes, only, quick)
    of_variants = {key: value for key, value in changes.items() if key not in _OF_THE_STUDY}
    variants = Variants(*design.recipes(of_variants, quick, chips=labels is None))
    variants.require_one()
    file_names = {variant.name: variant.file_name for variant in design.variants}
    replaced = [REPORT, RESULTS, _SPLIT, _CHIP_SPLIT, *file_names.values()]
    with RunOptions.among(keywords).running() as runner, ExitStack() as stack:
        scene = (
            None if labels is None else stack.enter_context(open_for_one_run(images, imagery, runner, labels=[labels]))
        )
        inputs = input_files(scene, labels, legend, name) if scene else []
        scratch = stack.enter_context(run_folder(out, runner, overwrite=overwrite, inputs=inputs, replaced=replaced))
        for variant, recipe in variants.recipes.items():
            (scratch / file_names[variant]).write_text(_as_saved(recipe, on_chips=not scene).to_toml(), "utf-8")
        if scene and labels is not None:
            datasets = scene_datasets(design, variants, scene, read_labels(labels, scene, reading), seed, runner)
            write_split(scratch / _SPLIT, datasets)
            files = [raster.name for raster in scene.rasters]
        else:
            source = chip_folder(images, "Without `labels=`, the input")
            refuse_scene_options(imagery, reading)
            found = LabelledChips.find(source)
            reader = stack.enter_context(chip_reader(found.paths, imagery))
            chips = found.checked(reader, runner)
            datasets = chip_datasets(design, variants, reader, chips, seed, runner)
            chip_names = [Path(path).relative_to(source).as_posix() for path in chips.paths]
            write_chip_split(scratch / _CHIP_SPLIT, datasets, chip_names)
            inputs, files = list(chips.paths), [chips.name]

        plans = plan_variants(design, variants, datasets, runner)
        excerpt = busiest_excerpt(plans[0].dataset) if scene else None
        same_job = describe_job(inputs, imagery, reading, design.tested_per_class, seed)
        runs = run_plans(plans, range(seed, seed + design.seeds), excerpt, same_job, runner)
        plans, runs = _without_failures(plans, runs, variants, runner)
        results = compare(plans, runs)

        best = next(result.name for result in results if result.p_value is None)
        given = imagery.given | reading.given | ({"seed": seed} if seed else {})
        command = _command(images, labels, given, folder / file_names[best], folder / "best")
        notes = tuple(dict.fromkeys([*plans[0].dataset.notes, *variants.notes]))
        write_results(scratch / RESULTS, results, variants.failures)
        write_study_report(
            scratch / REPORT,
            plans,
            runs,
            results,
            excerpt,
            study=design,
            quick=quick,
            files=files,
            failures=variants.failures,
            notes=notes,
            command=command,
        )
    return StudyResult(
        folder=folder,
        report=folder / REPORT,
        notes=notes,
        results=folder / RESULTS,
        variants=tuple(results),
        failures=variants.failures,
        best=best,
        recipe=folder / file_names[best],
        command=command,
    )


def _chosen_study(
    name: str | os.PathLike[str], changes: Mapping[str, Any], only: str | Sequence[str] | None, quick: bool
) -> Study:
    of_study = {key: value for key, value in changes.items() if key in _OF_THE_STUDY and value is not None}
    design = with_changes(load_study(name, quick), of_study)
    if not only:
        return design
    wanted = {str(variant).casefold() for variant in each_of(only)}
    unknown = wanted - {variant.name.casefold() for variant in design.variants}
    if unknown:
        known = "; ".join(variant.name for variant in design.variants)
        raise CropmapError(f"The study has no variant {listing(sorted(unknown))}. Its variants: {known}.")
    chosen = tuple(variant for variant in design.variants if variant.name.casefold() in wanted)
    return design.model_copy(update={"variants": chosen})


def _as_saved(recipe: Recipe, on_chips: bool) -> Recipe:
    """Training on chips resets a network's input size to that of the recipe's `chips` table."""
    learner = recipe.members[0].learner
    if on_chips and isinstance(learner, PatchNet):
        return recipe.model_copy(update={"chips": {"input_size": learner.input_size}})
    return recipe


def _without_failures(
    plans: list[Plan], runs: list[list[Run]], variants: Variants, runner: Runner
) -> tuple[list[Plan], list[list[Run]]]:
    for plan, of_plan in zip(plans, runs, strict=True):
        for run in of_plan:
            if run.failure:
                variants.fail(plan.name, run.failure)
    assert runner.journal
    runner.journal.outlasts_success = bool(variants.failures)
    kept = [number for number, plan in enumerate(plans) if plan.name in variants.recipes]
    return [plans[number] for number in kept], [runs[number] for number in kept]


def _command(images: object, labels: object, given: Mapping[str, Any], recipe: Path, out: Path) -> str:
    """The shell command that uses the best variant, which the report shows to whoever reads it."""

    def typed(value: object, stand_in: str) -> list[str]:
        return [str(part) if isinstance(part, str | os.PathLike | int | float) else stand_in for part in each_of(value)]

    words = ["cropmap", "train" if labels is None else "classify", *typed(images, "IMAGE")]
    if labels is not None:
        for file in typed(labels, "FILE"):
            words += ["--labels", file]
    for keyword, value in given.items():
        words += [flag_of(keyword), ",".join(typed(value, "FILE"))]
    words += ["--method", str(recipe), "-o", str(out)]
    words = [without_secrets(word) for word in words]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
