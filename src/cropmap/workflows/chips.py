"""`train` and `predict` on a folder of chips."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cropmap.arrays import Array
from cropmap.errors import CropmapError, counted, listing
from cropmap.labels.legend import class_name, positions_in
from cropmap.labels.samples import Samples
from cropmap.mapping.areas import as_spreadsheet_text, write_table
from cropmap.mapping.chip_trial import (
    LabelledChips,
    chip_side,
    chip_trial,
    chip_zones,
    fitted_to_chips,
    layout_for,
)
from cropmap.mapping.fitting import Fitted, fit_model
from cropmap.mapping.mappers import most_probable, probabilities_at
from cropmap.mapping.matching import match_scene
from cropmap.mapping.members import finished_mapper, members_of
from cropmap.mapping.model import ChipSize, Model
from cropmap.mapping.scoring import Tested, accuracy_of
from cropmap.mapping.setting_up import Job, Setup
from cropmap.recipes.recipe import Recipe
from cropmap.report.chips import write_chip_report
from cropmap.scene.chips import ChipReader, Layout, chip_reader, find_chips, peek
from cropmap.scene.opening import SceneOptions
from cropmap.tiles.runner import Runner
from cropmap.validation.metrics import Validation
from cropmap.workflows.options import pick
from cropmap.workflows.results import ChipResult
from cropmap.workflows.run_folder import ACCURACY, PREDICTIONS, REPORT

_FOR_SCENES = (
    "dem",
    "dates",
    "composite",
    "boundary",
    "parcels",
    "polygons",
    "min_area",
    "class_field",
    "group_field",
    "layer",
    "where",
    "shrink",
    "legend",
    "test_layer",
    "segment_scale",
    "object_size",
)
# An image this many times a model's chips is a scene to map.
_LARGEST_CHIP = 4


@contextmanager
def open_chips(paths: list[str], options: Mapping[str, Any]) -> Iterator[ChipReader]:
    if given := [f"--{name.replace('_', '-')}" for name in _FOR_SCENES if options.get(name)]:
        raise CropmapError(f"A folder of chips has no use for {listing(given)}.")
    with chip_reader(paths, **pick(options, SceneOptions)) as reader:
        yield reader


def chip_folder(source: object, option: str) -> Path:
    source = source[0] if isinstance(source, list | tuple) and len(source) == 1 else source
    if not isinstance(source, str | os.PathLike) or not Path(source).is_dir():
        raise CropmapError(
            f"{option} must be one folder of chips, with a subfolder for each class, which {source} is not."
        )
    return Path(source)


def fit_chips(
    job: Job, found: LabelledChips, options: Mapping[str, Any], scratch: Path, runner: Runner
) -> tuple[Fitted, Tested]:
    """Also gives the result on the training chips themselves."""
    assert isinstance(job.recipe, Recipe)
    with open_chips(found.paths, options) as reader:
        chips, test = found.checked(reader, runner), None
        if (source := options.get("test_labels")) is not None:
            test = LabelledChips.find(chip_folder(source, "--test-labels")).checked(reader, runner, chips)
        size = ChipSize(side=chip_side(chips, job.recipe), original=chips.side)
        recipe = fitted_to_chips(job.recipe, size.side)
        features, notes = recipe.choose_features(Layout(size.side, 1, 0).scene(reader, chips.paths))
        trial = chip_trial(reader, chips, test.paths if test else [], [(recipe, features)], size.side, job.seed, runner)
        trial = trial if test and not recipe.chooses else trial.split_up(chips, recipe.folds)
        job = replace(job, recipe=recipe, test_labels=test.as_labels(trial.layout, len(chips.paths)) if test else None)
        fitted = fit_model(job, Setup(trial, recipe, [features], notes, len(reader.example.bands)), scratch, runner)
        samples, count = trial.samples, len(trial.trained)
        seen = probabilities_at(
            fitted.scene, [fitted.mapper()], 0 * samples.rows, samples, count, runner, trial.batch_rows
        )
    how = Validation(method="training data", description="The model on the very chips that it learnt from.")
    on_training = _tested(fitted.model, replace(samples, classes=trial.trained[samples.classes]), seen, how)
    manifest = fitted.model.manifest
    manifest.chips, manifest.imagery.files = size, [found.name]
    manifest.imagery.pixel_size = ((metres / size.side,) * 2) if (metres := chips.metres) else None
    for accuracy in (manifest.evidence.accuracy, on_training.accuracy):
        accuracy.weighting = "Every chip counts once."
    manifest.evidence.accuracy.on_training_data = on_training.accuracy
    return fitted, on_training


def chips_to_predict(model: Model, images: object) -> tuple[Path, list[str]] | None:
    """None where the images are a scene."""
    source = images[0] if isinstance(images, list | tuple) and len(images) == 1 else images
    if not (model.manifest.chips and isinstance(source, str | os.PathLike) and Path(source).is_dir()):
        return None
    if not (names := find_chips(Path(source))):
        return None
    counts, sides, placed = zip(*peek([f"{source}/{name}" for name in names]), strict=True)
    large = np.median(sides) > _LARGEST_CHIP * model.manifest.chips.original
    one_band_each = set(counts) == {1} and all(placed) and model.manifest.imagery.band_count > 1
    return None if large or one_band_each else (Path(source), names)


def predict_chips(
    model: Model, found: tuple[Path, list[str]], options: Mapping[str, Any], scratch: Path, out: Path, runner: Runner
) -> ChipResult:
    manifest, (folder, names) = model.manifest, found
    assert manifest.chips
    paths = [f"{folder}/{name}" for name in names]
    layout = layout_for([(own.recipe, own.features) for own in manifest.members], manifest.chips.side)
    with open_chips(paths, options) as reader:
        scene = match_scene(layout.scene(reader, paths), manifest.imagery, set(pick(options, SceneOptions)))
        zones = chip_zones(scene, layout) if manifest.members[0].recipe.unit == "parcel" else None
        mapper = finished_mapper(members_of(model, zones), manifest.finish, scene, runner)
        numbers = np.arange(len(paths))
        chips = Samples(*layout.middles(numbers), 0 * numbers, numbers, np.ones(len(paths)))
        probabilities = probabilities_at(
            scene, [mapper], 0 * numbers, chips, len(manifest.trained), runner, layout.batch_rows(len(scene.bands))
        )
    outputs, best = most_probable(probabilities)
    classes = [manifest.legend[position].name for position in manifest.trained]
    titles = [*map(as_spreadsheet_text, classes), ""]
    rows = (
        [as_spreadsheet_text(name), titles[output], f"{100 * sureness:.1f}" if sureness else ""]
        for name, output, sureness in zip(names, outputs, best, strict=True)
    )
    write_table(scratch / PREDICTIONS, ["path", "class", "confidence"], rows)
    notes = [f"{counted(empty, 'chip')} without data got no class."] if (empty := int((outputs < 0).sum())) else []
    tested = _against_folders(model, folder, names, chips, probabilities)
    if tested:
        (scratch / ACCURACY).write_text(tested.accuracy.model_dump_json(indent=1), "utf-8")
    counts = dict(zip(classes, np.bincount(outputs[outputs >= 0], minlength=len(classes)).tolist(), strict=True))
    write_chip_report(scratch / REPORT, manifest, [folder.resolve().name], tested, None, counts, notes)
    return ChipResult(
        folder=out,
        report=out / REPORT,
        notes=tuple(notes),
        method=manifest.recipe.name,
        predictions=out / PREDICTIONS,
        counts=counts,
        accuracy=tested.accuracy if tested else None,
    )


def _against_folders(
    model: Model, folder: Path, names: list[str], chips: Samples, probabilities: Array
) -> Tested | None:
    """Where the subfolders are named after the model's classes, they are the truth."""
    titles, title_of = np.unique(
        [class_name(name.partition("/")[0]) if "/" in name else "" for name in names], return_inverse=True
    )
    positions = positions_in(model.manifest.legend, titles.tolist())
    if not (known := (positions[title_of] >= 0) & probabilities.any(axis=0)).any():
        return None
    others = [title for title in titles[positions < 0].tolist() if title]
    validation = Validation(
        method="test labels",
        description=f"Measured against the names of the folders in {folder.resolve().name}. It is a fair test only if "
        "the model never saw these chips or their neighbours.",
        caution=f"The folders {listing(others)} are none of the model's classes, and were not scored."
        if others
        else None,
    )
    tested = _tested(model, replace(chips, classes=positions[title_of])[known], probabilities[:, known], validation)
    tested.accuracy.weighting = "Every chip counts once."
    return tested


def _tested(model: Model, reference: Samples, probabilities: Array, how: Validation) -> Tested:
    mapped = np.array(model.manifest.trained)[probabilities.argmax(axis=0)]
    return Tested(
        accuracy_of(reference, mapped, reference.fields, model.manifest.legend, [], how), reference, probabilities
    )
