"""`train`: fit a model and measure its accuracy."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from cropmap.commands.chips import train_on_chips
from cropmap.commands.scenes_file import BY_SCENE, SceneEntry, read_scenes
from cropmap.errors import CropmapError, keyword_listing
from cropmap.labels.labels import LabelSource, read_label_files, read_labels
from cropmap.labels.options import LegendSource
from cropmap.labels.vectors import ShapeSource
from cropmap.library.fitting import FitOptions, fit_on
from cropmap.library.opening import input_files, open_for_one_run
from cropmap.library.results import TrainResult
from cropmap.library.running import RunOptions
from cropmap.library.saving import write_training
from cropmap.model.file import require_savable
from cropmap.outputs.folder import Folder, run_folder
from cropmap.parameters import public
from cropmap.recipes.loading import AUTO, Method, load_recipe
from cropmap.recipes.recipe import Recipe
from cropmap.scene.finding import Images
from cropmap.scene.options import ImageOptions
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Progress, Runner
from cropmap.training.sites import join_labels, lay_out, naming


@public(
    images="The scene's images; or, without labels, a folder with a subfolder of chips for each class.",
    method="One of `cropmap methods`, or your own recipe.",
)
def train(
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
    workers: int | None = None,
    memory: float | str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    device: str | None = None,
    scheduler: Any = None,
) -> TrainResult:
    """Fit a model to the labelled fields or to a folder of chips, and write it to `out` with its accuracy."""
    keywords = locals()
    imagery = ImageOptions.among(keywords)
    fitting = FitOptions.among(keywords)
    folder = Path(out)
    with RunOptions.among(keywords).running() as runner:
        if scenes is not None:
            return train_on_scenes(read_scenes(scenes, images, labels), imagery, fitting, folder, overwrite, runner)
        if labels is None:
            return train_on_chips(images, imagery, fitting, folder, overwrite, runner)
        recipe = _savable_recipe(fitting)
        with open_for_one_run(images, imagery, runner, labels=[labels, test_labels]) as scene:
            known = read_labels(labels, scene, fitting)
            inputs = input_files(scene, labels, *fitting.sources)
            with run_folder(folder, runner, overwrite=overwrite, inputs=inputs) as scratch:
                return write_training(fit_on(scene, known, recipe, fitting, runner, validate=True), scratch, folder)


def train_on_scenes(
    entries: Sequence[SceneEntry],
    imagery: ImageOptions,
    fitting: FitOptions,
    out: Path,
    overwrite: bool,
    runner: Runner,
) -> TrainResult:
    """One model for all the scenes that have labels."""
    recipe = _savable_recipe(fitting)
    of_one_scene = [keyword for keyword in ("test_labels", "parcels") if keyword in fitting.given]
    if of_one_scene:
        raise CropmapError(
            f"{keyword_listing(of_one_scene)} belongs to one scene. With `scenes=`, give each its parcels in the file, "
            f'and hold out whole scenes with `group_field="{BY_SCENE}"`.'
        )
    entries = [entry for entry in entries if entry.labels]
    if not entries:
        raise CropmapError('No scene has labels. Give at least one a line such as labels = "fields.gpkg".')
    group_by_site = fitting.group_field == BY_SCENE
    reading = replace(fitting, group_field=None) if group_by_site else fitting
    with ExitStack() as stack:
        opened: dict[str, Scene] = {}
        inputs = list(fitting.sources)
        for entry in entries:
            options = entry.applied_to(imagery)
            season = opened[entries[0].name].season if opened else None
            with naming(entry.name):
                scene = stack.enter_context(open_for_one_run(entry.images, options, runner, season, entry.labels))
            opened[entry.name] = scene
            inputs += input_files(scene, entry.labels, entry.parcels)
        whole, sites = lay_out(opened)
        files_by_site = []
        for entry, site in zip(entries, sites, strict=True):
            with naming(entry.name):
                grid, frames = site.scene.grid, site.scene.frames
                files_by_site.append(read_label_files(entry.labels, grid, frames, entry.applied_to(reading)))
        known = join_labels(whole, sites, files_by_site, group_by_site)
        with run_folder(out, runner, overwrite=overwrite, inputs=inputs) as scratch:
            trained = fit_on(whole, known, recipe, fitting, runner, sites=sites, validate=True)
            return write_training(trained, scratch, out)


def _savable_recipe(fitting: FitOptions) -> Recipe:
    recipe = load_recipe(fitting.method, fitting)
    require_savable(recipe)
    return recipe
