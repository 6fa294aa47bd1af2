"""`sample`: draw random points to check in the field."""

import os
from pathlib import Path
from typing import Unpack

import numpy as np
import shapely
from pydantic import ValidationError

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.mapping.assessing import MAP_ID, STRATUM, STRATUM_SIZE, WEIGHT
from cropmap.mapping.class_map import ClassMap, open_class_map
from cropmap.tiles.vector_writer import VectorWriter, on_map
from cropmap.validation.areas import allocate, points_for
from cropmap.validation.metrics import Accuracy
from cropmap.workflows.options import SampleOptions, checked_seed, refuse_unknown, running
from cropmap.workflows.results import SampleResult, Stratum
from cropmap.workflows.run_folder import ACCURACY, MAP, SAMPLE_LAYER, Folder, file_in, run_folder

MAX_POINTS = 100_000
_USUAL_MARGIN = 3.0
_GUESSED_ACCURACY = 0.75


def sample(run: str | os.PathLike[str], *, out: Folder, **options: Unpack[SampleOptions]) -> SampleResult:
    """Write a random sample of a run's map, or of any map, stratified by class, to the GeoPackage `out`."""
    refuse_unknown(options, SampleOptions)
    source, path = file_in(run, MAP), Path(out)
    if path.suffix.lower() != ".gpkg":
        raise CropmapError(f"`sample` writes a GeoPackage, so -o must name a .gpkg file, not {path}.")
    with (
        running(options) as runner,
        open_class_map(source, runner, options.get("nodata")) as mapped,
        run_folder(path.parent, options.get("overwrite", False), [source], [path.name]) as scratch,
    ):
        counts, rng = _counts(mapped, source, options), np.random.default_rng(checked_seed(options))
        drawn = np.array(mapped.draw(counts, rng))
        # In random order, the first so many points are a fair sample too, should the survey end early.
        rows, cols, classes = drawn[:, rng.permutation(drawn.shape[1])]
        names = np.array([entry.name for entry in mapped.legend], object)
        columns = {
            "id": np.arange(1, len(rows) + 1),
            "class": np.ma.masked_all(len(rows), object),
            STRATUM: names[classes],
            STRATUM_SIZE: mapped.sizes[classes],
            WEIGHT: mapped.sizes[classes] / counts[classes],
            "map": np.full(len(rows), f"{source.resolve().parent.name}/{source.name}", object),
            MAP_ID: np.full(len(rows), mapped.identity, object),
        }
        writer = VectorWriter(scratch / path.name, SAMPLE_LAYER, mapped.scene.grid.crs, "Point")
        writer.add(on_map(shapely.points(cols + 0.5, rows + 0.5), mapped.scene.grid), columns)
        writer.flush()
    shares = mapped.sizes / mapped.sizes.sum()
    return SampleResult(
        path, tuple(Stratum(names[n], float(shares[n]), int(counts[n])) for n in np.flatnonzero(counts))
    )


def _counts(mapped: ClassMap, source: Path, options: SampleOptions) -> Array:
    count, margin, present = options.get("count"), options.get("precision"), mapped.pixels > 0
    if count is not None and margin is not None:
        raise CropmapError("--count and --precision both set the size of the sample. Give only one.")
    if margin is not None and not 0.2 <= margin <= 25:
        raise CropmapError(f"--precision is in percentage points, from 0.2 to 25, such as 2; not {margin:g}.")
    if count is not None and not 2 * present.sum() <= count <= MAX_POINTS:
        raise CropmapError(f"--count must be from {2 * present.sum()}, two for each class, to {MAX_POINTS:,}.")
    needed = points_for(
        mapped.sizes / mapped.sizes.sum(), _expected_accuracies(mapped, source), (margin or _USUAL_MARGIN) / 100
    )
    counts = np.zeros(len(present), int)
    counts[present] = allocate(count or min(needed, MAX_POINTS), mapped.pixels[present], add_for_rare=count is None)
    return counts


def _expected_accuracies(mapped: ClassMap, source: Path) -> Array:
    """Each class's user's accuracy as the run reported it, though never so high that the sample would be tiny."""
    try:
        classes = Accuracy.model_validate_json(source.with_name(ACCURACY).read_bytes()).classes
    except (OSError, ValidationError):
        classes = []
    known = {entry.name: entry.users_accuracy for entry in classes}
    return np.clip([known.get(entry.name) or _GUESSED_ACCURACY for entry in mapped.legend], 0.5, 0.85)
