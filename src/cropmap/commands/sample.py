"""`sample`: draw random points to check in the field."""

import os
from pathlib import Path

import numpy as np
import shapely
from pydantic import ValidationError

from cropmap.arrays import Array
from cropmap.assessment.class_map import ClassMap, open_class_map
from cropmap.assessment.random_sample import MAP_ID, STRATUM, STRATUM_SIZE, WEIGHT
from cropmap.errors import CropmapError
from cropmap.library.results import SampleResult, Stratum
from cropmap.library.running import RunOptions
from cropmap.options import checked_seed
from cropmap.outputs.folder import ACCURACY, MAP, SAMPLE_LAYER, Folder, file_in, run_folder
from cropmap.outputs.review import write_layer
from cropmap.parameters import public
from cropmap.tiles.runner import Progress
from cropmap.validation.areas import allocate, points_for
from cropmap.validation.metrics import Accuracy

MAX_POINTS = 100_000
# In percentage points.
_USUAL_MARGIN = 3.0
_NARROWEST_MARGIN = 0.2
_WIDEST_MARGIN = 25
_GUESSED_ACCURACY = 0.75
# A reported accuracy counts only within these limits; a higher one would make the sample tiny.
_BELIEVED_ACCURACIES = (0.5, 0.85)


@public(out="The GeoPackage to write.")
def sample(
    run: str | os.PathLike[str],
    *,
    out: Folder,
    precision: float | None = None,
    count: int | None = None,
    nodata: float | str | None = None,
    seed: int = 0,
    workers: int | None = None,
    memory: float | str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> SampleResult:
    """Write a random sample of a run's map, or of any map, stratified by class."""
    runner = RunOptions.among(locals()).runner()
    source = file_in(run, MAP)
    path = Path(out)
    if path.suffix.lower() != ".gpkg":
        raise CropmapError(f"`sample` writes a GeoPackage, so `out=` must name a .gpkg file, not {path}.")
    with (
        open_class_map(source, runner, nodata) as mapped,
        run_folder(path.parent, runner, overwrite=overwrite, inputs=[source], replaced=[path.name]) as scratch,
    ):
        counts = _counts(mapped, source, count, precision)
        rng = np.random.default_rng(checked_seed(seed))
        drawn = np.array(mapped.draw(counts, rng))
        # In random order, the first so many points are a fair sample too, should the survey end early.
        rows, cols, classes = drawn[:, rng.permutation(drawn.shape[1])]
        names = np.array([map_class.name for map_class in mapped.legend], object)
        columns = {
            "id": np.arange(1, len(rows) + 1),
            "class": np.ma.masked_all(len(rows), object),
            STRATUM: names[classes],
            STRATUM_SIZE: mapped.sizes[classes],
            WEIGHT: mapped.sizes[classes] / counts[classes],
            "map": np.full(len(rows), f"{source.resolve().parent.name}/{source.name}", object),
            MAP_ID: np.full(len(rows), mapped.identity, object),
        }
        points = shapely.points(cols + 0.5, rows + 0.5)
        write_layer(scratch / path.name, SAMPLE_LAYER, mapped.scene.grid, points, columns, "Point")
    shares = mapped.sizes / mapped.sizes.sum()
    strata = [
        Stratum(names[position], float(shares[position]), int(counts[position])) for position in np.flatnonzero(counts)
    ]
    return SampleResult(path, tuple(strata))


def _counts(mapped: ClassMap, source: Path, count: int | None, margin: float | None) -> Array:
    """The points for each class."""
    present = mapped.pixels > 0
    if count is not None and margin is not None:
        raise CropmapError("`count=` and `precision=` both set the size of the sample. Give only one.")
    if margin is not None and not _NARROWEST_MARGIN <= margin <= _WIDEST_MARGIN:
        raise CropmapError(
            f"`precision=` is in percentage points, from {_NARROWEST_MARGIN} to {_WIDEST_MARGIN}, such as 2; "
            f"not {margin:g}."
        )
    if count is not None and not 2 * present.sum() <= count <= MAX_POINTS:
        raise CropmapError(f"`count=` must be from {2 * present.sum()}, two for each class, to {MAX_POINTS:,}.")
    shares = mapped.sizes / mapped.sizes.sum()
    needed = points_for(shares, _expected_accuracies(mapped, source), (margin or _USUAL_MARGIN) / 100)
    counts = np.zeros(len(present), int)
    counts[present] = allocate(count or min(needed, MAX_POINTS), mapped.pixels[present], add_for_rare=count is None)
    return counts


def _expected_accuracies(mapped: ClassMap, source: Path) -> Array:
    """Each class's user's accuracy, as the run reported it if there is one."""
    try:
        classes = Accuracy.model_validate_json(source.with_name(ACCURACY).read_bytes()).classes
    except (OSError, ValidationError):
        classes = []
    reported = {measured.name: measured.users_accuracy for measured in classes}
    expected = [reported.get(map_class.name) or _GUESSED_ACCURACY for map_class in mapped.legend]
    return np.clip(expected, *_BELIEVED_ACCURACIES)
