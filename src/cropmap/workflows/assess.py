"""`assess`: the accuracy and the true areas of any map."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Unpack, get_args

import numpy as np
import pyogrio
import shapely

from cropmap.arrays import Array
from cropmap.errors import CropmapError, listing
from cropmap.labels.labels import LabelSource, joined
from cropmap.labels.tables import read_legend
from cropmap.labels.vectors import read_shapes
from cropmap.mapping.areas import ClassArea, write_areas
from cropmap.mapping.assessing import Assessment, Design, assess_by_pixels, assess_by_sample, is_our_sample
from cropmap.mapping.class_map import ClassMap, open_class_map
from cropmap.mapping.review import TRAINED_ON
from cropmap.report.page import write_assessment_report
from cropmap.workflows.imagery import input_files, label_files_on
from cropmap.workflows.options import AssessOptions, refuse_unknown, running
from cropmap.workflows.results import AssessResult
from cropmap.workflows.run_folder import ACCURACY, AREAS, MAP, MODEL, REPORT, REVIEW, Folder, file_in, run_folder


def assess(
    run: str | os.PathLike[str], *, labels: LabelSource, out: Folder, **options: Unpack[AssessOptions]
) -> AssessResult:
    """Test a run's map, or any class raster, on reference labels. A random sample also gives the true areas."""
    refuse_unknown(options, AssessOptions)
    source, folder, design = file_in(run, MAP), Path(out), options.get("design")
    if design not in (None, *get_args(Design)):
        raise CropmapError(f"--design must be one of {listing(get_args(Design))}, not '{design}'.")
    if any((folder / name).exists() for name in (MAP, MODEL)):
        raise CropmapError(f"{folder} holds a run, whose report and areas would be replaced. Choose another output.")
    legend = read_legend(Path(own), options.get("encoding")) if (own := options.get("legend")) else None
    with (
        running(options) as runner,
        open_class_map(source, runner, options.get("nodata"), legend) as mapped,
        run_folder(
            out,
            options.get("overwrite", False),
            input_files(mapped.scene, options, source, labels),
            (ACCURACY, AREAS, REPORT),
        ) as scratch,
    ):
        files = label_files_on(mapped.scene, labels, options)
        fields = joined(files)
        if design or any(is_our_sample(file.shapes) for file in files):
            if options.get("where") or (legend and "" in map(legend.of, legend.names)):
                raise CropmapError(
                    "Leaving out points of a random sample would bias it. Drop --where, and the legend's skip."
                )
            if len(files) > 1:
                raise CropmapError("A random sample must be one file. Merge its parts first.")
            assessment = assess_by_sample(mapped, files[0], fields, None if is_our_sample(files[0].shapes) else design)
        else:
            assessment = assess_by_pixels(mapped, fields, _trained_on(mapped, source), runner)
        areas = _areas(mapped, assessment)
        write_areas(areas, scratch / AREAS)
        (scratch / ACCURACY).write_text(assessment.accuracy.model_dump_json(indent=1), "utf-8")
        write_assessment_report(scratch / REPORT, mapped, assessment, areas)
    return AssessResult(
        folder=folder, report=folder / REPORT, notes=tuple(assessment.notes), accuracy=assessment.accuracy, areas=areas
    )


def _trained_on(mapped: ClassMap, source: Path) -> Array:
    review = source.with_name(REVIEW)
    if source.name != MAP or not review.exists() or TRAINED_ON not in pyogrio.list_layers(review)[:, 0]:
        return shapely.points(np.zeros((0, 2)))
    return read_shapes(review, TRAINED_ON).in_pixels(mapped.scene.grid)


def _areas(mapped: ClassMap, assessment: Assessment) -> tuple[ClassArea, ...]:
    """A class that only the reference has was mapped nowhere."""
    areas = []
    for number, entry in enumerate(assessment.accuracy.classes):
        pixels, size = (own[number] if number < len(own) else 0 for own in (mapped.pixels, mapped.sizes))
        area = ClassArea(entry.value, entry.name, int(pixels), float(size) if mapped.scene.grid.crs else None)
        areas.append(replace(area, estimate=assessment.areas[number]) if assessment.areas else area)
    return tuple(areas)
