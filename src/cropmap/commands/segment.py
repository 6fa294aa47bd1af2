"""`segment`: divide an image into objects."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cropmap.arrays import Array
from cropmap.commands.resuming import resume_tiles
from cropmap.errors import CropmapError, keyword_listing
from cropmap.labels.labels import Labels, LabelSource, read_labels
from cropmap.labels.options import LabelOptions, LegendSource
from cropmap.labels.vectors import ShapeSource
from cropmap.library.opening import input_files, open_for_one_run
from cropmap.library.results import Level, SegmentResult
from cropmap.library.running import RunOptions
from cropmap.model.scales import ChosenScale, levels_of
from cropmap.objects.exporting import write_ids, write_outlines
from cropmap.objects.feature_set import choose_object_features
from cropmap.objects.hierarchy import Segments
from cropmap.outputs.folder import OBJECTS, REPORT, SEGMENTS, Folder, run_folder
from cropmap.outputs.outlines import ALL_OBJECT_FEATURES, LAYER
from cropmap.parameters import public
from cropmap.recipes.loading import MethodOptions, load_single
from cropmap.recipes.recipe import Recipe
from cropmap.report.objects import write_segment_report
from cropmap.scene.finding import Images
from cropmap.scene.options import ImageOptions
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Progress, Runner
from cropmap.tiles.vector_writer import Columns
from cropmap.training.dataset import Dataset
from cropmap.training.lessons import FINAL, prepare_lessons

_METHOD = "obia-rf"


@public(labels="Known classes, by which the scale is chosen.")
def segment(
    images: Images | Scene,
    *,
    out: Folder,
    labels: LabelSource | None = None,
    bands: str | Sequence[str] | None = None,
    sensor: str | None = None,
    scale: float | None = None,
    offset: float | None = None,
    dem: Images | None = None,
    dates: str | None = None,
    composite: str | None = None,
    boundary: ShapeSource | None = None,
    class_field: str | None = None,
    group_field: str | None = None,
    layer: str | None = None,
    where: str | None = None,
    shrink: float | None = None,
    legend: LegendSource | None = None,
    encoding: str | None = None,
    features: str | Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    quick: bool = False,
    segment_scale: float | str | Sequence[float] | None = None,
    object_size: int | None = None,
    polygons: bool = False,
    workers: int | None = None,
    memory: float | str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    scheduler: Any = None,
) -> SegmentResult:
    """Write the objects to `out`. Without a scale or an object size the scale is chosen, by the labels if given."""
    keywords = locals()
    imagery = ImageOptions.among(keywords)
    reading = LabelOptions.among(keywords)
    folder = Path(out)
    recipe = load_single(_METHOD, MethodOptions.among(keywords))
    (member,) = recipe.members
    segmentation = member.segmentation
    if labels is None and reading.given:
        raise CropmapError(f"{keyword_listing(reading.given)} has no use without `labels=`.")
    if labels is not None and (segmentation.object_size or len(segmentation.scale) == 1):
        raise CropmapError("`labels=` chooses among scales, but only one size was given. Leave out one of the two.")
    with (
        RunOptions.among(keywords).running() as runner,
        open_for_one_run(images, imagery, runner, labels=[labels]) as scene,
    ):
        measures, feature_notes = choose_object_features(scene, member.features if features else [ALL_OBJECT_FEATURES])
        notes = [*scene.notes, *(feature_notes if polygons else ())]
        inputs = input_files(scene, labels, legend)
        with run_folder(
            out, runner, overwrite=overwrite, inputs=inputs, replaced=(SEGMENTS, OBJECTS, REPORT)
        ) as scratch:
            resume_tiles(runner, scene, inputs, recipe, reading, overwrite=overwrite)
            levels = levels_of(scene, segmentation, runner)
            if labels is None:
                chosen = ChosenScale.among(levels, levels.best_without_labels)
            else:
                chosen = _choose_by_labels(scene, read_labels(labels, scene, reading), recipe, runner)
            are_nested = bool(segmentation.scale) and labels is None
            written = [segments for segments in levels.segments if are_nested or segments.scale == chosen.scale]
            write_ids(scratch / SEGMENTS, written, runner)
            if polygons:
                for level, segments in enumerate(written):
                    layer = f"scale_{segments.scale:g}" if len(written) > 1 else LAYER
                    write_outlines(
                        scratch / OBJECTS, layer, scene, segments, measures, _parents(written, level), runner
                    )
            write_segment_report(scratch / REPORT, scene, chosen, levels.segments, written, notes)
    return SegmentResult(
        folder=folder,
        report=folder / REPORT,
        notes=tuple(notes),
        segments=folder / SEGMENTS,
        objects=folder / OBJECTS if polygons else None,
        levels=tuple(Level(segments.scale, segments.count, segments.mean_size) for segments in written),
    )


def _choose_by_labels(scene: Scene, labels: Labels, recipe: Recipe, runner: Runner) -> ChosenScale:
    dataset = Dataset.build(scene, labels, recipe.members, runner, folds=recipe.folds)
    if not dataset.split:
        raise CropmapError(
            f"{labels.name} cannot choose a scale: that takes at least two classes with two separate fields each. "
            "Label more fields, or leave out `labels=`."
        )
    (lesson,) = prepare_lessons(dataset, recipe.members[0], [FINAL], runner)
    assert lesson.scale
    return lesson.scale


def _parents(levels: list[Segments], level: int) -> Callable[[Array], Columns]:
    """Gives the column that names each object's parent in the next level, if there is one."""
    if level + 1 == len(levels):
        return lambda _: {}
    parents = levels[level].ids_in(levels[level + 1])
    return lambda ids: {"parent": parents[ids].astype(np.int64)}
