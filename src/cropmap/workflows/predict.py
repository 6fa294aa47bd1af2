"""`predict`: map an image, or classify a folder of chips, with a saved model."""

import os
import shutil
from pathlib import Path
from typing import Unpack

import numpy as np

from cropmap.labels.parcels import Parcels
from cropmap.mapping.fitting import parcels_as_objects
from cropmap.mapping.held_out_parcels import anchor_points, sources_for_saved_model
from cropmap.mapping.matching import match_scene, notes_on_date, working_grid
from cropmap.mapping.members import finished_mapper, members_of
from cropmap.mapping.model import Model
from cropmap.mapping.model_file import load_model
from cropmap.mapping.parcel_table import ParcelJob
from cropmap.mapping.sieving import pixels_in
from cropmap.objects.hierarchy import Segments, build_hierarchy
from cropmap.objects.zones import Squares, Zones
from cropmap.scene.finding import Images
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.workflows.chips import chips_to_predict, predict_chips
from cropmap.workflows.imagery import input_files, open_images
from cropmap.workflows.map_outputs import MapJob, write_map
from cropmap.workflows.options import ImageryOptions, PredictOptions, pick, read_parcels, refuse_unknown, runner_for
from cropmap.workflows.results import ChipResult, PredictResult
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


def predict(
    model: str | os.PathLike[str], images: Images, *, out: Folder, **options: Unpack[PredictOptions]
) -> PredictResult | ChipResult:
    """Map the images with a model file, or with the model in a run's folder, and write the results to `out`."""
    refuse_unknown(options, PredictOptions)
    runner, path, folder = runner_for(options), file_in(model, MODEL), Path(out)
    loaded, overwrite = load_model(path, options.get("device") or "auto"), options.get("overwrite", False)
    if chips := chips_to_predict(loaded, images):
        with run_folder(out, overwrite, [], (PREDICTIONS, ACCURACY, REPORT)) as scratch:
            return predict_chips(loaded, chips, options, scratch, folder, runner)
    with open_images(images, options, loaded.manifest.imagery.season) as opened:
        scene = match_scene(opened, loaded.manifest, set(pick(options, ImageryOptions)))
        pixels_in(options.get("min_area"), scene.grid)
        beside_its_model = path.resolve() == (folder / MODEL).resolve()
        replaced = [name for name in RUN if not beside_its_model or name not in (MODEL, ACCURACY)]
        # A folder from `train` has only a report to lose, and the new one says all that it said.
        overwrite = overwrite or (beside_its_model and not (folder / MAP).exists())
        with run_folder(out, overwrite, input_files(scene, options), replaced) as scratch:
            if beside_its_model and (folder / REVIEW).exists():
                shutil.copy(folder / REVIEW, scratch)
            return write_map(_prepare(loaded, scene, options, scratch, runner), options, scratch, folder, runner)


def _prepare(model: Model, scene: Scene, options: PredictOptions, scratch: Path, runner: Runner) -> MapJob:
    manifest = model.manifest
    grid, conversions = working_grid(scene, manifest)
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
    same_image = scene.fingerprint == manifest.imagery.fingerprint
    labelled = anchor_points(model.anchors if same_image else np.zeros((0, 3)), manifest.imagery, scene.grid)
    notes = (*scene.notes, *conversions, *notes_on_date(scene, manifest.imagery))
    return MapJob(model, scene, working, mapper, zones, levels, parcel_job, labelled, notes, False)
