"""`segment`: divide an image into objects."""

from collections.abc import Callable
from pathlib import Path
from typing import Unpack

import numpy as np

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.labels.labels import LabelOptions, LabelSource
from cropmap.mapping.model import Objects
from cropmap.mapping.trial import Trial
from cropmap.mapping.units import Store, describe_objects
from cropmap.objects.exporting import write_ids, write_outlines
from cropmap.objects.feature_set import choose_object_features
from cropmap.objects.hierarchy import Segments
from cropmap.objects.levels import Levels, segment_scene
from cropmap.recipes.loading import RecipeOptions, load_recipe
from cropmap.recipes.recipe import Recipe
from cropmap.report.page import write_segment_report
from cropmap.scene.finding import Images
from cropmap.scene.opening import SceneOptions
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.tiles.vector_writer import Columns
from cropmap.workflows.imagery import input_files, labels_on, open_images
from cropmap.workflows.options import SegmentOptions, pick, refuse_unknown, running
from cropmap.workflows.results import Level, SegmentResult
from cropmap.workflows.resuming import describe_inputs, resumable
from cropmap.workflows.run_folder import OBJECTS, REPORT, SEGMENTS, Folder, run_folder

_METHOD = "obia-rf"
_ALL_FEATURES = "S8"


def segment(
    images: Images, *, out: Folder, labels: LabelSource | None = None, **options: Unpack[SegmentOptions]
) -> SegmentResult:
    """Write the objects to `out`. Without a scale or an object size the scale is chosen, by the labels if given."""
    refuse_unknown(options, SegmentOptions)
    folder, overwrite = Path(out), options.get("overwrite", False)
    recipe = load_recipe(_METHOD, **pick(options, RecipeOptions))
    if labels is None and (idle := pick(options, LabelOptions)):
        raise CropmapError(f"--{next(iter(idle)).replace('_', '-')} has no use without --labels.")
    if labels is not None and (recipe.segmentation.object_size or len(recipe.segmentation.scale) == 1):
        raise CropmapError("--labels chooses among scales, but only one size was given. Leave out one of the two.")
    with running(options) as runner, open_images(images, options, labels=labels) as scene:
        features, notes = choose_object_features(scene, recipe.features if options.get("features") else [_ALL_FEATURES])
        notes = [*scene.notes, *(notes if options.get("polygons") else [])]
        inputs = input_files(scene, options, labels)
        same = describe_inputs(
            inputs, scene.fingerprint, scene.grid, recipe, pick(options, SceneOptions), pick(options, LabelOptions)
        )
        with (
            run_folder(out, overwrite, inputs, (SEGMENTS, OBJECTS, REPORT)) as scratch,
            resumable(folder, "segment", same, overwrite, runner),
        ):
            levels, objects = _segment(scene, recipe, labels, pick(options, LabelOptions), scratch, runner)
            nested = bool(recipe.segmentation.scale) and labels is None
            written = [segments for segments in levels.segments if nested or segments.scale == objects.scale]
            write_ids(scratch / SEGMENTS, written, runner)
            for number, segments in enumerate(written if options.get("polygons") else []):
                layer = f"scale_{segments.scale:g}" if len(written) > 1 else "objects"
                write_outlines(scratch / OBJECTS, layer, scene, segments, features, _parents(written, number), runner)
            write_segment_report(scratch / REPORT, scene, objects, levels.segments, written, notes)
    return SegmentResult(
        folder=folder,
        report=folder / REPORT,
        notes=tuple(notes),
        segments=folder / SEGMENTS,
        objects=folder / OBJECTS if options.get("polygons") else None,
        levels=tuple(Level(segments.scale, segments.count, segments.mean_size) for segments in written),
    )


def _segment(
    scene: Scene, recipe: Recipe, source: LabelSource | None, options: LabelOptions, scratch: Path, runner: Runner
) -> tuple[Levels, Objects]:
    if source is None:
        levels = segment_scene(scene, recipe.segmentation, scratch, runner)
        return levels, describe_objects(levels, levels.best_without_labels)
    labels = labels_on(scene, source, options)
    trial = Trial.draw(scene, labels, (recipe.samples_per_class, 1), 0, runner).divided(recipe.folds, 0, runner)
    if not trial.split:
        raise CropmapError(
            f"{labels.name} cannot choose a scale: that takes at least two classes with two separate fields each. "
            "Label more fields, or leave out --labels."
        )
    features, _ = choose_object_features(scene, recipe.features)
    units = Store(scratch, runner).prepare(trial, recipe, features)
    assert units.levels
    assert units.objects
    return units.levels, units.objects


def _parents(levels: list[Segments], number: int) -> Callable[[Array], Columns]:
    if number + 1 == len(levels):
        return lambda _: {}
    parents = levels[number].ids_in(levels[number + 1])
    return lambda ids: {"parent": parents[ids].astype(np.int64)}
