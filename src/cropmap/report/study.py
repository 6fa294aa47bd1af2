"""The report of `study`."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cropmap.labels.legend import make_legend
from cropmap.report import charts, pictures
from cropmap.report.rendering import colours_by_name, render
from cropmap.report.signatures import box_plots
from cropmap.scene.display import display_bands, stretched
from cropmap.scene.grid import Window
from cropmap.studies.comparing import VariantResult
from cropmap.studies.planning import Plan
from cropmap.studies.running import Run
from cropmap.training.dataset import Dataset
from cropmap.training.split_wording import describe_split

_EXCERPT_SIDE = 192
_PLACES_TRIED = 200


def busiest_excerpt(dataset: Dataset) -> Window:
    """Around the held-out pixel that has the most classes near it."""
    whole = dataset.scene.grid.window
    samples = dataset.samples[dataset.folds[0].held_out]
    half = _EXCERPT_SIDE // 2

    def classes_and_fields_near(sample: int) -> tuple[int, int]:
        apart = np.maximum(np.abs(samples.rows - samples.rows[sample]), np.abs(samples.cols - samples.cols[sample]))
        near = samples[apart < half]
        return len(np.unique(near.classes)), len(np.unique(near.fields))

    middle = max(range(0, len(samples), math.ceil(len(samples) / _PLACES_TRIED)), key=classes_and_fields_near)
    top = max(min(int(samples.rows[middle]) - half, whole.bottom - _EXCERPT_SIDE), 0)
    left = max(min(int(samples.cols[middle]) - half, whole.right - _EXCERPT_SIDE), 0)
    return Window(top, left, top + _EXCERPT_SIDE, left + _EXCERPT_SIDE).overlap(whole)


def write_study_report(
    path: Path,
    plans: Sequence[Plan],
    runs: Sequence[Sequence[Run]],
    results: Sequence[VariantResult],
    excerpt: Window | None,
    **about: Any,
) -> None:
    """`about` has the study, its effort, the input files, failures, notes and the winner's command."""
    dataset = plans[0].dataset
    legend = tuple(dataset.labels.legend[position] for position in dataset.legend_positions)
    splits = []
    for kind in dict.fromkeys(plan.split for plan in plans):
        of_kind = [result for result in results if result.split == kind]
        first = next(plan for plan in plans if plan.split == kind)
        percentiles = np.array([np.percentile(result.figures["macro_f1"], [0, 25, 50, 75, 100]) for result in of_kind])
        validation = describe_split(first.dataset, first.tested_folds)
        splits.append((kind, validation, of_kind, box_plots("Macro F1", percentiles)))
    shown_split = plans[0].split
    first_runs = {plan.name: by_seed[0] for plan, by_seed in zip(plans, runs, strict=True) if plan.split == shown_split}
    colours = colours_by_name(make_legend(list(first_runs)))
    maps = []
    if excerpt:
        imagery = stretched(dataset.scene.read(excerpt, display_bands(dataset.scene.bands)))
        maps.append(("The imagery", pictures.plain_picture(imagery)))
        for name, run in first_runs.items():
            maps.append((name, pictures.class_picture(np.array(run.excerpt), legend)))
    ranked = [result for result in results if result.split == shown_split and result.importance]
    render(
        path,
        "study.html",
        credits=dataset.scene.credits,
        splits=splits,
        colours=colours,
        legend=legend,
        curves=_training_curves(first_runs, colours),
        maps=maps,
        rankings=[(result.name, result.top_features) for result in ranked],
        **about,
    )


def _training_curves(runs: Mapping[str, Run], colours: Mapping[str, str]) -> list[charts.Chart]:
    along = np.linspace(0, 100, 41)
    plots = []
    for title in ("Training loss", "Training accuracy"):
        series = []
        for name, run in runs.items():
            for curve in run.curves:
                if curve.y_title == title:
                    percent_done = 100 * np.divide(curve.x, curve.x[-1])
                    series.append(charts.Series(name, colours[name], np.interp(along, percent_done, curve.y).tolist()))
        if series:
            plots.append(charts.line_chart(along.tolist(), series, "Training done, %", title, width=charts.HALF_WIDTH))
    return plots
