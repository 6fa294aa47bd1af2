"""`assess`: the accuracy and the true areas of any map."""

import os
from pathlib import Path
from typing import get_args

import numpy as np
import pyogrio
import shapely

from cropmap.arrays import Array
from cropmap.assessment.assessing import Assessment, assess_by_pixels
from cropmap.assessment.class_map import ClassMap, open_class_map
from cropmap.assessment.random_sample import Design, assess_by_sample, is_our_sample
from cropmap.errors import CropmapError, listing
from cropmap.labels.labels import LabelFile, LabelSource, joined, read_label_files
from cropmap.labels.options import LabelOptions, LegendSource
from cropmap.labels.tables import read_legend
from cropmap.labels.vectors import read_shapes
from cropmap.library.opening import input_files
from cropmap.library.results import AssessResult
from cropmap.library.running import RunOptions
from cropmap.outputs.folder import ACCURACY, AREAS, MAP, MODEL, REPORT, REVIEW, Folder, file_in, run_folder
from cropmap.outputs.review import TRAINED_ON
from cropmap.outputs.tables import write_accuracy, write_areas
from cropmap.parameters import public
from cropmap.report.page import write_assessment_report
from cropmap.tiles.runner import Progress


@public(labels="The reference: a filled-in sample, or labels of any kind.")
def assess(
    run: str | os.PathLike[str],
    *,
    labels: LabelSource,
    out: Folder,
    design: Design | None = None,
    nodata: float | str | None = None,
    class_field: str | None = None,
    group_field: str | None = None,
    layer: str | None = None,
    where: str | None = None,
    shrink: float | None = None,
    legend: LegendSource | None = None,
    encoding: str | None = None,
    workers: int | None = None,
    memory: float | str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> AssessResult:
    """Test a run's map, or any class raster, on reference labels. A random sample also gives the true areas."""
    reading = LabelOptions.among(locals())
    runner = RunOptions.among(locals()).runner()
    source = file_in(run, MAP)
    folder = Path(out)
    if design not in (None, *get_args(Design)):
        raise CropmapError(f"`design=` must be one of {listing(get_args(Design))}, not '{design}'.")
    if any((folder / name).exists() for name in (MAP, MODEL)):
        raise CropmapError(f"{folder} holds a run, whose report and areas would be replaced. Choose another output.")
    with open_class_map(source, runner, nodata, read_legend(legend, encoding) if legend else None) as mapped:
        inputs = input_files(mapped.scene, source, labels, legend)
        with run_folder(out, runner, overwrite=overwrite, inputs=inputs, replaced=(ACCURACY, AREAS, REPORT)) as scratch:
            files = read_label_files(labels, mapped.scene.grid, mapped.scene.frames, reading)
            if design or any(is_our_sample(file.shapes) for file in files):
                assessment = _assess_sample(mapped, files, design, is_filtered=bool(where))
            else:
                assessment = assess_by_pixels(mapped, joined(files), _trained_on(mapped, source), runner)
            write_areas(scratch / AREAS, assessment.areas)
            write_accuracy(scratch / ACCURACY, assessment.accuracy)
            write_assessment_report(scratch / REPORT, mapped, assessment)
    return AssessResult(
        folder=folder,
        report=folder / REPORT,
        notes=tuple(assessment.notes),
        accuracy=assessment.accuracy,
        areas=assessment.areas,
    )


def _assess_sample(mapped: ClassMap, files: list[LabelFile], design: Design | None, is_filtered: bool) -> Assessment:
    file, *other_files = files
    skips_a_class = any(not file.renaming.of(name) for name in file.renaming.names)
    if is_filtered or skips_a_class:
        raise CropmapError("Leaving out points of a random sample would bias it. Drop `where=`, and the legend's skip.")
    if other_files:
        raise CropmapError("A random sample must be one file. Merge its parts first.")
    return assess_by_sample(mapped, file, joined(files), None if is_our_sample(file.shapes) else design)


def _trained_on(mapped: ClassMap, source: Path) -> Array:
    """A point in each label that the map was made from, where its run has kept them."""
    review = source.with_name(REVIEW)
    if source.name != MAP or not review.exists() or TRAINED_ON not in pyogrio.list_layers(review)[:, 0]:
        return shapely.points(np.zeros((0, 2)))
    return read_shapes(review, TRAINED_ON).in_pixels(mapped.scene.grid)
