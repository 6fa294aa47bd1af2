"""The report of `select`."""

from collections.abc import Sequence
from pathlib import Path

from cropmap.report import charts
from cropmap.report.rendering import render
from cropmap.scene.scene import Scene
from cropmap.studies.selectors import SelectorResult
from cropmap.validation.folds import Split

_SELECTORS = {
    "rf-rfe": ("Recursive elimination", "#d65430"),
    "oob": ("Out-of-bag permutation", "#3b7dd8"),
    "cfs": ("Correlation-based", "#35a853"),
    "mi": ("Mutual information", "#9460c4"),
}


def write_selection_report(
    path: Path, scene: Scene, results: Sequence[SelectorResult], split: Split, notes: Sequence[str]
) -> None:
    series = [charts.Series(*_SELECTORS[result.name], result.kappas) for result in results]
    sizes = range(1, len(results[0].kappas) + 1)
    chart = charts.line_chart(sizes, series, "Features kept", "Kappa", [results[0].count]) if len(sizes) > 1 else None
    render(
        path,
        "selection.html",
        files=[raster.name for raster in scene.rasters],
        credits=scene.credits,
        results=list(zip(results, series, strict=True)),
        curves=chart,
        split=split,
        notes=notes,
    )
