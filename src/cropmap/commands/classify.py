"""`classify`: the main job."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cropmap.commands.predict import PredictOptions, predict_scenes, refuse_finished
from cropmap.commands.scenes_file import read_scenes
from cropmap.commands.train import train_on_scenes
from cropmap.errors import CropmapError
from cropmap.labels.labels import LabelSource, read_labels
from cropmap.labels.options import LegendSource
from cropmap.labels.vectors import ShapeSource
from cropmap.library.fitting import FitOptions, fit_on
from cropmap.library.opening import input_files, open_for_one_run
from cropmap.library.results import ClassifyResult, ScenesResult
from cropmap.library.running import RunOptions
from cropmap.library.saving import MapOptions, write_map
from cropmap.outputs.folder import MODEL, Folder, run_folder
from cropmap.outputs.sieve import pixels_in
from cropmap.parameters import public
from cropmap.recipes.loading import AUTO, Method, load_recipe
from cropmap.scene.finding import Images
from cropmap.scene.options import ImageOptions
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Progress


@public()
def classify(
    images: Images | Scene = (),
    *,
    out: Folder,
    labels: LabelSource | None = None,
    method: Method = AUTO,
    bands: str | Sequence[str] | None = None,
    sensor: str | None = None,
    scale: float | None = None,
    offset: float | None = None,
    dem: Images | None = None,
    dates: str | None = None,
    composite: str | None = None,
    boundary: ShapeSource | None = None,
    scenes: str | os.PathLike[str] | None = None,
    class_field: str | None = None,
    group_field: str | None = None,
    layer: str | None = None,
    where: str | None = None,
    shrink: float | None = None,
    legend: LegendSource | None = None,
    encoding: str | None = None,
    test_labels: LabelSource | None = None,
    test_layer: str | None = None,
    features: str | Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    quick: bool = False,
    segment_scale: float | str | Sequence[float] | None = None,
    object_size: int | None = None,
    seed: int = 0,
    parcels: ShapeSource | None = None,
    parcel_layer: str | None = None,
    polygons: bool = False,
    min_area: float | str | None = None,
    workers: int | None = None,
    memory: float | str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    device: str | None = None,
    scheduler: Any = None,
) -> ClassifyResult | ScenesResult:
    """Train on the labelled fields, measure the accuracy, map the images and write everything to `out`."""
    keywords = locals()
    imagery = ImageOptions.among(keywords)
    fitting = FitOptions.among(keywords)
    folder = Path(out)
    if scenes is not None:
        entries = read_scenes(scenes, images, labels)
        refuse_finished(entries, folder, overwrite)
        with RunOptions.among(keywords).running() as runner:
            training = train_on_scenes(entries, imagery, fitting, folder, overwrite, runner)
            maps = predict_scenes(folder / MODEL, entries, imagery, PredictOptions.among(keywords), folder, runner)
        return replace(maps, report=training.report, notes=training.notes, accuracy=training.accuracy)
    if labels is None:
        raise CropmapError(
            "`classify` needs the known fields. Give them with `labels=`, or name several scenes with `scenes=`."
        )
    recipe = load_recipe(fitting.method, fitting)
    with (
        RunOptions.among(keywords).running() as runner,
        open_for_one_run(images, imagery, runner, labels=[labels, test_labels]) as scene,
    ):
        known = read_labels(labels, scene, fitting)
        # Checked now, and not after minutes of training.
        pixels_in(min_area, scene.grid)
        inputs = input_files(scene, labels, *fitting.sources)
        with run_folder(folder, runner, overwrite=overwrite, inputs=inputs) as scratch:
            trained = fit_on(scene, known, recipe, fitting, runner, validate=True)
            result = write_map(trained, scene, trained.parcels_on(scene), MapOptions.among(keywords), scratch, folder)
    assert isinstance(result, ClassifyResult)
    return result
