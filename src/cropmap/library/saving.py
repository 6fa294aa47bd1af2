"""The files of a run, written to its scratch folder: those of the model, and those of its map."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cropmap.errors import counted
from cropmap.labels.parcels import Parcels
from cropmap.library.results import ClassifyResult, PredictResult, TrainResult
from cropmap.library.trained import Trained
from cropmap.model.blend import FittedMember
from cropmap.model.file import can_be_saved, save_model
from cropmap.model.map import Map
from cropmap.options import Options
from cropmap.outputs import folder as files
from cropmap.outputs.parcels import ParcelCounter
from cropmap.outputs.rasters import WrittenMap, write_rasters
from cropmap.outputs.review import write_doubtful_labels, write_places_to_label
from cropmap.outputs.sieve import pixels_in, sieved
from cropmap.outputs.tables import write_accuracy, write_areas
from cropmap.report.objects import objects_content
from cropmap.report.page import write_report
from cropmap.scene.scene import Scene

_WORRYING_UNFAMILIAR_SHARE = 0.25


@dataclass(frozen=True, kw_only=True)
class MapOptions(Options):
    polygons: bool = False
    min_area: float | str | None = None


@contextmanager
def map_folder(trained: Trained, out: Path, overwrite: bool, inputs: Sequence[object]) -> Iterator[Path]:
    """The `run_folder` for a map. If the model's own file is in `out`, it stays, with its accuracy and review."""
    beside_its_model = trained.is_saved_as(out / files.MODEL)
    kept = (files.MODEL, files.ACCURACY) if beside_its_model else ()
    replaced = [name for name in files.RUN if name not in kept]
    # A folder from `train` has only a report to lose, and the new one says all that it said.
    overwrite = overwrite or (beside_its_model and not (out / files.MAP).exists())
    with files.run_folder(out, trained.runner, overwrite=overwrite, inputs=inputs, replaced=replaced) as scratch:
        if beside_its_model and (out / files.REVIEW).exists():
            shutil.copy(out / files.REVIEW, scratch)
        yield scratch
        writes_model = (scratch / files.MODEL).exists()
    if writes_model:
        trained.note_file(out / files.MODEL)


def write_training(trained: Trained, scratch: Path, out: Path) -> TrainResult:
    """What `train` writes. A result names the files as they will be in `out`."""
    dataset = trained.dataset
    assert dataset
    notes = write_model_files(trained, scratch)
    objects = _objects_section(trained.map_of(dataset.source))
    write_report(scratch / files.REPORT, trained.model, trained.evidence, dataset.scene, notes=notes, objects=objects)
    return training_result(trained, notes, scratch, out)


def training_result(trained: Trained, notes: Sequence[str], scratch: Path, out: Path) -> TrainResult:
    return TrainResult(
        folder=out,
        report=out / files.REPORT,
        notes=tuple(notes),
        method=trained.model.recipe.name,
        model=_published(files.MODEL, scratch, out),
        accuracy=trained.evidence.accuracy,
        review=_published(files.REVIEW, scratch, out),
    )


def write_model_files(trained: Trained, scratch: Path) -> list[str]:
    """The model, its accuracy and the labels to recheck. Returns the notes on the training."""
    evidence = trained.evidence
    model = trained.model
    notes = list(evidence.notes)
    if can_be_saved(model.recipe):
        save_model(scratch / files.MODEL, model, evidence)
    else:
        notes.append(
            f"There is no {files.MODEL}: a scikit-learn classifier needs a pickle, which model files never hold."
        )
    write_accuracy(scratch / files.ACCURACY, evidence.accuracy)
    if trained.dataset and model.validation and len(model.validation.rows) and not model.chips:
        doubtful = write_doubtful_labels(scratch / files.REVIEW, trained.dataset, model.validation)
        if doubtful:
            notes.append(
                f"{files.REVIEW} ranks {counted(doubtful, 'label')} that a held-out test took for another class."
            )
    return notes


def write_map(
    trained: Trained, scene: Scene, parcels: Parcels | None, options: MapOptions, scratch: Path, out: Path
) -> PredictResult:
    """What `predict` writes, and on the images that the model was just fitted to all that `classify` writes."""
    trained_here = trained.dataset is not None and trained.model.was_trained_on(scene)
    notes = write_model_files(trained, scratch) if trained_here else []
    evidence = trained.evidence
    model = trained.model
    scene_map = trained.map_of(scene, parcels)
    counter = trained.parcel_counter(scene, parcels) if parcels else None
    smallest_patch = pixels_in(options.min_area, scene.grid)
    with ExitStack() as stack:
        mapper, runner = scene_map.mapper, scene_map.runner
        if smallest_patch > 1:
            mapper = stack.enter_context(sieved(scene_map, smallest_patch, scratch))
            runner = runner.here()
        written = write_rasters(scratch, scene_map, mapper, evidence.familiarity, counter, runner)
    write_areas(scratch / files.AREAS, written.areas)
    dataset = trained.dataset_on(scene)
    labelled = dataset.labels.geometries if dataset else model.labels_on(scene)
    write_places_to_label(scratch / files.REVIEW, scene.grid, written.preview, model.legend, labelled)
    if counter and written.parcel_sums is not None:
        counter.write(scratch / files.PARCELS, written.parcel_sums)
    _write_objects(scene_map, options.polygons, scratch)
    notes += [note for note in scene_map.notes if note not in notes]
    notes += _notes_on(scene_map, written, smallest_patch, counter)
    write_report(
        scratch / files.REPORT,
        model,
        evidence,
        scene_map.scene,
        notes=notes,
        objects=_objects_section(scene_map),
        written=written,
        trained_here=trained_here,
    )
    result = PredictResult(
        folder=out,
        report=out / files.REPORT,
        notes=tuple(notes),
        method=model.recipe.name,
        map=out / files.MAP,
        confidence=out / files.CONFIDENCE,
        familiar=out / files.FAMILIAR,
        unfamiliar_share=written.unfamiliar_share,
        review=out / files.REVIEW,
        areas=written.areas,
        segments=_published(files.SEGMENTS, scratch, out),
        objects=_published(files.OBJECTS, scratch, out),
        parcels=_published(files.PARCELS, scratch, out),
    )
    if not trained_here:
        return result
    return ClassifyResult(**vars(result), model=_published(files.MODEL, scratch, out), accuracy=evidence.accuracy)


def _published(name: str, scratch: Path, out: Path) -> Path | None:
    return out / name if (scratch / name).exists() else None


def _segmenting_member(scene_map: Map) -> FittedMember | None:
    """The first that maps this scene by its segments."""
    for fitted in scene_map.blend.members:
        if fitted.scale and fitted.zones(scene_map.working_scene, scene_map.runner, scene_map.parcels):
            return fitted
    return None


def _objects_section(scene_map: Map) -> dict[str, Any] | None:
    fitted = _segmenting_member(scene_map)
    if not (fitted and fitted.scale):
        return None
    scene = scene_map.working_scene
    return objects_content(scene, fitted.scale, fitted.scale.levels_made(scene, scene_map.runner))


def _write_objects(scene_map: Map, polygons: bool, scratch: Path) -> None:
    fitted = _segmenting_member(scene_map)
    if fitted and fitted.scale:
        from cropmap.objects.exporting import write_ids

        segments = fitted.scale.segments(scene_map.working_scene, scene_map.runner)
        write_ids(scratch / files.SEGMENTS, [segments], scene_map.runner)
    if polygons:
        from cropmap.outputs.outlines import write_polygons

        write_polygons(scratch, scene_map)


def _notes_on(scene_map: Map, written: WrittenMap, smallest_patch: int, counter: ParcelCounter | None) -> list[str]:
    notes = []
    if smallest_patch > 1:
        notes.append(
            f"Patches under {counted(smallest_patch, 'pixel')} joined a neighbour, after the accuracy was measured."
        )
    if written.unfamiliar_share > _WORRYING_UNFAMILIAR_SHARE:
        notes.append(
            f"{written.unfamiliar_share:.0%} of the map is unlike all the training labels, and its accuracy there is "
            f"unknown. {files.FAMILIAR} shows where."
        )
    return [*notes, *scene_map.scene.notes_on_gaps, *(counter.notes if counter else ())]
