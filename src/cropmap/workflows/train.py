"""`train`: fit a model and measure its accuracy."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from cropmap.labels.labels import LabelOptions, read_labels
from cropmap.labels.samples import draw_samples
from cropmap.labels.vectors import ShapeSource
from cropmap.learners.base import Workplace
from cropmap.mapping.fitting import Fitted, Job, fit_model
from cropmap.mapping.model_file import save_model
from cropmap.recipes.auto import pick_method
from cropmap.recipes.loading import AUTO, RecipeOptions, load_recipe
from cropmap.report.objects import objects_content
from cropmap.report.page import write_report
from cropmap.scene.finding import Images
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.workflows.imagery import input_files, open_images
from cropmap.workflows.map_outputs import recipe_for_outputs
from cropmap.workflows.options import ImageryOptions, TrainOptions, checked_seed, pick, read_parcels, refuse_unknown
from cropmap.workflows.results import TrainResult
from cropmap.workflows.run_folder import ACCURACY, CHECKPOINTS, MODEL, REPORT, Folder, run_folder


def train(images: Images, *, labels: ShapeSource, out: Folder, **options: Unpack[TrainOptions]) -> TrainResult:
    """Fit a model to the labelled fields, and write it to `out` with its accuracy and a report."""
    refuse_unknown(options, TrainOptions)
    with training_run(images, labels, out, options) as (fitted, scratch, _):
        manifest, levels = fitted.model.manifest, fitted.levels
        objects = (
            objects_content(fitted.scene, manifest.objects, levels.segments)
            if manifest.objects and levels and fitted.zones
            else None
        )
        write_report(scratch / REPORT, manifest, objects)
    folder, evidence = Path(out), manifest.evidence
    return TrainResult(
        folder=folder,
        report=folder / REPORT,
        method=manifest.recipe.name,
        notes=tuple(evidence.notes),
        model=folder / MODEL,
        accuracy=evidence.accuracy,
    )


@contextmanager
def training_run(
    images: Images, labels: ShapeSource, out: Folder, options: TrainOptions, polygons: bool = False
) -> Iterator[tuple[Fitted, Path, Runner]]:
    """Train, and stage the model and its accuracy. They are published with whatever the caller adds."""
    runner = Runner(options.get("workers"), options.get("progress"))
    with open_images(images, options) as scene:
        inputs = input_files(scene, options, labels)
        with run_folder(out, options.get("overwrite", False), inputs) as scratch:
            job = _prepare(scene, labels, options, Path(out) / CHECKPOINTS, runner)
            job = replace(job, recipe=recipe_for_outputs(job.recipe, polygons))
            fitted = fit_model(job, scratch, runner)
            save_model(fitted.model, scratch / MODEL)
            (scratch / ACCURACY).write_text(fitted.model.manifest.evidence.accuracy.model_dump_json(indent=1), "utf-8")
            yield fitted, scratch, runner
    shutil.rmtree(Path(out) / CHECKPOINTS, ignore_errors=True)


def _prepare(scene: Scene, source: ShapeSource, options: TrainOptions, checkpoints: Path, runner: Runner) -> Job:
    seed, method, test_source = checked_seed(options), options.get("method") or AUTO, options.get("test_labels")
    labels = read_labels(source, scene.grid, **pick(options, LabelOptions))
    test_labels = None
    if test_source is not None:
        shared: LabelOptions = {
            "class_field": options.get("class_field"),
            "encoding": options.get("encoding"),
            "layer": options.get("test_layer"),
        }
        test_labels = read_labels(test_source, scene.grid, "--test-layer", **shared)
    notes = []
    if method == AUTO:
        method, reason = pick_method(scene, lambda: draw_samples(scene, labels, runner, per_class=1)[1])
        notes.append(f"The method {method} was chosen automatically, because {reason}.")
    recipe = load_recipe(method, **pick(options, RecipeOptions))
    given = {
        name: ",".join(value) if isinstance(value, list | tuple) else str(value)
        for name, value in pick(options, ImageryOptions).items()
        if name in ("bands", "sensor", "scale", "offset")
    }
    parcels = read_parcels(options, scene.grid)
    return Job(
        scene,
        labels,
        test_labels,
        parcels,
        recipe,
        seed,
        options.get("quick", False),
        given,
        notes,
        Workplace(options.get("device") or "auto", checkpoints),
    )
