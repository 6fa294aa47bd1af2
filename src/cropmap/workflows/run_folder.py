"""The output folder: files appear in it only when the whole run has succeeded."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rasterio.errors import RasterioError

from cropmap.errors import CropmapError, listing

MAP = "map.tif"
CONFIDENCE = "confidence.tif"
AREAS = "areas.csv"
ACCURACY = "accuracy.json"
REPORT = "report.html"
MODEL = "model.cropmap"
SEGMENTS = "segments.tif"
OBJECTS = "objects.gpkg"
PARCELS = "parcels.gpkg"
FAMILIAR = "familiar.tif"
REVIEW = "review.gpkg"
PREDICTIONS = "predictions.csv"
CHECKPOINTS = ".checkpoints"
RECIPE = "recipe.toml"
RESULTS = "results.csv"
RUN = (MAP, CONFIDENCE, AREAS, ACCURACY, REPORT, MODEL, SEGMENTS, OBJECTS, PARCELS, FAMILIAR, REVIEW)
# QGIS keeps statistics, pyramids and journals in these; left behind, they would describe the earlier files.
_SIDE_FILES = ("", ".aux.xml", ".ovr", "-wal", "-shm")

Folder = str | os.PathLike[str]


def file_in(run: Folder, name: str) -> Path:
    """For an argument that may name a run's folder or the file itself."""
    return Path(run) / name if Path(run).is_dir() else Path(run)


@contextmanager
def run_folder(out: Folder, overwrite: bool, inputs: Iterable[object], replaced: Sequence[str] = RUN) -> Iterator[Path]:
    """A scratch folder whose files go to `out` on success, in place of any of the `replaced` that are there."""
    folder = Path(out)
    _check(folder, replaced, overwrite, inputs)
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    scratch = None
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=".unfinished-", dir=folder))
        yield scratch
        # Another run may have finished here in the meantime.
        _check(folder, replaced, overwrite, inputs)
        written = {path.name for path in scratch.iterdir() if path.is_file()}
        for name in written:
            (scratch / name).replace(folder / name)
        for name in {name + side for name in replaced for side in _SIDE_FILES} - written:
            (folder / name).unlink(missing_ok=True)
    except (OSError, RasterioError) as error:
        raise CropmapError(f"The results cannot be written to {folder}: {error}") from error
    finally:
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
        for path in created:
            with suppress(OSError):
                path.rmdir()


def _check(folder: Path, names: Sequence[str], overwrite: bool, inputs: Iterable[object]) -> None:
    earlier = [folder / name for name in names if (folder / name).exists()]
    files = [Path(item) for item in inputs if isinstance(item, str | os.PathLike) and Path(item).exists()]
    if clashes := [path for path in earlier if any(path.samefile(file) for file in files)]:
        raise CropmapError(f"{listing(clashes)} is an input and would be replaced. Choose another output.")
    if earlier and not overwrite:
        raise CropmapError(
            f"{folder} already holds {listing(path.name for path in earlier)}. "
            "Choose another output, or give --overwrite to replace it."
        )
