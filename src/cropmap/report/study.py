"""The report of `study`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cropmap.labels.legend import make_legend
from cropmap.mapping.preview import display_bands
from cropmap.mapping.scoring import describe_split
from cropmap.mapping.trial import Trial
from cropmap.report import charts, pictures
from cropmap.report.page import render
from cropmap.report.signatures import box_plots
from cropmap.scene.grid import Window
from cropmap.studies.comparing import VariantResult
from cropmap.studies.files import top_features
from cropmap.studies.planning import Plan
from cropmap.studies.running import Run

_EXCERPT_SIDE = 192
_PLACES_TRIED = 200


def busiest_excerpt(trial: Trial) -> Window:
    """Around the held-out pixel that has the most classes near it."""
    whole, samples = trial.scene.grid.window, trial.samples[trial.folds[0].held_out]

    def classes_near(sample: int) -> tuple[int, int]:
        apart = np.maximum(np.abs(samples.rows - samples.rows[sample]), np.abs(samples.cols - samples.cols[sample]))
        near = samples[apart < _EXCERPT_SIDE // 2]
        return len(np.unique(near.classes)), len(np.unique(near.fields))

    middle = max(range(0, len(samples), -(-len(samples) // _PLACES_TRIED)), key=classes_near)
    top, left = (
        int(np.clip(axis[middle] - _EXCERPT_SIDE // 2, 0, max(length - _EXCERPT_SIDE, 0)))
        for axis, length in zip((samples.rows, samples.cols), whole.shape, strict=True)
    )
    return Window(top, left, top + _EXCERPT_SIDE, left + _EXCERPT_SIDE).overlap(whole)


def write_study_report(
    path: Path,
    plans: Sequence[Plan],
    runs: Sequence[Sequence[Run]],
    results: Sequence[VariantResult],
    excerpt: Window | None,
    about: Mapping[str, Any],
) -> None:
    """`about` has the study, its effort, the input files, failures, notes and the winner's command."""
    trial, splits = plans[0].trial, []
    legend = [trial.labels.legend[position] for position in trial.trained]
    for kind in dict.fromkeys(plan.split for plan in plans):
        own = [result for result in results if result.split == kind]
        first = next(plan for plan in plans if plan.split == kind)
        percentiles = np.array([np.percentile(result.figures["macro_f1"], [0, 25, 50, 75, 100]) for result in own])
        splits.append((kind, describe_split(first.trial, first.tested_folds), own, box_plots("Macro F1", percentiles)))
    shown = [(plan, own[0]) for plan, own in zip(plans, runs, strict=True) if plan.split == plans[0].split]
    colours = {entry.name: entry.colour for entry in make_legend([plan.name for plan, _ in shown])}
    maps = []
    if excerpt:
        imagery = pictures.stretched(trial.scene.read(excerpt, display_bands(trial.scene.bands)))
        maps = [("The imagery", pictures.plain_picture(imagery))]
        maps += [
            (plan.name, pictures.class_picture(np.array(run.excerpt) + 1, legend)) for plan, run in shown if run.excerpt
        ]
    render(
        path,
        "study.html",
        credits=trial.scene.credits,
        splits=splits,
        colours=colours,
        legend=legend,
        curves=_training_curves(shown, colours),
        maps=maps,
        rankings=[(result.name, top_features(result)) for result in splits[0][2] if result.importance],
        **about,
    )


def _training_curves(shown: Sequence[tuple[Plan, Run]], colours: Mapping[str, str]) -> list[charts.Chart]:
    along, plots = np.linspace(0, 100, 41), []
    for title in ("Training loss", "Training accuracy"):
        series = [
            charts.Series(
                plan.name, colours[plan.name], np.interp(along, 100 * np.divide(own.x, own.x[-1]), own.y).tolist()
            )
            for plan, run in shown
            for own in run.curves
            if own.y_title == title
        ]
        plots += [charts.line_chart(along.tolist(), series, "Training done, %", title, width=440)] if series else []
    return plots
