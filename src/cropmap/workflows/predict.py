"""`predict`: map an image with a saved model."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from cropmap.mapping.areas import write_areas
from cropmap.mapping.mappers import Mapper, PixelMapper, ResizingMapper
from cropmap.mapping.matching import match_scene, working_grid
from cropmap.mapping.model import Model
from cropmap.mapping.model_file import load_model
from cropmap.mapping.stages import map_scene
from cropmap.report.page import MapSection, write_report
from cropmap.scene.opening import ImageryOptions, Images, open_scene
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.workflows.options import PredictOptions, pick, refuse_unknown
from cropmap.workflows.results import PredictResult
from cropmap.workflows.run_folder import ACCURACY, AREAS, CONFIDENCE, MAP, MODEL, REPORT, Folder, run_folder


def predict(
    model: str | os.PathLike[str], images: Images, *, out: Folder, **options: Unpack[PredictOptions]
) -> PredictResult:
    """Map the images with a model file, or with the model in a run's folder, and write the results to `out`."""
    refuse_unknown(options, PredictOptions)
    runner = Runner(options.get("workers"), options.get("progress"))
    path = Path(model) / MODEL if Path(model).is_dir() else Path(model)
    loaded = load_model(path)
    imagery = pick(options, ImageryOptions)
    with open_scene(images, **imagery) as opened:
        scene = match_scene(opened, loaded.manifest, set(imagery))
        beside_its_model = path.resolve() == (Path(out) / MODEL).resolve()
        inputs = [raster.path for raster in scene.rasters]
        keep = (MODEL, ACCURACY) if beside_its_model else ()
        # A folder from `train` has only a report to lose, and the new one says all that it said.
        overwrite = options.get("overwrite", False) or (beside_its_model and not (Path(out) / MAP).exists())
        with run_folder(out, overwrite, inputs, keep) as scratch:
            return write_map(scene, loaded, scratch, Path(out), runner, scene.notes, trained_here=False)


def write_map(
    scene: Scene, model: Model, scratch: Path, folder: Path, runner: Runner, notes: Sequence[str], trained_here: bool
) -> PredictResult:
    """Stage the map, its areas and the report in `scratch`; the result names them as they will be in `folder`."""
    scene = replace(scene, bands=model.manifest.features.bands)
    working, conversions = working_grid(scene, model.manifest)
    notes = (*notes, *conversions)
    mapper: Mapper = PixelMapper(model.manifest.recipe, model.manifest.features, model.classifier)
    if working != scene.grid:
        mapper = ResizingMapper(mapper, scene.on(working), scene.grid)
    mapped = map_scene(scene, model.manifest, mapper, scratch / MAP, scratch / CONFIDENCE, runner)
    write_areas(mapped.areas, scratch / AREAS)
    write_report(scratch / REPORT, model.manifest, MapSection(scene, mapped, notes, trained_here))
    return PredictResult(
        folder=folder,
        report=folder / REPORT,
        method=model.manifest.recipe.name,
        notes=notes,
        map=folder / MAP,
        confidence=folder / CONFIDENCE,
        areas=mapped.areas,
    )
