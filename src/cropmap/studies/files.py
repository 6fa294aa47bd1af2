"""A study's table and its split, as files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import shapely

from cropmap.arrays import Array
from cropmap.mapping.areas import as_spreadsheet_text, write_table
from cropmap.mapping.trial import Trial
from cropmap.recipes.study import SplitKind
from cropmap.studies.comparing import FIGURES, VariantResult
from cropmap.tiles.vector_writer import VectorWriter, on_map


def write_results(path: Path, results: Sequence[VariantResult], failures: Mapping[str, str]) -> None:
    def text(value: float | None) -> str:
        return "" if value is None else f"{value:.4f}"

    rows: list[dict[str, object]] = [
        {"variant": as_spreadsheet_text(own.name), "split": own.split, "seeds": len(own.figures[FIGURES[0]])}
        | {
            f"{name}_{what}": text(of(name))
            for name in FIGURES
            for what, of in (("mean", own.mean), ("spread", own.spread))
        }
        | {"p_value": text(own.p_value), "verdict": own.verdict, "seconds": f"{own.seconds:.1f}"}
        | {"parameters": own.parameters, "operations": own.operations}
        | {f"f1_{name}": text(f1) for name, f1 in own.class_f1.items()}
        | {"top_features": as_spreadsheet_text(",".join(top_features(own))), "failure": ""}
        for own in results
    ]
    rows += [
        {"variant": as_spreadsheet_text(name), "failure": as_spreadsheet_text(why)} for name, why in failures.items()
    ]
    write_table(path, list(rows[0]), ([row.get(heading) for heading in rows[0]] for row in rows))


def top_features(result: VariantResult) -> list[str]:
    return sorted(result.importance, key=lambda name: -result.importance[name])[:20]


def write_split(path: Path, trials: Mapping[SplitKind, Trial]) -> None:
    """A layer for each kind: the labels for a split by field, and the tested pixels for a random one."""
    for kind, trial in trials.items():
        samples, grid = trial.samples, trial.scene.grid
        rows = np.unique(samples.fields, return_index=True)[1] if kind == "fields" else np.arange(len(samples))
        points = shapely.points(samples.cols[rows] + 0.5, samples.rows[rows] + 0.5)
        shapes = trial.labels.geometries[samples.fields[rows]] if kind == "fields" else points
        columns = {"class": np.array(trial.names, object)[samples.classes[rows]], "fold": _folds(trial)[rows]}
        writer = VectorWriter(path, kind, grid.crs, "Unknown")
        writer.add(on_map(shapes, grid), columns)
        writer.flush()


def write_chip_split(path: Path, trials: Mapping[SplitKind, Trial], names: Sequence[str]) -> None:
    samples = next(iter(trials.values())).samples
    paths = [as_spreadsheet_text(names[field]) for field in samples.fields]
    write_table(
        path, ["path", *(f"fold_{kind}" for kind in trials)], zip(paths, *map(_folds, trials.values()), strict=True)
    )


def _folds(trial: Trial) -> Array:
    """From 1; 0 for a sample that is never tested."""
    folds = np.zeros(len(trial.samples), np.int32)
    rows, numbers = trial.tested(len(trial.folds))
    folds[rows] = numbers + 1
    return folds
