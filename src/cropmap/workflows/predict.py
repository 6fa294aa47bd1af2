"""`predict`: map an image, or classify a folder of chips, with a saved model."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from pydantic import TypeAdapter

from cropmap.errors import CropmapError, listing
from cropmap.labels.parcels import Parcels
from cropmap.mapping.areas import AREA_HEADINGS, ClassArea, area_rows, as_spreadsheet_text, write_table
from cropmap.mapping.held_out_parcels import anchor_points, sources_for_saved_model
from cropmap.mapping.matching import match_scene, notes_on_date, working_grid
from cropmap.mapping.members import finished_mapper, members_of
from cropmap.mapping.model import Model
from cropmap.mapping.model_file import load_model
from cropmap.mapping.parcel_table import ParcelJob
from cropmap.mapping.setting_up import parcels_as_objects
from cropmap.mapping.sieving import pixels_in
from cropmap.objects.hierarchy import Segments, build_hierarchy
from cropmap.objects.zones import Squares, Zones
from cropmap.scene.finding import Images
from cropmap.scene.opening import SceneOptions
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.workflows.chips import chips_to_predict, predict_chips
from cropmap.workflows.imagery import input_files, open_images
from cropmap.workflows.map_outputs import MapJob, write_map
from cropmap.workflows.options import ImageryOptions, PredictOptions, pick, read_parcels, refuse_unknown, running
from cropmap.workflows.results import ChipResult, PredictResult, ScenesResult
from cropmap.workflows.resuming import describe_inputs, resumable
from cropmap.workflows.run_folder import (
    ACCURACY,
    MAP,
    MODEL,
    PREDICTIONS,
    REPORT,
    REVIEW,
    RUN,
    Folder,
    file_in,
    run_folder,
)
from cropmap.workflows.scenes import Entry, naming, read_scenes

SCENE_AREAS = "scenes.csv"
_FINISHED_SCENES = ".finished-scenes.json"
_SCENES_RECORD = TypeAdapter(dict[str, tuple[ClassArea, ...]])


def predict(
    model: str | os.PathLike[str], images: Images = (), *, out: Folder, **options: Unpack[PredictOptions]
) -> PredictResult | ChipResult | ScenesResult:
    """Map the images with a model file, or with the model in a run's folder, and write the results to `out`."""
    refuse_unknown(options, PredictOptions)
    path, folder = file_in(model, MODEL), Path(out)
    if (source := options.get("scenes")) is not None:
        return predict_scenes(path, read_scenes(source, images), folder, options)
    with running(options) as runner:
        loaded = load_model(path, options.get("device") or "auto")
        if not (chips := chips_to_predict(loaded, images)):
            return _map(loaded, path, images, folder, options, runner)
        with run_folder(out, options.get("overwrite", False), [], (PREDICTIONS, ACCURACY, REPORT)) as scratch:
            return predict_chips(loaded, chips, options, scratch, folder, runner)


def predict_scenes(model: Path, entries: Sequence[Entry], out: Path, options: Mapping[str, Any]) -> ScenesResult:
    """Each scene gets a folder. After an interruption, those that were finished are not mapped again."""
    overwrite, areas = options.get("overwrite", False), {}
    with running(options) as runner, run_folder(out, overwrite, [], [SCENE_AREAS]) as scratch:
        loaded, record = load_model(model, options.get("device") or "auto"), out / _FINISHED_SCENES
        finished = _SCENES_RECORD.validate_json(record.read_bytes()) if record.exists() else {}
        keys = {entry.name: describe_inputs([model, *entry.images], entry, _settings(options)) for entry in entries}
        refuse_finished([entry for entry in entries if keys[entry.name] not in finished], out, overwrite)
        for entry in entries:
            if keys[entry.name] not in finished or not (out / entry.name / MAP).exists():
                with naming(entry):
                    finished[keys[entry.name]] = _map(
                        loaded,
                        model,
                        entry.images,
                        out / entry.name,
                        entry.options(options) | {"labels": entry.labels},
                        runner,
                    ).areas
                (scratch / _FINISHED_SCENES).write_bytes(_SCENES_RECORD.dump_json(finished))
                (scratch / _FINISHED_SCENES).replace(record)
            areas[entry.name] = finished[keys[entry.name]]
        rows = ([as_spreadsheet_text(name), *row] for name, own in areas.items() for row in area_rows(own))
        write_table(scratch / SCENE_AREAS, ["scene", *AREA_HEADINGS], rows)
    record.unlink(missing_ok=True)
    report = out / entries[0].name / REPORT
    return ScenesResult(
        folder=out, report=report, notes=(), model=model, table=out / SCENE_AREAS, areas=areas, accuracy=None
    )


def refuse_finished(entries: Sequence[Entry], out: Path, overwrite: bool) -> None:
    if not overwrite and (mapped := [entry.name for entry in entries if (out / entry.name / MAP).exists()]):
        raise CropmapError(
            f"{out} already holds maps of {listing(mapped)}. Choose another output, or give --overwrite."
        )


def _settings(options: Mapping[str, Any]) -> list[object]:
    return [pick(options, SceneOptions), *(options.get(key) for key in ("min_area", "parcel_layer", "encoding"))]


def _map(
    model: Model, path: Path, images: Images, folder: Path, options: Mapping[str, Any], runner: Runner
) -> PredictResult:
    with open_images(images, options, model.manifest.imagery.season, options.get("labels")) as opened:
        scene = match_scene(opened, model.manifest.imagery, set(pick(options, ImageryOptions)))
        pixels_in(options.get("min_area"), scene.grid)
        beside_its_model, overwrite = path.resolve() == (folder / MODEL).resolve(), options.get("overwrite", False)
        replaced = [name for name in RUN if not beside_its_model or name not in (MODEL, ACCURACY)]
        inputs = input_files(scene, options)
        same = describe_inputs([path, *inputs], scene.fingerprint, scene.grid, _settings(options))
        # A folder from `train` has only a report to lose, and the new one says all that it said.
        with (
            run_folder(
                folder, overwrite or (beside_its_model and not (folder / MAP).exists()), inputs, replaced
            ) as scratch,
            resumable(folder, "map", same, overwrite, runner),
        ):
            if beside_its_model and (folder / REVIEW).exists():
                shutil.copy(folder / REVIEW, scratch)
            return write_map(_prepare(model, scene, options, scratch, runner), options, scratch, folder, runner)


def _prepare(model: Model, scene: Scene, options: Mapping[str, Any], scratch: Path, runner: Runner) -> MapJob:
    manifest = model.manifest
    grid, conversions = (
        working_grid(scene, manifest.imagery, manifest.chips) if manifest.depends_on_pixel_size else (scene.grid, [])
    )
    working, parcel_job = scene.on(grid), None
    if parcels := read_parcels(options, scene.grid):
        parcel_job = ParcelJob(parcels, sources_for_saved_model(parcels, model, scene), (), scene)
    zones: Zones | None
    if manifest.chips and manifest.members[0].recipe.unit == "parcel":
        zones = Squares(grid, manifest.chips.side, manifest.chips.side, 0)
    else:
        zones = parcels_as_objects(
            working, manifest.recipe, Parcels(parcels.shapes, grid) if parcels and conversions else parcels
        )
    levels = []
    if (objects := manifest.objects) and any(member.recipe.maps_by_object(working) for member in manifest.members):
        hierarchy = build_hierarchy(working, objects.segmenter, objects.scale, objects.ceiling, scratch, runner)
        levels.append(zones := Segments(hierarchy, objects.scale))
    mapper = finished_mapper(members_of(model, zones), manifest.finish, working, runner)
    labelled = anchor_points(model.anchors, manifest.imagery.places.get(scene.fingerprint), scene.grid)
    notes = (*scene.notes, *conversions, *notes_on_date(scene, manifest.imagery))
    return MapJob(model, scene, working, mapper, zones, levels, parcel_job, labelled, notes, False)
