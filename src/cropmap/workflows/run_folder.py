"""The output folder: one run at a time, whose files appear only when all of it has succeeded."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError

from cropmap.errors import CropmapError, listing
from cropmap.labels.vectors import LABEL_NEXT
from cropmap.tiles.vector_writer import is_filled_in, is_ours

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
SAMPLE_LAYER = "sample"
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
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    # Single files, such as two stacks, may be written side by side.
    owner = replaced[0] if len(replaced) == 1 else "run"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder / f".lock-{owner}"):
            scratch = folder / f".unfinished-{owner}"
            _check(folder, replaced, overwrite, inputs)
            # With the lock held, what is there was left by a run that was killed.
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            try:
                yield scratch
                _publish(scratch, folder, replaced)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    except (OSError, RasterioError, CPLE_BaseError) as error:
        full = " Is the disk full?" * (not isinstance(error, OSError) or isinstance(error, RasterioError))
        raise CropmapError(f"The results cannot be written to {folder}: {error.__cause__ or error}.{full}") from error
    finally:
        for path in created:
            with suppress(OSError):
                path.rmdir()


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The system drops the lock when its process dies, however that happens."""
    try:
        lock = FileLock(path, timeout=0).acquire()
    except Timeout as error:
        raise CropmapError(
            f"Another run is writing to {path.parent}. Wait for it, or choose another output."
        ) from error
    with lock:
        try:
            yield
        finally:
            # Windows refuses while the file is open, and removes it on release.
            with suppress(OSError):
                path.unlink()


def _publish(scratch: Path, folder: Path, replaced: Sequence[str]) -> None:
    written = [path.name for path in scratch.iterdir() if path.is_file()]
    for name in written:
        with (scratch / name).open("rb+") as file:
            os.fsync(file.fileno())
    # On Windows a map that is open in QGIS cannot be replaced, which must show before any other file is.
    for path in (folder / name for name in written if os.name == "nt" and (folder / name).exists()):
        path.open("rb+").close()

    def move() -> None:
        # The report leaves first and comes last, so a folder that has one never mixes two runs.
        for name in [REPORT] * (REPORT in replaced and (scratch / REPORT).exists()) + sorted(stale):
            (folder / name).unlink(missing_ok=True)
        for name in sorted(written, key=lambda name: name == REPORT):
            if (scratch / name).exists():
                (scratch / name).replace(folder / name)

    stale = {name + side for name in replaced for side in _SIDE_FILES} - set(written)
    # A file of the user's that only shares a name with ours, such as parcels.gpkg, stays.
    stale = {name for name in stale if not name.endswith(".gpkg") or is_ours(folder / name)}
    try:
        move()
    except KeyboardInterrupt:
        move()
        raise


def _check(folder: Path, names: Sequence[str], overwrite: bool, inputs: Iterable[object]) -> None:
    earlier = [folder / name for name in names if (folder / name).exists()]
    files = [Path(item) for item in inputs if isinstance(item, str | os.PathLike) and Path(item).exists()]
    if clashes := [path for path in earlier if any(path.samefile(file) for file in files)]:
        raise CropmapError(f"{listing(clashes)} is an input and would be replaced. Choose another output.")
    if folders := [path for path in earlier if path.is_dir()]:
        raise CropmapError(f"{listing(folders)} is a folder, where a file is to be written. Choose another output.")
    for path in (path for path in earlier if path.suffix == ".gpkg"):
        if any(is_filled_in(path, layer) for layer in (LABEL_NEXT, SAMPLE_LAYER)):
            raise CropmapError(
                f"{path} has classes that were filled in, and would be replaced. Move it elsewhere first."
            )
    if earlier and not overwrite:
        raise CropmapError(
            f"{folder} already holds {listing(path.name for path in earlier)}. "
            "Choose another output, or give --overwrite to replace it."
        )
