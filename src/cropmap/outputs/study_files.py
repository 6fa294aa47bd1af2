"""A study's table and its split, as files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import shapely

from cropmap.arrays import Array
from cropmap.outputs.review import write_layer
from cropmap.outputs.tables import as_spreadsheet_text, write_table
from cropmap.recipes.study import SplitKind
from cropmap.studies.comparing import FIGURES, VariantResult
from cropmap.training.dataset import Dataset


def write_results(path: Path, results: Sequence[VariantResult], failures: Mapping[str, str]) -> None:
    rows = [_row(result) for result in results]
    for name, reason in failures.items():
        rows.append({"variant": as_spreadsheet_text(name), "failure": as_spreadsheet_text(reason)})
    headings = list(rows[0])
    write_table(path, headings, ([row.get(heading) for heading in headings] for row in rows))


def write_split(path: Path, datasets: Mapping[SplitKind, Dataset]) -> None:
    """A layer for each kind: the labels for a split by field, and the tested pixels for a random one."""
    for kind, dataset in datasets.items():
        samples = dataset.samples
        if kind == "fields":
            fields, rows = np.unique(samples.fields, return_index=True)
            shapes = dataset.labels.geometries[fields]
        else:
            rows = np.arange(len(samples))
            shapes = shapely.points(samples.cols + 0.5, samples.rows + 0.5)
        names = np.array(dataset.class_names, object)
        columns = {"class": names[samples.classes[rows]], "fold": _fold_column(dataset)[rows]}
        write_layer(path, kind, dataset.scene.grid, shapes, columns)


def write_chip_split(path: Path, datasets: Mapping[SplitKind, Dataset], names: Sequence[str]) -> None:
    samples = next(iter(datasets.values())).samples
    columns = {"path": np.array([as_spreadsheet_text(names[field]) for field in samples.fields], object)}
    columns |= {f"fold_{kind}": _fold_column(dataset) for kind, dataset in datasets.items()}
    write_table(path, list(columns), zip(*columns.values(), strict=True))


def _row(result: VariantResult) -> dict[str, object]:
    row: dict[str, object] = {
        "variant": as_spreadsheet_text(result.name),
        "split": result.split,
        "seeds": len(result.figures["macro_f1"]),
    }
    for figure in FIGURES:
        row[f"{figure}_mean"] = _rounded(result.mean(figure))
        row[f"{figure}_spread"] = _rounded(result.spread(figure))
    row |= {
        "p_value": _rounded(result.p_value),
        "verdict": result.verdict,
        "seconds": f"{result.seconds:.1f}",
        "parameters": result.parameters,
        "operations": result.operations,
    }
    row |= {f"f1_{name}": _rounded(f1) for name, f1 in result.class_f1.items()}
    return row | {"top_features": as_spreadsheet_text(",".join(result.top_features)), "failure": ""}


def _rounded(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}"


def _fold_column(dataset: Dataset) -> Array:
    """In these files the folds count from 1, and 0 marks a sample that is never tested."""
    column = np.zeros(len(dataset.samples), np.int32)
    rows, fold_of_row = dataset.held_out(len(dataset.folds))
    column[rows] = fold_of_row + 1
    return column
