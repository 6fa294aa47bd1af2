"""`train` and `predict` on a folder of chips."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cropmap.arrays import Array
from cropmap.errors import CropmapError, counted, keyword_listing, listing
from cropmap.labels.chips import LabelledChips, chip_folder, class_of_chip, single_folder
from cropmap.labels.legend import positions_in
from cropmap.labels.samples import Samples
from cropmap.library.fitting import FitOptions
from cropmap.library.results import ChipResult, TrainResult
from cropmap.library.saving import MapOptions, training_result, write_model_files
from cropmap.library.trained import Trained
from cropmap.model.file import require_savable
from cropmap.model.matching import check_chip_size
from cropmap.model.model import Model
from cropmap.options import Options
from cropmap.outputs.folder import ACCURACY, PREDICTIONS, REPORT, RUN, run_folder
from cropmap.outputs.tables import as_spreadsheet_text, write_accuracy, write_table
from cropmap.recipes.loading import load_for_chips
from cropmap.report.chips import write_chip_report
from cropmap.scene.chips import chip_reader, find_chips, peek, some_of
from cropmap.scene.options import ImageOptions
from cropmap.tiles.runner import Runner
from cropmap.training.chip_dataset import ChipDataset, chip_side, fitted_to_chips, layout_for
from cropmap.training.evaluate import evaluate_chips, evaluate_training_chips
from cropmap.training.fit import fit
from cropmap.units.mapper import probabilities_at
from cropmap.units.probabilities import NO_CLASS, most_probable
from cropmap.validation.metrics import Validation
from cropmap.validation.scoring import Evaluation

_ONLY_FOR_SCENES = (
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


def refuse_scene_options(*groups: Options) -> None:
    given = {keyword for group in groups for keyword, value in group.given.items() if value is not False}
    useless = [keyword for keyword in _ONLY_FOR_SCENES if keyword in given]
    if useless:
        raise CropmapError(f"A folder of chips has no use for {keyword_listing(useless)}.")


def train_on_chips(
    images: object, imagery: ImageOptions, fitting: FitOptions, out: Path, overwrite: bool, runner: Runner
) -> TrainResult:
    folder = chip_folder(images, "To train on a scene, give its labels with `labels=`. Without them, the input")
    recipe = load_for_chips(fitting.method, fitting)
    require_savable(recipe)
    found = LabelledChips.find(folder)
    refuse_scene_options(imagery, fitting)
    with (
        run_folder(out, runner, overwrite=overwrite, inputs=[], replaced=(*RUN, PREDICTIONS)) as scratch,
        chip_reader(found.paths, imagery) as reader,
    ):
        chips = found.checked(reader, runner)
        test_chips = None
        if fitting.test_labels is not None:
            test_folder = chip_folder(fitting.test_labels, "`test_labels=`")
            test_chips = LabelledChips.find(test_folder).checked(reader, runner, training=chips)
        side = chip_side(chips, recipe)
        recipe = fitted_to_chips(recipe, side)
        dataset = ChipDataset.of(
            reader,
            chips,
            recipe.members,
            runner,
            side=side,
            folds=recipe.folds,
            seed=fitting.seed,
            test_chips=test_chips,
        )
        model = fit(dataset, recipe, runner, validate=True)
        trained = Trained(model, runner, dataset=dataset, quick=fitting.quick)
        on_training = evaluate_training_chips(model, dataset, trained.map_of(dataset.source))
        trained.evidence.accuracy.on_training_data = on_training.accuracy
        notes = write_model_files(trained, scratch)
        evaluations = {"Test chips": trained.evaluation, "Training chips": on_training}
        write_chip_report(
            scratch / REPORT, model, trained.evidence, folder_name=chips.name, evaluations=evaluations, notes=notes
        )
        return training_result(trained, notes, scratch, out)


def chips_to_predict(model: Model, images: object) -> tuple[Path, list[str]] | None:
    """The folder and the chips' paths in it; None where the images are a scene."""
    folder = single_folder(images)
    if not (model.chips and folder):
        return None
    names = find_chips(folder)
    if not names:
        return None
    band_counts, sides, are_placed = zip(*peek([f"{folder}/{name}" for name in names]), strict=True)
    are_large = np.median(sides) > _LARGEST_CHIP * model.chips.original
    are_bands_of_a_scene = set(band_counts) == {1} and all(are_placed) and model.imagery.band_count > 1
    return None if are_large or are_bands_of_a_scene else (folder, names)


def predict_chips(
    trained: Trained,
    folder: Path,
    names: list[str],
    imagery: ImageOptions,
    options: MapOptions,
    out: Path,
    overwrite: bool,
) -> ChipResult:
    model = trained.model
    refuse_scene_options(imagery, options)
    replaced = PREDICTIONS, ACCURACY, REPORT
    with run_folder(out, trained.runner, overwrite=overwrite, inputs=[], replaced=replaced) as scratch:
        chips, probabilities = _classify(model, [f"{folder}/{name}" for name in names], imagery, trained.runner)
        outputs, best = most_probable(probabilities)
        class_names = [map_class.name for map_class in model.classes]
        _write_predictions(scratch / PREDICTIONS, names, class_names, outputs, best)
        notes = []
        if unclassified := int((outputs == NO_CLASS).sum()):
            notes.append(f"{counted(unclassified, 'chip')} without data got no class.")
        evaluation = _against_folders(model, folder, names, chips, probabilities)
        if evaluation:
            write_accuracy(scratch / ACCURACY, evaluation.accuracy)
        counts = {name: int((outputs == output).sum()) for output, name in enumerate(class_names)}
        write_chip_report(
            scratch / REPORT,
            model,
            trained.evidence,
            folder_name=folder.resolve().name,
            evaluations={"Test chips": evaluation} if evaluation else {},
            notes=notes,
            counts=counts,
        )
    return ChipResult(
        folder=out,
        report=out / REPORT,
        notes=tuple(notes),
        method=model.recipe.name,
        predictions=out / PREDICTIONS,
        counts=counts,
        accuracy=evaluation.accuracy if evaluation else None,
    )


def _classify(model: Model, paths: list[str], imagery: ImageOptions, runner: Runner) -> tuple[Samples, Array]:
    """The chips as samples without a class, and their probabilities."""
    assert model.chips
    members = [fitted.member for fitted in model.blend.members]
    layout = layout_for(members, [fitted.features for fitted in model.blend.members], model.chips.side)
    numbers = np.arange(len(paths))
    rows, cols = layout.middles(numbers)
    chips = Samples(rows, cols, classes=np.zeros_like(numbers), fields=numbers, weights=np.ones(len(paths)))
    with chip_reader(paths, imagery) as reader:
        check_chip_size([reader.read(path).grid for path in some_of(paths)], model.imagery, model.chips)
        sheet_map = model.predict(reader.sheet(paths, layout), runner)
        return chips, probabilities_at(sheet_map.scene, [sheet_map.mapper], chips, len(model.legend_positions), runner)


def _write_predictions(path: Path, names: list[str], class_names: list[str], outputs: Array, best: Array) -> None:
    def row(name: str, output: int, probability: float) -> list[str]:
        if output == NO_CLASS:
            return [as_spreadsheet_text(name), "", ""]
        return [as_spreadsheet_text(name), as_spreadsheet_text(class_names[output]), f"{100 * probability:.1f}"]

    write_table(path, ["path", "class", "confidence"], map(row, names, outputs, best))


def _against_folders(
    model: Model, folder: Path, names: list[str], chips: Samples, probabilities: Array
) -> Evaluation | None:
    """Where the subfolders are named after the model's classes, they are the truth."""
    subfolders, subfolder_of_chip = np.unique([class_of_chip(name) for name in names], return_inverse=True)
    positions = positions_in(model.legend, subfolders.tolist())
    reference = replace(chips, classes=positions[subfolder_of_chip])
    is_scored = (reference.classes >= 0) & probabilities.any(axis=0)
    if not is_scored.any():
        return None
    others = [name for name in subfolders[positions < 0].tolist() if name]
    caution = f"The folders {listing(others)} are none of the model's classes, and were not scored."
    validation = Validation(
        method="test labels",
        description=f"Measured against the names of the folders in {folder.resolve().name}. It is a fair test only if "
        "the model never saw these chips or their neighbours.",
        caution=caution if others else None,
    )
    return evaluate_chips(model, reference[is_scored], probabilities[:, is_scored], validation)
