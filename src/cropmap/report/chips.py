"""The report on chips, with the evaluation of the RSMPA-DLFCC paper."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cropmap.arrays import Array
from cropmap.model.evidence import Evidence
from cropmap.model.model import Model
from cropmap.report import charts
from cropmap.report.rendering import colours_by_name, render
from cropmap.validation.scoring import Evaluation

_ALONG = np.linspace(0, 1, 201)


def write_chip_report(
    path: Path,
    model: Model,
    evidence: Evidence,
    *,
    folder_name: str,
    evaluations: Mapping[str, Evaluation],
    notes: Sequence[str],
    counts: Mapping[str, int] | None = None,
) -> None:
    """`evaluations` are by title. `counts` are those of each class, where the chips were classified and not learnt."""
    render(
        path,
        "chips.html",
        model=model,
        evidence=evidence,
        files=[folder_name],
        credits=[],
        colours=colours_by_name(model.legend),
        counts=counts,
        evaluations=[(title, tested.accuracy, _curves(model, tested)) for title, tested in evaluations.items()],
        tuning=charts.captioned_charts(evidence.tuning) if counts is None else [],
        notes=notes,
    )


def ranking_curves(is_class: Array, probabilities: Array) -> tuple[Array, Array, float, float]:
    """Precision by recall and the true by the false positive rate, with the areas under them."""
    from sklearn import metrics

    precision, recall, _ = metrics.precision_recall_curve(is_class, probabilities)
    false_rates, true_rates, _ = metrics.roc_curve(is_class, probabilities)
    return (
        np.interp(_ALONG, recall[::-1], precision[::-1]),
        np.interp(_ALONG, false_rates, true_rates),
        float(metrics.average_precision_score(is_class, probabilities)),
        float(metrics.auc(false_rates, true_rates)),
    )


def _curves(model: Model, evaluation: Evaluation) -> dict[str, Any] | None:
    precision_series = []
    rate_series = []
    areas = {}
    for position, probabilities in zip(model.legend_positions, evaluation.probabilities, strict=True):
        is_class = evaluation.reference.classes == position
        if is_class.all() or not is_class.any():
            continue
        map_class = model.legend[position]
        precisions, true_rates, average_precision, area_under_rates = ranking_curves(is_class, probabilities)
        precision_series.append(charts.Series(map_class.name, map_class.colour, precisions.tolist()))
        rate_series.append(charts.Series(map_class.name, map_class.colour, true_rates.tolist()))
        areas[map_class.name] = average_precision, area_under_rates
    if not areas:
        return None
    along = _ALONG.tolist()
    plots = [
        charts.line_chart(along, precision_series, "Recall", "Precision", width=charts.HALF_WIDTH),
        charts.line_chart(along, rate_series, "False positive rate", "True positive rate", width=charts.HALF_WIDTH),
    ]
    return {"plots": plots, "areas": areas}
