"""`predict`: map an image with a saved model."""

import os
from pathlib import Path
from typing import Unpack

from cropmap.labels.parcels import Parcels
from cropmap.mapping.fitting import parcels_as_objects
from cropmap.mapping.held_out_parcels import sources_for_saved_model
from cropmap.mapping.matching import match_scene, notes_on_date, working_grid
from cropmap.mapping.model import Model
from cropmap.mapping.model_file import load_model
from cropmap.mapping.parcel_table import ParcelJob
from cropmap.objects.hierarchy import Segments, build_hierarchy
from cropmap.scene.finding import Images
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.workflows.imagery import input_files, open_images
from cropmap.workflows.map_outputs import MapJob, recipe_for_outputs, write_map
from cropmap.workflows.options import ImageryOptions, PredictOptions, pick, read_parcels, refuse_unknown
from cropmap.workflows.results import PredictResult
from cropmap.workflows.run_folder import ACCURACY, MAP, MODEL, RUN, Folder, run_folder


def predict(
    model: str | os.PathLike[str], images: Images, *, out: Folder, **options: Unpack[PredictOptions]
) -> PredictResult:
    """Map the images with a model file, or with the model in a run's folder, and write the results to `out`."""
    refuse_unknown(options, PredictOptions)
    runner = Runner(options.get("workers"), options.get("progress"))
    path = Path(model) / MODEL if Path(model).is_dir() else Path(model)
    loaded = load_model(path, options.get("device") or "auto")
    imagery = pick(options, ImageryOptions)
    with open_images(images, options, loaded.manifest.imagery.season) as opened:
        scene = match_scene(opened, loaded.manifest, set(imagery))
        beside_its_model = path.resolve() == (Path(out) / MODEL).resolve()
        inputs = input_files(scene, options)
        replaced = [name for name in RUN if not beside_its_model or name not in (MODEL, ACCURACY)]
        # A folder from `train` has only a report to lose, and the new one says all that it said.
        overwrite = options.get("overwrite", False) or (beside_its_model and not (Path(out) / MAP).exists())
        with run_folder(out, overwrite, inputs, replaced) as scratch:
            return write_map(_prepare(loaded, scene, options, scratch, runner), scratch, Path(out), runner)


def _prepare(model: Model, scene: Scene, options: PredictOptions, scratch: Path, runner: Runner) -> MapJob:
    manifest, polygons = model.manifest, options.get("polygons", False)
    recipe = recipe_for_outputs(manifest.recipe, polygons)
    grid, conversions = working_grid(scene, manifest)
    working = scene.on(grid)
    parcel_job = None
    if parcels := read_parcels(options, scene.grid):
        parcel_job = ParcelJob(parcels, sources_for_saved_model(parcels, model, scene), (), scene)
    zones = parcels_as_objects(
        working, manifest.recipe, Parcels(parcels.shapes, grid) if parcels and conversions else parcels
    )
    levels = []
    if (objects := manifest.objects) and recipe.maps_by_object(working):
        hierarchy = build_hierarchy(working, objects.segmenter, objects.scale, objects.ceiling, scratch, runner)
        levels.append(zones := Segments(hierarchy, objects.scale))
    return MapJob(
        model,
        scene,
        working,
        zones,
        levels,
        parcel_job,
        polygons,
        (*scene.notes, *conversions, *notes_on_date(scene, manifest.imagery)),
        False,
    )
