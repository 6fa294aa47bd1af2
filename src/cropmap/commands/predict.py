"""`predict`: map an image, or classify a folder of chips, with a saved model."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from cropmap.commands.chips import chips_to_predict, predict_chips
from cropmap.commands.resuming import describe_job, resume_tiles
from cropmap.commands.scenes_file import SceneEntry, read_scenes
from cropmap.errors import CropmapError, listing
from cropmap.labels.parcels import read_parcels
from cropmap.labels.vectors import ShapeSource
from cropmap.library.crop_model import load_trained
from cropmap.library.opening import input_files, open_for_one_run
from cropmap.library.results import ChipResult, PredictResult, ScenesResult
from cropmap.library.running import RunOptions
from cropmap.library.saving import MapOptions, map_folder, write_map
from cropmap.library.trained import Trained
from cropmap.model.areas import ClassArea
from cropmap.outputs.folder import (
    MAP,
    MODEL,
    REPORT,
    Folder,
    file_in,
    run_folder,
)
from cropmap.outputs.sieve import pixels_in
from cropmap.outputs.tables import AREA_HEADINGS, area_rows, as_spreadsheet_text, write_table
from cropmap.parameters import public
from cropmap.scene.finding import Images
from cropmap.scene.options import ImageOptions
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Progress, Runner
from cropmap.training.sites import naming

SCENE_AREAS = "scenes.csv"


@dataclass(frozen=True, kw_only=True)
class PredictOptions(MapOptions):
    parcels: ShapeSource | None = None
    parcel_layer: str | None = None
    encoding: str | None = None
    overwrite: bool = False

    @property
    def for_tiles(self) -> tuple[object, ...]:
        """The settings that decide a map's tiles."""
        return self.parcel_layer, self.encoding, self.min_area


@public(
    model="A model file, or the folder of a run that holds one.",
    images="The scene's images; or, for a model of chips, a folder of them.",
)
def predict(
    model: str | os.PathLike[str],
    images: Images | Scene = (),
    *,
    out: Folder,
    bands: str | Sequence[str] | None = None,
    sensor: str | None = None,
    scale: float | None = None,
    offset: float | None = None,
    dem: Images | None = None,
    dates: str | None = None,
    composite: str | None = None,
    boundary: ShapeSource | None = None,
    scenes: str | os.PathLike[str] | None = None,
    parcels: ShapeSource | None = None,
    parcel_layer: str | None = None,
    encoding: str | None = None,
    polygons: bool = False,
    min_area: float | str | None = None,
    workers: int | None = None,
    memory: float | str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    device: str | None = None,
    scheduler: Any = None,
) -> PredictResult | ChipResult | ScenesResult:
    """Map the images with a saved model, and write the results to `out`."""
    keywords = locals()
    imagery = ImageOptions.among(keywords)
    options = PredictOptions.among(keywords)
    path = file_in(model, MODEL)
    with RunOptions.among(keywords).running() as runner:
        if scenes is not None:
            return predict_scenes(path, read_scenes(scenes, images), imagery, options, Path(out), runner)
        trained = load_trained(path, runner)
        if chips := chips_to_predict(trained.model, images):
            chip_folder, names = chips
            return predict_chips(trained, chip_folder, names, imagery, options, Path(out), overwrite)
        return _predict_scene(trained, images, imagery, options, Path(out))


def predict_scenes(
    model: Path,
    entries: Sequence[SceneEntry],
    imagery: ImageOptions,
    options: PredictOptions,
    out: Path,
    runner: Runner,
) -> ScenesResult:
    """Each scene gets a folder. After an interruption, those that were finished are not mapped again."""
    as_json = TypeAdapter(tuple[ClassArea, ...])
    areas = {}
    with run_folder(out, runner, overwrite=options.overwrite, inputs=[], replaced=[SCENE_AREAS]) as scratch:
        journal = runner.journal
        assert journal
        trained = load_trained(model, runner)
        keys = {entry.name: _describe_scene(model, entry, imagery, options) for entry in entries}
        refuse_finished([entry for entry in entries if not journal.recall(keys[entry.name])], out, options.overwrite)
        for entry in entries:
            finished = journal.recall(keys[entry.name])
            folder = out / entry.name
            if finished and (folder / MAP).exists():
                areas[entry.name] = as_json.validate_json(finished)
                continue
            with naming(entry.name):
                scene_imagery = entry.applied_to(imagery)
                scene_options = entry.applied_to(options)
                result = _predict_scene(trained, entry.images, scene_imagery, scene_options, folder, entry.labels)
            areas[entry.name] = result.areas
            journal.keep(keys[entry.name], as_json.dump_json(areas[entry.name]))
        rows = ([as_spreadsheet_text(name), *row] for name in areas for row in area_rows(areas[name]))
        write_table(scratch / SCENE_AREAS, ["scene", *AREA_HEADINGS], rows)
    report = out / entries[0].name / REPORT
    return ScenesResult(
        folder=out, report=report, notes=(), model=model, table=out / SCENE_AREAS, areas=areas, accuracy=None
    )


def _describe_scene(model: Path, entry: SceneEntry, imagery: ImageOptions, options: PredictOptions) -> str:
    options = entry.applied_to(options)
    inputs = [model, *entry.images, options.parcels]
    return describe_job(inputs, entry.applied_to(imagery), entry.name, options.for_tiles, options.polygons)


def refuse_finished(entries: Sequence[SceneEntry], out: Path, overwrite: bool) -> None:
    mapped = [entry.name for entry in entries if (out / entry.name / MAP).exists()]
    if mapped and not overwrite:
        raise CropmapError(
            f"{out} already holds maps of {listing(mapped)}. Choose another output, or give `overwrite=True`."
        )


def _predict_scene(
    trained: Trained,
    images: Images | Scene,
    imagery: ImageOptions,
    options: PredictOptions,
    out: Path,
    labels: Sequence[str] = (),
) -> PredictResult:
    """`labels` are files that may lie among the images."""
    runner = trained.runner
    with open_for_one_run(images, imagery, runner, trained.model.imagery.season, labels) as scene:
        pixels_in(options.min_area, scene.grid)
        parcels = None
        if options.parcels is not None:
            parcels = read_parcels(options.parcels, scene.grid, options.parcel_layer, options.encoding)
        inputs = input_files(scene, options.parcels)
        with map_folder(trained, out, options.overwrite, inputs) as scratch:
            resume_tiles(runner, scene, inputs, trained.file_stamps, options.for_tiles, overwrite=options.overwrite)
            return write_map(trained, scene, parcels, options, scratch, out)
