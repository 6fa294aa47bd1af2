"""`train`: fit a model and measure its accuracy."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from cropmap.errors import CropmapError, counted, listing
from cropmap.labels.labels import LabelSource
from cropmap.learners.base import Workplace
from cropmap.mapping.chip_trial import LabelledChips
from cropmap.mapping.fitting import Fitted, fit_model
from cropmap.mapping.model import Model
from cropmap.mapping.model_file import save_model
from cropmap.mapping.review import write_doubtful_labels
from cropmap.mapping.setting_up import Job, set_up
from cropmap.mapping.sieving import pixels_in
from cropmap.recipes.blend import AnyRecipe
from cropmap.recipes.loading import AUTO, RecipeOptions, load_for_chips, load_method
from cropmap.report.chips import write_chip_report
from cropmap.report.objects import objects_content
from cropmap.report.page import write_report
from cropmap.scene.finding import Images
from cropmap.tiles.runner import Runner
from cropmap.workflows.chips import chip_folder, fit_chips
from cropmap.workflows.imagery import input_files, labels_on, open_images
from cropmap.workflows.options import (
    ImageryOptions,
    TrainOptions,
    checked_seed,
    pick,
    read_parcels,
    refuse_unknown,
    running,
)
from cropmap.workflows.results import TrainResult
from cropmap.workflows.run_folder import ACCURACY, CHECKPOINTS, MODEL, REPORT, REVIEW, Folder, run_folder
from cropmap.workflows.scenes import BY_SCENE, Site, Training, open_together, read_scenes


def train(
    images: Images = (), *, out: Folder, labels: LabelSource | None = None, **options: Unpack[TrainOptions]
) -> TrainResult:
    """Fit a model to the labelled fields or to a folder of chips, and write it to `out` with its accuracy."""
    refuse_unknown(options, TrainOptions)
    if labels is None and options.get("scenes") is None:
        manifest = _train_on_chips(images, Path(out), options).manifest
    else:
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
        review=folder / REVIEW if (folder / REVIEW).exists() else None,
    )


@contextmanager
def training_run(
    images: Images, labels: LabelSource | None, out: Folder, options: TrainOptions, min_area: float | str | None = None
) -> Iterator[tuple[Fitted, Path, Runner]]:
    """Train, and stage the model and its accuracy. They are published with whatever the caller adds."""
    recipe = load_method(options.get("method") or AUTO, **pick(options, RecipeOptions))
    with running(options) as runner, _opened(images, labels, options) as training:
        scene = training.scene
        # Checked now, and not after minutes of training.
        pixels_in(min_area, scene.grid)
        with run_folder(out, options.get("overwrite", False), training.inputs) as scratch:
            job = replace(_job(recipe, Path(out), options), parcels=read_parcels(options, scene.grid))
            if (source := options.get("test_labels")) is not None:
                reading = {**options, "layer": options.get("test_layer"), "where": None, "group_field": None}
                job = replace(job, test_labels=labels_on(scene, source, reading, "--test-layer"))
            fitted = fit_model(job, set_up(job, scene, training.labels, runner), scratch, runner)
            manifest, outcome = fitted.model.manifest, fitted.outcome
            if len(training.sites) > 1:
                manifest.imagery.places = {site.scene.fingerprint: site.transform[:6] for site in training.sites}
                manifest.imagery.pixel_size = training.sites[0].scene.grid.pixel_size
            if len(outcome.rows):
                sites = {site.name: (site.scene.grid, site.top) for site in training.sites}
                if doubtful := write_doubtful_labels(
                    scratch / REVIEW, fitted.trial, outcome.rows, outcome.held_out(None), sites
                ):
                    manifest.evidence.notes.append(
                        f"{REVIEW} ranks {counted(doubtful, 'label')} that a held-out test took for another class."
                    )
            _stage(fitted.model, scratch)
            yield fitted, scratch, runner
            shutil.rmtree(Path(out) / CHECKPOINTS, ignore_errors=True)


@contextmanager
def _opened(images: Images, labels: LabelSource | None, options: TrainOptions) -> Iterator[Training]:
    if (source := options.get("scenes")) is None:
        with open_images(images, options, labels=labels) as scene:
            yield Training(
                scene, labels_on(scene, labels, options), [Site("", scene, 0)], input_files(scene, options, labels)
            )
        return
    if given := [f"--{name.replace('_', '-')}" for name in ("test_labels", "parcels") if options.get(name) is not None]:
        raise CropmapError(
            f"{listing(given)} belongs to one scene. With --scenes, give each its parcels in the file, and hold out "
            f"whole scenes with --group-field {BY_SCENE}."
        )
    with open_together(read_scenes(source, images, labels), options) as training:
        yield training


def _train_on_chips(images: Images, out: Path, options: TrainOptions) -> Model:
    try:
        folder = chip_folder(images, "Without --labels, the input")
    except CropmapError as error:
        raise CropmapError(f"To train on a scene, give its labels with --labels. {error}") from error
    recipe, chips = (
        load_for_chips(options.get("method") or AUTO, **pick(options, RecipeOptions)),
        LabelledChips.find(folder),
    )
    with running(options) as runner, run_folder(out, options.get("overwrite", False), []) as scratch:
        fitted, on_training = fit_chips(_job(recipe, out, options), chips, options, scratch, runner)
        manifest = fitted.model.manifest
        _stage(fitted.model, scratch)
        write_chip_report(
            scratch / REPORT, manifest, [chips.name], fitted.tested, on_training, None, manifest.evidence.notes
        )
    shutil.rmtree(out / CHECKPOINTS, ignore_errors=True)
    return fitted.model


def _job(recipe: AnyRecipe, out: Path, options: TrainOptions) -> Job:
    given = {
        name: ",".join(value) if isinstance(value, list | tuple) else str(value)
        for name, value in pick(options, ImageryOptions).items()
        if name in ("bands", "sensor", "scale", "offset")
    }
    workplace = Workplace(options.get("device") or "auto", out / CHECKPOINTS)
    return Job(recipe, checked_seed(options), options.get("quick", False), given, workplace)


def _stage(model: Model, scratch: Path) -> None:
    save_model(model, scratch / MODEL)
    (scratch / ACCURACY).write_text(model.manifest.evidence.accuracy.model_dump_json(indent=1), "utf-8")
