"""The report on chips, with the evaluation of the RSMPA-DLFCC paper."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cropmap.arrays import Array
from cropmap.mapping.model import Manifest
from cropmap.mapping.scoring import Tested
from cropmap.report import charts
from cropmap.report.page import render, tuning_content

_ALONG = np.linspace(0, 1, 201)


def write_chip_report(
    path: Path,
    manifest: Manifest,
    folders: Sequence[str],
    tested: Tested | None,
    on_training: Tested | None,
    counts: Mapping[str, int] | None,
    notes: Sequence[str],
) -> None:
    parts = {"Test chips": tested, "Training chips": on_training}
    render(
        path,
        "chips.html",
        manifest=manifest,
        files=folders,
        credits=[],
        colours={entry.name: entry.colour for entry in manifest.legend},
        counts=counts,
        evaluations=[(title, own.accuracy, _curves(manifest, own)) for title, own in parts.items() if own],
        tuning=tuning_content(manifest.evidence.tuning) if counts is None else [],
        notes=notes,
    )


def ranking_curves(is_class: Array, probabilities: Array) -> tuple[Array, Array, float, float]:
    """Precision by recall and the true by the false positive rate, with the areas under them."""
    from sklearn import metrics

    precision, recall, _ = metrics.precision_recall_curve(is_class, probabilities)
    false, true, _ = metrics.roc_curve(is_class, probabilities)
    return (
        np.interp(_ALONG, recall[::-1], precision[::-1]),
        np.interp(_ALONG, false, true),
        float(metrics.average_precision_score(is_class, probabilities)),
        float(metrics.auc(false, true)),
    )


def _curves(manifest: Manifest, tested: Tested) -> dict[str, Any] | None:
    classes = [
        (manifest.legend[position], ranking_curves(is_class, own))
        for position, own in zip(manifest.trained, tested.probabilities, strict=True)
        if 0 < (is_class := tested.reference.classes == position).sum() < len(own)
    ]
    if not classes:
        return None
    plots = [
        charts.line_chart(
            _ALONG.tolist(),
            [charts.Series(c.name, c.colour, np.ravel(found[kind]).tolist()) for c, found in classes],
            *titles,
            width=440,
        )
        for kind, titles in enumerate([("Recall", "Precision"), ("False positive rate", "True positive rate")])
    ]
    return {"plots": plots, "areas": {entry.name: found[2:] for entry, found in classes}}
